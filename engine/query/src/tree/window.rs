//! Window functions.

use std::rc::Rc;

use arrow::compute::SortOptions;
use moulin_types::SqlType;
use serde::{Deserialize, Serialize};

use super::{Op, Scalar, SortKey};

/// Its scalar's arguments are the partition keys, the sort keys, two for each [`Bound::Value`], and then
/// the function's own.
#[derive(Clone, PartialEq)]
pub(crate) struct Window {
    pub function: WindowFunction,
    pub partition_keys: usize,
    pub order: Vec<SortOptions>,
    pub frame: Frame,
}

#[derive(Clone, PartialEq)]
pub(crate) enum WindowFunction {
    Positional(Positional),
    /// Holds an [`Op::Aggregate`].
    Aggregate(Op),
    /// Takes whole partitions, with each row's number in its partition as one more argument.
    Kernel(super::Kernel),
}

/// A function that only counts rows or picks one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Positional {
    RowNumber,
    Rank,
    DenseRank,
    PercentRank,
    CumeDist,
    Ntile(usize),
    /// Takes a value, a default, and how many rows to look ahead.
    Lead {
        ignore_nulls: bool,
    },
    /// The value in a row of the frame, counted from 0. Rows in which a second argument is NULL do not count.
    Nth {
        index: usize,
        from_last: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Frame {
    pub start: Bound,
    pub end: Bound,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Bound {
    Unbounded,
    /// So many rows after the current one.
    Rows(i64),
    /// The rows that sort as the current one does.
    Peers,
    /// The rows whose first argument equals the current row's second.
    Value,
}

impl Frame {
    pub const WHOLE: Self = Self { start: Bound::Unbounded, end: Bound::Unbounded };
    pub const SO_FAR: Self = Self { start: Bound::Unbounded, end: Bound::Rows(0) };

    pub fn value_bounds(self) -> usize {
        [self.start, self.end].iter().filter(|bound| **bound == Bound::Value).count()
    }
}

impl Window {
    pub fn key_count(&self) -> usize {
        self.partition_keys + self.order.len()
    }
}

/// An OVER clause.
#[derive(Clone)]
pub(crate) struct Over {
    pub partition: Vec<Scalar>,
    pub order: Vec<SortKey>,
    pub frame: Frame,
    /// The arguments of the frame's bounds.
    pub bounds: Vec<Scalar>,
}

impl Over {
    pub fn new(partition: Vec<Scalar>, order: Vec<SortKey>, frame: Frame) -> Self {
        Self { partition, order, frame, bounds: Vec::new() }
    }

    pub fn call(&self, function: WindowFunction, args: Vec<Scalar>, sql_type: SqlType) -> Scalar {
        let order = self.order.iter().map(|key| SortOptions::new(!key.ascending, key.nulls_first)).collect();
        let window = Window { function, partition_keys: self.partition.len(), order, frame: self.frame };
        let keys = self.partition.iter().chain(self.order.iter().map(|key| &key.value));
        let value = args.first().cloned().unwrap_or_else(|| Scalar::null(sql_type));
        let args = keys.chain(&self.bounds).cloned().chain(args).collect();
        Scalar::new(Op::Window(Rc::new(window)), args, sql_type).collated_as(&value)
    }

    /// A function that numbers rows from 1.
    pub fn number(&self, function: Positional) -> Scalar {
        let sql_type = SqlType::Number { precision: 18, scale: 0 };
        let mut number = self.call(WindowFunction::Positional(function), Vec::new(), sql_type);
        number.nullable = false;
        number
    }
}
