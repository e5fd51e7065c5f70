//! One stream of a scan.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{BooleanBufferBuilder, RecordBatch, RecordBatchOptions};
use arrow::compute::BatchCoalescer;
use arrow::datatypes::SchemaRef;
use datafusion::physical_plan::metrics::Count;
use moulin_storage::partition::{PartitionFiles, Picked, Picks, WantedColumn};
use moulin_storage::{RowReader, Store};
use moulin_types::variant::PathStep;
use moulin_types::{Result, Value};
use roaring::RoaringBitmap;

use super::sieve::{SIFTED_ROWS_MIN, Sieve};
use super::spec::Slice;

/// Small batches are joined only up to this size.
const JOINED_BYTES_MAX: usize = 4 << 20;
/// After looking through this many rows the stream yields whatever it has, so that the query can be cancelled, or
/// reach its limit.
const SEEN_ROWS_MAX: usize = 1 << 18;

/// Where the partitions are.
#[derive(Clone)]
pub(super) enum Shelf {
    Store(Arc<Store>),
    /// An executor has no catalog, so each small partition comes with its bytes.
    Files(Arc<PartitionFiles>),
}

/// Reads partitions one after another. It blocks on the local disk, as the query threads may.
pub(super) struct Batches {
    pub shelf: Shelf,
    pub schema: SchemaRef,
    pub columns: Vec<(WantedColumn, Value)>,
    pub paths: Vec<Vec<PathStep>>,
    pub batch_rows: usize,
    pub slices: VecDeque<Slice>,
    pub sieve: Option<Sieve>,
    pub open: Option<OpenSlice>,
    pub partitions_scanned: Count,
    pub bytes_scanned: Count,
}

pub(super) struct OpenSlice {
    reader: RowReader,
    /// Deleted, or in a page that the filters rule out.
    skipped: RoaringBitmap,
    is_sifted: bool,
}

impl Batches {
    /// Joins what is left of sifted windows, and tiny partitions, which would each cost every operator above a call.
    pub fn next(&mut self) -> Result<Option<RecordBatch>> {
        let (mut batches, mut rows, mut bytes, mut seen) = (Vec::new(), 0, 0, 0);
        while rows < self.batch_rows.div_ceil(4)
            && bytes < JOINED_BYTES_MAX
            && seen < SEEN_ROWS_MAX
            && let Some((window, batch)) = self.next_window()?
        {
            seen += window;
            rows += batch.as_ref().map_or(0, RecordBatch::num_rows);
            bytes += batch.as_ref().map_or(0, RecordBatch::get_array_memory_size);
            batches.extend(batch);
        }
        if rows == 0 {
            return Ok((seen > 0).then(|| RecordBatch::new_empty(Arc::clone(&self.schema))));
        }
        if batches.len() == 1 && rows * 2 > seen {
            return Ok(batches.pop());
        }
        // It also copies a few strings out of their pages, which they would otherwise keep in memory.
        let mut joined = BatchCoalescer::new(Arc::clone(&self.schema), rows);
        batches.into_iter().try_for_each(|batch| joined.push_batch(batch))?;
        Ok(joined.next_completed_batch())
    }

    /// How many rows the window has, and those of them that may pass, if there are any.
    fn next_window(&mut self) -> Result<Option<(usize, Option<RecordBatch>)>> {
        let (open, window) = loop {
            let window = self.open.as_mut().and_then(|open| open.reader.stored.next_window());
            if let (Some(window), Some(open)) = (window, &mut self.open) {
                break (open, window);
            }
            self.open = None;
            if let Some(sieve) = &mut self.sieve {
                sieve.prune(&mut self.slices);
            }
            let Some(slice) = self.slices.pop_front() else { return Ok(None) };
            self.open = Some(self.open_slice(slice)?);
        };
        let (seen, mut picks) = (window.len(), without(window, &open.skipped));
        let mut read: Vec<Option<Picked>> = vec![None; self.columns.len()];
        if let Some(sieve) = self.sieve.as_mut().filter(|_| open.is_sifted && !picks.is_empty()) {
            picks = sieve.sift(&mut open.reader, picks, &mut read)?;
        }
        if picks.is_empty() {
            return Ok(Some((seen, None)));
        }
        let arrays = read.into_iter().enumerate();
        let arrays =
            arrays.map(|(column, read)| read.map_or_else(|| open.reader.read(column, &picks), Ok)?.values());
        let options = RecordBatchOptions::new().with_row_count(Some(picks.len()));
        let batch = RecordBatch::try_new_with_options(
            Arc::clone(&self.schema),
            arrays.collect::<Result<_>>()?,
            &options,
        )?;
        Ok(Some((seen, Some(batch))))
    }

    fn open_slice(&mut self, Slice { partition, rows }: Slice) -> Result<OpenSlice> {
        if rows.start == 0 {
            self.partitions_scanned.add(1);
            self.bytes_scanned.add(partition.bytes as usize);
        }
        let (files, data) = match &self.shelf {
            Shelf::Store(store) => (store.files(), store.partition_data(&partition)?),
            Shelf::Files(files) => (files, partition.detached_data()?),
        };
        let mut reader = RowReader::open(files, (&partition, &data), &self.columns, self.batch_rows)?;
        reader.stored.confine(rows);
        reader.stored.follow(self.paths.clone());
        let sieve = self.sieve.as_mut().filter(|_| partition.rows >= SIFTED_ROWS_MIN);
        let ruled_out = sieve.map(|sieve| sieve.ruled_out(&mut reader)).transpose()?;
        let is_sifted = ruled_out.is_some();
        Ok(OpenSlice { reader, skipped: ruled_out.unwrap_or_default() | &*partition.deleted, is_sifted })
    }
}

fn without(window: Range<u32>, skipped: &RoaringBitmap) -> Picks {
    match skipped.range_cardinality(window.clone()) as usize {
        0 => Picks::all(window),
        count if count == window.len() => Picks::all(0..0),
        _ => {
            let mut kept = BooleanBufferBuilder::new(window.len());
            kept.append_n(window.len(), true);
            skipped.range(window.clone()).for_each(|row| kept.set_bit((row - window.start) as usize, false));
            Picks::all(window).filter(&kept.finish())
        }
    }
}
