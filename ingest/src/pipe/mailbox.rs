//! What the file system has told a pipe, and the pipe has not acted on yet.
//!
//! Nothing here is durable, and nothing needs to be: a listing finds again whatever an event would have
//! shown. That is also the way out when the mailbox is full.

use std::collections::{HashMap, HashSet};
use std::mem;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use moulin_storage::pipe_queue::{Cause, Lane, Notice};
use parking_lot::{Condvar, Mutex};

const FILES_MAX: usize = 50_000;

/// Some changes look like writes and are followed by no close, such as setting a file's time by its name.
const WRITER_SILENCE_MAX: Duration = Duration::from_secs(3_600);

/// Events about single files, for the pipe's runner.
pub(super) struct FileMail {
    state: Mutex<Files>,
    wake: Condvar,
    quiet_period: Duration,
}

#[derive(Default)]
struct Files {
    notices: HashMap<String, Notice>,
    /// Files that have appeared or changed, and whose close is expected.
    awaited: HashMap<String, Timestamp>,
    next_overdue_check: Option<Instant>,
    /// When each file that has not been closed since was last written to.
    written: HashMap<String, Instant>,
    /// The keys of the notices that the runner has taken, and that are neither loaded nor in the queue yet.
    in_hand: HashSet<String>,
    last_notice: Option<(Timestamp, String)>,
    poked: bool,
}

impl Files {
    fn post(&mut self, key: String, finished: bool, received_at: Timestamp) {
        self.last_notice = Some((received_at, key.clone()));
        self.notices.insert(
            key.clone(),
            Notice { key, cause: Cause::Noticed, lane: Lane::Live, finished, received_at },
        );
    }

    fn is_full(&self) -> bool {
        self.notices.len() + self.awaited.len() + self.written.len() >= FILES_MAX
    }
}

impl FileMail {
    pub(super) fn new(quiet_period: Duration) -> Self {
        Self { state: Mutex::default(), wake: Condvar::new(), quiet_period }
    }

    pub(super) fn quiet_period(&self) -> Duration {
        self.quiet_period
    }

    /// The file was closed, or renamed into place. False if there is no room to remember it.
    pub(super) fn finished(&self, key: String) -> bool {
        self.forget(&key);
        let mut files = self.state.lock();
        if files.is_full() {
            return false;
        }
        files.post(key, true, Timestamp::now());
        self.wake.notify_one();
        true
    }

    /// The file appeared or was `written` to. False if there is no room to remember it.
    pub(super) fn touched(&self, key: String, written: bool) -> bool {
        let mut files = self.state.lock();
        if files.is_full() {
            return false;
        }
        if written {
            files.written.insert(key.clone(), Instant::now());
        }
        files.awaited.entry(key).or_insert_with(Timestamp::now);
        if files.next_overdue_check.is_none() {
            files.next_overdue_check = Some(Instant::now() + self.quiet_period);
            self.wake.notify_one();
        }
        true
    }

    /// The file is gone.
    pub(super) fn forget(&self, key: &str) {
        let mut files = self.state.lock();
        files.awaited.remove(key);
        files.written.remove(key);
    }

    /// Events have been lost, and closes may be among them.
    pub(super) fn forget_writers(&self) {
        self.state.lock().written.clear();
    }

    pub(super) fn is_being_written(&self, key: &str) -> bool {
        self.state.lock().written.get(key).is_some_and(|written| written.elapsed() < WRITER_SILENCE_MAX)
    }

    /// Takes every notice, oldest first. They count as pending until [`put_back`](Self::put_back).
    pub(super) fn take(&self) -> Vec<Notice> {
        let mut files = self.state.lock();
        files.in_hand = files.notices.keys().cloned().collect();
        let mut notices: Vec<_> = mem::take(&mut files.notices).into_values().collect();
        drop(files);
        notices.sort_unstable_by_key(|notice| notice.received_at);
        notices
    }

    /// Ends a [`take`](Self::take), returning the notices that could be neither loaded nor queued.
    pub(super) fn put_back(&self, notices: Vec<Notice>) {
        let mut files = self.state.lock();
        files.in_hand = HashSet::new();
        for notice in notices {
            files.notices.entry(notice.key.clone()).or_insert(notice);
        }
    }

    pub(super) fn pending(&self) -> usize {
        let files = self.state.lock();
        files.notices.len() + files.in_hand.len()
    }

    pub(super) fn holds(&self, key: &str) -> bool {
        let files = self.state.lock();
        files.notices.contains_key(key) || files.in_hand.contains(key) || files.awaited.contains_key(key)
    }

    /// For a notice that goes straight to the queue.
    pub(super) fn note(&self, notice: &Notice) {
        self.state.lock().last_notice = Some((notice.received_at, notice.key.clone()));
    }

    pub(super) fn last_notice(&self) -> Option<(Timestamp, String)> {
        self.state.lock().last_notice.clone()
    }

    /// Ends the runner's current or next wait.
    pub(super) fn poke(&self) {
        self.state.lock().poked = true;
        self.wake.notify_one();
    }

    /// Waits for a poke or the deadline, and for a notice too if `for_notices` is set. True if it was poked.
    pub(super) fn wait(&self, deadline: Option<Instant>, for_notices: bool) -> bool {
        let mut files = self.state.lock();
        loop {
            let now = Instant::now();
            // A hard link, for one, is never closed. The runner finds out whether such a file is whole.
            if files.next_overdue_check.take_if(|check| *check <= now).is_some() {
                for (key, since) in mem::take(&mut files.awaited) {
                    files.post(key, false, since);
                }
            }
            let poked = mem::take(&mut files.poked);
            if poked
                || (for_notices && !files.notices.is_empty())
                || deadline.is_some_and(|deadline| deadline <= now)
            {
                return poked;
            }
            match deadline.into_iter().chain(files.next_overdue_check).min() {
                Some(until) => drop(self.wake.wait_until(&mut files, until)),
                None => self.wake.wait(&mut files),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_file_that_is_never_closed_is_noticed_as_unfinished() {
        let mail = FileMail::new(Duration::from_millis(5));
        mail.touched("link".into(), false);
        mail.touched("open".into(), true);
        mail.touched("gone".into(), true);
        mail.forget("gone");
        mail.wait(None, true);
        let notices: BTreeSet<_> =
            mail.take().into_iter().map(|notice| (notice.key, notice.finished)).collect();
        assert_eq!(notices, [("link".into(), false), ("open".into(), false)].into());
        assert!(mail.is_being_written("open") && !mail.is_being_written("link"));
        mail.finished("open".into());
        assert!(!mail.is_being_written("open"));
    }

    #[test]
    fn a_full_mailbox_asks_for_a_listing() {
        let files = FileMail::new(Duration::ZERO);
        assert_eq!((0..FILES_MAX + 9).filter(|n| files.finished(n.to_string())).count(), FILES_MAX);
    }
}
