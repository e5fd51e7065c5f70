//! The tables and functions that a query can name.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use moulin_query::{
    Arguments, Handler, Names, PathFunction, Plan, Policy, Protection, QueryRuntime, SequenceName,
    StoredRoutine, Table, TableRef,
};
use moulin_sql::StageLocation;
use moulin_storage::layout::Layout;
use moulin_storage::{Object, ObjectId, ObjectKind, Privilege, ReadGuard, Reader, Sequence};
use moulin_types::{Error, ErrorCode, ObjectName, Result, SqlType, TypedValue, Value};
use parking_lot::Mutex;

use crate::access::TABLE_FUNCTIONS;
use crate::history::{stream, travel};
use crate::layout::information;
use crate::session::PUBLIC_SCHEMA;
use crate::system::{self, INFORMATION_SCHEMA};
use crate::{Extension, StatementContext, derived, journal, layout, policy};

/// Views and functions within each other.
const NESTING_MAX: usize = 50;

#[derive(Clone)]
pub(crate) struct CatalogNames<'a> {
    context: StatementContext,
    depth: usize,
    /// In a policy's body, the table or view that it protects.
    protected: Option<ObjectName>,
    reader: Arc<Mutex<ReadGuard<'a>>>,
    /// All uses of a sequence in one statement draw from one reservation.
    sequences: Arc<Mutex<HashMap<ObjectId, Arc<Sequence>>>>,
}

impl<'a> CatalogNames<'a> {
    pub(crate) fn new(context: &'a StatementContext) -> Result<Self> {
        let reader = context.store().begin_read()?;
        // A script's expression may read tables, long after its statement was admitted.
        if context.frame().is_nested() {
            context.check_roles_remain(&reader)?;
        }
        let reader = Arc::new(Mutex::new(reader));
        Ok(Self { context: context.clone(), depth: 0, protected: None, reader, sequences: Arc::default() })
    }

    /// The table, view or stream that a query reads by this name.
    fn to_read(&self, reader: &Reader, name: &ObjectName) -> Result<Option<Object>> {
        let found = self.search(reader, name)?;
        if found.as_ref().is_some_and(|found| self.context.replaced_view == Some(found.id)) {
            return Err(Error::invalid("View definition refers to view being defined."));
        }
        found
            .map(|object| self.context.require(reader, Privilege::Select, &object).map(|()| object))
            .transpose()
    }

    /// An identity's sequence is for whoever writes its table's rows.
    fn may_draw(&self, reader: &Reader, sequence: ObjectId) -> Result<bool> {
        let Some(sequence) = reader.object(sequence)?.filter(|found| found.kind == ObjectKind::Sequence)
        else {
            return Ok(false);
        };
        let may = |privilege, object: &Object| self.context.may(reader, privilege, object);
        match reader.object(sequence.parent)?.filter(|parent| parent.kind == ObjectKind::Table) {
            Some(table) => Ok(may(Privilege::Insert, &table)? || may(Privilege::Update, &table)?),
            None => may(Privilege::Usage, &sequence),
        }
    }

    /// In a query, a bare name is looked for in the current schema and then in PUBLIC.
    fn search(&self, reader: &Reader, name: &ObjectName) -> Result<Option<Object>> {
        let in_schema = |schema| self.context.named(reader, ObjectKind::Table, schema, &name.name);
        if name.schema.is_some() {
            return in_schema(self.context.parent(reader, ObjectKind::Table, name)?);
        }
        let state = self.context.state();
        let Some(database) = &state.database else { return Ok(None) };
        let entered = |kind, parent, name| -> Result<_> {
            match reader.lookup(kind, parent, name)? {
                Some(container) if self.context.enters(reader, &container)? => Ok(Some(container)),
                _ => Ok(None),
            }
        };
        let Some(database) = entered(ObjectKind::Database, ObjectId::ACCOUNT, database.as_str())? else {
            return Ok(None);
        };
        for schema in state.schema.as_deref().into_iter().chain([PUBLIC_SCHEMA]) {
            if let Some(schema) = entered(ObjectKind::Schema, database.id, schema)?
                && let Some(table) = in_schema(schema.id)?
            {
                return Ok(Some(table));
            }
        }
        Ok(None)
    }

    /// The names for the text of `home`, which runs with this context.
    fn nested(&self, context: &StatementContext, home: &ObjectName) -> Result<Self> {
        if self.depth == NESTING_MAX {
            let message = format!(
                "'{home}' leads back to itself, or views and functions nest over {NESTING_MAX} deep."
            );
            return Err(Error::compilation(ErrorCode::LimitExceeded, message));
        }
        Ok(Self { context: context.within(home), depth: self.depth + 1, protected: None, ..self.clone() })
    }

