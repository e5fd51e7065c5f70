//! Functions that keep a NUMBER exact.

use arrow::datatypes::i256;
use moulin_types::decimal::{self, POWERS_OF_TEN};
use moulin_types::{Result, SqlType, Value};

use crate::call::Takes::{Integer, Numeric};
use crate::call::{bad_value, integer};
use crate::{Call, Function, Kernel, ResultForm, datetime, scalar};

pub const FUNCTIONS: &[Function] = &[
    scalar("ABS(number): The number without its sign.", absolute),
    scalar("CEIL(expr [, scale]): The number rounded up to so many decimals.", |call| {
        round(call, |value, unit| -(-value).div_euclid(unit), f64::ceil)
    }),
    scalar("FACTORIAL(number): The product of the integers up to it, for 0 to 33.", factorial),
    scalar("FLOOR(expr [, scale]): The number rounded down to so many decimals.", |call| {
        round(call, i128::div_euclid, f64::floor)
    }),
    scalar(
        "ROUND(expr [, scale [, rounding_mode]]): The nearest number with so many decimals. \
         Halves go away from zero, unless the mode is 'HALF_TO_EVEN'.",
        round_to_nearest,
    ),
    scalar("SIGN(number): -1, 0 or 1.", sign),
    scalar(
        "TRUNC TRUNCATE(expr [, scale]): The number rounded toward zero; or, of a date and a part, DATE_TRUNC.",
        truncate,
    ),
    scalar(
        "WIDTH_BUCKET(number, low, high, buckets): Which of so many equal buckets holds it, from 1.",
        bucket,
    ),
];

fn absolute(call: &mut Call) -> Result<Kernel> {
    call.takes(&[Numeric])?;
    match call.sql_type(0) {
        SqlType::Float => call.strict(SqlType::Float, |row, out| out.float(row.float(0).abs())),
        number => call.strict(number, |row, out| out.number(row.number(0).abs())),
    }
}

fn sign(call: &mut Call) -> Result<Kernel> {
    call.takes(&[Numeric])?;
    match call.sql_type(0) {
        SqlType::Float => call.strict(SqlType::Float, |row, out| {
            out.float(if row.float(0) == 0.0 { 0.0 } else { row.float(0).signum() })
        }),
        _ => call.strict(integer(2), |row, out| out.number(row.number(0).signum())),
    }
}

fn factorial(call: &mut Call) -> Result<Kernel> {
    call.takes(&[Integer])?;
    call.strict(integer(37), |row, out| match row.number(0) {
        number @ 0..=33 => out.number((1..=number).product()),
        other => Err(bad_value(format!("FACTORIAL takes an integer from 0 to 33, not {other}"))),
    })
}

fn truncate(call: &mut Call) -> Result<Kernel> {
    match call.sql_type(0) {
        SqlType::Date | SqlType::Time { .. } | SqlType::Timestamp { .. } if call.len() == 2 => {
            datetime::arithmetic::truncate(call, 0, 1)
        }
        _ => round(call, |value, unit| value / unit, f64::trunc),
    }
}

fn round_to_nearest(call: &mut Call) -> Result<Kernel> {
    let to_even = |value: i128, unit: i128| {
        let away = decimal::divide_rounded(value, unit);
        if (value % unit).abs() == unit / 2 && unit > 1 && away % 2 != 0 {
            away - value.signum()
        } else {
            away
        }
    };
    call.take(0, Numeric)?;
    match call.constant_word(2, &["HALF_AWAY_FROM_ZERO", "HALF_TO_EVEN"])? {
        Some(_) if call.sql_type(0) == SqlType::Float => Err(call.wrong_types()),
        Some(1) => round(call, to_even, f64::round_ties_even),
        _ => round(call, decimal::divide_rounded, f64::round),
    }
}

