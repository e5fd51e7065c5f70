//! Finds the files of an AUTO_INGEST pipe for which no event will come.
//!
//! The scout keeps the pipe's folder watched, and lists it after every gap in the watch: at start, after
//! lost events, and every RECONCILE_INTERVAL in case of a gap that nobody reported. It has a thread of its
//! own, so a long listing delays no load.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use moulin_storage::pipe_queue::{Cause, Notice};
use moulin_types::{Error, Result};

use super::mailbox::Errands;
use super::source::Source;
use super::spec::Pipe;
use super::watch::Subscription;
use super::{Activity, Pipes, backoff};
use crate::stage::{StagedFile, WatchFolder};

const FILES_PER_COMMIT_MAX: usize = 2_000;
const RETRY_DELAY_MAX: Duration = Duration::from_secs(2);

pub(super) struct Scout<'a> {
    pipes: &'a Pipes,
    pipe: &'a Pipe,
    activity: &'a Arc<Activity>,
    watched: Option<(WatchFolder, Subscription<'a>)>,
}

impl<'a> Scout<'a> {
    pub(super) fn run(pipes: &'a Pipes, activity: &'a Arc<Activity>) {
        let pipe = &activity.pipe;
        let mut scout = Self { pipes, pipe, activity, watched: None };
        let mut next_listing = Instant::now();
        let mut failures = 0;
        loop {
            let mut errands = activity.folders.wait(next_listing);
            if activity.stop.is_cancelled() {
                return;
            }
            let started = Instant::now();
            errands.start_over |= failures > 0;
            let reconcile = errands.start_over || started >= next_listing;
            let outcome = scout.go(&errands, reconcile);
            activity.health.lock().watch_fault = outcome.as_ref().err().cloned();
            match outcome {
                Ok(()) if reconcile => {
                    failures = 0;
                    next_listing = Instant::now() + pipe.spec.reconcile_interval;
                }
                Ok(()) => {}
                Err(error) => {
                    if failures == 0 && !activity.stop.is_cancelled() {
                        tracing::warn!(pipe = %pipe.name, %error, "listing the pipe's location until it can be watched");
                    }
                    // A large location is listed less often, to keep listing to a tenth of the time.
                    next_listing =
                        Instant::now() + backoff(failures, RETRY_DELAY_MAX).max(started.elapsed() * 10);
                    failures += 1;
                }
            }
        }
    }

    fn go(&mut self, errands: &Errands, reconcile: bool) -> Result<()> {
        let found = self
            .pipes
            .source(self.pipe)
            .map_err(Error::from)
            .and_then(|source| Ok((source.location.watch_folder()?, source)));
        let (folder, source) = found.inspect_err(|_| self.watched = None)?;
        let source = Arc::new(source);
        let moved = self.watched.as_ref().is_none_or(|(watched, _)| *watched != folder);
        if !moved && !reconcile {
            return self.list(&source, &errands.folders);
        }
        let watcher = &self.pipes.watcher;
        if moved {
            let subscription =
                watcher.subscribe(folder.clone(), Arc::clone(&source), Arc::clone(self.activity));
            self.watched = Some((folder.clone(), subscription));
        }
        // Watching walks the whole tree on the thread that all pipes share, so it is not done routinely.
        let watching = if moved || errands.start_over { watcher.watch(&folder.path) } else { Ok(()) };
        // A folder that cannot be watched is listed all the same.
        self.list(&source, &BTreeSet::from([source.location.prefix.clone()])).and(watching)
    }

    fn list(&self, source: &Source, prefixes: &BTreeSet<String>) -> Result<()> {
        let mut files = Vec::new();
        let mut outcome = Ok(());
        let mut previous: Option<&str> = None;
        for prefix in prefixes.iter().filter(|prefix| prefix.starts_with(&source.location.prefix)) {
            match previous {
                Some(outer) if prefix.starts_with(outer) => continue,
                Some(_) => {}
                None => self.pipes.watcher.catch_up(),
            }
            previous = Some(prefix);
            outcome = outcome.and(source.files().scan(prefix, &mut |file| {
                if self.activity.stop.is_cancelled() {
                    return Err(Error::cancelled());
                }
                if source.selection.takes(&file.key) {
                    files.push(file);
                }
                if files.len() < FILES_PER_COMMIT_MAX { Ok(()) } else { self.queue_new(source, &mut files) }
            }));
        }
        self.queue_new(source, &mut files).and(outcome)
    }

    fn queue_new(&self, source: &Source, files: &mut Vec<StagedFile>) -> Result<()> {
        let (pipe, received_at) = (self.pipe.key, Timestamp::now());
        let notices = self.pipes.engine.store().read(|reader| {
            let mut notices = Vec::new();
            for StagedFile { key, version } in files.drain(..) {
                // A file that is merely waiting keeps its place and its quiet period.
                if source.is_new(reader, pipe, &key, &version)? && !reader.is_deferred(pipe, &key)? {
                    notices.push(Notice { key, cause: Cause::Noticed, finished: false, received_at });
                }
            }
            Ok(notices)
        })?;
        self.pipes.enqueue(self.pipe, notices)
    }
}
