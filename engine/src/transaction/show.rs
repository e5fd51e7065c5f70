//! SHOW LOCKS, SHOW TRANSACTIONS, and the functions about transactions.

use moulin_query::Arguments;
use moulin_sql::TransactionCommand;
use moulin_types::{Error, ErrorCode, ObjectName, Result, Rows, SqlType, TypedValue, Value};

use super::locks::{Claim, Holder};
use crate::users::ADMIN_ROLE;
use crate::{Call, Outcome, StatementContext, StatementKind};

const LOCK_COLUMNS: [(&str, SqlType); 8] = [
    ("resource", SqlType::TEXT),
    ("type", SqlType::TEXT),
    ("transaction", SqlType::INTEGER),
    ("transaction_started_on", SqlType::TIMESTAMP_LTZ),
    ("status", SqlType::TEXT),
    ("acquired_on", SqlType::TIMESTAMP_LTZ),
    ("query_id", SqlType::TEXT),
    ("session", SqlType::INTEGER),
];

const TRANSACTION_COLUMNS: [(&str, SqlType); 7] = [
    ("id", SqlType::INTEGER),
    ("user", SqlType::TEXT),
    ("session", SqlType::INTEGER),
    ("name", SqlType::TEXT),
    ("started_on", SqlType::TIMESTAMP_LTZ),
    ("state", SqlType::TEXT),
    ("scope", SqlType::INTEGER),
];

/// A user sees and aborts their own transactions, and an administrator those of the account. What runs
/// with an owner's rights has no user's, and reaches only those of its session.
fn reach(context: &StatementContext, in_account: bool) -> Result<impl Fn(&Holder) -> bool> {
    let has_all = in_account && context.store().read(|reader| context.has_role(reader, ADMIN_ROLE))?;
    Ok(move |holder: &Holder| {
        has_all
            || holder.session == context.session.id()
            || !context.has_owners_rights() && holder.user == context.state().user
    })
}

pub(crate) fn show(context: &StatementContext, command: &TransactionCommand) -> Result<Outcome> {
    let all = &context.engine().transactions;
    let rows = match *command {
        TransactionCommand::Begin { .. } => return Ok(Outcome::executed(StatementKind::Transaction)),
        TransactionCommand::ShowLocks { in_account } => {
            let (mut claims, reaches) = (all.locks.claims()?, reach(context, in_account)?);
            claims.retain(|claim| reaches(&claim.holder));
            claims.sort_by(|left, right| left.resource.cmp(&right.resource));
            Rows::new(&LOCK_COLUMNS, claims.into_iter().map(lock_row))
        }
        TransactionCommand::ShowTransactions { in_account } => {
            let (mut running, reaches) = (all.running(), reach(context, in_account)?);
            running.retain(|open| reaches(&open.holder));
            let rows = running.iter().rev().map(|open| {
                let Holder { id, ref user, session, started_on, .. } = *open.holder;
                let (user, name) = (user.as_str().into(), open.name.as_str().into());
                vec![
                    id.into(),
                    user,
                    session.into(),
                    name,
                    started_on.into(),
                    "running".into(),
                    open.scope.into(),
                ]
            });
            Rows::new(&TRANSACTION_COLUMNS, rows)
        }
    };
    Ok(Outcome::rows(StatementKind::Show, rows?))
}

fn lock_row(Claim { holder, resource, query_id, acquired_on, .. }: Claim) -> Vec<Value> {
    vec![
        resource.into(),
        "PARTITIONS".into(),
        holder.id.into(),
        holder.started_on.into(),
        if acquired_on.is_some() { "HOLDING" } else { "WAITING" }.into(),
        acquired_on.into(),
        query_id.map(|id| id.to_string()).into(),
        holder.session.into(),
    ]
}

/// `None` if the function is not about transactions.
pub(crate) fn function(
    context: &StatementContext,
    name: &str,
    arguments: &Arguments,
) -> Result<Option<TypedValue>> {
    let id = match name {
        "CURRENT_TRANSACTION" => context.transaction().map(|open| open.holder.id),
        "LAST_TRANSACTION" => context.scope().last_ended(),
        "SYSTEM$ABORT_TRANSACTION" => {
            let ([id], call) = (
                arguments.assign(name, ["TRANSACTION_ID"])?,
                Call { context, function: &ObjectName::bare(name) },
            );
            let id = call.count("TRANSACTION_ID", id, 0..=i64::MAX.cast_unsigned())?;
            let status = abort(context, id.ok_or_else(|| call.missing("TRANSACTION_ID"))?.cast_signed())?;
            return Ok(Some(TypedValue::new(SqlType::TEXT, status)));
        }
        _ => return Ok(None),
    };
    arguments.assign(name, [])?;
    Ok(Some(TypedValue::new(SqlType::TEXT, id.map(|id| id.to_string()))))
}

fn abort(context: &StatementContext, id: i64) -> Result<String> {
    let open = context.engine().transactions.running().into_iter().find(|open| open.holder.id == id);
    let Some(open) = open.filter(|_| context.acts()) else {
        let place = if context.store().is_clustered() { " on this node" } else { "" };
        return Ok(format!("Could not abort transaction {id}: it is not running{place}."));
    };
    if !reach(context, true)?(&open.holder) {
        return Err(Error::new(
            ErrorCode::AccessDenied,
            format!("Transaction {id} belongs to another user."),
        ));
    }
    Ok(if open.abort("SYSTEM$ABORT_TRANSACTION was called") {
        format!("Aborted transaction id: {id}")
    } else {
        format!("Could not abort transaction {id}: it has ended.")
    })
}
