//! When dynamic tables and materialized views are refreshed. One with a target lag sleeps until a commit reaches a table
//! that it depends on, and is then refreshed as late as that lag allows, counted from its last refresh.

use std::collections::{BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use moulin_engine::Engine;
use moulin_engine::derived::{Derived, Graph, Node};
use moulin_storage::ObjectId;
use moulin_types::{Error, Result};
use tokio::sync::watch;

use crate::Scheduler;
use crate::watch::Watched;

const RETRY_AFTER_MIN: SignedDuration = SignedDuration::from_secs(1);
const RETRY_PASSING_AFTER_MAX: SignedDuration = SignedDuration::from_secs(30);
/// Under steady changes no read can use the rows of a view that is refreshed in full, so it gets only this part of the time.
const FULL_VIEW_TIME_SHARE: i32 = 5;

/// A derived table together with all that it pulls.
#[derive(Clone, PartialEq)]
pub(crate) struct Chain {
    lag: Option<SignedDuration>,
    sources: Vec<ObjectId>,
    /// Changes with what any of its queries means, as when a view among its sources is replaced.
    meaning: u64,
    /// Otherwise it is refreshed whether or not a table changes.
    is_repeatable: bool,
    is_suspended: bool,
    is_full_view: bool,
}

impl Chain {
    fn of(Node { derived, outline, .. }: &Node, upstream: &[&Self]) -> Self {
        let (outline, mut meaning) = (outline.as_ref().ok(), DefaultHasher::new());
        outline.map(|outline| &outline.shape).hash(&mut meaning);
        upstream.iter().for_each(|chain| chain.meaning.hash(&mut meaning));
        let own = outline.into_iter().flat_map(|outline| &outline.sources);
        let sources: BTreeSet<_> =
            own.chain(upstream.iter().flat_map(|chain| &chain.sources)).copied().collect();
        Self {
            lag: derived.recipe.target_lag(),
            sources: sources.into_iter().collect(),
            meaning: meaning.finish(),
            is_repeatable: outline.is_none_or(|outline| outline.is_repeatable)
                && upstream.iter().all(|chain| chain.is_repeatable),
            is_suspended: derived.state.pause.is_some() || upstream.iter().any(|chain| chain.is_suspended),
            is_full_view: derived.recipe.is_full_view(),
        }
    }
}

/// Names each set of connected tables by its lowest id. One node refreshes all of a set, so that its passes take turns.
#[derive(Default)]
struct Groups(HashMap<ObjectId, ObjectId>);

impl Groups {
    fn of(&self, mut table: ObjectId) -> ObjectId {
        while let Some(&lower) = self.0.get(&table) {
            table = lower;
        }
        table
    }

    fn join(&mut self, first: ObjectId, second: ObjectId) {
        let (first, second) = (self.of(first), self.of(second));
        if first != second {
            self.0.insert(first.max(second), first.min(second));
        }
    }
}

impl Watched for Chain {
    fn survey(engine: &Arc<Engine>) -> Result<HashMap<ObjectId, Self>> {
        let all = engine.store().read(Derived::all)?;
        let timed = all.iter().filter(|one| one.state.pause.is_none() && one.recipe.target_lag().is_some());
        let roots: Vec<_> = timed.map(|one| one.object.id).collect();
        let (mut chains, mut groups) = (HashMap::new(), Groups::default());
        for node in Graph::of(engine, &roots)?.0 {
            let id = node.derived.object.id;
            node.upstream.iter().for_each(|source| groups.join(id, *source));
            let chain =
                Self::of(&node, &node.upstream.iter().map(|source| &chains[source]).collect::<Vec<_>>());
            chains.insert(id, chain);
        }
        let share = engine.store().share();
        chains.retain(|id, chain| {
            chain.lag.is_some()
                && !chain.is_suspended
                && share.includes(format!("refresh {}", groups.of(*id)))
        });
        Ok(chains)
    }

    fn sources(&self) -> &[ObjectId] {
        &self.sources
    }

    async fn keep_watch(
        scheduler: Arc<Scheduler>,
        table: ObjectId,
        mut woken: watch::Receiver<Self>,
    ) -> Option<()> {
        let mut last: Option<LastPass> = None;
        loop {
            woken.has_changed().ok()?;
            let (lag, is_repeatable, is_full_view) = {
                let chain = woken.borrow_and_update();
                (chain.lag?, chain.is_repeatable, chain.is_full_view)
            };
            let look = || scheduler.read(move |reader| reader.refresh_state(table));
            let contents = scheduler.persist("schedule a refresh", look).await?.contents;
            let rested =
                last.filter(|_| is_full_view).map(|last| last.began + last.took * FULL_VIEW_TIME_SHARE);
            let due = due(lag, contents.map(|contents| contents.data_time), last)
                .max(rested.unwrap_or(Timestamp::MIN));
            if due > scheduler.clock.now() {
                tokio::select! {
                    () = scheduler.clock.sleep_until(due) => {}
                    is_open = async { woken.wait_for(|chain| chain.lag != Some(lag)).await.is_ok() } => is_open.then_some(())?,
                }
                continue;
            }
            let pass = scheduler.pass(table).await?;
            last = Some(pass);
            if is_repeatable && pass.failure.is_none() {
                woken.changed().await.ok()?;
            }
        }
    }
}

#[derive(Clone, Copy)]
struct LastPass {
    began: Timestamp,
    took: SignedDuration,
    failure: Option<Failure>,
}

#[derive(Clone, Copy)]
enum Failure {
    /// Such as a full disk.
    Passing,
    Lasting,
}

/// Leaves the refresh twice the time that the last one took, and at least a fifth of the lag.
fn due(lag: SignedDuration, data_time: Option<Timestamp>, last: Option<LastPass>) -> Timestamp {
    let period = lag - (lag / 5).max(last.map_or(SignedDuration::ZERO, |last| last.took * 2)).min(lag);
    let period = match last.and_then(|last| last.failure) {
        None => period,
        Some(Failure::Passing) => period.clamp(RETRY_AFTER_MIN, RETRY_PASSING_AFTER_MAX),
        Some(Failure::Lasting) => period.max(RETRY_AFTER_MIN),
    };
    data_time.max(last.map(|last| last.began)).map_or(Timestamp::MIN, |time| time + period)
}

impl Scheduler {
    /// It writes nothing if all is up to date. A shutdown cancels it, and waits for it.
    async fn pass(self: &Arc<Self>, table: ObjectId) -> Option<LastPass> {
        let _turn = self.turns.acquire().await.ok()?;
        let (engine, cancel, began) = (self.engine.clone(), self.stopping.clone(), self.clock.now());
        let refresh = async move { engine.refresh_on_schedule(table, cancel).await };
        let result = self.tracker.spawn_on(refresh, &self.runtime).await.map_err(Error::internal).flatten();
        let failure =
            result.err().map(|error| if error.is_transient() { Failure::Passing } else { Failure::Lasting });
        Some(LastPass { began, took: self.clock.now().duration_since(began), failure })
    }
}
