//! Loads one pipe's files, a batch at a time, on a thread of its own that it keeps while files come.
//!
//! A batch is whatever came in while the previous one was loading. Its rows, its ledger entries and its
//! removal from the queue are one commit, which first checks that the pipe still exists and is not paused.
//! A file from an event or a listing skips the queue, so it costs one commit and not two.
//! The live lane's runner starts another for the backfill lane, for as long as that has files. That one gets
//! assistants for a long backlog.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use moulin_storage::cluster::Share;
use moulin_storage::ledger::{LoadStatus, PipeKey};
use moulin_storage::pipe_queue::{Cause, Entry, Lane, Notice};
use moulin_storage::{Reader, Transaction};
use moulin_types::{Error, ObjectName, Result};

use super::activity::{Activity, Fault, Part};
use super::source::Source;
use super::spec::Pipe;
use super::triage::{Fate, Triage, triage};
use super::{FailedFile, Pipes};
use crate::load::{Applied, FileOutcome, FileReport, LoadFile, LoadPlan};
use crate::workers::backoff;

const BATCH_FILES_MAX: u32 = 1_000;
/// A larger file is a batch of its own.
const BATCH_BYTES_MAX: u64 = 128 << 20;
/// With them, one batch is read while another is synced and a third commits.
const ASSISTANTS_MAX: usize = 2;
const RETRY_DELAY_MAX: Duration = Duration::from_secs(5);
/// How long a runner keeps its thread after its last work.
const LINGER: Duration = Duration::from_secs(2);

pub(super) struct Runner<'a> {
    pipes: &'a Arc<Pipes>,
    pipe: &'a Pipe,
    activity: &'a Arc<Activity>,
    lane: Lane,
    /// An assistant leaves the queue, and all trouble, to the lane's own runner.
    is_assistant: bool,
    /// Halves when a whole batch fails, until the file that is to blame stands alone.
    batch_files: u32,
    /// Turns in a row that got nowhere.
    failures: u32,
}

/// How a turn ended, unless it failed.
enum Turn {
    /// The lane is empty, or the pipe is not running.
    Idle,
    Until(Instant),
    /// Something was committed, or must be tried again at once.
    Again,
    /// The pipe does not compile.
    Halted(Error),
}

/// An entry, and the URL under which the pipe remembers its file.
struct Item {
    entry: Entry,
    url: String,
}

/// This node's part of one lane of a pipe's queue.
struct Queue<'a> {
    share: &'a Share,
    pipe: PipeKey,
    lane: Lane,
}

impl Queue<'_> {
    fn next_due(&self, reader: &Reader) -> Result<Option<Timestamp>> {
        match reader.next_due(self.pipe, self.lane)? {
            Some(_) if !self.share.is_whole() => {
                Ok(reader.share_of_entries(self.share, self.pipe, self.lane, 1)?.pop().map(|(_, due)| due))
            }
            due => Ok(due),
        }
    }

    fn due(&self, reader: &Reader, limit: u32) -> Result<Vec<Entry>> {
        let now = Timestamp::now();
        if self.share.is_whole() {
            return reader.due_entries(self.pipe, self.lane, now, limit);
        }
        let entries = reader.share_of_entries(self.share, self.pipe, self.lane, limit)?.into_iter();
        Ok(entries
            .filter(|(entry, due)| *due <= now || entry.attempts == 0)
            .map(|(entry, _)| entry)
            .collect())
    }
}

impl<'a> Runner<'a> {
    fn new(pipes: &'a Arc<Pipes>, activity: &'a Arc<Activity>, lane: Lane) -> Self {
        let pipe = &activity.pipe;
        Self { pipes, pipe, activity, lane, is_assistant: false, batch_files: BATCH_FILES_MAX, failures: 0 }
    }

    pub(super) fn start(pipes: &Arc<Pipes>, activity: &Arc<Activity>, lane: Lane) {
        Self::start_after(pipes, activity, lane, async {});
    }

    fn start_after(
        pipes: &Arc<Pipes>,
        activity: &Arc<Activity>,
        lane: Lane,
        cue: impl Future<Output = ()> + Send + 'static,
    ) {
        let (shared, activity) = (Arc::clone(pipes), Arc::clone(activity));
        pipes.workers.thread_after("pipe-runner", cue, move |()| Runner::new(&shared, &activity, lane).run());
    }

