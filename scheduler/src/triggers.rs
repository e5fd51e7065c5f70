//! Triggered tasks. Each waits for a commit to a table under its streams, and nothing polls. Commits that come
//! during a run are all served by the next.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use jiff::{SignedDuration, Timestamp};
use moulin_engine::{Privilege, StatementContext};
use moulin_sql::parse_expr;
use moulin_storage::tasks::{Origin, RunRequest, RunState};
use moulin_storage::{Object, ObjectId, ObjectKind, Reader};
use moulin_types::{ObjectName, Result};
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::watch;
use uuid::Uuid;

use crate::Scheduler;
use crate::definition::Overlap;
use crate::graph::Member;
use crate::progress::{backoff, is_busy};
use crate::worker::{holds, open_session};

/// How long a task that left its data where it was waits for more, before it runs again regardless.
const RETRY_UNCONSUMED_AFTER: SignedDuration = SignedDuration::from_secs(30);
/// However often objects change, finding the triggers anew takes at most this share of a thread.
const SURVEY_SHARE: u32 = 10;

/// All that a waiting task's decision rests on, besides its streams' data.
#[derive(PartialEq)]
struct Trigger {
    root: Object,
    streams: Vec<Option<ObjectId>>,
    sources: Vec<ObjectId>,
}

/// A waiting task. Dropping `wake` ends its watch.
struct Watch {
    trigger: Trigger,
    wake: watch::Sender<()>,
}

/// Where each stream stands that has data.
type Backlog = Vec<(ObjectId, u64, bool)>;

enum Verdict {
    Idle,
    Busy,
    NotBefore(Timestamp),
    Run(Backlog),
}

fn streams(reader: &Reader, root: &Member) -> Result<Vec<Option<ObjectId>>> {
    let own = reader.full_name(&root.object)?;
    let find = |name: &ObjectName| {
        let ObjectName { database, schema, name } = name.clone();
        let name = ObjectName {
            database: database.or(own.database.clone()),
            schema: schema.or(own.schema.clone()),
            name,
        };
        Ok(reader.lookup_full(ObjectKind::Stream, &name)?.map(|stream| stream.id))
    };
    root.task.triggers().iter().map(find).collect()
}

/// Fails if the root names a stream that its owner cannot read.
pub(crate) fn check_streams(owner: &StatementContext, reader: &Reader, root: &Member) -> Result<()> {
    let readable = |name| owner.resolve_in_for(reader, Privilege::Select, ObjectKind::Stream, name).map(drop);
    root.task.triggers().iter().try_for_each(readable)
}

fn survey(reader: &Reader) -> Result<HashMap<ObjectId, Trigger>> {
    let mut triggers = HashMap::new();
    for id in reader.triggered_tasks()? {
        let Some(root) = Member::find(reader, id)? else { continue };
        let (streams, mut sources) = (streams(reader, &root)?, Vec::new());
        for stream in streams.iter().flatten() {
            sources.extend(reader.stream(*stream)?.sources);
        }
        triggers.insert(id, Trigger { root: root.object, streams, sources });
    }
    Ok(triggers)
}

fn backlog(reader: &Reader, root: &Member) -> Result<Backlog> {
    let mut backlog = Vec::new();
    for id in streams(reader, root)?.into_iter().flatten() {
        let stream = reader.stream(id)?;
        if reader.stream_has_data(&stream)? {
            backlog.push((id, stream.offset, stream.shows_initial_rows));
        }
    }
    Ok(backlog)
}

