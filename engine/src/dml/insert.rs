//! INSERT, into one table or several, and TRUNCATE.

use arrow::array::AsArray;
use moulin_query::{BindContext, RowsPlan, Table, TableRef, TargetColumn};
use moulin_sql::{Insert, MultiInsert};
use moulin_storage::partition::NewPartition;
use moulin_storage::{Object, ObjectKind, Privilege, TableSchema, TableSnapshot};
use moulin_types::{ObjectName, Result};

use super::write::{RowWriter, Write, counts, for_each_batch};
use super::writers::write_partitions;
use crate::{Outcome, StatementContext, StatementKind};

/// The table that a statement writes to.
pub(super) struct Target {
    pub table: Object,
    pub name: ObjectName,
}

impl Target {
    pub fn resolve(context: &StatementContext, name: &ObjectName, needed: &[Privilege]) -> Result<Self> {
        context.store().read(|reader| {
            let table = context.resolve_in(reader, ObjectKind::Table, name)?;
            needed.iter().try_for_each(|privilege| context.require(reader, *privilege, &table))?;
            Ok(Self { table, name: context.qualify(ObjectKind::Table, name)? })
        })
    }

    fn of_insert(context: &StatementContext, name: &ObjectName, overwrite: bool) -> Result<Self> {
        let needed: &[_] =
            if overwrite { &[Privilege::Insert, Privilege::Delete] } else { &[Privilege::Insert] };
        Self::resolve(context, name, needed)
    }

    /// The table's rows at the version that the statement's query reads. It must have been locked before that.
    pub fn snapshot(&self, context: &StatementContext, bind: &BindContext) -> Result<TableSnapshot> {
        match bind.names.table(&TableRef::Written(self.name.clone()))? {
            Table::Stored(snapshot) if snapshot.table_id == self.table.id => Ok(snapshot),
            // It has been replaced since it was locked.
            _ => Err(context.restart()),
        }
    }

    fn write(&self, replaced: Option<TableSnapshot>, partitions: Vec<NewPartition>) -> Write {
        match replaced {
            Some(snapshot) => Write::replacing(snapshot, partitions),
            None => Write::Append(self.table.id, partitions),
        }
    }
}

pub(crate) fn insert(context: &StatementContext, insert: &Insert) -> Result<Outcome> {
    let target = Target::of_insert(context, &insert.table, insert.overwrite)?;
    if insert.overwrite {
        context.lock(&target.table)?;
    }
    let schema: TableSchema = target.table.definition()?;
    let columns = TargetColumn::all(&schema.columns, &insert.columns)?;
    let repeated =
        context.bound_rows.as_ref().map(|rows| rows.query(&insert.source, &columns)).transpose()?;
    let (plan, replaced) = context.bind(|bind| {
        let plan =
            context.queries()?.plan_into(repeated.as_ref().unwrap_or(&insert.source), &columns, bind)?;
        Ok((plan, insert.overwrite.then(|| target.snapshot(context, bind)).transpose()?))
    })?;
    let partitions = write_partitions(context, plan, &schema)?;
    let inserted = partitions.iter().map(|partition| partition.rows).sum();
    context.write(vec![target.write(replaced, partitions)])?;
    counts(StatementKind::Insert, [("rows inserted", inserted)])
}

pub(crate) fn multi_insert(context: &StatementContext, insert: &MultiInsert) -> Result<Outcome> {
    // Each INTO's schema, and the place of its table among the distinct ones.
    let (mut tables, mut schemas, mut places) = (Vec::<(Target, RowWriter)>::new(), Vec::new(), Vec::new());
    for into in &insert.targets {
        let target = Target::of_insert(context, &into.table, insert.overwrite)?;
        let place =
            tables.iter().position(|(known, _)| known.table.id == target.table.id).unwrap_or(tables.len());
        let schema: TableSchema = tables.get(place).map_or(&target, |(known, _)| known).table.definition()?;
        if place == tables.len() {
            tables.push((target, RowWriter::new(context, &schema)?));
        }
        schemas.push(schema);
        places.push(place);
    }
    if insert.overwrite {
        // In one order, so that two such statements cannot wait for each other.
        let mut locked: Vec<_> = tables.iter().map(|(target, _)| &target.table).collect();
        locked.sort_unstable_by_key(|table| table.id);
        locked.into_iter().try_for_each(|table| context.lock(table))?;
    }
    let (RowsPlan { plan, places: values }, replaced) = context.bind(|bind| {
        let replaced = tables
            .iter()
            .map(|(target, _)| insert.overwrite.then(|| target.snapshot(context, bind)).transpose());
        let replaced: Vec<_> = replaced.collect::<Result<_>>()?;
        Ok((context.queries()?.plan_multi_insert(insert, &schemas, bind)?, replaced))
    })?;
    for_each_batch(context, plan, |batch| {
        for (values, &place) in values.iter().zip(&places) {
            tables[place].1.write(&batch, values, batch.column(values[values.len() - 1]).as_boolean())?;
        }
        Ok(())
    })?;
    let (mut writes, mut inserted) = (Vec::new(), Vec::new());
    for ((target, writer), replaced) in tables.into_iter().zip(replaced) {
        inserted.push((format!("rows inserted into {}", target.table.name), writer.rows));
        writes.push(target.write(replaced, writer.finish()?));
    }
    context.write(writes)?;
    counts(StatementKind::MultiInsert, inserted)
}

pub(crate) fn truncate(context: &StatementContext, name: &ObjectName, if_exists: bool) -> Result<Outcome> {
    match context
        .store()
        .read(|reader| context.find_for(reader, Privilege::Truncate, ObjectKind::Table, name))?
    {
        Some(table) => {
            context.lock(&table)?;
            let (snapshot, point) = context
                .store()
                .read(|reader| Ok((context.snapshot(reader, table.id)?, reader.ledger_point()?)))?;
            context
                .write(vec![Write::replacing(snapshot, Vec::new()), Write::ForgetLoads(table.id, point)])?;
        }
        None if if_exists => {}
        None => return Err(context.not_found(ObjectKind::Table, name)),
    }
    Ok(Outcome::executed(StatementKind::Ddl))
}
