//! What to say of a bad record.

use moulin_types::json::JsonFault;
use moulin_types::{Error, ErrorCode, TextFormats};

use super::column::Fault;
use crate::Target;
use crate::decoded::Flaw;
use crate::hint::{for_other_type, for_value, hinted, invalid_utf8};

/// Positions count from the record's start.
pub(super) enum Cause {
    Cast { column: usize, error: Error },
    Read { fault: Fault, position: usize },
    InvalidUtf8 { at: usize },
    OuterArrayOpen,
}

pub(super) struct Explainer {
    pub targets: Vec<Target>,
    pub formats: TextFormats,
    pub multi_line: bool,
}

impl Explainer {
    pub fn flaw(&self, cause: &Cause, raw: &[u8]) -> Flaw {
        let bad_json = |message| Error::new(ErrorCode::BadJson, message);
        let (at, column, error, hint) = match *cause {
            Cause::Cast { column, ref error } => (0, Some(column), error.clone(), None),
            Cause::OuterArrayOpen => {
                (0, None, bad_json("Error parsing JSON: the outer array is not closed"), None)
            }
            Cause::InvalidUtf8 { at } => (at, None, invalid_utf8(raw), None),
            Cause::Read { fault: Fault::Syntax(fault), position } => {
                (position, None, fault.error(), self.syntax_hint(fault, raw))
            }
            Cause::Read { fault: Fault::Value { column, start, fault }, position } => {
                // The positions are those of the text as it was read, with any replacement characters.
                let text = String::from_utf8_lossy(raw);
                let value = text[start..position].trim_matches('"').as_bytes();
                let sql_type = self.targets[column].sql_type;
                let hint = array_hint(raw).or_else(|| for_value(fault, sql_type, value, &self.formats));
                (start, Some(column), fault.error(sql_type, value), hint)
            }
            Cause::Read { fault: Fault::Null { column }, .. } => {
                let error = Error::new(ErrorCode::NullInNotNull, "NULL result in a non-nullable column");
                (0, Some(column), error, None)
            }
            Cause::Read { fault: Fault::NotAnObject, .. } => {
                let error = bad_json("MATCH_BY_COLUMN_NAME needs each JSON record to be an object");
                (0, None, error, array_hint(raw).or_else(|| for_other_type(raw, "JSON")))
            }
        };
        Flaw { at, column, error: hinted(error, hint) }
    }

    fn syntax_hint(&self, fault: JsonFault, raw: &[u8]) -> Option<String> {
        match fault {
            JsonFault::DuplicateKey => Some("To keep the last value, set ALLOW_DUPLICATE = TRUE".to_owned()),
            JsonFault::Incomplete if !self.multi_line => {
                Some("If records span lines, set MULTI_LINE = TRUE".to_owned())
            }
            JsonFault::TooLarge => array_hint(raw),
            JsonFault::UnexpectedCharacter if matches!(raw, [b'/', b'/' | b'*', ..] | [b'#' | b'`', ..]) => {
                Some("JSON has no comments or code fences: remove the line".to_owned())
            }
            // Commas part records, so a field of a CSV file is a record of its own.
            JsonFault::UnknownKeyword | JsonFault::BadNumber if raw[0].is_ascii_alphanumeric() => {
                Some("If the file is not JSON, set TYPE = CSV".to_owned())
            }
            _ => for_other_type(raw, "JSON"),
        }
    }
}

fn array_hint(raw: &[u8]) -> Option<String> {
    raw.starts_with(b"[")
        .then(|| "To load an array's elements from a file, set STRIP_OUTER_ARRAY = TRUE".to_owned())
}
