//! Typed relational operators.

use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use moulin_storage::{ObjectId, TableSnapshot};
use moulin_types::SqlType;

use super::{ColumnId, Flatten, Op, Scalar};
use crate::RowSource;
use crate::barrier::Shield;

#[derive(Clone)]
pub(crate) enum Relation {
    /// One row with no columns.
    Unit,
    Table {
        snapshot: Rc<TableSnapshot>,
        columns: Vec<ColumnId>,
    },
    Rows {
        batch: RecordBatch,
        columns: Vec<(ColumnId, SqlType)>,
    },
    /// Each column comes with its position in the source.
    Source {
        source: Arc<dyn RowSource>,
        columns: Vec<(ColumnId, usize)>,
    },
    /// The integers from 0 up to, but not including, `rows`.
    Sequence {
        rows: i64,
        column: ColumnId,
        time_limit: Option<Duration>,
    },
    /// The first arm's rows, then those that the second makes of the round before, until it makes none.
    Recursive {
        arms: Box<[(Self, Vec<Scalar>); 2]>,
        columns: Vec<ColumnId>,
    },
    /// Stands in the second arm of the nearest [`Self::Recursive`].
    PreviousRound {
        columns: Vec<(ColumnId, SqlType)>,
    },
    /// Computed once, wherever it is read.
    Shared(Rc<Self>),
    /// The same rows, behind a [barrier](crate::barrier).
    Barrier {
        input: Box<Self>,
        shield: Shield,
    },
    /// Adds columns to those of the input.
    Extend {
        input: Box<Self>,
        columns: Vec<(ColumnId, Scalar)>,
    },
    /// Drops the input's other columns.
    Keep {
        input: Box<Self>,
        columns: HashSet<ColumnId>,
    },
    /// Adds window functions that have the same partitions and order.
    Window {
        input: Box<Self>,
        columns: Vec<(ColumnId, Scalar)>,
    },
    /// Adds a number that no other row has or, given a seed, 63 random bits.
    Number {
        input: Box<Self>,
        column: ColumnId,
        seed: Option<u64>,
    },
    /// Repeats each row for each member of `value`, and adds a column for each [`super::FlattenColumn`].
    Flatten {
        input: Box<Self>,
        value: Scalar,
        options: Flatten,
        columns: Vec<ColumnId>,
    },
    Project {
        input: Box<Self>,
        columns: Vec<(ColumnId, Scalar)>,
    },
    Filter {
        input: Box<Self>,
        predicate: Scalar,
    },
    Join {
        kind: JoinKind,
        left: Box<Self>,
        right: Box<Self>,
        on: Vec<Scalar>,
    },
    Aggregate {
        input: Box<Self>,
        keys: Vec<(ColumnId, Scalar)>,
        aggregates: Vec<(ColumnId, Scalar)>,
    },
    /// Each input comes with its value for each of `columns`.
    UnionAll {
        inputs: Vec<(Self, Vec<Scalar>)>,
        columns: Vec<ColumnId>,
    },
    Sort {
        input: Box<Self>,
        keys: Vec<SortKey>,
    },
    Limit {
        input: Box<Self>,
        skip: i64,
        fetch: Option<i64>,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
    /// The left rows that have a match.
    Semi,
    /// The left rows that have none.
    Anti,
    /// Every left row, with a column that tells whether it has a match.
    Mark(ColumnId),
}

#[derive(Clone)]
pub(crate) struct SortKey {
    pub value: Scalar,
    pub ascending: bool,
    pub nulls_first: bool,
}

impl Relation {
    pub fn filter(self, conditions: Vec<Scalar>) -> Self {
        if conditions.is_empty() {
            return self;
        }
        Self::Filter { input: Box::new(self), predicate: Scalar::all(conditions) }
    }

    pub fn project(self, columns: Vec<(ColumnId, Scalar)>) -> Self {
        Self::Project { input: Box::new(self), columns }
    }

    pub fn extend(self, columns: Vec<(ColumnId, Scalar)>) -> Self {
        Self::Extend { input: Box::new(self), columns }
    }

    pub fn keep(self, columns: impl IntoIterator<Item = ColumnId>) -> Self {
        Self::Keep { input: Box::new(self), columns: columns.into_iter().collect() }
    }

    pub fn join(self, kind: JoinKind, right: Self, on: Vec<Scalar>) -> Self {
        Self::Join { kind, left: Box::new(self), right: Box::new(right), on }
    }

