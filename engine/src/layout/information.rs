//! SYSTEM$CLUSTERING_INFORMATION and SYSTEM$CLUSTERING_DEPTH.

use std::collections::BTreeMap;

use moulin_query::{Arguments, compile_key};
use moulin_storage::layout::{Depths, KeyDefinition};
use moulin_storage::{Object, ObjectKind, Privilege, Reader};
use moulin_types::{Error, ErrorCode, ObjectName, Result, SqlType, TypedValue, Value};
use serde::Serialize;

use super::clustering::not_clustered;
use crate::maintenance::go_on;
use crate::{Call, StatementContext, TableProperties};

pub(crate) const INFORMATION_FUNCTION: &str = "SYSTEM$CLUSTERING_INFORMATION";
pub(crate) const DEPTH_FUNCTION: &str = "SYSTEM$CLUSTERING_DEPTH";

const TABLE: &str = "TABLE_NAME";
const KEY: &str = "COLUMNS";
const ERRORS_SHOWN: u64 = 10;
/// Up to here the histogram has a bucket for each depth. Further ones double.
const EXACT_DEPTH_MAX: u64 = 16;

#[derive(Serialize)]
struct Information {
    cluster_by_keys: String,
    version: &'static str,
    total_partition_count: usize,
    total_constant_partition_count: u64,
    average_overlaps: f64,
    average_depth: f64,
    partition_depth_histogram: BTreeMap<String, u64>,
    clustering_errors: Vec<Failure>,
}

#[derive(Serialize)]
struct Failure {
    timestamp: String,
    error: String,
}

pub(crate) fn depth(
    context: &StatementContext,
    reader: &Reader,
    arguments: &Arguments,
) -> Result<TypedValue> {
    let call = Call { context, function: &ObjectName::bare(DEPTH_FUNCTION) };
    let [table, key, predicate] = arguments.assign(DEPTH_FUNCTION, [TABLE, KEY, "PREDICATE"])?;
    let (key, predicate) = (call.optional_text(KEY, key)?, call.optional_text("PREDICATE", predicate)?);
    let (_, depths) = measure(context, reader, &readable(&call, reader, table)?, key, predicate)?;
    Ok(TypedValue::new(SqlType::Float, Value::Float(average(&depths.depths))))
}

pub(crate) fn information(
    context: &StatementContext,
    reader: &Reader,
    arguments: &Arguments,
) -> Result<TypedValue> {
    let call = Call { context, function: &ObjectName::bare(INFORMATION_FUNCTION) };
    let [table, second] = arguments.assign(INFORMATION_FUNCTION, [TABLE, KEY])?;
    let (key, error_count) = match second.map(|second| &second.value) {
        Some(Value::Number(_)) => (None, call.count("NUMBER_OF_ERRORS", second, 0..=10_000)?),
        _ => (call.optional_text(KEY, second)?, None),
    };
    let table = readable(&call, reader, table)?;
    let (cluster_by_keys, Depths { constant, overlaps, depths }) =
        measure(context, reader, &table, key, None)?;
    let mut buckets: BTreeMap<_, _> = (0..=EXACT_DEPTH_MAX).map(|depth| (depth, 0)).collect();
    for &depth in &depths {
        *buckets
            .entry(if depth <= EXACT_DEPTH_MAX { depth } else { depth.next_power_of_two() })
            .or_default() += 1;
    }
    let errors = reader.clustering_errors(table.id, error_count.unwrap_or(ERRORS_SHOWN))?.into_iter();
    let information = Information {
        cluster_by_keys,
        version: "CLASSIC",
        total_partition_count: depths.len(),
        total_constant_partition_count: constant,
        average_overlaps: average(&overlaps),
        average_depth: average(&depths),
        partition_depth_histogram: buckets
            .into_iter()
            .map(|(depth, count)| (format!("{depth:05}"), count))
            .collect(),
        clustering_errors: errors
            .map(|(time, error)| Failure { timestamp: time.strftime("%F %T %z").to_string(), error })
            .collect(),
    };
    Ok(TypedValue::new(SqlType::TEXT, serde_json::to_string_pretty(&information).map_err(Error::internal)?))
}

/// An expression's depth tells of its values, so the session must be able to read them all.
fn readable(call: &Call, reader: &Reader, name: Option<&TypedValue>) -> Result<Object> {
    let context = call.context;
    let table = context.resolve_stored_table(reader, &call.name(ObjectKind::Table, TABLE, name)?)?;
    context.require(reader, Privilege::Select, &table)?;
    if context.hides_data_of(reader, table.id)? {
        let message = format!(
            "SQL access control error:\n{} is not for a role from which a policy hides some of table '{}'.",
            call.function, table.name
        );
        return Err(Error::new(ErrorCode::AccessDenied, message));
    }
    Ok(table)
}

/// By the given key or else the table's own, which comes first, as it is shown.
fn measure(
    context: &StatementContext,
    reader: &Reader,
    table: &Object,
    given: Option<&str>,
    predicate: Option<&str>,
) -> Result<(String, Depths)> {
    let properties: TableProperties = table.definition()?;
    let in_session = |text| KeyDefinition { text, formats: context.formats() };
    let (key, shown) = match (given.map(str::trim), &properties.cluster_by) {
        (Some(text), _) if text.starts_with('(') => (in_session(text), format!("LINEAR{text}")),
        (Some(text), _) => (in_session(text), format!("LINEAR({text})")),
        (None, Some(text)) => (properties.layout.key(text), format!("LINEAR({text})")),
        (None, None) => return Err(not_clustered(table)),
    };
    let (key, predicate) =
        (compile_key(key, &properties.columns)?, predicate.map(|text| format!("({text}\n)::BOOLEAN")));
    let condition =
        predicate.as_deref().map(|text| compile_key(in_session(text), &properties.columns)).transpose()?;
    if !context.acts() {
        return Ok((shown, Depths::default()));
    }
    let (snapshot, keys) = (reader.snapshot(table.id)?, (&key, condition.as_ref()));
    Ok((shown, context.store().clustering_depths(reader, &snapshot, keys, &mut || go_on(context))?))
}

/// To four decimals, and 0 for none.
fn average(counts: &[u64]) -> f64 {
    (counts.iter().sum::<u64>() as f64 / counts.len().max(1) as f64 * 1e4).round() / 1e4
}
