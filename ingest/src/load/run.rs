//! One load of many files. Workers take the files in order, and each fills a partition that its small
//! files share.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use foldhash::HashMap;
use moulin_formats::{Decoder, Limits};
use moulin_storage::Store;
use moulin_storage::ledger::{FileKey, LoadRecord, LoadStatus};
use moulin_storage::partition::PartitionWriter;
use moulin_types::{Error, Result};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::attempt::{Attempt, Counts, HeadUpdate, Tried};
use super::claim::Claim;
use super::crew::{BulkPermit, Crew, Recruit};
use super::evolution::{Admitted, Drift};
use super::lookahead::{Foreseen, Lookahead, handful};
use super::options::OnError;
use super::prepared::{PreparedFile, PreparedLoad, Segment};
use super::rejects::{Flaw, Reject};
use super::replacement::Replacements;
use super::scan::{HELD_BYTES_MAX, Output, keep_earliest};
use super::table::TablePlan;
use super::{FileOutcome, FileReport, LoadFile, LoadPlan, Loader, Origin, is_fault_of_file, not_found};
use crate::stage::FileVersion;

/// Each such share of the files is worth a thread, and so a partition.
const SHARE_BYTES: u64 = 1 << 20;
/// What opening a file and finding its heads costs, as if it were that much longer.
const FILE_OVERHEAD_BYTES: u64 = 4 << 10;
/// How long COPY waits before each further try at a file that is being written.
const MOVING_FILE_PAUSES: [Duration; 3] =
    [Duration::ZERO, Duration::from_millis(50), Duration::from_millis(250)];

pub(super) struct Run<'a> {
    pub plan: &'a LoadPlan,
    /// The plan's own, or an evolved one.
    pub table: &'a TablePlan,
    pub crew: &'a Arc<Crew>,
    pub cancel: &'a CancellationToken,
    pub limits: Limits,
    pub adopts_pages: bool,
    pub admitted: Admitted,
    pub replacements: Replacements<'a>,
    store: &'a Store,
    next_file: AtomicUsize,
    lookahead: Lookahead,
    /// The first file, in order, that fails the whole load.
    failure: Mutex<Option<(usize, Error)>>,
    /// The file that loads each key. Links can give one file several names.
    takers: Mutex<HashMap<FileKey, usize>>,
    rests_on_ledger: AtomicBool,
    text_bytes: AtomicU64,
    bulk_permit: Mutex<Option<BulkPermit>>,
}

/// What one worker has prepared.
#[derive(Default)]
struct Share {
    files: Vec<(usize, PreparedFile)>,
    drifts: Vec<(usize, Drift)>,
    segments: Vec<Segment>,
    shared_writer: Option<PartitionWriter>,
    shared_files: Vec<usize>,
}

impl<'a> Run<'a> {
    pub fn new(
        loader: &'a Loader,
        plan: &'a LoadPlan,
        table: &'a TablePlan,
        cancel: &'a CancellationToken,
    ) -> Self {
        Self {
            plan,
            table,
            crew: &loader.crew,
            cancel,
            limits: Limits::new(table.format(), &table.shape, loader.record_bytes_max),
            adopts_pages: loader.adopts_pages,
            admitted: Admitted::default(),
            replacements: Replacements::new(plan),
            store: &loader.store,
            next_file: AtomicUsize::new(0),
            lookahead: Lookahead::default(),
            failure: Mutex::new(None),
            takers: Mutex::default(),
            rests_on_ledger: AtomicBool::new(false),
            text_bytes: AtomicU64::new(0),
            bulk_permit: Mutex::new(None),
        }
    }

