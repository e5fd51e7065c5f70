//! Derives the changes of a query from those of its tables, for streams and for refreshes.
//!
//! At either end of a span, a relation's rows are its unchanged ones and that end's changed ones. A row that only may
//! have changed counts as changed at both ends, and cancels out later. No expression meets a pair of rows that never
//! existed at the same time.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use datafusion::logical_expr::Operator;
use moulin_storage::{ObjectId, RowDelta, TableSnapshot};
use moulin_types::{Error, ErrorCode, Result, SqlType};

use super::Binder;
use crate::functions::tracking;
use crate::past::CHANGES_VERSION;
use crate::tree::{ColumnId, FlattenColumn, JoinKind, Op, Relation, Scalar};
use crate::{Action, Span};

pub(super) const ROW_ID_TYPE: SqlType = SqlType::Varchar { length: 40 };
const ACTIONS: [Action; 2] = [Action::Insert, Action::Delete];

/// A relation, and values over its columns.
pub(crate) type Arm = (Relation, Vec<Scalar>);

/// What comes with each row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tag {
    /// Made of the ids of its base rows, and so the same before and after an update.
    Id,
    /// -1 for a deleted row, and otherwise 1.
    Sign,
}

/// Some of a relation's rows.
#[derive(Clone)]
struct Tracked {
    relation: Relation,
    tag: Scalar,
}

/// Inserted rows are found at the end of the span, and deleted ones at its start.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    /// Without an action, those of both.
    Changed(Option<Action>),
    Unchanged,
    All(Action),
}

pub(crate) struct Tracker<'b, 'a> {
    binder: &'b mut Binder<'a>,
    span: &'b dyn Span,
    tag: Tag,
    deltas: HashMap<ObjectId, RowDelta>,
}

impl<'b, 'a> Tracker<'b, 'a> {
    pub fn new(binder: &'b mut Binder<'a>, span: &'b dyn Span, tag: Tag) -> Self {
        Self { binder, span, tag, deltas: HashMap::new() }
    }

    /// The `values` and then the tag of each changed row: without an action of both kinds, which only signs tell
    /// apart. The relation's tables are outlines. There is no arm if there can be no such row.
    pub fn changes(
        &mut self,
        rows: &Relation,
        values: &[Scalar],
        action: Option<Action>,
    ) -> Result<Vec<Arm>> {
        let changed = self.rows(rows, Part::Changed(action))?.into_iter();
        Ok(changed.map(|Tracked { relation, tag }| (relation, [values, &[tag]].concat())).collect())
    }

