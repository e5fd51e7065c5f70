//! Runs parts of a plan on a remote warehouse.
//!
//! The server binds and plans as ever, so rights, policies and the snapshot are settled before anything is sent. Each
//! largest branch that executors can run becomes a job, and the operators above stay here.

mod codec;
mod cut;
mod worker;

use datafusion::common::Result;
use datafusion::error::DataFusionError;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use codec::PortableAggregate;
pub use cut::Remote;
pub use worker::{serve_executor, serve_scheduler};

/// Not JSON, which has no NaN and triples the size of bytes.
pub(crate) fn pack(value: &impl Serialize) -> Result<Vec<u8>> {
    rmp_serde::to_vec_named(value).map_err(|error| DataFusionError::External(error.into()))
}

pub(crate) fn unpack<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    rmp_serde::from_slice(bytes).map_err(|error| DataFusionError::External(error.into()))
}
