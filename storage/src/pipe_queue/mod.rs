//! What a pipe has yet to load, and what it need not look at again.
//!
//! All of it belongs to the pipe's name, through a [`PipeKey`] that outlives replacing the pipe, and none
//! of it to the pipe's table. Every notice of a file bumps its entry's counter, and a commit removes or
//! defers only the counter that it read, so a file that changes while it loads is looked at again.

#[cfg(test)]
mod tests;

use jiff::Timestamp;
use moulin_types::Result;
use serde::{Deserialize, Serialize};

use crate::catalog::sql::{Json, Row, ToParam, integer_cell};
use crate::cluster::Share;
use crate::encryption::Sealed;
use crate::ledger::PipeKey;
use crate::{ObjectId, Reader, Topic, Transaction};

/// Why a file is queued. Of several causes, an entry keeps the greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// An event or a listing showed it.
    Noticed,
    /// `ALTER PIPE REFRESH` asked for it, so it loads even if it is older than the pipe.
    Refreshed,
    /// A client named it, so it is also a fault if the file is not there.
    Named,
}

integer_cell!(Cause, |cause| cause as i64, |number| {
    [Cause::Noticed, Cause::Refreshed, Cause::Named].into_iter().find(|cause| *cause as i64 == number)
});

/// The two lanes load side by side, so that a backlog delays no new file. Of both, an entry keeps `Live`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    Live,
    Backfill,
}

integer_cell!(Lane, |lane| lane as i64, |number| {
    [Lane::Live, Lane::Backfill].into_iter().find(|lane| *lane as i64 == number)
});

/// The latest load of a pipe that failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastFailure {
    pub at: Timestamp,
    pub file_name: String,
    pub error: String,
    /// Its policies decide who may read the error.
    pub table: Option<ObjectId>,
}

/// Word that a file may need loading.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub key: String,
    pub cause: Cause,
    pub lane: Lane,
    /// Whether the notice also says that the file's writer is done.
    pub finished: bool,
    pub received_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub notice: Notice,
    /// `None` for a notice that is dealt with straight away and has not been queued.
    counter: Option<u64>,
    /// How often the entry has been deferred since its last notice.
    pub attempts: u32,
    /// The file's stamp when it was last deferred to see whether it stays still.
    pub observed: Option<String>,
}

impl From<Notice> for Entry {
    fn from(notice: Notice) -> Self {
        Self { notice, counter: None, attempts: 0, observed: None }
    }
}

impl Entry {
    fn from_row(row: &Row) -> Result<Self> {
        let notice = Notice {
            key: row.get(0)?,
            cause: row.get(1)?,
            lane: row.get(7)?,
            finished: row.get(2)?,
            received_at: row.get(3)?,
        };
        Ok(Self { notice, counter: row.get(4)?, attempts: row.get(5)?, observed: row.get(6)? })
    }
}

macro_rules! select_entries {
    ($rest:literal) => {
        concat!(
            "SELECT file_key, cause, finished, received_at, counter, attempts, observed, lane, due_at \
             FROM pipe_entries WHERE pipe_key = ?1 ",
            $rest
        )
    };
}

macro_rules! insert_entry {
    ($on_conflict:literal) => {
        concat!(
            "INSERT INTO pipe_entries (file_key, cause, finished, received_at, due_at, lane, \
             pipe_key, counter, attempts, observed) VALUES [(#, #, #, #, #, #, ?1, ?2, ?3, ?4)] \
             ON CONFLICT (pipe_key, file_key) ",
            $on_conflict
        )
    };
}

impl Share {
    pub fn includes_file(&self, pipe: PipeKey, key: &str) -> bool {
        self.is_whole() || self.includes(format!("file {} {key}", pipe.0))
    }
}

impl Reader {
    /// `None` once the pipe has been replaced or forgotten.
    pub fn pipe_key(&self, pipe: ObjectId) -> Result<Option<PipeKey>> {
        let sql = "SELECT pipe_key FROM pipe_queues WHERE pipe_id = ?1";
        self.query_opt(sql, &[&pipe], |row| row.get(0).map(PipeKey))
    }

    pub fn remembers_pipe(&self, pipe: PipeKey) -> Result<bool> {
        Ok(self.query_opt("SELECT 1 FROM pipe_queues WHERE pipe_key = ?1", &[&pipe.0], |_| Ok(()))?.is_some())
    }

    /// The keys of dropped pipes that [`Transaction::forget_pipe`] has not cleared away yet. A pipe that went
    /// with its schema keeps its memory for as long as that is kept, so UNDROP loads nothing again.
    pub fn dropped_pipes(&self) -> Result<Vec<PipeKey>> {
        let sql = "SELECT pipe_key FROM pipe_queues LEFT JOIN objects AS pipe ON pipe.id = pipe_id \
                   WHERE pipe.id IS NULL OR (pipe.removed_version IS NOT NULL AND NOT EXISTS \
                   (SELECT 1 FROM objects WHERE id = pipe.parent_id AND removed_version = pipe.removed_version))";
        self.query_rows(sql, &[], |row| row.get(0).map(PipeKey))
    }

