//! Error notifications on their way out. One is written with the failure that it tells of, and removed
//! only after its integration has accepted it. It outlives its pipe.

use jiff::Timestamp;
use moulin_types::Result;

use crate::ledger::PipeKey;
use crate::{Reader, Transaction};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Letter {
    pub id: String,
    pub body: String,
    /// How often sending it has failed.
    pub attempts: u32,
}

impl Reader {
    /// Each integration that has letters waiting, and when the first is due.
    pub fn outbox_turns(&self) -> Result<Vec<(String, Timestamp)>> {
        let sql = "SELECT integration, MIN(due_at) FROM pipe_outbox GROUP BY integration";
        self.query_rows(sql, &[], |row| Ok((row.get(0)?, row.get(1)?)))
    }

    pub fn due_letters(&self, integration: &str, now: Timestamp, limit: u32) -> Result<Vec<Letter>> {
        let sql = "SELECT id, body, attempts FROM pipe_outbox WHERE integration = ?1 AND due_at <= ?2 \
                   ORDER BY due_at LIMIT ?3";
        self.query_rows(sql, &[&integration, &now, &limit], |row| {
            Ok(Letter { id: row.get(0)?, body: row.get(1)?, attempts: row.get(2)? })
        })
    }

    /// How many of the pipe's letters are waiting, and why, if one has failed.
    pub fn unsent_letters(&self, pipe: PipeKey) -> Result<(u64, Option<String>)> {
        let sql = "SELECT COUNT(*), MAX(last_error) FROM pipe_outbox WHERE pipe_key = ?1";
        self.query_one(sql, &[&pipe.0], |row| Ok((row.get(0)?, row.get(1)?)))
    }
}

impl Transaction<'_> {
    pub fn post_letter(&self, pipe: PipeKey, integration: &str, letter: &Letter) -> Result<()> {
        let sql = "INSERT INTO pipe_outbox (id, pipe_key, integration, body, due_at, attempts) \
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6)";
        self.execute(sql, &[&letter.id, &pipe.0, &integration, &letter.body, &self.now(), &letter.attempts])
            .map(drop)
    }

    pub fn remove_letter(&self, id: &str) -> Result<()> {
        self.execute("DELETE FROM pipe_outbox WHERE id = ?1", &[&id]).map(drop)
    }

    pub fn defer_letter(&self, id: &str, until: Timestamp, error: &str) -> Result<()> {
        let sql =
            "UPDATE pipe_outbox SET due_at = ?2, attempts = attempts + 1, last_error = ?3 WHERE id = ?1";
        self.execute(sql, &[&id, &until, &error]).map(drop)
    }
}
