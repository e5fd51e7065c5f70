//! The queries that a refresh runs for a step.

use std::collections::HashMap;
use std::rc::Rc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{SortOptions, sort_to_indices};
use datafusion::logical_expr::Operator;
use moulin_storage::{RowDelta, TableSnapshot};
use moulin_types::{Error, Result, Value};

use super::merge;
use super::step::{Step, grouped_rows, has_bounds};
use crate::bind::{Arm, Binder, BoundQuery, Output, Tag, Tracker, too_complex, with_columns_of};
use crate::tree::{JoinKind, Relation, Scalar};
use crate::{Action, BindContext, Plan, QueryRuntime, Span};

/// The changes of many outer joins can take longer to plan than their rows take to compute.
const CHANGES_NODES_MAX: usize = 50_000;
/// Up to here, a better plan would not make up for the time that it takes to find.
const FEW_CHANGES_MAX: u64 = 100_000;

/// A [`Span`] that it is given also has the tables of earlier steps. Where it is given `keys`, those are rows of
/// values for the step's keys, and only the rows that have one of them are wanted.
pub struct Planner<'a> {
    pub(super) binder: Binder<'static>,
    pub(super) context: BindContext<'static>,
    pub(super) runtime: &'a QueryRuntime,
}

impl Planner<'_> {
    /// The step's columns, at the end of the span.
    pub fn all_rows(&mut self, step: &Step, span: &dyn Span) -> Result<Plan> {
        self.plan(step, (at_end(&step.relation, span)?, step.columns.clone()))
    }

    /// The step's columns and then its keys, at the end of the span.
    pub fn groups(&mut self, step: &Step, span: &dyn Span, keys: &RecordBatch) -> Result<Plan> {
        let mut relation = at_end(&step.relation, span)?;
        let (rows, values) = grouped_rows(&mut relation).ok_or_else(no_groups)?;
        *rows = self.among(std::mem::replace(rows, Relation::Unit), &values, keys)?;
        self.plan(step, (relation, [&step.columns[..], &step.keys].concat()))
    }

    /// The step's columns as they are stored, then each row's address and id, then its keys.
    pub fn stored_rows(&mut self, step: &Step, stored: TableSnapshot, keys: &RecordBatch) -> Result<Plan> {
        let (mut columns, mut values) = (step.column_ids(), step.columns.clone());
        let snapshot = stored.with_addresses().with_row_ids();
        for column in &snapshot.schema.columns[columns.len()..] {
            columns.push(self.binder.new_column());
            values.push(Scalar::column(columns[columns.len() - 1], column.sql_type, false));
        }
        let rows = self.among(Relation::Table { snapshot: Rc::new(snapshot), columns }, &step.keys, keys)?;
        Ok(self.runtime.briefly(self.plan(step, (rows, [&values[..], &step.keys].concat()))?))
    }

    /// The columns of the inserted or of the deleted rows, and then a text that an update leaves as it was. A row
    /// may be among both. `None` if there can be no such rows.
    pub fn changed_rows(&mut self, step: &Step, span: &dyn Span, action: Action) -> Result<Option<Plan>> {
        let arms = self.changes(span, Tag::Id, (&step.relation, &step.columns), Some(action))?;
        if arms.is_empty() {
            return Ok(None);
        }
        let rows = self.binder.union_of(arms);
        self.plan_changes(step, span, rows)
    }

    /// The keys of the groups or partitions that have a changed row. The step must have keys.
    pub fn changed_keys(&mut self, step: &Step, span: &dyn Span) -> Result<Option<Plan>> {
        let mut relation = step.relation.clone();
        let (rows, keys) = grouped_rows(&mut relation).ok_or_else(no_groups)?;
        let arms = self.changes(span, Tag::Sign, (rows, &keys), None)?;
        if arms.is_empty() {
            return Ok(None);
        }
        let (rows, values) = self.binder.union_of(arms);
        let keys = values.into_iter().take(keys.len()).map(|key| (self.binder.new_column(), key));
        let keys: Vec<_> = keys.collect();
        let values = keys.iter().map(|(id, key)| key.read_from(*id)).collect();
        self.plan_changes(step, span, (rows.aggregate(keys, Vec::new()), values))
    }

    /// Whether the span's changes can be added to the step's totals.
    pub fn can_merge(&mut self, step: &Step, span: &dyn Span) -> Result<bool> {
        let Relation::Aggregate { input, aggregates, .. } = &step.relation else { return Ok(false) };
        Ok(merge::takes_deletions(aggregates)
            || self.changes(span, Tag::Sign, (input, &[]), Some(Action::Delete))?.is_empty())
    }

    /// For each group that has a changed row: the step's columns as they are now, whether the group is left, the
    /// columns as they are stored, and that row's address and id. The last three are NULL for a new group.
    pub fn merged_groups(
        &mut self,
        step: &Step,
        span: &dyn Span,
        stored: TableSnapshot,
    ) -> Result<Option<Plan>> {
        let Relation::Aggregate { input, keys, aggregates } = &step.relation else { return Err(no_groups()) };
        let changes = self.changes(span, Tag::Sign, (input, &merge::inputs(keys, aggregates)), None)?;
        if changes.is_empty() {
            return Ok(None);
        }
        let snapshot = stored.with_addresses().with_row_ids();
        let old = snapshot.schema.columns.iter();
        let old: Vec<_> =
            old.map(|column| Scalar::column(self.binder.new_column(), column.sql_type, true)).collect();
        let columns = old.iter().filter_map(Scalar::as_column).collect();
        let stored = Relation::Table { snapshot: Rc::new(snapshot), columns };
        let (rows, new) =
            merge::merged(&mut self.binder, (keys, aggregates), changes, (stored, old.clone()))?;
        self.plan_changes(step, span, (rows, [new, old].concat()))
    }

    fn changes(
        &mut self,
        span: &dyn Span,
        tag: Tag,
        (rows, values): (&Relation, &[Scalar]),
        action: Option<Action>,
    ) -> Result<Vec<Arm>> {
        let arms = Tracker::new(&mut self.binder, span, tag).changes(rows, values, action)?;
        let size: usize = arms.iter().map(|(rows, _)| rows.size()).sum();
        if size > CHANGES_NODES_MAX { Err(too_complex()) } else { Ok(arms) }
    }

    /// The rows whose `values` are one of the `keys`. Their range is a condition too, which reaches more scans than
    /// the join's own filter does.
    fn among(&mut self, rows: Relation, values: &[Scalar], keys: &RecordBatch) -> Result<Relation> {
        if values.is_empty() {
            return Ok(rows);
        }
        // Beside an `=`, DataFusion would join on that alone.
        let has_nulls = keys.columns().iter().any(|key| key.null_count() > 0);
        let equals = if has_nulls { Operator::IsNotDistinctFrom } else { Operator::Eq };
        let (mut columns, mut on, mut ranges) = (Vec::new(), Vec::new(), Vec::new());
        for (value, key) in values.iter().zip(keys.columns()) {
            let id = self.binder.new_column();
            columns.push((id, value.sql_type));
            on.push(value.clone().compare(equals, value.read_from(id)));
            if has_bounds(value) && value.as_column().is_some() {
                ranges.push(within_range(value, key)?);
            }
        }
        Ok(rows.filter(ranges).join(JoinKind::Semi, Relation::Rows { batch: keys.clone(), columns }, on))
    }

    fn plan_changes(&mut self, step: &Step, span: &dyn Span, rows: Arm) -> Result<Option<Plan>> {
        let (plan, mut changes) = (self.plan(step, rows)?, 0);
        for source in step.sources() {
            let RowDelta { inserted, deleted } = span.delta(source)?;
            changes += inserted.live_rows() + deleted.live_rows();
        }
        Ok(Some(if changes <= FEW_CHANGES_MAX { self.runtime.briefly(plan) } else { plan }))
    }

    fn plan(&mut self, step: &Step, (mut relation, mut values): Arm) -> Result<Plan> {
        if let Some(shield) = &step.shield {
            (relation, values) = self.binder.union_of(vec![(relation, values)]);
            relation = Relation::Barrier { input: Box::new(relation), shield: shield.clone() };
        }
        let outputs = values.into_iter().map(|value| Output { name: String::new(), value }).collect();
        self.runtime.lower(BoundQuery { relation, outputs }, &self.binder, &self.context)
    }
}

