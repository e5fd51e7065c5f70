//! One file's blocks through the decoders and into partitions.
//!
//! A small file's rows are held back, so that they can join a shared partition once the whole file has
//! proved good. A file that turns out large writes partitions of its own, on every spare core. Either way
//! its counts and its first error are those of reading it from the top on one thread.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use arrow::array::RecordBatch;
use moulin_formats::{Block, Decoder, Splitter};
use moulin_storage::partition::{NewPartition, PartitionWriter};
use moulin_types::{Error, Result};
use parking_lot::Mutex;

use super::crew::Recruit;
use super::is_fault_of_file;
use super::options::OnError;
use super::position::{Position, Positions};
use super::projection::{FileFacts, Metadata};
use super::run::Run;

/// A file is small while its text and decoded values take less memory than this.
pub(super) const HELD_BYTES_MAX: u64 = 16 << 20;
/// A file this long is not even tried as a small one, and each such share of it is worth a thread.
const SHARE_BYTES: u64 = 8 << 20;
const DECODED_VALUE_BYTES: u64 = 16;

/// A bad record, or a fault of the whole file. Positions count from 1.
#[derive(Clone, Debug)]
pub(super) struct Flaw {
    pub error: Error,
    pub place: Option<Place>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    pub row: u64,
    pub line: u64,
    pub character: u64,
    /// In the table, from 0.
    pub column: Option<usize>,
}

pub(super) enum Output {
    Held(Vec<RecordBatch>),
    Written(Vec<NewPartition>),
}

pub(super) struct Scanned {
    /// The good rows. They are incomplete if the file has failed.
    pub output: Output,
    pub end: Position,
    pub text_bytes: u64,
    pub bad_records: u64,
    /// The file could not be read to its end.
    pub broken: bool,
    pub first_flaw: Option<Flaw>,
}

#[derive(Default)]
struct Findings {
    bad_records: u64,
    /// The earliest of each, with its block.
    first_bad: Option<(u64, Flaw)>,
    breakage: Option<(u64, Error)>,
}

struct Source {
    splitter: Splitter,
    blocks_taken: u64,
}

pub(super) struct Scan<'a> {
    run: &'a Run<'a>,
    file_index: usize,
    facts: &'a FileFacts,
    source: Mutex<Source>,
    positions: Positions,
    findings: Mutex<Findings>,
    text_bytes: AtomicU64,
    /// No more blocks are handed out.
    stopped: AtomicBool,
    /// The file will be skipped, so its blocks are only counted.
    doomed: AtomicBool,
}

impl<'a> Scan<'a> {
    pub fn new(
        run: &'a Run<'a>,
        file_index: usize,
        facts: &'a FileFacts,
        splitter: Splitter,
        start: Position,
    ) -> Self {
        Self {
            run,
            file_index,
            facts,
            source: Mutex::new(Source { splitter, blocks_taken: 0 }),
            positions: Positions::new(start),
            findings: Mutex::default(),
            text_bytes: AtomicU64::new(0),
            stopped: AtomicBool::new(false),
            doomed: AtomicBool::new(false),
        }
    }

    /// `stored_bytes` is how much of the file is left to read. An error says nothing about the file.
    pub fn finish(self, decoder: &mut Decoder, stored_bytes: u64) -> Result<Scanned> {
        let mut held = Vec::new();
        let output = if stored_bytes < SHARE_BYTES && self.hold_all(decoder, &mut held)? {
            Output::Held(held)
        } else {
            let lead = |recruit: Recruit| {
                let mut call_for_help =
                    || recruit(1 + stored_bytes.max(self.text_bytes.load(Relaxed)) / SHARE_BYTES);
                self.stop_on_error(self.write_blocks(decoder, held, &mut call_for_help))
            };
            let helper = || {
                let written = self
                    .run
                    .plan
                    .decoder()
                    .and_then(|mut decoder| self.write_blocks(&mut decoder, Vec::new(), &mut || {}));
                self.stop_on_error(written)
            };
            let written = self.run.crew.team(lead, helper).into_iter().collect::<Result<Vec<_>>>()?;
            Output::Written(written.into_iter().flatten().collect())
        };

        let Findings { bad_records, first_bad, breakage } = self.findings.into_inner();
        let broken = breakage.is_some();
        // A breakage is why the file fails, unless an earlier bad record had already aborted the statement.
        let aborts = self.run.plan.on_error == OnError::AbortStatement;
        let first_flaw = match (first_bad, breakage) {
            (Some((bad_at, flaw)), Some((broken_at, _))) if aborts && bad_at < broken_at => Some(flaw),
            (_, Some((_, error))) => Some(Flaw { error, place: None }),
            (first_bad, None) => first_bad.map(|(_, flaw)| flaw),
        };
        let text_bytes = self.source.into_inner().splitter.position();
        Ok(Scanned { output, end: self.positions.end(), text_bytes, bad_records, broken, first_flaw })
    }

