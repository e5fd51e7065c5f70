//! Cuts a query into steps that have at most one aggregation or window each.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use moulin_storage::{Column, ObjectId, TableSchema, TableSnapshot};
use moulin_types::{SqlType, TimestampKind};

use super::merge;
use crate::barrier::Shield;
use crate::bind::Binder;
use crate::tree::{ColumnId, Op, Relation, Scalar};

/// Deleted rows are looked for by at most this many of their columns.
const SEARCH_COLUMNS_MAX: usize = 4;

/// How a step follows its sources' changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// Its changed rows are derived from theirs.
    Rows,
    /// Each group or partition that has a changed row is computed again.
    Groups,
    /// The changes are added to each group's totals where that is exact, and otherwise as for `Groups`.
    Totals,
}

/// A query whose rows are stored.
pub struct Step {
    pub method: Method,
    /// The table for its rows. Later steps read it under this id, which no real table has.
    pub outline: TableSnapshot,
    pub(super) relation: Relation,
    /// The columns of `relation` that are stored.
    pub(super) columns: Vec<Scalar>,
    /// Over `columns`: what tells a row's group or partition, or else what a row is looked for by.
    pub(super) keys: Vec<Scalar>,
    /// Of the secure view that the step was cut out of.
    pub(super) shield: Option<Shield>,
}

impl Step {
    /// Tables, and the outlines of earlier steps.
    pub fn sources(&self) -> BTreeSet<ObjectId> {
        self.relation.tables()
    }

    pub fn key_types(&self) -> Vec<SqlType> {
        self.keys.iter().map(|key| key.sql_type).collect()
    }

    /// Where the keys of [`Method::Rows`] are among the columns.
    pub fn key_places(&self) -> Vec<usize> {
        self.keys.iter().filter_map(|key| self.columns.iter().position(|column| column == key)).collect()
    }

    pub(super) fn column_ids(&self) -> Vec<ColumnId> {
        self.columns.iter().filter_map(Scalar::as_column).collect()
    }
}

/// The last step stores `values` of the relation's rows.
pub(super) fn cut(
    binder: &mut Binder,
    relation: Relation,
    values: Vec<(ColumnId, Scalar)>,
    target: &TableSchema,
    is_incremental: bool,
) -> Vec<Step> {
    let columns: Vec<_> = values.iter().map(|(id, value)| value.read_from(*id)).collect();
    let mut relation = relation.project(values);
    let mut cutter = Cutter { binder, reads: HashMap::new(), steps: Vec::new() };
    let mut groups = None;
    if is_incremental {
        relation.visit(&mut |operator| operator.scalars().into_iter().for_each(|value| cutter.note(value)));
        // A target that shows each row's group needs no second copy of its rows.
        groups = shown_keys(&relation);
        if groups.is_some() {
            cutter.cut_below_groups(&mut relation, None)
        } else {
            cutter.cut(&mut relation, None)
        }
    }
    let method = if groups.is_some() { Method::Groups } else { Method::Rows };
    let searched = || columns.iter().filter(|column| has_bounds(column)).take(SEARCH_COLUMNS_MAX).cloned();
    let keys = groups.unwrap_or_else(|| searched().collect());
    let (outline, shield) = (cutter.outline(target.clone()), concealing_shield(&relation));
    cutter.steps.push(Step { method, outline, relation, columns, keys, shield });
    cutter.steps
}

struct Cutter<'b, 'a> {
    binder: &'b mut Binder<'a>,
    /// Every column that the query reads.
    reads: HashMap<ColumnId, Scalar>,
    steps: Vec<Step>,
}

impl Cutter<'_, '_> {
    fn note(&mut self, value: &Scalar) {
        value.visit(&mut |node| self.reads.extend(node.as_column().map(|id| (id, node.clone()))));
    }

    fn outline(&self, schema: TableSchema) -> TableSnapshot {
        let table_id = ObjectId(u64::MAX - self.steps.len() as u64);
        TableSnapshot { table_id, schema, version: 0, partitions: Vec::new() }
    }

    /// Puts a step's table in the place of each aggregation and window.
    fn cut(&mut self, relation: &mut Relation, shield: Option<&Shield>) {
        if matches!(relation, Relation::Aggregate { .. }) || is_window(relation) {
            self.cut_below_groups(relation, shield);
            *relation = self.store(std::mem::replace(relation, Relation::Unit), shield);
        } else {
            let shield = shield_within(relation, shield);
            relation.inputs_mut().into_iter().for_each(|input| self.cut(input, shield.as_ref()));
        }
    }

    fn cut_below_groups(&mut self, relation: &mut Relation, shield: Option<&Shield>) {
        let shield = shield_within(relation, shield);
        let is_grouping = matches!(relation, Relation::Aggregate { .. } | Relation::Window { .. });
        let next = if is_grouping { Self::cut } else { Self::cut_below_groups };
        relation.inputs_mut().into_iter().for_each(|input| next(self, input, shield.as_ref()));
    }

