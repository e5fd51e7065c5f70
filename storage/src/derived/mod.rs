//! What is kept about the refreshes of dynamic tables and materialized views, both of which are called derived.
//!
//! A refresh commits its rows, its sources' versions and its record together, and only if no other refresh has
//! since it read them. So each change of a source reaches the rows exactly once.

mod history;
mod sources;

use jiff::Timestamp;
use moulin_types::Result;
use serde::{Deserialize, Serialize};

pub use history::{Refresh, RefreshEnd, RefreshTrigger};
pub use sources::SourceVersions;

use crate::catalog::sql::{Json, to_json};
use crate::{ObjectId, Reader, Transaction};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RefreshState {
    /// `None` until the first refresh.
    pub contents: Option<Contents>,
    pub pause: Option<Pause>,
    pub last_paused_at: Option<Timestamp>,
    pub failures_in_a_row: u64,
}

/// What the last refresh that succeeded has made of the rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Contents {
    /// The version of the catalog, and its time, at which the query gives these rows.
    pub data_version: u64,
    pub data_time: Timestamp,
    /// The commit that stored them.
    pub version: u64,
    /// The commit of the first refresh. Before it, the table is not empty but unknown.
    #[serde(default)]
    pub first_version: u64,
    /// Stands for what the query meant then. A clone's is empty.
    pub shape: String,
}

/// Why refreshes are suspended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pause {
    User,
    Errors,
    Cloned,
    OwnerDropped,
}

impl Reader {
    pub fn refresh_state(&self, table: ObjectId) -> Result<RefreshState> {
        let sql = "SELECT record FROM refresh_states WHERE table_id = ?1";
        Ok(self.query_opt(sql, &[&table], |row| Ok(row.get::<Json<_>>(0)?.0))?.unwrap_or_default())
    }
}

impl Transaction<'_> {
    pub fn set_refresh_state(&self, table: ObjectId, state: &RefreshState) -> Result<()> {
        let sql = "INSERT INTO refresh_states (table_id, record) VALUES (?1, ?2) \
                   ON CONFLICT (table_id) DO UPDATE SET record = ?2";
        self.send(sql, &[&table, &to_json(state)?])
    }

    /// Suspends refreshes, or without a reason resumes them. Schedulers hear of it as of a change of schema.
    pub fn pause_refreshes(&self, table: ObjectId, pause: Option<Pause>) -> Result<()> {
        let mut state = self.refresh_state(table)?;
        match pause {
            Some(_) => state.last_paused_at = Some(self.now()),
            None => state.failures_in_a_row = 0,
        }
        self.note_object_change();
        self.set_refresh_state(table, &RefreshState { pause, ..state })
    }
}
