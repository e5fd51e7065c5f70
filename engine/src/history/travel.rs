//! Time Travel: tables and views as they were, and their CHANGES between two moments.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use moulin_query::{Action, ChangeFeed, Lens, Moment, Point, Span, Table};
use moulin_storage::{
    Committed, Instant, Object, ObjectId, ObjectKind, Reach, Reader, RowDelta, TableSnapshot,
};
use moulin_types::{Error, ErrorCode, Result};

use super::stream;
use crate::ddl::view;
use crate::journal::unknown_statement;
use crate::{StatementContext, derived};

/// The version that a clause stands for. It may wait for a commit, so it must not be called within one.
pub(super) fn instant(context: &StatementContext, Moment { point, before }: &Moment) -> Result<Instant> {
    let at = |time: Timestamp| {
        let last =
            if *before { time.checked_sub(SignedDuration::from_nanos(1)).unwrap_or(time) } else { time };
        Ok(Instant { version: context.store().settled_version_at(last)?, time })
    };
    match point {
        Point::Time(time) if *time > context.now() => Err(Error::new(
            ErrorCode::NoHistory,
            format!("Future data is not yet available: it is not {time} yet."),
        )),
        Point::Time(time) => at(*time),
        Point::Statement(text) => {
            let id = text.parse().map_err(|_| unknown_statement(text))?;
            match context.store().read(|reader| reader.commits_of(id))? {
                Some(Committed { first, .. }) if *before => {
                    Ok(Instant { version: first.version - 1, ..first })
                }
                Some(Committed { last, .. }) => Ok(last),
                None => {
                    let ended = context.engine().journal.find(id)?.and_then(|statement| statement.ended_at);
                    at(ended.ok_or_else(|| unknown_statement(text))?)
                }
            }
        }
        // A stream holds its history whatever the retention.
        Point::Stream(name) => context.store().read(|reader| {
            let found = context.resolve_in(reader, ObjectKind::Stream, name)?;
            Ok(Instant { version: stream::fresh(context, reader, &found)?.offset, time: context.now() })
        }),
    }
}

pub(super) fn check_reach(
    context: &StatementContext,
    reader: &Reader,
    object: &Object,
    instant: Instant,
    reach: Reach,
) -> Result<()> {
    if reader.can_reach(object, instant, reach, context.now())? {
        Ok(())
    } else {
        Err(Error::no_history(object.kind.label(), &object.name))
    }
}

/// A view has no past of its own, so only the others of `ids` count.
pub(super) fn check_all_reach(
    context: &StatementContext,
    reader: &Reader,
    ids: &[ObjectId],
    instant: Instant,
) -> Result<()> {
    for &id in ids {
        if let Some(source) = reader.object_ever(id)?.filter(|found| !found.kind.is_view()) {
            check_reach(context, reader, &source, instant, Reach::TimeTravel)?;
        }
    }
    Ok(())
}

/// Whether a refresh inserts a row or updates one depends on how it ran, so the inserted ones alone mean nothing.
pub(super) fn check_appends(reader: &Reader, reads: &[ObjectId]) -> Result<()> {
    for &id in reads {
        if reader.object_ever(id)?.is_some_and(|source| source.kind == ObjectKind::DynamicTable) {
            return Err(Error::unsupported("APPEND_ONLY on a dynamic table"));
        }
    }
    Ok(())
}

/// A view, or a table's columns.
pub(super) fn outline(reader: &Reader, source: &Object) -> Result<Table> {
    match source.kind {
        ObjectKind::Table | ObjectKind::DynamicTable => reader.outline(source.id).map(Table::Stored),
        ObjectKind::MaterializedView => derived::as_view(reader, source).map(Table::View),
        ObjectKind::View => view::open(reader, source).map(Table::View),
        kind => Err(no_past(kind.label(), &source.name)),
    }
}

pub(crate) fn no_past(kind: &str, name: &str) -> Error {
    Error::invalid(format!(
        "{kind} '{name}' has no Time Travel and no CHANGES, so no dynamic table, materialized view or view with a \
         stream can read it."
    ))
}

