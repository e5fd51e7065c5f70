//! Sorting the rows of some partitions by a key, in memory that does not grow with them.
//!
//! Partitions that are in order already are merged as they are read. The others are first sorted a chunk at a time,
//! into files that no commit ever names.

use std::collections::VecDeque;

use arrow::array::{Array, RecordBatch};
use arrow::compute::interleave;
use moulin_types::form::to_form;
use moulin_types::{Form, Result, Rows};

use super::Key;
use super::survey::Survey;
use super::values::SortKeys;
use crate::maintenance::Pace;
use crate::partition::{NewPartition, PartitionWriter, input_bytes};
use crate::{Origin, Partition, PartitionId, Store, TableSchema};

/// Decoded rows and their keys that are sorted at a time.
const CHUNK_BYTES: usize = 96 << 20;
/// The most sequences that are read side by side, each with a batch and a page of each column.
const WAYS_MAX: usize = 24;
const BATCH_BYTES: u64 = 1 << 20;
const BATCH_ROWS: std::ops::RangeInclusive<u64> = 64..=8192;
/// Rows between two rests.
const PACED_ROWS: usize = 1 << 17;

/// A row among some batches: that batch's place, and the row's in it.
type Place = (usize, usize);

/// Partitions whose rows, one after another, are in the key's order.
#[derive(Default)]
struct Sequence {
    partitions: Vec<Partition>,
    /// Dropping them deletes their files.
    _temporary: Vec<NewPartition>,
}

pub(super) struct Sorter<'a, 'p> {
    store: &'a Store,
    schema: &'a TableSchema,
    key: &'a Key,
    /// The places of the key's inputs among the columns.
    inputs: Vec<usize>,
    /// For each column, the form that holds its values in all sources.
    forms: Vec<Form>,
    batch_rows: usize,
    chunk_bytes_max: usize,
    pace: &'a mut Pace<'p>,
    unpaced_rows: usize,
}

/// Where a merge stands in one sequence.
struct Cursor<I> {
    batches: I,
    keys: SortKeys,
    place: Place,
}

impl<'a, 'p> Sorter<'a, 'p> {
    pub fn new(
        store: &'a Store,
        (schema, key): (&'a TableSchema, &'a Key),
        sources: &[(Partition, Survey)],
        pace: &'a mut Pace<'p>,
    ) -> Self {
        let columns = &schema.columns;
        let is_input =
            |place: &usize| key.inputs.iter().any(|input| input.field_id == columns[*place].field_id);
        let is_wide = |field_id| {
            sources.iter().any(|(source, _)| source.stats.column(field_id).is_some_and(|stats| stats.wide))
        };
        let forms =
            columns.iter().map(|column| if is_wide(column.field_id) { Form::Wide } else { Form::Narrow });
        let stored_row_bytes =
            sources.iter().map(|(source, _)| source.bytes / source.rows).max().unwrap_or(0);
        let batch_rows = BATCH_BYTES / (16 * columns.len() as u64 + stored_row_bytes);
        Self {
            store,
            schema,
            key,
            inputs: (0..columns.len()).filter(is_input).collect(),
            forms: forms.collect(),
            batch_rows: batch_rows.clamp(*BATCH_ROWS.start(), *BATCH_ROWS.end()) as usize,
            chunk_bytes_max: CHUNK_BYTES,
            pace,
            unpaced_rows: 0,
        }
    }

    /// The live rows of `sources`, with their ids, in about `count` partitions of equal length. The sources come in
    /// the order of their ranges.
    pub fn sort(mut self, sources: &[(Partition, Survey)], count: u64) -> Result<Vec<NewPartition>> {
        let rows = sources.iter().map(|(source, _)| source.live_rows()).sum::<u64>().div_ceil(count);
        let mut output = self.writer().ending_partitions_at(rows);
        // A partition ends only between batches.
        self.batch_rows = rows.div_ceil(rows.div_ceil(self.batch_rows as u64)) as usize;

        let mut sequences = chain_sorted(sources);
        let (mut chunk, mut chunk_bytes) = (Vec::new(), 0);
        for (source, _) in sources.iter().filter(|(_, survey)| !survey.is_sorted) {
            for batch in self.store.read_partition_by(source, self.schema, self.batch_rows)? {
                if chunk_bytes >= self.chunk_bytes_max {
                    sequences.push_back(self.spool(|sorter, out| sorter.sort_chunk(&mut chunk, out))?);
                    chunk_bytes = 0;
                }
                let (batch, keys) = self.keyed(&batch?)?;
                chunk_bytes += input_bytes(batch.columns(), 0, batch.num_rows())
                    + keys.memory_bytes()
                    + batch.num_rows() * size_of::<(u128, Place)>();
                chunk.push((batch, keys));
            }
        }
        if sequences.is_empty() {
            self.sort_chunk(&mut chunk, &mut output)?;
            return output.finish();
        }
        if !chunk.is_empty() {
            sequences.push_back(self.spool(|sorter, out| sorter.sort_chunk(&mut chunk, out))?);
        }
        while sequences.len() > WAYS_MAX {
            let some: Vec<_> = sequences.drain(..WAYS_MAX.min(sequences.len() - WAYS_MAX + 1)).collect();
            sequences.push_back(self.spool(|sorter, out| sorter.merge(&some, out))?);
        }
        self.merge(sequences.make_contiguous(), &mut output)?;
        output.finish()
    }

