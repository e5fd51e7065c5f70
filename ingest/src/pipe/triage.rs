//! Decides whether a queued file is whole and should load now.

use std::time::Duration;

use moulin_storage::pipe_queue::{Cause, Entry};

use super::backoff;
use super::mailbox::FileMail;
use crate::stage::{FileVersion, OpenFile, Writer};

/// A close usually ends the wait sooner, through its event.
const RECHECK_DELAY_MAX: Duration = Duration::from_secs(2);

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Readiness {
    Whole,
    /// Look again after `delay`. A file whose stamp is then still `observed` has been quiet.
    Wait {
        delay: Duration,
        observed: Option<String>,
    },
}

/// `version` must be taken before the call: a file that still has it was whole when no writer was found.
pub(super) fn readiness(
    entry: &Entry,
    file: &dyn OpenFile,
    version: &FileVersion,
    mail: &FileMail,
) -> Readiness {
    let notice = &entry.notice;
    let announced = notice.cause == Cause::Named;
    let still_open = Readiness::Wait { delay: backoff(entry.attempts, RECHECK_DELAY_MAX), observed: None };
    match file.writer() {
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
    use std::io;

    use jiff::Timestamp;
    use moulin_storage::pipe_queue::Notice;

    use super::*;

    const QUIET: Duration = Duration::from_secs(7);

    impl OpenFile for Writer {
        fn read_at(&self, _: &mut [u8], _: u64) -> io::Result<usize> {
            Ok(0)
        }

        fn version(&self) -> io::Result<FileVersion> {
            Ok(version(0))
        }

        fn writer(&self) -> Writer {
            *self
        }
    }

    fn version(size: u64) -> FileVersion {
        FileVersion {
            size,
            modified: Timestamp::UNIX_EPOCH,
            changed: Timestamp::UNIX_EPOCH,
            identity: None,
            etag: None,
        }
    }

    fn entry(cause: Cause, finished: bool) -> Entry {
        Notice { key: "a".into(), cause, finished, received_at: Timestamp::UNIX_EPOCH }.into()
    }

    #[test]
    fn a_writer_outranks_every_notice() {
        let mail = FileMail::new(QUIET);
        let mut entry = entry(Cause::Named, true);
        entry.observed = Some(version(3).stamp());
        assert_ne!(readiness(&entry, &Writer::Present, &version(3), &mail), Readiness::Whole);
        assert_eq!(readiness(&entry, &Writer::Unknown, &version(3), &mail), Readiness::Whole);
        mail.touched("a".into(), true);
        assert_ne!(readiness(&entry, &Writer::Unknown, &version(3), &mail), Readiness::Whole);
        assert_eq!(readiness(&entry, &Writer::Absent, &version(3), &mail), Readiness::Whole);
    }

    #[test]
    fn without_word_of_its_writer_a_file_must_stay_still() {
        let mail = FileMail::new(QUIET);
        let quiet_wait = |size| Readiness::Wait { delay: QUIET, observed: Some(version(size).stamp()) };
        let mut listed = entry(Cause::Noticed, false);
        assert_eq!(readiness(&listed, &Writer::Unknown, &version(3), &mail), quiet_wait(3));
        listed.observed = Some(version(3).stamp());
        assert_eq!(readiness(&listed, &Writer::Unknown, &version(4), &mail), quiet_wait(4));
        assert_eq!(readiness(&listed, &Writer::Unknown, &version(3), &mail), Readiness::Whole);

        let closed = entry(Cause::Noticed, true);
        assert_eq!(readiness(&closed, &Writer::Unknown, &version(3), &mail), Readiness::Whole);
        assert_eq!(readiness(&closed, &Writer::Absent, &version(0), &mail), quiet_wait(0));
    }
}
