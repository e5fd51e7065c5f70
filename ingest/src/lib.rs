//! COPY, pipes and stages, and the one load path that they share.
//!
//! [`Ingest`] adds their statements and functions to an engine, which knows nothing of them.

pub mod cloud;
mod copy;
mod history;
mod integration;
mod load;
pub mod pipe;
pub mod stage;

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use moulin_engine::{Arguments, Engine, Extension, Outcome, StatementContext};
use moulin_sql::Statement;
use moulin_types::{Error, ObjectName, Result, Rows, SqlType, TypedValue, Value};

use load::Loader;
use pipe::Pipes;
use stage::Stages;

const PIPE_STATUS: &str = "SYSTEM$PIPE_STATUS";

pub struct Ingest {
    stages: Arc<Stages>,
    loader: Arc<Loader>,
    pipes: Arc<Pipes>,
}

impl Ingest {
    /// Starts the pipes. The engine runs loading statements for as long as the result is kept.
    pub fn start(engine: Arc<Engine>) -> Result<Arc<Self>> {
        let stages = Stages::new(&engine)?;
        let loader = Arc::new(Loader::new(engine.store().clone(), engine.settings()));
        let pipes = Pipes::start(engine.clone(), stages.clone(), loader.clone());
        let ingest = Arc::new(Self { stages, loader, pipes });
        engine.register(Arc::new(Statements(Arc::downgrade(&ingest))));
        Ok(ingest)
    }

    /// Stops the pipes. What they had not committed stays queued.
    pub async fn shutdown(&self) {
        self.pipes.shutdown().await;
    }

    pub fn pipes(&self) -> &Arc<Pipes> {
        &self.pipes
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
        if let Statement::Copy(copy) = statement {
            let copy = copy.clone();
            return Some(
                context
                    .blocking(move |context| copy::execute(context, &ingest.stages, &ingest.loader, &copy))
                    .await,
            );
        }
        if let Some(outcome) = integration::execute(context, statement).await {
            return Some(outcome);
        }
        match ingest.stages.execute(context, statement).await {
            None => ingest.pipes.execute(context, statement).await,
            outcome => outcome,
        }
    }

    fn table_function(
        &self,
        context: &StatementContext,
        name: &ObjectName,
        arguments: &Arguments,
    ) -> Result<Option<Rows>> {
        history::is_copy_history(name)
            .then(|| history::copy_history(context, name.database.as_deref(), arguments))
            .transpose()
    }

    fn session_function(
        &self,
        context: &StatementContext,
        name: &str,
        arguments: &Arguments,
    ) -> Result<Option<TypedValue>> {
        let Some(ingest) = self.0.upgrade().filter(|_| name == PIPE_STATUS) else { return Ok(None) };
        let [Some(TypedValue { value: Value::Text(pipe), .. })] = arguments.assign(name, ["PIPE_NAME"])?
        else {
            return Err(Error::invalid(format_args!("{PIPE_STATUS} takes the name of a pipe, as a string")));
        };
        Ok(Some(TypedValue::new(SqlType::TEXT, ingest.pipes.status(context, pipe)?)))
    }
}
