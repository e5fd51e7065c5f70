//! The system views of the engine's own kinds of object.

use moulin_formats::FileFormat;
use moulin_query::Table;
use moulin_sql::SequenceSettings;
use moulin_storage::{Object, ObjectKind, TableSchema};
use moulin_types::{Result, Rows, SqlType, Value};

use super::object_view::{Facts, ObjectView, view_columns, yes_or_no};
use super::{SystemSchema, ViewScope};
use crate::ddl::constraint::keys_of;
use crate::ddl::relation::{ColumnInfo, RELATIONS, columns_of};
use crate::ddl::sequence::SequenceDefinition;
use crate::ddl::view::shown_text;
use crate::{Engine, TableProperties};

type RowsOf = fn(&ViewScope, &Object) -> Result<Vec<Facts>>;

pub(super) fn register(engine: &Engine) {
    let views: [(&'static ObjectView, RowsOf); 11] = [
        (&DATABASES, container),
        (&SCHEMATA, container),
        (&TABLES, table),
        (&VIEWS, view),
        (&COLUMNS, columns),
        (&SEQUENCES, sequence),
        (&FILE_FORMATS, file_format),
        (&TABLE_CONSTRAINTS, constraints),
        (&REFERENTIAL_CONSTRAINTS, references),
        (&CHECK_CONSTRAINTS, checks),
        (&ROLES, principal),
    ];
    views.into_iter().for_each(|(view, rows)| engine.register_object_view(view, rows));
    engine.register_view(SystemSchema::Information, "INFORMATION_SCHEMA_CATALOG_NAME", |scope| {
        let name = scope.database.as_ref().map(|database| database.name.as_str());
        Rows::new(&view_columns("CATALOG_NAME"), [vec![name.into()]]).map(Table::Rows)
    });
}

const DATABASES: ObjectView = ObjectView {
    name: "DATABASES",
    kinds: &[ObjectKind::Database],
    prefix: "DATABASE",
    information: "DATABASE_NAME DATABASE_OWNER IS_TRANSIENT COMMENT CREATED@ LAST_ALTERED@ RETENTION_TIME# TYPE OWNER_ROLE_TYPE",
    usage: "DATABASE_ID DATABASE_NAME DATABASE_OWNER IS_TRANSIENT COMMENT CREATED@ LAST_ALTERED@ DELETED@ \
            RETENTION_TIME# RESOURCE_GROUP TYPE OWNER_ROLE_TYPE",
};

const SCHEMATA: ObjectView = ObjectView {
    name: "SCHEMATA",
    kinds: &[ObjectKind::Schema],
    prefix: "SCHEMA",
    information: "CATALOG_NAME SCHEMA_NAME SCHEMA_OWNER IS_TRANSIENT IS_MANAGED_ACCESS RETENTION_TIME# \
                  DEFAULT_CHARACTER_SET_CATALOG DEFAULT_CHARACTER_SET_SCHEMA DEFAULT_CHARACTER_SET_NAME SQL_PATH \
                  CREATED@ LAST_ALTERED@ COMMENT OWNER_ROLE_TYPE",
    usage: "SCHEMA_ID SCHEMA_NAME CATALOG_ID CATALOG_NAME SCHEMA_OWNER RETENTION_TIME# IS_TRANSIENT \
            IS_MANAGED_ACCESS DEFAULT_CHARACTER_SET_CATALOG DEFAULT_CHARACTER_SET_SCHEMA \
            DEFAULT_CHARACTER_SET_NAME SQL_PATH COMMENT CREATED@ LAST_ALTERED@ DELETED@ OWNER_ROLE_TYPE",
};

fn container(scope: &ViewScope, container: &Object) -> Result<Vec<Facts>> {
    Ok(vec![vec![
        ("RETENTION_TIME", scope.reader.retention_days(container)?.into()),
        ("TYPE", "STANDARD".into()),
        ("IS_MANAGED_ACCESS", yes_or_no(scope.reader.has_managed_access(container.id)?)),
    ]])
}

const TABLES: ObjectView = ObjectView {
    name: "TABLES",
    kinds: &RELATIONS,
    prefix: "TABLE",
    information: "TABLE_CATALOG TABLE_SCHEMA TABLE_NAME TABLE_OWNER TABLE_TYPE IS_TRANSIENT CLUSTERING_KEY ROW_COUNT# \
                  BYTES# RETENTION_TIME# SELF_REFERENCING_COLUMN_NAME REFERENCE_GENERATION USER_DEFINED_TYPE_CATALOG \
                  USER_DEFINED_TYPE_SCHEMA USER_DEFINED_TYPE_NAME IS_INSERTABLE_INTO IS_TYPED COMMIT_ACTION CREATED@ \
                  LAST_ALTERED@ LAST_DDL@ LAST_DDL_BY AUTO_CLUSTERING_ON COMMENT IS_TEMPORARY IS_ICEBERG IS_DYNAMIC \
                  IS_IMMUTABLE IS_HYBRID",
    usage: "TABLE_ID TABLE_NAME TABLE_SCHEMA_ID TABLE_SCHEMA TABLE_CATALOG_ID TABLE_CATALOG TABLE_OWNER TABLE_TYPE \
            IS_TRANSIENT IS_ICEBERG IS_DYNAMIC IS_HYBRID CLUSTERING_KEY ROW_COUNT# BYTES# RETENTION_TIME# \
            SELF_REFERENCING_COLUMN_NAME REFERENCE_GENERATION USER_DEFINED_TYPE_CATALOG USER_DEFINED_TYPE_SCHEMA \
            USER_DEFINED_TYPE_NAME IS_INSERTABLE_INTO IS_TYPED COMMIT_ACTION CREATED@ LAST_ALTERED@ LAST_DDL@ \
            LAST_DDL_BY DELETED@ AUTO_CLUSTERING_ON COMMENT OWNER_ROLE_TYPE",
};

fn table(scope: &ViewScope, table: &Object) -> Result<Vec<Facts>> {
    let table_type = match table.kind {
        ObjectKind::View => "VIEW",
        ObjectKind::MaterializedView => "MATERIALIZED VIEW",
        ObjectKind::ExternalTable => "EXTERNAL TABLE",
        _ if table.is_temporary() => "TEMPORARY TABLE",
        _ => "BASE TABLE",
    };
    let mut facts: Facts = vec![
        ("TABLE_TYPE", table_type.into()),
        ("IS_INSERTABLE_INTO", yes_or_no(!table.kind.is_derived())),
        ("IS_TYPED", yes_or_no(true)),
        ("IS_DYNAMIC", yes_or_no(table.kind == ObjectKind::DynamicTable)),
    ];
    let properties = table.kind.has_rows().then(|| table.definition::<TableProperties>()).transpose()?;
    facts.push((
        "AUTO_CLUSTERING_ON",
        yes_or_no(properties.as_ref().is_some_and(TableProperties::reclusters)),
    ));
    facts.extend(["IS_ICEBERG", "IS_IMMUTABLE", "IS_HYBRID"].map(|name| (name, yes_or_no(false))));
    let Some(properties) = properties else {
        facts.push(("IS_TRANSIENT", Value::Null));
        return Ok(vec![facts]);
    };
    facts.push(("CLUSTERING_KEY", properties.clustering_key().into()));
    facts.push(("RETENTION_TIME", scope.reader.retention_days(table)?.into()));
    if table.dropped_at.is_none() {
        let size = scope.context.visible_size(scope.reader, table.id)?;
        let altered_at = scope.reader.rows_changed_at(table.id)?.max(table.altered_at);
        facts.extend([
            ("ROW_COUNT", size.map(|size| size.rows).into()),
            ("BYTES", size.map(|size| size.bytes).into()),
            ("LAST_ALTERED", altered_at.into()),
        ]);
    }
    Ok(vec![facts])
}

const VIEWS: ObjectView = ObjectView {
    name: "VIEWS",
    kinds: &[ObjectKind::View, ObjectKind::MaterializedView],
    prefix: "TABLE",
    information: "TABLE_CATALOG TABLE_SCHEMA TABLE_NAME TABLE_OWNER VIEW_DEFINITION CHECK_OPTION IS_UPDATABLE \
                  INSERTABLE_INTO IS_SECURE CREATED@ LAST_ALTERED@ LAST_DDL@ LAST_DDL_BY COMMENT",
    usage: "TABLE_ID TABLE_NAME TABLE_SCHEMA_ID TABLE_SCHEMA TABLE_CATALOG_ID TABLE_CATALOG TABLE_OWNER \
            VIEW_DEFINITION CHECK_OPTION IS_UPDATABLE INSERTABLE_INTO IS_SECURE CREATED@ LAST_ALTERED@ LAST_DDL@ \
            LAST_DDL_BY DELETED@ COMMENT OWNER_ROLE_TYPE",
};

fn view(scope: &ViewScope, view: &Object) -> Result<Vec<Facts>> {
    let (text, secure) = shown_text(scope.context, scope.reader, view)?;
    Ok(vec![vec![
        ("VIEW_DEFINITION", Some(text).filter(|text| !text.is_empty()).into()),
        ("CHECK_OPTION", "NONE".into()),
        ("IS_UPDATABLE", yes_or_no(false)),
        ("INSERTABLE_INTO", yes_or_no(false)),
        ("IS_SECURE", yes_or_no(secure)),
    ]])
}

macro_rules! column_facts {
    () => {
        " ORDINAL_POSITION# COLUMN_DEFAULT IS_NULLABLE DATA_TYPE CHARACTER_MAXIMUM_LENGTH# CHARACTER_OCTET_LENGTH# \
         NUMERIC_PRECISION# NUMERIC_PRECISION_RADIX# NUMERIC_SCALE# DATETIME_PRECISION# INTERVAL_TYPE \
         INTERVAL_PRECISION# CHARACTER_SET_CATALOG CHARACTER_SET_SCHEMA CHARACTER_SET_NAME COLLATION_CATALOG \
         COLLATION_SCHEMA COLLATION_NAME DOMAIN_CATALOG DOMAIN_SCHEMA DOMAIN_NAME UDT_CATALOG UDT_SCHEMA UDT_NAME \
         SCOPE_CATALOG SCOPE_SCHEMA SCOPE_NAME MAXIMUM_CARDINALITY# DTD_IDENTIFIER IS_SELF_REFERENCING IS_IDENTITY \
         IDENTITY_GENERATION IDENTITY_START IDENTITY_INCREMENT IDENTITY_MAXIMUM IDENTITY_MINIMUM IDENTITY_CYCLE \
         IDENTITY_ORDERED SCHEMA_EVOLUTION_RECORD COMMENT DATA_TYPE_ALIAS "
    };
}

const COLUMNS: ObjectView = ObjectView {
    name: "COLUMNS",
    kinds: &RELATIONS,
    prefix: "TABLE",
    information: concat!(
        "TABLE_CATALOG TABLE_SCHEMA TABLE_NAME COLUMN_NAME",
        column_facts!(),
        "EXPRESSION KIND"
    ),
    usage: concat!(
        "COLUMN_ID COLUMN_NAME TABLE_ID TABLE_NAME TABLE_SCHEMA_ID TABLE_SCHEMA TABLE_CATALOG_ID TABLE_CATALOG",
        column_facts!(),
        "DELETED@"
    ),
};

fn columns(scope: &ViewScope, table: &Object) -> Result<Vec<Facts>> {
    Ok(columns_of(scope.reader, table)?
        .into_iter()
        .zip(1_u64..)
        .map(|(column, position)| column_row(table, column, position))
        .collect())
}

fn column_row(table: &Object, column: ColumnInfo, position: u64) -> Facts {
    let ColumnInfo {
        id, name, sql_type, nullable, default, identity, expression, comment, collation, ..
    } = column;
    let data_type = match sql_type.logical_name() {
        "FIXED" => "NUMBER",
        "REAL" => "FLOAT",
        other => other,
    };
    let mut facts: Facts = vec![
        ("COLUMN_ID", (table.id.0 << 20 | u64::from(id)).into()),
        ("COLUMN_NAME", name.into()),
        ("ORDINAL_POSITION", position.into()),
        ("COLUMN_DEFAULT", default.into()),
        ("IS_NULLABLE", yes_or_no(nullable)),
        ("DATA_TYPE", data_type.into()),
        ("CHARACTER_OCTET_LENGTH", sql_type.byte_length().map(u64::from).into()),
        ("COLLATION_NAME", collation.into()),
        ("IS_SELF_REFERENCING", yes_or_no(false)),
        ("IS_IDENTITY", yes_or_no(identity.is_some())),
        ("COMMENT", comment.into()),
        ("KIND", if expression.is_some() { "VIRTUAL_COLUMN" } else { "COLUMN" }.into()),
        ("EXPRESSION", expression.into()),
    ];
    let sizes: Vec<(_, u32)> = match sql_type {
        SqlType::Varchar { length } | SqlType::Binary { length } => {
            vec![("CHARACTER_MAXIMUM_LENGTH", length)]
        }
        SqlType::Number { precision, scale } => {
            vec![
                ("NUMERIC_PRECISION", precision.into()),
                ("NUMERIC_PRECISION_RADIX", 10),
                ("NUMERIC_SCALE", scale.into()),
            ]
        }
        SqlType::Time { scale } | SqlType::Timestamp { scale, .. } => {
            vec![("DATETIME_PRECISION", scale.into())]
        }
        _ => Vec::new(),
    };
    facts.extend(sizes.into_iter().map(|(name, size)| (name, u64::from(size).into())));
    if let Some(SequenceSettings { start, step, ordered }) = identity {
        facts.extend([
            ("IDENTITY_GENERATION", "BY DEFAULT".into()),
            ("IDENTITY_START", start.map(|start| start.to_string()).into()),
            ("IDENTITY_INCREMENT", step.map(|step| step.to_string()).into()),
            ("IDENTITY_CYCLE", yes_or_no(false)),
            ("IDENTITY_ORDERED", yes_or_no(ordered == Some(true))),
        ]);
    }
    facts
}

const SEQUENCES: ObjectView = ObjectView {
    name: "SEQUENCES",
    kinds: &[ObjectKind::Sequence],
    prefix: "SEQUENCE",
    information: "SEQUENCE_CATALOG SEQUENCE_SCHEMA SEQUENCE_NAME SEQUENCE_OWNER DATA_TYPE NUMERIC_PRECISION# \
                  NUMERIC_PRECISION_RADIX# NUMERIC_SCALE# START_VALUE MINIMUM_VALUE MAXIMUM_VALUE NEXT_VALUE INCREMENT \
                  CYCLE_OPTION CREATED@ LAST_ALTERED@ ORDERED COMMENT",
    usage: "SEQUENCE_ID SEQUENCE_NAME SEQUENCE_SCHEMA_ID SEQUENCE_SCHEMA SEQUENCE_CATALOG_ID SEQUENCE_CATALOG \
            SEQUENCE_OWNER DATA_TYPE NUMERIC_PRECISION# NUMERIC_PRECISION_RADIX# NUMERIC_SCALE# START_VALUE \
            MINIMUM_VALUE MAXIMUM_VALUE NEXT_VALUE INCREMENT CYCLE_OPTION CREATED@ LAST_ALTERED@ DELETED@ COMMENT \
            OWNER_ROLE_TYPE",
};

fn sequence(scope: &ViewScope, sequence: &Object) -> Result<Vec<Facts>> {
    let SequenceDefinition { start, ordered } = sequence.definition()?;
    let state = scope.reader.sequence(sequence.id)?;
    Ok(vec![vec![
        ("DATA_TYPE", "NUMBER".into()),
        ("NUMERIC_PRECISION", 38_u64.into()),
        ("NUMERIC_PRECISION_RADIX", 10_u64.into()),
        ("NUMERIC_SCALE", 0_u64.into()),
        ("START_VALUE", start.to_string().into()),
        ("MINIMUM_VALUE", i64::MIN.to_string().into()),
        ("MAXIMUM_VALUE", i64::MAX.to_string().into()),
        ("NEXT_VALUE", state.as_ref().map(|state| state.next.to_string()).into()),
        ("INCREMENT", state.as_ref().map(|state| state.step.to_string()).into()),
        ("CYCLE_OPTION", yes_or_no(false)),
        ("ORDERED", yes_or_no(ordered)),
    ]])
}

macro_rules! format_options {
    () => {
        " FILE_FORMAT_OWNER FILE_FORMAT_TYPE RECORD_DELIMITER FIELD_DELIMITER SKIP_HEADER# DATE_FORMAT TIME_FORMAT \
         TIMESTAMP_FORMAT BINARY_FORMAT ESCAPE ESCAPE_UNENCLOSED_FIELD TRIM_SPACE FIELD_OPTIONALLY_ENCLOSED_BY NULL_IF \
         COMPRESSION ERROR_ON_COLUMN_COUNT_MISMATCH CREATED@ LAST_ALTERED@ "
    };
}

const FILE_FORMATS: ObjectView = ObjectView {
    name: "FILE_FORMATS",
    kinds: &[ObjectKind::FileFormat],
    prefix: "FILE_FORMAT",
    information: concat!(
        "FILE_FORMAT_CATALOG FILE_FORMAT_SCHEMA FILE_FORMAT_NAME",
        format_options!(),
        "COMMENT"
    ),
    usage: concat!(
        "FILE_FORMAT_ID FILE_FORMAT_NAME FILE_FORMAT_SCHEMA_ID FILE_FORMAT_SCHEMA FILE_FORMAT_CATALOG_ID FILE_FORMAT_CATALOG",
        format_options!(),
        "DELETED@ COMMENT OWNER_ROLE_TYPE"
    ),
};

fn file_format(_: &ViewScope, format: &Object) -> Result<Vec<Facts>> {
    let format = FileFormat::from_options(format.definition()?)?;
    let options =
        format.properties().into_iter().map(|property| match (property.name, property.value.to_string()) {
            ("SKIP_HEADER", text) => (property.name, text.parse::<u64>().ok().into()),
            (name, text) => (name, text.into()),
        });
    Ok(vec![options.chain([("FILE_FORMAT_TYPE", format.type_name().into())]).collect()])
}

const TABLE_CONSTRAINTS: ObjectView = ObjectView {
    name: "TABLE_CONSTRAINTS",
    kinds: &[ObjectKind::Table],
    prefix: "TABLE",
    information: "CONSTRAINT_CATALOG CONSTRAINT_SCHEMA CONSTRAINT_NAME TABLE_CATALOG TABLE_SCHEMA TABLE_NAME \
                  CONSTRAINT_TYPE IS_DEFERRABLE INITIALLY_DEFERRED ENFORCED COMMENT CREATED@ LAST_ALTERED@ RELY",
    usage: "CONSTRAINT_NAME CONSTRAINT_SCHEMA CONSTRAINT_CATALOG TABLE_ID TABLE_NAME TABLE_SCHEMA_ID TABLE_SCHEMA \
            TABLE_CATALOG_ID TABLE_CATALOG CONSTRAINT_TYPE IS_DEFERRABLE INITIALLY_DEFERRED ENFORCED COMMENT CREATED@ \
            LAST_ALTERED@ DELETED@ RELY",
};

fn constraints(scope: &ViewScope, table: &Object) -> Result<Vec<Facts>> {
    let home = scope.reader.full_name(table)?;
    let rows = keys_of(scope.reader, table)?.into_iter().map(|named| {
        vec![
            ("CONSTRAINT_CATALOG", home.database.as_deref().into()),
            ("CONSTRAINT_SCHEMA", home.schema.as_deref().into()),
            ("CONSTRAINT_NAME", named.key.name.into()),
            ("CONSTRAINT_TYPE", named.key.kind.keyword().into()),
            ("IS_DEFERRABLE", yes_or_no(false)),
            ("INITIALLY_DEFERRED", yes_or_no(true)),
            ("ENFORCED", yes_or_no(false)),
            ("COMMENT", named.key.comment.into()),
            ("RELY", yes_or_no(named.key.rely)),
        ]
    });
    Ok(rows.collect())
}

const REFERENTIAL_CONSTRAINTS: ObjectView = ObjectView {
    name: "REFERENTIAL_CONSTRAINTS",
    kinds: &[ObjectKind::Table],
    prefix: "CONSTRAINT",
    information: "CONSTRAINT_CATALOG CONSTRAINT_SCHEMA CONSTRAINT_NAME UNIQUE_CONSTRAINT_CATALOG \
                  UNIQUE_CONSTRAINT_SCHEMA UNIQUE_CONSTRAINT_NAME MATCH_OPTION UPDATE_RULE DELETE_RULE COMMENT CREATED@ \
                  LAST_ALTERED@",
    usage: "CONSTRAINT_CATALOG_ID CONSTRAINT_CATALOG CONSTRAINT_SCHEMA_ID CONSTRAINT_SCHEMA CONSTRAINT_NAME \
            UNIQUE_CONSTRAINT_CATALOG UNIQUE_CONSTRAINT_SCHEMA UNIQUE_CONSTRAINT_NAME MATCH_OPTION UPDATE_RULE \
            DELETE_RULE COMMENT CREATED@ LAST_ALTERED@ DELETED@",
};

fn references(scope: &ViewScope, table: &Object) -> Result<Vec<Facts>> {
    let mut rows = Vec::new();
    for named in keys_of(scope.reader, table)? {
        let (Some(referenced), Some(target)) = (named.referenced, named.key.target) else { continue };
        let home = scope.reader.full_name(&referenced.table)?;
        rows.push(vec![
            ("CONSTRAINT_NAME", named.key.name.into()),
            ("UNIQUE_CONSTRAINT_CATALOG", home.database.into()),
            ("UNIQUE_CONSTRAINT_SCHEMA", home.schema.into()),
            ("UNIQUE_CONSTRAINT_NAME", referenced.key_name.into()),
            ("MATCH_OPTION", "FULL".into()),
            ("UPDATE_RULE", target.on_update.into()),
            ("DELETE_RULE", target.on_delete.into()),
            ("COMMENT", named.key.comment.into()),
        ]);
    }
    Ok(rows)
}

const CHECK_CONSTRAINTS: ObjectView = ObjectView {
    name: "CHECK_CONSTRAINTS",
    kinds: &[ObjectKind::Table],
    prefix: "CONSTRAINT",
    information: "CONSTRAINT_CATALOG CONSTRAINT_SCHEMA CONSTRAINT_TABLE CONSTRAINT_NAME CHECK_CLAUSE",
    usage: "",
};

fn checks(_: &ViewScope, table: &Object) -> Result<Vec<Facts>> {
    let checks = table.definition::<TableSchema>()?.columns.into_iter().flat_map(|column| column.checks);
    let rows = checks.map(|check| {
        vec![
            ("CONSTRAINT_TABLE", table.name.as_str().into()),
            ("CONSTRAINT_NAME", check.name.into()),
            ("CHECK_CLAUSE", check.condition.into()),
        ]
    });
    Ok(rows.collect())
}

const ROLES: ObjectView = ObjectView {
    name: "ROLES",
    kinds: &[ObjectKind::Role],
    prefix: "ROLE",
    information: "",
    usage: "ROLE_ID CREATED_ON@ DELETED_ON@ NAME COMMENT OWNER ROLE_TYPE OWNER_ROLE_TYPE",
};

fn principal(_: &ViewScope, principal: &Object) -> Result<Vec<Facts>> {
    Ok(vec![vec![
        ("NAME", principal.name.as_str().into()),
        ("CREATED_ON", principal.created_at.into()),
        ("DELETED_ON", principal.dropped_at.into()),
        ("OWNER", principal.owner.as_str().into()),
        ("ROLE_TYPE", "ROLE".into()),
    ]])
}
