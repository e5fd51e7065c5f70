//! JSON text to VARIANT, for `PARSE_JSON` and for loading.
//!
//! As in Snowflake, it also takes single quotes, bare keys, `undefined`, left-out array elements, `NaN`
//! and `Infinity`.

mod reader;
mod string;
#[cfg(test)]
mod tests;

pub use reader::{JsonReader, JsonScalar};
pub use string::find_string_stop;

use crate::variant::{VariantBuf, VariantWriter};
use crate::{Error, ErrorCode};

/// How deep objects and arrays may nest. It bounds every recursion over a value.
pub const DEPTH_MAX: usize = 512;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct JsonRules {
    /// The last of a repeated key wins, where it would be an error.
    pub allow_duplicate: bool,
    /// Null members of objects are left out, and null elements of arrays become `undefined`.
    pub strip_null_values: bool,
    /// Integers with a leading zero are octal.
    pub enable_octal: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum JsonFault {
    #[error("incomplete value")]
    Incomplete,
    #[error("unterminated string")]
    UnterminatedString,
    #[error("invalid escape in a string")]
    BadEscape,
    #[error("invalid number")]
    BadNumber,
    #[error("unknown keyword")]
    UnknownKeyword,
    #[error("invalid character outside of a string")]
    UnexpectedCharacter,
    #[error("missing colon")]
    MissingColon,
    #[error("missing comma")]
    MissingComma,
    #[error("duplicate object attribute")]
    DuplicateKey,
    #[error("values are nested more than {DEPTH_MAX} deep")]
    TooDeep,
    #[error("the value is too large for a VARIANT")]
    TooLarge,
    #[error("garbage after the value")]
    TrailingText,
}

impl JsonFault {
    pub fn error(self) -> Error {
        Error::new(ErrorCode::BadJson, format!("Error parsing JSON: {self}"))
    }
}

/// One document. Blank text and `undefined` give `None`, which is SQL NULL.
pub fn parse(text: &str) -> Result<Option<VariantBuf>, JsonFault> {
    let mut reader = JsonReader::new(text, JsonRules::default());
    Ok(VariantWriter::default().build(|writer| reader.document_into(writer))?.map(VariantBuf::from))
}
