//! The one load path, for COPY and pipes: ledger check, read, hash, split, decode, transform, encode.
//!
//! [`Loader::load`] writes partitions and commits nothing. [`PreparedLoad::apply`] then adds the rows, the rejects,
//! the ledger's heads and the history to the caller's transaction, or nothing at all if another load got there
//! first. Offering a file twice is therefore always safe.

mod attempt;
mod claim;
pub(crate) mod content;
mod crew;
mod deferred;
mod evolution;
mod lookahead;
pub(crate) mod metadata;
mod options;
mod plan;
pub(crate) mod position;
mod prepared;
mod projection;
mod purge;
mod recipe;
mod records;
pub(crate) mod rejects;
mod replacement;
mod replay;
mod run;
mod scan;
mod standing;
mod table;
#[cfg(test)]
mod tests;
mod undo;
mod validation;
mod variation;

use std::sync::Arc;

use jiff::Timestamp;
use moulin_config::Settings;
use moulin_storage::Store;
use moulin_storage::ledger::{Content, LoadRecord, PipeRef};
use moulin_types::{Error, ErrorCode, Result};
use tokio_util::sync::CancellationToken;

pub use options::{CopyOptions, OnFileChange, Validation};
pub use plan::LoadPlan;
pub use prepared::PreparedLoad;
pub(crate) use purge::purge;
pub use records::{Records, Values};
pub(crate) use replay::replay;
pub use standing::Standing;
pub use table::TablePlan;
pub(crate) use undo::undo_load;

use crate::stage::{FileVersion, Stage};
use crew::Crew;
use run::Run;

#[derive(Clone, Debug)]
pub enum Origin {
    Copy,
    Pipe(PipeRef),
}

/// A file offered for loading.
#[derive(Clone, Debug)]
pub struct LoadFile {
    /// The file's key in its stage.
    pub key: String,
    /// From a listing just made, if there is one; it saves asking again.
    pub version: Option<FileVersion>,
    /// Someone asked for this file by name, so its absence is a failed load.
    pub named: bool,
    pub received_at: Option<Timestamp>,
}

#[derive(Debug)]
pub enum Applied {
    /// One report for each file offered, in the same order.
    Done(Vec<FileReport>),
    /// A rival load, a TRUNCATE or an ALTER TABLE came first, and nothing was written. Compile and load again.
    Stale,
}

#[derive(Clone, Debug)]
pub struct FileReport {
    pub key: String,
    /// The version that was looked at, unless the file could not be reached.
    pub version: Option<FileVersion>,
    pub outcome: FileOutcome,
    /// What was read, if the file was so fresh that its version does not prove it unchanged.
    unsettled: Option<Content>,
}

#[derive(Clone, Debug)]
pub enum FileOutcome {
    /// Loaded, partly loaded or failed, as the history now says.
    Recorded(Box<LoadRecord>),
    /// This content has been loaded before, or this pipe has already failed on it.
    Unchanged,
    /// The file has gone, and nobody asked for it by name.
    Missing,
    /// A transient fault kept a pipe from reading it. Nothing is recorded; offer it again later.
    Deferred(Error),
}

/// Runs every load of a server, and shares the cores among them.
pub struct Loader {
    store: Arc<Store>,
    crew: Arc<Crew>,
    record_bytes_max: usize,
    adopts_pages: bool,
}

impl Loader {
    pub fn new(store: Arc<Store>, settings: &Settings) -> Self {
        let record_bytes_max = usize::try_from(settings.record_size_max.as_u64()).unwrap_or(usize::MAX);
        Self {
            store,
            crew: Arc::new(Crew::new(settings.threads)),
            record_bytes_max,
            adopts_pages: settings.adopt_parquet_pages,
        }
    }

    /// For a load that has these threads to itself, and takes none of the shared ones.
    pub fn on_threads(&self, threads: usize) -> Self {
        Self { store: Arc::clone(&self.store), crew: Arc::new(self.crew.apart(threads)), ..*self }
    }

    /// Reads what is new in the files and writes its partitions. Blocks.
    pub fn load(
        &self,
        plan: &LoadPlan,
        files: Vec<LoadFile>,
        cancel: &CancellationToken,
    ) -> Result<PreparedLoad> {
        plan.table.until_settled(|table| Run::new(self, plan, table, cancel).load(&files))
    }
}

fn not_found(stage: &Stage, key: &str) -> Error {
    Error::new(ErrorCode::FileNotFound, format!("Remote file '{}' was not found.", stage.display_name(key)))
}

/// Whether the same bytes would give the same error. Only such an error is recorded against a file.
fn is_fault_of_file(error: &Error) -> bool {
    !error.is_transient() && !matches!(error.code(), ErrorCode::Cancelled | ErrorCode::Internal)
}
