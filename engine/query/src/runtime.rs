//! Plans queries and runs them.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::DataFusionError;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::SessionConfig;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use moulin_sql::ast;
use moulin_storage::Store;
use moulin_types::{Error, ErrorCode, Result, ResultColumn, SqlType};
use tokio::runtime::{Handle, Runtime};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::bind::{Binder, BoundQuery, Output};
use crate::error::from_datafusion;
use crate::interrupt::interruptible;
use crate::lower::lower_query;
use crate::memory::{Pools, QueryMemory};
use crate::optimize::{brief, lookup, wide};
use crate::{BindContext, Operation, Profile, Remote, explain, optimize, scan};

/// Plans and expressions are optimised and evaluated by recursion.
const STACK_BYTES: usize = 64 << 20;
/// How far a query runs ahead of its reader.
const BATCHES_AHEAD_MAX: usize = 2;
/// How often a query starts again because its cluster lost a process.
const RERUNS_MAX: usize = 3;

/// Threads and memory shared by the queries of a server, or of one warehouse. Queries run on its own threads.
pub struct QueryRuntime {
    store: Arc<Store>,
    session: Arc<SessionState>,
    lookup_session: Arc<SessionState>,
    brief_session: Arc<SessionState>,
    memory: Pools,
    remote: Option<Arc<Remote>>,
    handle: Handle,
    /// `None` only while dropping.
    threads: Option<Runtime>,
}

moulin_types::known_thread_safe!(QueryRuntime, Plan, TargetColumn);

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
    pub fn new(
        store: Arc<Store>,
        threads: usize,
        memory_bytes: usize,
        spill_dir: &Path,
        use_statistics: bool,
    ) -> Result<Self> {
        let spill = crate::spill::disk_manager(spill_dir, store.scratch()).map_err(from_datafusion)?;
        let environment =
            RuntimeEnvBuilder::new().with_disk_manager_builder(spill).build_arc().map_err(from_datafusion)?;
        Self::start(store, environment, threads, (Pools::new(memory_bytes), memory_bytes), use_statistics)
    }

    /// Another runtime with threads of its own, whose queries may take this much of this one's memory.
    pub fn share(&self, threads: usize, memory_bytes: usize) -> Result<Self> {
        let (store, environment) = (Arc::clone(&self.store), Arc::clone(self.session.runtime_env()));
        let use_statistics = optimize::uses_statistics(self.session.config());
        Self::start(
            store,
            environment,
            threads,
            (self.memory.part(memory_bytes), memory_bytes),
            use_statistics,
        )
    }

    /// Large queries then run there.
    #[must_use]
    pub fn with_remote(mut self, remote: Option<Remote>) -> Self {
        self.remote = remote.map(Arc::new);
        self
    }

    fn start(
        store: Arc<Store>,
        environment: Arc<RuntimeEnv>,
        threads: usize,
        (memory, memory_bytes): (Pools, usize),
        use_statistics: bool,
    ) -> Result<Self> {
        let config = SessionConfig::new()
            .with_target_partitions(threads)
            // Each sort sets this aside for merging what it spills, and a join has two on each thread.
            .with_sort_spill_reservation_bytes((memory_bytes / threads / 16).min(10 << 20))
            .with_create_default_catalog_and_schema(false);
        let session = optimize::session(config, use_statistics).with_runtime_env(environment).build();
        let threads = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(threads)
            .thread_name("query")
            .thread_stack_size(STACK_BYTES)
            .enable_all()
            .build()
            .map_err(|cause| Error::io("start the query threads", cause))?;
        Ok(Self {
            store,
            lookup_session: Arc::new(lookup::session(&session)),
            brief_session: Arc::new(brief::session(&session)),
            session: Arc::new(session),
            memory,
            remote: None,
            handle: threads.handle().clone(),
            threads: Some(threads),
        })
    }

    /// Binds and lowers a query. Blocking: it reads the catalog.
    pub fn plan(&self, query: &ast::Query, context: &BindContext) -> Result<Plan> {
        let mut binder = Binder::new(context);
        let bound = binder.query(query, None)?;
        self.lower(bound, &binder, context)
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
        self.lower(bound, &binder, context)
    }

    pub(crate) fn lower(&self, query: BoundQuery, binder: &Binder, context: &BindContext) -> Result<Plan> {
        let (mut columns, mut values) = (Vec::new(), Vec::new());
        for Output { name, value } in query.outputs {
            let value = if value.sql_type == SqlType::Null { binder.typer.text(value)? } else { value };
            columns.push(ResultColumn { name, sql_type: value.sql_type, nullable: value.nullable });
            values.push(value);
        }
        let use_statistics = optimize::uses_statistics(self.session.config());
        let logical = lower_query(
            &self.store,
            &query.relation,
            &values,
            (&binder.members, &binder.typer.paths, &binder.shortcuts),
            use_statistics,
        )?;
        let is_lookup = use_statistics && lookup::is_lookup(&logical);
        let session = wide::session(if is_lookup { &self.lookup_session } else { &self.session }, &logical);
        Ok(Plan {
            columns,
            collations: values.iter().map(|value| value.specification().map(str::to_owned)).collect(),
            logical,
            wait: binder.wait,
            hides_something: binder.secrecy.hides_something,
            session,
            memory: self.memory.clone(),
            remote: self.remote.clone(),
            // A query that helps to bind a secret definition is part of that.
            profile: if binder.secrecy.is_within { Arc::default() } else { Arc::clone(&context.profile) },
            handle: self.handle.clone(),
        })
    }

    /// The plan, to be optimised [briefly](brief) and run here.
    pub(crate) fn briefly(&self, plan: Plan) -> Plan {
        Plan { session: wide::session(&self.brief_session, &plan.logical), remote: None, ..plan }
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
    collations: Vec<Option<String>>,
    logical: LogicalPlan,
    wait: Duration,
    hides_something: bool,
    session: Arc<SessionState>,
    memory: Pools,
    remote: Option<Arc<Remote>>,
    profile: Arc<Profile>,
    handle: Handle,
}

