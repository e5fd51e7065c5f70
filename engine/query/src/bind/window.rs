//! Window functions, and the OVER clause.

use std::collections::HashMap;

use datafusion::logical_expr::Operator;
use moulin_sql::ast::{self, Expr, WindowFrameBound, WindowFrameUnits};
use moulin_sql::{NTH_FROM_LAST, fold};
use moulin_types::{Error, ErrorCode, Result, SqlType, Value};

use super::call::{NULL_TREATMENT, arguments_and_null_treatment, plain_arguments};
use super::query::sort_key;
use super::{Binder, Scope, brief, refuse};
use crate::tree::{
    Arithmetic, Bound, ColumnId, Frame, Op, Over, Positional, Relation, Scalar, WindowFunction,
};

/// The functions that exist only over a window, with the least and the most arguments of each.
const WINDOW_FUNCTIONS: [(&str, usize, usize); 18] = [
    ("CONDITIONAL_CHANGE_EVENT", 1, 1),
    ("CONDITIONAL_TRUE_EVENT", 1, 1),
    ("CUME_DIST", 0, 0),
    ("DENSE_RANK", 0, 0),
    ("FIRST_VALUE", 1, 1),
    ("INTERPOLATE_BFILL", 1, 1),
    ("INTERPOLATE_FFILL", 1, 1),
    ("INTERPOLATE_LINEAR", 1, 1),
    ("LAG", 1, 3),
    ("LAST_VALUE", 1, 1),
    ("LEAD", 1, 3),
    ("NTH_VALUE", 2, 2),
    (NTH_FROM_LAST, 2, 2),
    ("NTILE", 1, 1),
    ("PERCENT_RANK", 0, 0),
    ("RANK", 0, 0),
    ("RATIO_TO_REPORT", 1, 1),
    ("ROW_NUMBER", 0, 0),
];

pub(super) fn is_window_function(name: &str) -> bool {
    WINDOW_FUNCTIONS.iter().any(|(known, ..)| *known == name)
}

