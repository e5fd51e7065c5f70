//! A load whose partitions are on disk, and the step that makes it count.

use std::collections::HashSet;

use moulin_engine::LockGuard;
use moulin_storage::ledger::{Consumed, LoadRecord, LoadStatus, Retention, Withdrawal, Withdrawn};
use moulin_storage::partition::NewPartition;
use moulin_storage::{Evolution, ObjectId, Transaction};
use moulin_types::{Error, Result};

use super::attempt::HeadUpdate;
use super::claim::Claim;
use super::{Applied, FileOutcome, FileReport};

/// Partitions that hold the rows of these files and no others, file after file.
pub(super) struct Segment {
    pub partitions: Vec<NewPartition>,
    pub files: Vec<usize>,
}

/// A file, or a batch of records that stands for one.
pub(super) struct PreparedFile {
    pub report: FileReport,
    pub heads: Option<Box<HeadUpdate>>,
    /// Set for a file that gets a history entry, which supersedes the errors of an earlier try.
    pub url: Option<String>,
    pub rejects: Vec<NewPartition>,
    /// The notes for a replay, unless the file was skipped.
    pub replay: Option<String>,
}

/// Dropping it deletes its partitions and leaves no trace.
pub struct PreparedLoad {
    pub(super) table: ObjectId,
    pub(super) evolution: Evolution,
    /// The ledger's epoch, if any of its heads had a say in what was read.
    pub(super) epoch: Option<u64>,
    pub(super) force: bool,
    pub(super) files: Vec<PreparedFile>,
    pub(super) segments: Vec<Segment>,
    /// The earlier loads that its files take the place of.
    pub(super) replaced: Option<Withdrawal>,
    pub(super) lock: Option<LockGuard>,
}

impl PreparedFile {
    fn is_loaded(&self) -> bool {
        matches!(&self.report.outcome, FileOutcome::Recorded(record) if record.status != LoadStatus::LoadFailed)
    }

    /// The file's heads, and the part of it that the table has from earlier loads and keeps.
    pub fn kept(&self) -> Option<(&Claim, Consumed)> {
        let heads = self.heads.as_deref()?;
        let kept = if self.is_loaded() { heads.from } else { heads.state.loaded.filter(|_| heads.in_table) };
        Some((&heads.claim, kept?))
    }

    fn record(&mut self) -> Option<&mut LoadRecord> {
        match &mut self.report.outcome {
            FileOutcome::Recorded(record) => Some(record),
            _ => None,
        }
    }
}

/// The heads to set, in order. Two names of one file share a head, which must end up saying what was loaded.
pub(super) fn head_updates(files: &[PreparedFile]) -> impl Iterator<Item = &HeadUpdate> {
    let (loaded, others): (Vec<_>, Vec<_>) = files.iter().partition(|file| file.is_loaded());
    others.into_iter().chain(loaded).filter_map(|file| file.heads.as_deref())
}

impl PreparedLoad {
    /// The table's lock, if a pipe needs it to replace rows. The pipe must keep it until its commit has ended.
    pub fn take_lock(&mut self) -> Option<LockGuard> {
        self.lock.take()
    }

    /// Adds the new columns, the rows, the rejects, the heads and the history to the transaction. Fails if
    /// the table has gone.
    pub fn apply(self, tx: &Transaction) -> Result<Applied> {
        self.apply_if(tx, |evolution| tx.evolve(evolution))
    }

