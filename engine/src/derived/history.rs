//! The table functions and views that tell how refreshes have fared, and how dynamic tables hang together.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;

use jiff::{SignedDuration, Timestamp};
use moulin_query::{Arguments, Table};
use moulin_sql::mask_secrets;
use moulin_storage::derived::{Refresh, RefreshEnd};
use moulin_storage::{Object, ObjectId, ObjectKind, Privilege, Reader};
use moulin_types::{ErrorCode, ObjectName, Result, SqlType, TypedValue, Value, json};
use serde_json::json;

use super::Derived;
use super::show::{COUNT, TEXT, TIME, explain};
use crate::listing::{self, Column};
use crate::{Call, Engine, StatementContext, SystemSchema};

const OF_TABLES: &str = "DYNAMIC_TABLE_REFRESH_HISTORY";
const OF_VIEWS: &str = "MATERIALIZED_VIEW_REFRESH_HISTORY";
const RESULT_LIMIT_MAX: u64 = 10_000;
const ALWAYS: RangeInclusive<Timestamp> = Timestamp::MIN..=Timestamp::MAX;

pub(super) fn register(engine: &Engine) {
    for (name, of_views) in [(OF_TABLES, false), (OF_VIEWS, true)] {
        engine.register_view(SystemSchema::AccountUsage, name, move |scope| {
            let all =
                scope.reader.refreshes(None, &ALWAYS, u64::MAX, |one| Ok(one.is_of_view == of_views))?;
            table(if of_views { VIEW_REFRESHES } else { TABLE_REFRESHES }, &all)
        });
    }
}

pub(crate) fn table_function(
    context: &StatementContext,
    reader: &Reader,
    name: &ObjectName,
    arguments: &Arguments,
) -> Result<Option<Table>> {
    let Some(call) = Call::of_information_schema(context, name) else { return Ok(None) };
    let function = match name.name.as_str() {
        OF_TABLES => table_refreshes,
        OF_VIEWS => view_refreshes,
        "DYNAMIC_TABLES" => dynamic_tables,
        "DYNAMIC_TABLE_GRAPH_HISTORY" => graph,
        _ => return Ok(None),
    };
    function(&call, reader, arguments).map(Some)
}

fn table<T>(columns: &[Column<T>], entries: &[T]) -> Result<Table> {
    listing::rows(columns, entries).map(Table::Rows)
}

fn variant(value: serde_json::Value) -> Value {
    json::parse(&value.to_string()).ok().flatten().map_or(Value::Null, Value::Variant)
}

fn is_monitored(context: &StatementContext, reader: &Reader, object: &Object) -> Result<bool> {
    Ok(context.monitors(reader, object)? && context.could_name(reader, object)?)
}

/// The running and the ended refreshes that the statement may see, latest first. Those of a table that has been dropped
/// or replaced are for the role that they ran as.
fn refreshes(
    context: &StatementContext,
    reader: &Reader,
    times: &RangeInclusive<Timestamp>,
    limit: u64,
    is_wanted: impl Fn(&Refresh) -> bool,
) -> Result<Vec<Refresh>> {
    let (sees_all, mut known) =
        (context.may_in_account(reader, Privilege::MonitorExecution)?, HashMap::new());
    let mut shown = |refresh: &Refresh| {
        if !is_wanted(refresh) {
            return Ok(false);
        }
        if sees_all {
            return Ok(true);
        }
        let seen = match known.get(&refresh.table) {
            Some(seen) => *seen,
            None => reader
                .object(refresh.table)?
                .map(|table| is_monitored(context, reader, &table))
                .transpose()?,
        };
        known.insert(refresh.table, seen);
        seen.map_or_else(|| context.has_role(reader, &refresh.role), Ok)
    };
    let mut found = reader.refreshes(None, times, limit, &mut shown)?;
    let running: Vec<_> = context.engine().passes.running.lock().values().cloned().collect();
    for refresh in running.into_iter().filter(|refresh| times.contains(&refresh.data_time)) {
        if shown(&refresh)? && found.iter().all(|ended| ended.query_id != refresh.query_id) {
            found.insert(0, refresh);
        }
    }
    found.truncate(limit as usize);
    Ok(found)
}

