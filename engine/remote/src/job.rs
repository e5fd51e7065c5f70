//! Decides what Ballista can run with the same result as one process, and packs it.

use std::sync::Arc;

use ballista_core::JobId;
use ballista_core::serde::protobuf::KeyValuePair;
use ballista_scheduler::planner::{DefaultDistributedPlanner, DistributedPlanner};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, plan_err};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, PartitionMode};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, Partitioning, displayable};
use datafusion::prelude::SessionConfig;
use datafusion_proto::physical_plan::{AsExecutionPlan, PhysicalExtensionCodec};
use datafusion_proto::protobuf::PhysicalPlanNode;

use crate::codec::Codec;
use crate::joins::{self, can_broadcast};
use crate::settings::{self, MESSAGE_BYTES_MAX};

/// Whether this operator of DataFusion's gives the right rows when each task runs some of its streams.
pub fn distributes(node: &dyn ExecutionPlan) -> bool {
    let streams = node.properties().output_partitioning();
    if let Some(join) = node.downcast_ref::<HashJoinExec>() {
        let is_shuffled = *join.partition_mode() == PartitionMode::Partitioned;
        return !join.null_aware && (is_shuffled || can_broadcast(*join.join_type()));
    }
    if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() {
        return can_broadcast(*join.join_type()) || streams.partition_count() == 1;
    }
    if let Some(exchange) = node.downcast_ref::<RepartitionExec>() {
        // Ballista's own codec writes a shuffle's keys, and knows none of our functions.
        let by_columns =
            matches!(streams, Partitioning::Hash(keys, _) if keys.iter().all(|key| key.is::<Column>()));
        return by_columns && !exchange.preserve_order();
    }
    if let Some(source) = node.downcast_ref::<DataSourceExec>() {
        return source.data_source().is::<MemorySourceConfig>() && node.fetch().is_none();
    }
    match node.name() {
        "EmptyExec" | "PlaceholderRowExec" => streams.partition_count() == 1,
        "AggregateExec"
        | "CoalescePartitionsExec"
        | "CooperativeExec"
        | "CrossJoinExec"
        | "FilterExec"
        | "GlobalLimitExec"
        | "InterleaveExec"
        | "LocalLimitExec"
        | "ProjectionExec"
        | "SortExec"
        | "SortExec(TopK)"
        | "SortMergeJoinExec"
        | "SortPreservingMergeExec"
        | "UnionExec" => true,
        _ => false,
    }
}

pub struct Job {
    pub(crate) plan: Vec<u8>,
    pub(crate) settings: Vec<KeyValuePair>,
}

impl Job {
    /// Does first what the scheduler will do, and fails if the plan would not come through it unchanged.
    pub fn of(
        plan: Arc<dyn ExecutionPlan>,
        codec: Arc<dyn PhysicalExtensionCodec>,
        planned_under: &SessionConfig,
    ) -> Result<Self> {
        let (plan, codec, mut bytes) = (joins::settle(plan)?, Codec::around(codec), Vec::new());
        PhysicalPlanNode::try_from_physical_plan(Arc::clone(&plan), &*codec)?.try_encode(&mut bytes)?;
        if bytes.len() > MESSAGE_BYTES_MAX / 4 {
            return plan_err!("the plan is too large");
        }
        let received =
            PhysicalPlanNode::try_decode(&bytes)?.try_into_physical_plan(&TaskContext::default(), &*codec)?;
        if limits(received.as_ref()) != limits(plan.as_ref()) {
            return plan_err!("a limit cannot be sent: {}", displayable(plan.as_ref()).indent(false));
        }
        let settings = [
            ("datafusion.execution.target_partitions", planned_under.target_partitions()),
            ("datafusion.execution.batch_size", planned_under.batch_size()),
        ];
        let staging =
            settings.iter().fold(settings::staging(), |config, (key, value)| config.set_usize(key, *value));
        check_stages(received, &staging)?;
        let pair = |(key, value): (&str, usize)| KeyValuePair {
            key: key.to_owned(),
            value: Some(value.to_string()),
        };
        Ok(Self { plan: bytes, settings: settings.map(pair).into() })
    }
}

/// In order of size.
fn limits(node: &dyn ExecutionPlan) -> Vec<usize> {
    let below = node.children().into_iter().flat_map(|input| limits(input.as_ref()));
    let mut all: Vec<_> = below.chain(node.fetch()).collect();
    all.sort_unstable();
    all
}

/// Ballista optimises each stage again, knowing less of its inputs. An exchange that it adds would see only one task's
/// rows, and a merge that it removes may hold a limit.
fn check_stages(plan: Arc<dyn ExecutionPlan>, staging: &SessionConfig) -> Result<()> {
    let (job, planned) = (JobId::from("check".to_owned()), limits(plan.as_ref()));
    let mut planner = DefaultDistributedPlanner::new();
    let stages =
        planner.plan_query_stages(&job, plan, staging.options()).map_err(|error| error.into_datafusion())?;
    let mut staged = Vec::new();
    for stage in stages {
        let stage: Arc<dyn ExecutionPlan> = stage;
        if stage.exists(|node| Ok(node.is::<RepartitionExec>()))? {
            return plan_err!("a stage has an exchange: {}", displayable(stage.as_ref()).indent(false));
        }
        staged.extend(limits(stage.as_ref()));
    }
    let count = |all: &[usize], limit| all.iter().filter(|other| *other == limit).count();
    if planned.iter().any(|limit| count(&staged, limit) < count(&planned, limit)) {
        return plan_err!("a stage has lost a limit");
    }
    Ok(())
}
