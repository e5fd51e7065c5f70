//! The memory that queries share.

use std::fmt;

use datafusion::error::Result;
use datafusion::execution::memory_pool::{
    FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};

/// DataFusion's fair pool, which leaves out the last merge of a sort. That merge holds only a batch or two for
/// each thread, but cannot spill, and starts when the sorts beneath it may have taken everything.
#[derive(Debug)]
pub(crate) struct QueryMemory(FairSpillPool);

impl QueryMemory {
    pub fn new(bytes: usize) -> Self {
        Self(FairSpillPool::new(bytes))
    }
}

fn is_counted(reservation: &MemoryReservation) -> bool {
    !reservation.consumer().name().starts_with("SortPreservingMergeExec")
}

impl MemoryPool for QueryMemory {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.0.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.0.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        if is_counted(reservation) {
            self.0.grow(reservation, bytes);
        }
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        if is_counted(reservation) {
            self.0.shrink(reservation, bytes);
        }
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        if is_counted(reservation) { self.0.try_grow(reservation, bytes) } else { Ok(()) }
    }

    fn reserved(&self) -> usize {
        self.0.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.0.memory_limit()
    }
}

impl fmt::Display for QueryMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
