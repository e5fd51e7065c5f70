//! The operators that DataFusion lacks.
//!
//! Each is an [`Algorithm`] over one input, whose columns it keeps and adds to. One logical and one physical
//! node carry them all through DataFusion's optimisers.

mod flatten;
mod frame;
mod node;
mod numbering;
mod portable;
mod positional;
mod shared;
mod sliding;
mod window;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::compute::SortOptions;
use arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::Time;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

pub(crate) use flatten::{Flattener, variants};
pub(crate) use node::{Operator, OperatorExec, OperatorPlanner};
pub(crate) use numbering::{Chance, RowCounter, TimeLimit};
pub(crate) use portable::Portable;
pub(crate) use shared::Shared;
pub(crate) use window::{Computation, WindowCall, Windows};

type Batches = BoxStream<'static, Result<RecordBatch>>;

pub(crate) trait Algorithm: Send + Sync + 'static {
    /// As profiles show it.
    fn name(&self) -> &'static str;

    fn layout(&self) -> Layout;

    /// `None` if it cannot run on an executor.
    fn portable(&self) -> Option<Portable> {
        None
    }

    /// Produces one stream of the output.
    fn run(self: Arc<Self>, task: Task) -> Result<Batches>;
}

/// How an algorithm needs its input, and so which filters may be applied before it instead of after.
#[derive(Clone, PartialEq)]
pub(crate) enum Layout {
    /// Each row is handled alone.
    Rowwise,
    /// Every row counts, in the streams and the order in which it was read.
    AsRead,
    /// Rows that agree in the first `keys` arguments come together, sorted by the arguments after those.
    Partitioned { keys: usize, order: Vec<SortOptions> },
    /// One stream, of which nothing may be assumed afterwards, with every row and column.
    Opaque,
}

pub(crate) struct Task {
    input: Arc<dyn ExecutionPlan>,
    stream: usize,
    context: Arc<TaskContext>,
    /// The positions of the arguments among the input's columns.
    args: Vec<usize>,
    schema: SchemaRef,
    busy: Time,
}

impl Task {
    fn read(&self) -> Result<SendableRecordBatchStream> {
        self.input.execute(self.stream, Arc::clone(&self.context))
    }

    fn args_of(&self, batch: &RecordBatch) -> Vec<ArrayRef> {
        self.args.iter().map(|&index| Arc::clone(batch.column(index))).collect()
    }

    fn batch_rows(&self) -> usize {
        self.context.session_config().batch_size()
    }

    fn reserve(&self, purpose: &str) -> MemoryReservation {
        MemoryConsumer::new(purpose).register(self.context.memory_pool())
    }

    fn extend(&self, batch: &RecordBatch, added: impl IntoIterator<Item = ArrayRef>) -> Result<RecordBatch> {
        let columns = batch.columns().iter().cloned().chain(added).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &options)?)
    }

    /// Gives `step` each batch that has rows, and then `None`.
    fn feed<I>(
        self,
        mut step: impl FnMut(&Arc<Self>, Option<RecordBatch>) -> Result<I> + Send + 'static,
    ) -> Result<Batches>
    where
        I: IntoIterator<Item = Result<RecordBatch>, IntoIter: Send> + Send + 'static,
    {
        let batches = self.read()?.try_filter(|batch| std::future::ready(batch.num_rows() > 0));
        let task = Arc::new(self);
        let outputs = batches.map_ok(Some).chain(stream::iter([Ok(None)])).map(move |batch| {
            let _timer = task.busy.timer();
            step(&task, batch?).map(stream::iter)
        });
        Ok(outputs.try_flatten().boxed())
    }
}

/// Counts only the part of each buffer that the batch's rows use.
fn bytes_of(batch: &RecordBatch) -> usize {
    fn of_array(array: &ArrayRef) -> usize {
        use arrow::array::AsArray;
        let of_views = |views: &[u128]| views.iter().map(|view| 16 + *view as u32 as usize).sum();
        if let Some(parts) = array.as_struct_opt() {
            parts.columns().iter().map(of_array).sum()
        } else if let Some(texts) = array.as_string_view_opt() {
            of_views(texts.views())
        } else if let Some(bytes) = array.as_binary_view_opt() {
            of_views(bytes.views())
        } else {
            array.len() * array.data_type().primitive_width().unwrap_or(1)
        }
    }
    batch.columns().iter().map(of_array).sum()
}
