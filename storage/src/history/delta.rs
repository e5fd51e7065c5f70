//! The net effect of a range of versions on a table's rows, as two snapshots that a scan reads like any other.
//! Its cost follows the changes, not the table.

use std::collections::BTreeMap;
use std::sync::Arc;

use moulin_types::{Error, Result};
use roaring::RoaringBitmap;

use crate::partition::PartitionFiles;
use crate::{Change, ObjectId, Origin, Partition, Reader, TableSnapshot};

/// An updated row is in both, under one row id.
#[derive(Clone, Debug)]
pub struct RowDelta {
    /// The images that were written in the range and outlast it.
    pub inserted: TableSnapshot,
    /// The images that were there before the range and did not outlast it.
    pub deleted: TableSnapshot,
}

impl RowDelta {
    pub fn is_empty(&self) -> bool {
        self.inserted.partitions.is_empty() && self.deleted.partitions.is_empty()
    }
}

/// Some rows of a partition, by position.
pub(super) type Chosen = (Partition, RoaringBitmap);

impl Reader {
    /// The table's columns, without any rows.
    pub fn outline(&self, table_id: ObjectId) -> Result<TableSnapshot> {
        let table = self.object_ever(table_id)?.ok_or_else(|| Error::not_found("Table", table_id))?;
        Ok(TableSnapshot { table_id, schema: table.definition()?, version: 0, partitions: Vec::new() })
    }

    /// The rows that were inserted after one version, up to and including another, as they were at first.
    pub fn appended_rows(&self, table_id: ObjectId, after: u64, through: u64) -> Result<RowDelta> {
        let changes = self.changes(table_id, after, through)?.into_iter();
        let appended = changes.filter(|change| change.inserted && change.partition.origin == Origin::Insert);
        let partitions = appended.map(|change| only(change.partition.all_positions(), change.partition));
        let none = TableSnapshot { version: through, ..self.outline(table_id)? };
        Ok(RowDelta {
            inserted: TableSnapshot { partitions: partitions.collect(), ..none.clone() },
            deleted: none,
        })
    }

    /// What differs between two versions. It may read the row ids of changed partitions.
    pub fn row_delta(
        &self,
        files: &PartitionFiles,
        table_id: ObjectId,
        after: u64,
        through: u64,
    ) -> Result<RowDelta> {
        let (mut inserted, mut deleted) = (Vec::new(), Vec::new());
        for Change { partition, inserted: is_new, deleted: positions } in
            self.changes(table_id, after, through)?
        {
            if is_new {
                let survivors = partition.all_positions() - positions;
                inserted.push((partition, survivors));
            } else {
                deleted.push((partition, positions));
            }
        }
        self.cancel_across_rewrites(files, &mut inserted, &mut deleted)?;
        let outline = self.outline(table_id)?;
        let copies = self.take_copies((table_id, &outline.schema), (after, through), &mut deleted)?;
        deleted.extend(copies);
        let snapshot = |chosen: Vec<Chosen>, version| {
            let chosen = chosen.into_iter().filter(|(_, positions)| !positions.is_empty());
            let partitions = chosen.map(|(partition, positions)| only(positions, partition));
            TableSnapshot { version, partitions: partitions.collect(), ..outline.clone() }
        };
        Ok(RowDelta { inserted: snapshot(inserted, through), deleted: snapshot(deleted, after) })
    }

    /// An image that was written, compacted and then deleted is in both lists, in different partitions. This
    /// takes it out of both: its deletion is the first of its row id from a rewrite that came after it.
    fn cancel_across_rewrites(
        &self,
        files: &PartitionFiles,
        inserted: &mut [Chosen],
        deleted: &mut [Chosen],
    ) -> Result<()> {
        let Some(first_written) = inserted.first().map(|(partition, _)| partition.added_version) else {
            return Ok(());
        };
        let mut deletions = BTreeMap::<u64, Vec<(usize, u32)>>::new();
        for (index, (partition, positions)) in deleted.iter().enumerate() {
            if partition.added_version > first_written {
                for (id, position) in
                    self.row_ids(files, partition, Some(positions))?.into_iter().zip(positions)
                {
                    deletions.entry(id).or_default().push((index, position));
                }
            }
        }
        for (partition, survivors) in inserted {
            if survivors.is_empty()
                || deletions.range(partition.first_row_id..partition.end_row_id).next().is_none()
            {
                continue;
            }
            for (id, position) in
                self.row_ids(files, partition, Some(survivors))?.into_iter().zip(survivors.clone())
            {
                let mut later = deletions.get(&id).into_iter().flatten();
                if let Some(&(index, copy)) =
                    later.find(|(index, _)| deleted[*index].0.added_version > partition.added_version)
                {
                    survivors.remove(position);
                    deleted[index].1.remove(copy);
                }
            }
        }
        Ok(())
    }
}

/// The partition, as if its other rows were deleted.
pub(super) fn only(positions: RoaringBitmap, mut partition: Partition) -> Partition {
    partition.deleted = Arc::new(partition.all_positions() - positions);
    partition
}
