//! The functions and the view that show the journal, and those that cancel its statements.

use std::sync::Arc;

use jiff::Timestamp;
use moulin_query::{Arguments, RowSource, SourceBatches, SourceColumn, SourceRead, Table};
use moulin_storage::query_log::{OperatorProfile, QueryFilter, QueryRecord, ScanProfile};
use moulin_storage::{ObjectId, Reader};
use moulin_types::{Error, ErrorCode, ObjectName, Result, Rows, SqlType, TypedValue, Value, json};
use serde_json::json;
use uuid::Uuid;

use super::{Journal, unknown_statement};
use crate::{Call, StatementContext, listing};

type Column = listing::Column<QueryRecord>;

const HISTORY: &[Column] = &[
    ("QUERY_ID", SqlType::TEXT, |query| query.id.to_string().into()),
    // An earlier version may have masked less.
    ("QUERY_TEXT", SqlType::TEXT, |query| moulin_sql::redact(&query.text).into()),
    ("DATABASE_NAME", SqlType::TEXT, |query| query.database.as_deref().into()),
    ("SCHEMA_NAME", SqlType::TEXT, |query| query.schema.as_deref().into()),
    ("QUERY_TYPE", SqlType::TEXT, |query| query.query_type.as_str().into()),
    ("SESSION_ID", SqlType::INTEGER, |query| query.session_id.into()),
    ("USER_NAME", SqlType::TEXT, |query| query.user.as_str().into()),
    ("ROLE_NAME", SqlType::TEXT, |query| query.role.as_str().into()),
    ("WAREHOUSE_NAME", SqlType::TEXT, |query| query.warehouse.as_deref().into()),
    ("QUERY_TAG", SqlType::TEXT, |query| query.tag.as_str().into()),
    ("EXECUTION_STATUS", SqlType::TEXT, |query| match (query.ended_at, &query.error) {
        (None, _) => "RUNNING".into(),
        (_, None) => "SUCCESS".into(),
        (_, Some(_)) => "FAILED_WITH_ERROR".into(),
    }),
    ("ERROR_CODE", SqlType::INTEGER, |query| query.error.as_ref().map(|(code, _)| *code).into()),
    ("ERROR_MESSAGE", SqlType::TEXT, |query| query.error.as_ref().map(|(_, text)| text.as_str()).into()),
    ("START_TIME", SqlType::TIMESTAMP_LTZ, |query| query.started_at.into()),
    ("END_TIME", SqlType::TIMESTAMP_LTZ, |query| query.ended_at.unwrap_or_default().into()),
    ("TOTAL_ELAPSED_TIME", SqlType::INTEGER, |query| (elapsed_micros(query) / 1000).into()),
    ("BYTES_SCANNED", SqlType::INTEGER, |query| scanned(query, |scan| scan.bytes_scanned)),
    ("ROWS_PRODUCED", SqlType::INTEGER, |query| match query.row_counts[..] {
        [] => query.rows_produced.into(),
        _ => changed(query, ""),
    }),
    ("COMPILATION_TIME", SqlType::INTEGER, |query| (query.planning_micros / 1000).into()),
    ("EXECUTION_TIME", SqlType::INTEGER, |query| {
        let elsewhere = query.planning_micros / 1000 + query.queued_micros / 1000;
        (elapsed_micros(query) / 1000).saturating_sub(elsewhere).into()
    }),
    ("QUEUED_OVERLOAD_TIME", SqlType::INTEGER, |query| (query.queued_micros / 1000).into()),
    ("ROWS_INSERTED", SqlType::INTEGER, |query| changed(query, "inserted")),
    ("ROWS_UPDATED", SqlType::INTEGER, |query| changed(query, "updated")),
    ("ROWS_DELETED", SqlType::INTEGER, |query| changed(query, "deleted")),
    ("PARTITIONS_SCANNED", SqlType::INTEGER, |query| scanned(query, |scan| scan.partitions_scanned)),
    ("PARTITIONS_TOTAL", SqlType::INTEGER, |query| scanned(query, |scan| scan.partitions_total)),
    ("BYTES_SPILLED_TO_LOCAL_STORAGE", SqlType::INTEGER, |query| {
        query.steps.iter().flatten().filter_map(|operator| operator.bytes_spilled).sum::<u64>().into()
    }),
];