    /// The caller has seen to it that the disk has room.
    fn writer(&self) -> PartitionWriter {
        PartitionWriter::with_row_ids(self.store.files().clone(), self.schema).using_reserve()
    }

    fn spool(
        &mut self,
        fill: impl FnOnce(&mut Self, &mut PartitionWriter) -> Result<()>,
    ) -> Result<Sequence> {
        let mut writer = self.writer();
        fill(self, &mut writer)?;
        let written = writer.finish()?;
        Ok(Sequence { partitions: written.iter().map(readable).collect(), _temporary: written })
    }

    /// The batch in the common forms, and its keys.
    fn keyed(&self, batch: &RecordBatch) -> Result<(RecordBatch, SortKeys)> {
        let mut arrays = batch.columns().to_vec();
        for ((array, column), form) in arrays.iter_mut().zip(&self.schema.columns).zip(&self.forms) {
            *array = to_form(column.sql_type, array, *form)?;
        }
        let batch = Rows::batch_of(std::iter::repeat(""), arrays, batch.num_rows())?;
        let keys = SortKeys::of(&(self.key.evaluate)(&batch.project(&self.inputs)?)?)?;
        Ok((batch, keys))
    }

    /// Leaves the chunk empty.
    fn sort_chunk(
        &mut self,
        chunk: &mut Vec<(RecordBatch, SortKeys)>,
        out: &mut PartitionWriter,
    ) -> Result<()> {
        let (batches, keys): (Vec<_>, Vec<_>) = chunk.drain(..).unzip();
        let mut order: Vec<(u128, Place)> =
            Vec::with_capacity(batches.iter().map(RecordBatch::num_rows).sum());
        for (batch, keys) in keys.iter().enumerate() {
            order.extend(keys.rows().enumerate().map(|(row, key)| (key[0], (batch, row))));
        }
        let whole = |place @ (batch, row): Place| (keys[batch].row(row), place);
        order.sort_unstable_by(|left, right| {
            left.0.cmp(&right.0).then_with(|| whole(left.1).cmp(&whole(right.1)))
        });
        for rows in order.chunks(self.batch_rows) {
            self.write(&batches, &rows.iter().map(|(_, place)| *place).collect::<Vec<_>>(), out)?;
        }
        Ok(())
    }

    fn merge(&mut self, sequences: &[Sequence], out: &mut PartitionWriter) -> Result<()> {
        let (store, schema, batch_rows) = (self.store, self.schema, self.batch_rows);
        let read = move |partition| {
            let (batches, failure) = match store.read_partition_by(partition, schema, batch_rows) {
                Ok(batches) => (Some(batches), None),
                Err(error) => (None, Some(Err(error))),
            };
            batches.into_iter().flatten().chain(failure)
        };
        // Those that the cursors are in, and those that they have left since the last write.
        let mut held = Vec::new();
        let mut cursors = Vec::new();
        for sequence in sequences {
            let batches = sequence.partitions.iter().flat_map(read);
            let mut cursor = Cursor { batches, keys: SortKeys::default(), place: (0, 0) };
            if self.refill(&mut cursor, &mut held)? {
                cursors.push(cursor);
            }
        }
        // The cursors that have rows left, by their present keys.
        let mut order: Vec<_> = (0..cursors.len()).collect();
        order.sort_by_key(|&cursor| cursors[cursor].key());
        let mut places = Vec::with_capacity(batch_rows);
        while let Some(&least) = order.first() {
            let cursor = &mut cursors[least];
            places.push(cursor.place);
            cursor.place.1 += 1;
            if cursor.place.1 < held[cursor.place.0].num_rows() || self.refill(cursor, &mut held)? {
                let key = cursors[least].key();
                let passed = order[1..].partition_point(|&other| cursors[other].key() < key);
                order[..=passed].rotate_left(1);
            } else {
                order.remove(0);
            }
            if places.len() == batch_rows || order.is_empty() {
                self.write(&held, &places, out)?;
                places.clear();
                let earlier = std::mem::take(&mut held);
                for &cursor in &order {
                    held.push(earlier[cursors[cursor].place.0].clone());
                    cursors[cursor].place.0 = held.len() - 1;
                }
            }
        }
        Ok(())
    }

