//! What is done for files before their turn. A bucket's are opened, so that workers do not wait out a round trip for
//! each. The heads of small local ones are read together.
//!
//! A file's heads are read before its request is sent, just as when it is opened in its turn.

use std::collections::BTreeMap;
use std::ops::Range;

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
const HANDFUL_FILES_MAX: usize = 64;
const HANDFUL_BYTES_MAX: u64 = 256 << 10;

#[derive(Default)]
pub(super) struct Lookahead(Mutex<State>);

#[derive(Default)]
struct State {
    next: usize,
    /// By the file's place in the load, with its size.
    begun: BTreeMap<usize, (Claim, Opening, u64)>,
}

pub(super) struct Foreseen {
    pub claim: Claim,
    pub file: Option<Box<dyn OpenFile>>,
}

/// How many of the files, from the first, a worker takes at once.
pub(super) fn handful(run: &Run, files: &[LoadFile]) -> usize {
    if run.plan.location().stage.is_remote() {
        return 1;
    }
    let mut bytes = 0;
    let sizes = files.iter().take(HANDFUL_FILES_MAX).map_while(|file| Some(file.version.as_ref()?.size));
    let fits = |size: &u64| {
        bytes += size;
        bytes <= HANDFUL_BYTES_MAX
    };
    sizes.take_while(fits).count().max(1)
}

/// Stops at a file whose keys cannot be had. That finds out why in its turn.
fn claims_of(run: &Run, files: &[LoadFile]) -> Vec<Foreseen> {
    let keys = files.iter().map_while(|file| run.keys_of(&file.key, file.version.as_ref()?).ok());
    let claims = run.read_claims(&Vec::from_iter(keys)).unwrap_or_default();
    claims.into_iter().map(|claim| Foreseen { claim, file: None }).collect()
}

impl Lookahead {
    /// Gives the claims of the first of the `taken` files, or begins to open those that follow.
    pub fn advance(&self, run: &Run, files: &[LoadFile], taken: Range<usize>) -> Result<Vec<Foreseen>> {
        let stage = &run.plan.location().stage;
        if !stage.is_remote() {
            return Ok(claims_of(run, &files[taken]));
        }
        let mut state = self.0.lock();
        state.next = state.next.max(taken.end);
        while state.next < files.len().min(taken.end + FILES_MAX)
            && state.begun.values().map(|(.., bytes)| bytes).sum::<u64>() < BYTES_MAX
        {
            let (index, LoadFile { key, version, .. }) = (state.next, &files[state.next]);
            state.next += 1;
            // An object's keys in the ledger do not depend on its version.
            let unknown = FileVersion::of_object(UNKNOWN_FILE_BYTES, Timestamp::UNIX_EPOCH, "");
            let claim = run.read_claim(run.keys_of(key, &unknown)?)?;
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
        Ok(Vec::new())
    }

    /// Waits for the file, if it was begun. `None` also if it is missing.
    pub fn take(&self, index: usize) -> Result<Option<Foreseen>> {
        let Some((claim, opening, _)) = self.0.lock().begun.remove(&index) else { return Ok(None) };
        Ok(opening()?.map(|file| Foreseen { claim, file: Some(file) }))
    }
}
