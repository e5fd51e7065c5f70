//! Runs the sqllogictest files in `tests/sql/`, each against an engine of its own.
//!
//! `MOULIN_SLT=join` runs only the files whose names start with `join`; commas part several. A file starts as ADMIN in schema
//! `TEST.PUBLIC`. `${SCRATCH}` in a statement, or `$SCRATCH` in a `system` command, is an empty folder
//! that `file://` stages may use. Errors are matched as `NUMBER (SQLSTATE): message` on one line.
//! With `MOULIN_TEST_CATALOG=postgres://..`, each file's catalog is a new schema there.
//! With `MOULIN_TEST_REMOTE=1`, COMPUTE_WH sends every query that reads a table to a cluster of two executors.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::TryStreamExt;
use moulin_config::{Secret, Settings};
use moulin_engine::{Body, Engine, Request, Session, SessionStart};
use moulin_ingest::Ingest;
use moulin_query::{Executor, WorkerIdentity, serve_executor, serve_scheduler};
use moulin_scheduler::{Scheduler, SystemClock};
use moulin_storage::partition::PartitionFiles;
use moulin_types::variant::{JsonStyle, to_json};
use moulin_types::{Error, SqlType, TextFormats, Value, format};
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Record, Runner};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

/// As the server's threads have.
const STACK_BYTES: usize = 64 << 20;
const WORKER_SECRET: &str = "a secret for the tests of SQL files";

tokio::task_local!(static SCRATCH: PathBuf);

#[derive(Debug)]
struct Failure(Error);

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (code, message) = (self.0.code(), self.0.message().replace('\n', " "));
        write!(f, "{:06} ({}): {message}", code.number(), code.sql_state())
    }
}

impl std::error::Error for Failure {}

struct Connection(Arc<Session>);

impl Connection {
    async fn execute(&self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Error> {
        let mut output = DBOutput::StatementComplete(0);
        for statement in moulin_sql::parse(sql)? {
            let outcome = self.0.execute(&statement, Request::default()).await?;
            let Body::Rows { columns, mut stream } = outcome.body else {
                return Err(Error::unsupported("a file transfer without a client"));
            };
            let parameters = self.0.state().parameters;
            let mut rows = Vec::new();
            while let Some(batch) = stream.try_next().await? {
                for row in 0..batch.num_rows() {
                    let cells = columns.iter().zip(batch.columns()).map(|(column, array)| {
                        show(column.sql_type, &Value::at(column.sql_type, array, row), parameters.formats())
                    });
                    rows.push(cells.collect());
                }
            }
            output = DBOutput::Rows { types: vec![DefaultColumnType::Any; columns.len()], rows };
        }
        Ok(output)
    }
}

/// As TO_VARCHAR gives the value, except that a VARIANT is always JSON.
fn show(sql_type: SqlType, value: &Value, formats: &TextFormats) -> String {
    match value {
        Value::Null => "NULL".to_owned(),
        Value::Text(text) if text.is_empty() => "(empty)".to_owned(),
        Value::Variant(variant) => to_json(variant.as_variant(), JsonStyle::Compact, formats),
        _ => format::to_text(sql_type, value, formats).replace('\n', "\\n"),
    }
}

#[async_trait]
impl AsyncDB for Connection {
    type Error = Failure;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Failure> {
        let sql = SCRATCH.with(|scratch| sql.replace("${SCRATCH}", &scratch.to_string_lossy()));
        self.execute(&sql).await.map_err(Failure)
    }

    async fn shutdown(&mut self) {}

    async fn sleep(duration: Duration) {
        tokio::time::sleep(duration).await;
    }

