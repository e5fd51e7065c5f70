//! One run of one task: its condition, its body, and the record of how it ended.
//!
//! A statement that commits once carries that record in its own commit, which fails if the run has ended
//! already. So it happens exactly once, and after a crash is simply run again. Any other body is marked as
//! executing before it begins, and a crash that finds it so fails it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use jiff::{SignedDuration, Timestamp};
use moulin_engine::{Body, CommitHook, Effects, Engine, Request, Session, SessionStart, StatementContext};
use moulin_sql::{ParsedStatement, ast};
use moulin_storage::tasks::{RunState, TaskRun};
use moulin_storage::{ObjectId, ObjectKind};
use moulin_types::cast::{CastMode, cast_value};
use moulin_types::{Error, ErrorCode, Options, Result, SqlType, Value, quote_identifier};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::Scheduler;
use crate::definition::Settings;
use crate::driver::Attempt;
use crate::rights::{require_one_owner, require_runnable};

const DEFAULT_TIMEOUT: SignedDuration = SignedDuration::from_hours(1);
/// A statement that ends sooner goes from scheduled to done in one commit.
const SHOWN_AS_EXECUTING_AFTER: Duration = Duration::from_millis(50);

/// What a task's session has attached.
pub(crate) struct Running {
    pub attempt: Arc<Attempt>,
    pub task: ObjectId,
    pub record: Mutex<TaskRun>,
}

impl Running {
    pub fn of(context: &StatementContext) -> Option<Arc<Self>> {
        context.state().attachment.clone()?.downcast().ok()
    }

    fn in_state(&self, state: RunState) -> TaskRun {
        TaskRun { state, ..self.record.lock().clone() }
    }
}

/// A session in the schema, whatever its name is by now. It blocks.
pub(crate) fn open_session(
    engine: &Arc<Engine>,
    schema: ObjectId,
    role: &str,
    settings: &Settings,
) -> Result<Arc<Session>> {
    let schema = engine
        .store()
        .read(|reader| reader.object(schema)?.map(|schema| reader.full_name(&schema)).transpose())?;
    let schema = schema.ok_or_else(|| Error::new(ErrorCode::Cancelled, "The task's schema was dropped."))?;
    let quoted = |name: Option<&str>| name.map(|name| quote_identifier(name).into_owned());
    let start = SessionStart {
        database: quoted(schema.schema.as_deref()),
        schema: quoted(Some(&schema.name)),
        warehouse: quoted(settings.warehouse.as_deref()),
        parameters: session_parameters(&settings.parameters)?,
        ..SessionStart::default()
    };
    engine.owner_session(role, start)
}

/// Fails unless the options are parameters that a task's session can have. It blocks.
pub(crate) fn check_parameters(context: &StatementContext, options: &Options) -> Result<()> {
    let mut unknown = options.clone();
    context.state().parameters.iter().for_each(|(name, _)| drop(unknown.take(name)));
    unknown.finish("TASK")?;
    if options.clone().take_bool("AUTOCOMMIT")? == Some(false) {
        return Err(Error::invalid("A task runs with AUTOCOMMIT = TRUE."));
    }
    let start = SessionStart { parameters: session_parameters(options)?, ..SessionStart::default() };
    context.engine().owner_session(&context.state().role, start).map(drop)
}

fn session_parameters(options: &Options) -> Result<Vec<(String, String)>> {
    let given = options.iter().map(|(name, value)| {
        Ok((name.to_owned(), value.as_text().ok_or_else(|| value.invalid_for(name))?.to_owned()))
    });
    given.chain([Ok(("AUTOCOMMIT".to_owned(), "true".to_owned()))]).collect()
}

/// Evaluates a task's WHEN. It blocks.
pub(crate) fn holds(session: &Arc<Session>, condition: &ast::Expr) -> Result<bool> {
    let context = session.expression_context("WHEN");
    let result = context.bind(|bind| bind.constant(condition))?;
    let truth =
        cast_value(&result.value, result.sql_type, SqlType::Boolean, context.formats(), CastMode::Strict)?;
    Ok(truth == Value::Boolean(true))
}

/// How a run ended, short of an error.
enum Ending {
    Skipped,
    Succeeded,
    /// The catalog has its end already.
    Recorded,
}

