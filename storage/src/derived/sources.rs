//! The versions of their sources that derived tables have reached, and the history that they hold from there.
//!
//! As with a stream, that is only what follows the first unread change. Losing it costs a full refresh and no row,
//! so it is not held for ever.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use moulin_types::Result;

use crate::{ObjectId, Reader, RetentionSetting, Transaction};

/// Unless the source has MAX_DATA_EXTENSION_TIME_IN_DAYS.
const HELD_DAYS: u64 = 14;

pub type SourceVersions = BTreeMap<ObjectId, u64>;

impl Reader {
    /// A version below its source's floor has changes after it that have expired.
    pub fn source_versions(&self, table: ObjectId) -> Result<SourceVersions> {
        let sql = "SELECT source_id, version FROM refresh_sources WHERE table_id = ?1";
        Ok(self.query_rows(sql, &[&table], |row| Ok((row.get(0)?, row.get(1)?)))?.into_iter().collect())
    }

    /// Whether a table's rows have changed after one version, up to and including another. If that has expired, true.
    pub fn has_changed(&self, table: ObjectId, after: u64, through: u64) -> Result<bool> {
        Ok(after < self.history_floor(table)?
            || self.first_change_after(table, after, false)?.is_some_and(|change| change <= through))
    }

    /// When the first change after a version was made, as far as that is still known.
    pub fn changed_since(&self, table: ObjectId, after: u64) -> Result<Option<Timestamp>> {
        self.first_change_after(table, after, false)?.map_or(Ok(None), |change| self.time_of(change))
    }

    /// The versions from which live derived tables will read the source's changes.
    pub(crate) fn refresh_offsets(&self, source: ObjectId) -> Result<Vec<u64>> {
        let sql = "SELECT s.version FROM refresh_sources s JOIN objects o ON o.id = s.table_id \
                   WHERE s.source_id = ?1 AND s.holds_history = 1 AND o.removed_version IS NULL";
        self.query_rows(sql, &[&source], |row| row.get(0))
    }

    pub(crate) fn held_by_refreshes(&self, source: ObjectId, now: Timestamp) -> Result<Option<u64>> {
        let offsets = self.refresh_offsets(source)?;
        if offsets.is_empty() || self.object(source)?.is_none() {
            return Ok(None);
        }
        let days =
            self.retention_setting(source, RetentionSetting::Extension)?.map_or(HELD_DAYS, |set| set.0);
        let (floor, oldest) =
            (self.history_floor(source)?, now - SignedDuration::from_hours(24 * days.cast_signed()));
        let mut starts = Vec::new();
        for offset in offsets.into_iter().filter(|offset| *offset >= floor) {
            if let Some(change) = self.first_change_after(source, offset, false)?
                && self.time_of(change)?.is_some_and(|time| time > oldest)
            {
                starts.push(change - 1);
            }
        }
        Ok(starts.into_iter().min())
    }
}

impl Transaction<'_> {
    /// The caller has held a pin since before these versions, so whatever followed them is still on record.
    pub fn set_source_versions(
        &self,
        table: ObjectId,
        versions: &SourceVersions,
        holds_history: bool,
    ) -> Result<()> {
        if !self.source_versions(table)?.keys().eq(versions.keys()) {
            self.note_object_change();
        }
        self.send("DELETE FROM refresh_sources WHERE table_id = ?1", &[&table])?;
        for (source, &version) in versions {
            let version = self.raised_to(*source, version, self.history_floor(*source)?)?;
            let sql = "INSERT INTO refresh_sources (source_id, table_id, version, holds_history) \
                       VALUES (?1, ?2, ?3, ?4)";
            self.send(sql, &[source, &table, &version, &holds_history])?;
        }
        Ok(())
    }

    /// Comes before a source's floor rises. A derived table that misses nothing by that moves up with it.
    pub(crate) fn move_refreshes_above(&self, source: ObjectId, floor: u64) -> Result<()> {
        let sql = "SELECT table_id, version FROM refresh_sources \
                   WHERE source_id = ?1 AND version >= ?2 AND version < ?3";
        let passed: Vec<(ObjectId, u64)> =
            self.query_rows(sql, &[&source, &self.history_floor(source)?, &floor], |row| {
                Ok((row.get(0)?, row.get(1)?))
            })?;
        for (table, version) in passed {
            let sql = "UPDATE refresh_sources SET version = ?3 WHERE source_id = ?1 AND table_id = ?2";
            self.send(sql, &[&source, &table, &self.raised_to(source, version, floor)?])?;
        }
        Ok(())
    }

    /// The floor, if the source has the same rows there as at an earlier `version`.
    fn raised_to(&self, source: ObjectId, version: u64, floor: u64) -> Result<u64> {
        let stays = version >= floor
            || self.first_change_after(source, version, false)?.is_some_and(|change| change <= floor);
        Ok(if stays { version } else { floor })
    }
}
