//! Turns subqueries into joins.
//!
//! DataFusion's own rewriting gives wrong answers for IN as a value, for correlated NOT IN, and for
//! aggregates and limits under EXISTS, so no subquery reaches it. The conditions that tie a subquery to
//! the outer row are pulled up to its top and become a join's conditions. Where they cannot be,
//! `lateral` takes over.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use datafusion::logical_expr::Operator;
use moulin_types::{Error, ErrorCode, Result, SqlType};

use super::Binder;
use crate::tree::{Aggregate, ColumnId, JoinKind, Op, Relation, Scalar, Subquery, SubqueryKind};

impl Binder<'_> {
    /// Keeps the rows for which `condition` is true.
    pub(super) fn filter(&mut self, rows: Relation, condition: Scalar) -> Result<Relation> {
        let (nested, plain): (Vec<_>, Vec<_>) =
            condition.into_conjuncts().into_iter().partition(Scalar::has_subquery);
        let mut joiner = Joiner::new(self, rows.filter(plain));
        let mut left_over = Vec::new();
        for condition in nested {
            left_over.extend(joiner.filter(condition)?);
        }
        Ok(joiner.rows.filter(left_over))
    }

    /// Joins `rows` with every subquery in `values`, which then read columns instead.
    pub(super) fn join_subqueries<'v>(
        &mut self,
        rows: Relation,
        values: impl Iterator<Item = &'v mut Scalar>,
    ) -> Result<Relation> {
        let mut joiner = Joiner::new(self, rows);
        for value in values.filter(|value| value.has_subquery()) {
            *value = joiner.replace(value.clone())?;
        }
        Ok(joiner.rows)
    }

    pub(super) fn join_on(
        &mut self,
        mut left: Relation,
        kind: JoinKind,
        mut right: Relation,
        on: Vec<Scalar>,
    ) -> Result<Relation> {
        let (nested, mut on): (Vec<_>, Vec<_>) = on.into_iter().partition(Scalar::has_subquery);
        if kind == JoinKind::Inner && !nested.is_empty() {
            return self.filter(left.join(kind, right, on), Scalar::all(nested));
        }
        for mut condition in nested {
            let mut read = HashSet::new();
            condition.visit(&mut |node| {
                if matches!(node.op, Op::Subquery(_)) {
                    read.extend(node.columns());
                }
            });
            if read.is_disjoint(&left.columns()) {
                right = self.join_subqueries(right, [&mut condition].into_iter())?;
            } else if read.is_disjoint(&right.columns()) {
                left = self.join_subqueries(left, [&mut condition].into_iter())?;
            } else {
                return Err(unsupported("it reads both sides of an outer join"));
            }
            on.push(condition);
        }
        Ok(left.join(kind, right, on))
    }

    /// Removes the conditions that read outer columns from `relation`, and returns them. What is left
    /// is not correlated, and has the columns that the conditions read.
    pub(super) fn pull_up(&mut self, relation: Relation) -> Result<(Relation, Vec<Scalar>)> {
        if !relation.is_correlated() {
            return Ok((relation, Vec::new()));
        }
        let (relation, conditions) = match relation {
            Relation::Filter { input, predicate } => {
                let (input, mut conditions) = self.pull_up(*input)?;
                let (own, tied) = split_by_reach(predicate.into_conjuncts(), &input.columns());
                conditions.extend(tied);
                (input.filter(own), conditions)
            }
            Relation::Project { input, mut columns } => {
                let (input, conditions) = self.pull_up(*input)?;
                // New ids, since the ones below may be those of another use of the same CTE.
                let (own, mut renamed) = (input.columns(), HashMap::new());
                for condition in &conditions {
                    condition.visit(&mut |node| {
                        if let Some(id) =
                            node.as_column().filter(|id| own.contains(id) && !renamed.contains_key(id))
                        {
                            let new = self.new_column();
                            columns.push((new, node.clone()));
                            renamed.insert(id, node.read_from(new));
                        }
                    });
                }
                let conditions = conditions.into_iter().map(|condition| substitute(condition, &renamed));
                (input.project(columns), conditions.collect::<Result<_>>()?)
            }
            Relation::Join { kind: JoinKind::Inner, left, right, on } => {
                let ((left, mut conditions), (right, more)) = (self.pull_up(*left)?, self.pull_up(*right)?);
                let (own, tied) = split_by_reach(on, &(&left.columns() | &right.columns()));
                conditions.extend(more.into_iter().chain(tied));
                (left.join(JoinKind::Inner, right, own), conditions)
            }
            Relation::Join { kind, left, right, on } if !matches!(kind, JoinKind::Right | JoinKind::Full) => {
                let (left, conditions) = self.pull_up(*left)?;
                (left.join(kind, *right, on), conditions)
            }
            Relation::Aggregate { input, keys, aggregates } if !keys.is_empty() => {
                self.pull_through_groups(*input, keys, aggregates)?
            }
            Relation::Sort { input, .. } => self.pull_up(*input)?,
            Relation::Limit { .. } => return Err(unsupported("it is correlated and has a LIMIT")),
            other => (other, Vec::new()),
        };
        if relation.is_correlated() {
            return Err(unsupported("it reads the outer query somewhere other than in its own WHERE clause"));
        }
        Ok((relation, conditions))
    }

    /// Aggregates for all outer rows at once, by also grouping on what they are matched with.
    fn pull_through_groups(
        &mut self,
        input: Relation,
        mut keys: Vec<(ColumnId, Scalar)>,
        aggregates: Vec<(ColumnId, Scalar)>,
    ) -> Result<(Relation, Vec<Scalar>)> {
        let (input, mut conditions) = self.pull_up(input)?;
        let own = input.columns();
        for condition in conditions.iter_mut().filter(|condition| !condition.columns().is_disjoint(&own)) {
            let is_equality = matches!(condition.op, Op::Compare(Operator::Eq | Operator::IsNotDistinctFrom));
            let outer_side = condition.args.iter().position(|side| side.columns().is_disjoint(&own));
            let inner_side = outer_side.filter(|_| is_equality).map(|outer| &mut condition.args[1 - outer]);
            let Some(inner) = inner_side.filter(|inner| inner.columns().is_subset(&own)) else {
                return Err(unsupported(
                    "it gives one value, or groups, and is tied to the outer query by more than =",
                ));
            };
            let id = self.new_column();
            keys.push((id, std::mem::replace(inner, inner.read_from(id))));
        }
        let relation = input.aggregate(keys, aggregates);
        if relation.is_correlated() {
            return Err(unsupported("it aggregates a column of the outer query"));
        }
        Ok((relation, conditions))
    }
}

