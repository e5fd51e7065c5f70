//! Copies of deleted rows, for streams.
//!
//! A few rows that are deleted from all over a table lie in as many pages of as many partitions, so reading
//! them back would cost by the size of the table. The statement that deletes them therefore copies them
//! together, if a stream is going to read them. A copy is a partition that is removed in the version that adds
//! it: it is in no snapshot, and expires with the deletion. It only ever stands in for its source's rows, so
//! a delta is the same without it.

use std::collections::HashMap;
use std::thread;

use moulin_types::{Error, Result};
use roaring::RoaringBitmap;

use super::StreamMode;
use super::delta::{Chosen, only};
use crate::catalog::deletion::encode;
use crate::partition::{NewPartition, PartitionWriter};
use crate::{Deletion, ObjectId, Origin, PartitionId, Reader, Store, TableSchema, Transaction};

/// Rows are copied from a partition that has at least this many times as many.
const SPARSENESS_MIN: u64 = 16;

/// Copies that are yet to be committed.
pub struct DeletedCopies {
    table: ObjectId,
    /// Each with the source rows that it holds, in its own order.
    copies: Vec<(NewPartition, Vec<(PartitionId, RoaringBitmap)>)>,
}

impl Store {
    /// `None` if no copy is worth making. It blocks.
    pub fn copy_deleted_rows(
        &self,
        (table, schema): (ObjectId, &TableSchema),
        deleted: &[Deletion],
        threads: usize,
    ) -> Result<Option<DeletedCopies>> {
        let is_sparse = |Deletion { partition, positions }: &&Deletion| {
            partition.file_key.is_some() && positions.len() * SPARSENESS_MIN <= partition.rows
        };
        let sparse: Vec<_> = deleted.iter().filter(is_sparse).collect();
        if sparse.is_empty() || !self.read(|reader| reader.has_reader_of_deletions(table))? {
            return Ok(None);
        }
        thread::scope(|scope| {
            let shares = sparse.chunks(sparse.len().div_ceil(threads.max(1)));
            let workers: Vec<_> =
                shares.map(|share| scope.spawn(move || self.copy(table, schema, share))).collect();
            let mut copies = Vec::new();
            for worker in workers {
                copies.extend(
                    worker.join().map_err(|_| Error::internal("copying deleted rows panicked"))??.copies,
                );
            }
            Ok(Some(DeletedCopies { table, copies }))
        })
    }

    fn copy(&self, table: ObjectId, schema: &TableSchema, deleted: &[&Deletion]) -> Result<DeletedCopies> {
        let mut writer = PartitionWriter::with_row_ids(self.files().clone(), schema);
        for Deletion { partition, positions } in deleted {
            for batch in self.read_partition(&only(positions.clone(), partition.clone()), schema)? {
                writer.write(&batch?)?;
            }
        }
        let mut rows =
            deleted.iter().flat_map(|one| one.positions.iter().map(|position| (one.partition.id, position)));
        let with_sources = |copy: NewPartition| {
            let mut sources: Vec<(PartitionId, RoaringBitmap)> = Vec::new();
            for (source, position) in rows.by_ref().take(copy.rows as usize) {
                match sources.last_mut() {
                    Some((last, positions)) if *last == source => _ = positions.insert(position),
                    _ => sources.push((source, RoaringBitmap::from([position]))),
                }
            }
            (copy, sources)
        };
        Ok(DeletedCopies { table, copies: writer.finish()?.into_iter().map(with_sources).collect() })
    }
}

impl Transaction<'_> {
    /// Belongs in the commit that deletes the rows.
    pub fn keep_deleted_rows(&self, DeletedCopies { table, copies }: DeletedCopies) -> Result<()> {
        let (partitions, sources): (Vec<_>, Vec<_>) = copies.into_iter().unzip();
        for (copy, sources) in self.add_with_row_ids(table, Origin::Rewrite, partitions)?.iter().zip(sources)
        {
            self.remove(table, copy)?;
            let mut first_row = 0_u64;
            for (source, positions) in sources {
                self.execute(
                    "INSERT INTO deleted_copies (table_id, version, source_id, positions, copy_id, first_row) \
                     VALUES (?1, ?2, ?3, ?4, ?5, ?6)",
                    &[&table, &self.version(), &source, &encode(&positions), &copy.id, &first_row],
                )?;
                first_row += positions.len();
            }
        }
        Ok(())
    }
}

impl Reader {
    fn has_reader_of_deletions(&self, table: ObjectId) -> Result<bool> {
        for id in self.streams_on(table)? {
            if self.object(id)?.is_some() && self.stream(id)?.spec.mode == StreamMode::Standard {
                return Ok(true);
            }
        }
        Ok(!self.refresh_offsets(table)?.is_empty())
    }

    /// Takes from `deleted` the rows that were copied in a range of versions, and gives their copies.
    pub(super) fn take_copies(
        &self,
        (table, schema): (ObjectId, &TableSchema),
        (after, through): (u64, u64),
        deleted: &mut [Chosen],
    ) -> Result<Vec<Chosen>> {
        let mut wanted: HashMap<_, _> = deleted.iter_mut().map(|(source, rows)| (source.id, rows)).collect();
        let mut copies = HashMap::<PartitionId, RoaringBitmap>::new();
        self.query_rows(
            "SELECT source_id, positions, copy_id, first_row FROM deleted_copies \
             WHERE table_id = ?1 AND version > ?2 AND version <= ?3",
            &[&table, &after, &through],
            |row| {
                if let Some(wanted) = wanted.get_mut(&row.get::<PartitionId>(0)?) {
                    let places = row.get::<RoaringBitmap>(1)?.into_iter().zip(row.get::<u32>(3)?..);
                    let found =
                        places.filter_map(|(position, place)| wanted.remove(position).then_some(place));
                    copies.entry(row.get(2)?).or_default().extend(found);
                }
                Ok(())
            },
        )?;
        let mut copies = copies
            .into_iter()
            .map(|(id, rows)| Ok((self.partition(id)?, rows)))
            .collect::<Result<Vec<_>>>()?;
        copies.sort_unstable_by_key(|(copy, _)| copy.id.0);
        schema.complete(copies.iter_mut().map(|(copy, _)| &mut copy.stats));
        Ok(copies)
    }
}
