//! The catalog in a schema of a PostgreSQL database.
//!
//! Writers take turns under one advisory lock, so commits happen in the order of their versions, and a reader's
//! snapshot has all of them up to one. A lost connection ends its transaction. It is opened again only for the next
//! one, so no statement ever runs outside the transaction that it was meant for.

mod address;
mod link;
mod values;

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use futures::future::try_join_all;
use moulin_types::{Error, ErrorCode, Result};

pub(crate) use address::Address;

use super::sql::{OwnedCell, Params};
use link::{Fault, Link};
use values::Param;

/// Long enough to wait behind another node's largest commit.
const PATIENCE: Duration = Duration::from_secs(120);
/// A scan fetches four times as many rows each time.
const FIRST_FETCH_ROWS: usize = 16;
const FETCH_ROWS_MAX: usize = 1024;

/// The catalog's statements are written for its indexes, and a plan that was made while a table was small
/// outlasts that. The server must also notice a vanished machine, whose transaction may hold the write lock.
const SETTINGS: &str = "
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off; SET plan_cache_mode = force_generic_plan;
    SET max_parallel_workers_per_gather = 0; SET statement_timeout = 0; SET lock_timeout = 0;
    SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 5;";

/// A stricter setting stays.
const WRITER_SETTINGS: &str = "
    SET idle_in_transaction_session_timeout = '60s';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';";

/// An earlier connection that this one replaces may live on at the server.
const END_EARLIER: &str = "
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE application_name = current_setting('application_name') AND pid <> pg_backend_pid();";

type Cells = Vec<Option<OwnedCell>>;

#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    /// One at a time for each address.
    Writer,
    Reader,
    /// It hears the other nodes, and waits this long for an answer. Its writes may be lost.
    Heartbeat(Duration),
    /// For the claims on locks. One at a time for each address.
    Locks,
    /// For what is done outside transactions.
    Administration,
}

pub(crate) struct Session {
    address: Arc<Address>,
    purpose: Purpose,
    link: RefCell<Option<Link>>,
    in_transaction: Cell<bool>,
    cursors: Cell<u64>,
}

impl Session {
    pub(super) fn open(address: &Arc<Address>, purpose: Purpose) -> Result<Self> {
        let (link, in_transaction, cursors) = Default::default();
        let session = Self { address: Arc::clone(address), purpose, link, in_transaction, cursors };
        session.connect().map(|()| session)
    }

    fn connect(&self) -> Result<()> {
        let Address { schema, run, .. } = &*self.address;
        let (name, patience, settings) = match self.purpose {
            Purpose::Writer => ("writer", PATIENCE, format!("{WRITER_SETTINGS} {END_EARLIER}")),
            Purpose::Locks => ("locks", PATIENCE, format!("SET synchronous_commit = off; {END_EARLIER}")),
            Purpose::Reader => ("reader", PATIENCE, String::new()),
            Purpose::Heartbeat(patience) => {
                ("heartbeat", patience, format!("SET synchronous_commit = off; LISTEN \"{schema}\""))
            }
            Purpose::Administration => ("administration", PATIENCE, String::new()),
        };
        let link = Link::open(&self.address, &format!("moulin {run} {name}"), patience);
        self.link.replace(Some(link.map_err(|fault| self.explain(fault))?));
        let settled = self.run(&format!("SET search_path = \"{schema}\"; {SETTINGS} {settings}"));
        settled.inspect_err(|_| drop(self.link.take()))
    }

    pub(super) fn begin_write(&self) -> Result<()> {
        let key = self.address.lock_key("write");
        self.begin(format!("BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock({key})"))
    }

    pub(super) fn begin_read(&self) -> Result<()> {
        self.begin("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY".to_owned())
    }

    fn begin(&self, script: String) -> Result<()> {
        if self.with_link(Link::stir).is_err() {
            self.connect()?;
        }
        self.in_transaction.set(true);
        self.send_script(script)
    }

    pub(super) fn commit(&self) -> Result<()> {
        // After a failed statement, COMMIT would roll back and report success. The query fails instead.
        let committed = self.run("SELECT 1; COMMIT");
        self.in_transaction.set(self.in_transaction() && committed.is_err());
        committed
    }

    /// It does not wait for the answer.
    pub(super) fn rollback(&self) -> Result<()> {
        _ = self.settle();
        self.in_transaction.set(false);
        self.send_script("ROLLBACK".to_owned()).and_then(|()| self.with_link(Link::stir))
    }

    pub(super) fn in_transaction(&self) -> bool {
        self.in_transaction.get()
    }

    fn send_script(&self, script: String) -> Result<()> {
        self.with_link(|link| {
            let client = Arc::clone(&link.client);
            link.send(async move { client.batch_execute(&script).await })
        })
    }

    pub(super) fn run(&self, script: &str) -> Result<()> {
        self.with_link(|link| link.wait(Arc::clone(&link.client).batch_execute(&values::script(script))))
    }

