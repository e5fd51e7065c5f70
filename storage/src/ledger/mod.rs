//! The load ledger: which bytes of which files a table holds, and the history of its loads.
//!
//! A table has one ledger, shared by COPY and every pipe. It never expires; only TRUNCATE empties it.
//! A pipe keeps heads of its own beside the table's, which outlive whatever happens to the table.
//!
//! A load reads a file's heads, then the file, and commits its rows in the transaction that finds those
//! heads unmoved. Of two loads that race for a file, one therefore commits and the other starts again.

mod history;
mod latest;
mod rejects;
#[cfg(test)]
mod tests;
mod uncommitted;
mod withdrawal;

use std::borrow::Cow;
use std::collections::BTreeMap;

use moulin_types::Result;
use serde::{Deserialize, Serialize};

pub use history::{FirstError, HistoryFilter, HistoryOf, LoadRecord, LoadStatus, PipeRef, PipeUsage};
pub(crate) use rejects::reject_owner;
pub use rejects::{Rejects, Retention};
pub use uncommitted::{LedgerPoint, UncommittedHeads};
pub use withdrawal::{Withdrawal, Withdrawn};

use crate::catalog::sql::{Json, to_json};
use crate::{ObjectId, Reader, Transaction};

/// Names a pipe across CREATE OR REPLACE.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PipeKey(pub i64);

/// Whose memory a head belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    Table(ObjectId),
    Pipe(PipeKey),
}

/// A head's name. A file is known by where it is and, so that it can be renamed, by what it is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FileKey {
    Url(String),
    Identity(String),
}

/// The first `bytes` bytes of a file as stored, compressed or not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Content {
    pub bytes: u64,
    pub hash: u128,
}

/// The part of a file that has been loaded, and where its decoded text ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Consumed {
    pub content: Content,
    pub text_bytes: u64,
    pub lines: u64,
    pub records: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub content: Content,
    /// A hash of the table, format and options. Under others, the same content may load.
    pub recipe: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileState {
    /// The file's metadata when it was last read. While that stays the same, it need not be read again.
    pub stamp: Option<String>,
    pub loaded: Option<Consumed>,
    /// The history's mark of the load that got as far as `loaded`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_load: Option<u64>,
    /// The version that last failed to load. Only pipes remember it, since COPY always tries again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed: Option<Failure>,
    /// The history's mark of the file's latest load that had errors.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flawed_load: Option<u64>,
    /// The version that another system has loaded. It was never read, so its content is unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub marked: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Head {
    /// Counts from 1 within an epoch of the table's ledger.
    pub generation: u64,
    pub state: FileState,
}

/// Heads of one file, and the state that they get.
pub struct HeadMove<'a> {
    pub heads: Vec<(Scope, &'a FileKey)>,
    pub state: Cow<'a, FileState>,
}

impl Scope {
    fn columns(self) -> (&'static str, i64) {
        match self {
            Self::Table(table) => ("table", table.0.cast_signed()),
            Self::Pipe(pipe) => ("pipe", pipe.0),
        }
    }
}

impl FileKey {
    fn column(&self) -> String {
        match self {
            Self::Url(url) => ["u:", url].concat(),
            Self::Identity(identity) => ["i:", identity].concat(),
        }
    }
}

impl Reader {
    /// How often the table has been truncated. Heads read in one epoch say nothing about the next.
    pub fn ledger_epoch(&self, table: ObjectId) -> Result<u64> {
        let sql = "SELECT epoch FROM load_epoch WHERE table_id = ?1";
        Ok(self.query_opt(sql, &[&table], |row| row.get(0))?.unwrap_or(0))
    }

    /// One answer for each key.
    pub fn heads(&self, scope: Scope, keys: &[&FileKey]) -> Result<Vec<Option<Head>>> {
        self.heads_after(scope, keys, 0)
    }

    /// Only those that a commit after `version` set.
    fn heads_after(&self, scope: Scope, keys: &[&FileKey], version: u64) -> Result<Vec<Option<Head>>> {
        let (kind, id) = scope.columns();
        self.look_up(
            "SELECT generation, state FROM load_head
             WHERE scope_kind = ?1 AND scope_id = ?2 AND version > ?3 AND file_key = ?4",
            &[&kind, &id, &version],
            &Vec::from_iter(keys.iter().map(|key| key.column())),
            |row| Ok(Head { generation: row.get(0)?, state: row.get::<Json<_>>(1)?.0 }),
        )
    }
}

impl Transaction<'_> {
    /// Moves heads to their next generations, in order. The caller has compared them, in this same transaction, with
    /// those that its load started from.
    pub fn set_heads(&self, moves: &[HeadMove]) -> Result<()> {
        let states = moves.iter().map(|one| to_json(&one.state)).collect::<Result<Vec<_>>>()?;
        let mut by_scope = BTreeMap::<_, Vec<_>>::new();
        for (one, state) in moves.iter().zip(&states) {
            for (scope, key) in &one.heads {
                by_scope.entry(scope.columns()).or_default().push((key.column(), state));
            }
        }
        by_scope.iter().try_for_each(|((kind, id), heads)| {
            self.send_rows(
                "INSERT INTO load_head (file_key, state, scope_kind, scope_id, generation, version)
                 VALUES [(#, #, ?1, ?2, 1, ?3)] ON CONFLICT (scope_kind, scope_id, file_key)
                 DO UPDATE SET generation = load_head.generation + 1, state = excluded.state, version = excluded.version",
                &[kind, id, &self.version()],
                &Vec::from_iter(heads.iter().map(|(key, state)| [key as _, state as _])),
            )
        })
    }

    /// Forgets what a dropped pipe has seen. Its loads stay in their tables' ledgers and history.
    pub fn forget_pipe_loads(&self, pipe: PipeKey) -> Result<()> {
        self.delete_heads(Scope::Pipe(pipe))
    }

    /// Removes a dropped table's ledger. Its loads stay in the history until they are trimmed.
    pub(crate) fn drop_ledger(&self, table: ObjectId) -> Result<()> {
        self.send("DELETE FROM load_epoch WHERE table_id = ?1", &[&table])?;
        self.clear_rejects(table)?;
        self.delete_heads(Scope::Table(table))
    }

    fn delete_heads(&self, scope: Scope) -> Result<()> {
        let (kind, id) = scope.columns();
        self.send("DELETE FROM load_head WHERE scope_kind = ?1 AND scope_id = ?2", &[&kind, &id])?;
        Ok(())
    }
}
