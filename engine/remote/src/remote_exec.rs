//! The operator that stands in a server's plan for the part that a cluster runs.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use moulin_types::Error;

use crate::client::Submission;
use crate::fault::{into_datafusion, trouble};
use crate::{Cluster, Job};

impl Cluster {
    /// An operator with the streams of `replaced`, whose plan the job holds. The job starts when the first is read.
    pub fn stand_in(&self, replaced: &dyn ExecutionPlan, job: Job) -> Arc<dyn ExecutionPlan> {
        let (cluster, properties) = (self.clone(), Arc::clone(replaced.properties()));
        let streams = properties.output_partitioning().partition_count();
        let run = async move {
            let done = cluster.run(&job).await?;
            if done.outputs.iter().any(|output| stream_of(output) >= streams) {
                return Err(Error::internal("a job has more streams than its plan"));
            }
            Ok(Arc::new(done))
        };
        let (cluster, metrics) = (self.clone(), ExecutionPlanMetricsSet::new());
        Arc::new(RemoteExec { cluster, run: run.boxed().shared(), properties, metrics })
    }
}

fn stream_of(output: &ballista_core::serde::protobuf::PartitionLocation) -> usize {
    output.partition_id.as_ref().map_or(usize::MAX, |id| id.partition_id as usize)
}

struct RemoteExec {
    cluster: Cluster,
    run: Shared<BoxFuture<'static, Result<Arc<Submission>, Error>>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl fmt::Debug for RemoteExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for RemoteExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for RemoteExec {
    fn name(&self) -> &str {
        "RemoteExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, stream: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (cluster, schema) = (self.cluster.clone(), self.schema());
        let metrics = BaselineMetrics::new(&self.metrics, stream);
        let outputs = self.run.clone().map_ok(move |done| {
            let own: Vec<_> =
                done.outputs.iter().filter(|output| stream_of(output) == stream).cloned().collect();
            // The job's files last as long as any stream does.
            stream::iter(own).then(move |output| {
                let (cluster, _held) = (cluster.clone(), &done);
                async move { Ok::<_, Error>(cluster.fetch(output).await?.map_err(trouble)) }
            })
        });
        let batches = outputs.try_flatten_stream().try_flatten().map_err(into_datafusion).map(move |batch| {
            let batch: RecordBatch = batch?;
            metrics.record_output(batch.num_rows());
            let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            Ok(RecordBatch::try_new_with_options(Arc::clone(&schema), batch.columns().to_vec(), &options)?)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
