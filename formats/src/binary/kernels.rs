//! Whole columns into Moulin's Arrow forms, mostly without a copy.
//!
//! These are shortcuts to what casting each value's VARIANT gives. `None` sends the column that way.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BinaryViewArray, BooleanArray, Date32Array, Decimal128Array, Float64Array, Int64Array,
    Time64NanosecondArray, TimestampMicrosecondArray,
};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use jiff::tz::TimeZone;
use moulin_types::calendar::{self, DAYS_MAX, NANOS_PER_DAY};
use moulin_types::cast::{CastMode, cast_array};
use moulin_types::{Form, SqlType, TextFormats, TimestampKind, decimal, form};

use super::meaning::{MICROS, Meaning, NANOS, int96_nanos, sign_extended};
use super::values::Stored;
use super::views::INLINE_BYTES_MAX;

type Typed = Option<(SqlType, ArrayRef)>;
type Nulls = Option<NullBuffer>;

pub(super) fn convert(
    meaning: Meaning,
    stored: &Stored,
    nulls: Nulls,
    to: SqlType,
    formats: &TextFormats,
) -> Option<ArrayRef> {
    use SqlType::*;
    // Other casts from a VARIANT have rules of their own, such as an integer's unit of time.
    let is_plain_cast = matches!(
        (meaning.sql_type(), to),
        (Number { .. } | Float, Number { .. } | Float)
            | (Date | Timestamp { .. }, Date | Timestamp { .. })
            | (Time { .. }, Time { .. })
            | (Varchar { .. }, Varchar { .. })
            | (Binary { .. }, Binary { .. })
            | (Boolean, Boolean)
    );
    let (mut from, array) = is_plain_cast.then(|| typed(meaning, stored, nulls))??;
    if let (
        Timestamp { kind, .. },
        Timestamp { kind: wanted @ (TimestampKind::Ntz | TimestampKind::Ltz), .. },
    ) = (&mut from, to)
        && formats.time_zone == TimeZone::UTC
    {
        *kind = wanted;
    }
    cast_array(&array, from, to, Form::of(array.data_type()), formats, CastMode::Strict).ok()
}

/// The column with the tightest type that is quick to prove, so that most casts have nothing to check.
fn typed(meaning: Meaning, stored: &Stored, nulls: Nulls) -> Typed {
    match (meaning, stored) {
        (Meaning::Boolean, Stored::Words(words)) => {
            let flags = BooleanBuffer::collect_bool(words.len(), |row| words[row] != 0);
            Some((SqlType::Boolean, Arc::new(BooleanArray::new(flags, nulls))))
        }
        (Meaning::Decimal { scale: scale @ ..=37, .. }, _) if meaning.sql_type() != SqlType::TEXT => {
            match stored {
                Stored::Words(words) => numbers(words.clone(), scale as u8, nulls),
                Stored::Wide(wide) => wide_numbers(wide.clone(), scale as u8, nulls),
                Stored::Bytes(bytes) => big_endian_numbers(bytes, scale as u8, nulls),
            }
        }
        (Meaning::Unsigned32, Stored::Words(words)) => {
            numbers(map(words, |word| word & 0xFFFF_FFFF), 0, nulls)
        }
        (Meaning::Unsigned64, Stored::Words(words)) => {
            wide_numbers(map(words, |word| word.cast_unsigned().into()), 0, nulls)
        }
        (Meaning::Float32, Stored::Words(words)) => {
            let floats = map(words, |bits| f32::from_bits(bits as u32).into());
            Some((SqlType::Float, Arc::new(Float64Array::new(floats, nulls))))
        }
        (Meaning::Float64, Stored::Words(words)) => {
            Some((SqlType::Float, Arc::new(Float64Array::new(words.inner().clone().into(), nulls))))
        }
        (Meaning::Date, Stored::Words(words)) if are_within(words, DAYS_MAX.into()) => {
            Some((SqlType::Date, Arc::new(Date32Array::new(map(words, |days| days as i32), nulls))))
        }
        (Meaning::Time { unit }, Stored::Words(words))
            if words.iter().all(|n| (0..NANOS_PER_DAY / unit).contains(n)) =>
        {
            let times = Time64NanosecondArray::new(map(words, |count| count * unit), nulls);
            Some((SqlType::Time { scale: scale_of(unit) }, Arc::new(times)))
        }
        (Meaning::Timestamp { kind, unit: NANOS }, Stored::Words(words)) => {
            nanoseconds(words.iter().map(|nanos| i128::from(*nanos)).collect(), kind, nulls)
        }
        (Meaning::Timestamp { kind, unit: NANOS }, Stored::Wide(wide)) => {
            nanoseconds(wide.clone(), kind, nulls)
        }
        (Meaning::Timestamp { kind, unit }, Stored::Words(words))
            if are_within(words, i64::from(DAYS_MAX) * (NANOS_PER_DAY / unit)) =>
        {
            let micros =
                if unit == MICROS { words.clone() } else { map(words, |count| count * (unit / MICROS)) };
            let sql_type = SqlType::Timestamp { kind, scale: scale_of(unit) };
            Some((sql_type, Arc::new(TimestampMicrosecondArray::new(micros, nulls))))
        }
        (Meaning::Int96 { kind, .. }, Stored::Bytes(bytes)) => {
            let nanos = bytes.bytes_iter().map(|bytes| if bytes.is_empty() { 0 } else { int96_nanos(bytes) });
            nanoseconds(nanos.collect(), kind, nulls)
        }
        (Meaning::Text, Stored::Bytes(bytes)) if bytes.is_ascii || is_utf8(bytes) => {
            // SAFETY: every value has been found to be UTF-8.
            let texts = unsafe { with_nulls(bytes, nulls).to_string_view_unchecked() };
            Some((SqlType::Varchar { length: longest(bytes) }, Arc::new(texts)))
        }
        (Meaning::Binary, Stored::Bytes(bytes)) => {
            Some((SqlType::Binary { length: longest(bytes) }, Arc::new(with_nulls(bytes, nulls))))
        }
        _ => None,
    }
}