const OPERATOR_STATS: [(&str, SqlType); 8] = [
    ("QUERY_ID", SqlType::TEXT),
    ("STEP_ID", SqlType::INTEGER),
    ("OPERATOR_ID", SqlType::INTEGER),
    ("PARENT_OPERATORS", SqlType::Array),
    ("OPERATOR_TYPE", SqlType::TEXT),
    ("OPERATOR_STATISTICS", SqlType::Variant),
    ("EXECUTION_TIME_BREAKDOWN", SqlType::Variant),
    ("OPERATOR_ATTRIBUTES", SqlType::Variant),
];

fn elapsed_micros(query: &QueryRecord) -> u64 {
    query.ended_at.unwrap_or_else(Timestamp::now).duration_since(query.started_at).as_micros().max(0) as u64
}

fn scanned(query: &QueryRecord, figure: fn(&ScanProfile) -> u64) -> Value {
    query.steps.iter().flatten().filter_map(|operator| operator.scan.as_ref()).map(figure).sum::<u64>().into()
}

fn changed(query: &QueryRecord, how: &str) -> Value {
    let counts = query.row_counts.iter().filter(|(what, _)| what.starts_with(how));
    counts.map(|(_, count)| count).sum::<u64>().into()
}

fn history_rows(columns: &[Column], queries: &[Arc<QueryRecord>]) -> Result<Rows> {
    listing::rows(columns, queries.iter().map(Arc::as_ref))
}

/// `None` if the function is not about statements.
pub(crate) fn table_function(
    context: &StatementContext,
    reader: &Reader,
    function: &ObjectName,
    arguments: &Arguments,
) -> Result<Option<Table>> {
    let Some(call) = Call::of_information_schema(context, function) else { return Ok(None) };
    let name = function.name.as_str();
    Ok(Some(match name {
        "RESULT_SCAN" => result_scan(&call, reader, arguments.assign(name, ["QUERY_ID"])?[0])?,
        "GET_QUERY_OPERATOR_STATS" => {
            Table::Rows(operator_stats(&call, reader, arguments.assign(name, ["QUERY_ID"])?[0])?)
        }
        "QUERY_HISTORY" => Table::Rows(history(&call, reader, None, arguments)?),
        "QUERY_HISTORY_BY_SESSION" => Table::Rows(history(&call, reader, Some("SESSION_ID"), arguments)?),
        "QUERY_HISTORY_BY_USER" => Table::Rows(history(&call, reader, Some("USER_NAME"), arguments)?),
        "QUERY_HISTORY_BY_WAREHOUSE" => {
            Table::Rows(history(&call, reader, Some("WAREHOUSE_NAME"), arguments)?)
        }
        _ => return Ok(None),
    }))
}

/// `by` is the function's first parameter, if it has one of its own.
fn history(call: &Call, reader: &Reader, by: Option<&str>, arguments: &Arguments) -> Result<Rows> {
    const START: &str = "END_TIME_RANGE_START";
    const END: &str = "END_TIME_RANGE_END";
    const LIMIT: &str = "RESULT_LIMIT";
    // No statement is marked as a client's own, so this changes nothing.
    const GENERATED: &str = "INCLUDE_CLIENT_GENERATED_STATEMENT";
    let (context, name) = (call.context, &call.function.name);
    let [key, start, end, limit, _] = match by {
        Some(by) => arguments.assign(name, [by, START, END, LIMIT, GENERATED])?,
        None => {
            let [start, end, limit, generated] = arguments.assign(name, [START, END, LIMIT, GENERATED])?;
            [None, start, end, limit, generated]
        }
    };
    let start = call.instant(START, start)?.unwrap_or(Timestamp::MIN);
    let mut filter =
        QueryFilter { ended: start..=call.instant(END, end)?.unwrap_or(Timestamp::MAX), ..QueryFilter::ALL };
    let named = |by, current: Option<&String>| {
        let given = call.optional_text(by, key)?.map(ObjectName::parse).transpose()?.map(|given| given.name);
        given.or(current.cloned()).map(Some).ok_or_else(|| call.missing(by))
    };
    match by {
        Some(by @ "SESSION_ID") => {
            filter.session_id = call.count(by, key, 0..=u64::MAX)?.or(Some(context.session.id()));
        }
        Some(by @ "USER_NAME") => filter.user = named(by, Some(&context.state().user))?,
        Some(by) => filter.warehouse = named(by, context.state().warehouse.as_ref())?,
        None => {}
    }
    let limit = call.count(LIMIT, limit, 1..=10_000)?.unwrap_or(100);
    let seen = context.statements_to_see(reader)?;
    let queries = context.engine().journal.statements(filter);
    let queries =
        queries.filter(|query| query.as_ref().map_or(true, |query| seen.covers(query))).take(limit as usize);
    history_rows(HISTORY, &queries.collect::<Result<Vec<_>>>()?)
}

