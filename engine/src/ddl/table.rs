//! Tables. CREATE TABLE AS SELECT commits the table and its rows together.

use std::collections::HashSet;

use moulin_query::{BindContext, Plan, RowTransform};
use moulin_sql::{ColumnDefinition, Create, Key, KeyKind, Show, TableDefinition, ast, parse_expr};
use moulin_storage::{Column, ObjectKind, TableSchema};
use moulin_types::{Error, ErrorCode, ObjectName, Options, Result, Rows, SqlType, Value};
use serde::{Deserialize, Serialize};

use super::database::{RETENTION_DAYS, is_transient};
use super::show::{dated_text_columns, text_columns, yes_no};
use crate::{Outcome, StatementContext, StatementKind, dml};

/// A table's whole definition. Storage reads the same JSON as a [`TableSchema`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableProperties {
    pub columns: Vec<Column>,
    pub keys: Vec<Key>,
    pub transient: bool,
    /// As [`StatementContext::take_file_format`] gives it.
    pub stage_file_format: Option<Options>,
    pub stage_copy_options: Options,
}

pub(crate) fn create(
    context: &StatementContext,
    create: &Create,
    source: &TableDefinition,
) -> Result<Outcome> {
    let mut options = create.options.clone();
    let stage_file_format = context.take_file_format(&mut options, "STAGE_FILE_FORMAT")?;
    let stage_copy_options = options.take_nested("STAGE_COPY_OPTIONS")?.unwrap_or_default();
    options.finish(&context.action)?;
    if let Some(outcome) = context.check_create(ObjectKind::Table, create)? {
        return Ok(outcome);
    }
    let (columns, keys, partitions) = match source {
        TableDefinition::Columns { columns, keys } => {
            (context.bind(|bind| table_columns(columns, bind))?, keys.clone(), Vec::new())
        }
        TableDefinition::Like(name) => {
            let model: TableProperties = context.resolve(ObjectKind::Table, name)?.definition()?;
            (model.columns, model.keys, Vec::new())
        }
        TableDefinition::AsQuery { columns, keys, query } => {
            let (schema, plan) = context.bind(|bind| plan_rows(context, columns, query, bind))?;
            let partitions = dml::write_partitions(context, plan, &schema)?;
            (schema.columns, keys.clone(), partitions)
        }
    };
    let transient = is_transient(context, ObjectKind::Table, create)?;
    let properties = TableProperties { columns, keys, transient, stage_file_format, stage_copy_options };
    context
        .create_object(ObjectKind::Table, create, properties, |tx, created| {
            tx.append(created.object.id, partitions).map(drop)
        })
        .wait()
}

/// The query gives whatever names and types the statement leaves out.
fn plan_rows(
    context: &StatementContext,
    declared: &[ColumnDefinition],
    query: &ast::Query,
    bind: &BindContext,
) -> Result<(TableSchema, Plan)> {
    let queries = &context.engine().queries;
    let plan = queries.plan(query, bind)?;
    if !declared.is_empty() && declared.len() != plan.columns().len() {
        return Err(Error::compilation(ErrorCode::InsertColumnCount, "Invalid column definition list"));
    }
    let definitions =
        plan.columns().iter().enumerate().map(|(position, result)| match declared.get(position) {
            Some(column) => {
                ColumnDefinition { sql_type: column.sql_type.or(Some(result.sql_type)), ..column.clone() }
            }
            None => ColumnDefinition {
                name: result.name.clone(),
                sql_type: Some(result.sql_type),
                nullable: true,
                default: None,
                comment: None,
            },
        });
    let columns = table_columns(&definitions.collect::<Vec<_>>(), bind)?;
    let plan = if declared.is_empty() {
        plan
    } else {
        queries.plan_into(query, &dml::targets(&columns, &[])?, bind)?
    };
    Ok((TableSchema { columns }, plan))
}