impl Binder<'_> {
    pub(super) fn window_call(&mut self, name: &str, call: &ast::Function, scope: &Scope) -> Result<Scalar> {
        let spec = match (&call.over, &scope.implied_window) {
            (Some(ast::WindowType::WindowSpec(spec)), _) => scope.complete_window(spec.clone())?,
            (Some(ast::WindowType::NamedWindow(name)), _) => scope.named_window(name)?.clone(),
            (None, Some(spec)) if matches!(name, "LAG" | "LEAD") => spec.clone(),
            (None, _) => {
                return Err(Error::invalid(format!(
                    "Missing window specification for function [{}].",
                    brief(call)
                )));
            }
        };
        let over = self.over(&spec, scope)?;
        let value = match WINDOW_FUNCTIONS.iter().find(|(known, ..)| *known == name) {
            Some(&(_, least, most)) => {
                let (exprs, ignore_nulls) = arguments(name, call, least..=most)?;
                if spec.order_by.is_empty() && name != "RATIO_TO_REPORT" {
                    return Err(Error::invalid(format!(
                        "Window function type [{name}] requires ORDER BY in window specification."
                    )));
                }
                if spec.window_frame.is_some() && name.starts_with("INTERPOLATE_") {
                    return Err(Error::invalid(format!(
                        "Sliding window frame unsupported for function {name}"
                    )));
                }
                let implied;
                let scope = if name == "CONDITIONAL_TRUE_EVENT" {
                    implied = Scope { implied_window: Some(spec.clone()), ..scope.clone() };
                    &implied
                } else {
                    scope
                };
                let args = self.exprs(exprs, scope)?;
                if name != "CONDITIONAL_TRUE_EVENT" && args.iter().any(Scalar::has_window) {
                    return Err(nested(call));
                }
                let over =
                    if spec.window_frame.is_some() { over } else { Over { frame: Frame::WHOLE, ..over } };
                self.window_function(name, args, ignore_nulls, over)?
            }
            None => {
                let is_by_range = [over.frame.start, over.frame.end]
                    .iter()
                    .any(|bound| matches!(bound, Bound::Peers | Bound::Value));
                let value = self.plain_function(name.to_owned(), call, scope, !is_by_range)?;
                if !crate::functions::is_aggregate(name) {
                    return Err(Error::invalid(format!(
                        "Invalid function type [{name}] for window function."
                    )));
                } else if value.has_window() {
                    return Err(nested(call));
                }
                over_window(value, &over)?
            }
        };
        self.count_copy(value.size())?;
        Ok(value)
    }

    fn window_function(
        &mut self,
        name: &str,
        mut args: Vec<Scalar>,
        ignore_nulls: bool,
        over: Over,
    ) -> Result<Scalar> {
        let positional =
            |function, args, sql_type| over.call(WindowFunction::Positional(function), args, sql_type);
        let nth = |value: Scalar, index, from_last| {
            let sql_type = value.sql_type;
            positional(
                Positional::Nth { index, from_last },
                vec![value; 1 + usize::from(ignore_nulls)],
                sql_type,
            )
        };
        Ok(match name {
            "ROW_NUMBER" => over.number(Positional::RowNumber),
            "RANK" => over.number(Positional::Rank),
            "DENSE_RANK" => over.number(Positional::DenseRank),
            "PERCENT_RANK" => positional(Positional::PercentRank, args, SqlType::Float),
            "CUME_DIST" => positional(Positional::CumeDist, args, SqlType::Float),
            "NTILE" => over.number(Positional::Ntile(self.positive(name, args.remove(0))?)),
            "FIRST_VALUE" => nth(args.remove(0), 0, false),
            "LAST_VALUE" => nth(args.remove(0), 0, true),
            "NTH_VALUE" | NTH_FROM_LAST => {
                let position = self.positive(name, args.remove(1))?;
                nth(args.remove(0), position - 1, name == NTH_FROM_LAST)
            }
            "LAG" | "LEAD" => {
                let offset = if args.len() > 1 { args.remove(1) } else { Scalar::integer(1) };
                let offset = self.typer.cast(offset, SqlType::INTEGER)?;
                args.resize(2, Scalar::null(SqlType::Null));
                let mut args = self.typer.unify(args)?;
                let sql_type = args[0].sql_type;
                args.push(if name == "LAG" { self.typer.negate(offset)? } else { offset });
                positional(Positional::Lead { ignore_nulls }, args, sql_type)
            }
            _ if name.starts_with("INTERPOLATE_") => self.interpolate(name, args.remove(0), &over)?,
            "RATIO_TO_REPORT" => {
                let whole = Over::new(over.partition, Vec::new(), Frame::WHOLE);
                let total = over_window(self.call("SUM", args.clone())?, &whole)?;
                let total = self.call("NULLIF", vec![total, Scalar::integer(0)])?;
                self.typer.arithmetic(args.remove(0), Arithmetic::Divide, total)?
            }
            _ => {
                let over = Over::new(over.partition, over.order, Frame::SO_FAR);
                let value = args.remove(0);
                let is_event = if name == "CONDITIONAL_TRUE_EVENT" {
                    self.typer.condition(value)?
                } else {
                    let args = vec![value.clone(), Scalar::integer(1)];
                    let before = self.window_function("LAG", args, false, over.clone())?;
                    self.typer.compare(value, Operator::NotEq, before)?
                };
                let event = Scalar::choose(is_event, Scalar::boolean(true), Scalar::null(SqlType::Boolean));
                over_window(Scalar::count(vec![event], false), &over)?
            }
        })
    }

    fn positive(&self, function: &str, value: Scalar) -> Result<usize> {
        match super::evaluate(&self.typer.cast(value, SqlType::INTEGER)?, format!("the count of {function}"))?
            .value
        {
            Value::Number(count @ 1..) => Ok(usize::try_from(count).unwrap_or(usize::MAX)),
            _ => Err(Error::invalid(format!("{function} needs a count of at least 1"))),
        }
    }

    pub(super) fn over(&mut self, spec: &ast::WindowSpec, scope: &Scope) -> Result<Over> {
        let ast::WindowSpec { window_name: _, partition_by, order_by, window_frame } = spec;
        let mut order = Vec::new();
        for ast::OrderByExpr { expr, options, with_fill } in order_by {
            refuse([(with_fill.is_some(), "WITH FILL")])?;
            order.push(sort_key(self.expr(expr, scope)?, options, self.context));
        }
        let mut over = Over::new(self.exprs(partition_by, scope)?, order, Frame::WHOLE);
        if over.partition.iter().chain(over.order.iter().map(|key| &key.value)).any(Scalar::has_window) {
            return Err(nested(spec));
        }
        let Some(frame @ ast::WindowFrame { units, start_bound, end_bound }) = window_frame else {
            over.frame.end = if order_by.is_empty() { Bound::Unbounded } else { Bound::Peers };
            return Ok(over);
        };
        refuse([(*units == WindowFrameUnits::Groups, "GROUPS")])?;
        let end_bound = end_bound.as_ref().unwrap_or(&WindowFrameBound::CurrentRow);
        let (start, from) = self.bound(start_bound, *units, order_by, &mut over, scope)?;
        let (end, to) = self.bound(end_bound, *units, order_by, &mut over, scope)?;
        over.frame = Frame { start, end };
        if from > to || from == f64::INFINITY || to == f64::NEG_INFINITY {
            let message =
                format!("Invalid window frame: {} BETWEEN {start_bound} AND {end_bound}", frame.units);
            return Err(Error::invalid(message));
        } else if order_by.is_empty() && over.frame != Frame::WHOLE {
            return Err(Error::invalid("Window frame requires an ORDER BY clause."));
        }
        Ok(over)
    }

    /// A bound, and roughly how far after the current row it lies.
    fn bound(
        &mut self,
        bound: &WindowFrameBound,
        units: WindowFrameUnits,
        order_by: &[ast::OrderByExpr],
        over: &mut Over,
        scope: &Scope,
    ) -> Result<(Bound, f64)> {
        let by_rows = units == WindowFrameUnits::Rows;
        let (offset, sign) = match bound {
            WindowFrameBound::CurrentRow => {
                return Ok((if by_rows { Bound::Rows(0) } else { Bound::Peers }, 0.0));
            }
            WindowFrameBound::Preceding(offset) => (offset, -1),
            WindowFrameBound::Following(offset) => (offset, 1),
        };
        let Some(offset) = offset else { return Ok((Bound::Unbounded, f64::INFINITY * sign as f64)) };
        let invalid = || Error::invalid(format!("Invalid window frame offset [{}]", brief(offset)));
        if by_rows {
            let rows = sign * self.row_count(offset)?.ok_or_else(invalid)?;
            return Ok((Bound::Rows(rows), rows as f64));
        }
        let ([key], [ast::OrderByExpr { expr, .. }]) = (&over.order[..], order_by) else {
            return Err(Error::invalid(
                "A RANGE frame with an offset needs exactly one ORDER BY expression.",
            ));
        };
        let distance = match (offset.as_ref(), key.value.sql_type) {
            (Expr::Interval(interval), SqlType::Date | SqlType::Timestamp { .. })
                if !interval.to_string().contains('-') =>
            {
                f64::MIN_POSITIVE
            }
            (_, SqlType::Number { .. } | SqlType::Float | SqlType::Date) => {
                let distance = self.expr(offset, scope)?;
                match super::evaluate(&self.typer.cast(distance, SqlType::Float)?, offset)?.value {
                    Value::Float(distance @ 0.0..) => distance,
                    _ => return Err(invalid()),
                }
            }
            _ => return Err(invalid()),
        };
        let op =
            if (sign > 0) == key.ascending { ast::BinaryOperator::Plus } else { ast::BinaryOperator::Minus };
        let edge =
            self.expr(&Expr::BinaryOp { left: Box::new(expr.clone()), op, right: offset.clone() }, scope)?;
        let pair = self.typer.comparable(vec![key.value.clone(), edge])?;
        over.bounds.extend(pair);
        Ok((Bound::Value, distance * sign as f64))
    }

    /// Computes the window functions in `values`, which then read columns instead.
    pub(super) fn compute_windows<'v>(
        &mut self,
        mut rows: Relation,
        values: impl Iterator<Item = &'v mut Scalar>,
    ) -> Result<Relation> {
        let mut values: Vec<_> = values.collect();
        while values.iter().any(|value| value.has_window()) {
            let mut calls = Vec::new();
            for value in &mut values {
                **value = self.extract_windows(value.clone(), &mut calls)?;
            }
            rows = self.join_subqueries(rows, calls.iter_mut().map(|(_, call)| call))?;
            while let Some((_, first)) = calls.first().cloned() {
                let columns = calls.extract_if(.., |(_, call)| sorts_alike(call, &first)).collect();
                self.count_step()?;
                rows = Relation::Window { input: Box::new(rows), columns };
            }
        }
        Ok(rows)
    }

    /// Moves the innermost calls to `calls`.
    fn extract_windows(&mut self, value: Scalar, calls: &mut Vec<(ColumnId, Scalar)>) -> Result<Scalar> {
        if !matches!(value.op, Op::Window(_)) || value.args.iter().any(Scalar::has_window) {
            return value.map_args(|arg| self.extract_windows(arg, calls));
        }
        if let Some((id, _)) = calls.iter().find(|(_, known)| *known == value) {
            return Ok(value.read_from(*id));
        }
        let id = self.new_column();
        let read = value.read_from(id);
        calls.push((id, value));
        Ok(read)
    }
}

