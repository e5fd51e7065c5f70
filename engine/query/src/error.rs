//! Carries our errors through DataFusion with their codes intact.

use datafusion::error::DataFusionError;
pub(crate) use moulin_remote::into_datafusion;
use moulin_remote::{cluster_trouble, root_of};
use moulin_types::{Error, ErrorCode};

/// Running out of memory says nothing of the rows, and may make the query try another plan.
pub(crate) fn concealed(error: DataFusionError) -> DataFusionError {
    match error.find_root() {
        DataFusionError::ResourcesExhausted(_) => error,
        _ => into_datafusion(from_datafusion(error).concealed()),
    }
}

pub(crate) fn from_datafusion(error: DataFusionError) -> Error {
    let root = root_of(&error);
    let mut causes = std::iter::successors(Some(root as &dyn std::error::Error), |cause| cause.source());
    if let Some(ours) = causes.find_map(|cause| cause.downcast_ref::<Error>()) {
        return ours.clone();
    }
    match root {
        DataFusionError::ResourcesExhausted(detail) => Error::new(
            ErrorCode::LimitExceeded,
            format!(
                "The query needs more memory than the query_memory setting or its warehouse allows: {detail}"
            ),
        ),
        DataFusionError::IoError(cause) => Error::io("run the query", cause),
        DataFusionError::NotImplemented(what) => Error::unsupported(what),
        _ => cluster_trouble(root).unwrap_or_else(|| Error::internal(&error)),
    }
}