    /// Relations with the columns of `relation`, which together have the part's rows. All rows take one at most.
    fn rows(&mut self, relation: &Relation, part: Part) -> Result<Vec<Tracked>> {
        match relation {
            Relation::Table { snapshot, columns } => self.table(snapshot, columns, part),
            Relation::Unit | Relation::Rows { .. } => {
                Ok(if matches!(part, Part::Changed(_)) { Vec::new() } else { vec![self.constant(relation)] })
            }
            Relation::Sort { input, .. } => self.rows(input, part),
            // Only a policy under a stream leaves subqueries in these two. They read their tables as those are now.
            Relation::Filter { input, predicate } => {
                self.each(input, part, |binder, rows| binder.filter(rows, predicate.clone()))
            }
            Relation::Extend { input, columns } => self.each(input, part, |binder, rows| {
                let mut columns = columns.clone();
                Ok(binder.join_subqueries(rows, columns.iter_mut().map(|(_, value)| value))?.extend(columns))
            }),
            Relation::Barrier { input, shield } => {
                self.each(input, part, |binder, rows| Ok(binder.shielded(rows, shield.clone())))
            }
            Relation::Keep { input, columns } => {
                let keep = |Tracked { relation, tag }| Tracked {
                    relation: relation.keep(columns.iter().copied().chain(tag.columns())),
                    tag,
                };
                Ok(self.rows(input, part)?.into_iter().map(keep).collect())
            }
            Relation::Project { input, columns } => {
                let inputs = self.rows(input, part)?;
                let project = |Tracked { relation, mut tag }| {
                    let mut columns = columns.clone();
                    if tag.as_literal().is_none() {
                        let column = self.binder.new_column();
                        let read = tag.read_from(column);
                        columns.push((column, std::mem::replace(&mut tag, read)));
                    }
                    Tracked { relation: relation.project(columns), tag }
                };
                Ok(inputs.into_iter().map(project).collect())
            }
            Relation::Flatten { input, value, options, columns } => {
                let inputs = self.rows(input, part)?;
                let path = Scalar::column(columns[FlattenColumn::Path as usize], SqlType::TEXT, true);
                let flatten = |Tracked { relation, tag }| Tracked {
                    relation: Relation::Flatten {
                        input: Box::new(relation),
                        value: value.clone(),
                        options: options.clone(),
                        columns: columns.clone(),
                    },
                    tag: if self.tag == Tag::Id { row_id(0, vec![tag, path.clone()]) } else { tag },
                };
                Ok(inputs.into_iter().map(flatten).collect())
            }
            Relation::UnionAll { inputs, columns } => self.union_all(inputs, columns, part),
            Relation::Join { kind, left, right, on } => match kind {
                JoinKind::Inner => self.inner_join(left, right, on, part),
                JoinKind::Right => self.directed_join(right, JoinKind::Left, left, on, part),
                JoinKind::Full => self.full_join(left, right, on, part),
                _ => self.directed_join(left, *kind, right, on, part),
            },
            _ => Err(Error::internal("changes were asked of a query that cannot be tracked")),
        }
    }

    /// Rows that never change.
    fn constant(&self, relation: &Relation) -> Tracked {
        let tag = if self.tag == Tag::Id { Scalar::literal("", ROW_ID_TYPE) } else { sign(Action::Insert) };
        Tracked { relation: relation.clone(), tag }
    }

    /// Puts an operator that keeps its input's columns over each relation of [`Self::rows`].
    fn each(
        &mut self,
        input: &Relation,
        part: Part,
        operator: impl Fn(&mut Binder, Relation) -> Result<Relation>,
    ) -> Result<Vec<Tracked>> {
        let inputs = self.rows(input, part)?.into_iter();
        inputs
            .map(|Tracked { relation, tag }| Ok(Tracked { relation: operator(self.binder, relation)?, tag }))
            .collect()
    }

    fn union_all(&mut self, inputs: &[Arm], columns: &[ColumnId], part: Part) -> Result<Vec<Tracked>> {
        let mut arms = Vec::new();
        for (branch, (input, values)) in (0..).zip(inputs) {
            for Tracked { relation, tag } in self.rows(input, part)? {
                let tag = if self.tag == Tag::Id { row_id(branch, vec![tag]) } else { tag };
                arms.push((relation, values.clone(), tag));
            }
        }
        Ok(self.unite(arms, columns.to_vec()))
    }

    fn unite(
        &mut self,
        arms: Vec<(Relation, Vec<Scalar>, Scalar)>,
        mut columns: Vec<ColumnId>,
    ) -> Vec<Tracked> {
        let Some(mut tag) = arms.first().map(|(.., tag)| tag.clone()) else { return Vec::new() };
        let is_constant = tag.as_literal().is_some() && arms.iter().all(|(.., other)| *other == tag);
        if !is_constant {
            let column = self.binder.new_column();
            columns.push(column);
            tag = tag.read_from(column);
        }
        let arms = arms.into_iter().map(|(relation, mut values, tag)| {
            values.extend((!is_constant).then_some(tag));
            (relation, values)
        });
        vec![Tracked { relation: union(arms.collect(), columns), tag }]
    }

