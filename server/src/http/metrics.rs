//! `GET /metrics`. Every series is made when it is asked for, from the objects that exist then.

use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use moulin_engine::health::{Health, LAG_SECONDS_MAX, Status, Subject, Survey};
use moulin_engine::{Privilege, StatementContext, blocking};
use moulin_storage::ObjectKind;
use moulin_storage::tally::{LoadCounts, Loader};
use moulin_types::{Error, ObjectName, Result};
use prometheus_client::encoding::{EncodeLabelSet, text};
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use super::App;
use super::authenticate::Caller;
use super::envelope::{Failure, Reply};

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels = Vec<(&'static str, String)>;
type Float = std::sync::atomic::AtomicU64;
/// A name, what it counts, and how.
type Measure<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

const LOAD_COUNTERS: [Measure<LoadCounts>; 5] = [
    ("rows_loaded", "Rows that were committed", |counts| Some(counts.rows as f64)),
    ("bytes_loaded", "Bytes of the files and records that were loaded", |counts| Some(counts.bytes as f64)),
    ("files_loaded", "Files that were loaded, whole or in part", |counts| Some(counts.files as f64)),
    ("loads_failed", "Files, or batches of records, of which nothing loaded", |counts| {
        Some(counts.failed_loads as f64)
    }),
    ("errors", "Errors in records and files", |counts| Some(counts.errors as f64)),
];

const LAG: Measure<Status> =
    ("lag_seconds", "How long the oldest waiting data has waited", |of| of.lag_seconds);
const BACKLOG: Measure<Status> =
    ("backlog", "Files, records or rows that wait", |of| of.backlog.map(|n| n as f64));
const FAILING: Measure<Status> = ("failing", "1 while it cannot work until somebody acts", |of| {
    Some((of.health == Health::Failing).into())
});
const PAUSED: Measure<Status> =
    ("paused", "1 while it is paused or suspended", |of| Some((of.health == Health::Paused).into()));
const LAST_SUCCESS: Measure<Status> =
    ("last_success_timestamp_seconds", "When it last loaded or succeeded", |of| {
        of.last_success.map(|time| time.as_millisecond() as f64 / 1e3)
    });

pub async fn serve(State(app): State<Arc<App>>, Caller(identity): Caller) -> Reply {
    let page = blocking(move || {
        let context = app.engine.context_for(&identity)?;
        context.store().read(|reader| context.require_in_account(reader, Privilege::MonitorExecution))?;
        let mut registry = Registry::with_prefix("moulin");
        add_pipelines(&mut registry, &context)?;
        add_tables(&mut registry, &context)?;
        add_server(&mut registry, &app)?;
        let mut page = String::new();
        text::encode(&mut page, &registry).map(|()| page).map_err(Error::internal)
    });
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], page.await.map_err(Failure::by_kind)?).into_response())
}

fn labels(kind: &'static str, ObjectName { database, schema, name }: &ObjectName) -> Labels {
    let part = |part: &Option<String>| part.clone().unwrap_or_default();
    vec![("database", part(database)), ("schema", part(schema)), (kind, name.clone())]
}

trait LabelSet: Clone + Debug + Eq + Hash + EncodeLabelSet + Send + Sync + 'static {}
impl<T: Clone + Debug + Eq + Hash + EncodeLabelSet + Send + Sync + 'static> LabelSet for T {}

fn gauges<L: LabelSet>(
    registry: &mut Registry,
    name: &str,
    help: &str,
    series: impl IntoIterator<Item = (L, f64)>,
) {
    let family = Family::<L, Gauge<f64, Float>>::default();
    series.into_iter().for_each(|(labels, value)| _ = family.get_or_create(&labels).set(value));
    registry.register(name, help, family);
}

fn counters<L: LabelSet>(
    registry: &mut Registry,
    name: &str,
    help: &str,
    series: impl IntoIterator<Item = (L, f64)>,
) {
    let family = Family::<L, Counter<f64, Float>>::default();
    series.into_iter().for_each(|(labels, value)| _ = family.get_or_create(&labels).inc_by(value));
    registry.register(name, help, family);
}

fn add_loads(registry: &mut Registry, kind: &str, loads: &[(Labels, LoadCounts)]) {
    for (name, help, value) in LOAD_COUNTERS {
        let series = loads.iter().filter_map(|(labels, counts)| Some((labels.clone(), value(counts)?)));
        counters(registry, &format!("{kind}_{name}"), help, series);
    }
}

