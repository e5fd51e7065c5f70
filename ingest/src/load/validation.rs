//! VALIDATION_MODE: reading files as a load would, and committing nothing.

use arrow::array::RecordBatch;
use moulin_storage::ledger::LoadRecord;
use moulin_storage::partition::NewPartition;
use moulin_types::{Error, ErrorCode, Result, ResultColumn};
use tokio_util::sync::CancellationToken;

use super::attempt::Attempt;
use super::evolution::Drift;
use super::rejects::Flaw;
use super::run::Run;
use super::{FileOutcome, LoadFile, LoadPlan, Loader, PreparedLoad, is_fault_of_file};

/// The rows are held in memory, since an error in the last of them fails the statement.
const PREVIEW_ROWS_MAX: u64 = 100_000;

impl Loader {
    /// The first rows that a load of these files would add, or the first error among their records. Blocks.
    pub(crate) fn preview(
        &self,
        plan: &LoadPlan,
        files: &[LoadFile],
        wanted: u64,
        cancel: &CancellationToken,
    ) -> Result<(Vec<ResultColumn>, Vec<RecordBatch>)> {
        if wanted > PREVIEW_ROWS_MAX {
            let message = format!(
                "VALIDATION_MODE returns at most {PREVIEW_ROWS_MAX} rows. To check whole files, use RETURN_ERRORS."
            );
            return Err(Error::new(ErrorCode::LimitExceeded, message));
        }
        plan.table.until_settled(|table| {
            let (run, mut decoder) = (Run::new(self, plan, table, cancel), table.decoder()?);
            let (mut batches, mut left, mut drift) = (Vec::new(), wanted, Drift::default());
            for (index, LoadFile { key, .. }) in files.iter().enumerate() {
                if left == 0 {
                    break;
                }
                let stage = &plan.location().stage;
                let mut version = stage.files().stat(key)?.ok_or_else(|| super::not_found(stage, key))?;
                let (rows, found) =
                    match Attempt::new(&run, index, key, &mut version).preview(&mut decoder, left) {
                        Err(error) if is_fault_of_file(&error) => {
                            (Err(Flaw { error, place: None }), Drift::default())
                        }
                        previewed => previewed?,
                    };
                table.check_drift(&found)?;
                drift.merge(found)?;
                for batch in rows.map_err(|flaw| run.abort_error(key, &flaw, ""))? {
                    left -= batch.num_rows() as u64;
                    batches.push(batch);
                }
            }
            let columns = table.table.columns().iter().map(|column| ResultColumn {
                name: column.name.clone(),
                sql_type: column.sql_type,
                nullable: column.nullable,
            });
            Ok(((columns.collect(), batches), drift))
        })
    }
}

impl PreparedLoad {
    /// Each file's would-be history entry and its rejects, in place of a commit.
    pub(crate) fn into_rejects(self) -> impl Iterator<Item = (LoadRecord, Vec<NewPartition>)> {
        self.files.into_iter().filter_map(|file| match file.report.outcome {
            FileOutcome::Recorded(record) => Some((*record, file.rejects)),
            _ => None,
        })
    }
}
