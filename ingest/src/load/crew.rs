//! How loads share the machine.
//!
//! A load always has the thread that called it, so a small one never queues behind a large one. It gains
//! helpers while cores are spare. Only a few loads at a time may grow large, which bounds their memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use moulin_types::{Error, Result};
use parking_lot::{Condvar, Mutex};
use tokio_util::sync::CancellationToken;

pub(super) const BULK_LOADS_MAX: usize = 4;
const CANCEL_POLL: Duration = Duration::from_millis(20);

pub(super) struct Crew {
    threads: usize,
    busy: AtomicUsize,
    bulk_loads: Arc<Mutex<usize>>,
    bulk_load_ended: Arc<Condvar>,
}

/// Counts one thread as busy.
pub(super) struct Seat<'a>(&'a Crew);

/// Lets one load go on past its first few megabytes.
pub(super) struct BulkPermit(Arc<Crew>);

/// Asks for a team of this many threads in all, and gets what is spare.
pub(super) type Recruit<'a> = &'a mut dyn FnMut(u64);

impl Crew {
    pub fn new(threads: usize) -> Self {
        Self {
            threads,
            busy: AtomicUsize::new(0),
            bulk_loads: Arc::default(),
            bulk_load_ended: Arc::default(),
        }
    }

    /// Other threads, under the same bound on large loads.
    pub fn apart(&self, threads: usize) -> Self {
        let (bulk_loads, bulk_load_ended) = (Arc::clone(&self.bulk_loads), Arc::clone(&self.bulk_load_ended));
        Self { bulk_loads, bulk_load_ended, ..Self::new(threads) }
    }

    pub fn seat(&self) -> Seat<'_> {
        self.busy.fetch_add(1, Ordering::Relaxed);
        Seat(self)
    }

    fn spare_seat(&self) -> Option<Seat<'_>> {
        let take = |busy| (busy < self.threads).then_some(busy + 1);
        self.busy.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).ok().map(|_| Seat(self))
    }

    pub fn bulk_permit(self: &Arc<Self>, cancel: &CancellationToken) -> Result<BulkPermit> {
        let mut loads = self.bulk_loads.lock();
        while *loads >= BULK_LOADS_MAX {
            if cancel.is_cancelled() {
                return Err(Error::cancelled());
            }
            self.bulk_load_ended.wait_for(&mut loads, CANCEL_POLL);
        }
        *loads += 1;
        Ok(BulkPermit(Arc::clone(self)))
    }

    #[cfg(test)]
    pub fn has_waiting_load(&self) -> bool {
        self.bulk_load_ended.notify_one()
    }

    /// Runs `lead` on this thread and `helper` on each thread that it recruits, and gives all their results.
    pub fn team<T: Send>(&self, lead: impl FnOnce(Recruit) -> T, helper: impl Fn() -> T + Sync) -> Vec<T> {
        thread::scope(|scope| {
            let mut helpers = Vec::new();
            let helper = &helper;
            let first = lead(&mut |wanted| {
                while helpers.len() as u64 + 1 < wanted
                    && let Some(seat) = self.spare_seat()
                {
                    let builder =
                        thread::Builder::new().name("load".into()).stack_size(moulin_sql::STACK_BYTES);
                    let work = move || {
                        let _seat = seat;
                        helper()
                    };
                    // Without another thread the load is only slower.
                    let Ok(handle) = builder.spawn_scoped(scope, work) else { break };
                    helpers.push(handle);
                }
            });
            let joined = helpers
                .into_iter()
                .map(|handle| handle.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            std::iter::once(first).chain(joined).collect()
        })
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.0.busy.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Drop for BulkPermit {
    fn drop(&mut self) {
        *self.0.bulk_loads.lock() -= 1;
        self.0.bulk_load_ended.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn helpers_take_only_spare_cores_and_the_lead_always_runs() {
        let crew = Crew::new(3);
        let hold = Mutex::new(());
        let team_size = || {
            let _seat = crew.seat();
            let lead = |recruit: Recruit| {
                let _held = hold.lock();
                recruit(10);
            };
            crew.team(lead, || drop(hold.lock())).len()
        };
        assert_eq!(team_size(), 3);
        let _others = [crew.seat(), crew.seat(), crew.seat()];
        assert_eq!(team_size(), 1);
    }

    #[test]
    fn a_load_that_waits_to_grow_can_be_cancelled() {
        let (crew, cancel) = (Arc::new(Crew::new(1)), CancellationToken::new());
        let mut permits: Vec<_> = (0..BULK_LOADS_MAX).map(|_| crew.bulk_permit(&cancel).unwrap()).collect();
        cancel.cancel();
        assert_eq!(crew.bulk_permit(&cancel).err(), Some(Error::cancelled()));
        permits.pop();
        assert!(crew.bulk_permit(&cancel).is_ok());
    }
}