    /// The entries whose turn has come, those that have waited longest first.
    pub fn due_entries(&self, pipe: PipeKey, lane: Lane, now: Timestamp, limit: u32) -> Result<Vec<Entry>> {
        // An entry that was never deferred is due even if the clock has been set back.
        let sql =
            select_entries!("AND lane = ?4 AND (due_at <= ?2 OR attempts = 0) ORDER BY due_at LIMIT ?3");
        self.query_rows(sql, &[&pipe.0, &now, &limit, &lane], Entry::from_row)
    }

    /// The first entries of those in a node's share, due or not, each with when it is due.
    pub fn share_of_entries(
        &self,
        share: &Share,
        pipe: PipeKey,
        lane: Lane,
        limit: u32,
    ) -> Result<Vec<(Entry, Timestamp)>> {
        let sql = select_entries!("AND lane = ?2 ORDER BY due_at");
        self.query_some(sql, &[&pipe.0, &lane], limit.into(), |row| {
            let entry = Entry::from_row(row)?;
            share.includes_file(pipe, &entry.notice.key).then(|| Ok((entry, row.get(8)?))).transpose()
        })
    }

    /// One answer for each key.
    pub fn entries(&self, pipe: PipeKey, keys: &[&str]) -> Result<Vec<Option<Entry>>> {
        self.look_up(select_entries!("AND file_key = ?2"), &[&pipe.0], keys, Entry::from_row)
    }

    pub fn next_due(&self, pipe: PipeKey, lane: Lane) -> Result<Option<Timestamp>> {
        let sql = "SELECT MIN(due_at) FROM pipe_entries WHERE pipe_key = ?1 AND lane = ?2";
        self.query_one(sql, &[&pipe.0, &lane], |row| row.get(0))
    }

    pub fn queue_length(&self, pipe: PipeKey, lane: Lane) -> Result<u64> {
        let sql = "SELECT COUNT(*) FROM pipe_entries WHERE pipe_key = ?1 AND lane = ?2";
        self.query_one(sql, &[&pipe.0, &lane], |row| row.get(0))
    }

    pub fn oldest_entry(&self, pipe: PipeKey) -> Result<Option<Entry>> {
        self.query_opt(select_entries!("ORDER BY received_at, file_key LIMIT 1"), &[&pipe.0], Entry::from_row)
    }

    /// One answer for each stamp.
    pub fn in_baseline(&self, pipe: PipeKey, stamps: &[String]) -> Result<Vec<bool>> {
        let sql = "SELECT 1 FROM pipe_baseline WHERE pipe_key = ?1 AND stamp = ?2";
        self.have_rows(sql, &[&pipe.0], stamps)
    }

    /// `None` once the baseline is whole.
    pub fn baseline_cutoff(&self, pipe: PipeKey) -> Result<Option<Timestamp>> {
        let sql = "SELECT baseline_cutoff FROM pipe_queues WHERE pipe_key = ?1";
        Ok(self.query_opt(sql, &[&pipe.0], |row| row.get(0))?.flatten())
    }

    pub fn last_failure(&self, pipe: PipeKey) -> Result<Option<LastFailure>> {
        let sql = "SELECT last_failure FROM pipe_queues WHERE pipe_key = ?1 AND last_failure IS NOT NULL";
        self.query_opt(sql, &[&pipe.0], |row| Ok(row.get::<Json<_>>(0)?.0))
    }

    /// For each URL, the stamp of the version that the pipe has last dealt with.
    pub fn seen_stamps(&self, pipe: PipeKey, urls: &[String]) -> Result<Vec<Option<String>>> {
        let sql = "SELECT stamp FROM pipe_seen WHERE pipe_key = ?1 AND url = ?2";
        self.look_up(sql, &[&pipe.0], urls, |row| row.get(0))
    }
}

