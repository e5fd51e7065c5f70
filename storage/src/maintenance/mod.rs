//! Maintenance: compaction, the work on tables' [layout](crate::layout), the expiry of history, and the removal of files.
//!
//! Nothing else deletes a partition. Bytes go only after all of these: the history that has them is given
//! up, every pin from before that has ended, no clone names them, and no other copy of the data folder needs
//! them. Every step is a small commit that leaves the catalog whole, so maintenance may stop anywhere.

mod ballast;
mod compaction;
pub(crate) mod copies;
mod expiry;
mod garbage;
mod leases;
mod load_history;
pub(crate) mod pins;
mod schedule;
mod shrink;
#[cfg(test)]
mod tests;
mod usage;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use moulin_types::{Error, Result};
use parking_lot::Mutex;

pub use compaction::Compacted;
pub(crate) use compaction::{Candidate, Effort, fullness, is_smaller};
pub use schedule::Schedule;
pub use usage::{TableUsage, Usage};

use crate::encryption::KeyUsage;
use crate::layout::{CompileKey, Reach};
use crate::{ObjectId, Store};
use expiry::Decision;

/// How long [`Maintenance::reclaim`] waits for the statements that were running when it began.
const PATIENCE: Duration = Duration::from_secs(2);
const PIN_POLL: Duration = Duration::from_millis(10);
/// Unasked, the catalog gives free pages back only beyond this many bytes, as it would soon need them again.
const CATALOG_SLACK_BYTES: u64 = 64 << 20;

/// Called between steps. It may rest, and its error ends the work.
pub type Pace<'a> = dyn FnMut() -> Result<()> + 'a;

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// Between two looks for tables to compact. Clean-up has multiples of it.
    pub interval: Duration,
    /// For entries of the load history that no file's rows or rejects depend on.
    pub load_history_retention: Duration,
    /// Without one, rejects stay until they are replayed or removed.
    pub reject_retention: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reclaimed {
    pub bytes: u64,
    /// More has expired, which a running statement or an open transaction may still read.
    pub is_held_up: bool,
}

pub struct Maintenance {
    store: Arc<Store>,
    policy: Policy,
    compile_key: CompileKey,
    empty_caches: Box<dyn Fn() + Send + Sync>,
    cleaning: Mutex<Cleaning>,
    /// How many statements wait for clean-up, which then takes no rests.
    waiting: AtomicUsize,
    last_failure: Mutex<Option<(Timestamp, Error)>>,
}

/// What one clean-up leaves to the next. Losing it costs only time.
#[derive(Default)]
struct Cleaning {
    undeleted: Option<Decision>,
    trimmed_mark: u64,
    /// The catalog's version at the end of the last one.
    version: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Depth {
    Routine,
    /// Also sweeps, and looks again at whatever was kept before.
    Thorough,
    /// Also waits for pins, and frees all that it can.
    Urgent,
}

impl Maintenance {
    /// Nothing happens by itself until it has a [`Schedule`]. `empty_caches` frees the disk of whatever others
    /// keep there only for speed or convenience.
    pub fn new(
        store: Arc<Store>,
        policy: Policy,
        compile_key: CompileKey,
        empty_caches: impl Fn() + Send + Sync + 'static,
    ) -> Arc<Self> {
        let (cleaning, waiting, last_failure) = Default::default();
        Arc::new(Self {
            store,
            policy,
            compile_key,
            empty_caches: Box::new(empty_caches),
            cleaning,
            waiting,
            last_failure,
        })
    }

    /// Merges all small partitions of a table, and rewrites all that have deleted rows. Blocks.
    pub fn compact(&self, table: ObjectId, pace: &mut Pace) -> Result<Compacted> {
        self.store.compact((table, self.compile_key), Effort::Full, pace)
    }

    /// Leaves no overlap among the partitions that a clustered table has now, even if its reclustering is
    /// suspended. Blocks.
    pub fn recluster(&self, table: ObjectId, pace: &mut Pace) -> Result<Compacted> {
        let (reach, mut done) =
            (Reach::Through(self.store.read(|reader| reader.version())?), Compacted::default());
        while let Some(step) = self.store.recluster_step((table, self.compile_key), reach, pace)? {
            done += step;
            pace()?;
        }
        Ok(done)
    }

