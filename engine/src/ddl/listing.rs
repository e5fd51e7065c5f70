//! The SHOW commands that span kinds of object: OBJECTS, COLUMNS, and those of keys.

use moulin_sql::{KeyKind, Listing, Show, ShowScope};
use moulin_storage::{ObjectKind, Reader};
use moulin_types::{Error, ErrorCode, Result, Rows, SqlType, Value};

use super::constraint::{NamedKey, keys_of};
use super::relation::{ColumnInfo, RELATIONS, columns_of};
use super::show::{Listed, NameFilter, dated_text_columns, text_columns, yes_no};
use super::table::TableProperties;
use crate::{Outcome, StatementContext, StatementKind};

pub(crate) fn show(context: &StatementContext, listing: Listing, show: &Show) -> Result<Outcome> {
    let rows = |make: fn(&StatementContext, &Reader, Listing, &Show) -> Result<Rows>| {
        context
            .store()
            .read(|reader| make(context, reader, listing, show))
            .map(|rows| Outcome::rows(StatementKind::Show, rows))
    };
    match listing {
        Listing::Objects => objects(context, show).map_err(|error| match error.code() {
            // dbt tells a missing schema by this.
            ErrorCode::NotFound => Error::compilation(
                ErrorCode::CannotUse,
                "Object does not exist, or operation cannot be performed.",
            ),
            _ => error,
        }),
        Listing::Columns => rows(columns),
        Listing::PrimaryKeys | Listing::UniqueKeys => rows(unique_keys),
        Listing::ImportedKeys | Listing::ExportedKeys => rows(foreign_keys),
        Listing::Indexes => rows(indexes),
    }
}

fn objects(context: &StatementContext, show: &Show) -> Result<Outcome> {
    let columns = [
        dated_text_columns(&["name", "database_name", "schema_name", "kind", "comment", "cluster_by"]),
        vec![("rows", SqlType::INTEGER), ("bytes", SqlType::INTEGER)],
        text_columns(&[
            "owner",
            "retention_time",
            "owner_role_type",
            "is_hybrid",
            "is_dynamic",
            "is_iceberg",
        ]),
    ];
    context.show_kinds(
        &RELATIONS,
        show,
        &columns.concat(),
        |_| true,
        |reader, listed| {
            let object = &listed.object;
            let is_stored = object.kind.has_rows();
            let size = is_stored.then(|| context.visible_size(reader, object.id)).transpose()?;
            let properties = is_stored.then(|| object.definition::<TableProperties>()).transpose()?;
            let mut row = vec![
                object.created_at.into(),
                object.name.as_str().into(),
                listed.database.as_deref().into(),
                listed.schema.as_deref().into(),
                if object.kind.is_view() { "VIEW" } else { "TABLE" }.into(),
                listed.comment(),
                properties.and_then(|table| table.clustering_key()).unwrap_or_default().into(),
                size.map_or(Some(0), |size| Some(size?.rows)).into(),
                size.map_or(Some(0), |size| Some(size?.bytes)).into(),
                object.owner.as_str().into(),
                reader.retention_days(object)?.to_string().into(),
            ];
            row.extend([
                "ROLE".into(),
                yes_no(false),
                yes_no(object.kind == ObjectKind::DynamicTable),
                yes_no(false),
            ]);
            Ok(row)
        },
    )
}

fn columns(context: &StatementContext, reader: &Reader, _: Listing, show: &Show) -> Result<Rows> {
    let tables = context.list_in_scope(reader, &RELATIONS, show.scope.as_ref())?;
    let mut columns = Vec::new();
    for table in &tables {
        columns.extend(columns_of(reader, &table.object)?.into_iter().map(|column| (table, column)));
    }
    let filter = NameFilter::new(show)?;
    let rows = filter.apply(columns, |(_, column)| &column.name).map(|(table, column)| {
        vec![
            table.object.name.as_str().into(),
            table.schema.as_deref().into(),
            column.name.as_str().into(),
            type_json(&column).into(),
            column.nullable.to_string().into(),
            column.default.as_deref().unwrap_or_default().into(),
            if column.expression.is_some() { "VIRTUAL_COLUMN" } else { "COLUMN" }.into(),
            column.expression.as_deref().unwrap_or_default().into(),
            column.comment.as_deref().unwrap_or_default().into(),
            table.database.as_deref().into(),
            column.identity_text().unwrap_or_default().into(),
            Value::Null,
        ]
    });
    let header = "table_name schema_name column_name data_type null? default kind expression comment database_name \
                  autoincrement schema_evolution_record";
    Rows::new(&header_of(header), rows)
}