    /// `evolve` says whether the table has, or now gets, the columns that the load needs.
    pub(super) fn apply_if(
        self,
        tx: &Transaction,
        evolve: impl FnOnce(&Evolution) -> Result<bool>,
    ) -> Result<Applied> {
        let Self { table, evolution, epoch, force, mut files, segments, replaced, .. } = self;
        if let Some(epoch) = epoch
            && tx.ledger_epoch(table)? != epoch
        {
            return Ok(Applied::Stale);
        }
        // Every head is compared before any is set. A file without rows gives way to a rival quietly.
        if !force {
            let claims = Vec::from_iter(files.iter().filter_map(|file| Some(&file.heads.as_ref()?.claim)));
            let holding = Claim::hold(tx, &claims)?;
            let claimants = files.iter_mut().filter(|file| file.heads.is_some());
            for (file, _) in claimants.zip(holding).filter(|(_, holds)| !holds) {
                if file.is_loaded() || file.heads.as_ref().is_some_and(|heads| !heads.replaces.is_empty()) {
                    return Ok(Applied::Stale);
                }
                (file.heads, file.url, file.rejects) = (None, None, Vec::new());
            }
        }
        if let Some(replaced) = &replaced
            && !replaced.holds(tx)?
        {
            return Ok(Applied::Stale);
        }
        // The last check and the first write. Records were judged against these columns and no others.
        if !evolve(&evolution)? {
            return Ok(Applied::Stale);
        }
        replaced.map(|replaced| replaced.apply(tx, Withdrawn::Replaced)).transpose()?;
        // Before new loads are linked to the earlier ones of their names.
        files
            .iter()
            .filter_map(PreparedFile::kept)
            .try_for_each(|(claim, kept)| claim.follow_rename(tx, kept))?;
        for segment in segments {
            let mut row_ids = tx.append(table, segment.partitions)?;
            for index in segment.files {
                if let Some(record) = files[index].record() {
                    record.row_ids = row_ids.start..row_ids.start + record.rows_loaded;
                    row_ids.start = record.row_ids.end;
                }
            }
            if row_ids.start != row_ids.end {
                return Err(Error::internal("a load's partitions do not hold the rows that it counted"));
            }
        }
        for file in &mut files {
            let rejects = tx.add_rejects(table, std::mem::take(&mut file.rejects))?;
            let previous = match file.heads.as_deref().filter(|_| file.is_loaded()) {
                Some(heads) if force || heads.claim.is_in_table() => {
                    heads.claim.last_load_in(tx, heads.from)?
                }
                _ => None,
            };
            if let Some(record) = file.record() {
                (record.rejects, record.previous) = (rejects, previous);
            }
        }
        tx.record_loads(table, files.iter_mut().filter_map(PreparedFile::record))?;
        for PreparedFile { report, heads, .. } in &mut files {
            let (FileOutcome::Recorded(record), Some(heads)) = (&report.outcome, heads) else { continue };
            if record.errors_seen > 0 {
                heads.state.flawed_load = Some(record.mark);
            }
            if record.status != LoadStatus::LoadFailed {
                heads.state.last_load = Some(record.mark);
            }
        }
        let moves = head_updates(&files).map(|heads| heads.claim.move_to(tx, &heads.state, heads.in_table));
        tx.set_heads(&moves.collect::<Result<Vec<_>>>()?)?;
        settle_rejects(tx, table, &files)?;
        Ok(Applied::Done(files.into_iter().map(|file| file.report).collect()))
    }
}

/// Shows the files' rejects, in place of the errors for which they were skipped before.
fn settle_rejects(tx: &Transaction, table: ObjectId, files: &[PreparedFile]) -> Result<()> {
    let urls = Vec::from_iter(files.iter().filter_map(|file| file.url.as_deref()));
    let skipped = urls.iter().zip(tx.are_skipped(table, &urls)?).filter(|(_, is_skipped)| *is_skipped);
    let mut skipped: HashSet<&str> = skipped.map(|(url, _)| *url).collect();
    for PreparedFile { report, url, replay, .. } in files {
        let FileOutcome::Recorded(record) = &report.outcome else { continue };
        if let Some(url) = url.as_deref().filter(|url| skipped.contains(url)) {
            tx.retire_skipped_file(table, url)?;
        }
        let retention =
            replay.as_deref().map(Retention::Replay).or(url.as_deref().map(Retention::SkippedFile));
        if let Some(retention) = retention.filter(|_| !record.rejects.is_empty()) {
            tx.hold_rejects(table, record, retention)?;
            // A load may name a file twice.
            skipped.extend(url.as_deref());
        }
    }
    Ok(())
}
