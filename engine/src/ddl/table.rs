//! Tables. CREATE TABLE AS SELECT commits the table and its rows together.

use std::collections::HashSet;

use moulin_query::Plan;
use moulin_sql::{CLUSTER_BY, ColumnDefinition, Constraint, Create, CreateMode, Show, TableDefinition, ast};
use moulin_storage::layout::Layout;
use moulin_storage::{Column, ObjectKind, Privilege, TableSchema};
use moulin_types::{Error, ErrorCode, Options, Result, ResultColumn, SqlType, Value};
use serde::{Deserialize, Serialize};

use super::Created;
use super::alter_table::Draft;
use super::column::NewColumn;
use super::constraint::{Key, with_checks};
use super::show::{dated_text_columns, text_columns};
use crate::derived::DerivedProperties;
use crate::history::retention::RetentionChange;
use crate::layout::clustering::NewKey;
use crate::layout::search;
use crate::{Outcome, StatementContext, dml};

/// A table's whole definition. Storage reads the same JSON as a [`TableSchema`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TableProperties {
    pub columns: Vec<Column>,
    pub keys: Vec<Key>,
    /// The clustering key's expressions.
    pub cluster_by: Option<String>,
    #[serde(default)]
    pub layout: Layout,
    /// Only recorded: every table tracks its changes.
    pub change_tracking: bool,
    /// As [`StatementContext::take_file_format`] gives it.
    pub stage_file_format: Option<Options>,
    pub stage_copy_options: Options,
    pub enable_schema_evolution: bool,
    /// Of a dynamic table or materialized view.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub derivation: Option<DerivedProperties>,
}

/// The options of a CREATE TABLE or ALTER TABLE .. SET, checked.
pub(super) struct TableOptions {
    stage_file_format: Option<Options>,
    stage_copy_options: Option<Options>,
    enable_schema_evolution: Option<bool>,
    change_tracking: Option<bool>,
    cluster_by: Option<NewKey>,
}

impl TableOptions {
    pub fn parse(context: &StatementContext, mut options: Options) -> Result<Self> {
        let parsed = Self {
            stage_file_format: context.take_file_format(&mut options, "STAGE_FILE_FORMAT")?,
            stage_copy_options: options.take_nested("STAGE_COPY_OPTIONS")?,
            cluster_by: options.take_text(CLUSTER_BY)?.map(|text| NewKey::new(context, text)),
            change_tracking: options.take_bool("CHANGE_TRACKING")?,
            enable_schema_evolution: options.take_bool("ENABLE_SCHEMA_EVOLUTION")?,
        };
        // Rejects are always kept.
        if options.take_bool("ERROR_LOGGING")? == Some(false) {
            return Err(Error::unsupported("ERROR_LOGGING = FALSE"));
        }
        options.finish(&context.action).map(|()| parsed)
    }

    /// Fails unless they suit a table with these columns.
    pub fn check(&self, columns: &[Column]) -> Result<()> {
        self.cluster_by.as_ref().map_or(Ok(()), |key| key.check(columns))
    }
}

impl TableProperties {
    pub(super) fn set(&mut self, options: TableOptions) {
        self.stage_file_format = options.stage_file_format.or(self.stage_file_format.take());
        if let Some(copy_options) = options.stage_copy_options {
            self.stage_copy_options = copy_options;
        }
        if options.cluster_by.is_some() {
            self.set_clustering_key(options.cluster_by);
        }
        self.change_tracking = options.change_tracking.unwrap_or(self.change_tracking);
        self.enable_schema_evolution =
            options.enable_schema_evolution.unwrap_or(self.enable_schema_evolution);
    }

    /// For CREATE OR ALTER, which unsets what it leaves out. It has no way to state search optimization.
    pub(super) fn reset_to(&mut self, mut options: TableOptions) {
        let Self { columns, cluster_by, layout, .. } = std::mem::take(self);
        *self = Self { columns, cluster_by, layout, ..Self::default() };
        self.set_clustering_key(options.cluster_by.take());
        self.set(options);
    }

    /// Returns whether there is such an option.
    pub(super) fn unset(&mut self, key: &str) -> bool {
        match key {
            "STAGE_FILE_FORMAT" => self.stage_file_format = None,
            "STAGE_COPY_OPTIONS" => self.stage_copy_options = Options::default(),
            CLUSTER_BY => self.set_clustering_key(None),
            "CHANGE_TRACKING" => self.change_tracking = false,
            "ENABLE_SCHEMA_EVOLUTION" => self.enable_schema_evolution = false,
            _ => return false,
        }
        true
    }
}

