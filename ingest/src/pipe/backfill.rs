//! REFRESH, which loads a location's old files, and MARK LOADED, which says that they need no loading.

use jiff::Timestamp;
use moulin_engine::{Outcome, StatementContext, StatementKind, text_columns};
use moulin_storage::pipe_queue::{Cause, Lane, Notice};
use moulin_types::{Options, Result, Rows};

use super::source::{Source, chosen, sightings};
use super::spec::Pipe;
use super::{Pipes, baseline};
use crate::stage::StagedFile;

/// The result names this many files, and counts the rest.
const RESULT_FILES_MAX: usize = 100_000;

impl Pipes {
    pub(super) fn refresh(
        &self,
        context: &StatementContext,
        pipe: &Pipe,
        mut options: Options,
    ) -> Result<Outcome> {
        let path = options.take_text("PREFIX")?;
        let after = options.take_with("MODIFIED_AFTER", |text| parse_time(text, context))?;
        options.finish("ALTER PIPE REFRESH")?;
        let (source, plan) = self.compile(pipe)?;
        act_on_files(context, &source, path.as_deref(), "SENT", |files| {
            // A file that cannot be examined now is queued, and its load shows why.
            let wanted = |StagedFile { key, version }: &StagedFile| {
                after.is_none_or(|after| version.modified > after)
                    && !self.loader.is_known(&plan, key, version).unwrap_or(false)
            };
            let keys: Vec<_> = files.into_iter().filter(wanted).map(|file| file.key).collect();
            let (cause, lane, received_at) = (Cause::Refreshed, Lane::Backfill, Timestamp::now());
            let notice =
                |key: &String| Notice { key: key.clone(), cause, lane, finished: false, received_at };
            self.enqueue(pipe, keys.iter().map(notice).collect())?;
            Ok(keys)
        })
    }

    pub(super) fn mark_loaded(
        &self,
        context: &StatementContext,
        pipe: &Pipe,
        mut options: Options,
    ) -> Result<Outcome> {
        let path = options.take_text("PREFIX")?;
        let before = options.take_with("MODIFIED_BEFORE", |text| parse_time(text, context))?;
        options.finish("ALTER PIPE MARK LOADED")?;
        let (source, plan) = self.compile(pipe)?;
        let auto_ingest = pipe.files()?.auto_ingest;
        act_on_files(context, &source, path.as_deref(), "MARKED", |files| {
            let are_meant = match before {
                Some(before) => files.iter().map(|file| file.version.modified < before).collect(),
                None if !auto_ingest => vec![true; files.len()],
                // A file that came after the pipe is owed a load, which may be only a moment away.
                None => context
                    .store()
                    .read(|reader| baseline::are_old(reader, pipe.key, &source, &sightings(&files)))?,
            };
            let marks = self.loader.marks(&plan, chosen(files, are_meant))?;
            context.commit(move |tx| marks.apply(tx)).wait()
        })
    }
}

/// Offers `act` the pipe's files below `path`, some at a time, and shows the keys that it returns.
fn act_on_files(
    context: &StatementContext,
    source: &Source,
    path: Option<&str>,
    status: &str,
    mut act: impl FnMut(Vec<StagedFile>) -> Result<Vec<String>>,
) -> Result<Outcome> {
    let (mut shown, mut count) = (Vec::new(), 0);
    source.scan(&source.prefix_below(path), context.cancel(), |mut files| {
        files.retain(|file| source.selection.takes(&file.key));
        let keys = act(files)?;
        count += keys.len();
        shown.extend(
            keys.iter()
                .take(RESULT_FILES_MAX - shown.len())
                .map(|key| source.location.path_of(key).to_owned()),
        );
        Ok(())
    })?;
    shown.sort_unstable();
    if count > shown.len() {
        shown.push(format!("and {} more", count - shown.len()));
    }
    let rows = shown.into_iter().map(|file| vec![file.into(), status.into()]);
    Ok(Outcome::rows(StatementKind::Ddl, Rows::new(&text_columns(&["File", "Status"]), rows)?))
}

/// ISO 8601. Without an offset, it is a time in the session's zone.
fn parse_time(text: &str, context: &StatementContext) -> Option<Timestamp> {
    let local = || context.formats().time_zone.to_timestamp(text.parse().ok()?).ok();
    text.parse().ok().or_else(local)
}
