//! Verifies the catalog against itself, and against every byte that it names.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use moulin_types::{Error, ErrorCode, Result};
use roaring::RoaringBitmap;
use serde::Serialize;

use super::backup::staged_files;
use super::{Inspection, Progress};
use crate::catalog::migrate;
use crate::catalog::sql::Json;
use crate::encryption::{KeySettings, Keys, present};
use crate::partition::{PartitionData, PartitionFiles, PartitionStats};
use crate::store::STAGE_DIR;
use crate::{ObjectId, PartitionId, Reader};

const RECORDS_AT_ONCE: u64 = 1024;

/// Each gives the table, and a number for the message, of whatever breaks a rule of the catalog.
const RULES: [(&str, &str); 5] = [
    (
        "Its count of rows differs from its partitions' by",
        "SELECT table_id, difference FROM (SELECT h.table_id, h.row_count - (
           SELECT COALESCE(SUM(p.row_count - COALESCE(v.row_count, 0)), 0)
           FROM partitions p LEFT JOIN deletion_vectors v ON v.partition_id = p.id
           WHERE p.table_id = h.table_id AND p.removed_version IS NULL) AS difference
         FROM table_heads h JOIN objects o ON o.id = h.table_id WHERE o.removed_version IS NULL) AS counts
         WHERE difference <> 0",
    ),
    (
        "It has no record of its size. Its id is",
        "SELECT id, id FROM objects WHERE kind IN ('Table', 'Dynamic table', 'Materialized view')
         AND id NOT IN (SELECT table_id FROM table_heads)",
    ),
    (
        "A partition has row ids that the table has not given out: partition",
        "SELECT p.table_id, p.id FROM partitions p JOIN table_heads h ON h.table_id = p.table_id
         WHERE p.end_row_id > h.next_row_id",
    ),
    (
        "A file that it needs is listed for deletion: that of partition",
        "SELECT p.table_id, p.id FROM garbage_files g JOIN partitions p ON p.file_key = g.file_key",
    ),
    (
        "Rejected records are missing for the load with mark",
        "SELECT r.table_id, r.mark FROM load_rejects r JOIN objects o ON o.id = r.table_id
         WHERE o.removed_version IS NULL AND r.end_partition - r.first_partition <>
           (SELECT COUNT(*) FROM partitions p WHERE p.id >= r.first_partition AND p.id < r.end_partition)",
    ),
];

#[derive(Debug, Default, Serialize)]
pub struct Checked {
    pub tables: u64,
    pub partitions: u64,
    pub files: u64,
    pub staged_files: u64,
    pub bytes: u64,
    pub damage: Vec<Damage>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Damage {
    /// Such as `table D.S.T`, `history of table D.S.T` or `the catalog`.
    pub object: String,
    pub file: Option<String>,
    /// How many rows are there, if it is a partition.
    pub rows: Option<u64>,
    pub problem: String,
}

/// What the catalog says of a partition.
struct Record {
    id: PartitionId,
    /// Negative for a table's rejects.
    table: i64,
    is_live: bool,
    file_key: Option<String>,
    rows: u64,
    bytes: u64,
    checksum: u64,
}

/// The records that name each file, with what they belong to. Clones share files.
type Files = BTreeMap<String, Sharers>;
type Sharers = Vec<(Record, Arc<str>)>;

impl Inspection {
    /// It changes nothing. A bucket's files pass through `scratch`. Blocks.
    pub fn check(
        &self,
        key: &KeySettings,
        scratch: &Path,
        threads: usize,
        progress: &Progress,
    ) -> Result<Checked> {
        let mut checked = Checked::default();
        // The snapshot ends before the files are read, as it keeps the server's log from being recycled.
        let (files, named) = match self.check_catalog(key, scratch, &mut checked) {
            Err(error) if error.code() == ErrorCode::Internal => {
                checked.damage.push(Damage::of("the catalog", error.message()));
                return Ok(checked);
            }
            outcome => outcome?,
        };
        let named: Vec<_> = named.into_iter().collect();
        let (done, due) = (AtomicU64::new(0), named.iter().map(|(_, records)| records[0].0.bytes).sum());
        let check_share = |share: &[(String, Sharers)]| {
            let mut damage = Vec::new();
            for (key, records) in share {
                let (first, _) = &records[0];
                let verify = |record: &Record| record.verify(&files, &PartitionData::File(key.clone()));
                let of_first = verify(first);
                for (record, owner) in records {
                    let outcome = if record.agrees_with(first) { of_first.clone() } else { verify(record) };
                    damage.extend(outcome.err().map(|error| record.damage(owner, error.message())));
                }
                if of_first.is_err() {
                    // A bucket that cannot be reached says nothing about its files.
                    self.bucket.as_ref().map(crate::ownership::read_marker).transpose()?;
                }
                progress(done.fetch_add(first.bytes, Relaxed) + first.bytes, due)?;
            }
            Ok::<_, Error>(damage)
        };
        std::thread::scope(|scope| {
            let shares = named.chunks(named.len().div_ceil(threads).max(1));
            let workers: Vec<_> = shares.map(|share| scope.spawn(move || check_share(share))).collect();
            workers.into_iter().try_for_each(|worker| {
                checked.damage.extend(worker.join().map_err(|_| Error::internal("the check panicked"))??);
                Ok::<_, Error>(())
            })
        })?;
        (checked.files, checked.bytes) = (named.len() as u64, checked.bytes + due);
        self.check_stages(key, &mut checked)?;
        Ok(checked)
    }

