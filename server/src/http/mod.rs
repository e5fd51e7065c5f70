//! The HTTP protocols: sessions and queries, the SQL API, file transfers, Snowpipe's REST calls, and the
//! Iceberg catalog.
//!
//! Only the probes answer without credentials, which a signed URL carries in itself. Every body that is held in memory has a limit,
//! which applies after decompression.

mod answer;
mod authenticate;
mod binds;
mod console;
mod envelope;
mod execute;
mod files;
mod iceberg;
mod login;
mod metrics;
mod once;
mod password_change;
pub mod probes;
mod queries;
mod query_routes;
mod sessions;
mod snowpipe;
mod sql_api;
mod streaming;
mod transfer;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::middleware::{from_fn_with_state, map_response};
use axum::routing::{get, post};
use moulin_engine::Engine;
use moulin_ingest::Ingest;
use moulin_types::Result;
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::decompression::RequestDecompressionLayer;

use crate::results::SpoolFolder;
pub use answer::RUNNING_CODE;
pub use login::{CLI_APP_ID, OWNER_AUTHENTICATOR, discard};
use queries::Queries;
use sessions::Sessions;
pub use transfer::{ONLY_IF_ABSENT_HEADER, encode_path};

const LOGIN_BYTES_MAX: usize = 64 << 10;
const QUERY_BYTES_MAX: usize = 32 << 20;
/// Room for 5,000 paths of 1,024 bytes, with their JSON.
const SNOWPIPE_BYTES_MAX: usize = 8 << 20;
const SWEEP_INTERVAL_MAX: Duration = Duration::from_secs(10);

/// What the handlers share.
pub struct App {
    engine: Arc<Engine>,
    ingest: Arc<Ingest>,
    iceberg: moulin_iceberg::Catalog,
    sessions: Sessions,
    queries: Queries,
    api_requests: parking_lot::Mutex<queries::RequestLog>,
    spool: Arc<SpoolFolder>,
    owner_token: String,
    started_at: jiff::Timestamp,
}

impl App {
    /// Blocks.
    pub fn new(engine: Arc<Engine>, ingest: Arc<Ingest>) -> Result<Arc<Self>> {
        let spool = SpoolFolder::open(
            engine.store().dir().join("results"),
            engine.settings().result_disk_max,
            engine.store().scratch().clone(),
        )?;
        let sessions = Sessions::new(engine.settings());
        Ok(Arc::new(Self {
            iceberg: moulin_iceberg::Catalog::new(Arc::clone(&engine)),
            engine,
            ingest,
            sessions,
            queries: Queries::new(),
            api_requests: Default::default(),
            spool,
            owner_token: envelope::new_secret(),
            started_at: jiff::Timestamp::now(),
        }))
    }

    /// Logs in as ADMIN for as long as this server runs.
    pub fn owner_token(&self) -> &str {
        &self.owner_token
    }

    /// Drops idle and revoked sessions and old results, for as long as it is awaited.
    pub async fn sweep(self: Arc<Self>) {
        loop {
            let interval = self.sessions.idle_max.min(self.sessions.token_life).min(SWEEP_INTERVAL_MAX);
            let has_revoked = tokio::time::timeout(interval, self.engine.users().revocation()).await.is_ok();
            let app = Arc::clone(&self);
            // Dropping a result deletes its file.
            let swept = tokio::task::spawn_blocking(move || {
                if has_revoked {
                    app.end_revoked();
                }
                app.sessions.close_idle();
                app.iceberg.release_unused();
                app.queries.drop_unused(app.sessions.idle_max);
            });
            if let Err(error) = swept.await {
                tracing::error!(%error, "clearing idle sessions failed");
            }
        }
    }

    /// Gives running statements `grace` to finish, cancels the rest, and waits for all of them.
    pub async fn end_statements(&self, grace: Duration) {
        if tokio::time::timeout(grace, self.queries.all_ended()).await.is_err() {
            self.sessions.cancel_everything();
            self.queries.all_ended().await;
        }
    }

    pub fn router(self: &Arc<Self>) -> Router {
        let before_login = Router::new()
            .route("/session/v1/login-request", post(password_change::log_in))
            .route("/session/token-request", post(login::renew))
            .route("/session", post(login::log_out))
            .layer(DefaultBodyLimit::max(LOGIN_BYTES_MAX));
        let in_session = Router::new()
            .route("/session/heartbeat", post(login::acknowledge))
            .route("/telemetry/send", post(login::acknowledge))
            .route("/queries/v1/query-request", post(query_routes::submit))
            .route("/queries/v1/abort-request", post(query_routes::abort_request))
            .route("/queries/{id}/abort-request", post(query_routes::abort))
            .route("/queries/{id}/result", get(query_routes::result))
            // Connector 5.x doubles the slash before the id.
            .route("/monitoring/queries/{*id}", get(query_routes::status))
            .route_layer(from_fn_with_state(Arc::clone(self), authenticate::require_session))
            .layer(DefaultBodyLimit::max(QUERY_BYTES_MAX));
        let snowpipe = Router::new()
            .route("/v1/data/pipes/{pipe}/insertFiles", post(snowpipe::insert_files))
            .route("/v1/data/pipes/{pipe}/insertReport", get(snowpipe::insert_report))
            .route("/v1/data/pipes/{pipe}/loadHistoryScan", get(snowpipe::load_history_scan))
            .route_layer(from_fn_with_state(Arc::clone(self), authenticate::require_caller))
            .layer(DefaultBodyLimit::max(SNOWPIPE_BYTES_MAX));
        let sql_api = sql_api::router(self).layer(DefaultBodyLimit::max(QUERY_BYTES_MAX));
        (before_login
            .merge(in_session)
            .merge(sql_api)
            .merge(snowpipe)
            .layer(RequestDecompressionLayer::new()))
        // Its limit is on the body as sent, so it inflates for itself.
        .merge(streaming::router(self))
        // An upload's Content-Encoding describes the file, which is stored as it comes.
        .route("/stage/files/{*name}", get(transfer::download).head(transfer::probe).put(transfer::upload))
        .route("/api/files/{database}/{schema}/{stage}/{*key}", get(files::by_stage))
        .route("/api/signed/{token}/{name}", get(files::by_token))
        .route("/results/{id}/{chunk}", get(query_routes::chunk))
        .route("/metrics", get(metrics::serve))
        .merge(iceberg::router())
        .merge(console::router(self))
        .layer(CatchPanicLayer::new())
        .layer(map_response(console::forbid_rendering))
        .with_state(Arc::clone(self))
    }
}
