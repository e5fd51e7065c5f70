//! How a statement gets onto its warehouse.
//!
//! Only a statement that reads or writes rows itself takes a turn, and it gives that up before it waits for a lock.
//! A script takes none, as its statements do. So nothing that has a turn ever waits for something that needs one.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use moulin_query::{Plan, QueryRuntime};
use moulin_sql::{Definition, Statement, TableDefinition};
use moulin_types::{Error, ErrorCode, Result};

use super::meter::Metered;
use super::queue::{Stopper, Ticket};
use super::{Warehouse, ddl, monitor};
use crate::StatementContext;
use crate::deadline::unless_cancelled;
use crate::users::DEFAULT_WAREHOUSE;

/// One statement's dealings with its warehouse.
#[derive(Default)]
pub(crate) struct Compute {
    /// Its plans need these threads for as long as they run.
    runtime: OnceLock<Arc<QueryRuntime>>,
    /// And these, which own files that they read.
    kept: parking_lot::Mutex<Vec<Box<dyn Send>>>,
    reads_rows: AtomicBool,
    has_turn: AtomicBool,
    queued_micros: AtomicU64,
    /// Why the warehouse cancelled it.
    pub cause: Arc<OnceLock<Error>>,
}

impl Compute {
    /// The statement names a table, stream or stage, and so more than the catalog's own views.
    pub fn note_rows(&self) {
        self.reads_rows.store(true, Relaxed);
    }

    pub fn keep(&self, needed: impl Send + 'static) {
        self.kept.lock().push(Box::new(needed));
    }

    pub fn queued_micros(&self) -> u64 {
        self.queued_micros.load(Relaxed)
    }

    fn lacks_turn(&self) -> bool {
        self.reads_rows.load(Relaxed) && !self.has_turn.load(Relaxed)
    }
}

/// A statement runs on its warehouse until this is dropped.
pub(crate) struct Turn {
    compute: Arc<Compute>,
    _ticket: Ticket,
    _metered: Metered,
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.compute.has_turn.store(false, Relaxed);
    }
}

/// Whether it takes a turn from its start. A query takes one later, if it turns out to read rows.
pub(crate) fn needs_turn(statement: &Statement) -> bool {
    match statement {
        Statement::Create(create) => {
            matches!(create.definition, Definition::Table(TableDefinition::AsQuery { .. }))
        }
        Statement::Insert(_)
        | Statement::MultiInsert(_)
        | Statement::Change(_)
        | Statement::Copy(_)
        | Statement::Unload(_) => true,
        _ => false,
    }
}

impl StatementContext {
    /// The session's, or else COMPUTE_WH, so that going without one escapes no quota. Blocks.
    fn warehouse(&self) -> Result<Option<Arc<Warehouse>>> {
        let (engine, state) = (self.engine(), self.state());
        let all = engine.current_warehouses()?;
        let chosen = state.warehouse.as_deref().filter(|name| *name != DEFAULT_WAREHOUSE);
        if let Some(chosen) = chosen.and_then(|name| all.get(name))
            && self.store().read(|reader| state.may_use(engine, reader, &chosen.object))?
        {
            return Ok(Some(Arc::clone(chosen)));
        }
        Ok(all.get(DEFAULT_WAREHOUSE).cloned())
    }

    /// Where the statement's queries are planned and run. Blocks.
    pub(crate) fn queries(&self) -> Result<&QueryRuntime> {
        if let Some(runtime) = self.compute.runtime.get() {
            return Ok(runtime);
        }
        let engine = self.engine();
        let runtime =
            self.warehouse()?.map_or_else(|| Ok(Arc::clone(&engine.queries)), |own| own.runtime(engine))?;
        Ok(self.compute.runtime.get_or_init(|| runtime))
    }

    /// The threads of the statement's warehouse, if it has a size. Blocks.
    pub fn warehouse_threads(&self) -> Result<Option<usize>> {
        Ok(self.warehouse()?.and_then(|warehouse| warehouse.share).map(|share| share.threads))
    }