    fn call_assistant(&self) {
        let one_more = |count| (count < ASSISTANTS_MAX).then_some(count + 1);
        if self.activity.assistants.fetch_update(SeqCst, SeqCst, one_more).is_err() {
            return;
        }
        let (pipes, activity) = (Arc::clone(self.pipes), Arc::clone(self.activity));
        self.pipes.workers.thread_after("pipe-runner", async {}, move |()| {
            let mut assistant =
                Runner { is_assistant: true, ..Runner::new(&pipes, &activity, Lane::Backfill) };
            let mut goes_well = true;
            while goes_well && !activity.stop().is_cancelled() {
                let mut notices = activity.backlog.take(BATCH_FILES_MAX as usize);
                goes_well = matches!(assistant.turn(&mut notices), Ok(Turn::Again)) && notices.is_empty();
                activity.backlog.put_back(notices);
            }
            assistant.bequeath();
            activity.assistants.fetch_sub(1, SeqCst);
            activity.poke();
        });
    }

    fn run(&mut self) {
        let (activity, part) = (self.activity, Part::Loading(self.lane));
        let mail = if self.lane == Lane::Live { &activity.files } else { &activity.backlog };
        let mut linger_until = Instant::now();
        while !activity.stop().is_cancelled() {
            let mut notices = mail.take(self.batch_files as usize);
            if self.lane == Lane::Backfill
                && self.failures == 0
                && mail.pending() > 2 * BATCH_FILES_MAX as usize
            {
                self.call_assistant();
            }
            let turn = self.turn(&mut notices);
            let stored = if notices.is_empty() {
                Ok(())
            } else {
                self.pipes.store_notices(self.pipe, notices.clone())
            };
            mail.put_back(if stored.is_ok() { Vec::new() } else { notices });
            let turn = stored.and(turn);
            activity.health.lock().halt =
                if let Ok(Turn::Halted(error)) = &turn { Some(error.clone()) } else { None };
            // Waiting for a retry mends nothing.
            if !matches!(turn, Ok(Turn::Until(_))) {
                activity.set_stall(part, turn.as_ref().err().cloned());
            }
            match turn {
                Ok(Turn::Idle) if self.lane == Lane::Backfill => break,
                Ok(Turn::Idle) => {
                    if !mail.wait(Some(linger_until.max(Instant::now())), true) && !mail.has_work() {
                        let waiting = Arc::clone(activity);
                        let work = async move { waiting.files.until_work().await };
                        return Self::start_after(self.pipes, activity, self.lane, work);
                    }
                    if mail.has_work() {
                        linger_until = Instant::now() + LINGER;
                    }
                }
                Ok(Turn::Until(due)) => drop(mail.wait(Some(due), true)),
                Ok(Turn::Again) => {
                    (self.failures, linger_until) = (0, Instant::now() + LINGER);
                    mail.wait(Some(Instant::now()), true);
                }
                Ok(Turn::Halted(error)) | Err(error) => {
                    if self.failures == 0 && !activity.stop().is_cancelled() {
                        tracing::warn!(pipe = %self.pipe.name, %error, "the pipe cannot load, and will try again");
                    }
                    mail.wait(Some(Instant::now() + backoff(self.failures, RETRY_DELAY_MAX)), false);
                    self.failures += 1;
                }
            }
        }
        self.bequeath();
        if self.lane == Lane::Backfill {
            // The live runner looks whether more came in meanwhile.
            activity.is_backfilling.store(false, SeqCst);
            activity.files.poke();
        }
    }

    /// Queues what an ended pipe knew only in memory, since the pipe that replaces it may never list.
    fn bequeath(&self) {
        let Activity { files, backlog, .. } = &**self.activity;
        if !self.activity.stop().is_cancelled() || self.pipes.workers.stop.is_cancelled() {
            return;
        }
        let notices = [files, backlog].into_iter().flat_map(|mail| mail.take(usize::MAX)).collect();
        if let Err(error) = self.pipes.enqueue(self.pipe, notices)
            && error.is_transient()
        {
            tracing::warn!(pipe = %self.pipe.name, %error, "files are left for the next listing or REFRESH");
        }
    }

