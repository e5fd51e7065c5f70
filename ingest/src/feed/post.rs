//! A scout's errands, and its word on how they went.
//!
//! Nothing here is durable, and nothing needs to be: a listing finds again whatever an event would have
//! shown. That is also the way out when there are too many errands.

use std::collections::BTreeSet;
use std::time::Instant;

use jiff::Timestamp;
use moulin_types::Error;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

const FOLDERS_MAX: usize = 1_000;
const KEYS_MAX: usize = 50_000;

pub(crate) struct Post {
    errands: Mutex<Option<Errands>>,
    wake: Notify,
    pub stop: CancellationToken,
    pub health: Mutex<FeedHealth>,
}

#[derive(Default)]
pub(super) struct Errands {
    /// Key prefixes of folders whose files may have come or gone without an event.
    pub folders: BTreeSet<String>,
    pub keys: BTreeSet<String>,
    /// Events may have been lost, or the watch itself: watch and list everything again.
    pub start_over: bool,
}

#[derive(Clone, Default)]
pub(crate) struct FeedHealth {
    /// Why the location could not be watched or listed the last time.
    pub scout_fault: Option<Error>,
    /// Why its queue cannot be read.
    pub queue_fault: Option<Error>,
    pub listed_at: Option<Timestamp>,
}

impl Post {
    pub fn new(stop: CancellationToken) -> Self {
        Self { errands: Mutex::default(), wake: Notify::new(), stop, health: Mutex::default() }
    }

    pub fn close(&self) {
        self.stop.cancel();
        self.poke();
    }

    pub fn poke(&self) {
        self.add(|_| {});
    }

    pub(super) fn list(&self, key_prefix: String) {
        self.add(|errands| errands.start_over |= !insert(&mut errands.folders, key_prefix, FOLDERS_MAX));
    }

    pub(super) fn check(&self, key: String) {
        self.add(|errands| errands.start_over |= !insert(&mut errands.keys, key, KEYS_MAX));
    }

    pub fn start_over(&self) {
        self.add(|errands| errands.start_over = true);
    }

    pub(super) async fn wait(&self, deadline: Instant) -> Errands {
        while self.errands.lock().is_none() && Instant::now() < deadline {
            drop(tokio::time::timeout_at(deadline.into(), self.wake.notified()).await);
        }
        self.errands.lock().take().unwrap_or_default()
    }

    fn add(&self, change: impl FnOnce(&mut Errands)) {
        change(self.errands.lock().get_or_insert_default());
        self.wake.notify_one();
    }
}

/// False if the set is full.
fn insert(set: &mut BTreeSet<String>, item: String, most: usize) -> bool {
    let has_room = set.len() < most;
    if has_room {
        set.insert(item);
    }
    has_room
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn too_many_errands_become_one_listing() {
        let post = Post::new(CancellationToken::new());
        (0..FOLDERS_MAX).for_each(|n| post.list(format!("{n}/")));
        assert!(!post.wait(Instant::now()).await.start_over);
        (0..=FOLDERS_MAX).for_each(|n| post.list(format!("{n}/")));
        assert!(post.wait(Instant::now()).await.start_over);
    }
}
