//! Hands each statement to the code that runs it.

use moulin_sql::{
    AccessStatement, Definition, DropObject, ObjectStatement, ObjectType, ShowSubject, Statement,
    TableAction, TaskVerb, ViewAction,
};
use moulin_storage::ObjectKind;
use moulin_types::{Error, Result};

use crate::ddl::{alter_table, database, file_format, listing, relation, role, sequence, table, view};
use crate::ddl::{kind_of, routine};
use crate::history::{clone, stream_ddl, undrop};
use crate::variables;
use crate::warehouse::{ddl as warehouse, monitor, needs_turn};
use crate::{Outcome, StatementContext, StatementKind, derived, dml, parameters, policy};

pub(crate) async fn execute(context: &StatementContext, statement: &Statement) -> Result<Outcome> {
    if context.cancel().is_cancelled() {
        return Err(Error::cancelled());
    }
    if let Statement::Query(query) = statement {
        return dml::select(context, query.clone()).await;
    }
    if let Statement::Explain(explain) = statement {
        return crate::explain::explain(context, explain).await;
    }
    if !context.describe_only {
        let _turn = if needs_turn(statement) { context.take_turn().await? } else { None };
        return run(context, statement).await;
    }
    let outcome = match statement {
        Statement::Insert(_)
        | Statement::MultiInsert(_)
        | Statement::Change(_)
        | Statement::Transaction(_)
        | Statement::Show(_)
        | Statement::Access(AccessStatement::Show { .. })
        | Statement::Maintain(
            moulin_sql::Maintain::Show | moulin_sql::Maintain::Keys(moulin_sql::KeyCommand::Show),
        )
        | Statement::Describe { .. }
        | Statement::DescribeSearchOptimization(_)
        | Statement::List { .. } => run(context, statement).await?,
        _ => Outcome::executed(StatementKind::Ddl),
    };
    Ok(outcome.described())
}

async fn run(context: &StatementContext, statement: &Statement) -> Result<Outcome> {
    let of_own_kind = as_own_kind(context, statement).await?;
    let statement = of_own_kind.as_ref().unwrap_or(statement);
    let own = statement.clone();
    if let Some(outcome) = context.blocking(move |context| run_built_in(context, own)).await? {
        return Ok(outcome);
    }
    for extension in context.engine().extensions() {
        if let Some(result) = extension.execute(context, statement).await {
            return result;
        }
    }
    Err(Error::unsupported(&context.action))
}

/// DROP TABLE also serves for the other kinds that SHOW TABLES lists.
async fn as_own_kind(context: &StatementContext, statement: &Statement) -> Result<Option<Statement>> {
    let Statement::Drop(drop @ DropObject { kind: ObjectType::Table, .. }) = statement else {
        return Ok(None);
    };
    let drop = drop.clone();
    let own = context.blocking(move |context| {
        let found = context.store().read(|reader| context.find_relation(reader, &drop.name));
        let kind = match found.ok().flatten().map(|found| found.kind) {
            Some(ObjectKind::ExternalTable) => ObjectType::ExternalTable,
            Some(ObjectKind::DynamicTable) => ObjectType::DynamicTable,
            _ => return Ok(None),
        };
        Ok(Some(Statement::Drop(DropObject { kind, ..drop })))
    });
    own.await
}

