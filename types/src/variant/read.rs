//! Reads Variant values in place.

use serde::{Deserialize, Serialize};

use super::encoding::{self, read_unsigned};
use crate::{SqlType, Timestamp, TypedValue, Value, form};

/// A borrowed value.
#[derive(Debug, Clone, Copy)]
pub struct Variant<'a> {
    pub(super) metadata: &'a [u8],
    /// Starts with the value, and may run on past it.
    pub(super) value: &'a [u8],
}

/// An owned value. Two are `==` when they are encoded alike; SQL compares canonical keys.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct VariantBuf {
    pub(super) metadata: Vec<u8>,
    pub(super) value: Vec<u8>,
}

/// What a VARIANT holds.
#[derive(Debug, Clone)]
pub enum VariantValue<'a> {
    /// JSON null, which is a value.
    Null,
    /// SQL NULL as an element of an array.
    Undefined,
    Text(&'a str),
    /// Any other single value. Numbers have no trailing zeros.
    Scalar(TypedValue),
    Object(VariantObject<'a>),
    Array(VariantArray<'a>),
}

impl VariantValue<'_> {
    /// Whether a semi-structured column of this type holds the value as it is.
    pub fn is_of_type(&self, sql_type: SqlType) -> bool {
        matches!(
            (self, sql_type),
            (_, SqlType::Variant) | (Self::Object(_), SqlType::Object) | (Self::Array(_), SqlType::Array)
        )
    }

    /// As `TYPEOF` names it.
    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Null | Self::Undefined => "NULL_VALUE",
            Self::Text(_) => "VARCHAR",
            Self::Object(_) => "OBJECT",
            Self::Array(_) => "ARRAY",
            Self::Scalar(scalar) => match scalar.sql_type {
                SqlType::Number { scale: 0, .. } => "INTEGER",
                SqlType::Number { .. } => "DECIMAL",
                SqlType::Float => "DOUBLE",
                other => other.logical_name(),
            },
        }
    }
}

impl VariantBuf {
    pub fn as_variant(&self) -> Variant<'_> {
        Variant { metadata: &self.metadata, value: &self.value }
    }
}

impl From<Variant<'_>> for VariantBuf {
    fn from(variant: Variant<'_>) -> Self {
        Self { metadata: variant.metadata.to_owned(), value: variant.value_bytes().to_owned() }
    }
}

impl<'a> Variant<'a> {
    /// The metadata and the value.
    pub fn parts(self) -> [&'a [u8]; 2] {
        [self.metadata, self.value_bytes()]
    }

    /// The bytes must come from [`Self::parts`].
    pub fn from_parts([metadata, value]: [&'a [u8]; 2]) -> Self {
        Self { metadata, value }
    }

    pub fn get(self) -> VariantValue<'a> {
        let (header, body) = (self.value[0], &self.value[1..]);
        match header & 3 {
            encoding::PRIMITIVE => primitive(header >> 2, body),
            encoding::SHORT_STRING => text(&body[..usize::from(header >> 2)]),
            encoding::OBJECT => VariantValue::Object(VariantObject(self.members())),
            _ => VariantValue::Array(VariantArray(self.members())),
        }
    }

