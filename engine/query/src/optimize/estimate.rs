//! Guesses how many rows a plan gives, from the row counts and bounds in the catalog. A wrong guess costs only time.

use std::collections::HashMap;

use datafusion::catalog::MemTable;
use datafusion::common::{Column, ScalarValue};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, FetchType, LogicalPlan, Operator};

use crate::scan::{SourceScan, TableScan};

const UNKNOWN_ROWS: f64 = 1e6;
const ROUND_ROWS: f64 = 100.0;
/// How many values a column without bounds is taken to have, when it is compared with one or grouped by.
const UNKNOWN_VALUES: f64 = 20.0;
const UNKNOWN_SELECTIVITY: f64 = 0.3;

#[derive(Clone, Default)]
pub(super) struct Estimate {
    pub rows: f64,
    pub columns: HashMap<Column, Origin>,
}

/// A column in the table that it comes from.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    table_rows: f64,
    range: Option<(f64, f64)>,
}

/// A table's changed rows are few, but are no small table for the rows of another to refer to.
const CHANGED: Origin = Origin { table_rows: 1e15, range: None };

impl Origin {
    fn values(self) -> f64 {
        self.range.map_or(self.table_rows, |(min, max)| (max - min + 1.0).min(self.table_rows))
    }
}

impl Estimate {
    /// Of anything but a join.
    pub fn of(plan: &LogicalPlan, mut inputs: Vec<Self>) -> Self {
        let all_rows = inputs.iter().map(|input| input.rows).sum();
        let Some(input) = inputs.pop() else { return Self::of_leaf(plan) };
        let renamed = |exprs: &[Expr]| {
            let columns = plan.schema().columns().into_iter().zip(exprs);
            columns.filter_map(|(column, expr)| Some((column, input.origin(expr)?))).collect()
        };
        match plan {
            LogicalPlan::Projection(projection) => {
                Self { rows: input.rows, columns: renamed(&projection.expr) }
            }
            LogicalPlan::Filter(filter) => {
                Self { rows: (input.rows * input.selectivity(&filter.predicate)).max(1.0), ..input }
            }
            LogicalPlan::Aggregate(aggregate) => {
                let values = |key| input.origin(key).map_or(UNKNOWN_VALUES, Origin::values);
                let groups: f64 = aggregate.group_expr.iter().map(values).product();
                Self { rows: groups.min(input.rows), columns: renamed(&aggregate.group_expr) }
            }
            LogicalPlan::Limit(limit) => match limit.get_fetch_type() {
                Ok(FetchType::Literal(Some(rows))) => {
                    Self { rows: input.rows.min(rows.max(1) as f64), ..input }
                }
                _ => input,
            },
            _ => Self { rows: all_rows, ..input },
        }
    }

    fn of_leaf(plan: &LogicalPlan) -> Self {
        let of_rows = |rows: f64| Self { rows: rows.max(1.0), columns: HashMap::new() };
        let LogicalPlan::TableScan(scan) = plan else { return of_rows(1.0) };
        let Ok(provider) = source_as_provider(&scan.source) else { return of_rows(UNKNOWN_ROWS) };
        if let Some(table) = provider.downcast_ref::<TableScan>() {
            let (rows, schema) = ((table.row_count() as f64).max(1.0), provider.schema());
            let origin = |column: Column| {
                if table.reads_changes() {
                    return Some((column, CHANGED));
                }
                let range = table.column_facts(schema.index_of(&column.name).ok()?).range;
                Some((
                    column,
                    Origin { table_rows: rows, range: range.map(|(min, max)| (min as f64, max as f64)) },
                ))
            };
            Self { rows, columns: plan.schema().columns().into_iter().filter_map(origin).collect() }
        } else if let Some(source) = provider.downcast_ref::<SourceScan>() {
            of_rows(source.rows_estimate() as f64)
        } else if let Some(values) = provider.downcast_ref::<MemTable>() {
            let batches = values.batches.iter().filter_map(|batches| batches.try_read().ok());
            of_rows(
                batches.map(|batches| batches.iter().map(|batch| batch.num_rows() as f64).sum::<f64>()).sum(),
            )
        } else {
            of_rows(if provider.is::<CteWorkTable>() { ROUND_ROWS } else { UNKNOWN_ROWS })
        }
    }

