//! A warehouse's statements, in the order of their arrival. One may start when few enough are ahead of it.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use moulin_types::Error;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

/// How a warehouse ends a statement, and the error that the statement then gives.
#[derive(Clone)]
pub(super) struct Stopper {
    pub cancel: CancellationToken,
    pub cause: Arc<OnceLock<Error>>,
}

struct Entry {
    number: u64,
    stopper: Stopper,
    started: Option<Instant>,
}

#[derive(Default)]
struct Line {
    limit: usize,
    next_number: u64,
    entries: Vec<Entry>,
}

#[derive(Default)]
pub(super) struct Queue(watch::Sender<Line>);

/// A statement's place, until it is dropped.
pub(super) struct Ticket {
    queue: Arc<Queue>,
    number: u64,
}

impl Queue {
    pub fn set_limit(&self, limit: usize) {
        self.0.send_if_modified(|line| std::mem::replace(&mut line.limit, limit) != limit);
    }

    pub fn join(self: &Arc<Self>, stopper: Stopper) -> Ticket {
        let mut number = 0;
        self.change_quietly(|line| {
            number = line.next_number;
            line.next_number += 1;
            line.entries.push(Entry { number, stopper, started: None });
        });
        Ticket { queue: Arc::clone(self), number }
    }

    /// For what lets nobody start.
    fn change_quietly(&self, change: impl FnOnce(&mut Line)) {
        self.0.send_if_modified(|line| {
            change(line);
            false
        });
    }

    /// The statements that run, and those that wait.
    pub fn counts(&self) -> (u64, u64) {
        let line = self.0.borrow();
        let running = line.entries.iter().filter(|entry| entry.started.is_some()).count();
        (running as u64, (line.entries.len() - running) as u64)
    }

    /// `cause` gets the time for which a statement has run, if it has started, and gives the error to end it with.
    pub fn stop(&self, cause: impl Fn(Option<Duration>) -> Option<Error>) {
        for Entry { stopper, started, .. } in &self.0.borrow().entries {
            if let Some(cause) = cause(started.map(|started| started.elapsed())) {
                stopper.cause.get_or_init(|| cause);
                stopper.cancel.cancel();
            }
        }
    }
}

impl Ticket {
    fn is_admitted(&self, line: &Line) -> bool {
        line.entries.partition_point(|entry| entry.number < self.number) < line.limit
    }

    pub fn is_up(&self) -> bool {
        self.is_admitted(&self.queue.0.borrow())
    }

    pub async fn wait(&self) {
        // It fails only without a sender, which this ticket keeps.
        _ = self.queue.0.subscribe().wait_for(|line| self.is_admitted(line)).await;
    }

    pub fn start(&self) {
        self.queue.change_quietly(|line| {
            let own = line.entries.iter_mut().find(|entry| entry.number == self.number);
            own.into_iter().for_each(|entry| entry.started = Some(Instant::now()));
        });
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.queue.0.send_modify(|line| line.entries.retain(|entry| entry.number != self.number));
    }
}
