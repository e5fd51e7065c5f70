//! Stopping a statement: on request, after its timeout, or when nobody waits for it any longer.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use moulin_storage::Pin;
use moulin_types::{Error, ErrorCode, Result};
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

/// Cancels a statement's token when its time is up, and when dropped.
pub(crate) struct Deadline {
    stop: DropGuard,
    timeout: Duration,
    due: Instant,
    cause: Arc<OnceLock<Error>>,
}

impl Deadline {
    pub(crate) fn start(cancel: CancellationToken, timeout: Duration, cause: Arc<OnceLock<Error>>) -> Self {
        let (token, due) = (cancel.clone(), Instant::now() + timeout);
        tokio::spawn(async move {
            if tokio::time::timeout_at(due, token.cancelled()).await.is_err() {
                token.cancel();
            }
        });
        Self { stop: cancel.drop_guard(), timeout, due, cause }
    }

    /// Tells a timeout, or a warehouse's cause, from the cancellation that enforces it.
    pub(crate) fn explain(&self, error: Error) -> Error {
        match self.cause.get() {
            _ if error.code() != ErrorCode::Cancelled => error,
            Some(cause) => cause.clone(),
            None if Instant::now() < self.due => error,
            None => timed_out(self.timeout),
        }
    }

    /// Keeps watch while a query's rows are read. The first error drops `rows`, which ends the query,
    /// and with them `pin`.
    pub(crate) fn watch<T: Send + 'static>(
        self,
        rows: BoxStream<'static, Result<T>>,
        pin: Option<Pin>,
    ) -> BoxStream<'static, Result<T>> {
        stream::try_unfold((self, rows, pin), |(deadline, mut rows, pin)| async move {
            let next = unless_cancelled(deadline.stop.token(), async { rows.next().await.transpose() }).await;
            Ok(next.map_err(|error| deadline.explain(error))?.map(|batch| (batch, (deadline, rows, pin))))
        })
        .boxed()
    }
}

pub(crate) fn timed_out(timeout: Duration) -> Error {
    let seconds = timeout.as_secs();
    let message = format!(
        "Statement reached its statement or warehouse timeout of {seconds} second(s) and was canceled."
    );
    Error::new(ErrorCode::Timeout, message)
}

/// Abandons `work` on cancellation, so it must be work that commits nothing.
pub(crate) async fn unless_cancelled<T>(
    cancel: &CancellationToken,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::select! {
        biased;
        () = cancel.cancelled() => Err(Error::cancelled()),
        result = work => result,
    }
}
