//! Delivers notifications, at least once, from the catalog's outbox.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use moulin_engine::{Engine, Notifier};
use moulin_storage::ledger::PipeKey;
use moulin_storage::outbox::{Delivery, Letter};
use moulin_storage::{ObjectId, ObjectKind, Reader, Store, Transaction};
use moulin_types::{Error, Result};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::{Destination, check_for_events, destination};
use crate::integration;
use crate::workers::{Workers, backoff};

/// An integration is sent this many letters at once.
const LETTERS_MAX: u32 = 8;
const SEND_TIMEOUT: Duration = Duration::from_secs(15);
const RETRY_DELAY_MAX: Duration = Duration::from_secs(60);
/// Keeps a backlog of letters from hammering a service that is down.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

pub(crate) struct Outbox {
    store: Arc<Store>,
    engine: Arc<Engine>,
    workers: Workers,
    posted: Notify,
}

impl Notifier for Outbox {
    fn check(&self, reader: &Reader, role: &str, integration: &str) -> Result<()> {
        check_for_events(&self.engine.background_context("", "", role), reader, integration)
    }

    fn post(&self, tx: &Transaction, role: &str, letter: &Letter) -> Result<()> {
        self.post_event(tx, role, None, letter)
    }
}

impl Outbox {
    pub(crate) fn start(engine: &Arc<Engine>, workers: Workers) -> Arc<Self> {
        let (store, engine) = (engine.store().clone(), engine.clone());
        let outbox = Arc::new(Self { store, engine, workers, posted: Notify::new() });
        outbox.workers.task(Arc::clone(&outbox).run());
        outbox
    }

    pub(crate) fn authorize(&self, reader: &Reader, role: &str, letter: &Letter) -> Result<()> {
        integration::authorize(
            &self.engine.background_context("", "", role),
            reader,
            &letter.heading.integration,
        )
    }

    /// For a pipe or task of this role. A letter that the role may no longer send enters the history as failed.
    pub(crate) fn post_event(
        &self,
        tx: &Transaction,
        role: &str,
        pipe: Option<PipeKey>,
        letter: &Letter,
    ) -> Result<()> {
        self.post_for(tx, pipe, letter)?;
        match self.authorize(tx, role, letter) {
            Err(error) if !error.is_transient() => {
                tx.settle_letter(letter.clone(), Delivery::Abandoned(error.to_string()), tx.now())
            }
            allowed => allowed,
        }
    }

    /// The letter is sent if the transaction commits.
    pub(super) fn post_for(&self, tx: &Transaction, pipe: Option<PipeKey>, letter: &Letter) -> Result<()> {
        tx.post_letter(pipe, letter)?;
        self.posted.notify_one();
        Ok(())
    }

    /// Another node has posted a letter, or left the sending to this one.
    pub(crate) fn wake(&self) {
        self.posted.notify_one();
    }

    /// For when the catalog cannot be written, which is what the letter tells of. It is lost at shutdown.
    pub(crate) fn send_unrecorded(self: &Arc<Self>, letter: Letter) {
        let outbox = Arc::clone(self);
        self.workers.task(async move {
            let mut attempts = 0;
            while matches!(outbox.send(&letter).await, Delivery::Deferred(_)) {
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
                    tracing::warn!(%error, "cannot send notifications, and will try again");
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
        let mut turns = self.workers.blocking(move || store.read(|reader| reader.outbox_turns())).await?;
        let share = self.store.share();
        turns.retain(|(integration, _)| share.includes(format!("letters {integration}")));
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
        let deliveries = join_all(letters.iter().map(|letter| self.send(letter))).await;
        let all_failed = deliveries.iter().all(|delivery| matches!(delivery, Delivery::Deferred(_)));
        let commit = self.store.commit(move |tx| {
            letters.into_iter().zip(deliveries).try_for_each(|(letter, delivery)| {
                let retry_at = tx.now() + retry_delay(letter.heading.failures);
                tx.settle_letter(letter, delivery, retry_at)
            })
        });
        commit.await?;
        if all_failed {
            sleep(PAUSE_AFTER_FAILURE).await;
        }
        Ok(())
    }

    /// A letter waits for a disabled integration. It is given up once its integration is dropped, and so is
    /// an e-mail that can never be sent.
    async fn send(&self, letter: &Letter) -> Delivery {
        let integration = letter.heading.integration.as_str();
        let (store, name) = (Arc::clone(&self.store), integration.to_owned());
        let found = self.workers.blocking(move || {
            store.read(|reader| {
                let object = reader.lookup(ObjectKind::Integration, ObjectId::ACCOUNT, &name)?;
                object.map(|_| destination(reader, &name)).transpose()
            })
        });
        let (error, is_final) = match found.await {
            Err(error) => (error, false),
            Ok(None) => (Error::not_found("Integration", integration), true),
            Ok(Some(destination)) => {
                match timeout(SEND_TIMEOUT, destination.send(self.engine.settings(), letter)).await {
                    Ok(Ok(())) => return Delivery::Accepted,
                    Ok(Err(error)) => {
                        let is_final = matches!(destination, Destination::Email(_)) && !error.is_transient();
                        (error, is_final)
                    }
                    Err(_) => (Error::io("send the notification", "no answer"), false),
                }
            }
        };
        if is_final {
            tracing::warn!(integration, %error, "discarding a notification");
            return Delivery::Abandoned(error.to_string());
        }
        if letter.heading.failures == 0 {
            tracing::warn!(integration, %error, "a notification was not accepted, and will be sent again");
        }
        Delivery::Deferred(error.to_string())
    }
}

/// From half a second up.
fn retry_delay(attempts: u32) -> Duration {
    backoff(attempts.saturating_add(8), RETRY_DELAY_MAX)
}
