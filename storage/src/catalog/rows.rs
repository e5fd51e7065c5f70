//! Reads chosen rows of a committed partition, with the columns that no file needs to store: each row's id,
//! and its address.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use moulin_types::{Form, Result, Rows, SqlType, TimestampKind, Value};
use roaring::{RoaringBitmap, RoaringTreemap};

use super::columns::{Column, TableSchema};
use super::deletion::Deletion;
use super::reader::Reader;
use super::table::{Origin, Partition, PartitionId, TableSnapshot};
use crate::Store;
use crate::partition::{
    Bounds, ColumnStats, PartitionData, PartitionFiles, PartitionReader, Picked, Picks, WantedColumn,
};

pub(crate) const ROW_ID_FIELD: u32 = 1 << 28;
const ADDRESS_FIELD: u32 = ROW_ID_FIELD + 1;
const HIDDEN_TYPE: SqlType = SqlType::Number { precision: 18, scale: 0 };
/// An address is a partition's id above this many bits of position.
const POSITION_BITS: u32 = 22;
const BATCH_ROWS: usize = 8192;

impl TableSchema {
    /// These columns, then the row id.
    #[must_use]
    pub fn with_row_ids(&self) -> Self {
        let mut schema = self.clone();
        schema.add_hidden(ROW_ID_FIELD, "$ROW_ID");
        schema
    }

    fn add_hidden(&mut self, field_id: u32, name: &str) {
        let mut name = name.to_owned();
        while self.columns.iter().any(|column| column.name == name) {
            name.push('_');
        }
        self.columns.push(Column { nullable: false, ..Column::new(field_id, name, HIDDEN_TYPE) });
    }
}

impl TableSnapshot {
    /// Adds a last column, with each row's id.
    #[must_use]
    pub fn with_row_ids(self) -> Self {
        self.with_hidden(ROW_ID_FIELD, "$ROW_ID", |partition| (partition.first_row_id, partition.end_row_id))
    }

    /// Adds a last column, with where each row is stored in this snapshot.
    #[must_use]
    pub fn with_addresses(self) -> Self {
        self.with_hidden(ADDRESS_FIELD, "$ADDRESS", |partition| {
            (first_address(partition), first_address(partition) + partition.rows)
        })
    }

    fn with_hidden(mut self, field_id: u32, name: &str, range: impl Fn(&Partition) -> (u64, u64)) -> Self {
        self.schema.add_hidden(field_id, name);
        for partition in &mut self.partitions {
            let (first, end) = range(partition);
            let bounds = Some(Bounds::Integer(first.into(), i128::from(end) - 1));
            let columns = &mut partition.stats.columns;
            if let Err(place) = columns.binary_search_by_key(&field_id, |stats| stats.field_id) {
                columns.insert(place, ColumnStats { field_id, nulls: 0, scale: 0, wide: false, bounds });
            }
        }
        self
    }
}

impl WantedColumn {
    /// Whether it is a row's id or address, which seldom has to be decoded.
    pub fn is_hidden(&self) -> bool {
        matches!(self.field_id, ROW_ID_FIELD | ADDRESS_FIELD)
    }
}

fn first_address(partition: &Partition) -> u64 {
    partition.id.0 << POSITION_BITS
}

/// A set of rows of one snapshot, by their [addresses](TableSnapshot::with_addresses).
#[derive(Debug, Default)]
pub struct Addresses(HashMap<PartitionId, RoaringBitmap, foldhash::fast::RandomState>);

impl Addresses {
    fn split(address: i64) -> (PartitionId, u32) {
        (PartitionId(address.cast_unsigned() >> POSITION_BITS), address as u32 & ((1 << POSITION_BITS) - 1))
    }

    /// Returns whether the row is new to the set.
    pub fn insert(&mut self, address: i64) -> bool {
        let (partition, position) = Self::split(address);
        self.0.entry(partition).or_default().insert(position)
    }

    pub fn contains(&self, address: i64) -> bool {
        let (partition, position) = Self::split(address);
        self.0.get(&partition).is_some_and(|positions| positions.contains(position))
    }

    pub fn count(&self) -> u64 {
        self.0.values().map(RoaringBitmap::len).sum()
    }

    /// `partitions` are those of the snapshot.
    pub fn into_deletions(mut self, partitions: Vec<Partition>) -> Vec<Deletion> {
        let deletion =
            |partition: Partition| Some(Deletion { positions: self.0.remove(&partition.id)?, partition });
        partitions.into_iter().filter_map(deletion).collect()
    }
}

/// A [`PartitionReader`] that also has the hidden columns. It reads deleted rows like any other.
pub struct RowReader {
    pub stored: PartitionReader,
    /// For each wanted column that is a row's position plus a number, that number.
    firsts: Vec<Option<u64>>,
}

impl RowReader {
    /// `wanted` pairs each column with its value in partitions that are older than it. Blocks.
    pub fn open(
        files: &PartitionFiles,
        (partition, data): (&Partition, &PartitionData),
        wanted: &[(WantedColumn, Value)],
        batch_rows: usize,
    ) -> Result<Self> {
        let (columns, initial_values): (Vec<_>, _) = wanted.iter().cloned().unzip();
        let first = |column: &WantedColumn| match column.field_id {
            ADDRESS_FIELD => Some(first_address(partition)),
            ROW_ID_FIELD if partition.origin == Origin::Insert => Some(partition.first_row_id),
            _ => None,
        };
        let stored = PartitionReader::open(files, data, partition.checksum, &columns, batch_rows)?;
        Ok(Self {
            stored: stored.with_initial_values(initial_values),
            firsts: columns.iter().map(first).collect(),
        })
    }

