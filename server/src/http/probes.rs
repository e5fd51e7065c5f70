//! Liveness and readiness, which answer from the moment that the server listens.
//!
//! They need no credentials, so they give a word and never a cause.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use moulin_engine::blocking;
use moulin_storage::Store;
use tokio::sync::watch;

use super::discard;

#[derive(Clone)]
pub enum Phase {
    Starting,
    /// With every other route.
    Serving(Router, Arc<Store>),
    Draining,
}

type Phases = watch::Receiver<Phase>;

pub fn router(phases: Phases) -> Router {
    Router::new()
        .route("/livez", get(|| async { "ok\n" }))
        .route("/readyz", get(readiness))
        .route("/healthz", get(readiness))
        .fallback(forward)
        .with_state(phases)
}

async fn readiness(State(phases): State<Phases>) -> (StatusCode, &'static str) {
    let phase = phases.borrow().clone();
    let word = match phase {
        Phase::Starting => "starting\n",
        Phase::Draining => "draining\n",
        Phase::Serving(_, store) => match blocking(move || store.check_commits()).await {
            Ok(()) => return (StatusCode::OK, "ok\n"),
            Err(_) => "cannot commit\n",
        },
    };
    (StatusCode::SERVICE_UNAVAILABLE, word)
}

/// A request that comes early waits for the start.
async fn forward(State(mut phases): State<Phases>, request: Request) -> Response {
    let phase = phases.wait_for(|phase| !matches!(phase, Phase::Starting)).await.map(|phase| phase.clone());
    if let Ok(Phase::Serving(routes, _)) = phase {
        return TowerToHyperService::new(routes).call(request).await.into_response();
    }
    discard(request.into_body()).await;
    (StatusCode::SERVICE_UNAVAILABLE, [(header::CONNECTION, "close")], "The server is shutting down.\n")
        .into_response()
}
