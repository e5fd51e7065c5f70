//! The locks of a node, which hold on every node of its cluster.

use std::sync::Arc;

use moulin_storage::cluster::{LockClaim, LockQueues, Queued};
use moulin_types::{Error, Result};
use tokio::sync::oneshot;

use super::{Attempt, Claim, Locks, TransactionId, check_wait, granted_at_once};

pub(super) struct SharedLocks(pub LockQueues);

impl SharedLocks {
    fn claim(&self, Claim { holder, object, resource, query_id, .. }: &Claim) -> Result<Option<Queued>> {
        let details = serde_json::to_string(&(&**holder, resource, query_id)).map_err(Error::internal)?;
        self.0.claim(holder.id, *object, &details)
    }
}

fn described(claims: Vec<LockClaim>) -> Result<Vec<Claim>> {
    let describe = |LockClaim { object, details, acquired_at, .. }| {
        let (holder, resource, query_id) = serde_json::from_str(&details).map_err(Error::internal)?;
        Ok(Claim { holder: Arc::new(holder), object, resource, query_id, acquired_on: acquired_at })
    };
    claims.into_iter().map(describe).collect()
}

impl Locks for SharedLocks {
    fn try_lock(&self, claim: &Claim) -> Result<Attempt> {
        if self.0.is_held(claim.holder.id, claim.object) {
            return Ok(Attempt::AlreadyHeld);
        }
        if self.claim(claim)?.is_some() {
            self.withdraw(claim);
        }
        Ok(if self.0.is_held(claim.holder.id, claim.object) { Attempt::Granted } else { Attempt::Refused })
    }

    fn enqueue(&self, claim: Claim) -> Result<oneshot::Receiver<()>> {
        let Some(Queued { granted, earlier }) = self.claim(&claim)? else { return Ok(granted_at_once()) };
        match described(earlier).and_then(|earlier| check_wait(&earlier, &claim)) {
            Err(refusal) if self.withdraw(&claim).is_some() => Err(refusal),
            _ => Ok(granted),
        }
    }

    fn withdraw(&self, claim: &Claim) -> Option<TransactionId> {
        self.0.withdraw(claim.holder.id, claim.object)
    }

    fn release(&self, id: TransactionId) {
        self.0.release(id);
    }

    fn is_in_the_way(&self, id: TransactionId) -> Result<bool> {
        Ok(self.0.claims()?.iter().any(|claim| claim.holder == id && claim.is_wanted))
    }

    fn claims(&self) -> Result<Vec<Claim>> {
        described(self.0.claims()?)
    }
}
