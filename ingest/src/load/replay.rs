//! ALTER TABLE .. REPLAY ERRORS: rejected records go through their load's recipe again, against today's table.
//!
//! The rows that now fit and the load's remaining rejects commit together, and only if that load's rejects
//! are still those that were read. So a record is in the table or among the rejects, and never in both.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{AsArray, UInt32Array};
use moulin_engine::{Outcome, Privilege, StatementContext, StatementKind, TableProperties};
use moulin_formats::{BadRecord, Decoder};
use moulin_storage::ledger::Rejects;
use moulin_storage::partition::{NewPartition, PartitionWriter};
use moulin_storage::{Evolution, ObjectId, ObjectKind, Transaction};
use moulin_types::variant::VariantColumn;
use moulin_types::{Error, ErrorCode, ObjectName, Result, Rows, SqlType};

use super::evolution::Change;
use super::is_fault_of_file;
use super::metadata::Provenance;
use super::options::MatchByName;
use super::recipe::Recipe;
use super::rejects::{self, Place, Reject, RejectLog, ReplayNotes, Stored, StoredRejects, TextPlace};
use super::table::{Destination, TablePlan};

/// Each commit replays this many loads at most, which bounds its memory and its time.
const LOADS_PER_COMMIT: u64 = 500;

const RESULT_COLUMNS: [(&str, SqlType); 3] =
    [("rows_loaded", SqlType::INTEGER), ("errors_left", SqlType::INTEGER), ("first_error", SqlType::TEXT)];

#[derive(Default)]
struct Totals {
    rows_loaded: u64,
    errors_left: u64,
    first_error: Option<String>,
}

impl Totals {
    fn leave(&mut self, count: u64, cause: &str) {
        self.errors_left += count;
        self.first_error.get_or_insert_with(|| cause.to_owned());
    }
}

/// Blocks.
pub(crate) fn replay(context: &StatementContext, name: &ObjectName, if_exists: bool) -> Result<Outcome> {
    let table = match context
        .store()
        .read(|reader| context.find_for(reader, Privilege::Ownership, ObjectKind::Table, name))?
    {
        None if if_exists => return Ok(Outcome::executed(StatementKind::Ddl)),
        None => context.resolve_for(Privilege::Ownership, ObjectKind::Table, name)?,
        Some(table) => table,
    };
    let evolves = table.definition::<TableProperties>()?.enable_schema_evolution;
    let (mut totals, mut after_mark, mut change) = (Totals::default(), 0, Change::default());
    loop {
        let (evolution, loads) = context.store().read(|reader| {
            Ok((
                change.applied_to(reader, table.id)?,
                reader.rejects(table.id, after_mark, LOADS_PER_COMMIT)?,
            ))
        })?;
        let (last_mark, is_last) =
            (loads.last().map(|last| last.load.mark), (loads.len() as u64) < LOADS_PER_COMMIT);
        let destination = Destination { id: table.id, name: table.name.clone(), evolution, evolves };
        let Some((prepared, round)) = Round::new(context, destination, &mut change).run(loads)? else {
            continue;
        };
        change = Change::default();
        // Each lost race is another statement's commit, after which there is less to do or a new table.
        if !prepared.loads.is_empty() && !context.commit(|tx| prepared.apply(tx)).wait()? {
            continue;
        }
        totals.rows_loaded += round.rows_loaded;
        totals.errors_left += round.errors_left;
        totals.first_error = totals.first_error.or(round.first_error);
        match last_mark {
            Some(mark) if !is_last => after_mark = mark,
            _ => break,
        }
    }
    if context.store().read(|reader| context.hides_data_of(reader, table.id))? {
        totals.first_error = totals.first_error.map(|_| crate::hidden::HIDDEN_MESSAGE.to_owned());
    }
    let row = vec![totals.rows_loaded.into(), totals.errors_left.into(), totals.first_error.into()];
    Ok(Outcome::rows(StatementKind::Ddl, Rows::new(&RESULT_COLUMNS, [row])?))
}

/// The partitions of one commit. The rows are those of the loads, in order.
struct PreparedReplay {
    table: ObjectId,
    evolution: Evolution,
    rows: Vec<NewPartition>,
    loads: Vec<Replayed>,
}

struct Replayed {
    before: Rejects,
    rows: u64,
    left: Vec<NewPartition>,
}

impl PreparedReplay {
    /// False, with nothing written, if a rival replay, a TRUNCATE or an ALTER TABLE came first.
    fn apply(self, tx: &Transaction) -> Result<bool> {
        for load in &self.loads {
            if !tx.still_holds(&load.before)? {
                return Ok(false);
            }
        }
        if !tx.evolve(&self.evolution)? {
            return Ok(false);
        }
        let mut row_ids = tx.append(self.table, self.rows)?;
        for Replayed { before, rows, left } in self.loads {
            tx.replace_rejects(self.table, before, left, row_ids.start..row_ids.start + rows)?;
            row_ids.start += rows;
        }
        if row_ids.start != row_ids.end {
            return Err(Error::internal("a replay's partitions do not hold the rows that it counted"));
        }
        Ok(true)
    }
}

