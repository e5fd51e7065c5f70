//! Lowers expressions.

use std::collections::HashMap;
use std::hash::Hash;
use std::mem::discriminant;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Case, Expr, Like, Operator, ScalarUDF, Volatility, binary_expr};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use jiff::tz::TimeZone;
use moulin_kernels::ResultForm;
use moulin_types::cast::{CastMode, cast_array};
use moulin_types::form::to_form;
use moulin_types::{Error, Form, Result, Rows, SqlType, TextFormats, TimestampKind, Value};
use xxhash_rust::xxh3::Xxh3Default;

use super::daily::{Daily, Days};
use super::step::Step;
use super::value::{Lowered, arrow_type};
use super::{key, like, number, udf};
use crate::error::from_datafusion;
use crate::tree::{ColumnId, Forms, Kernel, Op, Scalar};

/// The columns that an expression can read.
pub(crate) type Columns = HashMap<ColumnId, Lowered>;

/// Evaluates a scalar that reads no column.
pub(crate) fn constant(scalar: &Scalar) -> Result<Value> {
    match scalar.as_literal() {
        Some(value) => Ok(value.clone()),
        None => evaluate(&lower(scalar, &Columns::new())?),
    }
}

/// Prepares a scalar to be evaluated on batches of `schema`.
pub(crate) fn compile(
    scalar: &Scalar,
    columns: &Columns,
    schema: &DFSchema,
) -> Result<Arc<dyn PhysicalExpr>> {
    physical(&lower(scalar, columns)?.expr, schema)
}

pub(super) fn physical(expr: &Expr, schema: &DFSchema) -> Result<Arc<dyn PhysicalExpr>> {
    create_physical_expr(expr, schema, &ExecutionProps::new(), &PhysicalPlanningContext::default())
        .map_err(from_datafusion)
}

fn evaluate(value: &Lowered) -> Result<Value> {
    let one_row = Rows::batch_of([], Vec::new(), 1)?;
    let result = physical(&value.expr, &DFSchema::empty())?.evaluate(&one_row);
    let array = result.and_then(|result| result.into_array(1)).map_err(from_datafusion)?;
    Ok(Value::at(value.sql_type, &array, 0))
}

pub(super) fn lower_all<'a>(
    scalars: impl IntoIterator<Item = &'a Scalar>,
    columns: &Columns,
) -> Result<Vec<Lowered>> {
    scalars.into_iter().map(|scalar| lower(scalar, columns)).collect()
}

pub(super) fn lower(scalar: &Scalar, columns: &Columns) -> Result<Lowered> {
    Ok(Lowered { collation: scalar.collation.clone(), ..lower_uncollated(scalar, columns)? })
}

fn lower_uncollated(scalar: &Scalar, columns: &Columns) -> Result<Lowered> {
    match &scalar.op {
        Op::Literal(value) => Lowered::literal(value, scalar.sql_type),
        Op::Column(id) => columns.get(id).cloned().ok_or_else(|| Error::internal("a column is out of scope")),
        Op::Member(id) => columns.get(id).cloned().map_or_else(|| lower(&scalar.args[0], columns), Ok),
        Op::NextValue(draw) => Ok(columns
            .get(&draw.occurrence)
            .cloned()
            .unwrap_or_else(|| Lowered::new(udf::next_value(draw), scalar.sql_type, Form::Narrow))),
        op => {
            let args = lower_all(&scalar.args, columns)?;
            let is_constant = args.iter().all(|arg| matches!(arg.expr, Expr::Literal(..)))
                && !matches!(op, Op::Kernel(Kernel { forms: Forms::Volatile, .. }));
            let lowered = apply(op, args, scalar.sql_type)?;
            // A literal has an exact range and the narrowest form. A constant that fails is left in
            // place, since no row may ever reach it.
            match is_constant.then(|| evaluate(&lowered)) {
                Some(Ok(value)) => Lowered::literal(&value, scalar.sql_type),
                _ => Ok(lowered),
            }
        }
    }
}

fn exactly<T, const N: usize>(args: Vec<T>) -> Result<[T; N]> {
    args.try_into().map_err(|_| Error::internal("an operator has the wrong number of operands"))
}

fn exprs(values: Vec<Lowered>) -> Vec<Expr> {
    values.into_iter().map(|value| value.expr).collect()
}