    /// Also gives how the files that load differ from the table.
    pub fn load(self, files: &[LoadFile]) -> Result<(PreparedLoad, Drift)> {
        let table = self.plan.table_id();
        let epoch = self.store.read(|reader| self.plan.own_heads.epoch(reader, table))?;
        let listed_bytes: u64 = files.iter().filter_map(|file| Some(file.version.as_ref()?.size)).sum();
        let overhead = files.len() as u64 * FILE_OVERHEAD_BYTES;
        let lead = |recruit: Recruit| {
            let _seat = self.crew.seat();
            self.work(files, &mut || {
                let bytes = overhead + listed_bytes.max(self.text_bytes.load(Relaxed));
                let files_left = files.len().saturating_sub(self.next_file.load(Relaxed)) as u64;
                recruit(1 + files_left.min(bytes / SHARE_BYTES));
            })
        };
        let shares = self.crew.team(lead, || self.work(files, &mut || {}));
        if self.cancel.is_cancelled() {
            return Err(Error::cancelled());
        }
        if let Some((_, error)) = self.failure.into_inner() {
            return Err(error);
        }

        let (mut prepared, mut segments, mut drifts) =
            (Vec::with_capacity(files.len()), Vec::new(), Vec::new());
        for share in shares {
            prepared.extend(share.files);
            segments.extend(share.segments);
            drifts.extend(share.drifts);
        }
        prepared.sort_unstable_by_key(|(index, _)| *index);
        segments.sort_unstable_by_key(|segment| segment.files.first().copied());
        drifts.sort_unstable_by_key(|(index, _)| *index);
        let mut drift = Drift::default();
        drifts.into_iter().try_for_each(|(_, later)| drift.merge(later))?;
        let files: Vec<_> = prepared.into_iter().map(|(_, file)| file).collect();
        let (replaced, lock) = self.replacements.finish(&files)?;
        let load = PreparedLoad {
            table,
            evolution: self.table.table.evolution.clone(),
            epoch: self.rests_on_ledger.into_inner().then_some(epoch),
            force: self.plan.options.force,
            files,
            segments,
            replaced,
            lock,
        };
        Ok((load, drift))
    }

    fn work(&self, files: &[LoadFile], call_for_help: &mut dyn FnMut()) -> Share {
        let (mut share, mut index) = (Share::default(), 0);
        let worked = self.table.decoder().and_then(|mut decoder| {
            while let Some(taken) = self.take_files(files) {
                index = taken.start;
                self.check_wanted(index)?;
                call_for_help();
                let mut foreseen = self.lookahead.advance(self, files, taken.clone())?.into_iter();
                for file in &files[taken] {
                    self.check_wanted(index)?;
                    let prepared = self.prepare(index, file, foreseen.next(), &mut decoder, &mut share)?;
                    share.files.push((index, prepared));
                    index += 1;
                }
            }
            index = files.len();
            self.check_wanted(index)?;
            if let Some(writer) = share.shared_writer.take() {
                share.segments.push(Segment {
                    partitions: writer.finish()?,
                    files: std::mem::take(&mut share.shared_files),
                });
            }
            Ok(())
        });
        if let Err(error) = worked {
            keep_earliest(&mut self.failure.lock(), index, error);
        }
        share
    }

    fn take_files(&self, files: &[LoadFile]) -> Option<Range<usize>> {
        let end =
            |start: usize| Some(start + handful(self, files.get(start..).filter(|rest| !rest.is_empty())?));
        let start = self.next_file.fetch_update(Relaxed, Relaxed, end).ok()?;
        Some(start..end(start)?)
    }

    /// An error here fails the whole load.
    fn prepare(
        &self,
        index: usize,
        file: &LoadFile,
        foreseen: Option<Foreseen>,
        decoder: &mut Decoder,
        share: &mut Share,
    ) -> Result<PreparedFile> {
        let is_pipe = matches!(self.plan.origin, Origin::Pipe(_));
        let stage = &self.plan.location().stage;
        let mut version = file.version.clone();
        let tried = self.try_file(index, &file.key, &mut version, foreseen, decoder);
        let (outcome, heads) = match tried {
            Ok(Tried::Loaded(mut counts, output, heads)) => {
                self.keep(index, output, share)?;
                if !counts.drift.is_empty() {
                    share.drifts.push((index, std::mem::take(&mut counts.drift)));
                }
                return self.record(file, version, *counts, Some(heads));
            }
            Ok(Tried::Failed(counts, heads)) => return self.record(file, version, *counts, heads),
            Ok(Tried::Unchanged(heads)) => (FileOutcome::Unchanged, heads),
            Ok(Tried::Twin) if !is_pipe => (FileOutcome::Unchanged, None),
            Ok(Tried::Gone) if !file.named => (FileOutcome::Missing, None),
            // Clients announce a file again when they missed the answer, and may have tidied it away by then.
            Ok(Tried::Gone) if is_pipe && self.was_loaded(&file.key)? => (FileOutcome::Unchanged, None),
            Ok(Tried::Gone) => {
                return self.record(file, version, Counts::refusal(not_found(stage, &file.key)), None);
            }
            // A pipe looks at a twin again, in case the other name is renamed away before it loads.
            Ok(Tried::Moving | Tried::Twin) => {
                let error = Error::io(
                    format_args!("load '{}'", stage.display_name(&file.key)),
                    "the file is still changing",
                );
                (if is_pipe { FileOutcome::Deferred(error) } else { return Err(error) }, None)
            }
            Err(error) if is_fault_of_file(&error) => {
                return self.record(file, version, Counts::refusal(error), None);
            }
            Err(error) if error.is_transient() && is_pipe => (FileOutcome::Deferred(error), None),
            Err(error) if error.is_transient() => {
                return Err(Error::new(
                    error.code(),
                    format!("{error}\n  File '{}'", stage.full_path(&file.key)),
                ));
            }
            Err(error) => return Err(error),
        };
        Ok(PreparedFile {
            report: FileReport { key: file.key.clone(), version, outcome, unsettled: None },
            heads: heads.map(Box::new),
            url: None,
            rejects: Vec::new(),
            replay: None,
        })
    }

