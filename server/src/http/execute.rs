//! Takes a request's text to its stored result. It all runs on one blocking thread.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use moulin_engine::{Body, BoundRows, Effects, Outcome, Request, SessionState, StatementKind};
use moulin_sql::{ParsedStatement, StageLocation, Statement, bind_count, for_each_bound_row};
use moulin_types::{Error, ErrorCode, Result, Rows, SqlType, TypedValue, Value};
use serde::Deserialize;
use serde_json::{Map, Value as Json};
use tokio::runtime::Handle;

use super::App;
use super::answer::{Answer, Content, Preparation};
use super::binds::{self, Binding, Binds};
use super::login::parameters_as_text;
use super::once::{Ran, RequestId};
use super::queries::Query;
use super::sessions::{ClientKind, ClientSession};
use crate::results::{Encoding, ResultWriter};

/// The results of a script are all held until it ends.
const SCRIPT_STATEMENTS_MAX: usize = 10_000;
const BINDS_MAX: usize = 100_000;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Submission {
    sql_text: String,
    async_exec: Option<bool>,
    describe_only: Option<bool>,
    parameters: Option<Map<String, Json>>,
    bindings: Option<HashMap<String, Binding>>,
    bind_stage: Option<String>,
    #[serde(skip)]
    request_id: Option<RequestId>,
}

impl Submission {
    pub fn of(sql_text: String, bindings: Option<HashMap<String, Binding>>) -> Self {
        Self { sql_text, bindings, ..Self::default() }
    }

    /// One whose result, and whose request id, outlive its session.
    pub fn kept(
        sql_text: String,
        bindings: Option<HashMap<String, Binding>>,
        request_id: Option<RequestId>,
    ) -> Self {
        Self { sql_text, bindings, request_id, async_exec: Some(true), ..Self::default() }
    }

    pub fn is_async(&self) -> bool {
        self.async_exec == Some(true)
    }
}

pub fn execute(app: &App, session: &ClientSession, query: &Query, submission: Submission) -> Result<Answer> {
    if let Some(earlier) = replayed_query(&submission.sql_text) {
        return replay(app, session, query, earlier);
    }
    if app.spool.is_half_full() {
        app.queries.drop_spent();
    }
    let is_async = submission.is_async();
    let statements = session.engine.parse(&submission.sql_text, query.id)?;
    let (mut binds, mut bound_rows) = match binds::read(submission.bindings.unwrap_or_default())? {
        Binds::One(binds) => (binds, None),
        Binds::Rows(rows) => (Vec::new(), Some(BoundRows::Sent(rows))),
    };
    if let Some(stage) = &submission.bind_stage {
        let (location, width) =
            (StageLocation::parse(stage)?, bind_count(&submission.sql_text)?.min(BINDS_MAX));
        bound_rows = Some(BoundRows::Staged { location, width });
    }
    let mut preparation = Preparation::default();
    if submission.describe_only == Some(true) {
        // Drivers describe a statement before they have its values.
        preparation.bind_count = bind_count(&submission.sql_text)?.min(BINDS_MAX);
        preparation.takes_arrays = takes_arrays(&statements)?;
        binds.resize(binds.len().max(preparation.bind_count), TypedValue::new(SqlType::Null, Value::Null));
    }
    // A template is an INSERT, if at all, only once its names are filled in.
    let may_take_arrays = matches!(
        statements[..],
        [ParsedStatement { statement: Statement::Insert(_) | Statement::Template(_), .. }]
    );
    if bound_rows.is_some() && !may_take_arrays {
        return Err(BoundRows::refusal());
    }
    let request = Request {
        query_id: query.id,
        binds,
        bound_rows,
        parameters: parameters_as_text(submission.parameters),
        describe_only: submission.describe_only == Some(true),
        cancel: query.cancel.clone(),
        ..Request::default()
    };
    let execution = Execution { app, session, query, request };
    execution.check_count(statements.len())?;
    let moves_files =
        statements.iter().any(|parsed| matches!(parsed.statement, Statement::Put(_) | Statement::Get(_)));
    if moves_files && (is_async || statements.len() > 1) {
        return Err(Error::unsupported("PUT or GET in an asynchronous or multi-statement request"));
    }
    let answer = match submission.request_id {
        Some(request_id) => execution.run_once(&request_id, &statements)?,
        None => execution.run(&statements)?,
    };
    Ok(Answer { preparation, ..answer })
}

