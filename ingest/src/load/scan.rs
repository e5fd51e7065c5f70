//! One file's blocks through the decoders and into partitions.
//!
//! A small file's rows are held back, so that they can join a shared partition once the whole file has
//! proved good. A file that turns out large writes partitions of its own, on every spare core. Either way
//! its counts and its rejects are those of reading it from the top on one thread.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use arrow::array::RecordBatch;
use moulin_formats::{BadRecord, Block, Decoded, Decoder, Splitter};
use moulin_storage::partition::NewPartition;
use moulin_types::{Error, Result, StoredPage};
use parking_lot::Mutex;

use super::crew::Recruit;
use super::evolution::Drift;
use super::is_fault_of_file;
use super::metadata::{FileFacts, Metadata, Provenance};
use super::options::OnError;
use super::position::{Position, Positions};
use super::rejects::{Flaw, Place, Reject, RejectLog, ReplayNotes};
use super::run::Run;
use super::table::Converted;

/// A file is small while its text and decoded values take less memory than this.
pub(super) const HELD_BYTES_MAX: u64 = 16 << 20;
/// A file this long is not even tried as a small one, and each such share of it is worth a thread.
const SHARE_BYTES: u64 = 8 << 20;
const DECODED_VALUE_BYTES: u64 = 16;
/// Where every bad record is kept, a worker words this many of their errors before it waits for its turn.
const EXPLAINED_AHEAD_MAX: usize = 4096;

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
    pub rejects: RejectLog,
    /// Set if there are bad records.
    pub notes: Option<Box<ReplayNotes>>,
    pub drift: Drift,
}

/// A block's good rows, and the pages of the file that a partition may adopt for them.
type GoodRows = (RecordBatch, Vec<StoredPage>);

#[derive(Default)]
struct Findings {
    bad_records: u64,
    /// The earliest of each, with its block.
    first_bad: Option<(u64, Flaw)>,
    breakage: Option<(u64, Error)>,
    rejects: RejectLog,
    header: Option<Vec<String>>,
    drift: Drift,
}

struct Source {
    splitter: Splitter,
    blocks_taken: u64,
}

