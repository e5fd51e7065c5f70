//! Carries errors from an executor to the server. Ballista passes on only their text.

use std::fmt::Display;

use ballista_core::error::BallistaError;
use datafusion::error::DataFusionError;
use moulin_types::Error;

const MARK: &str = "moulin-error-";

/// In hexadecimal, which no quoting on the way changes.
pub(crate) fn send(error: &Error) -> DataFusionError {
    DataFusionError::Execution(format!(
        "{MARK}{}",
        hex::encode(serde_json::to_vec(error).unwrap_or_default())
    ))
}

/// Whatever did not come from [`send`] is the cluster's own trouble.
pub(crate) fn receive(text: &str) -> Error {
    let sent = text.split_once(MARK).and_then(|(_, rest)| {
        let digits = rest.split(|character: char| !character.is_ascii_hexdigit()).next()?;
        serde_json::from_slice(&hex::decode(digits).ok()?).ok()
    });
    sent.unwrap_or_else(|| trouble(text))
}

/// The query may succeed if it is run again.
pub(crate) fn trouble(cause: impl Display) -> Error {
    Error::io("run the query on the warehouse's cluster", cause)
}

/// A transport's error says what happened only in its sources.
pub(crate) fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |cause| cause.source());
    causes.last().unwrap_or(error).to_string()
}

fn of_ballista(error: &DataFusionError) -> Option<&BallistaError> {
    if let DataFusionError::External(cause) = error { cause.downcast_ref() } else { None }
}

/// As [`DataFusionError::find_root`], which stops at Ballista's wrapping.
pub fn root_of(error: &DataFusionError) -> &DataFusionError {
    match of_ballista(error.find_root()) {
        Some(BallistaError::DataFusionError(wrapped)) => root_of(wrapped),
        _ => error.find_root(),
    }
}

/// The error to report, if this root is the cluster's own trouble, such as rows that could not be fetched.
pub fn cluster_trouble(root: &DataFusionError) -> Option<Error> {
    of_ballista(root).map(trouble)
}

pub fn into_datafusion(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}