impl Transaction<'_> {
    /// Gives a new pipe its key: that of the pipe that it replaces, or one that was never used.
    pub fn assign_pipe_key(&self, pipe: ObjectId, replaced: Option<ObjectId>) -> Result<PipeKey> {
        let inherited = replaced.map(|replaced| self.pipe_key(replaced)).transpose()?.flatten();
        let key = inherited.unwrap_or(PipeKey(pipe.0.cast_signed()));
        self.send(
            "INSERT INTO pipe_queues (pipe_key, pipe_id) VALUES (?1, ?2) \
             ON CONFLICT (pipe_key) DO UPDATE SET pipe_id = excluded.pipe_id",
            &[&key.0, &pipe],
        )?;
        Ok(key)
    }

    pub fn forget_pipe(&self, pipe: PipeKey) -> Result<()> {
        for sql in [
            "DELETE FROM pipe_entries WHERE pipe_key = ?1",
            "DELETE FROM pipe_baseline WHERE pipe_key = ?1",
            "DELETE FROM pipe_seen WHERE pipe_key = ?1",
            "DELETE FROM pipe_queues WHERE pipe_key = ?1",
        ] {
            self.send(sql, &[&pipe.0])?;
        }
        self.forget_positions(pipe)?;
        self.forget_pipe_loads(pipe)
    }

    /// Queues each file, or bumps its entry and makes it due at once.
    pub fn enqueue(&self, pipe: PipeKey, notices: &[Notice]) -> Result<()> {
        let sql = insert_entry!(
            "DO UPDATE SET counter = pipe_entries.counter + 1, finished = excluded.finished, \
             cause = CASE WHEN excluded.cause > pipe_entries.cause \
                 THEN excluded.cause ELSE pipe_entries.cause END, \
             lane = CASE WHEN excluded.lane < pipe_entries.lane THEN excluded.lane ELSE pipe_entries.lane END, \
             due_at = CASE WHEN pipe_entries.attempts = 0 THEN pipe_entries.due_at ELSE excluded.due_at END, \
             attempts = 0, observed = NULL"
        );
        self.note(Topic::Queue(pipe));
        self.insert_entries(sql, pipe, notices.iter().map(|notice| (notice, &notice.received_at)), 0, None)
    }

    /// Removes the entry, unless there has been another notice since it was read.
    pub fn dequeue(&self, pipe: PipeKey, entry: &Entry) -> Result<()> {
        let Some(counter) = entry.counter else { return Ok(()) };
        let sql = "DELETE FROM pipe_entries WHERE pipe_key = ?1 AND file_key = ?2 AND counter = ?3";
        self.send(sql, &[&pipe.0, &entry.notice.key, &counter])
    }

    /// Leaves the entry in the queue as it is, or puts it there.
    pub fn keep(&self, pipe: PipeKey, entry: &Entry) -> Result<()> {
        let notices = [(&entry.notice, &entry.notice.received_at)];
        self.insert_entries(insert_entry!("DO NOTHING"), pipe, notices, 0, None)
    }

    /// Keeps the entry for later, unless there has been another notice since it was read.
    pub fn defer(
        &self,
        pipe: PipeKey,
        entry: &Entry,
        until: Timestamp,
        observed: Option<&str>,
    ) -> Result<()> {
        let attempts = entry.attempts.saturating_add(1);
        let Some(counter) = entry.counter else {
            let notices = [(&entry.notice, &until)];
            return self.insert_entries(insert_entry!("DO NOTHING"), pipe, notices, attempts, observed);
        };
        self.send(
            "UPDATE pipe_entries SET due_at = ?4, attempts = ?5, observed = ?6 \
             WHERE pipe_key = ?1 AND file_key = ?2 AND counter = ?3",
            &[&pipe.0, &entry.notice.key, &counter, &until, &attempts, &observed],
        )
    }

    pub fn add_to_baseline(&self, pipe: PipeKey, stamps: &[String]) -> Result<()> {
        let sql = "INSERT INTO pipe_baseline (stamp, pipe_key) VALUES [(#, ?1)] ON CONFLICT DO NOTHING";
        self.send_rows(sql, &[&pipe.0], &Vec::from_iter(stamps.iter().map(|stamp| [stamp as _])))
    }

    pub fn set_baseline_cutoff(&self, pipe: PipeKey, cutoff: Option<Timestamp>) -> Result<()> {
        let sql = "UPDATE pipe_queues SET baseline_cutoff = ?2 WHERE pipe_key = ?1";
        self.send(sql, &[&pipe.0, &cutoff])
    }

    pub fn set_last_failure(&self, pipe: PipeKey, failure: &LastFailure) -> Result<()> {
        let sql = "UPDATE pipe_queues SET last_failure = ?2 WHERE pipe_key = ?1";
        self.send(sql, &[&pipe.0, &self.sealed_json(Sealed::PipeFailure, failure)?])
    }

    /// Each is a URL and a stamp.
    pub fn mark_seen(&self, pipe: PipeKey, files: &[(&str, String)]) -> Result<()> {
        let sql = "INSERT INTO pipe_seen (url, stamp, pipe_key) VALUES [(#, #, ?1)] \
                   ON CONFLICT (pipe_key, url) DO UPDATE SET stamp = excluded.stamp";
        self.send_rows(
            sql,
            &[&pipe.0],
            &Vec::from_iter(files.iter().map(|(url, stamp)| [url as _, stamp as _])),
        )
    }

    /// Each notice comes with when it is due.
    fn insert_entries<'a>(
        &self,
        sql: &str,
        pipe: PipeKey,
        notices: impl IntoIterator<Item = (&'a Notice, &'a Timestamp)>,
        attempts: u32,
        observed: Option<&str>,
    ) -> Result<()> {
        // An entry that is removed and made again must not repeat a counter that the other lane has read.
        let counter = self.version() << 20;
        let rows = notices.into_iter().map(|(notice, due_at)| -> [&dyn ToParam; _] {
            [&notice.key, &notice.cause, &notice.finished, &notice.received_at, due_at, &notice.lane]
        });
        self.send_rows(sql, &[&pipe.0, &counter, &attempts, &observed], &Vec::from_iter(rows))
    }
}
