//! COPY INTO a stage: run a query, and write its rows to files that each appear whole.
//!
//! Rows are gathered into parts, which are encoded on every core and appended to one file at a time in the
//! query's order. PARTITION BY sorts by its expression, so it too has one file open and makes the fewest.

mod destination;
mod options;
mod query;

use std::collections::VecDeque;
use std::thread::{self, Scope, ScopedJoinHandle};

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::Schema;
use futures::TryStreamExt;
use moulin_engine::{Body, Outcome, Privilege, StatementContext, StatementKind};
use moulin_formats::write::{Encoder, Part, weight};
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

    let threads = context.warehouse_threads()?.unwrap_or(context.engine().settings().threads);
    let written = thread::scope(|scope| {
        let destination = Destination::new(scope, &location, &options, &encoder, context.query_id());
        let mut parts = Parts::new(scope, &encoder, destination, &options, threads);
        let mut batch = first;
        while let Some(rows) = batch {
            if location.stage.is_internal() {
                context.store().files().disk_space()?.check()?;
            }
            parts.add(&rows)?;
            batch = next_batch()?;
        }
        parts.finish()
    })?;
    Ok(Outcome::rows(StatementKind::Unload, result(&location, &options, written)?))
}

/// Cuts batches into parts, and hands each to the destination once it is encoded.
struct Parts<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    encoder: &'env Encoder,
    destination: Destination<'scope, 'env>,
    partitioned: bool,
    weight_max: usize,
    threads: usize,
    /// The rows of the next part, and the value of PARTITION BY that they share.
    gathered: Vec<RecordBatch>,
    gathered_weight: usize,
    partition: Option<String>,
    encoding: VecDeque<(Option<String>, ScopedJoinHandle<'scope, Result<Part>>)>,
}

impl<'scope, 'env> Parts<'scope, 'env> {
    fn new(
        scope: &'scope Scope<'scope, 'env>,
        encoder: &'env Encoder,
        destination: Destination<'scope, 'env>,
        options: &UnloadOptions,
        threads: usize,
    ) -> Self {
        Self {
            scope,
            encoder,
            destination,
            partitioned: options.partitioned,
            // Text can be longer than its values' weight, and a part must fit in a file.
            weight_max: encoder.part_weight().min(options.file_bytes_max as usize / 2).max(1),
            threads,
            gathered: Vec::new(),
            gathered_weight: 0,
            partition: None,
            encoding: VecDeque::new(),
        }
    }

    fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        if !self.partitioned {
            return self.gather(batch);
        }
        let keys = batch.column(batch.num_columns() - 1);
        for rows in arrow::compute::partition(std::slice::from_ref(keys))?.ranges() {
            let key = keys.is_valid(rows.start).then(|| keys.as_string_view().value(rows.start));
            if key != self.partition.as_deref() {
                self.encode_gathered()?;
                self.partition = key.map(str::to_owned);
            }
            self.gather(&batch.slice(rows.start, rows.len()))?;
        }
        Ok(())
    }

    fn gather(&mut self, batch: &RecordBatch) -> Result<()> {
        let (rows, weight) = (batch.num_rows(), weight(batch));
        if weight > self.weight_max && rows > 1 {
            self.gather(&batch.slice(0, rows / 2))?;
            return self.gather(&batch.slice(rows / 2, rows - rows / 2));
        }
        if self.gathered_weight + weight > self.weight_max {
            self.encode_gathered()?;
        }
        self.gathered.push(batch.clone());
        self.gathered_weight += weight;
        Ok(())
    }

    fn encode_gathered(&mut self) -> Result<()> {
        if self.gathered.is_empty() {
            return Ok(());
        }
        let (batches, encoder) = (std::mem::take(&mut self.gathered), self.encoder);
        self.gathered_weight = 0;
        self.encoding.push_back((self.partition.clone(), self.scope.spawn(move || encoder.encode(&batches))));
        self.deliver_down_to(self.threads)
    }

    fn deliver_down_to(&mut self, count: usize) -> Result<()> {
        while self.encoding.len() > count
            && let Some((partition, part)) = self.encoding.pop_front()
        {
            self.destination.append(partition, joined(part)?)?;
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Vec<Written>> {
        self.encode_gathered()?;
        self.deliver_down_to(0)?;
        self.destination.finish()
    }
}

fn joined<T>(thread: ScopedJoinHandle<Result<T>>) -> Result<T> {
    thread.join().map_err(|_| Error::internal("unloading stopped unexpectedly"))?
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
