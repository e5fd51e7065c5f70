//! Typed relational operators.

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use arrow::array::RecordBatch;
use moulin_storage::TableSnapshot;
use moulin_types::SqlType;

use super::{ColumnId, Scalar};
use crate::RowSource;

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

    fn inputs(&self) -> Vec<&Self> {
        match self {
            Self::Unit
            | Self::Table { .. }
            | Self::Rows { .. }
            | Self::Source { .. }
            | Self::Sequence { .. } => Vec::new(),
            Self::Project { input, .. }
            | Self::Filter { input, .. }
            | Self::Aggregate { input, .. }
            | Self::Sort { input, .. }
            | Self::Limit { input, .. } => vec![input],
            Self::Join { left, right, .. } => vec![left, right],
            Self::UnionAll { inputs, .. } => inputs.iter().map(|(input, _)| input).collect(),
        }
    }

    fn scalars(&self) -> Vec<&Scalar> {
        match self {
            Self::Unit
            | Self::Table { .. }
            | Self::Rows { .. }
            | Self::Source { .. }
            | Self::Sequence { .. }
            | Self::Limit { .. } => Vec::new(),
            Self::Project { columns, .. } => columns.iter().map(|(_, value)| value).collect(),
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
            Self::Table { columns, .. } | Self::UnionAll { columns, .. } => columns.iter().copied().collect(),
            Self::Rows { columns, .. } => columns.iter().map(|(id, _)| *id).collect(),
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

    /// The columns of enclosing queries that this relation reads.
    pub fn outer_columns(&self) -> HashSet<ColumnId> {
        let inputs = self.inputs();
        let own: HashSet<_> = inputs.iter().flat_map(|input| input.columns()).collect();
        let read = self.scalars().into_iter().flat_map(Scalar::columns).filter(|id| !own.contains(id));
        read.chain(inputs.iter().flat_map(|input| input.outer_columns())).collect()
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
