//! What reclustering and the building of filters have done, by the hour, and why reclustering failed.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use moulin_types::{Error, ObjectName, Result};

use crate::catalog::sql::Unsealed;
use crate::encryption::Sealed;
use crate::maintenance::Pace;
use crate::metering::KEPT;
use crate::{ObjectId, Reader, Transaction};

/// Of each table.
const ERRORS_KEPT: u64 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Clustering,
    SearchOptimization,
}

impl Service {
    fn label(self) -> &'static str {
        match self {
            Self::Clustering => "clustering",
            Self::SearchOptimization => "search",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Work {
    /// Without the rests.
    pub micros: u64,
    /// Of the partitions that were reclustered, or of the filters that were built.
    pub bytes: u64,
    pub rows: u64,
}

#[derive(Clone, Debug)]
pub struct HourlyWork {
    pub start: Timestamp,
    pub table: ObjectId,
    pub schema: ObjectId,
    pub database: ObjectId,
    pub name: ObjectName,
    pub work: Work,
}

/// Times a step, and stands still while that rests.
pub(super) struct Stopwatch<'a, 'p> {
    pace: &'a mut Pace<'p>,
    since: Instant,
    before: Duration,
}

impl<'a, 'p> Stopwatch<'a, 'p> {
    pub fn start(pace: &'a mut Pace<'p>) -> Self {
        Self { pace, since: Instant::now(), before: Duration::ZERO }
    }

    pub fn pace(&mut self) -> Result<()> {
        self.before += self.since.elapsed();
        (self.pace)().map(|()| self.since = Instant::now())
    }

    pub fn work(&self, bytes: u64, rows: u64) -> Work {
        Work { micros: (self.before + self.since.elapsed()).as_micros() as u64, bytes, rows }
    }
}

impl Reader {
    /// The hours that start within the range, the oldest first.
    pub fn layout_work(
        &self,
        service: Service,
        starts: RangeInclusive<Timestamp>,
    ) -> Result<Vec<HourlyWork>> {
        self.query_rows(
            "SELECT hour_start, table_id, schema_id, database_id, database_name, schema_name, name, micros,
               byte_count, row_count
             FROM layout_work WHERE service = ?1 AND hour_start >= ?2 AND hour_start <= ?3
             ORDER BY hour_start, table_id",
            &[&service.label(), starts.start(), starts.end()],
            |row| {
                Ok(HourlyWork {
                    start: row.get(0)?,
                    table: row.get(1)?,
                    schema: row.get(2)?,
                    database: row.get(3)?,
                    name: ObjectName { database: row.get(4)?, schema: row.get(5)?, name: row.get(6)? },
                    work: Work { micros: row.get(7)?, bytes: row.get(8)?, rows: row.get(9)? },
                })
            },
        )
    }

    /// The latest first.
    pub fn clustering_errors(&self, table: ObjectId, limit: u64) -> Result<Vec<(Timestamp, String)>> {
        let sql = "SELECT failed_at, message FROM clustering_errors WHERE table_id = ?1 ORDER BY failed_at DESC LIMIT ?2";
        self.query_rows(sql, &[&table, &limit], |row| Ok((row.get(0)?, row.get::<Unsealed>(1)?.0)))
    }
}

impl Transaction<'_> {
    /// Adds to the present hour, and forgets the hours that are a year old.
    pub(super) fn add_work(&self, service: Service, table: ObjectId, work: Work) -> Result<()> {
        let Some(table) = self.object(table)? else { return Ok(()) };
        let database_id = self.object(table.parent)?.map_or(ObjectId::ACCOUNT, |schema| schema.parent);
        let (hour, ObjectName { database, schema, name }) = (self.present_hour()?, self.full_name(&table)?);
        self.send(
            "INSERT INTO layout_work (service, hour_start, table_id, schema_id, database_id, database_name,
               schema_name, name, micros, byte_count, row_count)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11)
             ON CONFLICT (service, hour_start, table_id) DO UPDATE SET
               schema_id = excluded.schema_id, database_id = excluded.database_id,
               database_name = excluded.database_name, schema_name = excluded.schema_name, name = excluded.name,
               micros = layout_work.micros + excluded.micros,
               byte_count = layout_work.byte_count + excluded.byte_count,
               row_count = layout_work.row_count + excluded.row_count",
            &[
                &service.label(),
                &hour,
                &table.id,
                &table.parent,
                &database_id,
                &database,
                &schema,
                &name,
                &work.micros,
                &work.bytes,
                &work.rows,
            ],
        )?;
        let sql = "DELETE FROM layout_work WHERE service = ?1 AND hour_start < ?2";
        self.send(sql, &[&service.label(), &(hour - KEPT)])
    }

    pub(crate) fn add_clustering_error(&self, table: ObjectId, error: &Error) -> Result<()> {
        self.send(
            "INSERT INTO clustering_errors (table_id, failed_at, message) VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING",
            &[&table, &self.now(), &self.sealed_text(Sealed::ClusteringError, error.to_string())?],
        )?;
        self.send(
            "DELETE FROM clustering_errors WHERE table_id = ?1 AND failed_at <= (
               SELECT failed_at FROM clustering_errors WHERE table_id = ?1 ORDER BY failed_at DESC LIMIT 1 OFFSET ?2)",
            &[&table, &ERRORS_KEPT],
        )
    }
}
