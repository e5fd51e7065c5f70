//! Snowflake's data types, apart from how Arrow holds them.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum TimestampKind {
    /// A wall clock.
    Ntz,
    /// An instant, shown in the session's time zone.
    Ltz,
    /// An instant with its own offset.
    Tz,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SqlType {
    /// The type of a bare `NULL`. No table column has it.
    Null,
    Boolean,
    Number {
        precision: u8,
        scale: u8,
    },
    Float,
    /// `length` counts characters.
    Varchar {
        length: u32,
    },
    Binary {
        length: u32,
    },
    Date,
    Time {
        scale: u8,
    },
    Timestamp {
        kind: TimestampKind,
        scale: u8,
    },
    Variant,
    Object,
    Array,
}

impl SqlType {
    pub const PRECISION_MAX: u8 = 38;
    pub const VARCHAR_LENGTH_DEFAULT: u32 = 16 << 20;
    pub const VARCHAR_LENGTH_MAX: u32 = 128 << 20;
    pub const BINARY_LENGTH_DEFAULT: u32 = 8 << 20;
    pub const BINARY_LENGTH_MAX: u32 = 64 << 20;

    pub const INTEGER: Self = Self::Number { precision: Self::PRECISION_MAX, scale: 0 };
    pub const TEXT: Self = Self::Varchar { length: Self::VARCHAR_LENGTH_DEFAULT };
    pub const BYTES: Self = Self::Binary { length: Self::BINARY_LENGTH_DEFAULT };
    pub const TIME: Self = Self::Time { scale: 9 };
    pub const TIMESTAMP_NTZ: Self = Self::Timestamp { kind: TimestampKind::Ntz, scale: 9 };
    pub const TIMESTAMP_LTZ: Self = Self::Timestamp { kind: TimestampKind::Ltz, scale: 9 };
    pub const TIMESTAMP_TZ: Self = Self::Timestamp { kind: TimestampKind::Tz, scale: 9 };

    pub fn is_semi_structured(self) -> bool {
        matches!(self, Self::Variant | Self::Object | Self::Array)
    }

    /// The decimals of a NUMBER, and 0 for any other type.
    #[inline]
    pub fn number_scale(self) -> u8 {
        if let Self::Number { scale, .. } = self { scale } else { 0 }
    }

    /// The most bytes that a VARCHAR or BINARY value takes.
    pub fn byte_length(self) -> Option<u32> {
        match self {
            Self::Varchar { length } => Some(length.saturating_mul(4).min(Self::VARCHAR_LENGTH_MAX)),
            Self::Binary { length } => Some(length),
            _ => None,
        }
    }

    /// The type's name in the client protocol and in some error messages.
    pub fn logical_name(self) -> &'static str {
        match self {
            Self::Null | Self::Varchar { .. } => "TEXT",
            Self::Boolean => "BOOLEAN",
            Self::Number { .. } => "FIXED",
            Self::Float => "REAL",
            Self::Binary { .. } => "BINARY",
            Self::Date => "DATE",
            Self::Time { .. } => "TIME",
            Self::Timestamp { kind: TimestampKind::Ntz, .. } => "TIMESTAMP_NTZ",
            Self::Timestamp { kind: TimestampKind::Ltz, .. } => "TIMESTAMP_LTZ",
            Self::Timestamp { kind: TimestampKind::Tz, .. } => "TIMESTAMP_TZ",
            Self::Variant => "VARIANT",
            Self::Object => "OBJECT",
            Self::Array => "ARRAY",
        }
    }
}

/// As `DESCRIBE TABLE` shows it.
impl fmt::Display for SqlType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Null => f.write_str("NULL"),
            Self::Number { precision, scale } => write!(f, "NUMBER({precision},{scale})"),
            Self::Float => f.write_str("FLOAT"),
            Self::Varchar { length } => write!(f, "VARCHAR({length})"),
            Self::Binary { length } => write!(f, "BINARY({length})"),
            Self::Time { scale } | Self::Timestamp { scale, .. } => {
                write!(f, "{}({scale})", self.logical_name())
            }
            _ => f.write_str(self.logical_name()),
        }
    }
}
