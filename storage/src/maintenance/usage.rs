//! What holds space. A file that clones share counts once, for the table that wrote it.

use std::collections::BTreeSet;
use std::fs;
use std::iter::Sum;
use std::path::Path;

use jiff::Timestamp;
use moulin_types::Result;

use crate::ledger::reject_owner;
use crate::{Object, Reader, Store};

/// The bytes of a table's partitions, by the first reason to keep them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TableUsage {
    pub active: u64,
    pub time_travel: u64,
    /// Past Time Travel, but not yet given out by a stream.
    pub streams: u64,
    pub fail_safe: u64,
    /// Given up, and about to be deleted.
    pub expired: u64,
    pub retained_for_clones: u64,
    /// Those in the error table. Retired ones count as the table's history.
    pub rejects: u64,
}

impl Sum for TableUsage {
    fn sum<I: Iterator<Item = Self>>(tables: I) -> Self {
        tables.fold(Self::default(), |sum, table| Self {
            active: sum.active + table.active,
            time_travel: sum.time_travel + table.time_travel,
            streams: sum.streams + table.streams,
            fail_safe: sum.fail_safe + table.fail_safe,
            expired: sum.expired + table.expired,
            retained_for_clones: sum.retained_for_clones + table.retained_for_clones,
            rejects: sum.rejects + table.rejects,
        })
    }
}

/// What the whole data folder and its bucket hold.
#[derive(Clone, Debug)]
pub struct Usage {
    /// Files that await their removal count as expired.
    pub tables: TableUsage,
    /// Expired here, but kept for other copies of the data folder.
    pub shared_bytes: u64,
    /// Each with its id and its data folder.
    pub other_copies: Vec<(String, String)>,
    /// With its log, and the partitions that are kept there.
    pub catalog_bytes: u64,
    /// The folders in the data folder, other than that of partition files.
    pub folders: Vec<(String, u64)>,
}

impl Reader {
    /// The live tables, temporary ones too, and the dropped ones that have not been forgotten.
    pub fn stored_tables(&self) -> Result<Vec<Object>> {
        let ids =
            self.query_rows("SELECT table_id FROM table_heads ORDER BY table_id", &[], |row| row.get(0))?;
        ids.into_iter().filter_map(|id| self.object_ever(id).transpose()).collect()
    }

    pub fn table_usage(&self, table: &Object, now: Timestamp) -> Result<TableUsage> {
        let (held, floor) = (self.history_held(table.id, now)?, self.history_floor(table.id)?);
        let sql =
            "SELECT CAST(COALESCE(SUM(byte_count), 0) AS BIGINT) FROM retained_files WHERE table_id = ?1";
        let retained_for_clones = self.query_one(sql, &[&table.id], |row| row.get(0))?;
        let mut usage = TableUsage { retained_for_clones, ..TableUsage::default() };
        let sql =
            "SELECT removed_version, CAST(SUM(byte_count) AS BIGINT) FROM partitions AS p WHERE table_id = ?1
                   AND NOT EXISTS (SELECT 1 FROM partitions WHERE file_key = p.file_key AND id < p.id)
                   AND NOT EXISTS (SELECT 1 FROM retained_files WHERE file_key = p.file_key)
                   GROUP BY removed_version";
        // A dropped table is as it was for as long as UNDROP can bring it back.
        let gone = table.removed_version.filter(|&dropped| dropped <= held.time_travel.max(floor));
        for owner in [table.id, reject_owner(table.id)] {
            self.query_rows(sql, &[&owner], |row| {
                let share = match row.get::<Option<u64>>(0)?.or(gone) {
                    None if owner == table.id => &mut usage.active,
                    None => &mut usage.rejects,
                    Some(removed) if removed <= held.oldest().max(floor) => &mut usage.expired,
                    Some(removed) if removed > held.time_travel => &mut usage.time_travel,
                    Some(removed) if held.streams.is_some_and(|start| removed > start) => &mut usage.streams,
                    Some(_) => &mut usage.fail_safe,
                };
                *share += row.get::<u64>(1)?;
                Ok(())
            })?;
        }
        Ok(usage)
    }

    /// The partitions that a scan of the whole table reads.
    pub fn partition_count(&self, table: &Object) -> Result<u64> {
        let sql = "SELECT COUNT(*) FROM partitions WHERE table_id = ?1 AND removed_version IS NULL";
        self.query_one(sql, &[&table.id], |row| row.get(0))
    }

    fn garbage_bytes(&self, is_shared: bool) -> Result<u64> {
        let sql =
            "SELECT CAST(COALESCE(SUM(byte_count), 0) AS BIGINT) FROM garbage_files WHERE is_shared = ?1";
        self.query_one(sql, &[&is_shared], |row| row.get(0))
    }
}

impl Store {
    /// Blocks.
    pub fn usage(&self, now: Timestamp) -> Result<Usage> {
        let (tables, shared_bytes) = self.read(|reader| {
            let mut tables: TableUsage = reader
                .stored_tables()?
                .iter()
                .map(|table| reader.table_usage(table, now))
                .sum::<Result<_>>()?;
            tables.expired += reader.garbage_bytes(false)?;
            Ok((tables, reader.garbage_bytes(true)?))
        })?;
        let other_copies =
            self.other_copies()?.0.into_iter().map(|(id, marker)| (id, marker.folder)).collect();
        let dirs = BTreeSet::from([self.dir(), self.shared_dir()]);
        let entries = dirs.into_iter().flat_map(fs::read_dir).flatten().flatten();
        let mut folders: Vec<_> = entries
            .filter(|entry| entry.path().is_dir() && entry.file_name() != crate::store::TABLE_DIR)
            .map(|entry| (entry.file_name().to_string_lossy().into_owned(), bytes_below(&entry.path())))
            .collect();
        folders.sort_unstable();
        let catalog_bytes = match self.is_clustered() {
            true => self.read(Reader::catalog_bytes)?,
            false => {
                ["db", "db-wal"].iter().map(|end| bytes_below(&self.catalog_path().with_extension(end))).sum()
            }
        };
        Ok(Usage { tables, shared_bytes, other_copies, catalog_bytes, folders })
    }
}

/// What vanishes while it is counted takes no space.
fn bytes_below(path: &Path) -> u64 {
    let files = walkdir::WalkDir::new(path).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    files.filter_map(|file| file.metadata().ok()).map(|about| about.len()).sum()
}
