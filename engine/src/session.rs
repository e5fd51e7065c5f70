//! Sessions: a user, what is current for them, and their parameters.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use moulin_sql::{ObjectType, ParsedStatement};
use moulin_storage::{Object, ObjectId, ObjectKind, Reader};
use moulin_types::{Error, ErrorCode, ObjectName, Result, TypedValue};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::access::Authority;
use crate::deadline::Deadline;
use crate::frame::Frame;
use crate::journal::Entry;
use crate::system::{SHARED_DATABASE, SystemSchema};
use crate::temporary::Temporaries;
use crate::users::DEFAULT_WAREHOUSE;
use crate::variables::SessionVariables;
use crate::{
    Body, CommitHook, Engine, Outcome, Parameters, StatementContext, StatementKind, TransactionScope,
    transaction,
};

pub(crate) const PUBLIC_SCHEMA: &str = "PUBLIC";
const REMEMBERED_QUERIES_MAX: usize = 1000;

/// What a client asks for when it logs in. Names are as typed, so unquoted ones are case-folded. As in
/// Snowflake, a database, schema or warehouse that does not exist is left unset.
#[derive(Clone, Debug, Default)]
pub struct SessionStart {
    pub database: Option<String>,
    pub schema: Option<String>,
    pub warehouse: Option<String>,
    pub role: Option<String>,
    /// Whether all secondary roles are active, if not as the user's default has it.
    pub secondary_roles: Option<bool>,
    /// Values as text. Unknown names are passed over, since every client sends some of its own.
    pub parameters: Vec<(String, String)>,
    /// Where the client reaches this server, for file URLs.
    pub server_url: Option<String>,
}

/// One execution of a statement.
#[derive(Clone, Debug)]
pub struct Request {
    pub query_id: Uuid,
    /// The values of `?` or `:1`, `:2` and so on.
    pub binds: Vec<TypedValue>,
    /// The rows of the table [`moulin_sql::BOUND_ROWS`].
    pub bound_rows: Option<crate::BoundRows>,
    /// Session parameters for this statement alone. Unknown names are passed over.
    pub parameters: Vec<(String, String)>,
    /// Give the result's columns, and change nothing.
    pub describe_only: bool,
    pub cancel: CancellationToken,
    pub frame: Frame,
    /// Where the statement's transaction begins and ends, if not in the session itself.
    pub scope: Option<Arc<TransactionScope>>,
    /// Commits with the statement's effects or, if it has none and is no query, right after it.
    pub on_commit: Option<CommitHook>,
}

