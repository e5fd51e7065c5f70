//! Queries, and the statements that change rows. Those write all their rows before one commit names them.

mod bound_rows;
mod change;
mod insert;
mod write;
mod writers;

use futures::{StreamExt, stream};
pub(crate) use moulin_query::duplicate_column;
use moulin_sql::ast;
use moulin_types::Result;

pub use bound_rows::BoundRows;
pub(crate) use change::change;
pub(crate) use insert::{insert, multi_insert, truncate};
pub(crate) use write::{RowWriter, Write, for_each_batch};
pub(crate) use writers::write_partitions;

use crate::deadline::unless_cancelled;
use crate::{Body, Outcome, StatementContext, StatementKind, journal};

/// Starts a query.
pub async fn select(context: &StatementContext, query: Box<ast::Query>) -> Result<Outcome> {
    let start = async {
        let bind = move |context: &StatementContext| {
            let plan = context.bind(|bind| context.queries()?.plan(&query, bind))?;
            Ok((journal::cache_key(context, &query, &plan), plan))
        };
        let (key, plan) = context.blocking(bind).await?;
        let columns = plan.columns().to_vec();
        let stream = if context.describe_only {
            stream::empty().boxed()
        } else {
            journal::run_or_reuse(context, key, plan).await?
        };
        Ok(Outcome { kind: StatementKind::Select, body: Body::Rows { columns, stream } })
    };
    unless_cancelled(context.cancel(), start).await
}
