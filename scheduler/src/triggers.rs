//! Triggered tasks. Each waits for a commit to a table under its streams, and nothing polls. Commits that come
//! during a run are all served by the next.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use moulin_engine::{Engine, Privilege, StatementContext};
use moulin_sql::parse_expr;
use moulin_storage::tasks::{Origin, RunRequest, RunState};
use moulin_storage::{Object, ObjectId, ObjectKind, Reader};
use moulin_types::{ObjectName, Result};
use tokio::sync::watch;
use uuid::Uuid;

use crate::Scheduler;
use crate::definition::Overlap;
use crate::graph::Member;
use crate::progress::{backoff, is_busy};
use crate::watch::Watched;
use crate::worker::{holds, open_session};

/// How long a task that left its data where it was waits for more, before it runs again regardless.
const RETRY_UNCONSUMED_AFTER: SignedDuration = SignedDuration::from_secs(30);

/// All that a waiting task's decision rests on, besides its streams' data.
#[derive(PartialEq)]
pub(crate) struct Trigger {
    root: Object,
    streams: Vec<Option<ObjectId>>,
    sources: Vec<ObjectId>,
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

impl Watched for Trigger {
    fn survey(engine: &Arc<Engine>) -> Result<HashMap<ObjectId, Self>> {
        let (reader, share) = (engine.store().begin_read()?, engine.store().share());
        let mut triggers = HashMap::new();
        for id in reader.triggered_tasks()?.into_iter().filter(|root| share.includes_task(*root)) {
            let Some(root) = Member::find(&reader, id)? else { continue };
            let (streams, mut sources) = (streams(&reader, &root)?, Vec::new());
            for stream in streams.iter().flatten() {
                sources.extend(reader.stream(*stream)?.sources);
            }
            triggers.insert(id, Self { root: root.object, streams, sources });
        }
        Ok(triggers)
    }

    fn sources(&self) -> &[ObjectId] {
        &self.sources
    }

    async fn keep_watch(
        scheduler: Arc<Scheduler>,
        root: ObjectId,
        woken: watch::Receiver<Self>,
    ) -> Option<()> {
        scheduler.keep_watch(root, woken).await
    }
}

impl Scheduler {
    async fn keep_watch(self: &Arc<Self>, root: ObjectId, mut woken: watch::Receiver<Trigger>) -> Option<()> {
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

    async fn until_or_woken(&self, time: Timestamp, woken: &mut watch::Receiver<Trigger>) -> Option<()> {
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
