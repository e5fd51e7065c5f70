//! A transaction between its BEGIN and its end.
//!
//! Each statement leaves a step in memory: files that are on disk, and the change that will name them. COMMIT
//! applies all steps in one catalog commit. Until then the catalog knows nothing of them, so a crash rolls back.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use moulin_storage::ledger::UncommittedHeads;
use moulin_storage::{ObjectId, Pin, Store, Transaction, UncommittedRows};
use moulin_types::{Error, ErrorCode, Result};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::locks::{self, Holder, Locks, TransactionId};
use crate::StatementContext;

/// How often, within the time that a transaction may be idle, it is looked at.
const CHECKS_PER_IDLE_TIME: u32 = 20;

/// The open transactions and the locks of a server.
pub(crate) struct Transactions {
    pub(super) locks: Box<dyn Locks>,
    open: Mutex<BTreeMap<TransactionId, Weak<OpenTransaction>>>,
    last_id: AtomicU64,
    /// As [`Store::slot`] gives it.
    slot: (u64, u64),
}

impl Transactions {
    pub(crate) fn open(store: &Store) -> Result<Arc<Self>> {
        let (open, last_id) = Default::default();
        Ok(Arc::new(Self { locks: locks::open(store)?, open, last_id, slot: store.slot() }))
    }

    /// The time in nanoseconds, as in Snowflake, so that no id returns after a restart. The remainder tells the nodes
    /// of a cluster apart.
    pub(super) fn new_id(&self) -> TransactionId {
        let (slot, slots) = self.slot;
        self.last_id.fetch_max(Timestamp::now().as_microsecond().unsigned_abs() * 1000, Ordering::Relaxed);
        (self.last_id.fetch_add(slots, Ordering::Relaxed) / slots * slots + slot).cast_signed()
    }

    pub(super) fn running(&self) -> Vec<Arc<OpenTransaction>> {
        let open: Vec<_> = self.open.lock().values().cloned().collect();
        open.iter().filter_map(Weak::upgrade).collect()
    }
}

/// Work that must wait until a transaction is durable, such as deleting the files that it loaded. It may block.
pub type AfterCommit = Box<dyn FnOnce() + Send>;

pub(super) type Effect = Box<dyn FnOnce(&Transaction) -> Result<Option<AfterCommit>> + Send>;

/// What one statement has done to one table, as the later statements of its transaction see it.
pub struct OwnWrites {
    pub table: ObjectId,
    pub rows: UncommittedRows,
    pub ledger: UncommittedHeads,
}

pub(super) struct Step {
    /// The procedure calls that the statement ran within.
    pub calls: Vec<TransactionId>,
    pub writes: Vec<OwnWrites>,
    pub effect: Effect,
}

enum State {
    Running {
        steps: Vec<Step>,
        pin: Pin,
    },
    Ended,
    /// Rolled back from outside. Its session must hear of that before it goes on.
    Aborted(&'static str),
}

struct Activity {
    statements: usize,
    idle_since: Instant,
}

pub(super) struct OpenTransaction {
    pub holder: Arc<Holder>,
    pub name: String,
    /// The id of the procedure call that began it, or 0.
    pub scope: TransactionId,
    pub start_version: u64,
    /// Statements that write, and COMMIT, run one at a time.
    pub turn: Arc<tokio::sync::Mutex<()>>,
    all: Arc<Transactions>,
    state: Mutex<State>,
    activity: Mutex<Activity>,
    _watch: AbortOnDropHandle<()>,
}

/// Keeps a transaction from counting as abandoned.
pub(super) struct Busy(Arc<OpenTransaction>);

impl Drop for Busy {
    fn drop(&mut self) {
        let mut activity = self.0.activity.lock();
        *activity = Activity { statements: activity.statements - 1, idle_since: Instant::now() };
    }
}

impl OpenTransaction {
    pub fn begin(
        context: &StatementContext,
        name: Option<String>,
        scope: TransactionId,
    ) -> Result<Arc<Self>> {
        let (all, settings) = (Arc::clone(&context.engine().transactions), context.engine().settings());
        let limits = [settings.transaction_idle_ms, settings.session_idle_ms].map(Duration::from_millis);
        let pin = context.store().pin();
        let start_version = context.store().read(|reader| reader.version())?;
        let transaction = Arc::new_cyclic(|own| Self {
            holder: context.new_holder(),
            name: name.unwrap_or_else(|| uuid::Uuid::new_v4().to_string()),
            scope,
            start_version,
            turn: Arc::default(),
            all: Arc::clone(&all),
            state: Mutex::new(State::Running { steps: Vec::new(), pin }),
            activity: Mutex::new(Activity { statements: 0, idle_since: Instant::now() }),
            _watch: AbortOnDropHandle::new(tokio::spawn(abort_once_abandoned(own.clone(), limits))),
        });
        all.open.lock().insert(transaction.holder.id, Arc::downgrade(&transaction));
        Ok(transaction)
    }

