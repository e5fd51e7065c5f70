//! Keeps an eye on a pipe's topics, whether or not the pipe is loading: it finds new partitions, measures the
//! lag, and copies the offsets to the consumer group. Nothing here decides what loads.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use moulin_storage::Store;
use moulin_storage::ledger::PipeKey;
use moulin_types::{Error, Result};
use parking_lot::{Condvar, Mutex, MutexGuard};
use rdkafka::Offset;

use super::cluster::{Cluster, Offsets, Topics, partitions};
use super::source::Selection;

const INTERVAL: Duration = Duration::from_secs(1);
/// Brokers forget the offsets of a group that has no members and commits none.
const MIRROR_RENEWAL: Duration = Duration::from_secs(600);

/// What a pipe's threads have learnt since the server started.
#[derive(Clone, Default)]
pub(super) struct Findings {
    /// With when the survey began.
    pub topics: Option<(Instant, Result<Topics>)>,
    pub ends: Offsets,
    pub surveyed_at: Option<Timestamp>,
    pub mirror_error: Option<Error>,
    pub last_record_at: Option<Timestamp>,
    /// All that the topics held at this time has been loaded.
    pub caught_up_to: Option<Timestamp>,
    /// The earliest ends that the pipe has yet to reach, with when they were read.
    goal: Option<(Timestamp, Offsets)>,
    /// The pipe is waiting for its offsets to be reset.
    pub is_lost: bool,
}

impl Findings {
    /// `loaded` has the pipe's next offsets.
    fn take_ends(&mut self, ends: Offsets, now: Timestamp, loaded: &Offsets) {
        // A partition may have gone or become shorter since a goal was set.
        let is_reached = |goal: &Offsets| {
            goal.iter().all(|(at, end)| ends.get(at).is_none_or(|last| loaded.get(at) >= Some(end.min(last))))
        };
        if is_reached(&ends) {
            (self.caught_up_to, self.goal) = (Some(now), None);
        } else if self.goal.as_ref().is_none_or(|(_, goal)| is_reached(goal)) {
            let reached = self.goal.replace((now, ends.clone()));
            self.caught_up_to = reached.map(|(time, _)| time).or(self.caught_up_to);
        }
        (self.ends, self.surveyed_at) = (ends, Some(now));
    }
}

pub(super) struct Survey<'a> {
    pub cluster: &'a Cluster,
    pub selection: &'a Selection,
    pub store: &'a Store,
    pub pipe: PipeKey,
    pub group: &'a str,
    pub findings: &'a Mutex<Findings>,
}

/// Ends a survey.
#[derive(Default)]
pub(super) struct Recall(Mutex<bool>, Condvar);

/// Recalls when it is dropped, so a panic leaves no survey running.
pub(super) struct RecallOnDrop<'a>(pub &'a Recall);

impl Drop for RecallOnDrop<'_> {
    fn drop(&mut self) {
        *self.0.0.lock() = true;
        self.0.1.notify_all();
    }
}

impl Survey<'_> {
    pub fn run(&self, recall: &Recall) {
        let mut mirrored = (Instant::now(), Offsets::new());
        let mut recalled = recall.0.lock();
        while !*recalled {
            MutexGuard::unlocked(&mut recalled, || self.turn(&mut mirrored));
            recall.1.wait_while_for(&mut recalled, |recalled| !*recalled, INTERVAL);
        }
    }

    fn turn(&self, mirrored: &mut (Instant, Offsets)) {
        let (began, topics) = (Instant::now(), self.cluster.topics(self.selection));
        self.findings.lock().topics = Some((began, topics.clone()));
        let Ok(topics) = topics else { return };
        // A partition without a leader fails this. The status then keeps the old ends, and says how old.
        let ends = self.cluster.offsets_at(partitions(&topics), Offset::End);
        let loaded = self.loaded(&topics);
        if let (Ok(ends), Ok(loaded)) = (ends, &loaded) {
            self.findings.lock().take_ends(ends, Timestamp::now(), loaded);
        }
        let mirror_error = loaded.and_then(|loaded| self.mirror(loaded, mirrored)).err();
        self.findings.lock().mirror_error = mirror_error;
    }

    fn loaded(&self, topics: &Topics) -> Result<Offsets> {
        let stored = self.store.read(|reader| reader.offsets(self.pipe))?;
        Ok(partitions(topics).filter_map(|at| stored.get(&at).map(|stored| (at, stored.next))).collect())
    }

    fn mirror(&self, offsets: Offsets, mirrored: &mut (Instant, Offsets)) -> Result<()> {
        if !offsets.is_empty() && (offsets != mirrored.1 || mirrored.0.elapsed() > MIRROR_RENEWAL) {
            self.cluster.set_group_offsets(self.group, &offsets)?;
            *mirrored = (Instant::now(), offsets);
        }
        Ok(())
    }
}
