//! Versioned tables.
//!
//! A version of a table is the set of partitions added and not yet removed at that version, less their deleted
//! rows. A row keeps its id through updates and rewrites, and no other row of the table ever gets it. An append
//! costs a few index insertions, however long the table's history.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use moulin_types::{Error, Result};
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use super::columns::TableSchema;
use super::commit::Transaction;
use super::deletion::encode;
use super::object::{Object, ObjectId};
use super::reader::Reader;
use super::sql::{Cell, FromCell, Json, Params, ToParam, integer_cell};
use crate::encryption::Sealed;
use crate::partition::lease::encryption_key_of;
use crate::partition::{NewPartition, PartitionData, PartitionStats};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PartitionId(pub u64);

integer_cell!(PartitionId, |id| id.0.cast_signed(), |number| Some(PartitionId(number.cast_unsigned())));

/// How a partition's rows came to be in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    /// New rows, with consecutive ids. The other two store each row's id.
    Insert,
    /// New images of rows.
    Update,
    /// Unchanged rows from other partitions.
    Rewrite,
}

impl Origin {
    fn label(self) -> &'static str {
        match self {
            Self::Insert => "insert",
            Self::Update => "update",
            Self::Rewrite => "rewrite",
        }
    }
}

impl ToParam for Origin {
    fn to_param(&self) -> Cell<'_> {
        Cell::Text(self.label())
    }
}

impl FromCell for Origin {
    fn from_cell(cell: Cell<'_>) -> Option<Self> {
        let Cell::Text(label) = cell else { return None };
        [Self::Insert, Self::Update, Self::Rewrite].into_iter().find(|origin| origin.label() == label)
    }
}

/// A partition of a table.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Partition {
    pub id: PartitionId,
    /// `None` if the bytes are in the catalog: see [`Store::partition_data`](crate::Store::partition_data).
    pub file_key: Option<String>,
    /// The bytes that the catalog will hold once the partition's transaction commits.
    pub(super) uncommitted_bytes: Option<Arc<[u8]>>,
    pub added_version: u64,
    pub origin: Origin,
    /// Its rows' ids are at least this, and below `end_row_id`.
    pub first_row_id: u64,
    pub end_row_id: u64,
    /// With the deleted ones, which the statistics cover too.
    pub rows: u64,
    /// The positions of the deleted rows.
    #[serde(serialize_with = "serialize_vector", deserialize_with = "deserialize_vector")]
    pub deleted: Arc<RoaringBitmap>,
    pub bytes: u64,
    pub checksum: u64,
    pub stats: PartitionStats,
}

fn serialize_vector<S: serde::Serializer>(vector: &RoaringBitmap, serializer: S) -> Result<S::Ok, S::Error> {
    encode(vector).serialize(serializer)
}

fn deserialize_vector<'a, D: serde::Deserializer<'a>>(
    deserializer: D,
) -> Result<Arc<RoaringBitmap>, D::Error> {
    let bytes = Vec::<u8>::deserialize(deserializer)?;
    RoaringBitmap::deserialize_from(&bytes[..]).map(Arc::new).map_err(serde::de::Error::custom)
}

impl Partition {
    pub(crate) fn of(
        new: &NewPartition,
        id: PartitionId,
        origin: Origin,
        row_ids: Range<u64>,
        version: u64,
    ) -> Self {
        let (file_key, uncommitted_bytes) = match &new.data {
            PartitionData::File(key) => (Some(key.clone()), None),
            PartitionData::Inline(parquet) => (None, Some(parquet[..].into())),
        };
        Self {
            id,
            file_key,
            uncommitted_bytes,
            added_version: version,
            origin,
            first_row_id: row_ids.start,
            end_row_id: row_ids.end,
            rows: new.rows,
            deleted: Arc::default(),
            bytes: new.bytes,
            checksum: new.checksum,
            stats: new.stats.clone(),
        }
    }

    pub fn live_rows(&self) -> u64 {
        self.rows - self.deleted.len()
    }

    pub fn all_positions(&self) -> RoaringBitmap {
        let mut positions = RoaringBitmap::new();
        positions.insert_range(0..self.rows as u32);
        positions
    }

    pub fn live_positions(&self) -> RoaringBitmap {
        self.all_positions() - &*self.deleted
    }
}

/// A table at one version. It stays readable after the table is truncated or dropped.
#[derive(Clone, Debug)]
pub struct TableSnapshot {
    pub table_id: ObjectId,
    pub schema: TableSchema,
    pub version: u64,
    /// By their first row ids. Their statistics take in the initial values of columns that they lack.
    pub partitions: Vec<Partition>,
}

impl TableSnapshot {
    pub(super) fn new(
        table_id: ObjectId,
        schema: TableSchema,
        version: u64,
        mut partitions: Vec<Partition>,
    ) -> Self {
        schema.complete(partitions.iter_mut().map(|partition| &mut partition.stats));
        Self { table_id, schema, version, partitions }
    }

