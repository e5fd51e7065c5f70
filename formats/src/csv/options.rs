//! The options of `TYPE = CSV`.

use std::borrow::Cow;

use moulin_types::{Error, ErrorCode, Options, Result, SqlType, ValueFault};

use super::lexer::Dialect;
use super::mistakes::{CARRIAGE_RETURN_HINT, encoding_hint, has_lone_return, other_dialect};
use crate::PropertyValue;
use crate::encoding::Encoding;
use crate::hint::hinted;

const DELIMITER_CHARACTERS_MAX: usize = 20;

#[derive(Clone, Debug)]
pub(crate) struct CsvOptions {
    pub dialect: Dialect,
    pub encoding: Encoding,
    pub skip_header: u64,
    pub parse_header: bool,
    pub skip_blank_lines: bool,
    pub null_if: Vec<String>,
    pub empty_field_as_null: bool,
    pub error_on_column_count_mismatch: bool,
    pub replace_invalid_characters: bool,
}

impl Default for CsvOptions {
    fn default() -> Self {
        Self::take(&mut Options::default()).expect("the defaults are valid")
    }
}

impl CsvOptions {
    pub fn take(options: &mut Options) -> Result<Self> {
        let dialect = Dialect {
            field_delimiter: options.take_with("FIELD_DELIMITER", delimiter)?.unwrap_or_else(|| ",".into()),
            record_delimiter: options
                .take_with("RECORD_DELIMITER", delimiter)?
                .unwrap_or_else(|| "\n".into()),
            quote: options.take_with("FIELD_OPTIONALLY_ENCLOSED_BY", quote)?.flatten(),
            escape_enclosed: options.take_with("ESCAPE", character)?.flatten(),
            escape_unenclosed: options
                .take_with("ESCAPE_UNENCLOSED_FIELD", character)?
                .unwrap_or(Some(b'\\')),
            trim_space: options.take_bool("TRIM_SPACE")?.unwrap_or(false),
            multi_line: options.take_bool("MULTI_LINE")?.unwrap_or(true),
        };
        let encoding = match options.take_text("ENCODING")? {
            None => Encoding::default(),
            Some(name) => Encoding::from_name(&name)
                .ok_or_else(|| Error::unsupported(format_args!("ENCODING = {name}")))?,
        };
        if options.take_bool("VALIDATE_UTF8")? == Some(false) {
            return Err(Error::unsupported("VALIDATE_UTF8 = FALSE"));
        }
        let csv = Self {
            dialect,
            encoding,
            skip_header: options.take_u64("SKIP_HEADER")?.unwrap_or(0),
            parse_header: options.take_bool("PARSE_HEADER")?.unwrap_or(false),
            skip_blank_lines: options.take_bool("SKIP_BLANK_LINES")?.unwrap_or(false),
            null_if: options.take_list("NULL_IF")?.unwrap_or_else(|| vec![r"\N".to_owned()]),
            empty_field_as_null: options.take_bool("EMPTY_FIELD_AS_NULL")?.unwrap_or(true),
            error_on_column_count_mismatch: options
                .take_bool("ERROR_ON_COLUMN_COUNT_MISMATCH")?
                .unwrap_or(true),
            replace_invalid_characters: options.take_bool("REPLACE_INVALID_CHARACTERS")?.unwrap_or(false),
        };
        match csv.conflict() {
            Some(conflict) => Err(Error::compilation(ErrorCode::InvalidOptionValue, conflict)),
            None => Ok(csv),
        }
    }

