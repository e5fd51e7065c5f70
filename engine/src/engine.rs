//! What all sessions of a server share.

use std::sync::Arc;

use async_trait::async_trait;
use moulin_config::Settings;
use moulin_query::{Arguments, Handler, PathFunction, QueryRuntime, StoredRoutine, Table, TableRef};
use moulin_sql::{CloneDefinition, StageLocation, Statement};
use moulin_storage::maintenance::{Maintenance, Schedule};
use moulin_storage::partition::Bucket;
use moulin_storage::{Object, Privilege, Reader, Store, Transaction};
use moulin_types::{Error, ObjectName, Result, Rows, TypedValue};
use parking_lot::RwLock;

use crate::access::{Authority, RoleCache};
use crate::health::{self, Status, Survey};
use crate::journal::{Journal, StatementCounts};
use crate::users::{Identity, User};
use crate::{Outcome, Request, Session, SessionStart, SessionState, StatementContext, Users};

/// The user of work that no client asked for.
pub(crate) const SYSTEM_USER: &str = "SYSTEM";

/// Statements and functions that a crate above the engine adds. `None` means "not mine".
#[async_trait]
pub trait Extension: Send + Sync {
    /// Runs a statement that the engine does not know. It is never interrupted from outside: long work
    /// watches [`StatementContext::cancel`], and commits through [`StatementContext::commit`].
    async fn execute(&self, _context: &StatementContext, _statement: &Statement) -> Option<Result<Outcome>> {
        None
    }

    /// Whatever a FROM clause names that is not a plain table, such as a stage or a view of
    /// INFORMATION_SCHEMA. `reader` has the statement's version of the catalog. It may block.
    fn table(
        &self,
        _context: &StatementContext,
        _reader: &Reader,
        _table: &TableRef,
    ) -> Result<Option<Table>> {
        Ok(None)
    }

    /// A function such as `GET_PRESIGNED_URL(@stage, path, arguments)`. It may block.
    fn path_function(
        &self,
        _context: &StatementContext,
        _name: &str,
        _stage: &StageLocation,
        _arguments: &Arguments,
    ) -> Result<Option<PathFunction>> {
        Ok(None)
    }

    /// How the objects that it owns are doing. It may block.
    fn health(&self, _survey: &Survey) -> Result<Vec<Status>> {
        Ok(Vec::new())
    }

    /// False to leave the object out of a CLONE.
    fn is_cloned(&self, _reader: &Reader, _original: &Object, _statement: &CloneDefinition) -> Result<bool> {
        Ok(true)
    }

    /// Joins the commit of a CLONE, for each object that it has copied.
    fn finish_clone(&self, _tx: &Transaction, _clone: &Object) -> Result<()> {
        Ok(())
    }

    /// What can be granted on an object, if that is less than on others of its kind.
    fn privileges_on(&self, _object: &Object) -> Result<Option<&'static [Privilege]>> {
        Ok(None)
    }

    /// Joins the commit that drops an object's owner, to stop whatever it does by itself.
    fn pause(&self, _tx: &Transaction, _object: &Object) -> Result<()> {
        Ok(())
    }

    /// What runs a user-defined function whose body is not plain SQL. It may block.
    fn handler(&self, _context: &StatementContext, _function: &StoredRoutine) -> Result<Option<Handler>> {
        Ok(None)
    }

    /// The rows of `TABLE(name(..))`. It may block.
    fn table_function(
        &self,
        _context: &StatementContext,
        _name: &ObjectName,
        _arguments: &Arguments,
    ) -> Result<Option<Rows>> {
        Ok(None)
    }

    /// The value of a function such as `SYSTEM$PIPE_STATUS`, once for each call in a statement's text. It may
    /// block, and have side effects if the statement [acts](StatementContext::acts).
    fn session_function(
        &self,
        _context: &StatementContext,
        _name: &str,
        _arguments: &Arguments,
    ) -> Result<Option<TypedValue>> {
        Ok(None)
    }
}

pub struct Engine {
    settings: Arc<Settings>,
    store: Arc<Store>,
    users: Arc<Users>,
    pub(crate) roles: RoleCache,
    pub(crate) transactions: Arc<crate::transaction::Transactions>,
    /// The server's own threads, and all of its memory for queries.
    pub(crate) queries: Arc<QueryRuntime>,
    pub(crate) warehouses: crate::warehouse::Warehouses,
    pub(crate) passes: crate::derived::Passes,
    pub(crate) journal: Arc<Journal>,
    pub(crate) maintenance: Arc<Maintenance>,
    extensions: RwLock<Vec<Arc<dyn Extension>>>,
    pub(crate) system: RwLock<crate::system::Registry>,
    /// For work that has no session: as the catalog had them at a count of its schema changes.
    pub(crate) account_parameters: RwLock<(u64, Arc<crate::Parameters>)>,
}

impl Engine {
    /// Opens the data folder, and on the first start creates user ADMIN and warehouse COMPUTE_WH. It blocks.
    pub fn open(settings: Arc<Settings>) -> Result<Arc<Self>> {
        Self::open_with(settings, None)
    }

