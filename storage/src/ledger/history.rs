//! Load history: one entry for each attempt on a file, committed with the rows that it loaded.

use std::ops::Range;

use jiff::Timestamp;
use moulin_types::{ObjectName, Result};
use serde::{Deserialize, Serialize};

use super::PipeKey;
use crate::catalog::sql::{Json, to_json};
use crate::{ObjectId, Reader, Transaction};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LoadStatus {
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoadRecord {
    /// Orders the entries by commit, and is assigned there.
    pub mark: u64,
    /// Assigned at commit.
    pub loaded_at: Timestamp,
    pub pipe: Option<PipeRef>,
    pub received_at: Option<Timestamp>,
    pub stage_location: String,
    /// The file's path below `stage_location`.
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
                 WHERE {owner} AND loaded_at >= ?2 AND loaded_at < ?3 AND mark > ?4 ORDER BY mark LIMIT ?5"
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

    pub fn last_pipe_load(&self, pipe: PipeKey) -> Result<Option<LoadRecord>> {
        let sql = "SELECT record FROM load_history WHERE pipe_key = ?1 ORDER BY mark DESC LIMIT 1";
        self.query_opt(sql, &[&pipe.0], |row| Ok(row.get::<Json<_>>(0)?.0))
    }
}

impl Transaction<'_> {
    /// Adds entries to a table's history, giving each its mark and time.
    pub fn record_loads<'a>(
        &self,
        table: ObjectId,
        records: impl IntoIterator<Item = &'a mut LoadRecord>,
    ) -> Result<()> {
        let epoch = self.ledger_epoch(table)?;
        let last_mark: u64 =
            self.query_one("SELECT COALESCE(MAX(mark), 0) FROM load_history", &[], |row| row.get(0))?;
        for (record, mark) in records.into_iter().zip(last_mark + 1..) {
            record.mark = mark;
            record.loaded_at = self.now();
            let pipe = record.pipe.as_ref().map(|pipe| pipe.key.0);
            self.execute(
                "INSERT INTO load_history (mark, table_id, epoch, pipe_key, loaded_at, record)
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6)",
                &[&record.mark, &table, &epoch, &pipe, &record.loaded_at, &to_json(record)?],
            )?;
        }
        Ok(())
    }
}
