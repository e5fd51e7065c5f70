//! Pipes: COPY statements that run by themselves whenever files or records arrive.
//!
//! Files come to a pipe from events, from listings, from REFRESH and from REST calls. Any of these may
//! repeat itself, and events may be lost, because neither decides what loads: the ledger does, in the commit
//! that also takes the file off the queue. Each pipe has its own threads, and they share nothing with
//! another pipe's that they could hold for long. In a cluster each node runs every pipe, on its share of the files.

mod activity;
mod alerts;
mod audit;
mod backfill;
mod baseline;
pub(crate) mod clone;
mod ddl;
mod health;
mod intake;
mod mailbox;
mod records;
mod rest;
mod runner;
mod source;
mod spec;
mod status;
pub(crate) mod system;
mod triage;

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use moulin_engine::{Arguments, Engine, Outcome, StatementContext};
use moulin_sql::{Definition, ObjectType, ShowSubject, Statement};
use moulin_storage::cluster::Share;
use moulin_storage::pipe_queue::{Lane, Notice};
use moulin_storage::{News, ObjectId, ObjectKind, Topic};
use moulin_types::{Error, ObjectName, Result, Rows, SqlType, TypedValue, Value};
use parking_lot::Mutex;

pub use alerts::FailedFile;
pub use records::{OnCreate, RecordPipe, RecordSource};
pub use rest::{HistoryScan, InsertReport, InsertedFiles};
pub use source::is_scratch_below;
pub(crate) use spec::target_of;

use crate::feed::Feeds;
use crate::load::Loader;
use crate::notification::{Outbox, subscription_policy};
use crate::stage::Stages;
use crate::workers::Workers;
use activity::Activity;
use intake::Intake;
use runner::Runner;
pub(crate) use spec::pause;
use spec::{Input, Pipe};

pub struct Pipes {
    engine: Arc<Engine>,
    stages: Arc<Stages>,
    loader: Arc<Loader>,
    feeds: Arc<Feeds>,
    pub(crate) outbox: Arc<Outbox>,
    record_sources: Vec<Arc<dyn RecordSource>>,
    active: Mutex<HashMap<ObjectId, Arc<Activity>>>,
    /// As of the latest news from other nodes.
    share: Mutex<Share>,
    workers: Workers,
}

impl Pipes {
    /// Starts every pipe, and keeps them in step with the catalog.
    pub(crate) fn start(
        engine: Arc<Engine>,
        stages: Arc<Stages>,
        loader: Arc<Loader>,
        feeds: Arc<Feeds>,
        workers: Workers,
        record_sources: Vec<Arc<dyn RecordSource>>,
    ) -> Arc<Self> {
        let store = Arc::clone(engine.store());
        let (news, share) = (store.news(), Mutex::new(store.share()));
        let outbox = Outbox::start(&engine, workers.clone());
        let until_started = Mutex::new(Some(feeds.hold()));
        let pipes = Arc::new(Self {
            engine,
            stages,
            loader,
            feeds,
            outbox,
            record_sources,
            active: Mutex::default(),
            share,
            workers,
        });
        let supervised = Arc::clone(&pipes);
        pipes.workers.supervise(store, move |altered| {
            let followed = supervised.follow_catalog(altered);
            *until_started.lock() = None;
            followed.and(supervised.clear_away_dropped())
        });
        pipes.workers.task(Arc::clone(&pipes).follow_news(news));
        pipes
    }

    /// Wakes whatever another node has given work, and has each pipe look at its files anew when shares move.
    async fn follow_news(self: Arc<Self>, mut news: News) {
        while let Some(topic) = news.next().await {
            if matches!(topic, Topic::Letters | Topic::Anything) {
                self.outbox.wake();
            }
            if matches!(topic, Topic::Queue(_) | Topic::Anything) {
                let pipes = Arc::clone(&self);
                drop(
                    self.workers
                        .blocking(move || {
                            pipes.wake_for(topic);
                            Ok(())
                        })
                        .await,
                );
            }
        }
    }

    fn wake_for(&self, topic: Topic) {
        let share = self.engine.store().share();
        let has_moved = std::mem::replace(&mut *self.share.lock(), share.clone()) != share;
        for activity in self.active.lock().values() {
            if has_moved {
                activity.post.start_over();
            }
            if topic == Topic::Anything || topic == Topic::Queue(activity.pipe.key) {
                activity.poke();
            }
        }
    }