    fn origin(&self, expr: &Expr) -> Option<Origin> {
        match expr {
            Expr::Column(column) => self.columns.get(column).copied(),
            Expr::Alias(alias) => self.origin(&alias.expr),
            Expr::Cast(cast) => self.origin(&cast.expr),
            _ => None,
        }
    }

    /// The share of rows for which the condition holds. Bounds on one column count together.
    fn selectivity(&self, condition: &Expr) -> f64 {
        let mut spans: HashMap<&Expr, (f64, f64)> = HashMap::new();
        let mut share = 1.0;
        for term in split_conjunction(condition) {
            match self.bound(term) {
                Some((value, (from, to))) => {
                    let span = spans.entry(value).or_insert((0.0, 1.0));
                    *span = (span.0.max(from), span.1.min(to));
                }
                None => share *= self.term_selectivity(term),
            }
        }
        spans.values().map(|(from, to)| (to - from).max(1e-4)).product::<f64>() * share
    }

    /// The part of a value's range, from 0 to 1, that a comparison with a constant leaves.
    fn bound<'e>(&self, term: &'e Expr) -> Option<(&'e Expr, (f64, f64))> {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = term else { return None };
        let ((min, max), limit) = (self.origin(left)?.range?, number(right.as_literal()?)?);
        let position = |limit: f64| ((limit - min) / (max - min + 1.0)).clamp(0.0, 1.0);
        Some((
            left,
            match op {
                Operator::Lt => (0.0, position(limit)),
                Operator::LtEq => (0.0, position(limit + 1.0)),
                Operator::Gt => (position(limit + 1.0), 1.0),
                Operator::GtEq => (position(limit), 1.0),
                _ => return None,
            },
        ))
    }

    fn term_selectivity(&self, term: &Expr) -> f64 {
        let one_value = |value| {
            let origin = self.origin(value).filter(|origin| origin.range.is_some());
            1.0 / origin.map_or(UNKNOWN_VALUES, Origin::values)
        };
        let of_all = |share: f64, negated| if negated { 1.0 - share.min(0.9) } else { share.min(1.0) };
        match term {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
                of_all(self.selectivity(left) + self.selectivity(right), false)
            }
            Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::Eq | Operator::NotEq), .. }) => {
                of_all(one_value(left), *op == Operator::NotEq)
            }
            Expr::InList(list) => of_all(one_value(&list.expr) * list.list.len() as f64, list.negated),
            Expr::Like(like) => of_all(1.0 / UNKNOWN_VALUES, like.negated),
            Expr::Not(inner) => of_all(self.selectivity(inner), true),
            Expr::IsNotNull(_) => 1.0,
            _ => UNKNOWN_SELECTIVITY,
        }
    }

    /// The rows of an inner join, on the assumption that the keys of the smaller table are unique in it.
    pub fn matches<'e>(
        &self,
        other: &Self,
        keys: impl Iterator<Item = (&'e Expr, &'e Expr)>,
        other_conditions: usize,
    ) -> f64 {
        let (mut product, mut largest, mut smaller_table) = (1.0, 1.0_f64, 1.0_f64);
        for (a, b) in keys {
            let side = |side: &Self, key| {
                (side.origin(key).unwrap_or(Origin { table_rows: side.rows, range: None }), side.rows)
            };
            let (a, b) = (side(self, a), side(other, b));
            let ((key, key_rows), (foreign, _)) =
                if a.0.table_rows <= b.0.table_rows { (a, b) } else { (b, a) };
            let values = key.values().min(foreign.values().max(key_rows));
            product *= values;
            largest = largest.max(values);
            smaller_table = smaller_table.max(key.table_rows);
        }
        let combinations = f64::min(product, smaller_table).max(largest);
        (self.rows * other.rows / combinations * UNKNOWN_SELECTIVITY.powi(other_conditions.min(3) as i32))
            .clamp(1.0, 1e30)
    }

    pub fn joined(mut self, other: Self, rows: f64) -> Self {
        self.columns.extend(other.columns);
        Self { rows, ..self }
    }
}

fn number(value: &ScalarValue) -> Option<f64> {
    match *value {
        ScalarValue::Int64(value) | ScalarValue::TimestampMicrosecond(value, _) => {
            value.map(|value| value as f64)
        }
        ScalarValue::Date32(value) => value.map(f64::from),
        ScalarValue::Decimal128(value, ..) => value.map(|value| value as f64),
        _ => None,
    }
}
