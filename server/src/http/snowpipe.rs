//! Snowpipe's REST calls. Errors carry an HTTP status.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, header};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use moulin_engine::{Identity, StatementContext, blocking};
use moulin_types::{Error, Result};
use serde::Deserialize;
use serde_json::json;

use super::App;
use super::envelope::{Failure, Reply, read_json};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Arguments {
    request_id: Option<String>,
    show_skipped_files: Option<String>,
    begin_mark: Option<String>,
    recent_seconds: Option<u64>,
    start_time_inclusive: Option<String>,
    end_time_exclusive: Option<String>,
}

#[derive(Deserialize)]
struct FileList {
    files: Vec<FileEntry>,
}

#[derive(Deserialize)]
struct FileEntry {
    path: String,
}

async fn caller(app: &App, identity: Arc<Identity>) -> Result<StatementContext, Failure> {
    let engine = Arc::clone(&app.engine);
    blocking(move || engine.context_for(&identity)).await.map_err(Failure::by_kind)
}

fn paths(headers: &HeaderMap, body: &[u8]) -> Result<Vec<String>> {
    if headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/plain")) {
        let text = str::from_utf8(body).map_err(|_| Error::refusal("The list of files is not UTF-8."))?;
        return Ok(text.lines().filter(|line| !line.is_empty()).map(str::to_owned).collect());
    }
    Ok(read_json::<FileList>(body)?.files.into_iter().map(|file| file.path).collect())
}

pub async fn insert_files(
    State(app): State<Arc<App>>,
    Extension(identity): Extension<Arc<Identity>>,
    Path(pipe): Path<String>,
    Query(arguments): Query<Arguments>,
    headers: HeaderMap,
    body: Bytes,
) -> Reply {
    let paths = blocking(move || paths(&headers, &body)).await.map_err(Failure::by_kind)?;
    let show_skipped = arguments.show_skipped_files.is_some_and(|flag| flag.eq_ignore_ascii_case("true"));
    let inserted = app
        .ingest
        .pipes()
        .insert_files(caller(&app, identity).await?, &pipe, paths, show_skipped)
        .await
        .map_err(Failure::by_kind)?;
    let mut reply = json!(inserted);
    reply["requestId"] = arguments.request_id.unwrap_or_else(|| uuid::Uuid::new_v4().to_string()).into();
    // The documentation names the first, and the SDKs read the second.
    reply["status"] = "success".into();
    reply["responseCode"] = "SUCCESS".into();
    Ok(Json(reply).into_response())
}

pub async fn insert_report(
    State(app): State<Arc<App>>,
    Extension(identity): Extension<Arc<Identity>>,
    Path(pipe): Path<String>,
    Query(arguments): Query<Arguments>,
) -> Reply {
    let report = app
        .ingest
        .pipes()
        .insert_report(
            caller(&app, identity).await?,
            &pipe,
            arguments.begin_mark.as_deref(),
            arguments.recent_seconds,
        )
        .await;
    Ok(Json(report.map_err(Failure::by_kind)?).into_response())
}

pub async fn load_history_scan(
    State(app): State<Arc<App>>,
    Extension(identity): Extension<Arc<Identity>>,
    Path(pipe): Path<String>,
    Query(arguments): Query<Arguments>,
) -> Reply {
    let start = instant("startTimeInclusive", &arguments.start_time_inclusive.unwrap_or_default())?;
    let end = arguments.end_time_exclusive.map(|text| instant("endTimeExclusive", &text)).transpose()?;
    let scan = app.ingest.pipes().load_history_scan(caller(&app, identity).await?, &pipe, start, end).await;
    Ok(Json(scan.map_err(Failure::by_kind)?).into_response())
}

fn instant(name: &str, text: &str) -> Result<jiff::Timestamp, Failure> {
    text.parse().map_err(|_| {
        let message = format!("{name} must be an ISO 8601 time with a zone, such as 2026-01-31T12:00:00Z.");
        Failure::by_kind(Error::refusal(message))
    })
}
