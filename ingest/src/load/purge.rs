//! PURGE: removing the files of a load that is on disk.
//!
//! Only the version that was loaded goes. A file that has changed since, or that somebody is still writing,
//! holds records that nobody has read.

use std::thread;
use std::time::Duration;

use jiff::Timestamp;
use moulin_storage::ledger::{Content, LoadStatus};
use moulin_types::Result;
use tokio_util::sync::CancellationToken;

use super::attempt::settles_at;
use super::content::HashingReader;
use super::{FileOutcome, FileReport};
use crate::stage::{FileVersion, Stage};

/// Each removal from a cloud store is a round trip.
const REMOTE_REMOVALS_AT_ONCE: usize = 16;
/// A file whose time lies further ahead than this cannot be waited for, and stays.
const SETTLING_MAX: Duration = Duration::from_secs(3);

/// As in Snowflake, a file that cannot be removed does not fail the statement, whose rows have committed.
pub(crate) fn purge(stage: &Stage, reports: &[FileReport]) {
    let loaded: Vec<_> = reports
        .iter()
        .filter(|report| matches!(&report.outcome, FileOutcome::Recorded(record) if record.status != LoadStatus::LoadFailed))
        .filter_map(|report| Some((report, report.version.as_ref()?)))
        .collect();
    let threads = if stage.is_remote() { REMOTE_REMOVALS_AT_ONCE } else { 1 };
    thread::scope(|scope| {
        for share in loaded.chunks(loaded.len().div_ceil(threads).max(1)) {
            scope.spawn(move || {
                for (report, version) in share {
                    if let Err(error) = remove(stage, report, version) {
                        tracing::warn!(file = stage.display_name(&report.key), %error, "PURGE left a loaded file");
                    }
                }
            });
        }
    });
}

fn remove(stage: &Stage, report: &FileReport, version: &FileVersion) -> Result<()> {
    let is_as_loaded = match report.unsettled {
        Some(content) if !stage.is_remote() => settles_as(stage, &report.key, version, content)?,
        _ => true,
    };
    if is_as_loaded {
        stage.files().remove_version(&report.key, version)?;
    }
    Ok(())
}

/// Whether the file still has this content once any further write would change its version.
fn settles_as(stage: &Stage, key: &str, version: &FileVersion, content: Content) -> Result<bool> {
    let wait = Duration::try_from(settles_at(version).duration_since(Timestamp::now())).unwrap_or_default();
    let Some(file) = stage.files().open(key)?.filter(|_| wait <= SETTLING_MAX) else { return Ok(false) };
    thread::sleep(wait);
    let mut reader = HashingReader::new(&file.into(), content.bytes, &CancellationToken::new());
    Ok(reader.content_to(content.bytes)? == content)
}
