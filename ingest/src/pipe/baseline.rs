//! The files that were there before an AUTO_INGEST pipe, and so load only on request.
//!
//! CREATE PIPE lists them. Of a very large location it lists only the first, and the pipe's own listing
//! presumes the others old by their times. Times can mislead, so an event outranks that presumption.

use jiff::{SignedDuration, Timestamp};
use moulin_engine::StatementContext;
use moulin_storage::encryption::FileFacts;
use moulin_storage::ledger::PipeKey;
use moulin_storage::{Reader, Transaction};
use moulin_types::{Error, Result};

use super::source::{Sighting, Source, SourceSpec};
use crate::stage::FileVersion;

/// The marks that stamps start with. Only listings heed a stamp that is presumed.
pub(super) const LISTED: &str = "";
pub(super) const PRESUMED: &str = "~";
const LISTED_FILES_MAX: usize = 50_000;
/// How far a file's time may lag the clock: a tick of the kernel's, or a bucket's rounding and skew.
const LOCAL_LAG: SignedDuration = SignedDuration::from_millis(20);
const REMOTE_LAG: SignedDuration = SignedDuration::from_secs(2);

#[derive(Default)]
pub(super) struct Baseline {
    stamps: Vec<String>,
    /// Set if the listing was cut short.
    cutoff: Option<Timestamp>,
}

impl Baseline {
    /// `watched` is what the pipe that this one replaces was watching. Those files are left out: they are in
    /// that pipe's baseline, or they are owed a load.
    pub(super) fn take(
        context: &StatementContext,
        source: &Source,
        spec: &SourceSpec,
        watched: Option<&SourceSpec>,
    ) -> Result<Self> {
        let mut baseline = Self::default();
        if watched == Some(spec) {
            return Ok(baseline);
        }
        let watched = watched
            .map(|watched| watched.selection().map(|selection| (&watched.root_url, selection)))
            .transpose()?;
        let was_watched = |key: &str| {
            watched.as_ref().is_some_and(|(root_url, selection)| {
                source.url(key).strip_prefix(*root_url).is_some_and(|key| selection.takes(key))
            })
        };
        let cutoff = Timestamp::now() - if spec.is_remote { REMOTE_LAG } else { LOCAL_LAG };
        let mut listed = 0;
        let scanned = source.scan(&source.location.prefix, context.cancel(), |files| {
            // The pipe's own listing could not tell which files the old pipe was watching.
            if listed >= LISTED_FILES_MAX && watched.is_none() {
                baseline.cutoff = Some(cutoff);
                return Err(Error::cancelled());
            }
            listed += files.len();
            let old =
                files.iter().filter(|file| source.selection.takes(&file.key) && !was_watched(&file.key));
            baseline.stamps.extend(old.flat_map(|file| stamps(source, LISTED, &file.key, &file.version)));
            Ok(())
        });
        if baseline.cutoff.is_none() {
            scanned?;
        }
        baseline.stamps.extend(folder_stamp(source));
        Ok(baseline)
    }

    pub(super) fn store(&self, tx: &Transaction, pipe: PipeKey) -> Result<()> {
        if self.cutoff.is_some() {
            tx.set_baseline_cutoff(pipe, self.cutoff)?;
        }
        extend(tx, pipe, &self.stamps)
    }
}

pub(super) fn extend(tx: &Transaction, pipe: PipeKey, stamps: &[String]) -> Result<()> {
    // A pipe that was dropped meanwhile must leave nothing behind.
    if !tx.remembers_pipe(pipe)? {
        return Ok(());
    }
    tx.add_to_baseline(pipe, stamps)
}

/// A local file's time of modification is whatever its writer likes, and an object has no other.
pub(super) fn predates(version: &FileVersion, cutoff: Timestamp) -> bool {
    cutoff > if version.etag.is_some() { version.modified } else { version.changed }
}

/// Leaves out the time of the last change, so that neither a rename nor `chmod` makes an old file new.
fn stamp(mark: &str, file: &str, version: &FileVersion) -> String {
    let etag = version.etag.as_deref().unwrap_or_default();
    format!("{mark}{file}:{:x}:{:x}{etag}", version.size, version.modified.as_nanosecond())
}

/// A file goes by its URL, and a local one also by its identity, which a rename keeps.
pub(super) fn stamps(source: &Source, mark: &str, key: &str, version: &FileVersion) -> Vec<String> {
    version.identity.iter().chain([&source.url(key)]).map(|file| stamp(mark, file, version)).collect()
}

/// Tells the local folder from a copy in its place.
fn folder_stamp(source: &Source) -> Option<String> {
    let folder = source.location.watch_folder().ok()?.path.metadata().ok()?;
    FileFacts::of(&folder).identity.map(|identity| format!("folder {identity}"))
}

/// One answer for each file.
///
/// A local file's URL counts only in a copy of its folder, as on another machine, where no file has kept its
/// identity. In the folder itself, a file that takes an old one's place is new, however alike they look.
pub(super) fn holds(
    reader: &Reader,
    pipe: PipeKey,
    source: &Source,
    mark: &str,
    files: &[Sighting],
) -> Result<Vec<bool>> {
    let is_copy = files.iter().any(|(_, version)| version.identity.is_some())
        && reader.in_baseline(pipe, folder_stamp(source).as_slice())? == [false];
    let (mut owners, mut wanted) = (Vec::new(), Vec::new());
    for (place, (key, version)) in files.iter().enumerate() {
        let url = (is_copy || version.identity.is_none()).then(|| source.url(key));
        for file in version.identity.iter().chain(&url) {
            owners.push(place);
            wanted.push(stamp(mark, file, version));
        }
    }
    let mut held = vec![false; files.len()];
    owners
        .into_iter()
        .zip(reader.in_baseline(pipe, &wanted)?)
        .for_each(|(place, found)| held[place] |= found);
    Ok(held)
}

/// For each file, whether a listing would pass it over for its age.
pub(super) fn are_old(
    reader: &Reader,
    pipe: PipeKey,
    source: &Source,
    files: &[Sighting],
) -> Result<Vec<bool>> {
    let listed = holds(reader, pipe, source, LISTED, files)?;
    let presumed = holds(reader, pipe, source, PRESUMED, files)?;
    let cutoff = reader.baseline_cutoff(pipe)?;
    let is_old = |(place, (_, version)): (usize, &Sighting)| {
        listed[place] || presumed[place] || cutoff.is_some_and(|cutoff| predates(version, cutoff))
    };
    Ok(files.iter().enumerate().map(is_old).collect())
}
