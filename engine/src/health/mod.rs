//! How every pipe, task, stream and derived table is doing, why, and what to do about it.
//!
//! Whoever owns a kind of object judges it. PIPELINE_STATUS, `moulin status`, the console and the metrics
//! all show these same verdicts.

mod derived;
mod function;
mod server;
mod streams;

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use moulin_sql::quote_name;
use moulin_storage::{Object, ObjectId, ObjectKind, Privilege, Reader};
use moulin_types::{ObjectName, Result};
use serde::Serialize;

pub(crate) use function::Function;

use crate::StatementContext;

/// Unless the caller says otherwise, data that has waited longer is behind.
pub const LAG_SECONDS_MAX: u64 = 60;

/// Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Failing,
    Behind,
    Warning,
    Paused,
    Ok,
}

impl Health {
    pub const ALL: [Self; 5] = [Self::Failing, Self::Behind, Self::Warning, Self::Paused, Self::Ok];

    pub fn name(self) -> &'static str {
        match self {
            Self::Failing => "FAILING",
            Self::Behind => "BEHIND",
            Self::Warning => "WARNING",
            Self::Paused => "PAUSED",
            Self::Ok => "OK",
        }
    }
}

/// In the order of the flow, so that among equals a cause comes before its effects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Server,
    Pipe,
    Task,
    DynamicTable,
    MaterializedView,
    Stream,
}

impl Subject {
    /// As SQL has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Server => "SERVER",
            Self::Pipe => "PIPE",
            Self::Task => "TASK",
            Self::DynamicTable => "DYNAMIC TABLE",
            Self::MaterializedView => "MATERIALIZED VIEW",
            Self::Stream => "STREAM",
        }
    }
}

/// Something that data comes from or goes to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Node {
    pub kind: String,
    #[serde(flatten)]
    pub name: ObjectName,
}

impl Node {
    pub fn new(kind: &str, name: ObjectName) -> Self {
        Self { kind: kind.to_uppercase(), name }
    }
}

#[derive(Clone, Debug)]
pub struct Status {
    pub subject: Subject,
    /// The account's, for a part of the server.
    pub id: ObjectId,
    pub name: ObjectName,
    pub health: Health,
    pub state: String,
    pub lag_seconds: Option<f64>,
    /// Files, Kafka records or rows.
    pub backlog: Option<u64>,
    pub last_success: Option<Timestamp>,
    pub last_failure: Option<Timestamp>,
    pub rows_last_minute: Option<u64>,
    pub errors_last_hour: Option<u64>,
    pub cause: Option<String>,
    pub next_step: Option<String>,
    /// The statement to run next.
    pub fix: Option<String>,
    pub sources: Vec<Node>,
    pub targets: Vec<Node>,
}

impl Status {
    pub fn ok(subject: Subject, id: ObjectId, name: ObjectName, state: &str) -> Self {
        Self {
            subject,
            id,
            name,
            health: Health::Ok,
            state: state.to_owned(),
            lag_seconds: None,
            backlog: None,
            last_success: None,
            last_failure: None,
            rows_last_minute: None,
            errors_last_hour: None,
            cause: None,
            next_step: None,
            fix: None,
            sources: Vec::new(),
            targets: Vec::new(),
        }
    }

    /// The worst verdict stands, and of equals the first.
    pub fn judge(&mut self, health: Health, cause: impl Into<String>, next_step: &str, fix: Option<String>) {
        if health < self.health {
            (self.health, self.cause) = (health, Some(cause.into()));
            (self.next_step, self.fix) = (Some(next_step.to_owned()), fix);
        }
    }
}

/// One look at everything that a role may monitor.
pub struct Survey<'a> {
    pub context: &'a StatementContext,
    pub lag_max: SignedDuration,
    /// Whether sources and targets are wanted, which may take parsing.
    pub with_flow: bool,
    monitors_all: bool,
}

