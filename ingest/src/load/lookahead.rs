//! Opens a bucket's files before their turn, so that workers do not wait out a round trip for each.
//!
//! A file's heads are read before its request is sent, just as when it is opened in its turn.

use std::collections::BTreeMap;

use jiff::Timestamp;
use moulin_types::Result;
use parking_lot::Mutex;

use super::LoadFile;
use super::claim::Claim;
use super::run::Run;
use crate::stage::{FileVersion, OpenFile, Opening};

const FILES_MAX: usize = 32;
/// Of the files' whole sizes, so that little waits in memory behind a large file.
const BYTES_MAX: u64 = 64 << 20;
const UNKNOWN_FILE_BYTES: u64 = 4 << 20;

#[derive(Default)]
pub(super) struct Lookahead(Mutex<State>);

#[derive(Default)]
struct State {
    next: usize,
    /// By the file's place in the load, with its size.
    begun: BTreeMap<usize, (Claim, Opening, u64)>,
}

pub(super) struct Opened {
    pub claim: Claim,
    pub file: Box<dyn OpenFile>,
}

impl Lookahead {
    /// Begins to open the files that follow `current`.
    pub fn advance(&self, run: &Run, files: &[LoadFile], current: usize) -> Result<()> {
        let stage = &run.plan.location().stage;
        if !stage.is_remote() {
            return Ok(());
        }
        let mut state = self.0.lock();
        state.next = state.next.max(current + 1);
        while state.next < files.len().min(current + 1 + FILES_MAX)
            && state.begun.values().map(|(.., bytes)| bytes).sum::<u64>() < BYTES_MAX
        {
            let (index, LoadFile { key, version, .. }) = (state.next, &files[state.next]);
            state.next += 1;
            // An object's keys in the ledger do not depend on its version.
            let unknown = FileVersion::of_object(UNKNOWN_FILE_BYTES, Timestamp::UNIX_EPOCH, "");
            let claim = run.read_claim(&run.keys_of(key, &unknown)?)?;
            let may_be_loaded = match version {
                Some(version) => claim.by_version(version, run.plan.recipe).is_some(),
                None => claim.loaded_here().is_some(),
            };
            if (run.plan.options.force || !may_be_loaded)
                && let Some(opening) = stage.begin_open(key)
            {
                state.begun.insert(index, (claim, opening, version.as_ref().unwrap_or(&unknown).size));
            }
        }
        Ok(())
    }

    /// Waits for the file, if it was begun. `None` also if it is missing.
    pub fn take(&self, index: usize) -> Result<Option<Opened>> {
        let Some((claim, opening, _)) = self.0.lock().begun.remove(&index) else { return Ok(None) };
        Ok(opening()?.map(|file| Opened { claim, file }))
    }
}
