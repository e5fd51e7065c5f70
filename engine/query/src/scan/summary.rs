//! Answers COUNT, MIN and MAX of a whole table from the catalog's statistics, where those are exact.
//!
//! The scan does not hand DataFusion exact bounds, which it would carry through other operators too.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, DFSchema, Result, ScalarValue};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{EmptyRelation, Expr, LogicalPlan, Projection, lit};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use moulin_storage::Partition;

use super::TableScan;
use super::prune::integer_scalar;
use crate::barrier::Barrier;

#[derive(Debug)]
pub(crate) struct AnswerFromStatistics;

impl OptimizerRule for AnswerFromStatistics {
    fn name(&self) -> &str {
        "answer_from_statistics"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Aggregate(aggregate) = &plan else { return Ok(Transformed::no(plan)) };
        let calls = aggregate.aggr_expr.iter().zip(aggregate.schema.iter());
        let answers = calls.map(|(call, (table, field))| {
            Some(lit(answer(call, &aggregate.input)?).alias_qualified(table.cloned(), field.name()))
        });
        let answers = aggregate.group_expr.is_empty().then(|| answers.collect::<Option<Vec<_>>>());
        let Some(answers) = answers.flatten() else { return Ok(Transformed::no(plan)) };
        let one_row = EmptyRelation { produce_one_row: true, schema: Arc::new(DFSchema::empty()) };
        let answered = Projection::try_new(answers, Arc::new(LogicalPlan::EmptyRelation(one_row)))?;
        Ok(Transformed::yes(LogicalPlan::Projection(answered)))
    }
}

fn answer(call: &Expr, input: &LogicalPlan) -> Option<ScalarValue> {
    let Expr::AggregateFunction(call) = call.clone().unalias() else { return None };
    let ([argument], false, None) = (&call.params.args[..], call.params.distinct, &call.params.filter) else {
        return None;
    };
    let (scan, index) = origin(argument.try_as_col(), input)?;
    let provider = source_as_provider(&scan.source).ok()?;
    let table = provider.downcast_ref::<TableScan>()?;
    let Some(index) = index else {
        let counts_rows = call.func.name() == "count" && *argument == lit(1_i64);
        return counts_rows.then(|| ScalarValue::from(table.row_count().cast_signed()));
    };
    // Statistics cover deleted rows too, row ids have gaps, and a path has no statistics.
    let partitions = &table.snapshot.partitions;
    if table.wanted(index).is_hidden()
        || !table.paths[index].is_empty()
        || partitions.iter().any(|partition| !partition.deleted.is_empty())
    {
        return None;
    }
    let field_id = table.snapshot.schema.columns[index].field_id;
    let values = |partition: &Partition| Some(partition.rows - partition.stats.column(field_id)?.nulls);
    let count = partitions.iter().map(values).sum::<Option<u64>>()?;
    let bound = |value| integer_scalar(value, table.schema.field(index).data_type());
    match call.func.name() {
        "count" => Some(ScalarValue::Int64(Some(count.try_into().ok()?))),
        "min" => bound(table.facts[index].range?.0),
        "max" => bound(table.facts[index].range?.1),
        _ => None,
    }
}

/// The scan whose rows all reach here, and which of its columns `column` is.
fn origin<'a>(
    column: Option<&Column>,
    plan: &'a LogicalPlan,
) -> Option<(&'a datafusion::logical_expr::TableScan, Option<usize>)> {
    let position = column.map(|column| plan.schema().index_of_column(column)).transpose().ok()?;
    match plan {
        LogicalPlan::TableScan(scan) if scan.filters.is_empty() && scan.fetch.is_none() => {
            let in_table = |position: usize| scan.projection.as_ref().map_or(position, |read| read[position]);
            Some((scan, position.map(in_table)))
        }
        LogicalPlan::Projection(projection) => match position {
            Some(at) => origin(Some(projection.expr[at].clone().unalias().try_as_col()?), &projection.input),
            None => origin(None, &projection.input),
        },
        _ => origin(column, &Barrier::of(plan)?.input),
    }
}
