//! Merging small partitions, and rewriting those of which much has been deleted.
//!
//! Rows keep their ids, and the swap is no change to streams. It takes no lock: deletes that commit before
//! or after it follow their rows. The originals become history, and are kept for as long as that is, so a row
//! is rewritten only into a partition several times the size of the one that it leaves.
//!
//! Partitions that reclustering has put in a run are compacted only with their neighbours there, in the key's order.

use std::collections::BTreeMap;

use moulin_types::Result;

use super::Pace;
use crate::catalog::sql::Row;
use crate::layout::CompileKey;
use crate::partition::{NewPartition, PartitionWriter};
use crate::{ObjectId, Partition, Reader, Store, TableSchema};

/// A partition is small if it has under this share of a full one's rows, and of its bytes.
const SMALL_SHARE: u64 = 8;
const SMALL_BYTES: u64 = (16 << 20) / SMALL_SHARE;
/// A merge takes at least this many partitions, and this many times the bytes of the largest.
const MERGED_MIN: usize = 8;
const GROWTH_MIN: u64 = 4;
/// Deleted rows are worth a rewrite of their own from this share of the partition on, and this many bytes.
const DELETED_PERCENT_MIN: u64 = 30;
const DELETED_BYTES_MIN: u64 = 64 << 10;
/// One commit replaces at most this much.
const STEP_BYTES_MAX: u64 = 14 << 20;
const STEP_PARTITIONS_MAX: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effort {
    /// Only what pays for the space that the originals go on taking.
    Worthwhile,
    /// Every small partition, and every one with a deleted row.
    Full,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Compacted {
    pub partitions_removed: u64,
    pub partitions_added: u64,
}

impl std::ops::AddAssign for Compacted {
    fn add_assign(&mut self, more: Self) {
        self.partitions_removed += more.partitions_removed;
        self.partitions_added += more.partitions_added;
    }
}

impl Effort {
    /// The fewest small partitions that are merged.
    pub fn merged_min(self) -> usize {
        if self == Self::Full { 2 } else { MERGED_MIN }
    }
}

/// A size in units of the least that is not small, where a full partition has `partition_rows`.
pub(crate) fn fullness(rows: u64, bytes: u64, partition_rows: u64) -> f64 {
    f64::max(bytes as f64 / SMALL_BYTES as f64, (rows * SMALL_SHARE) as f64 / partition_rows as f64)
}

/// Whether a rewrite gains anything. Numbers of different widths can keep partitions apart.
pub(crate) fn is_smaller(sources: &[Partition], outputs: &[NewPartition]) -> bool {
    outputs.len() < sources.len() || sources.iter().any(|source| !source.deleted.is_empty())
}

/// What the choice of partitions goes by.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Candidate {
    pub id: u64,
    pub first_row_id: u64,
    pub rows: u64,
    pub deleted_rows: u64,
    pub bytes: u64,
}

impl Candidate {
    pub fn of(partition: &Partition) -> Self {
        let &Partition { id, first_row_id, rows, bytes, .. } = partition;
        Self { id: id.0, first_row_id, rows, deleted_rows: partition.deleted.len(), bytes }
    }

    /// From a row that starts with the fields, in their order.
    pub fn from_row(row: &Row) -> Result<Self> {
        let (id, first_row_id, bytes) = (row.get(0)?, row.get(1)?, row.get(4)?);
        Ok(Self { id, first_row_id, rows: row.get(2)?, deleted_rows: row.get(3)?, bytes })
    }

    pub fn live_bytes(&self) -> u64 {
        self.bytes - self.bytes * self.deleted_rows / self.rows
    }

    pub fn fullness(&self, partition_rows: u64) -> f64 {
        fullness(self.rows - self.deleted_rows, self.live_bytes(), partition_rows)
    }

    pub fn is_wasteful(&self, effort: Effort) -> bool {
        let is_much = self.deleted_rows * 100 >= self.rows * DELETED_PERCENT_MIN
            && self.bytes - self.live_bytes() >= DELETED_BYTES_MIN;
        is_much || (effort == Effort::Full && self.deleted_rows > 0)
    }
}

