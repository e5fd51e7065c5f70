//! What became of a block's records: each is a row of the batch or is rejected, and can be traced to its bytes.

use std::ops::Range;

use arrow::array::RecordBatch;
use moulin_types::Error;

use crate::Block;

/// Only this many of a block's bad records are explained, so that a block of nothing else stays cheap.
const EXPLAINED_MAX: usize = 64;

/// A decoded block. Records and lines count from 0, within the block.
#[derive(Debug)]
pub struct Decoded {
    /// The good records, one column for each target.
    pub batch: RecordBatch,
    /// Good and bad records together.
    pub records: u64,
    /// The lines that end in the block, with or without a line break.
    pub lines: u64,
    /// Every bad record, in order.
    pub rejected: Vec<u32>,
    /// Why the first few of them are bad.
    pub bad: Vec<BadRecord>,
    starts: Vec<u32>,
}

/// A rejected record and the first fault in it.
#[derive(Clone, Debug)]
pub struct BadRecord {
    pub record: u64,
    /// The line of the fault.
    pub line: u64,
    /// The fault's place in its line, or in its record if that starts later; from 1.
    pub character: u64,
    /// The target that the fault concerns.
    pub column: Option<usize>,
    /// The record's bytes in the block.
    pub bytes: Range<usize>,
    pub error: Error,
}

impl Decoded {
    /// The record that each row of the batch came from.
    pub fn row_records(&self) -> impl Iterator<Item = u32> + '_ {
        let mut rejected = self.rejected.iter().peekable();
        (0..self.records as u32).filter(move |record| rejected.next_if_eq(&record).is_none())
    }

    /// The line on which a record starts. Reads the block up to there.
    pub fn line_of(&self, block: &Block, record: u32) -> u64 {
        block.lines_in(0..self.starts[record as usize] as usize)
    }
}

/// A fault as a decoder finds it, with offsets into the block.
pub(crate) struct Flaw {
    pub at: usize,
    pub column: Option<usize>,
    pub bytes: Range<usize>,
    pub error: Error,
}

/// The account of a block's records that a decoder keeps as it goes.
#[derive(Default)]
pub(crate) struct Tally {
    /// Where each record, good or bad, starts in the block.
    pub starts: Vec<u32>,
    rejected: Vec<u32>,
    flaws: Vec<Flaw>,
}

impl Tally {
    /// Rejects the record with this index in `starts`. Records are rejected once each, in order.
    pub fn reject(&mut self, record: usize, explain: impl FnOnce() -> Flaw) {
        self.rejected.push(record as u32);
        if self.flaws.len() < EXPLAINED_MAX {
            self.flaws.push(explain());
        }
    }

    /// Closes the account, given the batch of good records.
    pub fn finish(self, block: &Block, batch: RecordBatch) -> Decoded {
        debug_assert_eq!(batch.num_rows() + self.rejected.len(), self.starts.len());
        let (mut line, mut counted) = (0, 0);
        let mut bad = Vec::with_capacity(self.flaws.len());
        for (Flaw { at, column, bytes, error }, &record) in self.flaws.into_iter().zip(&self.rejected) {
            line += block.lines_in(counted..at);
            counted = at;
            let before = block.bytes()[bytes.start..at].iter().rev().take_while(|&&b| b != block.line_break);
            let character = 1 + before.filter(|&&byte| !is_continuation(byte)).count() as u64;
            bad.push(BadRecord { record: record.into(), line, character, column, bytes, error });
        }
        let ends_open = block.is_last && block.bytes().last().is_some_and(|&last| last != block.line_break);
        let lines = line + block.lines_in(counted..block.bytes().len()) + u64::from(ends_open);
        let records = self.starts.len() as u64;
        Decoded { batch, records, lines, rejected: self.rejected, bad, starts: self.starts }
    }
}

fn is_continuation(byte: u8) -> bool {
    byte & 0xC0 == 0x80
}
