//! Waiting for commits to tables, for triggered tasks and for derived tables. Nothing polls.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use moulin_engine::Engine;
use moulin_storage::ObjectId;
use moulin_types::Result;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::watch;

use crate::Scheduler;

/// However often objects change, finding anew what to watch takes at most this share of a thread.
const SURVEY_SHARE: u32 = 10;

/// All that an object's waiting rests on, besides its sources' rows.
pub(crate) trait Watched: PartialEq + Send + Sync + Sized + 'static {
    /// Those that are this node's to look after. It blocks.
    fn survey(engine: &Arc<Engine>) -> Result<HashMap<ObjectId, Self>>;

    fn sources(&self) -> &[ObjectId];

    /// Looks after one object. `woken` is told of each commit to a source and of each new value, and closes when the
    /// object is no longer to be watched.
    fn keep_watch(
        scheduler: Arc<Scheduler>,
        id: ObjectId,
        woken: watch::Receiver<Self>,
    ) -> impl Future<Output = Option<()>> + Send;
}

type Watches<T> = HashMap<ObjectId, watch::Sender<T>>;

impl Scheduler {
    /// Keeps a watch for each object, and wakes those that a commit concerns.
    pub(crate) async fn follow<T: Watched>(self: Arc<Self>) {
        let store = self.engine.store();
        let (mut objects, mut rows) = (store.schema_changes(), store.row_changes());
        let mut watches = Watches::<T>::new();
        let mut by_source: HashMap<ObjectId, Vec<ObjectId>> = HashMap::new();
        let mut rested = tokio::time::Instant::now();
        let wake = |watch: &watch::Sender<T>| watch.send_modify(|_| {});
        objects.mark_changed();
        loop {
            let altered = async {
                tokio::time::sleep_until(rested).await;
                objects.changed().await
            };
            let changed = tokio::select! {
                changed = rows.recv() => Some(changed),
                _ = altered => None,
            };
            match changed {
                Some(Ok(tables)) => {
                    let ids = tables.iter().filter_map(|table| by_source.get(table)).flatten();
                    ids.filter_map(|id| watches.get(id)).for_each(wake);
                }
                Some(Err(RecvError::Lagged(_))) => watches.values().for_each(wake),
                Some(Err(RecvError::Closed)) => return,
                None => {
                    let began = Instant::now();
                    let survey = || {
                        let engine = self.engine.clone();
                        self.blocking(move || T::survey(&engine))
                    };
                    let Some(found) = self.persist("find what waits for commits", survey).await else {
                        return;
                    };
                    by_source.clear();
                    for (id, watched) in &found {
                        watched
                            .sources()
                            .iter()
                            .for_each(|source| by_source.entry(*source).or_default().push(*id));
                    }
                    self.keep_watches(&mut watches, found);
                    rested = tokio::time::Instant::now() + began.elapsed() * (SURVEY_SHARE - 1);
                }
            }
        }
    }

    /// A new or changed watch looks at once, so it misses no commit from before the survey.
    fn keep_watches<T: Watched>(self: &Arc<Self>, watches: &mut Watches<T>, found: HashMap<ObjectId, T>) {
        watches.retain(|id, _| found.contains_key(id));
        for (id, watched) in found {
            match watches.get(&id) {
                Some(watch) if *watch.borrow() == watched => {}
                Some(watch) => drop(watch.send_replace(watched)),
                None => {
                    let (watch, woken) = watch::channel(watched);
                    watches.insert(id, watch);
                    let scheduler = self.clone();
                    self.background(
                        async move { T::keep_watch(scheduler, id, woken).await.unwrap_or_default() },
                    );
                }
            }
        }
    }
}