/// Text columns, apart from those that every listing of keys has with another type.
fn header_of(names: &str) -> Vec<(&str, SqlType)> {
    let sql_type = |name| match name {
        "created_on" => SqlType::TIMESTAMP_LTZ,
        "key_sequence" => SqlType::INTEGER,
        _ => SqlType::TEXT,
    };
    names.split(' ').map(|name| (name, sql_type(name))).collect()
}

fn type_json(column: &ColumnInfo) -> String {
    let (sizes, fixed) = match column.sql_type {
        SqlType::Number { precision, scale } => (format!(r#""precision":{precision},"scale":{scale},"#), ""),
        SqlType::Time { scale } | SqlType::Timestamp { scale, .. } => {
            (format!(r#""precision":0,"scale":{scale},"#), "")
        }
        SqlType::Varchar { length } | SqlType::Binary { length } => {
            let bytes = column.sql_type.byte_length().unwrap_or(length);
            (format!(r#""length":{length},"byteLength":{bytes},"#), r#","fixed":false"#)
        }
        _ => (String::new(), ""),
    };
    format!(r#"{{"type":"{}",{sizes}"nullable":{}{fixed}}}"#, column.sql_type.logical_name(), column.nullable)
}

fn tables(context: &StatementContext, reader: &Reader, scope: Option<&ShowScope>) -> Result<Vec<Listed>> {
    context.list_in_scope(reader, &[ObjectKind::Table], scope)
}

fn place(table: &Listed, column: &str) -> [Value; 4] {
    [
        table.database.as_deref().into(),
        table.schema.as_deref().into(),
        table.object.name.as_str().into(),
        column.into(),
    ]
}

fn unique_keys(context: &StatementContext, reader: &Reader, listing: Listing, show: &Show) -> Result<Rows> {
    let kind = if listing == Listing::PrimaryKeys { KeyKind::Primary } else { KeyKind::Unique };
    let mut rows = Vec::new();
    for table in tables(context, reader, show.scope.as_ref())? {
        for NamedKey { key, columns, .. } in
            keys_of(reader, &table.object)?.iter().filter(|named| named.key.kind == kind)
        {
            for (column, sequence) in columns.iter().zip(1_u64..) {
                let mut row = vec![table.object.created_at.into()];
                row.extend(place(&table, column));
                row.extend([
                    sequence.into(),
                    key.name.as_str().into(),
                    key.rely.to_string().into(),
                    key.comment.as_deref().into(),
                ]);
                rows.push(row);
            }
        }
    }
    let header = "created_on database_name schema_name table_name column_name key_sequence constraint_name rely comment";
    Rows::new(&header_of(header), rows)
}

fn foreign_keys(context: &StatementContext, reader: &Reader, listing: Listing, show: &Show) -> Result<Rows> {
    let mut holders = tables(context, reader, show.scope.as_ref())?;
    let mut targets = None;
    if listing == Listing::ExportedKeys {
        targets = Some(holders.iter().map(|table| table.object.id).collect::<std::collections::HashSet<_>>());
        holders = tables(context, reader, Some(&ShowScope::Account))?;
    }
    let mut rows = Vec::new();
    for table in holders {
        for NamedKey { key, columns, referenced } in keys_of(reader, &table.object)? {
            let (Some(referenced), Some(actions)) = (referenced, &key.target) else { continue };
            if targets.as_ref().is_some_and(|targets| !targets.contains(&referenced.table.id)) {
                continue;
            }
            let target = Listed::of(reader, referenced.table)?;
            for ((column, target_column), sequence) in columns.iter().zip(&referenced.columns).zip(1_u64..) {
                let mut row = vec![table.object.created_at.into()];
                row.extend(place(&target, target_column).into_iter().chain(place(&table, column)));
                row.push(sequence.into());
                let rely = key.rely.to_string();
                let texts: [&str; 6] = [
                    &actions.on_update,
                    &actions.on_delete,
                    &key.name,
                    &referenced.key_name,
                    "NOT DEFERRABLE",
                    &rely,
                ];
                row.extend(texts.map(Value::from));
                row.push(key.comment.as_deref().into());
                rows.push(row);
            }
        }
    }
    let header = "created_on pk_database_name pk_schema_name pk_table_name pk_column_name fk_database_name fk_schema_name \
                  fk_table_name fk_column_name key_sequence update_rule delete_rule fk_name pk_name deferrability rely comment";
    Rows::new(&header_of(header), rows)
}

/// Only hybrid tables have indexes, and there are none of those.
fn indexes(context: &StatementContext, reader: &Reader, _: Listing, show: &Show) -> Result<Rows> {
    tables(context, reader, show.scope.as_ref())?;
    let header = "created_on name is_unique columns included_columns table database_name schema_name owner owner_role_type";
    Rows::new(&header_of(header), Vec::new())
}
