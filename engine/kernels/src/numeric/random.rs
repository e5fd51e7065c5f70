//! Random values. Only RANDOM and UUID_STRING draw any; the others are functions of their `generator`.

use std::f64::consts::TAU;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use moulin_types::{Result, SqlType, Value, excerpt};
use sha1::{Digest, Sha1};
use uuid::{Builder, Uuid};

use crate::call::Takes::{Float, Integer, Numeric, Text};
use crate::call::{bad_value, integer};
use crate::out::check_size;
use crate::row::Row;
use crate::{Call, Function, Kernel, ResultForm, Source, scalar};

pub const FUNCTIONS: &[Function] = &[
    scalar("NORMAL(mean, deviation, generator): A normally distributed FLOAT.", normal),
    scalar("RANDOM([seed]): A new 64-bit integer in each row, which serves as a `generator`.", random),
    scalar("RANDSTR(length, generator): So many letters and digits.", letters),
    scalar("UNIFORM(low, high, generator): A uniformly distributed number, the bounds included.", uniform),
    scalar(
        "UUID_STRING([namespace, name]): A random UUID of version 4, or the version 5 UUID of a name.",
        uuid,
    ),
    scalar("ZIPF(exponent, count, generator): A Zipf-distributed integer from 1 to `count`.", zipf),
];

/// The `position`th number of SplitMix64 from a seed.
pub(crate) fn mixed(seed: u64, position: u64) -> u64 {
    let mut bits = seed.wrapping_add(position.wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15));
    bits = (bits ^ bits >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    bits ^ bits >> 31
}

fn unpredictable() -> Source {
    Arc::new(|rows| Ok((0..rows).map(|_| rand::random()).collect()))
}

/// Sixteen bytes for each row from a cryptographic generator.
#[derive(Clone, Copy)]
pub(crate) struct RandomBytes([usize; 2]);

impl RandomBytes {
    pub fn draw(call: &mut Call) -> Self {
        Self([(); 2].map(|()| call.draw(None, unpredictable())))
    }

    pub fn of(self, row: Row) -> [u8; 16] {
        let [high, low] = self.0.map(|arg| u128::from(row.number(arg) as u64));
        (high << 64 | low).to_be_bytes()
    }
}

fn random(call: &mut Call) -> Result<Kernel> {
    let drawn = match call.constant(0, SqlType::INTEGER)? {
        Some(Value::Number(seed)) => {
            let (seed, taken) = (seed as u64, AtomicU64::new(0));
            let source = move |rows: usize| {
                let first = taken.fetch_add(rows as u64, Ordering::Relaxed);
                Ok((first..).take(rows).map(|position| mixed(seed, position) as i64).collect())
            };
            call.draw(Some(seed), Arc::new(source))
        }
        _ => call.draw(None, unpredictable()),
    };
    Ok(call.strict(integer(19), move |row, out| out.number(row.number(drawn)))?.in_form(ResultForm::Narrow))
}

fn uuid(call: &mut Call) -> Result<Kernel> {
    let result = SqlType::Varchar { length: 36 };
    if call.len() == 0 {
        let random = RandomBytes::draw(call);
        return call.strict(result, move |row, out| {
            out.text(
                Builder::from_random_bytes(random.of(row))
                    .into_uuid()
                    .hyphenated()
                    .encode_lower(&mut [0; 36]),
            )
        });
    }
    if call.len() == 1 {
        return Err(call.wrong_types());
    }
    call.takes(&[Text])?;
    call.strict(result, |row, out| {
        let invalid = |_| bad_value(format!("Invalid UUID '{}'", excerpt(row.bytes(0))));
        let namespace = Uuid::try_parse(row.text(0)).map_err(invalid)?;
        let digest = Sha1::new().chain_update(namespace.as_bytes()).chain_update(row.bytes(1)).finalize();
        out.text(
            &Builder::from_sha1_bytes(std::array::from_fn(|index| digest[index])).into_uuid().to_string(),
        )
    })
}

/// The `position`th random bits that come of the last argument.
fn bits(row: Row, position: u64) -> u64 {
    mixed(row.number(row.len() - 1) as u64, position)
}

/// From 0 up to, but not including, 1.
fn fraction(row: Row, position: u64) -> f64 {
    (bits(row, position) >> 11) as f64 / (1_u64 << 53) as f64
}

fn uniform(call: &mut Call) -> Result<Kernel> {
    call.takes(&[Numeric, Numeric, Integer])?;
    let result = match (call.sql_type(0), call.sql_type(1)) {
        (
            a @ SqlType::Number { precision: p1, scale: s1 },
            b @ SqlType::Number { precision: p2, scale: s2 },
        ) => {
            let scale = a.number_scale().max(b.number_scale());
            SqlType::Number { precision: ((p1 - s1).max(p2 - s2) + scale).min(SqlType::PRECISION_MAX), scale }
        }
        _ => SqlType::Float,
    };
    (0..2).try_for_each(|index| call.cast(index, result))?;
    call.strict(result, move |row, out| match result {
        SqlType::Float if row.float(0) <= row.float(1) => {
            out.float(row.float(0) + (row.float(1) - row.float(0)) * fraction(row, 0))
        }
        SqlType::Number { .. } if row.number(0) <= row.number(1) => {
            let wide = u128::from(bits(row, 0)) << 64 | u128::from(bits(row, 1));
            out.number(
                row.number(0).wrapping_add_unsigned(wide % (row.number(0).abs_diff(row.number(1)) + 1)),
            )
        }
        _ => Err(bad_value("The lower bound of UNIFORM is above the upper")),
    })
}

fn normal(call: &mut Call) -> Result<Kernel> {
    call.takes(&[Float, Float, Integer])?;
    call.strict(SqlType::Float, |row, out| {
        let standard = (-2.0 * (1.0 - fraction(row, 0)).ln()).sqrt() * (TAU * fraction(row, 1)).cos();
        out.float(row.float(0) + row.float(1) * standard)
    })
}

fn letters(call: &mut Call) -> Result<Kernel> {
    const ALPHABET: &[u8; 62] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    call.takes(&[Integer])?;
    call.strict(SqlType::TEXT, |row, out| {
        let length = row.count(0).max(0) as u64;
        check_size(length as usize)?;
        out.bytes(
            &(0..length).map(|position| ALPHABET[(bits(row, position) % 62) as usize]).collect::<Vec<_>>(),
        )
    })
}

fn zipf(call: &mut Call) -> Result<Kernel> {
    call.takes(&[Float, Integer])?;
    let Some(Value::Float(exponent)) = call.constant(0, SqlType::Float)? else {
        return Err(call.wrong_types());
    };
    let count = call.constant_integer(1, 1..=(1 << 24) - 1)?.unwrap_or(1);
    let mut total = 0.0;
    let weigh = |rank: i64| {
        total += (rank as f64).powf(-exponent);
        total
    };
    let cumulative: Vec<_> = (1..=count).map(weigh).collect();
    call.strict(integer(18), move |row, out| {
        let drawn = fraction(row, 0) * total;
        out.count(cumulative.partition_point(|sum| *sum <= drawn).min(cumulative.len() - 1) + 1)
    })
}
