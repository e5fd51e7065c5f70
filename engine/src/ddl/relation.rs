//! What tables, external tables and views have in common: one namespace, columns and comments.

use moulin_query::Table;
use moulin_sql::{
    ColumnChange, CommentTarget, ExternalColumn, KeyKind, SequenceSettings, TableAction, ViewAction,
};
use moulin_storage::{Object, ObjectKind, Privilege, Reader};
use moulin_types::{Error, ObjectName, Result, Rows, SqlType, Value};
use serde::Deserialize;

use super::column::{identity_of, shown_default};
use super::show::{text_columns, yes_no};
use super::table::TableProperties;
use super::view::ViewProperties;
use super::{alter_table, view};
use crate::policy::Attached;
use crate::{Outcome, StatementContext, StatementKind};

pub(crate) const RELATIONS: [ObjectKind; 5] = [
    ObjectKind::Table,
    ObjectKind::ExternalTable,
    ObjectKind::DynamicTable,
    ObjectKind::View,
    ObjectKind::MaterializedView,
];

impl StatementContext {
    /// Whatever has this name among tables and their namesakes.
    pub fn find_relation(&self, reader: &Reader, name: &ObjectName) -> Result<Option<Object>> {
        self.named(reader, ObjectKind::Table, self.parent(reader, ObjectKind::Table, name)?, &name.name)
    }

    pub fn resolve_relation(&self, reader: &Reader, name: &ObjectName) -> Result<Object> {
        self.find_relation(reader, name)?.ok_or_else(|| self.not_found(ObjectKind::Table, name))
    }

    /// The error for a statement that takes `wanted` and meets one of its namesakes.
    pub(crate) fn other_kind(&self, wanted: ObjectKind, found: &Object, name: &ObjectName) -> Error {
        Error::invalid(match found.kind {
            ObjectKind::ExternalTable if wanted == ObjectKind::Table => {
                format!("Cannot perform {}: '{name}' is an external table, which is read-only.", self.action)
            }
            kind if kind.is_derived() && wanted == ObjectKind::Table => {
                let (action, kind) = (&self.action, kind.label().to_lowercase());
                format!("Cannot perform {action}: '{name}' is a {kind}, whose rows only a refresh changes.")
            }
            kind => {
                let (found, wanted) = (kind.label().to_uppercase(), wanted.label().to_uppercase());
                format!("Object found is of type '{found}', not specified type '{wanted}'.")
            }
        })
    }

    /// The kind for a statement about a table that serves for derived tables too.
    pub(crate) fn stored_kind(&self, reader: &Reader, name: &ObjectName) -> Result<ObjectKind> {
        let found = self.find_relation(reader, name)?.map(|found| found.kind);
        Ok(found.filter(|kind| kind.has_rows()).unwrap_or(ObjectKind::Table))
    }

    pub(crate) fn is_view(&self, name: &ObjectName) -> bool {
        self.resolve(ObjectKind::View, name).is_ok()
    }
}

/// A column as DESCRIBE, SHOW, GET_DDL and the system views tell of it.
pub(crate) struct ColumnInfo {
    /// Unique within its table.
    pub id: u32,
    pub name: String,
    pub sql_type: SqlType,
    pub collation: Option<String>,
    pub nullable: bool,
    pub default: Option<String>,
    pub identity: Option<SequenceSettings>,
    /// Makes the column virtual.
    pub expression: Option<String>,
    pub comment: Option<String>,
    pub keys: Vec<KeyKind>,
}

impl ColumnInfo {
    fn new(id: u32, name: String, sql_type: SqlType, nullable: bool, comment: Option<String>) -> Self {
        Self {
            id,
            name,
            sql_type,
            nullable,
            comment,
            collation: None,
            default: None,
            identity: None,
            expression: None,
            keys: Vec::new(),
        }
    }

    /// As a column's definition has it.
    pub fn type_text(&self) -> String {
        match &self.collation {
            Some(collation) => format!("{} COLLATE '{collation}'", self.sql_type),
            None => self.sql_type.to_string(),
        }
    }

    pub fn identity_text(&self) -> Option<String> {
        let SequenceSettings { start, step, ordered } = self.identity?;
        let order = if ordered == Some(true) { "ORDER" } else { "NOORDER" };
        Some(format!("IDENTITY START {} INCREMENT {} {order}", start?, step?))
    }
}

