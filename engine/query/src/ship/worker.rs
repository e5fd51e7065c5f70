//! A cluster's two kinds of process, with Moulin's operators and functions.

use std::path::Path;
use std::sync::Arc;

use datafusion::error::DataFusionError;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::PhysicalExtensionCodec;
use moulin_remote::{Executor, Identity, Workplace};
use moulin_storage::partition::PartitionFiles;
use moulin_types::{Error, Result};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::codec::Codec;
use crate::error::from_datafusion;
use crate::interrupt::interruptible;
use crate::memory::{Pools, QueryMemory};

/// Returns only if it fails.
pub async fn serve_scheduler(listener: TcpListener, identity: &Identity) -> Result<()> {
    moulin_remote::serve_scheduler(listener, identity, Arc::new(Codec::default())).await
}

/// Returns only if it fails. Its tasks share so much memory.
pub async fn serve_executor(
    executor: Executor,
    files: PartitionFiles,
    memory_bytes: usize,
    spill_dir: &Path,
) -> Result<()> {
    let environment =
        RuntimeEnvBuilder::new().with_temp_file_path(spill_dir).build().map_err(from_datafusion)?;
    executor
        .serve(Arc::new(Worker { files: Arc::new(files), memory: Pools::new(memory_bytes), environment }))
        .await
}

struct Worker {
    files: Arc<PartitionFiles>,
    memory: Pools,
    environment: RuntimeEnv,
}

impl Workplace for Worker {
    fn codec(&self) -> Arc<dyn PhysicalExtensionCodec> {
        Arc::new(Codec { files: Some(Arc::clone(&self.files)) })
    }

    fn environment(&self) -> Arc<RuntimeEnv> {
        QueryMemory::environment(&self.memory, &self.environment)
    }

    fn stoppable(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        stop: &CancellationToken,
    ) -> Result<Arc<dyn ExecutionPlan>, DataFusionError> {
        interruptible(plan, stop)
    }

    fn explain(&self, error: DataFusionError) -> Error {
        from_datafusion(error)
    }
}
