//! What a statement does to one table, and the writing of its new rows.

use arrow::array::{Array, BooleanArray, RecordBatch};
use arrow::compute::FilterBuilder;
use futures::TryStreamExt;
use moulin_query::{Checks, Plan, null_in_not_null};
use moulin_storage::ledger::{LedgerPoint, UncommittedHeads};
use moulin_storage::partition::{NewPartition, PartitionFiles, PartitionWriter};
use moulin_storage::{
    Column, Deletion, ObjectId, RowChanges, TableSchema, TableSnapshot, Transaction, UncommittedRows,
};
use moulin_types::{Result, Rows, SqlType};
use tokio::runtime::Handle;

use crate::deadline::unless_cancelled;
use crate::{Outcome, OwnWrites, StatementContext, StatementKind};

pub(crate) enum Write {
    /// Rows that do not depend on what the table holds, and so need no lock.
    Append(ObjectId, Vec<NewPartition>),
    Change(RowChanges),
    /// Lets COPY load again the files that were loaded up to a point.
    ForgetLoads(ObjectId, LedgerPoint),
}

impl Write {
    /// Replaces the rows of a snapshot. Rows that are loaded meanwhile stay.
    pub fn replacing(snapshot: TableSnapshot, inserted: Vec<NewPartition>) -> Self {
        let TableSnapshot { table_id, version, partitions, .. } = snapshot;
        let deleted = partitions.into_iter().map(Deletion::whole).collect();
        Self::Change(RowChanges {
            table: table_id,
            read_version: version,
            deleted,
            updated: Vec::new(),
            inserted,
        })
    }

    pub fn is_empty(&self) -> bool {
        match self {
            Self::Append(_, partitions) => partitions.is_empty(),
            Self::Change(changes) => changes.is_empty(),
            Self::ForgetLoads(..) => false,
        }
    }

    /// The new partitions, in the groups that are added together.
    pub fn partitions(&mut self) -> Vec<&mut [NewPartition]> {
        match self {
            Self::Append(_, partitions) => vec![partitions],
            Self::Change(changes) => vec![&mut changes.updated, &mut changes.inserted],
            Self::ForgetLoads(..) => Vec::new(),
        }
    }

    /// How the write looks before it commits, apart from its new partitions.
    pub fn as_seen(&self) -> OwnWrites {
        let (table, deleted, ledger) = match self {
            Self::Append(table, _) => (*table, Vec::new(), UncommittedHeads::default()),
            Self::Change(changes) => (changes.table, changes.deleted.clone(), UncommittedHeads::default()),
            Self::ForgetLoads(table, point) => (*table, Vec::new(), UncommittedHeads::truncated(*point)),
        };
        OwnWrites { table, rows: UncommittedRows { added: Vec::new(), deleted }, ledger }
    }

    pub fn apply(self, tx: &Transaction, files: &PartitionFiles) -> Result<()> {
        match self {
            Self::Append(table, partitions) => tx.append(table, partitions).map(drop),
            Self::Change(changes) => tx.change_rows(files, changes),
            Self::ForgetLoads(table, point) => tx.clear_ledger_through(table, point),
        }
    }
}

/// Writes chosen rows of a query as a table's, and counts them.
pub(crate) struct RowWriter {
    writer: PartitionWriter,
    columns: Vec<Column>,
    checks: Checks,
    pub rows: u64,
}

impl RowWriter {
    pub fn new(context: &StatementContext, schema: &TableSchema) -> Result<Self> {
        let writer = PartitionWriter::new(context.store().files().clone(), schema);
        Ok(Self {
            writer,
            columns: schema.columns.clone(),
            checks: context.checks(&schema.columns)?,
            rows: 0,
        })
    }

    /// `places` start with those of the schema's columns in `batch`.
    pub fn write(&mut self, batch: &RecordBatch, places: &[usize], chosen: &BooleanArray) -> Result<()> {
        let filter = FilterBuilder::new(chosen).optimize().build();
        if filter.count() == 0 {
            return Ok(());
        }
        let arrays = places.iter().zip(&self.columns).map(|(&place, column)| {
            match filter.filter(batch.column(place))? {
                array if !column.nullable && array.null_count() > 0 => Err(null_in_not_null(&column.name)),
                array => Ok(array),
            }
        });
        self.rows += filter.count() as u64;
        let batch = Rows::batch_of(std::iter::repeat(""), arrays.collect::<Result<_>>()?, filter.count())?;
        self.checks.verify(&batch)?;
        self.writer.write(&batch)
    }

    pub fn finish(self) -> Result<Vec<NewPartition>> {
        self.writer.finish()
    }
}

/// Runs a query on its own threads, and hands its rows to `take` on this one.
pub(crate) fn for_each_batch(
    context: &StatementContext,
    plan: Plan,
    mut take: impl FnMut(RecordBatch) -> Result<()>,
) -> Result<()> {
    if context.describe_only {
        return Ok(());
    }
    let (runtime, cancel) = (Handle::current(), context.cancel());
    let mut batches = runtime.block_on(unless_cancelled(cancel, plan.execute()))?;
    while let Some(batch) = runtime.block_on(unless_cancelled(cancel, batches.try_next()))? {
        take(batch)?;
    }
    Ok(())
}

/// The result of a DML statement. Each count's name completes "number of".
pub(super) fn counts(
    kind: StatementKind,
    counts: impl IntoIterator<Item = (impl AsRef<str>, u64)>,
) -> Result<Outcome> {
    let (names, row): (Vec<_>, Vec<_>) = counts
        .into_iter()
        .map(|(name, count)| (format!("number of {}", name.as_ref()), count.into()))
        .unzip();
    let columns: Vec<_> =
        names.iter().map(|name| (name.as_str(), SqlType::Number { precision: 19, scale: 0 })).collect();
    Ok(Outcome::rows(kind, Rows::new(&columns, [row])?))
}
