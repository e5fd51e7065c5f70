//! What became of a block's records: each is a row of the batch or is rejected, and can be traced to its bytes.
//!
//! A decoder notes only a few bytes about a bad record. The message and the position are worked out for
//! those that are asked for, so a block of nothing but bad records stays cheap.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use moulin_types::{ColumnBuilder, Error, Result, StoredPage};

use crate::Block;

/// A decoded block. Records and lines count from 0, within the block.
pub struct Decoded {
    /// The good records, one column for each target.
    pub batch: RecordBatch,
    /// Good and bad records together.
    pub records: u64,
    /// The lines that end in the block, with or without a line break.
    pub lines: u64,
    /// Every bad record, in order.
    pub rejected: Vec<u32>,
    /// When matching by name, the first [`Self::UNMATCHED_MAX`] distinct names that filled no target.
    pub unmatched: Vec<String>,
    /// When matching by name, the NOT NULL targets that some record did not name at all.
    pub missing: Vec<usize>,
    /// Each NUMBER target in which a value was rounded, with the scale that would have held it. Rounding that
    /// follows from a file's [declared columns](Block::columns) may be left out.
    pub rounded: Vec<(usize, u8)>,
    /// The most fields in any record of delimited text.
    pub fields_max: usize,
    /// Pages of the file that may hold a whole column of the batch.
    pub stored_pages: Vec<StoredPage>,
    origin: Origin,
    explain: Box<Explain>,
}

/// Gets a bad record's index in [`Decoded::rejected`] and its bytes.
type Explain = dyn Fn(usize, &[u8]) -> Flaw + Send + Sync;

enum Origin {
    Text { block: Block, extent: Box<dyn Fn(usize) -> Range<usize> + Send + Sync> },
    Rows(Box<dyn Fn(u32) -> Result<Vec<u8>> + Send + Sync>),
}

/// A rejected record and the first fault in it.
#[derive(Clone, Debug)]
pub struct BadRecord<'a> {
    pub record: u64,
    pub start_line: u64,
    /// The line of the fault.
    pub line: u64,
    /// The fault's place in its line, or in its record if that starts later; from 1.
    pub character: u64,
    /// Where the record starts in the decompressed, transcoded file.
    pub byte_offset: u64,
    /// The target that the fault concerns.
    pub column: Option<usize>,
    /// The record as [`crate::Decoder::decode_saved`] takes it.
    pub raw: Cow<'a, [u8]>,
    pub error: Error,
}

/// A fault in a record.
#[derive(Clone)]
pub(crate) struct Flaw {
    /// From the record's start.
    pub at: usize,
    pub column: Option<usize>,
    pub error: Error,
}

impl Decoded {
    pub const UNMATCHED_MAX: usize = 1000;

    /// For a text format. `extent` gives the bytes of the nth record, good or bad.
    pub(crate) fn of_text(
        block: &Block,
        batch: RecordBatch,
        rejected: Vec<u32>,
        extent: impl Fn(usize) -> Range<usize> + Send + Sync + 'static,
        explain: impl Fn(usize, &[u8]) -> Flaw + Send + Sync + 'static,
    ) -> Self {
        let ends_open = block.is_last && block.bytes().last().is_some_and(|&last| last != block.line_break);
        Self {
            records: (batch.num_rows() + rejected.len()) as u64,
            lines: block.lines_in(0..block.bytes().len()) + u64::from(ends_open),
            batch,
            rejected,
            unmatched: Vec::new(),
            missing: Vec::new(),
            rounded: Vec::new(),
            fields_max: 0,
            stored_pages: Vec::new(),
            origin: Origin::Text { block: block.clone(), extent: Box::new(extent) },
            explain: Box::new(explain),
        }
    }

    /// For a format without lines, where each record counts as one. `flaws` holds each bad record, in order,
    /// with its target.
    pub fn of_rows(
        batch: RecordBatch,
        records: u64,
        flaws: Vec<(u32, Option<usize>, Error)>,
        raw: impl Fn(u32) -> Result<Vec<u8>> + Send + Sync + 'static,
    ) -> Self {
        debug_assert_eq!((batch.num_rows() + flaws.len()) as u64, records);
        Self {
            batch,
            records,
            lines: records,
            rejected: flaws.iter().map(|(record, ..)| *record).collect(),
            unmatched: Vec::new(),
            missing: Vec::new(),
            rounded: Vec::new(),
            fields_max: 0,
            stored_pages: Vec::new(),
            origin: Origin::Rows(Box::new(raw)),
            explain: Box::new(move |nth, _| Flaw {
                at: 0,
                column: flaws[nth].1,
                error: flaws[nth].2.clone(),
            }),
        }
    }

    /// The records' text, in a text format.
    pub fn block(&self) -> Option<&Block> {
        match &self.origin {
            Origin::Text { block, .. } => Some(block),
            Origin::Rows(_) => None,
        }
    }

