//! The command line's side of the session protocol.

use std::collections::HashMap;
use std::io::Read;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use moulin_types::ErrorCode;
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value as Json, json};
use ureq::Agent;
use ureq::http::StatusCode;
use ureq::tls::{RootCerts, TlsConfig};
use uuid::Uuid;

use super::connect::DEFAULT_DATABASE;
use super::transfer::{self, Stage, Transfer};
use crate::http::{CLI_APP_ID, OWNER_AUTHENTICATOR, RUNNING_CODE};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const LOGIN_TIMEOUT: Duration = Duration::from_secs(60);
const LOOK_UP_TIMEOUT: Duration = Duration::from_secs(5);
const CANCEL_RETRY_DELAY: Duration = Duration::from_millis(50);

pub type Row = Vec<Option<String>>;

pub struct Login {
    /// Those of the login request that say who signs in.
    pub fields: Json,
    pub role: Option<String>,
    /// Without any, the public ones.
    pub authorities: Option<RootCerts>,
}

impl Login {
    /// With the token that a server keeps in its data folder.
    pub fn owner(token: &str) -> Self {
        let fields = json!({ "AUTHENTICATOR": OWNER_AUTHENTICATOR, "TOKEN": token });
        Self { fields, role: None, authorities: None }
    }
}

/// The failures that have an exit status of their own.
#[derive(Debug, thiserror::Error)]
pub enum Trouble {
    #[error("cannot reach {0}")]
    Unreachable(String),
    #[error("lost the connection to {0}")]
    Lost(String),
    /// As a proxy says of a server that is down, and a server of itself while it stops.
    #[error("the server is not available: {0}")]
    Unavailable(StatusCode),
    #[error("no server is running on {0}, or it is still starting")]
    NoServer(String),
    #[error("cannot sign in")]
    SignIn,
    #[error("--url needs a password in MOULIN_PASSWORD, a token in MOULIN_TOKEN, or a terminal to ask at")]
    NoPassword,
    #[error("interrupted")]
    Interrupted,
}

/// The session as the last statement left it.
#[derive(Clone)]
pub struct SessionContext {
    pub user: String,
    pub role: Option<String>,
    pub database: Option<String>,
    pub schema: Option<String>,
}

#[derive(Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub type_name: String,
}

/// A statement's result. Rows past the first chunk are fetched as they are asked for.
pub struct Answer<'a> {
    pub columns: Vec<Column>,
    pub chunks: Box<dyn Iterator<Item = Result<Vec<Row>>> + 'a>,
}

/// A row whose cells are found by name.
pub struct Record(HashMap<String, String>);

impl Record {
    pub fn of(columns: &[Column], row: Row) -> Self {
        Self(
            columns.iter().zip(row).filter_map(|(column, cell)| Some((column.name.clone(), cell?))).collect(),
        )
    }

    /// Empty for NULL.
    pub fn text(&self, column: &str) -> &str {
        self.0.get(column).map_or("", String::as_str)
    }
}

/// The server's answer to a statement that failed.
#[derive(Debug, thiserror::Error)]
#[error("{code} ({state}): {message}")]
pub struct Refusal {
    pub code: String,
    pub state: String,
    pub message: String,
}

impl Refusal {
    pub fn is(&self, code: ErrorCode) -> bool {
        self.code.parse() == Ok(code.number())
    }
}

#[derive(Deserialize)]
struct Envelope {
    success: bool,
    code: Option<String>,
    message: Option<String>,
    #[serde(default)]
    data: Json,
}

