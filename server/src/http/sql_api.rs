//! The SQL API, `/api/v2/statements`: each request runs in a session of its own, as the user of its token.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{self, Path, State};
use axum::http::{StatusCode, header};
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json as JsonBody, Router};
use flate2::Compression;
use flate2::write::GzEncoder;
use moulin_engine::{Identity, SessionStart, StatementKind, blocking};
use moulin_types::{Error, ErrorCode, Result};
use serde::Deserialize;
use serde_json::{Map, Value as Json, json};

use super::App;
use super::answer::{Answer, Content, RUNNING_CODE};
use super::authenticate::require_caller;
use super::binds::Binding;
use super::envelope::{Origin, error_number, read_json, status_of};
use super::execute::Submission;
use super::login::parameters_as_text;
use super::once::RequestId;
use super::queries::{self, Query};
use super::sessions::ClientKind;
use crate::results::{ApiStyle, RowType, StoredResult};

const PATH: &str = "/api/v2/statements";
const SUCCESS_CODE: &str = "090001";

/// A request that was not taken, in this protocol's own form.
struct Refusal(Error);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = match self.0.code() {
            ErrorCode::QueryNotFound => StatusCode::UNPROCESSABLE_ENTITY,
            ErrorCode::NotFound => StatusCode::BAD_REQUEST,
            _ => status_of(&self.0),
        };
        (status, JsonBody(describe_error(&self.0))).into_response()
    }
}

type Reply = Result<Response, Refusal>;

fn describe_error(error: &Error) -> Json {
    json!({ "code": error_number(error), "sqlState": error.code().sql_state(), "message": error.message() })
}

