//! The thread that runs maintenance by itself, in a bounded share of one core.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use jiff::Timestamp;
use moulin_types::{Error, ErrorCode, Result};

use super::compaction::Effort;
use super::{Depth, Maintenance};
use crate::ObjectId;
use crate::cluster::Share;

/// After each step, the thread rests this many times as long as the step took.
const REST_FACTOR: u32 = 4;
/// A rest is cut into naps, to notice when somebody waits for the work.
const NAP: Duration = Duration::from_millis(100);
/// In intervals: the time between clean-ups, between those while the disk is low, and between thorough ones.
const CLEANING_INTERVALS: u32 = 60;
const LOW_DISK_INTERVALS: u32 = 5;
const THOROUGH_INTERVALS: u32 = 6 * 3600;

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
        let thread = std::thread::Builder::new().name("maintenance".to_owned()).spawn(run);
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

struct Worker<'a> {
    maintenance: &'a Maintenance,
    throttle: Throttle<'a>,
    seen_version: u64,
    /// As it was when that was seen.
    share: Share,
    /// The tables to look at, and from when on.
    due: HashMap<ObjectId, Instant>,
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
            due: HashMap::new(),
            cleaned: None,
            cleaned_thoroughly: now,
        }
    }

    fn run(mut self) {
        while self.throttle.rest(self.maintenance.policy.interval).is_ok() {
            self.round();
        }
    }

    fn round(&mut self) {
        if std::mem::replace(&mut self.share, self.maintenance.store.share()) != self.share {
            self.seen_version = 0;
        }
        let is_low = self.maintenance.store.files().disk_space().is_ok_and(|disk| disk.is_low());
        // Compaction takes space long before it gives any back.
        if !is_low {
            let compacted = self.compact();
            self.report(compacted);
        }
        let cleaned = self.clean(if is_low { LOW_DISK_INTERVALS } else { CLEANING_INTERVALS });
        self.report(cleaned);
    }

    fn compact(&mut self) -> Result<()> {
        let Maintenance { store, policy, .. } = self.maintenance;
        let (seen, now) = (self.seen_version, Instant::now());
        let (version, changed) = store.read(|reader| match reader.version()? {
            version if version == seen => Ok((version, Vec::new())),
            version => Ok((version, reader.tables_changed_after(seen)?)),
        })?;
        self.seen_version = version;
        changed.into_iter().for_each(|table| _ = self.due.entry(table).or_insert(now));
        self.due.retain(|table, _| self.share.includes(format!("compaction {table}")));
        let tables: Vec<_> = self.due.extract_if(|_, due| *due <= now).map(|(table, _)| table).collect();
        for table in tables {
            let compacted = store.compact(table, Effort::Worthwhile, &mut || self.throttle.pace());
            match &compacted {
                Ok(done) if done.partitions_removed == 0 => {}
                // What it wrote may be enough for a larger merge.
                Ok(_) => _ = self.due.insert(table, now),
                Err(_) => _ = self.due.insert(table, Instant::now() + policy.interval * CLEANING_INTERVALS),
            }
            self.report(compacted.map(drop));
            self.throttle.pace()?;
        }
        Ok(())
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
