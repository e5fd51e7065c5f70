//! The snapshots that readers have loaded, and the passes that open their files.
//!
//! A reader never says that it has finished. So a loan ends once none of its files has been asked for in a while,
//! and until then its pin keeps them all. A caller has one pass for each table, whatever the snapshot, as some
//! clients keep their first credentials when they refresh a table.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use moulin_storage::{ObjectId, Pin};

use crate::access::Caller;
use crate::snapshot::Snapshot;

/// However much it is used, a loan ends after this many of its idle times, since it holds up all expiry.
const LOAN_LIVES_MAX: u32 = 6;
/// Beyond this, a user's oldest loans end early.
const USER_BYTES_MAX: usize = 256 << 20;

pub struct Pass {
    pub token: String,
    pub caller: Caller,
    pub(crate) table: ObjectId,
}

struct Loan {
    snapshot: Arc<Snapshot>,
    lent: Instant,
    used: Instant,
    _pin: Pin,
}

struct Account {
    pass: Arc<Pass>,
    used: Instant,
    /// The oldest first.
    loans: Vec<Loan>,
}

pub(crate) struct Loans {
    loan_idle_max: Duration,
    pass_idle_max: Duration,
    by_token: HashMap<String, Account>,
}

impl Pass {
    pub(crate) fn new(caller: Caller, table: ObjectId) -> Arc<Self> {
        Arc::new(Self { token: hex::encode(rand::random::<[u8; 24]>()), caller, table })
    }
}

impl Loans {
    pub fn new(loan_idle_max: Duration, pass_idle_max: Duration) -> Self {
        Self { loan_idle_max, pass_idle_max, by_token: HashMap::new() }
    }

    pub fn pass(&self, token: &str) -> Option<Arc<Pass>> {
        self.by_token.get(token).map(|account| Arc::clone(&account.pass))
    }

    pub fn passes(&self) -> impl Iterator<Item = &Arc<Pass>> {
        self.by_token.values().map(|account| &account.pass)
    }

    pub fn latest(&self, pass: &Pass) -> Option<Arc<Snapshot>> {
        self.by_token.get(&pass.token)?.loans.last().map(|loan| Arc::clone(&loan.snapshot))
    }

    /// `pin` must be older than the read that found the snapshot current.
    pub fn lend(&mut self, pass: &Arc<Pass>, snapshot: Arc<Snapshot>, pin: Pin) {
        let now = Instant::now();
        let new = || Account { pass: Arc::clone(pass), used: now, loans: Vec::new() };
        let account = self.by_token.entry(pass.token.clone()).or_insert_with(new);
        account.used = now;
        account.loans.retain(|loan| loan.snapshot.id != snapshot.id);
        account.loans.push(Loan { snapshot, lent: now, used: now, _pin: pin });
        self.trim(pass.caller.identity.user_id);
    }

    /// Keeps the user's latest loan, and as many before it as fit.
    fn trim(&mut self, user: ObjectId) {
        let mut accounts: Vec<_> = self
            .by_token
            .values_mut()
            .filter(|account| account.pass.caller.identity.user_id == user)
            .collect();
        let loans = accounts.iter().flat_map(|account| &account.loans);
        let mut sizes: Vec<_> = loans.map(|loan| (loan.lent, loan.snapshot.memory_bytes)).collect();
        if let Some(since) = oldest_to_keep(&mut sizes, USER_BYTES_MAX) {
            accounts.iter_mut().for_each(|account| account.loans.retain(|loan| loan.lent >= since));
        }
    }

    /// The latest snapshot with this file. It renews every loan that has it, as any of them may be the one in use.
    pub fn with_file(&mut self, pass: &Pass, url: &str) -> Option<Arc<Snapshot>> {
        let (account, now, mut latest) = (self.by_token.get_mut(&pass.token)?, Instant::now(), None);
        for loan in account.loans.iter_mut().filter(|loan| loan.snapshot.files.contains_key(url)) {
            (loan.used, account.used) = (now, now);
            latest = Some(&loan.snapshot);
        }
        latest.cloned()
    }

    pub fn withdraw(&mut self, pass: &Pass) {
        self.by_token.remove(&pass.token);
    }

    pub fn release_unused(&mut self) {
        let (idle_max, pass_idle_max) = (self.loan_idle_max, self.pass_idle_max);
        let lasts =
            |loan: &Loan| loan.used.elapsed() < idle_max && loan.lent.elapsed() < idle_max * LOAN_LIVES_MAX;
        self.by_token.retain(|_, account| {
            account.loans.retain(lasts);
            !account.loans.is_empty() || account.used.elapsed() < pass_idle_max
        });
    }
}

/// The time from which on the sizes add up to at most `bytes_max`, or else that of the latest.
fn oldest_to_keep<T: Copy + Ord>(sizes: &mut [(T, usize)], bytes_max: usize) -> Option<T> {
    sizes.sort_unstable();
    let mut total = 0;
    let fitting = sizes.iter().rev().take_while(|(_, bytes)| {
        total += bytes;
        total <= bytes_max
    });
    fitting.last().or(sizes.last()).map(|&(time, _)| time)
}

#[cfg(test)]
mod tests {
    use super::oldest_to_keep;

    #[test]
    fn the_latest_loans_stay_as_far_as_they_fit_and_the_very_latest_always() {
        let mut sizes = [(3, 40), (1, 10), (2, 50)];
        let kept = [1000, 100, 99, 89, 1].map(|bytes_max| oldest_to_keep(&mut sizes, bytes_max));
        assert_eq!(kept, [1, 1, 2, 3, 3].map(Some));
    }
}
