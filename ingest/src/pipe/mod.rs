//! Pipes: COPY statements that run by themselves whenever files arrive.
//!
//! Files come to a pipe from events, from listings, from REFRESH and from REST calls. Any of these may
//! repeat itself, and events may be lost, because neither decides what loads: the ledger does, in the commit
//! that also takes the file off the queue. Each pipe has its own threads, and they share nothing with
//! another pipe's that they could hold for long.

mod ddl;
mod mailbox;
mod rest;
mod runner;
mod scout;
mod source;
mod spec;
mod status;
mod triage;
mod watch;

use std::collections::HashMap;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use jiff::Timestamp;
use moulin_engine::{Engine, Outcome, StatementContext};
use moulin_sql::{Definition, ObjectType, ShowSubject, Statement};
use moulin_storage::pipe_queue::Notice;
use moulin_storage::{ObjectId, ObjectKind};
use moulin_types::{Error, Result};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use rest::{HistoryScan, InsertReport, InsertedFiles};

use crate::load::Loader;
use crate::stage::Stages;
use mailbox::{FileMail, FolderMail};
use runner::Runner;
use scout::Scout;
use spec::Pipe;
use status::Health;
use watch::Watcher;

/// Compiling a transform recurses as deep as its expressions go.
const STACK_BYTES: usize = 64 << 20;
const SUPERVISOR_RETRY_DELAY: Duration = Duration::from_secs(1);

pub struct Pipes {
    engine: Arc<Engine>,
    stages: Arc<Stages>,
    loader: Arc<Loader>,
    watcher: Watcher,
    active: Mutex<HashMap<ObjectId, Arc<Activity>>>,
    stop: CancellationToken,
    workers: TaskTracker,
}

/// What a pipe's threads share with each other and with the rest of the server.
struct Activity {
    pipe: Pipe,
    files: FileMail,
    folders: FolderMail,
    health: Mutex<Health>,
    stop: CancellationToken,
}

impl Activity {
    fn poke(&self) {
        self.files.poke();
        self.folders.poke();
    }

    fn end(&self) {
        self.stop.cancel();
        self.poke();
    }
}

impl Pipes {
    /// Starts every pipe, and keeps them in step with the catalog. It needs a tokio runtime.
    pub fn start(engine: Arc<Engine>, stages: Arc<Stages>, loader: Arc<Loader>) -> Arc<Self> {
        let pipes = Arc::new(Self {
            engine,
            stages,
            loader,
            watcher: Watcher::default(),
            active: Mutex::default(),
            stop: CancellationToken::new(),
            workers: TaskTracker::new(),
        });
        pipes.workers.spawn(Arc::clone(&pipes).supervise());
        pipes
    }

    /// Abandons the loads under way, whose files the next start finds again, and waits for every thread.
    pub async fn shutdown(&self) {
        self.stop.cancel();
        self.active.lock().drain().for_each(|(_, activity)| activity.end());
        self.workers.close();
        self.workers.wait().await;
    }

    /// Runs the statement if it is about pipes.
    pub async fn execute(
        self: &Arc<Self>,
        context: &StatementContext,
        statement: &Statement,
    ) -> Option<Result<Outcome>> {
        let pipes = Arc::clone(self);
        Some(match statement.clone() {
            Statement::Create(create) if matches!(create.definition, Definition::Pipe(_)) => {
                context.blocking(move |context| pipes.create(context, &create)).await
            }
            Statement::Drop(drop) if drop.kind == ObjectType::Pipe => {
                context.drop_object(ObjectKind::Pipe, &drop).await
            }
            Statement::AlterPipe { name, if_exists, action } => {
                context.blocking(move |context| pipes.alter(context, name, if_exists, action)).await
            }
            Statement::Show(show) if show.subject == ShowSubject::Objects(ObjectType::Pipe) => {
                context.blocking(move |context| pipes.show(context, &show)).await
            }
            Statement::Describe { kind: ObjectType::Pipe, name } => {
                context.blocking(move |context| pipes.describe(context, &name)).await
            }
            _ => return None,
        })
    }

