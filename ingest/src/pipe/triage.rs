//! Decides which queued files are new and whole, and so load now.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use moulin_storage::pipe_queue::{Cause, Entry};
use moulin_types::{Error, Result};

use super::activity::Activity;
use super::mailbox::FileMail;
use super::source::Source;
use crate::cloud::Cloud;
use crate::stage::{FileVersion, Writer};
use crate::workers::backoff;

/// A bucket is asked about this many files at once.
const REQUESTS_MAX: usize = 32;
const LOCAL_FILES_PER_THREAD: usize = 100;
/// A close usually ends the wait sooner, through its event.
const RECHECK_DELAY_MAX: Duration = Duration::from_secs(2);

/// What a commit does with an entry.
pub(super) enum Fate {
    /// There is nothing to load, or it has been loaded; the version, if any, is now seen.
    Done(Option<FileVersion>),
    Wait {
        delay: Duration,
        observed: Option<String>,
    },
    Retry(Error),
    /// There was no room for it in this batch.
    NextBatch,
}

pub(super) enum Triage {
    Load(Option<FileVersion>),
    Settled(Fate),
}

/// A verdict for each entry.
pub(super) fn triage(activity: &Activity, source: &Source, entries: &[Entry]) -> Vec<Triage> {
    let found = look_at_all(activity, source, entries);
    let noticed = entries.iter().zip(&found).filter_map(|(entry, found)| match found {
        Ok(Found::File(version, _)) if entry.notice.cause == Cause::Noticed => {
            Some((entry.notice.key.as_str(), version))
        }
        _ => None,
    });
    let noticed = Vec::from_iter(noticed);
    let are_new = activity.engine.store().read(|reader| source.are_new(reader, activity.pipe.key, &noticed));
    let mut are_new = are_new.map(Vec::into_iter);
    let mut judge = |entry: &Entry, found: Result<Found>| {
        let (version, writer) = match found? {
            Found::File(version, writer) => (version, writer),
            Found::Decided(verdict) => return Ok(verdict),
        };
        if entry.notice.cause == Cause::Noticed
            && are_new.as_mut().map_err(|error| error.clone())?.next() == Some(false)
        {
            return Ok(Triage::Settled(Fate::Done(None)));
        }
        Ok(
            match writer
                .map_or(Readiness::Whole, |writer| readiness(entry, writer, &version, &activity.files))
            {
                Readiness::Whole => Triage::Load(Some(version)),
                Readiness::Wait { delay, observed } => Triage::Settled(Fate::Wait { delay, observed }),
            },
        )
    };
    let verdicts = entries.iter().zip(found).map(|(entry, found)| judge(entry, found));
    verdicts.map(|verdict| verdict.unwrap_or_else(|error| Triage::Settled(Fate::Retry(error)))).collect()
}

/// What the stage shows of an entry.
enum Found {
    /// With word of its writer, unless its store only ever shows whole files.
    File(FileVersion, Option<Writer>),
    Decided(Triage),
}

fn look_at_all(activity: &Activity, source: &Source, entries: &[Entry]) -> Vec<Result<Found>> {
    let is_remote = source.location.stage.is_remote();
    let threads = match is_remote {
        true => entries.len().min(REQUESTS_MAX),
        false => (entries.len() / LOCAL_FILES_PER_THREAD).min(activity.engine.settings().threads),
    };
    let (next, failed, answered) = (AtomicUsize::new(0), AtomicUsize::new(0), AtomicUsize::new(0));
    let work = || {
        let mut verdicts = Vec::new();
        // A bucket that fails every request is not asked about the rest.
        while (!is_remote || answered.load(Relaxed) > 0 || failed.load(Relaxed) < REQUESTS_MAX)
            && !activity.stop().is_cancelled()
            && let index = next.fetch_add(1, Relaxed)
            && let Some(entry) = entries.get(index)
        {
            let verdict = examine(source, entry);
            if verdict.is_err() { &failed } else { &answered }.fetch_add(1, Relaxed);
            verdicts.push((index, verdict));
        }
        verdicts
    };
    let mut verdicts: Vec<_> =
        entries.iter().map(|_| Ok(Found::Decided(Triage::Settled(Fate::NextBatch)))).collect();
    thread::scope(|scope| {
        // Without more threads it is only slower.
        let spawn = |_| thread::Builder::new().name("pipe-triage".into()).spawn_scoped(scope, work).ok();
        let helpers: Vec<_> = (1..threads).map_while(spawn).collect();
        let own = work();
        for (index, verdict) in
            helpers.into_iter().flat_map(|helper| helper.join().unwrap_or_default()).chain(own)
        {
            verdicts[index] = verdict;
        }
    });
    verdicts
}

