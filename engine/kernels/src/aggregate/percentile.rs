//! Exact percentiles.

use arrow::datatypes::i256;
use moulin_types::decimal::pow10;
use moulin_types::{Error, Result, SqlType, Value};

use super::statistics::divide_rounded;
use crate::call::Takes::Numeric;
use crate::fold::{Saved, Scratch, State};
use crate::out::Out;
use crate::row::Row;
use crate::{Call, Fold, Function, aggregate};

pub const FUNCTIONS: &[Function] = &[
    aggregate("MEDIAN(number): The middle value, or the mean of the two.", |call| {
        define(call, 0, WHOLE / 2, true)
    }),
    aggregate(
        "PERCENTILE_CONT(fraction): The value that far through WITHIN GROUP's order, interpolated.",
        percentile,
    ),
    aggregate(
        "PERCENTILE_DISC(fraction): The first value that far through WITHIN GROUP's order.",
        percentile,
    ),
];

const FRACTION: SqlType = SqlType::Number { precision: 38, scale: 18 };
/// A fraction of 1.
const WHOLE: i128 = 1_000_000_000_000_000_000;

#[derive(Clone)]
struct Percentile {
    argument: usize,
    fraction: i128,
    ascending: bool,
    /// The scale of the values, or `None` if they are FLOATs.
    scale: Option<u8>,
    interpolates: bool,
    /// Unscaled numbers, or the bits of floats made to order as integers.
    values: Vec<i128>,
}

fn percentile(call: &mut Call) -> Result<Fold> {
    let [key] = std::mem::take(&mut call.order)[..] else {
        return Err(Error::invalid(format!(
            "Function {} needs WITHIN GROUP with one ORDER BY key.",
            call.name
        )));
    };
    if call.distinct {
        return Err(Error::invalid(format!("DISTINCT is not allowed in {}", call.name)));
    }
    match call.constant(0, FRACTION)? {
        Some(Value::Number(fraction @ 0..=WHOLE)) => define(call, key.argument, fraction, key.ascending),
        _ => Err(call.bad_argument(0, "must be from 0 to 1")),
    }
}

fn define(call: &mut Call, argument: usize, fraction: i128, ascending: bool) -> Result<Fold> {
    call.take(argument, Numeric)?;
    let (given, interpolates) = (call.sql_type(argument), call.name != "PERCENTILE_DISC");
    let result = match given {
        SqlType::Number { precision, scale } if interpolates => SqlType::Number {
            precision: (precision + 3).min(SqlType::PRECISION_MAX),
            scale: (scale + 3).min(37),
        },
        other => other,
    };
    let scale = (given != SqlType::Float).then(|| given.number_scale());
    call.fold(result, Percentile { argument, fraction, ascending, scale, interpolates, values: Vec::new() })
}

/// Makes a float's bits order as integers do. It is its own inverse.
pub fn flip_negative(bits: i64) -> i64 {
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

impl Percentile {
    fn nth(&mut self, rank: i128) -> i128 {
        let index = if self.ascending { rank as usize } else { self.values.len() - 1 - rank as usize };
        *self.values.select_nth_unstable(index).1
    }
}

impl State for Percentile {
    fn add(&mut self, row: Row, _: &mut Scratch) -> Result<()> {
        if !row.is_null(self.argument) {
            self.values.push(match self.scale {
                Some(_) => row.number(self.argument),
                None => flip_negative(row.float(self.argument).to_bits() as i64).into(),
            });
        }
        Ok(())
    }

    fn save(&self, saved: &mut Vec<u8>) {
        saved.extend(self.values.iter().flat_map(|value| value.to_le_bytes()));
    }

    fn merge(&mut self, saved: Saved) -> Result<()> {
        self.values.extend(saved.0.as_chunks().0.iter().map(|bytes| i128::from_le_bytes(*bytes)));
        Ok(())
    }

    fn finish(&mut self, out: &mut Out) -> Result<()> {
        let count = self.values.len() as i128;
        if count == 0 {
            return Ok(());
        }
        let position = self.fraction * (count - 1);
        let (rank, part) = if self.interpolates {
            (position / WHOLE, position % WHOLE)
        } else {
            ((self.fraction * count - 1).max(0) / WHOLE, 0)
        };
        let low = self.nth(rank);
        let high = if part > 0 { self.nth(rank + 1) } else { low };
        let Some(scale) = self.scale else {
            let [low, high] = [low, high].map(|bits| f64::from_bits(flip_negative(bits as i64) as u64));
            return out.float(if low == high {
                low
            } else {
                low + (high - low) * (part as f64 / WHOLE as f64)
            });
        };
        let [low, high, part, whole, more] =
            [low, high, part, WHOLE, pow10(out.sql_type().number_scale() - scale)].map(i256::from_i128);
        out.checked(divide_rounded((low * whole + (high - low) * part) * more, whole))
    }

    fn heap_bytes(&self) -> usize {
        self.values.capacity() * size_of::<i128>()
    }
}
