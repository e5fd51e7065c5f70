//! The rows of a stream or a CHANGES clause, as a query over the changes of each base table.
//!
//! A row of a view is made of base rows, and its id of theirs. So the view's inserted rows are those with at
//! least one inserted base row, and likewise its deleted rows. An id that is on both sides is an update, or
//! nothing if the values are the same. A table is the simplest such view.

use datafusion::logical_expr::Operator;
use moulin_types::{Error, ErrorCode, Result, SqlType};

use super::source::BoundTable;
use super::tracker::{Arm, ROW_ID_TYPE, Tag, Tracker};
use super::{Binder, BoundQuery, Output};
use crate::barrier::ShieldKind;
use crate::functions::tracking;
use crate::tree::{JoinKind, Op, Relation, Scalar};
use crate::{Action, ChangeFeed, ListedChanges, Span, Table};

const METADATA_COLUMNS: [&str; 3] = ["METADATA$ACTION", "METADATA$ISUPDATE", "METADATA$ROW_ID"];

impl Binder<'_> {
    pub(super) fn changes(&mut self, feed: ChangeFeed) -> Result<BoundTable> {
        match feed {
            ChangeFeed::Derived { source, span } => self.derived_changes(source, &*span),
            ChangeFeed::Listed(lists) => self.listed_changes(lists),
        }
    }

    fn listed_changes(&mut self, lists: Vec<ListedChanges>) -> Result<BoundTable> {
        let (mut arms, mut columns, mut hidden) = (Vec::new(), Vec::new(), Vec::new());
        for ListedChanges { rows, action, is_update } in lists {
            let query;
            (query, hidden) = self.open_table(rows)?;
            let no_id = Scalar::literal("", ROW_ID_TYPE);
            arms.push(arm(query.relation, values(&query.outputs), action, Scalar::boolean(is_update), no_id));
            columns = query.outputs;
        }
        if arms.len() > 1 {
            hidden.clear();
        }
        Ok((self.with_metadata(arms, &columns), hidden))
    }

    fn derived_changes(&mut self, source: Table, span: &dyn Span) -> Result<BoundTable> {
        let conceals = match &source {
            Table::View(view) if view.secure => self.context.names.conceals(&view.owner)?,
            _ => false,
        };
        let (BoundQuery { relation, outputs }, reads) = self.outline(source)?;
        // This names the table that has no history.
        span.admit(&reads).map_err(|error| {
            if conceals && error.code() == ErrorCode::NoHistory { error.concealed() } else { error }
        })?;
        let mut tracker = Tracker::new(self, span, Tag::Id);
        let mut side = |action| tracker.changes(&relation, &values(&outputs), Some(action));
        let (inserted, deleted) = (side(Action::Insert)?, side(Action::Delete)?);
        let mut arms = Vec::new();
        for (action, own, other) in
            [(Action::Delete, &deleted, &inserted), (Action::Insert, &inserted, &deleted)]
        {
            if !own.is_empty() {
                arms.push(self.net(action, own.clone(), other.clone())?);
            }
        }
        if arms.is_empty() {
            let no_id = Scalar::null(ROW_ID_TYPE);
            let (stored, read) = self.store(outputs.clone());
            let nulls = stored.into_iter().map(|(id, value)| (id, Scalar::null(value.sql_type)));
            let no_rows = Relation::Unit.project(nulls.collect()).filter(vec![Scalar::boolean(false)]);
            arms.push(arm(no_rows, values(&read), Action::Insert, Scalar::boolean(false), no_id));
        }
        Ok((self.with_metadata(arms, &outputs), Vec::new()))
    }

    /// One side's rows, apart from those that the other side has unchanged. Each side's last value is its id.
    fn net(&mut self, action: Action, own: Vec<Arm>, other: Vec<Arm>) -> Result<Arm> {
        let no_id = || Error::internal("changed rows lack their ids");
        let (relation, mut values) = self.union_of(own);
        let id = values.pop().ok_or_else(no_id)?;
        if other.is_empty() {
            return Ok(arm(relation, values, action, Scalar::boolean(false), id));
        }
        let (other, mut other_values) = self.union_of(other);
        let other_id = other_values.pop().ok_or_else(no_id)?;
        let paired =
            relation.join(JoinKind::Left, other, vec![id.clone().compare(Operator::Eq, other_id.clone())]);
        let is_update = other_id.test_null().negate_if(true);
        let same = values.iter().zip(other_values).map(|(own, other)| identical(own.clone(), other));
        let is_unchanged = Scalar::all(same.chain([is_update.clone()]).collect());
        Ok(arm(paired.filter(vec![is_unchanged.negate_if(true)]), values, action, is_update, id))
    }

    fn with_metadata(&mut self, mut arms: Vec<Arm>, columns: &[Output]) -> BoundQuery {
        // Without a projection, a source's hidden columns stay within reach.
        let (relation, values) = if arms.len() == 1 { arms.remove(0) } else { self.union_of(arms) };
        let names = columns.iter().map(|column| column.name.as_str()).chain(METADATA_COLUMNS);
        let outputs = names.zip(values).map(|(name, value)| Output { name: name.to_owned(), value });
        BoundQuery { relation, outputs: outputs.collect() }
    }
}

