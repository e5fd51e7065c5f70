//! Rejects as tables: ERROR_TABLE, VALIDATE, VALIDATE_PIPE_LOAD and the result of VALIDATION_MODE.

mod columns;
mod source;

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use moulin_engine::{Arguments, Call, Outcome, Privilege, StatementContext, StatementKind, Table};
use moulin_storage::ledger::{HistoryFilter, HistoryOf, LoadRecord};
use moulin_storage::{Object, ObjectId, ObjectKind, Reader};
use moulin_types::{Error, ObjectName, Result};
use uuid::Uuid;

pub(crate) use source::uncommitted;

use crate::hidden::hide_messages;
use crate::history::pipe_argument;
use columns::{ERROR_TABLE, ERROR_TABLE_HIDDEN, Load, VALIDATE};
use source::RejectSource;

/// `ERROR_TABLE(t)`: the rejects that no replay, later load or TRUNCATE has retired.
pub(crate) fn error_table(context: &StatementContext, reader: &Reader, name: &ObjectName) -> Result<Table> {
    let table = context.resolve_in_for(reader, Privilege::SelectErrorTable, ObjectKind::Table, name)?;
    let held = reader.rejects(table.id, 0, u64::MAX)?.into_iter();
    let is_hidden = context.hides_data_of(reader, table.id)?;
    let loads = held.map(|held| {
        (Load { record: held.load, is_replayable: held.replay.is_some(), is_hidden }, held.partitions)
    });
    RejectSource::table(context, [&ERROR_TABLE, &ERROR_TABLE_HIDDEN], loads.collect())
}

/// `TRUNCATE ERROR_TABLE(t)`. Blocks.
pub(crate) fn truncate(context: &StatementContext, name: &ObjectName, if_exists: bool) -> Result<Outcome> {
    // ROLLBACK could not undo it, and a TRUNCATE is not expected to commit.
    if context.transaction_start().is_some() {
        return Err(Error::unsupported("TRUNCATE ERROR_TABLE within a transaction"));
    }
    let (statement, name) = (context.clone(), name.clone());
    let clear = context.commit(move |tx| match statement.find(tx, ObjectKind::Table, &name)? {
        None if if_exists => Ok(()),
        _ => {
            tx.clear_rejects(statement.resolve_in_for(tx, Privilege::Truncate, ObjectKind::Table, &name)?.id)
        }
    });
    clear.wait().map(|()| Outcome::executed(StatementKind::Ddl))
}

/// VALIDATE or VALIDATE_PIPE_LOAD: the rejects of some loads as they were then.
pub(crate) fn validate(
    context: &StatementContext,
    reader: &Reader,
    function: &ObjectName,
    arguments: &Arguments,
) -> Result<Table> {
    let call = Call { context, function };
    let mut records = if function.name == "VALIDATE" {
        let [table, job] = arguments.assign(&function.name, ["TABLE_NAME", "JOB_ID"])?;
        let table = call.name(ObjectKind::Table, "TABLE_NAME", table)?;
        let job = match call.text("JOB_ID", job)? {
            last if last.eq_ignore_ascii_case("_last") => context
                .last_load()
                .ok_or_else(|| Error::invalid("This session has run no COPY to validate."))?,
            id => Uuid::parse_str(id).map_err(|_| call.invalid("JOB_ID", "a query id or '_last'"))?,
        };
        let table = context.resolve_in(reader, ObjectKind::Table, &table)?;
        if context.last_load() == Some(job) {
            context
                .require(reader, Privilege::Insert, &table)
                .or_else(|_| require_validation(context, reader, &table))?;
        } else {
            require_validation(context, reader, &table)?;
        }
        reader.loads_of_query(table.id, &job.to_string())?
    } else {
        let [pipe, start, end] = arguments.assign(&function.name, ["PIPE_NAME", "START_TIME", "END_TIME"])?;
        let (pipe, key) = pipe_argument(&call, reader, pipe)?;
        let target = crate::pipe::target_of(reader, &pipe)?;
        let current = if context.may(reader, Privilege::Ownership, &pipe)? {
            // The table may be gone, or out of the owner's reach by now.
            context.resolve_in(reader, ObjectKind::Table, &target).ok().map(|table| table.id)
        } else {
            let table = context.resolve_in(reader, ObjectKind::Table, &target)?;
            require_validation(context, reader, &table)?;
            Some(table.id)
        };
        let of = HistoryOf::Pipe(key);
        let filter =
            HistoryFilter { of, loaded_at: call.time_range(start, end)?, after_mark: 0, limit: u64::MAX };
        open_loads(context, reader, current, reader.loads_with_errors(&filter)?)?
    };
    let hidden = hide_messages(context, reader, &mut records)?;
    let loads = records.into_iter().zip(hidden).map(|(record, is_hidden)| {
        let partitions = record.rejects.clone();
        (Load { record, is_replayable: false, is_hidden }, partitions)
    });
    RejectSource::table(context, [&VALIDATE, &[]], loads.collect())
}

/// A pipe keeps its history when it or its table is replaced. What it loaded into any table but the `current` one
/// is left out, unless the session may validate that table.
fn open_loads(
    context: &StatementContext,
    reader: &Reader,
    current: Option<ObjectId>,
    loads: Vec<LoadRecord>,
) -> Result<Vec<LoadRecord>> {
    let mut tables: HashMap<_, _> = current.map(|table| (table, true)).into_iter().collect();
    let mut open = Vec::new();
    for load in loads {
        let is_open = match tables.entry(reader.table_of_load(load.mark)?) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                let is_open = match reader.object_ever(*new.key())? {
                    Some(table) => {
                        context.could_name(reader, &table)? && may_validate(context, reader, &table)?
                    }
                    None => false,
                };
                *new.insert(is_open)
            }
        };
        open.extend(is_open.then_some(load));
    }
    Ok(open)
}

/// Others' rejects are for a role that may both load and read the table, or that may read all of them.
fn may_validate(context: &StatementContext, reader: &Reader, table: &Object) -> Result<bool> {
    let may = |privilege| context.may(reader, privilege, table);
    Ok((may(Privilege::Select)? && may(Privilege::Insert)?) || may(Privilege::SelectErrorTable)?)
}

fn require_validation(context: &StatementContext, reader: &Reader, table: &Object) -> Result<()> {
    if may_validate(context, reader, table)? { Ok(()) } else { Err(context.denied(reader, table)) }
}