/// The version up to which streams and CHANGES read: the same throughout a transaction, or else a statement.
pub(super) fn end_of_changes(context: &StatementContext, reader: &Reader) -> Result<u64> {
    let version = reader.version()?;
    Ok(context.transaction_start().unwrap_or_else(|| *context.changes_end.get_or_init(|| version)))
}

/// What a name in a FROM clause gives when it is not read as it is now.
pub(crate) fn open(
    context: &StatementContext,
    reader: &Reader,
    object: &Object,
    lens: &Lens,
) -> Result<Table> {
    match lens {
        Lens::At(moment) if matches!(object.kind, ObjectKind::Table | ObjectKind::DynamicTable) => {
            let instant = instant(context, moment)?;
            // The statement's own reader may be older than that.
            context.store().read(|reader| {
                check_reach(context, reader, object, instant, Reach::TimeTravel)?;
                derived::check_filled_at(reader, object, instant.version)?;
                reader.snapshot_at(object.id, instant.version).map(Table::Stored)
            })
        }
        Lens::At(_) | Lens::Outline => outline(reader, object),
        Lens::Changes { append_only, start, end } => {
            let (source, start) = (outline(reader, object)?, instant(context, start)?);
            let through = match end {
                Some(end) => instant(context, end)?.version,
                None => end_of_changes(context, reader)?.max(start.version),
            };
            if through < start.version {
                return Err(Error::invalid("The END of CHANGES is before its start."));
            }
            let rows = if *append_only { ChangedRows::Appended } else { ChangedRows::Net };
            let span = Versions {
                context: context.clone(),
                after: start.version,
                through,
                rows,
                of: Of::Clause(start),
            };
            Ok(Table::Changes(Box::new(ChangeFeed::Derived { source, span: Arc::new(span) })))
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ChangedRows {
    Net,
    Appended,
    /// Every row at the end, as if the tables had been empty.
    All,
}

pub(super) enum Of {
    Clause(Instant),
    /// Its name, and what it read when it was created.
    Stream(String, Vec<ObjectId>),
}

/// Past versions never change and the statement's pin keeps them, so any reader will do.
pub(super) struct Versions {
    pub context: StatementContext,
    pub after: u64,
    pub through: u64,
    pub rows: ChangedRows,
    pub of: Of,
}

impl Span for Versions {
    fn admit(&self, reads: &[ObjectId]) -> Result<()> {
        if self.rows == ChangedRows::Appended {
            self.context.store().read(|reader| check_appends(reader, reads))?;
        }
        match &self.of {
            Of::Stream(_, expected) if expected == reads => Ok(()),
            Of::Stream(name, _) => Err(stream::stale(name, stream::REBOUND)),
            Of::Clause(start) => {
                self.context.store().read(|reader| check_all_reach(&self.context, reader, reads, *start))
            }
        }
    }

    fn only_appends(&self) -> bool {
        self.rows != ChangedRows::Net
    }

    fn delta(&self, table: ObjectId) -> Result<RowDelta> {
        let store = self.context.store();
        store.read(|reader| match self.rows {
            ChangedRows::Net => reader.row_delta(store.files(), table, self.after, self.through),
            ChangedRows::Appended => reader.appended_rows(table, self.after, self.through),
            ChangedRows::All => Ok(RowDelta {
                inserted: reader.snapshot_at(table, self.through)?,
                deleted: reader.outline(table)?,
            }),
        })
    }

    fn snapshot(&self, table: ObjectId, action: Action) -> Result<TableSnapshot> {
        self.context.store().read(|reader| match action {
            Action::Insert => reader.snapshot_at(table, self.through),
            Action::Delete if self.rows == ChangedRows::All => reader.outline(table),
            Action::Delete => reader.snapshot_at(table, self.after),
        })
    }

    fn lineage(&self, table: ObjectId) -> Result<ObjectId> {
        self.context.store().read(|reader| reader.clone_group(table))
    }
}
