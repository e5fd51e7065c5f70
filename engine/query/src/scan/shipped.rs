//! The scan as it runs on an executor.
//!
//! Ballista can divide only DataFusion's own sources among tasks, and would have every task read all of another. So the
//! slices to read are the rows of an input in memory, of which each task gets its share.

use std::fmt;
use std::sync::Arc;

use arrow::array::{AsArray, LargeBinaryArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::execution_plan::apply_expression_roots;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use futures::{TryStreamExt, future};
use moulin_storage::partition::PartitionFiles;

use super::batches::Shelf;
use super::exec::{ScanExec, properties};
use super::spec::{ScanSpec, Slice};
use crate::error::into_datafusion;
use crate::ship::{pack, unpack};

#[derive(Clone, Debug)]
pub(crate) struct ShippedScan {
    /// Without streams.
    spec: Arc<ScanSpec>,
    pub filters: Vec<Arc<dyn PhysicalExpr>>,
    slices: Arc<dyn ExecutionPlan>,
    /// Only an executor has them.
    files: Option<Arc<PartitionFiles>>,
    properties: Arc<PlanProperties>,
}

/// The stored size of the partitions that this operator itself reads.
pub(crate) fn bytes_read(node: &dyn ExecutionPlan) -> Option<u64> {
    Some(node.downcast_ref::<ScanExec>()?.spec.partitions().map(|partition| partition.bytes).sum())
}

impl ShippedScan {
    /// `None` for another operator, and for a scan of encrypted files, whose keys stay on the server.
    pub fn of(node: &dyn ExecutionPlan) -> Result<Option<Self>> {
        let Some(ScanExec { shelf: Shelf::Store(store), spec, filters, .. }) = node.downcast_ref() else {
            return Ok(None);
        };
        if spec.partitions().any(|partition| partition.is_encrypted()) {
            return Ok(None);
        }
        let schema = Arc::new(Schema::new(vec![Field::new("slices", DataType::LargeBinary, false)]));
        let row = |slices: &Vec<Slice>| {
            let detached = |slice: &Slice| {
                let partition = store.detach(&slice.partition).map_err(into_datafusion)?;
                Ok(Slice { partition, rows: slice.rows.clone() })
            };
            let packed = pack(&slices.iter().map(detached).collect::<Result<Vec<_>>>()?)?;
            let column = Arc::new(LargeBinaryArray::from_iter_values([packed]));
            Ok(vec![RecordBatch::try_new(Arc::clone(&schema), vec![column])?])
        };
        let rows = spec.streams.iter().map(row).collect::<Result<Vec<_>>>()?;
        let slices = MemorySourceConfig::try_new_exec(&rows, schema, None)?;
        Ok(Some(Self::new(spec.with_streams(Vec::new()), slices, None).filtered(filters.clone())))
    }

    fn new(spec: ScanSpec, slices: Arc<dyn ExecutionPlan>, files: Option<Arc<PartitionFiles>>) -> Self {
        let streams = Partitioning::UnknownPartitioning(slices.output_partitioning().partition_count());
        Self {
            properties: properties(&spec, streams),
            spec: Arc::new(spec),
            filters: Vec::new(),
            slices,
            files,
        }
    }

    pub fn filtered(self, filters: Vec<Arc<dyn PhysicalExpr>>) -> Self {
        Self { filters, ..self }
    }

    pub fn pack_spec(&self) -> Result<Vec<u8>> {
        pack(&self.spec)
    }

    pub fn unpack(
        spec: &[u8],
        slices: Arc<dyn ExecutionPlan>,
        files: Option<Arc<PartitionFiles>>,
    ) -> Result<Self> {
        Ok(Self::new(unpack(spec)?, slices, files))
    }

    fn read(&self, slices: &RecordBatch, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let files = self
            .files
            .clone()
            .ok_or_else(|| into_datafusion(moulin_types::Error::internal("no table files")))?;
        let rows = slices.column(0).as_binary::<i64>().iter().flatten().map(unpack::<Vec<Slice>>);
        let slices = rows.collect::<Result<Vec<_>>>()?.concat();
        let mut scan = ScanExec::new(Shelf::Files(files), self.spec.with_streams(vec![slices]));
        scan.filters.clone_from(&self.filters);
        scan.execute(0, context)
    }
}

impl DisplayAs for ShippedScan {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for ShippedScan {
    fn name(&self) -> &str {
        "ShippedScan"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.slices]
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(&self.filters, visit)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let scan = Self::new(self.spec.with_streams(Vec::new()), inputs.remove(0), self.files.clone());
        Ok(Arc::new(scan.filtered(self.filters.clone())))
    }

    fn execute(&self, stream: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (scan, slices) = (self.clone(), self.slices.execute(stream, Arc::clone(&context))?);
        let batches = slices.and_then(move |slices| future::ready(scan.read(&slices, Arc::clone(&context))));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.try_flatten())))
    }
}