    /// Leaves in `version` the one that was tried last.
    fn try_file(
        &self,
        index: usize,
        key: &str,
        version: &mut Option<FileVersion>,
        foreseen: Option<Foreseen>,
        decoder: &mut Decoder,
    ) -> Result<Tried> {
        // A pipe has its own way of waiting for a writer.
        let mut pauses = MOVING_FILE_PAUSES.iter().filter(|_| matches!(self.plan.origin, Origin::Copy));
        let mut foreseen = self.lookahead.take(index)?.or(foreseen);
        if version.is_none() {
            *version = foreseen.as_ref().and_then(|foreseen| foreseen.file.as_ref()?.version().ok());
        }
        loop {
            if version.is_none() {
                *version = self.plan.location().stage.files().stat(key)?;
            }
            let Some(current) = version else { return Ok(Tried::Gone) };
            match (
                Attempt::new(self, index, key, current).with_foreseen(foreseen.take()).load(decoder)?,
                pauses.next(),
            ) {
                (Tried::Moving, Some(pause)) => std::thread::sleep(*pause),
                (tried, _) => return Ok(tried),
            }
            *version = None;
        }
    }

    fn was_loaded(&self, key: &str) -> Result<bool> {
        let Ok(url) = self.plan.location().stage.files().canonical_url(key) else { return Ok(false) };
        Ok(self.read_claim(vec![FileKey::Url(url)])?.loaded_here().is_some())
    }

    fn keep(&self, index: usize, output: Output, share: &mut Share) -> Result<()> {
        match output {
            Output::Written(partitions) => share.segments.push(Segment { partitions, files: vec![index] }),
            Output::Held(batches) => {
                for batch in
                    batches.iter().filter(|batch| batch.num_rows() > 0 && self.plan.validation.is_none())
                {
                    share.shared_writer.get_or_insert_with(|| self.table.writer()).write(batch)?;
                }
                share.shared_files.push(index);
            }
        }
        Ok(())
    }

