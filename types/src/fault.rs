//! Why a value does not fit a type. A fault is one byte, so the load path pays for a message only
//! when it reports one.

use crate::{Error, ErrorCode, SqlType, excerpt};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ValueFault {
    NotRecognized,
    OutOfRange,
    TooLong,
    InvalidUtf8,
    Json(crate::json::JsonFault),
    /// A VARIANT holds a kind of value that has no conversion to the type.
    WrongKind,
}

impl ValueFault {
    /// Snowflake's error for `text` failing in this way to become a `target`.
    pub fn error(self, target: SqlType, text: &[u8]) -> Error {
        let text = excerpt(text);
        let (code, message) = match (self, target) {
            (Self::InvalidUtf8, _) => {
                (ErrorCode::BadUtf8, format!("Invalid UTF8 detected in string '{text}'"))
            }
            (Self::Json(fault), _) => return fault.error(),
            (Self::TooLong, SqlType::Varchar { length }) => (
                ErrorCode::TooLong,
                format!("User character length limit ({length}) exceeded by string '{text}'"),
            ),
            (Self::TooLong, _) => (ErrorCode::Truncated, format!("Value '{text}' is too long for {target}")),
            (Self::WrongKind, _) => (
                ErrorCode::BadVariantCast,
                format!("Failed to cast variant value {text} to {}", target.logical_name()),
            ),
            (Self::OutOfRange, SqlType::Number { .. } | SqlType::Float) => {
                (ErrorCode::NumberOutOfRange, format!("Numeric value '{text}' is out of range"))
            }
            (_, SqlType::Binary { .. }) => {
                (ErrorCode::BadBinary, format!("The following string is not a legal binary value: '{text}'"))
            }
            _ => {
                let (code, noun) = match target {
                    SqlType::Boolean => (ErrorCode::BadBoolean, "Boolean value"),
                    SqlType::Date => (ErrorCode::BadDate, "Date"),
                    SqlType::Time { .. } => (ErrorCode::BadTime, "Time"),
                    SqlType::Timestamp { .. } => (ErrorCode::BadTimestamp, "Timestamp"),
                    SqlType::Number { .. } | SqlType::Float => (ErrorCode::BadNumber, "Numeric value"),
                    _ => (ErrorCode::BadValue, "Value"),
                };
                let verdict = if self == Self::OutOfRange { "out of range" } else { "not recognized" };
                (code, format!("{noun} '{text}' is {verdict}"))
            }
        };
        Error::new(code, message)
    }
}