    /// The field names that PARSE_HEADER read.
    pub fn header(&self) -> Option<&Arc<[String]>> {
        self.block()?.header.as_ref()
    }

    /// The record that each row of the batch came from.
    pub fn row_records(&self) -> impl Iterator<Item = u32> + '_ {
        let mut rejected = self.rejected.iter().peekable();
        (0..self.records as u32).filter(move |record| rejected.next_if_eq(&record).is_none())
    }

    /// Every rejected record, in order. A columnar file may have to be read for this, which can fail.
    pub fn bad(&self) -> impl Iterator<Item = Result<BadRecord<'_>>> {
        let mut tracer = Tracer::new(&self.origin);
        let rejected = self.rejected.iter().enumerate();
        rejected.map(move |(nth, &record)| tracer.trace(record, |raw| (self.explain)(nth, raw)))
    }

    /// Traces rows of the batch that a later step rejects, each given with a column and a cause, in order.
    pub fn blame(
        &self,
        rows: impl IntoIterator<Item = (usize, Option<usize>, Error)>,
    ) -> impl Iterator<Item = Result<BadRecord<'_>>> {
        let (mut tracer, mut rejected_before) = (Tracer::new(&self.origin), 0);
        rows.into_iter().map(move |(row, column, error)| {
            while self.rejected.get(rejected_before).is_some_and(|&bad| bad as usize <= row + rejected_before)
            {
                rejected_before += 1;
            }
            tracer.trace((row + rejected_before) as u32, |_| Flaw { at: 0, column, error })
        })
    }
}

/// [`Decoded::rounded`], from the builder of each target.
pub(crate) fn roundings<'a>(builders: impl Iterator<Item = &'a mut ColumnBuilder>) -> Vec<(usize, u8)> {
    builders.enumerate().filter_map(|(target, builder)| Some((target, builder.take_rounding()?))).collect()
}

impl fmt::Debug for Decoded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decoded").field("batch", &self.batch).field("rejected", &self.rejected).finish()
    }
}

/// The account of a block's records, for a decoder that takes them one by one. `C` is why one is bad.
pub(crate) struct Tally<C> {
    extents: Vec<Range<u32>>,
    rejected: Vec<u32>,
    causes: Vec<C>,
}

impl<C> Default for Tally<C> {
    fn default() -> Self {
        Self { extents: Vec::new(), rejected: Vec::new(), causes: Vec::new() }
    }
}

impl<C: Send + Sync + 'static> Tally<C> {
    #[inline]
    pub fn add(&mut self, extent: Range<usize>, outcome: Result<(), C>) {
        if let Err(cause) = outcome {
            self.rejected.push(self.extents.len() as u32);
            self.causes.push(cause);
        }
        self.extents.push(extent.start as u32..extent.end as u32);
    }

    /// The good records so far.
    pub fn rows(&self) -> usize {
        self.extents.len() - self.rejected.len()
    }

    pub fn finish(
        self,
        block: &Block,
        batch: RecordBatch,
        explain: impl Fn(&C, &[u8]) -> Flaw + Send + Sync + 'static,
    ) -> Decoded {
        let Self { extents, rejected, causes } = self;
        let extent = move |record: usize| extents[record].start as usize..extents[record].end as usize;
        Decoded::of_text(block, batch, rejected, extent, move |nth, raw| explain(&causes[nth], raw))
    }
}

/// Places records in order, reading each line of the block once.
struct Tracer<'a> {
    origin: &'a Origin,
    /// The line at this offset.
    line: u64,
    counted: usize,
}

impl<'a> Tracer<'a> {
    fn new(origin: &'a Origin) -> Self {
        Self { origin, line: 0, counted: 0 }
    }

    fn trace(&mut self, record: u32, explain: impl FnOnce(&[u8]) -> Flaw) -> Result<BadRecord<'a>> {
        let (raw, start_line, byte_offset, line_break) = match self.origin {
            Origin::Rows(raw) => (Cow::Owned(raw(record)?), record.into(), 0, b'\n'),
            Origin::Text { block, extent } => {
                let extent = extent(record as usize);
                self.line += block.lines_in(self.counted..extent.start);
                self.counted = extent.start;
                let byte_offset = block.byte_offset + extent.start as u64;
                (Cow::Borrowed(&block.bytes()[extent]), self.line, byte_offset, block.line_break)
            }
        };
        let Flaw { at, column, error } = explain(&raw);
        let before = &raw[..at.min(raw.len())];
        let line = start_line + memchr::memchr_iter(line_break, before).count() as u64;
        let in_line = &before[memchr::memrchr(line_break, before).map_or(0, |last| last + 1)..];
        let character = 1 + in_line.iter().filter(|&&byte| !is_continuation(byte)).count() as u64;
        Ok(BadRecord { record: record.into(), start_line, line, character, byte_offset, column, raw, error })
    }
}

fn is_continuation(byte: u8) -> bool {
    byte & 0xC0 == 0x80
}