    pub(super) fn execute(&self, sql: &str, params: Params) -> Result<u64> {
        self.with_link(|link| {
            let (client, params) = (Arc::clone(&link.client), Param::all(params));
            let statement = link.prepare(sql, &params)?;
            link.wait(client.execute_raw(&statement, params))
        })
    }

    pub(super) fn send(&self, sql: &str, params: Params) -> Result<()> {
        self.with_link(|link| {
            let (client, params) = (Arc::clone(&link.client), Param::all(params));
            let statement = link.prepare(sql, &params)?;
            link.send(async move { client.execute_raw(&statement, params).await.map(drop) })
        })
    }

    pub(super) fn settle(&self) -> Result<()> {
        self.with_link(|link| link.wait(async { Ok(()) }))
    }

    pub(super) fn query(&self, sql: &str, params: Params) -> Result<Vec<Cells>> {
        self.with_link(|link| {
            let (client, params) = (Arc::clone(&link.client), Param::all(params));
            let statement = link.prepare(sql, &params)?;
            link.wait(async { collect(client.query_raw(&statement, params).await?).await })
        })
    }

    /// Runs the query for each key, which is the parameter after `params`, without waiting in between.
    pub(super) fn query_each(&self, sql: &str, params: Params, keys: Params) -> Result<Vec<Vec<Cells>>> {
        let requests = Vec::from_iter(keys.iter().map(|key| Param::all(&[params, &[*key]].concat())));
        self.with_link(|link| {
            let Some(first) = requests.first() else { return Ok(Vec::new()) };
            let (client, statement) = (Arc::clone(&link.client), link.prepare(sql, first)?);
            let ask = async |params| collect(client.query_raw(&statement, params).await?).await;
            link.wait(try_join_all(requests.into_iter().map(ask)))
        })
    }

    /// Reads a query's rows until `wants_more` has enough. It may run other queries meanwhile.
    pub(super) fn scan(
        &self,
        sql: &str,
        params: Params,
        wants_more: &mut dyn FnMut(&[Option<OwnedCell>]) -> Result<bool>,
    ) -> Result<()> {
        let cursor = format!("scan_{}", self.cursors.replace(self.cursors.get() + 1));
        self.query_once(&format!("DECLARE {cursor} NO SCROLL CURSOR FOR {sql}"), params)?;
        let mut count = FIRST_FETCH_ROWS;
        'fetching: loop {
            let rows = self.query_once(&format!("FETCH {count} FROM {cursor}"), &[])?;
            for row in &rows {
                if !wants_more(row)? {
                    break 'fetching;
                }
            }
            if rows.len() < count {
                break;
            }
            count = FETCH_ROWS_MAX.min(count * 4);
        }
        self.send_script(format!("CLOSE {cursor}"))
    }

    /// For a statement that is not worth keeping prepared.
    fn query_once(&self, sql: &str, params: Params) -> Result<Vec<Cells>> {
        let typed = Param::all(params).into_iter().map(|param| {
            let sql_type = param.sql_type();
            (param, sql_type)
        });
        self.with_link(|link| {
            let (client, sql) = (Arc::clone(&link.client), values::statement(sql));
            link.wait(async { collect(client.query_typed_raw(&sql, typed).await?).await })
        })
    }

    /// The notifications that have come, or else the first to come within `time`.
    pub(crate) fn notifications(&self, time: Duration) -> Result<Vec<String>> {
        self.with_link(|link| link.notifications(time))
    }

    fn with_link<T>(&self, work: impl FnOnce(&mut Link) -> Result<T, Fault>) -> Result<T> {
        let mut link = self.link.borrow_mut();
        let outcome =
            link.as_mut().map_or_else(|| Err(Fault::Lost("the connection was lost".to_owned())), work);
        if let Err(Fault::Lost(_)) = outcome {
            *link = None;
            self.in_transaction.set(false);
        }
        outcome.map_err(|fault| self.explain(fault))
    }

    /// Faults of the server are transient, so that pipes wait for them to be mended. A refusal's detail is left
    /// out, as it quotes values.
    fn explain(&self, fault: Fault) -> Error {
        let unusable = |cause: &str| Error::io(format_args!("use the catalog {}", self.address), cause);
        let error = match fault {
            Fault::Lost(cause) => return unusable(&cause),
            Fault::Refused(error) => error,
        };
        let (code, message) =
            error.as_db_error().map_or(("", ""), |error| (error.code().code(), error.message()));
        match (code.get(..2).unwrap_or_default(), code) {
            ("08" | "25" | "40" | "53" | "55" | "57" | "58", _) | (_, "42501") => unusable(message),
            ("54", _) => {
                Error::new(ErrorCode::LimitExceeded, format!("A name is too long for the catalog: {message}"))
            }
            _ => Error::internal(format_args!("catalog: {message}")),
        }
    }
}

async fn collect(rows: tokio_postgres::RowStream) -> link::Answer<Vec<Cells>> {
    let cells = |row: tokio_postgres::Row| (0..row.len()).map(|column| row.try_get(column)).collect();
    rows.and_then(|row| std::future::ready(cells(row))).try_collect().await
}
