//! The scan's physical node.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, Statistics};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::execution_plan::{
    Boundedness, EmissionType, SchedulingType, apply_expression_roots,
};
use datafusion::physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterPushdownPhase, FilterPushdownPropagation,
};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};
use moulin_storage::TableSnapshot;
use moulin_types::Value;

use super::batches::{Batches, Shelf};
use super::sieve::Sieve;
use super::spec::{ScanSpec, Slice};

#[derive(Clone)]
pub(super) struct ScanExec {
    pub shelf: Shelf,
    pub spec: Arc<ScanSpec>,
    /// Some of the conditions that operators above will apply.
    pub filters: Vec<Arc<dyn PhysicalExpr>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

pub(super) fn properties(spec: &ScanSpec, streams: Partitioning) -> Arc<PlanProperties> {
    let fields = spec.columns.iter();
    let fields = fields.map(|(name, column)| Field::new(name, column.sql_type.arrow_type(column.form), true));
    let known = EquivalenceProperties::new(Arc::new(Schema::new(fields.collect::<Vec<_>>())));
    let properties = PlanProperties::new(known, streams, EmissionType::Incremental, Boundedness::Bounded);
    Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative))
}

impl ScanExec {
    pub fn new(shelf: Shelf, spec: ScanSpec) -> Self {
        Self {
            shelf,
            properties: properties(&spec, Partitioning::UnknownPartitioning(spec.streams.len())),
            spec: Arc::new(spec),
            filters: Vec::new(),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    /// Names the table in the query's profile.
    pub fn of_table(self, snapshot: &TableSnapshot) -> Self {
        MetricBuilder::new(&self.metrics).global_gauge("table_id").set(snapshot.table_id.0 as usize);
        MetricBuilder::new(&self.metrics).global_counter("partitions_total").add(snapshot.partitions.len());
        let assigned = || self.spec.partitions();
        MetricBuilder::new(&self.metrics).global_counter("partitions_assigned").add(assigned().count());
        let bytes = assigned().map(|partition| partition.bytes as usize).sum();
        MetricBuilder::new(&self.metrics).global_counter("bytes_assigned").add(bytes);
        self
    }
}

impl fmt::Debug for ScanExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns: Vec<_> = self.spec.columns.iter().map(|(name, _)| name).collect();
        write!(f, "ScanExec: partitions={}, columns={columns:?}", self.spec.partitions().count())
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "ScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(&self.filters, visit)
    }

    fn handle_child_pushdown_result(
        &self,
        _: FilterPushdownPhase,
        offered: ChildPushdownResult,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn ExecutionPlan>>> {
        let mut scan = self.clone();
        for filter in offered.parent_filters.iter().map(|offer| &offer.filter) {
            if !is_volatile(filter) && !scan.filters.contains(filter) {
                scan.filters.push(Arc::clone(filter));
            }
        }
        let refusal = FilterPushdownPropagation::all_unsupported(offered);
        Ok(if scan.filters.len() > self.filters.len() {
            refusal.with_updated_node(Arc::new(scan) as _)
        } else {
            refusal
        })
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let streams = self.spec.streams.iter().enumerate();
        let streams = streams.filter(|&(index, _)| args.partition().is_none_or(|wanted| wanted == index));
        let rows: u64 = streams.flat_map(|(_, slices)| slices).map(Slice::live_rows).sum();
        let rows = if self.filters.is_empty() { Precision::Exact } else { Precision::Inexact }(rows as usize);
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(rows)))
    }

    fn execute(&self, stream: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let initial_values = self.spec.initial_values.iter().cloned().chain(std::iter::repeat(Value::Null));
        let columns: Vec<_> =
            self.spec.columns.iter().map(|&(_, column)| column).zip(initial_values).collect();
        let counter = |name| MetricBuilder::new(&self.metrics).counter(name, stream);
        let mut batches = Batches {
            shelf: self.shelf.clone(),
            schema: self.schema(),
            sieve: Sieve::new(
                &self.filters,
                self.schema(),
                columns.iter().map(|(column, _)| *column).collect(),
            ),
            columns,
            paths: self.spec.paths.clone(),
            batch_rows: context.session_config().batch_size(),
            slices: self.spec.streams[stream].clone().into(),
            open: None,
            partitions_scanned: counter("partitions_scanned"),
            bytes_scanned: counter("bytes_scanned"),
        };
        let metrics = BaselineMetrics::new(&self.metrics, stream);
        let batches = std::iter::from_fn(move || {
            let _timer = metrics.elapsed_compute().timer();
            let batch = batches.next().map_err(|error| DataFusionError::External(Box::new(error)));
            batch
                .inspect(|batch| metrics.record_output(batch.as_ref().map_or(0, RecordBatch::num_rows)))
                .transpose()
        });
        Ok(Box::pin(cooperative(RecordBatchStreamAdapter::new(
            self.schema(),
            futures::stream::iter(batches),
        ))))
    }
}