/// Joins subqueries onto one relation.
struct Joiner<'b, 'a> {
    binder: &'b mut Binder<'a>,
    rows: Relation,
    /// Subqueries that are already joined, with the values that replace them.
    joined: Vec<(Scalar, Scalar)>,
}

impl<'b, 'a> Joiner<'b, 'a> {
    fn new(binder: &'b mut Binder<'a>, rows: Relation) -> Self {
        Self { binder, rows, joined: Vec::new() }
    }

    fn join(&mut self, kind: JoinKind, right: Relation, on: Vec<Scalar>) {
        self.rows = std::mem::replace(&mut self.rows, Relation::Unit).join(kind, right, on);
    }

    fn join_correlated(&mut self, kind: JoinKind, right: Relation) -> Result<()> {
        let (left, right, on) =
            self.binder.untie(std::mem::replace(&mut self.rows, Relation::Unit), right)?;
        self.rows = left.join(kind, right, on);
        Ok(())
    }

    /// Applies a condition as a semi or anti join where it is one. Returns what is left to filter by.
    fn filter(&mut self, condition: Scalar) -> Result<Option<Scalar>> {
        let negated = condition.op == Op::Not;
        let test = if negated { &condition.args[0] } else { &condition };
        let Op::Subquery(subquery) = &test.op else { return self.replace(condition).map(Some) };
        let args = test.args.iter().map(|arg| self.replace(arg.clone())).collect::<Result<Vec<_>>>()?;
        let (matches, unknown) = match &subquery.kind {
            SubqueryKind::Value(_) => return self.replace(condition).map(Some),
            SubqueryKind::Exists => (subquery.relation.clone(), None),
            SubqueryKind::Any(operator, values) => {
                let unknown =
                    negated.then(|| self.any_unknown(subquery, &args, *operator, values)).transpose()?;
                (subquery.relation.clone().filter(pairwise(&args, *operator, values)), unknown)
            }
        };
        self.binder.count_step()?;
        let matches = without_outputs(matches);
        let mut conditions: Vec<_> = unknown.into_iter().map(|unknown| unknown.negate_if(true)).collect();
        if !matches.is_correlated() || is_one_row(&matches) {
            conditions.push(self.exists(matches)?.negate_if(negated));
        } else {
            self.join_correlated(if negated { JoinKind::Anti } else { JoinKind::Semi }, matches)?;
        }
        Ok((!conditions.is_empty()).then(|| Scalar::all(conditions)))
    }

