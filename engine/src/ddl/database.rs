//! Databases and schemas.

use moulin_sql::{Create, DropObject, Lifetime, ObjectType, Show};
use moulin_storage::{NewObject, Object, ObjectKind};
use moulin_types::{ObjectName, Result, Rows};
use serde::{Deserialize, Serialize};

use super::show::{dated_text_columns, yes_no};
use crate::session::PUBLIC_SCHEMA;
use crate::{Outcome, StatementContext, StatementKind};

/// Days of Time Travel, as SHOW reports them.
pub(super) const RETENTION_DAYS: &str = "0";

/// The definition of a database or schema.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Container {
    transient: bool,
}

/// Whether the statement's object is transient: by its own word, or because its parent is.
pub(super) fn is_transient(context: &StatementContext, kind: ObjectKind, create: &Create) -> Result<bool> {
    let parent =
        context.store().read(|reader| reader.object(context.parent(reader, kind, &create.name)?))?;
    let inherited = parent.map(|parent| parent.definition::<Container>()).transpose()?;
    Ok(create.lifetime == Lifetime::Transient || inherited.is_some_and(|parent| parent.transient))
}

/// As in Snowflake, a new database or schema becomes the session's current one.
pub(crate) fn create(context: &StatementContext, kind: ObjectKind, create: &Create) -> Result<Outcome> {
    create.options.clone().finish(&context.action)?;
    if let Some(outcome) = context.check_create(kind, create)? {
        return Ok(outcome);
    }
    let container = Container { transient: is_transient(context, kind, create)? };
    let full = context.qualify(kind, &create.name)?;
    let outcome = context.create_object(kind, create, container, move |tx, created| {
        let Object { id, owner, .. } = &created.object;
        if kind == ObjectKind::Database {
            tx.create_object(NewObject::new(ObjectKind::Schema, *id, PUBLIC_SCHEMA, owner, &container)?)?;
        }
        Ok(())
    });
    let outcome = outcome.wait()?;
    let mut state = context.session.state.lock();
    (state.database, state.schema) = match full.schema {
        Some(database) => (Some(database), Some(full.name)),
        None => (Some(full.name), Some(PUBLIC_SCHEMA.to_owned())),
    };
    Ok(outcome)
}

/// A session that drops its current database or schema is left without one.
pub(crate) fn drop(context: &StatementContext, kind: ObjectKind, drop: &DropObject) -> Result<Outcome> {
    let full = context.qualify(kind, &drop.name)?;
    let outcome = context.drop_object(kind, drop).wait()?;
    let mut state = context.session.state.lock();
    if drop.kind == ObjectType::Database && state.database.as_ref() == Some(&full.name) {
        (state.database, state.schema) = (None, None);
    } else if state.database == full.schema && state.schema == Some(full.name) {
        state.schema = None;
    }
    Ok(outcome)
}

pub(crate) fn show_databases(context: &StatementContext, show: &Show) -> Result<Outcome> {
    let columns = dated_text_columns(&[
        "name",
        "is_default",
        "is_current",
        "origin",
        "owner",
        "comment",
        "options",
        "retention_time",
        "kind",
        "owner_role_type",
    ]);
    context.show(ObjectKind::Database, show, &columns, |_, listed| {
        let database = &listed.object;
        Ok(vec![
            database.created_at.into(),
            database.name.as_str().into(),
            yes_no(false),
            yes_no(context.state().database.as_ref() == Some(&database.name)),
            "".into(),
            database.owner.as_str().into(),
            listed.comment(),
            options(database)?.into(),
            RETENTION_DAYS.into(),
            "STANDARD".into(),
            "ROLE".into(),
        ])
    })
}

pub(crate) fn show_schemas(context: &StatementContext, show: &Show) -> Result<Outcome> {
    let columns = dated_text_columns(&[
        "name",
        "is_default",
        "is_current",
        "database_name",
        "owner",
        "comment",
        "options",
        "retention_time",
        "owner_role_type",
    ]);
    context.show(ObjectKind::Schema, show, &columns, |_, listed| {
        let (schema, state) = (&listed.object, context.state());
        Ok(vec![
            schema.created_at.into(),
            schema.name.as_str().into(),
            yes_no(false),
            yes_no(state.database == listed.database && state.schema.as_ref() == Some(&schema.name)),
            listed.database.as_deref().into(),
            schema.owner.as_str().into(),
            listed.comment(),
            options(schema)?.into(),
            RETENTION_DAYS.into(),
            "ROLE".into(),
        ])
    })
}

/// Lists a database's schemas, or a schema's tables.
pub(crate) fn describe(context: &StatementContext, kind: ObjectKind, name: &ObjectName) -> Result<Outcome> {
    let inner = if kind == ObjectKind::Database { ObjectKind::Schema } else { ObjectKind::Table };
    let children =
        context.store().read(|reader| reader.list(inner, context.resolve_in(reader, kind, name)?.id))?;
    let rows = children
        .into_iter()
        .map(|child| vec![child.created_at.into(), child.name.into(), inner.label().to_uppercase().into()]);
    Ok(Outcome::rows(StatementKind::Describe, Rows::new(&dated_text_columns(&["name", "kind"]), rows)?))
}

fn options(container: &Object) -> Result<&'static str> {
    Ok(if container.definition::<Container>()?.transient { "TRANSIENT" } else { "" })
}
