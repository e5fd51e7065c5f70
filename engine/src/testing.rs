//! An engine in a temporary folder.

use std::path::Path;
use std::sync::Arc;

use futures::TryStreamExt;
use moulin_config::{Secret, Settings};
use moulin_types::{Result, Value};
use tempfile::TempDir;

use crate::{ADMIN_USER, Body, Engine, Request, Session, SessionStart};

pub const PASSWORD: &str = "first password";

pub fn open_engine(dir: &Path, password: Option<&str>) -> Arc<Engine> {
    let admin_password = password.map(Secret::new);
    let settings = Settings { data_dir: dir.to_owned(), admin_password, threads: 2, ..Settings::default() };
    Engine::open(Arc::new(settings)).unwrap()
}

/// A session in schema `D.PUBLIC`.
pub async fn open_session() -> (TempDir, Arc<Session>) {
    let dir = tempfile::tempdir().unwrap();
    let session =
        open_engine(dir.path(), Some(PASSWORD)).session(ADMIN_USER, SessionStart::default()).unwrap();
    run(&session, "CREATE DATABASE d").await.unwrap();
    (dir, session)
}

pub async fn run(session: &Arc<Session>, sql: &str) -> Result<Vec<Vec<Value>>> {
    run_with(session, sql, Request::default()).await
}

pub async fn run_with(session: &Arc<Session>, sql: &str, request: Request) -> Result<Vec<Vec<Value>>> {
    let outcome = session.execute(&moulin_sql::parse(sql)?[0], request).await?;
    let Body::Rows { columns, mut stream } = outcome.body else { panic!("{sql} gives no rows") };
    let mut rows = Vec::new();
    while let Some(batch) = stream.try_next().await? {
        rows.extend((0..batch.num_rows()).map(|row| {
            let cells = columns.iter().zip(batch.columns());
            cells.map(|(column, array)| Value::at(column.sql_type, array, row)).collect()
        }));
    }
    Ok(rows)
}