    pub fn aggregate(self, keys: Vec<(ColumnId, Scalar)>, aggregates: Vec<(ColumnId, Scalar)>) -> Self {
        Self::Aggregate { input: Box::new(self), keys, aggregates }
    }

    pub fn limit(self, skip: i64, fetch: Option<i64>) -> Self {
        if skip == 0 && fetch.is_none() {
            return self;
        }
        Self::Limit { input: Box::new(self), skip, fetch }
    }

    pub fn inputs(&self) -> Vec<&Self> {
        match self {
            Self::Unit
            | Self::Table { .. }
            | Self::Rows { .. }
            | Self::Source { .. }
            | Self::PreviousRound { .. }
            | Self::Sequence { .. } => Vec::new(),
            Self::Shared(input) => vec![input],
            Self::Recursive { arms, .. } => arms.iter().map(|(input, _)| input).collect(),
            Self::Barrier { input, .. }
            | Self::Extend { input, .. }
            | Self::Keep { input, .. }
            | Self::Window { input, .. }
            | Self::Number { input, .. }
            | Self::Flatten { input, .. }
            | Self::Project { input, .. }
            | Self::Filter { input, .. }
            | Self::Aggregate { input, .. }
            | Self::Sort { input, .. }
            | Self::Limit { input, .. } => vec![input],
            Self::Join { left, right, .. } => vec![left, right],
            Self::UnionAll { inputs, .. } => inputs.iter().map(|(input, _)| input).collect(),
        }
    }

    /// Leaves out the input of a [`Self::Shared`], which has other readers.
    pub fn inputs_mut(&mut self) -> Vec<&mut Self> {
        match self {
            Self::Unit
            | Self::Table { .. }
            | Self::Rows { .. }
            | Self::Source { .. }
            | Self::PreviousRound { .. }
            | Self::Sequence { .. }
            | Self::Shared(_) => Vec::new(),
            Self::Recursive { arms, .. } => arms.iter_mut().map(|(input, _)| input).collect(),
            Self::Barrier { input, .. }
            | Self::Extend { input, .. }
            | Self::Keep { input, .. }
            | Self::Window { input, .. }
            | Self::Number { input, .. }
            | Self::Flatten { input, .. }
            | Self::Project { input, .. }
            | Self::Filter { input, .. }
            | Self::Aggregate { input, .. }
            | Self::Sort { input, .. }
            | Self::Limit { input, .. } => vec![input],
            Self::Join { left, right, .. } => vec![left, right],
            Self::UnionAll { inputs, .. } => inputs.iter_mut().map(|(input, _)| input).collect(),
        }
    }

    /// Visits each operator before its inputs.
    pub fn visit<'a>(&'a self, visitor: &mut impl FnMut(&'a Self)) {
        visitor(self);
        self.inputs().into_iter().for_each(|input| input.visit(visitor));
    }

    /// The stored tables that it reads.
    pub fn tables(&self) -> BTreeSet<ObjectId> {
        let mut tables = BTreeSet::new();
        self.visit(&mut |operator| {
            if let Self::Table { snapshot, .. } = operator {
                tables.insert(snapshot.table_id);
            }
        });
        tables
    }

    pub fn scalars(&self) -> Vec<&Scalar> {
        match self {
            Self::Unit
            | Self::Table { .. }
            | Self::Rows { .. }
            | Self::Source { .. }
            | Self::Sequence { .. }
            | Self::PreviousRound { .. }
            | Self::Shared(_)
            | Self::Barrier { .. }
            | Self::Keep { .. }
            | Self::Number { .. }
            | Self::Limit { .. } => Vec::new(),
            Self::Flatten { value, .. } => vec![value],
            Self::Recursive { arms, .. } => arms.iter().flat_map(|(_, values)| values).collect(),
            Self::Project { columns, .. } | Self::Extend { columns, .. } | Self::Window { columns, .. } => {
                columns.iter().map(|(_, value)| value).collect()
            }
            Self::Filter { predicate, .. } => vec![predicate],
            Self::Join { on, .. } => on.iter().collect(),
            Self::Aggregate { keys, aggregates, .. } => {
                keys.iter().chain(aggregates).map(|(_, value)| value).collect()
            }
            Self::UnionAll { inputs, .. } => inputs.iter().flat_map(|(_, values)| values).collect(),
            Self::Sort { keys, .. } => keys.iter().map(|key| &key.value).collect(),
        }
    }

