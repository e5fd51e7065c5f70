//! Blocks of JSON records to batches.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use moulin_types::json::{JsonFault, JsonReader};
use moulin_types::variant::VariantWriter;
use moulin_types::{Result, TextFormats};

use super::JsonOptions;
use super::by_name::ByName;
use super::column::{Column, Fault};
use super::explain::{Cause, Explainer};
use super::members;
use super::records::Records;
use crate::decoded::{Tally, roundings};
use crate::shape::{batch_of, whole_record_targets};
use crate::{Block, Decoded, Shape};

pub(crate) struct JsonDecoder {
    options: JsonOptions,
    explainer: Arc<Explainer>,
    columns: Vec<Column>,
    /// Without it, each record is the value of the one column.
    by_name: Option<ByName>,
    /// The options for `by_name`, where it reads the members of a transform.
    for_members: Option<JsonOptions>,
    scratch: VariantWriter,
    /// Of the last block, to size the next one's columns.
    bytes_per_row: usize,
}

impl JsonDecoder {
    pub fn new(options: &JsonOptions, shape: &Shape, formats: &TextFormats) -> Result<Self> {
        let (targets, by_name) = match shape {
            Shape::ByName { targets, case_sensitive } => {
                (targets.clone(), Some(ByName::new(targets, *case_sensitive)?))
            }
            Shape::Members(targets) => (targets.clone(), Some(ByName::of_members(targets))),
            _ => (whole_record_targets(shape, "JSON")?, None),
        };
        let columns =
            targets.iter().enumerate().map(|(index, target)| Column::new(index, target, formats)).collect();
        let for_members = matches!(shape, Shape::Members(_)).then(|| members::quick_options(options));
        let (options, scratch) = (options.clone(), VariantWriter::default());
        let explainer =
            Arc::new(Explainer { targets, formats: formats.clone(), multi_line: options.multi_line });
        Ok(Self { options, explainer, columns, by_name, for_members, scratch, bytes_per_row: usize::MAX })
    }

    pub fn decode(&mut self, block: &Block) -> Result<Decoded> {
        let bytes = block.bytes();
        let mut tally = self.start(block);
        // Without MULTI_LINE a record must not be read past its line, so each is measured first.
        let text = simdutf8::basic::from_utf8(bytes).ok().filter(|_| self.options.multi_line);
        let mut reader = text.map(|text| JsonReader::new(text, self.options.rules));
        let mut records = Records::new(&self.options, block.state);
        let mut at = 0;
        while let Some(start) = records.next_start(bytes, at) {
            if let (Some(reader), b'{' | b'[') = (&mut reader, bytes[start]) {
                reader.seek(start);
                if self.read_record(reader).is_ok() {
                    at = reader.position();
                    tally.add(start..at, Ok(()));
                    continue;
                }
                self.take_back(tally.rows());
            }
            at = records.end_in_block(bytes, start);
            self.read_alone(bytes, start..at, &mut tally);
        }
        if block.is_last && records.in_outer_array {
            tally.add(bytes.len()..bytes.len(), Err(Cause::OuterArrayOpen));
        }
        self.finish(block, tally)
    }

    /// Reads each of `extents` as one record.
    pub fn decode_each(&mut self, block: &Block, extents: &[Range<usize>]) -> Result<Decoded> {
        let mut tally = self.start(block);
        extents.iter().for_each(|extent| self.read_alone(block.bytes(), extent.clone(), &mut tally));
        self.finish(block, tally)
    }

    fn start(&mut self, block: &Block) -> Tally<Cause> {
        let expected_rows = block.bytes().len() / self.bytes_per_row * 9 / 8;
        for column in &mut self.columns {
            column.builder.borrow_from(&block.padded);
            column.builder.reserve(expected_rows);
        }
        Tally::default()
    }

    fn finish(&mut self, block: &Block, tally: Tally<Cause>) -> Result<Decoded> {
        self.bytes_per_row = block.bytes().len().checked_div(tally.rows()).unwrap_or(usize::MAX);
        let arrays = self.columns.iter_mut().map(|column| column.builder.finish()).collect();
        let batch = batch_of(&self.explainer.targets, arrays, tally.rows())?;
        let explainer = Arc::clone(&self.explainer);
        let mut decoded = tally.finish(block, batch, move |cause, raw| explainer.flaw(cause, raw));
        decoded.unmatched = self.by_name.as_mut().map(ByName::take_unmatched).unwrap_or_default();
        decoded.rounded = roundings(self.columns.iter_mut().map(|column| &mut column.builder));
        let missing = self.columns.iter_mut().map(|column| std::mem::take(&mut column.was_missing));
        decoded.missing =
            missing.enumerate().filter_map(|(index, missing)| missing.then_some(index)).collect();
        Ok(decoded)
    }

    #[inline]
    fn read_record(&mut self, reader: &mut JsonReader) -> Result<(), Fault> {
        match (&mut self.by_name, &mut self.columns[..]) {
            (Some(by_name), columns) => by_name.read_record(
                reader,
                columns,
                &mut self.scratch,
                self.for_members.as_ref().unwrap_or(&self.options),
            ),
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

    /// Reads a record with nothing around it.
    fn read_alone(&mut self, bytes: &[u8], extent: Range<usize>, tally: &mut Tally<Cause>) {
        let outcome = self.read_document(&bytes[extent.clone()], tally.rows());
        if outcome.is_err() {
            self.take_back(tally.rows());
        }
        tally.add(extent, outcome);
    }

    /// `rows` is how many the columns have.
    fn read_document(&mut self, raw: &[u8], rows: usize) -> Result<(), Cause> {
        let text = match simdutf8::compat::from_utf8(raw) {
            Ok(text) => Cow::Borrowed(text),
            Err(_) if self.options.replace_invalid_characters || self.options.ignore_utf8_errors => {
                String::from_utf8_lossy(raw)
            }
            Err(invalid) => return Err(Cause::InvalidUtf8 { at: invalid.valid_up_to() }),
        };
        let mut reader = JsonReader::new(&text, self.options.rules);
        let fault = match reader.peek().map(|_| self.read_record(&mut reader)) {
            None => JsonFault::Incomplete.into(),
            Some(Ok(())) if reader.peek().is_none() => return Ok(()),
            Some(_) if self.for_members.is_some() => {
                self.take_back(rows);
                reader.seek(0);
                let Explainer { targets, formats, .. } = &*self.explainer;
                return members::read_whole(
                    &mut reader,
                    (&mut self.columns, targets),
                    &mut self.scratch,
                    formats,
                );
            }
            Some(Ok(())) => JsonFault::TrailingText.into(),
            Some(Err(fault)) => fault,
        };
        Err(Cause::Read { fault, position: reader.position() })
    }
}
