//! Which statements can be made to happen exactly once.

use moulin_sql::{Statement, TaskCommand, TaskVerb};

/// How a statement's effects relate to a record of its success that a [`CommitHook`](super::CommitHook) writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effects {
    None,
    InOneCommit,
    /// They may be there without the record.
    Other,
}

impl Effects {
    pub fn of(statement: &Statement) -> Self {
        match statement {
            Statement::Query(_)
            | Statement::Show(_)
            | Statement::Describe { .. }
            | Statement::List { .. } => Self::None,
            Statement::Insert(_)
            | Statement::MultiInsert(_)
            | Statement::Change(_)
            | Statement::Truncate { .. }
            | Statement::Copy(_)
            | Statement::Create(_)
            | Statement::Drop(_)
            | Statement::AlterTable { .. }
            | Statement::AlterSequence { .. }
            | Statement::Swap(_)
            | Statement::Task(TaskCommand {
                verb: TaskVerb::Alter { .. } | TaskVerb::Execute { wait: false, .. },
                ..
            }) => Self::InOneCommit,
            _ => Self::Other,
        }
    }
}