/// One way to read a load's records.
struct Reading {
    plan: TablePlan,
    decoder: Decoder,
}

impl Reading {
    /// A record by position has the fields of its load's columns or, failing that, those of today's.
    /// A record by name also fills the columns that were added since.
    fn all(context: &StatementContext, table: &Destination, notes: &ReplayNotes) -> Result<Vec<Self>> {
        let ReplayNotes { recipe, author, .. } = notes;
        let context = context.with_settings(&recipe.session)?;
        let context = author.as_ref().map_or(context.clone(), |role| context.as_role(role));
        let by_name = recipe.match_by_name != MatchByName::None;
        let is_open = !recipe.has_column_list && recipe.transform.is_none();
        let extended = recipe.extended(table.columns(), |column| is_open || (by_name && column.is_inferred));
        let reading = |recipe| {
            let plan = TablePlan::new(&context, table.clone(), recipe)?;
            Ok(Self { decoder: plan.decoder()?, plan })
        };
        if by_name {
            return Ok(vec![reading(extended)?]);
        }
        let first = reading(recipe.clone())?;
        let wider = (extended != *recipe && first.plan.format().is_csv()).then(|| reading(extended));
        [Ok(first)].into_iter().chain(wider).collect()
    }
}

struct Round<'a> {
    context: &'a StatementContext,
    table: Destination,
    /// What `table` has that is not committed yet.
    change: &'a mut Change,
    writer: PartitionWriter,
    totals: Totals,
}

/// What has become of one load's rejects so far.
#[derive(Default)]
struct Progress {
    rows: u64,
    left: RejectLog,
    has_new_causes: bool,
}

impl<'a> Round<'a> {
    fn new(context: &'a StatementContext, table: Destination, change: &'a mut Change) -> Self {
        let writer = PartitionWriter::new(context.store().files().clone(), &table.evolution.schema);
        Self { context, table, change, writer, totals: Totals::default() }
    }

    /// `None` if the records have added to the change, so that the round must start again.
    fn run(mut self, loads: Vec<Rejects>) -> Result<Option<(PreparedReplay, Totals)>> {
        let (mut replayed, mut latest) = (Vec::new(), None::<(Recipe, Option<String>, Result<Vec<Reading>>)>);
        for load in loads {
            let Some(notes) = &load.replay else { continue };
            let notes: ReplayNotes = serde_json::from_str(notes).map_err(Error::internal)?;
            // A pipe's loads all have one recipe.
            latest.take_if(|(recipe, author, _)| (&*recipe, &*author) != (&notes.recipe, &notes.author));
            let (.., readings) = latest.get_or_insert_with(|| {
                (notes.recipe.clone(), notes.author.clone(), Reading::all(self.context, &self.table, &notes))
            });
            let store = self.context.store();
            let partitions = store.read(|reader| reader.reject_partitions(&load.partitions))?;
            let readings = match readings {
                Ok(readings) => readings,
                // One load's transform may have lost a sequence, which is no reason to hold up the others.
                Err(error) if is_fault_of_file(error) => {
                    self.totals
                        .leave(partitions.iter().map(|partition| partition.rows).sum(), error.message());
                    continue;
                }
                Err(error) => return Err(error.clone()),
            };
            let mut progress = Progress::default();
            for partition in &partitions {
                let data = rejects::data_of(store, partition)?;
                for stored in rejects::read(store.files(), (&data, partition.checksum), None)? {
                    if self.retry(readings, &notes, &stored?, &mut progress)?.is_break() {
                        return Ok(None);
                    }
                }
            }
            if progress.rows > 0 || progress.has_new_causes {
                self.totals.rows_loaded += progress.rows;
                replayed.push(Replayed { before: load, rows: progress.rows, left: progress.left.finish()? });
            }
        }
        let Destination { id: table, evolution, .. } = self.table;
        Ok(Some((
            PreparedReplay { table, evolution, rows: self.writer.finish()?, loads: replayed },
            self.totals,
        )))
    }

