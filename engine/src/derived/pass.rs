//! A pass brings some derived tables, and all that they pull, to one version of the catalog.
//!
//! Each reads the ordinary tables at that version, and its upstream tables at the commits that brought those there. So
//! a table that is reached by two ways is seen in one state. Locks only keep the passes of one node from undoing each
//! other's work: a pass that finds a table moved past its version starts again.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Weak};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared, join_all};
use jiff::Timestamp;
use moulin_storage::derived::{Refresh, RefreshTrigger};
use moulin_storage::{Instant, ObjectId, Pin, Privilege, Reader};
use moulin_types::{Error, ErrorCode, Result};
use parking_lot::Mutex;
use tokio::sync::{Mutex as Lock, OwnedMutexGuard};
use tokio_util::sync::CancellationToken;

use super::step::{Reached, Step};
use super::{Graph, Node};
use crate::deadline::unless_cancelled;
use crate::{Engine, StatementContext};

const ATTEMPTS_MAX: usize = 20;

/// What goes on in this node.
#[derive(Default)]
pub(crate) struct Passes {
    locks: Mutex<HashMap<ObjectId, Weak<Lock<()>>>>,
    pub(super) running: Mutex<HashMap<ObjectId, Refresh>>,
}

/// A pass that is asked for.
#[derive(Clone)]
pub(super) struct Order {
    pub engine: Arc<Engine>,
    pub roots: Arc<[ObjectId]>,
    pub trigger: RefreshTrigger,
    pub cancel: CancellationToken,
    /// The statement that asks, which needs OPERATE on every table of the pass.
    caller: Option<StatementContext>,
}

/// A pass that has ended.
pub(super) struct Pass {
    pub data: Instant,
    pub results: HashMap<ObjectId, Result<Reached>>,
    /// Keeps the versions readable.
    _pin: Pin,
}

impl Engine {
    /// Refreshes a derived table and its upstream, as far as they need it. A failure is in their history too.
    pub async fn refresh_on_schedule(
        self: &Arc<Self>,
        table: ObjectId,
        cancel: CancellationToken,
    ) -> Result<()> {
        let trigger = RefreshTrigger::Scheduled;
        let order = Order { engine: self.clone(), roots: [table].into(), trigger, cancel, caller: None };
        order.run().await?.results.remove(&table).transpose().map(drop)
    }
}

impl Passes {
    /// Every pass locks in one order, which mostly has the slow ends of chains first.
    async fn lock(&self, tables: BTreeSet<ObjectId>) -> HashMap<ObjectId, OwnedMutexGuard<()>> {
        let mut guards = HashMap::new();
        for table in tables.into_iter().rev() {
            guards.insert(table, self.lock_of(table).lock_owned().await);
        }
        guards
    }

    fn lock_of(&self, table: ObjectId) -> Arc<Lock<()>> {
        let mut locks = self.locks.lock();
        if locks.len() == locks.capacity() {
            locks.retain(|_, lock| lock.strong_count() > 0);
        }
        let lock = locks.get(&table).and_then(Weak::upgrade).unwrap_or_default();
        locks.insert(table, Arc::downgrade(&lock));
        lock
    }
}

impl Order {
    pub fn by(caller: &StatementContext, roots: &[ObjectId], trigger: RefreshTrigger) -> Self {
        let (engine, cancel) = (caller.engine().clone(), caller.cancel().clone());
        Self { engine, roots: roots.into(), trigger, cancel, caller: Some(caller.clone()) }
    }

    pub async fn run(&self) -> Result<Pass> {
        let (mut attempts, mut first_version) = (1, None);
        loop {
            let mut pass = self.attempt().await?;
            let mut errors = pass.results.values().filter_map(|result| result.as_ref().err());
            if attempts == ATTEMPTS_MAX || !errors.any(|error| error.code() == ErrorCode::Conflict) {
                return Ok(pass);
            }
            let wanted = *first_version.get_or_insert(pass.data.version);
            if let Some(results) = self.blocking(move |order| order.done_by_another(wanted)).await? {
                pass.results = results;
                return Ok(pass);
            }
            attempts += 1;
        }
    }

    /// The roots, if one pass of another node's has brought them to this version or past it. Without this, a busy
    /// scheduler there could overtake a statement again and again. A new table needs its own pass, to read along with it.
    fn done_by_another(&self, version: u64) -> Result<Option<HashMap<ObjectId, Result<Reached>>>> {
        let reader = self.engine.store().begin_read()?;
        let (mut results, mut common) = (HashMap::new(), None);
        for &root in self.roots.iter() {
            let contents = reader.refresh_state(root)?.contents.filter(|contents| {
                contents.data_version >= version
                    && contents.data_version == *common.get_or_insert(contents.data_version)
            });
            let Some(contents) = contents.filter(|_| self.trigger != RefreshTrigger::Creation) else {
                return Ok(None);
            };
            results
                .insert(root, Ok(Reached { version: contents.version, refresh: reader.last_refresh(root)? }));
        }
        Ok(Some(results))
    }

    async fn attempt(&self) -> Result<Pass> {
        let Graph(nodes) = self.blocking(Self::graph).await?;
        let locking = self.engine.passes.lock(nodes.iter().map(|node| node.derived.object.id).collect());
        let mut guards = unless_cancelled(&self.cancel, locking.map(Ok)).await?;
        let (pin, time) = (self.engine.store().pin(), Timestamp::now());
        let version = self.blocking(|order| order.engine.store().read(Reader::version)).await?;
        let data = Instant { version, time };

        let mut steps: HashMap<ObjectId, Shared<BoxFuture<'static, Result<Reached>>>> = HashMap::new();
        for Node { derived, outline, upstream } in nodes {
            let (table, order) = (derived.object.id, self.clone());
            let awaited: Vec<_> = upstream.iter().map(|source| steps[source].clone()).collect();
            // A table is free for the next pass as soon as it is done, however long its consumers take.
            let guard = guards.remove(&table);
            let step = async move {
                let (_guard, upstream) = (guard, upstream.into_iter().zip(join_all(awaited).await).collect());
                Step { order, table, data, outline, upstream }.run().await
            };
            steps.insert(table, step.boxed().shared());
        }
        let results =
            join_all(steps.into_iter().map(|(table, step)| step.map(move |result| (table, result))));
        Ok(Pass { data, results: results.await.into_iter().collect(), _pin: pin })
    }

    fn graph(&self) -> Result<Graph> {
        let graph = Graph::of(&self.engine, &self.roots)?;
        let Some(caller) = &self.caller else { return Ok(graph) };
        let reader = caller.store().begin_read()?;
        for node in &graph.0 {
            if !caller.may(&reader, Privilege::Operate, &node.derived.object)? {
                let message = "SQL access control error:\nThis refreshes the dynamic tables upstream too, and needs \
                               OPERATE on each of them.";
                return Err(Error::new(ErrorCode::AccessDenied, message));
            }
        }
        Ok(graph)
    }

    /// Runs blocking work off the I/O threads, to its end.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let order = self.clone();
        crate::blocking(move || work(&order)).await
    }
}