fn apply(op: &Op, args: Vec<Lowered>, sql_type: SqlType) -> Result<Lowered> {
    let predicate = match op {
        Op::Cast(mode, formats) => {
            let [value] = exactly(args)?;
            return cast(value, sql_type, *mode, formats);
        }
        Op::Arithmetic(operation) => {
            let [left, right] = exactly(args)?;
            return Ok(number::arithmetic(left, *operation, right, sql_type));
        }
        Op::Case => return Ok(case(args)),
        Op::Concealed => {
            let [value] = exactly(args)?;
            return Ok(Lowered { expr: super::conceal::errors_of(value.expr)?, ..value });
        }
        Op::Kernel(kernel) => return Ok(call(kernel, args, sql_type)),
        Op::Compare(operator) => {
            // DataFusion's comparisons already take -0.0 for 0.0, and a plain one lets the scan prune.
            let is_plain = args[0].sql_type == SqlType::Float
                && args.iter().any(|arg| matches!(arg.expr, Expr::Literal(..)))
                && !matches!(operator, Operator::Eq | Operator::NotEq);
            let [left, right] = exactly(if is_plain { exprs(args) } else { key::comparable(args) })?;
            binary_expr(left, *operator, right)
        }
        Op::InList => {
            let mut list = key::comparable(args);
            list.remove(0).in_list(list, false)
        }
        Op::And => connect(exprs(args), Operator::And),
        Op::Or => connect(exprs(args), Operator::Or),
        Op::Not => exactly(exprs(args)).map(|[value]| Expr::Not(Box::new(value)))?,
        Op::IsNull => exactly(exprs(args)).map(|[value]| value.is_null())?,
        Op::Like { ignore_case } => {
            let [text, pattern] = exactly(exprs(args))?;
            like::words_in_order(&text, &pattern).filter(|_| !ignore_case).unwrap_or_else(|| {
                Expr::Like(Like::new(false, Box::new(text), Box::new(pattern), None, *ignore_case))
            })
        }
        Op::Column(_)
        | Op::Member(_)
        | Op::Literal(_)
        | Op::NextValue(_)
        | Op::Aggregate { .. }
        | Op::Window(_)
        | Op::Grouping
        | Op::Subquery(_) => {
            return Err(Error::internal("an aggregate or subquery was left in an expression"));
        }
    };
    Ok(Lowered::new(predicate, sql_type, Form::Narrow))
}

/// Joins one or more conditions in a balanced tree, so that a long list is not a deep one.
pub(super) fn connect(mut conditions: Vec<Expr>, operator: Operator) -> Expr {
    if conditions.len() == 1 {
        return conditions.remove(0);
    }
    let second_half = conditions.split_off(conditions.len() / 2);
    binary_expr(connect(conditions, operator), operator, connect(second_half, operator))
}

fn case(args: Vec<Lowered>) -> Lowered {
    let (mut conditions, mut results) = (Vec::new(), Vec::new());
    let mut args = args.into_iter();
    while let Some(first) = args.next() {
        match args.next() {
            Some(result) => {
                conditions.push(Box::new(first.expr));
                results.push(result);
            }
            None => results.push(first),
        }
    }
    let mut results = Lowered::align(results);
    let otherwise = results.pop().expect("a CASE ends with its ELSE");
    // DataFusion would turn a CASE of booleans into ANDs and ORs, which evaluate branches that are not taken.
    let is_boolean = otherwise.sql_type == SqlType::Boolean;
    let disguised = |expr, to| if is_boolean { datafusion::logical_expr::cast(expr, to) } else { expr };
    let branch = |expr| Box::new(disguised(expr, DataType::Int8));
    let branches = conditions.into_iter().zip(results.into_iter().map(|result| branch(result.expr)));
    let case = Case::new(None, branches.collect(), Some(branch(otherwise.expr)));
    let expr = disguised(Expr::Case(case), DataType::Boolean);
    Lowered { expr, ..otherwise }
}

fn call(kernel: &Kernel, args: Vec<Lowered>, sql_type: SqlType) -> Lowered {
    if kernel.forms == Forms::PassThrough {
        let first = args[0].clone();
        return first.with_expr(kernel_function(kernel, first.sql_type, first.form, None).call(exprs(args)));
    }
    let form = match kernel.forms {
        Forms::Either(ResultForm::Narrow) if sql_type.has_two_forms() => Form::Narrow,
        Forms::Either(ResultForm::OfArgument(index)) => args[index].form.min(sql_type.safe_form()),
        _ => sql_type.safe_form(),
    };
    let takes_narrow = matches!(kernel.forms, Forms::Either(_));
    // Only built-in functions take either form, and one of the user's must not see days that no row has.
    let days = Days::of(&args).filter(|_| takes_narrow);
    let args = args.into_iter().map(|arg| if takes_narrow { arg } else { arg.widen_for_kernel() }.expr);
    Lowered::new(kernel_function(kernel, sql_type, form, days).call(args.collect()), sql_type, form)
}