fn examine(source: &Source, entry: &Entry) -> Result<Found> {
    let (key, cause) = (&entry.notice.key, entry.notice.cause);
    let pass_over = Ok(Found::Decided(Triage::Settled(Fate::Done(None))));
    // The pipe may have been replaced since the file was queued.
    if cause != Cause::Named && !source.selection.takes(key) {
        return pass_over;
    }
    match look_at(source, key) {
        Ok(Some((version, writer))) => Ok(Found::File(version, writer)),
        Ok(None) if cause != Cause::Named => pass_over,
        Err(error) if error.is_transient() => Err(error),
        // The load records why.
        Ok(None) | Err(_) => Ok(Found::Decided(Triage::Load(None))),
    }
}

fn look_at(source: &Source, key: &str) -> Result<Option<(FileVersion, Option<Writer>)>> {
    let stage = &source.location.stage;
    if stage.is_internal() || stage.is_remote() {
        // Azure's data lakes and append blobs show a file while it is being written.
        let writer = stage.bucket().filter(|bucket| bucket.cloud == Cloud::Azure).map(|_| Writer::Unknown);
        return Ok(source.files().stat(key)?.map(|version| (version, writer)));
    }
    let Some(file) = source.files().open(key)? else { return Ok(None) };
    let version = file.version().map_err(|error| Error::io(format_args!("examine '{key}'"), error))?;
    Ok(Some((version, Some(file.writer()))))
}

#[derive(Debug, PartialEq, Eq)]
enum Readiness {
    Whole,
    /// Look again after `delay`. A file whose stamp is then still `observed` has been quiet.
    Wait {
        delay: Duration,
        observed: Option<String>,
    },
}

/// `version` must be taken before `writer`: a file that still has it was whole when no writer was found.
fn readiness(entry: &Entry, writer: Writer, version: &FileVersion, mail: &FileMail) -> Readiness {
    let notice = &entry.notice;
    let announced = notice.cause == Cause::Named;
    let still_open = Readiness::Wait { delay: backoff(entry.attempts, RECHECK_DELAY_MAX), observed: None };
    match writer {
        Writer::Present => return still_open,
        Writer::Unknown if mail.is_being_written(&notice.key) => return still_open,
        _ if announced => return Readiness::Whole,
        // Many writers create a file, close it, and only then fill it.
        _ if version.size == 0 => {}
        Writer::Absent => return Readiness::Whole,
        Writer::Unknown if notice.finished => return Readiness::Whole,
        Writer::Unknown => {}
    }
    let stamp = Some(version.stamp());
    if entry.observed == stamp {
        Readiness::Whole
    } else {
        Readiness::Wait { delay: mail.quiet_period(), observed: stamp }
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use moulin_storage::pipe_queue::{Lane, Notice};

    use super::*;

    const QUIET: Duration = Duration::from_secs(7);

    fn version(size: u64) -> FileVersion {
        FileVersion::of_object(size, Timestamp::UNIX_EPOCH, "etag")
    }

    fn entry(cause: Cause, finished: bool) -> Entry {
        Notice { key: "a".into(), cause, lane: Lane::Live, finished, received_at: Timestamp::UNIX_EPOCH }
            .into()
    }

    #[test]
    fn a_writer_outranks_every_notice() {
        let mail = FileMail::new(QUIET);
        let mut entry = entry(Cause::Named, true);
        entry.observed = Some(version(3).stamp());
        assert_ne!(readiness(&entry, Writer::Present, &version(3), &mail), Readiness::Whole);
        assert_eq!(readiness(&entry, Writer::Unknown, &version(3), &mail), Readiness::Whole);
        mail.touched("a".into(), true);
        assert_ne!(readiness(&entry, Writer::Unknown, &version(3), &mail), Readiness::Whole);
        assert_eq!(readiness(&entry, Writer::Absent, &version(3), &mail), Readiness::Whole);
    }

    #[test]
    fn without_word_of_its_writer_a_file_must_stay_still() {
        let mail = FileMail::new(QUIET);
        let quiet_wait = |size| Readiness::Wait { delay: QUIET, observed: Some(version(size).stamp()) };
        let mut listed = entry(Cause::Noticed, false);
        assert_eq!(readiness(&listed, Writer::Unknown, &version(3), &mail), quiet_wait(3));
        listed.observed = Some(version(3).stamp());
        assert_eq!(readiness(&listed, Writer::Unknown, &version(4), &mail), quiet_wait(4));
        assert_eq!(readiness(&listed, Writer::Unknown, &version(3), &mail), Readiness::Whole);

        let closed = entry(Cause::Noticed, true);
        assert_eq!(readiness(&closed, Writer::Unknown, &version(3), &mail), Readiness::Whole);
        assert_eq!(readiness(&closed, Writer::Absent, &version(0), &mail), quiet_wait(0));
    }
}