fn run_built_in(context: &StatementContext, statement: Statement) -> Result<Option<Outcome>> {
    context.admit(&statement)?;
    if let Some(outcome) = crate::users::execute(context, &statement) {
        return outcome.map(Some);
    }
    let outcome = match statement {
        Statement::Insert(insert) => dml::insert(context, &insert),
        Statement::MultiInsert(insert) => dml::multi_insert(context, &insert),
        Statement::Change(change) => dml::change(context, &change),
        Statement::Truncate { table, if_exists } => dml::truncate(context, &table, if_exists),
        Statement::Transaction(command) => crate::transaction::show(context, &command),
        Statement::Create(create) => match &create.definition {
            Definition::Database => database::create(context, ObjectKind::Database, &create),
            Definition::Schema => database::create(context, ObjectKind::Schema, &create),
            Definition::Table(definition) => table::create(context, &create, definition),
            Definition::Stream(definition) => stream_ddl::create(context, &create, definition),
            Definition::Clone(definition) => clone::create(context, &create, definition),
            Definition::View(definition) => view::create(context, &create, definition),
            Definition::Derived(definition) => derived::create(context, &create, definition),
            Definition::Sequence(settings) => sequence::create(context, &create, *settings),
            Definition::Routine(definition) => routine::create(context, &create, definition),
            Definition::Policy(definition) => policy::create(context, &create, definition),
            Definition::Role => role::create(context, &create),
            Definition::Warehouse => warehouse::create(context, &create),
            Definition::ResourceMonitor => monitor::create(context, &create),
            Definition::FileFormat => file_format::create(context, &create),
            _ => return Ok(None),
        },
        Statement::Drop(drop) => match drop.kind {
            ObjectType::Database => database::drop(context, ObjectKind::Database, &drop),
            ObjectType::Schema => database::drop(context, ObjectKind::Schema, &drop),
            ObjectType::Table => context.drop_object(ObjectKind::Table, &drop).wait(),
            ObjectType::Stream => context.drop_object(ObjectKind::Stream, &drop).wait(),
            ObjectType::View => context.drop_object(ObjectKind::View, &drop).wait(),
            ObjectType::Sequence => context.drop_object(ObjectKind::Sequence, &drop).wait(),
            ObjectType::DynamicTable
            | ObjectType::MaterializedView
            | ObjectType::Function
            | ObjectType::Procedure
            | ObjectType::MaskingPolicy
            | ObjectType::RowAccessPolicy => context.drop_object(kind_of(drop.kind)?, &drop).wait(),
            ObjectType::Role => role::drop(context, &drop),
            ObjectType::Warehouse => warehouse::drop(context, &drop),
            ObjectType::ResourceMonitor => monitor::drop(context, &drop),
            ObjectType::FileFormat => context.drop_object(ObjectKind::FileFormat, &drop).wait(),
            _ => return Ok(None),
        },
        Statement::Show(show) => match show.subject {
            ShowSubject::Objects(ObjectType::Database) => database::show_databases(context, &show),
            ShowSubject::Objects(ObjectType::Schema) => database::show_schemas(context, &show),
            ShowSubject::Objects(ObjectType::Table) => table::show(context, &show),
            ShowSubject::Objects(ObjectType::FileFormat) => file_format::show(context, &show),
            ShowSubject::Objects(ObjectType::Role) => role::show(context, &show),
            ShowSubject::Objects(ObjectType::Warehouse) => warehouse::show(context, &show),
            ShowSubject::Objects(ObjectType::ResourceMonitor) => monitor::show(context, &show),
            ShowSubject::Objects(ObjectType::Sequence) => sequence::show(context, &show),
            ShowSubject::Objects(ObjectType::Stream) => stream_ddl::show(context, &show),
            ShowSubject::Objects(ObjectType::View) => view::show(context, &show),
            ShowSubject::Objects(kind @ (ObjectType::MaskingPolicy | ObjectType::RowAccessPolicy)) => {
                policy::show(context, kind_of(kind)?, &show)
            }
            ShowSubject::Objects(kind) if kind.is_derived() => derived::show(context, kind_of(kind)?, &show),
            ShowSubject::Listing(subject) => listing::show(context, subject, &show),
            ShowSubject::Objects(ObjectType::Procedure) => {
                routine::show(context, ObjectKind::Procedure, &show)
            }
            ShowSubject::Objects(ObjectType::Function) | ShowSubject::UserFunctions => {
                routine::show(context, ObjectKind::Function, &show)
            }
            ShowSubject::Variables => variables::show(context, &show),
            ShowSubject::Parameters => parameters::show(context, &show),
            ShowSubject::Objects(_) | ShowSubject::AccessTokens | ShowSubject::MfaMethods => return Ok(None),
        },
        Statement::Describe { kind, name } => match kind {
            ObjectType::Database => database::describe(context, ObjectKind::Database, &name),
            ObjectType::Schema => database::describe(context, ObjectKind::Schema, &name),
            ObjectType::Table
            | ObjectType::View
            | ObjectType::ExternalTable
            | ObjectType::DynamicTable
            | ObjectType::MaterializedView => relation::describe(context, crate::ddl::kind_of(kind)?, &name),
            ObjectType::MaskingPolicy | ObjectType::RowAccessPolicy => {
                policy::describe(context, kind_of(kind)?, &name)
            }
            ObjectType::Stream => stream_ddl::describe(context, &name),
            ObjectType::FileFormat => file_format::describe(context, &name),
            ObjectType::Sequence => sequence::describe(context, &name),
            ObjectType::Warehouse => warehouse::describe(context, &name),
            ObjectType::Function | ObjectType::Procedure => routine::describe(context, kind_of(kind)?, &name),
            _ => return Ok(None),
        },
        Statement::DescribeSearchOptimization(name) => crate::layout::search::describe(context, &name),
        Statement::Use { kind, name } => {
            let reader = context.store().begin_read()?;
            context.session.state.lock().switch_to(context.engine(), &reader, kind, &name)?;
            Ok(Outcome::executed(StatementKind::Use))
        }
        Statement::AlterTable { name, if_exists, action: TableAction::RenameTo(to) }
            if context.is_view(&name) =>
        {
            view::alter(context, &name, if_exists, ViewAction::RenameTo(to))
        }
        Statement::AlterTable { name, if_exists, action } => {
            alter_table::alter(context, &name, if_exists, action)
        }
        Statement::AlterSequence { name, if_exists, action } => {
            sequence::alter(context, &name, if_exists, action)
        }
        Statement::Alter { kind: ObjectType::FileFormat, name, if_exists, action } => {
            file_format::alter(context, &name, if_exists, action)
        }
        Statement::Alter { kind: ObjectType::ResourceMonitor, name, if_exists, action } => {
            monitor::alter(context, &name, if_exists, action)
        }
        Statement::Alter { kind: ObjectType::Role, name, if_exists, action } => {
            role::alter(context, &name, if_exists, action)
        }
        Statement::Alter {
            kind: kind @ (ObjectType::Database | ObjectType::Schema),
            name,
            if_exists,
            action,
        } => database::alter(context, crate::ddl::kind_of(kind)?, &name, if_exists, action),
        Statement::Alter { kind: ObjectType::Stream, name, if_exists, action } => {
            stream_ddl::alter(context, &name, if_exists, action)
        }
        Statement::Alter {
            kind: kind @ (ObjectType::MaskingPolicy | ObjectType::RowAccessPolicy),
            name,
            if_exists,
            action,
        } => policy::alter(context, kind_of(kind)?, &name, if_exists, action),
        Statement::AlterDerived(statement) => derived::alter(context, statement),
        Statement::Policy(statement) => policy::execute(context, statement),
        Statement::Access(statement) => crate::access::execute(context, statement),
        Statement::Undrop(statement) => undrop::undrop(context, statement),
        Statement::Swap(statement) => undrop::swap(context, statement),
        Statement::Alter {
            kind: kind @ (ObjectType::Function | ObjectType::Procedure),
            name,
            if_exists,
            action,
        } => routine::alter(context, kind_of(kind)?, &name, if_exists, action),
        Statement::Variables(change) => variables::change(context, change),
        Statement::Maintain(statement) => crate::maintenance::execute(context, statement),
        Statement::AlterWarehouse(statement) => warehouse::alter(context, statement),
        Statement::Object(statement) => match statement {
            ObjectStatement::AlterView { name, if_exists, action } => {
                view::alter(context, &name, if_exists, action)
            }
            ObjectStatement::AlterAccount(change) => parameters::alter_account(context, change),
            ObjectStatement::SetAccountNetworkPolicy(_) => return Ok(None),
            ObjectStatement::Comment { target, if_exists, text } => {
                relation::comment(context, target, if_exists, text)
            }
        },
        Statement::AlterSession(change) => parameters::alter(context, change),
        _ => return Ok(None),
    };
    outcome.map(Some)
}