    /// The columns of this relation's rows.
    pub fn columns(&self) -> HashSet<ColumnId> {
        match self {
            Self::Unit => HashSet::new(),
            Self::Table { columns, .. }
            | Self::UnionAll { columns, .. }
            | Self::Recursive { columns, .. } => columns.iter().copied().collect(),
            Self::Shared(input) => input.columns(),
            Self::Barrier { input, .. } => input.columns(),
            Self::Keep { columns, .. } => columns.clone(),
            Self::Extend { input, columns } | Self::Window { input, columns } => {
                input.columns_and(columns.iter().map(|(id, _)| *id))
            }
            Self::Number { input, column, .. } => input.columns_and([*column]),
            Self::Flatten { input, columns, .. } => input.columns_and(columns.iter().copied()),
            Self::Rows { columns, .. } | Self::PreviousRound { columns } => {
                columns.iter().map(|(id, _)| *id).collect()
            }
            Self::Source { columns, .. } => columns.iter().map(|(id, _)| *id).collect(),
            Self::Sequence { column, .. } => HashSet::from([*column]),
            Self::Project { columns, .. } => columns.iter().map(|(id, _)| *id).collect(),
            Self::Aggregate { keys, aggregates, .. } => {
                keys.iter().chain(aggregates).map(|(id, _)| *id).collect()
            }
            Self::Filter { input, .. } | Self::Sort { input, .. } | Self::Limit { input, .. } => {
                input.columns()
            }
            Self::Join { kind, left, right, .. } => {
                let mut columns = left.columns();
                match kind {
                    JoinKind::Semi | JoinKind::Anti => {}
                    JoinKind::Mark(mark) => columns.extend([*mark]),
                    _ => columns.extend(right.columns()),
                }
                columns
            }
        }
    }

    fn columns_and(&self, added: impl IntoIterator<Item = ColumnId>) -> HashSet<ColumnId> {
        let mut columns = self.columns();
        columns.extend(added);
        columns
    }

    /// The columns of enclosing queries that this relation reads.
    pub fn outer_columns(&self) -> HashSet<ColumnId> {
        let inputs = self.inputs();
        let mut read: HashSet<_> = self.scalars().into_iter().flat_map(Scalar::columns).collect();
        if !read.is_empty() {
            inputs.iter().map(|input| input.columns()).for_each(|own| read.retain(|id| !own.contains(id)));
        }
        read.extend(inputs.iter().flat_map(|input| input.outer_columns()));
        read
    }

    /// Adds every column that any expression reads, wherever it comes from.
    pub fn note_reads(&self, read: &mut HashSet<ColumnId>) {
        for scalar in self.scalars() {
            scalar.visit(&mut |node| {
                if let Op::Column(id) | Op::Member(id) = node.op {
                    read.insert(id);
                } else if let Op::NextValue(draw) = &node.op {
                    read.insert(draw.occurrence);
                }
            });
        }
        self.inputs().into_iter().for_each(|input| input.note_reads(read));
    }

    /// Whether running it again would draw other values.
    pub fn is_volatile(&self) -> bool {
        match self {
            Self::Shared(_) => false,
            Self::Number { seed: Some(_), .. } => true,
            _ => {
                self.scalars().into_iter().any(Scalar::is_volatile)
                    || self.inputs().into_iter().any(Self::is_volatile)
            }
        }
    }

    /// Whether it ends in a LIMIT, which may pick other rows when it is run again, of few enough to hold.
    pub fn picks_few_rows(&self) -> bool {
        const ROWS_MAX: i64 = 1_000_000;
        match self {
            Self::Limit { fetch, .. } => fetch.is_some_and(|rows| rows <= ROWS_MAX),
            Self::Extend { input, .. }
            | Self::Keep { input, .. }
            | Self::Project { input, .. }
            | Self::Filter { input, .. }
            | Self::Sort { input, .. } => input.picks_few_rows(),
            _ => false,
        }
    }

    /// Whether the rows change with each round of a recursion around them.
    pub fn reads_previous_round(&self) -> bool {
        match self {
            Self::PreviousRound { .. } => true,
            Self::Recursive { arms, .. } => arms[0].0.reads_previous_round(),
            _ => self.inputs().into_iter().any(Self::reads_previous_round),
        }
    }

    pub fn is_correlated(&self) -> bool {
        !self.outer_columns().is_empty()
    }

    /// How many operators and expression nodes the tree has.
    pub fn size(&self) -> usize {
        let scalars: usize = self.scalars().into_iter().map(Scalar::size).sum();
        1 + scalars + self.inputs().into_iter().map(Self::size).sum::<usize>()
    }
}