    async fn supervise(self: Arc<Self>) {
        let mut changes = self.engine.store().schema_changes();
        loop {
            changes.mark_unchanged();
            let pipes = Arc::clone(&self);
            let followed = blocking(move || pipes.follow_catalog().and(pipes.clear_away_dropped())).await;
            if let Err(error) = &followed {
                tracing::warn!(%error, "could not bring the pipes in step with the catalog");
            }
            tokio::select! {
                () = self.stop.cancelled() => return,
                Ok(()) = changes.changed() => {}
                () = tokio::time::sleep(SUPERVISOR_RETRY_DELAY), if followed.is_err() => {}
            }
        }
    }

    /// Starts new pipes, ends dropped ones, and has the others look at their objects again.
    fn follow_catalog(self: &Arc<Self>) -> Result<()> {
        let mut active = self.active.lock();
        if self.stop.is_cancelled() {
            return Ok(());
        }
        let mut live: HashMap<_, _> = self.engine.store().read(|reader| {
            let objects = reader.list_all(ObjectKind::Pipe)?.into_iter();
            objects.map(|object| Ok((object.id, Pipe::of(reader, object)?))).collect()
        })?;
        active.extract_if(|id, _| live.remove(id).is_none()).for_each(|(_, activity)| activity.end());
        active.values().for_each(|activity| activity.poke());
        for (id, pipe) in live {
            active.insert(id, self.activate(pipe)?);
        }
        Ok(())
    }

    /// Dropping a schema or database drops pipes and stages without a statement of theirs.
    fn clear_away_dropped(&self) -> Result<()> {
        self.stages.sweep();
        let store = self.engine.store();
        let dropped = store.read(|reader| reader.dropped_pipes())?;
        dropped.into_iter().try_for_each(|pipe| store.commit(move |tx| tx.forget_pipe(pipe)).wait())
    }

    fn activate(self: &Arc<Self>, pipe: Pipe) -> Result<Arc<Activity>> {
        let activity = Arc::new(Activity {
            pipe,
            files: FileMail::new(Duration::from_millis(self.engine.settings().quiet_period_ms)),
            folders: FolderMail::default(),
            health: Mutex::default(),
            stop: self.stop.child_token(),
        });
        let spawn = |name: &str, work: fn(&Self, &Arc<Activity>)| {
            let (pipes, shared, working) = (Arc::clone(self), Arc::clone(&activity), self.workers.token());
            let thread = thread::Builder::new().name(name.to_owned()).stack_size(STACK_BYTES);
            let spawned = thread.spawn(move || {
                work(&pipes, &shared);
                drop((pipes, shared, working));
            });
            spawned.map_err(|error| Error::io("start a pipe's thread", error)).inspect_err(|_| activity.end())
        };
        spawn("pipe-runner", |pipes, activity| Runner::run(pipes, activity))?;
        if activity.pipe.spec.auto_ingest {
            spawn("pipe-scout", |pipes, activity| Scout::run(pipes, activity))?;
        }
        Ok(activity)
    }

    /// Puts the notices on disk, and wakes the runner of whichever pipe now has this one's name.
    fn enqueue(&self, pipe: &Pipe, notices: Vec<Notice>) -> Result<()> {
        if notices.is_empty() {
            return Ok(());
        }
        self.store_notices(pipe, notices)?;
        let active = self.active.lock();
        active
            .values()
            .filter(|activity| activity.pipe.key == pipe.key)
            .for_each(|activity| activity.files.poke());
        Ok(())
    }

    fn store_notices(&self, pipe: &Pipe, notices: Vec<Notice>) -> Result<()> {
        let (key, name) = (pipe.key, pipe.name.clone());
        let commit = self.engine.store().commit(move |tx| {
            if !tx.remembers_pipe(key)? {
                return Err(Error::not_found("Pipe", name));
            }
            notices.iter().try_for_each(|notice| tx.enqueue(key, notice))
        });
        commit.wait()
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::internal)?
}

/// The delay after so many failures in a row.
fn backoff(failures: u32, longest: Duration) -> Duration {
    Duration::from_millis(2 << failures.min(20)).min(longest)
}

/// A time as the status and the REST reports spell it.
fn iso(time: Timestamp) -> String {
    format!("{time:.3}")
}
