//! A server's side: choosing a cluster, running a job on it, and fetching the result.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use ballista_core::BALLISTA_VERSION;
use ballista_core::client::BallistaClient;
use ballista_core::extension::BallistaConfigGrpcEndpoint;
use ballista_core::serde::protobuf::execute_query_params::Query;
use ballista_core::serde::protobuf::execute_query_result::Result as Submitted;
use ballista_core::serde::protobuf::job_status::Status;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::serde::protobuf::{
    CancelJobParams, CleanJobDataParams, ExecuteQueryParams, GetJobStatusParams, PartitionLocation,
    RemoveSessionParams,
};
use ballista_core::version::BALLISTA_VERSION_HEADER;
use datafusion::execution::SendableRecordBatchStream;
use futures::future::join_all;
use moulin_types::{Error, Result};
use tokio::runtime::Handle;
use tonic::metadata::MetadataValue;
use tonic::transport::Channel;
use uuid::Uuid;

use crate::fault::{self, trouble, with_causes};
use crate::oversight::{AWAITING_INTERVAL, Load, note_awaited};
use crate::settings::{MESSAGE_BYTES_MAX, RETRY_WAIT_MS, securing};
use crate::{Identity, Job};

const POLL_MIN: Duration = Duration::from_millis(2);
const POLL_MAX: Duration = Duration::from_millis(200);
/// A scheduler that was restarted has no status for a job, but neither has one that is still planning it.
const UNKNOWN_MAX: Duration = Duration::from_secs(30);
const FETCH_ATTEMPTS: u8 = 2;

pub(crate) fn scheduler_client(channel: Channel) -> SchedulerGrpcClient<Channel> {
    let client = SchedulerGrpcClient::new(channel);
    client.max_encoding_message_size(MESSAGE_BYTES_MAX).max_decoding_message_size(MESSAGE_BYTES_MAX)
}

pub(crate) async fn job_status(
    scheduler: &mut SchedulerGrpcClient<Channel>,
    job: &str,
) -> Result<Option<Status>> {
    let answer = scheduler.get_job_status(GetJobStatusParams { job_id: job.to_owned() }).await;
    Ok(answer.map_err(|error| trouble(with_causes(&error)))?.into_inner().status.and_then(|job| job.status))
}

/// The clusters that serve one warehouse, by their schedulers' addresses.
pub struct Clusters {
    identity: Identity,
    schedulers: Vec<(String, OnceLock<Result<Channel>>)>,
}

impl Clusters {
    pub fn new(identity: Identity, addresses: &[String]) -> Self {
        Self {
            identity,
            schedulers: addresses.iter().map(|address| (address.clone(), OnceLock::new())).collect(),
        }
    }

    /// Of those that answer and have executors, the one with the most threads for each job.
    pub async fn least_busy(&self) -> Result<Cluster> {
        let asked = self.schedulers.iter().map(|(address, channel)| async move {
            let channel = channel.get_or_init(|| self.identity.channel(address)).clone();
            let channel = channel.map_err(|error| error.to_string())?;
            match Load::ask(channel.clone()).await {
                Ok(load) if load.threads > 0 => Ok((load, channel)),
                Ok(_) => Err(format!("{address} has no executors")),
                Err(cause) => Err(format!("{address}: {cause}")),
            }
        });
        let answers = join_all(asked).await;
        let share = |load: &Load| load.threads as f64 / (load.jobs + 1) as f64;
        let Some((load, channel)) =
            answers.iter().flatten().min_by(|a, b| share(&b.0).total_cmp(&share(&a.0)))
        else {
            let causes: Vec<_> = answers.into_iter().filter_map(Result::err).collect();
            return Err(Error::io("reach a cluster of the warehouse", causes.join("; ")));
        };
        Ok(Cluster { threads: load.threads, identity: self.identity.clone(), scheduler: channel.clone() })
    }
}

#[derive(Clone)]
pub struct Cluster {
    /// Of all its executors.
    pub threads: usize,
    identity: Identity,
    scheduler: Channel,
}

