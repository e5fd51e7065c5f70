//! Answers a repeated query from its kept result.
//!
//! The query is bound and planned as usual, so names, rights and the session's values are those of now. Only
//! its run is saved.

use std::hash::Hash;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::stream::BoxStream;
use moulin_query::Plan;
use moulin_sql::ast;
use moulin_types::Result;
use xxhash_rust::xxh3::Xxh3Default;

use super::results::{CacheKey, Kept};
use crate::{ParameterValue, StatementContext};

/// What the cache had for a query that may be answered from it.
pub(crate) struct Caching {
    pub(super) key: CacheKey,
    pub(super) found: Option<Arc<Kept>>,
}

pub(crate) async fn run_or_reuse(
    context: &StatementContext,
    key: Option<CacheKey>,
    plan: Plan,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let Some(key) = key else { return context.run_in_turn(plan).await };
    let found = context.engine().journal.results.cached(key);
    *context.caching.lock() = Some(Caching { key, found: found.clone() });
    let Some(kept) = found else { return context.run_in_turn(plan).await };
    context.profile.add_reuse();
    Ok(kept.stream())
}

pub(crate) fn cache_key(context: &StatementContext, query: &ast::Query, plan: &Plan) -> Option<CacheKey> {
    let state = context.state();
    // Another statement, such as an unload, has a result of its own.
    if &*context.action != "SELECT"
        || state.parameters.get("USE_CACHED_RESULT") != Some(ParameterValue::Flag(true))
    {
        return None;
    }
    let mut hasher = Xxh3Default::new();
    (plan.fingerprint()?, format!("{:?}", plan.columns()), context.rights_key(), state.parameters.choices())
        .hash(&mut hasher);
    query.hash(&mut hasher);
    Some(hasher.digest128())
}