pub fn router(app: &Arc<App>) -> Router<Arc<App>> {
    Router::new()
        .route(PATH, post(submit))
        .route("/api/v2/statements/", post(submit))
        .route("/api/v2/statements/{handle}", get(fetch))
        .route("/api/v2/statements/{handle}/cancel", post(cancel))
        .route_layer(from_fn_with_state(Arc::clone(app), require_caller))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Arguments {
    request_id: Option<uuid::Uuid>,
    #[serde(rename = "async")]
    is_async: Option<String>,
    nullable: Option<String>,
    retry: Option<String>,
    #[serde(default)]
    partition: usize,
}

/// Python's HTTP libraries write `True`.
fn is(flag: &Option<String>, word: &str) -> bool {
    flag.as_deref().is_some_and(|flag| flag.eq_ignore_ascii_case(word))
}

#[derive(Deserialize)]
struct Statement {
    statement: String,
    timeout: Option<u64>,
    database: Option<String>,
    schema: Option<String>,
    warehouse: Option<String>,
    role: Option<String>,
    bindings: Option<HashMap<String, Binding>>,
    parameters: Option<Map<String, Json>>,
}

async fn submit(
    State(app): State<Arc<App>>,
    Extension(user): Extension<Arc<Identity>>,
    extract::Query(arguments): extract::Query<Arguments>,
    origin: Origin,
    body: Bytes,
) -> Reply {
    let (is_async, server) = (is(&arguments.is_async, "true"), Arc::clone(&app));
    let query = blocking(move || start(&server, &user, &arguments, origin, read_json(&body)?)).await?;
    if is_async {
        return Ok(still_running(&query));
    }
    let patience = Duration::from_millis(app.engine.settings().long_query_ms);
    let _elapsed = tokio::time::timeout(patience, query.outcome.wait()).await;
    Ok(blocking(move || reply(&query, 0)).await?)
}

/// Blocks.
fn start(
    app: &Arc<App>,
    user: &Arc<Identity>,
    arguments: &Arguments,
    origin: Origin,
    body: Statement,
) -> Result<Arc<Query>> {
    let Statement { statement, timeout, database, schema, warehouse, role, bindings, parameters } = body;
    let mut parameters = parameters_as_text(parameters);
    parameters
        .extend(timeout.map(|seconds| ("STATEMENT_TIMEOUT_IN_SECONDS".to_owned(), seconds.to_string())));
    let kind = ClientKind::Api(ApiStyle::new(&parameters, is(&arguments.nullable, "false")));
    let start = SessionStart {
        database,
        schema,
        warehouse,
        role,
        parameters,
        server_url: Some(origin.0),
        ..SessionStart::default()
    };
    let session = app.sessions.for_one_request(app.engine.session_for(user, start)?, Arc::clone(user), kind);

    let is_retry = is(&arguments.retry, "true");
    let request_id =
        arguments.request_id.map(|id| RequestId { key: format!("{id} {}", user.user_id), is_retry });
    let mut requests = app.api_requests.lock();
    let resent = request_id.as_ref().filter(|_| is_retry);
    if let Some(earlier) = resent.and_then(|id| requests.query_id(&id.key)) {
        return app.queries.of_user(user, &earlier.to_string());
    }
    let query =
        queries::start(app, &session, None, Submission::kept(statement, bindings, request_id.clone()))?;
    if let Some(request_id) = request_id {
        requests.remember(&request_id.key, query.id);
    }
    Ok(query)
}

async fn fetch(
    State(app): State<Arc<App>>,
    Extension(user): Extension<Arc<Identity>>,
    Path(handle): Path<String>,
    extract::Query(arguments): extract::Query<Arguments>,
) -> Reply {
    let query = app.queries.of_user(&user, &handle)?;
    Ok(blocking(move || reply(&query, arguments.partition)).await?)
}

async fn cancel(
    State(app): State<Arc<App>>,
    Extension(user): Extension<Arc<Identity>>,
    Path(handle): Path<String>,
    _body: Bytes,
) -> Reply {
    let query = app.queries.of_user(&user, &handle)?;
    query.cancel.cancel();
    // Only the statement's own outcome tells whether the cancellation came in time.
    let status = match query.outcome.wait().await {
        Ok(_) => {
            json!({ "code": SUCCESS_CODE, "sqlState": "00000", "message": "The statement has already succeeded." })
        }
        Err(error) => describe_error(error),
    };
    Ok(JsonBody(with_handle(&query, status)).into_response())
}

fn with_handle(query: &Query, mut body: Json) -> Json {
    let (seconds, nanos) = query.id.get_timestamp().map_or((0, 0), |time| time.to_unix());
    body["createdOn"] = (seconds * 1000 + u64::from(nanos / 1_000_000)).into();
    body["statementHandle"] = json!(query.id);
    body["statementStatusUrl"] = format!("{PATH}/{}", query.id).into();
    body
}

fn still_running(query: &Query) -> Response {
    let status = json!({ "code": RUNNING_CODE, "message": "Asynchronous execution in progress." });
    (StatusCode::ACCEPTED, JsonBody(with_handle(query, status))).into_response()
}

/// Blocks.
fn reply(query: &Query, partition: usize) -> Result<Response> {
    let answer = match query.outcome.get() {
        None => return Ok(still_running(query)),
        Some(Ok(answer)) => answer,
        Some(Err(error)) => {
            let status = match error.code() {
                ErrorCode::Timeout => StatusCode::REQUEST_TIMEOUT,
                _ => StatusCode::UNPROCESSABLE_ENTITY,
            };
            return Ok((status, JsonBody(with_handle(query, describe_error(error)))).into_response());
        }
    };
    let rows = answer.rows().filter(|rows| !rows.is_arrow);
    let rows = rows.ok_or_else(|| Error::unsupported("reading a driver's result through the SQL API"))?;
    let last = rows.chunks.list().len().saturating_sub(1);
    if partition > last {
        return Err(Error::refusal(format!("The result's last partition is {last}.")));
    }
    let data = rows.chunks.read(partition)?.unwrap_or_default();
    let headers = [
        (header::CONTENT_TYPE, "application/json".to_owned()),
        (header::LINK, links(query, partition, last)),
    ];
    if partition == 0 {
        let head = with_handle(query, describe_result(answer, rows, &data)).to_string();
        let body =
            [head.strip_suffix('}').unwrap_or_default().as_bytes(), b",\"data\":[", &data, b"]}"].concat();
        return Ok((headers, body).into_response());
    }
    let mut body = GzEncoder::new(Vec::new(), Compression::fast());
    [b"{\"data\":[", &data[..], b"]}"]
        .iter()
        .try_for_each(|piece| body.write_all(piece))
        .map_err(Error::internal)?;
    Ok((headers, [(header::CONTENT_ENCODING, "gzip")], body.finish().map_err(Error::internal)?)
        .into_response())
}

fn links(query: &Query, partition: usize, last: usize) -> String {
    let next = (partition < last).then_some(partition + 1);
    let relations =
        [("first", Some(0)), ("prev", partition.checked_sub(1)), ("next", next), ("last", Some(last))];
    let link = |(relation, partition): (&str, Option<usize>)| {
        Some(format!("<{PATH}/{}?partition={}>; rel=\"{relation}\"", query.id, partition?))
    };
    relations.into_iter().filter_map(link).collect::<Vec<_>>().join(", ")
}

fn describe_result(answer: &Answer, rows: &StoredResult, first_chunk: &[u8]) -> Json {
    let chunks = rows.chunks.list();
    let mut partitions: Vec<_> = chunks
        .iter()
        .map(|chunk| json!({ "rowCount": chunk.rows, "uncompressedSize": chunk.bytes }))
        .collect();
    if partitions.is_empty() {
        partitions.push(json!({ "rowCount": 0, "uncompressedSize": 0 }));
    }
    let mut result = json!({
        "code": SUCCESS_CODE,
        "sqlState": "00000",
        "message": "Statement executed successfully.",
        "resultSetMetaData": {
            "numRows": chunks.iter().map(|chunk| chunk.rows).sum::<u64>(),
            "format": "jsonv2",
            "rowType": rows.columns.iter().map(RowType::from).collect::<Vec<_>>(),
            "partitionInfo": partitions,
        },
    });
    match (&answer.content, answer.kind) {
        (Content::Script { children, .. }, _) => {
            result["statementHandles"] = children.iter().map(|child| json!(child.id)).collect();
        }
        (
            _,
            StatementKind::Insert
            | StatementKind::MultiInsert
            | StatementKind::Update
            | StatementKind::Delete
            | StatementKind::Merge,
        ) => {
            let counts: Vec<String> = serde_json::from_slice(first_chunk).unwrap_or_default();
            let total = |heading: &str| -> u64 {
                let cells =
                    rows.columns.iter().zip(&counts).filter(|(column, _)| column.name.starts_with(heading));
                cells.filter_map(|(_, count)| count.parse::<u64>().ok()).sum()
            };
            result["stats"] = json!({
                "numRowsInserted": total("number of rows inserted"),
                "numRowsUpdated": total("number of rows updated"),
                "numRowsDeleted": total("number of rows deleted"),
                "numDuplicateRowsUpdated": total("number of multi-joined rows updated"),
            });
        }
        _ => {}
    }
    result
}
