//! One try at one file: consult the ledger, read what is new, and judge the result.
//!
//! The heads are read before the file, so a claim never describes a later version than the bytes read.
//! The file is looked at again afterwards, so a mix of two versions is never kept.

use std::io;
use std::sync::Arc;

use arrow::array::RecordBatch;
use jiff::{SignedDuration, Timestamp};
use moulin_formats::Decoder;
use moulin_storage::ledger::{Consumed, Content, Failure, FileState, LoadRecord, LoadStatus};
use moulin_types::{Error, ErrorCode, Result};

use super::claim::{Claim, Verdict};
use super::content::HashingReader;
use super::evolution::Drift;
use super::lookahead::Foreseen;
use super::metadata::{FileFacts, Metadata};
use super::options::OnFileChange;
use super::position::Position;
use super::rejects::{Flaw, RejectLog, ReplayNotes};
use super::run::Run;
use super::scan::{Output, Scan, Scanned};
use super::{Origin, is_fault_of_file};
use crate::stage::{FileVersion, OpenFile, Writer};

/// File times move in clock ticks, so a second write within the first one's tick leaves no trace.
const TICK: SignedDuration = SignedDuration::from_millis(20);
/// The same, on a file system that keeps whole seconds.
const COARSE_TICK: SignedDuration = SignedDuration::from_secs(2);

const CHANGED: &str = "File was loaded before and has since changed other than by gaining records at its end. \
    Load it with COPY INTO, or give it a new name.";
const CHANGED_SINCE_MARKED: &str = "File has changed since MARK LOADED, so its old rows are unknown and cannot be \
    replaced. Delete them, and load it with COPY INTO.";

/// The heads to set, if they have not moved.
#[derive(Debug)]
pub(super) struct HeadUpdate {
    pub claim: Claim,
    pub state: FileState,
    pub in_table: bool,
    /// Where the load began, if the file had grown.
    pub from: Option<Consumed>,
    /// The earlier loads of the file that this one takes the place of.
    pub replaces: Vec<LoadRecord>,
}

impl HeadUpdate {
    fn new(claim: Claim, state: FileState, in_table: bool) -> Self {
        Self { claim, state, in_table, from: None, replaces: Vec::new() }
    }
}

pub(super) struct Counts {
    pub status: LoadStatus,
    pub rows_parsed: u64,
    pub rows_loaded: u64,
    pub errors_seen: u64,
    pub first_flaw: Option<Flaw>,
    pub rejects: RejectLog,
    pub notes: Option<Box<ReplayNotes>>,
    pub drift: Drift,
}

impl Counts {
    pub fn refusal(error: Error) -> Self {
        Self {
            status: LoadStatus::LoadFailed,
            rows_parsed: 0,
            rows_loaded: 0,
            errors_seen: 1,
            first_flaw: Some(Flaw { error, place: None }),
            rejects: RejectLog::default(),
            notes: None,
            drift: Drift::default(),
        }
    }
}

pub(super) enum Tried {
    Gone,
    /// The file is being written.
    Moving,
    /// Another file of this load is the same file.
    Twin,
    Unchanged(Option<HeadUpdate>),
    Failed(Box<Counts>, Option<HeadUpdate>),
    Loaded(Box<Counts>, Output, HeadUpdate),
}

pub(super) struct Attempt<'a> {
    run: &'a Run<'a>,
    index: usize,
    key: &'a str,
    version: &'a mut FileVersion,
    started: Timestamp,
    foreseen: Option<Foreseen>,
}

/// A file that has something to load.
pub(super) struct Due {
    claim: Claim,
    file: Arc<dyn OpenFile>,
    verdict: Verdict,
}

pub(super) enum Examined {
    Settled(Tried),
    Due(Due),
}

impl<'a> Attempt<'a> {
    pub fn new(run: &'a Run<'a>, index: usize, key: &'a str, version: &'a mut FileVersion) -> Self {
        Self { run, index, key, version, started: Timestamp::now(), foreseen: None }
    }

