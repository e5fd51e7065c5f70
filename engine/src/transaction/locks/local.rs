//! The locks of a server that has its catalog to itself.

use std::collections::{HashMap, VecDeque};

use jiff::Timestamp;
use moulin_storage::ObjectId;
use moulin_types::Result;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{Attempt, Claim, Locks, TransactionId, check_wait, granted_at_once};

struct Lock {
    held: Claim,
    waiters: VecDeque<(Claim, oneshot::Sender<()>)>,
    /// Whether its holder has kept another from it.
    is_wanted: bool,
}

#[derive(Default)]
pub(super) struct LocalLocks(Mutex<HashMap<ObjectId, Lock>>);

impl Locks for LocalLocks {
    fn try_lock(&self, claim: &Claim) -> Result<Attempt> {
        Ok(attempt(&mut self.0.lock(), claim))
    }

    fn enqueue(&self, claim: Claim) -> Result<oneshot::Receiver<()>> {
        let locks = &mut *self.0.lock();
        if attempt(locks, &claim) != Attempt::Refused {
            return Ok(granted_at_once());
        }
        check_wait(&claims(locks), &claim)?;
        let (grant, granted) = oneshot::channel();
        locks.get_mut(&claim.object).expect("a refused lock is held").waiters.push_back((claim, grant));
        Ok(granted)
    }

    fn withdraw(&self, claim: &Claim) -> Option<TransactionId> {
        let mut locks = self.0.lock();
        let lock = locks.get_mut(&claim.object)?;
        lock.waiters.retain(|(waiter, _)| waiter.holder.id != claim.holder.id);
        Some(lock.held.holder.id).filter(|holder| *holder != claim.holder.id)
    }

    fn release(&self, id: TransactionId) {
        self.0.lock().retain(|_, lock| {
            lock.waiters.retain(|(waiter, grant)| waiter.holder.id != id && !grant.is_closed());
            if lock.held.holder.id != id {
                return true;
            }
            let Some((next, grant)) = lock.waiters.pop_front() else { return false };
            (lock.held, lock.is_wanted) = (granted(next), !lock.waiters.is_empty());
            // A waiter that has just given up releases the lock when its transaction ends.
            let _ = grant.send(());
            true
        });
    }

    fn is_in_the_way(&self, id: TransactionId) -> Result<bool> {
        Ok(self.0.lock().values().any(|lock| lock.held.holder.id == id && lock.is_wanted))
    }

    fn claims(&self) -> Result<Vec<Claim>> {
        Ok(claims(&self.0.lock()))
    }
}

fn claims(locks: &HashMap<ObjectId, Lock>) -> Vec<Claim> {
    let mut claims = Vec::new();
    for lock in locks.values() {
        claims.push(lock.held.clone());
        claims.extend(lock.waiters.iter().map(|(waiter, _)| waiter.clone()));
    }
    claims
}

fn granted(claim: Claim) -> Claim {
    Claim { acquired_on: Some(Timestamp::now()), ..claim }
}

fn attempt(locks: &mut HashMap<ObjectId, Lock>, claim: &Claim) -> Attempt {
    match locks.get_mut(&claim.object) {
        Some(lock) if lock.held.holder.id == claim.holder.id => Attempt::AlreadyHeld,
        Some(lock) => {
            lock.is_wanted = true;
            Attempt::Refused
        }
        None => {
            let held = granted(claim.clone());
            locks.insert(claim.object, Lock { held, waiters: VecDeque::new(), is_wanted: false });
            Attempt::Granted
        }
    }
}
