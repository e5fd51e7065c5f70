//! Load history: one entry for each attempt on a file, committed with the rows that it loaded.

use std::ops::Range;

use jiff::{SignedDuration, Timestamp};
use moulin_types::{ObjectName, Result};
use serde::{Deserialize, Serialize};

use super::{PipeKey, Withdrawn};
use crate::catalog::sql::{Json, ToParam};
use crate::encryption::Sealed;
use crate::tally::Event;
use crate::{ObjectId, Reader, Transaction};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum LoadStatus {
    #[default]
    Loaded,
    PartiallyLoaded,
    LoadFailed,
}

impl LoadStatus {
    /// The spelling in COPY's result and in the REST reports.
    pub fn code(self) -> &'static str {
        match self {
            Self::Loaded => "LOADED",
            Self::PartiallyLoaded => "PARTIALLY_LOADED",
            Self::LoadFailed => "LOAD_FAILED",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PipeRef {
    pub key: PipeKey,
    /// Fully qualified.
    pub name: ObjectName,
}

/// A file's first error in file order. Positions count from 1; a fault of the whole file has none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FirstError {
    pub message: String,
    pub line: Option<u64>,
    pub character: Option<u64>,
    /// As `"T"["COL":4]`.
    pub column: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoadRecord {
    /// Orders the entries by commit, and is assigned there.
    pub mark: u64,
    /// Assigned at commit.
    pub loaded_at: Timestamp,
    pub pipe: Option<PipeRef>,
    /// Of the COPY statement.
    pub query_id: Option<String>,
    pub received_at: Option<Timestamp>,
    /// Empty for records that came in no file, and at the root of a table's or a user's stage.
    pub stage_location: String,
    /// Tells those two apart.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_at_own_root: bool,
    /// The file's path below `stage_location`, or the name of the records' source.
    pub file_name: String,
    pub file_bytes: u64,
    pub status: LoadStatus,
    pub rows_parsed: u64,
    pub rows_loaded: u64,
    pub errors_seen: u64,
    pub error_limit: u64,
    pub first_error: Option<FirstError>,
    /// The ids of the rows that this load added.
    pub row_ids: Range<u64>,
    /// The ids of the rows that each replay has added since.
    pub replayed_row_ids: Vec<Range<u64>>,
    /// The ids of the partitions that hold its rejects as they were at its commit.
    pub rejects: Range<u64>,
    /// The mark of the same file's load before this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous: Option<u64>,
    /// The URL that the file has now, if it has been renamed since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub renamed_to: Option<String>,
    /// Why its rows and rejects were taken back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub withdrawn: Option<Withdrawn>,
}

impl LoadRecord {
    pub fn is_of_file(&self) -> bool {
        self.is_at_own_root || !self.stage_location.is_empty()
    }
}

/// What pipes loaded in one interval.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PipeUsage {
    /// The interval's number, from 0.
    pub interval: u64,
    pub bytes: u64,
    pub files: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum HistoryOf {
    /// Every load into a table since it was last truncated.
    Table(ObjectId),
    /// Every load by a pipe, whatever has become of its table.
    Pipe(PipeKey),
}

#[derive(Clone, Debug)]
pub struct HistoryFilter {
    pub of: HistoryOf,
    pub loaded_at: Range<Timestamp>,
    /// Only entries with a greater mark; 0 admits all.
    pub after_mark: u64,
    pub limit: u64,
}

impl Reader {
    /// The oldest entries that pass the filter, in commit order.
    pub fn load_history(&self, filter: &HistoryFilter) -> Result<Vec<LoadRecord>> {
        self.history_where(filter, "TRUE")
    }

    /// The same, of the entries that have errors.
    pub fn loads_with_errors(&self, filter: &HistoryFilter) -> Result<Vec<LoadRecord>> {
        self.history_where(filter, "errors_seen > 0")
    }

    /// The same, of the entries that COPY statements made.
    pub fn loads_by_copy(&self, filter: &HistoryFilter) -> Result<Vec<LoadRecord>> {
        self.history_where(filter, "query_id IS NOT NULL")
    }

    fn history_where(&self, filter: &HistoryFilter, condition: &str) -> Result<Vec<LoadRecord>> {
        let (owner, id) = match filter.of {
            HistoryOf::Table(table) => (
                "table_id = ?1 AND epoch = COALESCE((SELECT epoch FROM load_epoch WHERE table_id = ?1), 0)",
                table.0.cast_signed(),
            ),
            HistoryOf::Pipe(pipe) => ("pipe_key = ?1", pipe.0),
        };
        let bounded = |count: u64| i64::try_from(count).unwrap_or(i64::MAX);
        self.query_rows(
            &format!(
                "SELECT record FROM load_history
                 WHERE {owner} AND {condition} AND loaded_at >= ?2 AND loaded_at < ?3 AND mark > ?4
                 ORDER BY mark LIMIT ?5"
            ),
            &[
                &id,
                &filter.loaded_at.start,
                &filter.loaded_at.end,
                &bounded(filter.after_mark),
                &bounded(filter.limit),
            ],
            |row| Ok(row.get::<Json<_>>(0)?.0),
        )
    }

    /// The loads of one COPY statement into a table, in the order of their files.
    pub fn loads_of_query(&self, table: ObjectId, query_id: &str) -> Result<Vec<LoadRecord>> {
        let sql = "SELECT record FROM load_history WHERE query_id = ?2 AND table_id = ?1 ORDER BY mark";
        self.query_rows(sql, &[&table, &query_id], |row| Ok(row.get::<Json<_>>(0)?.0))
    }

    /// What one pipe, or all, loaded in each interval of a time range in which anything was.
    pub fn pipe_usage(
        &self,
        pipe: Option<PipeKey>,
        range: &Range<Timestamp>,
        interval: SignedDuration,
    ) -> Result<Vec<PipeUsage>> {
        let keys = pipe.map_or([i64::MIN, i64::MAX], |pipe| [pipe.0; 2]);
        self.query_rows(
            "SELECT (loaded_at - ?1) / ?3, SUM(bytes_loaded), SUM(files_loaded) FROM load_history
             WHERE pipe_key BETWEEN ?4 AND ?5 AND loaded_at >= ?1 AND loaded_at < ?2 GROUP BY 1 ORDER BY 1",
            &[&range.start, &range.end, &(interval.as_nanos() as i64), &keys[0], &keys[1]],
            |row| Ok(PipeUsage { interval: row.get(0)?, bytes: row.get(1)?, files: row.get(2)? }),
        )
    }

    /// The mark of the latest entry, or 0.
    pub fn last_mark(&self) -> Result<u64> {
        self.query_one("SELECT COALESCE(MAX(mark), 0) FROM load_history", &[], |row| row.get(0))
    }

    pub fn load_record(&self, mark: u64) -> Result<Option<LoadRecord>> {
        let sql = "SELECT record FROM load_history WHERE mark = ?1";
        self.query_opt(sql, &[&mark], |row| Ok(row.get::<Json<_>>(0)?.0))
    }

    pub fn table_of_load(&self, mark: u64) -> Result<ObjectId> {
        self.query_one("SELECT table_id FROM load_history WHERE mark = ?1", &[&mark], |row| row.get(0))
    }

    /// When the pipe last loaded anything, if that is among its latest thousand loads.
    pub fn last_pipe_success(&self, pipe: PipeKey) -> Result<Option<Timestamp>> {
        let sql = "SELECT loaded_at FROM load_history \
                   WHERE pipe_key = ?1 AND (bytes_loaded > 0 OR files_loaded > 0) AND mark > COALESCE( \
                     (SELECT mark FROM load_history WHERE pipe_key = ?1 ORDER BY mark DESC LIMIT 1 OFFSET 1000), -1) \
                   ORDER BY mark DESC LIMIT 1";
        self.query_opt(sql, &[&pipe.0], |row| row.get(0))
    }

    pub fn last_pipe_load(&self, pipe: PipeKey) -> Result<Option<LoadRecord>> {
        let sql = "SELECT record FROM load_history WHERE pipe_key = ?1 ORDER BY mark DESC LIMIT 1";
        self.query_opt(sql, &[&pipe.0], |row| Ok(row.get::<Json<_>>(0)?.0))
    }
}

impl Transaction<'_> {
    /// Stores what has become of a recorded load.
    pub fn update_load(&self, load: &LoadRecord) -> Result<()> {
        self.send(
            "UPDATE load_history SET record = ?2 WHERE mark = ?1",
            &[&load.mark, &self.sealed_json(Sealed::Load, load)?],
        )
    }

    /// Adds entries to a table's history, giving each its mark and time.
    pub fn record_loads<'a>(
        &self,
        table: ObjectId,
        records: impl IntoIterator<Item = &'a mut LoadRecord>,
    ) -> Result<()> {
        let mut entries = Vec::new();
        for (record, mark) in records.into_iter().zip(self.last_mark()? + 1..) {
            record.mark = mark;
            record.loaded_at = self.now();
            let pipe = record.pipe.as_ref().map(|pipe| pipe.key.0);
            let is_loaded = record.status != LoadStatus::LoadFailed;
            let bytes = if is_loaded { record.file_bytes } else { 0 };
            let is_file = is_loaded && record.is_of_file();
            self.note_event(Event::of_load(table, record, bytes, is_file));
            entries.push((&*record, pipe, bytes, is_file, self.sealed_json(Sealed::Load, record)?));
        }
        let rows = entries.iter().map(|(record, pipe, bytes, is_file, stored)| -> [&dyn ToParam; _] {
            [&record.mark, pipe, &record.query_id, bytes, is_file, &record.errors_seen, stored]
        });
        self.send_rows(
            "INSERT INTO load_history
             (mark, pipe_key, query_id, bytes_loaded, files_loaded, errors_seen, record, table_id, epoch, loaded_at)
             VALUES [(#, #, #, #, #, #, #, ?1, ?2, ?3)]",
            &[&table, &self.ledger_epoch(table)?, &self.now()],
            &Vec::from_iter(rows),
        )
    }
}