    pub fn as_object(self) -> Option<VariantObject<'a>> {
        (self.value[0] & 3 == encoding::OBJECT).then(|| VariantObject(self.members()))
    }

    pub fn as_array(self) -> Option<VariantArray<'a>> {
        (self.value[0] & 3 == encoding::ARRAY).then(|| VariantArray(self.members()))
    }

    pub fn is_json_null(self) -> bool {
        self.value[0] == encoding::NULL << 2
    }

    pub fn is_undefined(self) -> bool {
        self.value.starts_with(&[encoding::UUID << 2, encoding::TAG_UNDEFINED])
    }

    pub(super) fn is_container(self) -> bool {
        self.value[0] & 3 >= encoding::OBJECT
    }

    /// The value's own bytes, without what follows it.
    #[inline]
    pub(super) fn value_bytes(self) -> &'a [u8] {
        use encoding::*;
        let (header, body) = (self.value[0], &self.value[1..]);
        let body_len = match (header & 3, header >> 2) {
            (SHORT_STRING, len) => len.into(),
            (OBJECT | ARRAY, _) => {
                let members = self.members();
                body.len() - members.values.len() + members.offset(members.len)
            }
            (_, NULL | TRUE | FALSE) => 0,
            (_, INT8) => 1,
            (_, INT16) => 2,
            (_, INT32 | DATE | FLOAT) => 4,
            (_, DECIMAL4) => 5,
            (_, DECIMAL8) => 9,
            (_, UUID) => 16,
            (_, DECIMAL16) => 17,
            (_, BINARY | STRING) => 4 + read_unsigned(body, 4, 0),
            _ => 8,
        };
        &self.value[..1 + body_len]
    }

    #[inline]
    pub(super) fn members(self) -> Members<'a> {
        let sizes = usize::from(self.value[0] >> 2);
        let offset_width = (sizes & 3) + 1;
        let (id_width, is_large) = match self.value[0] & 3 {
            encoding::OBJECT => ((sizes >> 2 & 3) + 1, sizes & 16 != 0),
            _ => (0, sizes & 4 != 0),
        };
        let (count, rest) = self.value[1..].split_at(if is_large { 4 } else { 1 });
        let len = read_unsigned(count, count.len(), 0);
        let (ids, rest) = rest.split_at(len * id_width);
        let (offsets, values) = rest.split_at((len + 1) * offset_width);
        Members { metadata: self.metadata, len, ids, id_width, offsets, offset_width, values }
    }
}

fn text(bytes: &[u8]) -> VariantValue<'_> {
    VariantValue::Text(as_str(bytes))
}

fn as_str(bytes: &[u8]) -> &str {
    simdutf8::basic::from_utf8(bytes).expect("a VARIANT's strings are written from UTF-8")
}

fn bytes<const N: usize>(body: &[u8]) -> [u8; N] {
    *body.first_chunk().expect("a VARIANT's primitives are whole")
}

fn primitive(kind: u8, body: &[u8]) -> VariantValue<'_> {
    use encoding::*;
    let number = |unscaled, scale| {
        (SqlType::Number { precision: SqlType::PRECISION_MAX, scale }, Value::Number(unscaled))
    };
    let timestamp = |sql_type, nanos| (sql_type, Value::Timestamp(Timestamp::from_nanos(nanos)));
    let long = || i128::from(i64::from_le_bytes(bytes(body)));
    let counted = || &body[4..][..read_unsigned(body, 4, 0)];
    let (sql_type, value) = match kind {
        NULL => return VariantValue::Null,
        STRING => return text(counted()),
        TRUE | FALSE => (SqlType::Boolean, Value::Boolean(kind == TRUE)),
        INT8 => number(i8::from_le_bytes(bytes(body)).into(), 0),
        INT16 => number(i16::from_le_bytes(bytes(body)).into(), 0),
        INT32 => number(i32::from_le_bytes(bytes(body)).into(), 0),
        INT64 => number(long(), 0),
        DECIMAL4 => number(i32::from_le_bytes(bytes(&body[1..])).into(), body[0]),
        DECIMAL8 => number(i64::from_le_bytes(bytes(&body[1..])).into(), body[0]),
        DECIMAL16 => number(i128::from_le_bytes(bytes(&body[1..])), body[0]),
        DOUBLE => (SqlType::Float, Value::Float(f64::from_le_bytes(bytes(body)))),
        FLOAT => (SqlType::Float, Value::Float(f32::from_le_bytes(bytes(body)).into())),
        BINARY => (SqlType::BYTES, Value::Binary(counted().to_owned())),
        DATE => (SqlType::Date, Value::Date(i32::from_le_bytes(bytes(body)))),
        TIME_MICROS => (SqlType::TIME, Value::Time(long() as i64 * 1000)),
        INSTANT_MICROS => timestamp(SqlType::TIMESTAMP_LTZ, long() * 1000),
        INSTANT_NANOS => timestamp(SqlType::TIMESTAMP_LTZ, long()),
        WALL_CLOCK_MICROS => timestamp(SqlType::TIMESTAMP_NTZ, long() * 1000),
        WALL_CLOCK_NANOS => timestamp(SqlType::TIMESTAMP_NTZ, long()),
        _ => {
            let payload = i128::from_le_bytes(bytes(body)) >> 8;
            match body[0] {
                TAG_TIMESTAMP_TZ => (SqlType::TIMESTAMP_TZ, Value::Timestamp(form::unpack_tz(payload))),
                TAG_TIME => (SqlType::TIME, Value::Time(payload as i64)),
                TAG_TIMESTAMP_NTZ => timestamp(SqlType::TIMESTAMP_NTZ, payload),
                TAG_TIMESTAMP_LTZ => timestamp(SqlType::TIMESTAMP_LTZ, payload),
                _ => return VariantValue::Undefined,
            }
        }
    };
    VariantValue::Scalar(TypedValue { sql_type, value })
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Members<'a> {
    metadata: &'a [u8],
    pub len: usize,
    pub ids: &'a [u8],
    id_width: usize,
    offsets: &'a [u8],
    offset_width: usize,
    values: &'a [u8],
}

