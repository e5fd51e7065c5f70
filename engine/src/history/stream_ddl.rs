//! CREATE, ALTER, SHOW and DESCRIBE for streams.

use moulin_query::{Moment, Point, TableRef};
use moulin_sql::{AlterAction, Create, Show, StreamDefinition, quote_name};
use moulin_storage::{Object, ObjectId, ObjectKind, Reader, StreamMode, StreamSpec};
use moulin_types::{Error, ObjectName, Options, Result, Rows, SqlType, Value};

use super::{stream, travel};
use crate::ddl::{dated_text_columns, kind_of, text_columns};
use crate::system::comment_clause;
use crate::{Outcome, StatementContext, StatementKind, ViewProperties};

/// Where a new stream's offset comes from.
enum Start {
    Now,
    Version(u64),
    /// Looked up within the commit, so that nothing that was consumed meanwhile comes again.
    Stream(ObjectId),
}

pub(crate) fn create(
    context: &StatementContext,
    create: &Create,
    definition: &StreamDefinition,
) -> Result<Outcome> {
    if let Some(outcome) = context.check_create(ObjectKind::Stream, create)? {
        return Ok(outcome);
    }
    let source = context.resolve(kind_of(definition.source_kind)?, &definition.source)?;
    context.store().read(|reader| stream::require_source(context, reader, &source))?;
    let (mode, show_initial_rows) = options(context, source.kind, create.options.clone())?;
    let reads = reads(context, &source)?;
    if mode == StreamMode::AppendOnly {
        context.store().read(|reader| travel::check_appends(reader, &reads))?;
    }
    let moment = definition.at.as_ref().map(|call| context.bind(|bind| bind.moment(call))).transpose()?;
    let start = match &moment {
        None => Start::Now,
        Some(Moment { point: Point::Stream(name), .. }) => context.store().read(|reader| {
            let model = context.resolve_in(reader, ObjectKind::Stream, name)?;
            stream::fresh(context, reader, &model).map(|model| Start::Stream(model.id))
        })?,
        Some(moment) => {
            let instant = travel::instant(context, moment)?;
            context.store().read(|reader| travel::check_all_reach(context, reader, &reads, instant))?;
            Start::Version(instant.version)
        }
    };
    let spec = StreamSpec { on: source.id, mode, reads, show_initial_rows };
    let commit = context.create_object(ObjectKind::Stream, create, spec, move |tx, created| {
        let offset = match start {
            Start::Now => tx.version(),
            Start::Version(version) => version,
            Start::Stream(model) => tx.stream(model)?.offset,
        };
        tx.start_stream(&created.object, offset, show_initial_rows)
    });
    commit.wait()
}

/// The mode, and SHOW_INITIAL_ROWS.
fn options(
    context: &StatementContext,
    source: ObjectKind,
    mut options: Options,
) -> Result<(StreamMode, bool)> {
    let mut flag = |name| Ok::<_, Error>(options.take_bool(name)?.unwrap_or(false));
    let (append_only, insert_only, initial) =
        (flag("APPEND_ONLY")?, flag("INSERT_ONLY")?, flag("SHOW_INITIAL_ROWS")?);
    options.finish(&context.action)?;
    if insert_only != (source == ObjectKind::ExternalTable) {
        return Err(Error::invalid(
            "A stream on an external table needs INSERT_ONLY = TRUE, and no other takes it.",
        ));
    }
    if (append_only || initial) && !source.has_rows() && source != ObjectKind::View {
        return Err(Error::invalid("APPEND_ONLY and SHOW_INITIAL_ROWS are for streams on tables and views."));
    }
    let mode = match (append_only, insert_only) {
        (true, _) => StreamMode::AppendOnly,
        (_, true) => StreamMode::InsertOnly,
        _ => StreamMode::Standard,
    };
    Ok((mode, initial))
}

/// Fails if the source's changes cannot be tracked.
fn reads(context: &StatementContext, source: &Object) -> Result<Vec<ObjectId>> {
    if source.kind.has_rows() || source.kind == ObjectKind::View {
        let outline = context.store().read(|reader| travel::outline(reader, source))?;
        return context.describing().bind(|bind| bind.tracked_objects(outline));
    }
    context.bind(|bind| bind.names.table(&TableRef::Registered(source.clone(), Vec::new())))?;
    Ok(vec![source.id])
}

