//! Conversions between types, by Snowflake's rules.

mod array;
mod scalar;
#[cfg(test)]
mod tests;

pub use array::cast_array;
pub(crate) use scalar::from_variant;

use crate::{Error, ErrorCode, Result, SqlType, TextFormats, Value, ValueFault, excerpt, format, variant};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum CastMode {
    /// A value that does not convert is an error.
    Strict,
    /// A value that does not convert becomes NULL.
    Try,
    /// As `Strict`, for storing in a column: only the wording of errors differs.
    Assign,
}

/// Whether `CAST` between the types compiles. Single values may still fail.
pub fn can_cast(from: SqlType, to: SqlType) -> bool {
    use SqlType::*;
    matches!(
        (from, to),
        (Null | Variant, _)
            | (_, Varchar { .. } | Variant)
            | (
                Varchar { .. },
                Boolean | Number { .. } | Float | Binary { .. } | Date | Time { .. } | Timestamp { .. }
            )
            | (Boolean | Number { .. } | Float, Boolean | Number { .. } | Float)
            | (Number { .. } | Date | Timestamp { .. }, Timestamp { .. })
            | (Date | Timestamp { .. }, Date)
            | (Time { .. } | Timestamp { .. }, Time { .. })
            | (Binary { .. }, Binary { .. })
            | (Object, Object)
            | (Array, Array)
    )
}

pub fn cast_value(
    value: &Value,
    from: SqlType,
    to: SqlType,
    formats: &TextFormats,
    mode: CastMode,
) -> Result<Value> {
    match scalar::convert(value, from, to, formats) {
        Ok(converted) => Ok(converted),
        Err(_) if mode == CastMode::Try => Ok(Value::Null),
        Err(fault) => Err(describe(fault, value, from, to, formats, mode)),
    }
}

/// The error for a value that fails a cast.
pub fn describe(
    fault: ValueFault,
    value: &Value,
    from: SqlType,
    to: SqlType,
    formats: &TextFormats,
    mode: CastMode,
) -> Error {
    let text = match (value, fault) {
        (Value::Variant(owned), ValueFault::WrongKind) => {
            variant::to_json(owned.as_variant(), variant::JsonStyle::Compact, formats)
        }
        _ => format::to_text(from, value, formats),
    };
    match (fault, to) {
        (ValueFault::TooLong, SqlType::Varchar { .. }) => {
            let place = if mode == CastMode::Assign { format!(" in a {to} column") } else { String::new() };
            let text = excerpt(text.as_bytes());
            Error::new(
                ErrorCode::Truncated,
                format!("String '{text}' is too long and would be truncated{place}"),
            )
        }
        _ => fault.error(to, text.as_bytes()),
    }
}

/// Whether the text has at most `length` characters.
#[inline]
pub fn fits_length(text: &str, length: u32) -> bool {
    text.len() <= length as usize || text.chars().count() <= length as usize
}

/// The text as a VARCHAR of `length` holds it.
#[inline]
pub fn fit_length<'a>(text: &'a str, length: u32, formats: &TextFormats) -> Result<&'a str, ValueFault> {
    if fits_length(text, length) {
        return Ok(text);
    }
    let end = text.char_indices().nth(length as usize).filter(|_| formats.truncate_text);
    end.map(|(end, _)| &text[..end]).ok_or(ValueFault::TooLong)
}
