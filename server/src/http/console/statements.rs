//! The statements that the console's pages run for themselves.
//!
//! Each runs in a session of its own with the user's present roles, so that it neither joins the worksheet's
//! transaction nor depends on its settings. Only the fixed readings stay out of the query history.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Extension;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::response::Response;
use moulin_engine::blocking;
use moulin_types::{Error, ErrorCode, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use crate::http::App;
use crate::http::answer::{Answer, Content};
use crate::http::binds::Binding;
use crate::http::envelope::{Reply, read_json, success};
use crate::http::execute::Submission;
use crate::http::queries::{self, Query};
use crate::http::sessions::{ClientKind, ClientSession};
use crate::results::RowType;

/// A page gets its result in one piece.
const RESULT_BYTES_MAX: usize = 32 << 20;
const PARAMETERS: [(&str, &str); 3] = [
    ("QUERY_TAG", "console"),
    ("TIMESTAMP_LTZ_OUTPUT_FORMAT", r#"YYYY-MM-DD"T"HH24:MI:SS.FF3TZH:TZM"#),
    ("ROWS_PER_RESULTSET", "0"),
];

/// What pages ask again and again. None reads a table's rows or changes anything.
const READINGS: [(&str, &str); 10] = [
    ("status", "SELECT * FROM TABLE(PIPELINE_STATUS())"),
    ("roles", "SELECT CURRENT_AVAILABLE_ROLES() AS roles"),
    ("schemas", "SHOW TERSE SCHEMAS IN ACCOUNT"),
    ("tables", "SHOW TABLES IN ACCOUNT"),
    ("tasks", "SHOW TASKS IN SCHEMA IDENTIFIER(?)"),
    ("task-runs", "SELECT * FROM TABLE(TASK_HISTORY(ROOT_TASK_ID => ?, ERROR_ONLY => ?, RESULT_LIMIT => ?))"),
    ("pipe-status", "SELECT SYSTEM$PIPE_STATUS(?) AS status"),
    ("pipe-loads", "SELECT * FROM TABLE(PIPE_LOADS(?, RESULT_LIMIT => ?))"),
    ("pipe-throughput", "SELECT * FROM TABLE(PIPE_THROUGHPUT(?, ?, ?))"),
    (
        "history",
        "SELECT * FROM TABLE(QUERY_HISTORY_BY_USER(RESULT_LIMIT => 2000)) WHERE query_tag <> 'console' \
         ORDER BY start_time DESC LIMIT 100",
    ),
];

type Caller = Extension<Arc<ClientSession>>;

#[derive(Deserialize)]
struct Asked {
    #[serde(default)]
    statements: Vec<String>,
    bindings: Option<HashMap<String, Binding>>,
}

#[derive(Serialize)]
struct Grid {
    role: String,
    columns: Vec<RowType>,
    rows: Box<RawValue>,
}

pub async fn read(
    State(app): State<Arc<App>>,
    Extension(session): Caller,
    Path(name): Path<String>,
    body: Bytes,
) -> Reply {
    let found = READINGS.iter().find(|(known, _)| *known == name);
    let (_, sql) =
        found.ok_or_else(|| Error::new(ErrorCode::NotFound, "The console has no such reading."))?;
    let asked = Asked { statements: vec![(*sql).to_owned()], ..read_json(&body)? };
    let query = start(&app, &session, asked, false)?;
    let _until_the_page_leaves = query.cancel.clone().drop_guard();
    Ok(finish(&query).await?)
}

/// Runs the statements in turn, and gives the last one's result.
pub async fn run(State(app): State<Arc<App>>, Extension(session): Caller, body: Bytes) -> Reply {
    session.touch();
    let asked: Asked = read_json(&body)?;
    // A change goes on without its page, but nobody else wants a query's rows.
    let only_reads = asked.statements.iter().all(|sql| sql.starts_with("SELECT "));
    let query = start(&app, &session, asked, true)?;
    let _until_the_page_leaves = only_reads.then(|| query.cancel.clone().drop_guard());
    Ok(finish(&query).await?)
}

fn start(app: &Arc<App>, session: &ClientSession, asked: Asked, is_recorded: bool) -> Result<Arc<Query>> {
    let count = asked.statements.len().to_string();
    let parameters = PARAMETERS.into_iter().chain([("MULTI_STATEMENT_COUNT", count.as_str())]);
    let parameters: Vec<_> = parameters.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    let aside = session.engine.aside(&parameters, is_recorded)?;
    let aside = app.sessions.for_one_request(aside, Arc::clone(&session.identity), ClientKind::Page);
    queries::start(app, &aside, None, Submission::of(asked.statements.join(";\n"), asked.bindings))
}

async fn finish(query: &Query) -> Result<Response> {
    let answer = query.outcome.wait().await.clone()?;
    blocking(move || grid(&answer).map(success)).await
}

/// Blocks.
fn grid(answer: &Answer) -> Result<Grid> {
    if let Content::Script { children, .. } = &answer.content
        && let Some(last) = children.last().and_then(|child| child.answer())
    {
        return grid(last);
    }
    let result = answer.rows().ok_or_else(|| Error::unsupported("PUT or GET from a page of the console"))?;
    let chunks = result.chunks.list();
    if chunks.iter().map(|chunk| chunk.bytes).sum::<usize>() > RESULT_BYTES_MAX {
        let message =
            format!("The result is over {} MiB. Narrow it in the worksheet.", RESULT_BYTES_MAX >> 20);
        return Err(Error::new(ErrorCode::LimitExceeded, message));
    }
    let pieces = (0..chunks.len()).map(|index| Ok(result.chunks.read(index)?.unwrap_or_default()));
    let rows = pieces.collect::<Result<Vec<_>>>()?.join(&b',');
    Ok(Grid {
        role: answer.state.role.clone(),
        columns: result.columns.iter().map(RowType::from).collect(),
        rows: RawValue::from_string(format!("[{}]", String::from_utf8_lossy(&rows)))
            .map_err(Error::internal)?,
    })
}

#[derive(Deserialize)]
struct Script {
    text: String,
}

/// Each statement of a worksheet, with where it starts in UTF-16 units, as a browser counts.
pub async fn split(body: Bytes) -> Reply {
    let statements = blocking(move || {
        let Script { text } = read_json(&body)?;
        let (mut counted_bytes, mut start) = (0, 0);
        let placed = moulin_sql::split(&text).statements.into_iter().map(|sql| {
            let offset = sql.as_ptr().addr() - text.as_ptr().addr();
            start += text[counted_bytes..offset].encode_utf16().count();
            counted_bytes = offset;
            json!({ "sql": sql, "start": start })
        });
        Ok(placed.collect::<Vec<_>>())
    });
    Ok(success(statements.await?))
}
