//! Reads the cloud queues, each once however many followers share it, and routes their events.
//!
//! A message is deleted only after every follower that it concerns has accepted it. While one cannot, as
//! on a full disk, the messages in hand are offered again, and soon no more are received.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use jiff::Timestamp;
use moulin_types::{Error, Result, excerpt};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::sleep;
use uuid::Uuid;

use super::{Change, Follower};
use crate::notification::{Message, ObjectEvent, Queue, QueueSpec, read_events};
use crate::stage::Location;
use crate::workers::{Workers, backoff};

/// Receives under way at once, while they keep coming back full.
const RECEIVES_MAX: usize = 16;
/// Batches that are being routed or deleted at once.
const BATCHES_MAX: usize = 64;
const RETRY_DELAY_MAX: Duration = Duration::from_secs(5);
/// A queue without long polls is asked this often while it is busy, and ever less often while it is idle.
const POLL_DELAY_MIN: Duration = Duration::from_millis(25);
const POLL_DELAY_MAX: Duration = Duration::from_secs(1);
const BACKLOG_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct Listeners {
    workers: Workers,
    by_queue: Mutex<HashMap<String, Arc<Listener>>>,
    holds: watch::Sender<usize>,
}

struct Listener {
    /// That of the latest subscriber, so that new credentials take over, and another's if that fails.
    spec: watch::Sender<QueueSpec>,
    targets: Mutex<HashMap<Uuid, Arc<Target>>>,
    health: Mutex<QueueHealth>,
}

struct Target {
    queue: QueueSpec,
    bucket: String,
    /// What the names of the stage's objects have in front of their keys.
    root: String,
    prefix: String,
    follower: Arc<dyn Follower>,
}

/// What a queue has given since the server started.
#[derive(Clone, Default)]
pub(crate) struct QueueHealth {
    pub pulled_at: Option<Timestamp>,
    pub received_at: Option<Timestamp>,
    pub backlog: Option<u64>,
    /// Messages that are no storage events.
    pub junk: u64,
    /// Events about files that nobody follows.
    pub unmatched: u64,
    /// Why the last messages that were dealt with are still in the queue.
    pub delete_fault: Option<Error>,
}

/// While one exists, no message is routed: its follower may be about to subscribe.
pub(crate) struct Hold(watch::Sender<usize>);

/// Events flow until this is dropped.
pub(super) struct Route {
    listener: Arc<Listener>,
    id: Uuid,
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.send_modify(|holds| *holds -= 1);
    }
}

impl Drop for Route {
    fn drop(&mut self) {
        self.listener.targets.lock().remove(&self.id);
        let spec = self.listener.spec.borrow().clone();
        if self.listener.targets().iter().all(|target| target.queue != spec) {
            self.listener.move_on_from(&spec);
        }
    }
}

impl Listeners {
    pub(super) fn new(workers: Workers) -> Arc<Self> {
        Arc::new(Self { workers, by_queue: Mutex::default(), holds: watch::Sender::new(0) })
    }

    pub(super) fn hold(&self) -> Hold {
        self.holds.send_modify(|holds| *holds += 1);
        Hold(self.holds.clone())
    }

    pub(super) fn health(&self, queue: &QueueSpec) -> Option<QueueHealth> {
        self.by_queue.lock().get(&queue.address()).map(|listener| listener.health.lock().clone())
    }

    pub(super) fn route(
        self: &Arc<Self>,
        queue: &QueueSpec,
        location: &Location,
        follower: Arc<dyn Follower>,
    ) -> Route {
        let mut by_queue = self.by_queue.lock();
        let listener = by_queue.entry(queue.address()).or_insert_with(|| {
            let spec = watch::Sender::new(queue.clone());
            let listener = Arc::new(Listener { spec, targets: Mutex::default(), health: Mutex::default() });
            self.workers.task(Arc::clone(self).listen(Arc::clone(&listener)));
            listener
        });
        if *listener.spec.borrow() != *queue {
            listener.spec.send_replace(queue.clone());
        }
        let bucket = location.stage.bucket();
        let target = Target {
            queue: queue.clone(),
            bucket: bucket.map(|url| url.bucket.clone()).unwrap_or_default(),
            root: bucket.map(|url| url.path.clone()).unwrap_or_default(),
            prefix: location.prefix.clone(),
            follower,
        };
        let id = Uuid::new_v4();
        listener.targets.lock().insert(id, Arc::new(target));
        Route { listener: Arc::clone(listener), id }
    }

