//! The queries that are running or can still be asked about.
//!
//! A query runs in a task of its own, so a dropped connection does not stop it, and a request that
//! is sent again joins it. A request id is never run twice while its session remembers it.
//!
//! A finished query lives as long as something owns it. A small result belongs to its session's
//! latest few. One that is read later, or without the session, is kept until it goes unused.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use aws_lc_rs::hmac;
use moulin_engine::{Identity, blocking};
use moulin_types::{Error, ErrorCode, Result};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SetOnce};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

use super::App;
use super::answer::Answer;
use super::envelope::{new_secret, same_secret};
use super::execute::{Submission, execute};
use super::sessions::{ClientKind, ClientSession};

/// Each running statement takes one of tokio's 512 blocking threads, and may use another.
const RUNNING_MAX: usize = 128;
const UNFINISHED_MAX: usize = 4096;
const KEPT_MAX: usize = 50_000;
/// How long a result that holds a new credential waits for a client that fetches it later.
const SECRET_KEPT_FOR: Duration = Duration::from_secs(30);
const SESSION_RESULTS_MAX: usize = 1000;
const SESSION_REQUEST_IDS_MAX: usize = 100_000;

/// What a pass opens, to a request that has no session token.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    Chunks,
    /// Every file of a PUT or GET.
    Files,
    File(&'a str),
}

pub struct Query {
    pub id: Uuid,
    pub cancel: CancellationToken,
    /// Signs its [passes](Self::pass).
    secret: String,
    finished: OnceLock<Instant>,
    pub outcome: SetOnce<Result<Arc<Answer>>>,
    pub identity: Arc<Identity>,
    /// Its result may hold a new credential.
    is_secret: AtomicBool,
    used: Mutex<Instant>,
}

impl Query {
    pub fn pass(&self, scope: Scope) -> String {
        let key = hmac::Key::new(hmac::HMAC_SHA256, self.secret.as_bytes());
        let subject = match scope {
            Scope::Chunks => "chunks".to_owned(),
            Scope::Files => "files".to_owned(),
            Scope::File(name) => format!("file {name}"),
        };
        hex::encode(hmac::sign(&key, subject.as_bytes()))
    }

    pub fn mark_secret(&self) {
        self.is_secret.store(true, Ordering::Release);
    }

    pub fn is_secret(&self) -> bool {
        self.is_secret.load(Ordering::Acquire)
    }

    pub fn unused_for(&self) -> Duration {
        self.used.lock().elapsed()
    }

    pub fn touch(&self) {
        *self.used.lock() = Instant::now();
    }

    pub fn answer(&self) -> Option<&Arc<Answer>> {
        self.outcome.get()?.as_ref().ok()
    }

    pub fn finish(&self, outcome: Result<Answer>) {
        self.touch();
        self.finished.get_or_init(Instant::now);
        assert!(
            self.outcome.set(outcome.map(Arc::new)).is_ok(),
            "only the task that runs a query finishes it"
        );
    }
}

/// What a session remembers of its requests.
#[derive(Default)]
pub struct RequestLog {
    query_ids: HashMap<Arc<str>, Uuid>,
    order: VecDeque<Arc<str>>,
    latest_results: VecDeque<Arc<Query>>,
}

impl RequestLog {
    pub fn query_id(&self, request_id: &str) -> Option<Uuid> {
        self.query_ids.get(request_id).copied()
    }

    pub fn remember(&mut self, request_id: &str, query_id: Uuid) {
        let request_id = Arc::<str>::from(request_id);
        self.query_ids.insert(Arc::clone(&request_id), query_id);
        if let Some(oldest) = push_bounded(&mut self.order, request_id, SESSION_REQUEST_IDS_MAX) {
            self.query_ids.remove(&oldest);
        }
    }
}

/// Returns the item that had to make room.
fn push_bounded<T>(queue: &mut VecDeque<T>, item: T, length_max: usize) -> Option<T> {
    queue.push_back(item);
    if queue.len() > length_max { queue.pop_front() } else { None }
}

pub struct Queries {
    by_id: Mutex<HashMap<Uuid, Weak<Query>>>,
    kept: Mutex<VecDeque<Arc<Query>>>,
    turns: Semaphore,
    tasks: TaskTracker,
}

impl Queries {
    pub fn new() -> Self {
        let tasks = TaskTracker::new();
        // A closed tracker still takes tasks; closing only lets `wait` return when there are none.
        tasks.close();
        Self { by_id: Mutex::default(), kept: Mutex::default(), turns: Semaphore::new(RUNNING_MAX), tasks }
    }

    pub fn register(&self, session: &ClientSession) -> Arc<Query> {
        let query = Arc::new(Query {
            id: Uuid::now_v7(),
            cancel: session.closed.child_token(),
            secret: new_secret(),
            finished: OnceLock::new(),
            outcome: SetOnce::new(),
            identity: Arc::clone(&session.identity),
            is_secret: AtomicBool::new(false),
            used: Mutex::new(Instant::now()),
        });
        self.by_id.lock().insert(query.id, Arc::downgrade(&query));
        query
    }

