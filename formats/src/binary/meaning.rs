//! What a file's integers and byte strings stand for, and so what each becomes in a VARIANT.

use arrow::datatypes::i256;
use moulin_types::calendar::{self, DAYS_MAX, NANOS_PER_DAY};
use moulin_types::{Result, SqlType, Timestamp, TimestampKind, Value, decimal};

use super::scribe::Scribe;
use super::wire;

pub(super) const MILLIS: i64 = 1_000_000;
pub(super) const MICROS: i64 = 1000;
pub(super) const NANOS: i64 = 1;

const JULIAN_DAY_OF_1970: i64 = 2_440_588;

/// Floats are stored as their bits, and a `unit` is in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Meaning {
    Boolean,
    /// An integer, or big-endian bytes.
    Decimal {
        precision: u32,
        scale: u32,
    },
    Unsigned32,
    Unsigned64,
    Float16,
    Float32,
    Float64,
    Date,
    Time {
        unit: i64,
    },
    Timestamp {
        kind: TimestampKind,
        unit: i64,
    },
    /// Nanoseconds of the day, then the Julian day. INFER_SCHEMA reports it as `declared`.
    Int96 {
        kind: TimestampKind,
        declared: TimestampKind,
    },
    Text,
    /// Parquet's unlabelled bytes under BINARY_AS_TEXT.
    TextOrBinary,
    Binary,
    Json,
    Uuid,
    /// Months, days and milliseconds.
    Interval,
    /// Avro's decimal that brings its own scale.
    BigDecimal,
}

impl Meaning {
    pub const INTEGER: Self = Self::Decimal { precision: SqlType::PRECISION_MAX as u32, scale: 0 };

    /// The type of a column that holds every such value.
    pub fn sql_type(self) -> SqlType {
        match self {
            Self::Boolean => SqlType::Boolean,
            Self::Decimal { precision: precision @ 1..=38, scale: scale @ ..=37 } if scale <= precision => {
                SqlType::Number { precision: precision as u8, scale: scale as u8 }
            }
            Self::Unsigned32 | Self::Unsigned64 => SqlType::INTEGER,
            Self::Float16 | Self::Float32 | Self::Float64 => SqlType::Float,
            Self::Date => SqlType::Date,
            Self::Time { .. } => SqlType::TIME,
            Self::Timestamp { kind, .. } | Self::Int96 { declared: kind, .. } => {
                SqlType::Timestamp { kind, scale: 9 }
            }
            Self::Decimal { .. } | Self::BigDecimal | Self::Text | Self::TextOrBinary | Self::Uuid => {
                SqlType::TEXT
            }
            Self::Binary => SqlType::BYTES,
            Self::Json | Self::Interval => SqlType::Variant,
        }
    }

    /// Bytes that might be either are what their column asks for. JSON keeps its own text, except in a cast.
    pub fn for_column(self, column: SqlType, is_cast: bool) -> Self {
        match (self, column) {
            (Self::TextOrBinary, SqlType::Binary { .. }) => Self::Binary,
            (Self::TextOrBinary, column) if !column.is_semi_structured() => Self::Text,
            (Self::Json, SqlType::Varchar { .. }) if !is_cast => Self::Text,
            _ => self,
        }
    }
}

