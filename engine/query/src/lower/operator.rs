//! Lowers the relations that run on operators of our own, and recursion.

use std::rc::Rc;
use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef, Schema};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, RecursiveQuery, ident};
use moulin_types::{Error, Form, Result, SqlType};

use super::aggregate::Aggregator;
use super::key;
use super::relation::{Lowering, Node, ROWS_MAX, sorted};
use super::scalar::{lower, lower_all};
use super::value::{Lowered, Range, arrow_type, conversion_to};
use crate::error::from_datafusion;
use crate::operator::{
    Algorithm, Chance, Computation, Flattener, Operator, RowCounter, Shared, WindowCall, Windows,
};
use crate::tree::{ColumnId, Flatten, FlattenColumn, Op, Positional, Relation, Scalar, WindowFunction};

impl Lowering<'_> {
    /// Runs an algorithm on `args`. The node's columns stay, and `added` follow them in the plan.
    pub(super) fn operator(
        &self,
        input: Node,
        algorithm: impl Algorithm,
        args: Vec<Expr>,
        added: Vec<FieldRef>,
    ) -> Result<Node> {
        let mut outputs = self.outputs();
        let kept = sorted(input.columns).into_iter().filter(|(id, _)| self.read.contains(id));
        let columns =
            kept.map(|(id, value)| (id, value.with_expr(ident(outputs.name_of(value.expr.clone())))));
        let columns = columns.collect();
        let args = args.into_iter().map(|arg| outputs.name_of(arg)).collect();
        let plan = Operator::plan(algorithm, outputs.project(input.plan)?, args, added);
        Ok(Node { plan: plan.map_err(from_datafusion)?, columns, rows: input.rows })
    }

    /// A column for an operator to add, and its value.
    fn added(&self, sql_type: SqlType, form: Form) -> (FieldRef, Lowered) {
        let name = self.fresh_name();
        (
            Arc::new(Field::new(&name, arrow_type(sql_type, form), true)),
            Lowered::new(ident(name), sql_type, form),
        )
    }

    fn row_number(&self, sql_type: SqlType, rows: i128) -> (FieldRef, Lowered) {
        let (field, value) = self.added(sql_type, Form::Narrow);
        (field, Lowered { range: Range { min: 0, max: rows }, ..value })
    }

    pub(super) fn number(&self, input: Node, column: ColumnId, seed: Option<u64>) -> Result<Node> {
        let (field, value) = self.added(SqlType::INTEGER, Form::Narrow);
        let mut node = match seed {
            Some(seed) => self.operator(input, Chance { seed }, Vec::new(), vec![field])?,
            None => self.operator(input, RowCounter(Vec::new()), Vec::new(), vec![field])?,
        };
        node.columns.insert(column, value);
        Ok(node)
    }

    pub(super) fn shared(&self, relation: &Rc<Relation>) -> Result<Node> {
        let known = self.shared.borrow().get(&Rc::as_ptr(relation)).cloned();
        let node = match known {
            Some(node) => node,
            None if relation.reads_previous_round() => {
                return Err(Error::unsupported("this correlated subquery in a recursive CTE"));
            }
            None => self.operator(self.relation(relation)?, Shared::default(), Vec::new(), Vec::new())?,
        };
        self.shared.borrow_mut().insert(Rc::as_ptr(relation), node.clone());
        self.node(node.plan, sorted(node.columns), node.rows)
    }

    pub(super) fn flatten(
        &self,
        input: Node,
        value: &Scalar,
        options: &Flatten,
        ids: &[ColumnId],
    ) -> Result<Node> {
        let input = self.with_draws(input, [value])?;
        let value = lower(value, &input.columns)?.expr;
        let (mut wanted, mut fields, mut columns) = (Vec::new(), Vec::new(), Vec::new());
        for (id, (column, _, sql_type)) in
            ids.iter().zip(FlattenColumn::ALL).filter(|(id, _)| self.read.contains(id))
        {
            let (field, value) =
                self.row_number(sql_type, if column == FlattenColumn::Seq { input.rows } else { 1 << 32 });
            wanted.push(column);
            fields.push(field);
            columns.push((*id, value));
        }
        let mut node = self.operator(input, Flattener::new(options.clone(), wanted), vec![value], fields)?;
        node.columns.extend(columns);
        Ok(Node { rows: (node.rows << 32).min(ROWS_MAX), ..node })
    }

    /// The calls have the same partitions and order.
    pub(super) fn window(&self, input: Node, calls: &[(ColumnId, Scalar)]) -> Result<Node> {
        let input = self.with_draws(input, calls.iter().map(|(_, call)| call))?;
        let not_a_window = || Error::internal("a window holds a scalar function");
        let Some((_, first @ Scalar { op: Op::Window(shape), .. })) = calls.first() else {
            return Err(not_a_window());
        };
        let keys = lower_all(&first.args[..shape.key_count()], &input.columns)?;
        let mut args: Vec<_> = keys.into_iter().map(key::of).collect();
        let (mut computed, mut fields, mut columns) = (Vec::new(), Vec::new(), Vec::new());
        for (id, call) in calls {
            let Op::Window(window) = &call.op else { return Err(not_a_window()) };
            let mut values = lower_all(&call.args[window.key_count()..], &input.columns)?;
            let bounds: Vec<_> = values.drain(..2 * window.frame.value_bounds()).collect();
            let bounds: Vec<_> = bounds.chunks(2).flat_map(|pair| key::comparable(pair.to_vec())).collect();
            let mut add = |computation, own: Vec<Expr>, field| {
                let first = args.len();
                args.extend(bounds.iter().cloned().chain(own));
                computed.push(WindowCall {
                    computation,
                    frame: window.frame,
                    args: (first..args.len()).collect(),
                });
                fields.push(field);
            };
            let value = match &window.function {
                WindowFunction::Positional(function) => {
                    if let Positional::Lead { .. } = function {
                        let offset = values.split_off(2).into_iter().map(Lowered::widen);
                        values = Lowered::align(values).into_iter().chain(offset).collect();
                    }
                    let (field, value) = match values.first() {
                        None => self.row_number(call.sql_type, input.rows),
                        Some(picked) => {
                            let (field, value) = self.added(picked.sql_type, picked.form);
                            (field, picked.with_expr(value.expr))
                        }
                    };
                    add(
                        Computation::Positional(*function),
                        values.into_iter().map(|value| value.expr).collect(),
                        field,
                    );
                    value
                }
                WindowFunction::Kernel(kernel) => {
                    let (field, value) = self.added(call.sql_type, call.sql_type.safe_form());
                    add(
                        Computation::Kernel(kernel.clone()),
                        values.into_iter().map(|value| value.expr).collect(),
                        field,
                    );
                    value
                }
                WindowFunction::Aggregate(op) => {
                    let mut aggregator = Aggregator { calls: self.outputs(), rows: input.rows };
                    let value = aggregator.call_of(op, values, call.sql_type)?;
                    for expr in aggregator.calls.exprs {
                        let (_, field) = expr.to_field(input.plan.schema()).map_err(from_datafusion)?;
                        let field = Arc::new(Field::new(field.name(), field.data_type().clone(), true));
                        let Expr::AggregateFunction(call) = expr.unalias() else {
                            return Err(not_a_window());
                        };
                        if !call.params.order_by.is_empty() {
                            return Err(Error::unsupported("this ordered aggregate as a window function"));
                        }
                        let computation =
                            Computation::Aggregate { function: call.func, distinct: call.params.distinct };
                        add(computation, call.params.args, field);
                    }
                    value
                }
            };
            columns.push((*id, value));
        }
        let order = shape.order.clone();
        let mut node = match computed[..] {
            // This alone needs no partition in memory.
            [WindowCall { computation: Computation::Positional(Positional::RowNumber), .. }]
                if shape.partition_keys == 0 =>
            {
                self.operator(input, RowCounter(order), args, fields)?
            }
            _ => self.operator(
                input,
                Windows { partition_keys: shape.partition_keys, order, calls: computed },
                args,
                fields,
            )?,
        };
        node.columns.extend(columns);
        self.node(node.plan, sorted(node.columns), node.rows)
    }

    /// No statistics bound what later rounds give, so every column has the form that holds its whole type.
    pub(super) fn recursive(&self, arms: &[(Relation, Vec<Scalar>); 2], ids: &[ColumnId]) -> Result<Node> {
        let name = self.fresh_name();
        let (fields, values): (Vec<_>, Vec<_>) =
            arms[0].1.iter().map(|value| self.added(value.sql_type, value.sql_type.safe_form())).unzip();
        let arm = |(relation, outputs): &(Relation, Vec<Scalar>)| {
            let input = self.relation(relation)?;
            let mut projected = self.outputs();
            for (output, field) in lower_all(outputs, &input.columns)?.into_iter().zip(&fields) {
                projected.exprs.push(in_safe_form(output).alias(field.name()));
            }
            projected.project(input.plan).map(Arc::new)
        };
        let anchor = arm(&arms[0])?;
        let outer = self.round.replace(Some((name.clone(), Arc::new(Schema::new(fields.clone())))));
        let step = arm(&arms[1]);
        self.round.replace(outer);
        let plan = RecursiveQuery::try_new(name, anchor, step?, false).map_err(from_datafusion)?;
        self.node(LogicalPlan::RecursiveQuery(plan), ids.iter().copied().zip(values), ROWS_MAX)
    }

    pub(super) fn previous_round(&self, columns: &[(ColumnId, SqlType)]) -> Result<Node> {
        let round = self.round.borrow().clone();
        let (name, schema) =
            round.ok_or_else(|| Error::internal("a recursive CTE is read outside itself"))?;
        let (plan, exprs) = self.scan_as(name.clone(), CteWorkTable::new(&name, schema))?;
        let column = |(&(id, sql_type), expr): (&(_, SqlType), _)| {
            (id, Lowered::new(expr, sql_type, sql_type.safe_form()))
        };
        self.node(plan, columns.iter().zip(exprs).map(column), ROWS_MAX)
    }
}

/// Passing through a kernel also makes the column nullable, as the rounds need.
fn in_safe_form(value: Lowered) -> Expr {
    conversion_to(value.sql_type, value.sql_type.safe_form()).call(vec![value.expr])
}
