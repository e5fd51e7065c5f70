//! The one way in: a request's credentials and address become who it is from, or a refusal.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Request, State};
use axum::http::HeaderMap;
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use moulin_engine::{Attempt, Client, Identity, Proof, blocking};
use moulin_types::{Error, ErrorCode, Result};

use super::App;
use super::envelope::{Failure, Reply, credentials};
use super::login::{discard, session_token};
use super::sessions::ClientSession;
use crate::listener::Peer;

impl App {
    /// Takes a session's token, or as a bearer token a key-pair JWT, an access token or an OAuth token.
    pub async fn authenticate(self: &Arc<Self>, headers: &HeaderMap, peer: Peer) -> Result<Arc<Identity>> {
        self.authenticate_as(Proof::Bearer, headers, peer).await
    }

    /// `proof` says what a bearer token may be.
    pub async fn authenticate_as(
        self: &Arc<Self>,
        proof: fn(String) -> Proof,
        headers: &HeaderMap,
        peer: Peer,
    ) -> Result<Arc<Identity>> {
        if let Some(token) = credentials(headers, "Bearer") {
            return self.accept(proof(token.to_owned()), peer).await;
        }
        let token = session_token(headers).map_err(|_| {
            Error::new(ErrorCode::BadJwt, "The request has neither a bearer token nor a session token.")
        })?;
        let session = self.sessions.authenticate(token)?;
        self.confirm_session(&session, peer).await.map(|()| Arc::clone(&session.identity))
    }

    /// Takes a token that names its user itself.
    pub async fn accept(&self, proof: Proof, peer: Peer) -> Result<Arc<Identity>> {
        self.engine
            .users()
            .authenticate(Attempt { proof, login_name: None, client: Client::at(peer.address) })
            .await
    }

    /// Fails if someone who has signed in may no longer come in, or not from there.
    pub async fn confirm(&self, identity: &Arc<Identity>, peer: Peer) -> Result<()> {
        if self.engine.users().is_confirmed(identity, peer.address) {
            return Ok(());
        }
        let (users, identity) = (Arc::clone(self.engine.users()), Arc::clone(identity));
        blocking(move || users.confirm(&identity, peer.address)).await
    }

    /// The same, and it ends a session whose credential has ended.
    pub async fn confirm_session(self: &Arc<Self>, session: &Arc<ClientSession>, peer: Peer) -> Result<()> {
        match self.confirm(&session.identity, peer).await {
            Err(error) if error.code() == ErrorCode::SessionGone => {
                let (app, session) = (Arc::clone(self), Arc::clone(session));
                blocking(move || {
                    app.sessions.end(&session);
                    Err(error)
                })
                .await
            }
            confirmed => confirmed,
        }
    }

    /// Ends the sessions and the statements of those who may no longer come in. Blocks.
    pub(super) fn end_revoked(&self) {
        let is_revoked = |identity: &Identity| self.engine.users().is_revoked(identity);
        self.sessions
            .all()
            .iter()
            .filter(|one| is_revoked(&one.identity))
            .for_each(|one| self.sessions.end(one));
        self.queries.cancel_unfinished(is_revoked);
        self.iceberg.release_revoked();
    }
}

/// Who the request is from.
pub struct Caller(pub Arc<Identity>);

impl FromRequestParts<Arc<App>> for Caller {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Response> {
        let peer = Peer::from_request_parts(parts, app).await.map_err(IntoResponse::into_response)?;
        app.authenticate(&parts.headers, peer)
            .await
            .map(Self)
            .map_err(|error| Failure::by_kind(error).into_response())
    }
}

/// Hands the request's identity to the handler, as an extension.
pub async fn require_caller(State(app): State<Arc<App>>, peer: Peer, request: Request, next: Next) -> Reply {
    let caller = app.authenticate(request.headers(), peer).await;
    pass_on(caller, request, next).await.map_err(Failure::by_kind)
}

/// Hands the request's session to the handler, as an extension.
pub async fn require_session(State(app): State<Arc<App>>, peer: Peer, request: Request, next: Next) -> Reply {
    let session =
        match session_token(request.headers()).and_then(|token| Ok(app.sessions.authenticate(token)?)) {
            Ok(session) => app.confirm_session(&session, peer).await.map(|()| session).map_err(Failure::from),
            refused => refused,
        };
    pass_on(session, request, next).await
}

pub async fn pass_on<T: Clone + Send + Sync + 'static, E>(
    caller: Result<T, E>,
    mut request: Request,
    next: Next,
) -> Result<Response, E> {
    match caller {
        Ok(caller) => {
            request.extensions_mut().insert(caller);
            Ok(next.run(request).await)
        }
        Err(refusal) => {
            discard(request.into_body()).await;
            Err(refusal)
        }
    }
}