pub(crate) fn create(
    context: &StatementContext,
    create: &Create,
    source: &TableDefinition,
) -> Result<Outcome> {
    let mut options = create.options.clone();
    let retention = RetentionChange::take(context, &mut options)?;
    let options = TableOptions::parse(context, options)?;
    if create.mode == CreateMode::OrAlter {
        let TableDefinition::Columns { columns, constraints } = source else {
            return Err(Error::unsupported("CREATE OR ALTER TABLE without a list of columns"));
        };
        if context.store().read(|reader| context.find(reader, ObjectKind::Table, &create.name))?.is_some() {
            let columns = define_all(context, columns)?;
            options.check(&schema_of(&columns).columns)?;
            return super::converge::converge(
                context,
                create,
                columns,
                constraints.clone(),
                options,
                retention,
            );
        }
    }
    if let Some(outcome) = context.check_create(ObjectKind::Table, create)? {
        return Ok(outcome);
    }
    let (mut properties, mut plan, mut model) = (TableProperties::default(), None, None);
    let (mut new_columns, constraints): (Vec<_>, Vec<Constraint>) = match source {
        TableDefinition::Columns { columns, constraints } => {
            (define_all(context, columns)?, constraints.clone())
        }
        TableDefinition::Template(query) => {
            let columns: Vec<_> =
                context.template_columns(query)?.into_iter().map(|(column, _)| column).collect();
            (define_all(context, &columns)?, Vec::new())
        }
        TableDefinition::Like(name) => context.store().read(|reader| {
            let table = context.resolve_in_for(
                reader,
                Privilege::Select,
                context.stored_kind(reader, name)?,
                name,
            )?;
            let TableProperties { columns, keys, cluster_by, layout, .. } = table.definition()?;
            properties.layout.key_formats = layout.key_formats;
            (properties.keys, properties.cluster_by, model) = (keys, cluster_by, Some(table.id));
            let copies = columns.into_iter().map(|column| NewColumn::like(reader, table.id, column));
            Ok((copies.collect::<Result<_>>()?, Vec::new()))
        })?,
        TableDefinition::AsQuery { columns, constraints, query } => {
            let (columns, rows) = plan_rows(context, columns, query)?;
            plan = Some(rows);
            (columns, constraints.clone())
        }
    };
    properties.columns = with_checks(context, schema_of(&new_columns).columns, &constraints)?;
    new_columns.iter_mut().zip(&properties.columns).for_each(|(new, column)| new.column = column.clone());
    options.check(&properties.columns)?;
    properties.set(options);
    let partitions =
        plan.map(|plan| dml::write_partitions(context, plan, &schema_of(&new_columns))).transpose()?;
    let scope = context.clone();
    context
        .create_object(ObjectKind::Table, create, properties, move |tx, Created { object, .. }| {
            retention.apply(tx, &object)?;
            // An identity's sequence belongs to the table, and a foreign key may point to it.
            if !constraints.is_empty() || new_columns.iter().any(NewColumn::is_identity) {
                let mut draft = Draft::of(tx, object.clone())?;
                draft.columns = new_columns
                    .into_iter()
                    .map(|column| column.attach(tx, &object))
                    .collect::<Result<_>>()?;
                draft.add_keys(&scope, &constraints)?;
                draft.store()?;
            }
            model.map_or(Ok(()), |model| crate::policy::copy_masks(tx, model, &object))?;
            tx.append(object.id, partitions.unwrap_or_default()).map(drop)
        })
        .wait()
}

/// The query gives whatever names and types the statement leaves out.
fn plan_rows(
    context: &StatementContext,
    declared: &[ColumnDefinition],
    query: &ast::Query,
) -> Result<(Vec<NewColumn>, Plan)> {
    let queries = context.queries()?;
    let plan = context.bind(|bind| queries.plan(query, bind))?;
    let columns = define_for(context, declared, (plan.columns(), plan.collations()))?;
    if declared.is_empty() {
        return Ok((columns, plan));
    }
    let targets = moulin_query::TargetColumn::all(&schema_of(&columns).columns, &[])?;
    Ok((columns, context.bind(|bind| queries.plan_into(query, &targets, bind))?))
}

/// A query's columns, and their collations.
type Results<'a> = (&'a [ResultColumn], &'a [Option<String>]);

/// The definition of a table whose rows only a query writes.
pub(crate) fn for_query(
    context: &StatementContext,
    declared: &[ColumnDefinition],
    results: Results,
    mut options: Options,
) -> Result<TableProperties> {
    let mut own = Options::default();
    for key in [CLUSTER_BY, "CHANGE_TRACKING"] {
        options.take(key).map_or(Ok(()), |value| own.insert(key, value))?;
    }
    options.finish(&context.action)?;
    let columns = schema_of(&define_for(context, declared, results)?).columns;
    let own = TableOptions::parse(context, own)?;
    own.check(&columns)?;
    let mut properties = TableProperties { columns, ..TableProperties::default() };
    properties.set(own);
    Ok(properties)
}

