//! Rows to delimited text that the same format reads back. A value that it could not is an error.

use arrow::array::{Array, ArrayRef, AsArray, Date32Array, Int64Array, RecordBatch, StringViewArray};
use arrow::buffer::NullBuffer;
use moulin_types::variant::{JsonStyle, VariantColumn, write_json};
use moulin_types::{
    BinaryFormat, Error, ErrorCode, Result, ResultColumn, SqlType, TextFormats, Value, decimal, excerpt,
    format,
};

use super::digits;
use crate::csv::CsvOptions;

const ISO_DATE: &str = "YYYY-MM-DD";

pub(super) struct CsvEncoder {
    options: CsvOptions,
    types: Vec<SqlType>,
    /// A whole record.
    pub header: Option<Vec<u8>>,
    null: String,
    escape: Option<u8>,
    /// The bytes that an unenclosed field cannot simply hold.
    is_special: [bool; 256],
    /// No byte of a number or an ISO date is special.
    figures_are_plain: bool,
}

/// A column, looked at once for a whole batch.
enum Cells<'a> {
    Text(&'a StringViewArray),
    Number(&'a Int64Array, u8),
    IsoDate(&'a Date32Array),
    Variant(VariantColumn<'a>),
    Other(&'a ArrayRef, SqlType),
}

impl CsvEncoder {
    pub fn new(options: &CsvOptions, columns: &[ResultColumn], header: bool) -> Result<Self> {
        let dialect = &options.dialect;
        if options.encoding.name != "UTF8" {
            return Err(Error::unsupported(format_args!(
                "unloading with ENCODING = {}",
                options.encoding.name
            )));
        }
        if dialect.field_delimiter.is_empty() && columns.len() > 1 {
            return Err(Error::invalid("unloading with FIELD_DELIMITER = NONE takes one column"));
        }
        let null = options.null_if.first().cloned().unwrap_or_default();
        let delimiters = [&dialect.field_delimiter, &dialect.record_delimiter];
        if delimiters.iter().any(|delimiter| !delimiter.is_empty() && null.contains(*delimiter)) {
            return Err(Error::invalid("the first value of NULL_IF cannot hold a delimiter"));
        }
        let escape =
            dialect.escape_enclosed.filter(|_| dialect.quote.is_none()).or(dialect.escape_unenclosed);
        let mut is_special = [false; 256];
        let leads = delimiters.map(|delimiter| delimiter.bytes().next());
        for byte in leads.into_iter().chain([escape, dialect.quote, Some(b'\r')]).flatten() {
            is_special[usize::from(byte)] = true;
        }
        let types = columns.iter().map(|column| column.sql_type).collect();
        let mut encoder = Self {
            options: options.clone(),
            types,
            header: None,
            null,
            escape,
            is_special,
            figures_are_plain: !b"-.0123456789".iter().any(|byte| is_special[usize::from(*byte)]),
        };
        if header {
            let mut record = Vec::new();
            for (index, column) in columns.iter().enumerate() {
                encoder.write_field(&mut record, &column.name, true, encoder.delimiter_after(index))?;
            }
            encoder.header = Some(record);
        }
        Ok(encoder)
    }

    pub fn write(&self, out: &mut Vec<u8>, batch: &RecordBatch, formats: &TextFormats) -> Result<()> {
        let columns =
            batch.columns().iter().zip(&self.types).enumerate().map(|(index, (array, &sql_type))| {
                let cells = match (sql_type, array.as_primitive_opt()) {
                    (SqlType::Varchar { .. }, _) => Cells::Text(array.as_string_view()),
                    (SqlType::Number { scale, .. }, Some(numbers)) => Cells::Number(numbers, scale),
                    (SqlType::Date, _) if formats.date_output.as_str() == ISO_DATE => {
                        Cells::IsoDate(array.as_primitive())
                    }
                    _ if sql_type.is_semi_structured() => Cells::Variant(VariantColumn::new(array)),
                    _ => Cells::Other(array, sql_type),
                };
                (cells, array.logical_nulls(), self.delimiter_after(index))
            });
        let columns: Vec<(Cells, Option<NullBuffer>, &str)> = columns.collect();
        let mut scratch = String::new();
        for row in 0..batch.num_rows() {
            let start = out.len();
            for (cells, nulls, delimiter) in &columns {
                if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                    out.extend_from_slice(self.null.as_bytes());
                    push_delimiter(out, delimiter);
                    continue;
                }
                let is_written = match cells {
                    Cells::Number(numbers, scale) => {
                        self.figures_are_plain && digits::number(out, numbers.value(row), *scale)
                    }
                    Cells::IsoDate(dates) => self.figures_are_plain && digits::date(out, dates.value(row)),
                    _ => false,
                };
                if is_written {
                    push_delimiter(out, delimiter);
                    continue;
                }
                let is_text = matches!(cells, Cells::Text(_) | Cells::Variant(_));
                self.write_field(out, cells.text(row, &mut scratch, formats)?, is_text, delimiter)?;
            }
            if self.options.skip_blank_lines
                && out[start..] == *self.options.dialect.record_delimiter.as_bytes()
            {
                let message = "Cannot unload a row as a blank line, which a load would skip. Set SKIP_BLANK_LINES = FALSE";
                return Err(Error::new(ErrorCode::BadValue, message));
            }
        }
        Ok(())
    }

    fn delimiter_after(&self, column: usize) -> &str {
        let dialect = &self.options.dialect;
        if column + 1 == self.types.len() { &dialect.record_delimiter } else { &dialect.field_delimiter }
    }

    /// Writes a value and the delimiter after it.
    #[inline]
    fn write_field(&self, out: &mut Vec<u8>, value: &str, is_text: bool, delimiter: &str) -> Result<()> {
        let is_plain =
            || !value.bytes().fold(value.is_empty(), |any, byte| any | self.is_special[usize::from(byte)]);
        match self.options.dialect.quote {
            Some(quote) if (is_text || !is_plain()) && !self.spells_null(value) => {
                self.write_enclosed(out, value, quote);
            }
            None if !is_plain() => return self.write_escaped(out, value, delimiter),
            Some(_) if self.spells_null(value) => return self.write_escaped(out, value, delimiter),
            _ => out.extend_from_slice(value.as_bytes()),
        }
        push_delimiter(out, delimiter);
        Ok(())
    }

    /// Whether the value would load as NULL if it were enclosed, as `\N` would, and an escape can prevent that.
    fn spells_null(&self, value: &str) -> bool {
        self.escape.is_some_and(|escape| value.as_bytes().starts_with(&[escape]))
            && self.options.null_if.iter().any(|null| null == value)
    }

    fn write_enclosed(&self, out: &mut Vec<u8>, value: &str, quote: u8) {
        let escape = self.options.dialect.escape_enclosed.unwrap_or(quote);
        let mut copied = 0;
        out.push(quote);
        for at in memchr::memchr2_iter(quote, escape, value.as_bytes()) {
            out.extend_from_slice(&value.as_bytes()[copied..at]);
            out.push(escape);
            copied = at;
        }
        out.extend_from_slice(&value.as_bytes()[copied..]);
        out.push(quote);
    }

    /// Writes an unenclosed value and the delimiter after it.
    fn write_escaped(&self, out: &mut Vec<u8>, value: &str, following: &str) -> Result<()> {
        let dialect = &self.options.dialect;
        if value.is_empty() && self.options.empty_field_as_null {
            return Err(Error::new(
                ErrorCode::BadValue,
                "Cannot unload an empty string, which would load as NULL. Set FIELD_OPTIONALLY_ENCLOSED_BY = '\"', \
                 or EMPTY_FIELD_AS_NULL = FALSE",
            ));
        }
        let refusal = || {
            let message = format!(
                "Cannot unload '{}', which would run into a delimiter. Set FIELD_OPTIONALLY_ENCLOSED_BY = '\"'",
                excerpt(value.as_bytes())
            );
            Error::new(ErrorCode::BadValue, message)
        };
        let delimiters = [&dialect.field_delimiter, &dialect.record_delimiter].map(String::as_str);
        let mut rest = value;
        while let Some(at) = rest.bytes().position(|byte| self.is_special[usize::from(byte)]) {
            out.extend_from_slice(&rest.as_bytes()[..at]);
            rest = &rest[at..];
            let first = rest.ceil_char_boundary(1);
            let delimiter =
                delimiters.iter().find(|delimiter| !delimiter.is_empty() && rest.starts_with(**delimiter));
            // The end of the value and the start of the next delimiter must not make one together.
            let runs_on = |delimiter: &&str| {
                delimiter
                    .strip_prefix(rest)
                    .is_some_and(|end| end.starts_with(following) || following.starts_with(end))
            };
            if delimiter.is_some() || self.escape.is_some_and(|escape| rest.as_bytes().starts_with(&[escape]))
            {
                out.push(self.escape.ok_or_else(refusal)?);
            } else if !following.is_empty() && delimiters.iter().any(runs_on) {
                return Err(refusal());
            }
            let (taken, after) = rest.split_at(delimiter.map_or(first, |delimiter| delimiter.len()));
            out.extend_from_slice(taken.as_bytes());
            rest = after;
        }
        out.extend_from_slice(rest.as_bytes());
        // A line feed takes one carriage return before it, which must not be the value's.
        if following == "\n" && dialect.record_delimiter == "\n" && value.ends_with('\r') {
            out.push(b'\r');
        }
        out.extend_from_slice(following.as_bytes());
        Ok(())
    }
}

#[inline]
fn push_delimiter(out: &mut Vec<u8>, delimiter: &str) {
    match delimiter.as_bytes() {
        [byte] => out.push(*byte),
        bytes => out.extend_from_slice(bytes),
    }
}

impl Cells<'_> {
    /// The row, which is not NULL, as text.
    #[inline]
    fn text<'t>(&'t self, row: usize, scratch: &'t mut String, formats: &TextFormats) -> Result<&'t str> {
        scratch.clear();
        match self {
            Self::Text(texts) => return Ok(texts.value(row)),
            Self::Number(numbers, scale) => decimal::write(scratch, numbers.value(row).into(), *scale),
            Self::IsoDate(dates) => {
                format::write_value(scratch, SqlType::Date, &Value::Date(dates.value(row)), formats)
            }
            Self::Variant(variants) => {
                variants
                    .get(row)
                    .into_iter()
                    .for_each(|value| write_json(scratch, value, JsonStyle::Compact, formats));
            }
            Self::Other(array, SqlType::Binary { .. }) if formats.binary_output == BinaryFormat::Utf8 => {
                return str::from_utf8(array.as_binary_view().value(row)).map_err(|_| {
                    let message =
                        "Cannot unload a binary value that is not UTF-8. Set BINARY_FORMAT = HEX or BASE64";
                    Error::new(ErrorCode::BadUtf8, message)
                });
            }
            Self::Other(array, sql_type) => {
                format::write_value(scratch, *sql_type, &Value::at(*sql_type, array, row), formats);
            }
        }
        Ok(scratch)
    }
}
