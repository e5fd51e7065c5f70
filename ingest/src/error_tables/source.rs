//! Reads the rejects' partitions one at a time, so that no table of them is limited by memory.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{StreamExt, stream};
use moulin_engine::{
    Body, Outcome, RowSource, SourceBatches, SourceColumn, SourceRead, StatementContext, StatementKind,
    Table, blocking,
};
use moulin_storage::Store;
use moulin_storage::ledger::LoadRecord;
use moulin_storage::partition::{NewPartition, PartitionData};
use moulin_types::{Error, Result, ResultColumn, Rows, SqlType, Value};

use super::columns::{Field, Load, VALIDATE};
use crate::hidden::HIDDEN_MESSAGE;
use crate::load::metadata::repeat;
use crate::load::rejects::{self, Stored};

/// VALIDATE's columns for rejects that are not going to commit. Their files go when the result does.
pub(crate) fn uncommitted(
    context: &StatementContext,
    loads: Vec<(LoadRecord, Vec<NewPartition>)>,
) -> Result<Outcome> {
    let columns = VALIDATE.iter().map(|field| {
        field.column().map(|column| ResultColumn {
            name: column.name,
            sql_type: column.sql_type,
            nullable: true,
        })
    });
    let store = Arc::clone(context.store());
    let partitions = loads.into_iter().flat_map(|(record, partitions)| {
        let load = Arc::new(Load { record, is_replayable: false, is_hidden: false });
        partitions.into_iter().map(move |partition| (Arc::clone(&load), partition))
    });
    let batches: SourceBatches = Box::new(partitions.flat_map(move |(load, partition)| {
        flatten(read(&store, &VALIDATE, load, &partition.data, partition.checksum))
    }));
    let stream = stream::try_unfold(batches, |mut batches| {
        blocking(move || Ok(batches.next().transpose()?.map(|batch| (batch, batches))))
    });
    let body = Body::Rows { columns: columns.collect::<Result<_>>()?, stream: stream.boxed() };
    Ok(Outcome { kind: StatementKind::Copy, body })
}

pub(super) struct RejectSource {
    store: Arc<Store>,
    fields: Vec<Field>,
    columns: Vec<SourceColumn>,
    /// Each with the ids of its partitions, which never change.
    loads: Vec<(Arc<Load>, Range<u64>)>,
}

impl RejectSource {
    pub fn table(
        context: &StatementContext,
        [shown, hidden]: [&[Field]; 2],
        loads: Vec<(Load, Range<u64>)>,
    ) -> Result<Table> {
        let fields = [shown, hidden].concat();
        let mut columns = fields.iter().map(|field| field.column()).collect::<Result<Vec<_>>>()?;
        columns[shown.len()..].iter_mut().for_each(|column| column.hidden = true);
        let loads = loads.into_iter().map(|(load, partitions)| (Arc::new(load), partitions)).collect();
        Ok(Table::Source(Arc::new(Self { store: Arc::clone(context.store()), fields, columns, loads })))
    }
}

impl RowSource for RejectSource {
    fn columns(&self) -> &[SourceColumn] {
        &self.columns
    }

    fn rows_estimate(&self) -> u64 {
        self.loads.iter().map(|(load, _)| load.record.errors_seen).sum()
    }

    /// One stream, so that rejects come in the order of their loads and their files.
    fn open(self: Arc<Self>, wanted: SourceRead) -> Result<Vec<SourceBatches>> {
        let fields: Arc<[_]> = wanted.columns.iter().map(|read| self.fields[read.column]).collect();
        let batches =
            (0..self.loads.len()).flat_map(move |index| {
                let (load, ids) = self.loads[index].clone();
                let (store, fields) = (Arc::clone(&self.store), Arc::clone(&fields));
                flatten(self.store.read(|reader| reader.reject_partitions(&ids)).map(|partitions| {
                    partitions.into_iter().flat_map(move |partition| {
                        let data = rejects::data_of(&store, &partition);
                        flatten(data.and_then(|data| {
                            read(&store, &fields, Arc::clone(&load), &data, partition.checksum)
                        }))
                    })
                }))
            });
        Ok(vec![Box::new(batches)])
    }
}

/// The fields, none of them computed, of one partition's rejects. Blocks.
fn read(
    store: &Store,
    fields: &[Field],
    load: Arc<Load>,
    data: &PartitionData,
    checksum: u64,
) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
    let stored = fields
        .iter()
        .filter_map(|field| if let Field::Stored(stored) = field { Some(*stored) } else { None });
    let batches = rejects::read(store.files(), (data, checksum), Some(&stored.collect::<Vec<_>>()))?;
    let fields = fields.to_vec();
    Ok(batches.map(move |batch| {
        let batch = batch?;
        let mut stored = batch.arrays.into_iter();
        let arrays = fields.iter().map(|field| match field {
            Field::OfLoad(_, sql_type, value) => repeat(*sql_type, &value(&load), batch.rows),
            _ => match (stored.next(), field) {
                (_, Field::Stored(Stored::Error)) if load.is_hidden => {
                    repeat(SqlType::TEXT, &HIDDEN_MESSAGE.into(), batch.rows)
                }
                (
                    _,
                    Field::Stored(raw @ (Stored::Record | Stored::InvalidBytes | Stored::RecordMetadata)),
                ) if load.is_hidden => repeat(raw.sql_type(), &Value::Null, batch.rows),
                (array, _) => {
                    array.ok_or_else(|| Error::internal("a computed column was asked of its source"))
                }
            },
        });
        Rows::batch_of(std::iter::repeat(""), arrays.collect::<Result<_>>()?, batch.rows)
    }))
}

/// The batches, or the failure to get at them as the only item.
fn flatten(batches: Result<impl Iterator<Item = Result<RecordBatch>> + Send + 'static>) -> SourceBatches {
    match batches {
        Ok(batches) => Box::new(batches),
        Err(error) => Box::new(std::iter::once(Err(error))),
    }
}
