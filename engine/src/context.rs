//! Everything that one statement runs with, and the one place where it resolves object names.

use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use moulin_query::{BindContext, Profile};
use moulin_sql::Statement;
use moulin_storage::{Commit, Object, ObjectId, ObjectKind, Reader, Store, Transaction};
use moulin_types::{Error, ErrorCode, ObjectName, Result, TextFormats, TypedValue};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::frame::Frame;
use crate::journal::Caching;
use crate::names::CatalogNames;
use crate::transaction::Participation;
use crate::warehouse::Compute;
use crate::{Engine, Parameters, Request, Session, SessionState, dispatch};

/// Cheap to clone. It holds the session's state as it was when the statement began.
#[derive(Clone)]
pub struct StatementContext {
    pub(crate) session: Arc<Session>,
    state: Arc<SessionState>,
    query_id: Uuid,
    now: Timestamp,
    binds: Arc<[TypedValue]>,
    pub(crate) bound_rows: Option<Arc<crate::BoundRows>>,
    frame: Frame,
    cancel: CancellationToken,
    pub(crate) describe_only: bool,
    pub(crate) participation: Arc<Participation>,
    /// The statement as messages name it, such as `CREATE TABLE`.
    pub(crate) action: Arc<str>,
    /// The view or derived table that the statement replaces, and so must not read.
    pub(crate) replaced_view: Option<ObjectId>,
    pub(crate) is_in_policy: bool,
    /// The version up to which it reads streams outside a transaction, however often it is bound.
    pub(crate) changes_end: Arc<OnceLock<u64>>,
    pub(crate) profile: Arc<Profile>,
    pub(crate) compute: Arc<Compute>,
    pub(crate) caching: Arc<Mutex<Option<Caching>>>,
}

/// What gives a statement's names and values their meaning, for work that is resumed in another session.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SessionSettings {
    database: Option<String>,
    schema: Option<String>,
    parameters: Vec<(String, String)>,
}

impl SessionSettings {
    pub(crate) fn parameters(&self) -> Result<Arc<Parameters>> {
        Arc::<Parameters>::default().with_known(&self.parameters)
    }
}

impl StatementContext {
    pub(crate) fn new(session: Arc<Session>, request: Request, action: String) -> Self {
        Self {
            state: Arc::new(request.frame.view_of(session.state())),
            participation: Participation::new(
                request.scope.unwrap_or_else(|| session.scope.clone()),
                request.on_commit,
            ),
            session,
            query_id: request.query_id,
            now: Timestamp::now(),
            binds: request.binds.into(),
            bound_rows: request.bound_rows.map(Arc::new),
            frame: request.frame,
            cancel: request.cancel.child_token(),
            describe_only: request.describe_only,
            action: action.into(),
            replaced_view: None,
            is_in_policy: false,
            changes_end: Arc::default(),
            profile: Arc::default(),
            compute: Arc::default(),
            caching: Arc::default(),
        }
    }

    pub(crate) fn for_request(
        session: Arc<Session>,
        request: Request,
        statement: &Statement,
    ) -> Result<Self> {
        let parameters = session.state().parameters.with_known(&request.parameters)?;
        let mut context = Self::new(session, request, dispatch::action(statement));
        Arc::make_mut(&mut context.state).parameters = parameters;
        Ok(context)
    }

    pub fn engine(&self) -> &Arc<Engine> {
        &self.session.engine
    }

    pub fn store(&self) -> &Arc<Store> {
        self.engine().store()
    }

    pub fn state(&self) -> &SessionState {
        &self.state
    }

    pub fn frame(&self) -> &Frame {
        &self.frame
    }

    /// The values of `?`, or of `:1`, `:2` and so on.
    pub fn binds(&self) -> &[TypedValue] {
        &self.binds
    }

    pub fn formats(&self) -> &Arc<TextFormats> {
        self.state.parameters.formats()
    }

