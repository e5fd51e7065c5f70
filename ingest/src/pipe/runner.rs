//! Loads one pipe's files, a batch at a time, on a thread of its own.
//!
//! A batch is whatever came in while the previous one was loading. Its rows, its ledger entries and its
//! removal from the queue are one commit, which first checks that the pipe still exists and is not paused.
//! A file from an event skips the queue when nothing in it is due, so it costs one commit and not two.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use moulin_storage::Transaction;
use moulin_storage::ledger::PipeKey;
use moulin_storage::pipe_queue::{Cause, Entry, Notice};
use moulin_types::{Error, Result};

use super::source::Source;
use super::spec::Pipe;
use super::triage::{Readiness, readiness};
use super::{Activity, Pipes, backoff};
use crate::load::{Applied, FileOutcome, LoadFile, LoadPlan};
use crate::stage::FileVersion;

const BATCH_FILES_MAX: u32 = 1_000;
/// A larger file is a batch of its own.
const BATCH_BYTES_MAX: u64 = 128 << 20;
const RETRY_DELAY_MAX: Duration = Duration::from_secs(5);

pub(super) struct Runner<'a> {
    pipes: &'a Pipes,
    pipe: &'a Pipe,
    activity: &'a Activity,
    /// Halves when a whole batch fails, until the file that is to blame stands alone.
    batch_files: u32,
}

/// What a commit does with an entry.
enum Fate {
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

enum Triage {
    Load(Option<FileVersion>),
    Settled(Fate),
}

/// An entry, and the URL under which the pipe remembers its file.
struct Item {
    entry: Entry,
    url: String,
}

impl<'a> Runner<'a> {
    pub(super) fn run(pipes: &'a Pipes, activity: &'a Activity) {
        let pipe = &activity.pipe;
        let mut runner = Self { pipes, pipe, activity, batch_files: BATCH_FILES_MAX };
        let mut failures = 0;
        while !activity.stop.is_cancelled() {
            let mut notices = activity.files.take();
            let turn = runner.turn(&mut notices);
            let stored = if notices.is_empty() { Ok(()) } else { pipes.store_notices(pipe, notices.clone()) };
            activity.files.put_back(if stored.is_ok() { Vec::new() } else { notices });
            match stored.and(turn) {
                Ok(next_turn) => {
                    failures = 0;
                    activity.files.wait(next_turn, true);
                }
                Err(error) => {
                    if failures == 0 && !activity.stop.is_cancelled() {
                        tracing::warn!(pipe = %pipe.name, %error, "the pipe cannot load, and will try again");
                    }
                    activity.files.wait(Some(Instant::now() + backoff(failures, RETRY_DELAY_MAX)), false);
                    failures += 1;
                }
            }
        }
    }

    /// Loads at most one batch, and says when the next is due. What is left in `notices` must be queued.
    fn turn(&mut self, notices: &mut Vec<Notice>) -> Result<Option<Instant>> {
        let (store, key, now) = (self.pipes.engine.store(), self.pipe.key, Timestamp::now());
        let (running, next_due) =
            store.read(|reader| Ok((self.pipe.is_running(reader)?, reader.next_due(key)?)))?;
        if !running {
            return Ok(None);
        }
        let entries = if notices.is_empty() {
            store.read(|reader| reader.due_entries(key, now, self.batch_files))?
        } else if self.may_skip_queue(notices, next_due)? {
            notices.iter().cloned().map(Entry::from).collect()
        } else {
            self.pipes.store_notices(self.pipe, notices.clone())?;
            notices.clear();
            store.read(|reader| reader.due_entries(key, Timestamp::now(), self.batch_files))?
        };
        if entries.is_empty() {
            if next_due.is_none() {
                self.activity.health.lock().clear_load_faults();
            }
            let delay = |due: Timestamp| Duration::try_from(due.duration_since(now)).unwrap_or_default();
            return Ok(next_due.map(|due| Instant::now() + delay(due)));
        }
        // Compiled for each batch, so that it sees today's table and format, and the current time.
        let (source, plan) = self.pipes.compile(self.pipe)?;
        let count = entries.len();
        let first = entries[0].clone();
        let loaded = catch_unwind(AssertUnwindSafe(|| self.load(&source, &plan, entries)))
            .unwrap_or_else(|_| Err(Error::internal("the load panicked")));
        match loaded {
            Ok(true) => {
                notices.clear();
                self.batch_files = (self.batch_files * 2).min(BATCH_FILES_MAX);
            }
            Ok(false) => {}
            Err(error) => {
                self.activity.health.lock().stall = Some((Timestamp::now(), error.clone()));
                self.batch_files = (count as u32 / 2).max(1);
                if count == 1 {
                    let (item, fate) = (Item::new(&source, first), Fate::Retry(error.clone()));
                    store.commit(move |tx| item.settle(tx, key, &fate)).wait()?;
                    notices.clear();
                }
                return Err(error);
            }
        }
        Ok(Some(Instant::now()))
    }

    fn may_skip_queue(&self, notices: &[Notice], next_due: Option<Timestamp>) -> Result<bool> {
        if notices.len() > self.batch_files as usize || next_due.is_some_and(|due| due <= Timestamp::now()) {
            return Ok(false);
        }
        self.pipes.engine.store().read(|reader| {
            for notice in notices {
                if reader.is_deferred(self.pipe.key, &notice.key)? {
                    return Ok(false);
                }
            }
            Ok(true)
        })
    }