/// A statement's id, or its position in the session.
fn query_id(call: &Call, argument: Option<&TypedValue>) -> Result<Uuid> {
    let session = &call.context.session;
    match argument.map(|argument| &argument.value) {
        None => session.query_id_at(-1).ok_or_else(|| unknown_statement(-1)),
        Some(Value::Text(text)) => text.parse().map_err(|_| unknown_statement(text)),
        Some(Value::Number(position)) => {
            let id = i64::try_from(*position).ok().and_then(|position| session.query_id_at(position));
            id.ok_or_else(|| unknown_statement(position))
        }
        Some(Value::Null) => Err(unknown_statement("NULL")),
        Some(_) => Err(call.invalid("QUERY_ID", "a query id")),
    }
}

/// One that may not be seen is as unknown as one that never ran.
fn seen_statement(context: &StatementContext, reader: &Reader, id: Uuid) -> Result<Arc<QueryRecord>> {
    let seen = context.statements_to_see(reader)?;
    context.engine().journal.find(id)?.filter(|query| seen.covers(query)).ok_or_else(|| unknown_statement(id))
}

fn result_scan(call: &Call, reader: &Reader, argument: Option<&TypedValue>) -> Result<Table> {
    let (id, context) = (query_id(call, argument)?, call.context);
    if let Some((author, kept)) = context.engine().journal.results.of_query(id) {
        let is_readable = context.may_read_result(reader, &author)?;
        return if is_readable { Ok(Table::Source(kept)) } else { Err(unknown_statement(id)) };
    }
    let query = seen_statement(context, reader, id)?;
    if query.user != context.state().user {
        return Err(unknown_statement(id));
    }
    let reason = match (query.ended_at, &query.error) {
        (None, _) => "it is still running",
        (_, Some(_)) => "it failed",
        (_, None) => {
            "it has expired, held a new credential, or was too large to keep (see the setting kept_results_max)"
        }
    };
    Err(Error::new(ErrorCode::QueryNotFound, format!("Query {id} has no result because {reason}.")))
}

fn operator_stats(call: &Call, reader: &Reader, argument: Option<&TypedValue>) -> Result<Rows> {
    let id = query_id(call, argument)?;
    let query = seen_statement(call.context, reader, id)?;
    let busy_micros: u64 = query.steps.iter().flatten().map(|operator| operator.busy_micros).sum();
    let variant = |value: serde_json::Value| {
        let parsed = json::parse(&value.to_string()).map_err(json::JsonFault::error)?;
        Ok::<_, Error>(parsed.map_or(Value::Null, Value::Variant))
    };
    let (mut rows, mut first) = (Vec::new(), 0);
    for (step, operators) in (1_u64..).zip(&query.steps) {
        for (index, operator) in operators.iter().enumerate() {
            let share = operator.busy_micros as f64 / busy_micros.max(1) as f64;
            rows.push(vec![
                id.to_string().into(),
                step.into(),
                ((first + index) as u64).into(),
                operator.parent.map_or(Ok(Value::Null), |parent| variant(json!([first + parent])))?,
                operator.kind.as_str().into(),
                variant(statistics(operators, index))?,
                variant(json!({"overall_percentage": (share * 1e3).round() / 1e3, "busy_micros": operator.busy_micros}))?,
                variant(attributes(reader, operator)?)?,
            ]);
        }
        first += operators.len();
    }
    Rows::new(&OPERATOR_STATS, rows)
}