/// The partitions to rewrite, a commit's worth at a time. Neighbours stay together, which keeps bounds tight.
pub(super) fn plan(candidates: Vec<Candidate>, effort: Effort, partition_rows: u64) -> Vec<Vec<Candidate>> {
    let (mut chosen, mut small): (Vec<_>, Vec<_>) =
        candidates.into_iter().partition(|candidate| candidate.is_wasteful(effort));
    small.retain(|candidate| candidate.fullness(partition_rows) < 1.0);
    small.sort_unstable_by_key(Candidate::live_bytes);
    let mut total: u64 = small.iter().map(Candidate::live_bytes).sum();
    while effort == Effort::Worthwhile
        && let Some(largest) = small.last().map(Candidate::live_bytes)
        && (small.len() < MERGED_MIN || largest * GROWTH_MIN > total)
    {
        total -= largest;
        small.pop();
    }
    chosen.append(&mut small);
    let mut steps = in_steps(chosen);
    steps.retain(|step| step.len() > 1 || step[0].is_wasteful(effort));
    steps
}

fn in_steps(mut chosen: Vec<Candidate>) -> Vec<Vec<Candidate>> {
    chosen.sort_unstable_by_key(|candidate| candidate.first_row_id);
    let (mut steps, mut bytes) = (Vec::<Vec<Candidate>>::new(), 0);
    for candidate in chosen {
        bytes += candidate.live_bytes();
        match steps.last_mut() {
            Some(step) if step.len() < STEP_PARTITIONS_MAX && bytes <= STEP_BYTES_MAX => step.push(candidate),
            _ => {
                bytes = candidate.live_bytes();
                steps.push(vec![candidate]);
            }
        }
    }
    steps
}

/// Whether a rewrite is committed even if it leaves as many partitions, and sheds no row.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Swap {
    IfSmaller,
    Always,
}

impl Reader {
    /// The live tables whose rows, partitions or definitions have changed after a version.
    pub(super) fn tables_changed_after(&self, version: u64) -> Result<Vec<ObjectId>> {
        let sql = "SELECT table_id FROM table_heads JOIN objects ON id = table_id
                   WHERE (changed_version > ?1 OR rewritten_version > ?1 OR since_version > ?1)
                   AND removed_version IS NULL";
        self.query_rows(sql, &[&version], |row| row.get(0))
    }

    /// By the run that they are in.
    fn candidates(
        &self,
        table: ObjectId,
        compile: CompileKey,
    ) -> Result<BTreeMap<Option<i64>, Vec<Candidate>>> {
        let mut candidates = BTreeMap::<_, Vec<_>>::new();
        let Some(defined) = self.table_layout(table)? else { return Ok(candidates) };
        // A key that cannot be compiled is reclustering's to report.
        let signature =
            defined.key().and_then(|key| compile(key, &defined.columns).ok()).map(|key| key.signature);
        self.query_rows(
            "SELECT id, first_row_id, p.row_count, COALESCE(v.row_count, 0), byte_count, c.run
             FROM partitions AS p LEFT JOIN deletion_vectors AS v ON v.partition_id = id
               LEFT JOIN clustered_partitions AS c ON c.partition_id = id AND c.signature = ?3
             WHERE p.table_id = ?1 AND removed_version IS NULL AND (byte_count < ?2 OR v.row_count > 0)",
            &[&table, &SMALL_BYTES, &signature],
            |row| {
                candidates.entry(row.get(5)?).or_default().push(Candidate::from_row(row)?);
                Ok(())
            },
        )?;
        Ok(candidates)
    }

