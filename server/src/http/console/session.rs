//! A browser's session, which is an ordinary one whose master token is cut in two.
//!
//! One half is a cookie that no script can read. The other is kept by the page, which sends it as a header: no
//! other site can read or send that, so none can forge a request. Nor is the cookie of use to another server on
//! the same host, which browsers send it to whatever the port.

use std::sync::Arc;

use axum::Extension;
use axum::body::Bytes;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use moulin_engine::blocking;
use moulin_types::{Error, ErrorCode};
use serde_json::{Value as Json, json};

use crate::http::App;
use crate::http::authenticate::pass_on;
use crate::http::envelope::{Envelope, Failure, Origin, Reply, error_number, success};
use crate::http::login::{LoginContext, open_session};
use crate::http::sessions::ClientSession;
use crate::listener::Peer;

const KEY_HEADER: &str = "x-moulin-console";
/// Half of the token's secret: 96 bits.
const KEY_CHARACTERS: usize = 24;

/// Servers on one host share its cookies, so each names its own.
fn cookie_name(Origin(url): &Origin) -> String {
    let port = url.rsplit(':').next().and_then(|port| port.parse::<u16>().ok());
    format!("moulin{}", port.map(|port| format!("-{port}")).unwrap_or_default())
}

/// Without a path, it goes only to the folder of the request that sets it, also below a proxy's prefix.
fn set_cookie(origin: &Origin, value: Option<&str>) -> [(header::HeaderName, String); 1] {
    let secure = if origin.0.starts_with("https:") { "; Secure" } else { "" };
    let (value, expiry) = value.map_or(("", "; Max-Age=0"), |value| (value, ""));
    [(
        header::SET_COOKIE,
        format!("{}={value}; HttpOnly; SameSite=Strict{secure}{expiry}", cookie_name(origin)),
    )]
}

fn master_token(headers: &HeaderMap, origin: &Origin) -> Option<String> {
    let prefix = cookie_name(origin) + "=";
    let lines =
        headers.get_all(header::COOKIE).iter().filter_map(|line| std::str::from_utf8(line.as_bytes()).ok());
    let cookie =
        lines.flat_map(|line| line.split(';')).find_map(|cookie| cookie.trim().strip_prefix(&prefix))?;
    Some(format!("{cookie}{}", headers.get(KEY_HEADER)?.to_str().ok()?))
}

/// A form cannot send the header, and another site's script would need a permission that is never given.
pub async fn require_own_page(request: Request, next: Next) -> Reply {
    let headers = request.headers();
    let is_foreign = headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin");
    if is_foreign || !headers.contains_key(KEY_HEADER) {
        let error = Error::new(ErrorCode::AccessDenied, "Only the console's own page may make this request.");
        return Err(Failure::with_status(StatusCode::FORBIDDEN, error));
    }
    let mut response = next.run(request).await;
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}

/// Hands the session to the handler, as an extension. This alone does not count as use of it.
pub async fn require_session(
    State(app): State<Arc<App>>,
    peer: Peer,
    origin: Origin,
    request: Request,
    next: Next,
) -> Response {
    let token = master_token(request.headers(), &origin).unwrap_or_default();
    let session = match app.sessions.of_master(&token) {
        Ok(session) => app.confirm_session(&session, peer).await.map(|()| session),
        refused => refused,
    };
    pass_on(session, request, next).await.unwrap_or_else(|error| {
        let is_over = matches!(error.code(), ErrorCode::MasterTokenExpired | ErrorCode::SessionGone);
        let (code, message) = (Some(error_number(&error)), Some(error.message().to_owned()));
        let reply = Envelope { success: false, code, message, data: json!({ "isSignedOut": is_over }) };
        (StatusCode::UNAUTHORIZED, axum::Json(reply)).into_response()
    })
}

pub async fn sign_in(State(app): State<Arc<App>>, peer: Peer, origin: Origin, body: Bytes) -> Reply {
    let token = open_session(&app, LoginContext::default(), &origin, peer, &body).await?.master_token();
    let (cookie, key) = token.split_at(token.len() - KEY_CHARACTERS);
    Ok((set_cookie(&origin, Some(cookie)), success(json!({ "key": key }))).into_response())
}

pub async fn sign_out(
    State(app): State<Arc<App>>,
    Extension(session): Extension<Arc<ClientSession>>,
    origin: Origin,
) -> Reply {
    blocking(move || {
        app.sessions.end(&session);
        Ok(())
    })
    .await?;
    Ok((set_cookie(&origin, None), success(Json::Null)).into_response())
}

/// The page also asks this when its user does something, to keep the session alive.
pub async fn describe(Extension(session): Extension<Arc<ClientSession>>) -> Response {
    session.touch();
    let state = session.engine.state();
    success(json!({
        "user": state.user,
        "role": state.role,
        "database": state.database,
        "schema": state.schema,
        "inTransaction": session.engine.in_transaction(),
        "version": env!("CARGO_PKG_VERSION"),
    }))
}
