//! How long history is kept. Each setting comes from the object, or else from the nearest of its schema, its
//! database and the account that has it.

use jiff::{SignedDuration, Timestamp};
use moulin_types::{Error, Result};

use super::Instant;
use crate::catalog::object::ENDED_SESSION;
use crate::{Object, ObjectId, ObjectKind, Reader, Transaction};

const TIME_TRAVEL_DAYS: u64 = 1;
const TRANSIENT_DAYS_MAX: u64 = 1;
const FAIL_SAFE_DAYS: u64 = 7;
/// For this long, AT finds a statement by its id.
const STATEMENT_DAYS: u64 = 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetentionSetting {
    TimeTravel,
    /// How long an unread stream holds history. Without it, for ever.
    Extension,
    FailSafe,
}

impl RetentionSetting {
    pub const ALL: [Self; 3] = [Self::TimeTravel, Self::Extension, Self::FailSafe];

    /// The parameter's name.
    pub fn name(self) -> &'static str {
        match self {
            Self::TimeTravel => "DATA_RETENTION_TIME_IN_DAYS",
            Self::Extension => "MAX_DATA_EXTENSION_TIME_IN_DAYS",
            Self::FailSafe => "FAIL_SAFE_TIME_IN_DAYS",
        }
    }

    pub fn days_max(self, transient: bool) -> u64 {
        match (self, transient) {
            (Self::TimeTravel, true) => TRANSIENT_DAYS_MAX,
            (Self::TimeTravel | Self::Extension, _) => 90,
            (Self::FailSafe, true) => 0,
            (Self::FailSafe, false) => FAIL_SAFE_DAYS,
        }
    }
}

/// How far into the past a statement may go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    TimeTravel,
    FailSafe,
}

/// The oldest version of an object that each purpose must still be able to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HistoryHeld {
    pub time_travel: u64,
    pub fail_safe: u64,
    /// With the derived tables that have changes yet to read.
    pub streams: Option<u64>,
}

impl HistoryHeld {
    /// Nobody needs what was removed at or before this version.
    pub fn oldest(&self) -> u64 {
        self.time_travel.min(self.fail_safe).min(self.streams.unwrap_or(u64::MAX))
    }
}

pub(super) fn days(count: u64) -> SignedDuration {
    SignedDuration::from_hours(24 * count.cast_signed())
}

impl Reader {
    /// The object's id and its containers', ending with the account's. Dropped ones count.
    fn ancestry(&self, mut id: ObjectId) -> Result<Vec<ObjectId>> {
        let mut ids = vec![id];
        while id != ObjectId::ACCOUNT {
            let parent =
                self.query_opt("SELECT parent_id FROM objects WHERE id = ?1", &[&id], |row| row.get(0))?;
            id = parent.unwrap_or(ObjectId::ACCOUNT);
            ids.push(id);
        }
        Ok(ids)
    }

    /// The value that applies to an object, and who has set it.
    pub fn retention_setting(
        &self,
        id: ObjectId,
        setting: RetentionSetting,
    ) -> Result<Option<(u64, ObjectId)>> {
        for holder in self.ancestry(id)? {
            if let Some(days) = self.parameter(holder, setting.name())? {
                return Ok(Some((days.parse().map_err(Error::internal)?, holder)));
            }
        }
        Ok(None)
    }

    fn days_of(&self, id: ObjectId, setting: RetentionSetting, default: u64) -> Result<u64> {
        Ok(self.retention_setting(id, setting)?.map_or(default, |(days, _)| days))
    }

    /// Days of Time Travel. What was dropped with its container is kept at least as long as that is.
    pub fn retention_days(&self, object: &Object) -> Result<u64> {
        if object.session == Some(ENDED_SESSION) {
            return Ok(0);
        }
        let setting = RetentionSetting::TimeTravel;
        let own = self.days_of(object.id, setting, TIME_TRAVEL_DAYS)?.min(setting.days_max(object.transient));
        self.dropped_with(object)?.map_or(Ok(own), |container| Ok(own.max(self.retention_days(&container)?)))
    }

    pub fn fail_safe_days(&self, object: &Object) -> Result<u64> {
        let setting = RetentionSetting::FailSafe;
        Ok(self.days_of(object.id, setting, FAIL_SAFE_DAYS)?.min(setting.days_max(object.transient)))
    }

    /// The longest retention that the object has had since `time`, as far as it was longer than today's.
    fn former_days(&self, id: ObjectId, time: Timestamp) -> Result<u64> {
        let mut longest = 0;
        for holder in self.ancestry(id)? {
            let sql = "SELECT days FROM former_retention WHERE object_id = ?1 AND changed_at > ?2";
            longest = longest.max(self.query_opt(sql, &[&holder, &time], |row| row.get(0))?.unwrap_or(0));
            if self.parameter(holder, RetentionSetting::TimeTravel.name())?.is_some() {
                break;
            }
        }
        Ok(longest)
    }

