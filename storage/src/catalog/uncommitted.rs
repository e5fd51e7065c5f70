//! What an open transaction has done to a table, which it alone can see.
//!
//! Nothing of it is in the catalog but the reservation of its ids, so a crash or a rollback has nothing to undo.

use std::collections::HashMap;
use std::sync::Arc;

use moulin_types::Result;

use super::commit::Transaction;
use super::deletion::{Deletion, RowChanges};
use super::object::ObjectId;
use super::reader::Reader;
use super::table::{Origin, Partition, PartitionId, TableSnapshot};
use crate::RowDelta;
use crate::partition::{NewPartition, PartitionFiles};

/// A preview's partitions and rows are numbered from here, where no counter ever gets.
const PREVIEW_IDS: (u64, u64) = (1 << 37, 1 << 59);

#[derive(Clone, Debug, Default)]
pub struct UncommittedRows {
    /// As [`Transaction::reserve_ids`] gave them.
    pub added: Vec<Partition>,
    pub deleted: Vec<Deletion>,
}

impl RowChanges {
    /// What these changes would make of the snapshot that they were worked out from, and how that differs from it.
    /// The new partitions can be read for as long as the changes are kept.
    pub fn preview(&self, before: &TableSnapshot) -> (TableSnapshot, RowDelta) {
        let ((first_id, mut next_row), mut added) = (PREVIEW_IDS, Vec::new());
        for (new, id) in self.updated.iter().chain(&self.inserted).zip(first_id..) {
            let (origin, row_ids) = match new.stored_row_ids() {
                Some(row_ids) => (Origin::Update, row_ids),
                None => (Origin::Insert, next_row..next_row + new.rows),
            };
            next_row += new.rows;
            added.push(Partition::of(new, PartitionId(id), origin, row_ids, before.version));
        }
        let gone: HashMap<_, _> = self.deleted.iter().map(|one| (one.partition.id, &one.positions)).collect();
        let (mut left, mut deleted) = (before.partitions.clone(), Vec::new());
        for partition in &mut left {
            if let Some(&positions) = gone.get(&partition.id) {
                let others = Arc::new(partition.all_positions() - positions);
                deleted.push(Partition { deleted: others, ..partition.clone() });
                *Arc::make_mut(&mut partition.deleted) |= positions;
            }
        }
        left.retain(|partition| partition.live_rows() > 0);
        left.extend(added.iter().cloned());
        let of = |partitions| TableSnapshot { partitions, schema: before.schema.clone(), ..*before };
        (of(left), RowDelta { inserted: of(added), deleted: of(deleted) })
    }
}

impl Reader {
    /// The table as a transaction with these changes sees it.
    pub fn snapshot_with(
        &self,
        files: &PartitionFiles,
        table_id: ObjectId,
        own: &UncommittedRows,
    ) -> Result<TableSnapshot> {
        let mut partitions = self.partitions(table_id)?;
        partitions.extend(own.added.iter().cloned());
        let places: HashMap<_, _> = partitions.iter().map(|partition| partition.id).zip(0..).collect();
        let (in_place, moved): (Vec<_>, Vec<_>) =
            own.deleted.iter().partition(|deletion| places.contains_key(&deletion.partition.id));
        let moved: Vec<_> = moved.into_iter().cloned().collect();
        let followed = self.follow_rewrites(files, &moved, &partitions)?;
        for Deletion { partition, positions } in in_place.into_iter().chain(&followed) {
            let place: usize = places[&partition.id];
            *Arc::make_mut(&mut partitions[place].deleted) |= positions;
        }
        partitions.retain(|partition| partition.live_rows() > 0);
        Ok(TableSnapshot::new(table_id, self.table(table_id)?.definition()?, self.version()?, partitions))
    }
}

impl Transaction<'_> {
    /// Gives partitions now the ids, and the row ids, that a later commit will add them under, so that their
    /// transaction can read and change their rows meanwhile. They must be appended together, in this order.
    pub fn reserve_ids(&self, table_id: ObjectId, partitions: &mut [NewPartition]) -> Result<Vec<Partition>> {
        let mut reserved = Vec::with_capacity(partitions.len());
        for new in partitions {
            let (origin, row_ids) = match new.stored_row_ids() {
                Some(row_ids) => (Origin::Update, row_ids),
                None => (Origin::Insert, self.draw_row_ids(table_id, new.rows)?),
            };
            let id = PartitionId(self.next_in("partition")?);
            new.reserved = Some((id, row_ids.start));
            reserved.push(Partition::of(new, id, origin, row_ids, self.version()));
        }
        Ok(reserved)
    }
}
