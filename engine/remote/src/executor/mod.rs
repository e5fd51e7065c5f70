//! A cluster's executor: it asks the scheduler for tasks, and serves their output to its peers and to servers.

mod leftovers;
mod task;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_flight::flight_service_server::FlightServiceServer;
use ballista_core::BALLISTA_PROTOCOL_VERSION;
use ballista_core::ids::new_instance_id;
use ballista_core::serde::protobuf::ExecutorRegistration;
use ballista_core::serde::scheduler::{ExecutorOperatingSystemSpecification, ExecutorSpecification};
use ballista_core::serde::{BallistaCodec, BallistaLogicalExtensionCodec};
use ballista_executor::execution_loop::poll_loop;
use ballista_executor::flight_service::BallistaFlightService;
use ballista_executor::health::ExecutorHealth;
use ballista_executor::metrics::ExecutorMetricsCollector;
use datafusion::error::DataFusionError;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::PhysicalExtensionCodec;
use moulin_types::{Error, Result};
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tonic::transport::Channel;
use tonic::transport::server::TcpIncoming;

use crate::Identity;
use crate::client::scheduler_client;
use crate::codec::Codec;
use crate::fault::with_causes;
use crate::oversight::Load;
use crate::settings::{self, MESSAGE_BYTES_MAX};
use task::Tasks;

/// A stage starts only at the poll after its inputs are reported, so polls are quick while there is work about.
const POLL_BUSY: Duration = Duration::from_millis(4);
const POLL_IDLE: Duration = Duration::from_millis(50);
const BUSY_FOR: Duration = Duration::from_secs(2);
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const REPORT_INTERVAL: Duration = Duration::from_secs(30);

/// What tasks need of the engine whose plans they run.
pub trait Workplace: Send + Sync + 'static {
    fn codec(&self) -> Arc<dyn PhysicalExtensionCodec>;

    /// For one task.
    fn environment(&self) -> Arc<RuntimeEnv>;

    /// The same plan, which ends soon after `stop` is cancelled.
    fn stoppable(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        stop: &CancellationToken,
    ) -> Result<Arc<dyn ExecutionPlan>, DataFusionError>;

    fn explain(&self, error: DataFusionError) -> Error;
}

pub struct Executor {
    pub listener: TcpListener,
    /// The name or address at which the others reach the listener.
    pub host: String,
    /// `HOST:PORT`.
    pub scheduler: String,
    pub identity: Identity,
    pub threads: usize,
    pub shuffle_dir: PathBuf,
}

struct Unrecorded;

impl ExecutorMetricsCollector for Unrecorded {
    fn record_stage(
        &self,
        _: &ballista_core::JobId,
        _: usize,
        _: usize,
        _: Arc<dyn ballista_executor::execution_engine::QueryStageExecutor>,
    ) {
    }
}

impl Executor {
    /// Waits for the scheduler, and returns only if it fails.
    pub async fn serve(self, workplace: Arc<dyn Workplace>) -> Result<()> {
        let channel = self.identity.channel(&self.scheduler)?;
        let port = self.listener.local_addr().map_err(|cause| Error::io("listen", cause))?.port().into();
        let registration = ExecutorRegistration {
            id: new_instance_id(),
            host: Some(self.host),
            port,
            grpc_port: port,
            specification: Some(ExecutorSpecification::default().with_vcores(self.threads as u32).into()),
            os_info: Some(ExecutorOperatingSystemSpecification::default().into()),
            ballista_protocol_version: BALLISTA_PROTOCOL_VERSION,
        };
        let (dir, config) = (self.shuffle_dir.to_string_lossy(), settings::connected(&self.identity));
        let logical = Arc::new(BallistaLogicalExtensionCodec::default());
        let codec: BallistaCodec = BallistaCodec::new(logical, Codec::around(workplace.codec()));
        let tasks = Arc::new(Tasks::new(Arc::clone(&workplace), channel.clone()));
        let executor = Arc::new(ballista_executor::executor::Executor::new(
            registration,
            &dir,
            Arc::new(move |_| Ok(workplace.environment())),
            Arc::new(move || config.clone()),
            Arc::default(),
            Arc::new(Unrecorded),
            self.threads,
            Arc::clone(&tasks) as _,
        ));
        let outputs = FlightServiceServer::new(BallistaFlightService::new(dir.into_owned()))
            .max_encoding_message_size(MESSAGE_BYTES_MAX)
            .max_decoding_message_size(MESSAGE_BYTES_MAX);
        let incoming = TcpIncoming::from(self.listener).with_nodelay(Some(true));
        let serving = self.identity.server()?.add_service(outputs).serve_with_incoming(incoming);
        let poll_now = Arc::new(Notify::new());
        let working = async {
            while !is_reached(&self.scheduler, &channel).await {
                tokio::time::sleep(CHECK_INTERVAL).await;
            }
            tracing::info!("taking tasks from the scheduler at {}", self.scheduler);
            let (scheduler, notify) = (scheduler_client(channel.clone()), Some(Arc::clone(&poll_now)));
            poll_loop(scheduler, executor, codec, notify, None, ExecutorHealth::new()).await
        };
        let reporting = async {
            loop {
                tokio::time::sleep(REPORT_INTERVAL).await;
                is_reached(&self.scheduler, &channel).await;
            }
        };
        tokio::select! {
            ended = serving => ended.map_err(|error| Error::io("serve as an executor", with_causes(&error))),
            ended = working => ended.map_err(|error| Error::io("ask the scheduler for tasks", error)),
            () = reporting => Ok(()),
            () = tasks.leftovers.sweep(&self.shuffle_dir, channel.clone()) => Ok(()),
            () = pace(&poll_now, &tasks) => Ok(()),
        }
    }
}

/// Logs why not.
async fn is_reached(address: &str, scheduler: &Channel) -> bool {
    let load = Load::ask(scheduler.clone()).await;
    load.inspect_err(|cause| tracing::warn!("cannot use the scheduler at {address}: {cause}")).is_ok()
}

async fn pace(poll_now: &Notify, tasks: &Tasks) {
    let (mut seen, mut busy_at) = (0, Instant::now());
    loop {
        if std::mem::replace(&mut seen, tasks.ended()) != seen {
            busy_at = Instant::now();
        }
        poll_now.notify_one();
        tokio::time::sleep(if busy_at.elapsed() < BUSY_FOR { POLL_BUSY } else { POLL_IDLE }).await;
    }
}