    pub fn busy(self: &Arc<Self>) -> Busy {
        self.activity.lock().statements += 1;
        Busy(Arc::clone(self))
    }

    /// Lends the steps so far. Fails if the transaction is over.
    pub fn with_steps<T>(&self, use_steps: impl FnOnce(&mut Vec<Step>) -> T) -> Result<T> {
        match &mut *self.state.lock() {
            State::Running { steps, .. } => Ok(use_steps(steps)),
            over => Err(self.refusal(over)),
        }
    }

    pub fn has_ended(&self) -> bool {
        matches!(*self.state.lock(), State::Ended)
    }

    fn refusal(&self, state: &State) -> Error {
        let id = self.holder.id;
        let message = match state {
            State::Aborted(why) => {
                format!("Transaction {id} was aborted and rolled back, as {why}. Use ROLLBACK to end it.")
            }
            _ => format!("Transaction {id} ended while this statement ran."),
        };
        Error::new(ErrorCode::TransactionAborted, message)
    }

    /// Whatever the outcome, the transaction is over.
    pub async fn commit(&self, context: &StatementContext) -> Result<()> {
        let state = std::mem::replace(&mut *self.state.lock(), State::Ended);
        let result = match state {
            State::Running { steps, pin } if !steps.is_empty() => {
                let apply = move |tx: &Transaction| {
                    steps.into_iter().filter_map(|step| (step.effect)(tx).transpose()).collect()
                };
                let result: Result<Vec<_>> = context.commit(apply).await;
                drop(pin);
                result.map_err(|error| match error.code() {
                    // The outcome may be unknown, which the message then says.
                    ErrorCode::Io => error,
                    code => Error::new(code, format!("The transaction was rolled back. {error}")),
                })
            }
            State::Aborted(why) => Err(Error::new(
                ErrorCode::TransactionAborted,
                format!("Transaction {} was aborted and rolled back, as {why}.", self.holder.id),
            )),
            _ => Ok(Vec::new()),
        };
        self.release();
        for work in result? {
            context
                .blocking(|_| {
                    work();
                    Ok(())
                })
                .await?;
        }
        Ok(())
    }

    pub fn rollback(&self) {
        self.stop(State::Ended);
    }

    /// Returns whether it was still running.
    pub fn abort(&self, why: &'static str) -> bool {
        self.stop(State::Aborted(why))
    }

    /// A transaction that is being committed keeps its locks until that is done.
    fn stop(&self, end: State) -> bool {
        let mut state = self.state.lock();
        if !matches!(*state, State::Running { .. }) {
            return false;
        }
        let undone = std::mem::replace(&mut *state, end);
        drop(state);
        self.release();
        drop(undone);
        true
    }

    fn release(&self) {
        self.all.open.lock().remove(&self.holder.id);
        self.all.locks.release(self.holder.id);
    }
}

impl Drop for OpenTransaction {
    fn drop(&mut self) {
        self.release();
    }
}

/// The limits are how long a transaction may be idle in another's way, and how long at all.
async fn abort_once_abandoned(transaction: Weak<OpenTransaction>, [blocking_max, idle_max]: [Duration; 2]) {
    loop {
        tokio::time::sleep(blocking_max.min(idle_max) / CHECKS_PER_IDLE_TIME).await;
        let Some(transaction) = transaction.upgrade() else { continue };
        let idle = match *transaction.activity.lock() {
            Activity { statements: 0, idle_since } => idle_since.elapsed(),
            _ => Duration::ZERO,
        };
        let (all, id) = (Arc::clone(&transaction.all), transaction.holder.id);
        let is_in_the_way = || crate::blocking(move || all.locks.is_in_the_way(id));
        if idle >= idle_max || (idle >= blocking_max && is_in_the_way().await == Ok(true)) {
            transaction.abort("it was idle for too long");
            return;
        }
    }
}
