//! Operators that need no more than the current batch.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::compute::SortOptions;
use datafusion::error::Result;
use futures::StreamExt;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::portable::{Portable, directions};
use super::{Algorithm, Batches, Layout, Task};

/// Adds a column that is computed from each row's position in its stream, from 1.
fn by_position(task: Task, value: impl Fn(i64) -> i64 + Send + 'static) -> Result<Batches> {
    let mut next = 1;
    task.feed(move |task, batch: Option<RecordBatch>| {
        Ok(batch.map(|batch| {
            let first = next;
            next += batch.num_rows() as i64;
            task.extend(
                &batch,
                [Arc::new(Int64Array::from_iter_values((first..next).map(&value))) as ArrayRef],
            )
        }))
    })
}

/// Numbers all rows from 1, in the order of the arguments.
pub(crate) struct RowCounter(pub Vec<SortOptions>);

impl Algorithm for RowCounter {
    fn name(&self) -> &'static str {
        "WindowFunction"
    }

    fn layout(&self) -> Layout {
        Layout::Partitioned { keys: 0, order: self.0.clone() }
    }

    fn portable(&self) -> Option<Portable> {
        Some(Portable::RowCounter(directions(&self.0)))
    }

    fn run(self: Arc<Self>, task: Task) -> Result<Batches> {
        by_position(task, |position| position)
    }
}

/// Gives each row 63 random bits, which follow from the seed and the row's place.
pub(crate) struct Chance {
    pub seed: u64,
}

impl Algorithm for Chance {
    fn name(&self) -> &'static str {
        "Sample"
    }

    fn layout(&self) -> Layout {
        Layout::AsRead
    }

    fn run(self: Arc<Self>, task: Task) -> Result<Batches> {
        let seed = xxh3_64_with_seed(&(task.stream as u64).to_le_bytes(), self.seed);
        by_position(task, move |position| (xxh3_64_with_seed(&position.to_le_bytes(), seed) >> 1) as i64)
    }
}

/// Ends its input after a time.
pub(crate) struct TimeLimit(pub Duration);

impl Algorithm for TimeLimit {
    fn name(&self) -> &'static str {
        "Limit"
    }

    fn layout(&self) -> Layout {
        Layout::AsRead
    }

    fn run(self: Arc<Self>, task: Task) -> Result<Batches> {
        let started = std::time::Instant::now();
        Ok(task.read()?.take_while(move |_| std::future::ready(started.elapsed() < self.0)).boxed())
    }
}
