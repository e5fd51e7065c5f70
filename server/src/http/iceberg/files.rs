//! The files of lent snapshots, through S3's GetObject and HeadObject, which every engine can call.
//!
//! The session token is a bearer token like any other here, so the signature beside it is not checked.

use std::ops::Range;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::TryStreamExt;
use jiff::fmt::rfc2822::DateTimePrinter;
use moulin_engine::blocking;
use moulin_iceberg::File;
use moulin_types::Error;
use xxhash_rust::xxh3::xxh3_128;

use crate::http::App;
use crate::http::envelope::status_of;
use crate::listener::Peer;

const TOKEN_HEADER: &str = "x-amz-security-token";

pub struct Refusal(StatusCode, &'static str, String);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let (status, code) = match status_of(&error) {
            status if status.is_server_error() => (status, "InternalError"),
            _ => (StatusCode::FORBIDDEN, "AccessDenied"),
        };
        Self(status, code, error.message().to_owned())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self(status, code, message) = self;
        let message = message.replace('&', "&amp;").replace('<', "&lt;");
        let body = format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>");
        (status, [(header::CONTENT_TYPE, "application/xml")], body).into_response()
    }
}

/// Never status 404, which some readers take for a file that they may pass over.
fn not_lent() -> Refusal {
    let message = "No snapshot that is lent under this token has the file. Load the table again.";
    Refusal(StatusCode::FORBIDDEN, "AccessDenied", message.to_owned())
}

pub async fn serve(
    State(app): State<Arc<App>>,
    Path(key): Path<String>,
    peer: Peer,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let pass = text(TOKEN_HEADER).and_then(|token| app.iceberg.pass(token)).ok_or_else(not_lent)?;
    app.confirm(&pass.caller.identity, peer).await?;
    let tag = format!("\"{:032x}-1\"", xxh3_128(key.as_bytes()));
    let file = blocking(move || app.iceberg.open(&pass, &key)).await?.ok_or_else(not_lent)?;

    let (size, asked) = (file.size, text("range").and_then(|range| byte_range(range, file.size)));
    let range = asked.clone().unwrap_or(0..size);
    if range.is_empty() {
        let message = format!("The file has {size} bytes.");
        return Err(Refusal(StatusCode::RANGE_NOT_SATISFIABLE, "InvalidRange", message));
    }
    let changed_at = DateTimePrinter::new().timestamp_to_rfc9110_string(&file.changed_at);
    let headers = [
        (header::CONTENT_LENGTH, (range.end - range.start).to_string()),
        (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
        (header::ACCEPT_RANGES, "bytes".to_owned()),
        (header::CACHE_CONTROL, "no-store".to_owned()),
        (header::ETAG, tag),
        (header::LAST_MODIFIED, changed_at.map_err(Error::internal)?),
    ];
    let mut response = (headers, body(Arc::new(file), range)).into_response();
    if let Some(Range { start, end }) = asked {
        let part = HeaderValue::try_from(format!("bytes {start}-{}/{size}", end - 1));
        response.headers_mut().insert(header::CONTENT_RANGE, part.map_err(Error::internal)?);
        *response.status_mut() = StatusCode::PARTIAL_CONTENT;
    }
    Ok(response)
}

/// A piece that is damaged ends the reply short of its length.
fn body(file: Arc<File>, range: Range<u64>) -> Body {
    let pieces = futures::stream::try_unfold(range, move |rest| {
        let file = Arc::clone(&file);
        blocking(move || {
            let piece = (!rest.is_empty()).then(|| file.piece(rest.clone())).transpose()?;
            Ok(piece.map(|piece| (piece.clone(), rest.start + piece.len() as u64..rest.end)))
        })
    });
    Body::from_stream(pieces.inspect_err(|error| tracing::error!(%error, "sending a table's file failed")))
}

/// The part of a file that a Range header asks for. `None` for anything but one range, which S3 ignores too.
fn byte_range(header: &str, size: u64) -> Option<Range<u64>> {
    Some(match header.strip_prefix("bytes=")?.split_once('-')? {
        ("", last_bytes) => size.saturating_sub(last_bytes.parse().ok()?)..size,
        (first, "") => first.parse().ok()?..size,
        (first, last) => {
            let (first, last): (u64, u64) = (first.parse().ok()?, last.parse().ok()?);
            (first <= last).then_some(first..last.saturating_add(1).min(size))?
        }
    })
}
