//! AUTOMATIC_CLUSTERING_HISTORY and SEARCH_OPTIMIZATION_HISTORY, as table functions and as views of ACCOUNT_USAGE.

use jiff::{SignedDuration, Timestamp};
use moulin_query::{Arguments, Table};
use moulin_storage::layout::{HourlyWork, Service};
use moulin_storage::{ObjectKind, Privilege, Reader};
use moulin_types::{Error, ObjectName, Result, SqlType, TypedValue, Value};

use crate::{Call, Engine, StatementContext, SystemSchema, ViewScope, listing};

const HOUR: SignedDuration = SignedDuration::from_hours(1);
const DEFAULT_SPAN: SignedDuration = SignedDuration::from_hours(12);

type Column = listing::Column<HourlyWork>;

const TIMES: [Column; 2] = [
    ("START_TIME", SqlType::TIMESTAMP_LTZ, |hour| hour.start.into()),
    ("END_TIME", SqlType::TIMESTAMP_LTZ, |hour| (hour.start + HOUR).into()),
];
/// Only warehouses use credits.
const CREDITS: Column = ("CREDITS_USED", SqlType::Number { precision: 38, scale: 9 }, |_| Value::Number(0));
const SECONDS: Column = ("COMPUTE_SECONDS", SqlType::Number { precision: 38, scale: 6 }, |hour| {
    Value::Number(hour.work.micros.into())
});
const TABLE_ID: Column = ("TABLE_ID", SqlType::INTEGER, |hour| hour.table.0.into());
const TABLE_NAME: Column = ("TABLE_NAME", SqlType::TEXT, |hour| hour.name.name.as_str().into());

const CONTAINERS: [Column; 4] = [
    ("SCHEMA_ID", SqlType::INTEGER, |hour| hour.schema.0.into()),
    ("SCHEMA_NAME", SqlType::TEXT, |hour| hour.name.schema.as_deref().into()),
    ("DATABASE_ID", SqlType::INTEGER, |hour| hour.database.0.into()),
    ("DATABASE_NAME", SqlType::TEXT, |hour| hour.name.database.as_deref().into()),
];

const RECLUSTERED: [Column; 2] = [
    ("NUM_BYTES_RECLUSTERED", SqlType::INTEGER, |hour| hour.work.bytes.into()),
    ("NUM_ROWS_RECLUSTERED", SqlType::INTEGER, |hour| hour.work.rows.into()),
];

const CLASSIC: [Column; 2] =
    [("INSTANCE_ID", SqlType::INTEGER, |_| Value::Null), ("VERSION", SqlType::TEXT, |_| "CLASSIC".into())];

const INDEX: [Column; 5] = [
    ("INDEX_ID", TABLE_ID.1, TABLE_ID.2),
    ("INDEX_NAME", SqlType::TEXT, |hour| format!("SEARCH OPTIMIZATION ON: {}", hour.table.0).into()),
    ("INDEX_TYPE", SqlType::TEXT, |_| "Search Optimization Index".into()),
    ("BASE_TABLE_ID", TABLE_ID.1, TABLE_ID.2),
    ("BASE_TABLE_NAME", TABLE_NAME.1, TABLE_NAME.2),
];

fn table(columns: &[&[Column]], hours: &[HourlyWork]) -> Result<Table> {
    listing::rows(&columns.concat(), hours).map(Table::Rows)
}

pub(crate) fn register_views(engine: &Engine) {
    let all = |scope: &ViewScope, service| scope.reader.layout_work(service, Timestamp::MIN..=Timestamp::MAX);
    engine.register_view(SystemSchema::AccountUsage, "AUTOMATIC_CLUSTERING_HISTORY", move |scope| {
        let columns: [&[Column]; _] =
            [&TIMES, &[CREDITS], &RECLUSTERED, &[TABLE_ID, TABLE_NAME], &CONTAINERS, &CLASSIC, &[SECONDS]];
        table(&columns, &all(scope, Service::Clustering)?)
    });
    engine.register_view(SystemSchema::AccountUsage, "SEARCH_OPTIMIZATION_HISTORY", move |scope| {
        let columns: [&[Column]; _] =
            [&TIMES, &[CREDITS], &INDEX, &CONTAINERS, &[TABLE_ID, TABLE_NAME, SECONDS]];
        table(&columns, &all(scope, Service::SearchOptimization)?)
    });
}

/// `None` if the function is neither of these.
pub(crate) fn table_function(
    context: &StatementContext,
    reader: &Reader,
    function: &ObjectName,
    arguments: &Arguments,
) -> Result<Option<Table>> {
    const START: &str = "DATE_RANGE_START";
    const END: &str = "DATE_RANGE_END";
    let Some(call) = Call::of_information_schema(context, function) else { return Ok(None) };
    let (service, columns): (_, &[&[Column]]) = match function.name.as_str() {
        "AUTOMATIC_CLUSTERING_HISTORY" => {
            (Service::Clustering, &[&TIMES, &[TABLE_NAME, CREDITS], &RECLUSTERED, &[SECONDS]])
        }
        "SEARCH_OPTIMIZATION_HISTORY" => {
            (Service::SearchOptimization, &[&TIMES, &[CREDITS], &INDEX, &[TABLE_NAME, SECONDS]])
        }
        _ => return Ok(None),
    };
    let [start, end, name] = arguments.assign(&function.name, [START, END, TABLE_NAME.0])?;
    let name = name.map(|_| call.name(ObjectKind::Table, TABLE_NAME.0, name)).transpose()?;
    let only = name.map(|name| context.resolve_stored_table(reader, &name)).transpose()?;
    let is_whole_day = matches!(end, Some(TypedValue { sql_type: SqlType::Date, .. }));
    let (start, end) = (call.instant(START, start)?, call.instant(END, end)?.unwrap_or(context.now()));
    let shifted = |time: Timestamp, by| time.saturating_add(by).map_err(Error::internal);
    let start = start.map_or_else(|| shifted(end, -DEFAULT_SPAN), Ok)?;
    // An hour counts if any of it is in the range.
    let tick = SignedDuration::from_nanos(1);
    let last = if is_whole_day { shifted(end, HOUR * 24 - tick)? } else { end };
    let mut hours = reader.layout_work(service, shifted(start, tick - HOUR)?..=last)?;
    let monitors = context.may_in_account(reader, Privilege::MonitorUsage)?;
    hours.retain(|hour| monitors && only.as_ref().is_none_or(|only| only.id == hour.table));
    for hour in &mut hours {
        if !reader.object_ever(hour.table)?.map_or(Ok(false), |table| context.could_name(reader, &table))? {
            hour.name.name = format!("unknown_{}", hour.table.0);
        }
    }
    table(columns, &hours).map(Some)
}
