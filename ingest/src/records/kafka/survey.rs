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
    /// The pipe is waiting for its offsets to be reset.
    pub is_lost: bool,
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
        if let Ok(ends) = self.cluster.offsets_at(partitions(&topics), Offset::End) {
            let mut findings = self.findings.lock();
            (findings.ends, findings.surveyed_at) = (ends, Some(Timestamp::now()));
        }
        let mirror_error = self.mirror(&topics, mirrored).err();
        self.findings.lock().mirror_error = mirror_error;
    }

    fn mirror(&self, topics: &Topics, mirrored: &mut (Instant, Offsets)) -> Result<()> {
        let stored = self.store.read(|reader| reader.offsets(self.pipe))?;
        let offsets: Offsets =
            partitions(topics).filter_map(|at| stored.get(&at).map(|stored| (at, stored.next))).collect();
        if !offsets.is_empty() && (offsets != mirrored.1 || mirrored.0.elapsed() > MIRROR_RENEWAL) {
            self.cluster.set_group_offsets(self.group, &offsets)?;
            *mirrored = (Instant::now(), offsets);
        }
        Ok(())
    }
}
