//! Task graphs, alerts, and the times at which derived tables are refreshed.
//!
//! The catalog alone says what is due, running and done; memory holds only timers and the means to cancel.
//! `progress` changes that state, one commit for each transition. `driver` and `worker` carry out the open runs
//! that they find there, whether those have just begun or a crash left them.

mod clock;
mod ddl;
mod definition;
mod driver;
mod edit;
mod events;
mod execute;
mod flow;
mod functions;
mod graph;
mod health;
mod history;
mod news;
mod progress;
mod refreshes;
mod rights;
mod schedule;
mod show;
#[cfg(test)]
mod tests;
mod timer;
mod triggers;
mod watch;
mod worker;

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use moulin_engine::health::{Status, Survey};
use moulin_engine::{Arguments, Engine, Extension, Notifier, Outcome, StatementContext};
use moulin_sql::{Statement, TaskCommand, TaskVerb};
use moulin_storage::{Object, ObjectId, ObjectKind, Reader, Transaction};
use moulin_types::{Error, ObjectName, Result, Rows, TypedValue};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch::{Receiver, Sender};
use tokio::sync::{Notify, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use clock::{Clock, SystemClock};

use driver::Driver;
use progress::Step;

/// Each body may hold a few of the runtime's blocking threads, of which there are 512.
const BODIES_AT_ONCE_MAX: usize = 100;
const CATALOG_RETRY_DELAY: Duration = Duration::from_secs(1);

pub struct Scheduler {
    engine: Arc<Engine>,
    notifier: Arc<dyn Notifier>,
    clock: Arc<dyn Clock>,
    runtime: Handle,
    tracker: TaskTracker,
    /// Nothing new begins after this.
    stopping: CancellationToken,
    /// Running bodies are cancelled at this, and their runs left open for the next start.
    stopped: CancellationToken,
    turns: Semaphore,
    /// A schedule may have changed.
    rescheduled: Notify,
    /// By the id of their run.
    drivers: Mutex<HashMap<u64, Arc<Driver>>>,
    /// For each root that somebody waits on: changes when one of its tasks ends.
    progress: Mutex<HashMap<ObjectId, Sender<()>>>,
}

impl Scheduler {
    /// Adds the statements about tasks to the engine, starts the schedules and triggers, and takes up the runs
    /// that the last server left open. It needs a tokio runtime, and every extension that bodies may use.
    pub fn start(engine: Arc<Engine>, notifier: Arc<dyn Notifier>, clock: Arc<dyn Clock>) -> Arc<Self> {
        let stopped = CancellationToken::new();
        let scheduler = Arc::new(Self {
            engine,
            notifier,
            clock,
            runtime: Handle::current(),
            tracker: TaskTracker::new(),
            stopping: stopped.child_token(),
            stopped,
            turns: Semaphore::new(BODIES_AT_ONCE_MAX),
            rescheduled: Notify::new(),
            drivers: Mutex::default(),
            progress: Mutex::default(),
        });
        scheduler.engine.register(Arc::new(Statements(Arc::downgrade(&scheduler))));
        show::register(&scheduler.engine);
        history::register(&scheduler.engine);
        scheduler.background(scheduler.clone().follow_news(scheduler.engine.store().news()));
        scheduler.background(scheduler.clone().keep_time(scheduler.clock.now()));
        scheduler.background(scheduler.clone().follow::<triggers::Trigger>());
        scheduler.background(scheduler.clone().follow::<refreshes::Chain>());
        scheduler.background(scheduler.clone().forget_old_runs());
        scheduler
    }

    /// Lets running bodies end for up to `grace`, and then cancels them.
    pub async fn shutdown(&self, grace: Duration) {
        self.stopping.cancel();
        self.tracker.close();
        drop(tokio::time::timeout(grace, self.tracker.wait()).await);
        self.stopped.cancel();
        self.tracker.wait().await;
    }

    /// `work` is dropped at shutdown.
    fn background(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn_on(self.stopping.clone().run_until_cancelled_owned(work), &self.runtime);
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.tracker.spawn_blocking_on(work, &self.runtime).await.map_err(Error::internal)?
    }

    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Reader) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.engine.store().clone();
        self.blocking(move || store.read(read)).await
    }

    async fn commit<T: Send + 'static>(
        self: &Arc<Self>,
        change: impl FnOnce(&Step) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let scheduler = self.clone();
        self.engine.store().commit(move |tx| change(&scheduler.step(tx))).await
    }

    fn step<'a>(&'a self, tx: &'a Transaction<'a>) -> Step<'a> {
        Step { tx, now: self.clock.now(), engine: &self.engine, notifier: &*self.notifier }
    }

    /// Tries until the catalog can be used again. `None` at shutdown.
    async fn persist<T, F: Future<Output = Result<T>>>(
        &self,
        doing: &str,
        mut work: impl FnMut() -> F,
    ) -> Option<T> {
        let mut is_reported = false;
        loop {
            match work().await {
                Ok(value) => return Some(value),
                Err(error) if !is_reported => tracing::warn!(%error, "cannot {doing}, and will try again"),
                Err(_) => {}
            }
            is_reported = true;
            self.stopping.run_until_cancelled(tokio::time::sleep(CATALOG_RETRY_DELAY)).await?;
        }
    }

    fn watch_progress(&self, root: ObjectId) -> Receiver<()> {
        self.progress.lock().entry(root).or_default().subscribe()
    }

    fn note_progress(&self, root: ObjectId) {
        let mut progress = self.progress.lock();
        if progress.get(&root).is_some_and(|watchers| watchers.send(()).is_err()) {
            progress.remove(&root);
        }
    }
}

/// Weak, because the scheduler holds the engine, and a cycle would keep the data folder locked.
struct Statements(Weak<Scheduler>);

#[async_trait]
impl Extension for Statements {
    async fn execute(&self, context: &StatementContext, statement: &Statement) -> Option<Result<Outcome>> {
        let scheduler = self.0.upgrade()?;
        if let Statement::Task(TaskCommand { kind, name, verb }) = statement
            && !matches!(verb, TaskVerb::Alter { .. })
        {
            return Some(scheduler.execute(context, ddl::object_kind(*kind)?, name, verb.clone()).await);
        }
        let (kind, statement) = (ddl::subject(statement)?, statement.clone());
        Some(context.blocking(move |context| scheduler.define(context, kind, statement)).await)
    }

    fn health(&self, survey: &Survey) -> Result<Vec<Status>> {
        health::statuses(survey)
    }

    fn finish_clone(&self, tx: &Transaction, clone: &Object) -> Result<()> {
        match self.0.upgrade() {
            Some(scheduler) if clone.kind == ObjectKind::Task => scheduler.step(tx).adopt(clone),
            _ => Ok(()),
        }
    }

    fn table_function(
        &self,
        context: &StatementContext,
        name: &ObjectName,
        arguments: &Arguments,
    ) -> Result<Option<Rows>> {
        history::table_function(context, name, arguments)
    }

    fn session_function(
        &self,
        context: &StatementContext,
        name: &str,
        arguments: &Arguments,
    ) -> Result<Option<TypedValue>> {
        self.0.upgrade().map_or(Ok(None), |scheduler| functions::call(&scheduler, context, name, arguments))
    }
}
