//! The statements with which an administrator sees what holds space, and releases it.

mod metrics;
mod show;

use std::sync::Arc;
use std::time::Duration;

use moulin_config::Settings;
use moulin_sql::{Maintain, StoredTable};
use moulin_storage::maintenance::{Compacted, Maintenance, Pace, Policy, Reclaimed};
use moulin_storage::{Object, ObjectId, ObjectKind, Privilege, Store};
use moulin_types::{Error, ObjectName, Result, Rows, SqlType};

pub(crate) use metrics::register_views;

use crate::journal::Journal;
use crate::layout::clustering::check_may_recluster;
use crate::{Outcome, StatementContext, StatementKind};

const COMPACT_COLUMNS: [(&str, SqlType); 2] =
    [("partitions_removed", SqlType::INTEGER), ("partitions_added", SqlType::INTEGER)];
const RECLAIM_COLUMNS: [(&str, SqlType); 2] = [("bytes_released", SqlType::INTEGER), ("note", SqlType::TEXT)];

const HELD_UP: &str =
    "More has expired, and goes once the statements and transactions that are open now have ended.";

pub(crate) fn open(store: &Arc<Store>, settings: &Settings, journal: &Arc<Journal>) -> Arc<Maintenance> {
    store.files().set_reserve(settings.disk_reserve.map(|reserve| reserve.as_u64()));
    store.files().set_partition_rows(settings.partition_rows);
    let policy = Policy {
        interval: Duration::from_millis(settings.maintenance_interval_ms),
        load_history_retention: Duration::from_millis(settings.load_history_retention_ms),
        reject_retention: settings.reject_retention_ms.map(Duration::from_millis),
    };
    let journal = Arc::clone(journal);
    Maintenance::new(Arc::clone(store), policy, moulin_query::compile_key, move || journal.results.clear())
}

/// The statement holds no pin, which would keep what it is to delete. Blocks.
pub(crate) fn execute(context: &StatementContext, statement: Maintain) -> Result<Outcome> {
    let maintenance = &context.engine().maintenance;
    match &statement {
        Maintain::Show => return show::storage(context),
        Maintain::Compact { table, if_exists } => {
            return rewrite(context, table, *if_exists, |table, pace| maintenance.compact(table.id, pace));
        }
        Maintain::Recluster { table, if_exists } => {
            return rewrite(context, table, *if_exists, |table, pace| {
                context.store().read(|reader| check_may_recluster(context, reader, table))?;
                maintenance.recluster(table.id, pace)
            });
        }
        Maintain::Keys(command) => return crate::encryption::execute(context, *command),
        Maintain::Reclaim | Maintain::PurgeHistory(_) | Maintain::ForgetCopy(_) => {}
    }
    context.store().make_room();
    match statement {
        Maintain::PurgeHistory(table) => purge_history(context, table)?,
        Maintain::ForgetCopy(id) => context.store().forget_copy(&id)?,
        _ => {}
    }
    let Reclaimed { bytes, is_held_up } = maintenance.reclaim(&mut || go_on(context))?;
    let row = vec![bytes.into(), is_held_up.then_some(HELD_UP).into()];
    Ok(Outcome::rows(StatementKind::Ddl, Rows::new(&RECLAIM_COLUMNS, [row])?))
}

fn rewrite(
    context: &StatementContext,
    name: &ObjectName,
    if_exists: bool,
    work: impl FnOnce(&Object, &mut Pace) -> Result<Compacted>,
) -> Result<Outcome> {
    let table = match context.store().read(|reader| {
        context.find_for(reader, Privilege::Ownership, context.stored_kind(reader, name)?, name)
    })? {
        None if if_exists => return Ok(Outcome::executed(StatementKind::Ddl)),
        found => found.ok_or_else(|| context.not_found(ObjectKind::Table, name))?,
    };
    let Compacted { partitions_removed, partitions_added } = work(&table, &mut || go_on(context))?;
    let row = vec![partitions_removed.into(), partitions_added.into()];
    Ok(Outcome::rows(StatementKind::Ddl, Rows::new(&COMPACT_COLUMNS, [row])?))
}

fn purge_history(context: &StatementContext, table: StoredTable) -> Result<()> {
    let statement = context.clone();
    let purge = context.commit(move |tx| {
        let table = match table {
            StoredTable::Named(name) => statement.resolve_in(tx, statement.stored_kind(tx, &name)?, &name)?,
            StoredTable::Id(id) => {
                let found = tx.object_ever(ObjectId(id))?.filter(|object| object.kind.has_rows());
                found.ok_or_else(|| Error::not_found("Table", id))?
            }
        };
        tx.give_up_all_history(&table)
    });
    purge.wait()
}

pub(crate) fn go_on(context: &StatementContext) -> Result<()> {
    if context.cancel().is_cancelled() { Err(Error::cancelled()) } else { Ok(()) }
}
