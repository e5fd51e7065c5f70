//! How a statement reads, locks and writes within its transaction.

use std::fmt;
use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use moulin_storage::ledger::UncommittedHeads;
use moulin_storage::{Commit, Object, ObjectId, Reader, TableSnapshot, Transaction, UncommittedRows};
use moulin_types::{Error, ErrorCode, Result};
use parking_lot::Mutex;

use super::locks::{Attempt, Claim, Holder, TransactionId};
use super::open::{AfterCommit, OpenTransaction, OwnWrites, Step, Transactions};
use super::scope::TransactionScope;
use crate::dml::Write;
use crate::{Engine, StatementContext};

type HookFunction = dyn Fn(&Transaction) -> Result<()> + Send + Sync;

/// A catalog change that must commit together with a statement's effects. Its error fails that commit.
#[derive(Clone)]
pub struct CommitHook(Arc<HookFunction>);

impl CommitHook {
    pub fn new(change: impl Fn(&Transaction) -> Result<()> + Send + Sync + 'static) -> Self {
        Self(Arc::new(change))
    }
}

impl fmt::Debug for CommitHook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("CommitHook")
    }
}

/// Frees its locks when dropped.
pub struct LockGuard {
    all: Arc<Transactions>,
    holder: TransactionId,
}

impl Drop for LockGuard {
    fn drop(&mut self) {
        self.all.locks.release(self.holder);
    }
}

/// A statement's wish to be run again, once it has this lock.
pub(super) struct Restart(pub Option<Claim>);

/// One statement's part in a transaction.
pub(crate) struct Participation {
    scope: Arc<TransactionScope>,
    /// Unset for work that no session runs.
    joined: OnceLock<Joined>,
    pub(super) hooks: Mutex<Vec<CommitHook>>,
    pub(super) restart: Mutex<Option<Restart>>,
}

struct Joined {
    /// `None` if the statement commits by itself.
    transaction: Option<Arc<OpenTransaction>>,
    holder: Arc<Holder>,
    consumes_streams: bool,
}

impl Participation {
    pub(crate) fn new(scope: Arc<TransactionScope>, hook: Option<CommitHook>) -> Arc<Self> {
        let hooks = Mutex::new(hook.into_iter().collect());
        Arc::new(Self { scope, joined: OnceLock::new(), hooks, restart: Mutex::default() })
    }
}

impl Engine {
    /// Locks a table for work in the background, unless that would mean waiting. Blocks.
    pub fn try_lock(&self, object: ObjectId) -> Option<LockGuard> {
        let all = Arc::clone(&self.transactions);
        let (id, started_on) = (all.new_id(), Timestamp::now());
        let holder =
            Arc::new(Holder { id, enclosing: Vec::new(), user: "SYSTEM".to_owned(), session: 0, started_on });
        let claim = Claim { holder, object, resource: object.to_string(), query_id: None, acquired_on: None };
        (all.locks.try_lock(&claim) == Ok(Attempt::Granted)).then(|| LockGuard { all, holder: id })
    }
}

impl StatementContext {
    /// Where this statement's transaction begins and ends.
    pub fn scope(&self) -> &Arc<TransactionScope> {
        &self.participation.scope
    }

    /// The version at which the open transaction began, if the statement is part of one.
    pub fn transaction_start(&self) -> Option<u64> {
        self.transaction().map(|transaction| transaction.start_version)
    }

    /// Whether the statement stores what it reads, so that reading a stream moves the stream's offset.
    pub fn consumes_streams(&self) -> bool {
        self.acts() && self.participation.joined.get().is_some_and(|joined| joined.consumes_streams)
    }

    /// A table as this statement sees it: what is committed, and what its own transaction has written.
    pub fn snapshot(&self, reader: &Reader, table: ObjectId) -> Result<TableSnapshot> {
        let mut own = UncommittedRows::default();
        self.own_writes(table, |writes| {
            own.added.extend_from_slice(&writes.rows.added);
            own.deleted.extend_from_slice(&writes.rows.deleted);
        })?;
        if own.added.is_empty() && own.deleted.is_empty() {
            return reader.snapshot(table);
        }
        reader.snapshot_with(self.store().files(), table, &own)
    }

    /// Whether the statement's transaction has written to the table.
    pub(crate) fn has_written(&self, table: ObjectId) -> Result<bool> {
        let mut any = false;
        self.own_writes(table, |_| any = true).map(|()| any)
    }

    /// What the statement's transaction has done to a table's ledger.
    pub fn own_heads(&self, table: ObjectId) -> Result<UncommittedHeads> {
        let mut own = UncommittedHeads::default();
        self.own_writes(table, |writes| own.extend(&writes.ledger))?;
        Ok(own)
    }

    /// Locks a table or stream until the transaction ends. Call it before anything is read or written: if the lock
    /// is taken, this fails, and the statement is run again once the lock is its own.
    pub fn lock(&self, object: &Object) -> Result<()> {
        self.store().read(|reader| self.try_lock(reader, object)).map(drop)
    }

    /// Like [`lock`](Self::lock), for a statement that has begun to read: it is also run again if `reader` may
    /// have missed the commit of the lock's last holder.
    pub fn lock_as_of(&self, reader: &Reader, object: &Object) -> Result<()> {
        if self.try_lock(reader, object)? == Attempt::Granted
            && self.store().read(Reader::version)? != reader.version()?
        {
            return Err(self.restart());
        }
        Ok(())
    }

    /// The error to fail with for the statement to be run again from its start.
    pub fn restart(&self) -> Error {
        self.restart_after(None)
    }

    /// Adds a change to the commit of this statement's effects. It is dropped if they are.
    pub fn on_commit(&self, hook: CommitHook) {
        self.participation.hooks.lock().push(hook);
    }

