//! Plans queries and runs them.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::SessionConfig;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use moulin_sql::ast;
use moulin_storage::Store;
use moulin_types::{Error, Result, ResultColumn, SqlType};
use tokio::runtime::{Handle, Runtime};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::BindContext;
use crate::bind::{Binder, BoundQuery, Output};
use crate::error::from_datafusion;
use crate::interrupt::interruptible;
use crate::lower::lower_query;
use crate::memory::QueryMemory;

/// Plans and expressions are optimised and evaluated by recursion.
const STACK_BYTES: usize = 64 << 20;
/// How far a query runs ahead of its reader.
const BATCHES_AHEAD_MAX: usize = 2;

/// Threads and memory shared by every query of a server. Queries run on its own threads.
pub struct QueryRuntime {
    store: Arc<Store>,
    session: Arc<SessionState>,
    handle: Handle,
    /// `None` only while dropping.
    threads: Option<Runtime>,
}

/// A table column that an INSERT fills.
pub struct TargetColumn {
    pub name: String,
    pub sql_type: SqlType,
    /// Where this is false, a NULL fails the statement.
    pub nullable: bool,
    /// The column's DEFAULT, used by `ColumnSource::Default` and by the keyword DEFAULT in VALUES.
    pub default: Option<ast::Expr>,
    pub source: ColumnSource,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnSource {
    /// The query's column at this position, from 0.
    Query(usize),
    /// The column's default, or NULL if it has none.
    Default,
}

impl QueryRuntime {
    pub fn new(store: Arc<Store>, threads: usize, memory_bytes: usize, spill_dir: &Path) -> Result<Self> {
        let environment = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(QueryMemory::new(memory_bytes)))
            .with_temp_file_path(spill_dir)
            .build_arc()
            .map_err(from_datafusion)?;
        let config = SessionConfig::new()
            .with_target_partitions(threads)
            .with_create_default_catalog_and_schema(false);
        let session = SessionStateBuilder::new().with_config(config).with_runtime_env(environment).build();
        let threads = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(threads)
            .thread_name("query")
            .thread_stack_size(STACK_BYTES)
            .enable_time()
            .build()
            .map_err(|cause| Error::io("start the query threads", cause))?;
        Ok(Self {
            store,
            session: Arc::new(session),
            handle: threads.handle().clone(),
            threads: Some(threads),
        })
    }

    /// Binds and lowers a query. Blocking: it reads the catalog.
    pub fn plan(&self, query: &ast::Query, context: &BindContext) -> Result<Plan> {
        let mut binder = Binder::new(context);
        let bound = binder.query(query, None)?;
        self.lower(bound, &binder)
    }

    /// Plans a query whose result has exactly the `targets`, in order, each cast as by assignment.
    /// Fails unless the query has one column for each `ColumnSource::Query`.
    pub fn plan_into(
        &self,
        query: &ast::Query,
        targets: &[TargetColumn],
        context: &BindContext,
    ) -> Result<Plan> {
        let mut binder = Binder::new(context);
        let bound = binder.insert(query, targets)?;
        self.lower(bound, &binder)
    }

    fn lower(&self, query: BoundQuery, binder: &Binder) -> Result<Plan> {
        let (mut columns, mut values) = (Vec::new(), Vec::new());
        for Output { name, value } in query.outputs {
            let value = if value.sql_type == SqlType::Null { binder.typer.text(value)? } else { value };
            columns.push(ResultColumn { name, sql_type: value.sql_type, nullable: value.nullable });
            values.push(value);
        }
        Ok(Plan {
            columns,
            logical: lower_query(&self.store, &query.relation, &values, &binder.members)?,
            wait: binder.wait,
            session: Arc::clone(&self.session),
            handle: self.handle.clone(),
        })
    }
}

impl Drop for QueryRuntime {
    /// Dropping a runtime in the usual way blocks, which an async caller must not.
    fn drop(&mut self) {
        if let Some(threads) = self.threads.take() {
            threads.shutdown_background();
        }
    }
}

/// A query that is ready to run, on the table versions that it was bound to.
pub struct Plan {
    columns: Vec<ResultColumn>,
    logical: LogicalPlan,
    wait: Duration,
    session: Arc<SessionState>,
    handle: Handle,
}

impl Plan {
    pub fn columns(&self) -> &[ResultColumn] {
        &self.columns
    }

    /// Starts the query. Every batch has the same Arrow types, and its columns are those of
    /// [`Self::columns`] by position. Dropping the stream cancels it.
    pub async fn execute(self) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let (sender, mut receiver) = mpsc::channel(BATCHES_AHEAD_MAX);
        let stop = CancellationToken::new();
        let task = AbortOnDropHandle::new(self.handle.clone().spawn(self.run(sender, stop.clone())));
        let stop_on_drop = stop.drop_guard();
        // The batches end only with the task's own verdict, so a failure never looks like a short result.
        let verdict = stream::once(async {
            let _stop_on_drop = stop_on_drop;
            task.await.map_err(Error::internal)?
        });
        let batches = stream::poll_fn(move |context| receiver.poll_recv(context));
        Ok(batches.map(Ok).chain(verdict.try_filter_map(|()| async { Ok(None) })).boxed())
    }

    async fn run(self, sender: mpsc::Sender<RecordBatch>, stop: CancellationToken) -> Result<()> {
        if !self.wait.is_zero() {
            tokio::time::sleep(self.wait).await;
        }
        let physical = self.session.create_physical_plan(&self.logical).await.map_err(from_datafusion)?;
        let physical = interruptible(physical, &stop).map_err(from_datafusion)?;
        tracing::trace!(plan = %datafusion::physical_plan::displayable(physical.as_ref()).indent(false));
        let mut batches = execute_stream(physical, self.session.task_ctx()).map_err(from_datafusion)?;
        while let Some(batch) = batches.try_next().await.map_err(from_datafusion)? {
            if batch.num_rows() > 0 && sender.send(batch).await.is_err() {
                break;
            }
        }
        Ok(())
    }
}