/// A name whose missing qualifiers match any.
fn name_filter(
    call: &Call,
    parameter: &str,
    argument: Option<&TypedValue>,
) -> Result<impl Fn(&ObjectName) -> bool + use<>> {
    let wanted = call.optional_text(parameter, argument)?.map(ObjectName::parse).transpose()?;
    Ok(move |name: &ObjectName| {
        wanted.as_ref().is_none_or(|wanted| {
            let fits = |wanted: &Option<String>, part: &Option<String>| wanted.is_none() || wanted == part;
            wanted.name == name.name
                && fits(&wanted.schema, &name.schema)
                && fits(&wanted.database, &name.database)
        })
    })
}

/// Without a start, the `hours` before the end.
fn time_range(
    call: &Call,
    parameters: &[&str],
    [start, end]: [Option<&TypedValue>; 2],
    hours: i64,
) -> Result<RangeInclusive<Timestamp>> {
    let (start, end) = (call.instant(parameters[0], start)?, call.instant(parameters[1], end)?);
    let earlier = end.unwrap_or(call.context.now()).checked_sub(SignedDuration::from_hours(hours));
    Ok(start.or(earlier.ok()).unwrap_or(Timestamp::MIN)..=end.unwrap_or(Timestamp::MAX))
}

fn table_refreshes(call: &Call, reader: &Reader, arguments: &Arguments) -> Result<Table> {
    let parameters =
        ["DATA_TIMESTAMP_START", "DATA_TIMESTAMP_END", "RESULT_LIMIT", "NAME", "NAME_PREFIX", "ERROR_ONLY"];
    let [start, end, limit, name, prefix, errors] = arguments.assign(OF_TABLES, parameters)?;
    let times = time_range(call, &parameters, [start, end], 24)?;
    let limit = call.count(parameters[2], limit, 1..=RESULT_LIMIT_MAX)?.unwrap_or(100);
    let is_named = name_filter(call, parameters[3], name)?;
    let prefix = call.optional_text(parameters[4], prefix)?.unwrap_or_default().to_uppercase();
    let errors_only = call.flag(parameters[5], errors)?.unwrap_or(false);
    let is_wanted = |one: &Refresh| {
        !one.is_of_view
            && is_named(&one.name)
            && one.name.to_string().to_uppercase().starts_with(&prefix)
            && (!errors_only || one.error().is_some())
    };
    table(TABLE_REFRESHES, &refreshes(call.context, reader, &times, limit, is_wanted)?)
}

fn view_refreshes(call: &Call, reader: &Reader, arguments: &Arguments) -> Result<Table> {
    let parameters = ["DATE_RANGE_START", "DATE_RANGE_END", "MATERIALIZED_VIEW_NAME"];
    let [start, end, name] = arguments.assign(OF_VIEWS, parameters)?;
    let (times, is_named) =
        (time_range(call, &parameters, [start, end], 12)?, name_filter(call, parameters[2], name)?);
    let is_wanted = |one: &Refresh| one.is_of_view && is_named(&one.name);
    table(VIEW_REFRESHES, &refreshes(call.context, reader, &times, u64::MAX, is_wanted)?)
}

fn state(refresh: &Refresh) -> &'static str {
    match &refresh.end {
        None => "EXECUTING",
        Some((_, RefreshEnd::Succeeded { .. })) => "SUCCEEDED",
        _ if refresh.error().is_some_and(|error| error.code() == ErrorCode::Cancelled) => "CANCELLED",
        Some((_, RefreshEnd::Failed(_))) => "FAILED",
        Some((_, RefreshEnd::UpstreamFailed(_))) => "UPSTREAM_FAILED",
    }
}

const STATE: Column<Refresh> = ("STATE", TEXT, |r| state(r).into());
const STATE_CODE: Column<Refresh> = ("STATE_CODE", TEXT, |r| match r.error() {
    Some(error) => format!("{:06}", error.code().number()).into(),
    None => r.end.as_ref().map(|_| "SUCCESS").into(),
});
const STATE_MESSAGE: Column<Refresh> =
    ("STATE_MESSAGE", TEXT, |r| r.error().map(|error| error.message()).into());
