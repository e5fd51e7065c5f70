//! A load whose partitions are on disk, and the step that makes it count.

use moulin_storage::ledger::{LoadRecord, LoadStatus};
use moulin_storage::partition::NewPartition;
use moulin_storage::{ObjectId, Transaction};
use moulin_types::{Error, Result};

use super::attempt::HeadUpdate;
use super::{Applied, FileOutcome, FileReport};

/// Partitions that hold the rows of these files and no others, file after file.
pub(super) struct Segment {
    pub partitions: Vec<NewPartition>,
    pub files: Vec<usize>,
}

pub(super) struct PreparedFile {
    pub report: FileReport,
    pub heads: Option<Box<HeadUpdate>>,
}

/// Dropping it deletes its partitions and leaves no trace.
pub struct PreparedLoad {
    pub(super) table: ObjectId,
    /// The ledger's epoch, if any of its heads had a say in what was read.
    pub(super) epoch: Option<u64>,
    pub(super) force: bool,
    pub(super) files: Vec<PreparedFile>,
    pub(super) segments: Vec<Segment>,
}

impl PreparedFile {
    fn is_loaded(&self) -> bool {
        matches!(&self.report.outcome, FileOutcome::Recorded(record) if record.status != LoadStatus::LoadFailed)
    }

    fn record(&mut self) -> Option<&mut LoadRecord> {
        match &mut self.report.outcome {
            FileOutcome::Recorded(record) => Some(record),
            _ => None,
        }
    }
}

impl PreparedLoad {
    /// Adds the rows, the heads and the history to the transaction. Fails if the table has gone.
    pub fn apply(self, tx: &Transaction) -> Result<Applied> {
        let Self { table, epoch, force, mut files, segments } = self;
        if let Some(epoch) = epoch
            && tx.ledger_epoch(table)? != epoch
        {
            return Ok(Applied::Stale);
        }
        // Every head is compared before any is set. A file without rows gives way to a rival quietly.
        for file in &mut files {
            if let Some(heads) = &file.heads
                && !force
                && !heads.claim.holds(tx)?
            {
                if file.is_loaded() {
                    return Ok(Applied::Stale);
                }
                file.heads = None;
            }
        }
        // Two names of one file share a head, which must end up saying what was loaded.
        let (loaded, others): (Vec<_>, Vec<_>) = files.iter().partition(|file| file.is_loaded());
        for heads in others.into_iter().chain(loaded).filter_map(|file| file.heads.as_ref()) {
            heads.claim.set(tx, &heads.state, heads.in_table)?;
        }

        // Even a load without rows must not leave heads behind for a table that has been dropped.
        tx.append(table, Vec::new())?;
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
        tx.record_loads(table, files.iter_mut().filter_map(PreparedFile::record))?;
        Ok(Applied::Done(files.into_iter().map(|file| file.report).collect()))
    }
}
