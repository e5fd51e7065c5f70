//! One table's refresh within a pass: whether it is needed, running it as a statement of the owner's, and its record.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use moulin_sql::parse_query;
use moulin_storage::derived::{Contents, Pause, Refresh, RefreshEnd, RefreshState, RefreshTrigger};
use moulin_storage::{Instant, Object, ObjectId, ObjectKind, Reader, TableSchema, Transaction};
use moulin_types::{Error, ErrorCode, Result, quote_identifier};
use uuid::Uuid;

use super::definition::require_warehouse;
use super::pass::Order;
use super::{Derived, Outline, Recipe, check_filled};
use crate::deadline::Deadline;
use crate::journal::Entry;
use crate::refresh::{self, Prepared, Progress, Versions};
use crate::{Request, SessionStart, StatementContext, written_name};

const FAILURES_IN_A_ROW_MAX: u64 = 5;

pub(super) struct Step {
    pub order: Order,
    pub table: ObjectId,
    pub data: Instant,
    pub outline: Result<Outline>,
    pub upstream: HashMap<ObjectId, Result<Reached>>,
}

/// A table that has the rows for its pass's version.
#[derive(Clone)]
pub(super) struct Reached {
    /// At which to read them.
    pub version: u64,
    /// `None` if it had them already.
    pub refresh: Option<Refresh>,
}

/// A refresh that is needed.
pub(super) struct Job {
    pub recipe: Recipe,
    pub schema: TableSchema,
    /// With the version at which `from` was read. `None` while the table is being created.
    pub target: Option<(ObjectId, u64)>,
    pub from: Option<Progress>,
    pub to: Versions,
    pub data: Instant,
    /// Why it starts afresh, if it does.
    pub reinit_reason: Option<&'static str>,
    pub record: Refresh,
}

enum Need {
    /// With the version at which to read the rows.
    Nothing(u64),
    /// With the commit of the contents that it starts from.
    Refresh(Box<Job>, Option<u64>),
}

fn overtaken() -> Error {
    Error::new(ErrorCode::Conflict, "Another refresh, or a change of what the query reads, came first.")
}

/// Where a pass reads each source.
pub(super) fn versions_in(
    data: Instant,
    sources: &BTreeSet<ObjectId>,
    upstream: &HashMap<ObjectId, Result<Reached>>,
) -> Versions {
    let version = |source| match upstream.get(source) {
        Some(Ok(reached)) => reached.version,
        _ => data.version,
    };
    sources.iter().map(|source| (*source, version(source))).collect()
}

