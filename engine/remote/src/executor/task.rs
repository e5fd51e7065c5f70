//! What an executor adds around each of Ballista's tasks.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use ballista_core::JobId;
use ballista_core::serde::protobuf::{ShuffleWritePartition, TaskColumnStats};
use ballista_executor::execution_engine::{DefaultExecutionEngine, ExecutionEngine, QueryStageExecutor};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::prelude::SessionConfig;
use moulin_types::Error;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::Channel;

use super::Workplace;
use super::leftovers::Leftovers;
use crate::fault::{self, trouble};
use crate::oversight::is_wanted;

const WATCH_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Tasks {
    workplace: Arc<dyn Workplace>,
    scheduler: Channel,
    ended: Arc<AtomicU64>,
    pub leftovers: Arc<Leftovers>,
}

impl Tasks {
    pub fn new(workplace: Arc<dyn Workplace>, scheduler: Channel) -> Self {
        Self { workplace, scheduler, ended: Arc::default(), leftovers: Arc::default() }
    }

    pub fn ended(&self) -> u64 {
        self.ended.load(Relaxed)
    }
}

impl ExecutionEngine for Tasks {
    fn create_query_stage_exec(
        &self,
        job: JobId,
        stage: usize,
        task: usize,
        outputs: Vec<usize>,
        plan: Arc<dyn ExecutionPlan>,
        dir: &str,
        config: &SessionConfig,
    ) -> Result<Arc<dyn QueryStageExecutor>> {
        let stop = CancellationToken::new();
        let watching = stop_with_job(self.scheduler.clone(), job.to_string(), stop.clone());
        let plan = self.workplace.stoppable(plan, &stop)?;
        Ok(Arc::new(Task {
            job: job.to_string(),
            stage: DefaultExecutionEngine::new()
                .create_query_stage_exec(job, stage, task, outputs, plan, dir, config)?,
            workplace: Arc::clone(&self.workplace),
            ended: Arc::clone(&self.ended),
            leftovers: Arc::clone(&self.leftovers),
            stop,
            // Not on the tasks' threads, which may all be busy.
            _watching: AbortOnDropHandle::new(tokio::spawn(watching)),
        }))
    }
}

/// A scheduler cannot call an executor that polls, so a long task asks whether it is still wanted.
async fn stop_with_job(scheduler: Channel, job: String, stop: CancellationToken) {
    loop {
        tokio::time::sleep(WATCH_INTERVAL).await;
        if is_wanted(scheduler.clone(), &job).await == Ok(false) {
            return stop.cancel();
        }
    }
}

struct Task {
    job: String,
    stage: Arc<dyn QueryStageExecutor>,
    workplace: Arc<dyn Workplace>,
    ended: Arc<AtomicU64>,
    leftovers: Arc<Leftovers>,
    stop: CancellationToken,
    _watching: AbortOnDropHandle<()>,
}

/// Ballista names a task `TID job/stage.attempt/task.attempt`, and tells the attempts nowhere else.
fn is_first_attempt_of_stage(context: &TaskContext) -> bool {
    context.task_id().is_some_and(|name| name.rsplit('/').nth(1).is_some_and(|stage| stage.ends_with(".0")))
}

#[async_trait]
impl QueryStageExecutor for Task {
    async fn execute_query_stage(
        &self,
        task: usize,
        context: Arc<TaskContext>,
    ) -> Result<Vec<ShuffleWritePartition>> {
        // Rows that are computed again may differ, as under LIMIT or among ties, from those that other tasks have
        // read. So the job fails, and the server runs all of it again.
        let outcome = if is_first_attempt_of_stage(&context) {
            match self.stop.run_until_cancelled(self.stage.execute_query_stage(task, context)).await {
                Some(outcome) => outcome.map_err(|error| self.workplace.explain(error)),
                None => Err(Error::cancelled()),
            }
        } else {
            Err(trouble("an executor was lost"))
        };
        self.ended.fetch_add(1, Relaxed);
        self.leftovers.note(&self.job);
        outcome.map_err(|error| fault::send(&error))
    }

    /// A scheduler drops a task's whole report if it has other operators than the stage's earlier ones, as under a union.
    fn collect_plan_metrics(&self) -> Vec<MetricsSet> {
        Vec::new()
    }

    fn collect_column_stats(&self) -> Vec<TaskColumnStats> {
        self.stage.collect_column_stats()
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.stage, f)
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.stage, f)
    }
}
