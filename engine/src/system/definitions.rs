//! The DDL text of the engine's own kinds of object.

use moulin_sql::{SequenceSettings, quote_name};
use moulin_storage::{Object, ObjectKind, Reader, RetentionSetting};
use moulin_types::{ObjectName, OptionValue, Options, Result, quote_text};
use serde::Deserialize;

use super::get_ddl::{comment_clause, name_list, options_clause};
use crate::ddl::constraint::{GENERATED_PREFIX, NamedKey, keys_of};
use crate::ddl::relation::{ColumnInfo, columns_of};
use crate::ddl::sequence::SequenceDefinition;
use crate::policy::Attached;
use crate::{Engine, StatementContext, TableProperties, ViewProperties};

pub(super) fn register(engine: &Engine) {
    for kind in [ObjectKind::Database, ObjectKind::Schema, ObjectKind::Role] {
        engine.register_ddl(kind, container);
    }
    engine.register_ddl(ObjectKind::Table, table);
    engine.register_ddl(ObjectKind::View, view);
    engine.register_ddl(ObjectKind::Sequence, sequence);
    engine.register_ddl(ObjectKind::FileFormat, file_format);
    engine.register_ddl(ObjectKind::Warehouse, warehouse);
}

fn lifetime(object: &Object) -> &'static str {
    match object {
        _ if object.is_temporary() => "TEMPORARY ",
        Object {
            transient: true,
            kind: ObjectKind::Database | ObjectKind::Schema | ObjectKind::Table,
            ..
        } => "TRANSIENT ",
        _ => "",
    }
}

/// The object's own retention settings, as options.
pub(crate) fn retention_options(reader: &Reader, object: &Object) -> Result<Options> {
    let mut options = Options::default();
    for setting in RetentionSetting::ALL {
        if let Some(days) = reader.parameter(object.id, setting.name())? {
            options.insert(setting.name(), OptionValue::Word(days))?;
        }
    }
    Ok(options)
}

fn container(_: &StatementContext, reader: &Reader, object: &Object, name: &str) -> Result<String> {
    let (kind, options) =
        (object.kind.label().to_lowercase(), options_clause(&retention_options(reader, object)?));
    Ok(format!("create or replace {}{kind} {name}{options}{};", lifetime(object), comment_clause(object)))
}

fn table(_: &StatementContext, reader: &Reader, table: &Object, name: &str) -> Result<String> {
    let properties: TableProperties = table.definition()?;
    let policies = Attached::for_ddl(reader, table, name)?;
    let mut items: Vec<_> = columns_of(reader, table)?.iter().map(|one| column(one, &policies)).collect();
    for named in keys_of(reader, table)? {
        items.push(key(reader, named)?);
    }
    for check in properties.columns.iter().flat_map(|column| &column.checks) {
        items.push(format!("{}check ({})", constraint_name(&check.name), check.condition));
    }
    let mut options = retention_options(reader, table)?;
    let flags = [
        ("CHANGE_TRACKING", properties.change_tracking),
        ("ENABLE_SCHEMA_EVOLUTION", properties.enable_schema_evolution),
    ];
    for (key, _) in flags.into_iter().filter(|(_, is_on)| *is_on) {
        options.insert(key, OptionValue::Word("TRUE".to_owned()))?;
    }
    let copy_options = Some(properties.stage_copy_options).filter(|options| !options.is_empty());
    for (key, nested) in
        [("STAGE_FILE_FORMAT", properties.stage_file_format), ("STAGE_COPY_OPTIONS", copy_options)]
    {
        nested.map_or(Ok(()), |nested| options.insert(key, OptionValue::Nested(nested)))?;
    }
    Ok(format!(
        "create or replace {}TABLE {name} {}(\n\t{}\n){}{}{};",
        lifetime(table),
        properties.cluster_by.map(|key| format!("cluster by ({key})")).unwrap_or_default(),
        items.join(",\n\t"),
        Attached::clause_on(&policies, None),
        options_clause(&options),
        comment_clause(table),
    ))
}

fn column(column: &ColumnInfo, policies: &[Attached]) -> String {
    let mut text = format!("{} {}", quote_name(&column.name), column.type_text());
    if !column.nullable {
        text.push_str(" NOT NULL");
    }
    if let Some(SequenceSettings { start: Some(start), step: Some(step), ordered }) = column.identity {
        text += &format!(" autoincrement start {start} increment {step} {}", order(ordered == Some(true)));
    } else if let Some(default) = &column.default {
        text += &format!(" DEFAULT {default}");
    }
    text + &Attached::clause_on(policies, Some(column.id)) + &inline_comment(column.comment.as_deref())
}