fn takes_arrays(statements: &[ParsedStatement]) -> Result<bool> {
    match statements {
        [ParsedStatement { statement: Statement::Insert(insert), .. }] => {
            Ok(for_each_bound_row(&insert.source)?.is_some())
        }
        _ => Ok(false),
    }
}

/// Connector 4.x fetches an asynchronous query's rows with exactly this text.
fn replayed_query(sql: &str) -> Option<&str> {
    sql.strip_prefix("select * from table(result_scan('")?.strip_suffix("'))")
}

fn replay(app: &App, session: &ClientSession, query: &Query, earlier: &str) -> Result<Answer> {
    let earlier = app.queries.of_user(&session.identity, earlier)?;
    let outcome = Handle::current().block_on(query.cancel.run_until_cancelled(earlier.outcome.wait()));
    let answer = outcome.ok_or_else(Error::cancelled)?.clone()?;
    if earlier.is_secret() {
        query.mark_secret();
    }
    let rows = answer.rows().ok_or_else(|| Error::unsupported("RESULT_SCAN of PUT or GET"))?;
    Ok(Answer {
        kind: StatementKind::Select,
        state: session.engine.state(),
        content: Content::Rows(Arc::clone(rows)),
        preparation: Preparation::default(),
    })
}

struct Execution<'a> {
    app: &'a App,
    session: &'a ClientSession,
    query: &'a Query,
    request: Request,
}