    pub fn with_foreseen(self, foreseen: Option<Foreseen>) -> Self {
        Self { foreseen, ..self }
    }

    /// Finds out whether there is anything to load, reading no more than that takes.
    pub fn examine(&mut self) -> Result<Examined> {
        let files = self.run.plan.location().stage.files();
        let (claim, file) = match self.foreseen.take() {
            Some(Foreseen { claim, file }) => (claim, file),
            None => (self.run.read_claim(self.run.keys_of(self.key, self.version)?)?, None),
        };
        let (force, recipe) = (self.run.plan.options.force, self.run.plan.recipe);
        if !force && let Some(Verdict::Unchanged { state, in_table }) = claim.by_version(self.version, recipe)
        {
            return Ok(Examined::Settled(unchanged(claim, state, in_table)));
        }

        let file = if file.is_some() { file } else { files.open(self.key)? };
        let Some(file) = file else { return Ok(Examined::Settled(Tried::Gone)) };
        let file: Arc<dyn OpenFile> = file.into();
        let opened = file.version().map_err(read_error)?;
        if opened != *self.version {
            // COPY takes the file as it now is. A pipe vouches only for the version that it saw at rest.
            if opened.identity != self.version.identity || matches!(self.run.plan.origin, Origin::Pipe(_)) {
                return Ok(Examined::Settled(Tried::Moving));
            }
            *self.version = opened;
        }
        let mut reader = self.reader(&file);
        let verdict = if force {
            Ok(Verdict::New)
        } else {
            claim.by_content(self.version.size, recipe, |offset| reader.content_to(offset))
        };
        Ok(match verdict {
            Err(_) if self.has_moved(&file)? => Examined::Settled(Tried::Moving),
            Err(error) => return Err(error),
            Ok(Verdict::Unchanged { state, in_table }) => {
                Examined::Settled(unchanged(claim, FileState { stamp: self.stamp(), ..state }, in_table))
            }
            Ok(_) if !self.run.take_keys(self.index, &claim) => Examined::Settled(Tried::Twin),
            Ok(verdict) => Examined::Due(Due { claim, file, verdict }),
        })
    }

    pub fn load(&mut self, decoder: &mut Decoder) -> Result<Tried> {
        let due = match self.examine()? {
            Examined::Settled(Tried::Unchanged(Some(mut update)))
                if update.in_table && update.state.loaded.is_some() =>
            {
                update.replaces = self.run.replacements.due(&update.claim, update.state.loaded)?;
                return Ok(Tried::Unchanged(Some(update)));
            }
            Examined::Settled(tried) => return Ok(tried),
            Examined::Due(due) => due,
        };
        let file = Arc::clone(&due.file);
        if let Some(tried) = self.give_way_to_writer(&*file)? {
            return Ok(tried);
        }
        let from = match due.verdict {
            Verdict::Grown(from) => Some(from.content),
            _ => None,
        };
        let tried = self.read(due, decoder);
        if !self.has_moved(&file)? {
            return tried;
        }
        match tried {
            Ok(Tried::Loaded(counts, output, update))
                if counts.errors_seen == 0
                    // Ranges are decoded and hashed from different reads.
                    && !self.run.table.format().reads_ranges()
                    && self.still_starts_with(&file, from, &update.state).unwrap_or(false) =>
            {
                Ok(Tried::Loaded(counts, output, update))
            }
            _ => Ok(Tried::Moving),
        }
    }

    /// COPY takes only whole lines from a file that is open for writing. Otherwise the rest of the file would
    /// make it a changed one, whose rows load again. A pipe has already waited for the close.
    fn give_way_to_writer(&self, file: &dyn OpenFile) -> Result<Option<Tried>> {
        let plan = self.run.plan;
        if !matches!(plan.origin, Origin::Copy)
            || plan.location().stage.is_internal()
            || file.writer() != Writer::Present
        {
            return Ok(None);
        }
        let Some(last) = self.version.size.checked_sub(1) else { return Ok(Some(Tried::Unchanged(None))) };
        let mut end = [0];
        file.read_at(&mut end, last).map_err(read_error)?;
        Ok((end != *b"\n" && !self.run.table.format().is_binary()).then_some(Tried::Moving))
    }