fn map<T: arrow::datatypes::ArrowNativeType>(words: &[i64], convert: impl Fn(i64) -> T) -> ScalarBuffer<T> {
    words.iter().map(|word| convert(*word)).collect::<Vec<_>>().into()
}

/// No value is further from zero than this.
fn bound(words: &[i64]) -> u64 {
    words.iter().fold(0, |bits, word| bits | word ^ (word >> 63)).cast_unsigned() + 1
}

fn are_within(words: &[i64], limit: i64) -> bool {
    bound(words) <= limit.cast_unsigned() || words.iter().all(|word| (-limit..=limit).contains(word))
}

fn scale_of(unit: i64) -> u8 {
    9 - unit.ilog10() as u8
}

fn numbers(words: ScalarBuffer<i64>, scale: u8, nulls: Nulls) -> Typed {
    let precision = decimal::digit_count(bound(&words).into());
    Some((SqlType::Number { precision, scale }, Arc::new(Int64Array::new(words, nulls))))
}

fn wide_numbers(wide: ScalarBuffer<i128>, scale: u8, nulls: Nulls) -> Typed {
    let largest = wide.iter().map(|value| value.unsigned_abs()).max().unwrap_or(0);
    if i64::try_from(largest).is_ok() {
        return numbers(wide.iter().map(|value| *value as i64).collect(), scale, nulls);
    }
    let precision = decimal::digit_count(largest.try_into().ok()?);
    (precision <= SqlType::PRECISION_MAX)
        .then(|| (SqlType::Number { precision, scale }, form::wide_array(Decimal128Array::new(wide, nulls))))
}

fn big_endian_numbers(bytes: &BinaryViewArray, scale: u8, nulls: Nulls) -> Typed {
    match longest(bytes) {
        ..=8 => {
            // The bytes are in the view itself, followed by zeros.
            let word = |view: &u128| ((*view >> 32) as i64).swap_bytes().wrapping_shr(64 - 8 * *view as u32);
            numbers(bytes.views().iter().map(word).collect::<Vec<_>>().into(), scale, nulls)
        }
        9..=16 => {
            let wide = bytes.bytes_iter().map(|bytes| i128::from_be_bytes(sign_extended(bytes)));
            wide_numbers(wide.collect(), scale, nulls)
        }
        _ => None,
    }
}

fn nanoseconds(nanos: ScalarBuffer<i128>, kind: TimestampKind, nulls: Nulls) -> Typed {
    if !nanos.iter().all(|nanos| calendar::in_range(*nanos)) {
        return None;
    }
    Some(match nanos.iter().map(|nanos| form::exact_micros(*nanos)).collect::<Option<Vec<_>>>() {
        Some(micros) => (
            SqlType::Timestamp { kind, scale: 6 },
            Arc::new(TimestampMicrosecondArray::new(micros.into(), nulls)),
        ),
        None => (SqlType::Timestamp { kind, scale: 9 }, form::wide_array(Decimal128Array::new(nanos, nulls))),
    })
}

fn longest(bytes: &BinaryViewArray) -> u32 {
    bytes.views().iter().fold(0, |longest, view| longest.max(*view as u32))
}

fn is_utf8(bytes: &BinaryViewArray) -> bool {
    const HIGH_BITS: u128 = u128::from_le_bytes([0x80; 16]);
    bytes.views().iter().enumerate().all(|(row, view)| {
        (*view as u32 as usize <= INLINE_BYTES_MAX && view & HIGH_BITS == 0) || {
            let value = bytes.value(row);
            value.is_ascii() || simdutf8::basic::from_utf8(value).is_ok()
        }
    })
}

pub(super) fn with_nulls(bytes: &BinaryViewArray, nulls: Nulls) -> BinaryViewArray {
    assert!(nulls.as_ref().is_none_or(|nulls| nulls.len() == bytes.len()));
    // SAFETY: the views and buffers are those of a valid array, and the lengths agree.
    unsafe { BinaryViewArray::new_unchecked(bytes.views().clone(), bytes.data_buffers().to_vec(), nulls) }
}
