//! Blocks of delimited text to batches.
//!
//! The index gives runs of records with equally many fields, which are read column by column. The lexer
//! reads the records in between, and every record whose syntax or field count is wrong.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{BooleanArray, BooleanBufferBuilder, RecordBatch};
use arrow::compute::filter_record_batch;
use moulin_types::{Result, TextFormats};

use super::CsvOptions;
use super::column::{Column, Misfit, NullHints, Reading};
use super::explain::Explainer;
use super::index::{Index, Level, Piece};
use super::layout::Layout;
use super::lexer::{Field, Record, is_space, trimmed_end};
use super::mistakes::check_header;
use crate::decoded::roundings;
use crate::shape::batch_of;
use crate::{Block, Decoded, Shape};

pub(crate) struct CsvDecoder {
    options: Arc<CsvOptions>,
    null_hints: NullHints,
    index: Option<Index>,
    layout: Arc<Layout>,
    columns: Vec<Column>,
    formats: Arc<TextFormats>,
}

impl CsvDecoder {
    pub fn new(options: &CsvOptions, shape: &Shape, formats: &TextFormats) -> Result<Self> {
        Self::with_level(options, shape, formats, Level::available().pop())
    }

    /// Without a level, the lexer reads every record.
    pub(super) fn with_level(
        options: &CsvOptions,
        shape: &Shape,
        formats: &TextFormats,
        level: Option<Level>,
    ) -> Result<Self> {
        let layout = Layout::new(options, shape)?;
        let columns =
            layout.targets.iter().enumerate().map(|(column, target)| Column::new(column, target, formats));
        Ok(Self {
            options: Arc::new(options.clone()),
            null_hints: NullHints::new(options),
            index: level.and_then(|level| Index::new(&options.dialect, level)),
            columns: columns.collect(),
            layout: Arc::new(layout),
            formats: Arc::new(formats.clone()),
        })
    }

    pub fn decode(&mut self, block: &Block) -> Result<Decoded> {
        self.decode_with(block, None, |pass, mut index| {
            let (mut at, length) = (0, block.bytes().len());
            while at < length {
                if let Some(index) = &mut index {
                    let terminator = index.terminator();
                    let (piece, fences) = index.piece(&block.padded, at, length);
                    at = fences[fences.len() - 1] as usize;
                    if piece.records > 0 && pass.starts.is_empty() {
                        pass.reserve(piece.records * length / at);
                    }
                    pass.read_piece(piece, fences, terminator);
                    if !piece.is_blocked || at == length {
                        continue;
                    }
                }
                at = pass.read_record(at);
            }
        })
    }

    /// Reads each of `extents` as one record.
    pub fn decode_each(&mut self, block: &Block, extents: &[Range<usize>]) -> Result<Decoded> {
        self.decode_with(block, Some(extents.to_vec()), |pass, _| {
            for extent in extents {
                let record = pass.lex(extent.clone());
                pass.take_record(extent.start, &record, record.end == extent.end);
            }
        })
    }

