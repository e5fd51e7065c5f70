//! Loads of records that come in no file: a broker's messages, or rows that a client streams.
//!
//! Nothing here remembers what was loaded. The caller moves its own position in the transaction to which
//! it applies the load.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::{Array, ArrayRef};
use moulin_engine::StatementContext;
use moulin_formats::{Decoder, Limits, Target};
use moulin_sql::CopyInto;
use moulin_storage::Transaction;
use moulin_storage::ledger::{LoadRecord, LoadStatus, PipeRef};
use moulin_storage::partition::PartitionWriter;
use moulin_types::variant::VariantColumn;
use moulin_types::{Error, OptionValue, Options, Result};
use tokio_util::sync::CancellationToken;

use super::crew::Recruit;
use super::evolution::{Admitted, Drift, add_objects};
use super::metadata::{FileFacts, Metadata, Provenance};
use super::options::{CopyOptions, OnError, refused_in_pipe};
use super::prepared::{PreparedFile, PreparedLoad, Segment};
use super::recipe::Recipe;
use super::rejects::{Flaw, Place, Reject, RejectLog, ReplayNotes};
use super::table::{Destination, TablePlan};
use super::variation::{self, Variation};
use super::{Applied, FileOutcome, FileReport, Loader, is_fault_of_file};

/// Each such share of the records is worth a thread.
const SHARE_BYTES: u64 = 1 << 20;

/// Records of one source, which get one history entry for each [`Variation`].
pub struct Records<'a> {
    /// Such as `kafka://orders/3`.
    pub source: String,
    pub values: Values<'a>,
    /// The top-level columns of the schema that they were written with, which give new columns their types.
    pub columns: Option<Vec<Target>>,
    /// One for each value, such as its offset.
    pub positions: Vec<u64>,
    /// A VARIANT for each value, if the plan [wants it](TablePlan::wants_record_metadata).
    pub metadata: Option<ArrayRef>,
    /// Records that could not be made values, with their positions. They are rejected, and never replayed.
    pub refused: Vec<(u64, &'a [u8], Error)>,
    /// The places, in order, of the values that stand for records without one. They are objects with no fields.
    pub blanks: Vec<usize>,
}

pub enum Values<'a> {
    /// Each is one record in the plan's format.
    Text(Vec<&'a [u8]>),
    /// Decoded already, for a plan of a binary format. None is NULL.
    Variants(ArrayRef),
}

/// Dropping it deletes its partitions and leaves no trace.
pub struct PreparedRecords(PreparedLoad);

impl PreparedRecords {
    /// Gives the history entries of the [`Records`], or `None`, with nothing written, if the table has been
    /// altered since the plan was compiled. Fails if the table has gone.
    pub fn apply(self, tx: &Transaction) -> Result<Option<Vec<LoadRecord>>> {
        let Applied::Done(reports) = self.0.apply(tx)? else { return Ok(None) };
        let records = reports.into_iter().filter_map(|report| match report.outcome {
            FileOutcome::Recorded(record) => Some(*record),
            _ => None,
        });
        Ok(Some(records.collect()))
    }
}

impl TablePlan {
    /// For a pipe's COPY from `DATA_SOURCE`. The default format is JSON. Blocks.
    pub fn for_records(context: &StatementContext, copy: &CopyInto) -> Result<Self> {
        let (table, _) = Destination::of_copy(context, copy)?;
        let mut given = copy.options.clone();
        let mut json = Options::default();
        json.insert("TYPE", OptionValue::Word("JSON".to_owned()))?;
        let format = context.take_file_format(&mut given, "FILE_FORMAT")?.unwrap_or(json);
        let options = CopyOptions::merge([], given, true)?;
        if options.on_error.is_some_and(|on_error| on_error != OnError::Continue) {
            return Err(Error::invalid("Records come in no file to skip, so ON_ERROR can only be CONTINUE."));
        }
        if options.on_file_change.is_some() {
            return Err(refused_in_pipe("ON_FILE_CHANGE"));
        }
        let recipe = Recipe::new(context, copy, table.columns(), format, &options)?;
        Self::new(context, table, recipe)
    }

    pub fn wants_record_metadata(&self) -> bool {
        self.uses(Metadata::Record)
    }
}