    fn get(&self, id: &str) -> Option<Arc<Query>> {
        self.by_id.lock().get(&id.parse().ok()?)?.upgrade()
    }

    /// Users see only their own queries, from any of their sessions that has no fewer roles.
    pub fn of_user(&self, caller: &Identity, id: &str) -> Result<Arc<Query>> {
        let may_read = |query: &Query| {
            caller.covers(&query.identity) && (!query.is_secret() || caller.is_like(&query.identity))
        };
        let query = self.get(id).filter(|query| may_read(query)).inspect(|query| query.touch());
        query.ok_or_else(|| {
            let id = moulin_types::excerpt(id.as_bytes());
            Error::new(
                ErrorCode::QueryNotFound,
                format!("Statement {id} not found, or its result has expired."),
            )
        })
    }

    /// A pass lasts for `life` from its query's end, however much it is used.
    pub fn with_pass(&self, id: &str, pass: &str, scope: Scope, life: Duration) -> Option<Arc<Query>> {
        let is_current = |query: &Query| query.finished.get().is_some_and(|end| end.elapsed() < life);
        self.get(id).filter(|query| same_secret(pass, &query.pass(scope)) && is_current(query))
    }

    /// Blocks.
    pub fn drop_unused(&self, unused_max: Duration) {
        self.drop_kept(|query| {
            query.unused_for() >= unused_max || query.is_secret() && query.unused_for() >= SECRET_KEPT_FOR
        });
        self.by_id.lock().retain(|_, query| query.strong_count() > 0);
    }

    /// Frees the disk of the results that have been read to their end. Blocks.
    pub fn drop_spent(&self) {
        self.drop_kept(|query| query.answer().is_some_and(|answer| answer.is_spent()));
    }

    fn drop_kept(&self, goes: impl Fn(&Query) -> bool) {
        let mut kept = self.kept.lock();
        let (dropped, staying): (VecDeque<_>, _) = kept.drain(..).partition(|query| goes(query));
        *kept = staying;
        // Files are deleted outside the lock.
        drop(kept);
        drop(dropped);
    }

    /// Blocks if `is_meant` does.
    pub fn cancel_unfinished(&self, is_meant: impl Fn(&Identity) -> bool) {
        let all: Vec<_> = self.by_id.lock().values().filter_map(Weak::upgrade).collect();
        let meant = all.iter().filter(|query| !query.outcome.initialized() && is_meant(&query.identity));
        meant.for_each(|query| query.cancel.cancel());
    }

    pub async fn all_ended(&self) {
        self.tasks.wait().await;
    }
}

/// Starts the submission, or finds the query that its request id has already started.
pub fn start(
    app: &Arc<App>,
    session: &Arc<ClientSession>,
    request_id: Option<&str>,
    submission: Submission,
) -> Result<Arc<Query>> {
    let mut requests = session.requests.lock();
    if let Some(earlier) = request_id.and_then(|request_id| requests.query_id(request_id)) {
        return app.queries.of_user(&session.identity, &earlier.to_string());
    }
    if app.queries.tasks.len() >= UNFINISHED_MAX {
        return Err(Error::new(
            ErrorCode::LimitExceeded,
            format!("The server already has {UNFINISHED_MAX} unfinished statements."),
        ));
    }
    let query = app.queries.register(session);
    if let Some(request_id) = request_id {
        requests.remember(request_id, query.id);
    }
    let task = run(Arc::clone(app), Arc::clone(session), Arc::clone(&query), submission);
    app.queries.tasks.spawn(session.running.track_future(task));
    Ok(query)
}

async fn run(app: Arc<App>, session: Arc<ClientSession>, query: Arc<Query>, submission: Submission) {
    let (started, is_async) = (Instant::now(), submission.is_async());
    let outcome = match query.cancel.run_until_cancelled(app.queries.turns.acquire()).await {
        None => Err(Error::cancelled()),
        Some(_turn) => {
            let (app, session, query) = (Arc::clone(&app), Arc::clone(&session), Arc::clone(&query));
            blocking(move || execute(&app, &session, &query, submission)).await
        }
    };
    // Neither the statement nor a user's error is logged, since both may quote secrets or data.
    match &outcome {
        Err(error) if matches!(error.code(), ErrorCode::Internal | ErrorCode::Io) => {
            tracing::error!(query = %query.id, %error, "statement failed");
        }
        _ => {
            tracing::debug!(query = %query.id, ok = outcome.is_ok(), elapsed = ?started.elapsed(), "statement ended")
        }
    }
    let is_read_later = session.kind != ClientKind::Page && outcome.as_ref().is_ok_and(Answer::is_read_later);
    let _displaced = if is_async || query.is_secret() || is_read_later {
        query.touch();
        push_bounded(&mut app.queries.kept.lock(), Arc::clone(&query), KEPT_MAX)
    } else {
        push_bounded(&mut session.requests.lock().latest_results, Arc::clone(&query), SESSION_RESULTS_MAX)
    };
    session.touch();
    query.finish(outcome);
}