    fn decode_with(
        &mut self,
        block: &Block,
        given: Option<Vec<Range<usize>>>,
        read: impl FnOnce(&mut Pass, Option<&mut Index>),
    ) -> Result<Decoded> {
        if let Some(layout) = self.layout.for_header(&self.options, block)? {
            self.layout = Arc::new(layout);
        }
        let starts_file = block.index == 0 && given.is_none();
        if starts_file {
            check_header(&self.options, &self.layout, block)?;
        }
        let mut pass = Pass {
            options: &self.options,
            layout: &self.layout,
            block,
            columns: &mut self.columns,
            reading: Reading::new(&self.options, &self.null_hints, block),
            starts: Vec::new(),
            rejected: Vec::new(),
            misfits: Vec::new(),
            fields_max: 0,
            rows: 0,
            bad_rows: Vec::new(),
            fields: Vec::new(),
            fields_wanted: self.layout.sources.iter().flatten().max().map_or(0, |last| last + 1),
        };
        read(&mut pass, self.index.as_mut());
        let batch = pass.finish()?;
        let Pass { starts, rejected, misfits, fields_max, .. } = pass;

        let (options, text) = (Arc::clone(&self.options), block.clone());
        let first_is_bad = starts_file && rejected.first() == Some(&0) && starts[0] == 0;
        let extent = move |record: usize| {
            let start = starts[record] as usize;
            match (&given, starts.get(record + 1)) {
                (Some(given), _) => given[record].clone(),
                _ if options.skip_blank_lines => start..options.dialect.record(text.bytes(), start, drop).end,
                (None, next) => start..next.map_or(text.bytes().len(), |next| *next as usize),
            }
        };
        let explainer = Explainer {
            options: Arc::clone(&self.options),
            layout: Arc::clone(&self.layout),
            formats: Arc::clone(&self.formats),
        };
        let explain =
            move |nth: usize, raw: &[u8]| explainer.flaw(raw, misfits[nth], first_is_bad && nth == 0);
        let mut decoded = Decoded::of_text(block, batch, rejected, extent, explain);
        decoded.unmatched.clone_from(&self.layout.unmatched);
        decoded.missing = self.layout.missing();
        decoded.rounded = roundings(self.columns.iter_mut().map(Column::builder));
        decoded.fields_max = fields_max;
        Ok(decoded)
    }
}

/// The decoding of one block.
struct Pass<'a> {
    options: &'a CsvOptions,
    layout: &'a Layout,
    block: &'a Block,
    columns: &'a mut [Column],
    reading: Reading<'a>,
    /// Where each record, good or bad, starts in the block.
    starts: Vec<u32>,
    rejected: Vec<u32>,
    /// For each rejected record, the field at fault, or `None` if its syntax or field count is.
    misfits: Vec<Option<Misfit>>,
    fields_max: usize,
    /// The rows in the columns, which include `bad_rows`.
    rows: usize,
    bad_rows: Vec<u32>,
    /// The lexer's latest record, up to the last field that is wanted.
    fields: Vec<Field>,
    fields_wanted: usize,
}