    /// A snapshot, with the keys that it has.
    fn unlocked_catalog(&self, key: &KeySettings) -> Result<(Reader, Arc<Keys>)> {
        let Reader { connection } = self.open_catalog()?;
        connection.begin_read()?;
        if migrate::format_version(&connection)? != migrate::STEPS.len() as u64 {
            return Err(Error::refusal(
                "The catalog has an older format. Start the server once, to upgrade it.",
            ));
        }
        let keys = Keys::unlock(&self.dir, key, &connection)?;
        Ok((Reader { connection: connection.with_keys(Arc::clone(&keys)) }, keys))
    }

    fn check_catalog(
        &self,
        key: &KeySettings,
        scratch: &Path,
        checked: &mut Checked,
    ) -> Result<(PartitionFiles, Files)> {
        let (reader, keys) = self.unlocked_catalog(key)?;
        let files = self.files(scratch)?.with_keys(keys);
        checked
            .damage
            .extend(reader.connection.faults()?.iter().map(|fault| Damage::of("the catalog", fault)));
        checked.tables = reader.query_one("SELECT COUNT(*) FROM table_heads", &[], |row| row.get(0))?;
        let sql = "SELECT id, kind, name FROM objects WHERE removed_version IS NULL";
        let objects: Vec<(ObjectId, String, String)> =
            reader.query_rows(sql, &[], |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?)))?;
        for (id, kind, name) in objects {
            let read = |object: crate::Object| object.definition::<serde::de::IgnoredAny>();
            if reader.object(id).and_then(|object| object.map(read).transpose()).is_err() {
                let object = format!("{} {name}", kind.to_lowercase());
                checked.damage.push(Damage::of(&object, "Its definition cannot be read."));
            }
        }
        for (problem, sql) in RULES {
            for (table, number) in reader.query_rows(sql, &[], |row| Ok((row.get(0)?, row.get::<i64>(1)?)))? {
                checked.damage.push(Damage::of(&reader.owner(table, true), &format!("{problem} {number}.")));
            }
        }
        let (mut named, mut owners, mut after) = (Files::new(), BTreeMap::new(), PartitionId(0));
        loop {
            let records = reader.records_after(after)?;
            let Some(last) = records.last() else { return Ok((files, named)) };
            after = last.id;
            for record in records {
                let owner = owners.entry((record.table, record.is_live));
                let owner =
                    owner.or_insert_with(|| Arc::<str>::from(reader.owner(record.table, record.is_live)));
                checked.partitions += 1;
                checked.bytes += if record.file_key.is_none() { record.bytes } else { 0 };
                checked
                    .damage
                    .extend(reader.fault_of(&record, &files).map(|problem| record.damage(owner, &problem)));
                if !matches!(reader.has_whole_filters(record.id), Ok(true)) {
                    let problem = format!(
                        "A search filter of partition {} is damaged, and no row is. Drop and add the table's search \
                         optimization.",
                        record.id.0
                    );
                    checked.damage.push(Damage::of(owner, &problem));
                }
                if let Some(key) = record.file_key.clone() {
                    named.entry(key).or_default().push((record, Arc::clone(owner)));
                }
            }
        }
    }

    /// Only an encrypted file has anything to be checked against. A plain one must at least be readable.
    fn check_stages(&self, key: &KeySettings, checked: &mut Checked) -> Result<()> {
        let (stages, mut keys) = (self.dir.join(STAGE_DIR), self.unlocked_catalog(key)?.1);
        for path in staged_files(&stages)? {
            let name = path.strip_prefix(&stages).unwrap_or(&path);
            let read = |keys: &Keys| present(File::open(&path).and_then(|file| keys.read_staged(file, name)));
            let mut outcome = read(&keys);
            if outcome.is_err() {
                // A running server may have made a key since.
                keys = self.unlocked_catalog(key)?.1;
                outcome = read(&keys);
            }
            checked.staged_files += 1;
            match outcome {
                Ok(bytes) => checked.bytes += bytes.unwrap_or_default(),
                Err(error) => {
                    let id = name.iter().next().and_then(|id| id.to_str()?.parse().ok()).unwrap_or_default();
                    let object = format!("files of {}", self.unlocked_catalog(key)?.0.owner(id, true));
                    let file = Some(Path::new(STAGE_DIR).join(name).display().to_string());
                    checked.damage.push(Damage { file, ..Damage::of(&object, &error.to_string()) });
                }
            }
        }
        Ok(())
    }
}