pub(crate) fn alter(
    context: &StatementContext,
    name: &ObjectName,
    if_exists: bool,
    action: AlterAction,
) -> Result<Outcome> {
    let commit =
        context.alter_object(ObjectKind::Stream, name, if_exists, |context, tx, mut stream| match action {
            AlterAction::RenameTo(name) => context.rename_in(tx, &stream, &name),
            AlterAction::Change(change) => {
                context.change_options(&mut stream, Options::default(), change, |_| false)?;
                tx.update_object(&stream)
            }
            AlterAction::Refresh(_) => Err(Error::unsupported("ALTER STREAM .. REFRESH")),
        });
    commit.wait()
}

pub(crate) fn show(context: &StatementContext, show: &Show) -> Result<Outcome> {
    context.show(ObjectKind::Stream, show, &columns(), |reader, listed| row(context, reader, &listed.object))
}

pub(crate) fn describe(context: &StatementContext, name: &ObjectName) -> Result<Outcome> {
    let row = context
        .store()
        .read(|reader| row(context, reader, &context.resolve_in(reader, ObjectKind::Stream, name)?))?;
    Ok(Outcome::rows(StatementKind::Describe, Rows::new(&columns(), [row])?))
}

fn columns() -> Vec<(&'static str, SqlType)> {
    let leading = [
        "name",
        "database_name",
        "schema_name",
        "owner",
        "comment",
        "table_name",
        "source_type",
        "base_tables",
        "type",
        "stale",
        "mode",
    ];
    [
        dated_text_columns(&leading),
        vec![("stale_after", SqlType::TIMESTAMP_LTZ)],
        text_columns(&["invalid_reason", "owner_role_type"]),
        vec![("bytes_held", SqlType::INTEGER)],
    ]
    .concat()
}

fn row(context: &StatementContext, reader: &Reader, object: &Object) -> Result<Vec<Value>> {
    let (name, stream) = (reader.full_name(object)?, reader.stream(object.id)?);
    let staleness = stream::staleness(context, reader, &stream)?;
    let name_of = |id| match reader.object(id)? {
        Some(source) if context.could_name(reader, &source)? => {
            reader.full_name(&source).map(|name| name.to_string())
        }
        _ => Ok("No privilege or table dropped".to_owned()),
    };
    let mut base_tables = stream.sources.iter().map(|&id| name_of(id)).collect::<Result<Vec<_>>>()?;
    for &id in &stream.spec.reads {
        if let Some(view) = reader.object(id)?.filter(|read| read.kind == ObjectKind::View)
            && ViewProperties::shown(context, reader, &view)?.query.is_empty()
        {
            base_tables.clear();
        }
    }
    let source_type = reader.object_ever(stream.spec.on)?.map(|source| match source.kind {
        ObjectKind::ExternalTable => "External Table",
        ObjectKind::DynamicTable => "Dynamic Table",
        kind => kind.label(),
    });
    let mode = match stream.spec.mode {
        StreamMode::Standard => "DEFAULT",
        StreamMode::AppendOnly => "APPEND_ONLY",
        StreamMode::InsertOnly => "INSERT_ONLY",
    };
    Ok(vec![
        object.created_at.into(),
        name.name.into(),
        name.database.into(),
        name.schema.into(),
        object.owner.as_str().into(),
        object.comment.as_deref().unwrap_or_default().into(),
        name_of(stream.spec.on)?.into(),
        source_type.into(),
        base_tables.join(", ").into(),
        "DELTA".into(),
        staleness.is_some().to_string().into(),
        mode.into(),
        reader.stale_after(&stream, context.now())?.into(),
        staleness.as_deref().unwrap_or("N/A").into(),
        "ROLE".into(),
        if staleness.is_some() { 0 } else { reader.bytes_held_by(&stream)? }.into(),
    ])
}

/// The offset is no part of it.
pub(crate) fn ddl(_: &StatementContext, reader: &Reader, stream: &Object, name: &str) -> Result<String> {
    let StreamSpec { on, mode, show_initial_rows, .. } = stream.definition()?;
    let Some(source) = reader.object_ever(on)? else {
        return Ok(format!("-- Stream {} is stale: its source is gone.", name.escape_debug()));
    };
    let ObjectName { database, schema, name: source_name } = reader.full_name(&source)?;
    let parts = database.iter().chain(&schema).chain([&source_name]).map(|part| quote_name(part));
    let mode = match mode {
        StreamMode::Standard => "",
        StreamMode::AppendOnly => " append_only = true",
        StreamMode::InsertOnly => " insert_only = true",
    };
    Ok(format!(
        "create or replace stream {name} on {} {}{mode}{}{};",
        source.kind.label().to_lowercase(),
        parts.skip(if source.parent == stream.parent { 2 } else { 0 }).collect::<Vec<_>>().join("."),
        if show_initial_rows { " show_initial_rows = true" } else { "" },
        comment_clause(stream),
    ))
}
