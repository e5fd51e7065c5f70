//! What DataFusion's planner lacks: our operators, and an order for joins.

pub(crate) mod brief;
mod estimate;
mod join_order;
pub(crate) mod lookup;
pub(crate) mod wide;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::{Optimizer, OptimizerRule};
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::SessionConfig;

use crate::barrier::KeepFiltersAbove;
use crate::operator::OperatorPlanner;
use crate::scan::AnswerFromStatistics;
use join_order::JoinOrder;

/// Until its rows times the threads reach this, one thread builds a join's table for all to probe, which spares
/// sending the other side's rows between threads.
const SHARED_BUILD_ROWS_MAX: f64 = 4e6;

/// Without `use_statistics`, nothing is skipped, narrowed or reordered for what is known of the data.
pub(crate) fn session(mut config: SessionConfig, use_statistics: bool) -> SessionStateBuilder {
    let options = config.options_mut();
    options.optimizer.join_reordering = false;
    // The filter that MIN and MAX hand their scan leaves out a call on an expression, and one that has seen only NULLs
    // so far, and so drops the rows that those need.
    options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    options.execution.parquet.pruning = use_statistics;
    let mut rules = Optimizer::new().rules;
    let filters: Arc<dyn OptimizerRule + Send + Sync> = Arc::new(KeepFiltersAbove::default());
    rules
        .iter_mut()
        .filter(|rule| rule.name() == filters.name())
        .for_each(|rule| *rule = Arc::clone(&filters));
    let session = SessionStateBuilder::new().with_config(config).with_query_planner(Arc::new(Planner));
    let session = session.with_optimizer_rules(rules);
    if use_statistics {
        return session.with_optimizer_rule(Arc::new(AnswerFromStatistics));
    }
    let mut rules = PhysicalOptimizer::new().rules;
    rules.retain(|rule| !rule.name().starts_with("FilterPushdown"));
    session.with_physical_optimizer_rules(rules)
}

pub(crate) fn uses_statistics(config: &SessionConfig) -> bool {
    config.options().execution.parquet.pruning
}

#[derive(Debug)]
struct Planner;

#[async_trait]
impl QueryPlanner for Planner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let planner = DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(OperatorPlanner)]);
        let has_join = plan.exists(|node| Ok(matches!(node, LogicalPlan::Join(_))))?;
        let state = session.as_any().downcast_ref::<SessionState>();
        let Some(state) = state.filter(|state| has_join && uses_statistics(state.config())) else {
            return planner.create_physical_plan(plan, session).await;
        };
        let mut order = JoinOrder::default();
        let (plan, _) = order.arrange(plan.clone())?;
        let plan = Optimizer::with_rules(vec![Arc::new(OptimizeProjections::new())]).optimize(
            plan,
            state,
            |_, _| {},
        )?;
        let mut state = state.clone();
        let options = state.config_mut().options_mut();
        let threads = options.execution.target_partitions as f64;
        // Threads that share no memory get no filters from each other either.
        let is_spread = !options.optimizer.enable_dynamic_filter_pushdown;
        options.optimizer.repartition_joins = is_spread
            || !options.optimizer.prefer_hash_join
            || order.largest_build * threads > SHARED_BUILD_ROWS_MAX;
        planner.create_physical_plan(&plan, &state).await
    }
}
