//! ALTER DYNAMIC TABLE and ALTER MATERIALIZED VIEW, and what a clone of either starts with.

use moulin_sql::{AlterDerived, DerivedAction, PropertyChange, TableAction};
use moulin_storage::derived::{Contents, Pause, RefreshEnd, RefreshState, RefreshTrigger};
use moulin_storage::{Instant, Object, ObjectId, ObjectKind, Privilege, Reader, Transaction};
use moulin_types::{Error, ObjectName, Options, Result, Rows, SqlType};
use tokio::runtime::Handle;

use super::definition::{INITIALIZATION_WAREHOUSE, Schedule, TARGET_LAG};
use super::pass::Order;
use super::{Derived, DerivedProperties, create};
use crate::ddl::{alter_table, kind_of};
use crate::history::retention::RetentionChange;
use crate::{Outcome, StatementContext, StatementKind, TableProperties};

pub(crate) fn alter(context: &StatementContext, statement: AlterDerived) -> Result<Outcome> {
    let AlterDerived { kind, name, if_exists, action } = statement;
    let kind = kind_of(kind)?;
    let pause = |pause| {
        let change =
            move |_: &StatementContext, tx: &Transaction, table: Object| tx.pause_refreshes(table.id, pause);
        context.alter_object_with(Privilege::Operate, kind, &name, if_exists, change).wait()
    };
    match action {
        DerivedAction::Suspend => pause(Some(Pause::User)),
        DerivedAction::Resume => pause(None),
        DerivedAction::Refresh(others) => refresh(context, kind, &[vec![name], others].concat(), if_exists),
        DerivedAction::Secure(secure) => context
            .alter_object(kind, &name, if_exists, move |_, tx, view| {
                update(tx, view, |view| view.secure = secure)
            })
            .wait(),
        DerivedAction::Table(TableAction::Change(change))
            if kind == ObjectKind::DynamicTable && is_of_schedule(&change) =>
        {
            reschedule(context, &name, if_exists, change)
        }
        DerivedAction::Table(action) => {
            match context.store().read(|reader| context.find(reader, kind, &name))? {
                None if !if_exists => Err(context.not_found(kind, &name)),
                _ => alter_table::alter(context, &name, if_exists, action),
            }
        }
    }
}

fn update(tx: &Transaction, mut object: Object, change: impl FnOnce(&mut DerivedProperties)) -> Result<()> {
    let mut properties: TableProperties = object.definition()?;
    if let Some(derivation) = &mut properties.derivation {
        change(derivation);
    }
    object.set_definition(&properties)?;
    tx.update_object(&object)
}

fn keys_of(change: &PropertyChange) -> Vec<&str> {
    match change {
        PropertyChange::Set(options) => options.iter().map(|(key, _)| key).collect(),
        PropertyChange::Unset(keys) => keys.iter().map(String::as_str).collect(),
    }
}

fn is_of_schedule(change: &PropertyChange) -> bool {
    keys_of(change).iter().any(|key| Schedule::KEYS.contains(key))
}

/// OPERATE is enough, unless the statement sets something else too.
fn reschedule(
    context: &StatementContext,
    name: &ObjectName,
    if_exists: bool,
    mut change: PropertyChange,
) -> Result<Outcome> {
    let is_only_schedule = keys_of(&change).iter().all(|key| Schedule::KEYS.contains(key));
    let privilege = if is_only_schedule { Privilege::Operate } else { Privilege::Ownership };
    let retention = RetentionChange::take_from(context, &mut change)?;
    let trial = context.store().read(|reader| {
        let Some(table) = context.find_for(reader, privilege, ObjectKind::DynamicTable, name)? else {
            return Ok(None);
        };
        let (sources, mut recipe) = (reader.source_versions(table.id)?, Derived::of(reader, table)?.recipe);
        take_schedule(context, reader, &mut recipe.properties.schedule, &mut change.clone())?;
        Ok(Some((recipe, sources.into_keys().collect())))
    })?;
    if let Some((recipe, sources)) = trial.filter(|_| keys_of(&change).contains(&TARGET_LAG)) {
        create::upstream(context, &recipe, &sources, None)?;
    }
    let commit = context.alter_object_with(
        privilege,
        ObjectKind::DynamicTable,
        name,
        if_exists,
        move |context, tx, mut table| {
            let mut schedule = Derived::of(tx, table.clone())?.recipe.properties.schedule;
            take_schedule(context, tx, &mut schedule, &mut change)?;
            context.change_options(&mut table, Options::default(), change, |_| false)?;
            retention.apply(tx, &table)?;
            update(tx, table, |properties| properties.schedule = schedule)
        },
    );
    commit.wait()
}