    /// See [`PartitionReader::read`].
    pub fn read(&mut self, column: usize, picks: &Picks) -> Result<Picked> {
        let Some(first) = self.firsts[column] else { return self.stored.read(column, picks) };
        let values = picks.map(|position| (first + u64::from(position)).cast_signed());
        Ok(Picked::Values(Arc::new(Int64Array::from(values))))
    }
}

/// These positions, a batch at a time.
fn batches(positions: RoaringBitmap, batch_rows: usize) -> impl Iterator<Item = Picks> {
    let mut positions = positions.into_iter();
    // Not `next_many`, which in roaring 0.12 overflows on a run of 65,536 and skips it.
    let batches = std::iter::repeat_with(move || Picks::at(positions.by_ref().take(batch_rows).collect()));
    batches.take_while(|picks| !picks.is_empty())
}

impl Partition {
    /// `inline` gives the bytes of a partition in the catalog.
    pub(super) fn data(&self, inline: impl FnOnce() -> Result<bytes::Bytes>) -> Result<PartitionData> {
        Ok(match (&self.file_key, &self.uncommitted_bytes) {
            (Some(key), _) => PartitionData::File(key.clone()),
            (None, Some(bytes)) => PartitionData::Inline(bytes::Bytes::from_owner(Arc::clone(bytes))),
            (None, None) => PartitionData::Inline(inline()?),
        })
    }
}

impl Reader {
    /// The ids of the rows at `positions`, or of all rows.
    pub(crate) fn row_ids(
        &self,
        files: &PartitionFiles,
        partition: &Partition,
        positions: Option<&RoaringBitmap>,
    ) -> Result<Vec<u64>> {
        let first = partition.first_row_id;
        if partition.origin == Origin::Insert {
            return Ok(match positions {
                Some(positions) => positions.iter().map(|position| first + u64::from(position)).collect(),
                None => (first..partition.end_row_id).collect(),
            });
        }
        let data = partition.data(|| self.inline_bytes(partition.id))?;
        let wanted = [WantedColumn { field_id: ROW_ID_FIELD, sql_type: HIDDEN_TYPE, form: Form::Narrow }];
        let mut reader = PartitionReader::open(files, &data, partition.checksum, &wanted, BATCH_ROWS)?;
        let mut ids = Vec::new();
        for picks in
            batches(positions.map_or_else(|| partition.all_positions(), RoaringBitmap::clone), BATCH_ROWS)
        {
            let read = reader.read(0, &picks)?.values()?;
            ids.extend(read.as_primitive::<Int64Type>().values().iter().map(|id| id.cast_unsigned()));
        }
        Ok(ids)
    }
}

/// All of these block.
impl Store {
    /// Where a partition's bytes are.
    pub fn partition_data(&self, partition: &Partition) -> Result<PartitionData> {
        partition.data(|| self.read(|reader| reader.inline_bytes(partition.id)))
    }

    /// The id of each row of a partition, by position.
    pub fn row_ids(&self, partition: &Partition) -> Result<Vec<u64>> {
        self.read(|reader| reader.row_ids(self.files(), partition, None))
    }

    /// The snapshot's rows that have one of these ids.
    pub fn rows_with_ids(&self, snapshot: &TableSnapshot, ids: &RoaringTreemap) -> Result<Vec<Deletion>> {
        self.read(|reader| reader.rows_with_ids(self.files(), &snapshot.partitions, ids))
    }

    /// The live rows of a snapshot's partition, in the schema's columns and then the row id.
    pub fn read_partition(
        &self,
        partition: &Partition,
        schema: &TableSchema,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        self.read_partition_by(partition, schema, BATCH_ROWS)
    }

    /// The same, in batches of this many rows.
    pub(crate) fn read_partition_by(
        &self,
        partition: &Partition,
        schema: &TableSchema,
        batch_rows: usize,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        let wanted = schema.with_row_ids().columns.into_iter().map(
            |Column { field_id, sql_type, initial, .. }| {
                let wide = matches!(sql_type, SqlType::Timestamp { kind: TimestampKind::Tz, .. })
                    || partition.stats.column(field_id).is_some_and(|stats| stats.wide);
                let form = if wide { Form::Wide } else { Form::Narrow };
                (WantedColumn { field_id, sql_type, form }, initial.unwrap_or(Value::Null))
            },
        );
        let (wanted, data): (Vec<_>, _) = (wanted.collect(), self.partition_data(partition)?);
        let mut reader = RowReader::open(self.files(), (partition, &data), &wanted, batch_rows)?;
        Ok(batches(partition.live_positions(), batch_rows).map(move |picks| {
            let arrays = (0..wanted.len()).map(|column| reader.read(column, &picks)?.values());
            Rows::batch_of(std::iter::repeat(""), arrays.collect::<Result<_>>()?, picks.len())
        }))
    }
}
