//! The sources whose pipes load records and not files: Kafka, and rows sent over HTTP.
//!
//! Each hands batches to the load path, and moves its own position in the commit that adds their rows.

mod kafka;
mod rows;

use moulin_engine::StatementContext;
use moulin_formats::Property;
use moulin_sql::{CopyInto, CopySource};
use moulin_storage::Transaction;
use moulin_storage::ledger::LoadRecord;
use moulin_types::{Error, Options, Result};

pub(crate) use kafka::Kafka;
pub(crate) use rows::Rows;
pub use rows::{Append, ChannelFault, Channels, ELASTIC};

use crate::load::TablePlan;
use crate::pipe::{FailedFile, RecordPipe};

/// Format options about a file as a whole, which could only be ignored.
const FILE_OPTIONS: [&str; 5] =
    ["COMPRESSION", "ENCODING", "PARSE_HEADER", "SKIP_HEADER", "STRIP_OUTER_ARRAY"];

/// The arguments of DATA_SOURCE, but for the TYPE that chose the source.
fn arguments(copy: &CopyInto) -> Result<Options> {
    let CopySource::Records(arguments) = &copy.from else {
        return Err(Error::internal("a pipe of records reads files"));
    };
    let mut arguments = arguments.clone();
    arguments.take("TYPE");
    Ok(arguments)
}

fn plan(context: &StatementContext, copy: &CopyInto) -> Result<TablePlan> {
    let plan = TablePlan::for_records(context, copy)?;
    let asks_for_something = |Property { name, value, default }: &Property| {
        FILE_OPTIONS.contains(name) && value != default && value.to_string() != "NONE"
    };
    match plan.format().properties().into_iter().find(asks_for_something) {
        Some(Property { name, .. }) => Err(Error::unsupported(format_args!("{name} in a pipe of records"))),
        None => Ok(plan),
    }
}

/// Tells the pipe's status and error integration of each source's first bad record.
fn report_rejects(tx: &Transaction, pipe: &RecordPipe, loads: &[LoadRecord]) -> Result<()> {
    let failure = |load: &LoadRecord| {
        Some(FailedFile {
            file_name: load.file_name.clone(),
            first_error: load.first_error.as_ref()?.message.clone(),
        })
    };
    let failures: Vec<_> = loads.iter().filter_map(failure).collect();
    if failures.is_empty() {
        return Ok(());
    }
    let table = pipe.context().qualify(moulin_storage::ObjectKind::Table, &pipe.copy()?.table)?;
    pipe.report_failure(tx, &table, "", failures)
}