    /// The table's columns, and those of the partitions that are still live. `None` if it has been dropped.
    fn sources(&self, table: ObjectId, step: &[Candidate]) -> Result<Option<(TableSchema, Vec<Partition>)>> {
        let Some(table) = self.object(table)? else { return Ok(None) };
        let mut sources = Vec::with_capacity(step.len());
        for candidate in step {
            sources.extend(self.partitions_where("id = ?1 AND removed_version IS NULL", &[&candidate.id])?);
        }
        let schema: TableSchema = table.definition()?;
        schema.complete(sources.iter_mut().map(|source| &mut source.stats));
        Ok(Some((schema, sources)))
    }
}

impl Store {
    /// One pass over the table.
    pub(super) fn compact(
        &self,
        (table, compile): (ObjectId, CompileKey),
        effort: Effort,
        pace: &mut Pace,
    ) -> Result<Compacted> {
        let (mut done, partition_rows) = (Compacted::default(), self.files().partition_rows());
        for (run, candidates) in self.read(|reader| reader.candidates(table, compile))? {
            let Some(run) = run else {
                for step in plan(candidates, effort, partition_rows) {
                    pace()?;
                    done += self.rewrite(table, &step, Swap::IfSmaller)?;
                }
                continue;
            };
            let small =
                candidates.iter().filter(|candidate| candidate.fullness(partition_rows) < 1.0).count();
            let wasteful = candidates.iter().filter(|candidate| candidate.is_wasteful(effort)).count();
            // No more steps than there is work for now, however many rows are deleted meanwhile.
            for _ in 0..small / effort.merged_min() + wasteful {
                pace()?;
                let Some(step) = self.compact_run((table, compile), (run, effort), pace)? else { break };
                done += step;
            }
        }
        Ok(done)
    }

    /// Stores these partitions' rows again, in the table's present columns. Blocks.
    pub fn renew_partitions(&self, table: ObjectId, partitions: &[Partition]) -> Result<()> {
        for step in in_steps(partitions.iter().map(Candidate::of).collect()) {
            self.files().disk_space()?.check()?;
            self.rewrite(table, &step, Swap::Always)?;
        }
        Ok(())
    }

    /// Does nothing if a user's statement has removed one of the partitions meanwhile.
    fn rewrite(&self, table: ObjectId, step: &[Candidate], swap: Swap) -> Result<Compacted> {
        let _pin = self.pin();
        let Some((schema, sources)) = self.read(|reader| reader.sources(table, step))? else {
            return Ok(Compacted::default());
        };
        self.rewrite_sources(table, &schema, sources, swap)
    }

    /// Rewrites the partitions in which deleted rows might be all that stands against `columns`, since a change
    /// of columns is checked against statistics, which cover those rows too. Blocks.
    pub fn shed_deleted_rows(&self, table: ObjectId, columns: &[crate::Column]) -> Result<()> {
        let _pin = self.pin();
        let snapshot = self.read(|reader| reader.snapshot(table))?;
        for partition in snapshot.partitions {
            if !partition.deleted.is_empty()
                && columns.iter().any(|column| column.misfit(&partition.stats).is_some())
            {
                self.rewrite_sources(table, &snapshot.schema, vec![partition], Swap::IfSmaller)?;
            }
        }
        Ok(())
    }

    fn rewrite_sources(
        &self,
        table: ObjectId,
        schema: &TableSchema,
        sources: Vec<Partition>,
        swap: Swap,
    ) -> Result<Compacted> {
        let mut writer = PartitionWriter::with_row_ids(self.files().clone(), schema).using_reserve();
        for source in &sources {
            self.read_partition(source, schema)?.try_for_each(|batch| writer.write(&batch?))?;
        }
        let outputs = writer.finish()?;
        let done =
            Compacted { partitions_removed: sources.len() as u64, partitions_added: outputs.len() as u64 };
        if sources.is_empty() || (swap == Swap::IfSmaller && !is_smaller(&sources, &outputs)) {
            return Ok(Compacted::default());
        }
        let files = self.files().clone();
        let swap = self.commit(move |tx| tx.rewrite(&files, table, &sources, outputs));
        Ok(swap.wait()?.map_or_else(Compacted::default, |_| done))
    }
}
