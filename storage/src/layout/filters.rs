//! Search optimization: a Bloom filter in the catalog for each searched column of each present partition.
//!
//! A partition is ruled out only by a piece that is there and whole.

use std::collections::{BTreeMap, HashMap, HashSet};

use moulin_types::Result;

use super::history::{Service, Stopwatch};
use super::{CompileKey, Key, TableLayout, bloom};
use crate::catalog::sql::{params, places};
use crate::encryption::Sealed;
use crate::maintenance::Pace;
use crate::{Column, ObjectId, Partition, PartitionId, Reader, Store, TableSchema, Transaction};

/// These bound the time for which a step holds up other commits.
const FILTERS_PER_STEP: u64 = 256;
const BUILT_ROWS_PER_STEP: u64 = 2 << 20;
const DELETED_PIECES_PER_STEP: u64 = 4096;
const PIECES_PER_READ: usize = 256;

/// How far a table's searched columns have their filters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    /// Of the rows. It is 100 only if no filter is missing.
    pub percent: u64,
    pub bytes: u64,
}

/// A filter's record.
struct Filter {
    partition: PartitionId,
    field_id: u32,
    first_piece: u64,
    piece_count: u64,
}

/// For each field id and scale, the rows and the bytes of the filters of a table's present partitions.
type Totals = BTreeMap<(u32, u32), (u64, u64)>;

enum Job {
    Delete(Vec<Filter>),
    Build(Column, Vec<Partition>),
}

fn kind_of(column: &Column) -> (u32, u32) {
    (column.field_id, column.scale().into())
}

impl Reader {
    /// Those of `candidates` in which a column certainly has none of the values with these hashes.
    pub fn partitions_lacking(
        &self,
        (table, column): (ObjectId, &Column),
        hashes: &[u64],
        candidates: &HashSet<PartitionId>,
    ) -> Result<HashSet<PartitionId>> {
        let (field_id, scale) = kind_of(column);
        let mut filters = self.filters_where(
            "f.table_id = ?1 AND f.field_id = ?2 AND f.scale = ?3",
            &[&table, &field_id, &scale],
        )?;
        filters.retain(|filter| candidates.contains(&filter.partition));
        // In this order, the hashes of one piece are neighbours.
        let mut hashes = hashes.to_vec();
        hashes.sort_unstable();
        let mut lacking = HashSet::new();
        for filters in filters.chunks((PIECES_PER_READ / hashes.len().max(1)).max(1)) {
            let piece =
                |filter: &Filter, hash: u64| filter.first_piece + bloom::piece_of(hash, filter.piece_count);
            let mut ids: Vec<_> = filters
                .iter()
                .flat_map(|filter| hashes.iter().map(move |&hash| piece(filter, hash)))
                .collect();
            ids.dedup();
            let pieces = self.pieces(&ids)?;
            let lacks = |filter: &&Filter| {
                let is_absent = |&hash: &u64| {
                    pieces.get(&piece(filter, hash)).is_some_and(|bits| !bloom::may_hold(bits, hash))
                };
                hashes.iter().all(is_absent)
            };
            lacking.extend(filters.iter().filter(lacks).map(|filter| filter.partition));
        }
        Ok(lacking)
    }

    /// The bits of those that are there and whole.
    fn pieces(&self, ids: &[u64]) -> Result<HashMap<u64, Vec<u8>>> {
        let mut pieces = HashMap::with_capacity(ids.len());
        for ids in ids.chunks(PIECES_PER_READ) {
            // A few lengths make a few statements to prepare.
            let mut ids = ids.to_vec();
            ids.resize(ids.len().next_power_of_two(), ids[0]);
            let sql = format!("SELECT id, bits FROM filter_pieces WHERE id IN ({})", places(ids.len()));
            self.query_rows(&sql, &params(&ids), |row| {
                let (id, stored) =
                    (row.get(0)?, self.connection.keys().unseal(row.get(1)?).unwrap_or_default());
                pieces.extend(bloom::checked(id, &stored).map(|bits| (id, bits.to_vec())));
                Ok(())
            })?;
        }
        Ok(pieces)
    }

    /// `rest` may name the filter as `f`, and its partition as `p`.
    fn filters_where(&self, rest: &str, params: crate::catalog::sql::Params) -> Result<Vec<Filter>> {
        let sql = format!(
            "SELECT f.partition_id, f.field_id, f.first_piece, f.piece_count
             FROM search_filters f JOIN partitions p ON p.id = f.partition_id WHERE {rest}"
        );
        self.query_rows(&sql, params, |row| {
            let (partition, field_id) = (row.get(0)?, row.get(1)?);
            Ok(Filter { partition, field_id, first_piece: row.get(2)?, piece_count: row.get(3)? })
        })
    }