    /// Where the session's client reaches this server, such as `http://127.0.0.1:8642`.
    pub fn server_url(&self) -> String {
        let settings = self.engine().settings();
        let scheme = if settings.is_encrypted() { "https" } else { "http" };
        self.state.server_url.clone().unwrap_or_else(|| format!("{scheme}://{}", settings.listen))
    }

    pub fn settings(&self) -> SessionSettings {
        let SessionState { database, schema, parameters, .. } = self.state();
        SessionSettings {
            database: database.clone(),
            schema: schema.clone(),
            parameters: parameters.choices(),
        }
    }

    /// This statement, as if its session had those settings.
    pub fn with_settings(&self, settings: &SessionSettings) -> Result<Self> {
        let (SessionSettings { database, schema, .. }, parameters) =
            (settings.clone(), settings.parameters()?);
        let state = SessionState { database, schema, parameters, ..self.state().clone() };
        Ok(Self { state: Arc::new(state), ..self.clone() })
    }

    pub(crate) fn with_state(&self, change: impl FnOnce(&mut SessionState)) -> Self {
        let mut context = self.clone();
        change(Arc::make_mut(&mut context.state));
        context
    }

    /// False while a statement is only described, when a function with side effects must do nothing.
    pub fn acts(&self) -> bool {
        !self.describe_only
    }

    /// This statement, for binding something that is not run.
    pub fn describing(&self) -> Self {
        Self { describe_only: true, ..self.clone() }
    }

    /// This statement, as if the schema of the fully named object were current.
    pub fn within(&self, home: &ObjectName) -> Self {
        let (database, schema) = (home.database.clone(), home.schema.clone());
        let state = Arc::new(SessionState { database, schema, ..self.state().clone() });
        Self { state, frame: self.frame.with_variables(Default::default()), ..self.clone() }
    }

    /// This statement, for checking text that is stored, and so outlives every variable.
    pub(crate) fn without_variables(&self) -> Self {
        let state = Arc::new(SessionState { variables: Arc::default(), ..self.state().clone() });
        Self {
            state,
            binds: Arc::default(),
            frame: self.frame.with_variables(Default::default()),
            ..self.clone()
        }
    }

    /// Makes this statement its session's [last load](Self::last_load).
    pub fn note_load(&self) {
        *self.session.last_load.lock() = Some(self.query_id);
    }

    pub fn last_load(&self) -> Option<Uuid> {
        *self.session.last_load.lock()
    }

    pub fn query_id(&self) -> Uuid {
        self.query_id
    }

    /// When the statement began.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// Cancelled on request, on timeout, and once the statement is over.
    pub fn cancel(&self) -> &CancellationToken {
        &self.cancel
    }

