//! Aggregate functions.

use moulin_types::{Result, SqlType};

use super::{Call, Function, MANY, Syntax};
use crate::tree::{Aggregate, Arithmetic, Op, Scalar};

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(&["ANY_VALUE"], 1..=1, |call| Ok(call.arg(0).pick(Aggregate::AnyValue)))
        .with(Syntax::Aggregate),
    Function::new(&["ARRAY_AGG", "ARRAYAGG"], 1..=1, array_agg).with(Syntax::Aggregate),
    Function::new(&["AVG"], 1..=1, avg).with(Syntax::Aggregate),
    Function::new(&["COUNT"], 1..=MANY, |call| Ok(Scalar::count(call.args.clone(), call.distinct)))
        .with(Syntax::Aggregate),
    Function::new(&["COUNT_IF"], 1..=1, count_if).with(Syntax::Aggregate),
    Function::new(&["MAX"], 1..=1, |call| Ok(call.arg(0).pick(Aggregate::Max))).with(Syntax::Aggregate),
    Function::new(&["MIN"], 1..=1, |call| Ok(call.arg(0).pick(Aggregate::Min))).with(Syntax::Aggregate),
    Function::new(&["SUM"], 1..=1, |call| Ok(sum(summand(call)?, call.distinct))).with(Syntax::Aggregate),
];

fn array_agg(call: &Call) -> Result<Scalar> {
    let op = Op::Aggregate { function: Aggregate::Collect, distinct: call.distinct };
    Ok(Scalar::new(op, vec![call.cast(0, SqlType::Variant)?], SqlType::Array))
}

/// Text is summed as FLOAT.
fn summand(call: &Call) -> Result<Scalar> {
    match call.args[0].sql_type {
        SqlType::Varchar { .. } => call.cast(0, SqlType::Float),
        _ => call.numeric(0),
    }
}

fn sum(value: Scalar, distinct: bool) -> Scalar {
    let sql_type = match value.sql_type {
        SqlType::Number { precision, scale } => {
            SqlType::Number { precision: (precision + 12).min(SqlType::PRECISION_MAX), scale }
        }
        other => other,
    };
    Scalar::new(Op::Aggregate { function: Aggregate::Sum, distinct }, vec![value], sql_type)
}

/// The sum of no values is NULL, so this never divides by zero.
fn avg(call: &Call) -> Result<Scalar> {
    let value = summand(call)?;
    let count = Scalar::count(vec![value.clone()], call.distinct);
    call.typer.arithmetic(sum(value, call.distinct), Arithmetic::Divide, count)
}

/// NULL over no rows, and 0 over rows that all fail the condition.
fn count_if(call: &Call) -> Result<Scalar> {
    let one_or_zero = Scalar::choose(call.cast(0, SqlType::Boolean)?, Scalar::integer(1), Scalar::integer(0));
    Ok(sum(one_or_zero, call.distinct))
}