/// Their counters start at 0, so that the first error shows as an increase.
fn add_pipelines(registry: &mut Registry, context: &StatementContext) -> Result<()> {
    let (statuses, tally) = (Survey::new(context, LAG_SECONDS_MAX, false)?.take()?, context.store().tally());
    let all = |subject| statuses.iter().filter(move |status| status.subject == subject);
    let kinds: [(_, _, &[_]); 5] = [
        (Subject::Pipe, "pipe", &[LAG, BACKLOG, FAILING, PAUSED, LAST_SUCCESS]),
        (Subject::Task, "task", &[LAG, FAILING, PAUSED, LAST_SUCCESS]),
        (Subject::DynamicTable, "dynamic_table", &[LAG, FAILING, PAUSED, LAST_SUCCESS]),
        (Subject::MaterializedView, "materialized_view", &[LAG, FAILING, PAUSED, LAST_SUCCESS]),
        (Subject::Stream, "stream", &[LAG, BACKLOG, FAILING]),
    ];
    for (subject, kind, measures) in kinds {
        for (name, help, value) in measures {
            let series = all(subject).filter_map(|status| Some((labels(kind, &status.name), value(status)?)));
            gauges(registry, &format!("{kind}_{name}"), help, series);
        }
    }
    let loads = context.store().read(|reader| {
        let counts = |pipe: &Status| {
            let counts = reader.pipe_key(pipe.id)?.and_then(|key| tally.loads(Loader::Pipe(key)));
            Ok((labels("pipe", &pipe.name), counts.unwrap_or_default()))
        };
        all(Subject::Pipe).map(counts).collect::<Result<Vec<_>>>()
    })?;
    add_loads(registry, "pipe", &loads);

    let runs: Vec<_> =
        all(Subject::Task).map(|task| (labels("task", &task.name), tally.runs(task.id))).collect();
    let by_state = runs.iter().flat_map(|(labels, runs)| {
        [
            ("succeeded", runs.succeeded),
            ("failed", runs.failed),
            ("cancelled", runs.cancelled),
            ("skipped", runs.skipped),
        ]
        .map(|(state, count)| ([&labels[..], &[("state", state.to_owned())]].concat(), count as f64))
    });
    counters(registry, "task_runs", "Runs that have ended, by how", by_state);
    let seconds = runs.iter().map(|(labels, runs)| (labels.clone(), runs.seconds));
    counters(registry, "task_run_seconds", "The time that those runs took", seconds);

    let maintenance =
        all(Subject::Server).any(|part| part.name.name == "MAINTENANCE" && part.health != Health::Ok);
    let help = "1 for ten minutes after compaction or expiry has failed";
    registry.register("maintenance_failing", help, ConstGauge::new(i64::from(maintenance)));
    Ok(())
}

/// Only the tables that a COPY has loaded since the start have series.
fn add_tables(registry: &mut Registry, context: &StatementContext) -> Result<()> {
    let (reader, mut loads) = (context.store().begin_read()?, Vec::new());
    for (table, counts) in context.store().tally().copies() {
        if let Some(table) =
            reader.object(table)?.filter(|table| table.kind == ObjectKind::Table && !table.is_temporary())
        {
            loads.push((labels("table", &reader.full_name(&table)?), counts));
        }
    }
    add_loads(registry, "copy", &loads);
    Ok(())
}

fn add_server(registry: &mut Registry, app: &App) -> Result<()> {
    let (store, statements) = (app.engine.store(), app.engine.statement_counts());
    let (disk, tally) = (store.files().disk_space()?, store.tally());
    let (stored, catalog_bytes) = store.read(|reader| Ok((reader.total_size()?, reader.catalog_bytes()?)))?;
    for (name, help, value) in [
        ("catalog_writable", "0 while the catalog cannot commit", store.check_commits().is_ok().into()),
        ("catalog_bytes", "The size of the catalog", catalog_bytes),
        ("table_rows", "The present rows of all tables", stored.rows),
        ("table_bytes", "The size of those rows, without history", stored.bytes),
        ("disk_free_bytes", "The free space on the data folder's disk", disk.free_bytes),
        ("disk_reserve_bytes", "The free space below which loads pause", disk.reserve_bytes),
        ("sessions", "Sessions that are signed in", app.sessions.all().len() as u64),
        ("statements_running", "Statements that are running", statements.running),
        ("start_time_seconds", "When the server started", app.started_at.as_second().unsigned_abs()),
    ] {
        registry.register(name, help, ConstGauge::new(value));
    }
    let ended = [("succeeded", statements.succeeded), ("failed", statements.failed)];
    let ended = ended.map(|(state, count)| ([("state", state)], count as f64));
    counters(registry, "statements", "Statements that have ended, by how", ended);
    registry.register(
        "statement_seconds",
        "The time that those statements took",
        ConstCounter::new(statements.seconds),
    );
    registry.register(
        "commit_seconds",
        "The time of each write of the catalog, with its sync",
        tally.commit_seconds.clone(),
    );
    registry.register(
        "commit_failures",
        "Writes of the catalog that failed",
        ConstCounter::new(tally.failed_commits()),
    );
    registry.register("build", "The server's version", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
    Ok(())
}
