//! Transactions: read committed, with a statement's own transaction's writes on top.
//!
//! A statement that changes or consumes what it has read locks that table or stream first, until its
//! transaction ends. Loads and inserts take no lock. A statement never waits in the middle of its work: it gives
//! up, waits for the lock, and starts again on a new snapshot.

mod effects;
mod locks;
mod open;
mod role;
mod scope;
mod show;
mod statement;

use std::time::Duration;

use moulin_sql::{Statement, TransactionCommand};
use moulin_types::{Error, ErrorCode, Result};

pub use effects::Effects;
pub(crate) use open::Transactions;
pub use open::{AfterCommit, OwnWrites};
pub use scope::TransactionScope;
pub(crate) use show::{function, show};
pub(crate) use statement::Participation;
pub use statement::{CommitHook, LockGuard};

use crate::deadline::unless_cancelled;
use crate::{Outcome, StatementContext, StatementKind, dispatch};
use locks::Claim;
use role::{AUTOCOMMIT, Role};
use statement::Restart;

/// Runs a statement in the transaction that it belongs to.
pub(crate) async fn execute(context: &StatementContext, statement: &Statement) -> Result<Outcome> {
    let (role, scope, parameters) = (Role::of(statement), context.scope(), &context.state().parameters);
    if context.describe_only {
        return dispatch::execute(context, statement).await;
    }
    let _callers = scope.busy();
    match statement {
        Statement::Transaction(TransactionCommand::Begin { name }) => {
            drop(scope.begin(context, name.clone())?)
        }
        Statement::Commit => commit(context).await?,
        Statement::Rollback => scope.take()?.iter().for_each(|transaction| transaction.rollback()),
        _ => {
            if role::sets_autocommit(statement) && scope.is_call() {
                return Err(Error::new(ErrorCode::TransactionScope, "A procedure cannot change AUTOCOMMIT."));
            }
            let transaction = match role {
                Role::Definition => commit(context).await.map(|()| None)?,
                Role::Write if !scope.is_open() && !parameters.flag(AUTOCOMMIT) => {
                    Some(scope.begin(context, None)?)
                }
                _ => scope.current(),
            };
            let _busy = transaction.as_ref().map(|transaction| transaction.busy());
            let _turn = match &transaction {
                Some(transaction) if role == Role::Write => {
                    let turn =
                        unless_cancelled(context.cancel(), async { Ok(transaction.turn.lock().await) })
                            .await?;
                    Some(transaction.with_steps(|_| turn)?)
                }
                _ => None,
            };
            let _own_locks = context.join(transaction.clone(), role::consumes_streams(statement));
            let result = run_until_settled(context, statement).await;
            if let (Err(_), Some(transaction)) = (&result, &transaction)
                && parameters.flag("TRANSACTION_ABORT_ON_ERROR")
            {
                transaction.abort("one of its statements failed");
            }
            return result;
        }
    }
    Ok(Outcome::executed(StatementKind::Transaction))
}

async fn commit(context: &StatementContext) -> Result<()> {
    let Some(open) = context.scope().current() else { return Ok(()) };
    let _turn = unless_cancelled(context.cancel(), async { Ok(open.turn.lock().await) }).await?;
    match context.scope().take()? {
        Some(transaction) => transaction.commit(context).await,
        None => Ok(()),
    }
}

async fn run_until_settled(context: &StatementContext, statement: &Statement) -> Result<Outcome> {
    let given_hooks = context.participation.hooks.lock().clone();
    loop {
        let result = dispatch::execute(context, statement).await;
        let restart = context.participation.restart.lock().take();
        match (result, restart) {
            (Err(_), Some(Restart(awaited))) => {
                context.participation.hooks.lock().clone_from(&given_hooks);
                if let Some(claim) = awaited {
                    wait_for(context, claim).await?;
                }
            }
            // A query has not run yet.
            (Ok(outcome), _) if outcome.kind != StatementKind::Select && context.has_hooks() => {
                context.blocking(|context| context.write(Vec::new())).await?;
                return Ok(outcome);
            }
            (result, _) => return result,
        }
    }
}

async fn wait_for(context: &StatementContext, claim: Claim) -> Result<()> {
    let locks = &context.engine().transactions.locks;
    let seconds = context.state().parameters.number("LOCK_TIMEOUT");
    let granted = match context.while_running(|| locks.enqueue(claim.clone()))? {
        // Outside a transaction nothing has been done under its other locks yet, so it can give way.
        Err(_) if context.transaction().is_none() => {
            locks.release(claim.holder.id);
            locks.enqueue(claim.clone())?
        }
        queued => queued?,
    };
    let granted = tokio::time::timeout(Duration::from_secs(seconds), granted);
    let outcome = unless_cancelled(context.cancel(), async { Ok(granted.await) }).await;
    let blocker = locks.withdraw(&claim);
    match (outcome?, blocker) {
        (Err(_), Some(blocker)) => Err(Error::new(
            ErrorCode::LockRefused,
            format!(
                "'{}' is locked by transaction {blocker}, and this lock has not yet been released. The statement \
                 waited for its LOCK_TIMEOUT of {seconds} second(s).",
                claim.resource
            ),
        )),
        _ => Ok(()),
    }
}
