//! The Snowpipe Streaming REST API. Errors are `{code, message}`, with an HTTP status.

use std::io::Read;
use std::sync::Arc;
use std::time::Instant;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequestParts, Path, Query, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use axum::{Extension, Form, Json, Router};
use moulin_engine::{Identity, Proof, StatementContext, blocking};
use moulin_ingest::records::{Append, ChannelFault, Channels, ELASTIC};
use moulin_storage::positions::Channel;
use moulin_types::{Error, ErrorCode, ObjectName, Result};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::sync::Semaphore;

use super::App;
use super::authenticate::pass_on;
use super::envelope::{Origin, read_json, status_of};
use super::login::discard;
use crate::listener::Peer;

/// As it is sent.
const BODY_BYTES_MAX: usize = 4 << 20;
const INFLATED_BYTES_MAX: u64 = 64 << 20;
/// Appends beyond this many wait with their bodies unread, which bounds their memory.
const APPENDS_MAX: usize = 32;
/// How long a client may hold one of those places without finishing its body.
const BODY_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(30);
const GRANT: &str = "urn:ietf:params:oauth:grant-type:jwt-bearer";
const BULK_STATUS: &str = ":bulk-channel-status";

type Reply = Result<Response, Refusal>;

pub fn router(app: &Arc<App>) -> Router<Arc<App>> {
    let control = |rest| format!("/v2/streaming/databases/{{database}}/schemas/{{schema}}/{rest}");
    let data = |rest| format!("/v2/streaming/data/databases/{{database}}/schemas/{{schema}}/{rest}");
    Router::new()
        .route("/v2/streaming/hostname", get(hostname))
        .route(&control("pipes/{pipe}"), post(statuses))
        .route(&control("pipes/{pipe}/channels/{channel}"), put(open).delete(close))
        .route(&data("pipes/{pipe}/channels/{channel}/rows"), post(append_to_channel))
        .route(&data("tables/{table}/rows"), post(append_to_table))
        .route_layer(from_fn_with_state(Arc::clone(app), require_token))
        .route("/oauth/token", post(exchange_token))
        .layer(Extension(Arc::new(Semaphore::new(APPENDS_MAX))))
}

struct Refusal(StatusCode, &'static str, String);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let (status, code) = match (error.code(), status_of(&error)) {
            (ErrorCode::TableNotFound, _) => {
                (StatusCode::NOT_FOUND, "ERR_TABLE_DOES_NOT_EXIST_NOT_AUTHORIZED")
            }
            (ErrorCode::NotFound, status) => (status, "ERR_PIPE_DOES_NOT_EXIST_OR_NOT_AUTHORIZED"),
            (ErrorCode::LimitExceeded, _) => (StatusCode::PAYLOAD_TOO_LARGE, "ERR_REQUEST_TOO_LARGE"),
            (_, status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)) => (status, "ERR_UNAUTHORIZED"),
            (_, status) if status.is_server_error() => (status, "ERR_SERVICE_UNAVAILABLE"),
            (_, status) => (status, "ERR_INVALID_REQUEST"),
        };
        Self(status, code, error.message().to_owned())
    }
}

impl From<ChannelFault> for Refusal {
    fn from(fault: ChannelFault) -> Self {
        let (status, code, why) = match fault {
            ChannelFault::Failed(error) => return error.into(),
            ChannelFault::NotOpen => {
                (StatusCode::NOT_FOUND, "ERR_CHANNEL_MUST_BE_REOPENED", "There is no such channel")
            }
            ChannelFault::Fenced => (
                StatusCode::CONFLICT,
                "STALE_CONTINUATION_TOKEN_SEQUENCER",
                "The channel has been opened again since this continuation token was given",
            ),
            ChannelFault::OutOfSequence => (
                StatusCode::CONFLICT,
                "ERR_CHANNEL_HAS_INVALID_ROW_SEQUENCER",
                "This is not the channel's latest continuation token",
            ),
        };
        Self(
            status,
            code,
            format!("{why}. Open the channel, and go on after its last committed offset token."),
        )
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "code": self.1, "message": self.2 }))).into_response()
    }
}

async fn require_token(State(app): State<Arc<App>>, peer: Peer, request: Request, next: Next) -> Reply {
    let caller = app.authenticate_as(Proof::StreamingBearer, request.headers(), peer).await;
    Ok(pass_on(caller, request, next).await?)
}

/// Whom [`require_token`] let in.
struct Caller {
    app: Arc<App>,
    identity: Arc<Identity>,
}

impl FromRequestParts<Arc<App>> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Refusal> {
        let identity =
            parts.extensions.get().cloned().ok_or_else(|| Error::internal("a route has no caller"))?;
        Ok(Self { app: Arc::clone(app), identity })
    }
}

impl Caller {
    /// Runs work that blocks, with the caller's rights.
    async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce(&Channels, &StatementContext) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        blocking(move || work(self.app.ingest.channels(), &self.app.engine.context_for(&self.identity)?))
            .await
    }
}

