//! What the catalog tells of itself: GET_DDL, and the views of INFORMATION_SCHEMA and SNOWFLAKE.ACCOUNT_USAGE.
//!
//! Neither schema is stored. A view's rows are made when a statement names it, from that statement's
//! version of the catalog. Whoever owns a kind of object registers its text and its views.

mod definitions;
mod get_ddl;
mod object_view;
mod routines;
mod views;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use moulin_query::Table;
use moulin_sql::ShowScope;
use moulin_storage::{Object, ObjectKind, Privilege, Reader};
use moulin_types::{Error, ObjectName, Result};

pub use definitions::written_name;
pub(crate) use definitions::{column_clauses, retention_options};
pub(crate) use get_ddl::get_ddl;
pub use get_ddl::{comment_clause, name_list, options_clause};
pub use object_view::{Facts, ObjectView, view_columns, yes_or_no};

use crate::{Engine, Listed, StatementContext, journal};

pub(crate) const INFORMATION_SCHEMA: &str = "INFORMATION_SCHEMA";
pub(crate) const SHARED_DATABASE: &str = "SNOWFLAKE";
const ACCOUNT_USAGE: &str = "ACCOUNT_USAGE";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SystemSchema {
    /// Every database has one.
    Information,
    AccountUsage,
}

impl SystemSchema {
    pub(crate) fn named(database: &str, schema: &str) -> Option<Self> {
        match (database, schema) {
            (SHARED_DATABASE, ACCOUNT_USAGE) => Some(Self::AccountUsage),
            (_, INFORMATION_SCHEMA) => Some(Self::Information),
            _ => None,
        }
    }
}

/// What one statement sees through a system view.
pub struct ViewScope<'a> {
    pub context: &'a StatementContext,
    pub reader: &'a Reader,
    /// The database whose INFORMATION_SCHEMA it is. ACCOUNT_USAGE has none, and covers the account.
    pub database: Option<Object>,
}

impl ViewScope<'_> {
    /// The live objects of a kind, by database, schema and name. INFORMATION_SCHEMA has only those that are seen.
    pub fn objects(&self, kind: ObjectKind) -> Result<Vec<Listed>> {
        let scope = match &self.database {
            None => return self.context.list_whole_account(self.reader, kind),
            Some(_) if crate::ddl::is_in_account(kind) => ShowScope::Account,
            Some(database) => ShowScope::Database(Some(database.name.clone())),
        };
        self.context.list_in_scope(self.reader, &[kind], Some(&scope))
    }
}

type OpenView = Arc<dyn Fn(&ViewScope) -> Result<Table> + Send + Sync>;
type WriteDdl = Arc<dyn Fn(&StatementContext, &Reader, &Object, &str) -> Result<String> + Send + Sync>;

#[derive(Default)]
pub(crate) struct Registry {
    views: BTreeMap<(SystemSchema, String), OpenView>,
    ddl: HashMap<ObjectKind, WriteDdl>,
}

impl Engine {
    /// `open` may block. It must not own the engine, which owns it.
    pub fn register_view(
        &self,
        schema: SystemSchema,
        name: &str,
        open: impl Fn(&ViewScope) -> Result<Table> + Send + Sync + 'static,
    ) {
        self.system.write().views.insert((schema, name.to_owned()), Arc::new(open));
    }

    /// `write` gives the statement, with its semicolon and without secrets, that makes the object anew
    /// under the given name. It must not own the engine, which owns it.
    pub fn register_ddl(
        &self,
        kind: ObjectKind,
        write: impl Fn(&StatementContext, &Reader, &Object, &str) -> Result<String> + Send + Sync + 'static,
    ) {
        self.system.write().ddl.insert(kind, Arc::new(write));
    }
}

/// Registers what belongs to the engine's own kinds of object.
pub(crate) fn register_built_in(engine: &Engine) {
    crate::maintenance::register_views(engine);
    crate::layout::register_views(engine);
    crate::policy::register(engine);
    crate::derived::register(engine);
    crate::access::register_views(engine);
    crate::users::register_views(engine);
    crate::warehouse::register(engine);
    routines::register(engine);
    definitions::register(engine);
    views::register(engine);
    engine.register_ddl(ObjectKind::Stream, crate::history::stream_ddl::ddl);
    engine.register_view(SystemSchema::AccountUsage, "QUERY_HISTORY", |scope| {
        Ok(journal::account_usage(scope.context))
    });
}

/// The schema as listings have it. Nothing is stored in it.
pub(crate) fn information_schema_of(database: &Object) -> Object {
    let mut schema = database.clone();
    (schema.kind, schema.parent, schema.name) =
        (ObjectKind::Schema, database.id, INFORMATION_SCHEMA.to_owned());
    (schema.owner, schema.comment) =
        (String::new(), Some("The views that describe this database".to_owned()));
    schema
}

pub(crate) fn check_not_reserved(kind: ObjectKind, name: &ObjectName) -> Result<()> {
    match (kind, name.name.as_str()) {
        (ObjectKind::Database, SHARED_DATABASE) | (ObjectKind::Schema, INFORMATION_SCHEMA) => {
            Err(Error::already_exists(name))
        }
        _ => Ok(()),
    }
}

/// `None` unless the name, in this session, is that of a system view.
pub(crate) fn open_view(
    context: &StatementContext,
    reader: &Reader,
    name: &ObjectName,
) -> Result<Option<Table>> {
    let state = context.state();
    let Some(schema) = name.schema.as_ref().or(state.schema.as_ref()) else { return Ok(None) };
    let Some(database) = name.database.as_ref().or(state.database.as_ref()) else { return Ok(None) };
    let Some(schema) = SystemSchema::named(database, schema) else { return Ok(None) };
    let open = context.engine().system.read().views.get(&(schema, name.name.clone())).cloned();
    let Some(open) = open else { return Ok(None) };
    let database = match schema {
        SystemSchema::AccountUsage if context.may_in_account(reader, Privilege::ImportedPrivileges)? => None,
        SystemSchema::AccountUsage => {
            return Err(Error::not_found("Schema", format!("{SHARED_DATABASE}.{ACCOUNT_USAGE}")));
        }
        SystemSchema::Information => {
            Some(context.resolve_in(reader, ObjectKind::Database, &ObjectName::bare(database))?)
        }
    };
    open(&ViewScope { context, reader, database }).map(Some)
}
