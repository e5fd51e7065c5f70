//! What each statement means for a transaction.

use moulin_sql::{
    AccessStatement, Definition, PropertyChange, Statement, TableDefinition, TaskCommand, TaskVerb,
};

pub(super) const AUTOCOMMIT: &str = "AUTOCOMMIT";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// Runs within the open transaction, if any, and adds nothing to it by itself.
    Bystander,
    /// Is part of the open transaction. Without AUTOCOMMIT, it begins one.
    Write,
    /// Commits the open transaction, then runs alone.
    Definition,
}

impl Role {
    pub fn of(statement: &Statement) -> Self {
        match statement {
            Statement::Insert(_)
            | Statement::MultiInsert(_)
            | Statement::Change(_)
            | Statement::Truncate { .. }
            | Statement::Copy(_)
            | Statement::Unload(_) => Self::Write,
            Statement::AlterSession(_) if sets_autocommit(statement) => Self::Definition,
            Statement::Query(_)
            | Statement::Explain(_)
            | Statement::Show(_)
            | Statement::Access(AccessStatement::Show { .. } | AccessStatement::UseSecondaryRoles(_))
            | Statement::Maintain(
                moulin_sql::Maintain::Show | moulin_sql::Maintain::Keys(moulin_sql::KeyCommand::Show),
            )
            | Statement::Describe { .. }
            | Statement::DescribeSearchOptimization(_)
            | Statement::Use { .. }
            | Statement::AlterSession(_)
            | Statement::Put(_)
            | Statement::Get(_)
            | Statement::List { .. }
            | Statement::Remove { .. }
            | Statement::TruncateErrors { .. }
            | Statement::Script(_)
            | Statement::Task(TaskCommand { verb: TaskVerb::Execute { .. } | TaskVerb::Retry(_), .. })
            | Statement::Variables(_)
            | Statement::Transaction(_)
            | Statement::Commit
            | Statement::Rollback => Self::Bystander,
            _ => Self::Definition,
        }
    }
}

pub(super) fn sets_autocommit(statement: &Statement) -> bool {
    match statement {
        Statement::AlterSession(PropertyChange::Set(options)) => {
            options.clone().into_iter().any(|(name, _)| name == AUTOCOMMIT)
        }
        Statement::AlterSession(PropertyChange::Unset(names)) => names.iter().any(|name| name == AUTOCOMMIT),
        _ => false,
    }
}

/// Whether the statement stores the rows that it reads, and so moves the offsets of streams.
pub(super) fn consumes_streams(statement: &Statement) -> bool {
    match statement {
        Statement::Create(create) => {
            matches!(&create.definition, Definition::Table(TableDefinition::AsQuery { .. }))
        }
        Statement::Unload(unload) => unload.options.get("VALIDATION_MODE").is_none(),
        _ => Role::of(statement) == Role::Write,
    }
}