/// Snowflake's reference shows an object, and its tutorial reads bare text.
fn text_or_object(headers: &HeaderMap, key: &str, text: &str) -> Response {
    let accept = headers.get(header::ACCEPT).and_then(|accept| accept.to_str().ok());
    match accept.is_some_and(|accept| accept.contains("application/json")) {
        true => Json(json!({ key: text })).into_response(),
        false => text.to_owned().into_response(),
    }
}

async fn hostname(Origin(origin): Origin, headers: HeaderMap) -> Response {
    text_or_object(&headers, "hostname", origin.split_once("://").map_or(&origin, |(_, host)| host))
}

#[derive(Deserialize)]
struct Exchange {
    grant_type: String,
}

async fn exchange_token(
    State(app): State<Arc<App>>,
    peer: Peer,
    headers: HeaderMap,
    Form(exchange): Form<Exchange>,
) -> Reply {
    let caller = app.authenticate(&headers, peer).await?;
    let scoped = blocking(move || app.engine.users().streaming_token(&caller)).await?;
    if exchange.grant_type != GRANT {
        return Err(Error::refusal(format!("grant_type must be {GRANT}.")).into());
    }
    Ok(text_or_object(&headers, "token", &scoped))
}

/// A name in a path is in any case, unless it is in double quotes.
fn fold(name: &str) -> String {
    let quoted = name.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    quoted.map_or_else(|| name.to_uppercase(), |inner| inner.replace("\"\"", "\""))
}

fn full_name(database: &str, schema: &str, name: &str) -> ObjectName {
    ObjectName { database: Some(fold(database)), schema: Some(fold(schema)), name: fold(name) }
}

/// Nothing is ever uncommitted, so `fail_on_uncommitted_rows` has nothing to fail on.
#[derive(Default, Deserialize)]
struct Opening {
    offset_token: Option<String>,
}

async fn open(
    caller: Caller,
    Path([database, schema, pipe, channel]): Path<[String; 4]>,
    body: Bytes,
) -> Reply {
    let opening: Opening = if body.is_empty() { Opening::default() } else { read_json(&body)? };
    let (pipe, name) = (full_name(&database, &schema, &pipe), fold(&channel));
    let reply = caller.run(move |channels, rights| {
        let channel = channels.open(rights, &pipe, &name, opening.offset_token)?;
        let token = Channels::continuation_token(&channel);
        Ok(json!({ "next_continuation_token": token, "channel_status": status(&pipe, &name, &channel) }))
    });
    Ok(Json(reply.await?).into_response())
}

async fn close(
    caller: Caller,
    Path([database, schema, pipe, channel]): Path<[String; 4]>,
    _: Bytes,
) -> Reply {
    let pipe = full_name(&database, &schema, &pipe);
    caller.run(move |channels, rights| Ok(channels.close(rights, &pipe, &fold(&channel)))).await??;
    Ok(Json(json!({})).into_response())
}

#[derive(Deserialize)]
struct ChannelNames {
    channel_names: Vec<String>,
}

async fn statuses(caller: Caller, Path([database, schema, call]): Path<[String; 3]>, body: Bytes) -> Reply {
    let Some(pipe) = call.strip_suffix(BULK_STATUS) else {
        return Err(Error::unsupported(format_args!("POST pipes/{call}")).into());
    };
    let (pipe, asked) =
        (full_name(&database, &schema, pipe), read_json::<ChannelNames>(&body)?.channel_names);
    let found = caller.run(move |channels, rights| {
        let names: Vec<_> = asked.iter().map(|name| fold(name)).collect();
        let channels = channels.find(rights, &pipe, &names)?;
        let found = asked.into_iter().zip(names).zip(channels);
        Ok(found
            .filter_map(|((asked, name), channel)| Some((asked, status(&pipe, &name, &channel?))))
            .collect::<Map<_, _>>())
    });
    Ok(Json(json!({ "channel_statuses": found.await? })).into_response())
}

