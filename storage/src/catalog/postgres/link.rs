//! One connection to PostgreSQL, behind calls that block.
//!
//! The calling thread itself writes and reads the socket, and may be any thread, even one of a tokio runtime.
//! A runtime of this module's own only watches the sockets.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use futures::future::{BoxFuture, join, join_all};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use tokio::runtime::{Builder, Runtime};
use tokio_postgres::error::Severity;
use tokio_postgres::types::Type;
use tokio_postgres::{AsyncMessage, Client, Statement};

use super::Address;
use super::values::{self, Param};

const CACHED_STATEMENTS_MAX: usize = 512;
const UNANSWERED_MAX: usize = 512;

pub(super) enum Fault {
    /// The statement failed, and the connection goes on.
    Refused(tokio_postgres::Error),
    /// The connection is of no more use.
    Lost(String),
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        match error.as_db_error() {
            Some(refusal) if refusal.parsed_severity() == Some(Severity::Error) => Self::Refused(error),
            Some(refusal) => Self::Lost(refusal.message().to_owned()),
            None => Self::Lost(match std::error::Error::source(&error) {
                Some(cause) => format!("{error}: {cause}"),
                None => error.to_string(),
            }),
        }
    }
}

pub(super) type Answer<T> = Result<T, tokio_postgres::Error>;

pub(super) struct Link {
    pub client: Arc<Client>,
    /// Polling it moves requests and answers.
    wire: BoxStream<'static, Answer<AsyncMessage>>,
    /// How long an answer may take.
    patience: Duration,
    statements: HashMap<(String, Vec<Type>), Statement>,
    unanswered: Vec<BoxFuture<'static, Answer<()>>>,
    notifications: Vec<String>,
}

impl Link {
    pub fn open(address: &Address, name: &str, patience: Duration) -> Result<Self, Fault> {
        static REACTOR: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
            Builder::new_multi_thread().worker_threads(1).thread_name("postgres").enable_all().build()
        });
        let reactor = REACTOR.as_ref().map_err(|cause| Fault::Lost(cause.to_string()))?;
        let (mut config, tls) = (address.config.clone(), address.tls.clone());
        config.application_name(name);
        // The library's own limit covers only the socket's opening.
        let limit = config
            .get_connect_timeout()
            .map_or(patience, |each| *each * (config.get_hosts().len() as u32 + 1));
        let mut opening = reactor.spawn(async move { config.connect(tls).await });
        let opened = block_for(limit, &mut opening).ok_or_else(no_answer).inspect_err(|_| opening.abort())?;
        let (client, mut connection) = opened.map_err(|cause| Fault::Lost(cause.to_string()))??;
        let (statements, unanswered, notifications) = Default::default();
        let wire = stream::poll_fn(move |context| connection.poll_message(context)).boxed();
        Ok(Self { client: Arc::new(client), wire, patience, statements, unanswered, notifications })
    }

    pub fn prepare(&mut self, sql: &str, params: &[Param]) -> Result<Statement, Fault> {
        let key = (sql.to_owned(), params.iter().map(Param::sql_type).collect::<Vec<_>>());
        if let Some(statement) = self.statements.get(&key) {
            return Ok(statement.clone());
        }
        let client = Arc::clone(&self.client);
        let statement = self.wait(client.prepare_typed(&values::statement(sql), &key.1))?;
        if self.statements.len() >= CACHED_STATEMENTS_MAX {
            self.statements.clear();
        }
        self.statements.insert(key, statement.clone());
        Ok(statement)
    }

    /// Queues a request, whose error the next [`wait`](Self::wait) gives.
    pub fn send(&mut self, request: impl Future<Output = Answer<()>> + Send + 'static) -> Result<(), Fault> {
        let mut request = request.boxed();
        // The first poll gives it its place in the order.
        match (&mut request).now_or_never() {
            Some(answer) => answer?,
            None => self.unanswered.push(request),
        }
        if self.unanswered.len() < UNANSWERED_MAX { Ok(()) } else { self.wait(async { Ok(()) }) }
    }

    /// Waits for all that has been sent, and for one more request. The first error among them stands.
    pub fn wait<T>(&mut self, request: impl Future<Output = Answer<T>>) -> Result<T, Fault> {
        let mut answers = pin!(join(join_all(std::mem::take(&mut self.unanswered)), request));
        let answered = block_for(
            self.patience,
            poll_fn(|context| match answers.poll_unpin(context) {
                Poll::Ready(answers) => Poll::Ready(Ok(answers)),
                Poll::Pending => self.pump(context).map(Err),
            }),
        );
        let (earlier, answer) = answered.ok_or_else(no_answer)??;
        earlier.into_iter().collect::<Answer<()>>()?;
        Ok(answer?)
    }

    /// Writes what is queued and reads what has come, without waiting.
    pub fn stir(&mut self) -> Result<(), Fault> {
        let stirred = block_for(Duration::ZERO, poll_fn(|context| self.pump(context)));
        stirred.map_or(Ok(()), Err)
    }

    /// The payloads that have come, or else the first to come within `time`.
    pub fn notifications(&mut self, time: Duration) -> Result<Vec<String>, Fault> {
        let listening = poll_fn(|context| match self.pump(context) {
            Poll::Pending if !self.notifications.is_empty() => Poll::Ready(Ok(())),
            pumped => pumped.map(Err),
        });
        block_for(time, listening).transpose()?;
        Ok(std::mem::take(&mut self.notifications))
    }

    /// Is ready only once the connection has ended.
    fn pump(&mut self, context: &mut Context) -> Poll<Fault> {
        loop {
            match std::task::ready!(self.wire.poll_next_unpin(context)) {
                Some(Ok(AsyncMessage::Notification(note))) => {
                    self.notifications.push(note.payload().to_owned())
                }
                Some(Ok(_)) => {}
                Some(Err(error)) => {
                    return Poll::Ready(match error.into() {
                        Fault::Refused(error) => Fault::Lost(error.to_string()),
                        lost => lost,
                    });
                }
                None => return Poll::Ready(Fault::Lost("the connection was closed".to_owned())),
            }
        }
    }
}

fn no_answer() -> Fault {
    Fault::Lost("no answer".to_owned())
}

/// `None` once the time is up. Unlike the executors of `futures` and tokio, it may run within another.
fn block_for<T>(time: Duration, work: impl Future<Output = T>) -> Option<T> {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (deadline, waker) = (Instant::now() + time, Waker::from(Arc::new(Unpark(thread::current()))));
    let mut work = pin!(tokio::task::unconstrained(work));
    loop {
        if let Poll::Ready(value) = work.poll_unpin(&mut Context::from_waker(&waker)) {
            return Some(value);
        }
        thread::park_timeout(deadline.checked_duration_since(Instant::now()).filter(|left| !left.is_zero())?);
    }
}