impl Loader {
    /// Writes the partitions of the records and of their rejects, and commits nothing. Blocks.
    pub fn load_records(
        &self,
        plan: &TablePlan,
        pipe: &PipeRef,
        batches: &[Records],
        cancel: &CancellationToken,
    ) -> Result<PreparedRecords> {
        let bytes: u64 = batches.iter().map(|records| records.values.bytes()).sum();
        let sorted =
            batches.iter().map(|records| variation::sort(plan, records)).collect::<Result<Vec<_>>>()?;
        let batches = batches.iter().zip(&sorted).flat_map(|(whole, parts)| {
            let whole = parts.is_none().then_some((None, whole));
            whole.into_iter().chain(parts.iter().flatten().map(|(variation, part)| (Some(variation), part)))
        });
        let batches: Vec<(Option<&Variation>, _)> = batches.collect();
        plan.until_settled(|plan| {
            let (next, admitted) = (AtomicUsize::new(0), &Admitted::default());
            let work = || {
                let (mut writer, mut decoder) = (plan.writer(), plan.decoder()?);
                let mut done = Vec::new();
                while let index = next.fetch_add(1, Relaxed)
                    && let Some((variation, records)) = batches.get(index)
                {
                    let varied = variation.map(|variation| variation.plan(plan)).transpose()?.flatten();
                    let mut own_decoder = varied.as_ref().map(TablePlan::decoder).transpose()?;
                    let plan = varied.as_ref().unwrap_or(plan);
                    let block_bytes =
                        Limits::new(plan.format(), &plan.shape, self.record_bytes_max).block_bytes;
                    let (decoder, writer) = (own_decoder.as_mut().unwrap_or(&mut decoder), &mut writer);
                    done.push((
                        index,
                        Worker { plan, admitted, pipe, cancel, block_bytes, decoder, writer }
                            .load(records)?,
                    ));
                }
                let files = done.iter().map(|(index, _)| *index).collect();
                Ok::<_, Error>((done, Segment { partitions: writer.finish()?, files }))
            };
            let lead = |recruit: Recruit| {
                let _seat = self.crew.seat();
                recruit((batches.len() as u64).min(bytes / SHARE_BYTES));
                work()
            };
            let shares = self.crew.team(lead, work).into_iter().collect::<Result<Vec<_>>>()?;
            let (done, segments): (Vec<_>, Vec<_>) = shares.into_iter().unzip();
            let mut done: Vec<_> = done.into_iter().flatten().collect();
            done.sort_unstable_by_key(|(index, _)| *index);
            let (mut files, mut drift) = (Vec::new(), Drift::default());
            for (_, (file, found)) in done {
                files.push(file);
                drift.merge(found)?;
            }
            let (table, evolution) = (plan.table_id(), plan.table.evolution.clone());
            let load = PreparedLoad {
                table,
                evolution,
                epoch: None,
                force: false,
                files,
                segments,
                replaced: None,
                lock: None,
            };
            Ok((PreparedRecords(load), drift))
        })
    }
}

impl Values<'_> {
    fn bytes(&self) -> u64 {
        match self {
            Self::Text(values) => values.iter().map(|value| value.len() as u64).sum(),
            Self::Variants(values) => values.get_buffer_memory_size() as u64,
        }
    }
}

struct Worker<'a> {
    plan: &'a TablePlan,
    admitted: &'a Admitted,
    pipe: &'a PipeRef,
    cancel: &'a CancellationToken,
    block_bytes: usize,
    decoder: &'a mut Decoder,
    writer: &'a mut PartitionWriter,
}

/// What has become of one [`Records`] so far.
#[derive(Default)]
struct Tally {
    rows: u64,
    rejects: RejectLog,
    first_flaw: Option<Flaw>,
    drift: Drift,
}

impl Tally {
    fn reject(&mut self, plan: &TablePlan, reject: Reject) -> Result<()> {
        let row = |place: Option<Place>| place.map(|place| place.row);
        if self.first_flaw.as_ref().is_none_or(|first| row(reject.place) < row(first.place)) {
            self.first_flaw = Some(Flaw { error: reject.error.clone(), place: reject.place });
        }
        self.rejects.push(plan, reject)
    }
}