    fn inner_join(
        &mut self,
        left: &Relation,
        right: &Relation,
        on: &[Scalar],
        part: Part,
    ) -> Result<Vec<Tracked>> {
        let Part::Changed(action) = part else {
            let (lefts, rights) = self.both((left, part), (right, part))?;
            return self.pairs(&lefts, JoinKind::Inner, &rights, on);
        };
        let mut joined = Vec::new();
        for action in self.actions_against(right, action)? {
            let all = Part::All(action.unwrap_or(Action::Insert));
            let (lefts, rights) = self.both((left, Part::Changed(action)), (right, all))?;
            joined.extend(self.pairs(&lefts, JoinKind::Inner, &rights, on)?);
        }
        let (rights, lefts) = self.both((right, part), (left, Part::Unchanged))?;
        joined.extend(self.pairs(&lefts, JoinKind::Inner, &rights, on)?);
        Ok(joined)
    }

    /// Without rows on the first side, the other's snapshot is not needed.
    fn both(
        &mut self,
        first: (&Relation, Part),
        second: (&Relation, Part),
    ) -> Result<(Vec<Tracked>, Vec<Tracked>)> {
        let rows = self.rows(first.0, first.1)?;
        let others = if rows.is_empty() { Vec::new() } else { self.rows(second.0, second.1)? };
        Ok((rows, others))
    }

    /// Inserted and deleted rows can share a join only with rows that are the same at both ends.
    fn actions_against(&mut self, other: &Relation, action: Option<Action>) -> Result<Vec<Option<Action>>> {
        Ok(if action.is_none() && self.has_changes(other)? {
            ACTIONS.map(Some).to_vec()
        } else {
            vec![action]
        })
    }

