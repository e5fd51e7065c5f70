//! An [`Algorithm`] as a node of DataFusion's logical and physical plans.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::{FieldRef, Schema};
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DFSchema, DFSchemaRef, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{
    Expr, Extension, LogicalPlan, UserDefinedLogicalNode, UserDefinedLogicalNodeCore, ident,
};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{
    EquivalenceProperties, LexOrdering, OrderingRequirements, PhysicalExpr, PhysicalSortExpr,
};
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, ExecutionPlanProperties,
    InputDistributionRequirements, Partitioning, PlanProperties,
};
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};
use futures::TryStreamExt;

use super::{Algorithm, Layout, Portable, Task};
use crate::barrier::{Barrier, BarrierExec};
use crate::error::into_datafusion;

/// What stays the same while optimisers change the input.
struct Call {
    algorithm: Arc<dyn Algorithm>,
    /// Columns of the input, each of which has a name of its own.
    args: Vec<String>,
    added: Vec<FieldRef>,
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.algorithm.name(), self.args.join(", "))
    }
}

#[derive(Debug)]
pub(crate) struct Operator {
    call: Arc<Call>,
    input: LogicalPlan,
    schema: DFSchemaRef,
}

impl Operator {
    pub fn plan(
        algorithm: impl Algorithm,
        input: LogicalPlan,
        args: Vec<String>,
        added: Vec<FieldRef>,
    ) -> Result<LogicalPlan> {
        let call = Arc::new(Call { algorithm: Arc::new(algorithm), args, added });
        Ok(LogicalPlan::Extension(Extension { node: Arc::new(Self::over(call, input)?) }))
    }

    fn over(call: Arc<Call>, input: LogicalPlan) -> Result<Self> {
        let kept = input.schema().iter().map(|(table, field)| (table.cloned(), Arc::clone(field)));
        let fields = kept.chain(call.added.iter().map(|field| (None, Arc::clone(field))));
        let schema = Arc::new(DFSchema::new_with_metadata(fields.collect(), Default::default())?);
        Ok(Self { call, input, schema })
    }
}

impl PartialEq for Operator {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.call, &other.call) && self.input == other.input
    }
}

impl Eq for Operator {}

impl PartialOrd for Operator {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl Hash for Operator {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.call.args, &self.input).hash(state);
    }
}

impl UserDefinedLogicalNodeCore for Operator {
    fn name(&self) -> &str {
        self.call.algorithm.name()
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        self.call.args.iter().map(ident).collect()
    }

    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        let names = self.schema.fields().iter().map(|field| field.name().clone());
        match self.call.algorithm.layout() {
            Layout::Rowwise => names.skip(self.input.schema().fields().len()).collect(),
            Layout::Partitioned { keys, .. } => {
                names.filter(|name| !self.call.args[..keys].contains(name)).collect()
            }
            Layout::AsRead | Layout::Opaque => names.collect(),
        }
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}", self.call)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Self::over(Arc::clone(&self.call), inputs.remove(0))
    }

    fn necessary_children_exprs(&self, wanted: &[usize]) -> Option<Vec<Vec<usize>>> {
        let kept = wanted.iter().copied().filter(|index| *index < self.input.schema().fields().len());
        (self.call.algorithm.layout() != Layout::Opaque).then(|| vec![kept.collect()])
    }
}

pub(crate) struct OperatorPlanner;

#[async_trait]
impl ExtensionPlanner for OperatorPlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        _: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        if let Some(barrier) = node.as_any().downcast_ref::<Barrier>() {
            return Ok(Some(BarrierExec::around(Arc::clone(&inputs[0]), barrier.shield.clone())));
        }
        let operator = node.as_any().downcast_ref::<Operator>();
        operator
            .map(|operator| OperatorExec::over(Arc::clone(&operator.call), Arc::clone(&inputs[0])))
            .transpose()
    }
}

#[derive(Debug)]
pub(crate) struct OperatorExec {
    call: Arc<Call>,
    input: Arc<dyn ExecutionPlan>,
    args: Vec<usize>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

/// An algorithm, the names of its arguments, and the columns that it adds.
type Parts = (Portable, Vec<String>, Vec<FieldRef>);

impl OperatorExec {
    pub fn parts(&self) -> Option<Parts> {
        Some((self.call.algorithm.portable()?, self.call.args.clone(), self.call.added.clone()))
    }

    pub fn from_parts(
        (algorithm, args, added): Parts,
        input: Arc<dyn ExecutionPlan>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let algorithm = algorithm.algorithm().map_err(into_datafusion)?;
        Self::over(Arc::new(Call { algorithm, args, added }), input)
    }

    fn over(call: Arc<Call>, input: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        let given = input.schema();
        let args = call.args.iter().map(|name| given.index_of(name)).collect::<Result<_, _>>()?;
        let fields: Vec<_> = given.fields().iter().chain(&call.added).cloned().collect();
        let known = EquivalenceProperties::new(Arc::new(Schema::new(fields)));
        let streams = match call.algorithm.layout() {
            Layout::Opaque => Partitioning::UnknownPartitioning(1),
            _ => input.output_partitioning().clone(),
        };
        let properties =
            Arc::new(PlanProperties::new(known, streams, EmissionType::Incremental, Boundedness::Bounded));
        Ok(Arc::new(Self { call, input, args, properties, metrics: ExecutionPlanMetricsSet::new() }))
    }

    fn arg_columns(&self) -> impl Iterator<Item = Arc<dyn PhysicalExpr>> {
        self.call.args.iter().zip(&self.args).map(|(name, index)| Arc::new(Column::new(name, *index)) as _)
    }
}

impl DisplayAs for OperatorExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.call)
    }
}

impl ExecutionPlan for OperatorExec {
    fn name(&self) -> &str {
        self.call.algorithm.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![match self.call.algorithm.layout() {
            Layout::Rowwise | Layout::AsRead => Distribution::UnspecifiedDistribution,
            Layout::Opaque | Layout::Partitioned { keys: 0, .. } => Distribution::SinglePartition,
            Layout::Partitioned { keys, .. } => {
                Distribution::KeyPartitioned(self.arg_columns().take(keys).collect())
            }
        }])
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        let Layout::Partitioned { keys, order } = self.call.algorithm.layout() else { return vec![None] };
        let options = std::iter::repeat_n(SortOptions::new(false, false), keys).chain(order);
        let keys =
            self.arg_columns().zip(options).map(|(column, options)| PhysicalSortExpr::new(column, options));
        vec![LexOrdering::new(keys).map(Into::into)]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![matches!(self.call.algorithm.layout(), Layout::Partitioned { keys: 1.., .. })]
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Self::over(Arc::clone(&self.call), inputs.remove(0))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, stream: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let metrics = BaselineMetrics::new(&self.metrics, stream);
        let (input, args, busy) =
            (Arc::clone(&self.input), self.args.clone(), metrics.elapsed_compute().clone());
        let task = Task { input, stream, context, args, schema: self.schema(), busy };
        let batches = Arc::clone(&self.call.algorithm).run(task)?;
        let batches = batches.inspect_ok(move |batch| metrics.record_output(batch.num_rows()));
        Ok(Box::pin(cooperative(RecordBatchStreamAdapter::new(self.schema(), batches))))
    }
}
