//! One statement's way through the journal, from its start until its last row has been read.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use moulin_query::Profile;
use moulin_storage::query_log::QueryRecord;
use moulin_types::{Error, Result, ResultColumn, Value};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::results::{CacheKey, Keeper, Kept};
use super::{Caching, Journal};
use crate::access::Author;
use crate::warehouse::Compute;
use crate::{Body, Outcome, Session, SessionState, StatementContext, StatementKind};

const UNKNOWN_TYPE: &str = "UNKNOWN";

/// The statement is recorded as finished when this is dropped.
pub(crate) struct Entry {
    journal: Arc<Journal>,
    record: QueryRecord,
    profile: Arc<Profile>,
    compute: Arc<Compute>,
    runtime: Handle,
    secrets_before: u64,
}

impl Entry {
    pub fn begin(context: &StatementContext, text: &str) -> Self {
        let query_type = context.action.replace(' ', "_");
        let record = new_record(&context.session, context.state(), context.query_id(), text, query_type);
        let mut entry =
            Self::of(&context.session, record, context.cancel().clone(), Arc::clone(&context.profile));
        entry.compute = Arc::clone(&context.compute);
        entry
    }

    /// Records a statement that could not be parsed.
    pub fn refuse(session: &Session, state: &SessionState, id: Uuid, text: &str, error: &Error) {
        if !session.is_recorded {
            return;
        }
        let record = new_record(session, state, id, text, UNKNOWN_TYPE.to_owned());
        Self::of(session, record, CancellationToken::new(), Arc::default()).fail(error);
    }

    fn of(session: &Session, record: QueryRecord, cancel: CancellationToken, profile: Arc<Profile>) -> Self {
        let journal = Arc::clone(&session.engine.journal);
        journal.begin(Arc::new(record.clone()), cancel);
        Self {
            journal,
            record,
            profile,
            compute: Arc::default(),
            runtime: Handle::current(),
            secrets_before: session.secrets_given(),
        }
    }

    fn fail(&mut self, error: &Error) {
        let was_parsed = self.record.query_type != UNKNOWN_TYPE;
        let (text, message) = moulin_sql::redact_failure(&self.record.text, error, was_parsed);
        (self.record.text, self.record.error) = (text, Some((error.code().number().into(), message)));
    }

    /// Counts and keeps the result's rows as they are read.
    pub fn follow(mut self, context: &StatementContext, result: Result<Outcome>) -> Result<Outcome> {
        match result.inspect_err(|error| self.fail(error))? {
            Outcome { kind, body: Body::Rows { columns, stream } } => {
                let counted = (kind != StatementKind::Select).then(|| columns.clone());
                let caching = context.caching.lock().take();
                let (key, known) = caching.map_or((None, None), |Caching { key, found }| (Some(key), found));
                let is_secret = context.session.secrets_given() != self.secrets_before;
                let keeper =
                    (known.is_none() && !is_secret).then(|| Keeper::new(&self.journal.results, &columns));
                let author = Author::of(context.state());
                let reading = Reading { stream, entry: self, author, counted, key, known, keeper };
                let stream = stream::try_unfold(reading, Reading::next).boxed();
                Ok(Outcome { kind, body: Body::Rows { columns, stream } })
            }
            transfer => Ok(transfer),
        }
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let mut record = std::mem::take(&mut self.record);
        (record.planning_micros, record.steps) = self.profile.take();
        record.queued_micros = self.compute.queued_micros();
        record.ended_at = Some(Timestamp::now());
        self.journal.end(record, &self.runtime);
    }
}

struct Reading {
    stream: BoxStream<'static, Result<RecordBatch>>,
    entry: Entry,
    author: Author,
    /// The columns of a result that may count changed rows.
    counted: Option<Vec<ResultColumn>>,
    key: Option<CacheKey>,
    /// The result, if it comes from the cache.
    known: Option<Arc<Kept>>,
    keeper: Option<Keeper>,
}

impl Reading {
    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        let Some(batch) = self.stream.try_next().await.inspect_err(|error| self.entry.fail(error))? else {
            if let Some(kept) = self.known.or_else(|| self.keeper?.finish()) {
                let Entry { journal, record, .. } = &self.entry;
                journal.results.put(record.id, self.author, self.key, kept);
            }
            return Ok(None);
        };
        self.entry.record.rows_produced += batch.num_rows() as u64;
        if let Some(columns) = self.counted.take().filter(|_| batch.num_rows() == 1) {
            self.entry.record.row_counts = row_counts(&columns, &batch);
        }
        if let Some(keeper) = self.keeper.take() {
            self.keeper = keeper.add(batch.clone()).await;
        }
        Ok(Some((batch, self)))
    }
}

fn row_counts(columns: &[ResultColumn], batch: &RecordBatch) -> Vec<(String, u64)> {
    let counts = columns.iter().zip(batch.columns()).filter_map(|(column, array)| {
        let what = column.name.strip_prefix("number of rows ")?;
        let Value::Number(count) = Value::at(column.sql_type, array, 0) else { return None };
        Some((what.to_owned(), count as u64))
    });
    counts.collect()
}

fn new_record(
    session: &Session,
    state: &SessionState,
    id: Uuid,
    text: &str,
    query_type: String,
) -> QueryRecord {
    QueryRecord {
        id,
        text: moulin_sql::redact(text),
        query_type,
        session_id: session.id(),
        user: state.user.clone(),
        role: state.role.clone(),
        as_owner: state.authority.user().is_none(),
        database: state.database.clone(),
        schema: state.schema.clone(),
        warehouse: state.warehouse.clone(),
        tag: state.parameters.get("QUERY_TAG").map(|tag| tag.to_string()).unwrap_or_default(),
        started_at: Timestamp::now(),
        ..QueryRecord::default()
    }
}
