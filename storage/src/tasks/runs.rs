//! Runs of graphs and of their tasks. A run is open until it has a time of completion.

use jiff::Timestamp;
use moulin_types::{Error, ObjectName, Result};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{RunGroup, record};
use crate::encryption::Sealed;
use crate::tally::Event;
use crate::{ObjectId, Reader, Topic, Transaction};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RunState {
    Scheduled,
    Executing,
    Succeeded,
    Failed,
    Cancelled,
    Skipped,
}

impl RunState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Scheduled => "SCHEDULED",
            Self::Executing => "EXECUTING",
            Self::Succeeded => "SUCCEEDED",
            Self::Failed => "FAILED",
            Self::Cancelled => "CANCELLED",
            Self::Skipped => "SKIPPED",
        }
    }

    pub fn is_open(self) -> bool {
        matches!(self, Self::Scheduled | Self::Executing)
    }
}

/// What set a run off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    Schedule,
    Trigger,
    Execute,
    ManualRetry,
    AutomaticRetry,
}

/// One attempt at a graph.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GraphRun {
    pub id: u64,
    pub root: ObjectId,
    /// Counts the root's runs.
    pub serial: u64,
    /// In full, as it was when the run began.
    pub root_name: ObjectName,
    pub schema: ObjectId,
    pub is_alert: bool,
    pub role: String,
    pub version: u64,
    pub group: RunGroup,
    /// The latest group to succeed before this one began.
    pub last_success: Option<RunGroup>,
    pub attempt: u64,
    pub automatic_retries: u64,
    pub origin: Origin,
    pub config: Option<String>,
    pub state: RunState,
    pub scheduled_at: Timestamp,
    pub next_scheduled_at: Option<Timestamp>,
    pub completed_at: Option<Timestamp>,
    /// The first task to fail.
    pub failed_task: Option<ObjectId>,
    pub any_cancelled: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskRun {
    pub run: u64,
    pub task: ObjectId,
    pub name: String,
    pub state: RunState,
    /// It does not begin before this.
    pub scheduled_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub completed_at: Option<Timestamp>,
    pub query_id: Option<Uuid>,
    /// Of an alert.
    pub condition_query_id: Option<Uuid>,
    pub error: Option<Error>,
    pub return_value: Option<String>,
    /// Its failure suspended the graph.
    pub suspended_graph: bool,
}

impl TaskRun {
    pub fn scheduled(run: u64, task: ObjectId, name: &str, scheduled_at: Timestamp) -> Self {
        Self {
            run,
            task,
            name: name.to_owned(),
            state: RunState::Scheduled,
            scheduled_at,
            started_at: None,
            completed_at: None,
            query_id: None,
            condition_query_id: None,
            error: None,
            return_value: None,
            suspended_graph: false,
        }
    }
}

impl Reader {
    pub fn graph_run(&self, id: u64) -> Result<Option<GraphRun>> {
        self.query_opt("SELECT record FROM graph_runs WHERE id = ?1", &[&id], record)
    }

    pub fn last_attempt(&self, group: Uuid) -> Result<Option<GraphRun>> {
        let sql = "SELECT record FROM graph_runs WHERE group_id = ?1 ORDER BY id DESC LIMIT 1";
        self.query_opt(sql, &[&group.to_string()], record)
    }

    /// The root's latest run that was not skipped.
    pub fn last_graph_run(&self, root: ObjectId) -> Result<Option<GraphRun>> {
        let sql = "SELECT record FROM graph_runs WHERE root_id = ?1 AND state <> 'SKIPPED' ORDER BY serial DESC LIMIT 1";
        self.query_opt(sql, &[&root], record)
    }

    /// The root's latest run that succeeded or failed.
    pub fn last_ended_graph_run(&self, root: ObjectId) -> Result<Option<GraphRun>> {
        let sql = "SELECT record FROM graph_runs WHERE root_id = ?1 AND state IN ('SUCCEEDED', 'FAILED') \
                   ORDER BY serial DESC LIMIT 1";
        self.query_opt(sql, &[&root], record)
    }