pub(super) struct Scan<'a> {
    run: &'a Run<'a>,
    file_index: usize,
    facts: FileFacts,
    source: Mutex<Source>,
    start: Position,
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
        facts: FileFacts,
        splitter: Splitter,
        start: Position,
    ) -> Self {
        Self {
            run,
            file_index,
            facts,
            source: Mutex::new(Source { splitter, blocks_taken: 0 }),
            start,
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
                    .table
                    .decoder()
                    .and_then(|mut decoder| self.write_blocks(&mut decoder, Vec::new(), &mut || {}));
                self.stop_on_error(written)
            };
            let written = self.run.crew.team(lead, helper).into_iter().collect::<Result<Vec<_>>>()?;
            Output::Written(written.into_iter().flatten().collect())
        };

        let Findings { bad_records, first_bad, mut breakage, rejects, header, drift } =
            self.findings.into_inner();
        if let Err(error) = self.run.table.admit(&drift, &self.run.admitted) {
            breakage.get_or_insert((u64::MAX, error));
        }
        let broken = breakage.is_some();
        // A breakage is why the file fails, unless an earlier bad record had already aborted the statement.
        let aborts = self.run.plan.on_error == OnError::AbortStatement;
        let first_flaw = match (first_bad, breakage) {
            (Some((bad_at, flaw)), Some((broken_at, _))) if aborts && bad_at < broken_at => Some(flaw),
            (_, Some((_, error))) => Some(Flaw { error, place: None }),
            (first_bad, None) => first_bad.map(|(_, flaw)| flaw),
        };
        let notes = || Box::new(ReplayNotes::new(self.run.table, self.facts, header));
        Ok(Scanned {
            output,
            end: self.positions.end(),
            text_bytes: self.source.into_inner().splitter.position(),
            bad_records,
            broken,
            first_flaw,
            rejects,
            notes: (bad_records > 0).then(notes),
            drift,
        })
    }

    /// The rows of the first `wanted` records, or the first flaw among them.
    pub fn preview(
        self,
        decoder: &mut Decoder,
        wanted: u64,
    ) -> Result<(Result<Vec<RecordBatch>, Flaw>, Drift)> {
        let (mut batches, mut left) = (Vec::new(), wanted);
        while left > 0
            && self.findings.lock().first_bad.is_none()
            && let Some((batch, _)) = self.next_rows(decoder)?
        {
            let rows = left.min(batch.num_rows() as u64);
            batches.push(batch.slice(0, rows as usize));
            left -= rows;
        }
        let Findings { first_bad, breakage, drift, .. } = self.findings.into_inner();
        let is_wanted =
            |flaw: &Flaw| flaw.place.is_some_and(|place| place.row - self.start.records <= wanted);
        let flaw = first_bad.map(|(_, flaw)| flaw).filter(is_wanted);
        let flaw = flaw.or(breakage.map(|(_, error)| Flaw { error, place: None }));
        Ok((flaw.map_or(Ok(batches), Err), drift))
    }

    /// Whether the file ended before it outgrew memory.
    fn hold_all(&self, decoder: &mut Decoder, held: &mut Vec<RecordBatch>) -> Result<bool> {
        let mut values = 0;
        while self.text_bytes.load(Relaxed) + values * DECODED_VALUE_BYTES < HELD_BYTES_MAX {
            let Some((batch, _)) = self.next_rows(decoder)? else { return Ok(true) };
            values += (batch.num_rows() * batch.num_columns()) as u64;
            held.push(batch);
        }
        Ok(false)
    }

    fn write_blocks(
        &self,
        decoder: &mut Decoder,
        held: Vec<RecordBatch>,
        call_for_help: &mut dyn FnMut(),
    ) -> Result<Vec<NewPartition>> {
        let mut writer = self.run.table.writer();
        let mut held = held.into_iter();
        loop {
            call_for_help();
            let next = if let Some(batch) = held.next() {
                Some((batch, Vec::new()))
            } else {
                self.next_rows(decoder)?
            };
            match next {
                Some(_) if self.doomed.load(Relaxed) || self.run.plan.validation.is_some() => {}
                Some((batch, pages)) if self.run.adopts_pages => writer.write_adopting(&batch, &pages)?,
                Some((batch, _)) => writer.write(&batch)?,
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
    fn next_rows(&self, decoder: &mut Decoder) -> Result<Option<GoodRows>> {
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
            Ok(rows) => Ok(Some(rows)),
            Err(error) if is_fault_of_file(&error) => {
                self.stop();
                keep_earliest(&mut self.findings.lock().breakage, index, error);
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    fn convert(&self, decoder: &mut Decoder, index: u64, block: &Block) -> Result<GoodRows> {
        let table = self.run.table;
        let mut turn = self.positions.turn(index);
        let decoded = decoder.decode(block)?;
        turn.extent = Position { records: decoded.records, lines: decoded.lines };
        let block_bytes = block.size() as u64;
        self.text_bytes.fetch_add(block_bytes, Relaxed);

        let mut drift = table.drift(&decoded, |fields| match block.columns() {
            Some(declared) => fields.add_declared(declared),
            None => fields.add_block(block),
        })?;
        table.note_declared_scales(&mut drift, block.columns().unwrap_or_default());
        let records_before = if table.uses(Metadata::RowNumber) { turn.start().records } else { 0 };
        let converted = table.convert(&decoded, Provenance::Block { facts: &self.facts, records_before })?;
        if converted.bad_count() > 0 || !drift.is_empty() {
            let mut bad = converted.bad();
            let ahead = if self.run.plan.on_error == OnError::Continue { EXPLAINED_AHEAD_MAX } else { 0 };
            let explained: Vec<_> = bad.by_ref().take(ahead).collect();
            // Waiting for the earlier blocks keeps rejects and new columns in the file's order.
            let start = turn.start();
            let mut findings = self.findings.lock();
            findings.drift.merge(drift)?;
            self.note_bad_records(
                &mut findings,
                index,
                start,
                &decoded,
                &converted,
                explained.into_iter().chain(bad),
            )?;
        }
        drop(turn);
        self.run.account_for(block_bytes)?;
        Ok((converted.rows, decoded.stored_pages.clone()))
    }

    fn note_bad_records<'b>(
        &self,
        findings: &mut Findings,
        block: u64,
        start: Position,
        decoded: &Decoded,
        converted: &Converted,
        bad_records: impl Iterator<Item = Result<BadRecord<'b>>>,
    ) -> Result<()> {
        let (table, on_error) = (self.run.table, self.run.plan.on_error);
        let before = findings.bad_records;
        for bad in bad_records {
            let bad = bad?;
            let place = Some(Place::in_file(&bad, start, !table.format().is_binary()));
            findings.bad_records += 1;
            if findings.first_bad.is_none() {
                findings.first_bad = Some((block, Flaw { error: bad.error.clone(), place }));
                findings.header = decoded.header().map(|names| names.to_vec());
            }
            if on_error == OnError::AbortStatement {
                // Every earlier block is already with a worker, so none of their errors is missed.
                self.stop();
                break;
            }
            if !(on_error.dooms(findings.bad_records) && findings.rejects.has_first_errors()) {
                let reject =
                    Reject { error: &bad.error, place, raw: Some(&bad.raw), metadata: None, decodable: true };
                findings.rejects.push(table, reject)?;
            } else if !converted.awaits_evolution() {
                findings.bad_records = before + converted.bad_count();
                break;
            }
        }
        self.doomed.fetch_or(on_error.dooms(findings.bad_records), Relaxed);
        Ok(())
    }
}

pub(super) fn keep_earliest<K: Ord, T>(earliest: &mut Option<(K, T)>, at: K, value: T) {
    if earliest.as_ref().is_none_or(|(earliest_at, _)| at < *earliest_at) {
        *earliest = Some((at, value));
    }
}
