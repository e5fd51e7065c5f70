//! Telling a file's type from its first bytes, so that a file of the wrong type gets a useful message.

use std::io::{Cursor, Read};

use moulin_types::{Error, ErrorCode, Result};

use crate::FileFormat;
use crate::compression::{Source, read_error};

/// Enough of a file to tell its type by.
pub(crate) const HEAD_BYTES: u64 = 256;

/// The binary TYPE whose signature starts the file. Text can start with `PAR1` or `ORC` too, but then lacks
/// the control characters that begin a page header or a protobuf.
fn binary_type(head: &[u8]) -> Option<&'static str> {
    let signatures: [(&[u8], _); 4] =
        [(b"PAR1", "PARQUET"), (b"PARE", "PARQUET"), (b"Obj\x01", "AVRO"), (b"ORC", "ORC")];
    let (_, name) = signatures.into_iter().find(|(signature, _)| head.starts_with(signature))?;
    head.iter().take(16).any(|byte| matches!(byte, 0 | 2..=8 | 0x15) || name == "AVRO").then_some(name)
}

/// The TYPE that a file which starts like this probably has.
pub(crate) fn likely_type(head: &[u8]) -> Option<&'static str> {
    let text = head.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(head).trim_ascii_start();
    binary_type(head).or(match text.first()? {
        _ if text.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace()) => None,
        b'{' | b'[' => Some("JSON"),
        b'<' => Some("XML"),
        _ => Some("CSV"),
    })
}

/// The error for a file that is not of the type `declared`.
pub(crate) fn wrong_type(declared: &str, head: &[u8]) -> Error {
    let advice = match likely_type(head) {
        Some(likely) if likely != declared => format!(" It looks like {likely}: use TYPE = {likely}."),
        _ => String::new(),
    };
    Error::new(ErrorCode::BadFile, format!("The file is not of TYPE = {declared}.{advice}"))
}

/// Passes a file through, unless it is binary and `format`, a text format, would misread it.
pub(crate) fn refuse_binary(mut file: Source, format: &FileFormat) -> Result<Source> {
    let mut head = Vec::new();
    (&mut file).take(HEAD_BYTES).read_to_end(&mut head).map_err(read_error)?;
    if binary_type(&head).is_some() {
        return Err(wrong_type(format.type_name(), &head));
    }
    Ok(Box::new(Cursor::new(head).chain(file)))
}