fn define_for(
    context: &StatementContext,
    declared: &[ColumnDefinition],
    (results, collations): Results,
) -> Result<Vec<NewColumn>> {
    if !declared.is_empty() && declared.len() != results.len() {
        return Err(Error::compilation(ErrorCode::InsertColumnCount, "Invalid column definition list"));
    }
    let definitions = results.iter().enumerate().map(|(position, result)| {
        let column = declared
            .get(position)
            .cloned()
            .unwrap_or_else(|| ColumnDefinition::new(result.name.clone(), None));
        match column.sql_type {
            Some(_) => column,
            None => ColumnDefinition {
                sql_type: Some(result.sql_type),
                collation: collations[position].clone(),
                ..column
            },
        }
    });
    define_all(context, &definitions.collect::<Vec<_>>())
}

fn define_all(context: &StatementContext, definitions: &[ColumnDefinition]) -> Result<Vec<NewColumn>> {
    check_column_count(definitions.len())?;
    let mut names = HashSet::new();
    if let Some(twin) = definitions.iter().find(|definition| !names.insert(&definition.name)) {
        return Err(dml::duplicate_column(&twin.name));
    }
    (1..)
        .zip(definitions)
        .map(|(field_id, definition)| NewColumn::define(context, field_id, definition))
        .collect()
}

/// A short record can fill every column with NULL, so a load's memory grows with their number.
pub(super) fn check_column_count(count: usize) -> Result<()> {
    const COLUMNS_MAX: usize = 10_000;
    if count > COLUMNS_MAX {
        let message = format!("A table may have at most {COLUMNS_MAX} columns. Keep the rest in a VARIANT.");
        return Err(Error::compilation(ErrorCode::LimitExceeded, message));
    }
    Ok(())
}

fn schema_of(columns: &[NewColumn]) -> TableSchema {
    TableSchema { columns: columns.iter().map(|new| new.column.clone()).collect() }
}

pub(crate) fn show(context: &StatementContext, show: &Show) -> Result<Outcome> {
    let features = |evolves, kind| {
        [
            ("is_external", if kind == ObjectKind::ExternalTable { "Y" } else { "N" }),
            ("enable_schema_evolution", if evolves { "Y" } else { "N" }),
            ("owner_role_type", "ROLE"),
            ("is_event", "N"),
            ("is_hybrid", "N"),
            ("is_iceberg", "N"),
            ("is_dynamic", if kind == ObjectKind::DynamicTable { "Y" } else { "N" }),
            ("is_immutable", "N"),
        ]
    };
    let columns = [
        dated_text_columns(&["name", "database_name", "schema_name", "kind", "comment", "cluster_by"]),
        vec![("rows", SqlType::INTEGER), ("bytes", SqlType::INTEGER)],
        text_columns(&["owner", "retention_time"]),
        text_columns(&["automatic_clustering", "change_tracking", "search_optimization"]),
        vec![
            ("search_optimization_progress", SqlType::INTEGER),
            ("search_optimization_bytes", SqlType::INTEGER),
        ],
        text_columns(&features(false, ObjectKind::Table).map(|(name, _)| name)),
    ];
    context.show(ObjectKind::Table, show, &columns.concat(), |reader, listed| {
        let table = &listed.object;
        let is_stored = table.kind.has_rows();
        let size = is_stored.then(|| context.visible_size(reader, table.id)).transpose()?.flatten();
        let properties = is_stored.then(|| table.definition::<TableProperties>()).transpose()?;
        let clustering_key = properties.as_ref().and_then(TableProperties::clustering_key);
        let reclusters = properties.as_ref().is_some_and(TableProperties::reclusters);
        let searched = properties.as_ref().map(|properties| search::coverage(reader, table, properties));
        let searched = searched.transpose()?.flatten();
        let (tracks, evolves) =
            properties.map_or((false, false), |table| (table.change_tracking, table.enable_schema_evolution));
        let tracks = tracks || !reader.streams_on(table.id)?.is_empty();
        let mut row = vec![
            table.created_at.into(),
            table.name.as_str().into(),
            listed.database.as_deref().into(),
            listed.schema.as_deref().into(),
            if table.is_temporary() {
                "TEMPORARY"
            } else if table.transient {
                "TRANSIENT"
            } else {
                "TABLE"
            }
            .into(),
            listed.comment(),
            clustering_key.unwrap_or_default().into(),
            size.map(|size| size.rows).into(),
            size.map(|size| size.bytes).into(),
            table.owner.as_str().into(),
            reader.retention_days(table)?.to_string().into(),
        ];
        row.extend(
            [reclusters, tracks, searched.is_some()].map(|is_on| if is_on { "ON" } else { "OFF" }.into()),
        );
        // The filters' size counts rows, which a policy may hide.
        row.extend([
            searched.map(|built| built.percent).into(),
            size.and(searched).map(|built| built.bytes).into(),
        ]);
        row.extend(features(evolves, table.kind).map(|(_, value)| Value::from(value)));
        Ok(row)
    })
}
