//! Several nodes on one catalog in PostgreSQL.
//!
//! A node's membership is its lease on everything: its new files, its pins, its temporary objects and its task runs.
//! It keeps it by heartbeats, and each of its commits checks it under the write lock. So once another node has
//! evicted it, it can commit nothing, and it must start again.
//!
//! Which node does a piece of background work follows from a hash over the members. Two may disagree for a moment,
//! which wastes work and no more, because every commit checks the ledger head, offset or run that it started from.

mod commits;
pub(crate) mod folder;
pub(crate) mod heartbeat;
mod locks;
pub(crate) mod members;
mod runs;
mod share;
pub(crate) mod start;
#[cfg(test)]
pub(crate) mod tests;
mod transfer;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use moulin_types::{Error, Result};
use parking_lot::RwLock;
use tokio::sync::watch;

pub(crate) use commits::Stamps;
pub use locks::{LockClaim, LockQueues, Queued};
pub use share::Share;
pub(crate) use transfer::copy_to_file;
pub use transfer::move_catalog;

use crate::Store;
use crate::catalog::postgres::{Address, Purpose};
use crate::catalog::sql::Connection;

/// Session ids are dealt out among this many slots.
pub(crate) const NODES_MAX: u64 = 64;

#[derive(Clone)]
pub struct ClusterSettings {
    /// `postgres://..`, which may hold a password.
    pub catalog: String,
    /// What every node mounts. Without one, the data folder.
    pub shared_dir: Option<PathBuf>,
    /// How long a node may be silent before it is evicted.
    pub node_timeout: Duration,
}

/// This process as a member.
pub(crate) struct Node {
    pub id: u64,
    pub slot: u64,
    pub address: Arc<Address>,
    /// The id that the catalog and the shared folder hold.
    pub cluster: String,
    /// Their ids, as of the latest heartbeat.
    members: RwLock<Arc<[u64]>>,
    is_evicted: watch::Sender<bool>,
}

impl Node {
    /// Writes the catalog's tables anew, without what has been deleted or overwritten.
    pub(crate) fn scrub_catalog(&self) -> Result<()> {
        let connection = Connection::connect(&self.address, Purpose::Administration)?;
        // New readers queue behind it, and one of them may be what an earlier reader waits for.
        connection.run("SET lock_timeout = '5s'")?;
        connection.tables()?.iter().try_for_each(|table| connection.run(&format!("VACUUM FULL {table}")))
    }

    fn note_eviction(&self) -> Error {
        self.is_evicted.send_replace(true);
        evicted()
    }
}

fn evicted() -> Error {
    Error::io(
        "stay in the cluster",
        "this node was silent for too long, and its work has moved to the others",
    )
}

impl Store {
    /// Whether other nodes may be using the catalog.
    pub fn is_clustered(&self) -> bool {
        self.node.is_some()
    }

    /// A number that no other node has now, and the bound of all such numbers.
    pub fn slot(&self) -> (u64, u64) {
        self.node.as_ref().map_or((0, 1), |node| (node.slot, NODES_MAX))
    }

    /// Ends once this node has been evicted, after which the process must end too.
    pub async fn eviction(&self) -> Error {
        match &self.node {
            Some(node) => drop(node.is_evicted.subscribe().wait_for(|is_evicted| *is_evicted).await),
            None => std::future::pending().await,
        }
        evicted()
    }

    /// Hands this node's work to the others at once. It can commit nothing afterwards. Blocks.
    pub fn leave_cluster(&self) -> Result<()> {
        let Some(id) = self.node.as_ref().map(|node| node.id) else { return Ok(()) };
        self.commit(move |tx| tx.evict(id)).wait()
    }
}