    async fn settled(&self) {
        drop(self.holds.subscribe().wait_for(|holds| *holds == 0).await);
    }

    /// Ends once the queue has no follower.
    async fn listen(self: Arc<Self>, listener: Arc<Listener>) {
        let mut specs = listener.spec.subscribe();
        let mut failures = 0;
        loop {
            let spec = specs.borrow_and_update().clone();
            let pumped = tokio::select! {
                pumped = self.pump(&listener, &spec, &mut failures) => pumped,
                _ = specs.changed() => continue,
            };
            if let Err(error) = pumped {
                if failures == 0 {
                    tracing::warn!(queue = spec.name(), %error, "cannot read the queue, and will try again");
                }
                let mut users = listener.targets();
                users.retain(|target| target.queue == spec);
                self.report(users, Some(error)).await;
                if tokio::time::timeout(backoff(failures + 5, RETRY_DELAY_MAX), specs.changed())
                    .await
                    .is_err()
                {
                    listener.move_on_from(&spec);
                }
                failures += 1;
            }
            self.settled().await;
            let mut by_queue = self.by_queue.lock();
            if listener.targets.lock().is_empty() {
                by_queue.remove(&spec.address());
                return;
            }
        }
    }

    /// Receives until that fails, or the queue has no follower.
    async fn pump(&self, listener: &Listener, spec: &QueueSpec, failures: &mut u32) -> Result<()> {
        let queue = spec.open().await?;
        let queue = queue.as_ref();
        // The first receive does not wait, so that a queue which works again says so at once.
        let mut receives = FuturesUnordered::from_iter([receive(queue, false, Duration::ZERO)]);
        let mut batches = FuturesUnordered::new();
        let (mut busy_at, mut counted_at) = (Instant::now(), None::<Instant>);
        let mut first = true;
        let outcome = loop {
            let (messages, took) = tokio::select! {
                Some(()) = batches.next() => continue,
                Some(received) = receives.next(), if batches.len() < BATCHES_MAX => match received {
                    Ok(received) => received,
                    Err(error) => break Err(error),
                },
            };
            if std::mem::take(&mut first) {
                *failures = 0;
                self.report(listener.targets(), None).await;
            }
            let full = messages.len() >= queue.batch_size();
            let mut pause = Duration::ZERO;
            listener.note_pull(messages.len(), receives.is_empty());
            if messages.is_empty() {
                pause = (busy_at.elapsed() / 100).clamp(POLL_DELAY_MIN, POLL_DELAY_MAX).saturating_sub(took);
            } else {
                busy_at = Instant::now();
                let count = full && counted_at.is_none_or(|at| at.elapsed() > BACKLOG_INTERVAL);
                counted_at = if count { Some(busy_at) } else { counted_at };
                batches.push(self.handle(listener, queue, messages, count));
            }
            if listener.targets.lock().is_empty() {
                break Ok(());
            }
            let wanted = if full { (receives.len() + 2).min(RECEIVES_MAX) } else { 1 };
            while receives.len() < wanted {
                receives.push(receive(queue, true, pause));
            }
        };
        batches.collect::<()>().await;
        outcome
    }