    /// Loads at most one batch. What is left in `notices` must be queued.
    fn turn(&mut self, notices: &mut Vec<Notice>) -> Result<Turn> {
        let (store, key, lane) = (self.pipes.engine.store(), self.pipe.key, self.lane);
        let share = store.share();
        let queue = |lane| Queue { share: &share, pipe: key, lane };
        let (running, next_due, backfill_due) = store.read(|reader| {
            Ok((
                self.pipe.is_running(reader)?,
                queue(lane).next_due(reader)?,
                queue(Lane::Backfill).next_due(reader)?,
            ))
        })?;
        if !running {
            return Ok(Turn::Idle);
        }
        let is_backfilling = &self.activity.is_backfilling;
        if lane == Lane::Live
            && (backfill_due.is_some() || self.activity.backlog.has_notices())
            && !is_backfilling.swap(true, SeqCst)
        {
            Self::start(self.pipes, self.activity, Lane::Backfill);
        }
        // The node whose files these are may have had no event.
        let is_own = |notice: &Notice| share.includes_file(key, &notice.key);
        if !notices.iter().all(is_own) {
            self.pipes.store_notices(
                self.pipe,
                notices.iter().filter(|notice| !is_own(notice)).cloned().collect(),
            )?;
            notices.retain(is_own);
        }
        if !notices.is_empty() && !self.may_skip_queue(notices, next_due)? {
            self.pipes.store_notices(self.pipe, notices.clone())?;
            notices.clear();
        }
        let queued_files = if self.is_assistant { 0 } else { self.batch_files };
        let mut entries = store.read(|reader| queue(lane).due(reader, queued_files))?;
        entries.extend(notices.iter().cloned().map(Entry::from));
        let Some(first) = entries.first().cloned() else {
            if next_due.or(backfill_due).is_none() {
                self.activity.health.lock().file_fault = None;
            }
            let delay =
                |due: Timestamp| Duration::try_from(due.duration_since(Timestamp::now())).unwrap_or_default();
            return Ok(next_due.map_or(Turn::Idle, |due| Turn::Until(Instant::now() + delay(due))));
        };
        // Compiled for each batch, so that it sees today's table and format, and the current time.
        let (source, plan) = match self.pipes.compile(self.pipe) {
            Ok(compiled) => compiled,
            Err(halt) => return Ok(Turn::Halted(halt.error)),
        };
        let count = entries.len();
        let loaded = catch_unwind(AssertUnwindSafe(|| self.load(&source, &plan, entries)))
            .unwrap_or_else(|_| Err(Error::internal("the load panicked")));
        match loaded {
            Ok(Some(settled)) => {
                notices.clear();
                self.batch_files = (self.batch_files * 2).min(BATCH_FILES_MAX);
                self.report(&source, settled).map(|()| Turn::Again)
            }
            Ok(None) => Ok(Turn::Again),
            Err(error) => {
                self.batch_files = (count as u32 / 2).max(1);
                if count == 1 && !self.activity.stop().is_cancelled() {
                    let retried = [(Item::new(&source, first), Fate::Retry(error.clone()))];
                    store.commit(move |tx| settle(tx, key, &retried)).wait()?;
                    notices.clear();
                }
                Err(error)
            }
        }
    }

    fn may_skip_queue(&self, notices: &[Notice], next_due: Option<Timestamp>) -> Result<bool> {
        // A batch that is shrinking towards the file to blame must not be filled up again.
        if self.batch_files < BATCH_FILES_MAX && next_due.is_some() {
            return Ok(false);
        }
        let keys = Vec::from_iter(notices.iter().map(|notice| notice.key.as_str()));
        let entries = self.pipes.engine.store().read(|reader| reader.entries(self.pipe.key, &keys))?;
        Ok(entries.iter().all(Option::is_none))
    }

