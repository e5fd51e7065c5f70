//! Absolute values, remainders and rounding.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{Decimal128Type, Float64Type};
use moulin_types::decimal::{self, POWERS_OF_TEN};
use moulin_types::{Error, ErrorCode, Result, SqlType, form};

use super::{Call, Function};
use crate::tree::{Arithmetic, Scalar};

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(&["ABS"], 1..=1, |call| {
        map(call, |sql_type| sql_type, |unscaled, _| Some(unscaled.abs()), f64::abs)
    }),
    Function::new(&["MOD"], 2..=2, |call| {
        call.typer.arithmetic(call.arg(0), Arithmetic::Modulo, call.arg(1))
    }),
    Function::new(&["ROUND"], 1..=2, |call| round(call, decimal::divide_rounded, f64::round)),
    Function::new(&["FLOOR"], 1..=2, |call| round(call, i128::div_euclid, f64::floor)),
    Function::new(&["CEIL"], 1..=2, |call| round(call, |value, unit| -(-value).div_euclid(unit), f64::ceil)),
];

/// Applies `exact`, which is also given the scale, to a NUMBER, or `float` to a FLOAT.
fn map(
    call: &Call,
    number_type: impl Fn(SqlType) -> SqlType,
    exact: impl Fn(i128, u8) -> Option<i128> + Send + Sync + 'static,
    float: impl Fn(f64) -> f64 + Send + Sync + 'static,
) -> Result<Scalar> {
    let value = call.numeric(0)?;
    let SqlType::Number { scale, .. } = value.sql_type else {
        return Ok(call.kernel(vec![value], SqlType::Float, move |args| {
            Ok(Arc::new(args[0].as_primitive::<Float64Type>().unary::<_, Float64Type>(&float)))
        }));
    };
    let sql_type = number_type(value.sql_type);
    Ok(call.kernel(vec![value], sql_type, move |args| {
        let results = args[0].as_primitive::<Decimal128Type>().try_unary(|unscaled| {
            exact(unscaled, scale)
                .filter(|result| decimal::fits_precision(*result, SqlType::PRECISION_MAX))
                .ok_or_else(|| {
                    Error::new(
                        ErrorCode::Overflow,
                        format!("Number out of representable range: type {sql_type}"),
                    )
                })
        });
        results.map(form::wide_array)
    }))
}

/// Keeps as many decimals as the second argument says; fewer than none clears digits before the point.
fn round(call: &Call, divide: fn(i128, i128) -> i128, to_integer: fn(f64) -> f64) -> Result<Scalar> {
    let decimals = call.constant_integer(1, -38..=38)?.unwrap_or(0);
    let number_type = |sql_type| match sql_type {
        SqlType::Number { precision, scale } if decimals < scale.into() => SqlType::Number {
            precision: (precision + 1).max(decimals.unsigned_abs() as u8 + 1).min(SqlType::PRECISION_MAX),
            scale: decimals.max(0) as u8,
        },
        unchanged => unchanged,
    };
    let exact = move |unscaled: i128, scale: u8| {
        let Ok(dropped) = usize::try_from(i64::from(scale) - decimals) else { return Some(unscaled) };
        // Past 38 digits every value is a sliver of one unit, and only its sign counts.
        let units = POWERS_OF_TEN
            .get(dropped)
            .map_or_else(|| divide(unscaled.signum(), 10), |unit| divide(unscaled, *unit));
        units.checked_mul(POWERS_OF_TEN[(-decimals).max(0) as usize])
    };
    let factor = decimal::to_float(POWERS_OF_TEN[decimals.unsigned_abs() as usize], 0);
    let float = move |value: f64| match value * factor {
        _ if decimals < 0 => to_integer(value / factor) * factor,
        scaled if scaled.abs() < (1_u64 << 52) as f64 => to_integer(scaled) / factor,
        // It has no digit that far down.
        _ => value,
    };
    map(call, number_type, exact, float)
}