    /// Commits the effects of a statement that is outside any transaction, together with its hooks.
    pub fn conclude<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Transaction) -> Result<T> + Send + 'static,
    ) -> Commit<'_, T> {
        let participation = Arc::clone(&self.participation);
        self.commit(move |tx| {
            let value = change(tx)?;
            run_hooks(tx, std::mem::take(&mut *participation.hooks.lock())).map(|()| value)
        })
    }

    /// Leaves the effects of a statement, and its hooks, to its transaction's COMMIT. Until then the transaction's
    /// statements see `writes` in their place.
    pub fn defer(
        &self,
        writes: Vec<OwnWrites>,
        change: impl FnOnce(&Transaction) -> Result<Option<AfterCommit>> + Send + 'static,
    ) -> Result<()> {
        let transaction = self.transaction().ok_or_else(|| Error::internal("no transaction is open"))?;
        if self.cancel().is_cancelled() {
            return Err(Error::cancelled());
        }
        let hooks = std::mem::take(&mut *self.participation.hooks.lock());
        let effect = Box::new(move |tx: &Transaction| {
            change(tx).and_then(|after| run_hooks(tx, hooks).map(|()| after))
        });
        transaction.with_steps(|steps| steps.push(Step { calls: self.scope().calls(), writes, effect }))
    }

    /// Makes `writes` the statement's effects: now, or at its transaction's COMMIT. Blocks.
    pub(crate) fn write(&self, mut writes: Vec<Write>) -> Result<()> {
        writes.retain(|write| !write.is_empty());
        if !self.acts() || (writes.is_empty() && !self.has_hooks()) {
            return Ok(());
        }
        let files = Arc::clone(self.store().files());
        let apply = move |tx: &Transaction, writes: Vec<Write>| {
            writes.into_iter().try_for_each(|write| write.apply(tx, &files))
        };
        if self.transaction().is_none() {
            // PostgreSQL forgets the locks when it crashes, and a writer on another node then shows only now.
            return self.conclude(move |tx| apply(tx, writes)).wait().map_err(|error| match error.code() {
                ErrorCode::Conflict if self.store().is_clustered() => self.restart(),
                _ => error,
            });
        }
        let mut seen: Vec<_> = writes.iter().map(Write::as_seen).collect();
        if writes.iter_mut().any(|write| write.partitions().iter().any(|list| !list.is_empty())) {
            let reserve = move |tx: &Transaction| {
                for (write, seen) in writes.iter_mut().zip(&mut seen) {
                    for partitions in write.partitions() {
                        seen.rows.added.extend(tx.reserve_ids(seen.table, partitions)?);
                    }
                }
                Ok((writes, seen))
            };
            (writes, seen) = self.commit(reserve).wait()?;
        }
        self.defer(seen, move |tx| apply(tx, writes).map(|()| None))
    }

    pub(super) fn has_hooks(&self) -> bool {
        !self.participation.hooks.lock().is_empty()
    }

    /// Makes the statement part of a transaction, or else gives the guard of the locks that it takes by itself.
    pub(super) fn join(
        &self,
        transaction: Option<Arc<OpenTransaction>>,
        consumes_streams: bool,
    ) -> Option<LockGuard> {
        let holder = transaction.as_ref().map_or_else(|| self.new_holder(), |open| Arc::clone(&open.holder));
        let all = Arc::clone(&self.engine().transactions);
        let guard = transaction.is_none().then(|| LockGuard { all, holder: holder.id });
        self.participation.joined.get_or_init(|| Joined { transaction, holder, consumes_streams });
        guard
    }

    pub(super) fn new_holder(&self) -> Arc<Holder> {
        Arc::new(Holder {
            id: self.engine().transactions.new_id(),
            enclosing: self.scope().enclosing(),
            user: self.state().user.clone(),
            session: self.session.id(),
            started_on: self.now(),
        })
    }

    pub(super) fn transaction(&self) -> Option<&Arc<OpenTransaction>> {
        self.participation.joined.get()?.transaction.as_ref()
    }

    /// Fails if the statement's transaction is over, so that one that is being aborted takes no new lock.
    pub(super) fn while_running<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        match self.transaction() {
            Some(transaction) => transaction.with_steps(|_| work()),
            None => Ok(work()),
        }
    }

    fn own_writes(&self, table: ObjectId, visit: impl FnMut(&OwnWrites)) -> Result<()> {
        let Some(transaction) = self.transaction().filter(|open| !open.has_ended()) else { return Ok(()) };
        transaction.with_steps(|steps| {
            steps.iter().flat_map(|step| &step.writes).filter(|writes| writes.table == table).for_each(visit);
        })
    }

    fn try_lock(&self, reader: &Reader, object: &Object) -> Result<Attempt> {
        let Some(Joined { holder, .. }) = self.participation.joined.get().filter(|_| self.acts()) else {
            return Ok(Attempt::AlreadyHeld);
        };
        let claim = Claim {
            holder: Arc::clone(holder),
            object: object.id,
            resource: reader.full_name(object)?.to_string(),
            query_id: Some(self.query_id()),
            acquired_on: None,
        };
        match self.while_running(|| self.engine().transactions.locks.try_lock(&claim))?? {
            Attempt::Refused => Err(self.restart_after(Some(claim))),
            attempt => Ok(attempt),
        }
    }

    fn restart_after(&self, awaited: Option<Claim>) -> Error {
        *self.participation.restart.lock() = Some(Restart(awaited));
        Error::new(ErrorCode::Conflict, "Another transaction came first.")
    }
}

fn run_hooks(tx: &Transaction, hooks: Vec<CommitHook>) -> Result<()> {
    hooks.iter().try_for_each(|hook| hook.0(tx))
}
