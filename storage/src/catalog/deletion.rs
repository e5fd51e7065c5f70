//! Deleting, updating and rewriting rows.
//!
//! No partition ever changes: a deleted row is a position in its partition's deletion vector, and an updated
//! row is a deleted one plus a new image with the same id. Two changes to a table's rows never overlap in
//! time, which a fence in the table's head enforces. A rewrite may overlap with either, and whichever commits
//! later finds the deleted rows again by their ids.

use std::sync::Arc;

use moulin_types::{Error, ErrorCode, Result};
use roaring::{RoaringBitmap, RoaringTreemap};

use super::commit::Transaction;
use super::object::ObjectId;
use super::reader::Reader;
use super::sql::{Cell, FromCell};
use super::table::{Origin, Partition, PartitionId};
use crate::partition::{NewPartition, PartitionFiles};

/// Some live rows of one partition.
#[derive(Clone, Debug)]
pub struct Deletion {
    pub partition: Partition,
    pub positions: RoaringBitmap,
}

/// What one statement does to one table.
#[derive(Debug)]
pub struct RowChanges {
    pub table: ObjectId,
    /// The version of the snapshot that the changes were worked out from.
    pub read_version: u64,
    /// With the old images of updated rows.
    pub deleted: Vec<Deletion>,
    /// The new images, which store their row ids.
    pub updated: Vec<NewPartition>,
    pub inserted: Vec<NewPartition>,
}

impl RowChanges {
    pub fn is_empty(&self) -> bool {
        self.deleted.is_empty() && self.updated.is_empty() && self.inserted.is_empty()
    }
}

impl Deletion {
    /// Every live row of a partition.
    pub fn whole(partition: Partition) -> Self {
        Self { positions: partition.live_positions(), partition }
    }
}

impl FromCell for RoaringBitmap {
    fn from_cell(cell: Cell<'_>) -> Option<Self> {
        let Cell::Blob(bytes) = cell else { return None };
        Self::deserialize_from(bytes).ok()
    }
}

/// Roaring's portable form, which Iceberg's and Delta's deletion vectors also use.
pub(crate) fn encode(positions: &RoaringBitmap) -> Vec<u8> {
    let mut positions = positions.clone();
    positions.optimize();
    let mut bytes = Vec::with_capacity(positions.serialized_size());
    positions.serialize_into(&mut bytes).expect("a vector takes any bytes");
    bytes
}

fn overtaken() -> Error {
    Error::new(ErrorCode::Conflict, "Another transaction changed the rows that this one was changing.")
}

impl Reader {
    /// Finds in `rewritten` the rows that are to be deleted from partitions that a rewrite has replaced.
    pub(super) fn follow_rewrites<'a>(
        &self,
        files: &PartitionFiles,
        moved: &[Deletion],
        rewritten: impl IntoIterator<Item = &'a Partition>,
    ) -> Result<Vec<Deletion>> {
        let (mut ids, mut first_move) = (RoaringTreemap::new(), u64::MAX);
        for Deletion { partition, positions } in moved {
            ids.extend(self.row_ids(files, partition, Some(positions))?);
            let sql = "SELECT COALESCE(removed_version, 0) FROM partitions WHERE id = ?1";
            first_move =
                first_move.min(self.query_opt(sql, &[&partition.id], |row| row.get(0))?.unwrap_or(0));
        }
        // In a clustered table, the ids' range alone would rule out no partition.
        let may_have_them = |partition: &&Partition| {
            partition.origin == Origin::Rewrite && partition.added_version >= first_move
        };
        let rewritten = rewritten.into_iter().filter(may_have_them);
        let found = self.rows_with_ids(files, rewritten, &ids)?;
        let count: u64 = found.iter().map(|deletion| deletion.positions.len()).sum();
        if count == ids.len() { Ok(found) } else { Err(overtaken()) }
    }

    /// The live rows of `partitions` that have one of these ids.
    pub(super) fn rows_with_ids<'a>(
        &self,
        files: &PartitionFiles,
        partitions: impl IntoIterator<Item = &'a Partition>,
        ids: &RoaringTreemap,
    ) -> Result<Vec<Deletion>> {
        let mut found = Vec::new();
        for partition in partitions {
            if ids.range_cardinality(partition.first_row_id..partition.end_row_id) == 0 {
                continue;
            }
            let own = self.row_ids(files, partition, None)?.into_iter().zip(0..);
            let mut positions: RoaringBitmap =
                own.filter_map(|(id, position)| ids.contains(id).then_some(position)).collect();
            positions -= &*partition.deleted;
            if !positions.is_empty() {
                found.push(Deletion { partition: partition.clone(), positions });
            }
        }
        Ok(found)
    }

    /// The partition's deletion vector, unless the partition has left its table.
    fn live_vector(&self, id: PartitionId) -> Result<Option<RoaringBitmap>> {
        self.query_opt(
            "SELECT v.positions FROM partitions p LEFT JOIN deletion_vectors v ON v.partition_id = p.id \
             WHERE p.id = ?1 AND p.removed_version IS NULL",
            &[&id],
            |row| Ok(row.get::<Option<_>>(0)?.unwrap_or_default()),
        )
    }
}

