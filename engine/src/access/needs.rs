//! What each kind of statement needs before any of its work begins.
//!
//! No match here has a wildcard, so a new kind of statement does not compile until it has a place. What a name
//! stands for may change before the commit, so whatever alters an object checks that very object again.

use moulin_sql::{
    CommentTarget, Create, CreateMode, Maintain, ObjectStatement, ObjectType, ScriptStatement, Statement,
};
use moulin_storage::{ObjectKind, Privilege, Reader};
use moulin_types::{ObjectName, Result};

use crate::StatementContext;
use crate::ddl::kind_of;

/// Each of these checks privileges itself. The tests read this list, and try every one without a grant.
pub(crate) const TABLE_FUNCTIONS: &[&str] = &[
    "ALERT_HISTORY",
    "AUTOMATIC_CLUSTERING_HISTORY",
    "COMPLETE_TASK_GRAPHS",
    "COPY_HISTORY",
    "CURRENT_TASK_GRAPHS",
    "DYNAMIC_TABLES",
    "DYNAMIC_TABLE_GRAPH_HISTORY",
    "DYNAMIC_TABLE_REFRESH_HISTORY",
    "EXTERNAL_TABLE_FILES",
    "GET_QUERY_OPERATOR_STATS",
    "INFER_SCHEMA",
    "LOGIN_HISTORY",
    "LOGIN_HISTORY_BY_USER",
    "MATERIALIZED_VIEW_REFRESH_HISTORY",
    "NOTIFICATION_HISTORY",
    "PIPELINE_STATUS",
    "PIPE_AUDIT",
    "PIPE_LOADS",
    "PIPE_THROUGHPUT",
    "PIPE_USAGE_HISTORY",
    "POLICY_REFERENCES",
    "QUERY_HISTORY",
    "QUERY_HISTORY_BY_SESSION",
    "QUERY_HISTORY_BY_USER",
    "QUERY_HISTORY_BY_WAREHOUSE",
    "RESULT_SCAN",
    "SEARCH_OPTIMIZATION_HISTORY",
    "TASK_DEPENDENTS",
    "TASK_HISTORY",
];

enum Need<'a> {
    /// It touches only its own session.
    Nothing,
    /// It names objects, and each is checked where its name is resolved.
    OnEachName,
    /// It lists what is seen.
    Filtered,
    /// It runs other statements, each of which is checked.
    OnEachStatement,
    /// The privilege depends on the details, and the code that runs it checks.
    ByItself,
    Creation(&'a Create),
    Ownership(ObjectType, &'a ObjectName),
    /// ACCOUNTADMIN, to do this.
    Administrator(&'static str),
}

fn need_of(statement: &Statement) -> Need<'_> {
    match statement {
        Statement::AlterSession(_) | Statement::Commit | Statement::Rollback => Need::Nothing,

        Statement::Query(_)
        | Statement::Explain(_)
        | Statement::Variables(_)
        | Statement::Insert(_)
        | Statement::MultiInsert(_)
        | Statement::Change(_)
        | Statement::Truncate { .. }
        | Statement::Describe { .. }
        | Statement::DescribeSearchOptimization(_)
        | Statement::Use { .. }
        | Statement::Script(ScriptStatement::Call(_)) => Need::OnEachName,

        Statement::Show(_) | Statement::Transaction(_) => Need::Filtered,

        Statement::Script(ScriptStatement::Block(_) | ScriptStatement::ExecuteImmediate { .. })
        | Statement::Template(_) => Need::OnEachStatement,

        Statement::Create(create) => Need::Creation(create),
        Statement::Drop(drop) => Need::Ownership(drop.kind, &drop.name),
        Statement::Swap(swap) => Need::Ownership(swap.kind, &swap.name),
        Statement::AlterSequence { name, .. } => Need::Ownership(ObjectType::Sequence, name),
        Statement::Object(ObjectStatement::AlterView { name, .. }) => Need::Ownership(ObjectType::View, name),
        Statement::AlterTable { name, .. }
        | Statement::Maintain(
            Maintain::Compact { table: name, .. } | Maintain::Recluster { table: name, .. },
        )
        | Statement::Object(ObjectStatement::Comment { target: CommentTarget::Column(name, _), .. }) => {
            Need::Ownership(ObjectType::Table, name)
        }

        Statement::Maintain(Maintain::Reclaim | Maintain::PurgeHistory(_) | Maintain::ForgetCopy(_)) => {
            Need::Administrator("release storage")
        }
        Statement::Maintain(Maintain::Keys(_)) => Need::Administrator("manage encryption keys"),

        Statement::Access(_)
        | Statement::Alter { .. }
        | Statement::AlterDerived(_)
        | Statement::AlterUser { .. }
        | Statement::Policy(_)
        | Statement::AlterWarehouse(_)
        | Statement::Undrop(_)
        | Statement::Maintain(Maintain::Show)
        | Statement::Object(
            ObjectStatement::AlterAccount(_)
            | ObjectStatement::SetAccountNetworkPolicy(_)
            | ObjectStatement::Comment { target: CommentTarget::Object(..), .. },
        )
        | Statement::AlterPipe { .. }
        | Statement::AlterExternalTable { .. }
        | Statement::TruncateErrors { .. }
        | Statement::ReplayErrors { .. }
        | Statement::UndoLoad(_)
        | Statement::Task(_)
        | Statement::Copy(_)
        | Statement::Unload(_)
        | Statement::Put(_)
        | Statement::Get(_)
        | Statement::List { .. }
        | Statement::Remove { .. } => Need::ByItself,
    }
}

impl StatementContext {
    /// Refuses a statement that lacks what its kind needs. It blocks.
    pub(crate) fn admit(&self, statement: &Statement) -> Result<()> {
        match need_of(statement) {
            Need::Nothing | Need::OnEachName | Need::Filtered | Need::OnEachStatement | Need::ByItself => {
                Ok(())
            }
            Need::Administrator(doing) => crate::history::check_admin(self, doing),
            Need::Ownership(kind, name) => {
                self.store().read(|reader| self.owns(reader, kind_of(kind)?, name)).map(drop)
            }
            Need::Creation(create) => self.store().read(|reader| {
                let kind = kind_of(create.definition.kind())?;
                if create.mode == CreateMode::OrAlter && self.owns(reader, kind, &create.name)? {
                    return Ok(());
                }
                self.place_for_new(reader, kind, &create.name, create.lifetime).map(drop)
            }),
        }
    }

    /// False if the name stands for nothing. It fails if the name stands for what is another's.
    fn owns(&self, reader: &Reader, kind: ObjectKind, name: &ObjectName) -> Result<bool> {
        let found = self.named(reader, kind, self.parent(reader, kind, name)?, &name.name)?;
        found.map_or(Ok(false), |object| self.require(reader, Privilege::Ownership, &object).map(|()| true))
    }
}
