//! The records that loads rejected.
//!
//! They are partitions like a table's own, under the negative of its id. Each belongs to one load, and a
//! load's partitions have consecutive ids. Ids are never used again, so they also tell a replay whether the
//! rejects that it read are still there.

use std::ops::Range;

use moulin_types::Result;

use super::LoadRecord;
use crate::catalog::sql::{Json, Unsealed};
use crate::encryption::Sealed;
use crate::partition::NewPartition;
use crate::{ObjectId, Partition, Reader, Transaction};

/// The rejects that one load still has.
#[derive(Clone, Debug)]
pub struct Rejects {
    pub load: LoadRecord,
    /// The partitions' ids.
    pub partitions: Range<u64>,
    /// What [`Retention::Replay`] was given.
    pub replay: Option<String>,
}

/// What ends the keeping of a load's rejects, apart from a TRUNCATE.
#[derive(Clone, Copy, Debug)]
pub enum Retention<'a> {
    /// A replay that finds room for them. It gets these notes.
    Replay(&'a str),
    /// The next try at the file with this URL.
    SkippedFile(&'a str),
}

pub(crate) fn reject_owner(table: ObjectId) -> ObjectId {
    ObjectId(table.0.wrapping_neg())
}

impl Reader {
    /// The first `limit` of a table's loads after a mark that still have rejects, in commit order.
    pub fn rejects(&self, table: ObjectId, after_mark: u64, limit: u64) -> Result<Vec<Rejects>> {
        self.query_rows(
            "SELECT h.record, r.first_partition, r.end_partition, r.replay
             FROM load_rejects r JOIN load_history h ON h.mark = r.mark
             WHERE r.table_id = ?1 AND r.mark > ?2 ORDER BY r.mark LIMIT ?3",
            &[&table, &after_mark, &i64::try_from(limit).unwrap_or(i64::MAX)],
            |row| {
                Ok(Rejects {
                    load: row.get::<Json<_>>(0)?.0,
                    partitions: row.get(1)?..row.get(2)?,
                    replay: row.get::<Option<Unsealed>>(3)?.map(|notes| notes.0),
                })
            },
        )
    }

    /// The partitions with these ids, in order, even if they have been retired.
    pub fn reject_partitions(&self, ids: &Range<u64>) -> Result<Vec<Partition>> {
        self.partitions_where("id >= ?1 AND id < ?2 ORDER BY id", &[&ids.start, &ids.end])
    }

    /// Whether the load has exactly the rejects that it had when they were read.
    pub fn still_holds(&self, rejects: &Rejects) -> Result<bool> {
        let sql = "SELECT 1 FROM load_rejects WHERE mark = ?1 AND first_partition = ?2";
        Ok(self.query_opt(sql, &[&rejects.load.mark, &rejects.partitions.start], |_| Ok(()))?.is_some())
    }

    /// For each URL, whether the table holds the errors of a skipped file under it.
    pub fn are_skipped(&self, table: ObjectId, urls: &[&str]) -> Result<Vec<bool>> {
        let sql = "SELECT 1 FROM load_rejects WHERE table_id = ?1 AND skipped_url = ?2";
        self.have_rows(sql, &[&table], urls)
    }
}

impl Transaction<'_> {
    /// Stores one load's rejects, and gives the ids for its history entry.
    pub fn add_rejects(&self, table: ObjectId, partitions: Vec<NewPartition>) -> Result<Range<u64>> {
        let (count, mut end) = (partitions.len() as u64, 0);
        for partition in partitions {
            // Rejects have no row ids.
            end = self.add_partition(reject_owner(table), 0, partition)?.0 + 1;
        }
        Ok(end - count..end)
    }

    /// Makes the rejects of a recorded load show among its table's.
    pub fn hold_rejects(&self, table: ObjectId, load: &LoadRecord, retention: Retention) -> Result<()> {
        let (url, replay) = match retention {
            Retention::Replay(notes) => (None, Some(self.sealed_text(Sealed::Replay, notes.to_owned())?)),
            Retention::SkippedFile(url) => (Some(url), None),
        };
        self.execute(
            "INSERT INTO load_rejects (mark, table_id, first_partition, end_partition, skipped_url, replay)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6)",
            &[&load.mark, &table, &load.rejects.start, &load.rejects.end, &url, &replay],
        )
        .map(drop)
    }

    /// Leaves a load only the rejects in `left`, the others having become the rows `row_ids`. The caller
    /// has found, in this same transaction, that the load [still holds](Reader::still_holds) `before`.
    pub fn replace_rejects(
        &self,
        table: ObjectId,
        before: Rejects,
        left: Vec<NewPartition>,
        row_ids: Range<u64>,
    ) -> Result<()> {
        let Rejects { load, partitions, replay } = before;
        let mut load = self.load_record(load.mark)?.unwrap_or(load);
        self.retire_rejects(load.mark, &partitions)?;
        if !row_ids.is_empty() {
            load.replayed_row_ids.push(row_ids);
            self.update_load(&load)?;
        }
        load.rejects = self.add_rejects(table, left)?;
        match replay {
            Some(notes) if !load.rejects.is_empty() => {
                self.hold_rejects(table, &load, Retention::Replay(&notes))
            }
            _ => Ok(()),
        }
    }

    /// Retires the errors of an earlier try at a file.
    pub fn retire_skipped_file(&self, table: ObjectId, url: &str) -> Result<()> {
        let held = self.query_rows(
            "SELECT mark, first_partition, end_partition FROM load_rejects WHERE table_id = ?1 AND skipped_url = ?2",
            &[&table, &url],
            |row| Ok((row.get(0)?, row.get(1)?..row.get(2)?)),
        )?;
        held.iter().try_for_each(|(mark, partitions)| self.retire_rejects(*mark, partitions))
    }

    /// Retires every reject of a table.
    pub fn clear_rejects(&self, table: ObjectId) -> Result<()> {
        self.execute("DELETE FROM load_rejects WHERE table_id = ?1", &[&table])?;
        let sql =
            "UPDATE partitions SET removed_version = ?2 WHERE table_id = ?1 AND removed_version IS NULL";
        self.execute(sql, &[&reject_owner(table), &self.version()]).map(drop)
    }

    /// Retires the rejects of the loads from before an epoch of the table's ledger.
    pub(super) fn retire_rejects_before(&self, table: ObjectId, epoch: u64) -> Result<()> {
        let held = self.query_rows(
            "SELECT r.mark, first_partition, end_partition FROM load_rejects r JOIN load_history h ON h.mark = r.mark
             WHERE r.table_id = ?1 AND h.epoch < ?2",
            &[&table, &epoch],
            |row| Ok((row.get(0)?, row.get(1)?..row.get(2)?)),
        )?;
        held.iter().try_for_each(|(mark, partitions)| self.retire_rejects(*mark, partitions))
    }

    pub(crate) fn retire_rejects(&self, mark: u64, partitions: &Range<u64>) -> Result<()> {
        self.execute("DELETE FROM load_rejects WHERE mark = ?1", &[&mark])?;
        let sql = "UPDATE partitions SET removed_version = ?3 WHERE id >= ?1 AND id < ?2";
        self.execute(sql, &[&partitions.start, &partitions.end, &self.version()]).map(drop)
    }
}
