//! Which statement has carried out a request that a client may send again, to any node or after a restart.

use jiff::SignedDuration;
use moulin_types::{Error, Result};
use uuid::Uuid;

use crate::{Reader, Transaction};

const KEPT: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Copy, Debug)]
pub struct RequestRun {
    pub query_id: Uuid,
    pub is_retry: bool,
    /// Otherwise any part of its effects may be missing.
    pub is_finished: bool,
}

impl Reader {
    pub fn request_run(&self, key: &str) -> Result<Option<RequestRun>> {
        let sql = "SELECT query_id, is_retry, is_finished FROM request_runs WHERE request_key = ?1";
        self.query_opt(sql, &[&key], |row| {
            let query_id = row.get::<String>(0)?.parse().map_err(Error::internal)?;
            Ok(RequestRun { query_id, is_retry: row.get(1)?, is_finished: row.get(2)? })
        })
    }
}

impl Transaction<'_> {
    /// Also forgets the runs that are a day old.
    pub fn set_request_run(&self, key: &str, run: RequestRun) -> Result<()> {
        self.send("DELETE FROM request_runs WHERE noted_at < ?1", &[&(self.now() - KEPT)])?;
        self.send(
            "INSERT INTO request_runs (request_key, query_id, is_retry, is_finished, noted_at)
             VALUES (?1, ?2, ?3, ?4, ?5)
             ON CONFLICT (request_key) DO UPDATE SET query_id = ?2, is_retry = ?3, is_finished = ?4, noted_at = ?5",
            &[&key, &run.query_id.to_string(), &run.is_retry, &run.is_finished, &self.now()],
        )
    }
}
