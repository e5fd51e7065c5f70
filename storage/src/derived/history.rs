//! The record of each refresh, whether it succeeded or not.

use std::ops::RangeInclusive;

use jiff::{SignedDuration, Timestamp};
use moulin_types::{Error, ObjectName, Result};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::catalog::sql::{Json, Params};
use crate::encryption::Sealed;
use crate::{ObjectId, Reader, Transaction};

const KEPT_FOR: SignedDuration = SignedDuration::from_hours(7 * 24);
const KEPT_PER_TABLE: u64 = 10_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Refresh {
    pub table: ObjectId,
    pub is_of_view: bool,
    /// In full, as it was then.
    pub name: ObjectName,
    pub role: String,
    pub warehouse: Option<String>,
    pub trigger: RefreshTrigger,
    pub target_lag_seconds: Option<u64>,
    pub query_id: Option<Uuid>,
    pub data_time: Timestamp,
    /// When the oldest of the changes that it was to take in had been made.
    pub behind_since: Option<Timestamp>,
    pub started_at: Timestamp,
    /// `None` while it runs.
    pub end: Option<(Timestamp, RefreshEnd)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RefreshTrigger {
    Scheduled,
    Manual,
    Creation,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum RefreshEnd {
    Succeeded { action: String, reinit_reason: Option<String>, inserted: u64, deleted: u64 },
    Failed(Error),
    UpstreamFailed(Error),
}

impl Refresh {
    pub fn error(&self) -> Option<&Error> {
        match &self.end {
            Some((_, RefreshEnd::Failed(error) | RefreshEnd::UpstreamFailed(error))) => Some(error),
            _ => None,
        }
    }

    pub fn ended_at(&self) -> Option<Timestamp> {
        self.end.as_ref().map(|(time, _)| *time)
    }
}

impl Reader {
    pub fn last_refresh(&self, table: ObjectId) -> Result<Option<Refresh>> {
        let sql = "SELECT record FROM refreshes WHERE table_id = ?1 ORDER BY serial DESC LIMIT 1";
        self.query_opt(sql, &[&table], |row| Ok(row.get::<Json<_>>(0)?.0))
    }

    /// Those of one table or of all, by their data's time and latest first. The limit counts only what is `shown`.
    pub fn refreshes(
        &self,
        table: Option<ObjectId>,
        times: &RangeInclusive<Timestamp>,
        limit: u64,
        mut shown: impl FnMut(&Refresh) -> Result<bool>,
    ) -> Result<Vec<Refresh>> {
        let (start, end) = ((*times.start()).max(Timestamp::now() - KEPT_FOR), times.end());
        let (clauses, params): (_, Params) = match &table {
            Some(table) => ("AND table_id = ?3 ORDER BY serial DESC", &[&start, end, table]),
            None => ("ORDER BY data_time DESC, table_id DESC", &[&start, end]),
        };
        let sql = format!("SELECT record FROM refreshes WHERE data_time >= ?1 AND data_time <= ?2 {clauses}");
        self.query_some(&sql, params, limit, |row| {
            let Json(refresh) = row.get(0)?;
            Ok(shown(&refresh)?.then_some(refresh))
        })
    }
}

impl Transaction<'_> {
    /// Also forgets those that are too old or too many.
    pub fn record_refresh(&self, refresh: &Refresh) -> Result<()> {
        let sql = "SELECT serial FROM refreshes WHERE table_id = ?1 ORDER BY serial DESC LIMIT 1";
        let serial = self.query_opt(sql, &[&refresh.table], |row| row.get::<u64>(0))?.unwrap_or(0) + 1;
        self.send(
            "INSERT INTO refreshes (table_id, serial, data_time, record) VALUES (?1, ?2, ?3, ?4)",
            &[&refresh.table, &serial, &refresh.data_time, &self.sealed_json(Sealed::Refresh, refresh)?],
        )?;
        let sql = "DELETE FROM refreshes WHERE table_id = ?1 AND serial <= ?2";
        self.send(sql, &[&refresh.table, &serial.saturating_sub(KEPT_PER_TABLE)])?;
        self.send("DELETE FROM refreshes WHERE data_time < ?1", &[&(self.now() - KEPT_FOR)])
    }
}