    /// False if nothing was committed because something else changed first.
    fn load(&self, source: &Source, plan: &LoadPlan, entries: Vec<Entry>) -> Result<bool> {
        let mut settled = Vec::new();
        let (mut loading, mut files, mut bytes) = (Vec::new(), Vec::new(), 0);
        for entry in entries {
            let item = Item::new(source, entry);
            match self.triage(source, &item.entry).unwrap_or_else(|error| Triage::Settled(Fate::Retry(error)))
            {
                Triage::Settled(fate) => settled.push((item, fate)),
                Triage::Load(version) => {
                    let size = version.as_ref().map_or(0, |version| version.size);
                    if !files.is_empty() && bytes + size > BATCH_BYTES_MAX {
                        settled.push((item, Fate::NextBatch));
                        continue;
                    }
                    bytes += size;
                    let Notice { key, cause, received_at, .. } = item.entry.notice.clone();
                    files.push(LoadFile {
                        key,
                        version,
                        named: cause == Cause::Named,
                        received_at: Some(received_at),
                    });
                    loading.push(item);
                }
            }
        }
        let prepared = (!files.is_empty())
            .then(|| self.pipes.loader.load(plan, files, &self.activity.stop))
            .transpose()?;
        let pipe = self.pipe.clone();
        let commit = self.pipes.engine.store().commit(move |tx| {
            if !pipe.is_running(tx)? {
                return Ok(None);
            }
            let reports = match prepared.map(|prepared| prepared.apply(tx)).transpose()? {
                Some(Applied::Stale) => return Ok(None),
                Some(Applied::Done(reports)) => reports,
                None => Vec::new(),
            };
            let fates = reports.into_iter().map(|report| match report.outcome {
                FileOutcome::Deferred(error) => Fate::Retry(error),
                _ => Fate::Done(report.version),
            });
            settled.extend(loading.into_iter().zip(fates));
            settled.iter().try_for_each(|(item, fate)| item.settle(tx, pipe.key, fate))?;
            Ok(Some(settled))
        });
        let Some(settled) = commit.wait()? else { return Ok(false) };
        self.report(settled);
        Ok(true)
    }

    fn triage(&self, source: &Source, entry: &Entry) -> Result<Triage> {
        let Notice { key, cause, .. } = &entry.notice;
        let pass_over = Ok(Triage::Settled(Fate::Done(None)));
        // The pipe may have been replaced since the file was queued.
        if *cause != Cause::Named && !source.selection.takes(key) {
            return pass_over;
        }
        let file = match source.files().open(key) {
            Ok(Some(file)) => file,
            Ok(None) if *cause != Cause::Named => return pass_over,
            Err(error) if error.is_transient() => return Err(error),
            // The load records why.
            Ok(None) | Err(_) => return Ok(Triage::Load(None)),
        };
        let version = file.version().map_err(|error| Error::io(format_args!("examine '{key}'"), error))?;
        let store = self.pipes.engine.store();
        if *cause == Cause::Noticed
            && !store.read(|reader| source.is_new(reader, self.pipe.key, key, &version))?
        {
            return pass_over;
        }
        if source.location.stage.is_internal() {
            return Ok(Triage::Load(Some(version)));
        }
        Ok(match readiness(entry, &*file, &version, &self.activity.files) {
            Readiness::Whole => Triage::Load(Some(version)),
            Readiness::Wait { delay, observed } => Triage::Settled(Fate::Wait { delay, observed }),
        })
    }

    fn report(&self, settled: Vec<(Item, Fate)>) {
        let mut health = self.activity.health.lock();
        health.stall = None;
        for (Item { entry, .. }, fate) in settled {
            match fate {
                Fate::Retry(error) => {
                    if entry.attempts == 0 {
                        tracing::warn!(pipe = %self.pipe.name, file = entry.notice.key, %error, "will try again");
                    }
                    health.file_fault = Some((Timestamp::now(), entry.notice.key, error));
                }
                Fate::Done(_) => drop(health.file_fault.take_if(|(_, key, _)| *key == entry.notice.key)),
                Fate::Wait { .. } | Fate::NextBatch => {}
            }
        }
    }
}

impl Item {
    fn new(source: &Source, entry: Entry) -> Self {
        Self { url: source.url(&entry.notice.key), entry }
    }

    fn settle(&self, tx: &Transaction, pipe: PipeKey, fate: &Fate) -> Result<()> {
        let after = |delay: Duration| tx.now().checked_add(delay).unwrap_or(Timestamp::MAX);
        match fate {
            Fate::Done(version) => {
                if let Some(version) = version {
                    tx.mark_seen(pipe, &self.url, &version.stamp())?;
                }
                tx.dequeue(pipe, &self.entry)
            }
            Fate::Wait { delay, observed } => tx.defer(pipe, &self.entry, after(*delay), observed.as_deref()),
            Fate::Retry(_) => {
                tx.defer(pipe, &self.entry, after(backoff(self.entry.attempts, RETRY_DELAY_MAX)), None)
            }
            Fate::NextBatch => tx.keep(pipe, &self.entry),
        }
    }
}
