//! The settings under which plans are made for a cluster, cut into stages, and run.

use std::sync::Arc;
use std::time::Duration;

use ballista_core::config::{BALLISTA_BROADCAST_JOIN_THRESHOLD_BYTES, BALLISTA_CLIENT_IO_RETRY_WAIT_TIME_MS};
use ballista_core::extension::{EndpointOverrideFn, SessionConfigExt};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionConfig;

use crate::Identity;
use crate::joins::{BROADCAST_BYTES, ShuffleOuterJoins};

pub(crate) const MESSAGE_BYTES_MAX: usize = 1 << 30;
pub(crate) const RETRY_WAIT_MS: u64 = 200;
/// How long a result waits for a server that may have died. A living one has it deleted at once.
pub(crate) const RESULT_KEPT: Duration = Duration::from_secs(6 * 3600);
/// A join's table of fewer rows is sent to every executor, which spares shuffling the other side.
const BROADCAST_ROWS_MAX: usize = 1 << 20;

/// A session like `local`, whose plans Ballista can spread over so many threads.
pub fn for_cluster(local: &SessionState, threads: usize) -> SessionState {
    // With one partition no exchange is planned, and so every join would be a broadcast.
    let mut config = local.config().clone().with_target_partitions(threads.max(2));
    let optimizer = &mut config.options_mut().optimizer;
    optimizer.enable_round_robin_repartition = false;
    optimizer.hash_join_single_partition_threshold_rows = BROADCAST_ROWS_MAX;
    // These filters live in one process's memory.
    let config = config.set_bool("datafusion.optimizer.enable_dynamic_filter_pushdown", false);
    let mut rules = local.physical_optimizers().to_vec();
    rules.insert(0, Arc::new(ShuffleOuterJoins));
    let session = SessionStateBuilder::new_from_existing(local.clone());
    session.with_config(config).with_physical_optimizer_rules(rules).build()
}

/// What a scheduler plans stages under.
pub(crate) fn staging() -> SessionConfig {
    SessionConfig::new_with_ballista().set_usize(BALLISTA_BROADCAST_JOIN_THRESHOLD_BYTES, BROADCAST_BYTES + 1)
}

/// The same, with what it takes to reach an executor.
pub(crate) fn connected(identity: &Identity) -> SessionConfig {
    staging()
        .set_u64(BALLISTA_CLIENT_IO_RETRY_WAIT_TIME_MS, RETRY_WAIT_MS)
        .with_ballista_grpc_client_max_message_size(MESSAGE_BYTES_MAX)
        .with_ballista_use_tls(true)
        .with_ballista_override_create_grpc_client_endpoint(securing(identity))
}

pub(crate) fn securing(identity: &Identity) -> EndpointOverrideFn {
    let identity = identity.clone();
    Arc::new(move |endpoint| Ok(identity.secure(endpoint)?))
}
