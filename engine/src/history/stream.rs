//! Reading and consuming streams.
//!
//! A consumer locks the stream, and moves its offset in the commit that has its own effects. The lock only makes
//! a second consumer wait; the compare-and-set in that commit is what keeps both from getting a row.

use std::collections::HashSet;
use std::sync::Arc;

use moulin_query::{Action, Arguments, ChangeFeed, ListedChanges, Table, TableRef};
use moulin_storage::registry::RegisteredFile;
use moulin_storage::{
    Deletion, Object, ObjectId, ObjectKind, Privilege, Reader, Stream, StreamMode, StreamSpec, TableSchema,
};
use moulin_types::{Error, ErrorCode, ObjectName, Result, SqlType, TypedValue};
use parking_lot::Mutex;

use super::travel::{self, ChangedRows, Of, Versions};
use crate::{Call, CommitHook, StatementContext};

pub(crate) const HAS_DATA_FUNCTION: &str = "SYSTEM$STREAM_HAS_DATA";
pub(super) const REBOUND: &str = "Its view no longer reads the same tables";

pub(super) fn stale(name: &str, reason: &str) -> Error {
    Error::new(
        ErrorCode::StaleStream,
        format!("Stream '{name}' is stale. {reason}. Create the stream again."),
    )
}

/// Why the stream cannot be read, if it cannot.
pub(crate) fn staleness(
    context: &StatementContext,
    reader: &Reader,
    stream: &Stream,
) -> Result<Option<String>> {
    if let Some(reason) = reader.staleness(stream, context.now())? {
        return Ok(Some(reason));
    }
    let Some(view) = reader.object(stream.spec.on)?.filter(|on| on.kind == ObjectKind::View) else {
        return Ok(None);
    };
    let view = travel::outline(reader, &view)?;
    match context.describing().bind(|bind| bind.tracked_objects(view)) {
        Err(error) if error.is_transient() => Err(error),
        Ok(reads) if reads == stream.spec.reads => Ok(None),
        _ => Ok(Some(REBOUND.to_owned())),
    }
}

/// The stream's state, unless it is stale.
pub(super) fn fresh(context: &StatementContext, reader: &Reader, object: &Object) -> Result<Stream> {
    let stream = reader.stream(object.id)?;
    staleness(context, reader, &stream)?.map_or(Ok(stream), |reason| Err(stale(&object.name, &reason)))
}

/// Fails unless the rows or the files of a stream's source may be read.
pub(super) fn require_source(context: &StatementContext, reader: &Reader, source: &Object) -> Result<()> {
    match source.kind {
        ObjectKind::Stage if context.may(reader, Privilege::Read, source)? => Ok(()),
        ObjectKind::Stage => context.require(reader, Privilege::Usage, source),
        _ => context.require(reader, Privilege::Select, source),
    }
}

/// A stream gives nothing that its reader could not read of its source. Without a source it is stale.
fn require_source_of(context: &StatementContext, reader: &Reader, stream: &Object) -> Result<()> {
    match reader.object(stream.definition::<StreamSpec>()?.on)? {
        Some(source) if context.could_name(reader, &source)? => require_source(context, reader, &source),
        Some(_) => Err(Error::not_found("The source of", &stream.name)),
        None => Ok(()),
    }
}

pub(crate) fn has_data(context: &StatementContext, arguments: &Arguments) -> Result<TypedValue> {
    let [name] = arguments.assign(HAS_DATA_FUNCTION, ["STREAM_NAME"])?;
    let call = Call { context, function: &ObjectName::bare(HAS_DATA_FUNCTION) };
    let name = call.name(ObjectKind::Stream, "STREAM_NAME", name)?;
    context.store().read(|reader| {
        let object = context.resolve_in_for(reader, Privilege::Select, ObjectKind::Stream, &name)?;
        require_source_of(context, reader, &object)?;
        let stream = fresh(context, reader, &object)?;
        Ok(TypedValue::new(SqlType::Boolean, reader.stream_has_data(&stream)?))
    })
}

/// The stream's rows. `files` gives those of a stage's or an external table's registered files.
pub(crate) fn open(
    context: &StatementContext,
    reader: &Reader,
    object: &Object,
    files: impl Fn(&TableRef) -> Result<Table>,
) -> Result<Table> {
    require_source_of(context, reader, object)?;
    let consumes = context.consumes_streams();
    if consumes {
        context.lock_as_of(reader, object)?;
    }
    let stream = reader.stream(object.id)?;
    if let Some(reason) = reader.staleness(&stream, context.now())? {
        return Err(stale(&object.name, &reason));
    }
    let source =
        reader.object(stream.spec.on)?.ok_or_else(|| Error::not_found("The source of", &object.name))?;
    let after = stream.offset;
    let (rows, through) = match stream.spec.mode {
        _ if stream.shows_initial_rows => (ChangedRows::All, after),
        StreamMode::Standard => (ChangedRows::Net, travel::end_of_changes(context, reader)?.max(after)),
        _ => (ChangedRows::Appended, travel::end_of_changes(context, reader)?.max(after)),
    };
    let feed = if source.kind.has_rows() || source.kind == ObjectKind::View {
        let of = Of::Stream(object.name.clone(), stream.spec.reads.clone());
        let span = Arc::new(Versions { context: context.clone(), after, through, rows, of });
        ChangeFeed::Derived { source: travel::outline(reader, &source)?, span }
    } else {
        let added = reader.files_added(source.id, after, through)?;
        let removed = (rows == ChangedRows::Net).then(|| reader.files_removed(source.id, after, through));
        let rows_of = |changed| files(&TableRef::Registered(source.clone(), changed));
        ChangeFeed::Listed(file_changes(added, removed.transpose()?.unwrap_or_default(), rows_of)?)
    };
    if consumes {
        context.on_commit(CommitHook::new(move |tx| tx.consume_stream(&stream, through)));
    }
    Ok(Table::Changes(Box::new(feed)))
}

/// Adds to the statement's commit whatever makes the rows that it deletes quick for a stream to read.
pub(crate) fn keep_deleted_rows(
    context: &StatementContext,
    table: (ObjectId, &TableSchema),
    deleted: &[Deletion],
) -> Result<()> {
    if let Some(copies) =
        context.store().copy_deleted_rows(table, deleted, context.engine().settings().threads)?
    {
        let copies = Mutex::new(Some(copies));
        context.on_commit(CommitHook::new(move |tx| {
            copies.lock().take().map_or(Ok(()), |copies| tx.keep_deleted_rows(copies))
        }));
    }
    Ok(())
}

/// A file that is in both lists was overwritten.
fn file_changes(
    added: Vec<RegisteredFile>,
    removed: Vec<RegisteredFile>,
    rows_of: impl Fn(Vec<RegisteredFile>) -> Result<Table>,
) -> Result<Vec<ListedChanges>> {
    let keys =
        [&added, &removed].map(|files| files.iter().map(|file| file.key.clone()).collect::<HashSet<_>>());
    let mut lists = Vec::new();
    for (action, changed, other_keys) in
        [(Action::Delete, removed, &keys[0]), (Action::Insert, added, &keys[1])]
    {
        let (updated, rest): (Vec<_>, _) =
            changed.into_iter().partition(|file| other_keys.contains(&file.key));
        for (is_update, changed) in [(true, updated), (false, rest)] {
            // The last list is there even if empty, for its columns.
            if !changed.is_empty() || (action, is_update) == (Action::Insert, false) {
                let rows = rows_of(changed)?;
                lists.push(ListedChanges { rows, action, is_update });
            }
        }
    }
    Ok(lists)
}