    /// How far back the history of a table, or of any other object, is held. It may have been dropped.
    pub fn history_held(&self, id: ObjectId, now: Timestamp) -> Result<HistoryHeld> {
        // Nothing reads the rows that a materialized view once had.
        let is_live_view =
            |object: &Object| object.kind == ObjectKind::MaterializedView && object.removed_version.is_none();
        let Some(object) = self.object_ever(id)?.filter(|object| !is_live_view(object)) else {
            let version = self.version()?;
            return Ok(HistoryHeld { time_travel: version, fail_safe: version, streams: None });
        };
        let (retention, fail_safe) = (self.retention_days(&object)?, self.fail_safe_days(&object)?);
        // What a shorter retention cuts off gets its full time in fail-safe too.
        let entered_fail_safe = now - days(fail_safe);
        let former = if fail_safe == 0 { 0 } else { self.former_days(id, entered_fail_safe)? };
        let version_at = |time| if time == now { self.version() } else { self.version_at(time) };
        Ok(HistoryHeld {
            time_travel: version_at(now - days(retention))?,
            fail_safe: version_at(entered_fail_safe - days(retention.max(former)))?,
            streams: self.held_by_streams(id, now)?.into_iter().chain(self.held_by_refreshes(id, now)?).min(),
        })
    }

    /// Versions of the object below this one can no longer be read.
    pub fn history_floor(&self, id: ObjectId) -> Result<u64> {
        let sql = "SELECT floor_version FROM history_floors WHERE object_id = ?1";
        Ok(self.query_opt(sql, &[&id], |row| row.get(0))?.unwrap_or(0))
    }

    /// Whether a statement that runs at `now` may read the object as it was at `instant`.
    pub fn can_reach(&self, object: &Object, instant: Instant, reach: Reach, now: Timestamp) -> Result<bool> {
        let in_time = match reach {
            Reach::TimeTravel => instant.time >= now - days(self.retention_days(object)?),
            Reach::FailSafe => instant.version >= self.history_held(object.id, now)?.fail_safe,
        };
        Ok(in_time && instant.version >= object.added_version.max(self.history_floor(object.id)?))
    }
}

impl Transaction<'_> {
    /// Without days, unsets it. The object may have been dropped.
    pub fn set_retention(&self, id: ObjectId, setting: RetentionSetting, days: Option<u64>) -> Result<()> {
        self.set_parameter(id, setting.name(), days.map(|days| days.to_string()).as_deref())
    }

    /// Comes before any change of a parameter.
    pub(crate) fn note_former_retention(&self, holder: ObjectId, parameter: &str) -> Result<()> {
        let setting = RetentionSetting::TimeTravel;
        let is_new =
            || Ok::<_, Error>(self.object(holder)?.is_some_and(|new| new.added_version == self.version()));
        if parameter != setting.name() || is_new()? {
            return Ok(());
        }
        let recent = self.former_days(holder, self.now() - days(FAIL_SAFE_DAYS))?;
        let former = self.days_of(holder, setting, TIME_TRAVEL_DAYS)?.max(recent);
        let sql = "INSERT INTO former_retention (object_id, days, changed_at) VALUES (?1, ?2, ?3) \
                   ON CONFLICT (object_id) DO UPDATE SET days = ?2, changed_at = ?3";
        self.execute(sql, &[&holder, &former, &self.now()]).map(drop)
    }

    /// Raises the object's floor as far as is allowed, and returns it. What was removed at or before the floor
    /// may then be deleted.
    pub fn give_up_history(&self, id: ObjectId) -> Result<u64> {
        self.raise_floor(id, self.history_held(id, self.now())?.oldest())
    }

    /// Ends a table's Time Travel and fail-safe as of now. A live table keeps what its streams need.
    pub fn give_up_all_history(&self, table: &Object) -> Result<()> {
        let streams = self.held_by_streams(table.id, self.now())?.filter(|_| table.removed_version.is_none());
        self.raise_floor(table.id, streams.unwrap_or(self.version())).map(drop)
    }

    fn raise_floor(&self, id: ObjectId, floor: u64) -> Result<u64> {
        let floor = floor.max(self.history_floor(id)?);
        self.move_streams_above(id, floor)?;
        self.move_refreshes_above(id, floor)?;
        let sql = "INSERT INTO history_floors (object_id, floor_version) VALUES (?1, ?2) \
                   ON CONFLICT (object_id) DO UPDATE SET floor_version = ?2";
        self.execute(sql, &[&id, &floor]).map(|_| floor)
    }

    /// Trims the log of commits and the objects' revisions to the longest time that any setting reaches back.
    pub fn forget_old_commits(&self) -> Result<()> {
        let sql = "SELECT MAX(days) FROM (SELECT CAST(value AS BIGINT) AS days FROM parameters \
                   WHERE name IN (?1, ?2) UNION ALL SELECT days FROM former_retention) AS settings";
        let names = [RetentionSetting::TimeTravel, RetentionSetting::Extension].map(RetentionSetting::name);
        let longest: Option<u64> = self.query_one(sql, &[&names[0], &names[1]], |row| row.get(0))?;
        let cutoff = self.now() - days((longest.unwrap_or(0) + FAIL_SAFE_DAYS).max(STATEMENT_DAYS));
        // One commit from before the cutoff stays, to show that the log reaches that far.
        let sql = "SELECT version FROM commits WHERE committed_at <= ?1 \
                   ORDER BY committed_at DESC, version DESC LIMIT 1";
        let oldest: u64 = self.query_opt(sql, &[&cutoff], |row| row.get(0))?.unwrap_or(0);
        self.execute("DELETE FROM commits WHERE version < ?1", &[&oldest])?;
        self.execute("DELETE FROM object_revisions WHERE until_version <= ?1", &[&oldest])?;
        let sql = "DELETE FROM former_retention WHERE changed_at <= ?1";
        self.execute(sql, &[&(self.now() - days(FAIL_SAFE_DAYS))]).map(drop)
    }
}