    /// `bucket` is the one that the settings name as their store.
    pub fn open_with(settings: Arc<Settings>, bucket: Option<Bucket>) -> Result<Arc<Self>> {
        let store = crate::encryption::open_store(&settings, bucket)?;
        crate::temporary::drop_leftovers(&store)?;
        let users = Users::new(store.clone());
        users.create_account(settings.admin_password.as_ref())?;
        crate::access::set_up(&store)?;
        let memory_bytes = usize::try_from(settings.query_memory.as_u64()).unwrap_or(usize::MAX);
        let spill_dir = store.dir().join("spill");
        let queries = QueryRuntime::new(
            store.clone(),
            settings.threads,
            memory_bytes,
            &spill_dir,
            settings.use_statistics,
        )?;
        let journal = Journal::open(store.clone(), &settings)?;
        let engine = Self {
            maintenance: crate::maintenance::open(&store, &settings, &journal),
            transactions: crate::transaction::Transactions::open(&store)?,
            settings,
            store,
            users,
            roles: RoleCache::default(),
            queries: Arc::new(queries),
            warehouses: Default::default(),
            passes: Default::default(),
            journal,
            extensions: RwLock::new(vec![Arc::new(health::Function)]),
            system: RwLock::default(),
            account_parameters: RwLock::default(),
        };
        engine.read_account_parameters()?;
        crate::system::register_built_in(&engine);
        Ok(Arc::new(engine))
    }

    pub fn register(&self, extension: Arc<dyn Extension>) {
        self.extensions.write().push(extension);
    }

    pub fn settings(&self) -> &Arc<Settings> {
        &self.settings
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    pub fn users(&self) -> &Arc<Users> {
        &self.users
    }

    pub fn statement_counts(&self) -> StatementCounts {
        self.journal.counts()
    }

    /// Puts the latest statements' history on disk, as before a shutdown.
    pub async fn write_history(&self) -> Result<()> {
        self.journal.write().await
    }

    /// Compacts tables and deletes what has expired, for as long as the result is kept.
    pub fn start_maintenance(&self) -> Result<Schedule> {
        Schedule::start(Arc::clone(&self.maintenance))
    }

    /// Starts a session for a user on the server's own authority, as for the init file. It ends when it is dropped.
    pub fn session(self: &Arc<Self>, user: &str, start: SessionStart) -> Result<Arc<Session>> {
        let found = self.store.read(|reader| {
            User::named(reader, user)?
                .map_or_else(|| User::named(reader, &user.to_uppercase()), |user| Ok(Some(user)))
        })?;
        self.start_session(found.ok_or_else(|| Error::not_found("User", user))?, None, start)
    }

    /// Starts a session for a client that has signed in. It blocks.
    pub fn session_for(
        self: &Arc<Self>,
        identity: &Arc<Identity>,
        start: SessionStart,
    ) -> Result<Arc<Session>> {
        let found = self.store.read(|reader| User::with_id(reader, identity.user_id))?;
        self.start_session(
            found.ok_or_else(|| Error::not_found("User", &identity.user))?,
            Some(identity),
            start,
        )
    }

    /// A context for a request that is no statement, with its user's default roles. It blocks.
    pub fn context_for(self: &Arc<Self>, identity: &Arc<Identity>) -> Result<StatementContext> {
        let session = self.session_for(identity, SessionStart::default())?;
        Ok(StatementContext::new(session, Request::default(), "this request".to_owned()))
    }

    fn start_session(
        self: &Arc<Self>,
        user: User,
        identity: Option<&Arc<Identity>>,
        start: SessionStart,
    ) -> Result<Arc<Session>> {
        let limit = identity.map(|identity| identity.limit.clone()).unwrap_or_default();
        let mut state =
            self.store.read(|reader| SessionState::of_user(self, reader, &user, limit, &start))?;
        state.signed_in = identity.cloned();
        Session::start(self.clone(), state, user.account.with_defaults(start)).map(Arc::new)
    }

    /// Starts a session with a role's rights and no user's, as for a task. The roles in `start` do not count.
    pub fn owner_session(self: &Arc<Self>, role: &str, start: SessionStart) -> Result<Arc<Session>> {
        let state = SessionState::new(SYSTEM_USER, role, Authority::of_role(role));
        Session::start(self.clone(), state, start).map(Arc::new)
    }

    /// A context for work that no client is waiting for, such as a pipe's COPY: the account's parameters, and
    /// names resolved in the given schema. Its clock stands still, so take a new one for each load.
    pub fn background_context(
        self: &Arc<Self>,
        database: &str,
        schema: &str,
        role: &str,
    ) -> StatementContext {
        let state = SessionState {
            database: Some(database.to_owned()),
            schema: Some(schema.to_owned()),
            parameters: self.account_parameters(),
            ..SessionState::new(SYSTEM_USER, role, Authority::of_role(role))
        };
        let session = Arc::new(Session::new(self.clone(), state));
        StatementContext::new(session, Request::default(), "COPY".to_owned())
    }

    pub(crate) fn extensions(&self) -> Vec<Arc<dyn Extension>> {
        self.extensions.read().clone()
    }
}