impl Default for Request {
    fn default() -> Self {
        Self {
            query_id: Uuid::now_v7(),
            binds: Vec::new(),
            bound_rows: None,
            parameters: Vec::new(),
            describe_only: false,
            cancel: CancellationToken::new(),
            frame: Frame::default(),
            scope: None,
            on_commit: None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct SessionState {
    pub user: String,
    pub role: String,
    pub(crate) authority: Authority,
    /// `None` unless a client has signed in.
    pub signed_in: Option<Arc<crate::Identity>>,
    pub database: Option<String>,
    pub schema: Option<String>,
    pub warehouse: Option<String>,
    pub parameters: Arc<Parameters>,
    pub variables: SessionVariables,
    /// What the session runs for, such as a task, if not for a client.
    pub attachment: Option<Arc<dyn Any + Send + Sync>>,
    pub server_url: Option<String>,
}

impl SessionState {
    pub(crate) fn new(user: &str, role: &str, authority: Authority) -> Self {
        Self {
            user: user.to_owned(),
            role: role.to_owned(),
            authority,
            signed_in: None,
            database: None,
            schema: None,
            warehouse: Some(DEFAULT_WAREHOUSE.to_owned()),
            parameters: Arc::default(),
            variables: Arc::default(),
            attachment: None,
            server_url: None,
        }
    }

    /// Does what USE does, or fails and changes nothing.
    pub(crate) fn switch_to(
        &mut self,
        engine: &Engine,
        reader: &Reader,
        kind: ObjectType,
        name: &ObjectName,
    ) -> Result<()> {
        let missing = || {
            Error::compilation(
                ErrorCode::CannotUse,
                "Object does not exist, or operation cannot be performed.",
            )
        };
        let usable = |kind, parent, name: &str| -> Result<_> {
            match reader.lookup(kind, parent, name)? {
                Some(object) if self.may_use(engine, reader, &object)? => Ok(Some(object)),
                _ => Ok(None),
            }
        };
        let find = |kind, parent, name: &str| usable(kind, parent, name)?.ok_or_else(missing);
        match kind {
            ObjectType::Database if name.name == SHARED_DATABASE => {
                (self.database, self.schema) = (Some(name.name.clone()), None)
            }
            ObjectType::Database => {
                let database = find(ObjectKind::Database, ObjectId::ACCOUNT, &name.name)?;
                let public = usable(ObjectKind::Schema, database.id, PUBLIC_SCHEMA)?;
                (self.database, self.schema) = (Some(database.name), public.map(|schema| schema.name));
            }
            ObjectType::Schema => {
                let database = name.schema.as_ref().or(self.database.as_ref()).ok_or_else(missing)?;
                match SystemSchema::named(database, &name.name) {
                    Some(SystemSchema::AccountUsage) => {}
                    Some(SystemSchema::Information) => {
                        drop(find(ObjectKind::Database, ObjectId::ACCOUNT, database)?)
                    }
                    None => drop(find(
                        ObjectKind::Schema,
                        find(ObjectKind::Database, ObjectId::ACCOUNT, database)?.id,
                        &name.name,
                    )?),
                }
                (self.database, self.schema) = (Some(database.clone()), Some(name.name.clone()));
            }
            ObjectType::Warehouse => {
                self.warehouse = Some(find(ObjectKind::Warehouse, ObjectId::ACCOUNT, &name.name)?.name);
            }
            ObjectType::Role => {
                self.check_role_is_usable(engine, reader, &name.name)?;
                self.role = name.name.clone();
            }
            _ => return Err(Error::unsupported(format!("USE {kind}"))),
        }
        Ok(())
    }
}

pub struct Session {
    id: u64,
    pub(crate) engine: Arc<Engine>,
    /// The role that it was started for, if not for a user.
    pub(crate) owner: Option<Object>,
    pub(crate) temporaries: Temporaries,
    pub(crate) state: Mutex<SessionState>,
    pub(crate) scope: Arc<TransactionScope>,
    history: Mutex<History>,
    /// Whether its statements enter the query history.
    pub(crate) is_recorded: bool,
    secrets_given: AtomicU64,
    /// The id of the latest COPY into a table.
    pub(crate) last_load: Mutex<Option<Uuid>>,
}

/// The ids of the latest finished statements, oldest first.
#[derive(Default)]
struct History {
    ids: VecDeque<Uuid>,
    forgotten: usize,
}

impl Session {
    pub(crate) fn new(engine: Arc<Engine>, state: SessionState) -> Self {
        // Starting from the clock keeps apart the sessions of one start and the next.
        static NEXT_ID: LazyLock<AtomicU64> =
            LazyLock::new(|| AtomicU64::new(jiff::Timestamp::now().as_microsecond().unsigned_abs()));
        // The remainder tells the nodes of a cluster apart.
        let (slot, slots) = engine.store().slot();
        let id = NEXT_ID.fetch_add(slots, Ordering::Relaxed) / slots * slots + slot;
        Self {
            id,
            owner: None,
            temporaries: Temporaries::new(engine.store().clone(), id),
            engine,
            state: Mutex::new(state),
            scope: Arc::default(),
            history: Mutex::default(),
            is_recorded: true,
            secrets_given: AtomicU64::new(0),
            last_load: Mutex::default(),
        }
    }

    /// `state` has its user and roles.
    pub(crate) fn start(engine: Arc<Engine>, mut state: SessionState, start: SessionStart) -> Result<Self> {
        state.server_url = start.server_url;
        state.parameters = state.parameters.with_known(&start.parameters)?;
        let wanted = [
            (ObjectType::Warehouse, start.warehouse),
            (ObjectType::Database, start.database),
            (ObjectType::Schema, start.schema),
        ];
        let reader = engine.store().begin_read()?;
        state.parameters =
            state.parameters.inheriting(&reader, state.authority.user().map(|_| state.user.as_str()))?;
        for (kind, text) in wanted {
            let Some(text) = text.filter(|text| !text.is_empty()) else { continue };
            let name = ObjectName::parse(&text).unwrap_or_else(|_| ObjectName::bare(text));
            match state.switch_to(&engine, &reader, kind, &name) {
                Err(error) if error.code() == ErrorCode::CannotUse => match kind {
                    ObjectType::Warehouse => state.warehouse = None,
                    _ => state.schema = None,
                },
                result => result?,
            }
        }
        let owner = match state.authority.user() {
            Some(_) => None,
            None => reader.lookup(ObjectKind::Role, ObjectId::ACCOUNT, &state.role)?,
        };
        drop(reader);
        Ok(Self { owner, ..Self::new(engine, state) })
    }

    /// A new session with this one's user, roles and parameters, and these beside them. It shares no transaction
    /// with this one. Only statements that the server itself chose may go unrecorded.
    pub fn aside(&self, parameters: &[(String, String)], is_recorded: bool) -> Result<Arc<Self>> {
        let mut state = self.state();
        state.parameters = state.parameters.with_known(parameters)?;
        let mut aside = Self::new(Arc::clone(&self.engine), state);
        aside.is_recorded = is_recorded;
        Ok(Arc::new(aside))
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    /// Parses a client's text, and enters it in the history if that fails.
    pub fn parse(&self, text: &str, query_id: Uuid) -> Result<Vec<ParsedStatement>> {
        moulin_sql::parse(text).inspect_err(|error| Entry::refuse(self, &self.state(), query_id, text, error))
    }

    /// Grows with each result that holds a new credential. A statement during which it grew, such as a script, may
    /// pass that on, so its result is not kept.
    pub fn secrets_given(&self) -> u64 {
        self.secrets_given.load(Ordering::Acquire)
    }

    pub(crate) fn note_secret(&self) {
        self.secrets_given.fetch_add(1, Ordering::AcqRel);
    }

    pub fn in_transaction(&self) -> bool {
        self.scope.is_open()
    }

    /// Rolls back the open transaction, if any, for a session that is ending.
    pub fn roll_back(&self) {
        self.scope.abandon();
    }

    pub fn state(&self) -> SessionState {
        self.state.lock().clone()
    }

    /// Runs one statement. To stop it, cancel the request and go on waiting: only the result tells
    /// whether it committed. A query's errors, its timeout included, may also come from its stream.
    pub async fn execute(self: &Arc<Self>, parsed: &ParsedStatement, request: Request) -> Result<Outcome> {
        let (query_id, is_described) = (request.query_id, request.describe_only);
        let result = self.run(parsed, request).await;
        let result = result.map_err(|error| moulin_sql::without_secrets(error, &parsed.text));
        if is_described {
            return result;
        }
        let mut history = self.history.lock();
        history.ids.push_back(query_id);
        if history.ids.len() > REMEMBERED_QUERIES_MAX {
            history.ids.pop_front();
            history.forgotten += 1;
        }
        result
    }

    async fn run(self: &Arc<Self>, parsed: &ParsedStatement, request: Request) -> Result<Outcome> {
        let mut context = StatementContext::for_request(self.clone(), request, &parsed.statement)?;
        let filled = context.fill(&parsed.statement);
        let filled = filled.inspect_err(|error| {
            Entry::refuse(self, context.state(), context.query_id(), &parsed.text, error)
        })?;
        let statement = filled.as_ref().unwrap_or(&parsed.statement);
        context.action = crate::dispatch::action(statement).into();
        context.frame().check(statement)?;
        let has_role = context.check_current_role(statement);
        has_role.inspect_err(|error| {
            Entry::refuse(self, context.state(), context.query_id(), &parsed.text, error)
        })?;
        // Maintenance would wait for a pin of its own.
        let pin =
            (!matches!(parsed.statement, moulin_sql::Statement::Maintain(_))).then(|| context.store().pin());
        let (timeout, cause) = (context.state().parameters.timeout(), Arc::clone(&context.compute.cause));
        let deadline = Deadline::start(context.cancel().clone(), timeout, cause);
        let entry =
            (self.is_recorded && !context.describe_only).then(|| Entry::begin(&context, &parsed.text));
        let result = match transaction::execute(&context, statement).await {
            Ok(Outcome { kind: kind @ StatementKind::Select, body: Body::Rows { columns, stream } }) => {
                Ok(Outcome { kind, body: Body::Rows { columns, stream: deadline.watch(stream, pin) } })
            }
            result => result.map_err(|error| deadline.explain(error)),
        };
        match entry {
            Some(entry) => entry.follow(&context, result),
            None => result,
        }
    }

    /// Position 1 is the session's first statement, and -1 its latest.
    pub(crate) fn query_id_at(&self, position: i64) -> Option<Uuid> {
        let history = self.history.lock();
        let distance = usize::try_from(position.unsigned_abs()).ok()?;
        let index = match position {
            ..0 => history.ids.len().checked_sub(distance)?,
            _ => distance.checked_sub(history.forgotten + 1)?,
        };
        history.ids.get(index).copied()
    }
}
