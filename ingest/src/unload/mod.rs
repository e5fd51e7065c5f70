//! COPY INTO a stage: run a query, and write its rows to files that each appear whole.
//!
//! Rows are gathered into parts, which are encoded on every core and appended to one file at a time in the
//! query's order. PARTITION BY sorts by its expression, so it too has one file open and makes the fewest.

mod destination;
mod options;
mod query;

use std::collections::VecDeque;
use std::thread;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::Schema;
use futures::TryStreamExt;
use moulin_engine::{Body, Outcome, Privilege, StatementContext, StatementKind, map_in_order};
use moulin_formats::write::{Encoder, weight};
use moulin_sql::Unload;
use moulin_types::{Error, Result, Rows, SqlType};
use tokio::runtime::Handle;

use crate::stage::{Location, Stages};
use destination::{Destination, Written};
use options::UnloadOptions;

/// Blocks.
pub(crate) fn execute(context: &StatementContext, stages: &Stages, unload: Unload) -> Result<Outcome> {
    let Unload { to, from, partition_by, options: mut given } = unload;
    let location = stages.resolve_with(context, Privilege::Write, &to, &mut given)?;
    let format = context.take_file_format(&mut given, "FILE_FORMAT")?;
    let format =
        context.file_format(format.or_else(|| location.stage.file_format().cloned()).unwrap_or_default())?;
    let options = UnloadOptions::parse(given, partition_by.is_some())?;

    let runtime = Handle::current();
    let query = query::compose(from, partition_by.filter(|_| !options.return_rows))?;
    let outcome = runtime.block_on(moulin_engine::select(context, query))?;
    let Body::Rows { mut columns, stream: mut batches } = outcome.body else {
        return Err(Error::internal("a query gave no rows"));
    };
    if options.return_rows {
        return Ok(Outcome { body: Body::Rows { columns, stream: batches }, ..outcome });
    }
    columns.truncate(columns.len() - usize::from(options.partitioned));
    let mut next_batch = || {
        let next = runtime.block_on(context.cancel().run_until_cancelled(batches.try_next()));
        next.unwrap_or_else(|| Err(Error::cancelled()))
    };
    let first = next_batch()?;
    let schema = first.as_ref().map_or_else(|| Schema::empty().into(), RecordBatch::schema);
    let encoder = Encoder::new(&format, &columns, &schema, options.header, context.formats())?;

    let mut parts = Parts::new(&encoder, &options);
    let later = first.is_some().then_some(std::iter::from_fn(|| next_batch().transpose()));
    let mut batches = first.map(Ok).into_iter().chain(later.into_iter().flatten()).fuse();
    let mut next_part = || {
        while parts.ready.is_empty()
            && let Some(rows) = batches.next().transpose()?
        {
            if location.stage.is_internal() {
                context.store().files().disk_space()?.check()?;
            }
            parts.add(&rows)?;
        }
        Ok::<_, Error>(parts.take())
    };
    let written = thread::scope(|scope| {
        let mut destination = Destination::new(scope, &location, &options, &encoder, context.query_id());
        map_in_order(
            context.warehouse_threads()?.unwrap_or(context.engine().settings().threads),
            std::iter::from_fn(|| next_part().transpose()),
            |(partition, batches)| Ok((partition, encoder.encode(&batches)?)),
            |(partition, part)| destination.append(partition, part),
        )?;
        destination.finish()
    })?;
    Ok(Outcome::rows(StatementKind::Unload, result(&location, &options, written)?))
}

/// The rows of a part, and the value of PARTITION BY that they share.
type PartRows = (Option<String>, Vec<RecordBatch>);

/// Cuts batches into parts.
struct Parts {
    partitioned: bool,
    weight_max: usize,
    ready: VecDeque<PartRows>,
    gathered: Vec<RecordBatch>,
    gathered_weight: usize,
    partition: Option<String>,
}

impl Parts {
    fn new(encoder: &Encoder, options: &UnloadOptions) -> Self {
        Self {
            partitioned: options.partitioned,
            // Text can be longer than its values' weight, and a part must fit in a file.
            weight_max: encoder.part_weight().min(options.file_bytes_max as usize / 2).max(1),
            ready: VecDeque::new(),
            gathered: Vec::new(),
            gathered_weight: 0,
            partition: None,
        }
    }

    fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        if !self.partitioned {
            self.gather(batch);
            return Ok(());
        }
        let keys = batch.column(batch.num_columns() - 1);
        for rows in arrow::compute::partition(std::slice::from_ref(keys))?.ranges() {
            let key = keys.is_valid(rows.start).then(|| keys.as_string_view().value(rows.start));
            if key != self.partition.as_deref() {
                self.close();
                self.partition = key.map(str::to_owned);
            }
            self.gather(&batch.slice(rows.start, rows.len()));
        }
        Ok(())
    }

    fn gather(&mut self, batch: &RecordBatch) {
        let (rows, weight) = (batch.num_rows(), weight(batch));
        if weight > self.weight_max && rows > 1 {
            self.gather(&batch.slice(0, rows / 2));
            return self.gather(&batch.slice(rows / 2, rows - rows / 2));
        }
        if self.gathered_weight + weight > self.weight_max {
            self.close();
        }
        self.gathered.push(batch.clone());
        self.gathered_weight += weight;
    }

    fn close(&mut self) {
        if !self.gathered.is_empty() {
            self.ready.push_back((self.partition.clone(), std::mem::take(&mut self.gathered)));
            self.gathered_weight = 0;
        }
    }

    /// The next part that is ready, or else what has been gathered.
    fn take(&mut self) -> Option<PartRows> {
        if self.ready.is_empty() {
            self.close();
        }
        self.ready.pop_front()
    }
}

fn result(location: &Location, options: &UnloadOptions, files: Vec<Written>) -> Result<Rows> {
    const COUNT: SqlType = SqlType::INTEGER;
    if options.detailed_output {
        let row =
            |file: &Written| vec![location.path_of(&file.key).into(), file.bytes.into(), file.rows.into()];
        let columns = [("FILE_NAME", SqlType::TEXT), ("FILE_SIZE", COUNT), ("ROW_COUNT", COUNT)];
        return Rows::new(&columns, files.iter().map(row));
    }
    let total = |count: fn(&Written) -> u64| files.iter().map(count).sum::<u64>().into();
    Rows::new(
        &[("rows_unloaded", COUNT), ("input_bytes", COUNT), ("output_bytes", COUNT)],
        [vec![total(|file| file.rows), total(|file| file.plain_bytes), total(|file| file.bytes)]],
    )
}