impl Execution<'_> {
    /// The request's own value of a parameter, or else the session's.
    fn parameter(&self, state: &SessionState, name: &str) -> String {
        match self.request.parameters.iter().find(|(given, _)| given.eq_ignore_ascii_case(name)) {
            Some((_, value)) => value.clone(),
            None => state.parameters.get(name).map(|value| value.to_string()).unwrap_or_default(),
        }
    }

    /// A client must ask for several statements, so that injected text cannot add one.
    fn check_count(&self, count: usize) -> Result<()> {
        let wanted = self.parameter(&self.session.engine.state(), "MULTI_STATEMENT_COUNT");
        if count == 0 {
            Err(Error::invalid("Empty SQL statement."))
        } else if count > SCRIPT_STATEMENTS_MAX {
            Err(Error::new(
                ErrorCode::LimitExceeded,
                format!("A request has more than {SCRIPT_STATEMENTS_MAX} statements."),
            ))
        } else if wanted != "0" && wanted != count.to_string() {
            let message =
                format!("Actual statement count {count} did not match the desired statement count {wanted}.");
            Err(Error::new(ErrorCode::StatementCount, message))
        } else {
            Ok(())
        }
    }

    fn run(&self, statements: &[ParsedStatement]) -> Result<Answer> {
        match statements {
            [only] => self.statement(only, self.query),
            several => self.script(several),
        }
    }

    fn run_once(mut self, request_id: &RequestId, statements: &[ParsedStatement]) -> Result<Answer> {
        let effects = match statements {
            [only] => Effects::of(&only.statement),
            all if all.iter().all(|each| Effects::of(&each.statement) == Effects::None) => Effects::None,
            _ => Effects::Other,
        };
        let ran = request_id.run_once(self.app.engine.store(), self.query.id, effects, |hook| {
            self.request.on_commit = hook;
            self.run(statements)
        });
        match ran? {
            Ran::Now(answer) => Ok(answer),
            Ran::Before(earlier) => {
                self.status("status", &format!("This request has already succeeded, as statement {earlier}."))
            }
        }
    }

    fn status(&self, column: &str, text: &str) -> Result<Answer> {
        self.store(Outcome::rows(
            StatementKind::Ddl,
            Rows::new(&[(column, SqlType::TEXT)], [vec![text.into()]])?,
        ))
    }

    fn statement(&self, parsed: &ParsedStatement, query: &Query) -> Result<Answer> {
        if self.request.cancel.is_cancelled() {
            return Err(Error::cancelled());
        }
        let request =
            Request { query_id: query.id, cancel: self.request.cancel.child_token(), ..self.request.clone() };
        let secrets_before = self.session.engine.secrets_given();
        let answer = self.store(Handle::current().block_on(self.session.engine.execute(parsed, request))?);
        if self.session.engine.secrets_given() != secrets_before {
            self.query.mark_secret();
            query.mark_secret();
        }
        answer
    }

    /// The first statement that fails ends the script.
    fn script(&self, statements: &[ParsedStatement]) -> Result<Answer> {
        let mut children = Vec::new();
        for (index, parsed) in statements.iter().enumerate() {
            let child = self.app.queries.register(self.session);
            child.finish(Ok(self.statement(parsed, &child).map_err(|error| {
                Error::new(
                    error.code(),
                    format!("Statement {} of {} failed: {error}", index + 1, statements.len()),
                )
            })?));
            children.push(child);
        }
        let mut answer =
            self.status("multiple statement execution", "Multiple statements executed successfully.")?;
        if let Content::Rows(summary) = answer.content {
            answer.content = Content::Script { summary, children };
        }
        Ok(answer)
    }

    fn store(&self, Outcome { kind, body }: Outcome) -> Result<Answer> {
        let state = self.session.engine.state();
        let content = match body {
            Body::Upload(upload) => Content::Upload(upload),
            Body::Download(mut download) => {
                download.keys.sort_unstable();
                Content::Download(download)
            }
            Body::Rows { columns, mut stream } => {
                let writer = ResultWriter {
                    columns,
                    encoding: self.encoding(&state, kind),
                    formats: state.parameters.formats(),
                    folder: &self.app.spool,
                    threads: self.app.engine.settings().threads,
                };
                let mut room = match self.parameter(&state, "ROWS_PER_RESULTSET").parse() {
                    Ok(rows @ 1..) if kind == StatementKind::Select => rows,
                    _ => usize::MAX,
                };
                // The engine ends a query's stream with an error when it is cancelled.
                let batches =
                    std::iter::from_fn(|| Handle::current().block_on(stream.try_next()).transpose());
                let mut within_room = |batch: RecordBatch| {
                    let rows = batch.num_rows().min(room);
                    room -= rows;
                    batch.slice(0, rows)
                };
                Content::Rows(Arc::new(writer.write(batches.map(|batch| batch.map(&mut within_room)))?))
            }
        };
        Ok(Answer { kind, state, content, preparation: Preparation::default() })
    }

    /// As in Snowflake, only queries come as Arrow: clients read the counts of other statements from JSON.
    fn encoding(&self, state: &SessionState, kind: StatementKind) -> Encoding {
        let wants_json = ["PYTHON_CONNECTOR", "JDBC", "GO"].iter().any(|driver| {
            self.parameter(state, &format!("{driver}_QUERY_RESULT_FORMAT")).eq_ignore_ascii_case("JSON")
        });
        match self.session.kind {
            ClientKind::Cli | ClientKind::Page => Encoding::Display,
            ClientKind::Api(style) => Encoding::Api(style),
            ClientKind::Classic if kind == StatementKind::Select && !wants_json => Encoding::Arrow,
            // Connector 5.x misreads JSON chunks in which a column's numbers outgrow 64 bits.
            ClientKind::Universal if kind == StatementKind::Select => Encoding::Arrow,
            _ => Encoding::Json,
        }
    }
}