fn status(pipe: &ObjectName, name: &str, channel: &Channel) -> Value {
    let (error, rejected) = (channel.last_error.as_ref(), channel.rows_parsed - channel.rows_inserted);
    json!({
        "database_name": pipe.database,
        "schema_name": pipe.schema,
        "pipe_name": pipe.name,
        "channel_name": name,
        "channel_status_code": "SUCCESS",
        "last_committed_offset_token": channel.offset_token,
        "created_on_ms": channel.created_at.as_millisecond(),
        "rows_inserted": channel.rows_inserted,
        "rows_parsed": channel.rows_parsed,
        // Opening a channel gives the first name, and the bulk call the second.
        "rows_error_count": rejected,
        "rows_errors": rejected,
        "last_error_offset_upper_bound": error.and_then(|error| error.offset_token.as_ref()),
        "last_error_message": error.map(|error| &error.message),
        "last_error_timestamp": error.map(|error| error.at.as_millisecond()),
        "snowflake_avg_processing_latency_ms": channel.latency_ms.round() as u64,
    })
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Tokens {
    continuation_token: Option<String>,
    start_offset_token: Option<String>,
    end_offset_token: Option<String>,
    /// The older name of the last.
    offset_token: Option<String>,
}

async fn append_to_channel(
    caller: Caller,
    Path([database, schema, pipe, channel]): Path<[String; 4]>,
    Query(tokens): Query<Tokens>,
    Extension(places): Extension<Arc<Semaphore>>,
    headers: HeaderMap,
    body: Body,
) -> Reply {
    append(caller, full_name(&database, &schema, &pipe), fold(&channel), tokens, places, headers, body).await
}

async fn append_to_table(
    caller: Caller,
    Path([database, schema, table]): Path<[String; 3]>,
    Query(tokens): Query<Tokens>,
    Extension(places): Extension<Arc<Semaphore>>,
    headers: HeaderMap,
    body: Body,
) -> Reply {
    let pipe = Channels::default_pipe(full_name(&database, &schema, &table));
    append(caller, pipe, ELASTIC.to_owned(), tokens, places, headers, body).await
}

async fn append(
    caller: Caller,
    pipe: ObjectName,
    channel: String,
    tokens: Tokens,
    places: Arc<Semaphore>,
    headers: HeaderMap,
    body: Body,
) -> Reply {
    let received_at = Instant::now();
    let place = places.acquire_owned().await.map_err(Error::internal)?;
    let late = |_| {
        Refusal(
            StatusCode::REQUEST_TIMEOUT,
            "ERR_REQUEST_TIMEOUT",
            "The rows were too slow to arrive.".into(),
        )
    };
    let sent = tokio::time::timeout(BODY_TIMEOUT, receive(body)).await.map_err(late)??;
    let offset_token = tokens.end_offset_token.or(tokens.offset_token);
    if tokens.start_offset_token.is_some() && offset_token.is_none() {
        return Err(Error::refusal(
            "startOffsetToken needs endOffsetToken, which is the one that the channel keeps.",
        )
        .into());
    }
    let is_elastic = channel == ELASTIC;
    let appended = caller.run(move |channels, rights| {
        let _place = place;
        let rows = inflate(sent, &headers)?;
        let append =
            Append { continuation_token: tokens.continuation_token, offset_token, rows, received_at };
        Ok(channels.append(rights, &pipe, &channel, &append))
    });
    let token = Channels::continuation_token(&appended.await??);
    let reply =
        if is_elastic { json!({ "message": "OK" }) } else { json!({ "next_continuation_token": token }) };
    Ok(Json(reply).into_response())
}

async fn receive(body: Body) -> Result<Vec<u8>> {
    use futures::StreamExt;
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
    while let Some(chunk) = chunks.next().await {
        bytes.extend_from_slice(&chunk.map_err(|_| Error::refusal("The request's body was cut short."))?);
        if bytes.len() > BODY_BYTES_MAX {
            discard(Body::from_stream(chunks)).await;
            return Err(Error::new(ErrorCode::LimitExceeded, "A request may send at most 4 MiB of rows."));
        }
    }
    Ok(bytes)
}

fn inflate(sent: Vec<u8>, headers: &HeaderMap) -> Result<Vec<u8>> {
    let encoding = headers.get(header::CONTENT_ENCODING).map(|name| name.as_bytes().to_ascii_lowercase());
    let corrupt = |_| Error::refusal("The rows are not compressed as Content-Encoding says.");
    let inflating: Box<dyn Read> = match (encoding.as_deref(), &sent[..]) {
        (Some(b"gzip"), sent) => Box::new(flate2::bufread::MultiGzDecoder::new(sent)),
        (Some(b"zstd"), sent) => Box::new(zstd::Decoder::with_buffer(sent).map_err(corrupt)?),
        // Taking these for text would acknowledge every row, and load none.
        (None | Some(b"identity"), [0x1F, 0x8B, ..] | [0x28, 0xB5, 0x2F, 0xFD, ..]) => {
            return Err(Error::refusal("The rows are compressed. Say so in Content-Encoding."));
        }
        (None | Some(b"identity"), [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]) => {
            return Err(Error::refusal("The rows are in UTF-16. Send them in UTF-8."));
        }
        (None | Some(b"identity"), _) => return Ok(sent),
        _ => return Err(Error::refusal("Content-Encoding must be gzip or zstd.")),
    };
    let mut rows = Vec::new();
    if inflating.take(INFLATED_BYTES_MAX + 1).read_to_end(&mut rows).map_err(corrupt)? as u64
        > INFLATED_BYTES_MAX
    {
        return Err(Error::new(ErrorCode::LimitExceeded, "A request's rows may inflate to at most 64 MiB."));
    }
    Ok(rows)
}
