//! Single values, for literals, binds and the rows of small results.

use arrow::array::{Array, AsArray};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float64Type, Int64Type, Time64NanosecondType,
    TimestampMicrosecondType,
};
use serde::{Deserialize, Serialize};

use crate::calendar::NANOS_PER_MINUTE;
use crate::variant::{VariantBuf, VariantColumn};
use crate::{SqlType, TimestampKind, form};

/// A timestamp of any kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Timestamp {
    /// Since 1970: of the wall clock for TIMESTAMP_NTZ, otherwise of UTC.
    pub nanos: i128,
    /// Ahead of UTC. Zero in a value of any type but TIMESTAMP_TZ.
    pub offset_minutes: i16,
}

impl Timestamp {
    pub fn from_nanos(nanos: i128) -> Self {
        Self { nanos, offset_minutes: 0 }
    }

    /// What a clock at this offset shows, as nanoseconds since 1970.
    pub fn wall_nanos(self) -> i128 {
        self.nanos + i128::from(self.offset_minutes) * i128::from(NANOS_PER_MINUTE)
    }
}

/// A value whose [`SqlType`] is known from elsewhere.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Value {
    Null,
    Boolean(bool),
    /// Unscaled.
    Number(i128),
    Float(#[serde(with = "float_bits")] f64),
    Text(String),
    Binary(Vec<u8>),
    /// Days since 1970.
    Date(i32),
    /// Nanoseconds since midnight.
    Time(i64),
    Timestamp(Timestamp),
    Variant(VariantBuf),
}

/// JSON has no infinities, and its readers may round.
mod float_bits {
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(float: &f64, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(float.to_bits())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
        u64::deserialize(deserializer).map(f64::from_bits)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct TypedValue {
    pub sql_type: SqlType,
    pub value: Value,
}

impl TypedValue {
    pub fn new(sql_type: SqlType, value: impl Into<Value>) -> Self {
        Self { sql_type, value: value.into() }
    }
}

impl Value {
    /// One row of a column in either form.
    pub fn at(sql_type: SqlType, array: &dyn Array, row: usize) -> Self {
        if array.data_type() == &DataType::Null || array.is_null(row) {
            return Self::Null;
        }
        let wide = array.as_primitive_opt::<Decimal128Type>().map(|wide| wide.value(row));
        match sql_type {
            SqlType::Null => Self::Null,
            SqlType::Boolean => Self::Boolean(array.as_boolean().value(row)),
            SqlType::Number { .. } => {
                Self::Number(wide.unwrap_or_else(|| array.as_primitive::<Int64Type>().value(row).into()))
            }
            SqlType::Float => Self::Float(array.as_primitive::<Float64Type>().value(row)),
            SqlType::Varchar { .. } => Self::Text(array.as_string_view().value(row).to_owned()),
            SqlType::Binary { .. } => Self::Binary(array.as_binary_view().value(row).to_owned()),
            SqlType::Date => Self::Date(array.as_primitive::<Date32Type>().value(row)),
            SqlType::Time { .. } => Self::Time(array.as_primitive::<Time64NanosecondType>().value(row)),
            SqlType::Timestamp { kind, .. } => Self::Timestamp(match wide {
                Some(packed) if kind == TimestampKind::Tz => form::unpack_tz(packed),
                Some(nanos) => Timestamp::from_nanos(nanos),
                None => Timestamp::from_nanos(
                    i128::from(array.as_primitive::<TimestampMicrosecondType>().value(row)) * 1000,
                ),
            }),
            SqlType::Variant | SqlType::Object | SqlType::Array => {
                VariantColumn::new(array).get(row).map(VariantBuf::from).map_or(Self::Null, Self::Variant)
            }
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Boolean(flag)
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Number(number.into())
    }
}

impl From<u64> for Value {
    fn from(number: u64) -> Self {
        Self::Number(number.into())
    }
}

impl From<jiff::Timestamp> for Value {
    fn from(instant: jiff::Timestamp) -> Self {
        Self::Timestamp(Timestamp::from_nanos(instant.as_nanosecond()))
    }
}

impl<T: Into<Self>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