fn table_columns(definitions: &[ColumnDefinition], bind: &BindContext) -> Result<Vec<Column>> {
    let mut names = HashSet::new();
    let mut columns = Vec::with_capacity(definitions.len());
    for (field_id, definition) in (1..).zip(definitions) {
        let ColumnDefinition { name, sql_type, nullable, default, comment } = definition.clone();
        if !names.insert(&definition.name) {
            return Err(dml::duplicate_column(&name));
        }
        let sql_type = sql_type.ok_or_else(|| Error::invalid(format!("column '{name}' has no type")))?;
        if let Some(default) = &default {
            check_default(default, sql_type, bind)?;
        }
        columns.push(Column { field_id, name, sql_type, nullable, default, comment });
    }
    Ok(columns)
}

/// A default that cannot be computed is refused now, not by each later INSERT or load.
fn check_default(default: &str, sql_type: SqlType, bind: &BindContext) -> Result<()> {
    let without_binds = BindContext { binds: &[], ..bind.clone() };
    let transform = RowTransform::compile(&[parse_expr(default)?], &[], None, &[sql_type], &without_binds)?;
    let one_row = Rows::batch_of([], Vec::new(), 1)?;
    transform.evaluate(&one_row).map(drop).map_err(|failure| failure.error)
}

pub(crate) fn show(context: &StatementContext, show: &Show) -> Result<Outcome> {
    let absent_features = [
        ("automatic_clustering", "OFF"),
        ("change_tracking", "OFF"),
        ("is_external", "N"),
        ("enable_schema_evolution", "N"),
        ("owner_role_type", "ROLE"),
        ("is_event", "N"),
        ("is_hybrid", "N"),
        ("is_iceberg", "N"),
        ("is_dynamic", "N"),
        ("is_immutable", "N"),
    ];
    let columns = [
        dated_text_columns(&["name", "database_name", "schema_name", "kind", "comment", "cluster_by"]),
        vec![("rows", SqlType::INTEGER), ("bytes", SqlType::INTEGER)],
        text_columns(&["owner", "retention_time"]),
        text_columns(&absent_features.map(|(name, _)| name)),
    ];
    context.show(ObjectKind::Table, show, &columns.concat(), |reader, listed| {
        let table = &listed.object;
        let size = reader.table_size(table.id)?;
        let mut row = vec![
            table.created_at.into(),
            table.name.as_str().into(),
            listed.database.as_deref().into(),
            listed.schema.as_deref().into(),
            if table.definition::<TableProperties>()?.transient { "TRANSIENT" } else { "TABLE" }.into(),
            listed.comment(),
            "".into(),
            size.rows.into(),
            size.bytes.into(),
            table.owner.as_str().into(),
            RETENTION_DAYS.into(),
        ];
        row.extend(absent_features.map(|(_, value)| Value::from(value)));
        Ok(row)
    })
}

pub(crate) fn describe(context: &StatementContext, name: &ObjectName) -> Result<Outcome> {
    let TableProperties { columns, keys, .. } = context.resolve(ObjectKind::Table, name)?.definition()?;
    let in_key = |kind, name| yes_no(keys.iter().any(|key| key.kind == kind && key.columns.contains(name)));
    let header = text_columns(&[
        "name",
        "type",
        "kind",
        "null?",
        "default",
        "primary key",
        "unique key",
        "check",
        "expression",
        "comment",
        "policy name",
        "privacy domain",
    ]);
    let rows = columns.iter().map(|column| {
        vec![
            column.name.as_str().into(),
            column.sql_type.to_string().into(),
            "COLUMN".into(),
            yes_no(column.nullable),
            column.default.as_deref().into(),
            in_key(KeyKind::Primary, &column.name),
            in_key(KeyKind::Unique, &column.name),
            Value::Null,
            Value::Null,
            column.comment.as_deref().into(),
            Value::Null,
            Value::Null,
        ]
    });
    Ok(Outcome::rows(StatementKind::Describe, Rows::new(&header, rows)?))
}