    async fn run_command(mut command: Command) -> std::io::Result<Output> {
        SCRATCH.with(|scratch| command.env("SCRATCH", scratch).current_dir(scratch).output())
    }
}

/// Returns the scheduler's address.
async fn start_cluster(folder: &Path, processes: &mut JoinSet<Result<(), Error>>) -> anyhow::Result<String> {
    _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let (identity, listener) = (WorkerIdentity::of(WORKER_SECRET)?, TcpListener::bind("127.0.0.1:0").await?);
    let (address, own) = (listener.local_addr()?.to_string(), identity.clone());
    processes.spawn(async move { serve_scheduler(listener, &own).await });
    for number in 0..2 {
        let dir = folder.join(format!("executor{number}"));
        std::fs::create_dir(&dir)?;
        let executor = Executor {
            listener: TcpListener::bind("127.0.0.1:0").await?,
            host: "127.0.0.1".to_owned(),
            scheduler: address.clone(),
            identity: identity.clone(),
            threads: 2,
            shuffle_dir: dir.clone(),
        };
        let files = PartitionFiles::of_server(&folder.join("data"))?;
        processes.spawn(async move { serve_executor(executor, files, 1 << 30, &dir).await });
    }
    let clusters = moulin_query::Clusters::new(identity, std::slice::from_ref(&address));
    while !clusters.least_busy().await.is_ok_and(|cluster| cluster.threads == 4) {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(address)
}

/// Returns a report for each record that failed.
async fn run_file(path: PathBuf) -> anyhow::Result<Vec<String>> {
    let folder = tempfile::tempdir()?;
    let scratch = folder.path().canonicalize()?.join("scratch");
    std::fs::create_dir(&scratch)?;
    let engine = Engine::open(Arc::new(Settings {
        data_dir: folder.path().join("data"),
        allow_dirs: vec![scratch.clone()],
        admin_password: Some(Secret::new("sqllogictest")),
        catalog: std::env::var("MOULIN_TEST_CATALOG")
            .ok()
            .map(|url| Secret::new(format!("{url}?schema=test_{}", uuid::Uuid::new_v4().simple()))),
        worker_secret: Some(Secret::new(WORKER_SECRET)),
        threads: 2,
        quiet_period_ms: 100,
        ..Settings::default()
    }))?;
    moulin_script::register(&engine);
    let ingest = Ingest::start(Arc::clone(&engine))?;
    let scheduler = Scheduler::start(Arc::clone(&engine), ingest.notifier(), Arc::new(SystemClock));
    let admin = Connection(engine.session("ADMIN", SessionStart::default())?);
    admin.execute("CREATE DATABASE test").await?;
    let mut cluster = JoinSet::new();
    if std::env::var_os("MOULIN_TEST_REMOTE").is_some() {
        let address = start_cluster(folder.path(), &mut cluster).await?;
        admin
            .execute(&format!("ALTER WAREHOUSE compute_wh SET CLUSTERS = '{address}' MIN_REMOTE_SCAN = 0"))
            .await?;
    }
    drop(admin);
    let mut runner = Runner::new(|| {
        let start = SessionStart {
            database: Some("TEST".into()),
            schema: Some("PUBLIC".into()),
            ..Default::default()
        };
        std::future::ready(engine.session("ADMIN", start).map(Connection).map_err(Failure))
    });
    let mut failures = Vec::new();
    for record in sqllogictest::parse_file(&path)?
        .into_iter()
        .take_while(|record| !matches!(record, Record::Halt { .. }))
    {
        if let Err(failure) = SCRATCH.scope(scratch.clone(), runner.run_async(record)).await {
            failures.push(failure.display(false).to_string());
        }
    }
    scheduler.shutdown(Duration::ZERO).await;
    ingest.shutdown().await;
    Ok(failures)
}

#[test]
fn sql_files() -> anyhow::Result<()> {
    let filter = std::env::var("MOULIN_SLT").unwrap_or_default();
    // Cargo runs a test in its crate's folder.
    let folder = std::env::current_dir()?.join("tests/sql");
    let mut paths = Vec::new();
    for start in filter.split(',') {
        let pattern = format!("{}/{start}*.slt", glob::Pattern::escape(&folder.to_string_lossy()));
        let found = glob::glob(&pattern)?.collect::<Result<Vec<_>, _>>()?;
        assert!(!found.is_empty(), "no file matches {pattern}");
        paths.extend(found);
    }
    let runtime =
        tokio::runtime::Builder::new_multi_thread().thread_stack_size(STACK_BYTES).enable_all().build()?;
    let mut failures = Vec::new();
    for path in paths {
        let handle = runtime.handle().clone();
        failures.extend(runtime.block_on(runtime.spawn_blocking(move || handle.block_on(run_file(path))))??);
    }
    assert!(failures.is_empty(), "{} records failed:\n\n{}", failures.len(), failures.join("\n"));
    Ok(())
}
