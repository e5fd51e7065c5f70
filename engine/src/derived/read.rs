//! Reading a derived table. A dynamic table gives its stored rows.
//!
//! A materialized view always gives what a plain view of its query would, under the settings that it was created with.
//! Its stored rows stand in where they were computed from what the query means to this statement, with the changes since
//! then laid over them. Nothing of that is committed, so a read neither waits for a refresh nor races with one.

use std::sync::Arc;

use moulin_query::{Table, View};
use moulin_sql::parse_query;
use moulin_storage::derived::Pause;
use moulin_storage::{Object, ObjectId, ObjectKind, Reader, TableSchema, TableSnapshot};
use moulin_types::{Error, ErrorCode, Result};

use super::step::has_changes;
use super::{Derived, Recipe};
use crate::StatementContext;
use crate::refresh::{self, Refresh, Versions};

pub(crate) fn open(context: &StatementContext, reader: &Reader, object: Object) -> Result<Table> {
    if object.kind == ObjectKind::DynamicTable {
        if context.acts() {
            check_filled(reader, &object)?;
        }
        return reader.snapshot(object.id).map(Table::Stored);
    }
    let derived = Derived::of(reader, object)?;
    if derived.state.pause == Some(Pause::User) {
        let name = &derived.object.name;
        let message = format!("Materialized View {name} is invalid. Invalidation reason: It is suspended.");
        return Err(Error::compilation(ErrorCode::BrokenView, message));
    }
    let view = view_of(&derived)?;
    // A policy may be part of another table's refresh, which must know the view's own sources.
    if context.is_in_policy {
        return Ok(Table::View(view));
    }
    // Whatever has gone wrong, the query itself tells of it in the proper way, or does without.
    match current_rows(context, reader, &derived, &view) {
        Ok(Some(rows)) => Ok(Table::Stored(rows)),
        Err(error) if error.code() == ErrorCode::Cancelled => Err(error),
        _ => Ok(Table::View(view)),
    }
}

/// Fails for a dynamic table that has yet to get its first rows, which would pass for an empty one.
pub(crate) fn check_filled(reader: &Reader, table: &Object) -> Result<()> {
    check_filled_at(reader, table, u64::MAX)
}

/// The same as of a version.
pub(crate) fn check_filled_at(reader: &Reader, table: &Object, version: u64) -> Result<()> {
    if table.kind != ObjectKind::DynamicTable {
        return Ok(());
    }
    match reader.refresh_state(table.id)?.contents {
        Some(contents) if contents.first_version <= version => Ok(()),
        Some(_) => Err(Error::new(
            ErrorCode::NoHistory,
            format!("Dynamic Table '{}' had not been initialized at the requested time.", table.name),
        )),
        None => Err(Error::invalid(format!(
            "Dynamic Table '{}' is not initialized. Please run a manual refresh or wait for a scheduled refresh before \
             querying.",
            table.name
        ))),
    }
}

/// A materialized view as a plain one.
pub(crate) fn as_view(reader: &Reader, view: &Object) -> Result<View> {
    view_of(&Derived::of(reader, view.clone())?)
}

fn view_of(Derived { object, recipe, .. }: &Derived) -> Result<View> {
    let parameters = recipe.properties.settings.parameters()?;
    Ok(View {
        settings: Some((parameters.formats().clone(), parameters.nulls_are_least())),
        id: object.id,
        name: recipe.name.clone(),
        owner: recipe.owner.clone(),
        secure: recipe.properties.secure,
        columns: object.definition::<TableSchema>()?.columns.into_iter().map(|column| column.name).collect(),
        query: parse_query(&recipe.properties.query)?,
    })
}

/// Whether the object is a materialized view whose stored rows a policy under it keeps from this statement. It blocks.
pub(crate) fn hides_stored_rows(context: &StatementContext, reader: &Reader, id: ObjectId) -> Result<bool> {
    let Some(view) = reader.object(id)?.filter(|found| found.kind == ObjectKind::MaterializedView) else {
        return Ok(false);
    };
    // Binding the query again from within it would not end.
    if context.is_in_policy || context.replaced_view.is_some() {
        return Ok(true);
    }
    let Derived { recipe, state, .. } = Derived::of(reader, view)?;
    let mut owner = owner_of(context, &recipe)?.describing();
    owner.replaced_view = Some(id);
    let Ok(bound) = refresh::analyze(&owner, &*parse_query(&recipe.properties.query)?) else {
        return Ok(true);
    };
    Ok(bound.hides_something() && state.contents.is_none_or(|contents| contents.shape != bound.shape()))
}

/// This statement, within a materialized view.
fn owner_of(context: &StatementContext, view: &Recipe) -> Result<StatementContext> {
    let mut owner = view.at_home(&context.as_role(&view.owner))?;
    // The statement's profile must not show the steps of a secure view.
    owner.profile = Arc::default();
    Ok(owner)
}

/// `None` if the stored rows are of no use to this statement.
fn current_rows(
    context: &StatementContext,
    reader: &Reader,
    derived: &Derived,
    view: &View,
) -> Result<Option<TableSnapshot>> {
    let Some(from) = derived.progress(reader)? else { return Ok(None) };
    let owner = owner_of(context, &derived.recipe)?;
    let bound = refresh::analyze(&owner.describing(), &view.query)?;
    if bound.shape() != from.shape
        || !bound.is_repeatable()
        || !bound.sources().iter().eq(from.versions.keys())
    {
        return Ok(None);
    }
    for &source in bound.sources() {
        if context.has_written(source)? {
            return Ok(None);
        }
    }
    let version = reader.version()?;
    let to: Versions = bound.sources().iter().map(|source| (*source, version)).collect();
    if !has_changes(reader, &from.versions, &to)? {
        return reader.snapshot(view.id).map(Some);
    }
    // A script's own thread cannot drive a refresh's plans.
    let can_run = tokio::runtime::Handle::try_current().is_ok();
    if !can_run || derived.state.pause.is_some() || derived.recipe.is_full_view() {
        return Ok(None);
    }
    if !context.acts() {
        return reader.snapshot(view.id).map(Some);
    }
    context.compute.note_rows();
    let (_turn, schema) = (context.take_turn_at_once()?, derived.object.definition()?);
    let pending = Refresh {
        schema: &schema,
        target: Some((view.id, version)),
        from: Some(&from),
        to,
        is_incremental: true,
    };
    let prepared = refresh::compute(&owner, bound, pending)?;
    let rows = prepared.preview().map_or_else(|| reader.snapshot(view.id), Ok)?;
    context.compute.keep(prepared);
    Ok(Some(rows))
}
