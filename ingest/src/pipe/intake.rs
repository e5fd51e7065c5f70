//! Turns what an AUTO_INGEST pipe's feed shows into notices.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use moulin_storage::pipe_queue::{Cause, Lane, Notice};
use moulin_types::Result;

use super::activity::{Activity, Part};
use super::source::{Selection, Source};
use super::spec::FileInput;
use super::{Pipes, baseline};
use crate::feed::{Change, Feed, FileEvent, Follower, Post};
use crate::stage::{Location, StagedFile};

/// A listing that finds more new files than this has found a backlog.
const LIVE_FILES_MAX: usize = 1_000;

pub(super) struct Intake {
    pipes: Arc<Pipes>,
    activity: Arc<Activity>,
    input: FileInput,
    selection: Selection,
}

impl Intake {
    pub(super) fn new(pipes: &Arc<Pipes>, activity: &Arc<Activity>) -> Result<Self> {
        let input = activity.pipe.files()?.clone();
        Ok(Self {
            pipes: Arc::clone(pipes),
            activity: Arc::clone(activity),
            selection: input.source.selection()?,
            input,
        })
    }

    /// Queues the files that are new to the pipe, and adds their number to `found`.
    fn queue_new(
        &self,
        source: &Source,
        files: Vec<StagedFile>,
        cutoff: Option<Timestamp>,
        found: &mut usize,
    ) -> Result<()> {
        let (store, pipe, received_at) =
            (self.pipes.engine.store(), self.activity.pipe.key, Timestamp::now());
        let (mut notices, mut old) = (Vec::new(), Vec::new());
        let reader = store.begin_read()?;
        for StagedFile { key, version } in files.into_iter().filter(|file| self.selection.takes(&file.key)) {
            if !source.is_new(&reader, pipe, &key, &version)? {
                continue;
            }
            let presumed = baseline::presumed_stamp(source, &key, &version);
            // A file that is merely waiting keeps its place and its quiet period. A local one may be loading as
            // it was before a change whose event was lost, so its entry is bumped.
            let is_queued =
                reader.entry(pipe, &key)?.map(|entry| entry.attempts > 0 || self.input.source.is_remote);
            if is_queued == Some(true) || reader.in_baseline(pipe, &presumed)? {
                continue;
            }
            if is_queued.is_none() && cutoff.is_some_and(|cutoff| baseline::predates(&version, cutoff)) {
                old.push(presumed);
                continue;
            }
            *found += 1;
            let lane = if *found > LIVE_FILES_MAX { Lane::Backfill } else { Lane::Live };
            notices.push(Notice { key, cause: Cause::Noticed, lane, finished: false, received_at });
        }
        drop(reader);
        if !old.is_empty() {
            store.commit(move |tx| baseline::extend(tx, pipe, &old)).wait()?;
        }
        self.pipes.enqueue(&self.activity.pipe, notices)
    }
}

impl Follower for Intake {
    fn name(&self) -> String {
        format!("pipe {}", self.activity.pipe.name)
    }

    fn post(&self) -> &Post {
        &self.activity.post
    }

    fn feed(&self) -> Result<Feed> {
        Ok(self.input.feed(self.pipes.source(&self.activity.pipe)?.location))
    }

    fn reconcile_interval(&self) -> Duration {
        self.input.reconcile_interval
    }

    fn observe(&self, key: String, event: FileEvent) -> bool {
        let files = &self.activity.files;
        match event {
            _ if !self.selection.takes(&key) => true,
            FileEvent::Gone | FileEvent::Moved => {
                files.forget(&key);
                true
            }
            FileEvent::Finished => files.finished(key),
            FileEvent::Appeared | FileEvent::Written => files.touched(key, event == FileEvent::Written),
        }
    }

    fn missed_events(&self) {
        self.activity.files.forget_writers();
    }

    fn announce(&self, changes: &[Change]) -> Result<()> {
        let received_at = Timestamp::now();
        let keys = changes.iter().filter(|change| change.finished && self.selection.takes(&change.key));
        let notice = |change: &Change| Notice {
            key: change.key.clone(),
            cause: Cause::Noticed,
            lane: Lane::Live,
            finished: true,
            received_at,
        };
        let notices: Vec<_> = keys.map(notice).collect();
        let Some(last) = notices.last() else { return Ok(()) };
        self.activity.files.note(last);
        let queued = self.pipes.enqueue(&self.activity.pipe, notices);
        self.activity.set_stall(Part::Queueing, queued.clone().err());
        queued
    }

    fn list(&self, location: &Location, prefix: &str) -> Result<()> {
        let (store, pipe) = (self.pipes.engine.store(), self.activity.pipe.key);
        let source = Source { location: location.clone(), selection: self.selection.clone() };
        // A folder that has just been moved in holds new files with old times.
        let is_whole = prefix == location.prefix;
        let cutoff = store.read(|reader| reader.baseline_cutoff(pipe))?.filter(|_| is_whole);
        let mut found = 0;
        source
            .scan(prefix, self.activity.stop(), |files| self.queue_new(&source, files, cutoff, &mut found))?;
        if cutoff.is_some() {
            let own = self.activity.pipe.id;
            // A pipe that has replaced this one may have a location of its own to finish.
            let finish = store
                .commit(move |tx| tx.pipe_key(own)?.map_or(Ok(()), |key| tx.set_baseline_cutoff(key, None)));
            finish.wait()?;
        }
        Ok(())
    }

    fn health_changed(&self) {
        self.activity.review();
    }
}
