//! The view TABLE_STORAGE_METRICS, of INFORMATION_SCHEMA and of ACCOUNT_USAGE.

use jiff::{SignedDuration, Timestamp};
use moulin_query::Table;
use moulin_storage::maintenance::TableUsage;
use moulin_storage::{Object, ObjectId, Reader};
use moulin_types::{Error, Result, Rows, SqlType, Value};

use crate::{Engine, SystemSchema, ViewScope};

const VIEW: &str = "TABLE_STORAGE_METRICS";

/// A table, live or dropped.
struct Metrics {
    table: Object,
    schema: Object,
    database: Object,
    clone_group: ObjectId,
    entered_fail_safe: Option<Timestamp>,
    usage: TableUsage,
    partitions: u64,
}

type Field = (&'static str, SqlType, fn(&Metrics) -> Value);

const ID: Field = ("ID", SqlType::INTEGER, |row| row.table.id.0.into());
const NAME: Field = ("TABLE_NAME", SqlType::TEXT, |row| row.table.name.as_str().into());
const SCHEMA: Field = ("TABLE_SCHEMA", SqlType::TEXT, |row| row.schema.name.as_str().into());
const CATALOG: Field = ("TABLE_CATALOG", SqlType::TEXT, |row| row.database.name.as_str().into());
const SCHEMA_ID: Field = ("TABLE_SCHEMA_ID", SqlType::INTEGER, |row| row.schema.id.0.into());
const CATALOG_ID: Field = ("TABLE_CATALOG_ID", SqlType::INTEGER, |row| row.database.id.0.into());
const DELETED: Field = ("DELETED", SqlType::Boolean, |row| row.table.dropped_at.is_some().into());
const COMMENT: Field = ("COMMENT", SqlType::TEXT, |row| row.table.comment.clone().into());

const BYTES: [Field; 6] = [
    ("CLONE_GROUP_ID", SqlType::INTEGER, |row| row.clone_group.0.into()),
    ("IS_TRANSIENT", SqlType::TEXT, |row| if row.table.transient { "YES" } else { "NO" }.into()),
    ("ACTIVE_BYTES", SqlType::INTEGER, |row| row.usage.active.into()),
    // A stream extends its table's Time Travel.
    ("TIME_TRAVEL_BYTES", SqlType::INTEGER, |row| (row.usage.time_travel + row.usage.streams).into()),
    ("FAILSAFE_BYTES", SqlType::INTEGER, |row| row.usage.fail_safe.into()),
    ("RETAINED_FOR_CLONE_BYTES", SqlType::INTEGER, |row| row.usage.retained_for_clones.into()),
];

const TABLE_TIMES: [Field; 3] = [
    ("TABLE_CREATED", SqlType::TIMESTAMP_LTZ, |row| row.table.created_at.into()),
    ("TABLE_DROPPED", SqlType::TIMESTAMP_LTZ, |row| row.table.dropped_at.into()),
    ("TABLE_ENTERED_FAILSAFE", SqlType::TIMESTAMP_LTZ, |row| row.entered_fail_safe.into()),
];

const SCHEMA_TIMES: [Field; 2] = [
    ("SCHEMA_CREATED", SqlType::TIMESTAMP_LTZ, |row| row.schema.created_at.into()),
    ("SCHEMA_DROPPED", SqlType::TIMESTAMP_LTZ, |row| row.schema.dropped_at.into()),
];

const CATALOG_TIMES: [Field; 2] = [
    ("CATALOG_CREATED", SqlType::TIMESTAMP_LTZ, |row| row.database.created_at.into()),
    ("CATALOG_DROPPED", SqlType::TIMESTAMP_LTZ, |row| row.database.dropped_at.into()),
];

/// These follow Snowflake's columns.
const OWN: [Field; 4] = [
    ("STREAM_BYTES", SqlType::INTEGER, |row| row.usage.streams.into()),
    ("REJECT_BYTES", SqlType::INTEGER, |row| row.usage.rejects.into()),
    ("EXPIRED_BYTES", SqlType::INTEGER, |row| row.usage.expired.into()),
    ("PARTITION_COUNT", SqlType::INTEGER, |row| row.partitions.into()),
];

pub(crate) fn register_views(engine: &Engine) {
    engine.register_view(SystemSchema::Information, VIEW, |scope| {
        let names = [CATALOG, SCHEMA, NAME, ID];
        view(scope, &[&names, &BYTES, &TABLE_TIMES, &CATALOG_TIMES, &SCHEMA_TIMES, &[COMMENT], &OWN])
    });
    engine.register_view(SystemSchema::AccountUsage, VIEW, |scope| {
        let names = [ID, NAME, SCHEMA_ID, SCHEMA, CATALOG_ID, CATALOG];
        view(
            scope,
            &[&names, &BYTES, &[DELETED], &TABLE_TIMES, &SCHEMA_TIMES, &CATALOG_TIMES, &[COMMENT], &OWN],
        )
    });
}

/// As in Snowflake, both views cover the whole account. That of INFORMATION_SCHEMA has the tables that are seen.
fn view(scope: &ViewScope, fields: &[&[Field]]) -> Result<Table> {
    let (fields, mut rows) = (fields.concat(), Vec::new());
    for table in scope.reader.stored_tables()? {
        if scope.database.is_some() && !scope.context.could_name(scope.reader, &table)? {
            continue;
        }
        let metrics = Metrics::of(scope.reader, table, scope.context.now())?;
        rows.push(fields.iter().map(|(.., value)| value(&metrics)).collect());
    }
    let columns: Vec<_> = fields.iter().map(|&(name, sql_type, _)| (name, sql_type)).collect();
    Rows::new(&columns, rows).map(Table::Rows)
}

impl Metrics {
    fn of(reader: &Reader, table: Object, now: Timestamp) -> Result<Self> {
        let parent = |object: &Object| {
            reader
                .object_ever(object.parent)?
                .ok_or_else(|| Error::internal(format!("{object:?} has no container")))
        };
        let (mut table, mut schema) = (table.clone(), parent(&table)?);
        if schema.kind.is_derived() {
            // The state of its refreshes.
            table.name = format!("{} ({})", schema.name, table.name);
            schema = parent(&schema)?;
        }
        let retention = SignedDuration::from_hours(24 * reader.retention_days(&table)?.cast_signed());
        Ok(Self {
            database: parent(&schema)?,
            schema,
            clone_group: reader.clone_group(table.id)?,
            entered_fail_safe: table
                .dropped_at
                .map(|dropped| dropped + retention)
                .filter(|&time| time <= now),
            usage: reader.table_usage(&table, now)?,
            partitions: reader.partition_count(&table)?,
            table,
        })
    }
}