impl<'a> Members<'a> {
    fn offset(&self, index: usize) -> usize {
        read_unsigned(self.offsets, self.offset_width, index)
    }

    #[inline]
    pub fn value(&self, index: usize) -> Variant<'a> {
        Variant { metadata: self.metadata, value: &self.values[self.offset(index)..] }
    }

    #[inline]
    pub fn id(&self, index: usize) -> usize {
        read_unsigned(self.ids, self.id_width, index)
    }

    #[inline]
    pub fn key(&self, index: usize) -> &'a [u8] {
        keys_of(self.metadata).get(self.id(index))
    }
}

/// The keys that a value's metadata lists, by id.
pub(super) struct KeyList<'a> {
    width: usize,
    /// The number of keys, their offsets, then the keys.
    numbers: &'a [u8],
}

#[inline]
pub(super) fn keys_of(metadata: &[u8]) -> KeyList<'_> {
    KeyList { width: usize::from(metadata[0] >> 6) + 1, numbers: &metadata[1..] }
}

impl<'a> KeyList<'a> {
    #[inline]
    pub fn len(&self) -> usize {
        read_unsigned(self.numbers, self.width, 0)
    }

    #[inline]
    pub fn get(&self, id: usize) -> &'a [u8] {
        let Self { width, numbers } = *self;
        let keys = &numbers[(self.len() + 2) * width..];
        &keys[read_unsigned(numbers, width, id + 1)..read_unsigned(numbers, width, id + 2)]
    }
}

#[derive(Debug, Clone, Copy)]
pub struct VariantObject<'a>(Members<'a>);

impl<'a> VariantObject<'a> {
    pub fn get(&self, key: &str) -> Option<Variant<'a>> {
        let (mut low, mut high) = (0, self.0.len);
        while low < high {
            let middle = low.midpoint(high);
            match self.0.key(middle).cmp(key.as_bytes()) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Equal => return Some(self.0.value(middle)),
                std::cmp::Ordering::Greater => high = middle,
            }
        }
        None
    }

    /// In order of key.
    pub fn iter(self) -> impl ExactSizeIterator<Item = (&'a str, Variant<'a>)> {
        (0..self.0.len).map(move |index| (as_str(self.0.key(index)), self.0.value(index)))
    }
}

#[derive(Debug, Clone, Copy)]
pub struct VariantArray<'a>(Members<'a>);

impl<'a> VariantArray<'a> {
    pub fn len(&self) -> usize {
        self.0.len
    }

    pub fn is_empty(&self) -> bool {
        self.0.len == 0
    }

    /// `None` past the end, and for `undefined`.
    pub fn get(&self, index: usize) -> Option<Variant<'a>> {
        (index < self.0.len).then(|| self.0.value(index)).filter(|element| !element.is_undefined())
    }

    pub fn iter(self) -> impl ExactSizeIterator<Item = Variant<'a>> {
        (0..self.0.len).map(move |index| self.0.value(index))
    }
}
