//! Keeps joins as they were planned.
//!
//! Ballista swaps a join's sides, and turns a broadcast into a shuffle or back, by the sizes that its inputs report. It
//! does so after the operators above have come to rely on the join's order and partitioning. So the inputs are made to
//! report only what leaves the join alone.

use std::fmt;
use std::sync::Arc;

use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, Result, Statistics};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, StatisticsArgs,
    replace_children_if_necessary,
};

type Plan = Arc<dyn ExecutionPlan>;

/// What a side that is to be broadcast reports. No real input is this small.
pub(crate) const BROADCAST_BYTES: usize = 1;

/// Whether each task can join its share of the right side to the whole left one. It cannot where a left row is given
/// once, or for having no match at all.
pub(crate) fn can_broadcast(kind: JoinType) -> bool {
    use JoinType::{Inner, Right, RightAnti, RightMark, RightSemi};
    matches!(kind, Inner | Right | RightSemi | RightAnti | RightMark)
}

#[derive(Debug)]
pub(crate) struct ShuffleOuterJoins;

impl PhysicalOptimizerRule for ShuffleOuterJoins {
    fn name(&self) -> &str {
        "shuffle_outer_joins"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        plan.transform_up(|node| {
            let Some(join) = node.downcast_ref::<HashJoinExec>() else { return Ok(Transformed::no(node)) };
            let mode = if can_broadcast(*join.join_type()) {
                PartitionMode::Auto
            } else {
                PartitionMode::Partitioned
            };
            join.builder().with_partition_mode(mode).build_exec().map(Transformed::yes)
        })
        .data()
    }
}

pub(crate) fn settle(plan: Plan) -> Result<Plan> {
    plan.transform_up(|node| {
        let mode = node.downcast_ref::<HashJoinExec>().map(|join| *join.partition_mode());
        if mode.is_none() && !node.is::<CrossJoinExec>() && !node.is::<NestedLoopJoinExec>() {
            return Ok(Transformed::no(node));
        }
        let [mut left, right] = [0, 1].map(|side| Arc::clone(node.children()[side]));
        if mode == Some(PartitionMode::CollectLeft) {
            left = for_broadcast(left)?;
        } else if mode.is_none() && node.properties().output_partitioning().partition_count() > 1 {
            left = computed_once(left);
        }
        let right = Arc::new(StatedSize { input: right, is_broadcast: false });
        replace_children_if_necessary(node, vec![left, right]).map(Transformed::yes)
    })
    .data()
}

/// Ballista leaves out a merge of streams that stands right under the join, and with it any limit that it has.
fn for_broadcast(input: Plan) -> Result<Plan> {
    let stated = |input| Arc::new(StatedSize { input, is_broadcast: true }) as Plan;
    if !input.is::<CoalescePartitionsExec>() || input.fetch().is_some() {
        return Ok(stated(input));
    }
    let streams = stated(Arc::clone(input.children()[0]));
    replace_children_if_necessary(input, vec![streams])
}

/// Each task of a join without keys would compute the left side for itself, and get other rows, as under LIMIT or among
/// ties. A merge of streams ends a stage, even if there is only one.
fn computed_once(input: Plan) -> Plan {
    if input.is::<CoalescePartitionsExec>() && input.fetch().is_none() {
        return input;
    }
    Arc::new(CoalescePartitionsExec::new(Arc::new(StatedSize { input, is_broadcast: false })))
}

/// Passes rows through.
#[derive(Debug)]
pub(crate) struct StatedSize {
    pub input: Plan,
    /// Otherwise its size is unknown.
    pub is_broadcast: bool,
}

impl DisplayAs for StatedSize {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for StatedSize {
    fn name(&self) -> &str {
        "StatedSize"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut inputs: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self { input: inputs.remove(0), is_broadcast: self.is_broadcast }))
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let bytes = if self.is_broadcast { Precision::Inexact(BROADCAST_BYTES) } else { Precision::Absent };
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_total_byte_size(bytes)))
    }

    fn execute(&self, stream: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.input.execute(stream, context)
    }
}
