//! What a running pipe's threads share with each other and with the rest of the server.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use moulin_engine::Engine;
use moulin_storage::Object;
use moulin_storage::pipe_queue::Lane;
use moulin_types::Error;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::Pipes;
use super::mailbox::FileMail;
use super::spec::Pipe;
use crate::feed::Post;
use crate::notification::Outbox;

/// Shorter trouble is not worth waking anybody for.
const ALERT_DELAY: Duration = Duration::from_secs(3);
/// One unreadable object stalls a pipe anew after each file that loads.
const ALERT_REPEAT_DELAY: Duration = Duration::from_secs(15 * 60);

pub(super) struct Activity {
    /// As it was when it started. Only whether it is paused can have changed since.
    pub pipe: Pipe,
    /// As the supervisor last saw it.
    pub object: Mutex<Object>,
    pub engine: Arc<Engine>,
    pub outbox: Arc<Outbox>,
    pub files: FileMail,
    /// What listings have found beyond the live lane's share.
    pub backlog: FileMail,
    pub is_backfilling: AtomicBool,
    pub assistants: AtomicUsize,
    pub post: Post,
    pub health: Mutex<Health>,
}

/// The parts of a pipe that can stall by themselves.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Loading(Lane),
    /// Queueing what a cloud queue has announced.
    Queueing,
}

#[derive(Clone)]
pub(super) struct Fault {
    pub at: Timestamp,
    pub error: Error,
}

/// What a pipe's threads have met since it started.
#[derive(Clone, Default)]
pub(super) struct Health {
    stalls: [Option<Fault>; 3],
    /// The pipe did not compile when it last had something to load.
    pub halt: Option<Error>,
    /// A file that is being retried while the others load, with its key.
    pub file_fault: Option<(String, Fault)>,
    /// When the present trouble began, and whether it has been notified.
    trouble: Option<(Instant, bool)>,
    last_alert: Option<(Instant, Error)>,
}

impl Fault {
    pub(super) fn now(error: Error) -> Self {
        Self { at: Timestamp::now(), error }
    }
}

impl Activity {
    pub(super) fn new(pipes: &Pipes, pipe: Pipe, object: Object) -> Self {
        Self {
            pipe,
            object: Mutex::new(object),
            engine: Arc::clone(&pipes.engine),
            outbox: Arc::clone(&pipes.outbox),
            files: FileMail::new(Duration::from_millis(pipes.engine.settings().quiet_period_ms)),
            backlog: FileMail::new(Duration::ZERO),
            is_backfilling: AtomicBool::new(false),
            assistants: AtomicUsize::new(0),
            post: Post::new(pipes.workers.stop.child_token()),
            health: Mutex::default(),
        }
    }

    pub(super) fn stop(&self) -> &CancellationToken {
        &self.post.stop
    }

    pub(super) fn poke(&self) {
        self.files.poke();
        self.backlog.poke();
    }

    /// Whether either lane has word of the file that is not in the queue.
    pub(super) fn holds(&self, key: &str) -> bool {
        self.files.holds(key) || self.backlog.holds(key)
    }

    pub(super) fn end(&self) {
        self.post.close();
        self.poke();
    }

    pub(super) fn is_stalled(&self) -> bool {
        self.health.lock().trouble.is_some()
    }

    /// Records whether a part's last try worked.
    pub(super) fn set_stall(&self, part: Part, error: Option<Error>) {
        let index = match part {
            Part::Loading(lane) => lane as usize,
            Part::Queueing => 2,
        };
        self.health.lock().stalls[index] = error.map(Fault::now);
        self.review();
    }

    /// Why new data is not getting in. A folder that cannot be watched is still listed, so that is no stall.
    pub(super) fn stall(&self) -> Option<Fault> {
        let own = self.health.lock().stalls.iter().flatten().next().cloned();
        own.or_else(|| {
            let feed = self.post.health.lock().clone();
            let is_remote = self.pipe.files().is_ok_and(|input| input.source.is_remote);
            feed.queue_fault.or(feed.scout_fault.filter(|_| is_remote)).map(Fault::now)
        })
    }

    /// Tells the error integration of trouble that has lasted, once. Everything that fails tries again
    /// within seconds and then calls this, so it needs no timer.
    pub(super) fn review(&self) {
        let stall = self.stall();
        let mut health = self.health.lock();
        let Some(error) = health.halt.clone().or(stall.map(|stall| stall.error)) else {
            health.trouble = None;
            return;
        };
        let is_repeat = health
            .last_alert
            .as_ref()
            .is_some_and(|(at, told)| *told == error && at.elapsed() < ALERT_REPEAT_DELAY);
        let (since, notified) = health.trouble.get_or_insert_with(|| (Instant::now(), false));
        if since.elapsed() >= ALERT_DELAY
            && !is_repeat
            && !self.stop().is_cancelled()
            && !std::mem::replace(notified, true)
        {
            health.last_alert = Some((Instant::now(), error.clone()));
            drop(health);
            self.notify_stall(&error);
        }
    }
}