    /// Runs blocking work off the I/O threads, to its end.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let context = self.clone();
        let result = tokio::task::spawn_blocking(move || work(&context)).await;
        result.map_err(|_| Error::internal(format!("{} stopped unexpectedly", self.action)))?
    }

    /// Commits `change`, unless the statement is cancelled before its turn comes.
    pub fn commit<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Transaction) -> Result<T> + Send + 'static,
    ) -> Commit<'_, T> {
        let (cancel, query_id) = (self.cancel.clone(), self.query_id);
        self.store().commit(move |tx| {
            tx.note_statement(query_id);
            if cancel.is_cancelled() { Err(Error::cancelled()) } else { change(tx) }
        })
    }

    /// Lends what the binder needs. Every table that `bind` names comes from one catalog version. It blocks.
    pub fn bind<T>(&self, bind: impl FnOnce(&BindContext) -> Result<T>) -> Result<T> {
        let names = CatalogNames::new(self)?;
        let started = std::time::Instant::now();
        let bound = bind(&BindContext {
            names: &names,
            formats: self.formats().clone(),
            now: self.now,
            binds: &self.binds,
            nulls_are_least: self.state.parameters.nulls_are_least(),
            profile: Arc::clone(&self.profile),
        });
        self.profile.add_planning(started.elapsed());
        bound
    }

    /// The object that `name` stands for in this session, if there is any privilege on it.
    pub fn resolve(&self, kind: ObjectKind, name: &ObjectName) -> Result<Object> {
        self.store().read(|reader| self.resolve_in(reader, kind, name))
    }

    /// Like [`resolve`](Self::resolve), within a read or a commit.
    pub fn resolve_in(&self, reader: &Reader, kind: ObjectKind, name: &ObjectName) -> Result<Object> {
        self.find(reader, kind, name)?.ok_or_else(|| self.not_found(kind, name))
    }

    /// `None` if only the name's last part is missing, as IF EXISTS needs.
    pub fn find(&self, reader: &Reader, kind: ObjectKind, name: &ObjectName) -> Result<Option<Object>> {
        let parent = self.parent(reader, kind, name)?;
        match self.named(reader, kind, parent, &name.name)? {
            Some(other) if other.kind != kind => Err(self.other_kind(kind, &other, name)),
            found => Ok(found),
        }
    }

    /// The name with the current database and schema filled in, whether or not the object exists.
    pub fn qualify(&self, kind: ObjectKind, name: &ObjectName) -> Result<ObjectName> {
        let missing = |code, what: &str| {
            let (action, keyword) = (&self.action, what.to_uppercase());
            let advice = format!("Call 'USE {keyword}', or use a qualified name.");
            Error::new(
                code,
                format!("Cannot perform {action}. This session does not have a current {what}. {advice}"),
            )
        };
        let database = |given: &Option<String>| {
            let name = given.as_ref().or(self.state.database.as_ref()).cloned();
            name.ok_or_else(|| missing(ErrorCode::NoCurrentDatabase, "database"))
        };
        let mut full = name.clone();
        match kind {
            ObjectKind::Database
            | ObjectKind::User
            | ObjectKind::NetworkPolicy
            | ObjectKind::Role
            | ObjectKind::Warehouse
            | ObjectKind::ResourceMonitor
            | ObjectKind::Integration => {}
            ObjectKind::Schema => full.schema = Some(database(&name.schema)?),
            ObjectKind::Table
            | ObjectKind::ExternalTable
            | ObjectKind::DynamicTable
            | ObjectKind::View
            | ObjectKind::MaterializedView
            | ObjectKind::Stream
            | ObjectKind::Stage
            | ObjectKind::FileFormat
            | ObjectKind::Pipe
            | ObjectKind::Function
            | ObjectKind::Procedure
            | ObjectKind::MaskingPolicy
            | ObjectKind::RowAccessPolicy
            | ObjectKind::Task
            | ObjectKind::Alert
            | ObjectKind::Sequence => {
                full.database = Some(database(&name.database)?);
                let schema = name.schema.as_ref().or(self.state.schema.as_ref()).cloned();
                full.schema = Some(schema.ok_or_else(|| missing(ErrorCode::NoCurrentSchema, "schema"))?);
            }
        }
        Ok(full)
    }

    /// The database or schema that holds, or would hold, the named object. It needs USAGE on both.
    pub fn parent(&self, reader: &Reader, kind: ObjectKind, name: &ObjectName) -> Result<ObjectId> {
        let ObjectName { database, schema, .. } = self.qualify(kind, name)?;
        let Some(parent) = schema else { return Ok(ObjectId::ACCOUNT) };
        let parent_kind = if database.is_some() { ObjectKind::Schema } else { ObjectKind::Database };
        let parent = ObjectName { database: None, schema: database, name: parent };
        let parent = self.resolve_in(reader, parent_kind, &parent)?;
        if self.enters(reader, &parent)? { Ok(parent.id) } else { Err(self.denied(reader, &parent)) }
    }

    pub(crate) fn not_found(&self, kind: ObjectKind, name: &ObjectName) -> Error {
        Error::not_found(kind.label(), self.qualify(kind, name).as_ref().unwrap_or(name))
    }
}
