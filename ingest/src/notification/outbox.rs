//! Delivers error notifications, at least once, from the catalog's outbox.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use moulin_storage::ledger::PipeKey;
use moulin_storage::pipe_queue::Letter;
use moulin_storage::{ObjectId, ObjectKind, Store, Transaction};
use moulin_types::{Error, Result};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::destination;
use crate::workers::{Workers, backoff};

/// An integration is sent this many letters at once.
const LETTERS_MAX: u32 = 8;
const SEND_TIMEOUT: Duration = Duration::from_secs(15);
const RETRY_DELAY_MAX: Duration = Duration::from_secs(60);
/// Keeps a backlog of letters from hammering a service that is down.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

pub(crate) struct Outbox {
    store: Arc<Store>,
    workers: Workers,
    posted: Notify,
}

impl Outbox {
    pub(crate) fn start(store: Arc<Store>, workers: Workers) -> Arc<Self> {
        let outbox = Arc::new(Self { store, workers, posted: Notify::new() });
        outbox.workers.task(Arc::clone(&outbox).run());
        outbox
    }

    /// The letter is sent if the transaction commits.
    pub(crate) fn post(
        &self,
        tx: &Transaction,
        pipe: PipeKey,
        integration: &str,
        letter: &Letter,
    ) -> Result<()> {
        tx.post_letter(pipe, integration, letter)?;
        self.posted.notify_one();
        Ok(())
    }

    /// For when the catalog cannot be written, which is what the letter tells of. It is lost at shutdown.
    pub(crate) fn send_unrecorded(self: &Arc<Self>, integration: String, letter: Letter) {
        let outbox = Arc::clone(self);
        self.workers.task(async move {
            let mut attempts = 0;
            while outbox.send(&integration, &letter).await.is_err() {
                sleep(retry_delay(attempts)).await;
                attempts += 1;
            }
        });
    }

    async fn run(self: Arc<Self>) {
        let mut failures = 0;
        loop {
            let delay = match self.round().await {
                Ok(delay) => {
                    failures = 0;
                    delay
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot send error notifications, and will try again");
                    failures += 1;
                    Some(retry_delay(failures))
                }
            };
            tokio::select! {
                () = sleep(delay.unwrap_or_default()), if delay.is_some() => {}
                // The letter's own commit may still be under way, and this one ends after it.
                () = self.posted.notified() => drop(self.store.commit(|_| Ok(())).await),
            }
        }
    }

    /// Sends some of what is due, and says how long to wait for the next round.
    async fn round(&self) -> Result<Option<Duration>> {
        let (store, now) = (Arc::clone(&self.store), Timestamp::now());
        let turns = self.workers.blocking(move || store.read(|reader| reader.outbox_turns())).await?;
        let due = turns.iter().filter(|(_, due)| *due <= now);
        join_all(due.map(|(integration, _)| self.send_due(integration, now)))
            .await
            .into_iter()
            .collect::<Result<()>>()?;
        Ok(turns.iter().map(|(_, due)| Duration::try_from(due.duration_since(now)).unwrap_or_default()).min())
    }

    async fn send_due(&self, integration: &str, now: Timestamp) -> Result<()> {
        let (store, name) = (Arc::clone(&self.store), integration.to_owned());
        let letters = self
            .workers
            .blocking(move || store.read(|reader| reader.due_letters(&name, now, LETTERS_MAX)))
            .await?;
        let outcomes = join_all(letters.iter().map(|letter| self.send(integration, letter))).await;
        let all_failed = outcomes.iter().all(Result::is_err);
        let commit = self.store.commit(move |tx| {
            letters.iter().zip(outcomes).try_for_each(|(letter, outcome)| match outcome {
                Ok(()) => tx.remove_letter(&letter.id),
                Err(error) => {
                    tx.defer_letter(&letter.id, tx.now() + retry_delay(letter.attempts), error.message())
                }
            })
        });
        commit.await?;
        if all_failed {
            sleep(PAUSE_AFTER_FAILURE).await;
        }
        Ok(())
    }

    /// A letter waits for a disabled integration, and is given up once its integration is dropped.
    async fn send(&self, integration: &str, letter: &Letter) -> Result<()> {
        let (store, name) = (Arc::clone(&self.store), integration.to_owned());
        let found = self.workers.blocking(move || {
            store.read(|reader| {
                let object = reader.lookup(ObjectKind::Integration, ObjectId::ACCOUNT, &name)?;
                object.map(|_| destination(reader, &name)).transpose()
            })
        });
        let Some(destination) = found.await? else {
            tracing::warn!(integration, "discarding an error notification, because its integration is gone");
            return Ok(());
        };
        let sent = timeout(SEND_TIMEOUT, destination.send(&letter.id, &letter.body)).await;
        sent.unwrap_or_else(|_| Err(Error::io("send the notification", "no answer"))).inspect_err(|error| {
            if letter.attempts == 0 {
                tracing::warn!(integration, %error, "an error notification was not accepted, and will be sent again");
            }
        })
    }
}

/// From half a second up.
fn retry_delay(attempts: u32) -> Duration {
    backoff(attempts.saturating_add(8), RETRY_DELAY_MAX)
}
