//! A cluster's scheduler. It keeps nothing on disk, and executors find a new one by themselves.

use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderMap, HeaderValue, Request};
use axum::routing::get;
use ballista_core::ConfigProducer;
use ballista_core::config::TaskSchedulingPolicy;
use ballista_core::serde::protobuf::scheduler_grpc_server::SchedulerGrpcServer;
use ballista_core::utils::default_session_builder;
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::create_scheduler;
use ballista_scheduler::scheduler_server::{SchedulerServer, timestamp_secs};
use datafusion_proto::physical_plan::PhysicalExtensionCodec;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use futures::future::poll_fn;
use moulin_types::{Error, Result};
use tokio::net::TcpListener;
use tonic::codegen::Service;
use tonic::service::Routes;
use tonic::transport::Channel;
use tonic::transport::server::TcpIncoming;

use crate::Identity;
use crate::codec::Codec;
use crate::fault::with_causes;
use crate::settings::{self, MESSAGE_BYTES_MAX};

/// A busy executor reports every five seconds.
const EXECUTOR_SILENCE_SECONDS: u64 = 8;
/// How long a result waits for a server that may have died. A living one has it deleted at once.
const RESULT_KEPT_SECONDS: u64 = 6 * 3600;
const STATUS_KEPT_SECONDS: u64 = 60;

const LOAD_PATH: &str = "/moulin/load";
const LOAD_WAIT: Duration = Duration::from_secs(5);
const VERSION: &str = env!("CARGO_PKG_VERSION");

type Scheduler = SchedulerServer<LogicalPlanNode, PhysicalPlanNode>;

/// Returns only if it fails.
pub async fn serve_scheduler(
    listener: TcpListener,
    identity: &Identity,
    codec: Arc<dyn PhysicalExtensionCodec>,
) -> Result<()> {
    let config = SchedulerConfig {
        scheduling_policy: TaskSchedulingPolicy::PullStaged,
        executor_timeout_seconds: EXECUTOR_SILENCE_SECONDS,
        no_executors_grace_period_seconds: EXECUTOR_SILENCE_SECONDS,
        expire_dead_executor_interval_seconds: 1,
        finished_job_data_clean_up_interval_seconds: RESULT_KEPT_SECONDS,
        finished_job_state_clean_up_interval_seconds: STATUS_KEPT_SECONDS,
        override_physical_codec: Some(Codec::around(codec)),
        override_create_grpc_client_endpoint: Some(settings::securing(identity)),
        use_tls: true,
        ..SchedulerConfig::default()
    };
    let session = settings::connected(identity);
    let sessions: ConfigProducer = Arc::new(move || session.clone());
    let cluster =
        BallistaCluster::new_memory(config.scheduler_id.clone(), Arc::new(default_session_builder), sessions);
    let scheduler: Scheduler = create_scheduler(cluster, Arc::new(config)).await.map_err(Error::internal)?;
    let service = SchedulerGrpcServer::new(scheduler.clone())
        .max_encoding_message_size(MESSAGE_BYTES_MAX)
        .max_decoding_message_size(MESSAGE_BYTES_MAX);
    let load = get(move || Load::tell(scheduler.clone()));
    let routes = Routes::from(Routes::new(service).into_axum_router().route(LOAD_PATH, load));
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    let served = identity.server()?.add_routes(routes).serve_with_incoming(incoming).await;
    served.map_err(|error| Error::io("serve as a scheduler", with_causes(&error)))
}

/// What Ballista's own protocol does not tell.
pub(crate) struct Load {
    pub threads: usize,
    pub jobs: usize,
}

impl Load {
    async fn tell(scheduler: Scheduler) -> HeaderMap {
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

    /// Also fails if the scheduler is of another version, whose functions may differ.
    pub async fn ask(mut scheduler: Channel) -> Result<Self, String> {
        let request =
            Request::get(LOAD_PATH).body(tonic::body::Body::empty()).map_err(|error| error.to_string())?;
        let answer = async {
            poll_fn(|context| scheduler.poll_ready(context)).await?;
            scheduler.call(request).await
        };
        let answer = tokio::time::timeout(LOAD_WAIT, answer).await.map_err(|_| "no answer")?;
        let answer = answer.map_err(|error| match with_causes(&error) {
            cause if cause.contains("certificate") => {
                "it has another worker_secret, or is no scheduler".to_owned()
            }
            cause => cause,
        })?;
        let text =
            |name| answer.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        match (text("version"), text("threads").parse(), text("jobs").parse()) {
            (VERSION, Ok(threads), Ok(jobs)) => Ok(Self { threads, jobs }),
            ("", ..) => Err("it is no scheduler".to_owned()),
            (other, ..) => Err(format!("it runs Moulin {other}, not {VERSION}")),
        }
    }
}
