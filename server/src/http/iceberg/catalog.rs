//! The catalog's calls. Errors are `{error: {message, type, code}}`, with an HTTP status.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{FromRequestParts, Path, Query};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use moulin_engine::blocking;
use moulin_iceberg::{Caller, Catalog, Loaded};
use moulin_ingest::external::encode_segment;
use moulin_types::{Error, ErrorCode, Result};
use serde::Deserialize;
use serde_json::json;

use super::token;
use crate::http::App;
use crate::http::envelope::{Origin, credentials, status_of};
use crate::http::login::discard;
use crate::listener::Peer;

/// Clients make no call that is missing here.
const ENDPOINTS: [&str; 6] = [
    "GET /v1/{prefix}/namespaces",
    "GET /v1/{prefix}/namespaces/{namespace}",
    "HEAD /v1/{prefix}/namespaces/{namespace}",
    "GET /v1/{prefix}/namespaces/{namespace}/tables",
    "GET /v1/{prefix}/namespaces/{namespace}/tables/{table}",
    "HEAD /v1/{prefix}/namespaces/{namespace}/tables/{table}",
];
/// Without a region, clients would ask Amazon for one.
const REGION: &str = "us-east-1";
const NO_NAMESPACE: &str = "NoSuchNamespaceException";
const NO_TABLE: &str = "NoSuchTableException";

type Reply = Result<Response, Refusal>;

pub struct Refusal(StatusCode, &'static str, String);

impl Refusal {
    /// `missing` is the type of the error for a name that leads nowhere.
    fn of(error: &Error, missing: &'static str) -> Self {
        let status = match error.code() {
            ErrorCode::TableNotFound => StatusCode::NOT_FOUND,
            _ => status_of(error),
        };
        let kind = match status {
            StatusCode::NOT_FOUND => missing,
            StatusCode::UNAUTHORIZED => "NotAuthorizedException",
            StatusCode::FORBIDDEN => "ForbiddenException",
            StatusCode::SERVICE_UNAVAILABLE => "ServiceUnavailableException",
            StatusCode::INTERNAL_SERVER_ERROR => "ServiceFailureException",
            _ => "BadRequestException",
        };
        // No SQL was involved, which the first line of some messages would say.
        let message = error.message().strip_prefix("SQL ").and_then(|rest| rest.split_once('\n'));
        Self(status, kind, message.map_or(error.message(), |(_, rest)| rest).to_owned())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self(status, kind, message) = self;
        let error = json!({ "message": message, "type": kind, "code": status.as_u16() });
        (status, Json(json!({ "error": error }))).into_response()
    }
}

/// A request whose credentials have been accepted.
pub struct SignedIn(Arc<App>, Caller);

impl FromRequestParts<Arc<App>> for SignedIn {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Response> {
        let peer = Peer::from_request_parts(parts, app).await.map_err(IntoResponse::into_response)?;
        let caller = match credentials(&parts.headers, "Bearer") {
            Some(token) => token::redeem(app, token, peer).await,
            None => {
                app.authenticate(&parts.headers, peer).await.map(|identity| Caller { identity, role: None })
            }
        };
        let caller = caller.map_err(|error| Refusal::of(&error, NO_NAMESPACE).into_response())?;
        Ok(Self(Arc::clone(app), caller))
    }
}

impl SignedIn {
    async fn run<T: Send + 'static>(
        self,
        missing: &'static str,
        work: impl FnOnce(&Catalog, &Caller) -> Result<T> + Send + 'static,
    ) -> Result<T, Refusal> {
        blocking(move || work(&self.0.iceberg, &self.1)).await.map_err(|error| Refusal::of(&error, missing))
    }
}

#[derive(Deserialize)]
pub struct Arguments {
    warehouse: Option<String>,
    parent: Option<String>,
}

pub async fn config(request: SignedIn, Query(Arguments { warehouse, .. }): Query<Arguments>) -> Reply {
    let prefix = request.run("NoSuchWarehouseException", |catalog, caller| {
        let unnamed = || Error::refusal("Set the catalog's warehouse to the name of a database.");
        let database = warehouse.filter(|name| !name.is_empty()).ok_or_else(unnamed)?;
        catalog.check_path(caller, &[&database])?;
        Ok(encode_segment(&database).to_string())
    });
    let overrides = json!({ "prefix": prefix.await? });
    Ok(Json(json!({ "defaults": {}, "overrides": overrides, "endpoints": ENDPOINTS })).into_response())
}

pub async fn namespaces(
    request: SignedIn,
    Path(database): Path<String>,
    Query(Arguments { parent, .. }): Query<Arguments>,
) -> Reply {
    let schemas = request.run(NO_NAMESPACE, move |catalog, caller| match parent.as_deref() {
        None | Some("") => catalog.schemas(caller, &database),
        Some(schema) => catalog.check_path(caller, &[&database, schema]).map(|()| Vec::new()),
    });
    let namespaces: Vec<_> = schemas.await?.into_iter().map(|schema| [schema]).collect();
    Ok(Json(json!({ "namespaces": namespaces })).into_response())
}

pub async fn namespace(
    request: SignedIn,
    method: Method,
    Path([database, schema]): Path<[String; 2]>,
) -> Reply {
    let reply = Json(json!({ "namespace": [&schema], "properties": {} }));
    request
        .run(NO_NAMESPACE, move |catalog, caller| catalog.check_path(caller, &[&database, &schema]))
        .await?;
    Ok(if method == Method::HEAD { StatusCode::NO_CONTENT.into_response() } else { reply.into_response() })
}

pub async fn tables(request: SignedIn, Path([database, schema]): Path<[String; 2]>) -> Reply {
    let identifiers = request.run(NO_NAMESPACE, move |catalog, caller| {
        let names = catalog.tables(caller, [&database, &schema])?;
        Ok(names.iter().map(|name| json!({ "namespace": [&schema], "name": name })).collect::<Vec<_>>())
    });
    Ok(Json(json!({ "identifiers": identifiers.await? })).into_response())
}

pub async fn table_exists(request: SignedIn, Path([database, schema, table]): Path<[String; 3]>) -> Reply {
    request
        .run(NO_TABLE, move |catalog, caller| catalog.check_table(caller, [&database, &schema, &table]))
        .await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub async fn load_table(
    request: SignedIn,
    Origin(origin): Origin,
    Path([database, schema, table]): Path<[String; 3]>,
) -> Reply {
    let loaded =
        request.run(NO_TABLE, move |catalog, caller| catalog.load(caller, [&database, &schema, &table]));
    let Loaded { metadata_url, metadata, pass } = loaded.await?;
    // The session token is the credential. Clients want a key to sign with beside it, which nothing checks.
    let config = json!({
        "s3.endpoint": origin,
        "s3.path-style-access": "true",
        "s3.region": REGION,
        "client.region": REGION,
        "s3.access-key-id": "moulin",
        "s3.secret-access-key": "unchecked",
        "s3.session-token": pass.token,
    });
    let reply = json!({ "metadata-location": metadata_url, "metadata": metadata, "config": config });
    Ok(([(header::CACHE_CONTROL, "no-store")], Json(reply)).into_response())
}

pub async fn read_only(body: Body) -> Refusal {
    discard(body).await;
    let message = "This Iceberg catalog is read-only. Change tables through SQL.".to_owned();
    Refusal(StatusCode::NOT_ACCEPTABLE, "UnsupportedOperationException", message)
}