    /// Options that would give some text two readings.
    fn conflict(&self) -> Option<&'static str> {
        let Dialect { field_delimiter: field, record_delimiter: record, .. } = &self.dialect;
        let in_delimiter = |byte: Option<u8>| {
            byte.is_some_and(|byte| field.bytes().chain(record.bytes()).any(|b| b == byte))
        };
        let nested =
            field.contains(record) || record.contains(field) || (record == "\n" && field.contains('\r'));
        if nested && !field.is_empty() && !record.is_empty() {
            Some("FIELD_DELIMITER and RECORD_DELIMITER cannot contain one another")
        } else if in_delimiter(self.dialect.quote) {
            Some("FIELD_OPTIONALLY_ENCLOSED_BY cannot be part of a delimiter")
        } else if in_delimiter(self.dialect.escape_enclosed) {
            Some("ESCAPE cannot be part of a delimiter")
        } else if in_delimiter(self.dialect.escape_unenclosed) {
            Some("ESCAPE_UNENCLOSED_FIELD cannot be part of a delimiter")
        } else if self.parse_header && self.skip_header > 0 {
            Some("SKIP_HEADER cannot be used with PARSE_HEADER")
        } else {
            None
        }
    }

    pub fn properties(&self) -> Vec<(&'static str, PropertyValue)> {
        let text = |text: &str| if text.is_empty() { "NONE" } else { text }.into();
        let byte = |byte: Option<u8>| text(&byte.map(char::from).into_iter().collect::<String>());
        vec![
            ("RECORD_DELIMITER", text(&self.dialect.record_delimiter)),
            ("FIELD_DELIMITER", text(&self.dialect.field_delimiter)),
            ("SKIP_HEADER", PropertyValue::Integer(self.skip_header)),
            ("PARSE_HEADER", self.parse_header.into()),
            ("ESCAPE", byte(self.dialect.escape_enclosed)),
            ("ESCAPE_UNENCLOSED_FIELD", byte(self.dialect.escape_unenclosed)),
            ("TRIM_SPACE", self.dialect.trim_space.into()),
            ("FIELD_OPTIONALLY_ENCLOSED_BY", byte(self.dialect.quote)),
            ("NULL_IF", PropertyValue::List(self.null_if.clone())),
            ("ERROR_ON_COLUMN_COUNT_MISMATCH", self.error_on_column_count_mismatch.into()),
            ("VALIDATE_UTF8", true.into()),
            ("SKIP_BLANK_LINES", self.skip_blank_lines.into()),
            ("REPLACE_INVALID_CHARACTERS", self.replace_invalid_characters.into()),
            ("EMPTY_FIELD_AS_NULL", self.empty_field_as_null.into()),
            ("ENCODING", self.encoding.name.into()),
            ("MULTI_LINE", self.dialect.multi_line.into()),
        ]
    }

    /// Refuses to pass over a header line that seems to hold records too.
    pub fn check_line(&self, line: &[u8]) -> Result<()> {
        if has_lone_return(&self.dialect, line) {
            let message = format!("The header holds a carriage return. {CARRIAGE_RETURN_HINT}");
            return Err(Error::new(ErrorCode::BadFile, message));
        }
        Ok(())
    }

    /// The names in a file's first record and the length up to its end, or `None` if `text` stops short of that.
    pub fn read_header(&self, text: &[u8], is_whole_file: bool) -> Result<Option<(Vec<String>, usize)>> {
        const NAMES_MAX: usize = 100_000;
        let mut fields = Vec::new();
        let mut start = 0;
        let record = loop {
            fields.clear();
            let record = self.dialect.record(text, start, |field| {
                if fields.len() < NAMES_MAX {
                    fields.push(field);
                }
            });
            if !(self.skip_blank_lines && record.is_terminated() && record.content_end == start) {
                break record;
            }
            start = record.end;
        };
        if !record.is_terminated() && !is_whole_file {
            return Ok(None);
        }
        self.check_line(&text[start..record.end])?;
        if let Some(fault) = record.fault {
            let error = fault.error(&self.dialect, text, false);
            let hint = other_dialect(&self.dialect, &text[start..record.end], |_| true);
            return Err(hinted(Error::new(error.code(), format!("{error}, in the header")), hint));
        }
        if record.fields > NAMES_MAX {
            return Err(Error::new(
                ErrorCode::LimitExceeded,
                format!("The header has over {NAMES_MAX} fields"),
            ));
        }
        let mut scratch = Vec::new();
        let names = fields.into_iter().map(|field| {
            let name = self.dialect.value(text, field, &mut scratch);
            match String::from_utf8_lossy(name) {
                Cow::Owned(_) if !self.replace_invalid_characters => {
                    Err(hinted(ValueFault::InvalidUtf8.error(SqlType::TEXT, name), Some(encoding_hint(self))))
                }
                name => Ok(name.into_owned()),
            }
        });
        Ok(Some((names.collect::<Result<_>>()?, record.end)))
    }
}

/// NONE is the empty text.
fn delimiter(written: &str) -> Option<String> {
    if written.eq_ignore_ascii_case("NONE") {
        return Some(String::new());
    }
    // A string literal gives `\xC2\xA2` as two characters, which stand for the two bytes of `¢`.
    let literal_bytes =
        || written.chars().map(|character| u8::try_from(character).ok()).collect::<Option<_>>();
    let text = match spelled_bytes(written) {
        Some(bytes) => String::from_utf8(bytes)
            .unwrap_or_else(|fault| fault.into_bytes().into_iter().map(char::from).collect()),
        None => {
            literal_bytes().and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_else(|| written.into())
        }
    };
    (text.chars().count() <= DELIMITER_CHARACTERS_MAX).then_some(text)
}

/// The bytes of a text made only of `0x5e`, `\x5e`, `\136`, `\t`, `\n`, `\r` and `\\`.
fn spelled_bytes(mut written: &str) -> Option<Vec<u8>> {
    if let Some(digits) = written.strip_prefix("0x").or_else(|| written.strip_prefix("0X")) {
        return hex::decode(digits).ok().filter(|bytes| !bytes.is_empty());
    }
    let mut bytes = Vec::new();
    while !written.is_empty() {
        let escape = written.strip_prefix('\\')?;
        let (byte, length) = match escape.bytes().next()? {
            b't' => (b'\t', 1),
            b'n' => (b'\n', 1),
            b'r' => (b'\r', 1),
            b'\\' => (b'\\', 1),
            b'x' => (u8::from_str_radix(escape.get(1..3)?, 16).ok()?, 3),
            _ => (u8::from_str_radix(escape.get(..3)?, 8).ok()?, 3),
        };
        bytes.push(byte);
        written = &escape[length..];
    }
    Some(bytes)
}

/// One single-byte character, or NONE.
fn character(written: &str) -> Option<Option<u8>> {
    match delimiter(written)?.as_bytes() {
        [] => Some(None),
        [b'\r' | b'\n'] => None,
        &[byte] => Some(Some(byte)),
        _ => None,
    }
}

fn quote(written: &str) -> Option<Option<u8>> {
    character(written).filter(|quote| matches!(quote, None | Some(b'"' | b'\'')))
}