/// Whether any source has other rows at `to` than at `from`.
pub(super) fn has_changes(reader: &Reader, from: &Versions, to: &Versions) -> Result<bool> {
    for (source, &through) in to {
        if from.get(source).map_or(Ok(true), |&after| reader.has_changed(*source, after, through))? {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Step {
    pub async fn run(self) -> Result<Reached> {
        let step = Arc::new(self);
        let (own, order) = (Arc::clone(&step), &step.order);
        let (job, seen) =
            match order.blocking(move |order| order.engine.store().read(|reader| own.need(reader))).await? {
                Need::Nothing(version) => return Ok(Reached { version, refresh: None }),
                Need::Refresh(job, seen) => (job, seen),
            };
        let mut record = job.record.clone();
        let end = if let Some(error) = step.upstream_error()? {
            record.query_id = None;
            RefreshEnd::UpstreamFailed(error)
        } else {
            match step.refresh(*job, seen).await {
                Err(error) if error.code() != ErrorCode::Conflict => RefreshEnd::Failed(error),
                result => return result,
            }
        };
        record.end = Some((Timestamp::now(), end));
        let error = record.error().cloned().unwrap_or_else(overtaken);
        order.engine.store().commit(move |tx| record_failure(tx, &record)).await?;
        Err(error)
    }

    fn need(&self, reader: &Reader) -> Result<Need> {
        let Order { trigger, roots, .. } = &self.order;
        let derived = Derived::find(reader, self.table)?.ok_or_else(overtaken)?;
        let RefreshState { contents, pause, .. } = &derived.state;
        if contents.as_ref().is_some_and(|contents| contents.data_version > self.data.version) {
            return Err(overtaken());
        }
        if pause.is_some() && *trigger == RefreshTrigger::Scheduled {
            return Err(Error::cancelled());
        }
        let (mut from, seen) =
            (derived.progress(reader)?, contents.as_ref().map(|contents| contents.version));
        let outline = self.outline.as_ref().ok();
        let to = outline
            .map(|outline| versions_in(self.data, &outline.sources, &self.upstream))
            .unwrap_or_default();
        let same_query = from.as_ref().zip(outline).filter(|(from, outline)| from.shape == outline.shape);
        if let Some((from, outline)) = same_query
            && outline.is_repeatable
            && !(*trigger == RefreshTrigger::Manual && roots.contains(&self.table))
            && self.upstream.values().all(Result::is_ok)
            && !has_changes(reader, &from.versions, &to)?
            && reader.last_refresh(self.table)?.is_none_or(|last| last.error().is_none())
        {
            return Ok(Need::Nothing(self.data.version.max(seen.unwrap_or(0))));
        }
        let is_same = same_query.is_some() || outline.is_none_or(|outline| !outline.is_repeatable);
        let reinit_reason = match (&from, contents) {
            (None, None) => Some("It had no rows yet."),
            (None, Some(_)) => Some("It is a clone."),
            _ => (!is_same).then_some("An object that the query reads was replaced or altered."),
        };
        // Expiry moves a version up over a stretch without changes, which may end after this pass began.
        for (source, version) in from.iter_mut().flat_map(|from| &mut from.versions) {
            *version = to.get(source).map_or(*version, |to| (*version).min(*to));
        }
        let record = Refresh {
            behind_since: derived.behind_since(reader)?,
            ..new_record(self.table, &derived.recipe, *trigger, self.data, reinit_reason.is_some())
        };
        let (schema, target) = (derived.object.definition()?, Some((self.table, reader.version()?)));
        let job =
            Job { recipe: derived.recipe, schema, target, from, to, data: self.data, reinit_reason, record };
        Ok(Need::Refresh(Box::new(job), seen))
    }

    /// Another table's own error is for those who monitor that table. Fails if the pass is to start again, or was
    /// called off.
    fn upstream_error(&self) -> Result<Option<Error>> {
        let mut errors = self.upstream.values().filter_map(|result| result.as_ref().err());
        match errors.clone().find(|error| matches!(error.code(), ErrorCode::Conflict | ErrorCode::Cancelled))
        {
            Some(no_failure) => Err(no_failure.clone()),
            None => Ok(errors.next().map(upstream_failed)),
        }
    }

    async fn refresh(&self, job: Job, seen: Option<u64>) -> Result<Reached> {
        self.outline.as_ref().map_err(Error::clone)?;
        let (engine, table) = (&self.order.engine, self.table);
        let _metered = engine.meter(table);
        engine.passes.running.lock().insert(table, job.record.clone());
        let result = job.run(&self.order, move |context, computed| {
            let commit = context.commit(move |tx| {
                let object = tx.object(table)?.ok_or_else(overtaken)?;
                if tx.refresh_state(table)?.contents.map(|contents| contents.version) != seen {
                    return Err(overtaken());
                }
                Ok(Reached { version: tx.version(), refresh: Some(computed.store(tx, &object)?) })
            });
            commit.wait()
        });
        let result = result.await;
        engine.passes.running.lock().remove(&table);
        result
    }
}

pub(super) fn upstream_failed(cause: &Error) -> Error {
    match cause.code() {
        ErrorCode::Cancelled => Error::cancelled(),
        _ => Error::refusal(
            "A dynamic table upstream could not be refreshed. DYNAMIC_TABLE_REFRESH_HISTORY has its error.",
        ),
    }
}

pub(super) fn new_record(
    table: ObjectId,
    recipe: &Recipe,
    trigger: RefreshTrigger,
    data: Instant,
    starts_afresh: bool,
) -> Refresh {
    let schedule = &recipe.properties.schedule;
    Refresh {
        table,
        is_of_view: recipe.kind == ObjectKind::MaterializedView,
        name: recipe.name.clone(),
        role: recipe.owner.clone(),
        warehouse: schedule.warehouse_for(starts_afresh),
        trigger,
        target_lag_seconds: schedule.seconds(),
        query_id: Some(Uuid::now_v7()),
        data_time: data.time,
        behind_since: None,
        started_at: Timestamp::now(),
        end: None,
    }
}

/// Only a scheduled refresh's own errors count towards suspension, and not those that pass by themselves.
fn record_failure(tx: &Transaction, record: &Refresh) -> Result<()> {
    tx.record_refresh(record)?;
    let counts = matches!(&record.end, Some((_, RefreshEnd::Failed(error)))
        if !error.is_transient() && error.code() != ErrorCode::Cancelled);
    if !counts || record.trigger != RefreshTrigger::Scheduled || tx.object(record.table)?.is_none() {
        return Ok(());
    }
    let mut state = tx.refresh_state(record.table)?;
    state.failures_in_a_row += 1;
    tx.set_refresh_state(record.table, &state)?;
    if state.failures_in_a_row >= FAILURES_IN_A_ROW_MAX && state.pause.is_none() {
        tx.pause_refreshes(record.table, Some(Pause::Errors))?;
    }
    Ok(())
}

/// A refresh that only needs its commit.
pub(super) struct Computed {
    job: Job,
    prepared: Prepared,
}

impl Job {
    /// Works out the rows in the owner's session and in a turn on the warehouse, as a statement that the query history
    /// shows. `finish` blocks, and is part of that statement.
    pub async fn run<T: Send + 'static>(
        self,
        order: &Order,
        finish: impl FnOnce(&StatementContext, Computed) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (recipe, record) = (self.recipe.clone(), self.record.clone());
        let context = order.blocking(move |order| statement(order, &recipe, &record)).await?;
        let (timeout, cause) = (context.state().parameters.timeout(), Arc::clone(&context.compute.cause));
        let deadline = Deadline::start(context.cancel().clone(), timeout, cause);
        let text = format!(
            "ALTER {} {} REFRESH",
            self.recipe.kind.label().to_uppercase(),
            written_name(&self.recipe.name)
        );
        let entry = Entry::begin(&context, &text);
        let work = async {
            let _turn = context.take_turn().await?;
            context.blocking(move |context| finish(context, self.compute(context)?)).await
        };
        let result = work.await.map_err(|error| deadline.explain(error));
        result.inspect_err(|error| drop(entry.follow(&context, Err(error.clone()))))
    }

    fn compute(self, owner: &StatementContext) -> Result<Computed> {
        let context = self.recipe.at_home(owner)?;
        let bound = refresh::analyze(&context, &*parse_query(&self.recipe.properties.query)?)?;
        if !bound.sources().iter().eq(self.to.keys()) {
            return Err(overtaken());
        }
        self.recipe.check_columns(&bound)?;
        context.store().read(|reader| {
            let check =
                |source| reader.object(source)?.map_or(Ok(()), |source| check_filled(reader, &source));
            self.to.keys().copied().try_for_each(check)
        })?;
        let refresh = refresh::Refresh {
            schema: &self.schema,
            target: self.target,
            from: self.from.as_ref(),
            to: self.to.clone(),
            is_incremental: self.recipe.properties.full_reason.is_none(),
        };
        let prepared = refresh::compute(&context, bound, refresh)?;
        Ok(Computed { job: self, prepared })
    }
}

fn statement(order: &Order, recipe: &Recipe, record: &Refresh) -> Result<StatementContext> {
    let quoted = |name: &Option<String>| name.as_deref().map(|name| quote_identifier(name).into_owned());
    let start = SessionStart {
        database: quoted(&recipe.name.database),
        schema: quoted(&recipe.name.schema),
        warehouse: quoted(&record.warehouse),
        ..SessionStart::default()
    };
    let query_id = record.query_id.unwrap_or_else(Uuid::now_v7);
    let request = Request { query_id, cancel: order.cancel.clone(), ..Request::default() };
    let action = format!("REFRESH {}", recipe.kind.label().to_uppercase());
    let context = StatementContext::new(order.engine.owner_session(&recipe.owner, start)?, request, action);
    if let Some(warehouse) = &record.warehouse {
        context.store().read(|reader| require_warehouse(&context, reader, warehouse))?;
    }
    Ok(context)
}

impl Computed {
    /// Joins the commit, and gives the refresh's record.
    pub fn store(self, tx: &Transaction, table: &Object) -> Result<Refresh> {
        let Self { job: Job { recipe, data, reinit_reason, record, .. }, prepared } = self;
        let Progress { versions, shape } = prepared.progress.clone();
        let reinit_reason = prepared.reinit_reason.map(|found| reinit_reason.unwrap_or(found).to_owned());
        let (action, inserted, deleted) =
            (prepared.action.label().to_owned(), prepared.inserted, prepared.deleted);
        prepared.apply(tx, table)?;

        tx.set_source_versions(table.id, &versions, recipe.properties.full_reason.is_none())?;
        let (before, version) = (tx.refresh_state(table.id)?, tx.version());
        let first_version = before.contents.as_ref().map_or(version, |contents| contents.first_version);
        let contents = Some(Contents {
            data_version: data.version,
            data_time: data.time,
            version,
            first_version,
            shape,
        });
        tx.set_refresh_state(table.id, &RefreshState { contents, failures_in_a_row: 0, ..before })?;
        let end = Some((tx.now(), RefreshEnd::Succeeded { action, reinit_reason, inserted, deleted }));
        let record = Refresh { table: table.id, end, ..record };
        tx.record_refresh(&record).map(|()| record)
    }
}
