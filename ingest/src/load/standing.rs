//! Where a file stands with the ledger, and entering one there without loading it.

use std::collections::HashSet;

use moulin_storage::ledger::{FileKey, FileState, LoadStatus, Scope};
use moulin_storage::{ObjectId, Transaction};
use moulin_types::{Error, Result};
use tokio_util::sync::CancellationToken;

use super::attempt::{Attempt, Examined, Tried};
use super::claim::{Claim, mark_of};
use super::run::Run;
use super::{LoadPlan, Loader};
use crate::stage::{FileVersion, StagedFile};

#[derive(Debug, PartialEq, Eq)]
pub enum Standing {
    /// MARK LOADED vouches for it.
    Marked,
    /// UNDO LOAD has removed its rows, and a pipe passes it over.
    Undone,
    /// A load would pass it over, because of an earlier one that ended so.
    Settled { status: LoadStatus, first_error: Option<String> },
    /// A load would read it. It may have failed under another table, format or options.
    Due { failed_before: Option<String> },
}

/// Files to enter in the ledger as loaded by somebody else.
pub struct Marks {
    table: ObjectId,
    scopes: Vec<Scope>,
    files: Vec<(StagedFile, Vec<FileKey>)>,
}

impl Loader {
    /// `is_seen` says that the plan's pipe has dealt with this very version, which saves reading it. Blocks.
    pub fn standing(
        &self,
        plan: &LoadPlan,
        key: &str,
        version: &FileVersion,
        is_seen: bool,
    ) -> Result<Standing> {
        let cancel = CancellationToken::new();
        let run = Run::new(self, plan, &plan.table, &cancel);
        let claim = run.read_claim(run.keys_of(key, version)?)?;
        let own = claim.pipe_state().cloned();
        let state = match own.clone().filter(|state| is_seen && state.failed.is_none()) {
            _ if claim.is_blank() => None,
            Some(state) => Some(state),
            None => match Attempt::new(&run, 0, key, &mut version.clone()).examine()? {
                Examined::Settled(Tried::Unchanged(update)) => {
                    // Without an update, the heads already have the state. COPY has only the table's.
                    let stored = own.as_ref().or(claim.states().next().map(|(.., state)| state));
                    update.map(|update| update.state).or(stored.cloned())
                }
                _ => None,
            },
        };
        let flawed_load = |state: &FileState| {
            let record = state.flawed_load.map(|mark| self.store.read(|reader| reader.load_record(mark)));
            record.transpose().map(Option::flatten)
        };
        let Some(state) = state else {
            let failed = own.filter(|state| is_seen && state.failed.is_some());
            let record = failed.as_ref().map(flawed_load).transpose()?.flatten();
            return Ok(Standing::Due {
                failed_before: record.and_then(|record| Some(record.first_error?.message)),
            });
        };
        let (status, record) = match (&state.failed, flawed_load(&state)?) {
            (Some(_), record) => (LoadStatus::LoadFailed, record),
            (None, _) if state.marked.is_some() => return Ok(Standing::Marked),
            (None, _) if claim.is_undone() => return Ok(Standing::Undone),
            (None, Some(record)) if record.status == LoadStatus::PartiallyLoaded => {
                let replayed: u64 = record.replayed_row_ids.iter().map(|ids| ids.end - ids.start).sum();
                if replayed < record.errors_seen {
                    (record.status, Some(record))
                } else {
                    (LoadStatus::Loaded, None)
                }
            }
            (None, _) => (LoadStatus::Loaded, None),
        };
        Ok(Standing::Settled {
            status,
            first_error: record.and_then(|record| Some(record.first_error?.message)),
        })
    }

    /// Whether a load would pass this version of the file over. Blocks.
    pub fn is_known(&self, plan: &LoadPlan, key: &str, version: &FileVersion) -> Result<bool> {
        Ok(!matches!(self.standing(plan, key, version, false)?, Standing::Due { .. }))
    }

    /// An empty file is left out: nobody has loaded any of the rows that it may get. Blocks.
    pub fn marks(&self, plan: &LoadPlan, files: Vec<StagedFile>) -> Result<Marks> {
        let cancel = CancellationToken::new();
        let run = Run::new(self, plan, &plan.table, &cancel);
        let files = files
            .into_iter()
            .filter(|file| file.version.size > 0)
            .map(|file| run.keys_of(&file.key, &file.version).map(|keys| (file, keys)));
        Ok(Marks { table: plan.table_id(), scopes: plan.scopes(), files: files.collect::<Result<_>>()? })
    }
}

impl Marks {
    /// Gives the keys of the files that it marked. What Moulin has loaded itself stays as the ledger has it.
    pub fn apply(self, tx: &Transaction) -> Result<Vec<String>> {
        tx.object(self.table)?.ok_or_else(|| Error::not_found("Table", self.table))?;
        let (files, keys): (Vec<_>, Vec<_>) = self.files.into_iter().unzip();
        let claims = Claim::read(tx, &Default::default(), &self.scopes, &keys)?;
        let state =
            |file: &StagedFile| FileState { marked: Some(mark_of(&file.version)), ..FileState::default() };
        let states = Vec::from_iter(files.iter().map(state));
        let (mut marked, mut moves) = (Vec::new(), Vec::new());
        // Links can give one file several names.
        let mut taken = HashSet::new();
        for ((file, claim), state) in files.into_iter().zip(&claims).zip(&states) {
            if !claim.has_loaded_any() && !claim.is_set_to(state, true) && taken.insert(claim.keys().next()) {
                moves.push(claim.move_to(tx, state, true)?);
                marked.push(file.key);
            }
        }
        tx.set_heads(&moves).map(|()| marked)
    }
}
