//! Reclustering a table, one step at a time. Each step is chosen from the catalog alone and is one commit.
//!
//! A step that rewrites rows commits as compaction does, so streams see nothing and deletes follow their rows. Two
//! nodes that work on one table at once only waste each other's time.

use std::collections::HashMap;

use moulin_types::Result;

use super::history::{Service, Stopwatch, Work};
use super::runs::{Member, Run, Step, next_compaction, next_merge, next_step, output_count};
use super::sort::{Sorter, readable};
use super::survey::Survey;
use super::{CompileKey, Key, Layout};
use crate::catalog::sql::Json;
use crate::maintenance::{Candidate, Compacted, Effort, Pace, fullness, is_smaller};
use crate::partition::NewPartition;
use crate::{ObjectId, Partition, PartitionId, Reader, Store, TableSchema, Transaction};

/// How far reclustering goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    /// As far as pays, and not at all while it is suspended.
    Worthwhile,
    /// Until there is one run, apart from what is added after this version.
    Through(u64),
}

/// A table with a clustering key, as one read has it.
struct Clustered {
    table: ObjectId,
    /// Read together with the partitions, none of which can therefore have a column that it lacks.
    schema: TableSchema,
    key: Key,
    partition_rows: u64,
}

enum Job {
    /// The runs to merge, and the partitions that are in none.
    Gather(Vec<i64>, Vec<Partition>),
    Settle(Vec<PartitionId>),
    Sort(i64, Sources),
    Compact {
        run: i64,
        is_pending: bool,
        sources: Sources,
    },
}

/// In the order of their ranges.
type Sources = Vec<(Partition, Survey)>;

/// A run's partitions in the order of their ranges, and what each holds.
type Members = (Vec<Member>, HashMap<PartitionId, Survey>);

impl Clustered {
    fn next_job(&self, reader: &Reader, reach: Reach) -> Result<Option<Job>> {
        let through = if let Reach::Through(version) = reach { version } else { reader.version()? };
        let runs = self.runs(reader, through)?;
        if let Some((run, _)) = runs.iter().find(|(_, is_merging)| *is_merging) {
            let (members, surveys) = self.members(reader, run.id, Effort::Worthwhile)?;
            return match next_step(&members) {
                Some(Step::Settle(ids)) => Ok(Some(Job::Settle(ids))),
                Some(Step::Sort(ids)) => Ok(Some(Job::Sort(run.id, self.sources(reader, &ids, surveys)?))),
                None => Ok(None),
            };
        }
        let runs = runs.into_iter().map(|(run, _)| run).collect();
        let Some(merged) = next_merge(runs, reach != Reach::Worthwhile) else { return Ok(None) };
        let (runs, lone): (Vec<_>, Vec<_>) = merged.iter().map(|run| run.id).partition(|id| *id >= 0);
        let lone = lone.into_iter().map(|id| self.partition(reader, PartitionId(id.unsigned_abs())));
        Ok(Some(Job::Gather(runs, lone.collect::<Result<_>>()?)))
    }

    /// Each with whether some of it is pending.
    fn runs(&self, reader: &Reader, through: u64) -> Result<Vec<(Run, bool)>> {
        reader.query_rows(
            "SELECT COALESCE(c.run, -p.id), CAST(SUM(p.row_count - COALESCE(v.row_count, 0)) AS BIGINT),
               CAST(SUM(p.byte_count) AS BIGINT), COALESCE(MAX(c.is_pending), 0)
             FROM partitions p LEFT JOIN deletion_vectors v ON v.partition_id = p.id
               LEFT JOIN clustered_partitions c ON c.partition_id = p.id AND c.signature = ?2
             WHERE p.table_id = ?1 AND p.removed_version IS NULL AND (c.run IS NOT NULL OR p.added_version <= ?3)
             GROUP BY COALESCE(c.run, -p.id)",
            &[&self.table, &self.key.signature, &through],
            |row| {
                let (id, rows) = (row.get(0)?, row.get(1)?);
                Ok((Run { id, rows, fullness: fullness(rows, row.get(2)?, self.partition_rows) }, row.get(3)?))
            },
        )
    }

