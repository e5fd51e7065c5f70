//! The command line's side of the session protocol.

use std::collections::HashMap;
use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use moulin_types::ErrorCode;
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};
use ureq::Agent;
use uuid::Uuid;

use super::connect::DEFAULT_DATABASE;
use super::transfer::{self, Stage, Transfer};
use crate::http::{CLI_APP_ID, OWNER_AUTHENTICATOR, RUNNING_CODE};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub type Row = Vec<Option<String>>;

pub enum Credentials {
    Password {
        user: String,
        password: String,
    },
    /// The token that a server keeps in its data folder.
    Owner(String),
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
    /// Empty for NULL.
    pub fn text(&self, column: &str) -> &str {
        self.0.get(column).map_or("", String::as_str)
    }
}

/// The server's answer to a statement that failed.
#[derive(Debug, thiserror::Error)]
#[error("{code} ({state}): {message}")]
pub struct Refusal {
    code: String,
    state: String,
    message: String,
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
    rowtype: Vec<Column>,
    rowset: Vec<Row>,
    #[serde(default)]
    chunks: Vec<ChunkLink>,
    #[serde(default)]
    chunk_headers: HashMap<String, String>,
}

#[derive(Deserialize)]
struct ChunkLink {
    url: String,
}

pub struct Client {
    agent: Agent,
    url: String,
    tokens: Mutex<Tokens>,
    running_request: Mutex<Option<Uuid>>,
}

impl Client {
    pub fn connect(url: &str, credentials: &Credentials) -> Result<Self> {
        if !url.starts_with("http://") {
            bail!("the server's URL must start with http://");
        }
        // Credentials go to the server named and nowhere else.
        let config = Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
        let agent: Agent = config.timeout_connect(Some(CONNECT_TIMEOUT)).build().into();
        let url = url.trim_end_matches('/').to_owned();
        let mut login = match credentials {
            Credentials::Password { user, password } => json!({ "LOGIN_NAME": user, "PASSWORD": password }),
            Credentials::Owner(token) => json!({ "AUTHENTICATOR": OWNER_AUTHENTICATOR, "TOKEN": token }),
        };
        login["CLIENT_APP_ID"] = CLI_APP_ID.into();
        let request = agent.post(format!("{url}/session/v1/login-request?databaseName={DEFAULT_DATABASE}"));
        let reply =
            request.send_json(json!({ "data": login })).with_context(|| format!("cannot reach {url}"))?;
        let tokens = Mutex::new(read_envelope(reply)?.data()?);
        Ok(Self { agent, url, tokens, running_request: Mutex::new(None) })
    }

    /// Runs one statement. For PUT and GET, that includes moving the files.
    pub fn execute(&self, sql: &str) -> Result<Answer<'_>> {
        let request_id = Uuid::new_v4();
        *self.running_request.lock() = Some(request_id);
        let data = self.query(sql, request_id);
        *self.running_request.lock() = None;
        let data = data?;
        if data.get("command").is_some() {
            return transfer::run(&self.agent, serde_json::from_value(data)?);
        }
        let Rows { rowtype, rowset, chunks, chunk_headers } = serde_json::from_value(data)?;
        let later = chunks.into_iter().map(move |chunk| {
            let request = self.agent.get(chunk.url);
            let reply = chunk_headers
                .iter()
                .fold(request, |request, (name, value)| request.header(name, value))
                .call()?;
            let mut rows = vec![b'['];
            expect_success(reply)?.into_reader().read_to_end(&mut rows)?;
            rows.push(b']');
            Ok(serde_json::from_slice(&rows)?)
        });
        Ok(Answer { columns: rowtype, chunks: Box::new(std::iter::once(Ok(rowset)).chain(later)) })
    }

    /// Runs a statement with a small result.
    pub fn records(&self, sql: &str) -> Result<Vec<Record>> {
        let Answer { columns, chunks } = self.execute(sql)?;
        let record = |row: Row| {
            Record(
                columns
                    .iter()
                    .zip(row)
                    .filter_map(|(column, cell)| Some((column.name.clone(), cell?)))
                    .collect(),
            )
        };
        Ok(chunks.collect::<Result<Vec<_>>>()?.into_iter().flatten().map(record).collect())
    }

    /// Opens a folder of an internal stage for files of any names, which overwrite those that are there.
    pub fn open_upload(&self, location: &str) -> Result<Stage<'_>> {
        let put = format!("PUT 'file://*' {location} OVERWRITE = TRUE AUTO_COMPRESS = FALSE");
        Ok(serde_json::from_value::<Transfer>(self.query(&put, Uuid::new_v4())?)?.into_stage(&self.agent))
    }

    /// Cancels the statement that another thread waits for. Returns false if there is none.
    pub fn cancel(&self) -> Result<bool> {
        let Some(request_id) = self.running_request.lock().take() else { return Ok(false) };
        self.call("/queries/v1/abort-request", Some(&json!({ "requestId": request_id })))?;
        Ok(true)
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
        let (url, authorization) = (format!("{}{path}", self.url), format!("Snowflake Token=\"{token}\""));
        let reply = match body {
            Some(body) => self.agent.post(url).header("Authorization", authorization).send_json(body),
            None => self.agent.get(url).header("Authorization", authorization).call(),
        };
        read_envelope(reply.with_context(|| format!("lost the connection to {}", self.url))?)
    }
}

fn read_envelope(reply: ureq::http::Response<ureq::Body>) -> Result<Envelope> {
    let reader = std::io::BufReader::new(expect_success(reply)?.into_reader());
    serde_json::from_reader(reader).context("the server's reply is not understood")
}

/// The body of a reply with a 2xx status. Any other is an error, in the server's words where it has some.
pub fn expect_success(reply: ureq::http::Response<ureq::Body>) -> Result<ureq::Body> {
    let (status, mut body) = (reply.status(), reply.into_body());
    if status.is_success() {
        return Ok(body);
    }
    let reason = body.read_json::<Envelope>().ok().and_then(|envelope| envelope.message);
    Err(anyhow!(reason.unwrap_or_else(|| format!("the server answered {status}"))))
}