    /// Moves the cursor to its next batch. False if there is none.
    fn refill(
        &self,
        cursor: &mut Cursor<impl Iterator<Item = Result<RecordBatch>>>,
        held: &mut Vec<RecordBatch>,
    ) -> Result<bool> {
        let Some(batch) = cursor.batches.next() else { return Ok(false) };
        let (batch, keys) = self.keyed(&batch?)?;
        (cursor.keys, cursor.place) = (keys, (held.len(), 0));
        held.push(batch);
        Ok(true)
    }

    fn write(&mut self, batches: &[RecordBatch], places: &[Place], out: &mut PartitionWriter) -> Result<()> {
        let gather = |column| {
            let arrays: Vec<&dyn Array> = batches.iter().map(|batch| batch.column(column).as_ref()).collect();
            Ok(interleave(&arrays, places)?)
        };
        let arrays = (0..batches[0].num_columns()).map(gather).collect::<Result<_>>()?;
        out.write(&Rows::batch_of(std::iter::repeat(""), arrays, places.len())?)?;
        self.unpaced_rows += places.len();
        if self.unpaced_rows >= PACED_ROWS {
            self.unpaced_rows = 0;
            (self.pace)()?;
        }
        Ok(())
    }
}

impl<I> Cursor<I> {
    fn key(&self) -> &[u128] {
        self.keys.row(self.place.1)
    }
}

/// The sources that are sorted, in as few sequences as their ranges allow.
fn chain_sorted(sources: &[(Partition, Survey)]) -> VecDeque<Sequence> {
    let mut chains: Vec<(&[u128], Sequence)> = Vec::new();
    for (source, Survey { range, .. }) in sources.iter().filter(|(_, survey)| survey.is_sorted) {
        let place = chains.iter().position(|(max, _)| *max <= &range.min[..]).unwrap_or(chains.len());
        if place == chains.len() {
            chains.push(Default::default());
        }
        chains[place].0 = &range.max;
        chains[place].1.partitions.push(source.clone());
    }
    chains.into_iter().map(|(_, sequence)| sequence).collect()
}

/// A partition that stores its rows' ids, for reading before any commit.
pub(super) fn readable(new: &NewPartition) -> Partition {
    Partition::of(new, PartitionId(0), Origin::Rewrite, new.stored_row_ids().unwrap_or_default(), 0)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, AsArray, Int64Array};
    use arrow::datatypes::Int64Type;
    use moulin_types::SqlType;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::Column;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(9), ..ProptestConfig::default() })]

        /// With a chunk for each batch, there are more sequences than one merge takes.
        #[test]
        fn every_live_row_comes_out_once_and_in_order(
            loads in prop::collection::vec((prop::collection::vec(-50..50_i64, 2..90), any::<bool>()), 1..90),
            count in 1..5_u64,
        ) {
            let dir = tempfile::tempdir().unwrap();
            let store = Store::open(dir.path()).unwrap();
            let schema = TableSchema { columns: vec![Column::new(1, "K", SqlType::INTEGER)] };
            let evaluate = Box::new(|batch: &RecordBatch| Ok(vec![Arc::clone(batch.column(0))]));
            let key = Key { inputs: schema.columns.clone(), signature: 0, is_bare_column: true, evaluate };
            let (mut ids, mut expected, mut sources) = (0.., Vec::new(), Vec::new());
            for (mut keys, is_sorted) in loads {
                if is_sorted {
                    keys.sort_unstable();
                }
                let own: Vec<i64> = ids.by_ref().take(keys.len()).collect();
                expected.extend(keys.iter().copied().zip(own.iter().copied()).skip(1));
                let columns = [keys, own].map(|values| ("", Arc::new(Int64Array::from(values)) as ArrayRef));
                let mut writer = PartitionWriter::with_row_ids(store.files().clone(), &schema);
                writer.write(&RecordBatch::try_from_iter(columns).unwrap()).unwrap();
                let mut source = readable(&writer.finish().unwrap()[0]);
                source.deleted = Arc::new([0].into());
                let survey = store.survey(&source, &key).unwrap();
                sources.push((source, survey));
            }
            sources.sort_by(|(_, left), (_, right)| left.range.cmp(&right.range));
            let pace = &mut || Ok(());
            let sorter = Sorter { chunk_bytes_max: 1, ..Sorter::new(&store, (&schema, &key), &sources, pace) };
            let (outputs, mut found) = (sorter.sort(&sources, count).unwrap(), Vec::new());
            for batch in outputs.iter().flat_map(|output| store.read_partition(&readable(output), &schema).unwrap()) {
                let batch = batch.unwrap();
                let values = |column| batch.column(column).as_primitive::<Int64Type>().values().iter().copied();
                found.extend(values(0).zip(values(1)));
            }
            prop_assert!(found.is_sorted_by_key(|(key, _)| *key) && outputs.len() as u64 <= count);
            found.sort_unstable();
            expected.sort_unstable();
            prop_assert_eq!(found, expected);
        }
    }
}