    fn members(&self, reader: &Reader, run: i64, effort: Effort) -> Result<Members> {
        let mut surveys = HashMap::new();
        let mut members = reader.query_rows(
            "SELECT p.id, p.first_row_id, p.row_count, COALESCE(v.row_count, 0), p.byte_count, c.is_pending, c.survey
             FROM clustered_partitions c JOIN partitions p ON p.id = c.partition_id
               LEFT JOIN deletion_vectors v ON v.partition_id = p.id
             WHERE c.table_id = ?1 AND c.run = ?2 AND c.signature = ?3 AND p.removed_version IS NULL",
            &[&self.table, &run, &self.key.signature],
            |row| {
                let (size, survey) = (Candidate::from_row(row)?, row.get::<Json<Survey>>(6)?.0);
                let (id, range) = (PartitionId(size.id), survey.range.clone());
                surveys.insert(id, survey);
                let (fullness, is_wasteful) = (size.fullness(self.partition_rows), size.is_wasteful(effort));
                Ok(Member { id, range, fullness, is_pending: row.get(5)?, is_wasteful })
            },
        )?;
        members.sort_unstable_by(|left, right| left.range.cmp(&right.range));
        Ok((members, surveys))
    }

    fn partition(&self, reader: &Reader, id: PartitionId) -> Result<Partition> {
        let mut partition = reader.partition(id)?;
        self.schema.complete(std::iter::once(&mut partition.stats));
        Ok(partition)
    }

    fn sources(
        &self,
        reader: &Reader,
        ids: &[PartitionId],
        mut surveys: HashMap<PartitionId, Survey>,
    ) -> Result<Sources> {
        let sources = ids.iter().filter_map(|id| surveys.remove_entry(id));
        let sources = sources.map(|(id, survey)| Ok((self.partition(reader, id)?, survey)));
        let mut sources = sources.collect::<Result<Vec<_>>>()?;
        sources.sort_by(|(_, left), (_, right)| left.range.cmp(&right.range));
        Ok(sources)
    }

    fn compaction_job(&self, reader: &Reader, run: i64, effort: Effort) -> Result<Option<Job>> {
        let (members, surveys) = self.members(reader, run, effort)?;
        let (pending, settled): (Vec<_>, Vec<_>) = members.into_iter().partition(|member| member.is_pending);
        for (is_pending, members) in [(false, settled), (true, pending)] {
            if let Some(ids) = next_compaction(&members, effort.merged_min()) {
                let sources = self.sources(reader, &ids, surveys)?;
                return Ok(Some(Job::Compact { run, is_pending, sources }));
            }
        }
        Ok(None)
    }

    fn gather(&self, store: &Store, runs: Vec<i64>, lone: &[Partition], clock: &mut Stopwatch) -> Result<()> {
        let mut surveys = Vec::new();
        for partition in lone {
            surveys.push((partition.id, store.survey(partition, &self.key)?));
            clock.pace()?;
        }
        let (table, signature, work) = (self.table, self.key.signature, clock.work(0, 0));
        let gathering = store.commit(move |tx| {
            let merged = tx.version().cast_signed();
            for run in &runs {
                let sql = "UPDATE clustered_partitions SET run = ?3, is_pending = 1 WHERE table_id = ?1 AND run = ?2";
                tx.send(sql, &[&table, run, &merged])?;
            }
            for (id, survey) in &surveys {
                tx.record_survey((*id, survey), signature, merged, true)?;
            }
            tx.note_rewrite(table)?;
            tx.add_work(Service::Clustering, table, work)
        });
        gathering.wait()
    }

    /// The sources' rows in the key's order.
    fn sort(&self, store: &Store, sources: Sources, clock: &mut Stopwatch) -> Result<Sorted> {
        let sizes = sources.iter().map(|(source, _)| Candidate::of(source).fullness(self.partition_rows));
        let count = output_count(sizes);
        let outputs = Sorter::new(store, (&self.schema, &self.key), &sources, &mut || clock.pace())
            .sort(&sources, count)?;
        let surveys = outputs.iter().map(|output| store.survey(&readable(output), &self.key));
        Ok(Sorted {
            table: self.table,
            signature: self.key.signature,
            sources: sources.into_iter().map(|(source, _)| source).collect(),
            surveys: surveys.collect::<Result<_>>()?,
            outputs,
        })
    }
}

