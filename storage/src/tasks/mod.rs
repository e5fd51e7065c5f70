//! What the scheduler must not forget: which tasks are started and due, the versions of their graphs, and
//! every run. An alert is a graph of one task.

mod history;
mod runs;

use jiff::Timestamp;
use moulin_types::{Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use history::RunFilter;
pub use runs::{GraphRun, Origin, RunState, TaskRun};

use crate::catalog::sql::{Json, Row};
use crate::encryption::Sealed;
use crate::{ObjectId, ObjectKind, Reader, Topic, Transaction};

/// Apart from the task's object, because a run is no change of schema, and a clone starts afresh.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TaskState {
    pub started: bool,
    /// When it was last suspended, and why.
    pub suspension: Option<(Timestamp, Suspension)>,
    /// The rest concerns a root alone.
    pub next_due: Option<Timestamp>,
    /// It is started, and its streams set it off.
    pub triggered: bool,
    /// The latest version of its graph, from 1.
    pub version: u64,
    pub version_made_at: Option<Timestamp>,
    /// That version still is the graph.
    pub version_is_current: bool,
    pub run_count: u64,
    pub failures_in_a_row: u64,
    pub last_scheduled_at: Option<Timestamp>,
    pub last_success: Option<RunGroup>,
    /// A run that waits for the one before it.
    pub queued: Option<RunRequest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Suspension {
    User,
    Errors,
    ChildBecameRoot,
    FinalizerBecameRoot,
    Dropped,
    OwnerChanged,
}

/// A run of a graph with all of its attempts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunGroup {
    pub id: Uuid,
    pub scheduled_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunRequest {
    pub origin: Origin,
    /// JSON to lay over the root's CONFIG.
    pub config: Option<String>,
}

fn record<T: DeserializeOwned>(row: &Row) -> Result<T> {
    row.get(0).map(|Json(record)| record)
}

impl Reader {
    pub fn task_state(&self, task: ObjectId) -> Result<TaskState> {
        Ok(self
            .query_opt("SELECT record FROM task_states WHERE task_id = ?1", &[&task], record)?
            .unwrap_or_default())
    }

    /// The tasks whose schedules have a run up to `until`, earliest first.
    pub fn due_tasks(&self, until: Timestamp, limit: u32) -> Result<Vec<(ObjectId, Timestamp)>> {
        let sql = "SELECT task_id, next_due FROM task_states WHERE next_due <= ?1 ORDER BY next_due LIMIT ?2";
        self.query_rows(sql, &[&until, &limit], |row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// Counts no further than `limit`.
    pub fn count_tasks(&self, schema: ObjectId, limit: u64) -> Result<u64> {
        let sql = "SELECT COUNT(*) FROM (SELECT 1 FROM objects WHERE removed_version IS NULL AND parent_id = ?1 \
                   AND kind = ?2 LIMIT ?3) AS tasks";
        self.query_one(sql, &[&schema, &ObjectKind::Task, &limit], |row| row.get(0))
    }

    pub fn triggered_tasks(&self) -> Result<Vec<ObjectId>> {
        self.query_rows("SELECT task_id FROM task_states WHERE triggered = 1", &[], |row| row.get(0))
    }

    pub fn graph_version<T: DeserializeOwned>(&self, root: ObjectId, version: u64) -> Result<T> {
        let sql = "SELECT graph FROM graph_versions WHERE root_id = ?1 AND version = ?2";
        let graph = self.query_opt(sql, &[&root, &version], record)?;
        graph.ok_or_else(|| {
            Error::internal(format!("version {version} of the graph of task {root} is missing"))
        })
    }
}

impl Transaction<'_> {
    pub fn set_task_state(&self, task: ObjectId, state: &TaskState) -> Result<()> {
        self.note(Topic::Tasks);
        let sql = "INSERT INTO task_states (task_id, next_due, triggered, record) VALUES (?1, ?2, ?3, ?4) \
                   ON CONFLICT (task_id) DO UPDATE SET next_due = ?2, triggered = ?3, record = ?4";
        self.send(
            sql,
            &[&task, &state.next_due, &state.triggered, &self.sealed_json(Sealed::TaskState, state)?],
        )
    }

    /// Does nothing unless the task is started.
    pub fn suspend_task(&self, task: ObjectId, why: Suspension) -> Result<()> {
        let state = self.task_state(task)?;
        if !state.started {
            return Ok(());
        }
        let suspension = Some((self.now(), why));
        self.set_task_state(
            task,
            &TaskState { started: false, suspension, next_due: None, triggered: false, ..state },
        )
    }

    pub fn add_graph_version(&self, root: ObjectId, version: u64, graph: &impl Serialize) -> Result<()> {
        let sql = "INSERT INTO graph_versions (root_id, version, graph) VALUES (?1, ?2, ?3)";
        self.send(sql, &[&root, &version, &self.sealed_json(Sealed::Graph, graph)?])
    }
}
