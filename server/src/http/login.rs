//! Logging in and out, and renewing a session's token.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use futures::StreamExt;
use moulin_engine::{Attempt, Client, Passcode, Password, Proof, SessionStart, blocking};
use moulin_types::{Error, ErrorCode, Result, excerpt};
use serde::Deserialize;
use serde_json::{Map, Value as Json, json};

use super::answer::parameter_list;
use super::envelope::{Failure, Origin, Reply, credentials, read_json, same_secret, success};
use super::sessions::{ClientKind, ClientSession};
use super::{App, QUERY_BYTES_MAX, console};
use crate::listener::Peer;

/// How Moulin's own command line introduces itself.
pub const CLI_APP_ID: &str = "MoulinCli";
/// A login with the token that the server keeps in its data folder.
pub const OWNER_AUTHENTICATOR: &str = "MOULIN_OWNER";

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LoginContext {
    database_name: Option<String>,
    schema_name: Option<String>,
    warehouse: Option<String>,
    role_name: Option<String>,
}

#[derive(Deserialize)]
struct LoginRequest {
    data: Login,
}

#[derive(Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
struct Login {
    login_name: Option<String>,
    password: Option<String>,
    authenticator: Option<String>,
    token: Option<String>,
    passcode: Option<String>,
    /// `passcode` if there is one, on its own or at the end of the password.
    ext_authn_duo_method: Option<String>,
    chosen_new_password: Option<String>,
    secondary_roles: Option<String>,
    client_app_id: Option<String>,
    client_app_version: Option<String>,
    client_capabilities: Option<Map<String, Json>>,
    session_parameters: Option<Map<String, Json>>,
}

impl Login {
    /// Tools built on the connectors send their own name and version, so those do not tell 4.x from 5.x.
    fn client_kind(&self) -> ClientKind {
        let takes_endpoint = |can: &Map<_, _>| can.contains_key("GCS_ENDPOINT_IN_STAGE_LOCATIONINFO");
        match self.client_app_id.as_deref() {
            Some(CLI_APP_ID | console::APP_ID) => ClientKind::Cli,
            Some("JavaScript") => ClientKind::Node,
            _ if self.client_capabilities.as_ref().is_some_and(takes_endpoint) => ClientKind::Universal,
            _ => ClientKind::Classic,
        }
    }

    fn attempt(&self, app: &App, peer: Peer) -> Result<Attempt> {
        let token = self.token.clone().unwrap_or_default();
        let proof = match self.authenticator.as_deref().unwrap_or_default().to_ascii_uppercase().as_str() {
            "" | "SNOWFLAKE" | "USERNAME_PASSWORD_MFA" => Proof::Password(Password {
                text: self.password.clone().unwrap_or_default(),
                passcode: match self.passcode.clone().filter(|passcode| !passcode.is_empty()) {
                    Some(passcode) => Passcode::Given(passcode),
                    None if self.ext_authn_duo_method.as_deref() == Some("passcode") => Passcode::Appended,
                    None => Passcode::None,
                },
                replacement: self.chosen_new_password.clone(),
            }),
            "SNOWFLAKE_JWT" => Proof::KeyPair(token),
            "PROGRAMMATIC_ACCESS_TOKEN" => Proof::AccessToken(token),
            "OAUTH" => Proof::Oauth(token),
            OWNER_AUTHENTICATOR => Proof::Owner(same_secret(&token, &app.owner_token)),
            other => return Err(Error::unsupported(format!("authenticator {}", excerpt(other.as_bytes())))),
        };
        let client = Client {
            address: peer.address,
            name: self.client_app_id.clone(),
            version: self.client_app_version.clone(),
        };
        Ok(Attempt { proof, login_name: self.login_name.clone(), client })
    }

    fn wants_secondary_roles(&self) -> Result<Option<bool>> {
        match self.secondary_roles.as_deref().unwrap_or_default().to_ascii_uppercase().as_str() {
            "" | "DEFAULT" => Ok(None),
            "ALL" => Ok(Some(true)),
            "NONE" => Ok(Some(false)),
            _ => Err(Error::refusal("secondary_roles must be ALL, NONE or DEFAULT.")),
        }
    }
}

