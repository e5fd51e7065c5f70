//! How Arrow holds each type.
//!
//! | Type | Narrow | Wide |
//! |---|---|---|
//! | NUMBER | `Int64`, unscaled | `Decimal128(38, 0)`, unscaled |
//! | TIMESTAMP_NTZ, _LTZ | microsecond `Timestamp` | `Decimal128(38, 0)` of nanoseconds |
//! | TIMESTAMP_TZ | none | `Decimal128(38, 0)` from [`pack_tz`] |
//!
//! The scale of a NUMBER lives only in its [`SqlType`], so Arrow's and DataFusion's own decimal rules
//! never come into play. Every other type has one form.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal128Array};
use arrow::datatypes::{DataType, Decimal128Type, Int64Type, TimeUnit, TimestampMicrosecondType};
use serde::{Deserialize, Serialize};

use crate::{Error, Result, SqlType, Timestamp, TimestampKind, variant};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Form {
    Narrow,
    Wide,
}

/// The Arrow type of every wide column.
pub const WIDE: DataType = DataType::Decimal128(38, 0);

/// How many low bits of a packed TIMESTAMP_TZ hold its offset. Shifting them out leaves the instant,
/// which is what such values compare by.
pub const TZ_OFFSET_BITS: u32 = 12;
const TZ_OFFSET_BIAS_MINUTES: i16 = 1440;

impl Form {
    /// Types with one form count as narrow, apart from TIMESTAMP_TZ.
    pub fn of(data_type: &DataType) -> Self {
        if matches!(data_type, DataType::Decimal128(..)) { Self::Wide } else { Self::Narrow }
    }
}

impl SqlType {
    pub fn has_two_forms(self) -> bool {
        matches!(
            self,
            Self::Number { .. } | Self::Timestamp { kind: TimestampKind::Ntz | TimestampKind::Ltz, .. }
        )
    }

    /// The narrowest form that holds every value of the type.
    pub fn safe_form(self) -> Form {
        match self {
            Self::Number { precision: 19.., .. }
            | Self::Timestamp { kind: TimestampKind::Tz, .. }
            | Self::Timestamp { scale: 7.., .. } => Form::Wide,
            _ => Form::Narrow,
        }
    }

    pub fn arrow_type(self, form: Form) -> DataType {
        match (self, form) {
            (Self::Timestamp { kind: TimestampKind::Tz, .. }, _)
            | (Self::Number { .. } | Self::Timestamp { .. }, Form::Wide) => WIDE,
            (Self::Number { .. }, Form::Narrow) => DataType::Int64,
            (Self::Timestamp { .. }, Form::Narrow) => DataType::Timestamp(TimeUnit::Microsecond, None),
            (Self::Null, _) => DataType::Null,
            (Self::Boolean, _) => DataType::Boolean,
            (Self::Float, _) => DataType::Float64,
            (Self::Varchar { .. }, _) => DataType::Utf8View,
            (Self::Binary { .. }, _) => DataType::BinaryView,
            (Self::Date, _) => DataType::Date32,
            (Self::Time { .. }, _) => DataType::Time64(TimeUnit::Nanosecond),
            (Self::Variant | Self::Object | Self::Array, _) => DataType::Struct(variant::arrow_fields()),
        }
    }
}

#[inline]
pub fn pack_tz(timestamp: Timestamp) -> i128 {
    (timestamp.nanos << TZ_OFFSET_BITS) + i128::from(timestamp.offset_minutes + TZ_OFFSET_BIAS_MINUTES)
}

#[inline]
pub fn unpack_tz(packed: i128) -> Timestamp {
    let biased_offset = (packed & ((1 << TZ_OFFSET_BITS) - 1)) as i16;
    Timestamp { nanos: packed >> TZ_OFFSET_BITS, offset_minutes: biased_offset - TZ_OFFSET_BIAS_MINUTES }
}

/// Labels unscaled integers, nanoseconds or packed timestamps as a wide column.
pub fn wide_array(values: Decimal128Array) -> ArrayRef {
    Arc::new(values.with_data_type(WIDE))
}

/// The same values in another form. Narrowing a value that does not fit is an internal error: the
/// caller must have proved that it does.
pub fn to_form(sql_type: SqlType, array: &ArrayRef, form: Form) -> Result<ArrayRef> {
    if !sql_type.has_two_forms() || Form::of(array.data_type()) == form {
        return Ok(Arc::clone(array));
    }
    let misfit = || Error::internal(format_args!("a {sql_type} value does not fit the narrow form"));
    Ok(match (sql_type, form) {
        (SqlType::Number { .. }, Form::Wide) => {
            wide_array(array.as_primitive::<Int64Type>().unary(i128::from))
        }
        (_, Form::Wide) => wide_array(
            array.as_primitive::<TimestampMicrosecondType>().unary(|micros| i128::from(micros) * 1000),
        ),
        (SqlType::Number { .. }, Form::Narrow) => Arc::new(
            array
                .as_primitive::<Decimal128Type>()
                .try_unary::<_, Int64Type, _>(|value| i64::try_from(value).map_err(|_| misfit()))?,
        ),
        (_, Form::Narrow) => {
            Arc::new(array.as_primitive::<Decimal128Type>().try_unary::<_, TimestampMicrosecondType, _>(
                |nanos| exact_micros(nanos).ok_or_else(misfit),
            )?)
        }
    })
}

/// The narrow form of a timestamp, if it has one.
#[inline]
pub fn exact_micros(nanos: i128) -> Option<i64> {
    // 64-bit division is a multiplication, where 128-bit division is a library call.
    match i64::try_from(nanos) {
        Ok(nanos) => (nanos % 1000 == 0).then_some(nanos / 1000),
        Err(_) if nanos % 1000 == 0 => i64::try_from(nanos / 1000).ok(),
        Err(_) => None,
    }
}
