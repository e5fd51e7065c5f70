//! Window functions, over input that is sorted by partition and order.
//!
//! Whole partitions are gathered into a batch, and each function is computed for all of them at once. Memory
//! grows with the largest partition.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{SortOptions, concat, concat_batches};
use datafusion::error::Result;
use datafusion::logical_expr::AggregateUDF;

use super::frame::{Partitions, runs};
use super::portable::{Portable, PortableCall, directions};
use super::{Algorithm, Batches, Layout, Task, bytes_of, positional, sliding};
use crate::tree::{Frame, Positional};

/// Functions that share their partitions and order, whose keys are the first arguments.
pub(crate) struct Windows {
    pub partition_keys: usize,
    pub order: Vec<SortOptions>,
    pub calls: Vec<WindowCall>,
}

pub(crate) struct WindowCall {
    pub computation: Computation,
    pub frame: Frame,
    /// Positions among the operator's arguments: those of the frame's bounds, then the function's.
    pub args: Vec<usize>,
}

pub(crate) enum Computation {
    Positional(Positional),
    Kernel(crate::tree::Kernel),
    Aggregate { function: Arc<AggregateUDF>, distinct: bool },
}

impl Windows {
    /// Where the batch's last partition starts, unless it continues the one that `before` ends in.
    fn last_start(
        &self,
        task: &Task,
        before: Option<&RecordBatch>,
        batch: &RecordBatch,
    ) -> Result<Option<usize>> {
        let keys = &task.args_of(batch)[..self.partition_keys];
        let start = runs(keys, batch.num_rows())?.last().map_or(0, |run| run.start);
        let Some(before) = before.filter(|_| start == 0) else {
            return Ok(Some(start).filter(|start| *start > 0));
        };
        let seam = keys.iter().zip(task.args_of(before));
        let seam =
            seam.map(|(key, earlier)| concat(&[&earlier.slice(earlier.len() - 1, 1), &key.slice(0, 1)]));
        Ok((runs(&seam.collect::<Result<Vec<_>, _>>()?, 2)?.len() == 2).then_some(0))
    }

    fn compute(&self, task: &Task, batches: Vec<RecordBatch>) -> Result<Vec<Result<RecordBatch>>> {
        let Some(first) = batches.first() else { return Ok(Vec::new()) };
        let batch = concat_batches(first.schema_ref(), &batches)?;
        drop(batches);
        let (args, rows) = (task.args_of(&batch), batch.num_rows());
        let partitions = Partitions::new(&args, self.partition_keys, &self.order, rows)?;
        let compute = |call: &WindowCall| {
            let args: Vec<ArrayRef> = call.args.iter().map(|&index| Arc::clone(&args[index])).collect();
            let (bounds, args) = args.split_at(2 * call.frame.value_bounds());
            let frames = || partitions.frames(call.frame, bounds);
            match &call.computation {
                Computation::Positional(function) => {
                    positional::compute(*function, args, &partitions, frames)
                }
                Computation::Kernel(kernel) => {
                    let numbers = positional::compute(Positional::RowNumber, &[], &partitions, frames)?;
                    (kernel.compute)(&[args, &[numbers]].concat()).map_err(crate::error::into_datafusion)
                }
                Computation::Aggregate { function, distinct } => {
                    sliding::aggregate(function, *distinct, args, frames()?, call.frame == Frame::WHOLE)
                }
            }
        };
        let output = task.extend(&batch, self.calls.iter().map(compute).collect::<Result<Vec<_>>>()?)?;
        let size = task.batch_rows();
        Ok((0..rows).step_by(size).map(|start| Ok(output.slice(start, size.min(rows - start)))).collect())
    }
}

impl Algorithm for Windows {
    fn name(&self) -> &'static str {
        "WindowFunction"
    }

    fn layout(&self) -> Layout {
        Layout::Partitioned { keys: self.partition_keys, order: self.order.clone() }
    }

    fn portable(&self) -> Option<Portable> {
        let calls = self.calls.iter().map(PortableCall::of).collect::<Option<_>>()?;
        Some(Portable::Windows { partition_keys: self.partition_keys, order: directions(&self.order), calls })
    }

    fn run(self: Arc<Self>, task: Task) -> Result<Batches> {
        let memory = task.reserve("a window's partition");
        let mut waiting = Vec::new();
        task.feed(move |task, batch| {
            let Some(batch) = batch else { return self.compute(task, std::mem::take(&mut waiting)) };
            let Some(start) = self.last_start(task, waiting.last(), &batch)? else {
                // One batch is always allowed, as the sort below may hold all the memory that there is.
                if !waiting.is_empty() {
                    memory.try_grow(bytes_of(&batch))?;
                }
                waiting.push(batch);
                return Ok(Vec::new());
            };
            let mut whole =
                std::mem::replace(&mut waiting, vec![batch.slice(start, batch.num_rows() - start)]);
            whole.push(batch.slice(0, start));
            let output = self.compute(task, whole);
            memory.free();
            output
        })
    }
}
