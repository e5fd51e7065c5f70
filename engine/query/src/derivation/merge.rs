//! Adds the changes of an aggregation's rows to its stored totals, without reading the rows that stay.
//!
//! Counts and exact sums can also be subtracted from. MIN, MAX and sums of floats can only take new rows.

use datafusion::logical_expr::Operator;
use moulin_types::{Error, Result, SqlType, Value};

use super::step::has_bounds;
use crate::bind::{Arm, Binder};
use crate::tree::{Aggregate, Arithmetic, ColumnId, JoinKind, Op, Relation, Scalar};
use crate::typing::Typer;

type Calls = [(ColumnId, Scalar)];

/// A group must not show a key that only a deleted row had, as one of several equal spellings could be.
pub(super) fn suits(relation: &Relation) -> bool {
    let Relation::Aggregate { keys, aggregates, .. } = relation else { return false };
    let has_one_spelling = |value: &Scalar| {
        has_bounds(value)
            || matches!(value.sql_type, SqlType::Boolean | SqlType::Float | SqlType::Binary { .. })
    };
    keys.iter().all(|(_, key)| has_one_spelling(key))
        && aggregates.iter().all(|(_, call)| function(call).is_some() && has_one_spelling(call))
}

pub(super) fn takes_deletions(aggregates: &Calls) -> bool {
    aggregates.iter().all(|(_, call)| {
        matches!(function(call), Some(Aggregate::Count | Aggregate::Sum)) && call.sql_type != SqlType::Float
    })
}

fn function(call: &Scalar) -> Option<&Aggregate> {
    match &call.op {
        Op::Aggregate { function: function @ (Aggregate::Count | Aggregate::Sum), distinct: false }
        | Op::Aggregate { function: function @ (Aggregate::Min | Aggregate::Max), .. } => Some(function),
        _ => None,
    }
}

/// Adds the counts that tell when a group has no rows left, and when a sum has no values.
pub(super) fn add_counts(binder: &mut Binder, aggregates: &mut Vec<(ColumnId, Scalar)>) {
    let sums = aggregates.iter().filter(|(_, call)| function(call) == Some(&Aggregate::Sum));
    let counted: Vec<_> = sums.map(|(_, sum)| sum.args.clone()).chain([Vec::new()]).collect();
    for args in counted {
        if place_of_count(aggregates, &args).is_none() {
            aggregates.push((binder.new_column(), Scalar::count(args, false)));
        }
    }
}

fn place_of_count(aggregates: &Calls, args: &[Scalar]) -> Option<usize> {
    aggregates.iter().position(|(_, call)| function(call) == Some(&Aggregate::Count) && call.args == args)
}

/// What [`merged`] needs of each changed row, before its sign.
pub(super) fn inputs(keys: &Calls, aggregates: &Calls) -> Vec<Scalar> {
    let input = |(_, call): &(_, Scalar)| match function(call) {
        Some(Aggregate::Count) => Scalar::any(call.args.iter().map(|arg| arg.clone().test_null()).collect()),
        _ => call.args[0].clone(),
    };
    keys.iter().map(|(_, key)| key.clone()).chain(aggregates.iter().map(input)).collect()
}

/// Each group that has a changed row, beside its stored row if it has one. `changes` have the [`inputs`] and a sign,
/// and `stored` starts with the keys and aggregates. Gives those as they are now, then whether the group is left.
pub(super) fn merged(
    binder: &mut Binder,
    (keys, aggregates): (&Calls, &Calls),
    changes: Vec<Arm>,
    (stored, old): Arm,
) -> Result<Arm> {
    let (rows, inputs) = binder.union_of(changes);
    let sign = &inputs[inputs.len() - 1];
    let mut groups = Vec::new();
    for (place, input) in inputs[..inputs.len() - 1].iter().enumerate() {
        let value = match place.checked_sub(keys.len()) {
            Some(call) => change_of(&binder.typer, &aggregates[call].1, input.clone(), sign.clone())?,
            None => input.clone(),
        };
        groups.push((binder.new_column(), value));
    }
    let mut values: Vec<_> = groups.iter().map(|(id, value)| value.read_from(*id)).collect();
    let calls = groups.split_off(keys.len());
    let changed = values.split_off(keys.len());
    let on = values
        .iter()
        .zip(&old)
        .map(|(new, old)| new.clone().compare(Operator::IsNotDistinctFrom, old.clone()));
    let relation = rows.aggregate(groups, calls).join(JoinKind::Left, stored, on.collect());

    let totals = aggregates.iter().zip(&old[keys.len()..]).zip(changed);
    let totals = totals.map(|(((_, call), old), change)| total(&binder.typer, call, old.clone(), change));
    let totals = totals.collect::<Result<Vec<_>>>()?;
    let has_any = |args: &[Scalar]| {
        let count =
            place_of_count(aggregates, args).ok_or_else(|| Error::internal("a total lacks its count"))?;
        Ok::<_, Error>(totals[count].clone().compare(Operator::Gt, Scalar::integer(0)))
    };
    for ((_, call), total) in aggregates.iter().zip(&totals) {
        values.push(match function(call) {
            Some(Aggregate::Sum) => {
                Scalar::choose(has_any(&call.args)?, total.clone(), Scalar::null(call.sql_type))
            }
            _ => total.clone(),
        });
    }
    // Without GROUP BY there is always a row.
    values.push(if keys.is_empty() { Scalar::boolean(true) } else { has_any(&[])? });
    Ok((relation, values))
}

/// The aggregate over a group's changed rows.
fn change_of(typer: &Typer, call: &Scalar, input: Scalar, sign: Scalar) -> Result<Scalar> {
    let sum = Op::Aggregate { function: Aggregate::Sum, distinct: false };
    let (op, value) = match function(call) {
        Some(Aggregate::Count) if call.args.is_empty() => (sum, sign),
        Some(Aggregate::Count) => (sum, Scalar::choose(input, Scalar::integer(0), sign)),
        Some(Aggregate::Sum) if call.sql_type != SqlType::Float => {
            (sum, typer.arithmetic(input, Arithmetic::Multiply, sign)?)
        }
        _ => (call.op.clone(), input),
    };
    Ok(Scalar::new(op, vec![value], call.sql_type))
}

fn total(typer: &Typer, call: &Scalar, old: Scalar, change: Scalar) -> Result<Scalar> {
    let beats = match function(call) {
        Some(Aggregate::Min) => Operator::Lt,
        Some(Aggregate::Max) => Operator::Gt,
        _ => {
            let zero = if call.sql_type == SqlType::Float { Value::Float(0.0) } else { Value::Number(0) };
            let or_zero = |value: Scalar| {
                Scalar::choose(value.clone().test_null(), Scalar::literal(zero.clone(), call.sql_type), value)
            };
            return typer
                .cast(typer.arithmetic(or_zero(old), Arithmetic::Add, or_zero(change))?, call.sql_type);
        }
    };
    let is_new = Scalar::any(vec![old.clone().test_null(), change.clone().compare(beats, old.clone())]);
    Ok(Scalar::choose(is_new, change, old))
}
