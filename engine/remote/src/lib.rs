//! Remote warehouses, on Apache Ballista: the scheduler, the executor, and the client that hands them a plan.
//!
//! It knows DataFusion's operators and none of Moulin's, which come with a codec from the crate above.

mod client;
mod codec;
mod executor;
mod fault;
mod identity;
mod job;
mod joins;
mod oversight;
mod remote_exec;
mod scheduler;
mod settings;

pub use client::{Cluster, Clusters};
pub use executor::{Executor, Workplace};
pub use fault::{cluster_trouble, into_datafusion, root_of};
pub use identity::Identity;
pub use job::{Job, distributes};
pub use scheduler::serve_scheduler;
pub use settings::for_cluster;
