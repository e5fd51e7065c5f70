//! Work that must stay off the threads of the asynchronous runtime.

use moulin_types::{Error, Result};

/// Runs work that blocks, or takes long, to its end. A panic becomes an error.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::internal)?
}