/// Keeps as many decimals as the second argument says; fewer than none clears digits before the point.
fn round(call: &mut Call, divide: fn(i128, i128) -> i128, to_integer: fn(f64) -> f64) -> Result<Kernel> {
    call.take(0, Numeric)?;
    if call.len() > 1 {
        call.take(1, Integer)?;
    }
    let SqlType::Number { precision, scale } = call.sql_type(0) else {
        return call.strict(SqlType::Float, move |row, out| {
            out.float(round_float(row.float(0), row.count_or(1, 0), to_integer))
        });
    };
    let constant = match call.known(1) {
        Some(Value::Number(decimals)) => Some(decimals.clamp(-38, 38) as i8),
        _ => (call.len() == 1).then_some(0),
    };
    let wider = |digits: u8| digits.max(precision + 1).min(SqlType::PRECISION_MAX);
    let (precision, kept) = match constant {
        Some(decimals) if decimals >= scale as i8 => (precision, scale),
        Some(decimals) => (wider(decimals.unsigned_abs() + 1), decimals.max(0) as u8),
        None => (SqlType::PRECISION_MAX, scale),
    };
    let kernel = call.strict(SqlType::Number { precision, scale: kept }, move |row, out| {
        let (unscaled, decimals) = (row.number(0), row.count_or(1, 0).min(scale.into()));
        let power = |exponent: i64| POWERS_OF_TEN.get(exponent as usize).copied();
        // Past 38 digits every value is a sliver of one unit, and only its sign counts.
        let units = power(i64::from(scale) - decimals)
            .map_or_else(|| divide(unscaled.signum(), 10), |unit| divide(unscaled, unit));
        let unit = if units == 0 { Some(0) } else { power(i64::from(kept) - decimals) };
        out.checked(unit.and_then(|unit| units.checked_mul(unit)))
    });
    let only_shrinks = constant.is_some_and(|decimals| decimals >= 0);
    Ok(kernel?.in_form(if only_shrinks { ResultForm::OfArgument(0) } else { ResultForm::OfType }))
}

fn round_float(value: f64, decimals: i64, to_integer: fn(f64) -> f64) -> f64 {
    if decimals == 0 {
        return to_integer(value);
    }
    let digits = decimals.unsigned_abs().min(308);
    let exact = POWERS_OF_TEN.get(digits as usize).map(|power| *power as f64);
    let factor = exact.unwrap_or_else(|| 10_f64.powi(digits as i32));
    match value * factor {
        _ if decimals < 0 => to_integer(value / factor) * factor,
        scaled if scaled.abs() < (1_u64 << 52) as f64 => to_integer(scaled) / factor,
        // It has no digit that far down.
        _ => value,
    }
}

fn bucket(call: &mut Call) -> Result<Kernel> {
    call.takes(&[Numeric, Numeric, Numeric, Integer])?;
    let types = [0, 1, 2].map(|index| call.sql_type(index));
    let is_float = types.contains(&SqlType::Float);
    let scale = types.into_iter().map(SqlType::number_scale).max().unwrap_or(0);
    let common = if is_float { SqlType::Float } else { SqlType::Number { precision: 38, scale } };
    (0..3).try_for_each(|index| call.cast(index, common))?;
    call.strict(integer(18), move |row, out| {
        let buckets = row.count(3);
        let below = if is_float {
            let [value, low, high] = [0, 1, 2].map(|arg| row.float(arg));
            let below = ((value - low) * buckets as f64 / (high - low)).floor();
            (low != high && !below.is_nan()).then_some(below as i128)
        } else {
            let [value, low, high] = [0, 1, 2].map(|arg| i256::from_i128(row.number(arg)));
            let (part, whole) =
                if low < high { (value - low, high - low) } else { (low - value, low - high) };
            let below = (part * i256::from_i128(buckets.into())).checked_div(whole);
            below.map(|below| if part.is_negative() { -1 } else { below.to_i128().unwrap_or(i128::MAX) })
        };
        let invalid =
            || bad_value("WIDTH_BUCKET takes two different bounds and a positive number of buckets");
        out.number(below.filter(|_| buckets > 0).ok_or_else(invalid)?.clamp(-1, buckets.into()) + 1)
    })
}
