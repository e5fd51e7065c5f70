//! Carries out open runs: a worker for each open task of each.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use moulin_storage::ObjectId;
use moulin_storage::tasks::{GraphRun, RunState};
use moulin_types::Result;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::Scheduler;
use crate::graph::Graph;

/// One attempt at a graph, as this server runs it.
pub(crate) struct Attempt {
    pub run: GraphRun,
    pub graph: Graph,
    /// The graph's timeout counts from here, so time that the server was down is not held against it.
    pub began: Timestamp,
}

/// The means to cancel an attempt.
pub(crate) struct Driver {
    /// Reaches every task but the finalizer.
    graph: CancellationToken,
    tasks: Mutex<HashMap<ObjectId, CancellationToken>>,
}

impl Driver {
    fn token(&self, task: ObjectId, parent: &CancellationToken) -> CancellationToken {
        self.tasks.lock().entry(task).or_insert_with(|| parent.child_token()).clone()
    }
}

impl Scheduler {
    /// Drives those of the root's open runs, or of all, that nobody drives yet.
    pub(crate) async fn take_up(self: &Arc<Self>, root: Option<ObjectId>) {
        let find = || {
            let store = self.engine.store().clone();
            self.blocking(move || store.runs_to_take(root))
        };
        for run in self.persist("find the open runs of tasks", find).await.unwrap_or_default() {
            self.driver(run);
        }
    }

    /// The run's driver, which is started if there is none.
    pub(crate) fn driver(self: &Arc<Self>, run: u64) -> Arc<Driver> {
        match self.drivers.lock().entry(run) {
            Entry::Occupied(driver) => driver.get().clone(),
            Entry::Vacant(place) => {
                let driver = Arc::new(Driver { graph: self.stopped.child_token(), tasks: Mutex::default() });
                let (scheduler, own) = (self.clone(), driver.clone());
                let work = async move {
                    scheduler.drive(run, &own).await;
                    scheduler.drivers.lock().remove(&run);
                };
                self.tracker.spawn_on(work, &self.runtime);
                place.insert(driver).clone()
            }
        }
    }

    /// The same as [`cancel`](Self::cancel), on every node.
    pub(crate) fn cancel_everywhere(self: &Arc<Self>, task: ObjectId) -> Result<u64> {
        let cancelled = self.cancel(task)?;
        self.engine.store().cancel_elsewhere(task).map(|()| cancelled)
    }

    /// Cancels the open runs of a task. For a root, that is all of its graph but the finalizer. Blocks.
    pub(crate) fn cancel(self: &Arc<Self>, task: ObjectId) -> Result<u64> {
        let reader = self.engine.store().begin_read()?;
        let own = reader.open_graph_runs(Some(task))?;
        own.iter().for_each(|run| self.driver(*run).graph.cancel());
        let mut cancelled = own.len() as u64;
        for run in reader.open_graph_runs(None)?.into_iter().filter(|run| !own.contains(run)) {
            if reader.task_run(run, task)?.map(|run| run.state).is_some_and(RunState::is_open) {
                self.driver(run).token(task, &self.stopped).cancel();
                cancelled += 1;
            }
        }
        Ok(cancelled)
    }

    /// `None` if the run is another node's.
    async fn take(&self, run: u64, root: ObjectId) -> Option<()> {
        let store = self.engine.store();
        let take = || {
            let store = store.clone();
            self.blocking(move || store.take_run(run, root))
        };
        (!store.is_clustered() || self.persist("take the run of a task", take).await?).then_some(())
    }

    async fn drive(self: &Arc<Self>, id: u64, driver: &Driver) -> Option<()> {
        let load = || {
            self.read(move |reader| {
                let run = reader.graph_run(id)?;
                run.map(|run| Ok((reader.graph_version::<Graph>(run.root, run.version)?, run))).transpose()
            })
        };
        let (graph, run) = self.persist("read the graph of a task", load).await??;
        let (root, began) = (run.root, self.clock.now().max(run.scheduled_at));
        self.take(id, root).await?;
        let attempt = Arc::new(Attempt { run, graph, began });
        let (mut workers, mut started) = (JoinSet::new(), HashSet::new());
        loop {
            let look = || {
                self.read(move |reader| {
                    Ok((reader.open_tasks(id, u32::MAX)?, reader.open_graph_runs(Some(root))?))
                })
            };
            let (tasks, runs) = self.persist("find the open runs of tasks", look).await.unwrap_or_default();
            if !self.stopping.is_cancelled() {
                // A retry, or a run that was queued.
                runs.into_iter().for_each(|run| drop(self.driver(run)));
                for task in tasks.into_iter().filter(|task| started.insert(*task)) {
                    let parent =
                        if attempt.graph.finalizer == Some(task) { &self.stopped } else { &driver.graph };
                    workers.spawn(self.clone().work(attempt.clone(), task, driver.token(task, parent)));
                }
            }
            drop(workers.join_next().await?);
            while workers.try_join_next().is_some() {}
            self.note_progress(root);
        }
    }
}