impl Scheduler {
    pub(crate) async fn work(
        self: Arc<Self>,
        attempt: Arc<Attempt>,
        task: ObjectId,
        cancel: CancellationToken,
    ) -> Option<()> {
        let run = attempt.run.id;
        let record =
            self.persist("read the run of a task", || self.read(move |reader| reader.task_run(run, task)));
        let record = record.await?.filter(|record| record.state.is_open())?;
        let turn = async {
            self.clock.sleep_until(record.scheduled_at).await;
            self.turns.acquire().await
        };
        let _turn = self.stopping.run_until_cancelled(cancel.run_until_cancelled(turn)).await?;
        let running = Arc::new(Running { attempt, task, record: Mutex::new(record) });
        let ended = match self.run_in_time(&running, &cancel).await {
            Ok(Ending::Recorded) => return None,
            Ok(Ending::Skipped) => running.in_state(RunState::Skipped),
            Ok(Ending::Succeeded) => running.in_state(RunState::Succeeded),
            Err(_) if self.stopped.is_cancelled() => return None,
            Err(error) => {
                let state =
                    if error.code() == ErrorCode::Cancelled { RunState::Cancelled } else { RunState::Failed };
                TaskRun { error: Some(error), ..running.in_state(state) }
            }
        };
        let finish = || {
            let (attempt, ended) = (running.attempt.clone(), ended.clone());
            self.commit(move |step| step.finish(&attempt.graph, ended))
        };
        self.persist("record the end of a task", finish).await.map(drop)
    }

    /// A timeout cancels the body and then waits for it, since only its result tells whether it committed.
    async fn run_in_time(
        self: &Arc<Self>,
        running: &Arc<Running>,
        cancel: &CancellationToken,
    ) -> Result<Ending> {
        let (timeout, due) = deadline(running, self.clock.now())?;
        let stop = cancel.child_token();
        let mut body = pin!(self.run(running, &stop));
        tokio::select! {
            biased;
            () = self.clock.sleep_until(due) => stop.cancel(),
            ending = &mut body => return ending,
        }
        body.await.map_err(|error| match error.code() {
            ErrorCode::Cancelled if !cancel.is_cancelled() => {
                let message =
                    format!("The task reached its timeout of {} ms and was canceled.", timeout.as_millis());
                Error::new(ErrorCode::Timeout, message)
            }
            _ => error,
        })
    }

    async fn run(self: &Arc<Self>, running: &Arc<Running>, cancel: &CancellationToken) -> Result<Ending> {
        if cancel.is_cancelled() {
            return Err(Error::cancelled());
        }
        let (engine, own) = (self.engine.clone(), running.clone());
        let Some(Ready { session, alert_condition, body }) =
            self.blocking(move || prepare(&engine, own)).await?
        else {
            return Ok(Ending::Skipped);
        };
        let (effects, _metered) = (Effects::of(&body.statement), self.engine.meter(running.task));
        running.record.lock().started_at = Some(self.clock.now());
        if let Some(condition) = alert_condition {
            let request = Request { cancel: cancel.clone(), ..Request::default() };
            running.record.lock().condition_query_id = Some(request.query_id);
            if !self.shown_if_slow(running, execute(&session, &condition, request)).await? {
                return Ok(Ending::Skipped);
            }
        }
        let query_id = Uuid::now_v7();
        running.record.lock().query_id = Some(query_id);
        let mut request = Request { query_id, cancel: cancel.clone(), ..Request::default() };
        if effects == Effects::Other {
            if !self.mark_executing(running).await? {
                return Ok(Ending::Recorded);
            }
            execute(&session, &body, request).await?;
            return match session.in_transaction() {
                true => Err(Error::invalid("The task left a transaction open, which was rolled back.")),
                false => Ok(Ending::Succeeded),
            };
        }
        if effects == Effects::InOneCommit {
            request.on_commit = Some(self.success_hook(running));
        }
        self.shown_if_slow(running, execute(&session, &body, request)).await?;
        Ok(if effects == Effects::InOneCommit { Ending::Recorded } else { Ending::Succeeded })
    }

