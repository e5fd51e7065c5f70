//! The statements that have finished, as many of the newest as fit a budget of bytes.

mod requests;

use std::ops::RangeInclusive;

use jiff::Timestamp;
use moulin_types::Result;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use requests::RequestRun;

use crate::catalog::sql::Json;
use crate::encryption::Sealed;
use crate::{Reader, Transaction};

/// What a row and its index entries take beside the record.
const ROW_BYTES: u64 = 200;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct QueryRecord {
    pub id: Uuid,
    /// With its secrets masked.
    pub text: String,
    /// Such as `CREATE_TABLE`.
    pub query_type: String,
    pub session_id: u64,
    pub user: String,
    pub role: String,
    /// It ran with an owner's rights and not its user's, as the statements of a procedure or a task do.
    #[serde(default)]
    pub as_owner: bool,
    pub database: Option<String>,
    pub schema: Option<String>,
    pub warehouse: Option<String>,
    pub tag: String,
    pub started_at: Timestamp,
    /// `None` while it runs.
    pub ended_at: Option<Timestamp>,
    pub error: Option<(i64, String)>,
    pub rows_produced: u64,
    /// The counts in a DML statement's result, under their column names.
    pub row_counts: Vec<(String, u64)>,
    /// Spent in its warehouse's queue.
    #[serde(default)]
    pub queued_micros: u64,
    /// Spent binding and planning.
    pub planning_micros: u64,
    /// The operators of each plan that it ran, each before its inputs.
    pub steps: Vec<Vec<OperatorProfile>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct OperatorProfile {
    pub kind: String,
    /// A position in the same step.
    pub parent: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<u64>,
    pub busy_micros: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_spilled: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scan: Option<ScanProfile>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub join_type: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ScanProfile {
    pub table_id: u64,
    pub partitions_scanned: u64,
    pub partitions_total: u64,
    pub bytes_scanned: u64,
}

/// A statement must pass every part that is set.
#[derive(Clone, Debug)]
pub struct QueryFilter {
    pub ended: RangeInclusive<Timestamp>,
    pub session_id: Option<u64>,
    pub user: Option<String>,
    pub warehouse: Option<String>,
}

impl QueryFilter {
    pub const ALL: Self =
        Self { ended: Timestamp::MIN..=Timestamp::MAX, session_id: None, user: None, warehouse: None };

    /// A statement that still runs ends at the end of time.
    pub fn passes(&self, record: &QueryRecord) -> bool {
        self.ended.contains(&record.ended_at.unwrap_or(Timestamp::MAX))
            && self.session_id.is_none_or(|id| id == record.session_id)
            && self.user.as_ref().is_none_or(|user| *user == record.user)
            && (self.warehouse.is_none() || self.warehouse == record.warehouse)
    }
}

impl Reader {
    /// The newest statements before a position, with theirs.
    pub fn logged_queries(
        &self,
        filter: &QueryFilter,
        before: Option<u64>,
        limit: u64,
    ) -> Result<Vec<(u64, QueryRecord)>> {
        let QueryFilter { ended, session_id, user, warehouse } = filter;
        let before = before.unwrap_or(i64::MAX.cast_unsigned());
        self.query_rows(
            "SELECT position, record FROM query_log
             WHERE position < ?1 AND ended_at BETWEEN ?2 AND ?3 AND session_id = COALESCE(?4, session_id)
                 AND user_name = COALESCE(?5, user_name) AND (warehouse = ?6 OR ?6 IS NULL)
             ORDER BY position DESC LIMIT ?7",
            &[&before, ended.start(), ended.end(), session_id, user, warehouse, &limit],
            |row| Ok((row.get(0)?, row.get::<Json<_>>(1)?.0)),
        )
    }

    pub fn logged_query(&self, id: Uuid) -> Result<Option<QueryRecord>> {
        let sql = "SELECT record FROM query_log WHERE query_id = ?1";
        self.query_opt(sql, &[&id.to_string()], |row| Ok(row.get::<Json<_>>(0)?.0))
    }
}

impl Transaction<'_> {
    /// Adds those that are not there yet, and forgets the oldest beyond `bytes_max`.
    pub fn log_queries<'a>(
        &self,
        records: impl IntoIterator<Item = &'a QueryRecord>,
        bytes_max: u64,
    ) -> Result<()> {
        let last = "SELECT COALESCE(MAX(position), 0) FROM query_log";
        let mut position: u64 = self.query_one(last, &[], |row| row.get(0))?;
        for record in records {
            let QueryRecord { id, ended_at, session_id, user, warehouse, .. } = record;
            let json = self.sealed_json(Sealed::Query, record)?;
            position += json.len() as u64 + ROW_BYTES;
            self.send(
                "INSERT INTO query_log (position, query_id, ended_at, session_id, user_name, warehouse, record)
                 SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7 WHERE NOT EXISTS (SELECT 1 FROM query_log WHERE query_id = ?2)",
                &[&position, &id.to_string(), ended_at, session_id, user, warehouse, &json],
            )?;
        }
        self.send("DELETE FROM query_log WHERE position <= ?1", &[&position.saturating_sub(bytes_max)])
    }
}