    async fn handle(
        &self,
        listener: &Listener,
        queue: &dyn Queue,
        messages: Vec<Message>,
        count_backlog: bool,
    ) {
        self.settled().await;
        let targets = listener.targets();
        if targets.is_empty() {
            return;
        }
        let mut changes: Vec<Vec<Change>> = targets.iter().map(|_| Vec::new()).collect();
        for message in &messages {
            let Some(events) = read_events(message) else {
                listener.note_junk(message);
                continue;
            };
            for event in &events {
                let mut matched = false;
                for (target, changes) in targets.iter().zip(&mut changes) {
                    let before = changes.len();
                    changes.extend(target.changes(event));
                    matched |= changes.len() > before;
                }
                listener.health.lock().unmatched += u64::from(!matched);
            }
        }
        let concerned = targets.into_iter().zip(changes).filter(|(_, changes)| !changes.is_empty());
        join_all(concerned.map(|(target, changes)| self.deliver(target, changes.into()))).await;

        // A message that stays comes again, which does no harm.
        let fault = queue.delete(&messages).await.err();
        let backlog = if count_backlog { queue.backlog().await.ok().flatten() } else { None };
        let mut health = listener.health.lock();
        (health.delete_fault, health.backlog) = (fault, backlog.or(health.backlog));
    }

    /// Returns once the follower has accepted the changes, or has ended.
    async fn deliver(&self, target: Arc<Target>, changes: Arc<[Change]>) {
        for failures in 5.. {
            let (follower, changes) = (Arc::clone(&target.follower), Arc::clone(&changes));
            if self.workers.blocking(move || follower.announce(&changes)).await.is_ok() {
                return;
            }
            if target.follower.post().stop.is_cancelled() {
                // Its successor, if any, starts with a listing.
                return;
            }
            sleep(backoff(failures, RETRY_DELAY_MAX)).await;
        }
    }

    async fn report(&self, targets: Vec<Arc<Target>>, fault: Option<Error>) {
        let reported = self.workers.blocking(move || {
            for target in targets {
                target.follower.post().health.lock().queue_fault = fault.clone();
                target.follower.health_changed();
            }
            Ok(())
        });
        drop(reported.await);
    }
}

/// The messages, and how long the queue took to answer.
async fn receive(queue: &dyn Queue, wait: bool, pause: Duration) -> Result<(Vec<Message>, Duration)> {
    if !pause.is_zero() {
        sleep(pause).await;
    }
    let started = Instant::now();
    Ok((queue.receive(wait).await?, started.elapsed()))
}

impl Listener {
    fn targets(&self) -> Vec<Arc<Target>> {
        self.targets.lock().values().cloned().collect()
    }

    /// Turns to the next of the followers' credentials, so that one's bad ones do not stop the others.
    fn move_on_from(&self, spec: &QueueSpec) {
        let (targets, mut distinct) = (self.targets(), Vec::new());
        for target in &targets {
            if !distinct.contains(&&target.queue) {
                distinct.push(&target.queue);
            }
        }
        let after = distinct.iter().position(|other| *other == spec).map_or(0, |place| place + 1);
        if let Some(&next) = distinct.get(after).or(distinct.first()).filter(|&&next| next != spec) {
            self.spec.send_replace(next.clone());
        }
    }

    fn note_pull(&self, messages: usize, alone: bool) {
        let (mut health, now) = (self.health.lock(), Some(Timestamp::now()));
        health.pulled_at = now;
        if messages > 0 {
            health.received_at = now;
        } else if alone {
            health.backlog = Some(0);
        }
    }

    fn note_junk(&self, message: &Message) {
        let mut health = self.health.lock();
        health.junk += 1;
        // The body is somebody else's, and may hold a secret.
        if health.junk.is_power_of_two() {
            let (queue, id) = (self.spec.borrow().name(), excerpt(message.id.as_bytes()));
            tracing::warn!(queue, %id, count = health.junk, "deleting a message that is no storage event");
        }
    }
}

impl Target {
    fn changes(&self, event: &ObjectEvent) -> impl Iterator<Item = Change> {
        let names = event.names.iter().filter(|_| event.bucket == self.bucket);
        let keys = names
            .filter_map(|name| name.strip_prefix(&self.root))
            .filter(|key| key.starts_with(&self.prefix));
        keys.map(|key| Change { key: key.to_owned(), finished: event.finished })
    }
}
