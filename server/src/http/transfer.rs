//! The files of PUT and GET.
//!
//! Clients are told that the stage is in Google Cloud Storage, with this server as its endpoint: of
//! the stores that they know, only that one works over plain http. The statement's token opens
//! one folder for writing, or the listed files for reading, and a URL only its own file. Both end with their
//! session, their privilege or their time. An upload is on disk before it is acknowledged.

use std::io::{self, Write};
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{self, FromRequestParts, Path, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use futures::StreamExt;
use moulin_engine::{Download, Privilege, Upload, blocking};
use moulin_ingest::stage::{FileStore, OpenFile};
use moulin_storage::ObjectId;
use moulin_types::{Error, ErrorCode, Result};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::App;
use super::answer::{Answer, Content};
use super::envelope::{Failure, Origin, Reply, credentials};
use super::queries::{Query, Scope};
use super::sessions::ClientKind;
use crate::listener::Peer;

/// With the value 0, it asks for status 412 if the file exists.
pub const ONLY_IF_ABSENT_HEADER: &str = "x-goog-if-generation-match";
/// A bucket and a prefix, which clients put between the endpoint and a file's name.
const LOCATION: &str = "stage/files/";
const PIECE_BYTES: usize = 1 << 20;
/// A transfer's token lasts as long as a session token while unused, and this many times as long at most.
const TOKEN_LIVES_MAX: u32 = 6;

pub fn encode_path(name: &str) -> impl std::fmt::Display {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');
    utf8_percent_encode(name, ESCAPED)
}

fn token(query: &Query, scope: Scope) -> String {
    format!("{}.{}", query.id, query.pass(scope))
}

/// Connector 4.x uses an endpoint only over https, so it gets a URL for each file.
fn presigned_url(query: &Query, client: ClientKind, origin: &Origin, name: &str) -> Option<String> {
    (client == ClientKind::Classic).then(|| {
        format!("{}/{LOCATION}{}?token={}", origin.0, encode_path(name), token(query, Scope::File(name)))
    })
}

fn stage_info(query: &Query, client: ClientKind, origin: &Origin) -> Json {
    json!({
        "locationType": "GCS",
        "location": LOCATION,
        "region": "local",
        // Without this, clients would turn to Google.
        "endPoint": origin.0,
        "isClientSideEncrypted": false,
        "creds": if client == ClientKind::Classic { json!({}) } else { json!({ "GCS_ACCESS_TOKEN": token(query, Scope::Files) }) },
    })
}

pub fn describe_upload(upload: &Upload, query: &Query, client: ClientKind, origin: &Origin) -> Json {
    let mut stage = stage_info(query, client, origin);
    // Connector 4.x repeats the statement for each file, with the file's final name as the source.
    if let Some(url) =
        upload.source.rsplit('/').next().and_then(|name| presigned_url(query, client, origin, name))
    {
        stage["presignedUrl"] = url.into();
    }
    json!({
        "command": "UPLOAD",
        "src_locations": [upload.source],
        "parallel": upload.parallel,
        // Files of any size come in one request.
        "threshold": 1u64 << 40,
        "autoCompress": upload.auto_compress,
        "overwrite": upload.overwrite,
        "sourceCompression": upload.source_compression.to_ascii_lowercase(),
        "encryptionMaterial": null,
        "stageInfo": stage,
    })
}

pub fn describe_download(download: &Download, query: &Query, client: ClientKind, origin: &Origin) -> Json {
    json!({
        "command": "DOWNLOAD",
        "src_locations": download.keys,
        "localLocation": download.target,
        "parallel": download.parallel,
        "encryptionMaterial": [],
        "stageInfo": stage_info(query, client, origin),
        "presignedUrls": download.keys.iter().filter_map(|key| presigned_url(query, client, origin, key)).collect::<Json>(),
    })
}

/// The PUT or GET whose token the request carries, and the file that the request names.
pub struct Grant {
    pub answer: Arc<Answer>,
    pub stage: ObjectId,
    pub key: String,
}

#[derive(Deserialize)]
struct Presigned {
    token: String,
}

impl FromRequestParts<Arc<App>> for Grant {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Failure> {
        let Path(name) = Path::<String>::from_request_parts(parts, app).await.map_err(|_| out_of_scope())?;
        let (query, answer) = redeem(app, parts, &name)?;
        let peer = Peer::from_request_parts(parts, app).await.map_err(|_| out_of_scope())?;
        app.confirm(&query.identity, peer).await.map_err(Failure::by_kind)?;
        let (need, stage, key) = match &answer.content {
            Content::Upload(upload) if !name.contains('/') => {
                (Privilege::Write, upload.stage, format!("{}{name}", upload.prefix))
            }
            Content::Download(download) if download.keys.binary_search(&name).is_ok() => {
                (Privilege::Read, download.stage, name)
            }
            _ => return Err(out_of_scope()),
        };
        let (app, state) = (Arc::clone(app), answer.state.clone());
        blocking(move || {
            app.ingest.stages().authorize_transfer(&app.engine.context_after(state), need, stage)
        })
        .await
        .map_err(Failure::by_kind)?;
        Ok(Self { answer, stage, key })
    }
}

fn redeem(app: &App, parts: &Parts, name: &str) -> Result<(Arc<Query>, Arc<Answer>), Failure> {
    // Each status makes its kind of client run the statement again, for a new token.
    let (token, scope, refusal) = match extract::Query::<Presigned>::try_from_uri(&parts.uri) {
        Ok(presigned) => (presigned.0.token, Scope::File(name), StatusCode::BAD_REQUEST),
        Err(_) => {
            let token = credentials(&parts.headers, "Bearer").unwrap_or_default();
            (token.to_owned(), Scope::Files, StatusCode::UNAUTHORIZED)
        }
    };
    let unused_max = app.sessions.token_life;
    let query = token
        .split_once('.')
        .and_then(|(id, pass)| app.queries.with_pass(id, pass, scope, unused_max * TOKEN_LIVES_MAX))
        .filter(|query| !query.cancel.is_cancelled() && query.unused_for() < unused_max);
    query
        .inspect(|query| query.touch())
        .and_then(|query| Some((query.clone(), query.answer()?.clone())))
        .ok_or_else(|| {
            let error =
                Error::new(ErrorCode::AccessDenied, "The transfer's token is not valid, or has expired.");
            Failure::with_status(refusal, error)
        })
}

fn out_of_scope() -> Failure {
    Failure::by_kind(Error::new(ErrorCode::AccessDenied, "The transfer's token does not cover this file."))
}

fn no_such_file() -> Failure {
    Failure::with_status(
        StatusCode::NOT_FOUND,
        Error::new(ErrorCode::FileNotFound, "The stage has no such file."),
    )
}

pub async fn probe(State(app): State<Arc<App>>, Grant { stage, key, .. }: Grant) -> Reply {
    let version = blocking(move || app.ingest.stages().internal_files(stage)?.stat(&key))
        .await
        .map_err(Failure::by_kind)?;
    Ok([(header::CONTENT_LENGTH, version.ok_or_else(no_such_file)?.size)].into_response())
}

pub async fn download(State(app): State<Arc<App>>, Grant { answer, stage, key }: Grant) -> Reply {
    if !matches!(answer.content, Content::Download(_)) {
        return Err(out_of_scope());
    }
    send_file(move || app.ingest.stages().internal_files(stage)?.open(&key)).await
}

/// Sends the file that `open` finds, a piece at a time.
pub async fn send_file(open: impl FnOnce() -> Result<Option<Box<dyn OpenFile>>> + Send + 'static) -> Reply {
    let opened = blocking(move || {
        let Some(file) = open()? else { return Ok(None) };
        let size = file.version().map_err(read_failed)?.size;
        Ok(Some((Arc::<dyn OpenFile>::from(file), size)))
    });
    let (file, size) = opened.await.map_err(Failure::by_kind)?.ok_or_else(no_such_file)?;
    let pieces = futures::stream::try_unfold(0, move |offset| {
        let file = Arc::clone(&file);
        blocking(move || {
            let mut piece = vec![0; size.saturating_sub(offset).min(PIECE_BYTES as u64) as usize];
            let length = file.read_at(&mut piece, offset).map_err(read_failed)?;
            piece.truncate(length);
            Ok((length > 0).then(|| (Bytes::from(piece), offset + length as u64)))
        })
    });
    Ok((
        [(header::CONTENT_LENGTH, size)],
        [(header::CONTENT_TYPE, "application/octet-stream")],
        Body::from_stream(pieces),
    )
        .into_response())
}

fn read_failed(error: io::Error) -> Error {
    Error::io("read a staged file", error)
}

pub async fn upload(
    State(app): State<Arc<App>>,
    Grant { answer, stage, key }: Grant,
    headers: HeaderMap,
    body: Body,
) -> Reply {
    let Content::Upload(Upload { overwrite, .. }) = answer.content else { return Err(out_of_scope()) };
    let only_if_absent = headers.get(ONLY_IF_ABSENT_HEADER).is_some_and(|generation| generation == "0");
    let stored =
        receive(app, stage, key, body, overwrite && !only_if_absent).await.map_err(Failure::by_kind)?;
    // Connector 4.x has no way to hear that its file was skipped.
    Ok(if stored || !only_if_absent { StatusCode::OK } else { StatusCode::PRECONDITION_FAILED }
        .into_response())
}

/// A thread is taken only to write each piece, so slow clients hold none. A body that is cut short leaves nothing.
async fn receive(app: Arc<App>, stage: ObjectId, key: String, body: Body, overwrite: bool) -> Result<bool> {
    let mut file = blocking(move || app.ingest.stages().begin_upload(stage, &key)).await?;
    let (mut incoming, mut piece) = (body.into_data_stream(), Vec::new());
    loop {
        let next = incoming.next().await.transpose().map_err(|error| Error::io("receive a file", error))?;
        piece.extend_from_slice(next.as_deref().unwrap_or_default());
        if next.is_none() || piece.len() >= PIECE_BYTES {
            (file, piece) = blocking(move || {
                file.write_all(&piece).map_err(|error| Error::io("store a file", error))?;
                piece.clear();
                Ok((file, piece))
            })
            .await?;
        }
        if next.is_none() {
            return blocking(move || file.finish(overwrite)).await;
        }
    }
}