/// A rewrite that is ready to commit.
struct Sorted {
    table: ObjectId,
    signature: u64,
    sources: Vec<Partition>,
    outputs: Vec<NewPartition>,
    surveys: Vec<Survey>,
}

impl Sorted {
    /// Does nothing if one of the sources has left the table meanwhile.
    fn commit(self, store: &Store, run: i64, is_pending: bool, work: Option<Work>) -> Result<Compacted> {
        let (Self { table, signature, sources, outputs, surveys }, files) = (self, store.files().clone());
        let swap = store.commit(move |tx| {
            let Some(added) = tx.rewrite(&files, table, &sources, outputs)? else {
                return Ok(Compacted::default());
            };
            for (partition, survey) in added.iter().zip(&surveys) {
                tx.record_survey((partition.id, survey), signature, run, is_pending)?;
            }
            work.map_or(Ok(()), |work| tx.add_work(Service::Clustering, table, work))?;
            Ok(Compacted { partitions_removed: sources.len() as u64, partitions_added: added.len() as u64 })
        });
        swap.wait()
    }
}

impl Transaction<'_> {
    fn settle(&self, ids: &[PartitionId]) -> Result<()> {
        let sql = "UPDATE clustered_partitions SET is_pending = 0 WHERE partition_id = ?1";
        ids.iter().try_for_each(|id| self.send(sql, &[id]))
    }
}

/// All of these block.
impl Store {
    /// `None` if there is nothing to do.
    pub(crate) fn recluster_step(
        &self,
        (table, compile): (ObjectId, CompileKey),
        reach: Reach,
        pace: &mut Pace,
    ) -> Result<Option<Compacted>> {
        let is_due = |layout: &Layout| reach != Reach::Worthwhile || !layout.is_recluster_suspended;
        self.run_job((table, compile), is_due, |reader, clustered| clustered.next_job(reader, reach), pace)
    }

    /// A step of compaction within a run, which keeps its order. `None` if there is nothing to gain.
    pub(crate) fn compact_run(
        &self,
        (table, compile): (ObjectId, CompileKey),
        (run, effort): (i64, Effort),
        pace: &mut Pace,
    ) -> Result<Option<Compacted>> {
        let choose = |reader: &Reader, clustered: &Clustered| clustered.compaction_job(reader, run, effort);
        self.run_job((table, compile), |_| true, choose, pace)
    }

    fn run_job(
        &self,
        (table, compile): (ObjectId, CompileKey),
        is_due: impl FnOnce(&Layout) -> bool,
        choose: impl FnOnce(&Reader, &Clustered) -> Result<Option<Job>>,
        pace: &mut Pace,
    ) -> Result<Option<Compacted>> {
        let (_pin, mut clock) = (self.pin(), Stopwatch::start(pace));
        let chosen = self.read(|reader| {
            let Some(defined) = reader.table_layout(table)?.filter(|defined| is_due(&defined.layout)) else {
                return Ok(None);
            };
            let Some(key) = defined.key().map(|key| compile(key, &defined.columns)).transpose()? else {
                return Ok(None);
            };
            let (schema, partition_rows) =
                (TableSchema { columns: defined.columns }, self.files().partition_rows());
            let clustered = Clustered { table, schema, key, partition_rows };
            Ok(choose(reader, &clustered)?.map(|job| (clustered, job)))
        })?;
        let Some((clustered, job)) = chosen else { return Ok(None) };
        match job {
            Job::Gather(runs, lone) => clustered.gather(self, runs, &lone, &mut clock)?,
            Job::Settle(ids) => self.commit(move |tx| tx.settle(&ids)).wait()?,
            Job::Sort(run, sources) => {
                self.files().disk_space()?.check()?;
                let sorted = clustered.sort(self, sources, &mut clock)?;
                let bytes = sorted.sources.iter().map(|source| source.bytes).sum();
                let work = clock.work(bytes, sorted.sources.iter().map(Partition::live_rows).sum());
                return sorted.commit(self, run, false, Some(work)).map(Some);
            }
            Job::Compact { run, is_pending, sources } => {
                let sorted = clustered.sort(self, sources, &mut clock)?;
                let pays = is_smaller(&sorted.sources, &sorted.outputs);
                return pays.then(|| sorted.commit(self, run, is_pending, None)).transpose();
            }
        }
        Ok(Some(Compacted::default()))
    }
}