fn has_moved(reader: &Reader, backlog: &Backlog) -> Result<bool> {
    for &(id, offset, shows_initial_rows) in backlog {
        if reader.object(id)?.is_none() {
            return Ok(true);
        }
        let stream = reader.stream(id)?;
        if (stream.offset, stream.shows_initial_rows) != (offset, shows_initial_rows) {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Scheduler {
    /// Keeps a watch for each triggered task, and wakes those that a commit concerns.
    pub(crate) async fn follow_triggers(self: Arc<Self>) {
        let store = self.engine.store();
        let (mut objects, mut rows) = (store.schema_changes(), store.row_changes());
        let mut watches: HashMap<ObjectId, Watch> = HashMap::new();
        let mut by_source: HashMap<ObjectId, Vec<ObjectId>> = HashMap::new();
        let mut rested = tokio::time::Instant::now();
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
                    let roots = tables.iter().filter_map(|table| by_source.get(table)).flatten();
                    roots.filter_map(|root| watches.get(root)).for_each(|watch| watch.wake.send_replace(()));
                }
                Some(Err(RecvError::Lagged(_))) => {
                    watches.values().for_each(|watch| watch.wake.send_replace(()))
                }
                Some(Err(RecvError::Closed)) => return,
                None => {
                    let began = Instant::now();
                    let Some(mut triggers) =
                        self.persist("find the triggered tasks", || self.read(survey)).await
                    else {
                        return;
                    };
                    let share = store.share();
                    triggers.retain(|root, _| share.includes_task(*root));
                    self.keep_watches(&mut watches, triggers);
                    by_source.clear();
                    for (root, watch) in &watches {
                        watch
                            .trigger
                            .sources
                            .iter()
                            .for_each(|source| by_source.entry(*source).or_default().push(*root));
                    }
                    rested = tokio::time::Instant::now() + began.elapsed() * (SURVEY_SHARE - 1);
                }
            }
        }
    }

    /// A new or changed watch looks at once, so it misses no commit from before the survey.
    fn keep_watches(
        self: &Arc<Self>,
        watches: &mut HashMap<ObjectId, Watch>,
        triggers: HashMap<ObjectId, Trigger>,
    ) {
        watches.retain(|root, _| triggers.contains_key(root));
        for (root, trigger) in triggers {
            match watches.get_mut(&root) {
                Some(watch) if watch.trigger == trigger => {}
                Some(watch) => {
                    watch.trigger = trigger;
                    watch.wake.send_replace(());
                }
                None => {
                    let (wake, woken) = watch::channel(());
                    watches.insert(root, Watch { trigger, wake });
                    let scheduler = self.clone();
                    self.background(
                        async move { scheduler.keep_watch(root, woken).await.unwrap_or_default() },
                    );
                }
            }
        }
    }

    async fn keep_watch(self: &Arc<Self>, root: ObjectId, mut woken: watch::Receiver<()>) -> Option<()> {
        const DOING: &str = "start a triggered task";
        let mut progress = self.watch_progress(root);
        let mut failures = 0;
        loop {
            woken.has_changed().ok()?;
            woken.mark_unchanged();
            progress.mark_unchanged();
            let backlog = match self.persist(DOING, || self.consider(root)).await? {
                Verdict::Run(backlog) => backlog,
                Verdict::Idle => {
                    woken.changed().await.ok()?;
                    continue;
                }
                Verdict::Busy => {
                    progress.changed().await.ok()?;
                    continue;
                }
                Verdict::NotBefore(time) => {
                    self.until_or_woken(time, &mut woken).await?;
                    continue;
                }
            };
            let Some(group) = self.persist(DOING, || self.trigger(root)).await? else { continue };
            let (failed, moved) = loop {
                progress.mark_unchanged();
                let look = || {
                    let backlog = backlog.clone();
                    self.read(move |reader| aftermath(reader, root, group, &backlog))
                };
                match self.persist(DOING, look).await? {
                    Some(aftermath) => break aftermath,
                    None => progress.changed().await.ok()?,
                }
            };
            failures = if failed { failures + 1 } else { 0 };
            if failed || !moved {
                let now = self.clock.now();
                self.clock.sleep_until(now + backoff(failures)).await;
                if !moved {
                    self.until_or_woken(now + RETRY_UNCONSUMED_AFTER, &mut woken).await?;
                }
            }
        }
    }

    async fn until_or_woken(&self, time: Timestamp, woken: &mut watch::Receiver<()>) -> Option<()> {
        tokio::select! {
            () = self.clock.sleep_until(time) => Some(()),
            changed = woken.changed() => changed.ok(),
        }
    }

    async fn consider(&self, id: ObjectId) -> Result<Verdict> {
        let (engine, now) = (self.engine.clone(), self.clock.now());
        self.blocking(move || {
            let reader = engine.store().begin_read()?;
            let state = reader.task_state(id)?;
            let Some(root) = Member::find(&reader, id)?.filter(|_| state.triggered) else {
                return Ok(Verdict::Idle);
            };
            let settings = root.settings()?;
            if is_busy(&reader, id, one_root_at_a_time(settings.overlap))? {
                return Ok(Verdict::Busy);
            }
            drop(reader);
            let when =
                root.task.condition.as_ref().map(|condition| parse_expr(&condition.text)).transpose()?;
            let session = open_session(&engine, root.object.parent, &root.object.owner, &settings);
            // A condition that cannot be evaluated gets a run, which fails where users can see why.
            if let (Ok(session), Some(when)) = (session, when)
                && holds(&session, &when) == Ok(false)
            {
                return Ok(Verdict::Idle);
            }
            // Read after the condition, or data that came in between would make the run look idle.
            let backlog = engine.store().read(|reader| backlog(reader, &root));
            Ok(match state.last_scheduled_at.map(|last| last + settings.trigger_interval) {
                Some(time) if time > now && settings.trigger_interval.is_positive() => {
                    Verdict::NotBefore(time)
                }
                _ => Verdict::Run(backlog.unwrap_or_default()),
            })
        })
        .await
    }

    /// Starts a run if the task still may have one, and gives its group.
    async fn trigger(self: &Arc<Self>, id: ObjectId) -> Result<Option<Uuid>> {
        let started = self.commit(move |step| {
            let Some(root) = Member::find(step.tx, id)? else { return Ok(None) };
            if !step.tx.task_state(id)?.triggered
                || is_busy(step.tx, id, one_root_at_a_time(root.settings()?.overlap))?
            {
                return Ok(None);
            }
            step.start(&root, RunRequest { origin: Origin::Trigger, config: None }, step.now).map(Some)
        });
        Ok(started.await?.map(|run| {
            self.driver(run.id);
            run.group.id
        }))
    }
}

/// Two runs of a triggered root would only wait for each other's stream.
fn one_root_at_a_time(overlap: Overlap) -> Overlap {
    if overlap == Overlap::All { Overlap::Children } else { overlap }
}

/// Once the run no longer holds up the next: whether it has failed, and whether it consumed any of the backlog.
fn aftermath(
    reader: &Reader,
    root: ObjectId,
    group: Uuid,
    backlog: &Backlog,
) -> Result<Option<(bool, bool)>> {
    let Some(run) = reader.last_attempt(group)? else { return Ok(Some((false, true))) };
    let moved = has_moved(reader, backlog)?;
    if !run.state.is_open() {
        return Ok(Some((run.state == RunState::Failed, moved)));
    }
    let overlap =
        Member::find(reader, root)?.map(|root| root.settings()).transpose()?.map(|settings| settings.overlap);
    let root_succeeded =
        reader.current_task_run(group, root)?.is_some_and(|root| root.state == RunState::Succeeded);
    Ok((overlap != Some(Overlap::Never) && root_succeeded && moved).then_some((false, true)))
}