    /// Makes the relation a step, and returns what reads its rows back.
    fn store(&mut self, mut relation: Relation, shield: Option<&Shield>) -> Relation {
        let keys = result_keys(&relation).unwrap_or_default();
        let method = if merge::suits(&relation) { Method::Totals } else { Method::Groups };
        let all: Vec<_> = if let Relation::Aggregate { keys, aggregates, .. } = &mut relation {
            if method == Method::Totals {
                merge::add_counts(self.binder, aggregates);
            }
            keys.iter().chain(&*aggregates).map(|(id, value)| value.read_from(*id)).collect()
        } else {
            let mut ids = Vec::from_iter(relation.columns());
            ids.sort_unstable_by_key(|id| id.0);
            ids.iter().filter_map(|id| self.reads.get(id).cloned()).collect()
        };
        // No table has a column of the type of a bare NULL.
        let (nulls, mut columns): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|column| column.sql_type == SqlType::Null);
        if columns.is_empty() {
            let (id, value) = (self.binder.new_column(), Scalar::boolean(true));
            columns.push(value.read_from(id));
            relation = relation.extend(vec![(id, value)]);
        }
        let stored =
            (1..).zip(&columns).map(|(field, value)| Column::new(field, format!("${field}"), value.sql_type));
        let outline = self.outline(TableSchema { columns: stored.collect() });
        let step = Step { method, outline, relation, columns, keys, shield: shield.cloned() };
        let table = Relation::Table { snapshot: Rc::new(step.outline.clone()), columns: step.column_ids() };
        self.steps.push(step);
        let nulls =
            nulls.iter().filter_map(|column| Some((column.as_column()?, Scalar::null(SqlType::Null))));
        let nulls: Vec<_> = nulls.collect();
        if nulls.is_empty() { table } else { table.extend(nulls) }
    }
}

/// With the conditions of its QUALIFY, so that only the rows that pass are stored.
fn is_window(relation: &Relation) -> bool {
    match relation {
        Relation::Filter { input, .. } => is_window(input),
        other => matches!(other, Relation::Window { .. }),
    }
}

/// Of the barriers around the operator's inputs, the outermost that conceals errors, or else the outermost.
fn shield_within(operator: &Relation, outer: Option<&Shield>) -> Option<Shield> {
    let own = if let Relation::Barrier { shield, .. } = operator { Some(shield) } else { None };
    outer.into_iter().chain(own).min_by_key(|shield| !shield.conceals_errors).cloned()
}

/// A barrier above the step's aggregation or window, whose keys are also computed apart from it.
fn concealing_shield(relation: &Relation) -> Option<Shield> {
    match (relation, &relation.inputs()[..]) {
        (Relation::Aggregate { .. } | Relation::Window { .. }, _) => None,
        (_, [input]) => shield_within(relation, concealing_shield(input).as_ref()),
        _ => None,
    }
}

/// The calls all have the same.
pub(super) fn partition_keys(calls: &[(ColumnId, Scalar)]) -> &[Scalar] {
    match calls.first() {
        Some((_, Scalar { op: Op::Window(window), args, .. })) => &args[..window.partition_keys],
        _ => &[],
    }
}

/// The input of the step's aggregation or window, and the keys over that input.
pub(super) fn grouped_rows(relation: &mut Relation) -> Option<(&mut Relation, Vec<Scalar>)> {
    match relation {
        Relation::Aggregate { input, keys, .. } => {
            Some((input, typed(keys.iter().map(|(_, key)| key.clone()))))
        }
        Relation::Window { input, columns } => Some((input, typed(partition_keys(columns).iter().cloned()))),
        other => grouped_rows(other.inputs_mut().pop()?),
    }
}

/// A bare NULL tells no groups apart.
fn typed(keys: impl Iterator<Item = Scalar>) -> Vec<Scalar> {
    keys.filter(|key| key.sql_type != SqlType::Null).collect()
}

/// The keys of the topmost aggregation or window, as values over the relation's columns, if it has them.
fn result_keys(relation: &Relation) -> Option<Vec<Scalar>> {
    match relation {
        Relation::Aggregate { keys, .. } => Some(typed(keys.iter().map(|(id, key)| key.read_from(*id)))),
        Relation::Window { columns, .. } => Some(typed(partition_keys(columns).iter().cloned())),
        Relation::Filter { input, .. } | Relation::Sort { input, .. } | Relation::Barrier { input, .. } => {
            result_keys(input)
        }
        Relation::Project { input, columns } => {
            let shown = |key: &Scalar| {
                columns.iter().find(|(_, value)| value == key).map(|(id, _)| key.read_from(*id))
            };
            result_keys(input)?.iter().map(shown).collect()
        }
        _ => None,
    }
}

/// Totals are kept beside the target, as they need counts that it lacks.
fn shown_keys(relation: &Relation) -> Option<Vec<Scalar>> {
    let keys = result_keys(relation)?;
    let mut operator = relation;
    while !matches!(operator, Relation::Aggregate { .. } | Relation::Window { .. }) {
        operator = operator.inputs().pop()?;
    }
    (!merge::suits(operator)).then_some(keys)
}

/// Whether equal values have equal bits and sort as those do, so that a scan can skip by a range of them.
pub(super) fn has_bounds(value: &Scalar) -> bool {
    match value.sql_type {
        SqlType::Number { .. } | SqlType::Date | SqlType::Time { .. } => true,
        SqlType::Timestamp { kind, .. } => kind != TimestampKind::Tz,
        SqlType::Varchar { .. } => value.collation.is_none(),
        _ => false,
    }
}