    /// The file with its history entry and its rejects, or the error with which it aborts the statement.
    fn record(
        &self,
        file: &LoadFile,
        version: Option<FileVersion>,
        counts: Counts,
        heads: Option<HeadUpdate>,
    ) -> Result<PreparedFile> {
        let Counts {
            status, rows_parsed, rows_loaded, errors_seen, first_flaw, mut rejects, mut notes, ..
        } = counts;
        let location = self.plan.location();
        if let Some(flaw) = &first_flaw
            && self.plan.on_error == OnError::AbortStatement
        {
            let advice =
                "\n  To load the good rows or the other files, set ON_ERROR to CONTINUE or SKIP_FILE.";
            return Err(self.abort_error(&file.key, flaw, advice));
        }
        // The whole of a skipped file is still in its stage, and replaying a part would later double it.
        if status == LoadStatus::LoadFailed && self.plan.validation.is_none() {
            rejects.keep_first_errors(self.table)?;
            notes = None;
        }
        if let Some(Flaw { error, place: None }) = &first_flaw {
            rejects.push(
                self.table,
                Reject { error, place: None, raw: None, metadata: None, decodable: false },
            )?;
        }
        let stage_location = location.url_of_folder(&file.key);
        let record = LoadRecord {
            pipe: match &self.plan.origin {
                Origin::Copy => None,
                Origin::Pipe(pipe) => Some(pipe.clone()),
            },
            query_id: matches!(self.plan.origin, Origin::Copy)
                .then(|| self.table.context.query_id().to_string()),
            received_at: file.received_at,
            is_at_own_root: stage_location.is_empty(),
            stage_location,
            file_name: location.path_of(&file.key).to_owned(),
            file_bytes: version.as_ref().map_or(0, |version| version.size),
            status,
            rows_parsed,
            rows_loaded,
            errors_seen,
            error_limit: self.plan.on_error.error_limit(rows_parsed),
            first_error: first_flaw.map(|flaw| flaw.first_error(self.table)),
            ..LoadRecord::default()
        };
        let unsettled = heads.as_ref().filter(|heads| heads.state.stamp.is_none());
        let unsettled = unsettled.and_then(|heads| Some(heads.state.loaded?.content));
        let outcome = FileOutcome::Recorded(Box::new(record));
        Ok(PreparedFile {
            report: FileReport { key: file.key.clone(), version, outcome, unsettled },
            heads: heads.map(Box::new),
            url: Some(location.stage.root_url() + &file.key),
            rejects: rejects.finish()?,
            replay: notes.map(|notes| notes.to_json()).transpose()?,
        })
    }

    /// `advice` follows the position of a bad record.
    pub fn abort_error(&self, key: &str, Flaw { error, place }: &Flaw, advice: &str) -> Error {
        let mut message = format!("{error}\n  File '{}'", self.plan.location().stage.full_path(key));
        if let Some(place) = place {
            if let Some(text) = place.text {
                message += &format!(", line {}, character {}", text.line, text.character);
            }
            message += &format!("\n  Row {}", place.row);
            if let Some(column) = place.column {
                message += &format!(", column {}", self.table.column_label(column));
            }
            message += advice;
        }
        Error::new(error.code(), message)
    }

    /// Fails once the load is cancelled, or an earlier file has failed it.
    pub fn check_wanted(&self, file: usize) -> Result<()> {
        let overtaken = self.failure.lock().as_ref().is_some_and(|(failed, _)| *failed < file);
        if overtaken || self.cancel.is_cancelled() { Err(Error::cancelled()) } else { Ok(()) }
    }

    /// Counts decoded text, and waits for a permit once there has been much of it.
    pub fn account_for(&self, text_bytes: u64) -> Result<()> {
        if self.text_bytes.fetch_add(text_bytes, Relaxed) > HELD_BYTES_MAX {
            let mut permit = self.bulk_permit.lock();
            if permit.is_none() {
                *permit = Some(self.crew.bulk_permit(self.cancel)?);
            }
        }
        Ok(())
    }

    /// What the ledger knows the file by.
    pub fn keys_of(&self, key: &str, version: &FileVersion) -> Result<Vec<FileKey>> {
        let files = self.plan.location().stage.files();
        let mut keys = vec![FileKey::Url(files.canonical_url(key)?)];
        keys.extend(files.identity(key, version).map(FileKey::Identity));
        Ok(keys)
    }

    pub fn read_claim(&self, keys: Vec<FileKey>) -> Result<Claim> {
        self.read_claims(&[keys])?.pop().ok_or_else(|| Error::internal("a file has no claim"))
    }

    pub fn read_claims(&self, files: &[Vec<FileKey>]) -> Result<Vec<Claim>> {
        let scopes = self.plan.scopes();
        let claims = self.store.read(|reader| Claim::read(reader, &self.plan.own_heads, &scopes, files))?;
        let rests = !self.plan.options.force && claims.iter().any(Claim::rests_on_table_ledger);
        self.rests_on_ledger.fetch_or(rests, Relaxed);
        Ok(claims)
    }

    /// Reserves a file's keys, unless another file of this load has one of them.
    pub fn take_keys(&self, file: usize, claim: &Claim) -> bool {
        let mut takers = self.takers.lock();
        let free = claim.keys().all(|key| takers.get(key).is_none_or(|&taker| taker == file));
        if free {
            takers.extend(claim.keys().map(|key| (key.clone(), file)));
        }
        free
    }
}