    fn filter_totals(&self, table: ObjectId) -> Result<Totals> {
        let totals = self.query_rows(
            "SELECT f.field_id, f.scale, CAST(SUM(p.row_count) AS BIGINT), CAST(SUM(f.byte_count) AS BIGINT)
             FROM search_filters f JOIN partitions p ON p.id = f.partition_id
             WHERE f.table_id = ?1 AND p.removed_version IS NULL GROUP BY f.field_id, f.scale",
            &[&table],
            |row| Ok(((row.get(0)?, row.get(1)?), (row.get(2)?, row.get(3)?))),
        )?;
        Ok(totals.into_iter().collect())
    }

    /// With the deleted ones.
    fn stored_rows(&self, table: ObjectId) -> Result<u64> {
        let sql = "SELECT CAST(COALESCE(SUM(row_count), 0) AS BIGINT) FROM partitions
                   WHERE table_id = ?1 AND removed_version IS NULL";
        self.query_one(sql, &[&table], |row| row.get(0))
    }

    pub fn search_coverage(&self, table: ObjectId, searched: &[&Column]) -> Result<Coverage> {
        let (totals, due) = (self.filter_totals(table)?, self.stored_rows(table)? * searched.len() as u64);
        let built = searched.iter().filter_map(|column| totals.get(&kind_of(column)));
        let (rows, bytes) = built.fold((0, 0), |sum, built| (sum.0 + built.0, sum.1 + built.1));
        Ok(Coverage { percent: (100 * rows).checked_div(due).unwrap_or(100), bytes })
    }

    /// Whether the present partitions from up to a version have their filters for the column.
    pub fn has_filters_through(&self, table: ObjectId, column: &Column, version: u64) -> Result<bool> {
        Ok(self.unfiltered(table, column, version)?.is_empty())
    }

    /// The first few, each with its rows.
    fn unfiltered(&self, table: ObjectId, column: &Column, through: u64) -> Result<Vec<(PartitionId, u64)>> {
        let (field_id, scale) = kind_of(column);
        self.query_rows(
            "SELECT id, row_count FROM partitions p
             WHERE table_id = ?1 AND removed_version IS NULL AND added_version <= ?4 AND NOT EXISTS (
               SELECT 1 FROM search_filters f WHERE f.partition_id = p.id AND f.field_id = ?2 AND f.scale = ?3)
             LIMIT ?5",
            &[&table, &field_id, &scale, &through, &FILTERS_PER_STEP],
            |row| Ok((row.get(0)?, row.get(1)?)),
        )
    }

    fn next_filter_job(&self, table: ObjectId) -> Result<Option<Job>> {
        let Some(TableLayout { columns, layout, .. }) = self.table_layout(table)? else { return Ok(None) };
        let searched: Vec<_> =
            layout.search.targets(&columns).into_iter().map(|(_, column)| column).collect();
        let totals = self.filter_totals(table)?;
        let unwanted =
            match totals.keys().find(|kind| searched.iter().all(|column| kind_of(column) != **kind)) {
                Some((field_id, scale)) => self.filters_where(
                    "f.table_id = ?1 AND f.field_id = ?2 AND f.scale = ?3 LIMIT ?4",
                    &[&table, field_id, scale, &FILTERS_PER_STEP],
                )?,
                None => self.filters_where(
                    "f.table_id = ?1 AND p.removed_version IS NOT NULL LIMIT ?2",
                    &[&table, &FILTERS_PER_STEP],
                )?,
            };
        if !unwanted.is_empty() || searched.is_empty() {
            return Ok((!unwanted.is_empty()).then_some(Job::Delete(unwanted)));
        }
        // The column that lags most, so that a steady load starves none.
        let built_rows = |column: &Column| totals.get(&kind_of(column)).map_or(0, |(rows, _)| *rows);
        let Some(column) = searched.into_iter().min_by_key(|column| built_rows(column)) else {
            return Ok(None);
        };
        let (mut partitions, mut rows) = (Vec::new(), 0);
        for (id, more_rows) in self.unfiltered(table, column, self.version()?)? {
            if rows < BUILT_ROWS_PER_STEP {
                partitions.push(self.partition(id)?);
                rows += more_rows;
            }
        }
        let column = column.clone();
        TableSchema { columns }.complete(partitions.iter_mut().map(|partition| &mut partition.stats));
        Ok((!partitions.is_empty()).then_some(Job::Build(column, partitions)))
    }