fn statistics(operators: &[OperatorProfile], index: usize) -> serde_json::Value {
    let (operator, mut figures) = (&operators[index], json!({}));
    let inputs = operators.iter().filter(|input| input.parent == Some(index));
    if let Some(rows) = inputs.filter_map(|input| input.rows).reduce(|left, right| left + right) {
        figures["input_rows"] = rows.into();
    }
    if let Some(rows) = operator.rows {
        figures["output_rows"] = rows.into();
    }
    if let Some(bytes) = operator.bytes_spilled {
        figures["spilling"] = json!({"bytes_spilled_local_storage": bytes});
    }
    if let Some(scan) = &operator.scan {
        figures["io"] = json!({"bytes_scanned": scan.bytes_scanned});
        figures["pruning"] =
            json!({"partitions_scanned": scan.partitions_scanned, "partitions_total": scan.partitions_total});
    }
    figures
}

fn attributes(reader: &Reader, operator: &OperatorProfile) -> Result<serde_json::Value> {
    let mut attributes = json!({});
    if let Some(join_type) = &operator.join_type {
        attributes["join_type"] = join_type.as_str().into();
    }
    if let Some(table) =
        operator.scan.as_ref().map(|scan| reader.object(ObjectId(scan.table_id))).transpose()?.flatten()
    {
        attributes["table_name"] = reader.full_name(&table)?.to_string().into();
    }
    Ok(attributes)
}

/// `None` if the function is not about statements.
pub(crate) fn session_function(
    context: &StatementContext,
    name: &str,
    arguments: &Arguments,
) -> Result<Option<String>> {
    let (function, journal) = (ObjectName::bare(name), &context.engine().journal);
    let call = Call { context, function: &function };
    let cancel = |meant: &dyn Fn(&QueryRecord) -> bool| {
        let stoppable = context.store().read(|reader| context.statements_to_stop(reader))?;
        let is_open_to_it = |query: &QueryRecord| query.id != context.query_id() && stoppable.covers(query);
        Ok::<_, Error>(journal.cancel(|query| context.acts() && meant(query) && is_open_to_it(query)))
    };
    Ok(Some(match name {
        "SYSTEM$CANCEL_QUERY" => {
            let id = query_id(&call, arguments.assign(name, ["QUERY_ID"])?[0])?;
            match cancel(&|query| query.id == id)? {
                0 => "Identified SQL statement is not currently executing.".to_owned(),
                _ => format!("query [{id}] terminated."),
            }
        }
        "SYSTEM$CANCEL_ALL_QUERIES" => {
            let [session] = arguments.assign(name, ["SESSION_ID"])?;
            let id =
                call.count("SESSION_ID", session, 0..=u64::MAX)?.ok_or_else(|| call.missing("SESSION_ID"))?;
            format!("{} cancelled.", cancel(&|query| query.session_id == id)?)
        }
        _ => return Ok(None),
    }))
}

/// ACCOUNT_USAGE.QUERY_HISTORY, which is read a page at a time.
pub(crate) fn account_usage(context: &StatementContext) -> Table {
    let columns = HISTORY.iter().map(|(name, sql_type, _)| SourceColumn::new(name, *sql_type)).collect();
    Table::Source(Arc::new(Finished {
        journal: Arc::clone(&context.engine().journal),
        columns,
        by: context.now(),
    }))
}

struct Finished {
    journal: Arc<Journal>,
    columns: Vec<SourceColumn>,
    by: Timestamp,
}

impl RowSource for Finished {
    fn columns(&self) -> &[SourceColumn] {
        &self.columns
    }

    fn rows_estimate(&self) -> u64 {
        100_000
    }

    fn open(self: Arc<Self>, read: SourceRead) -> Result<Vec<SourceBatches>> {
        let columns: Vec<_> = read.columns.iter().map(|read| HISTORY[read.column]).collect();
        let mut queries =
            self.journal.statements(QueryFilter { ended: Timestamp::MIN..=self.by, ..QueryFilter::ALL });
        let pages =
            std::iter::from_fn(move || match queries.by_ref().take(1024).collect::<Result<Vec<_>>>() {
                Ok(page) if page.is_empty() => None,
                page => Some(page.and_then(|page| Ok(history_rows(&columns, &page)?.batch))),
            });
        Ok(vec![Box::new(pages)])
    }
}
