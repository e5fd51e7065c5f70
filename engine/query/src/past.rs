//! What the binder and the engine tell each other about the past: AT, BEFORE, CHANGES and streams.

use std::sync::Arc;

use jiff::Timestamp;
use moulin_sql::ast;
use moulin_storage::{ObjectId, RowDelta, TableSnapshot};
use moulin_types::{ObjectName, Result};

use crate::bind::Binder;
use crate::{BindContext, Table};

/// Marks a snapshot that holds a table's inserted or deleted rows, and so is none of its versions.
pub(crate) const CHANGES_VERSION: u64 = u64::MAX;

/// An AT, BEFORE or END clause.
#[derive(Clone, Debug)]
pub struct Moment {
    pub point: Point,
    pub before: bool,
}

#[derive(Clone, Debug)]
pub enum Point {
    Time(Timestamp),
    /// A query id.
    Statement(String),
    /// A stream's offset.
    Stream(ObjectName),
}

/// How a query looks at a named table or view, if not as it is now.
#[derive(Clone, Debug)]
pub enum Lens {
    At(Moment),
    Changes {
        append_only: bool,
        start: Moment,
        end: Option<Moment>,
    },
    /// For its columns alone. It must be something whose changes are tracked.
    Outline,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Insert,
    Delete,
}

/// The rows of a stream or a CHANGES clause.
pub enum ChangeFeed {
    /// Of a view, or a table's outline.
    Derived { source: Table, span: Arc<dyn Span> },
    /// Of a directory table or an external table, whose rows have no ids. At least one.
    Listed(Vec<ListedChanges>),
}

pub struct ListedChanges {
    pub rows: Table,
    pub action: Action,
    pub is_update: bool,
}

/// A range of versions, over which any table can be read. Its methods may block.
pub trait Span: Send + Sync {
    /// Fails unless the range can be read of a source that consists of these tables and views.
    fn admit(&self, reads: &[ObjectId]) -> Result<()>;

    /// If so, a table at the end of the range counts as what it was at the start, and what was inserted.
    fn only_appends(&self) -> bool;

    fn delta(&self, table: ObjectId) -> Result<RowDelta>;

    /// The table where the rows with this action are found: at the start for deleted rows, else at the end.
    fn snapshot(&self, table: ObjectId, action: Action) -> Result<TableSnapshot>;

    /// Tells this table's row ids from those of unrelated tables.
    fn lineage(&self, table: ObjectId) -> Result<ObjectId>;
}

impl BindContext<'_> {
    /// Evaluates a call of AT or BEFORE.
    pub fn moment(&self, call: &ast::Expr) -> Result<Moment> {
        Binder::new(self).moment(call)
    }

    /// The source and each table and view in it, as [`Span::admit`] gets them. Fails if its changes cannot be
    /// tracked.
    pub fn tracked_objects(&self, source: Table) -> Result<Vec<ObjectId>> {
        let mut binder = Binder::new(self);
        binder.secrecy.reads_no_rows = true;
        Ok(binder.outline(source)?.1)
    }
}