    /// Whether each of the partition's filters has all its pieces, undamaged.
    pub(crate) fn has_whole_filters(&self, partition: PartitionId) -> Result<bool> {
        for Filter { first_piece, piece_count, .. } in
            self.filters_where("f.partition_id = ?1", &[&partition])?
        {
            let ids: Vec<_> = (first_piece..first_piece + piece_count).collect();
            if self.pieces(&ids)?.len() < ids.len() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Transaction<'_> {
    /// Does nothing if the partition has left its table, or has a filter for the column.
    fn add_filter(
        &self,
        table: ObjectId,
        partition: PartitionId,
        kind: (u32, u32),
        pieces: &[Vec<u8>],
    ) -> Result<()> {
        let sql = "SELECT 1 FROM partitions WHERE id = ?1 AND removed_version IS NULL
                   AND NOT EXISTS (SELECT 1 FROM search_filters WHERE partition_id = ?1 AND field_id = ?2)";
        if self.query_opt(sql, &[&partition, &kind.0], |_| Ok(()))?.is_none() {
            return Ok(());
        }
        let (count, bytes) = (pieces.len() as u64, bytes_of(pieces));
        let sql = "UPDATE counters SET value = value + ?1 WHERE name = 'filter piece' RETURNING value";
        let first = self.execute_returning::<u64>(sql, &[&count])? - count;
        for (id, piece) in (first..).zip(pieces) {
            let stored = bloom::with_checksum(id, piece);
            let sealed = self.sealed_bytes(Sealed::FilterPiece, &stored)?;
            self.send("INSERT INTO filter_pieces (id, bits) VALUES (?1, ?2)", &[&id, &&*sealed])?;
        }
        self.send(
            "INSERT INTO search_filters (partition_id, field_id, table_id, scale, first_piece, piece_count, byte_count)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)",
            &[&partition, &kind.0, &table, &kind.1, &first, &count, &bytes],
        )
    }

    /// As many of them as a step takes. Their pieces go too, unless a clone has them.
    fn delete_filters(&self, filters: &[Filter]) -> Result<()> {
        let mut pieces = 0;
        for Filter { partition, field_id, first_piece, piece_count } in filters {
            self.send(
                "DELETE FROM search_filters WHERE partition_id = ?1 AND field_id = ?2 AND first_piece = ?3",
                &[partition, field_id, first_piece],
            )?;
            self.send(
                "DELETE FROM filter_pieces WHERE id >= ?1 AND id < ?2
                 AND NOT EXISTS (SELECT 1 FROM search_filters WHERE first_piece = ?1)",
                &[first_piece, &(first_piece + piece_count)],
            )?;
            pieces += piece_count;
            if pieces >= DELETED_PIECES_PER_STEP {
                break;
            }
        }
        Ok(())
    }

    /// Deletes some filters of the partitions that meet a condition on `?2`, which is `floor`. False if there are none.
    pub(crate) fn expire_filters(&self, table: ObjectId, removed_by: &str, floor: u64) -> Result<bool> {
        let rest = format!("f.table_id = ?1 AND {removed_by} LIMIT ?3");
        let filters = self.filters_where(&rest, &[&table, &floor, &FILTERS_PER_STEP])?;
        self.delete_filters(&filters).map(|()| !filters.is_empty())
    }
}

fn bytes_of(pieces: &[Vec<u8>]) -> u64 {
    pieces.iter().map(|piece| piece.len() as u64).sum()
}

impl Store {
    /// Builds some of the filters that the table lacks, or deletes some that it has no use for. False if there is
    /// nothing to do. Blocks.
    pub(crate) fn filter_step(
        &self,
        (table, compile): (ObjectId, CompileKey),
        pace: &mut Pace,
    ) -> Result<bool> {
        let (_pin, mut clock) = (self.pin(), Stopwatch::start(pace));
        let (column, partitions) = match self.read(|reader| reader.next_filter_job(table))? {
            None => return Ok(false),
            Some(Job::Delete(filters)) => {
                return self.commit(move |tx| tx.delete_filters(&filters)).wait().map(|()| true);
            }
            Some(Job::Build(column, partitions)) => (column, partitions),
        };
        let (key, mut built) = (Key::of_column(compile, &column)?, Vec::new());
        for partition in &partitions {
            let mut hashes = Vec::with_capacity(partition.rows as usize);
            for parts in self.key_values(partition, &key)? {
                bloom::hash_values(&parts?[0], &mut hashes)?;
            }
            built.push((partition.id, bloom::build(hashes)));
            clock.pace()?;
        }
        let bytes = built.iter().map(|(_, pieces)| bytes_of(pieces)).sum();
        let work = clock.work(bytes, partitions.iter().map(|partition| partition.rows).sum());
        let adding = self.commit(move |tx| {
            built.iter().try_for_each(|(id, pieces)| tx.add_filter(table, *id, kind_of(&column), pieces))?;
            tx.add_work(Service::SearchOptimization, table, work)
        });
        adding.wait().map(|()| true)
    }
}
