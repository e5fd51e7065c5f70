//! The memory that queries share.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::error::Result;
use datafusion::execution::memory_pool::{
    FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use datafusion::execution::runtime_env::RuntimeEnv;

/// As many queries as may run at once could together double the limit.
const ALLOWANCES: usize = 128;
const SORT_BYTES_MIN: usize = 32 << 20;

/// What the queries of one runtime draw on.
#[derive(Clone)]
pub(crate) struct Pools {
    own: Arc<FairSpillPool>,
    whole: Option<Arc<FairSpillPool>>,
}

impl Pools {
    pub fn new(bytes: usize) -> Self {
        Self { own: Arc::new(FairSpillPool::new(bytes)), whole: None }
    }

    /// A limit of its own, within this one.
    pub fn part(&self, bytes: usize) -> Self {
        Self { whole: Some(Arc::clone(&self.own)), ..Self::new(bytes) }
    }
}

/// One query's use of the shared pool. Up to a small allowance it is never refused, so a query that has
/// taken everything fails no small one.
#[derive(Debug)]
pub(crate) struct QueryMemory {
    shared: Arc<FairSpillPool>,
    /// The server's pool, if the shared one is a warehouse's part of it.
    whole: Option<Arc<FairSpillPool>>,
    used: AtomicUsize,
}

impl QueryMemory {
    /// Like `shared`, for one query or task.
    pub fn environment(pools: &Pools, shared: &RuntimeEnv) -> Arc<RuntimeEnv> {
        let Pools { own, whole } = pools.clone();
        let memory_pool = Arc::new(Self { shared: own, whole, used: AtomicUsize::new(0) });
        Arc::new(RuntimeEnv { memory_pool, ..shared.clone() })
    }

    fn pools(&self) -> impl Iterator<Item = &Arc<FairSpillPool>> {
        std::iter::once(&self.shared).chain(&self.whole)
    }

    fn limit(&self) -> usize {
        if let MemoryLimit::Finite(bytes) = self.shared.memory_limit() { bytes } else { 0 }
    }
}

/// The last merge of a sort is left out. It holds only a batch or two for each thread, but cannot spill, and
/// starts when the sorts beneath it may have taken everything.
fn is_counted(reservation: &MemoryReservation) -> bool {
    !reservation.consumer().name().starts_with("SortPreservingMergeExec")
}

/// Whether a sort could free nothing in its place: it is asking for its first batch, or for the few batches
/// that merging its spilled runs takes. Other sorts may hold all the rest, and spill only when they next grow.
fn is_least_to_go_on(reservation: &MemoryReservation, bytes: usize) -> bool {
    let name = reservation.consumer().name();
    let is_first_batch = name.starts_with("ExternalSorter[") && reservation.size() == 0;
    (is_first_batch || name.starts_with("ExternalSorterMerge"))
        && reservation.size() + bytes <= SORT_BYTES_MIN
}

impl MemoryPool for QueryMemory {
    fn name(&self) -> &str {
        self.shared.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.pools().for_each(|pool| pool.register(consumer));
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.pools().for_each(|pool| pool.unregister(consumer));
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        if is_counted(reservation) {
            self.used.fetch_add(bytes, Relaxed);
            self.pools().for_each(|pool| pool.grow(reservation, bytes));
        }
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        if is_counted(reservation) {
            self.used.fetch_sub(bytes, Relaxed);
            self.pools().for_each(|pool| pool.shrink(reservation, bytes));
        }
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        if !is_counted(reservation)
            || is_least_to_go_on(reservation, bytes)
            || self.used.load(Relaxed) + bytes <= self.limit() / ALLOWANCES
        {
            self.grow(reservation, bytes);
        } else {
            self.shared.try_grow(reservation, bytes)?;
            if let Some(whole) = &self.whole {
                whole.try_grow(reservation, bytes).inspect_err(|_| self.shared.shrink(reservation, bytes))?;
            }
            self.used.fetch_add(bytes, Relaxed);
        }
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.shared.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.shared.memory_limit()
    }
}

impl fmt::Display for QueryMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shared.fmt(f)
    }
}
