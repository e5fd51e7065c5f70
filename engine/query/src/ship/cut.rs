//! Chooses the branches of a plan that a cluster runs.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{ExecutionPlan, replace_children_if_necessary};
use datafusion::prelude::SessionConfig;
use moulin_remote::{Cluster, Clusters, Job, distributes, for_cluster};

use super::codec::Codec;
use crate::barrier::{BarrierExec, Shield};
use crate::error::into_datafusion;
use crate::operator::OperatorExec;
use crate::scan::{ShippedScan, bytes_read};

type Plan = Arc<dyn ExecutionPlan>;

const EXCHANGES: [&str; 4] =
    ["CoalescePartitionsExec", "RepartitionExec", "SortPreservingMergeExec", "UnionExec"];

pub struct Remote {
    pub clusters: Clusters,
    /// A branch that reads fewer stored bytes stays on the server.
    pub bytes_min: u64,
}

impl Remote {
    /// A plan to run in place of `local`, if a cluster can help.
    pub(crate) async fn plan(
        &self,
        session: &SessionState,
        logical: &LogicalPlan,
        local: &Plan,
    ) -> Result<Option<Plan>> {
        if !self.is_large(local) {
            return Ok(None);
        }
        let cluster = self.clusters.least_busy().await.map_err(into_datafusion)?;
        let session = for_cluster(session, cluster.threads);
        let whole = session.create_physical_plan(logical).await?;
        let cut = Cutter { remote: self, cluster, config: session.config() }.cut(whole)?;
        Ok(cut.transformed.then_some(cut.data))
    }

    fn is_large(&self, plan: &Plan) -> bool {
        fn bytes(node: &Plan) -> Option<u64> {
            bytes_read(node.as_ref())
                .or_else(|| node.children().into_iter().filter_map(bytes).reduce(|a, b| a + b))
        }
        bytes(plan).is_some_and(|bytes| bytes >= self.bytes_min)
    }
}

struct Cutter<'a> {
    remote: &'a Remote,
    cluster: Cluster,
    config: &'a SessionConfig,
}

impl Cutter<'_> {
    fn cut(&self, node: Plan) -> Result<Transformed<Plan>> {
        // A recursion runs its second arm again for each round.
        if !self.remote.is_large(&node) || node.name() == "RecursiveQueryExec" {
            return Ok(Transformed::no(node));
        }
        if !node.exists(|node| Ok(!is_portable(node.as_ref())))? {
            // Executors would only copy the table over the network.
            if self.remote.bytes_min > 0 && !node.exists(|node| Ok(does_work(node.as_ref())))? {
                return Ok(Transformed::no(node));
            }
            match self.job(&node) {
                Ok(job) => return Ok(Transformed::yes(self.cluster.stand_in(node.as_ref(), job))),
                Err(reason) => tracing::debug!("{} stays on the server: {reason}", node.name()),
            }
        }
        node.map_children(|input| self.cut(input))
    }

    fn job(&self, node: &Plan) -> Result<Job> {
        Job::of(for_executors(node, None)?, Arc::new(Codec::default()), self.config)
    }
}

/// Its functions may still not be.
fn is_portable(node: &dyn ExecutionPlan) -> bool {
    bytes_read(node).is_some()
        || node.is::<BarrierExec>()
        || node.downcast_ref::<OperatorExec>().is_some_and(|operator| operator.parts().is_some())
        || distributes(node)
}

fn does_work(node: &dyn ExecutionPlan) -> bool {
    let moves_rows =
        EXCHANGES.contains(&node.name()) || matches!(node.name(), "ProjectionExec" | "CooperativeExec");
    !moves_rows && bytes_read(node).is_none()
}

/// An error ends its own stage, and never passes the barrier above. So each stage beneath one gets a copy of it.
fn for_executors(node: &Plan, concealing: Option<&Shield>) -> Result<Plan> {
    if let Some(scan) = ShippedScan::of(node.as_ref())? {
        return Ok(Arc::new(scan));
    }
    let own = node.downcast_ref::<BarrierExec>().map(|barrier| &barrier.shield);
    let concealing = own.filter(|shield| shield.conceals_errors).or(concealing);
    let inputs = node.children().into_iter().enumerate().map(|(place, input)| {
        let input = for_executors(input, concealing)?;
        let may_end_stage = EXCHANGES.contains(&node.name()) || is_broadcast_side(node, place, &input);
        Ok(match concealing.filter(|_| may_end_stage) {
            Some(shield) => BarrierExec::around(input, shield.clone()),
            None => input,
        })
    });
    replace_children_if_necessary(Arc::clone(node), inputs.collect::<Result<_>>()?)
}

fn is_broadcast_side(node: &Plan, place: usize, input: &Plan) -> bool {
    matches!(node.name(), "HashJoinExec" | "CrossJoinExec" | "NestedLoopJoinExec")
        && place == 0
        && input.properties().output_partitioning().partition_count() == 1
}
