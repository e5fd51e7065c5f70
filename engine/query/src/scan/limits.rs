//! Keeps the filter of a join or a top-N from a scan beneath a LIMIT, which would then count other rows.
//!
//! DataFusion folds a LIMIT into the operator below it, such as a filter, and some of those still pass filters on.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::physical_plan::ExecutionPlan;

use super::exec::ScanExec;

pub(crate) fn stop_filters_at_limits(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    plan.transform_up(|node| match node.fetch() {
        Some(_) => without_filters_from_above(node),
        None => Ok(Transformed::no(node)),
    })
    .data()
}

fn without_filters_from_above(plan: Arc<dyn ExecutionPlan>) -> Result<Transformed<Arc<dyn ExecutionPlan>>> {
    let mut own = HashSet::new();
    plan.apply(|node| {
        own.extend(node.dynamic_expressions_produced().iter().filter_map(|filter| filter.expression_id()));
        Ok(TreeNodeRecursion::Continue)
    })?;
    plan.transform_up(|node| {
        let Some(scan) = node.downcast_ref::<ScanExec>() else { return Ok(Transformed::no(node)) };
        let mut kept = scan.clone();
        kept.filters.retain(|filter| filter.expression_id().is_none_or(|id| own.contains(&id)));
        if kept.filters.len() == scan.filters.len() {
            return Ok(Transformed::no(node));
        }
        Ok(Transformed::yes(Arc::new(kept)))
    })
}