    fn replace(&mut self, value: Scalar) -> Result<Scalar> {
        let value = value.map_args(|arg| self.replace(arg))?;
        let Op::Subquery(subquery) = &value.op else { return Ok(value) };
        if let Some((_, replacement)) = self.joined.iter().find(|(known, _)| *known == value) {
            return Ok(replacement.clone());
        }
        self.binder.count_step()?;
        self.binder.count_copy(subquery.relation.size())?;
        let rows = subquery.relation.clone();
        let replacement = match &subquery.kind {
            SubqueryKind::Value(output) => self.only_value(rows, output.clone())?,
            SubqueryKind::Exists => self.exists(rows)?,
            SubqueryKind::Any(operator, values) => {
                let found = self.exists(rows.filter(pairwise(&value.args, *operator, values)))?;
                let unknown = self.any_unknown(subquery, &value.args, *operator, values)?;
                Scalar::any(vec![found, Scalar::all(vec![unknown, Scalar::null(SqlType::Boolean)])])
            }
        };
        self.joined.push((value, replacement.clone()));
        Ok(replacement)
    }

    /// Whether the comparison with any row is NULL.
    fn any_unknown(
        &mut self,
        subquery: &Rc<Subquery>,
        args: &[Scalar],
        operator: Operator,
        values: &[Scalar],
    ) -> Result<Scalar> {
        self.binder.count_copy(2 * subquery.relation.size())?;
        let rows = subquery.relation.clone();
        let ([arg], [value]) = (args, values) else {
            return self.exists(rows.filter(vec![Scalar::all(pairwise(args, operator, values)).test_null()]));
        };
        // Asking these two questions apart spares comparing every pair of rows.
        let has_null = self.exists(rows.clone().filter(vec![value.clone().test_null()]))?;
        let has_rows = self.exists(rows)?;
        Ok(Scalar::any(vec![has_null, Scalar::all(vec![arg.clone().test_null(), has_rows])]))
    }

    /// Whether `inner` has a row. Never NULL.
    fn exists(&mut self, inner: Relation) -> Result<Scalar> {
        let inner = without_outputs(inner);
        let id = self.binder.new_column();
        if !inner.is_correlated() {
            let count = Scalar::count(Vec::new(), false);
            let found = count.read_from(id).compare(Operator::Gt, Scalar::integer(0));
            self.join(
                JoinKind::Inner,
                inner.limit(0, Some(1)).aggregate(Vec::new(), vec![(id, count)]),
                Vec::new(),
            );
            return Ok(found);
        }
        if is_one_row(&inner) {
            let (_, kept) = self.join_one_row(inner)?;
            return Ok(Scalar::all(kept).compare(Operator::IsNotDistinctFrom, Scalar::boolean(true)));
        }
        self.join_correlated(JoinKind::Mark(id), inner)?;
        Ok(Scalar::column(id, SqlType::Boolean, false))
    }

    fn only_value(&mut self, mut inner: Relation, mut value: Scalar) -> Result<Scalar> {
        if !is_one_row(&inner) {
            let (count_id, value_id) = (self.binder.new_column(), self.binder.new_column());
            let count = Scalar::count(Vec::new(), false);
            let checked = at_most_one(value.read_from(value_id), count.read_from(count_id));
            inner = inner
                .aggregate(Vec::new(), vec![(count_id, count), (value_id, value.pick(Aggregate::AnyValue))]);
            value = checked;
        }
        let (columns, kept) = self.join_one_row(inner)?;
        let value = substitute(value, &columns)?;
        let null = Scalar::null(value.sql_type);
        Ok(if kept.is_empty() { value } else { Scalar::choose(Scalar::all(kept), value, null) })
    }

