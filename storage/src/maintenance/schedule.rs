//! The thread that runs maintenance by itself, in a bounded share of one core.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use jiff::Timestamp;
use moulin_types::{Error, ErrorCode, Result};

use super::{Depth, Effort, Maintenance};
use crate::ObjectId;
use crate::cluster::Share;
use crate::layout::Reach;

/// After each step, the thread rests this many times as long as the step took.
const REST_FACTOR: u32 = 4;
/// A rest is cut into naps, to notice when somebody waits for the work.
const NAP: Duration = Duration::from_millis(100);
/// In intervals: the time between clean-ups, between those while the disk is low, and between thorough ones.
const CLEANING_INTERVALS: u32 = 60;
const LOW_DISK_INTERVALS: u32 = 5;
const THOROUGH_INTERVALS: u32 = 6 * 3600;
/// Clustering keys are compiled and evaluated by recursion.
const STACK_BYTES: usize = 64 << 20;

/// Maintenance runs until this is dropped.
pub struct Schedule {
    stop: Sender<()>,
    ended: Receiver<()>,
}

impl Schedule {
    pub fn start(maintenance: Arc<Maintenance>) -> Result<Self> {
        let ((stop, stopped), (running, ended)) =
            (crossbeam_channel::bounded(0), crossbeam_channel::bounded(0));
        let run = move || {
            Worker::new(&maintenance, stopped).run();
            drop((maintenance, running));
        };
        let thread =
            std::thread::Builder::new().name("maintenance".to_owned()).stack_size(STACK_BYTES).spawn(run);
        thread.map(|_| Self { stop, ended }).map_err(|error| Error::io("start maintenance", error))
    }

    /// Waits for the step that is under way, but no longer than `patience`.
    pub fn stop(self, patience: Duration) {
        drop(self.stop);
        _ = self.ended.recv_timeout(patience);
    }
}

struct Throttle<'a> {
    maintenance: &'a Maintenance,
    stopped: Receiver<()>,
    working_since: Instant,
}

impl Throttle<'_> {
    /// Fails once the schedule has ended.
    fn rest(&mut self, time: Duration) -> Result<()> {
        let woken = self.stopped.recv_timeout(time);
        self.working_since = Instant::now();
        if woken == Err(RecvTimeoutError::Timeout) { Ok(()) } else { Err(Error::cancelled()) }
    }

    fn pace(&mut self) -> Result<()> {
        let mut left = self.working_since.elapsed() * REST_FACTOR;
        while !left.is_zero() && self.maintenance.waiting.load(Relaxed) == 0 {
            self.rest(left.min(NAP))?;
            left = left.saturating_sub(NAP);
        }
        self.rest(Duration::ZERO)
    }
}

/// What there may be to do for a table, in the order in which it is done.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Chore {
    Compact,
    Recluster,
    Filter,
}

struct Worker<'a> {
    maintenance: &'a Maintenance,
    throttle: Throttle<'a>,
    seen_version: u64,
    /// As it was when that was seen.
    share: Share,
    /// What to look at, and from when on.
    due: BTreeMap<(Chore, ObjectId), Instant>,
    cleaned: Option<Instant>,
    cleaned_thoroughly: Instant,
}

impl<'a> Worker<'a> {
    fn new(maintenance: &'a Maintenance, stopped: Receiver<()>) -> Self {
        let now = Instant::now();
        let throttle = Throttle { maintenance, stopped, working_since: now };
        Self {
            maintenance,
            throttle,
            seen_version: 0,
            share: maintenance.store.share(),
            due: BTreeMap::new(),
            cleaned: None,
            cleaned_thoroughly: now,
        }
    }

    fn run(mut self) {
        let mut is_busy = false;
        while self
            .throttle
            .rest(if is_busy { Duration::ZERO } else { self.maintenance.policy.interval })
            .is_ok()
        {
            is_busy = self.round();
        }
    }

