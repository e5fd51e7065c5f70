//! The statements about warehouses.

use moulin_sql::{AlterWarehouse, Create, DropObject, PropertyChange, Show, WarehouseAction};
use moulin_storage::{NewObject, Object, ObjectId, ObjectKind, Privilege, Reader, Transaction};
use moulin_types::{Error, ObjectName, Options, Result, Rows, SqlType, Value};

use super::definition::{Definition, MONITOR_OPTION, Shape, Share, is_option};
use super::monitor;
use crate::ddl::{dated_text_columns, text_columns, yes_no};
use crate::users::{ADMIN_ROLE, DEFAULT_WAREHOUSE};
use crate::{Outcome, StatementContext, StatementKind};

const KIND: ObjectKind = ObjectKind::Warehouse;

pub(crate) fn create_default(tx: &Transaction) -> Result<()> {
    let warehouse =
        NewObject::new(KIND, ObjectId::ACCOUNT, DEFAULT_WAREHOUSE, ADMIN_ROLE, &Definition::default())?;
    tx.create_object(warehouse).map(|_| ())
}

/// As in Snowflake, a new warehouse becomes the session's.
pub(crate) fn create(context: &StatementContext, create: &Create) -> Result<Outcome> {
    let mut options = create.options.clone();
    let suspended = options.take_bool("INITIALLY_SUSPENDED")?.unwrap_or(false);
    Shape::of(options.clone())?;
    if let Some(outcome) = context.check_create(KIND, create)? {
        return Ok(outcome);
    }
    let (scope, given) = (context.clone(), options.clone());
    let warehouse = Definition { options, suspended, ..Definition::default() };
    let outcome = context.create_object(KIND, create, warehouse, move |tx, created| {
        check_change(&scope, tx, created.replaced.as_ref().map(shape_of).transpose()?, given)
    });
    let outcome = outcome.wait()?;
    context.change_session(|state| state.warehouse = Some(create.name.name.clone()));
    Ok(outcome)
}

fn shape_of(warehouse: &Object) -> Result<Shape> {
    Shape::of(warehouse.definition::<Definition>()?.options)
}

pub(super) fn monitor_of(warehouse: &Object) -> Result<Option<String>> {
    Ok(shape_of(warehouse)?.monitor)
}

/// Fails unless the options are valid, and any change of monitor or of clusters is an administrator's.
fn check_change(
    context: &StatementContext,
    reader: &Reader,
    earlier: Option<Shape>,
    options: Options,
) -> Result<()> {
    let Shape { monitor, remote, .. } = Shape::of(options)?;
    let (earlier_monitor, earlier_remote) =
        earlier.map(|shape| (shape.monitor, shape.remote)).unwrap_or_default();
    if remote.as_ref().map(|remote| &remote.clusters)
        != earlier_remote.as_ref().map(|remote| &remote.clusters)
    {
        context.require_role(reader, ADMIN_ROLE)?;
        remote.map(|remote| remote.open(context.engine())).transpose()?;
    }
    if monitor == earlier_monitor {
        return Ok(());
    }
    context.require_role(reader, ADMIN_ROLE)?;
    monitor
        .map_or(Ok(()), |name| context.resolve_in(reader, monitor::KIND, &ObjectName::bare(name)).map(|_| ()))
}

/// Takes a monitor that is dropped from its warehouses.
pub(super) fn release_from(tx: &Transaction, monitor: &str) -> Result<()> {
    for mut object in tx.list(KIND, ObjectId::ACCOUNT)? {
        if monitor_of(&object)?.as_deref() == Some(monitor) {
            revise(tx, &mut object, |warehouse| _ = warehouse.options.take(MONITOR_OPTION))?;
        }
    }
    Ok(())
}

/// Fails while its monitor keeps it suspended.
pub(super) fn resume(tx: &Transaction, mut object: Object) -> Result<()> {
    monitor::check_quota(tx, &object.name, monitor_of(&object)?.as_deref())?;
    revise(tx, &mut object, |warehouse| (warehouse.suspended, warehouse.resumed_at) = (false, Some(tx.now())))
}

fn revise(tx: &Transaction, object: &mut Object, change: impl FnOnce(&mut Definition)) -> Result<()> {
    let mut warehouse: Definition = object.definition()?;
    change(&mut warehouse);
    warehouse.updated_at = Some(tx.now());
    object.set_definition(&warehouse)?;
    tx.update_object(object)
}

fn set(
    context: &StatementContext,
    tx: &Transaction,
    mut object: Object,
    change: PropertyChange,
) -> Result<()> {
    let (earlier, Definition { options, .. }) = (shape_of(&object)?, object.definition()?);
    let options = context.change_options(&mut object, options, change, is_option)?;
    check_change(context, tx, Some(earlier), options.clone())?;
    revise(tx, &mut object, |warehouse| warehouse.options = options)
}

