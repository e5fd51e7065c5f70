//! Planning for a query that starts from a few changed rows, and would otherwise take longer to plan than to run.

use std::sync::Arc;

use datafusion::execution::{SessionState, SessionStateBuilder};

/// In this order, one pass finds each join's keys and takes each condition to its scans.
const LOGICAL_RULES: [&str; 8] = [
    "simplify_expressions",
    "extract_equijoin_predicate",
    "eliminate_filter",
    "eliminate_cross_join",
    "propagate_empty_relation",
    "push_down_filter",
    "extract_equijoin_predicate",
    "optimize_projections",
];
/// The others serve limits and orderings, which no such query has.
const PHYSICAL_RULES: [&str; 6] = [
    "join_selection",
    "FilterPushdown",
    "EnsureRequirements",
    "CombinePartialFinalAggregate",
    "EnsureCooperative",
    "FilterPushdown(Post)",
];

/// `full` with few rules. Threads still share a large scan, but no rows are sent between them.
pub(crate) fn session(full: &SessionState) -> SessionState {
    let rule = |name: &&str| full.optimizers().iter().find(|rule| rule.name() == *name).map(Arc::clone);
    let physical = full.physical_optimizers().iter().filter(|rule| PHYSICAL_RULES.contains(&rule.name()));
    let mut config = full.config().clone();
    let options = &mut config.options_mut().optimizer;
    options.max_passes = 1;
    options.enable_round_robin_repartition = false;
    options.repartition_aggregations = false;
    SessionStateBuilder::new_from_existing(full.clone())
        .with_config(config)
        .with_optimizer_rules(LOGICAL_RULES.iter().filter_map(rule).collect())
        .with_physical_optimizer_rules(physical.map(Arc::clone).collect())
        .build()
}
