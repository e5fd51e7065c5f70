//! Locks on tables and streams, granted in the order they were asked for.
//!
//! They only make writers take turns. Were one ever missed, the catalog's fences would fail the later commit.

mod local;
mod shared;

use std::collections::HashSet;
use std::sync::Arc;

use jiff::Timestamp;
use moulin_storage::{ObjectId, Store};
use moulin_types::{Error, ErrorCode, Result};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use uuid::Uuid;

/// Each waiting statement holds a thread, and enough must stay free for the COMMIT that they wait for.
const WAITERS_MAX: usize = 200;

pub(crate) type TransactionId = i64;

/// A transaction, or a statement outside one, as its locks know it.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Holder {
    pub id: TransactionId,
    /// The transactions of the procedures' callers, which cannot end before this one does.
    pub enclosing: Vec<TransactionId>,
    pub user: String,
    pub session: u64,
    pub started_on: Timestamp,
}

impl Holder {
    fn holds_up(&self, id: TransactionId) -> bool {
        self.id == id || self.enclosing.contains(&id)
    }
}

/// A lock that is held or waited for.
#[derive(Clone, Debug)]
pub(super) struct Claim {
    pub holder: Arc<Holder>,
    pub object: ObjectId,
    pub resource: String,
    pub query_id: Option<Uuid>,
    pub acquired_on: Option<Timestamp>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Attempt {
    AlreadyHeld,
    Granted,
    Refused,
}

/// Whatever can fail may also block.
pub(super) trait Locks: Send + Sync {
    fn try_lock(&self, claim: &Claim) -> Result<Attempt>;

    /// The receiver hears when the lock is granted, and is closed if the holder's transaction ends first.
    fn enqueue(&self, claim: Claim) -> Result<oneshot::Receiver<()>>;

    /// Takes a claim out of its queue unless it has been granted, and gives the transaction that it waited for.
    fn withdraw(&self, claim: &Claim) -> Option<TransactionId>;

    /// Frees all that a transaction holds or waits for.
    fn release(&self, id: TransactionId);

    /// Whether the transaction has kept another from a lock that it holds.
    fn is_in_the_way(&self, id: TransactionId) -> Result<bool>;

    /// A lock's holder comes before its waiters.
    fn claims(&self) -> Result<Vec<Claim>>;
}

/// They are in memory, unless other nodes may share the catalog.
pub(super) fn open(store: &Store) -> Result<Box<dyn Locks>> {
    Ok(match store.open_lock_queues()? {
        Some(queues) => Box::new(shared::SharedLocks(queues)),
        None => Box::<local::LocalLocks>::default(),
    })
}

fn granted_at_once() -> oneshot::Receiver<()> {
    let (grant, granted) = oneshot::channel();
    _ = grant.send(());
    granted
}

/// Fails if the claim may not wait behind the earlier ones.
fn check_wait(earlier: &[Claim], claim: &Claim) -> Result<()> {
    let Some(holder) = holder_of(earlier, claim.object) else { return Ok(()) };
    let why = if closes_cycle(earlier, claim) {
        "waiting for it would be a deadlock".to_owned()
    } else if waiters(earlier).count() >= WAITERS_MAX {
        format!("{WAITERS_MAX} statements already wait for locks")
    } else {
        return Ok(());
    };
    let message = format!("'{}' is locked by transaction {holder}, and {why}.", claim.resource);
    Err(Error::new(ErrorCode::LockRefused, message))
}

fn holder_of(claims: &[Claim], object: ObjectId) -> Option<TransactionId> {
    claims.iter().find(|claim| claim.object == object).map(|claim| claim.holder.id)
}

fn waiters(claims: &[Claim]) -> impl Iterator<Item = &Claim> {
    claims.iter().filter(|claim| claim.acquired_on.is_none())
}

/// Whether the lock's holder waits, through any number of others, for the claim's own transaction.
fn closes_cycle(earlier: &[Claim], claim: &Claim) -> bool {
    let (mut blockers, mut seen) = (Vec::from_iter(holder_of(earlier, claim.object)), HashSet::new());
    while let Some(blocker) = blockers.pop() {
        if claim.holder.holds_up(blocker) {
            return true;
        }
        if seen.insert(blocker) {
            let awaited = waiters(earlier).filter(|waiter| waiter.holder.holds_up(blocker));
            blockers.extend(awaited.filter_map(|waiter| holder_of(earlier, waiter.object)));
        }
    }
    false
}