impl<'a> Survey<'a> {
    pub fn new(context: &'a StatementContext, lag_seconds_max: u64, with_flow: bool) -> Result<Self> {
        let monitors_all =
            context.store().read(|reader| context.may_in_account(reader, Privilege::MonitorExecution))?;
        let lag_max = SignedDuration::from_secs(lag_seconds_max.cast_signed());
        Ok(Self { context, lag_max, with_flow, monitors_all })
    }

    /// Worst first. It blocks.
    pub fn take(&self) -> Result<Vec<Status>> {
        let mut all = if self.monitors_all { server::statuses(self.context)? } else { Vec::new() };
        for extension in self.context.engine().extensions() {
            all.extend(extension.health(self)?);
        }
        all.extend(derived::statuses(self)?);
        let mut stuck_readers = HashMap::new();
        for task in
            all.iter().filter(|status| status.subject == Subject::Task && status.health <= Health::Behind)
        {
            stuck_readers.extend(task.sources.iter().map(|source| (source.name.clone(), task)));
        }
        let streams = streams::statuses(self, &stuck_readers)?;
        all.extend(streams);
        all.sort_by_cached_key(|status| {
            let lag = status.lag_seconds.filter(|_| status.health < Health::Ok).unwrap_or_default();
            (status.health, status.subject, std::cmp::Reverse(lag as u64), status.name.to_string())
        });
        Ok(all)
    }

    /// With MONITOR EXECUTION, any object. Otherwise one that the role sees, in a schema that it sees.
    pub fn covers(&self, reader: &Reader, object: &Object) -> Result<bool> {
        if self.monitors_all {
            return Ok(true);
        }
        Ok(self.context.sees(reader, object)?
            && reader.object(object.parent)?.map_or(Ok(true), |parent| self.covers(reader, &parent))?)
    }

    pub fn objects(&self, reader: &Reader, kind: ObjectKind) -> Result<Vec<Object>> {
        let covered =
            |object| self.covers(reader, &object).map(|covers| covers.then_some(object)).transpose();
        reader.list_all(kind)?.into_iter().filter_map(covered).collect()
    }

    /// The table, view or stream that a name means in the schema of `home`, if it is there and covered.
    pub fn relation(&self, reader: &Reader, home: &ObjectName, name: &ObjectName) -> Result<Option<Object>> {
        let mut parent = ObjectId::ACCOUNT;
        let containers = [
            (ObjectKind::Database, name.database.as_ref().or(home.database.as_ref())),
            (ObjectKind::Schema, name.schema.as_ref().or(home.schema.as_ref())),
        ];
        for (kind, name) in containers {
            let Some(found) = reader.lookup(kind, parent, name.map_or("", String::as_str))? else {
                return Ok(None);
            };
            parent = found.id;
        }
        for &kind in ObjectKind::Table.namesakes() {
            if let Some(found) = reader.lookup(kind, parent, &name.name)? {
                return Ok(self.covers(reader, &found)?.then_some(found));
            }
        }
        Ok(None)
    }

    pub fn node(&self, reader: &Reader, object: &Object) -> Result<Node> {
        let kind = if object.kind == ObjectKind::ExternalTable { ObjectKind::Table } else { object.kind };
        Ok(Node::new(kind.label(), reader.full_name(object)?))
    }

    pub fn seconds_since(&self, time: Timestamp) -> f64 {
        self.context.now().duration_since(time).as_millis().max(0) as f64 / 1e3
    }

    pub fn is_behind(&self, status: &Status) -> bool {
        status.lag_seconds.is_some_and(|lag| lag > self.lag_max.as_secs_f64())
    }
}

/// A full name as a statement must have it.
pub fn name_in_sql(ObjectName { database, schema, name }: &ObjectName) -> String {
    database.iter().chain(schema).chain([name]).map(|part| quote_name(part)).collect::<Vec<_>>().join(".")
}

/// Such as `2h 5m 3s`.
pub fn duration(seconds: f64) -> String {
    format!("{:#}", SignedDuration::from_secs(seconds as i64))
}
