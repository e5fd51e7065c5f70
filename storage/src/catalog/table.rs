//! Versioned tables.
//!
//! A version of a table is the set of partitions added and not yet removed at that version. Versions and
//! row ids are assigned at commit, and a row id is never used twice in a table. An append costs a few
//! index insertions, however long the table's history.

use std::ops::Range;

use bytes::Bytes;
use moulin_types::{Error, Result};
use serde::{Deserialize, Serialize};

use super::columns::TableSchema;
use super::commit::Transaction;
use super::object::{Object, ObjectId, ObjectKind};
use super::reader::Reader;
use super::sql::{Json, Params, integer_cell, to_json};
use crate::partition::{NewPartition, PartitionData, PartitionStats};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PartitionId(pub u64);

integer_cell!(PartitionId, |id| id.0.cast_signed(), |number| Some(PartitionId(number.cast_unsigned())));

/// A committed partition.
#[derive(Clone, Debug)]
pub struct Partition {
    pub id: PartitionId,
    /// `None` if the bytes are in the catalog: see [`Reader::inline_bytes`].
    pub file_key: Option<String>,
    pub added_version: u64,
    /// The partition's rows have consecutive ids from this one.
    pub first_row_id: u64,
    pub rows: u64,
    pub bytes: u64,
    pub checksum: u64,
    pub stats: PartitionStats,
}

/// A table at one version. It stays readable after the table is truncated or dropped.
#[derive(Clone, Debug)]
pub struct TableSnapshot {
    pub table_id: ObjectId,
    pub schema: TableSchema,
    pub version: u64,
    /// In row id order. Their statistics take in the initial values of columns that they lack.
    pub partitions: Vec<Partition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TableSize {
    pub rows: u64,
    pub bytes: u64,
}

impl Reader {
    pub fn snapshot(&self, table_id: ObjectId) -> Result<TableSnapshot> {
        let schema: TableSchema = self.table(table_id)?.definition()?;
        let mut partitions = self.partitions(table_id)?;
        schema.complete(partitions.iter_mut().map(|partition| &mut partition.stats));
        Ok(TableSnapshot { table_id, schema, version: self.version()?, partitions })
    }

    /// The live partitions, in row id order.
    pub(crate) fn partitions(&self, table_id: ObjectId) -> Result<Vec<Partition>> {
        self.partitions_where("table_id = ?1 AND removed_version IS NULL ORDER BY first_row_id", &[&table_id])
    }

    pub(crate) fn partitions_where(&self, condition: &str, params: Params) -> Result<Vec<Partition>> {
        self.query_rows(
            &format!(
                "SELECT id, file_key, added_version, first_row_id, row_count, byte_count, checksum, stats \
                 FROM partitions WHERE {condition}"
            ),
            params,
            |row| {
                Ok(Partition {
                    id: row.get(0)?,
                    file_key: row.get(1)?,
                    added_version: row.get(2)?,
                    first_row_id: row.get(3)?,
                    rows: row.get(4)?,
                    bytes: row.get(5)?,
                    checksum: row.get(6)?,
                    stats: row.get::<Json<_>>(7)?.0,
                })
            },
        )
    }

    /// The Parquet bytes of a partition that has no file, even one that has since been removed.
    pub fn inline_bytes(&self, id: PartitionId) -> Result<Bytes> {
        let sql = "SELECT parquet FROM inline_partitions WHERE partition_id = ?1";
        self.query_one(sql, &[&id], |row| row.get::<Vec<u8>>(0)).map(Bytes::from)
    }

    pub fn table_size(&self, table_id: ObjectId) -> Result<TableSize> {
        let sql = "SELECT row_count, byte_count FROM table_heads WHERE table_id = ?1";
        self.query_one(sql, &[&table_id], |row| Ok(TableSize { rows: row.get(0)?, bytes: row.get(1)? }))
    }

    /// The files of every partition of every version.
    pub(crate) fn file_keys(&self) -> Result<Vec<String>> {
        self.query_rows("SELECT file_key FROM partitions WHERE file_key IS NOT NULL", &[], |row| row.get(0))
    }

    pub(super) fn names_file(&self, key: &str) -> Result<bool> {
        Ok(self.query_opt("SELECT 1 FROM partitions WHERE file_key = ?1", &[&key], |_| Ok(()))?.is_some())
    }

    pub(super) fn table(&self, id: ObjectId) -> Result<Object> {
        if let Some(table) = self.object(id)?.filter(|object| object.kind == ObjectKind::Table) {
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
        let table = self.table(table_id)?;
        if !partitions.is_empty() {
            let schema: TableSchema = table.definition()?;
            partitions.iter().try_for_each(|partition| schema.admit(partition))?;
        }
        let rows: u64 = partitions.iter().map(|partition| partition.rows).sum();
        let bytes: u64 = partitions.iter().map(|partition| partition.bytes).sum();
        let end: u64 = self.execute_returning(
            "UPDATE table_heads SET next_row_id = next_row_id + ?2, row_count = row_count + ?2, \
             byte_count = byte_count + ?3 WHERE table_id = ?1 RETURNING next_row_id",
            &[&table_id, &rows, &bytes],
        )?;
        let mut first_row_id = end - rows;
        for partition in partitions {
            let rows = partition.rows;
            self.add_partition(table_id, first_row_id, partition)?;
            first_row_id += rows;
        }
        Ok(end - rows..end)
    }

    /// Removes every row, and lets COPY load the table's files again.
    pub fn truncate(&self, table_id: ObjectId) -> Result<()> {
        self.table(table_id)?;
        self.execute(
            "UPDATE partitions SET removed_version = ?2 WHERE table_id = ?1 AND removed_version IS NULL",
            &[&table_id, &self.version()],
        )?;
        let sql = "UPDATE table_heads SET row_count = 0, byte_count = 0 WHERE table_id = ?1";
        self.execute(sql, &[&table_id])?;
        self.clear_ledger(table_id)
    }

    pub(super) fn create_table_head(&self, table_id: ObjectId) -> Result<()> {
        let sql =
            "INSERT INTO table_heads (table_id, next_row_id, row_count, byte_count) VALUES (?1, 0, 0, 0)";
        self.execute(sql, &[&table_id]).map(drop)
    }

    pub(crate) fn add_partition(
        &self,
        table_id: ObjectId,
        first_row_id: u64,
        new: NewPartition,
    ) -> Result<PartitionId> {
        let id = PartitionId(self.next_in("partition")?);
        let file_key = match &new.data {
            PartitionData::File(key) => Some(key),
            PartitionData::Inline(parquet) => {
                let sql = "INSERT INTO inline_partitions (partition_id, parquet) VALUES (?1, ?2)";
                self.execute(sql, &[&id, &&parquet[..]])?;
                None
            }
        };
        let (version, stats) = (self.version(), to_json(&new.stats)?);
        self.execute(
            "INSERT INTO partitions (id, table_id, added_version, first_row_id, row_count, byte_count, \
             checksum, file_key, stats) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)",
            &[
                &id,
                &table_id,
                &version,
                &first_row_id,
                &new.rows,
                &new.bytes,
                &new.checksum,
                &file_key,
                &stats,
            ],
        )?;
        self.hold_until_outcome(new);
        Ok(id)
    }
}