impl Envelope {
    fn data<T: DeserializeOwned>(self) -> Result<T> {
        if self.success {
            return serde_json::from_value(self.data).context("the server's reply is not understood");
        }
        let state = self.data["sqlState"].as_str().unwrap_or_default().to_owned();
        bail!(Refusal {
            code: self.code.unwrap_or_default(),
            state,
            message: self.message.unwrap_or_default()
        })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Tokens {
    #[serde(alias = "token")]
    session_token: String,
    master_token: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rows {
    query_id: Uuid,
    rowtype: Vec<Column>,
    rowset: Vec<Row>,
    #[serde(default)]
    chunks: Vec<IgnoredAny>,
    #[serde(default)]
    chunk_headers: HashMap<String, String>,
}

pub struct Client {
    pub(super) agent: Agent,
    /// Every request goes below this. The URLs in replies would lack a proxy's path.
    pub(super) url: String,
    tokens: Mutex<Tokens>,
    context: Mutex<SessionContext>,
    running_request: Mutex<Option<Uuid>>,
    interrupted_at: Mutex<Option<Instant>>,
}

impl Client {
    pub fn connect(url: &str, Login { fields, role, authorities }: &Login) -> Result<Self> {
        if !url.starts_with("http://") && !url.starts_with("https://") {
            bail!("the server's URL must start with http:// or https://");
        }
        // Credentials go to the server named and nowhere else.
        let config = Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
        let config = config.max_idle_connections_per_host(transfer::TRANSFERS_MAX);
        let tls = TlsConfig::builder().root_certs(authorities.clone().unwrap_or(RootCerts::WebPki)).build();
        let agent: Agent = config.tls_config(tls).timeout_connect(Some(CONNECT_TIMEOUT)).build().into();
        let url = url.trim_end_matches('/').to_owned();
        let mut fields = fields.clone();
        fields["CLIENT_APP_ID"] = CLI_APP_ID.into();
        let request = agent.post(format!("{url}/session/v1/login-request"));
        let request = request.config().timeout_global(Some(LOGIN_TIMEOUT)).build();
        let request = request.query("databaseName", DEFAULT_DATABASE);
        let request = request.query_pairs(role.iter().map(|role| ("roleName", role)));
        let reply = request.send_json(json!({ "data": fields })).map_err(anyhow::Error::from);
        let reply = reply
            .and_then(|reply| read_envelope(reply, &url))
            .with_context(|| Trouble::Unreachable(url.clone()))?;
        let data: Json = reply.data().context(Trouble::SignIn)?;
        let [role, database, schema] =
            ["roleName", "databaseName", "schemaName"].map(|key| text(&data["sessionInfo"][key]));
        let user = text(&data["displayUserName"]).unwrap_or_default();
        Ok(Self {
            agent,
            url,
            tokens: Mutex::new(serde_json::from_value(data)?),
            context: Mutex::new(SessionContext { user, role, database, schema }),
            running_request: Mutex::default(),
            interrupted_at: Mutex::default(),
        })
    }

    pub fn context(&self) -> SessionContext {
        self.context.lock().clone()
    }

    /// Runs one statement. For PUT and GET, that includes moving the files.
    pub fn execute(&self, sql: &str) -> Result<Answer<'_>> {
        let request_id = Uuid::new_v4();
        *self.running_request.lock() = Some(request_id);
        let data = self.go_on().and_then(|()| self.query(sql, request_id));
        *self.running_request.lock() = None;
        let data = data?;
        if let Some(role) = text(&data["finalRoleName"]) {
            let mut context = self.context.lock();
            (context.database, context.schema) =
                (text(&data["finalDatabaseName"]), text(&data["finalSchemaName"]));
            context.role = Some(role);
        }
        if data.get("command").is_some() {
            return transfer::run(self, serde_json::from_value(data)?);
        }
        let Rows { query_id, rowtype, rowset, chunks, chunk_headers } = serde_json::from_value(data)?;
        let later = (1..=chunks.len()).map(move |index| {
            self.go_on()?;
            let request = self.agent.get(format!("{}/results/{query_id}/{index}", self.url));
            let reply = chunk_headers
                .iter()
                .fold(request, |request, (name, value)| request.header(name, value))
                .call()
                .with_context(|| self.lost())?;
            let mut rows = vec![b'['];
            expect_success(reply)?.into_reader().read_to_end(&mut rows).with_context(|| self.lost())?;
            rows.push(b']');
            Ok(serde_json::from_slice(&rows)?)
        });
        Ok(Answer { columns: rowtype, chunks: Box::new(std::iter::once(Ok(rowset)).chain(later)) })
    }

    /// Runs a statement with a small result.
    pub fn records(&self, sql: &str) -> Result<Vec<Record>> {
        let Answer { columns, chunks } = self.execute(sql)?;
        let rows = chunks.collect::<Result<Vec<_>>>()?.into_iter().flatten();
        Ok(rows.map(|row| Record::of(&columns, row)).collect())
    }

    /// One column of a short result. The statement runs beside the session, in its context, and so never
    /// becomes its LAST_QUERY_ID.
    pub fn look_up(&self, sql: &str, column: &str) -> Result<Vec<String>> {
        let SessionContext { role, database, schema, .. } = self.context();
        let body = json!({ "statement": sql, "role": role, "database": database, "schema": schema });
        let request = self.agent.post(format!("{}/api/v2/statements", self.url));
        let request = request.config().timeout_global(Some(LOOK_UP_TIMEOUT)).build();
        let authorization = authorization(&self.tokens.lock().session_token);
        let reply: Json =
            expect_success(request.header("Authorization", authorization).send_json(body)?)?.read_json()?;
        let columns = Vec::<Column>::deserialize(&reply["resultSetMetaData"]["rowType"])?;
        let rows = Vec::<Row>::deserialize(&reply["data"])?.into_iter();
        Ok(rows.map(|row| Record::of(&columns, row).text(column).to_owned()).collect())
    }

    /// Opens a folder of an internal stage for files of any names, which overwrite those that are there.
    pub fn open_upload(&self, location: &str) -> Result<Stage<'_>> {
        let put = format!("PUT 'file://*' {location} OVERWRITE = TRUE AUTO_COMPRESS = FALSE");
        Ok(serde_json::from_value::<Transfer>(self.query(&put, Uuid::new_v4())?)?.into_stage(self))
    }

    /// Makes statements, transfers and results fail from now on. Gives how long that has been so.
    pub fn interrupt(&self) -> Duration {
        self.interrupted_at.lock().get_or_insert_with(Instant::now).elapsed()
    }

    pub fn forget_interrupt(&self) {
        *self.interrupted_at.lock() = None;
    }

    /// Fails after an interrupt.
    pub fn go_on(&self) -> Result<()> {
        self.interrupted_at.lock().map_or(Ok(()), |_| Err(Trouble::Interrupted.into()))
    }

    /// Cancels the statement that another thread waits for. Returns false if there is none.
    pub fn cancel(&self) -> bool {
        let Some(request_id) = *self.running_request.lock() else { return false };
        let request = json!({ "requestId": request_id });
        // The cancellation may overtake its statement.
        while *self.running_request.lock() == Some(request_id)
            && self.call("/queries/v1/abort-request", Some(&request)).is_ok_and(|reply| !reply.success)
        {
            std::thread::sleep(CANCEL_RETRY_DELAY);
        }
        true
    }

    pub fn log_out(&self) -> Result<()> {
        self.call("/session?delete=true", Some(&Json::Null)).map(drop)
    }

    fn query(&self, sql: &str, request_id: Uuid) -> Result<Json> {
        let path = format!("/queries/v1/query-request?requestId={request_id}");
        let mut reply = self.call(&path, Some(&json!({ "sqlText": sql })))?;
        while reply.code.as_deref() == Some(RUNNING_CODE) {
            let path =
                reply.data["getResultUrl"].as_str().context("the server named no result to wait for")?;
            reply = self.call(path, None)?;
        }
        reply.data()
    }

    /// A request in the session, whose token is renewed if it has expired.
    fn call(&self, path: &str, body: Option<&Json>) -> Result<Envelope> {
        let token = self.tokens.lock().session_token.clone();
        let reply = self.send(path, &token, body)?;
        if reply.code != Some(ErrorCode::SessionExpired.number().to_string()) {
            return Ok(reply);
        }
        let master_token = self.tokens.lock().master_token.clone();
        let renewal = json!({ "oldSessionToken": token, "requestType": "RENEW" });
        let tokens: Tokens = self.send("/session/token-request", &master_token, Some(&renewal))?.data()?;
        let token = tokens.session_token.clone();
        *self.tokens.lock() = tokens;
        self.send(path, &token, body)
    }

    fn send(&self, path: &str, token: &str, body: Option<&Json>) -> Result<Envelope> {
        let (url, authorization) = (format!("{}{path}", self.url), authorization(token));
        let reply = match body {
            Some(body) => self.agent.post(url).header("Authorization", authorization).send_json(body),
            None => self.agent.get(url).header("Authorization", authorization).call(),
        };
        read_envelope(reply.with_context(|| self.lost())?, &self.url)
    }

    pub(super) fn lost(&self) -> Trouble {
        Trouble::Lost(self.url.clone())
    }
}

fn authorization(token: &str) -> String {
    format!("Snowflake Token=\"{token}\"")
}

fn text(value: &Json) -> Option<String> {
    value.as_str().map(str::to_owned)
}

fn read_envelope(reply: ureq::http::Response<ureq::Body>, url: &str) -> Result<Envelope> {
    let mut body = Vec::new();
    expect_success(reply)?
        .into_reader()
        .read_to_end(&mut body)
        .with_context(|| Trouble::Lost(url.to_owned()))?;
    serde_json::from_slice(&body).context("the server's reply is not understood")
}

/// The body of a reply with a 2xx status. Any other is an error, in the server's words where it has some.
pub fn expect_success(reply: ureq::http::Response<ureq::Body>) -> Result<ureq::Body> {
    let (status, mut body) = (reply.status(), reply.into_body());
    if status.is_success() {
        return Ok(body);
    }
    Err(match body.read_json::<Envelope>().ok().and_then(|envelope| envelope.message) {
        Some(reason) => anyhow!(reason),
        None if matches!(status.as_u16(), 502..=504) => Trouble::Unavailable(status).into(),
        None => anyhow!("the server answered {status}"),
    })
}