impl Worker<'_> {
    fn load(&mut self, records: &Records) -> Result<(PreparedFile, Drift)> {
        let (plan, now) = (self.plan, self.plan.context.now());
        let facts =
            FileFacts { path: records.source.clone(), content_key: None, modified: now, scan_started: now };
        let (mut tally, count, bytes) = (Tally::default(), records.positions.len(), records.values.bytes());
        let step = (count as u64 * self.block_bytes as u64 / bytes.max(count as u64).max(1)).max(1) as usize;
        for start in (0..count).step_by(step) {
            self.load_part(records, start..count.min(start + step), &facts, &mut tally)?;
        }
        for (row, raw, error) in &records.refused {
            let place = Some(Place { row: *row, column: None, text: None });
            tally.reject(plan, Reject { error, place, raw: Some(raw), metadata: None, decodable: false })?;
        }

        let rows_parsed = (count + records.refused.len()) as u64;
        let record = LoadRecord {
            pipe: Some(self.pipe.clone()),
            file_name: records.source.clone(),
            file_bytes: bytes,
            received_at: Some(now),
            status: match tally.rows {
                rows if rows == rows_parsed => LoadStatus::Loaded,
                0 => LoadStatus::LoadFailed,
                _ => LoadStatus::PartiallyLoaded,
            },
            rows_parsed,
            rows_loaded: tally.rows,
            errors_seen: rows_parsed - tally.rows,
            error_limit: rows_parsed,
            first_error: tally.first_flaw.as_ref().map(|flaw| flaw.first_error(plan)),
            ..LoadRecord::default()
        };
        let notes = tally.first_flaw.map(|_| ReplayNotes::new(plan, facts, None));
        let outcome = FileOutcome::Recorded(Box::new(record));
        let file = PreparedFile {
            report: FileReport { key: records.source.clone(), version: None, outcome, unsettled: None },
            heads: None,
            url: None,
            rejects: tally.rejects.finish()?,
            replay: notes.map(|notes| notes.to_json()).transpose()?,
        };
        Ok((file, tally.drift))
    }

    fn load_part(
        &mut self,
        records: &Records,
        part: Range<usize>,
        facts: &FileFacts,
        tally: &mut Tally,
    ) -> Result<()> {
        if self.cancel.is_cancelled() {
            return Err(Error::cancelled());
        }
        let plan = self.plan;
        let decoded = match &records.values {
            Values::Text(values) => self.decoder.decode_saved(None, &values[part.clone()])?,
            Values::Variants(values) => {
                self.decoder.decode_variants(&values.slice(part.start, part.len()), Vec::new())?
            }
        };
        let numbers = &records.positions[part.clone()];
        let metadata = records.metadata.as_ref().map(|all| all.slice(part.start, part.len()));
        let mut reject = |record: u64, column, raw: &[u8], error: &Error| {
            let place = Some(Place { row: numbers[record as usize], column, text: None });
            let metadata = metadata.as_ref().and_then(|all| VariantColumn::new(all).get(record as usize));
            tally.reject(plan, Reject { error, place, raw: Some(raw), metadata, decodable: true })
        };

        let drift = match (&records.columns, &records.values) {
            (Some(declared), _) => plan.drift(&decoded, |fields| fields.add_declared(declared)),
            (None, Values::Text(values)) => plan.drift_of_text(&decoded, &values[part.clone()]),
            (None, Values::Variants(values)) => {
                plan.drift(&decoded, |fields| add_objects(fields, &values.slice(part.start, part.len())))
            }
        };
        let drift = match drift.and_then(|drift| plan.admit(&drift, self.admitted).map(|()| drift)) {
            // A record with more new fields than the table can take must not hold up its stream.
            Err(error) if is_fault_of_file(&error) && part.len() > 1 => {
                let middle = part.start.midpoint(part.end);
                self.load_part(records, part.start..middle, facts, tally)?;
                return self.load_part(records, middle..part.end, facts, tally);
            }
            Err(error) if is_fault_of_file(&error) => {
                let row = (0..decoded.batch.num_rows()).map(|row| (row, None, error.clone()));
                for bad in decoded.bad().chain(decoded.blame(row)) {
                    reject(0, None, &bad?.raw, &error)?;
                }
                return Ok(());
            }
            drift => drift?,
        };
        let converted =
            plan.convert(&decoded, Provenance::Records { facts, numbers, metadata: metadata.as_ref() })?;
        for bad in converted.bad() {
            let bad = bad?;
            reject(bad.record, bad.column, &bad.raw, &bad.error)?;
        }
        tally.drift.merge(drift)?;
        tally.rows += converted.rows.num_rows() as u64;
        self.writer.write(&converted.rows)
    }
}