    /// Waits until the statement may run. `None` if there is no warehouse at all.
    pub(crate) async fn take_turn(&self) -> Result<Option<Turn>> {
        let Some(mut warehouse) = self.ready_warehouse().await? else { return Ok(None) };
        let ticket = warehouse.queue.join(self.stopper());
        if !ticket.is_up() {
            self.wait_in_queue(&ticket, warehouse.shape.queued_timeout).await?;
            // It may have been suspended or resized meanwhile.
            warehouse = self.ready_warehouse().await?.unwrap_or(warehouse);
        }
        Ok(Some(self.start_turn(&warehouse, ticket)))
    }

    /// For a query that runs while another statement is bound, and so must not wait. Blocks.
    pub(crate) fn take_turn_at_once(&self) -> Result<Option<Turn>> {
        let warehouse = if self.compute.lacks_turn() { self.usable_warehouse()? } else { None };
        Ok(warehouse.map(|warehouse| self.start_turn(&warehouse, warehouse.queue.join(self.stopper()))))
    }

    /// Starts a query in its turn, which ends with its rows.
    pub(crate) async fn run_in_turn(&self, plan: Plan) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let turn = if self.compute.lacks_turn() { self.take_turn().await? } else { None };
        let held = (turn, Arc::clone(&self.compute));
        let batches = stream::try_unfold((plan.execute().await?, held), |(mut batches, held)| async move {
            Ok(batches.next().await.transpose()?.map(|batch| (batch, (batches, held))))
        });
        Ok(batches.boxed())
    }

    /// Fails if it is suspended, and no statement can resume it.
    fn usable_warehouse(&self) -> Result<Option<Arc<Warehouse>>> {
        let Some(warehouse) = self.warehouse()? else { return Ok(None) };
        let Warehouse { object, shape, is_suspended, .. } = &*warehouse;
        if let Some(monitor) = &shape.monitor {
            self.store().read(|reader| monitor::check_quota(reader, &object.name, Some(monitor)))?;
        }
        if *is_suspended && !shape.auto_resume {
            let message = format!(
                "Warehouse '{}' is suspended and has no AUTO_RESUME. Resume it, or use another.",
                object.name
            );
            return Err(Error::new(ErrorCode::WarehouseSuspended, message));
        }
        Ok(Some(warehouse))
    }

    /// The usual case needs no catalog, and so spares a short statement a change of threads.
    async fn ready_warehouse(&self) -> Result<Option<Arc<Warehouse>>> {
        let is_default = self.state().warehouse.as_deref().is_none_or(|name| name == DEFAULT_WAREHOUSE);
        match self.engine().known_warehouse(DEFAULT_WAREHOUSE) {
            Some(known) if is_default && !known.is_suspended && known.shape.monitor.is_none() => {
                Ok(Some(known))
            }
            _ => self.blocking(Self::running_warehouse).await,
        }
    }

    fn running_warehouse(&self) -> Result<Option<Arc<Warehouse>>> {
        let warehouse = self.usable_warehouse()?;
        if let Some(id) = warehouse.as_ref().filter(|one| one.is_suspended).map(|one| one.object.id) {
            let resume =
                self.store().commit(move |tx| tx.object(id)?.map_or(Ok(()), |it| ddl::resume(tx, it)));
            resume.wait()?;
        }
        Ok(warehouse)
    }

    async fn wait_in_queue(&self, ticket: &Ticket, timeout: Option<Duration>) -> Result<()> {
        let (since, timeout) = (Instant::now(), timeout.unwrap_or(Duration::MAX));
        let waiting = async { Ok(tokio::time::timeout(timeout, ticket.wait()).await) };
        let waited = unless_cancelled(self.cancel(), waiting).await;
        self.compute.queued_micros.fetch_add(since.elapsed().as_micros() as u64, Relaxed);
        waited?.map_err(|_| {
            let seconds = timeout.as_secs();
            let message =
                format!("Statement waited its queued timeout of {seconds} second(s) and was canceled.");
            Error::new(ErrorCode::Timeout, message)
        })
    }

    fn stopper(&self) -> Stopper {
        Stopper { cancel: self.cancel().clone(), cause: Arc::clone(&self.compute.cause) }
    }

    fn start_turn(&self, warehouse: &Warehouse, ticket: Ticket) -> Turn {
        ticket.start();
        self.compute.has_turn.store(true, Relaxed);
        let metered =
            self.engine().warehouses.meter.start(warehouse.object.id, warehouse.shape.credits_per_hour());
        Turn { compute: Arc::clone(&self.compute), _ticket: ticket, _metered: metered }
    }
}
