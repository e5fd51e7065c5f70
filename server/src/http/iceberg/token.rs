//! The catalog's OAuth endpoint, through which a client chooses a role.
//!
//! The token that it gives is the client's own credential with the role in front. So it is no new secret, ends with
//! that credential, and can do no more: the role is checked at each use.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Form, Json};
use moulin_engine::{Proof, blocking};
use moulin_iceberg::Caller;
use moulin_types::{Error, Result};
use serde::Deserialize;
use serde_json::json;

use crate::http::App;
use crate::http::envelope::status_of;
use crate::listener::Peer;

const ROLE_SCOPE: &str = "session:role:";
/// What clients ask for unless they are told otherwise.
const DEFAULT_SCOPE: &str = "catalog";
/// By which some clients renew a token.
const EXCHANGE_GRANT: &str = "urn:ietf:params:oauth:grant-type:token-exchange";
/// It is followed by the role in hexadecimal, a dot and the credential.
const ROLE_PREFIX: &str = "role.";

fn split(token: &str) -> Option<(String, &str)> {
    let (role, credential) = token.strip_prefix(ROLE_PREFIX)?.split_once('.')?;
    Some((String::from_utf8(hex::decode(role).ok()?).ok()?, credential))
}

/// Takes a token from [`exchange`], or any other bearer token.
pub async fn redeem(app: &Arc<App>, token: &str, peer: Peer) -> Result<Caller> {
    let (role, credential) = split(token).map_or((None, token), |(role, rest)| (Some(role), rest));
    Ok(Caller { identity: app.accept(Proof::Bearer(credential.to_owned()), peer).await?, role })
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Exchange {
    grant_type: String,
    client_secret: String,
    subject_token: String,
    scope: String,
}

pub async fn exchange(
    State(app): State<Arc<App>>,
    peer: Peer,
    Form(Exchange { grant_type, client_secret, subject_token, scope }): Form<Exchange>,
) -> Result<Response, Refusal> {
    let bad = |kind, message: &str| Refusal(StatusCode::BAD_REQUEST, kind, message.to_owned());
    let token = match (grant_type.as_str(), scope.strip_prefix(ROLE_SCOPE)) {
        (EXCHANGE_GRANT, _) => subject_token,
        ("client_credentials", Some(role)) if !role.is_empty() => {
            format!("{ROLE_PREFIX}{}.{client_secret}", hex::encode(role))
        }
        ("client_credentials", _) if ["", DEFAULT_SCOPE].contains(&scope.as_str()) => client_secret,
        ("client_credentials", _) => {
            return Err(bad("invalid_scope", "The scope must be session:role:<name>."));
        }
        _ => return Err(bad("unsupported_grant_type", "The grant type must be client_credentials.")),
    };
    let caller = redeem(&app, &token, peer).await.map_err(Refusal::of("invalid_client"))?;
    blocking(move || app.iceberg.check_path(&caller, &[])).await.map_err(Refusal::of("invalid_scope"))?;
    let reply = json!({
        "access_token": token,
        "token_type": "bearer",
        "issued_token_type": "urn:ietf:params:oauth:token-type:access_token",
    });
    Ok(([(header::CACHE_CONTROL, "no-store")], Json(reply)).into_response())
}

/// In the form of RFC 6749.
pub struct Refusal(StatusCode, &'static str, String);

impl Refusal {
    fn of(kind: &'static str) -> impl Fn(Error) -> Self {
        move |error| {
            let status = status_of(&error);
            let status = if status == StatusCode::FORBIDDEN { StatusCode::BAD_REQUEST } else { status };
            Self(status, kind, error.message().to_owned())
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "error": self.1, "error_description": self.2 }))).into_response()
    }
}
