//! What the Snowpipe REST endpoints do. The replies serialise to the JSON that Snowflake's SDKs read.
//!
//! `pipe` is the name from the URL: three parts, taken letter for letter unless some are quoted.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use moulin_engine::{Privilege, StatementContext};
use moulin_storage::ledger::{HistoryFilter, HistoryOf, LoadRecord};
use moulin_storage::pipe_queue::{Cause, Lane, Notice};
use moulin_storage::{Object, ObjectKind, Reader};
use moulin_types::{Error, ErrorCode, ObjectName, Result, excerpt};
use serde::Serialize;

use super::spec::Pipe;
use super::{Pipes, iso};
use crate::history::watched;

const FILES_PER_REQUEST_MAX: usize = 5_000;
const PATH_BYTES_MAX: usize = 1_024;
const REPORT_FILES_MAX: usize = 10_000;
const REPORT_SECONDS_DEFAULT: u64 = 600;

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct InsertedFiles {
    /// Paths that the pipe's PATTERN rules out. They are not queued.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unmatched_pattern_files: Vec<String>,
    /// If asked for: paths that the pipe has already dealt with as they are now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skipped_files: Option<Vec<String>>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct InsertReport {
    pipe: String,
    complete_result: bool,
    next_begin_mark: String,
    files: Vec<FileEntry>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HistoryScan {
    pipe: String,
    complete_result: bool,
    start_time_inclusive: String,
    end_time_exclusive: String,
    range_start_time: Option<String>,
    range_end_time: Option<String>,
    files: Vec<FileEntry>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct FileEntry {
    path: String,
    stage_location: String,
    file_size: u64,
    time_received: String,
    last_insert_time: String,
    rows_inserted: u64,
    rows_parsed: u64,
    errors_seen: u64,
    error_limit: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    first_error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    first_error_line_num: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    first_error_character_pos: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    first_error_column_name: Option<String>,
    complete: bool,
    status: &'static str,
}

impl From<LoadRecord> for FileEntry {
    fn from(record: LoadRecord) -> Self {
        let error = record.first_error.as_ref();
        Self {
            path: record.file_name,
            stage_location: record.stage_location,
            file_size: record.file_bytes,
            time_received: iso(record.received_at.unwrap_or(record.loaded_at)),
            last_insert_time: iso(record.loaded_at),
            rows_inserted: record.rows_loaded,
            rows_parsed: record.rows_parsed,
            errors_seen: record.errors_seen,
            error_limit: record.error_limit,
            first_error: error.map(|error| error.message.clone()),
            first_error_line_num: error.and_then(|error| error.line),
            first_error_character_pos: error.and_then(|error| error.character),
            first_error_column_name: error.and_then(|error| error.column.clone()),
            complete: true,
            status: record.status.code(),
        }
    }
}

impl Pipes {
    /// Queues files by their paths below the pipe's location. On success the queue is on disk.
    ///
    /// Fails with `NotFound` for an unknown pipe, `LimitExceeded` for too many files, and `Invalid` for
    /// none or for a bad path.
    pub async fn insert_files(
        self: &Arc<Self>,
        caller: StatementContext,
        pipe: &str,
        paths: Vec<String>,
        show_skipped: bool,
    ) -> Result<InsertedFiles> {
        check_paths(&paths)?;
        let (pipes, name) = (Arc::clone(self), pipe.to_owned());
        self.workers
            .blocking(move || {
                let store = pipes.engine.store();
                let pipe = store.read(|reader| {
                    let pipe = find(&caller, reader, &name)?;
                    caller.require(reader, Privilege::Operate, &pipe)?;
                    Pipe::of(reader, pipe)
                })?;
                let selection = pipe.files()?.source.selection()?;
                let (paths, unmatched_pattern_files): (Vec<_>, _) =
                    paths.into_iter().partition(|path| selection.matches(&selection.key_of(path)));
                let keys: Vec<_> = paths.iter().map(|path| selection.key_of(path)).collect();
                let skipped_files =
                    show_skipped.then(|| pipes.already_seen(&pipe, paths, &keys)).transpose()?;
                let received_at = Timestamp::now();
                let notice =
                    |key| Notice { key, cause: Cause::Named, lane: Lane::Live, finished: true, received_at };
                pipes.enqueue(&pipe, keys.into_iter().map(notice).collect())?;
                Ok(InsertedFiles { unmatched_pattern_files, skipped_files })
            })
            .await
    }

    /// The loads after `begin_mark`, or else those of the last ten minutes, oldest first.
    pub async fn insert_report(
        &self,
        caller: StatementContext,
        pipe: &str,
        begin_mark: Option<&str>,
        recent_seconds: Option<u64>,
    ) -> Result<InsertReport> {
        let parse = |mark: &str| {
            mark.parse()
                .map_err(|_| Error::refusal(format!("'{}' is not a beginMark.", excerpt(mark.as_bytes()))))
        };
        let begin_mark = begin_mark.filter(|mark| !mark.is_empty()).map(parse).transpose()?;
        let after_mark = begin_mark.unwrap_or(0);
        let seconds = recent_seconds.or((after_mark == 0).then_some(REPORT_SECONDS_DEFAULT));
        let since = seconds
            .and_then(|seconds| {
                Timestamp::now().checked_sub(SignedDuration::from_secs(seconds.try_into().ok()?)).ok()
            })
            .unwrap_or(Timestamp::UNIX_EPOCH);
        let (pipe, records) =
            self.history(caller, pipe, since..Timestamp::MAX, after_mark, REPORT_FILES_MAX).await?;
        Ok(InsertReport {
            pipe,
            // History never expires, so following the marks misses nothing.
            complete_result: true,
            next_begin_mark: records.last().map_or(after_mark, |record| record.mark).to_string(),
            files: records.into_iter().map(FileEntry::from).collect(),
        })
    }

    /// The loads in a range of time, oldest first. The range ends now unless `end` is given.
    pub async fn load_history_scan(
        &self,
        caller: StatementContext,
        pipe: &str,
        start: Timestamp,
        end: Option<Timestamp>,
    ) -> Result<HistoryScan> {
        let end = end.unwrap_or_else(Timestamp::now);
        let (pipe, mut records) = self.history(caller, pipe, start..end, 0, REPORT_FILES_MAX + 1).await?;
        let complete_result = records.len() <= REPORT_FILES_MAX;
        records.truncate(REPORT_FILES_MAX);
        Ok(HistoryScan {
            pipe,
            complete_result,
            start_time_inclusive: iso(start),
            end_time_exclusive: iso(end),
            range_start_time: records.first().map(|record| iso(record.loaded_at)),
            range_end_time: records.last().map(|record| iso(record.loaded_at)),
            files: records.into_iter().map(FileEntry::from).collect(),
        })
    }

    async fn history(
        &self,
        caller: StatementContext,
        pipe: &str,
        loaded_at: std::ops::Range<Timestamp>,
        after_mark: u64,
        limit: usize,
    ) -> Result<(String, Vec<LoadRecord>)> {
        let name = pipe.to_owned();
        self.workers
            .blocking(move || {
                caller.store().read(|reader| {
                    let pipe = Pipe::of(reader, find(&caller, reader, &name)?)?;
                    let filter = HistoryFilter {
                        of: HistoryOf::Pipe(pipe.key),
                        loaded_at,
                        after_mark,
                        limit: limit as u64,
                    };
                    let mut loads = reader.load_history(&filter)?;
                    crate::hidden::hide_messages(&caller, reader, &mut loads)?;
                    Ok((pipe.name.to_string(), loads))
                })
            })
            .await
    }

    fn already_seen(&self, pipe: &Pipe, paths: Vec<String>, keys: &[String]) -> Result<Vec<String>> {
        // A stage or file that is out of reach now is for the load to report.
        let Ok(source) = self.source(pipe) else { return Ok(Vec::new()) };
        let mut seen = Vec::new();
        for (path, key) in paths.into_iter().zip(keys) {
            if let Ok(Some(version)) = source.files().stat(key)
                && self.engine.store().read(|reader| source.are_seen(reader, pipe.key, &[(key, &version)]))?
                    [0]
            {
                seen.push(path);
            }
        }
        Ok(seen)
    }
}

fn find(caller: &StatementContext, reader: &Reader, text: &str) -> Result<Object> {
    let missing = || Error::not_found("Pipe", excerpt(text.as_bytes()));
    let name = if text.contains('"') {
        ObjectName::parse(text)
    } else {
        ObjectName::from_parts(text.split('.').map(str::to_owned).collect())
    };
    let name = name.ok().filter(|name| name.database.is_some()).ok_or_else(missing)?;
    watched(caller, reader, ObjectKind::Pipe, &name)
        .map_err(|error| if error.code() == ErrorCode::NotFound { missing() } else { error })
}

fn check_paths(paths: &[String]) -> Result<()> {
    if paths.is_empty() {
        return Err(Error::refusal("The request names no files."));
    }
    if paths.len() > FILES_PER_REQUEST_MAX {
        let message = format!("A request may name at most {FILES_PER_REQUEST_MAX} files.");
        return Err(Error::new(ErrorCode::LimitExceeded, message));
    }
    match paths.iter().find(|path| path.is_empty() || path.len() > PATH_BYTES_MAX || path.contains('\0')) {
        None => Ok(()),
        Some(path) => Err(Error::refusal(format!(
            "The path '{}' must have 1 to {PATH_BYTES_MAX} bytes, none of them zero.",
            excerpt(path.as_bytes())
        ))),
    }
}