    /// Deletes now whatever has expired. The caller must hold no pin. Blocks.
    pub fn reclaim(&self, pace: &mut Pace) -> Result<Reclaimed> {
        self.clean_now(Depth::Urgent, pace)
    }

    /// Puts all that is stored under the active key, and says how much it rewrote and whether running
    /// statements keep some of the old files. The caller must hold no pin. Blocks.
    pub fn reencrypt(&self, pace: &mut Pace) -> Result<(KeyUsage, bool)> {
        let mut tidy = || self.clean_now(Depth::Routine, &mut || Ok(())).map(drop);
        let done = self.store.reencrypt(pace, &mut tidy)?;
        Ok((done, self.reclaim(pace)?.is_held_up))
    }

    fn clean_now(&self, depth: Depth, pace: &mut Pace) -> Result<Reclaimed> {
        self.waiting.fetch_add(1, Relaxed);
        let mut cleaning = self.cleaning.lock();
        self.waiting.fetch_sub(1, Relaxed);
        self.clean(&mut cleaning, depth, pace)
    }

    /// The latest error of the work that runs by itself, and its time.
    pub fn last_failure(&self) -> Option<(Timestamp, Error)> {
        self.last_failure.lock().clone()
    }

    /// Frees this node's own disk if it is pressed for space, and says whether it was.
    fn relieve_disk(&self, depth: Depth) -> Result<bool> {
        let store = &self.store;
        let is_low = store.files().disk_space()?.is_low();
        if !is_low {
            store.keep_ballast();
        }
        let is_pressed = is_low || depth == Depth::Urgent;
        if is_pressed {
            store.files().empty_cache();
            (self.empty_caches)();
        }
        Ok(is_pressed)
    }

    /// What is left to do for a node while another cleans up.
    fn clean_own(&self, depth: Depth) -> Result<()> {
        self.relieve_disk(depth)?;
        if depth >= Depth::Thorough { self.store.sweep_thoroughly() } else { Ok(()) }
    }

    fn clean(&self, cleaning: &mut Cleaning, depth: Depth, pace: &mut Pace) -> Result<Reclaimed> {
        let (store, now, is_pressed) = (&self.store, Timestamp::now(), self.relieve_disk(depth)?);
        if let Some(retention) = self.policy.reject_retention {
            store.retire_old_rejects(now - retention, pace)?;
        }
        let is_held_up = !self.expire(cleaning, depth, pace)? | !store.release_replaced_files()?;
        if depth >= Depth::Thorough {
            cleaning.trimmed_mark = 0;
        }
        store.trim_load_history(
            &mut cleaning.trimmed_mark,
            now - self.policy.load_history_retention,
            pace,
        )?;
        if cleaning.version != store.read(|reader| reader.version())? {
            store.commit(|tx| tx.forget_old_commits()).wait()?;
        }
        let mut bytes = store.shrink_catalog(if is_pressed { 0 } else { CATALOG_SLACK_BYTES }, pace)?;

        // Last, so that an outage of the bucket holds up nothing else.
        bytes += store.delete_garbage(depth >= Depth::Thorough, pace)?;
        if depth >= Depth::Thorough {
            store.sweep_thoroughly()?;
        }
        cleaning.version = store.read(|reader| reader.version())?;
        Ok(Reclaimed { bytes, is_held_up })
    }

    /// False if pins keep some of it for later.
    fn expire(&self, cleaning: &mut Cleaning, depth: Depth, pace: &mut Pace) -> Result<bool> {
        loop {
            let is_left_over = cleaning.undeleted.is_some();
            if !is_left_over {
                cleaning.undeleted = self.store.decide_expiry(pace)?;
            }
            let Some(version) = cleaning.undeleted.as_ref().map(|decision| decision.version) else {
                return Ok(true);
            };
            let deadline = Instant::now() + if depth == Depth::Urgent { PATIENCE } else { Duration::ZERO };
            while self.store.oldest_pin(version)? < version {
                if Instant::now() >= deadline {
                    return Ok(false);
                }
                std::thread::sleep(PIN_POLL);
                pace()?;
            }
            let Some(decision) = cleaning.undeleted.take() else { return Ok(true) };
            let has_sequel = is_left_over || (depth == Depth::Urgent && decision.forgets_objects());
            self.store.expire(decision, pace)?;
            if !has_sequel {
                return Ok(true);
            }
        }
    }
}
