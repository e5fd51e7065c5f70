//! Streams. One is an offset into the versions of its sources, which moves in the commit of whoever consumes it.
//!
//! A stream holds history only from its first unread change on, so an idle one holds nothing and never
//! goes stale.

use jiff::Timestamp;
use moulin_types::{Error, ErrorCode, Result};
use serde::{Deserialize, Serialize};

use super::retention::days;
use super::{Reach, RetentionSetting};
use crate::{Object, ObjectId, Origin, Reader, Transaction};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StreamMode {
    Standard,
    AppendOnly,
    InsertOnly,
}

/// A stream's definition. It names objects by id, so it follows them through renames and never their successors.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamSpec {
    /// The table, view, stage or external table that the stream is on.
    pub on: ObjectId,
    pub mode: StreamMode,
    /// `on`, and for a view then each table and view that it reads, in the order that it names them.
    pub reads: Vec<ObjectId>,
    pub show_initial_rows: bool,
}

#[derive(Clone, Debug)]
pub struct Stream {
    pub id: ObjectId,
    pub spec: StreamSpec,
    /// What holds the changes: the base tables, or the stage or external table.
    pub sources: Vec<ObjectId>,
    /// Changes up to and including this version have been consumed.
    pub offset: u64,
    /// The commit that last consumed or created the stream.
    pub consumed_version: u64,
    /// The rows that the source had at the offset are yet to be consumed.
    pub shows_initial_rows: bool,
    /// Changes that it had not given out have expired.
    is_overrun: bool,
}

impl Reader {
    /// The stream may have been dropped.
    pub fn stream(&self, id: ObjectId) -> Result<Stream> {
        let spec = self.object_ever(id)?.ok_or_else(|| Error::not_found("Stream", id))?.definition()?;
        let sql = "SELECT source_id FROM stream_sources WHERE stream_id = ?1 ORDER BY source_id";
        let sources = self.query_rows(sql, &[&id], |row| row.get(0))?;
        let sql = "SELECT offset_version, consumed_version, shows_initial_rows, is_overrun FROM stream_offsets \
                   WHERE stream_id = ?1";
        self.query_one(sql, &[&id], |row| {
            let (offset, consumed_version) = (row.get(0)?, row.get(1)?);
            let (shows_initial_rows, is_overrun) = (row.get(2)?, row.get(3)?);
            Ok(Stream { id, spec, sources, offset, consumed_version, shows_initial_rows, is_overrun })
        })
    }

    /// The streams, dropped ones too, that read a table, stage or external table.
    pub fn streams_on(&self, source: ObjectId) -> Result<Vec<ObjectId>> {
        self.query_rows("SELECT stream_id FROM stream_sources WHERE source_id = ?1", &[&source], |row| {
            row.get(0)
        })
    }

    /// True also if the changes cancel out, or a view filters them away.
    pub fn stream_has_data(&self, stream: &Stream) -> Result<bool> {
        if stream.shows_initial_rows {
            for &source in &stream.sources {
                if self.table_size(source)?.rows > 0 {
                    return Ok(true);
                }
            }
        }
        Ok(self.first_unread(stream, stream.spec.mode != StreamMode::Standard)?.is_some())
    }

    /// When the oldest change that the stream has yet to give out was made.
    pub fn unread_since(&self, stream: &Stream) -> Result<Option<Timestamp>> {
        let change = self.first_unread(stream, stream.spec.mode != StreamMode::Standard)?;
        change.map_or(Ok(None), |version| self.time_of(version))
    }

    /// The rows that have been inserted into its tables since its offset, and for a standard stream updated too.
    pub fn unread_rows(&self, stream: &Stream) -> Result<u64> {
        let also = if stream.spec.mode == StreamMode::Standard { Origin::Update } else { Origin::Insert };
        let sql = "SELECT CAST(COALESCE(SUM(row_count), 0) AS BIGINT) FROM partitions \
                   WHERE table_id = ?1 AND added_version > ?2 AND origin IN ('insert', ?3)";
        let rows = |source| self.query_one(sql, &[source, &stream.offset, &also], |row| row.get::<u64>(0));
        stream.sources.iter().map(|source| rows(source)).sum()
    }

    fn first_unread(&self, stream: &Stream, appends_only: bool) -> Result<Option<u64>> {
        let appends_only = appends_only && !stream.shows_initial_rows;
        let mut versions = Vec::new();
        for &source in &stream.sources {
            versions.extend(self.first_change_after(source, stream.offset, appends_only)?);
            versions.extend(self.first_file_change_after(source, stream.offset, appends_only)?);
        }
        Ok(versions.into_iter().min())
    }

    /// The first change after which the stream needs history. A view may join, and then needs whole tables.
    fn first_needed(&self, stream: &Stream) -> Result<Option<u64>> {
        self.first_unread(stream, stream.spec.mode != StreamMode::Standard && stream.spec.reads.len() == 1)
    }

    /// The oldest version that the stream must be able to read.
    pub fn stream_start(&self, stream: &Stream) -> Result<u64> {
        self.first_needed(stream)?.map_or_else(|| self.version(), |change| Ok(change - 1))
    }

