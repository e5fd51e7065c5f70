//! COPY, pipes and stages, and the one load path that they share.
//!
//! [`Ingest`] adds their statements and functions to an engine, which knows nothing of them.

pub mod cloud;
mod copy;
mod error_tables;
pub mod external;
pub mod feed;
mod hidden;
mod history;
mod history_views;
mod infer_schema;
mod integration;
mod load;
mod notification;
pub mod pipe;
pub mod records;
pub mod stage;
mod unload;
mod workers;

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use moulin_engine::health::{Status, Survey};
use moulin_engine::{Arguments, Engine, Extension, Outcome, StatementContext, Table, TableRef};
use moulin_sql::{CloneDefinition, Statement};
use moulin_storage::{Object, ObjectKind, Privilege, Reader, Transaction};
use moulin_types::{ObjectName, Result, Rows, TypedValue};

pub use notification::connect_bucket;

use external::External;
use feed::Feeds;
use load::Loader;
use pipe::Pipes;
use records::Channels;
use stage::Stages;
use workers::Workers;

pub struct Ingest {
    stages: Arc<Stages>,
    loader: Arc<Loader>,
    external: Arc<External>,
    pipes: Arc<Pipes>,
    channels: Channels,
    workers: Workers,
}

impl Ingest {
    /// Starts the pipes. The engine runs loading statements for as long as the result is kept.
    pub fn start(engine: Arc<Engine>) -> Result<Arc<Self>> {
        let stages = Stages::new(&engine)?;
        let loader = Arc::new(Loader::new(engine.store().clone(), engine.settings()));
        let workers = Workers::new();
        let feeds = Feeds::start(engine.store().clone(), workers.clone());
        let pipes = Pipes::start(
            engine.clone(),
            stages.clone(),
            loader.clone(),
            feeds.clone(),
            workers.clone(),
            vec![Arc::new(records::Kafka::new(loader.clone())), Arc::new(records::Rows)],
        );
        let channels = Channels::new(engine.clone(), pipes.clone(), loader.clone());
        let external = External::start(engine.clone(), stages.clone(), feeds);
        let ingest = Arc::new(Self { external, stages, loader, pipes, channels, workers });
        for register in
            [history_views::register, integration::register, pipe::system::register, stage::system::register]
        {
            register(&engine);
        }
        engine.register(Arc::new(Statements(Arc::downgrade(&ingest))));
        engine.register(Arc::new(notification::Functions(Arc::downgrade(&ingest.pipes.outbox))));
        Ok(ingest)
    }

    /// Stops the pipes. What they had not committed stays queued.
    pub async fn shutdown(&self) {
        self.workers.stop.cancel();
        self.pipes.end_all();
        self.stages.close();
        self.workers.wait().await;
    }

    pub fn notifier(&self) -> Arc<dyn moulin_engine::Notifier> {
        self.pipes.outbox.clone()
    }

    pub fn pipes(&self) -> &Arc<Pipes> {
        &self.pipes
    }

    pub fn channels(&self) -> &Channels {
        &self.channels
    }

    pub fn external(&self) -> &External {
        &self.external
    }

    pub fn stages(&self) -> &Arc<Stages> {
        &self.stages
    }
}

/// Weak, because the pipes hold the engine, and a cycle would keep the data folder locked.
struct Statements(Weak<Ingest>);

#[async_trait]
impl Extension for Statements {
    async fn execute(&self, context: &StatementContext, statement: &Statement) -> Option<Result<Outcome>> {
        let ingest = self.0.upgrade()?;
        match statement.clone() {
            Statement::Copy(copy) => {
                let run = move |context: &_| copy::execute(context, &ingest.stages, &ingest.loader, &copy);
                return Some(context.blocking(run).await);
            }
            Statement::ReplayErrors { table, if_exists } => {
                return Some(context.blocking(move |context| load::replay(context, &table, if_exists)).await);
            }
            Statement::UndoLoad(undo) => {
                return Some(context.blocking(move |context| load::undo_load(context, &undo)).await);
            }
            Statement::TruncateErrors { table, if_exists } => {
                return Some(
                    context.blocking(move |context| error_tables::truncate(context, &table, if_exists)).await,
                );
            }
            Statement::Unload(unload) => {
                let run = move |context: &_| unload::execute(context, &ingest.stages, *unload);
                return Some(context.blocking(run).await);
            }
            _ => {}
        }
        if let Some(outcome) = integration::execute(context, &ingest.stages, statement).await {
            return Some(outcome);
        }
        match ingest.stages.execute(context, statement).await {
            None => ingest.pipes.execute(context, statement).await,
            outcome => outcome,
        }
    }

    fn table(&self, context: &StatementContext, reader: &Reader, table: &TableRef) -> Result<Option<Table>> {
        match table {
            TableRef::Errors(name) => error_tables::error_table(context, reader, name).map(Some),
            TableRef::Validation(function, arguments) => {
                error_tables::validate(context, reader, function, arguments).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn health(&self, survey: &Survey) -> Result<Vec<Status>> {
        self.0.upgrade().map_or(Ok(Vec::new()), |ingest| ingest.pipes.health(survey))
    }

    fn is_cloned(&self, reader: &Reader, original: &Object, statement: &CloneDefinition) -> Result<bool> {
        match original.kind {
            ObjectKind::Stage => stage::is_cloned(reader, original, statement),
            ObjectKind::Pipe => pipe::clone::is_cloned(original),
            _ => Ok(true),
        }
    }

    fn privileges_on(&self, object: &Object) -> Result<Option<&'static [Privilege]>> {
        if object.kind == ObjectKind::Stage { stage::privileges_on(object) } else { Ok(None) }
    }

    fn pause(&self, tx: &Transaction, object: &Object) -> Result<()> {
        if object.kind == ObjectKind::Pipe { pipe::pause(tx, object) } else { Ok(()) }
    }

    fn finish_clone(&self, tx: &Transaction, clone: &Object) -> Result<()> {
        if clone.kind == ObjectKind::Pipe { pipe::clone::finish_clone(tx, clone) } else { Ok(()) }
    }

    fn table_function(
        &self,
        context: &StatementContext,
        name: &ObjectName,
        arguments: &Arguments,
    ) -> Result<Option<Rows>> {
        if let Some(ingest) = self.0.upgrade()
            && let Some(rows) = ingest.pipes.table_function(context, name, arguments)?
        {
            return Ok(Some(rows));
        }
        match self.0.upgrade().filter(|_| infer_schema::is_infer_schema(name)) {
            Some(ingest) => infer_schema::infer_schema(context, &ingest.stages, arguments).map(Some),
            None => history::table_function(context, name, arguments),
        }
    }

    fn session_function(
        &self,
        context: &StatementContext,
        name: &str,
        arguments: &Arguments,
    ) -> Result<Option<TypedValue>> {
        self.0.upgrade().map_or(Ok(None), |ingest| ingest.pipes.session_function(context, name, arguments))
    }
}