    /// The answer of the first extension that has one.
    fn ask<T>(&self, question: impl Fn(&dyn Extension) -> Result<Option<T>>) -> Result<Option<T>> {
        self.context
            .engine()
            .extensions()
            .iter()
            .find_map(|extension| question(&**extension).transpose())
            .transpose()
    }

    fn last_query_id(&self, function: &str, arguments: &Arguments) -> Result<Option<String>> {
        let position = match arguments.assign(function, ["NUM"])? {
            [None] => Some(-1),
            [
                Some(TypedValue { sql_type: SqlType::Number { scale: 0, .. }, value: Value::Number(number) }),
            ] => i64::try_from(*number).ok(),
            _ => return Err(Error::invalid(format!("the argument of {function} must be an integer"))),
        };
        Ok(position.and_then(|position| self.context.session.query_id_at(position)).map(|id| id.to_string()))
    }
}

fn is_of_system(name: &ObjectName) -> bool {
    name.schema.as_deref() == Some(INFORMATION_SCHEMA)
        || name.database.as_deref() == Some(system::SHARED_DATABASE)
}

impl Names for CatalogNames<'_> {
    fn fetch(&self, plan: &mut dyn FnMut(&QueryRuntime) -> Result<Plan>) -> Result<Vec<RecordBatch>> {
        let plan = plan(self.context.queries()?)?;
        let _turn = self.context.take_turn_at_once()?;
        let rows = async { plan.execute().await?.try_collect().await };
        futures::executor::block_on(self.context.cancel().run_until_cancelled(rows))
            .ok_or_else(Error::cancelled)?
    }

    fn table(&self, table: &TableRef) -> Result<Table> {
        let reader = self.reader.lock();
        let extended =
            |table: &TableRef| self.ask(|extension| extension.table(&self.context, &reader, table));
        let foreign =
            |table: &TableRef| extended(table)?.ok_or_else(|| Error::unsupported("this kind of table"));
        if !matches!(table, TableRef::Named(_)) {
            self.context.compute.note_rows();
        }
        let name = match table {
            TableRef::Named(name) => name,
            TableRef::Through(name, _) if is_of_system(name) => {
                return Err(travel::no_past("System view", &name.name));
            }
            TableRef::Through(name, lens) => {
                let object = self.to_read(&reader, name)?.ok_or_else(|| Error::not_found("Object", name))?;
                return travel::open(&self.context, &reader, &object, lens);
            }
            TableRef::Written(name) => {
                let table = self.context.resolve_in(&reader, ObjectKind::Table, name)?;
                return self.context.snapshot(&reader, table.id).map(Table::Stored);
            }
            _ => return foreign(table),
        };
        if let Some(rows) = &self.context.bound_rows
            && *name == ObjectName::bare(moulin_sql::BOUND_ROWS)
        {
            return rows.open(foreign);
        }
        if let Some(view) = system::open_view(&self.context, &reader, name)? {
            return Ok(view);
        }
        let object = if is_of_system(name) { None } else { self.to_read(&reader, name)? };
        let found = match object {
            Some(table) if table.kind == ObjectKind::Table => {
                Some(Table::Stored(self.context.snapshot(&reader, table.id)?))
            }
            Some(found) if found.kind.is_derived() => Some(derived::open(&self.context, &reader, found)?),
            Some(view) if view.kind == ObjectKind::View => {
                Some(Table::View(crate::ddl::view::open(&reader, &view)?))
            }
            Some(found) if found.kind == ObjectKind::Stream => {
                Some(stream::open(&self.context, &reader, &found, foreign)?)
            }
            Some(table) => extended(&TableRef::External(table))?,
            None => None,
        };
        if !matches!(found, Some(Table::View(_))) {
            self.context.compute.note_rows();
        }
        found.ok_or_else(|| Error::not_found("Object", name))
    }

    fn within(&self, home: &ObjectName, owner: &str) -> Result<Box<dyn Names + '_>> {
        Ok(Box::new(self.nested(&self.context.as_role(owner), home)?))
    }

    fn protection(&self, holder: ObjectId) -> Result<Option<Protection>> {
        policy::protection(&self.reader.lock(), holder)
    }

    fn layout(&self, table: ObjectId) -> Result<Option<(Option<String>, Layout)>> {
        layout::of_table(&self.reader.lock(), table)
    }

    fn within_policy(&self, policy: &Policy, holder: &ObjectName) -> Result<Box<dyn Names + '_>> {
        let mut context = self.context.as_policy_owner(&policy.owner);
        (context.is_in_policy, context.replaced_view) = (true, None);
        Ok(Box::new(Self { protected: Some(holder.clone()), ..self.nested(&context, &policy.name)? }))
    }

    fn conceals(&self, owner: &str) -> Result<bool> {
        Ok(!self.context.is_role_in_session(&self.reader.lock(), owner)?)
    }

    fn variable(&self, name: &str) -> Result<Option<TypedValue>> {
        self.context.variable(name)
    }

    fn functions(&self, name: &ObjectName) -> Result<Vec<StoredRoutine>> {
        let mut functions = crate::ddl::routine::functions(&self.context, &self.reader.lock(), name)?;
        // Whoever may create a function must not be able to answer in place of RESULT_SCAN or a history.
        if name.schema.is_none() && TABLE_FUNCTIONS.contains(&name.name.as_str()) {
            functions.retain(|function| !function.routine.returns_table());
        }
        Ok(functions)
    }

    fn handler(&self, function: &StoredRoutine) -> Result<Handler> {
        let handler = self.ask(|extension| extension.handler(&self.context, function))?;
        let handler =
            handler.ok_or_else(|| Error::unsupported(format!("LANGUAGE {}", function.routine.language)))?;
        if function.routine.secure && self.conceals(&function.owner)? {
            return Ok(Arc::new(move |args, ends| handler(args, ends).map_err(Error::concealed)));
        }
        Ok(handler)
    }

    fn sequence(&self, name: &SequenceName) -> Result<Option<Arc<Sequence>>> {
        let reader = self.reader.lock();
        let id = match name {
            SequenceName::Named(name) => self
                .context
                .find_for(&reader, Privilege::Usage, ObjectKind::Sequence, name)?
                .map(|found| found.id),
            SequenceName::Id(id) => self.may_draw(&reader, *id)?.then_some(*id),
        };
        let open = |id| Arc::new(Sequence::new(self.context.store().clone(), id));
        Ok(id.map(|id| self.sequences.lock().entry(id).or_insert_with(|| open(id)).clone()))
    }

    fn table_function(&self, name: &ObjectName, arguments: &Arguments) -> Result<Option<Table>> {
        let own = [
            journal::table_function,
            layout::table_function,
            policy::table_function,
            derived::table_function,
            crate::users::table_function,
        ];
        let answer = own
            .iter()
            .find_map(|function| function(&self.context, &self.reader.lock(), name, arguments).transpose());
        let table = match answer {
            Some(table) => Some(table?),
            None => self
                .ask(|extension| extension.table_function(&self.context, name, arguments))?
                .map(Table::Rows),
        };
        if table.is_some() && !TABLE_FUNCTIONS.contains(&name.name.as_str()) {
            return Err(Error::internal(format!("{name} is missing from access::TABLE_FUNCTIONS")));
        }
        Ok(table)
    }

    fn path_function(
        &self,
        name: &str,
        stage: &StageLocation,
        arguments: &Arguments,
    ) -> Result<Option<PathFunction>> {
        self.ask(|extension| extension.path_function(&self.context, name, stage, arguments))
    }

    fn roles(&self, of_invoker: bool) -> Result<Vec<String>> {
        let reader = self.reader.lock();
        if of_invoker { self.context.invoker_roles(&reader) } else { self.context.session_roles(&reader) }
    }

    fn session_function(&self, name: &str, arguments: &Arguments) -> Result<Option<TypedValue>> {
        let text = |text: Option<&str>| Ok(Some(TypedValue::new(SqlType::TEXT, text)));
        if let Some(answer) = journal::session_function(&self.context, name, arguments)? {
            return text(Some(&answer));
        }
        let fact = match (&self.protected, name) {
            (Some(holder), "CURRENT_DATABASE") => Some(holder.database.clone()),
            (Some(holder), "CURRENT_SCHEMA") => Some(holder.schema.clone()),
            _ => crate::session_facts::fact(&self.context, &self.reader.lock(), name)?,
        };
        if let Some(fact) = fact {
            arguments.assign(name, [])?;
            return text(fact.as_deref());
        }
        match name {
            "GET_DDL" => system::get_ddl(&self.context, &self.reader.lock(), arguments).map(Some),
            "CURRENT_TRANSACTION" | "LAST_TRANSACTION" | "SYSTEM$ABORT_TRANSACTION" => {
                crate::transaction::function(&self.context, name, arguments)
            }
            information::DEPTH_FUNCTION => {
                information::depth(&self.context, &self.reader.lock(), arguments).map(Some)
            }
            information::INFORMATION_FUNCTION => {
                information::information(&self.context, &self.reader.lock(), arguments).map(Some)
            }
            stream::HAS_DATA_FUNCTION => stream::has_data(&self.context, arguments).map(Some),
            "SYS_CONTEXT" => text(
                crate::session_facts::property(&self.context, &self.reader.lock(), arguments)?.as_deref(),
            ),
            "GETVARIABLE" => text(crate::variables::get_variable(&self.context, arguments)?.as_deref()),
            "LAST_QUERY_ID" => text(self.last_query_id(name, arguments)?.as_deref()),
            _ => self.ask(|extension| extension.session_function(&self.context, name, arguments)),
        }
    }
}
