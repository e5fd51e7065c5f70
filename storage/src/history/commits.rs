//! The log that ties versions to times and statements.

use jiff::Timestamp;
use moulin_types::{Error, Result};
use uuid::Uuid;

use crate::{Reader, Store, Transaction};

/// A point in the past.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instant {
    pub version: u64,
    pub time: Timestamp,
}

/// The first and the last commit of one statement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Committed {
    pub first: Instant,
    pub last: Instant,
}

impl Reader {
    /// The last version that has the rows and objects that there were at `time`, or 0 if the log begins later.
    pub fn version_at(&self, time: Timestamp) -> Result<u64> {
        let sql = "SELECT version FROM commits WHERE committed_at <= ?1 LIMIT 1";
        if self.query_opt(sql, &[&time], |_| Ok(()))?.is_none() {
            return Ok(0);
        }
        self.first_commit_after(time)?.map_or_else(|| self.version(), |next| Ok(next - 1))
    }

    fn first_commit_after(&self, time: Timestamp) -> Result<Option<u64>> {
        let sql =
            "SELECT version FROM commits WHERE committed_at > ?1 ORDER BY committed_at, version LIMIT 1";
        self.query_opt(sql, &[&time], |row| row.get(0))
    }

    /// When the first logged commit from `version` on was made.
    pub(crate) fn time_of(&self, version: u64) -> Result<Option<Timestamp>> {
        let sql = "SELECT committed_at FROM commits WHERE version >= ?1 ORDER BY version LIMIT 1";
        self.query_opt(sql, &[&version], |row| row.get(0))
    }

    /// `None` if the statement changed nothing, or did so within a transaction, or too long ago.
    pub fn commits_of(&self, query_id: Uuid) -> Result<Option<Committed>> {
        let sql = "SELECT version, committed_at FROM commits WHERE query_id = ?1 ORDER BY version";
        let all = self.query_rows(sql, &[&query_id.to_string()], |row| {
            Ok(Instant { version: row.get(0)?, time: row.get(1)? })
        })?;
        Ok(all.first().zip(all.last()).map(|(&first, &last)| Committed { first, last }))
    }
}

impl Transaction<'_> {
    pub(crate) fn log_commit(&self, query_id: Option<Uuid>) -> Result<()> {
        let query_id = query_id.map(|id| id.to_string());
        let sql = "SELECT committed_at FROM commits ORDER BY version DESC LIMIT 1";
        let previous: Option<Timestamp> = self.query_opt(sql, &[], |row| row.get(0))?;
        let time = previous.map_or(self.now(), |previous| previous.max(self.now()));
        let sql = "INSERT INTO commits (version, committed_at, query_id) VALUES (?1, ?2, ?3)";
        self.send(sql, &[&self.version(), &time, &query_id])
    }
}

impl Store {
    /// Like [`Reader::version_at`], for a time that has passed, and with the same rows whenever it is asked:
    /// a commit has its time before it is on disk, so this waits for any that is on its way. It blocks.
    pub fn settled_version_at(&self, time: Timestamp) -> Result<u64> {
        if self.read(|reader| reader.first_commit_after(time))?.is_none() {
            // A change that fails costs no sync, and is answered after those before it.
            let _ = self.commit(|_| Err::<(), _>(Error::cancelled())).wait();
        }
        self.read(|reader| reader.version_at(time))
    }
}