    /// The ids of the root's open runs, or of every root's.
    pub fn open_graph_runs(&self, root: Option<ObjectId>) -> Result<Vec<u64>> {
        match root {
            Some(root) => {
                let sql = "SELECT id FROM graph_runs WHERE completed_at IS NULL AND root_id = ?1";
                self.query_rows(sql, &[&root], |row| row.get(0))
            }
            // The order leads the planner to the index of open runs.
            None => {
                let sql = "SELECT id FROM graph_runs WHERE completed_at IS NULL ORDER BY root_id";
                self.query_rows(sql, &[], |row| row.get(0))
            }
        }
    }

    pub fn task_run(&self, run: u64, task: ObjectId) -> Result<Option<TaskRun>> {
        self.query_opt(
            "SELECT record FROM task_runs WHERE run_id = ?1 AND task_id = ?2",
            &[&run, &task],
            record,
        )
    }

    /// The task's run that counts for the group, from whichever attempt.
    pub fn current_task_run(&self, group: Uuid, task: ObjectId) -> Result<Option<TaskRun>> {
        let sql = "SELECT record FROM task_runs WHERE current_in_group = ?1 AND task_id = ?2";
        self.query_opt(sql, &[&group.to_string(), &task], record)
    }

    pub fn open_tasks(&self, run: u64, limit: u32) -> Result<Vec<ObjectId>> {
        let sql = "SELECT task_id FROM task_runs WHERE completed_at IS NULL AND run_id = ?1 LIMIT ?2";
        self.query_rows(sql, &[&run, &limit], |row| row.get(0))
    }
}

impl Transaction<'_> {
    pub fn new_graph_run_id(&self) -> Result<u64> {
        self.next_in("graph run")
    }

    pub fn set_graph_run(&self, run: &GraphRun) -> Result<()> {
        self.note(Topic::Tasks);
        let sql = "INSERT INTO graph_runs (id, root_id, serial, version, group_id, is_alert, database_name, \
                   schema_name, folded_name, state, completed_at, record) \
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12) \
                   ON CONFLICT (id) DO UPDATE SET state = ?10, completed_at = ?11, record = ?12";
        let ObjectName { database, schema, name } = &run.root_name;
        let fold = |name: &Option<String>| name.as_deref().unwrap_or_default().to_uppercase();
        let written = self.execute(
            sql,
            &[
                &run.id,
                &run.root,
                &run.serial,
                &run.version,
                &run.group.id.to_string(),
                &run.is_alert,
                &fold(database),
                &fold(schema),
                &name.to_uppercase(),
                &run.state.name(),
                &run.completed_at,
                &self.sealed_json(Sealed::GraphRun, run)?,
            ],
        );
        written.map(drop)
    }

    /// Fails if the task has a current run in the group.
    pub fn add_task_run(&self, group: Uuid, run: &TaskRun) -> Result<()> {
        let sql = "INSERT INTO task_runs (run_id, task_id, current_in_group, folded_name, state, scheduled_at, record) \
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)";
        let (group, name, state) = (group.to_string(), run.name.to_uppercase(), run.state.name());
        self.execute(
            sql,
            &[
                &run.run,
                &run.task,
                &group,
                &name,
                &state,
                &run.scheduled_at,
                &self.sealed_json(Sealed::TaskRun, run)?,
            ],
        )
        .map(drop)
    }

    /// Stores the run if its state is among `expected`, and says whether it was.
    pub fn update_task_run(&self, run: &TaskRun, expected: [RunState; 2]) -> Result<bool> {
        let sql = "UPDATE task_runs SET state = ?3, completed_at = ?4, record = ?5 \
                   WHERE run_id = ?1 AND task_id = ?2 AND state IN (?6, ?7)";
        let ([first, second], state) = (expected.map(RunState::name), run.state.name());
        let is_stored = self.execute(
            sql,
            &[
                &run.run,
                &run.task,
                &state,
                &run.completed_at,
                &self.sealed_json(Sealed::TaskRun, run)?,
                &first,
                &second,
            ],
        )? > 0;
        if let Some(end) =
            run.completed_at.filter(|_| is_stored && expected.iter().all(|state| state.is_open()))
        {
            self.note_event(Event::of_run(run, end));
        }
        Ok(is_stored)
    }

    /// Makes way for another run of the task in the group.
    pub fn supersede_task_run(&self, group: Uuid, task: ObjectId) -> Result<()> {
        let sql = "UPDATE task_runs SET current_in_group = NULL WHERE current_in_group = ?1 AND task_id = ?2";
        self.execute(sql, &[&group.to_string(), &task]).map(drop)
    }
}