    /// What [`Scan::preview`] gives for the records that a load would take, if there are any.
    pub fn preview(
        &mut self,
        decoder: &mut Decoder,
        wanted: u64,
    ) -> Result<(Result<Vec<RecordBatch>, Flaw>, Drift)> {
        let Examined::Due(Due { file, verdict, .. }) = self.examine()? else {
            return Ok((Ok(Vec::new()), Drift::default()));
        };
        let from = if let Verdict::Grown(from) = verdict { Some(from) } else { None };
        for from in [from, None] {
            if let Some(scan) = self.scan(&file, &self.reader(&file), from)? {
                return scan.preview(decoder, wanted);
            }
        }
        Err(Error::internal("a file has no start"))
    }

    fn read(&self, Due { claim, file, mut verdict }: Due, decoder: &mut Decoder) -> Result<Tried> {
        let plan = self.run.plan;
        let mut emptied = None;
        if let Verdict::Grown(from) = verdict {
            emptied = self.run.replacements.emptied(&claim, from)?;
            verdict = if emptied.is_some() { Verdict::New } else { verdict };
        }
        let refusal = match plan.on_file_change {
            OnFileChange::Fail if !claim.is_undone() => Some(CHANGED),
            OnFileChange::Replace if claim.is_marked() => Some(CHANGED_SINCE_MARKED),
            _ => None,
        };
        let (from, replaces, mut reader, scanned) = loop {
            let mut reader = self.reader(&file);
            let from = match (&verdict, refusal) {
                (Verdict::Grown(from), _) => Some(*from),
                (Verdict::Changed, Some(refusal)) => {
                    let counts = Counts::refusal(Error::new(ErrorCode::BadFile, refusal));
                    return self.failed(counts, claim, None, &mut reader);
                }
                _ => None,
            };
            let replaces = emptied.clone().map_or_else(|| self.run.replacements.due(&claim, from), Ok)?;
            let stored_bytes = self.version.size - from.map_or(0, |from| from.content.bytes);
            let finish = |scan: Option<Scan>| scan.map(|scan| scan.finish(decoder, stored_bytes)).transpose();
            match self.scan(&file, &reader, from).and_then(finish) {
                Ok(Some(scanned)) => break (from, replaces, reader, scanned),
                // The new bytes continue a record that was loaded short.
                Ok(None) => verdict = Verdict::Changed,
                Err(error) if is_fault_of_file(&error) => {
                    return self.failed(Counts::refusal(error), claim, from, &mut reader);
                }
                Err(error) => return Err(error),
            }
        };

        let Scanned { output, end, text_bytes, bad_records, broken, first_flaw, rejects, notes, drift } =
            scanned;
        let rows_parsed = end.records - from.map_or(0, |from| from.records);
        let mut counts = Counts {
            status: if bad_records == 0 { LoadStatus::Loaded } else { LoadStatus::PartiallyLoaded },
            rows_parsed,
            rows_loaded: rows_parsed - bad_records,
            errors_seen: bad_records + u64::from(broken),
            first_flaw,
            rejects,
            notes,
            drift,
        };
        if broken || (bad_records > 0 && bad_records >= plan.on_error.error_limit(rows_parsed)) {
            (counts.status, counts.rows_loaded) = (LoadStatus::LoadFailed, 0);
            return self.failed(counts, claim, from, &mut reader);
        }
        let content = reader.content_to(self.version.size)?;
        let loaded = Consumed { content, text_bytes, lines: end.lines, records: end.records };
        let flawed_load = from.and(claim.inheritance().flawed_load);
        let state =
            FileState { stamp: self.stamp(), loaded: Some(loaded), flawed_load, ..FileState::default() };
        Ok(Tried::Loaded(
            Box::new(counts),
            output,
            HeadUpdate { claim, state, in_table: true, from, replaces },
        ))
    }

