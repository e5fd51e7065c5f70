//! A cluster's scheduler. It keeps nothing on disk, and executors find a new one by themselves.

use std::sync::Arc;

use ballista_core::ConfigProducer;
use ballista_core::config::TaskSchedulingPolicy;
use ballista_core::serde::protobuf::scheduler_grpc_server::SchedulerGrpcServer;
use ballista_core::utils::default_session_builder;
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::create_scheduler;
use datafusion_proto::physical_plan::PhysicalExtensionCodec;
use moulin_types::{Error, Result};
use tokio::net::TcpListener;
use tonic::service::Routes;
use tonic::transport::server::TcpIncoming;

use crate::Identity;
use crate::codec::Codec;
use crate::fault::with_causes;
use crate::oversight::{EXECUTOR_SILENCE_SECONDS, Overseer, Scheduler};
use crate::settings::{self, MESSAGE_BYTES_MAX, RESULT_KEPT};

const STATUS_KEPT_SECONDS: u64 = 60;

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
        finished_job_data_clean_up_interval_seconds: RESULT_KEPT.as_secs(),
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
    let overseer = Overseer::of(scheduler);
    let routes = Routes::from(Routes::new(service).into_axum_router().merge(overseer.routes()));
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    tokio::select! {
        served = identity.server()?.add_routes(routes).serve_with_incoming(incoming) => {
            served.map_err(|error| Error::io("serve as a scheduler", with_causes(&error)))
        }
        () = overseer.end_stalled_jobs() => Ok(()),
    }
}
