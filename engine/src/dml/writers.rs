//! Writes a large result's partitions on as many threads as it takes to keep up with its query.

use std::sync::mpsc::{self, SyncSender, TrySendError};
use std::thread::{self, Scope, ScopedJoinHandle};

use arrow::array::RecordBatch;
use moulin_query::Plan;
use moulin_storage::TableSchema;
use moulin_storage::partition::{NewPartition, PartitionWriter};
use moulin_types::{Error, Result};

use super::write::for_each_batch;
use crate::StatementContext;

/// Up to here rows keep their order and share their partitions.
const ROWS_ALONE: usize = 1 << 20;
const BATCHES_WAITING_MAX: usize = 4;

/// A thread with partitions of its own.
struct Helper<'scope> {
    queue: SyncSender<RecordBatch>,
    thread: ScopedJoinHandle<'scope, Result<Vec<NewPartition>>>,
}

impl<'scope> Helper<'scope> {
    fn start(scope: &'scope Scope<'scope, '_>, mut writer: PartitionWriter) -> Result<Self> {
        let (queue, batches) = mpsc::sync_channel(BATCHES_WAITING_MAX);
        let work =
            move || batches.iter().try_for_each(|batch| writer.write(&batch)).and_then(|()| writer.finish());
        let thread = thread::Builder::new().name("write".into()).spawn_scoped(scope, work);
        Ok(Self { queue, thread: thread.map_err(|cause| Error::io("start a thread", cause))? })
    }
}

/// Runs a query whose columns are the schema's. Sorted rows stay in order, so that their partitions can be skipped.
pub(crate) fn write_partitions(
    context: &StatementContext,
    plan: Plan,
    schema: &TableSchema,
) -> Result<Vec<NewPartition>> {
    let new_writer = || PartitionWriter::new(context.store().files().clone(), schema);
    let threads = context.warehouse_threads()?.unwrap_or(context.engine().settings().threads);
    let helpers_max = if plan.sorts() { 0 } else { threads - 1 };
    let checks = context.checks(&schema.columns)?;
    thread::scope(|scope| {
        let (mut writer, mut helpers, mut rows) = (new_writer(), Vec::<Helper>::new(), 0);
        let queried = for_each_batch(context, plan, |mut batch| {
            checks.verify(&batch)?;
            rows += batch.num_rows();
            // The first with room takes it, so a slow query's rows stay together.
            for index in 0..if rows > ROWS_ALONE { helpers_max } else { 0 } {
                if index == helpers.len() {
                    helpers.push(Helper::start(scope, new_writer())?);
                }
                match helpers[index].queue.try_send(batch) {
                    Ok(()) => return Ok(()),
                    Err(TrySendError::Full(refused)) => batch = refused,
                    // Its own error is the one that is returned.
                    Err(TrySendError::Disconnected(_)) => return Err(Error::cancelled()),
                }
            }
            writer.write(&batch)
        });
        // Without their queues, all finish side by side.
        let threads: Vec<_> = helpers.into_iter().map(|Helper { thread, .. }| thread).collect();
        let own = queried.and_then(|()| writer.finish());
        let joined = threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        let others = joined.collect::<Result<Vec<_>>>()?;
        Ok(own?.into_iter().chain(others.into_iter().flatten()).collect())
    })
}