    /// Gets ready to decode the file, or the part after `from`. `None` if that part starts inside a record.
    fn scan(
        &self,
        file: &Arc<dyn OpenFile>,
        reader: &HashingReader,
        from: Option<Consumed>,
    ) -> Result<Option<Scan<'a>>> {
        let (plan, format) = (self.run.plan, self.run.table.format());
        let wants_key = self.run.table.uses(Metadata::ContentKey);
        let content = wants_key.then(|| self.reader(file).content_to(self.version.size)).transpose()?;
        let facts = FileFacts {
            path: plan.location().stage.full_path(self.key),
            content_key: content.map(|content| format!("{:032x}", content.hash)),
            modified: self.version.modified,
            scan_started: self.started,
        };
        let is_remote = plan.location().stage.is_remote();
        let mut splitter = reader.hashing_splitter(self.key, format, self.run.limits, is_remote)?;
        let start = match from {
            None => Position { records: 0, lines: splitter.header_lines() },
            Some(from) if splitter.skip_to(from.text_bytes)? => {
                Position { records: from.records, lines: from.lines }
            }
            Some(_) => return Ok(None),
        };
        Ok(Some(Scan::new(self.run, self.index, facts, splitter, start)))
    }

    /// A pipe remembers the content that failed, so that it does not fail on it again and again.
    fn failed(
        &self,
        counts: Counts,
        claim: Claim,
        from: Option<Consumed>,
        reader: &mut HashingReader,
    ) -> Result<Tried> {
        if matches!(self.run.plan.origin, Origin::Copy) {
            return Ok(Tried::Failed(Box::new(counts), None));
        }
        let recipe = claim.recipe(self.run.plan.recipe);
        let failed = Some(Failure { content: reader.content_to(self.version.size)?, recipe });
        let state = FileState {
            stamp: self.stamp(),
            loaded: from.or(claim.loaded_here()),
            failed,
            ..claim.inheritance()
        };
        Ok(Tried::Failed(Box::new(counts), Some(HeadUpdate::new(claim, state, false))))
    }

    /// Whether a file that moved during its load was only renamed, touched, or extended after a whole line.
    /// Without this, a file that is appended to all the time would never load.
    fn still_starts_with(
        &self,
        file: &Arc<dyn OpenFile>,
        from: Option<Content>,
        state: &FileState,
    ) -> Result<bool> {
        let mut reader = self.reader(file);
        for content in from.into_iter().chain(state.loaded.map(|loaded| loaded.content)) {
            if reader.content_to(content.bytes)? != content {
                return Ok(false);
            }
        }
        let mut edge = [0; 2];
        let count = file.read_at(&mut edge, self.version.size.saturating_sub(1)).map_err(read_error)?;
        Ok(self.version.size > 0 && (count == 1 || edge[0] == b'\n'))
    }

    fn has_moved(&self, file: &Arc<dyn OpenFile>) -> Result<bool> {
        Ok(file.version().map_err(read_error)? != *self.version)
    }

    fn reader(&self, file: &Arc<dyn OpenFile>) -> HashingReader {
        HashingReader::new(file, self.version.size, self.run.cancel)
    }

    /// The shortcut for next time, unless the file is so fresh that a write could still hide behind it.
    fn stamp(&self) -> Option<String> {
        (self.started > settles_at(self.version)).then(|| self.version.stamp())
    }
}

/// From when on any further write must change the version.
pub(super) fn settles_at(version: &FileVersion) -> Timestamp {
    let tick = if version.changed.subsec_nanosecond() == 0 { COARSE_TICK } else { TICK };
    version.changed.checked_add(tick).unwrap_or(Timestamp::MAX)
}

fn unchanged(claim: Claim, state: FileState, in_table: bool) -> Tried {
    Tried::Unchanged((!claim.is_set_to(&state, in_table)).then(|| HeadUpdate::new(claim, state, in_table)))
}

fn read_error(cause: io::Error) -> Error {
    Error::io("read the file", cause)
}
