//! The requests that submit a query, wait for it, read it and cancel it.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::Bytes;
use axum::extract::{self, Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use moulin_engine::blocking;
use moulin_types::{Error, ErrorCode};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::App;
use super::answer::{CHUNK_SECRET_HEADER, still_running};
use super::envelope::{Failure, Origin, Reply, error_number, read_json, success};
use super::execute::Submission;
use super::queries::{self, Query, Scope};
use super::sessions::ClientSession;
use crate::listener::Peer;

const REQUEST_ID_BYTES_MAX: usize = 64;
const CHUNK_PASS_LIFE: Duration = Duration::from_secs(24 * 3600);

type Caller = Extension<Arc<ClientSession>>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RequestId {
    request_id: Option<String>,
}

pub async fn submit(
    State(app): State<Arc<App>>,
    Extension(session): Caller,
    extract::Query(RequestId { request_id }): extract::Query<RequestId>,
    origin: Origin,
    body: Bytes,
) -> Reply {
    let request_id = request_id.filter(|id| !id.is_empty());
    if request_id.as_ref().is_some_and(|id| id.len() > REQUEST_ID_BYTES_MAX) {
        return Err(Error::new(
            ErrorCode::LimitExceeded,
            format!("requestId is longer than {REQUEST_ID_BYTES_MAX} bytes."),
        )
        .into());
    }
    let submission: Submission = blocking(move || read_json(&body)).await?;
    let is_async = submission.is_async();
    let query = queries::start(&app, &session, request_id.as_deref(), submission)?;
    if is_async { Ok(still_running(&query)) } else { wait_and_reply(&app, &session, query, origin).await }
}

pub async fn result(
    State(app): State<Arc<App>>,
    Extension(session): Caller,
    Path(id): Path<String>,
    origin: Origin,
) -> Reply {
    wait_and_reply(&app, &session, app.queries.of_user(&session.identity, &id)?, origin).await
}

async fn wait_and_reply(app: &App, session: &ClientSession, query: Arc<Query>, origin: Origin) -> Reply {
    let patience = Duration::from_millis(app.engine.settings().long_query_ms);
    let Ok(outcome) = tokio::time::timeout(patience, query.outcome.wait()).await else {
        return Ok(still_running(&query));
    };
    let answer = outcome.clone().map_err(|error| Failure::of_query(query.id, error))?;
    let client = session.kind;
    Ok(blocking(move || answer.reply(&query, client, &origin)).await?)
}

pub async fn status(
    State(app): State<Arc<App>>,
    Extension(session): Caller,
    Path(id): Path<String>,
) -> Reply {
    let Ok(query) = app.queries.of_user(&session.identity, id.trim_start_matches('/')) else {
        return Ok(success(json!({ "queries": [] })));
    };
    Ok(success(match query.outcome.get() {
        None => json!({ "queries": [{ "id": query.id, "status": "RUNNING" }] }),
        Some(Ok(_)) => json!({ "queries": [{ "id": query.id, "status": "SUCCESS" }] }),
        Some(Err(error)) => json!({
            "sqlState": error.code().sql_state(),
            "queries": [{
                "id": query.id,
                "status": "FAILED_WITH_ERROR",
                "errorCode": error_number(error),
                "errorMessage": error.message(),
            }],
        }),
    }))
}

pub async fn abort(
    State(app): State<Arc<App>>,
    Extension(session): Caller,
    Path(id): Path<String>,
    _body: Bytes,
) -> Reply {
    cancel(&app, &session, &id)
}

pub async fn abort_request(State(app): State<Arc<App>>, Extension(session): Caller, body: Bytes) -> Reply {
    let RequestId { request_id } = read_json(&body)?;
    let query_id = request_id.and_then(|request_id| session.requests.lock().query_id(&request_id));
    let query_id =
        query_id.ok_or_else(|| Error::new(ErrorCode::QueryNotFound, "No statement has that request id."))?;
    cancel(&app, &session, &query_id.to_string())
}

/// Only the query's own result tells whether the cancellation came in time.
fn cancel(app: &App, session: &ClientSession, id: &str) -> Reply {
    app.queries.of_user(&session.identity, id)?.cancel.cancel();
    Ok(success(Json::Null))
}

pub async fn chunk(
    State(app): State<Arc<App>>,
    Path((id, index)): Path<(String, usize)>,
    peer: Peer,
    headers: HeaderMap,
) -> Reply {
    let missing = || {
        let error =
            Error::new(ErrorCode::QueryNotFound, "There is no such chunk, or its result has expired.");
        Failure::with_status(StatusCode::NOT_FOUND, error)
    };
    let secret = headers.get(CHUNK_SECRET_HEADER).and_then(|secret| secret.to_str().ok()).unwrap_or_default();
    let query = app.queries.with_pass(&id, secret, Scope::Chunks, CHUNK_PASS_LIFE).ok_or_else(missing)?;
    app.confirm(&query.identity, peer).await.map_err(Failure::by_kind)?;
    query.touch();
    let rows = query.answer().and_then(|answer| answer.rows()).cloned().ok_or_else(missing)?;
    let bytes = blocking(move || rows.chunks.read(index)).await.map_err(Failure::by_kind)?;
    Ok(bytes.ok_or_else(missing)?.into_response())
}