const QUERY_ID: Column<Refresh> = ("QUERY_ID", TEXT, |r| r.query_id.map(|id| id.to_string()).into());
const STATISTICS: Column<Refresh> = ("STATISTICS", SqlType::Object, |r| {
    let Some((ended_at, end)) = &r.end else { return Value::Null };
    let mut statistics = json!({"executionTimeMs": ended_at.duration_since(r.started_at).as_millis() as i64});
    if let RefreshEnd::Succeeded { inserted, deleted, .. } = end {
        statistics["numInsertedRows"] = (*inserted).into();
        statistics["numDeletedRows"] = (*deleted).into();
        statistics["numCopiedRows"] = 0.into();
    }
    variant(statistics)
});
const ACTION: Column<Refresh> = ("REFRESH_ACTION", TEXT, |r| match &r.end {
    Some((_, RefreshEnd::Succeeded { action, .. })) => action.as_str().into(),
    _ => Value::Null,
});
const REINIT_REASON: Column<Refresh> = ("REINIT_REASON", TEXT, |r| match &r.end {
    Some((_, RefreshEnd::Succeeded { reinit_reason, .. })) => reinit_reason.as_deref().into(),
    _ => Value::Null,
});
const TRIGGER: Column<Refresh> =
    ("REFRESH_TRIGGER", TEXT, |r| format!("{:?}", r.trigger).to_uppercase().into());

const TABLE_REFRESHES: &[Column<Refresh>] = &[
    ("NAME", TEXT, |r| r.name.name.as_str().into()),
    ("SCHEMA_NAME", TEXT, |r| r.name.schema.as_deref().into()),
    ("DATABASE_NAME", TEXT, |r| r.name.database.as_deref().into()),
    STATE,
    STATE_CODE,
    STATE_MESSAGE,
    QUERY_ID,
    ("DATA_TIMESTAMP", TIME, |r| r.data_time.into()),
    ("REFRESH_START_TIME", TIME, |r| r.started_at.into()),
    ("REFRESH_END_TIME", TIME, |r| r.ended_at().into()),
    ("COMPLETION_TARGET", TIME, |r| {
        let lag = r.target_lag_seconds.map(|lag| SignedDuration::from_secs(lag.cast_signed()));
        lag.map(|lag| r.behind_since.unwrap_or(r.data_time) + lag).into()
    }),
    ("QUALIFIED_NAME", TEXT, |r| r.name.to_string().into()),
    STATISTICS,
    ACTION,
    REINIT_REASON,
    TRIGGER,
    ("TARGET_LAG_SEC", COUNT, |r| r.target_lag_seconds.into()),
    ("WAREHOUSE", TEXT, |r| r.warehouse.as_deref().into()),
];

const VIEW_REFRESHES: &[Column<Refresh>] = &[
    ("START_TIME", TIME, |r| r.started_at.into()),
    ("END_TIME", TIME, |r| r.ended_at().into()),
    // They are counted on the warehouse.
    ("CREDITS_USED", COUNT, |_| 0_u64.into()),
    ("MATERIALIZED_VIEW_NAME", TEXT, |r| r.name.to_string().into()),
    STATE,
    STATE_CODE,
    STATE_MESSAGE,
    QUERY_ID,
    STATISTICS,
    ACTION,
    REINIT_REASON,
    TRIGGER,
];

/// A dynamic table as it is now.
struct Summary {
    derived: Derived,
    scheduling_state: serde_json::Value,
    inputs: serde_json::Value,
    last: Option<Refresh>,
    running: Option<Refresh>,
    /// In seconds: how long the oldest change of each refresh had waited when that ended.
    lags: Vec<f64>,
}