    /// Abandons the loads under way, whose files the next start finds again. The workers have been stopped.
    pub(crate) fn end_all(&self) {
        self.active.lock().drain().for_each(|(_, activity)| activity.end());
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

    /// The value of the function, if it is about pipes. It blocks.
    pub(crate) fn session_function(
        &self,
        context: &StatementContext,
        name: &str,
        arguments: &Arguments,
    ) -> Result<Option<TypedValue>> {
        let text = match name {
            "SYSTEM$PIPE_STATUS" => {
                let (pipe, []) = text_arguments(name, arguments.assign(name, ["PIPE_NAME"])?)?;
                self.status(context, pipe)?
            }
            "SYSTEM$GET_AWS_SNS_IAM_POLICY" => {
                let (topic, [integration]) =
                    text_arguments(name, arguments.assign(name, ["SNS_TOPIC_ARN", "INTEGRATION"])?)?;
                let integration = integration.map(ObjectName::parse).transpose()?.map(|name| name.name);
                context
                    .store()
                    .read(|reader| subscription_policy(context, reader, topic, integration.as_deref()))?
            }
            _ => return Ok(None),
        };
        Ok(Some(TypedValue::new(SqlType::TEXT, text)))
    }

    /// The rows of the function, if it is about pipes. It blocks.
    pub(crate) fn table_function(
        &self,
        context: &StatementContext,
        name: &ObjectName,
        arguments: &Arguments,
    ) -> Result<Option<Rows>> {
        let is_audit = name.name == audit::FUNCTION
            && name.schema.as_deref().is_none_or(|schema| schema == "INFORMATION_SCHEMA");
        is_audit.then(|| self.audit(context, name.database.as_deref(), arguments)).transpose()
    }

    /// Starts new pipes, ends dropped ones, and restarts those that have been altered.
    fn follow_catalog(self: &Arc<Self>, foundations_altered: bool) -> Result<()> {
        let mut active = self.active.lock();
        if self.workers.stop.is_cancelled() {
            return Ok(());
        }
        let _no_gap_in_routes = self.feeds.hold();
        let reader = self.engine.store().begin_read()?;
        let objects = reader.list_all(ObjectKind::Pipe)?;
        let mut objects: HashMap<_, _> = objects.into_iter().map(|object| (object.id, object)).collect();
        active.extract_if(|id, _| !objects.contains_key(id)).for_each(|(_, activity)| activity.end());
        for (id, object) in objects.drain() {
            let running = active.get(&id);
            if running.is_some_and(|activity| !foundations_altered && *activity.object.lock() == object) {
                running
                    .into_iter()
                    .filter(|activity| activity.is_stalled())
                    .for_each(|activity| activity.poke());
                continue;
            }
            let pipe = Pipe::of(&reader, object.clone())?;
            match running {
                Some(activity)
                    if activity.pipe.name == pipe.name && activity.pipe.spec.works_as(&pipe.spec) =>
                {
                    *activity.object.lock() = object;
                    activity.poke();
                }
                _ => {
                    active.remove(&id).inspect(|activity| activity.end());
                    let activity = Arc::new(Activity::new(self, pipe, object));
                    self.activate(&activity).inspect_err(|_| activity.end())?;
                    active.insert(id, activity);
                }
            }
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

    fn activate(self: &Arc<Self>, activity: &Arc<Activity>) -> Result<()> {
        match &activity.pipe.spec.input {
            Input::Records { kind, .. } => {
                let (source, pipe) = (self.record_source(kind)?, RecordPipe::new(activity));
                self.workers.thread("pipe-records", move || records::run(&*source, &pipe))
            }
            Input::Files(input) => {
                Runner::start(self, activity, Lane::Live);
                if input.auto_ingest {
                    self.feeds.follow(Arc::new(Intake::new(self, activity)?));
                }
                Ok(())
            }
        }
    }

    fn activity(&self, pipe: &Pipe) -> Option<Arc<Activity>> {
        self.active.lock().get(&pipe.id).cloned()
    }

    /// Puts the notices on disk, and wakes the runner of whichever pipe now has this one's name.
    fn enqueue(&self, pipe: &Pipe, notices: Vec<Notice>) -> Result<()> {
        if notices.is_empty() {
            return Ok(());
        }
        self.store_notices(pipe, notices)?;
        let active = self.active.lock();
        let heir = || active.values().find(|activity| activity.pipe.key == pipe.key);
        active.get(&pipe.id).or_else(heir).inspect(|activity| activity.poke());
        Ok(())
    }

    fn store_notices(&self, pipe: &Pipe, notices: Vec<Notice>) -> Result<()> {
        let (key, name) = (pipe.key, pipe.name.clone());
        let commit = self.engine.store().commit(move |tx| {
            if !tx.remembers_pipe(key)? {
                return Err(Error::not_found("Pipe", name));
            }
            tx.enqueue(key, &notices)
        });
        commit.wait()
    }
}

/// A function's first argument, which it must have, and its others. All are strings.
fn text_arguments<'a, const ALL: usize, const OTHERS: usize>(
    function: &str,
    arguments: [Option<&'a TypedValue>; ALL],
) -> Result<(&'a str, [Option<&'a str>; OTHERS])> {
    let invalid = || Error::invalid(format_args!("{function} takes strings, and at least one."));
    let mut texts = [None; ALL];
    for (text, argument) in texts.iter_mut().zip(arguments) {
        match argument.map(|argument| &argument.value) {
            Some(Value::Text(given)) => *text = Some(given.as_str()),
            None => {}
            Some(_) => return Err(invalid()),
        }
    }
    Ok((texts[0].ok_or_else(invalid)?, std::array::from_fn(|index| texts[index + 1])))
}

/// A time as the status and the REST reports spell it.
pub(crate) fn iso(time: Timestamp) -> String {
    format!("{time:.3}")
}