fn order(ordered: bool) -> &'static str {
    if ordered { "order" } else { "noorder" }
}

fn inline_comment(comment: Option<&str>) -> String {
    comment.map(|comment| format!(" COMMENT {}", quote_text(comment))).unwrap_or_default()
}

fn constraint_name(name: &str) -> String {
    if name.starts_with(GENERATED_PREFIX) {
        String::new()
    } else {
        format!("constraint {} ", quote_name(name))
    }
}

/// A name as a statement must have it.
pub fn written_name(name: &ObjectName) -> String {
    let parts = name.database.iter().chain(&name.schema).chain([&name.name]);
    parts.map(|part| quote_name(part)).collect::<Vec<_>>().join(".")
}

fn key(reader: &Reader, NamedKey { key, columns, referenced }: NamedKey) -> Result<String> {
    let mut text = format!(
        "{}{} {}",
        constraint_name(&key.name),
        key.kind.keyword().to_lowercase(),
        name_list(&columns)
    );
    if let (Some(referenced), Some(target)) = (referenced, &key.target) {
        let table = written_name(&reader.full_name(&referenced.table)?);
        text += &format!(" references {table}{}", name_list(&referenced.columns));
        for (event, action) in [("update", &target.on_update), ("delete", &target.on_delete)] {
            if action != "NO ACTION" {
                text += &format!(" on {event} {}", action.to_lowercase());
            }
        }
    }
    Ok(text + if key.rely { " rely" } else { "" } + &inline_comment(key.comment.as_deref()))
}

/// The list of columns of a view or derived table.
pub(crate) fn column_clauses(
    reader: &Reader,
    relation: &Object,
    policies: &[Attached],
    with_types: bool,
) -> Result<Vec<String>> {
    let clause = |column: ColumnInfo| {
        // A collation can only come from the query, and a declared type would shed it.
        let sql_type = (with_types && column.collation.is_none()).then(|| format!(" {}", column.sql_type));
        quote_name(&column.name)
            + &sql_type.unwrap_or_default()
            + &Attached::clause_on(policies, Some(column.id))
            + &inline_comment(column.comment.as_deref())
    };
    Ok(columns_of(reader, relation)?.into_iter().map(clause).collect())
}

fn view(context: &StatementContext, reader: &Reader, view: &Object, name: &str) -> Result<String> {
    let ViewProperties { query, secure, change_tracking, recursive_as, .. } =
        ViewProperties::shown(context, reader, view)?;
    if query.is_empty() {
        return Ok(format!(
            "-- View {} is secure, so only its owner sees its definition.",
            name.escape_debug()
        ));
    }
    let policies = Attached::for_ddl(reader, view, name)?;
    Ok(format!(
        "create or replace {}{}{}view {name}(\n\t{}\n){}{}{} as {query};",
        if secure { "secure " } else { "" },
        lifetime(view).to_lowercase(),
        if recursive_as.is_some() { "recursive " } else { "" },
        column_clauses(reader, view, &policies, false)?.join(",\n\t"),
        Attached::clause_on(&policies, None),
        if change_tracking { " CHANGE_TRACKING=TRUE" } else { "" },
        comment_clause(view),
    ))
}

fn sequence(_: &StatementContext, reader: &Reader, sequence: &Object, name: &str) -> Result<String> {
    let SequenceDefinition { start, ordered } = sequence.definition()?;
    let (step, comment) =
        (reader.sequence(sequence.id)?.map_or(1, |state| state.step), comment_clause(sequence));
    Ok(format!(
        "create or replace sequence {name} start with {start} increment by {step} {}{comment};",
        order(ordered)
    ))
}

fn file_format(_: &StatementContext, _: &Reader, format: &Object, name: &str) -> Result<String> {
    let options = options_clause(&format.definition()?);
    Ok(format!(
        "CREATE OR REPLACE {}FILE FORMAT {name}{options}{};",
        lifetime(format),
        comment_clause(format)
    ))
}

fn warehouse(_: &StatementContext, _: &Reader, warehouse: &Object, name: &str) -> Result<String> {
    #[derive(Deserialize)]
    struct Stored {
        options: Options,
    }
    let options = options_clause(&warehouse.definition::<Stored>()?.options);
    Ok(format!("create or replace warehouse {name}{options}{};", comment_clause(warehouse)))
}
