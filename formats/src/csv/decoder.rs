//! Blocks of delimited text to batches.
//!
//! The index gives runs of records with equally many fields, which are read column by column. The lexer
//! reads the records in between, and explains every record whose syntax or field count is wrong.

use arrow::array::{BooleanArray, BooleanBufferBuilder};
use arrow::compute::filter_record_batch;
use moulin_types::{Result, TextFormats};

use super::CsvOptions;
use super::column::{Column, NullHints, Reading};
use super::index::{Index, Level, Piece};
use super::layout::Layout;
use super::lexer::{Field, is_space, trimmed_end};
use crate::decoded::{Flaw, Tally};
use crate::shape::batch_of;
use crate::{Block, Decoded, Shape};

pub(crate) struct CsvDecoder {
    options: CsvOptions,
    null_hints: NullHints,
    index: Option<Index>,
    layout: Layout,
    columns: Vec<Column>,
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
            options: options.clone(),
            null_hints: NullHints::new(options),
            index: level.and_then(|level| Index::new(&options.dialect, level)),
            columns: columns.collect(),
            layout,
        })
    }

    pub fn decode(&mut self, block: &Block) -> Result<Decoded> {
        self.layout.follow_header(&self.options, block)?;
        let mut pass = Pass {
            options: &self.options,
            layout: &self.layout,
            block,
            columns: &mut self.columns,
            reading: Reading::new(&self.options, &self.null_hints, block),
            tally: Tally::default(),
            rows: 0,
            bad_rows: Vec::new(),
            fields: Vec::new(),
            fields_wanted: self.layout.sources.iter().flatten().max().map_or(0, |last| last + 1),
        };
        let (mut at, length) = (0, block.bytes().len());
        while at < length {
            if let Some(index) = &mut self.index {
                let terminator = index.terminator();
                let (piece, fences) = index.piece(&block.padded, at, length);
                at = fences[fences.len() - 1] as usize;
                if piece.records > 0 && pass.tally.starts.is_empty() {
                    pass.reserve(piece.records * length / at);
                }
                pass.read_piece(piece, fences, terminator);
                if !piece.is_blocked || at == length {
                    continue;
                }
            }
            at = pass.read_record(at);
        }
        pass.finish()
    }
}

/// The decoding of one block.
struct Pass<'a> {
    options: &'a CsvOptions,
    layout: &'a Layout,
    block: &'a Block,
    columns: &'a mut [Column],
    reading: Reading<'a>,
    tally: Tally,
    /// The rows in the columns, which include `bad_rows`.
    rows: usize,
    bad_rows: Vec<usize>,
    /// The lexer's latest record, up to the last field that is wanted.
    fields: Vec<Field>,
    fields_wanted: usize,
}

impl Pass<'_> {
    fn reserve(&mut self, estimated_rows: usize) {
        let rows = estimated_rows + estimated_rows / 8;
        self.tally.starts.reserve(rows);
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
        self.tally.starts.extend(starts);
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
        self.settle(rows, fences[fences.len() - 1] as usize);
    }

    /// Reads one record with the lexer, and returns its end.
    fn read_record(&mut self, start: usize) -> usize {
        self.fields.clear();
        let record = self.options.dialect.record(self.block.bytes(), start, |field| {
            if self.fields.len() < self.fields_wanted {
                self.fields.push(field);
            }
        });
        if record.content_end == start && self.options.skip_blank_lines {
            return record.end;
        }
        let number = self.tally.starts.len();
        self.tally.starts.push(start as u32);
        if record.fault.is_some() || self.layout.width.is_some_and(|wanted| wanted != record.fields) {
            let (dialect, is_first) = (&self.options.dialect, self.block.index == 0 && start == 0);
            self.tally.reject(number, || {
                self.layout.flaw(dialect, self.block.bytes(), &record, start..record.end, is_first)
            });
            return record.end;
        }
        for (column, source) in self.columns.iter_mut().zip(&self.layout.sources) {
            let field = source.and_then(|source| self.fields.get(source).copied());
            column.extend(&mut self.reading, 1, move |_| field);
        }
        self.settle(1, record.end);
        record.end
    }

    /// Rejects those of the latest `rows` records, which stop at `end`, that hold a misfit.
    fn settle(&mut self, rows: usize, end: usize) {
        let first_row = self.rows;
        self.rows += rows;
        let misfits = &mut self.reading.misfits;
        if misfits.is_empty() {
            return;
        }
        misfits.sort_by_key(|misfit| misfit.row);
        misfits.dedup_by_key(|misfit| misfit.row);
        for misfit in misfits.drain(..) {
            let starts = &self.tally.starts;
            let number = starts.len() - rows + (misfit.row - first_row);
            let bytes = starts[number] as usize..starts.get(number + 1).map_or(end, |next| *next as usize);
            self.bad_rows.push(misfit.row);
            self.tally.reject(number, || Flaw {
                at: misfit.field.map_or(bytes.start, |field| field.start - usize::from(field.enclosed)),
                column: Some(misfit.column),
                error: misfit.error(&self.layout.targets[misfit.column], self.options, self.block.bytes()),
                bytes,
            });
        }
    }

    fn finish(self) -> Result<Decoded> {
        // Every column is emptied, even if one fails.
        let arrays: Vec<_> =
            self.columns.iter_mut().map(|column| column.finish(self.block, self.rows)).collect();
        let mut batch =
            batch_of(&self.layout.targets, arrays.into_iter().collect::<Result<_>>()?, self.rows)?;
        if !self.bad_rows.is_empty() {
            let mut good = BooleanBufferBuilder::new(self.rows);
            good.append_n(self.rows, true);
            self.bad_rows.into_iter().for_each(|row| good.set_bit(row, false));
            batch = filter_record_batch(&batch, &BooleanArray::new(good.finish(), None))?;
        }
        Ok(self.tally.finish(self.block, batch))
    }
}
