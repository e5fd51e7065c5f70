//! Turns what an AUTO_INGEST pipe's feed shows into notices.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use moulin_storage::pipe_queue::{Cause, Lane, Notice};
use moulin_types::Result;

use super::activity::{Activity, Part};
use super::source::{Selection, Source, chosen, sightings};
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

    /// Hands the runners the files that are new to the pipe, and adds their number to `found`.
    fn queue_new(
        &self,
        source: &Source,
        mut files: Vec<StagedFile>,
        cutoff: Option<Timestamp>,
        received_at: Timestamp,
        found: &mut usize,
    ) -> Result<()> {
        let (store, activity, pipe) = (self.pipes.engine.store(), &self.activity, self.activity.pipe.key);
        let (mut live, mut backlog, mut durable, mut old) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let reader = store.begin_read()?;
        // After a crash the next listing finds the files again, unless it might presume them old.
        let may_skip_queue = reader.baseline_cutoff(pipe)?.is_none();
        // Whoever finishes the baseline must have seen every file.
        let share = store.share();
        let takes =
            |key: &str| self.selection.takes(key) && (cutoff.is_some() || share.includes_file(pipe, key));
        files.retain(|file| takes(&file.key));
        let are_new = source.are_new(&reader, pipe, &sightings(&files))?;
        let files = chosen(files, are_new);
        let entries = reader.entries(pipe, &Vec::from_iter(files.iter().map(|file| file.key.as_str())))?;
        let presumed = baseline::holds(&reader, pipe, source, baseline::PRESUMED, &sightings(&files))?;
        drop(reader);
        for ((StagedFile { key, version }, entry), is_presumed) in
            files.into_iter().zip(entries).zip(presumed)
        {
            // A file that is merely waiting keeps its place and its quiet period. A local one may be loading as
            // it was before a change whose event was lost, so its entry is bumped.
            let is_pending = entry.is_some() || activity.holds(&key);
            if (is_pending && self.input.source.is_remote)
                || entry.as_ref().is_some_and(|entry| entry.attempts > 0)
                || is_presumed
            {
                continue;
            }
            if entry.is_none() && cutoff.is_some_and(|cutoff| baseline::predates(&version, cutoff)) {
                old.extend(baseline::stamps(source, baseline::PRESUMED, &key, &version));
                continue;
            }
            *found += 1;
            // Two lanes that load one file would race for it.
            let is_backlog =
                activity.backlog.holds(&key) || (*found > LIVE_FILES_MAX && !activity.files.holds(&key));
            let lane = if is_backlog { Lane::Backfill } else { Lane::Live };
            let notices = match lane {
                _ if entry.is_some() || !may_skip_queue => &mut durable,
                Lane::Live => &mut live,
                Lane::Backfill => &mut backlog,
            };
            notices.push(Notice { key, cause: Cause::Noticed, lane, finished: false, received_at });
        }
        if !old.is_empty() {
            store.commit(move |tx| baseline::extend(tx, pipe, &old)).wait()?;
        }
        durable.extend(activity.files.listed(live));
        if !backlog.is_empty() {
            durable.extend(activity.backlog.listed(backlog));
            activity.files.poke();
        }
        self.pipes.enqueue(&activity.pipe, durable)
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
        self.pipes.feed(&self.activity.pipe)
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
        let (mut found, began) = (0, Timestamp::now());
        let visit = |files| self.queue_new(&source, files, cutoff, began, &mut found);
        source.scan(prefix, self.activity.stop(), visit)?;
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