    /// When the stream goes stale unless it is consumed, if a source limits that.
    pub fn stale_after(&self, stream: &Stream, now: Timestamp) -> Result<Option<Timestamp>> {
        let mut limits = Vec::new();
        for &source in &stream.sources {
            if let Some((extension, _)) = self.retention_setting(source, RetentionSetting::Extension)?
                && let Some(source) = self.object_ever(source)?
            {
                limits.push(extension.max(self.retention_days(&source)?));
            }
        }
        let Some(limit) = limits.into_iter().min() else { return Ok(None) };
        let unread_since =
            self.first_needed(stream)?.map(|change| self.time_of(change)).transpose()?.flatten();
        Ok(Some(unread_since.unwrap_or(now) + days(limit)))
    }

    fn is_outdated(&self, stream: &Stream, now: Timestamp) -> Result<bool> {
        Ok(stream.is_overrun || self.stale_after(stream, now)?.is_some_and(|time| time < now))
    }

    /// Why the stream cannot be read, if it cannot.
    pub fn staleness(&self, stream: &Stream, now: Timestamp) -> Result<Option<String>> {
        for &id in &stream.spec.reads {
            let reason = match self.object_ever(id)? {
                Some(Object { removed_version: None, .. }) => continue,
                Some(gone) => format!("{} '{}' was dropped or replaced", gone.kind.label(), gone.name),
                None => "Its source was dropped or replaced".to_owned(),
            };
            return Ok(Some(reason));
        }
        Ok(self
            .is_outdated(stream, now)?
            .then(|| "Changes that it had not given out have expired".to_owned()))
    }

    /// The bytes that only history needs, of those that the stream keeps from expiring.
    pub fn bytes_held_by(&self, stream: &Stream) -> Result<u64> {
        let start = self.stream_start(stream)?;
        let sql = "SELECT CAST(COALESCE(SUM(byte_count), 0) AS BIGINT) FROM partitions \
                   WHERE table_id = ?1 AND removed_version > ?2";
        stream
            .sources
            .iter()
            .map(|source| self.query_one(sql, &[source, &start], |row| row.get::<u64>(0)))
            .sum()
    }

    /// A stream that UNDROP can still bring back, or whose source it can, holds history like any other.
    pub(super) fn held_by_streams(&self, source: ObjectId, now: Timestamp) -> Result<Option<u64>> {
        let mut starts = Vec::new();
        'streams: for id in self.streams_on(source)? {
            let stream = self.stream(id)?;
            for &id in std::iter::once(&id).chain(&stream.spec.reads) {
                match self.object_ever(id)? {
                    Some(object) if self.is_restorable(&object, Reach::TimeTravel, now)? => {}
                    _ => continue 'streams,
                }
            }
            if !self.is_outdated(&stream, now)? {
                starts.push(self.stream_start(&stream)?);
            }
        }
        Ok(starts.into_iter().min())
    }
}

impl Transaction<'_> {
    /// Gives a new stream its offset. Fails if a source cannot be read from there.
    pub fn start_stream(&self, stream: &Object, offset: u64, shows_initial_rows: bool) -> Result<()> {
        for id in stream.definition::<StreamSpec>()?.reads {
            let source =
                self.object(id)?.ok_or_else(|| Error::not_found("The source of stream", &stream.name))?;
            if source.kind.is_view() {
                continue;
            }
            if offset < source.added_version.max(self.history_floor(id)?) {
                return Err(Error::no_history(source.kind.label(), &source.name));
            }
            let sql =
                "INSERT INTO stream_sources (source_id, stream_id) VALUES (?1, ?2) ON CONFLICT DO NOTHING";
            self.execute(sql, &[&id, &stream.id])?;
        }
        self.execute(
            "INSERT INTO stream_offsets (stream_id, offset_version, consumed_version, shows_initial_rows, \
             is_overrun) VALUES (?1, ?2, ?3, ?4, 0)",
            &[&stream.id, &offset, &self.version(), &shows_initial_rows],
        )?;
        Ok(())
    }

    /// Moves the offset past `through`. Fails if another commit has consumed, dropped or replaced the stream
    /// since it was read as `seen`, so no two consumers both commit a change.
    pub fn consume_stream(&self, seen: &Stream, through: u64) -> Result<()> {
        let moved = self.execute(
            "UPDATE stream_offsets SET consumed_version = ?3, shows_initial_rows = 0, \
             offset_version = CASE WHEN offset_version < ?4 THEN ?4 ELSE offset_version END \
             WHERE stream_id = ?1 AND consumed_version IN (?2, ?3)",
            &[&seen.id, &seen.consumed_version, &self.version(), &through],
        )?;
        if moved == 0 || self.object(seen.id)?.is_none() {
            let message =
                "A stream was consumed, dropped or replaced by another session meanwhile. Try again.";
            return Err(Error::new(ErrorCode::Conflict, message));
        }
        Ok(())
    }

    /// Settles the streams that a source's floor is about to pass: one that misses nothing moves up with it.
    pub(super) fn move_streams_above(&self, source: ObjectId, floor: u64) -> Result<()> {
        for id in self.streams_on(source)? {
            let stream = self.stream(id)?;
            if stream.offset < floor && !stream.is_overrun {
                let is_overrun = self.first_needed(&stream)?.is_some_and(|change| change <= floor);
                let sql =
                    "UPDATE stream_offsets SET offset_version = ?2, is_overrun = ?3 WHERE stream_id = ?1";
                self.execute(sql, &[&id, &floor, &is_overrun])?;
            }
        }
        Ok(())
    }
}