fn sorts_alike(a: &Scalar, b: &Scalar) -> bool {
    let (Op::Window(first), Op::Window(second)) = (&a.op, &b.op) else { return false };
    let keys = first.key_count();
    (first.partition_keys, &first.order) == (second.partition_keys, &second.order)
        && a.args[..keys] == b.args[..keys]
}

/// Turns the outermost aggregates into window functions. Any within them belong to GROUP BY.
fn over_window(value: Scalar, over: &Over) -> Result<Scalar> {
    match value.op {
        op @ Op::Aggregate { .. } => Ok(over.call(WindowFunction::Aggregate(op), value.args, value.sql_type)),
        _ => value.map_args(|arg| over_window(arg, over)),
    }
}

fn nested(syntax: impl std::fmt::Display) -> Error {
    Error::invalid(format!("Window functions cannot be nested: [{}]", brief(syntax)))
}

/// The arguments of a function that is no aggregate, and whether it is to ignore NULLs.
fn arguments<'a>(
    name: &str,
    call: &'a ast::Function,
    arity: std::ops::RangeInclusive<usize>,
) -> Result<(Vec<&'a Expr>, bool)> {
    let (args, distinct, treatment) = arguments_and_null_treatment(call)?;
    let picks_a_value = name.contains("_VALUE") || matches!(name, "LAG" | "LEAD");
    refuse([
        (
            matches!(call.args, ast::FunctionArguments::Subquery(_)),
            "a query without parentheses of its own here",
        ),
        (treatment.is_some() && !picks_a_value, NULL_TREATMENT),
    ])?;
    let args = plain_arguments(call, args, distinct)?;
    if !arity.contains(&args.len()) {
        let (problem, expected) = if args.len() < *arity.start() {
            ("not enough", arity.start())
        } else {
            ("too many", arity.end())
        };
        let message =
            format!("{problem} arguments for function [{name}], expected {expected}, got {}", args.len());
        return Err(Error::compilation(ErrorCode::ArgumentCount, message));
    }
    Ok((args, treatment == Some(ast::NullTreatment::IgnoreNulls)))
}