    /// `None` if nothing was committed because something else changed first.
    fn load(
        &self,
        source: &Source,
        plan: &LoadPlan,
        entries: Vec<Entry>,
    ) -> Result<Option<Vec<(Item, Fate)>>> {
        let mut settled = Vec::new();
        let (mut loading, mut files, mut bytes) = (Vec::new(), Vec::new(), 0);
        for (verdict, entry) in triage(self.activity, source, &entries).into_iter().zip(entries) {
            let item = Item::new(source, entry);
            match verdict {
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
        let _metered = self.pipes.engine.meter(self.activity.pipe.id);
        let mut prepared = (!files.is_empty())
            .then(|| self.pipes.loader.load(plan, files, self.activity.stop()))
            .transpose()?;
        let _lock = prepared.as_mut().and_then(|prepared| prepared.take_lock());
        let (activity, table) = (Arc::clone(self.activity), self.pipe.table()?);
        let commit = self.pipes.engine.store().commit(move |tx| {
            if !activity.pipe.is_running(tx)? {
                return Ok(None);
            }
            let reports = match prepared.map(|prepared| prepared.apply(tx)).transpose()? {
                Some(Applied::Stale) => return Ok(None),
                Some(Applied::Done(reports)) => reports,
                None => Vec::new(),
            };
            report_failures(&activity, tx, &table, &reports)?;
            let fates = reports.into_iter().map(|report| match report.outcome {
                FileOutcome::Deferred(error) => Fate::Retry(error),
                _ => Fate::Done(report.version),
            });
            settled.extend(loading.into_iter().zip(fates));
            settle(tx, activity.pipe.key, &settled)?;
            Ok(Some(settled))
        });
        commit.wait()
    }

    /// Fails if the batch shows that the bucket is out of reach: some files failed, and none got through.
    fn report(&self, source: &Source, settled: Vec<(Item, Fate)>) -> Result<()> {
        let mut health = self.activity.health.lock();
        let (mut last_error, mut got_through) = (None, !source.location.stage.is_remote());
        for (Item { entry, .. }, fate) in settled {
            match fate {
                Fate::Retry(error) => {
                    if entry.attempts == 0 && last_error.is_none() {
                        tracing::warn!(pipe = %self.pipe.name, file = entry.notice.key, %error, "will try again");
                    }
                    last_error = Some(error.clone());
                    health.file_fault = Some((entry.notice.key, Fault::now(error)));
                }
                Fate::Done(_) => {
                    got_through = true;
                    health.file_fault.take_if(|(key, _)| *key == entry.notice.key);
                }
                Fate::Wait { .. } | Fate::NextBatch => {}
            }
        }
        last_error.filter(|_| !got_through).map_or(Ok(()), Err)
    }
}

fn report_failures(
    activity: &Activity,
    tx: &Transaction,
    table: &ObjectName,
    reports: &[FileReport],
) -> Result<()> {
    let failed = reports.iter().filter_map(|report| match &report.outcome {
        FileOutcome::Recorded(record) if record.status == LoadStatus::LoadFailed => Some(record),
        _ => None,
    });
    let failed: Vec<_> = failed.collect();
    failed.chunk_by(|a, b| a.stage_location == b.stage_location).try_for_each(|records| {
        let files = records.iter().map(|record| FailedFile {
            file_name: record.file_name.clone(),
            first_error: record.first_error.as_ref().map(|error| error.message.clone()).unwrap_or_default(),
        });
        activity.report_failure(tx, table, &records[0].stage_location, files.collect())
    })
}

impl Item {
    fn new(source: &Source, entry: Entry) -> Self {
        Self { url: source.url(&entry.notice.key), entry }
    }
}

fn settle(tx: &Transaction, pipe: PipeKey, items: &[(Item, Fate)]) -> Result<()> {
    let after = |delay: Duration| tx.now().checked_add(delay).unwrap_or(Timestamp::MAX);
    let mut seen = Vec::new();
    for (Item { entry, url }, fate) in items {
        match fate {
            Fate::Done(version) => {
                seen.extend(version.as_ref().map(|version| (url.as_str(), version.stamp())));
                tx.dequeue(pipe, entry)?;
            }
            Fate::Wait { delay, observed } => tx.defer(pipe, entry, after(*delay), observed.as_deref())?,
            Fate::Retry(_) => tx.defer(pipe, entry, after(backoff(entry.attempts, RETRY_DELAY_MAX)), None)?,
            Fate::NextBatch => tx.keep(pipe, entry)?,
        }
    }
    tx.mark_seen(pipe, &seen)
}
