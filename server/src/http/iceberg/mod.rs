//! Iceberg's REST catalog, read-only, at the path where Snowflake has its own.

mod catalog;
mod files;
mod token;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::routing::{get, post};

use super::{App, LOGIN_BYTES_MAX};

pub fn router() -> Router<Arc<App>> {
    let iceberg = |rest| format!("/polaris/api/catalog/v1/{rest}");
    Router::new()
        .route(&iceberg("config"), get(catalog::config))
        .route(&iceberg("{database}/namespaces"), get(catalog::namespaces))
        .route(&iceberg("{database}/namespaces/{schema}"), get(catalog::namespace))
        .route(&iceberg("{database}/namespaces/{schema}/tables"), get(catalog::tables))
        .route(
            &iceberg("{database}/namespaces/{schema}/tables/{table}"),
            get(catalog::load_table).head(catalog::table_exists),
        )
        .method_not_allowed_fallback(catalog::read_only)
        .route(&iceberg("oauth/tokens"), post(token::exchange).layer(DefaultBodyLimit::max(LOGIN_BYTES_MAX)))
        .route("/iceberg_files/{*key}", get(files::serve))
}
