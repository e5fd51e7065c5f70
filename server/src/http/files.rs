//! Staged files by URL. They are other people's content, so a browser is told to save them, never to show them.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::{HeaderMap, header};
use axum::response::IntoResponse;
use moulin_ingest::external::{encode_segment, file_name};
use moulin_ingest::stage::OpenFile;
use moulin_types::{Error, ErrorCode, Result};

use super::envelope::{Reply, credentials};
use super::login::session_token;
use super::transfer::send_file;
use super::{App, jwt};

/// The user whose session token or key pair the request carries. Blocks.
fn signed_in(app: &App, headers: &HeaderMap) -> Result<String> {
    if let Some(token) = credentials(headers, "Bearer") {
        return jwt::authenticate(&app.engine, token);
    }
    let session = session_token(headers).ok().and_then(|token| app.sessions.authenticate(token).ok());
    let refusal = || Error::new(ErrorCode::BadJwt, "This URL needs a session token or a key-pair JWT.");
    session.map(|session| session.user.clone()).ok_or_else(refusal)
}

pub async fn by_stage(
    State(app): State<Arc<App>>,
    Path((database, schema, stage, key)): Path<(String, String, String, String)>,
    headers: HeaderMap,
) -> Reply {
    download(file_name(&key).to_owned(), move || {
        signed_in(&app, &headers)?;
        app.ingest.external().open_stage_file([&database, &schema, &stage], &key)
    })
    .await
}

pub async fn by_token(
    State(app): State<Arc<App>>,
    Path((token, name)): Path<(String, String)>,
    headers: HeaderMap,
) -> Reply {
    download(name.clone(), move || {
        app.ingest.external().open_signed_file(&token, &name, || signed_in(&app, &headers))
    })
    .await
}

async fn download(
    name: String,
    open: impl FnOnce() -> Result<Option<Box<dyn OpenFile>>> + Send + 'static,
) -> Reply {
    let disposition = format!("attachment; filename*=UTF-8''{}", encode_segment(&name));
    let headers = [
        (header::CONTENT_DISPOSITION, disposition.as_str()),
        (header::CONTENT_TYPE, "application/octet-stream"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CONTENT_SECURITY_POLICY, "sandbox"),
        (header::CACHE_CONTROL, "private, no-store"),
    ];
    Ok((headers, send_file(open).await?).into_response())
}