pub(super) type NamedWindows = HashMap<String, ast::WindowSpec>;

impl Scope<'_> {
    /// Takes in the WINDOW clause.
    pub(super) fn define_windows(&mut self, definitions: &[ast::NamedWindowDefinition]) -> Result<()> {
        for ast::NamedWindowDefinition(name, definition) in definitions {
            let spec = match definition {
                ast::NamedWindowExpr::NamedWindow(other) => self.named_window(other)?.clone(),
                ast::NamedWindowExpr::WindowSpec(spec) => self.complete_window(spec.clone())?,
            };
            if self.windows.insert(fold(name), spec).is_some() {
                return Err(Error::invalid(format!("duplicate alias '{}'", fold(name))));
            }
        }
        Ok(())
    }

    fn named_window(&self, name: &ast::Ident) -> Result<&ast::WindowSpec> {
        self.windows.get(&fold(name)).ok_or_else(|| super::scope::invalid_identifier(&[fold(name)]))
    }

    /// Adds what the window takes from the one that it names.
    fn complete_window(&self, mut spec: ast::WindowSpec) -> Result<ast::WindowSpec> {
        let Some(name) = spec.window_name.take() else { return Ok(spec) };
        let base = self.named_window(&name)?;
        let reorders = !spec.order_by.is_empty() && !base.order_by.is_empty();
        if reorders || !spec.partition_by.is_empty() || base.window_frame.is_some() {
            return Err(Error::invalid(format!(
                "Window {name} can only be given an ORDER BY or a frame that it lacks"
            )));
        }
        spec.partition_by.clone_from(&base.partition_by);
        spec.order_by.extend(base.order_by.iter().cloned());
        Ok(spec)
    }
}
