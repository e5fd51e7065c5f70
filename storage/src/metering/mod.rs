//! The compute that objects have used, by the hour, and what of it counts against each resource monitor.

use jiff::{SignedDuration, Timestamp};
use moulin_types::{Error, ObjectName, Result};

use crate::{Object, ObjectId, ObjectKind, Reader, Transaction};

pub(crate) const KEPT: SignedDuration = SignedDuration::from_hours(365 * 24);
const HOUR_SECONDS: i64 = 3600;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub micros: u64,
    pub nanocredits: u64,
}

#[derive(Clone, Debug)]
pub struct HourlyUsage {
    pub start: Timestamp,
    pub object: ObjectId,
    pub kind: ObjectKind,
    pub name: ObjectName,
    pub amount: Amount,
}

impl Reader {
    /// The oldest first.
    pub fn compute_usage(&self) -> Result<Vec<HourlyUsage>> {
        let sql = "SELECT hour_start, object_id, kind, database_name, schema_name, name, micros, nanocredits
                   FROM compute_usage ORDER BY hour_start, object_id";
        self.query_rows(sql, &[], |row| {
            Ok(HourlyUsage {
                start: row.get(0)?,
                object: row.get(1)?,
                kind: row.get(2)?,
                name: ObjectName { database: row.get(3)?, schema: row.get(4)?, name: row.get(5)? },
                amount: Amount { micros: row.get(6)?, nanocredits: row.get(7)? },
            })
        })
    }

    /// The nanocredits of the period that began then.
    pub fn monitor_usage(&self, monitor: ObjectId, period_start: Timestamp) -> Result<u64> {
        let sql = "SELECT nanocredits FROM monitor_usage WHERE monitor_id = ?1 AND period_start = ?2";
        Ok(self.query_opt(sql, &[&monitor, &period_start], |row| row.get(0))?.unwrap_or(0))
    }
}

impl Transaction<'_> {
    /// When it began.
    pub(crate) fn present_hour(&self) -> Result<Timestamp> {
        Timestamp::from_second(self.now().as_second() / HOUR_SECONDS * HOUR_SECONDS).map_err(Error::internal)
    }

    /// Adds to the present hour, and forgets the hours that are a year old.
    pub fn add_compute_usage(&self, object: &Object, Amount { micros, nanocredits }: Amount) -> Result<()> {
        let hour = self.present_hour()?;
        let ObjectName { database, schema, name } = self.full_name(object)?;
        self.execute(
            "INSERT INTO compute_usage
               (hour_start, object_id, kind, database_name, schema_name, name, micros, nanocredits)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
             ON CONFLICT (hour_start, object_id) DO UPDATE SET
               database_name = excluded.database_name, schema_name = excluded.schema_name, name = excluded.name,
               micros = compute_usage.micros + excluded.micros,
               nanocredits = compute_usage.nanocredits + excluded.nanocredits",
            &[&hour, &object.id, &object.kind, &database, &schema, &name, &micros, &nanocredits],
        )?;
        self.execute("DELETE FROM compute_usage WHERE hour_start < ?1", &[&(hour - KEPT)]).map(drop)
    }

    /// A monitor keeps only its latest period.
    pub fn set_monitor_usage(
        &self,
        monitor: ObjectId,
        period_start: Timestamp,
        nanocredits: u64,
    ) -> Result<()> {
        self.forget_monitor_usage(monitor)?;
        let sql = "INSERT INTO monitor_usage (monitor_id, period_start, nanocredits) VALUES (?1, ?2, ?3)";
        self.execute(sql, &[&monitor, &period_start, &nanocredits]).map(drop)
    }

    pub fn forget_monitor_usage(&self, monitor: ObjectId) -> Result<()> {
        self.execute("DELETE FROM monitor_usage WHERE monitor_id = ?1", &[&monitor]).map(drop)
    }
}