    pub fn live_rows(&self) -> u64 {
        self.partitions.iter().map(Partition::live_rows).sum()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TableSize {
    pub rows: u64,
    pub bytes: u64,
}

impl Reader {
    pub fn snapshot(&self, table_id: ObjectId) -> Result<TableSnapshot> {
        let schema = self.table(table_id)?.definition()?;
        Ok(TableSnapshot::new(table_id, schema, self.version()?, self.partitions(table_id)?))
    }

    /// The live partitions, by their first row ids, with the statistics of only what they store.
    pub fn partitions(&self, table_id: ObjectId) -> Result<Vec<Partition>> {
        self.partitions_where("table_id = ?1 AND removed_version IS NULL ORDER BY first_row_id", &[&table_id])
    }

    pub(crate) fn partition(&self, id: PartitionId) -> Result<Partition> {
        let missing = || Error::internal(format_args!("partition {} has no record", id.0));
        self.partitions_where("id = ?1", &[&id])?.pop().ok_or_else(missing)
    }

    pub(crate) fn partitions_where(&self, condition: &str, params: Params) -> Result<Vec<Partition>> {
        self.query_rows(
            &format!(
                "SELECT id, file_key, added_version, origin, first_row_id, end_row_id, row_count, \
                 (SELECT positions FROM deletion_vectors WHERE partition_id = partitions.id), \
                 byte_count, checksum, stats FROM partitions WHERE {condition}"
            ),
            params,
            |row| {
                Ok(Partition {
                    id: row.get(0)?,
                    file_key: row.get(1)?,
                    uncommitted_bytes: None,
                    added_version: row.get(2)?,
                    origin: row.get(3)?,
                    first_row_id: row.get(4)?,
                    end_row_id: row.get(5)?,
                    rows: row.get(6)?,
                    deleted: Arc::new(row.get::<Option<_>>(7)?.unwrap_or_default()),
                    bytes: row.get(8)?,
                    checksum: row.get(9)?,
                    stats: row.get::<Json<_>>(10)?.0,
                })
            },
        )
    }

    /// The Parquet bytes of a partition that has no file, even one that has since been removed.
    pub fn inline_bytes(&self, id: PartitionId) -> Result<Bytes> {
        let sql = "SELECT parquet FROM inline_partitions WHERE partition_id = ?1";
        self.query_one(sql, &[&id], |row| self.connection.keys().unseal(row.get(0)?)).map(Bytes::from)
    }

    pub fn table_size(&self, table_id: ObjectId) -> Result<TableSize> {
        let sql = "SELECT row_count, byte_count FROM table_heads WHERE table_id = ?1";
        self.query_one(sql, &[&table_id], |row| Ok(TableSize { rows: row.get(0)?, bytes: row.get(1)? }))
    }

    /// The files of every partition of every version.
    pub(crate) fn file_keys(&self) -> Result<Vec<String>> {
        self.query_rows("SELECT file_key FROM partitions WHERE file_key IS NOT NULL", &[], |row| row.get(0))
    }

    pub(crate) fn names_file(&self, key: &str) -> Result<bool> {
        Ok(self.query_opt("SELECT 1 FROM partitions WHERE file_key = ?1", &[&key], |_| Ok(()))?.is_some())
    }

    pub(super) fn table(&self, id: ObjectId) -> Result<Object> {
        if let Some(table) = self.object(id)?.filter(|object| object.kind.has_rows()) {
            return Ok(table);
        }
        let name = self.query_opt("SELECT name FROM objects WHERE id = ?1", &[&id], |row| row.get(0))?;
        Err(Error::not_found("Table", name.unwrap_or_else(|| id.to_string())))
    }
}

impl Transaction<'_> {
    /// Adds partitions to a table and returns their row ids, which follow the order of `partitions`.
    /// Fails if the table has been dropped or replaced, or altered so that the rows no longer fit it.
    pub fn append(&self, table_id: ObjectId, partitions: Vec<NewPartition>) -> Result<Range<u64>> {
        self.admit(table_id, &partitions)?;
        let rows: u64 = partitions.iter().map(|partition| partition.rows).sum();
        let row_ids = match partitions.first().and_then(|partition| partition.reserved) {
            Some((_, first)) => first..first + rows,
            None => self.draw_row_ids(table_id, rows)?,
        };
        if rows > 0 {
            self.count_change(table_id, rows.cast_signed())?;
            self.count_bytes(
                table_id,
                partitions.iter().map(|partition| partition.bytes.cast_signed()).sum(),
            )?;
        }
        let mut first_row_id = row_ids.start;
        for partition in partitions {
            let rows = partition.rows;
            self.add_partition(table_id, first_row_id, partition)?;
            first_row_id += rows;
        }
        Ok(row_ids)
    }

    /// Gives a new table the rows of a snapshot, with their ids. No file is copied.
    pub fn share_rows(&self, snapshot: &TableSnapshot, table_id: ObjectId) -> Result<()> {
        self.send(
            "UPDATE table_heads SET (next_row_id, last_field_id) = \
             (SELECT next_row_id, last_field_id FROM table_heads source WHERE source.table_id = ?2) \
             WHERE table_id = ?1",
            &[&table_id, &snapshot.table_id],
        )?;
        for original in &snapshot.partitions {
            // The snapshot's statistics have been completed, and the record's have not.
            let mut copy = self.partition(original.id)?;
            (copy.id, copy.added_version) = (PartitionId(self.next_in("partition")?), self.version());
            if copy.file_key.is_none() {
                copy.uncommitted_bytes = Some(self.inline_bytes(original.id)?[..].into());
            }
            self.record_partition(table_id, &copy)?;
            self.share_layout(original.id, table_id, copy.id)?;
            if !original.deleted.is_empty() {
                self.store_vector(table_id, &copy, &original.deleted)?;
            }
            self.count_change(table_id, original.live_rows().cast_signed())?;
            self.count_bytes(table_id, copy.bytes.cast_signed())?;
        }
        Ok(())
    }

    pub(super) fn create_table_head(&self, table_id: ObjectId) -> Result<()> {
        let sql =
            "INSERT INTO table_heads (table_id, next_row_id, row_count, byte_count) VALUES (?1, 0, 0, 0)";
        self.send(sql, &[&table_id])
    }

    pub(super) fn draw_row_ids(&self, table_id: ObjectId, rows: u64) -> Result<Range<u64>> {
        let end: u64 = self.execute_returning(
            "UPDATE table_heads SET next_row_id = next_row_id + ?2 WHERE table_id = ?1 RETURNING next_row_id",
            &[&table_id, &rows],
        )?;
        Ok(end - rows..end)
    }

    /// Notes that this commit gives the table `rows` more rows.
    pub(super) fn count_change(&self, table_id: ObjectId, rows: i64) -> Result<()> {
        self.note_change(table_id);
        let sql = "UPDATE table_heads SET row_count = row_count + ?2, changed_version = ?3, changed_at = ?4 \
             WHERE table_id = ?1";
        self.send(sql, &[&table_id, &rows, &self.version(), &self.now()])
    }

    pub(super) fn count_bytes(&self, table_id: ObjectId, bytes: i64) -> Result<()> {
        let sql = "UPDATE table_heads SET byte_count = byte_count + ?2 WHERE table_id = ?1";
        self.send(sql, &[&table_id, &bytes])
    }

    fn admit(&self, table_id: ObjectId, partitions: &[NewPartition]) -> Result<()> {
        let table = self.table(table_id)?;
        if partitions.is_empty() {
            return Ok(());
        }
        let schema: TableSchema = table.definition()?;
        partitions.iter().try_for_each(|partition| schema.admit(partition))
    }

    /// Adds partitions that store their rows' ids.
    pub(crate) fn add_with_row_ids(
        &self,
        table_id: ObjectId,
        origin: Origin,
        partitions: Vec<NewPartition>,
    ) -> Result<Vec<Partition>> {
        self.admit(table_id, &partitions)?;
        let add = |new: NewPartition| {
            let row_ids =
                new.stored_row_ids().ok_or_else(|| Error::internal("a partition lacks its row ids"))?;
            if origin == Origin::Update {
                self.count_change(table_id, new.rows.cast_signed())?;
            }
            self.count_bytes(table_id, new.bytes.cast_signed())?;
            self.add(table_id, origin, row_ids, new)
        };
        partitions.into_iter().map(add).collect()
    }

    pub(crate) fn add_partition(
        &self,
        table_id: ObjectId,
        first_row_id: u64,
        new: NewPartition,
    ) -> Result<PartitionId> {
        Ok(self.add(table_id, Origin::Insert, first_row_id..first_row_id + new.rows, new)?.id)
    }

    fn add(
        &self,
        table_id: ObjectId,
        origin: Origin,
        row_ids: Range<u64>,
        new: NewPartition,
    ) -> Result<Partition> {
        let id = match new.reserved {
            Some((id, first_row_id)) if first_row_id == row_ids.start => id,
            Some(_) => {
                return Err(Error::internal("a partition is not added under the row ids that it reserved"));
            }
            None => PartitionId(self.next_in("partition")?),
        };
        let partition = Partition::of(&new, id, origin, row_ids, self.version());
        self.record_partition(table_id, &partition)?;
        self.hold_until_outcome(new)?;
        Ok(partition)
    }

    fn record_partition(&self, table_id: ObjectId, partition: &Partition) -> Result<()> {
        if let Some(parquet) = &partition.uncommitted_bytes {
            let sql = "INSERT INTO inline_partitions (partition_id, parquet) VALUES (?1, ?2)";
            self.send(sql, &[&partition.id, &&*self.sealed_bytes(Sealed::InlinePartition, parquet)?])?;
        }
        self.send(
            "INSERT INTO partitions (id, table_id, added_version, origin, first_row_id, end_row_id, row_count, \
             byte_count, checksum, file_key, key_id, stats) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12)",
            &[
                &partition.id,
                &table_id,
                &partition.added_version,
                &partition.origin,
                &partition.first_row_id,
                &partition.end_row_id,
                &partition.rows,
                &partition.bytes,
                &partition.checksum,
                &partition.file_key,
                &partition.file_key.as_deref().and_then(encryption_key_of).map(|id| id.to_string()),
&self.sealed_json(Sealed::Statistics, &partition.stats)?,
            ],
        )
    }
}
