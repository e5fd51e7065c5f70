//! What a pipe's threads have been told and have not acted on yet.
//!
//! Nothing here is durable, and nothing needs to be: a listing finds again whatever an event would have
//! shown. That is also the way out when a mailbox is full.

use std::collections::{BTreeSet, HashMap};
use std::mem;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use moulin_storage::pipe_queue::{Cause, Notice};
use parking_lot::{Condvar, Mutex};

const FILES_MAX: usize = 50_000;
const FOLDERS_MAX: usize = 1_000;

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
    /// Notices that the runner has taken, and that are neither loaded nor in the queue yet.
    in_hand: usize,
    last_notice: Option<(Timestamp, String)>,
    poked: bool,
}

impl Files {
    fn post(&mut self, key: String, finished: bool, received_at: Timestamp) {
        self.last_notice = Some((received_at, key.clone()));
        self.notices.insert(key.clone(), Notice { key, cause: Cause::Noticed, finished, received_at });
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
        files.in_hand = files.notices.len();
        let mut notices: Vec<_> = mem::take(&mut files.notices).into_values().collect();
        drop(files);
        notices.sort_unstable_by_key(|notice| notice.received_at);
        notices
    }

    /// Ends a [`take`](Self::take), returning the notices that could be neither loaded nor queued.
    pub(super) fn put_back(&self, notices: Vec<Notice>) {
        let mut files = self.state.lock();
        files.in_hand = 0;
        for notice in notices {
            files.notices.entry(notice.key.clone()).or_insert(notice);
        }
    }

    pub(super) fn pending(&self) -> usize {
        let files = self.state.lock();
        files.notices.len() + files.in_hand
    }

    pub(super) fn last_notice(&self) -> Option<(Timestamp, String)> {
        self.state.lock().last_notice.clone()
    }

    /// Ends the runner's current or next wait.
    pub(super) fn poke(&self) {
        self.state.lock().poked = true;
        self.wake.notify_one();
    }

    /// Waits for a poke or the deadline, and for a notice too if `for_notices` is set.
    pub(super) fn wait(&self, deadline: Option<Instant>, for_notices: bool) {
        let mut files = self.state.lock();
        loop {
            let now = Instant::now();
            // A hard link, for one, is never closed. The runner finds out whether such a file is whole.
            if files.next_overdue_check.take_if(|check| *check <= now).is_some() {
                for (key, since) in mem::take(&mut files.awaited) {
                    files.post(key, false, since);
                }
            }
            if mem::take(&mut files.poked)
                || (for_notices && !files.notices.is_empty())
                || deadline.is_some_and(|deadline| deadline <= now)
            {
                return;
            }
            match deadline.into_iter().chain(files.next_overdue_check).min() {
                Some(until) => drop(self.wake.wait_until(&mut files, until)),
                None => self.wake.wait(&mut files),
            }
        }
    }
}

/// Events about folders, for the pipe's scout.
#[derive(Default)]
pub(super) struct FolderMail {
    state: Mutex<Option<Errands>>,
    wake: Condvar,
}

#[derive(Default)]
pub(super) struct Errands {
    /// Key prefixes of folders that may hold files for which no event will come.
    pub folders: BTreeSet<String>,
    /// Events may have been lost, or the watch itself: watch and list everything again.
    pub start_over: bool,
}

impl FolderMail {
    pub(super) fn list(&self, key_prefix: String) {
        self.add(|errands| {
            if errands.folders.len() < FOLDERS_MAX {
                errands.folders.insert(key_prefix);
            } else {
                errands.start_over = true;
            }
        });
    }

    pub(super) fn start_over(&self) {
        self.add(|errands| errands.start_over = true);
    }

    pub(super) fn poke(&self) {
        self.add(|_| {});
    }

    pub(super) fn wait(&self, deadline: Instant) -> Errands {
        let mut errands = self.state.lock();
        self.wake.wait_while_until(&mut errands, |errands| errands.is_none(), deadline);
        errands.take().unwrap_or_default()
    }

    fn add(&self, change: impl FnOnce(&mut Errands)) {
        change(self.state.lock().get_or_insert_default());
        self.wake.notify_one();
    }
}

#[cfg(test)]
mod tests {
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
    fn full_mailboxes_ask_for_a_listing() {
        let files = FileMail::new(Duration::ZERO);
        assert_eq!((0..FILES_MAX + 9).filter(|n| files.finished(n.to_string())).count(), FILES_MAX);
        let folders = FolderMail::default();
        (0..=FOLDERS_MAX).for_each(|n| folders.list(format!("{n}/")));
        assert!(folders.wait(Instant::now()).start_over);
    }
}