impl Summary {
    fn of(context: &StatementContext, reader: &Reader, derived: Derived) -> Result<Self> {
        let id = derived.object.id;
        let scheduling_state = match derived.stopped_by(reader)? {
            None => json!({"state": "RUNNING"}),
            Some((by, pause)) => {
                let upstream = ("UPSTREAM_SUSPENDED", "A dynamic table upstream is suspended.");
                let (code, message) = if by.object.id == id { explain(pause) } else { upstream };
                let since = by.state.last_paused_at;
                json!({"state": "SUSPENDED", "reason_code": code, "reason_message": message, "suspended_on": since})
            }
        };
        let mut inputs = Vec::new();
        for source in reader.source_versions(id)?.into_keys() {
            if let Some(source) = reader.object(source)?
                && context.could_name(reader, &source)?
            {
                let kind = source.kind.label().to_uppercase().replace(' ', "_");
                inputs.push(json!({"name": reader.full_name(&source)?.to_string(), "kind": kind}));
            }
        }
        let (last, running) =
            (reader.last_refresh(id)?, context.engine().passes.running.lock().get(&id).cloned());
        Ok(Self { derived, scheduling_state, inputs: inputs.into(), last, running, lags: Vec::new() })
    }

    fn target_seconds(&self) -> Option<u64> {
        self.derived.recipe.properties.schedule.seconds()
    }

    fn of_last(&self, (.., value): Column<Refresh>) -> Value {
        self.last.as_ref().map_or(Value::Null, value)
    }
}

fn monitored_tables(context: &StatementContext, reader: &Reader) -> Result<Vec<Derived>> {
    let all = reader.list_all(ObjectKind::DynamicTable)?;
    let seen = crate::access::retained(all, |table| is_monitored(context, reader, table))?;
    seen.into_iter().map(|table| Derived::of(reader, table)).collect()
}

/// Adds to `chosen` those of `all` that read them or are read by them, at any distance.
fn add_connected(reader: &Reader, all: &[Derived], chosen: &mut HashSet<ObjectId>) -> Result<()> {
    let mut neighbours: HashMap<_, _> = all.iter().map(|one| (one.object.id, Vec::new())).collect();
    for table in all.iter().map(|one| one.object.id) {
        for source in reader.source_versions(table)?.into_keys() {
            if let Some(consumers) = neighbours.get_mut(&source) {
                consumers.push(table);
                neighbours.entry(table).or_default().push(source);
            }
        }
    }
    let mut waiting: Vec<_> = chosen.iter().copied().collect();
    while let Some(table) = waiting.pop() {
        waiting.extend(neighbours[&table].iter().filter(|next| chosen.insert(**next)));
    }
    Ok(())
}

fn dynamic_tables(call: &Call, reader: &Reader, arguments: &Arguments) -> Result<Table> {
    let parameters = ["NAME", "REFRESH_DATA_TIMESTAMP_START", "RESULT_LIMIT", "INCLUDE_CONNECTED"];
    let [name, start, limit, connected] = arguments.assign(&call.function.name, parameters)?;
    let (all, is_named) = (monitored_tables(call.context, reader)?, name_filter(call, parameters[0], name)?);
    let times = call.instant(parameters[1], start)?.unwrap_or(Timestamp::MIN)..=Timestamp::MAX;
    let limit = call.count(parameters[2], limit, 1..=i32::MAX as u64)?.unwrap_or(100);
    let mut chosen = all.iter().filter(|one| is_named(&one.recipe.name)).map(|one| one.object.id).collect();
    if call.flag(parameters[3], connected)? == Some(true) {
        add_connected(reader, &all, &mut chosen)?;
    }
    let summaries = all.into_iter().filter(|one| chosen.contains(&one.object.id));
    let mut summaries =
        summaries.map(|one| Summary::of(call.context, reader, one)).collect::<Result<Vec<_>>>()?;
    summaries.sort_by_key(|summary| summary.last.as_ref().is_none_or(|last| last.error().is_none()));
    summaries.truncate(limit as usize);
    for summary in &mut summaries {
        let succeeded = |one: &Refresh| Ok(one.error().is_none());
        let lag = |one: &Refresh| Some(one.ended_at()?.duration_since(one.behind_since?).as_secs_f64());
        let id = Some(summary.derived.object.id);
        summary.lags = reader.refreshes(id, &times, u64::MAX, succeeded)?.iter().filter_map(lag).collect();
    }
    table(SUMMARIES, &summaries)
}