fn take_schedule(
    context: &StatementContext,
    reader: &Reader,
    schedule: &mut Schedule,
    change: &mut PropertyChange,
) -> Result<()> {
    match change {
        PropertyChange::Set(options) => return schedule.set(context, reader, options),
        PropertyChange::Unset(keys) if keys.iter().any(|key| key == INITIALIZATION_WAREHOUSE) => {
            keys.retain(|key| key != INITIALIZATION_WAREHOUSE);
            schedule.initialization_warehouse = None;
        }
        PropertyChange::Unset(_) => {}
    }
    Ok(())
}

/// Those that succeed stay refreshed if another fails.
fn refresh(
    context: &StatementContext,
    kind: ObjectKind,
    names: &[ObjectName],
    if_exists: bool,
) -> Result<Outcome> {
    let mut roots: Vec<ObjectId> = Vec::new();
    for name in names {
        match context.store().read(|reader| context.find_for(reader, Privilege::Operate, kind, name))? {
            Some(table) if roots.contains(&table.id) => {
                return Err(Error::invalid(format!("'{name}' is listed twice.")));
            }
            Some(table) => roots.push(table.id),
            None if if_exists => {}
            None => return Err(context.not_found(kind, name)),
        }
    }
    let pass = Handle::current().block_on(Order::by(context, &roots, RefreshTrigger::Manual).run())?;
    let refreshed =
        pass.results.values().flatten().filter(|reached| reached.refresh.is_some()).count() as u64;
    let mut rows = Vec::new();
    for result in roots.iter().filter_map(|root| pass.results.get(root)) {
        let Some(refresh) = result.clone()?.refresh else { continue };
        let statistics = match refresh.end {
            Some((_, RefreshEnd::Succeeded { inserted, deleted, .. })) if inserted + deleted > 0 => {
                format!(r#"{{"insertedRows":{inserted},"copiedRows":0,"deletedRows":{deleted}}}"#)
            }
            _ => "No new data".to_owned(),
        };
        rows.push(vec![
            refresh.name.to_string().into(),
            statistics.into(),
            refreshed.into(),
            refresh.data_time.into(),
        ]);
    }
    let columns = [
        ("dt_name", SqlType::TEXT),
        ("statistics", SqlType::TEXT),
        ("refreshed_dt_count", SqlType::INTEGER),
        ("data_timestamp", SqlType::TIMESTAMP_LTZ),
    ];
    Ok(Outcome::rows(StatementKind::Ddl, Rows::new(&columns, rows)?))
}

/// Joins the commit of a CLONE. The copy has its original's rows, but its names may mean other tables, so its first
/// refresh starts afresh. A dynamic table waits to be resumed.
pub(crate) fn start_clone(
    tx: &Transaction,
    original: ObjectId,
    clone: ObjectId,
    instant: Instant,
) -> Result<()> {
    let Some(clone) = tx.object(clone)? else { return Ok(()) };
    let contents = tx.refresh_state(original)?.contents;
    let contents =
        contents.filter(|contents| contents.first_version <= instant.version).map(|contents| Contents {
            data_time: contents.data_time.min(instant.time),
            version: tx.version(),
            shape: String::new(),
            ..contents
        });
    tx.set_refresh_state(clone.id, &RefreshState { contents, ..RefreshState::default() })?;
    if clone.kind == ObjectKind::DynamicTable {
        tx.pause_refreshes(clone.id, Some(Pause::Cloned))?;
    }
    update(tx, clone, |properties| properties.is_clone = true)
}