    fn has_changes(&mut self, relation: &Relation) -> Result<bool> {
        for table in relation.tables() {
            if !self.delta(table)?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A join that gives each left row an answer of its own. That may change only if the row has changed, or matches
    /// a right row that has.
    fn directed_join(
        &mut self,
        left: &Relation,
        kind: JoinKind,
        right: &Relation,
        on: &[Scalar],
        part: Part,
    ) -> Result<Vec<Tracked>> {
        let changed = if matches!(part, Part::All(_)) { None } else { self.changed_matches(right, on)? };
        let sift = |kind, rows: Relation| match &changed {
            Some(changed) => rows.join(kind, changed.clone(), on.to_vec()),
            None => rows,
        };
        let mut sides = Vec::new();
        match part {
            Part::All(action) => sides.push((self.rows(left, part)?, action)),
            Part::Unchanged => {
                sides
                    .push((self.each(left, part, |_, rows| Ok(sift(JoinKind::Anti, rows)))?, Action::Insert));
            }
            Part::Changed(action) => {
                for action in self.actions_against(right, action)? {
                    let mut lefts = self.rows(left, Part::Changed(action))?;
                    let action = action.unwrap_or(Action::Insert);
                    if changed.is_some() {
                        for Tracked { relation, tag } in self.rows(left, Part::Unchanged)? {
                            let tag = if self.tag == Tag::Sign { sign(action) } else { tag };
                            lefts.push(Tracked { relation: sift(JoinKind::Semi, relation), tag });
                        }
                    }
                    sides.push((lefts, action));
                }
            }
        }
        let mut joined = Vec::new();
        for (lefts, action) in sides.into_iter().filter(|(lefts, _)| !lefts.is_empty()) {
            let rights = self.all_rows(right, action)?;
            joined.extend(self.pairs(&lefts, kind, &[rights], on)?);
        }
        Ok(joined)
    }

    /// What a join's conditions read of the relation's inserted and deleted rows.
    fn changed_matches(&mut self, relation: &Relation, on: &[Scalar]) -> Result<Option<Relation>> {
        let mut own = relation.columns();
        let (mut columns, mut values) = (Vec::new(), Vec::new());
        for condition in on {
            condition.visit(&mut |node| {
                if let Some(id) = node.as_column().filter(|id| own.remove(id)) {
                    columns.push(id);
                    values.push(node.clone());
                }
            });
        }
        if columns.is_empty() {
            columns.push(self.binder.new_column());
            values.push(Scalar::boolean(true));
        }
        let mut arms = Vec::new();
        for action in ACTIONS {
            let changed = self.rows(relation, Part::Changed(Some(action)))?;
            arms.extend(changed.into_iter().map(|rows| (rows.relation, values.clone())));
        }
        Ok((!arms.is_empty()).then(|| union(arms, columns)))
    }

    fn full_join(
        &mut self,
        left: &Relation,
        right: &Relation,
        on: &[Scalar],
        part: Part,
    ) -> Result<Vec<Tracked>> {
        if let Part::All(action) = part {
            let (lefts, rights) = (self.all_rows(left, action)?, self.all_rows(right, action)?);
            return self.pairs(&[lefts], JoinKind::Full, &[rights], on);
        }
        let mut joined = self.directed_join(left, JoinKind::Left, right, on, part)?;
        let unmatched = self.directed_join(right, JoinKind::Anti, left, on, part)?;
        let nulls = self.constant(&left.clone().filter(vec![Scalar::boolean(false)]));
        joined.extend(self.pairs(&unmatched, JoinKind::Left, &[nulls], &[])?);
        Ok(joined)
    }

    /// Where there is no row, the relation over its outlines has none either.
    fn all_rows(&mut self, relation: &Relation, action: Action) -> Result<Tracked> {
        Ok(self.rows(relation, Part::All(action))?.pop().unwrap_or_else(|| self.constant(relation)))
    }

    /// Only one side's rows may be changed ones.
    fn pairs(
        &mut self,
        lefts: &[Tracked],
        kind: JoinKind,
        rights: &[Tracked],
        on: &[Scalar],
    ) -> Result<Vec<Tracked>> {
        let mut joined = Vec::new();
        for left in lefts {
            for right in rights {
                let relation = left.relation.clone().join(kind, right.relation.clone(), on.to_vec());
                self.binder.count_copy(relation.size())?;
                let tag = match (kind, self.tag) {
                    (JoinKind::Semi | JoinKind::Anti | JoinKind::Mark(_), _) => left.tag.clone(),
                    (_, Tag::Id) => row_id(0, vec![left.tag.clone(), right.tag.clone()]),
                    (_, Tag::Sign) if right.tag == sign(Action::Insert) => left.tag.clone(),
                    (_, Tag::Sign) => right.tag.clone(),
                };
                joined.push(Tracked { relation, tag });
            }
        }
        Ok(joined)
    }

    fn delta(&mut self, table: ObjectId) -> Result<&RowDelta> {
        Ok(match self.deltas.entry(table) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(self.span.delta(table)?),
        })
    }

    fn table(&mut self, outline: &TableSnapshot, columns: &[ColumnId], part: Part) -> Result<Vec<Tracked>> {
        let (table, span) = (outline.table_id, self.span);
        let delta = self.delta(table)?;
        let changes = |rows: &TableSnapshot| TableSnapshot { version: CHANGES_VERSION, ..rows.clone() };
        // Inserted rows that a rewrite has since mixed with unchanged ones.
        let mut moved = None;
        let rows = match part {
            Part::Changed(Some(Action::Insert)) => changes(&delta.inserted),
            Part::Changed(Some(Action::Delete)) => changes(&delta.deleted),
            Part::Changed(None) => return self.signed_table(outline, columns),
            Part::All(_) if span.only_appends() => {
                let mut rows = span.snapshot(table, Action::Delete)?;
                rows.partitions.extend(delta.inserted.partitions.iter().cloned());
                rows
            }
            Part::All(action) => span.snapshot(table, action)?,
            Part::Unchanged if span.only_appends() => span.snapshot(table, Action::Delete)?,
            Part::Unchanged => {
                let (mut rows, mut inserted) =
                    (span.snapshot(table, Action::Insert)?, changes(&delta.inserted));
                let mut new: HashSet<_> = inserted.partitions.iter().map(|partition| partition.id).collect();
                rows.partitions.retain(|partition| !new.remove(&partition.id));
                inserted.partitions.retain(|partition| new.contains(&partition.id));
                moved = Some(inserted).filter(|moved| !moved.partitions.is_empty());
                rows
            }
        };
        let rows = with_columns_of(outline, rows)?;
        if rows.partitions.is_empty() {
            return Ok(Vec::new());
        }
        let tag = sign(if let Part::Changed(Some(action)) = part { action } else { Action::Insert });
        if self.tag == Tag::Sign && moved.is_none() {
            let relation = Relation::Table { snapshot: Rc::new(rows), columns: columns.to_vec() };
            return Ok(vec![Tracked { relation, tag }]);
        }
        let (mut relation, number) = self.scan(rows, columns.to_vec());
        if let Some(moved) = moved {
            let own_columns = columns.iter().map(|_| self.binder.new_column()).collect();
            let (moved, moved_number) = self.scan(with_columns_of(outline, moved)?, own_columns);
            let on = vec![number.clone().compare(Operator::Eq, moved_number)];
            relation = relation.join(JoinKind::Anti, moved, on);
        }
        let tag = if self.tag == Tag::Id { row_id(span.lineage(table)?.0, vec![number]) } else { tag };
        Ok(vec![Tracked { relation, tag }])
    }

    /// The inserted and the deleted rows as one relation, so that what follows is planned and run once.
    fn signed_table(&mut self, outline: &TableSnapshot, columns: &[ColumnId]) -> Result<Vec<Tracked>> {
        let mut changed = Vec::new();
        for action in ACTIONS {
            changed.extend(self.table(outline, columns, Part::Changed(Some(action)))?);
        }
        if changed.len() < 2 {
            return Ok(changed);
        }
        let typed = columns.iter().zip(&outline.schema.columns);
        let values: Vec<_> = typed.map(|(id, column)| Scalar::column(*id, column.sql_type, true)).collect();
        let arms = changed.into_iter().map(|Tracked { relation, tag }| (relation, values.clone(), tag));
        Ok(self.unite(arms.collect(), columns.to_vec()))
    }

    /// The snapshot's rows, and the number of each.
    fn scan(&mut self, snapshot: TableSnapshot, mut columns: Vec<ColumnId>) -> (Relation, Scalar) {
        let number = self.binder.new_column();
        columns.push(number);
        let relation = Relation::Table { snapshot: Rc::new(snapshot.with_row_ids()), columns };
        (relation, Scalar::column(number, SqlType::Number { precision: 18, scale: 0 }, false))
    }
}

impl Binder<'_> {
    /// The rows of at least one arm, in columns of their own.
    pub fn union_of(&mut self, arms: Vec<Arm>) -> Arm {
        let columns: Vec<_> = arms[0].1.iter().map(|_| self.new_column()).collect();
        let read = arms[0].1.iter().zip(&columns).map(|(value, id)| value.read_from(*id)).collect();
        (union(arms, columns), read)
    }
}

/// The rows, in the columns that a query was bound to.
pub(crate) fn with_columns_of(outline: &TableSnapshot, rows: TableSnapshot) -> Result<TableSnapshot> {
    let mut present = rows.schema.columns.iter();
    if outline.schema.columns.iter().all(|column| present.any(|other| other == column)) {
        return Ok(TableSnapshot { schema: outline.schema.clone(), ..rows });
    }
    Err(Error::new(ErrorCode::Conflict, "A table was altered while its changes were read. Try again."))
}

fn union(mut arms: Vec<Arm>, columns: Vec<ColumnId>) -> Relation {
    if arms.len() > 1 {
        return Relation::UnionAll { inputs: arms, columns };
    }
    let (relation, values) = arms.remove(0);
    relation.project(columns.into_iter().zip(values).collect())
}

fn sign(action: Action) -> Scalar {
    Scalar::integer(if action == Action::Insert { 1 } else { -1 })
}

fn row_id(salt: u64, parts: Vec<Scalar>) -> Scalar {
    Scalar::new(Op::Kernel(tracking::row_id(salt)), parts, ROW_ID_TYPE)
}