    /// Breaks if the table must evolve first.
    fn retry(
        &mut self,
        readings: &mut [Reading],
        notes: &ReplayNotes,
        stored: &StoredRejects,
        progress: &mut Progress,
    ) -> Result<ControlFlow<()>> {
        if self.context.cancel().is_cancelled() {
            return Err(Error::cancelled());
        }
        let header = notes.header.as_deref().map(Arc::<[String]>::from);
        let decodable = stored.column(Stored::Decodable).as_boolean();
        // `None` once a record has loaded.
        let mut fates: Vec<_> = (0..stored.rows).map(|_| Some(Fate::Unchanged)).collect();
        let mut pending: Vec<_> = (0..stored.rows).filter(|&row| decodable.value(row)).collect();
        for (nth, Reading { plan, decoder }) in readings.iter_mut().enumerate() {
            let mut rows = std::mem::take(&mut pending);
            let mut can_evolve_for = |rows: &[usize]| {
                let raws: Vec<_> = rows.iter().map(|&row| stored.raw(row)).collect();
                let decoded = decoder.decode_saved(header.as_ref(), &raws);
                decoded.and_then(|decoded| plan.check_drift(&plan.drift_of_text(&decoded, &raws)?)).is_ok()
            };
            // Any other record would lose its new fields.
            if plan.evolves() && !can_evolve_for(&rows) {
                rows.retain(|&row| can_evolve_for(&[row]));
            }
            if rows.is_empty() {
                break;
            }
            let raws: Vec<_> = rows.iter().map(|&row| stored.raw(row)).collect();
            let numbers: Vec<_> =
                rows.iter().map(|&row| stored.number(Stored::RowNumber, row).unwrap_or(0)).collect();
            let indices = UInt32Array::from_iter_values(rows.iter().map(|&row| row as u32));
            let metadata = arrow::compute::take(stored.column(Stored::RecordMetadata), &indices, None)?;
            let decoded = match decoder.decode_saved(header.as_ref(), &raws) {
                // A new column can make the header ambiguous.
                Err(error) if is_fault_of_file(&error) => break,
                decoded => decoded?,
            };
            if self.change.absorb(plan, plan.drift_of_text(&decoded, &raws)?) {
                return Ok(ControlFlow::Break(()));
            }
            let from =
                Provenance::Records { facts: &notes.facts, numbers: &numbers, metadata: Some(&metadata) };
            let converted = plan.convert(&decoded, from)?;
            self.writer.write(&converted.rows)?;
            progress.rows += converted.rows.num_rows() as u64;

            let mut earlier: Vec<_> = rows.iter().map(|&row| fates[row].take()).collect();
            for bad in converted.bad() {
                let bad = bad?;
                let (record, row) = (bad.record as usize, rows[bad.record as usize]);
                let miscounted = is_miscount(bad.error.code());
                pending.extend(miscounted.then_some(row));
                fates[row] = match earlier[record].take() {
                    Some(fate) if miscounted && nth > 0 => Some(fate),
                    _ => Some(Fate::of(stored, row, bad)),
                };
            }
        }

        let (plan, metadata) = (&readings[0].plan, VariantColumn::new(stored.column(Stored::RecordMetadata)));
        for (row, fate) in fates.into_iter().enumerate() {
            match fate {
                None => {}
                Some(Fate::Rejected(error, place)) => {
                    self.totals.leave(1, error.message());
                    progress.has_new_causes = true;
                    let (raw, metadata) = (Some(stored.raw(row)), metadata.get(row));
                    progress.left.push(
                        plan,
                        Reject { error: &error, place: Some(place), raw, metadata, decodable: true },
                    )?;
                }
                Some(Fate::Unchanged) => {
                    self.totals.leave(1, stored.text(Stored::Error, row));
                    progress.left.copy(plan, stored, row)?;
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}

enum Fate {
    /// Still rejected, for the cause that is stored.
    Unchanged,
    Rejected(Error, Place),
}

impl Fate {
    fn of(stored: &StoredRejects, row: usize, bad: BadRecord) -> Self {
        let number = |column| stored.number(column, row);
        // The wording of a wrong count depends on the record's place in its file, which is now another.
        let was_miscount =
            MISCOUNTS.iter().any(|code| u64::try_from(code.number()).ok() == number(Stored::Code));
        if bad.error.message() == stored.text(Stored::Error, row)
            || (was_miscount && is_miscount(bad.error.code()))
        {
            return Self::Unchanged;
        }
        let text =
            number(Stored::RowStartLine).zip(number(Stored::ByteOffset)).map(|(start_line, byte_offset)| {
                TextPlace {
                    start_line,
                    line: start_line + bad.line - bad.start_line,
                    character: bad.character,
                    byte_offset,
                }
            });
        Self::Rejected(
            bad.error,
            Place { row: number(Stored::RowNumber).unwrap_or(0), column: bad.column, text },
        )
    }
}

const MISCOUNTS: [ErrorCode; 3] =
    [ErrorCode::ColumnCount, ErrorCode::UnexpectedDelimiter, ErrorCode::EndOfRecord];

fn is_miscount(code: ErrorCode) -> bool {
    MISCOUNTS.contains(&code)
}