pub(super) fn check_trackable(relation: &Relation) -> Result<()> {
    if relation.scalars().into_iter().any(Scalar::is_volatile) {
        return Err(untrackable("a function that gives a new value each time"));
    }
    match relation {
        Relation::Table { .. } => Ok(()),
        // A policy's own expression is no part of what is tracked.
        Relation::Barrier { input, shield } if shield.kind != ShieldKind::Secure => match &**input {
            Relation::Filter { input, .. } | Relation::Extend { input, .. } => check_trackable(input),
            other => check_trackable(other),
        },
        Relation::Barrier { input, .. }
        | Relation::Extend { input, .. }
        | Relation::Keep { input, .. }
        | Relation::Project { input, .. }
        | Relation::Filter { input, .. }
        | Relation::Sort { input, .. } => check_trackable(input),
        Relation::Join { kind: JoinKind::Inner, left, right, .. } => {
            check_trackable(left).and(check_trackable(right))
        }
        Relation::UnionAll { inputs, .. } => inputs.iter().try_for_each(|(input, _)| check_trackable(input)),
        Relation::Join { .. } => Err(untrackable("an outer join or a subquery outside FROM")),
        Relation::Aggregate { .. } => Err(untrackable("GROUP BY, DISTINCT or an aggregate")),
        Relation::Limit { .. } => Err(untrackable("LIMIT")),
        _ => Err(untrackable(
            "a window function, a table function, LATERAL, ASOF or rows that come from no table",
        )),
    }
}

pub(super) fn untrackable(what: &str) -> Error {
    Error::invalid(format!("Change tracking is not supported on queries with {what}."))
}

fn values(outputs: &[Output]) -> Vec<Scalar> {
    outputs.iter().map(|output| output.value.clone()).collect()
}

/// The source's values, and then those of [`METADATA_COLUMNS`].
fn arm(relation: Relation, mut values: Vec<Scalar>, action: Action, is_update: Scalar, id: Scalar) -> Arm {
    values.extend([Scalar::text(if action == Action::Insert { "INSERT" } else { "DELETE" }), is_update, id]);
    (relation, values)
}

/// Stricter than `=`, under which another time zone or, with a collation, another case would be no change.
fn identical(left: Scalar, right: Scalar) -> Scalar {
    match left.sql_type {
        SqlType::Null => Scalar::boolean(true),
        sql_type if sql_type.is_semi_structured() => left.compare(Operator::IsNotDistinctFrom, right),
        _ => Scalar::predicate(Op::Kernel(tracking::identical()), vec![left, right]),
    }
}
