//! All that a scan reads, in a form that can be sent to another process.

use std::ops::Range;

use moulin_storage::Partition;
use moulin_storage::partition::WantedColumn;
use moulin_types::Value;
use moulin_types::variant::PathStep;
use serde::{Deserialize, Serialize};

/// Opening a partition takes about as long as decoding this many rows.
const OPENING_COST_ROWS: u64 = 500;
/// Less work than this is not worth another thread, and a small table then keeps its rows in order.
const STREAM_COST_MIN: u64 = 100_000;
/// A partition is shared between streams in pieces of at least this many rows.
const SLICE_ROWS_MIN: u64 = 16_384;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct ScanSpec {
    pub columns: Vec<(String, WantedColumn)>,
    /// What each column holds in partitions that are older than it. Empty stands for NULLs.
    pub initial_values: Vec<Value>,
    /// The path at which each semi-structured column is read. Empty stands for whole values.
    pub paths: Vec<Vec<PathStep>>,
    /// What each output stream reads, in order.
    pub streams: Vec<Vec<Slice>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Slice {
    pub partition: Partition,
    pub rows: Range<u32>,
}

impl Slice {
    pub fn live_rows(&self) -> u64 {
        self.rows.len() as u64 - self.partition.deleted.range_cardinality(self.rows.clone())
    }
}

impl ScanSpec {
    /// Cuts `partitions` into at most `threads` runs of about equal work.
    pub fn new(columns: Vec<(String, WantedColumn)>, partitions: &[&Partition], threads: usize) -> Self {
        let total: u64 = partitions.iter().map(|partition| partition.rows + OPENING_COST_ROWS).sum();
        let count = (total / STREAM_COST_MIN).clamp(1, threads as u64);
        let mut streams: Vec<Vec<Slice>> = vec![Vec::new(); count as usize];
        let mut done = 0;
        for &partition in partitions {
            let pieces = (partition.rows / SLICE_ROWS_MIN).max(1);
            for piece in 0..pieces {
                let [start, end] = [piece, piece + 1].map(|piece| (partition.rows * piece / pieces) as u32);
                let cost = u64::from(end - start) + if piece == 0 { OPENING_COST_ROWS } else { 0 };
                let stream = &mut streams[((done + cost / 2) * count / total) as usize];
                match stream.last_mut().filter(|_| piece > 0) {
                    Some(slice) => slice.rows.end = end,
                    None => stream.push(Slice { partition: partition.clone(), rows: start..end }),
                }
                done += cost;
            }
        }
        Self { columns, initial_values: Vec::new(), paths: Vec::new(), streams }
    }

    pub fn with_streams(&self, streams: Vec<Vec<Slice>>) -> Self {
        let Self { columns, initial_values, paths, .. } = self;
        Self {
            columns: columns.clone(),
            initial_values: initial_values.clone(),
            paths: paths.clone(),
            streams,
        }
    }

    pub fn partitions(&self) -> impl Iterator<Item = &Partition> {
        self.streams.iter().flatten().filter(|slice| slice.rows.start == 0).map(|slice| &slice.partition)
    }
}