    /// Whether the work on some table's layout goes on. That takes a step a round, so nothing else waits long.
    fn round(&mut self) -> bool {
        if std::mem::replace(&mut self.share, self.maintenance.store.share()) != self.share {
            self.seen_version = 0;
        }
        let is_low = self.maintenance.store.files().disk_space().is_ok_and(|disk| disk.is_low());
        // Compaction takes space long before it gives any back.
        let tended = if is_low { Ok(false) } else { self.tend_tables() };
        let is_busy = matches!(tended, Ok(true));
        self.report(tended.map(drop));
        let cleaned = self.clean(if is_low { LOW_DISK_INTERVALS } else { CLEANING_INTERVALS });
        self.report(cleaned);
        is_busy
    }

    fn tend_tables(&mut self) -> Result<bool> {
        let Maintenance { store, policy, .. } = self.maintenance;
        let (seen, now) = (self.seen_version, Instant::now());
        let (version, changed) = store.read(|reader| match reader.version()? {
            version if version == seen => Ok((version, Vec::new())),
            version => Ok((version, reader.tables_changed_after(seen)?)),
        })?;
        self.seen_version = version;
        for chore in [Chore::Compact, Chore::Recluster, Chore::Filter] {
            changed.iter().for_each(|&table| _ = self.due.entry((chore, table)).or_insert(now));
        }
        self.due.retain(|(_, table), _| self.share.includes(format!("compaction {table}")));
        let chores: Vec<_> = self.due.extract_if(.., |_, due| *due <= now).map(|(chore, _)| chore).collect();
        let mut is_busy = false;
        for (chore, table) in chores {
            let has_more = self.tend(chore, table);
            match &has_more {
                Ok(false) => {}
                Ok(true) => {
                    self.due.insert((chore, table), now);
                    // New rows always lack filters, and theirs can wait for the next interval.
                    is_busy |=
                        chore == Chore::Recluster || (chore == Chore::Filter && !changed.contains(&table));
                }
                Err(_) => {
                    _ = self.due.insert((chore, table), Instant::now() + policy.interval * CLEANING_INTERVALS)
                }
            }
            self.report(has_more.map(drop));
            self.throttle.pace()?;
        }
        Ok(is_busy)
    }

    /// Whether there may be more to do. What compaction writes may be enough for a larger merge.
    fn tend(&mut self, chore: Chore, table: ObjectId) -> Result<bool> {
        let (store, subject) = (&self.maintenance.store, (table, self.maintenance.compile_key));
        let pace = &mut || self.throttle.pace();
        match chore {
            Chore::Compact => Ok(store.compact(subject, Effort::Worthwhile, pace)?.partitions_removed > 0),
            Chore::Filter => store.filter_step(subject, pace),
            Chore::Recluster => match store.recluster_step(subject, Reach::Worthwhile, pace) {
                Err(error) if error.code() != ErrorCode::Cancelled => {
                    let failure = error.clone();
                    store.commit(move |tx| tx.add_clustering_error(table, &failure)).wait().and(Err(error))
                }
                step => step.map(|step| step.is_some()),
            },
        }
    }

    fn clean(&mut self, intervals: u32) -> Result<()> {
        let Maintenance { policy, cleaning, .. } = self.maintenance;
        if self.cleaned.is_some_and(|cleaned| cleaned.elapsed() < policy.interval * intervals) {
            return Ok(());
        }
        self.throttle.rest(Duration::ZERO)?;
        let is_thorough = self.cleaned_thoroughly.elapsed() >= policy.interval * THOROUGH_INTERVALS;
        let depth = if is_thorough { Depth::Thorough } else { Depth::Routine };
        let Some(mut cleaning) = cleaning.try_lock() else { return Ok(()) };
        let cleaned = match self.share.includes("clean-up") {
            true => self.maintenance.clean(&mut cleaning, depth, &mut || self.throttle.pace()).map(drop),
            false => self.maintenance.clean_own(depth),
        };
        self.cleaned = Some(Instant::now());
        if is_thorough {
            self.cleaned_thoroughly = Instant::now();
        }
        cleaned
    }

    fn report(&self, outcome: Result<()>) {
        if let Err(error) = outcome
            && error.code() != ErrorCode::Cancelled
        {
            tracing::warn!(%error, "maintenance failed, and will try again");
            *self.maintenance.last_failure.lock() = Some((Timestamp::now(), error));
        }
    }
}