/// Dropping it stops the job, and deletes its files.
pub(crate) struct Submission {
    scheduler: SchedulerGrpcClient<Channel>,
    session_id: String,
    job_id: String,
    is_over: bool,
    runtime: Handle,
    pub outputs: Vec<PartitionLocation>,
}

impl Drop for Submission {
    fn drop(&mut self) {
        let (mut scheduler, is_over) = (self.scheduler.clone(), self.is_over);
        let (session_id, job_id) = (self.session_id.clone(), self.job_id.clone());
        // If these fail, the scheduler cleans up by itself, later.
        self.runtime.spawn(async move {
            if !is_over {
                _ = scheduler.cancel_job(CancelJobParams { job_id: job_id.clone() }).await;
            }
            _ = scheduler.clean_job_data(CleanJobDataParams { job_id, remove_stage_ids: Vec::new() }).await;
            _ = scheduler.remove_session(RemoveSessionParams { session_id }).await;
        });
    }
}

impl Cluster {
    /// Returns once the job's whole result is on the executors' disks.
    pub(crate) async fn run(&self, job: &Job) -> Result<Submission> {
        let (cluster, plan, settings) = (self.clone(), job.plan.clone(), job.settings.clone());
        let session_id = Uuid::new_v4().to_string();
        let operation_id = session_id.clone();
        let query =
            ExecuteQueryParams { query: Some(Query::PhysicalPlan(plan)), settings, session_id, operation_id };
        // In a task of its own, so that a query that is cancelled meanwhile still stops its job.
        let mut submission = tokio::spawn(cluster.submit(query)).await.map_err(Error::internal)??;
        let (started, mut noted) = (Instant::now(), Instant::now());
        let outcome = loop {
            if noted.elapsed() > AWAITING_INTERVAL {
                noted = Instant::now();
                note_awaited(self.scheduler.clone(), &submission.job_id).await;
            }
            match job_status(&mut submission.scheduler, &submission.job_id).await? {
                Some(Status::Successful(done)) => break Ok(done.partition_location),
                Some(Status::Failed(failure)) => break Err(fault::receive(&failure.error)),
                None if started.elapsed() > UNKNOWN_MAX => {
                    return Err(trouble("the scheduler has lost the job"));
                }
                _ => tokio::time::sleep((started.elapsed() / 20).clamp(POLL_MIN, POLL_MAX)).await,
            }
        };
        submission.is_over = true;
        submission.outputs = outcome?;
        Ok(submission)
    }

    async fn submit(self, query: ExecuteQueryParams) -> Result<Submission> {
        let (mut scheduler, mut request) = (scheduler_client(self.scheduler), tonic::Request::new(query));
        request.metadata_mut().insert(BALLISTA_VERSION_HEADER, MetadataValue::from_static(BALLISTA_VERSION));
        let answer = scheduler.execute_query(request).await.map_err(|error| trouble(with_causes(&error)))?;
        match answer.into_inner().result {
            Some(Submitted::Success(taken)) => Ok(Submission {
                scheduler,
                session_id: taken.session_id,
                job_id: taken.job_id,
                is_over: false,
                runtime: Handle::current(),
                outputs: Vec::new(),
            }),
            refusal => Err(fault::receive(&format!("{refusal:?}"))),
        }
    }

    pub(crate) async fn fetch(&self, output: PartitionLocation) -> Result<SendableRecordBatchStream> {
        let layout = output.layout();
        let (executor, id) = (output.executor_meta.zip(output.partition_id))
            .ok_or_else(|| Error::internal("a job's output has no place"))?;
        let secure = Some(Arc::new(BallistaConfigGrpcEndpoint::new(securing(&self.identity))));
        let (host, port) = (&executor.host, executor.port as u16);
        let client = BallistaClient::try_new(
            host,
            port,
            MESSAGE_BYTES_MAX,
            true,
            secure,
            FETCH_ATTEMPTS,
            RETRY_WAIT_MS,
            0,
            0,
        );
        let mut client = client.await.map_err(trouble)?;
        client.fetch_partition(&executor.id, &id.into(), output.file_id, layout, false).await.map_err(trouble)
    }
}