fn graph(call: &Call, reader: &Reader, arguments: &Arguments) -> Result<Table> {
    arguments.assign(&call.function.name, [])?;
    let summaries =
        monitored_tables(call.context, reader)?.into_iter().map(|one| Summary::of(call.context, reader, one));
    table(GRAPH, &summaries.collect::<Result<Vec<_>>>()?)
}

const NAME: Column<Summary> = ("NAME", TEXT, |s| s.derived.object.name.as_str().into());
const SCHEMA: Column<Summary> = ("SCHEMA_NAME", TEXT, |s| s.derived.recipe.name.schema.as_deref().into());
const DATABASE: Column<Summary> =
    ("DATABASE_NAME", TEXT, |s| s.derived.recipe.name.database.as_deref().into());
const QUALIFIED_NAME: Column<Summary> =
    ("QUALIFIED_NAME", TEXT, |s| s.derived.recipe.name.to_string().into());
const LAG: Column<Summary> = ("TARGET_LAG_SEC", COUNT, |s| s.target_seconds().into());
const LAG_TYPE: Column<Summary> = ("TARGET_LAG_TYPE", TEXT, |s| {
    let lag = s.derived.recipe.properties.schedule.lag.as_ref();
    lag.map(|lag| if lag.seconds.is_some() { "USER_DEFINED" } else { "DOWNSTREAM" }).into()
});
const SCHEDULING: Column<Summary> =
    ("SCHEDULING_STATE", SqlType::Object, |s| variant(s.scheduling_state.clone()));

fn seconds(amount: Option<f64>) -> Value {
    amount.map_or(Value::Null, Value::Float)
}

const SUMMARIES: &[Column<Summary>] = &[
    NAME,
    SCHEMA,
    DATABASE,
    QUALIFIED_NAME,
    LAG,
    LAG_TYPE,
    SCHEDULING,
    ("MEAN_LAG_SEC", SqlType::Float, |s| {
        seconds((!s.lags.is_empty()).then(|| s.lags.iter().sum::<f64>() / s.lags.len() as f64))
    }),
    ("MAXIMUM_LAG_SEC", SqlType::Float, |s| seconds(s.lags.iter().copied().reduce(f64::max))),
    ("TIME_ABOVE_TARGET_LAG_SEC", SqlType::Float, |s| {
        seconds(
            s.target_seconds()
                .map(|target| s.lags.iter().fold(0.0, |sum, lag| sum + (lag - target as f64).max(0.0))),
        )
    }),
    ("LATEST_DATA_TIMESTAMP", TIME, |s| {
        s.derived.state.contents.as_ref().map(|contents| contents.data_time).into()
    }),
    ("LAST_COMPLETED_REFRESH_STATE", TEXT, |s| s.of_last(STATE)),
    ("LAST_COMPLETED_REFRESH_STATE_CODE", TEXT, |s| s.of_last(STATE_CODE)),
    ("LAST_COMPLETED_REFRESH_STATE_MESSAGE", TEXT, |s| s.of_last(STATE_MESSAGE)),
    ("EXECUTING_REFRESH_QUERY_ID", TEXT, |s| s.running.as_ref().map_or(Value::Null, QUERY_ID.2)),
];

const GRAPH: &[Column<Summary>] = &[
    ("VALID_FROM", TIME, |s| s.derived.object.altered_at.into()),
    ("VALID_TO", TIME, |_| Value::Null),
    NAME,
    SCHEMA,
    DATABASE,
    QUALIFIED_NAME,
    ("INPUTS", SqlType::Array, |s| variant(s.inputs.clone())),
    LAG_TYPE,
    LAG,
    ("QUERY_TEXT", TEXT, |s| mask_secrets(&s.derived.recipe.properties.query).into()),
    SCHEDULING,
];