impl Plan {
    pub fn columns(&self) -> &[ResultColumn] {
        &self.columns
    }

    /// The specification of each column's collation.
    pub fn collations(&self) -> &[Option<String>] {
        &self.collations
    }

    /// Whether a policy is at work in it, or a secure view or function.
    pub fn hides_something(&self) -> bool {
        self.hides_something
    }

    /// Whether it has an ORDER BY, at any depth.
    pub fn sorts(&self) -> bool {
        self.logical.exists(|node| Ok(matches!(node, LogicalPlan::Sort(_)))).unwrap_or(true)
    }

    /// Equal for two plans of one text, under the same parameters, only if they must give the same rows.
    pub fn fingerprint(&self) -> Option<u128> {
        scan::fingerprint(&self.logical).filter(|_| self.wait.is_zero())
    }

    /// What running the query would do.
    pub async fn explain(self) -> Result<Vec<Operation>> {
        let task = self.handle.clone().spawn(async move {
            let physical = self.session.create_physical_plan(&self.logical).await.map_err(from_datafusion)?;
            Ok(explain::operations(physical.as_ref(), self.hides_something))
        });
        task.await.map_err(Error::internal)?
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
        let (mut session, mut reruns) = (Arc::clone(&self.session), 0);
        loop {
            let mut progress = Progress::default();
            let Err(error) = self.run_in(&session, &sender, &stop, &mut progress).await else {
                return Ok(());
            };
            let error = from_datafusion(error);
            if progress.has_sent {
                return Err(error);
            } else if is_join_too_large(&error) && session.config().options().optimizer.prefer_hash_join {
                // A hash join cannot spill, whereas a join of sorted inputs can.
                let options = Arc::make_mut(&mut session).config_mut().options_mut();
                options.optimizer.prefer_hash_join = false;
                // Only a join that is spread over partitions is ever planned that way.
                options.execution.target_partitions = options.execution.target_partitions.max(2);
            } else if progress.is_remote && error.code() == ErrorCode::Io && reruns < RERUNS_MAX {
                tracing::warn!("running a query again: {error}");
                reruns += 1;
            } else {
                return Err(error);
            }
        }
    }

    async fn physical(
        &self,
        session: &SessionState,
        progress: &mut Progress,
    ) -> Result<Arc<dyn ExecutionPlan>, DataFusionError> {
        let local = session.create_physical_plan(&self.logical).await?;
        if let Some(remote) = &self.remote
            && let Some(spread) = remote.plan(session, &self.logical, &local).await?
        {
            progress.is_remote = true;
            return Ok(spread);
        }
        scan::share_join_keys(scan::stop_filters_at_limits(local)?)
    }

    async fn run_in(
        &self,
        session: &SessionState,
        sender: &mpsc::Sender<RecordBatch>,
        stop: &CancellationToken,
        progress: &mut Progress,
    ) -> Result<(), DataFusionError> {
        let started = Instant::now();
        let physical = interruptible(self.physical(session, progress).await?, stop)?;
        self.profile.add_planning(started.elapsed());
        let _step = self.profile.watch(&physical);
        let environment = QueryMemory::environment(&self.memory, session.runtime_env());
        let mut batches =
            execute_stream(physical, Arc::new(TaskContext::from(session).with_runtime(environment)))?;
        while let Some(batch) = batches.try_next().await? {
            progress.has_sent |= batch.num_rows() > 0;
            if batch.num_rows() > 0 && sender.send(batch).await.is_err() {
                break;
            }
        }
        Ok(())
    }
}

#[derive(Default)]
struct Progress {
    is_remote: bool,
    has_sent: bool,
}

fn is_join_too_large(error: &Error) -> bool {
    error.code() == ErrorCode::LimitExceeded && error.message().contains("HashJoinInput")
}
