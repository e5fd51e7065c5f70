//! Works out the changes to one step's table, by the step's [`Method`] or else from all of its rows.

use std::collections::HashMap;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::Int64Type;
use moulin_query::{Action, Method, Planner, Step};
use moulin_storage::{Deletion, RowChanges, TableSnapshot};
use moulin_types::{Error, ErrorCode, Result, Rows, SqlType};

use super::digest::{Digest, digests};
use super::edit::{Edit, Fate, unchanged};
use super::pairing::{Pairing, ROW_BYTES};
use super::sources::Sources;
use crate::StatementContext;
use crate::dml::{for_each_batch, write_partitions};

/// Reading this many values is quicker than planning a search among them.
const UNSEARCHED_VALUES_MAX: u64 = 20_000;
/// The stored rows that are being replaced may take one part in this many of the memory for queries.
const MEMORY_SHARE: usize = 4;

pub(super) struct Follower<'a> {
    context: &'a StatementContext,
    planner: Planner<'a>,
    is_incremental: bool,
    /// How many rows it may keep track of.
    rows_max: usize,
    pub has_recomputed: bool,
}

impl<'a> Follower<'a> {
    pub fn new(context: &'a StatementContext, planner: Planner<'a>, is_incremental: bool) -> Self {
        let memory = context.engine().settings().query_memory.as_u64() as usize;
        let rows_max = (memory / MEMORY_SHARE / ROW_BYTES).min(u32::MAX as usize / 2);
        Self { context, planner, is_incremental, rows_max, has_recomputed: false }
    }

    pub fn follow(&mut self, step: &Step, sources: &Sources, before: &TableSnapshot) -> Result<RowChanges> {
        if self.is_incremental {
            match self.incrementally(step, sources, before) {
                // The changes were too many, or failed in a way that the rows themselves may not: the difference of
                // two sums can overflow where neither does.
                Err(error) if !error.is_interruption() => {
                    tracing::info!(code = ?error.code(), "a refresh computes a step anew");
                }
                outcome => return outcome,
            }
        }
        self.has_recomputed = true;
        self.recompute(step, sources, before)
    }

    fn incrementally(
        &mut self,
        step: &Step,
        sources: &Sources,
        before: &TableSnapshot,
    ) -> Result<RowChanges> {
        match step.method {
            _ if !sources.any_changed(&step.sources()) => Ok(unchanged(before)),
            Method::Rows => self.by_rows(step, sources, before),
            Method::Totals if self.planner.can_merge(step, sources)? => self.by_totals(step, sources, before),
            Method::Totals | Method::Groups => self.by_groups(step, sources, before),
        }
    }

    fn recompute(&mut self, step: &Step, sources: &Sources, before: &TableSnapshot) -> Result<RowChanges> {
        let plan = self.planner.all_rows(step, sources)?;
        if !(1..=self.rows_max as u64).contains(&before.live_rows()) {
            return Ok(RowChanges {
                deleted: before.partitions.iter().cloned().map(Deletion::whole).collect(),
                inserted: write_partitions(self.context, plan, &before.schema)?,
                ..unchanged(before)
            });
        }
        let (types, mut pairing) = (types_of(before), Pairing::new(Edit::new(self.context, before)?));
        self.read_all(before, |batch| {
            stored_in(&types, &batch)?
                .for_each(|(values, address, id)| pairing.add_stored(values, None, address, id));
            Ok(())
        })?;
        for_each_batch(self.context, plan, |batch| {
            pairing.add_computed(&batch, &digest(&types, &batch, 0)?, &[])
        })?;
        pairing.finish()
    }

    fn by_rows(&mut self, step: &Step, sources: &Sources, before: &TableSnapshot) -> Result<RowChanges> {
        let (types, mut pairing) = (types_of(before), Pairing::new(Edit::new(self.context, before)?));
        let identities = |batch: &RecordBatch| digest(&[SqlType::TEXT], batch, types.len());
        if let Some(plan) = self.planner.changed_rows(step, sources, Action::Delete)? {
            let (mut deleted, mut keys, mut count) = (HashMap::<Digest, Vec<Digest>>::new(), Vec::new(), 0);
            for_each_batch(self.context, plan, |batch| {
                for (values, identity) in digest(&types, &batch, 0)?.into_iter().zip(identities(&batch)?) {
                    deleted.entry(values).or_default().push(identity);
                }
                keys.push(batch.project(&step.key_places())?);
                count += batch.num_rows();
                self.check_count(2 * count)
            })?;
            let find = |batch: RecordBatch| {
                for (values, address, id) in stored_in(&types, &batch)? {
                    if let Some(identity) = deleted.get_mut(&values).and_then(Vec::pop) {
                        pairing.add_stored(values, Some(identity), address, id);
                    }
                }
                Ok(())
            };
            match joined(&keys)? {
                None => {}
                Some(_) if before.live_rows() * types.len() as u64 <= UNSEARCHED_VALUES_MAX => {
                    self.read_all(before, find)?
                }
                Some(keys) => {
                    for_each_batch(
                        self.context,
                        self.planner.stored_rows(step, before.clone(), &keys)?,
                        find,
                    )?;
                }
            }
            // A function that claims to be IMMUTABLE, or one that a later release computes differently.
            if pairing.stored_count() < count {
                return Err(Error::new(ErrorCode::BadValue, "A deleted row is not among the stored ones."));
            }
        }
        if let Some(plan) = self.planner.changed_rows(step, sources, Action::Insert)? {
            for_each_batch(self.context, plan, |batch| {
                pairing.add_computed(&batch, &digest(&types, &batch, 0)?, &identities(&batch)?)
            })?;
        }
        pairing.finish()
    }

