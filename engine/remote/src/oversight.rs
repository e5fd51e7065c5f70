//! What Ballista's own protocol lacks: how busy a cluster is, whether a task is still wanted, and an end to a job that
//! nobody works on or waits for.
//!
//! An executor reports each task once, and a scheduler hands each out once. So a poll that fails can leave a job waiting
//! for ever.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, HeaderValue, Request};
use axum::routing::get;
use ballista_core::JobId;
use ballista_scheduler::scheduler_server::{SchedulerServer, timestamp_secs};
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use futures::future::poll_fn;
use parking_lot::Mutex;
use tonic::codegen::Service;
use tonic::transport::Channel;

use crate::fault::with_causes;

/// A busy executor reports every five seconds.
pub(crate) const EXECUTOR_SILENCE_SECONDS: u64 = 9;
const STALL: Duration = Duration::from_secs(15);
/// How often a server says that it still waits for its job.
pub(crate) const AWAITING_INTERVAL: Duration = Duration::from_secs(5);
const SERVER_SILENCE: Duration = Duration::from_secs(30);
const ANSWER_WAIT: Duration = Duration::from_secs(10);
const VERSION: &str = env!("CARGO_PKG_VERSION");

pub(crate) type Scheduler = SchedulerServer<LogicalPlanNode, PhysicalPlanNode>;

/// A job's finished stages, and the stage and number of each task that is out.
type Progress = (usize, Vec<(usize, usize)>);

#[derive(Clone)]
pub(crate) struct Overseer {
    scheduler: Scheduler,
    /// When each running job last gave a sign of life.
    signs: Arc<Mutex<HashMap<JobId, (Instant, Progress)>>>,
    /// When each running job's server last did.
    awaited: Arc<Mutex<HashMap<JobId, Instant>>>,
}

impl Overseer {
    pub fn of(scheduler: Scheduler) -> Self {
        Self { scheduler, signs: Arc::default(), awaited: Arc::default() }
    }

    pub fn routes(&self) -> Router {
        let routes = Router::new().route("/moulin/load", get(Self::load));
        let routes = routes.route("/moulin/awaited/{job}", get(Self::awaited));
        routes.route("/moulin/jobs/{job}", get(Self::job)).with_state(self.clone())
    }

    async fn load(State(Self { scheduler, .. }): State<Self>) -> HeaderMap {
        let since = Duration::from_secs(timestamp_secs() - EXECUTOR_SILENCE_SECONDS);
        let executors = scheduler.state.executor_manager.get_executors_state().await.unwrap_or_default();
        let alive = executors.iter().filter(|(_, heard, _)| heard.is_some_and(|heard| heard > since));
        let threads: u32 = alive.map(|(executor, ..)| executor.specification.vcores).sum();
        let mut headers = HeaderMap::new();
        headers.insert("version", HeaderValue::from_static(VERSION));
        headers.insert("threads", threads.into());
        headers.insert("jobs", (scheduler.pending_job_number() + scheduler.running_job_number()).into());
        headers
    }

    async fn job(State(overseer): State<Self>, Path(job): Path<String>) -> [(&'static str, String); 1] {
        let job = JobId::from(job);
        if let Some((heard, _)) = overseer.signs.lock().get_mut(&job) {
            *heard = Instant::now();
        }
        [(
            "wanted",
            overseer.scheduler.state.task_manager.get_running_job_cache().contains_key(&job).to_string(),
        )]
    }

    async fn awaited(State(overseer): State<Self>, Path(job): Path<String>) {
        overseer.awaited.lock().insert(JobId::from(job), Instant::now());
    }

    /// Their servers, if they live, then run them again.
    pub async fn end_stalled_jobs(&self) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let running = self.scheduler.state.task_manager.get_running_job_cache();
            self.signs.lock().retain(|job, _| running.contains_key(job));
            self.awaited.lock().retain(|job, _| running.contains_key(job));
            for (job, cached) in running.iter() {
                let graph = cached.execution_graph.read().await;
                let mut out: Vec<_> =
                    graph.running_tasks().iter().map(|task| (task.stage_id, task.task_id)).collect();
                out.sort_unstable();
                let (progress, awaits_threads) =
                    ((graph.completed_stages(), out), graph.available_tasks() > 0);
                drop(graph);
                if self.is_stalled(job, progress, awaits_threads) {
                    tracing::warn!("ending job {job}, which no executor works on");
                } else if self.is_abandoned(job) {
                    tracing::warn!("ending job {job}, which no server waits for");
                } else {
                    continue;
                }
                _ = self.scheduler.cancel_job(job.clone()).await;
            }
        }
    }

    fn is_abandoned(&self, job: &JobId) -> bool {
        self.awaited.lock().entry(job.clone()).or_insert_with(Instant::now).elapsed() > SERVER_SILENCE
    }

    fn is_stalled(&self, job: &JobId, progress: Progress, awaits_threads: bool) -> bool {
        let mut signs = self.signs.lock();
        match signs.get(job) {
            Some((heard, earlier)) if *earlier == progress && !awaits_threads => heard.elapsed() > STALL,
            _ => {
                signs.insert(job.clone(), (Instant::now(), progress));
                false
            }
        }
    }
}

async fn ask(mut scheduler: Channel, path: &str) -> Result<HeaderMap, String> {
    let request = Request::get(path).body(tonic::body::Body::empty()).map_err(|error| error.to_string())?;
    let answer = async {
        poll_fn(|context| scheduler.poll_ready(context)).await?;
        scheduler.call(request).await
    };
    let answer = tokio::time::timeout(ANSWER_WAIT, answer).await.map_err(|_| "no answer")?;
    let answer = answer.map_err(|error| match with_causes(&error) {
        cause if cause.contains("certificate") => {
            "it has another worker_secret, or is no scheduler".to_owned()
        }
        cause => cause,
    })?;
    Ok(answer.into_parts().0.headers)
}

/// Asking also tells the scheduler that the job is being worked on.
pub(crate) async fn is_wanted(scheduler: Channel, job: &str) -> Result<bool, String> {
    Ok(ask(scheduler, &format!("/moulin/jobs/{job}"))
        .await?
        .get("wanted")
        .is_some_and(|wanted| wanted == "true"))
}

pub(crate) async fn note_awaited(scheduler: Channel, job: &str) {
    _ = ask(scheduler, &format!("/moulin/awaited/{job}")).await;
}

pub(crate) struct Load {
    pub threads: usize,
    pub jobs: usize,
}

impl Load {
    /// Also fails if the scheduler is of another version, whose functions may differ.
    pub async fn ask(scheduler: Channel) -> Result<Self, String> {
        let headers = ask(scheduler, "/moulin/load").await?;
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        match (text("version"), text("threads").parse(), text("jobs").parse()) {
            (VERSION, Ok(threads), Ok(jobs)) => Ok(Self { threads, jobs }),
            ("", ..) => Err("it is no scheduler".to_owned()),
            (other, ..) => Err(format!("it runs Moulin {other}, not {VERSION}")),
        }
    }
}