pub(super) fn kernel_function(
    kernel: &Kernel,
    sql_type: SqlType,
    form: Form,
    days: Option<Days>,
) -> ScalarUDF {
    let Kernel { label, forms, compute, recipe } = kernel.clone();
    let step = recipe.map(|recipe| Step::Kernel {
        label: label.clone(),
        recipe,
        sql_type,
        form,
        days: days.clone(),
    });
    let daily = days.map(Daily::over);
    let volatility = if forms == Forms::Volatile { Volatility::Volatile } else { Volatility::Immutable };
    udf::function_with(volatility, step, label, arrow_type(sql_type, form), move |args| match forms {
        Forms::PassThrough => compute(args),
        _ => Daily::apply(daily.as_ref(), args, &|args| to_form(sql_type, &compute(args)?, form)),
    })
}

fn cast(value: Lowered, to: SqlType, mode: CastMode, formats: &Arc<TextFormats>) -> Result<Lowered> {
    let from = value.sql_type;
    if from == SqlType::Null {
        return Lowered::literal(&Value::Null, to);
    }
    if keeps_bits(from, to, formats) {
        return Ok(Lowered { sql_type: to, ..value });
    }
    if let (SqlType::Number { .. }, SqlType::Number { .. }) = (from, to)
        && let Some(exact) = number::exact_cast(&value, to)
    {
        return Ok(exact);
    }
    let form = match (from, to) {
        (SqlType::Date | SqlType::Timestamp { .. }, SqlType::Timestamp { kind, .. })
            if kind != TimestampKind::Tz =>
        {
            value.form.min(to.safe_form())
        }
        _ => to.safe_form(),
    };
    let function =
        cast_function(from, (to, form), mode, Arc::clone(formats), Days::of(std::slice::from_ref(&value)));
    Ok(Lowered::new(function.call(vec![value.expr]), to, form))
}

pub(super) fn cast_function(
    from: SqlType,
    (to, form): (SqlType, Form),
    mode: CastMode,
    formats: Arc<TextFormats>,
    days: Option<Days>,
) -> ScalarUDF {
    // Functions such as TO_DATE cast under formats of their own.
    let label = format!("cast {from} to {to} {mode:?} {:x}", formats_digest(&formats));
    let step = Step::Cast { from, to, form, mode, formats: Arc::clone(&formats), days: days.clone() };
    let daily = days.map(Daily::over);
    udf::function(step, label, arrow_type(to, form), move |args| {
        Daily::apply(daily.as_ref(), args, &|args| cast_array(&args[0], from, to, form, &formats, mode))
    })
}

pub(crate) fn formats_digest(formats: &TextFormats) -> u128 {
    let TextFormats {
        time_zone,
        date_input,
        time_input,
        timestamp_input,
        binary_input,
        date_output,
        time_output,
        timestamp_ntz_output,
        timestamp_ltz_output,
        timestamp_tz_output,
        binary_output,
        truncate_text,
        refuse_day_numbers,
        century_start,
        week_start,
        week_starts_year,
    } = formats;
    let mut hasher = Xxh3Default::new();
    (date_input, time_input, timestamp_input, discriminant(binary_input), discriminant(binary_output))
        .hash(&mut hasher);
    (date_output, time_output, timestamp_ntz_output, timestamp_ltz_output, timestamp_tz_output)
        .hash(&mut hasher);
    (time_zone.iana_name(), truncate_text, refuse_day_numbers, century_start, week_start, week_starts_year)
        .hash(&mut hasher);
    hasher.digest128()
}

/// Whether every value of `from` is already, bit for bit, the value that it casts to.
fn keeps_bits(from: SqlType, to: SqlType, formats: &TextFormats) -> bool {
    use SqlType::{Array, Binary, Object, Time, Timestamp, Varchar, Variant};
    match (from, to) {
        (Varchar { length: a }, Varchar { length: b }) | (Binary { length: a }, Binary { length: b }) => {
            a <= b
        }
        (Time { scale: a }, Time { scale: b }) => a <= b,
        (Timestamp { kind: from, scale: a }, Timestamp { kind: to, scale: b }) => {
            let is_utc_clock = ![from, to].contains(&TimestampKind::Tz) && formats.time_zone == TimeZone::UTC;
            a <= b && (from == to || is_utc_clock)
        }
        (Object | Array, Variant) => true,
        _ => false,
    }
}