    /// Whether the file ended before it outgrew memory.
    fn hold_all(&self, decoder: &mut Decoder, held: &mut Vec<RecordBatch>) -> Result<bool> {
        let mut values = 0;
        while self.text_bytes.load(Relaxed) + values * DECODED_VALUE_BYTES < HELD_BYTES_MAX {
            let Some(batches) = self.next_rows(decoder)? else { return Ok(true) };
            values +=
                batches.iter().map(|batch| (batch.num_rows() * batch.num_columns()) as u64).sum::<u64>();
            held.extend(batches);
        }
        Ok(false)
    }

    fn write_blocks(
        &self,
        decoder: &mut Decoder,
        mut batches: Vec<RecordBatch>,
        call_for_help: &mut dyn FnMut(),
    ) -> Result<Vec<NewPartition>> {
        let mut writer: PartitionWriter = self.run.writer();
        loop {
            call_for_help();
            batches.into_iter().try_for_each(|batch| writer.write(&batch))?;
            match self.next_rows(decoder)? {
                Some(next) => batches = next,
                None if self.doomed.load(Relaxed) => return Ok(Vec::new()),
                None => return writer.finish(),
            }
        }
    }

    fn stop_on_error<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect_err(|_| self.stop())
    }

    fn stop(&self) {
        self.doomed.store(true, Relaxed);
        self.stopped.store(true, Relaxed);
    }

    /// The good rows of the next block that no other worker has taken.
    fn next_rows(&self, decoder: &mut Decoder) -> Result<Option<Vec<RecordBatch>>> {
        self.run.check_wanted(self.file_index)?;
        let (index, next) = {
            let mut source = self.source.lock();
            if self.stopped.load(Relaxed) {
                return Ok(None);
            }
            // Stopping under the lock keeps other workers away from a splitter that has failed.
            let Some(next) = source.splitter.next_block().inspect_err(|_| self.stop()).transpose() else {
                return Ok(None);
            };
            source.blocks_taken += 1;
            (source.blocks_taken - 1, next)
        };
        match next.and_then(|block| self.convert(decoder, index, &block)) {
            Ok(batches) => Ok(Some(if self.doomed.load(Relaxed) { Vec::new() } else { batches })),
            Err(error) if is_fault_of_file(&error) => {
                self.stop();
                keep_earliest(&mut self.findings.lock().breakage, index, error);
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    fn convert(&self, decoder: &mut Decoder, index: u64, block: &Block) -> Result<Vec<RecordBatch>> {
        let plan = self.run.plan;
        let mut turn = self.positions.turn(index);
        let decoded = decoder.decode(block)?;
        turn.extent = Position { records: decoded.records, lines: decoded.lines };
        let block_bytes = block.bytes().len() as u64;
        self.text_bytes.fetch_add(block_bytes, Relaxed);

        let mut bad_records = decoded.rejected.len() as u64;
        // Counted from 0 within the block, until the block's start is known.
        let mut first = decoded.bad().next().transpose()?.map(|bad| {
            let column = bad.column.and_then(|target| plan.column_of_target(target));
            (Place { row: bad.record, line: bad.line, character: bad.character, column }, bad.error)
        });
        let batches = match &plan.projection {
            None => vec![decoded.batch],
            Some(projection) => {
                let records_before =
                    if projection.uses(Metadata::RowNumber) { turn.start().records } else { 0 };
                let projected = projection.apply(&decoded, self.facts, records_before)?;
                bad_records += projected.bad_rows;
                if let Some((row, column, error)) = projected.first_bad
                    && let Some(record) = decoded.row_records().nth(row)
                    && first.as_ref().is_none_or(|(place, _)| u64::from(record) < place.row)
                {
                    let line = decoded
                        .blame([(row, None, error.clone())])
                        .next()
                        .transpose()?
                        .map_or(0, |bad| bad.line);
                    first =
                        Some((Place { row: record.into(), line, character: 1, column: Some(column) }, error));
                }
                projected.batches
            }
        };
        if let Some((place, error)) = first {
            let start = turn.start();
            let place =
                Place { row: start.records + place.row + 1, line: start.lines + place.line + 1, ..place };
            self.note_bad_records(index, bad_records, Flaw { error, place: Some(place) });
        }
        drop(turn);
        self.run.account_for(block_bytes)?;
        Ok(batches)
    }

    fn note_bad_records(&self, block: u64, count: u64, first: Flaw) {
        let mut findings = self.findings.lock();
        findings.bad_records += count;
        keep_earliest(&mut findings.first_bad, block, first);
        match self.run.plan.on_error {
            // Every earlier block is already with a worker, so none of their errors is missed.
            OnError::AbortStatement => self.stop(),
            on_error if on_error.dooms(findings.bad_records) => self.doomed.store(true, Relaxed),
            _ => {}
        }
    }
}

pub(super) fn keep_earliest<K: Ord, T>(earliest: &mut Option<(K, T)>, at: K, value: T) {
    if earliest.as_ref().is_none_or(|(earliest_at, _)| at < *earliest_at) {
        *earliest = Some((at, value));
    }
}
