//! ADD, DROP and DESCRIBE SEARCH OPTIMIZATION.

use moulin_sql::SearchTarget;
use moulin_storage::layout::{Coverage, SearchOptimization, SearchedColumn};
use moulin_storage::{Column, Object, Reader};
use moulin_types::{Error, ErrorCode, ObjectName, Result, Rows, SqlType, quote_identifier};

use crate::ddl::unknown_column;
use crate::{Outcome, StatementContext, StatementKind, TableProperties, text_columns};

/// `version` is that of the statement's commit. Without `targets`, it covers every column, now and later.
pub(crate) fn add(
    search: &mut SearchOptimization,
    columns: &[Column],
    targets: Option<&[SearchTarget]>,
    version: u64,
) -> Result<()> {
    list_present(search, columns);
    search.covers_all = targets.is_none();
    for target in targets.unwrap_or(&[SearchTarget::AllColumns]) {
        let added = match target {
            SearchTarget::Column(name) => vec![searchable(columns, name)?],
            _ => columns.iter().filter(|column| SearchOptimization::can_search(column)).collect(),
        };
        for &Column { field_id, .. } in added {
            if search.listed.iter().all(|listed| listed.field_id != field_id) {
                search.last_id += 1;
                search.listed.push(SearchedColumn { id: search.last_id, field_id, since_version: version });
            }
        }
    }
    Ok(())
}

pub(crate) fn drop(
    search: &mut SearchOptimization,
    columns: &[Column],
    targets: Option<&[SearchTarget]>,
) -> Result<()> {
    let Some(targets) = targets else {
        *search = SearchOptimization::default();
        return Ok(());
    };
    list_present(search, columns);
    search.covers_all = false;
    let before = search.listed.clone();
    for target in targets {
        let (found, described) = match target {
            SearchTarget::AllColumns => {
                search.listed.clear();
                continue;
            }
            SearchTarget::Id(id) => (before.iter().find(|listed| listed.id == *id), id.to_string()),
            SearchTarget::Column(name) => {
                let field_id = searchable(columns, name)?.field_id;
                (before.iter().find(|listed| listed.field_id == field_id), quote_identifier(name).to_string())
            }
        };
        let found = found.ok_or_else(|| {
            Error::compilation(
                ErrorCode::NotFound,
                format!("Search optimization on {described} does not exist."),
            )
        })?;
        search.listed.retain(|listed| listed != found);
    }
    Ok(())
}

/// Lists exactly the columns that are searched now.
fn list_present(search: &mut SearchOptimization, columns: &[Column]) {
    search.listed = search.targets(columns).into_iter().map(|(listed, _)| listed).collect();
    search.last_id = search.listed.iter().map(|listed| listed.id).fold(search.last_id, u64::max);
}

fn searchable<'a>(columns: &'a [Column], name: &str) -> Result<&'a Column> {
    match columns.iter().find(|column| column.name == name).ok_or_else(|| unknown_column(name))? {
        column if SearchOptimization::can_search(column) => Ok(column),
        column => {
            Err(Error::unsupported(format!("search optimization on a column of type {}", column.sql_type)))
        }
    }
}

/// `None` unless the table has search optimization.
pub(crate) fn coverage(
    reader: &Reader,
    table: &Object,
    properties: &TableProperties,
) -> Result<Option<Coverage>> {
    let search = &properties.layout.search;
    let searched: Vec<_> =
        search.targets(&properties.columns).into_iter().map(|(_, column)| column).collect();
    (search.covers_all || !searched.is_empty())
        .then(|| reader.search_coverage(table.id, &searched))
        .transpose()
}

pub(crate) fn describe(context: &StatementContext, name: &ObjectName) -> Result<Outcome> {
    let rows = context.store().read(|reader| {
        let table = context.resolve_stored_table(reader, name)?;
        let TableProperties { columns, layout, .. } = table.definition()?;
        let row = |(listed, column): (SearchedColumn, &Column)| {
            let is_active = reader.has_filters_through(table.id, column, listed.since_version)?;
            let texts = ["EQUALITY", &column.name, &column.sql_type.to_string(), &is_active.to_string()];
            Ok(std::iter::once(listed.id.into()).chain(texts.map(Into::into)).collect())
        };
        layout.search.targets(&columns).into_iter().map(row).collect::<Result<Vec<_>>>()
    })?;
    let columns = [
        vec![("expression_id", SqlType::INTEGER)],
        text_columns(&["method", "target", "target_data_type", "active"]),
    ];
    Ok(Outcome::rows(StatementKind::Describe, Rows::new(&columns.concat(), rows)?))
}