    /// Joins a relation that [`is_one_row`]. Returns the values of its columns, and the conditions under
    /// which it keeps its row. Both are computed after the join, so an outer row with no match gets what
    /// the aggregates of no rows would give.
    fn join_one_row(&mut self, inner: Relation) -> Result<(HashMap<ColumnId, Scalar>, Vec<Scalar>)> {
        match inner {
            Relation::Project { input, columns } => {
                let (below, kept) = self.join_one_row(*input)?;
                let columns = columns.into_iter().map(|(id, value)| Ok((id, substitute(value, &below)?)));
                let columns: HashMap<_, _> = columns.collect::<Result<_>>()?;
                self.binder.count_copy(columns.values().map(Scalar::size).sum())?;
                Ok((columns, kept))
            }
            Relation::Filter { input, predicate } => {
                let (columns, mut kept) = self.join_one_row(*input)?;
                kept.push(substitute(predicate, &columns)?);
                Ok((columns, kept))
            }
            Relation::Aggregate { input, keys, mut aggregates } => {
                let mut columns = HashMap::new();
                for (id, call) in &mut aggregates {
                    let old = std::mem::replace(id, self.binder.new_column());
                    columns.insert(old, call.read_or_of_no_rows(*id));
                }
                match self.binder.pull_through_groups(Relation::clone(&input), keys, aggregates.clone()) {
                    Ok((right, on)) => {
                        self.join(if on.is_empty() { JoinKind::Inner } else { JoinKind::Left }, right, on)
                    }
                    Err(error) if error.code() == ErrorCode::UnsupportedSubquery => {
                        self.join_correlated(JoinKind::Inner, input.aggregate(Vec::new(), aggregates))?;
                    }
                    Err(error) => return Err(error),
                }
                Ok((columns, Vec::new()))
            }
            _ => Ok((HashMap::new(), Vec::new())),
        }
    }
}

/// Whether the relation computes from, and perhaps drops, one row: that of an ungrouped aggregate, or
/// of a SELECT with no FROM.
fn is_one_row(relation: &Relation) -> bool {
    match relation {
        Relation::Project { input, .. } | Relation::Filter { input, .. } => is_one_row(input),
        Relation::Aggregate { keys, .. } => keys.is_empty(),
        Relation::Unit => true,
        _ => false,
    }
}

/// Drops the operators that cannot change whether a relation has a row.
fn without_outputs(relation: Relation) -> Relation {
    match relation {
        Relation::Project { input, .. }
        | Relation::Sort { input, .. }
        | Relation::Limit { input, skip: 0, fetch: Some(1..) } => without_outputs(*input),
        other => other,
    }
}

fn pairwise(left: &[Scalar], operator: Operator, right: &[Scalar]) -> Vec<Scalar> {
    left.iter().zip(right).map(|(a, b)| a.clone().compare(operator, b.clone())).collect()
}

/// Splits conditions into those that read only `own` columns and those that reach outside.
fn split_by_reach(conditions: Vec<Scalar>, own: &HashSet<ColumnId>) -> (Vec<Scalar>, Vec<Scalar>) {
    conditions.into_iter().partition(|condition| condition.columns().is_subset(own))
}

fn substitute(value: Scalar, columns: &HashMap<ColumnId, Scalar>) -> Result<Scalar> {
    match value.as_column().and_then(|id| columns.get(&id)) {
        Some(replacement) => Ok(replacement.clone()),
        None => value.map_args(|arg| substitute(arg, columns)),
    }
}

fn at_most_one(value: Scalar, count: Scalar) -> Scalar {
    let check = crate::functions::checks::at_most_one_row();
    let sql_type = value.sql_type;
    Scalar::new(Op::Kernel(check), vec![value, count], sql_type)
}

pub(super) fn unsupported(reason: &str) -> Error {
    Error::compilation(
        ErrorCode::UnsupportedSubquery,
        format!("Unsupported subquery type cannot be evaluated: {reason}"),
    )
}