    fn by_groups(&mut self, step: &Step, sources: &Sources, before: &TableSnapshot) -> Result<RowChanges> {
        let (types, key_types) = (types_of(before), step.key_types());
        let (mut keys, mut count) = (Vec::new(), 0);
        if key_types.is_empty() {
            keys.push(Rows::batch_of([], Vec::new(), 1)?);
        } else if let Some(plan) = self.planner.changed_keys(step, sources)? {
            for_each_batch(self.context, plan, |batch| {
                count += batch.num_rows();
                keys.push(batch);
                self.check_count(count)
            })?;
        }
        let Some(keys) = joined(&keys)? else { return Ok(unchanged(before)) };
        let mut pairing = Pairing::new(Edit::new(self.context, before)?);
        for_each_batch(self.context, self.planner.stored_rows(step, before.clone(), &keys)?, |batch| {
            let identities = digest(&key_types, &batch, types.len() + 2)?;
            for ((values, address, id), identity) in stored_in(&types, &batch)?.zip(identities) {
                pairing.add_stored(values, Some(identity), address, id);
            }
            self.check_count(pairing.stored_count())
        })?;
        for_each_batch(self.context, self.planner.groups(step, sources, &keys)?, |batch| {
            pairing.add_computed(
                &batch,
                &digest(&types, &batch, 0)?,
                &digest(&key_types, &batch, types.len())?,
            )
        })?;
        pairing.finish()
    }

    fn by_totals(&mut self, step: &Step, sources: &Sources, before: &TableSnapshot) -> Result<RowChanges> {
        let Some(plan) = self.planner.merged_groups(step, sources, before.clone())? else {
            return Ok(unchanged(before));
        };
        let (types, mut edit) = (types_of(before), Edit::new(self.context, before)?);
        let width = types.len();
        for_each_batch(self.context, plan, |batch| {
            let (new, old) = (digest(&types, &batch, 0)?, digest(&types, &batch, width + 1)?);
            let is_left = batch.column(width).as_boolean();
            let [addresses, ids] =
                [1, 2].map(|place| batch.column(2 * width + place).as_primitive::<Int64Type>());
            let fate = |row| match (addresses.is_valid(row), is_left.value(row)) {
                (false, false) => Fate::Skipped,
                (false, true) => Fate::Inserted,
                (true, true) if new[row] == old[row] => Fate::Skipped,
                (true, is_left) => {
                    edit.deleted.insert(addresses.value(row));
                    if is_left { Fate::Updates(ids.value(row)) } else { Fate::Skipped }
                }
            };
            let fates: Vec<_> = (0..batch.num_rows()).map(fate).collect();
            edit.write(batch.columns(), &fates)
        })?;
        edit.finish()
    }

    /// Gives batches that [`stored_in`] takes.
    fn read_all(&self, table: &TableSnapshot, mut take: impl FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        let TableSnapshot { schema, partitions, .. } = table.clone().with_addresses();
        for partition in &partitions {
            if self.context.cancel().is_cancelled() {
                return Err(Error::cancelled());
            }
            self.context.store().read_partition(partition, &schema)?.try_for_each(|batch| take(batch?))?;
        }
        Ok(())
    }

    fn check_count(&self, rows: usize) -> Result<()> {
        if rows > self.rows_max {
            return Err(Error::new(ErrorCode::LimitExceeded, "Too many rows have changed."));
        }
        Ok(())
    }
}

fn types_of(table: &TableSnapshot) -> Vec<SqlType> {
    table.schema.columns.iter().map(|column| column.sql_type).collect()
}

/// Of the batch's columns from `first` on.
fn digest(types: &[SqlType], batch: &RecordBatch, first: usize) -> Result<Vec<Digest>> {
    digests(types, &batch.columns()[first..], batch.num_rows())
}

/// Each row's values, address and id, which the batch has in that order.
fn stored_in<'a>(
    types: &[SqlType],
    batch: &'a RecordBatch,
) -> Result<impl Iterator<Item = (Digest, i64, i64)> + use<'a>> {
    let [addresses, ids] = [0, 1].map(|place| batch.column(types.len() + place).as_primitive::<Int64Type>());
    Ok(digest(types, batch, 0)?
        .into_iter()
        .enumerate()
        .map(|(row, values)| (values, addresses.value(row), ids.value(row))))
}

/// `None` if there are no rows.
fn joined(batches: &[RecordBatch]) -> Result<Option<RecordBatch>> {
    Ok(batches.first().map(|first| concat_batches(first.schema_ref(), batches)).transpose()?)
}