/// Clients send a parameter's value as any JSON scalar, and null for one that they do not set.
pub fn parameters_as_text(parameters: Option<Map<String, Json>>) -> Vec<(String, String)> {
    let as_text = |(name, value)| match value {
        Json::Null => None,
        Json::String(text) => Some((name, text)),
        other => Some((name, other.to_string())),
    };
    parameters.into_iter().flatten().filter_map(as_text).collect()
}

pub async fn open_session(
    app: &Arc<App>,
    context: LoginContext,
    origin: &Origin,
    peer: Peer,
    body: &[u8],
) -> Result<Arc<ClientSession>> {
    let login = read_json::<LoginRequest>(body)?.data;
    let secondary_roles = login.wants_secondary_roles()?;
    let identity = app.engine.users().authenticate(login.attempt(app, peer)?).await;
    // The name stays out of the log: people type passwords there.
    let identity = identity.inspect_err(
        |error| tracing::warn!(code = error.code().number(), from = %peer.address, "login refused"),
    )?;
    let kind = login.client_kind();
    let start = SessionStart {
        database: context.database_name,
        schema: context.schema_name,
        warehouse: context.warehouse,
        role: context.role_name,
        secondary_roles,
        parameters: parameters_as_text(login.session_parameters),
        // The owner's port is of no use to whoever is handed a URL.
        server_url: (peer.is_encrypted || !app.engine.settings().is_encrypted()).then(|| origin.0.clone()),
    };
    let server = Arc::clone(app);

    blocking(move || server.sessions.open(server.engine.session_for(&identity, start)?, identity, kind)).await
}

pub async fn log_in(
    State(app): State<Arc<App>>,
    Query(context): Query<LoginContext>,
    origin: Origin,
    peer: Peer,
    body: Bytes,
) -> Reply {
    let session = open_session(&app, context, &origin, peer, &body).await?;
    let state = session.engine.state();
    Ok(success(json!({
        "token": session.token(),
        "masterToken": session.master_token(),
        "validityInSeconds": app.sessions.token_life.as_secs().max(1),
        "masterValidityInSeconds": app.sessions.idle_max.as_secs().max(1),
        "sessionId": session.id,
        "displayUserName": session.identity.user,
        "serverVersion": env!("CARGO_PKG_VERSION"),
        "parameters": parameter_list(&state),
        "sessionInfo": {
            "databaseName": state.database,
            "schemaName": state.schema,
            "warehouseName": state.warehouse,
            "roleName": state.role,
        },
    })))
}

pub fn session_token(headers: &HeaderMap) -> Result<&str, Failure> {
    let token = credentials(headers, "Snowflake").and_then(|rest| rest.strip_prefix("Token="));
    token.map(|token| token.trim_matches('"')).ok_or_else(|| {
        Failure::with_status(
            StatusCode::UNAUTHORIZED,
            Error::new(ErrorCode::BadLogin, "The request has no session token."),
        )
    })
}

pub async fn renew(State(app): State<Arc<App>>, peer: Peer, headers: HeaderMap, _body: Bytes) -> Reply {
    let session = app.sessions.renew(session_token(&headers)?)?;
    app.confirm_session(&session, peer).await?;
    Ok(success(json!({
        "sessionToken": session.token(),
        "masterToken": session.master_token(),
        "validityInSecondsST": app.sessions.token_life.as_secs().max(1),
        "validityInSecondsMT": app.sessions.idle_max.as_secs().max(1),
        "sessionId": session.id,
    })))
}

#[derive(Deserialize)]
pub struct SessionAction {
    delete: bool,
}

pub async fn log_out(
    State(app): State<Arc<App>>,
    Query(action): Query<SessionAction>,
    headers: HeaderMap,
    _body: Bytes,
) -> Reply {
    let token = session_token(&headers)?.to_owned();
    if !action.delete {
        return Err(Error::unsupported("POST /session without delete=true").into());
    }
    blocking(move || app.sessions.close(&token)).await?;
    Ok(success(Json::Null))
}

/// The reply to a heartbeat, and to telemetry, which is thrown away.
pub async fn acknowledge(body: Body) -> Response {
    discard(body).await;
    success(Json::Null)
}

/// A client that is still sending would see a broken connection in place of the reply.
pub async fn discard(body: Body) {
    let (mut pieces, mut bytes) = (body.into_data_stream(), 0);
    while bytes <= QUERY_BYTES_MAX
        && let Some(Ok(piece)) = pieces.next().await
    {
        bytes += piece.len();
    }
}
