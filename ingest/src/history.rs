//! The COPY_HISTORY table function: a table's loads, by COPY and by pipes, since its last TRUNCATE.

use jiff::{SignedDuration, Timestamp};
use moulin_engine::{Arguments, StatementContext};
use moulin_storage::ObjectKind;
use moulin_storage::ledger::{FirstError, HistoryFilter, HistoryOf, LoadRecord, LoadStatus};
use moulin_types::cast::{CastMode, cast_value};
use moulin_types::{Error, ErrorCode, ObjectName, Result, Rows, SqlType, TypedValue, Value};

const FUNCTION: &str = "COPY_HISTORY";
/// The result is built in memory.
const ENTRIES_MAX: u64 = 500_000;

const COLUMNS: [(&str, SqlType); 21] = [
    ("FILE_NAME", SqlType::TEXT),
    ("STAGE_LOCATION", SqlType::TEXT),
    ("LAST_LOAD_TIME", SqlType::TIMESTAMP_LTZ),
    ("ROW_COUNT", SqlType::INTEGER),
    ("ROW_PARSED", SqlType::INTEGER),
    ("FILE_SIZE", SqlType::INTEGER),
    ("FIRST_ERROR_MESSAGE", SqlType::TEXT),
    ("FIRST_ERROR_LINE_NUMBER", SqlType::INTEGER),
    ("FIRST_ERROR_CHARACTER_POS", SqlType::INTEGER),
    ("FIRST_ERROR_COLUMN_NAME", SqlType::TEXT),
    ("ERROR_COUNT", SqlType::INTEGER),
    ("ERROR_LIMIT", SqlType::INTEGER),
    ("STATUS", SqlType::TEXT),
    ("TABLE_CATALOG_NAME", SqlType::TEXT),
    ("TABLE_SCHEMA_NAME", SqlType::TEXT),
    ("TABLE_NAME", SqlType::TEXT),
    ("PIPE_CATALOG_NAME", SqlType::TEXT),
    ("PIPE_SCHEMA_NAME", SqlType::TEXT),
    ("PIPE_NAME", SqlType::TEXT),
    ("PIPE_RECEIVED_TIME", SqlType::TIMESTAMP_LTZ),
    ("BYTES_BILLED", SqlType::INTEGER),
];

pub(crate) fn is_copy_history(name: &ObjectName) -> bool {
    name.name == FUNCTION && name.schema.as_deref().is_none_or(|schema| schema == "INFORMATION_SCHEMA")
}

/// `database` qualifies the function, and is then where unqualified names are looked for.
pub(crate) fn copy_history(
    context: &StatementContext,
    database: Option<&str>,
    arguments: &Arguments,
) -> Result<Rows> {
    let [table, start, end, pipe] =
        arguments.assign(FUNCTION, ["TABLE_NAME", "START_TIME", "END_TIME", "PIPE_NAME"])?;
    let (Some(table), Some(start)) = (table, start) else {
        return Err(Error::invalid(format_args!("{FUNCTION} needs TABLE_NAME and START_TIME")));
    };
    let name = |kind, parameter, argument: &TypedValue| {
        let Value::Text(text) = &argument.value else { return Err(invalid_argument(parameter, "a string")) };
        let mut name = ObjectName::parse(text)?;
        name.database = name.database.or(database.map(str::to_owned));
        context.qualify(kind, &name)
    };
    let table = name(ObjectKind::Table, "TABLE_NAME", table)?;
    let pipe = pipe.map(|pipe| name(ObjectKind::Pipe, "PIPE_NAME", pipe)).transpose()?;
    let start = instant(context, "START_TIME", start)?;
    let end = end.map_or(Ok(Timestamp::MAX), |end| instant(context, "END_TIME", end))?;

    let reader = context.store().begin_read()?;
    let filter = HistoryFilter {
        of: HistoryOf::Table(context.resolve_in(&reader, ObjectKind::Table, &table)?.id),
        // END_TIME is inclusive.
        loaded_at: start..end.checked_add(SignedDuration::from_nanos(1)).unwrap_or(end),
        after_mark: 0,
        limit: ENTRIES_MAX + 1,
    };
    let records = reader.load_history(&filter)?;
    if records.len() as u64 > ENTRIES_MAX {
        let message =
            format!("{FUNCTION} finds over {ENTRIES_MAX} loads in this time range. Ask for a shorter one.");
        return Err(Error::new(ErrorCode::LimitExceeded, message));
    }
    let by_pipe =
        |record: &LoadRecord| pipe.is_none() || record.pipe.as_ref().map(|by| &by.name) == pipe.as_ref();
    Rows::new(&COLUMNS, records.into_iter().filter(by_pipe).map(|record| row(&table, record)))
}

fn instant(context: &StatementContext, parameter: &str, argument: &TypedValue) -> Result<Timestamp> {
    match cast_value(
        &argument.value,
        argument.sql_type,
        SqlType::TIMESTAMP_LTZ,
        context.formats(),
        CastMode::Strict,
    )? {
        Value::Timestamp(time) => {
            let nanos = time.nanos.clamp(Timestamp::MIN.as_nanosecond(), Timestamp::MAX.as_nanosecond());
            Timestamp::from_nanosecond(nanos).map_err(Error::internal)
        }
        _ => Err(invalid_argument(parameter, "a timestamp")),
    }
}

fn invalid_argument(parameter: &str, expected: &str) -> Error {
    Error::invalid(format_args!("argument {parameter} of {FUNCTION} must be {expected}"))
}

fn row(table: &ObjectName, record: LoadRecord) -> Vec<Value> {
    let status = match record.status {
        LoadStatus::Loaded => "Loaded",
        LoadStatus::PartiallyLoaded => "Partially loaded",
        LoadStatus::LoadFailed => "Load failed",
    };
    let mut row = vec![
        record.file_name.into(),
        record.stage_location.into(),
        record.loaded_at.into(),
        record.rows_loaded.into(),
        record.rows_parsed.into(),
        record.file_bytes.into(),
    ];
    row.extend(first_error_values(record.first_error));
    row.extend([record.errors_seen.into(), record.error_limit.into(), status.into()]);
    row.extend(name_values(Some(table.clone())));
    row.extend(name_values(record.pipe.map(|pipe| pipe.name)));
    // Nothing is billed.
    row.extend([record.received_at.into(), Value::Null]);
    row
}

/// The message, line, character and column.
pub(crate) fn first_error_values(first_error: Option<FirstError>) -> [Value; 4] {
    match first_error {
        Some(FirstError { message, line, character, column }) => {
            [message.into(), line.into(), character.into(), column.into()]
        }
        None => [const { Value::Null }; 4],
    }
}

fn name_values(name: Option<ObjectName>) -> [Value; 3] {
    match name {
        Some(ObjectName { database, schema, name }) => [database.into(), schema.into(), name.into()],
        None => [const { Value::Null }; 3],
    }
}