fn no_groups() -> Error {
    Error::internal("a step lacks its aggregation or window")
}

/// Whether `value` lies between the least and the greatest of the keys, or is NULL as one of them is.
fn within_range(value: &Scalar, keys: &ArrayRef) -> Result<Scalar> {
    let mut choices = Vec::from_iter((keys.null_count() > 0).then(|| value.clone().test_null()));
    if keys.null_count() < keys.len() {
        let bound = |descending, operator| {
            let row = sort_to_indices(keys, Some(SortOptions::new(descending, false)), Some(1))?.value(0);
            let key = Scalar::literal(Value::at(value.sql_type, keys, row as usize), value.sql_type);
            Ok::<_, Error>(value.clone().compare(operator, key))
        };
        choices.push(Scalar::all(vec![bound(false, Operator::GtEq)?, bound(true, Operator::LtEq)?]));
    }
    Ok(Scalar::any(choices))
}

/// The relation over its tables' rows at the end of the span.
fn at_end(relation: &Relation, span: &dyn Span) -> Result<Relation> {
    fn fill(
        relation: &mut Relation,
        span: &dyn Span,
        filled: &mut HashMap<*const Relation, Rc<Relation>>,
    ) -> Result<()> {
        match relation {
            Relation::Table { snapshot, .. } => {
                *snapshot =
                    Rc::new(with_columns_of(snapshot, span.snapshot(snapshot.table_id, Action::Insert)?)?);
            }
            Relation::Shared(rows) => {
                let key = Rc::as_ptr(rows);
                if !filled.contains_key(&key) {
                    let mut own = Relation::clone(rows);
                    fill(&mut own, span, filled)?;
                    filled.insert(key, Rc::new(own));
                }
                *rows = Rc::clone(&filled[&key]);
            }
            other => other.inputs_mut().into_iter().try_for_each(|input| fill(input, span, filled))?,
        }
        Ok(())
    }
    let mut relation = relation.clone();
    fill(&mut relation, span, &mut HashMap::new()).map(|()| relation)
}