    fn success_hook(self: &Arc<Self>, running: &Arc<Running>) -> CommitHook {
        let (scheduler, running) = (self.clone(), running.clone());
        CommitHook::new(move |tx| {
            match scheduler.step(tx).finish(&running.attempt.graph, running.in_state(RunState::Succeeded))? {
                true => Ok(()),
                false => Err(Error::new(ErrorCode::Cancelled, "This run of the task has ended already.")),
            }
        })
    }

    async fn shown_if_slow<T>(self: &Arc<Self>, running: &Running, work: impl Future<Output = T>) -> T {
        let show = async {
            tokio::time::sleep(SHOWN_AS_EXECUTING_AFTER).await;
            drop(self.mark_executing(running).await);
            std::future::pending::<T>().await
        };
        tokio::select! {
            result = work => result,
            result = show => result,
        }
    }

    /// False if the run has ended.
    async fn mark_executing(self: &Arc<Self>, running: &Running) -> Result<bool> {
        let record = running.in_state(RunState::Executing);
        self.commit(move |step| step.tx.update_task_run(&record, [RunState::Scheduled, RunState::Executing]))
            .await
    }
}

/// A task's own timeout wins. Otherwise its root's covers the graph, but leaves the finalizer time of its own.
fn deadline(running: &Running, now: Timestamp) -> Result<(SignedDuration, Timestamp)> {
    let Attempt { graph, began, .. } = &*running.attempt;
    Ok(match (graph.settings(running.task)?.timeout, graph.root_settings()?.timeout) {
        (None, Some(shared)) if graph.finalizer != Some(running.task) => (shared, *began + shared),
        (own, shared) => {
            let timeout = own.or(shared).unwrap_or(DEFAULT_TIMEOUT);
            (timeout, now + timeout)
        }
    })
}

struct Ready {
    session: Arc<Session>,
    alert_condition: Option<ParsedStatement>,
    body: ParsedStatement,
}

/// `None` if the task is to be skipped. It blocks.
fn prepare(engine: &Arc<Engine>, running: Arc<Running>) -> Result<Option<Ready>> {
    let Attempt { run, graph, .. } = &*running.attempt;
    let node = graph.node(running.task)?;
    let body = parse_one(&node.task.body)?;
    let found = running.record.lock().clone();
    if found.state == RunState::Executing
        && found.query_id.is_some()
        && Effects::of(&body.statement) == Effects::Other
    {
        return Err(Error::io(
            "finish the task",
            "the server stopped while it ran. Some of its statements may have committed.",
        ));
    }
    // Where any task of the graph branches, one that does not say otherwise needs its predecessors to succeed.
    if graph.branching
        && !node.task.branches()
        && running.predecessor_states(engine)?.iter().any(|state| *state != RunState::Succeeded)
    {
        return Ok(None);
    }
    let settings = graph.settings(running.task)?;
    let session = open_session(engine, run.schema, &run.role, &settings)?;
    engine.store().read(|reader| {
        require_one_owner(reader, run, running.task, node)?;
        let kind = if run.is_alert { ObjectKind::Alert } else { ObjectKind::Task };
        require_runnable(&session.expression_context("EXECUTE"), reader, kind, run.schema, &settings)
    })?;
    session.attach(running.clone());
    let alert_condition = match &node.task.condition {
        Some(condition) if run.is_alert => Some(parse_one(&condition.text)?),
        Some(condition) if !holds(&session, &moulin_sql::parse_expr(&condition.text)?)? => return Ok(None),
        _ => None,
    };
    Ok(Some(Ready { session, alert_condition, body }))
}

fn parse_one(text: &str) -> Result<ParsedStatement> {
    moulin_sql::parse(text)?.pop().ok_or_else(|| Error::internal("a task has no statement"))
}

/// Runs a statement to its end, and says whether it gave a row.
async fn execute(session: &Arc<Session>, statement: &ParsedStatement, request: Request) -> Result<bool> {
    let Body::Rows { stream, .. } = session.execute(statement, request).await?.body else {
        return Err(Error::unsupported("a file transfer in a task"));
    };
    stream.try_fold(false, |any, batch| std::future::ready(Ok(any || batch.num_rows() > 0))).await
}
