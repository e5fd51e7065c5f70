//! The query that an unload runs. The user's parts go into a parsed template, never into SQL text.

use moulin_sql::ast::{self, Expr, Ident, Query, SelectItem, SetExpr, TableFactor};
use moulin_sql::{Statement, UnloadSource};
use moulin_types::{Error, ObjectName, Result};

/// With `partition_by`, its text is an extra last column, by which the rows are sorted.
pub(super) fn compose(source: UnloadSource, partition_by: Option<Expr>) -> Result<Box<Query>> {
    let rows = match source {
        UnloadSource::Query(query) => query,
        UnloadSource::Table(ObjectName { database, schema, name }) => fill("SELECT * FROM t", |select| {
            let TableFactor::Table { name: table, .. } = &mut select.from[0].relation else { return None };
            let parts = [database, schema, Some(name)].into_iter().flatten();
            *table = parts.map(|part| Ident::with_quote('"', part)).collect::<Vec<_>>().into();
            Some(())
        })?,
    };
    let Some(partition_by) = partition_by else { return Ok(rows) };
    fill(r#"SELECT *, CAST(0 AS VARCHAR) AS "$partition" FROM (SELECT 0) ORDER BY "$partition""#, |select| {
        let (
            SelectItem::ExprWithAlias { expr: Expr::Cast { expr, .. }, .. },
            TableFactor::Derived { subquery, .. },
        ) = (&mut select.projection[1], &mut select.from[0].relation)
        else {
            return None;
        };
        (**expr, *subquery) = (partition_by, rows);
        Some(())
    })
}

fn fill(template: &str, fill: impl FnOnce(&mut ast::Select) -> Option<()>) -> Result<Box<Query>> {
    if let Some(Statement::Query(mut query)) =
        moulin_sql::parse(template)?.pop().map(|parsed| parsed.statement)
        && let SetExpr::Select(select) = &mut *query.body
        && fill(select).is_some()
    {
        return Ok(query);
    }
    Err(Error::internal("an unload's query has an unexpected form"))
}