impl Scribe<'_> {
    /// A value that no SQL type holds becomes text that says what it is, and that no cast misreads.
    #[inline]
    pub fn integer(&mut self, meaning: Meaning, integer: i128) {
        let writer = &mut *self.writer;
        match meaning {
            Meaning::Boolean => writer.boolean(integer != 0),
            Meaning::Decimal { scale: scale @ ..=37, .. } if decimal::fits_precision(integer, 38) => {
                writer.number(integer, scale as u8);
            }
            Meaning::Decimal { scale, .. } => self.long_decimal(i256::from_i128(integer), scale.into()),
            Meaning::Unsigned32 => writer.number((integer as u32).into(), 0),
            Meaning::Unsigned64 => writer.number((integer as u64).into(), 0),
            Meaning::Float32 => writer.float(f32::from_bits(integer as u32).into()),
            Meaning::Float64 => writer.float(f64::from_bits(integer as u64)),
            Meaning::Date if integer.abs() <= DAYS_MAX.into() => {
                writer.value(SqlType::Date, &Value::Date(integer as i32))
            }
            Meaning::Date => writer.text(&format!("{integer} days since 1970")),
            Meaning::Time { unit } => match integer * i128::from(unit) {
                nanos @ 0.. if nanos < NANOS_PER_DAY.into() => {
                    writer.value(SqlType::TIME, &Value::Time(nanos as i64))
                }
                nanos => writer.text(&format!("{nanos} nanoseconds since midnight")),
            },
            Meaning::Timestamp { kind, unit } => match integer * i128::from(unit) {
                nanos if calendar::in_range(nanos) => {
                    writer.value(
                        SqlType::Timestamp { kind, scale: 9 },
                        &Value::Timestamp(Timestamp::from_nanos(nanos)),
                    );
                }
                nanos => writer.text(&format!("{nanos} nanoseconds since 1970")),
            },
            _ => writer.number(integer, 0),
        }
    }

    #[inline]
    pub fn bytes(&mut self, meaning: Meaning, bytes: &[u8]) -> Result<()> {
        match (meaning, bytes.len()) {
            (Meaning::Text, _) => return self.text(bytes),
            (Meaning::Json, _) => return self.json(bytes),
            (Meaning::TextOrBinary, _) if simdutf8::basic::from_utf8(bytes).is_ok() => {
                return self.text(bytes);
            }
            (Meaning::Decimal { .. }, ..=16) => {
                self.integer(meaning, i128::from_be_bytes(sign_extended(bytes)))
            }
            (Meaning::Decimal { scale, .. }, ..=32) => {
                self.long_decimal(i256::from_be_bytes(sign_extended(bytes)), scale.into());
            }
            (Meaning::BigDecimal, _) => {
                let mut input = bytes;
                let length = wire::size(wire::zigzag(&mut input)?)?;
                match (wire::take(&mut input, length)?, wire::zigzag(&mut input)? as i32) {
                    (digits, scale) if length <= 32 => {
                        self.long_decimal(i256::from_be_bytes(sign_extended(digits)), scale.into());
                    }
                    _ => self.bytes(Meaning::Binary, bytes)?,
                }
            }
            (Meaning::Float16, 2) => {
                self.writer.float(half_float(u16::from_le_bytes(wire::padded(bytes, 0))))
            }
            (Meaning::Int96 { kind, .. }, 12) => {
                self.integer(Meaning::Timestamp { kind, unit: NANOS }, int96_nanos(bytes))
            }
            (Meaning::Uuid, 16) => {
                let groups = [0..4, 4..6, 6..8, 8..10, 10..16].map(|group| hex::encode(&bytes[group]));
                self.writer.text(&groups.join("-"));
            }
            (Meaning::Interval, 12) => {
                let open = self.writer.open();
                for (name, at) in [("months", 0), ("days", 4), ("milliseconds", 8)] {
                    self.writer.key(name);
                    self.writer.number(u32::from_le_bytes(wire::padded(bytes, at)).into(), 0);
                }
                self.writer.close_object(open);
            }
            _ => self.writer.value(SqlType::BYTES, &Value::Binary(bytes.to_owned())),
        }
        Ok(())
    }

    /// A number if it is one without its trailing zeros, and otherwise its exact digits as text.
    #[cold]
    fn long_decimal(&mut self, mut unscaled: i256, mut scale: i64) {
        let ten = i256::from_i128(10);
        if unscaled == i256::ZERO {
            scale = 0;
        }
        while scale > 0 && unscaled % ten == i256::ZERO {
            (unscaled, scale) = (unscaled / ten, scale - 1);
        }
        while scale < 0
            && let Some(larger) = unscaled.checked_mul(ten)
        {
            (unscaled, scale) = (larger, scale + 1);
        }
        let digits = unscaled.to_string();
        match (unscaled.to_i128().filter(|short| decimal::fits_precision(*short, 38)), scale) {
            (Some(short), ..=37) if scale >= 0 => self.writer.number(short, scale as u8),
            (_, 0) => self.writer.text(&digits),
            (_, 1..=100) => {
                let (sign, digits) = digits.split_at(usize::from(unscaled.is_negative()));
                let digits = format!("{digits:0>width$}", width = scale as usize + 1);
                let (whole, fraction) = digits.split_at(digits.len() - scale as usize);
                self.writer.text(&format!("{sign}{whole}.{fraction}"));
            }
            _ => self.writer.text(&format!("{digits}e{}", -scale)),
        }
    }
}

/// A big-endian integer of at most `N` bytes, in `N`.
#[inline]
pub(super) fn sign_extended<const N: usize>(bytes: &[u8]) -> [u8; N] {
    let mut wide = [if bytes.first().is_some_and(|first| *first >= 0x80) { 0xFF } else { 0 }; N];
    wide[N - bytes.len()..].copy_from_slice(bytes);
    wide
}

#[inline]
pub(super) fn int96_nanos(bytes: &[u8]) -> i128 {
    let nanos = i64::from_le_bytes(wire::padded(bytes, 0));
    let days = i64::from(i32::from_le_bytes(wire::padded(bytes, 8))) - JULIAN_DAY_OF_1970;
    let exact = i128::from(days) * i128::from(NANOS_PER_DAY) + i128::from(nanos);
    // Spark counts microseconds from the Julian epoch in 64 bits, which wraps for the latest instants.
    if calendar::in_range(exact) || days.abs() > 1 << 27 {
        exact
    } else {
        i128::from((exact / 1000) as i64) * 1000
    }
}

fn half_float(bits: u16) -> f64 {
    let fraction = f64::from(bits & 0x3FF);
    let magnitude = match bits >> 10 & 0x1F {
        0 => fraction * 2f64.powi(-24),
        31 if fraction == 0.0 => f64::INFINITY,
        31 => f64::NAN,
        exponent => (1024.0 + fraction) * 2f64.powi(i32::from(exponent) - 25),
    };
    if bits >> 15 == 1 { -magnitude } else { magnitude }
}