impl Damage {
    fn of(object: &str, problem: &str) -> Self {
        let problem = problem.trim_start_matches("Internal error: ").to_owned();
        Self { object: object.to_owned(), file: None, rows: None, problem }
    }
}

impl Record {
    fn agrees_with(&self, other: &Self) -> bool {
        (self.rows, self.bytes, self.checksum) == (other.rows, other.bytes, other.checksum)
    }

    fn damage(&self, owner: &str, problem: &str) -> Damage {
        Damage { file: self.file_key.clone(), rows: Some(self.rows), ..Damage::of(owner, problem) }
    }

    fn verify(&self, files: &PartitionFiles, data: &PartitionData) -> Result<()> {
        match files.verify(data, self.checksum)? {
            found if found == (self.rows, self.bytes) => Ok(()),
            (rows, bytes) => Err(Error::refusal(format!(
                "Partition {} has {rows} rows in {bytes} bytes, but the catalog says {} in {}.",
                self.id.0, self.rows, self.bytes
            ))),
        }
    }
}

impl Reader {
    fn records_after(&self, id: PartitionId) -> Result<Vec<Record>> {
        let sql = "SELECT id, table_id, removed_version IS NULL, file_key, row_count, byte_count, checksum \
                   FROM partitions WHERE id > ?1 ORDER BY id LIMIT ?2";
        self.query_rows(sql, &[&id, &RECORDS_AT_ONCE], |row| {
            Ok(Record {
                id: row.get(0)?,
                table: row.get(1)?,
                is_live: row.get(2)?,
                file_key: row.get(3)?,
                rows: row.get(4)?,
                bytes: row.get(5)?,
                checksum: row.get(6)?,
            })
        })
    }

    /// What is wrong with the parts of a partition that the catalog holds.
    fn fault_of(&self, record: &Record, files: &PartitionFiles) -> Option<String> {
        let (id, number) = (&record.id, record.id.0);
        let stats = self.query_one("SELECT stats FROM partitions WHERE id = ?1", &[id], |row| {
            row.get::<Json<PartitionStats>>(0)
        });
        if stats.is_err() {
            return Some(format!("The statistics of partition {number} cannot be read."));
        }
        let sql = "SELECT row_count, positions FROM deletion_vectors WHERE partition_id = ?1";
        let fits = self.query_opt(sql, &[id], |row| {
            let positions: RoaringBitmap = row.get(1)?;
            Ok(positions.len() == row.get::<u64>(0)?
                && positions.max().is_none_or(|last| u64::from(last) < record.rows))
        });
        if !matches!(fits, Ok(None | Some(true))) {
            return Some(format!("The deletion vector of partition {number} is damaged."));
        }
        if self.check_survey(record.id).is_err() {
            return Some(format!("The range of the clustering key in partition {number} cannot be read."));
        }
        match record.file_key.is_none().then(|| self.inline_bytes(record.id))? {
            Ok(bytes) => record
                .verify(files, &PartitionData::Inline(bytes))
                .err()
                .map(|error| error.message().to_owned()),
            Err(_) => {
                Some(format!("The bytes of partition {number} are missing from the catalog, or damaged."))
            }
        }
    }

    /// As a report names what an object holds now, or held before.
    fn owner(&self, id: i64, is_live: bool) -> String {
        let named = |object: crate::Object| {
            let name = self.full_name(&object).map_or(object.name.clone(), |name| name.to_string());
            let dropped = if object.dropped_at.is_some() { "dropped " } else { "" };
            format!("{dropped}{} {name}", object.kind.label().to_lowercase())
        };
        let object = self.object_ever(ObjectId(id.unsigned_abs())).ok().flatten();
        let object = object.map_or_else(|| format!("object {}", id.abs()), named);
        format!(
            "{}{}{object}",
            if is_live { "" } else { "history of " },
            if id < 0 { "rejects of " } else { "" }
        )
    }
}
