//! Blocks of JSON records to batches.

use std::borrow::Cow;
use std::ops::Range;

use moulin_types::json::{JsonFault, JsonReader};
use moulin_types::variant::VariantWriter;
use moulin_types::{Error, ErrorCode, Result, SqlType, TextFormats, ValueFault};

use super::JsonOptions;
use super::by_name::ByName;
use super::column::{Column, Fault};
use super::records::Records;
use crate::decoded::{Flaw, Tally};
use crate::shape::batch_of;
use crate::{Block, Decoded, Shape, Target};

pub(crate) struct JsonDecoder {
    options: JsonOptions,
    targets: Vec<Target>,
    columns: Vec<Column>,
    /// Without it, each record is the value of the one column.
    by_name: Option<ByName>,
    scratch: VariantWriter,
    /// Of the last block, to size the next one's columns.
    bytes_per_row: usize,
}

impl JsonDecoder {
    pub fn new(options: &JsonOptions, shape: &Shape, formats: &TextFormats) -> Result<Self> {
        let whole = |_| Target { name: "$1".to_owned(), sql_type: SqlType::Variant, nullable: true };
        let (targets, by_name) = match shape {
            Shape::ByName { targets, case_sensitive } => {
                (targets.clone(), Some(ByName::new(targets, *case_sensitive)?))
            }
            Shape::Positional(targets) if matches!(&targets[..], [only] if only.sql_type.is_semi_structured()) => {
                (targets.clone(), None)
            }
            Shape::Raw { fields } if matches!(fields[..], [] | [1]) => {
                (fields.iter().map(whole).collect(), None)
            }
            _ => {
                return Err(Error::compilation(
                    ErrorCode::OneColumnFormat,
                    "JSON file format can produce one and only one column of type variant, object, or array. Load \
                     data into separate columns using the MATCH_BY_COLUMN_NAME copy option or copy with transformation.",
                ));
            }
        };
        let columns =
            targets.iter().enumerate().map(|(index, target)| Column::new(index, target, formats)).collect();
        let (options, scratch) = (options.clone(), VariantWriter::default());
        Ok(Self { options, targets, columns, by_name, scratch, bytes_per_row: usize::MAX })
    }

    pub fn decode(&mut self, block: &Block) -> Result<Decoded> {
        let bytes = block.bytes();
        let expected_rows = bytes.len() / self.bytes_per_row * 9 / 8;
        for column in &mut self.columns {
            column.builder.borrow_from(&block.padded);
            column.builder.reserve(expected_rows);
        }
        // Without MULTI_LINE a record must not be read past its line, so each is measured first.
        let text = simdutf8::basic::from_utf8(bytes).ok().filter(|_| self.options.multi_line);
        let mut reader = text.map(|text| JsonReader::new(text, self.options.rules));
        let mut records = Records::new(&self.options, block.state);
        let mut tally = Tally::default();
        let (mut at, mut rows) = (0, 0);
        while let Some(start) = records.next_start(bytes, at) {
            tally.starts.push(start as u32);
            if let (Some(reader), b'{' | b'[') = (&mut reader, bytes[start]) {
                reader.seek(start);
                if self.read_record(reader).is_ok() {
                    (at, rows) = (reader.position(), rows + 1);
                    continue;
                }
                self.take_back(rows);
            }
            at = records.end_in_block(bytes, start);
            if self.read_alone(bytes, start..at, &mut tally) {
                rows += 1;
            } else {
                self.take_back(rows);
            }
        }
        if block.is_last && records.in_outer_array {
            let end = bytes.len();
            tally.starts.push(end as u32);
            let error = Error::new(ErrorCode::BadJson, "Error parsing JSON: the outer array is not closed");
            tally.reject(tally.starts.len() - 1, || Flaw { at: end, column: None, bytes: end..end, error });
        }
        self.bytes_per_row = bytes.len().checked_div(rows).unwrap_or(usize::MAX);
        let arrays = self.columns.iter_mut().map(|column| column.builder.finish()).collect();
        Ok(tally.finish(block, batch_of(&self.targets, arrays, rows)?))
    }

    #[inline]
    fn read_record(&mut self, reader: &mut JsonReader) -> Result<(), Fault> {
        match (&mut self.by_name, &mut self.columns[..]) {
            (Some(by_name), columns) => {
                by_name.read_record(reader, columns, &mut self.scratch, &self.options)
            }
            (None, [only]) => only.read_variant(reader, &mut self.scratch),
            (None, _) => Ok(self.scratch.build(|writer| reader.value_into(writer)).map(drop)?),
        }
    }

    /// Drops what a bad record left in the columns.
    fn take_back(&mut self, rows: usize) {
        for column in &mut self.columns {
            column.builder.truncate(rows);
            column.is_filled = false;
        }
    }

    /// Reads the latest record with nothing around it. Returns false after rejecting it.
    fn read_alone(&mut self, bytes: &[u8], extent: Range<usize>, tally: &mut Tally) -> bool {
        let (record, raw) = (tally.starts.len() - 1, &bytes[extent.clone()]);
        let flaw = |offset: usize, column, error| Flaw {
            // Replacement characters can make the text longer than the record.
            at: extent.end.min(extent.start + offset),
            column,
            bytes: extent.clone(),
            error,
        };
        let text = match simdutf8::compat::from_utf8(raw) {
            Ok(text) => Cow::Borrowed(text),
            Err(_) if self.options.replace_invalid_characters || self.options.ignore_utf8_errors => {
                String::from_utf8_lossy(raw)
            }
            Err(invalid) => {
                tally.reject(record, || {
                    flaw(invalid.valid_up_to(), None, ValueFault::InvalidUtf8.error(SqlType::Variant, raw))
                });
                return false;
            }
        };
        let mut reader = JsonReader::new(&text, self.options.rules);
        let fault = match self.read_record(&mut reader) {
            Ok(()) if reader.peek().is_none() => return true,
            Ok(()) => JsonFault::TrailingText.into(),
            Err(fault) => fault,
        };
        tally.reject(record, || {
            let (offset, column, error) = self.explain(fault, &text, reader.position());
            flaw(offset, column, error)
        });
        false
    }

    /// Where in the record's text the fault is, the column that it concerns, and the error.
    fn explain(&self, fault: Fault, text: &str, position: usize) -> (usize, Option<usize>, Error) {
        match fault {
            Fault::Syntax(fault) => (position, None, fault.error()),
            Fault::Value { column, start, fault } => {
                let value = text[start..position].trim_matches('"');
                (start, Some(column), fault.error(self.targets[column].sql_type, value.as_bytes()))
            }
            Fault::Null { column } => (
                0,
                Some(column),
                Error::new(ErrorCode::NullInNotNull, "NULL result in a non-nullable column"),
            ),
            Fault::NotAnObject => {
                let hint = if text.starts_with('[') {
                    "; to load an array's elements, set STRIP_OUTER_ARRAY = TRUE"
                } else {
                    ""
                };
                let message = format!("MATCH_BY_COLUMN_NAME needs each JSON record to be an object{hint}");
                (0, None, Error::new(ErrorCode::BadJson, message))
            }
        }
    }
}
