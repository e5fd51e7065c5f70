//! Makes joins stoppable.
//!
//! A query ends when its tasks are dropped, which happens only where they yield. DataFusion yields as it
//! reads tables, but a join can work for hours on rows that it has already read.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use tokio_util::sync::CancellationToken;

/// Joins yield as they give rows, and one that gives none fails once `stop` is cancelled.
pub(crate) fn interruptible(
    plan: Arc<dyn ExecutionPlan>,
    stop: &CancellationToken,
) -> Result<Arc<dyn ExecutionPlan>> {
    plan.transform_up(|mut node| {
        if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() {
            let filter = join.filter().map(|filter| until_stopped(filter, stop.clone())).transpose()?;
            let projection = join.projection().as_deref().map(<[usize]>::to_vec);
            let (left, right) = (Arc::clone(join.left()), Arc::clone(join.right()));
            node = Arc::new(NestedLoopJoinExec::try_new(left, right, filter, join.join_type(), projection)?);
        } else if !node.is::<CrossJoinExec>() && !node.is::<HashJoinExec>() {
            return Ok(Transformed::no(node));
        }
        Ok(Transformed::yes(Arc::new(CooperativeExec::new(node)) as _))
    })
    .data()
}

fn until_stopped(filter: &JoinFilter, stop: CancellationToken) -> Result<JoinFilter> {
    let pass = move |condition: &[ColumnarValue]| {
        if stop.is_cancelled() { exec_err!("the query was stopped") } else { Ok(condition[0].clone()) }
    };
    let function = create_udf(
        "until_stopped",
        vec![DataType::Boolean],
        DataType::Boolean,
        Volatility::Volatile,
        Arc::new(pass),
    );
    let condition = vec![Arc::clone(filter.expression())];
    let checked =
        ScalarFunctionExpr::try_new(Arc::new(function), condition, filter.schema(), Arc::default())?;
    Ok(JoinFilter::new(Arc::new(checked), filter.column_indices().to_vec(), Arc::clone(filter.schema())))
}