pub(crate) fn columns_of(reader: &Reader, relation: &Object) -> Result<Vec<ColumnInfo>> {
    #[derive(Deserialize)]
    struct ExternalTable {
        columns: Vec<ExternalColumn>,
    }
    let mut described = Vec::new();
    match relation.kind {
        kind if kind.has_rows() => {
            let TableProperties { columns, keys, .. } = relation.definition()?;
            for column in columns {
                let identity =
                    if column.has_sequence() { identity_of(reader, relation.id, &column)? } else { None };
                let in_keys = keys.iter().filter(|key| key.field_ids.contains(&column.field_id));
                described.push(ColumnInfo {
                    default: if identity.is_some() { None } else { shown_default(reader, &column)? },
                    identity,
                    collation: column.collation.clone(),
                    keys: in_keys.map(|key| key.kind).collect(),
                    ..ColumnInfo::new(
                        column.field_id,
                        column.name.clone(),
                        column.sql_type,
                        column.nullable,
                        column.comment.clone(),
                    )
                });
            }
        }
        ObjectKind::View => {
            for (column, id) in relation.definition::<ViewProperties>()?.columns.into_iter().zip(1..) {
                described.push(ColumnInfo::new(
                    id,
                    column.name,
                    column.sql_type,
                    column.nullable,
                    column.comment,
                ));
            }
        }
        ObjectKind::ExternalTable => {
            let comment = Some("The value of this row".to_owned());
            described.push(ColumnInfo::new(1, "VALUE".to_owned(), SqlType::Variant, true, comment));
            for (column, id) in relation.definition::<ExternalTable>()?.columns.into_iter().zip(2..) {
                let ExternalColumn { name, sql_type, expr, nullable, comment } = column;
                described.push(ColumnInfo {
                    expression: Some(expr),
                    ..ColumnInfo::new(id, name, sql_type, nullable, comment)
                });
            }
        }
        kind => {
            return Err(Error::unsupported(format!(
                "describing a {} as a table",
                kind.label().to_lowercase()
            )));
        }
    }
    Ok(described)
}

fn system_columns(view: &Table) -> Result<Vec<ColumnInfo>> {
    let columns: Vec<_> = match view {
        Table::Rows(rows) => rows.columns.iter().map(|column| (&column.name, column.sql_type)).collect(),
        Table::Source(rows) => rows.columns().iter().map(|column| (&column.name, column.sql_type)).collect(),
        _ => return Err(Error::internal("a system view is stored")),
    };
    let describe =
        |((name, sql_type), id): ((&String, _), _)| ColumnInfo::new(id, name.clone(), sql_type, true, None);
    Ok(columns.into_iter().zip(1..).map(describe).collect())
}

/// DESCRIBE TABLE, VIEW and EXTERNAL TABLE, each of which serves for the others.
pub(crate) fn describe(context: &StatementContext, kind: ObjectKind, name: &ObjectName) -> Result<Outcome> {
    let (columns, policies) = context.store().read(|reader| {
        if let Some(view) = crate::system::open_view(context, reader, name)? {
            return Ok((system_columns(&view)?, Default::default()));
        }
        let relation = context.find_relation(reader, name)?.ok_or_else(|| context.not_found(kind, name))?;
        Ok((columns_of(reader, &relation)?, Attached::to(reader, &relation)?))
    })?;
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
    let rows = columns.into_iter().map(|column| {
        vec![
            column.name.as_str().into(),
            column.type_text().into(),
            if column.expression.is_some() { "VIRTUAL" } else { "COLUMN" }.into(),
            yes_no(column.nullable),
            column.identity_text().or(column.default).into(),
            yes_no(column.keys.contains(&KeyKind::Primary)),
            yes_no(column.keys.contains(&KeyKind::Unique)),
            Value::Null,
            column.expression.into(),
            column.comment.into(),
            Attached::on(&policies, Some(column.id)).map(|mask| mask.policy.to_string()).into(),
            Value::Null,
        ]
    });
    Ok(Outcome::rows(StatementKind::Describe, Rows::new(&header, rows)?))
}

/// COMMENT ON. An empty text removes the comment.
pub(crate) fn comment(
    context: &StatementContext,
    target: CommentTarget,
    if_exists: bool,
    text: String,
) -> Result<Outcome> {
    let text = Some(text).filter(|text| !text.is_empty());
    match target {
        CommentTarget::Column(table, column) if context.is_view(&table) => {
            view::alter(context, &table, if_exists, ViewAction::ColumnComments(vec![(column, text)]))
        }
        CommentTarget::Column(table, column) => {
            let action = TableAction::AlterColumns(vec![(column, ColumnChange::Comment(text))]);
            alter_table::alter(context, &table, if_exists, action)
        }
        CommentTarget::Object(kind, name) => {
            let mut kind = super::kind_of(kind)?;
            if kind == ObjectKind::Table {
                let found = context.store().read(|reader| context.find_relation(reader, &name))?;
                kind = found.map_or(kind, |found| found.kind);
            }
            let privilege = match kind {
                ObjectKind::Database | ObjectKind::Schema | ObjectKind::Warehouse => Privilege::Modify,
                _ => Privilege::Ownership,
            };
            let altered =
                context.alter_object_with(privilege, kind, &name, if_exists, |_, tx, mut object| {
                    object.comment = text;
                    tx.update_object(&object)
                });
            altered.wait()
        }
    }
}