impl Transaction<'_> {
    /// Fails with a conflict if another commit has deleted, updated or merged rows of the table since the
    /// changes were worked out. Loads, inserts and rewrites are no conflict.
    pub fn change_rows(&self, files: &PartitionFiles, changes: RowChanges) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        let RowChanges { table, read_version, deleted, updated, inserted } = changes;
        self.pass_fence(table, read_version)?;
        let mut moved = Vec::new();
        for mut deletion in deleted {
            match self.live_vector(deletion.partition.id)? {
                Some(vector) => {
                    deletion.partition.deleted = Arc::new(vector);
                    self.delete(table, deletion)?;
                }
                None => moved.push(deletion),
            }
        }
        if !moved.is_empty() {
            for deletion in self.follow_rewrites(files, &moved, &self.partitions(table)?)? {
                self.delete(table, deletion)?;
            }
        }
        self.add_with_row_ids(table, Origin::Update, updated)?;
        self.append(table, inserted).map(drop)
    }

    /// Removes every row, and lets COPY load the table's files again.
    pub fn truncate(&self, table: ObjectId) -> Result<()> {
        self.pass_fence(table, self.version())?;
        for partition in self.partitions(table)? {
            self.delete(table, Deletion::whole(partition))?;
        }
        self.clear_ledger_through(table, self.ledger_point()?)
    }

    /// Replaces `sources` by partitions that hold, with their ids, the rows that were live in them. The table's
    /// rows stay the same, so the change log gets no entry. Gives the new partitions; or `None`, having written
    /// nothing, if the table has been dropped or a source has left it.
    pub fn rewrite(
        &self,
        files: &PartitionFiles,
        table: ObjectId,
        sources: &[Partition],
        outputs: Vec<NewPartition>,
    ) -> Result<Option<Vec<Partition>>> {
        if self.object(table)?.is_none() {
            return Ok(None);
        }
        let mut deleted_since = Vec::new();
        for source in sources {
            let Some(vector) = self.live_vector(source.id)? else { return Ok(None) };
            let positions = vector - &*source.deleted;
            if !positions.is_empty() {
                deleted_since.push(Deletion { partition: source.clone(), positions });
            }
        }
        let rows: u64 = sources.iter().map(Partition::live_rows).sum();
        if rows != outputs.iter().map(|output| output.rows).sum::<u64>() {
            return Err(Error::internal("a rewrite would change the number of a table's rows"));
        }
        let outputs = self.add_with_row_ids(table, Origin::Rewrite, outputs)?;
        for Deletion { partition, positions } in self.follow_rewrites(files, &deleted_since, &outputs)? {
            self.store_vector(table, &partition, &positions)?;
        }
        sources.iter().try_for_each(|source| self.remove(table, source))?;
        self.note_rewrite(table).map(|()| Some(outputs))
    }

    /// Has maintenance look at the table again, on whichever node does that.
    pub(crate) fn note_rewrite(&self, table: ObjectId) -> Result<()> {
        self.send(
            "UPDATE table_heads SET rewritten_version = ?2 WHERE table_id = ?1",
            &[&table, &self.version()],
        )
    }

    fn pass_fence(&self, table: ObjectId, read_version: u64) -> Result<()> {
        self.table(table)?;
        let passed = self.execute(
            "UPDATE table_heads SET fence_version = ?3 \
             WHERE table_id = ?1 AND (fence_version <= ?2 OR fence_version = ?3)",
            &[&table, &read_version, &self.version()],
        )?;
        if passed == 1 { Ok(()) } else { Err(overtaken()) }
    }

    /// The deletion's partition has its present vector.
    fn delete(&self, table: ObjectId, Deletion { partition, positions }: Deletion) -> Result<()> {
        if !positions.is_disjoint(&partition.deleted) {
            return Err(overtaken());
        }
        self.send(
            "INSERT INTO deletions (table_id, version, partition_id, positions) VALUES (?1, ?2, ?3, ?4)",
            &[&table, &self.version(), &partition.id, &encode(&positions)],
        )?;
        self.count_change(table, -positions.len().cast_signed())?;
        self.store_vector(table, &partition, &(positions | &*partition.deleted))
    }

    pub(super) fn store_vector(
        &self,
        table: ObjectId,
        partition: &Partition,
        vector: &RoaringBitmap,
    ) -> Result<()> {
        self.send(
            "INSERT INTO deletion_vectors (partition_id, row_count, positions) VALUES (?1, ?2, ?3) \
             ON CONFLICT (partition_id) DO UPDATE SET row_count = excluded.row_count, positions = excluded.positions",
            &[&partition.id, &vector.len(), &encode(vector)],
        )?;
        if vector.len() == partition.rows { self.remove(table, partition) } else { Ok(()) }
    }

    pub(crate) fn remove(&self, table: ObjectId, partition: &Partition) -> Result<()> {
        self.send(
            "UPDATE partitions SET removed_version = ?2 WHERE id = ?1",
            &[&partition.id, &self.version()],
        )?;
        self.count_bytes(table, -partition.bytes.cast_signed())
    }
}
