//! What every request and reply of the protocols has in common.

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header, request::Parts};
use axum::response::{IntoResponse, Response};
use moulin_types::{Error, ErrorCode, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use subtle::ConstantTimeEq;
use uuid::Uuid;

use crate::listener::Peer;

#[derive(Serialize)]
pub struct Envelope<T> {
    pub success: bool,
    pub code: Option<String>,
    pub message: Option<String>,
    pub data: T,
}

pub fn success(data: impl Serialize) -> Response {
    Json(Envelope { success: true, code: None, message: None, data }).into_response()
}

/// An error as clients expect it. The session protocol sends even these with status 200.
pub struct Failure {
    status: StatusCode,
    error: Error,
    /// An object, with what the reply has beside the error.
    data: serde_json::Value,
}

impl Failure {
    pub fn with_status(status: StatusCode, error: Error) -> Self {
        Self { status, error, data: json!({}) }
    }

    /// For the protocols that tell errors apart by status.
    pub fn by_kind(error: Error) -> Self {
        Self::with_status(status_of(&error), error)
    }

    pub fn of_query(query_id: Uuid, error: Error) -> Self {
        Self::from(error).with_data(json!({ "queryId": query_id }))
    }

    pub fn with_data(self, data: serde_json::Value) -> Self {
        Self { data, ..self }
    }

    pub fn code(&self) -> ErrorCode {
        self.error.code()
    }
}

/// Logs the error if it is the server's own.
pub fn status_of(error: &Error) -> StatusCode {
    let status = match error.code() {
        ErrorCode::BadJwt
        | ErrorCode::BadAccessToken
        | ErrorCode::BadOauthToken
        | ErrorCode::OauthTokenExpired
        | ErrorCode::UserDisabled
        | ErrorCode::UserLocked
        | ErrorCode::SessionGone
        | ErrorCode::SessionExpired => StatusCode::UNAUTHORIZED,
        ErrorCode::AccessDenied | ErrorCode::AddressRefused | ErrorCode::RoleNotInToken => {
            StatusCode::FORBIDDEN
        }
        ErrorCode::NotFound => StatusCode::NOT_FOUND,
        ErrorCode::LimitExceeded => StatusCode::TOO_MANY_REQUESTS,
        ErrorCode::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        _ if error.is_transient() => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::BAD_REQUEST,
    };
    if status.is_server_error() {
        tracing::error!(%error, "request failed");
    }
    status
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::with_status(StatusCode::OK, error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let code = error_number(&self.error);
        let mut data = self.data;
        (data["errorCode"], data["sqlState"]) = (json!(code), json!(self.error.code().sql_state()));
        let message = Some(self.error.message().to_owned());
        (self.status, Json(Envelope { success: false, code: Some(code), message, data })).into_response()
    }
}

pub type Reply = Result<Response, Failure>;

pub fn error_number(error: &Error) -> String {
    format!("{:06}", error.code().number())
}

/// Clients send no reliable content type. The error leaves out serde's words, which may quote a password.
pub fn read_json<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body).map_err(|error| {
        let message = format!(
            "The request's body is not the JSON expected, at line {} column {}.",
            error.line(),
            error.column()
        );
        Error::refusal(message)
    })
}

/// What follows `scheme` in the Authorization header.
pub fn credentials<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a str> {
    let (given, rest) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    given.eq_ignore_ascii_case(scheme).then(|| rest.trim())
}

/// 192 random bits, as text that is safe in a URL or a header.
pub fn new_secret() -> String {
    hex::encode(rand::random::<[u8; 24]>())
}

pub fn same_secret(given: &str, kept: &str) -> bool {
    given.as_bytes().ct_eq(kept.as_bytes()).into()
}

/// Where the client reaches this server, such as `http://127.0.0.1:8642`, for the URLs in a reply.
pub struct Origin(pub String);

impl<S: Sync> FromRequestParts<S> for Origin {
    type Rejection = (StatusCode, &'static str);

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Self::Rejection> {
        let host = parts.headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let host = host.ok_or((StatusCode::BAD_REQUEST, "The request needs a valid Host header."))?;
        let is_encrypted = Peer::from_request_parts(parts, state).await?.is_encrypted;
        Ok(Self(format!("{}://{host}", if is_encrypted { "https" } else { "http" })))
    }
}