pub(crate) fn alter(context: &StatementContext, statement: AlterWarehouse) -> Result<Outcome> {
    let AlterWarehouse { name, if_exists, action } = statement;
    let name = name.or_else(|| context.state().warehouse.as_ref().map(ObjectName::bare));
    let name = name.ok_or_else(|| Error::invalid("This session has no current warehouse."))?;
    let renamed = if let WarehouseAction::RenameTo(name) = &action { Some(name.name.clone()) } else { None };
    if renamed.is_some() {
        keep_default(&name)?;
    }
    let privilege = match action {
        WarehouseAction::Resume | WarehouseAction::Suspend | WarehouseAction::AbortQueries => {
            Privilege::Operate
        }
        WarehouseAction::Change(_) => Privilege::Modify,
        WarehouseAction::RenameTo(_) => Privilege::Ownership,
    };
    let is_abort = matches!(action, WarehouseAction::AbortQueries);
    let altered =
        context.alter_object_with(
            privilege,
            KIND,
            &name,
            if_exists,
            |context, tx, mut object| match action {
                WarehouseAction::RenameTo(name) => context.rename_in(tx, &object, &name),
                WarehouseAction::Suspend => revise(tx, &mut object, |warehouse| warehouse.suspended = true),
                WarehouseAction::Resume => resume(tx, object),
                WarehouseAction::Change(change) => set(context, tx, object, change),
                WarehouseAction::AbortQueries => Ok(()),
            },
        );
    let outcome = altered.wait()?;
    // Reading them also gives the queue its new limit.
    let warehouses = context.engine().current_warehouses()?;
    if let Some(warehouse) = warehouses.get(&name.name).filter(|_| is_abort)
        && context.store().read(|reader| context.may(reader, privilege, &warehouse.object))?
    {
        warehouse.queue.stop(|_| Some(Error::cancelled()));
    }
    if renamed.is_some() {
        follow(context, &name, renamed);
    }
    Ok(outcome)
}

pub(crate) fn drop(context: &StatementContext, drop: &DropObject) -> Result<Outcome> {
    keep_default(&drop.name)?;
    let outcome = context.drop_object(KIND, drop).wait()?;
    follow(context, &drop.name, None);
    Ok(outcome)
}

/// Without it, a session that has no warehouse would escape every queue and quota.
fn keep_default(name: &ObjectName) -> Result<()> {
    if name.name != DEFAULT_WAREHOUSE {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{DEFAULT_WAREHOUSE} serves sessions without a warehouse, so it cannot be dropped or renamed."
    )))
}

/// Keeps the session's warehouse in step with what became of it.
fn follow(context: &StatementContext, old: &ObjectName, new: Option<String>) {
    let mut state = context.session.state.lock();
    if state.warehouse.as_ref() == Some(&old.name) {
        state.warehouse = new;
    }
}

pub(crate) fn show(context: &StatementContext, show: &Show) -> Result<Outcome> {
    let typed = |sql_type: SqlType, names: &[&'static str]| -> Vec<_> {
        names.iter().map(|name| (*name, sql_type)).collect()
    };
    let columns = [
        text_columns(&["name", "state", "type", "size"]),
        typed(
            SqlType::INTEGER,
            &["min_cluster_count", "max_cluster_count", "started_clusters", "running", "queued"],
        ),
        text_columns(&["is_default", "is_current"]),
        typed(SqlType::INTEGER, &["auto_suspend"]),
        text_columns(&["auto_resume"]),
        typed(SqlType::TIMESTAMP_LTZ, &["created_on", "resumed_on", "updated_on"]),
        text_columns(&["owner", "comment", "resource_monitor", "scaling_policy", "owner_role_type"]),
        typed(SqlType::INTEGER, &["threads", "query_memory"]),
        text_columns(&["clusters"]),
    ];
    let warehouses = context.engine().current_warehouses()?;
    context.show(KIND, show, &columns.concat(), |reader, listed| {
        let object = &listed.object;
        let Definition { options, suspended, resumed_at, updated_at } = object.definition()?;
        let shape = Shape::of(options)?;
        let suspended = suspended || monitor::suspension(reader, shape.monitor.as_deref())?.is_some();
        let (running, queued) = warehouses.get(&object.name).map_or((0, 0), |live| live.queue.counts());
        let share = shape.share(context.engine().settings());
        let of_share = |part: fn(Share) -> usize| share.map(|share| part(share) as u64).into();
        Ok(vec![
            object.name.as_str().into(),
            if suspended { "SUSPENDED" } else { "STARTED" }.into(),
            shape.of_type.into(),
            shape.size_name().into(),
            shape.clusters_min.into(),
            shape.clusters_max.into(),
            u64::from(!suspended).into(),
            running.into(),
            queued.into(),
            yes_no(object.name == DEFAULT_WAREHOUSE),
            yes_no(context.state().warehouse.as_ref() == Some(&object.name)),
            shape.auto_suspend_seconds.into(),
            shape.auto_resume.to_string().into(),
            object.created_at.into(),
            resumed_at.unwrap_or(object.created_at).into(),
            updated_at.unwrap_or(object.created_at).into(),
            object.owner.as_str().into(),
            listed.comment(),
            shape.monitor.as_deref().unwrap_or("null").into(),
            shape.scaling_policy.into(),
            "ROLE".into(),
            of_share(|share| share.threads),
            of_share(|share| share.memory_bytes),
            shape.remote.map(|remote| remote.clusters.join(", ")).into(),
        ])
    })
}

pub(crate) fn describe(context: &StatementContext, name: &ObjectName) -> Result<Outcome> {
    let object = context.resolve(KIND, name)?;
    let row: Vec<Value> = vec![object.created_at.into(), object.name.into(), "WAREHOUSE".into()];
    Ok(Outcome::rows(StatementKind::Describe, Rows::new(&dated_text_columns(&["name", "kind"]), [row])?))
}