/// The statement as messages name it.
pub(crate) fn action(statement: &Statement) -> String {
    let action = match statement {
        Statement::Create(create) => return format!("CREATE {}", create.definition.kind()),
        Statement::Drop(drop) => return format!("DROP {}", drop.kind),
        Statement::Undrop(undrop) => return format!("UNDROP {}", undrop.kind),
        Statement::Policy(statement) => return format!("ALTER {}", statement.kind),
        Statement::AlterDerived(statement) => return format!("ALTER {}", statement.kind),
        Statement::Swap(swap) => return format!("ALTER {}", swap.kind),
        Statement::Alter { kind, .. } => return format!("ALTER {kind}"),
        Statement::Describe { kind, .. } => return format!("DESCRIBE {kind}"),
        Statement::Show(show) => match show.subject {
            ShowSubject::Objects(kind) => return format!("SHOW {}", kind.plural()),
            ShowSubject::Listing(listing) => return format!("SHOW {}", listing.phrase()),
            ShowSubject::UserFunctions => "SHOW USER FUNCTIONS",
            ShowSubject::AccessTokens => "SHOW USER PROGRAMMATIC ACCESS TOKENS",
            ShowSubject::MfaMethods => "SHOW MFA METHODS",
            ShowSubject::Variables => "SHOW VARIABLES",
            ShowSubject::Parameters => "SHOW PARAMETERS",
        },
        Statement::Task(command) => {
            let verb = if matches!(command.verb, TaskVerb::Alter { .. }) { "ALTER" } else { "EXECUTE" };
            return format!("{verb} {}", command.kind);
        }
        Statement::DescribeSearchOptimization(_) => "DESCRIBE SEARCH OPTIMIZATION",
        Statement::AlterWarehouse(_) => "ALTER WAREHOUSE",
        Statement::Object(statement) => statement.action(),
        Statement::Access(statement) => statement.action(),
        Statement::Script(script) => script.action(),
        Statement::Variables(change) => change.action(),
        Statement::Template(_) => "UNKNOWN",
        Statement::Query(_) => "SELECT",
        Statement::Explain(_) => "EXPLAIN",
        Statement::Insert(_) | Statement::MultiInsert(_) => "INSERT",
        Statement::Change(change) => change.verb.keyword(),
        Statement::Transaction(moulin_sql::TransactionCommand::Begin { .. }) => "BEGIN",
        Statement::Transaction(_) => "SHOW",
        Statement::Use { .. } => "USE",
        Statement::Truncate { .. } | Statement::TruncateErrors { .. } => "TRUNCATE",
        Statement::AlterSession(_) => "ALTER SESSION",
        Statement::AlterUser { .. } => "ALTER USER",
        Statement::AlterExternalTable { .. } => "ALTER EXTERNAL TABLE",
        Statement::AlterPipe { .. } => "ALTER PIPE",
        Statement::AlterSequence { .. } => "ALTER SEQUENCE",
        Statement::AlterTable { .. } | Statement::ReplayErrors { .. } | Statement::UndoLoad(_) => {
            "ALTER TABLE"
        }
        Statement::Maintain(statement) => statement.action(),
        Statement::Copy(_) | Statement::Unload(_) => "COPY",
        Statement::Put(_) => "PUT",
        Statement::Get(_) => "GET",
        Statement::List { .. } => "LIST",
        Statement::Remove { .. } => "REMOVE",
        Statement::Commit => "COMMIT",
        Statement::Rollback => "ROLLBACK",
    };
    action.to_owned()
}
