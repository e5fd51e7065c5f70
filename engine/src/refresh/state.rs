//! The tables that hold the rows of a query's earlier steps. They are children of the target, so no name reaches them,
//! and they are dropped and restored with it.

use moulin_query::Step;
use moulin_storage::partition::{NewPartition, PartitionFiles};
use moulin_storage::{
    NewObject, Object, ObjectId, ObjectKind, Reader, RetentionSetting, RowChanges, TableSchema,
    TableSnapshot, Transaction,
};
use moulin_types::Result;

use crate::TableProperties;

pub(super) enum StateChanges {
    Changed(Vec<RowChanges>),
    /// New tables, which only gain rows, in the place of any that there are.
    Replaced(Vec<(TableSchema, RowChanges)>),
}

fn name(step: usize) -> String {
    format!("STATE {}", step + 1)
}

/// Each step's rows at a version, unless a table is missing or has other columns.
pub(super) fn read(
    reader: &Reader,
    (target, version): (ObjectId, u64),
    steps: &[Step],
) -> Result<Option<Vec<TableSnapshot>>> {
    let mut snapshots = Vec::new();
    for (place, step) in steps.iter().enumerate() {
        let table = reader.lookup(ObjectKind::Table, target, &name(place))?;
        let table = table.filter(|table| table.added_version <= version);
        match table.map(|table| reader.snapshot_at(table.id, version)).transpose()? {
            Some(rows) if rows.schema == step.outline.schema => snapshots.push(rows),
            _ => return Ok(None),
        }
    }
    Ok(Some(snapshots))
}

impl StateChanges {
    pub fn apply(self, tx: &Transaction, files: &PartitionFiles, target: &Object) -> Result<()> {
        match self {
            Self::Changed(all) => all.into_iter().try_for_each(|changes| tx.change_rows(files, changes)),
            Self::Replaced(tables) => {
                tx.list(ObjectKind::Table, target.id)?.iter().try_for_each(|old| tx.drop_object(old))?;
                let mut tables = tables.into_iter().enumerate();
                tables
                    .try_for_each(|(place, (schema, rows))| create(tx, target, place, schema, rows.inserted))
            }
        }
    }
}

/// Nobody travels in it, so it keeps no history.
fn create(
    tx: &Transaction,
    target: &Object,
    step: usize,
    TableSchema { columns }: TableSchema,
    rows: Vec<NewPartition>,
) -> Result<()> {
    let properties = TableProperties { columns, ..TableProperties::default() };
    let mut new = NewObject::new(ObjectKind::Table, target.id, &name(step), &target.owner, &properties)?;
    new.transient = true;
    let table = tx.create_object(new)?;
    tx.set_retention(table.id, RetentionSetting::TimeTravel, Some(0))?;
    tx.append(table.id, rows).map(drop)
}