impl Pass<'_> {
    fn reserve(&mut self, estimated_rows: usize) {
        let rows = estimated_rows + estimated_rows / 8;
        self.starts.reserve(rows);
        // Short, bad records must not pass for rows of a wide table.
        let rows = rows.min(self.block.bytes().len() / self.layout.width.unwrap_or(1).max(1));
        self.columns.iter_mut().for_each(|column| column.reserve(rows));
    }

    fn read_piece(&mut self, piece: Piece, mut fences: &[u32], terminator: u8) {
        let padded = self.block.padded.as_slice();
        let ends_record = |fence: &u32| padded[*fence as usize - 1] == terminator;
        let width_of = |fences: &[u32]| fences.iter().skip(1).position(ends_record).map(|last| last + 1);
        let Some(width) = width_of(fences) else { return };
        // If every record end is where equal widths would put it, the other fences need no look.
        if fences.len() - 1 == width * piece.records && fences[width..].iter().step_by(width).all(ends_record)
        {
            return self.read_run(piece, fences, width);
        }
        while let Some(width) = width_of(fences) {
            let mut last = width;
            while width_of(&fences[last..]) == Some(width) {
                last += width;
            }
            self.read_run(piece, &fences[..=last], width);
            fences = &fences[last..];
        }
    }

    /// Reads records of `width` fields each.
    fn read_run(&mut self, piece: Piece, fences: &[u32], width: usize) {
        let rows = (fences.len() - 1) / width;
        let starts = (0..rows).map(|row| fences[row * width]);
        if self.layout.width.is_some_and(|wanted| wanted != width)
            || (width == 1 && self.options.skip_blank_lines)
        {
            return starts.for_each(|start| _ = self.read_record(start as usize));
        }
        self.starts.extend(starts);
        self.fields_max = self.fields_max.max(width);
        let (padded, dialect) = (self.block.padded.as_slice(), &self.options.dialect);
        let (quote, trim_space) = (dialect.quote, dialect.trim_space);
        for (column, source) in self.columns.iter_mut().zip(&self.layout.sources) {
            let Some(source) = source.filter(|source| *source < width) else {
                column.extend(&mut self.reading, rows, |_| None);
                continue;
            };
            let fences = &fences[source..];
            let span = move |row: usize| (fences[row * width] as usize, fences[row * width + 1] as usize - 1);
            let unquoted = move |(start, end): (usize, usize)| {
                let enclosed = Some(padded[start]) == quote;
                let quotes = usize::from(enclosed);
                Field { start: start + quotes, end: end - quotes, enclosed, escaped: false }
            };
            let may_end_in_return = piece.has_returns && source + 1 == width;
            if !(may_end_in_return || piece.has_doubled_quotes || trim_space) {
                column.extend(&mut self.reading, rows, move |row| Some(unquoted(span(row))));
                continue;
            }
            column.extend(&mut self.reading, rows, move |row| {
                let (start, end) = span(row);
                let has_return = may_end_in_return && end > start && padded[end - 1] == b'\r';
                let mut field = unquoted((start, end - usize::from(has_return)));
                let text = &padded[field.start..field.end];
                if field.enclosed {
                    field.escaped = piece.has_doubled_quotes && memchr::memchr(padded[start], text).is_some();
                } else if trim_space {
                    field.start += text.iter().take_while(|byte| is_space(byte)).count();
                    field.end = trimmed_end(padded, field.start, field.end);
                }
                Some(field)
            });
        }
        self.settle(rows);
    }

    /// Reads one record with the lexer, and returns its end.
    fn read_record(&mut self, start: usize) -> usize {
        let record = self.lex(start..self.block.bytes().len());
        let content = &self.block.bytes()[start..record.content_end];
        let is_trimmed_away =
            || self.options.dialect.trim_space && record.fields == 1 && content.iter().all(is_space);
        if !(self.options.skip_blank_lines && (content.is_empty() || is_trimmed_away())) {
            self.take_record(start, &record, true);
        }
        record.end
    }

    /// Finds the fields of the first record in `extent`.
    fn lex(&mut self, extent: Range<usize>) -> Record {
        self.fields.clear();
        self.options.dialect.record(&self.block.bytes()[..extent.end], extent.start, |field| {
            if self.fields.len() < self.fields_wanted {
                self.fields.push(field);
            }
        })
    }

    /// Adds the record that was lexed last. A saved record that turns out to be several is not `whole`.
    fn take_record(&mut self, start: usize, record: &Record, whole: bool) {
        self.starts.push(start as u32);
        self.fields_max = self.fields_max.max(record.fields);
        if !whole || !self.layout.admits(record) {
            self.rejected.push(self.starts.len() as u32 - 1);
            return self.misfits.push(None);
        }
        for (column, source) in self.columns.iter_mut().zip(&self.layout.sources) {
            let field = source.and_then(|source| self.fields.get(source).copied());
            column.extend(&mut self.reading, 1, move |_| field);
        }
        self.settle(1);
    }

    /// Rejects those of the latest `rows` records that hold a misfit.
    fn settle(&mut self, rows: usize) {
        self.rows += rows;
        let misfits = &mut self.reading.misfits;
        if misfits.is_empty() {
            return;
        }
        misfits.sort_by_key(|(row, _)| *row);
        misfits.dedup_by_key(|(row, _)| *row);
        for (row, misfit) in misfits.drain(..) {
            self.bad_rows.push(row);
            self.rejected.push((self.starts.len() - (self.rows - row as usize)) as u32);
            self.misfits.push(Some(misfit));
        }
    }

    /// The good rows.
    fn finish(&mut self) -> Result<RecordBatch> {
        // Every column is emptied, even if one fails.
        let arrays: Vec<_> =
            self.columns.iter_mut().map(|column| column.finish(self.block, self.rows)).collect();
        let batch = batch_of(&self.layout.targets, arrays.into_iter().collect::<Result<_>>()?, self.rows)?;
        if self.bad_rows.is_empty() {
            return Ok(batch);
        }
        let mut good = BooleanBufferBuilder::new(self.rows);
        good.append_n(self.rows, true);
        self.bad_rows.iter().for_each(|row| good.set_bit(*row as usize, false));
        Ok(filter_record_batch(&batch, &BooleanArray::new(good.finish(), None))?)
    }
}
