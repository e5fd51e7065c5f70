//! Finding the range of a key in a partition, and keeping it in the catalog.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::DataType;
use moulin_types::Result;
use serde::{Deserialize, Serialize};

use super::Key;
use super::values::{Plain, SortKeys, for_each_value, rank};
use crate::catalog::sql::Json;
use crate::encryption::Sealed;
use crate::partition::{Bounds, PrefixRange};
use crate::{ObjectId, Partition, PartitionId, Reader, Store, TableSchema, Transaction};

/// The least and the greatest sort key. Two ranges that only touch do not overlap, since rows with one key may
/// fill any number of partitions.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct KeyRange {
    pub min: Vec<u128>,
    pub max: Vec<u128>,
}

/// What a key's values are in a partition, deleted rows included.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Survey {
    pub range: KeyRange,
    pub is_sorted: bool,
    /// For each of the key's expressions.
    pub parts: Vec<PartBounds>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PartBounds {
    pub nulls: u64,
    pub bounds: Option<Bounds>,
}

#[derive(Clone, Default)]
struct Extremes {
    nulls: u64,
    integers: Option<(i128, i128)>,
    bytes: PrefixRange,
    is_text: bool,
}

impl Extremes {
    fn include(&mut self, values: &ArrayRef) -> Result<()> {
        self.is_text = *values.data_type() == DataType::Utf8View;
        for_each_value(values, |value| match value {
            None => self.nulls += 1,
            Some(Plain::Bytes(bytes)) => self.bytes.include(bytes),
            Some(Plain::Integer(integer)) => {
                let (min, max) = self.integers.unwrap_or((integer, integer));
                self.integers = Some((min.min(integer), max.max(integer)));
            }
        })
    }

    fn finish(self) -> PartBounds {
        let bounds = match self.integers {
            Some((min, max)) => Some(Bounds::Integer(min, max)),
            None if self.is_text => self.bytes.text_bounds(),
            None => self.bytes.binary_bounds(),
        };
        PartBounds { nulls: self.nulls, bounds }
    }
}

impl Key {
    /// The range, if the partition's statistics tell it exactly.
    pub(super) fn range_by_statistics(&self, partition: &Partition) -> Option<KeyRange> {
        let stats = partition.stats.column(self.inputs.first().filter(|_| self.is_bare_column)?.field_id)?;
        let Bounds::Integer(min, max) = *stats.bounds.as_ref()? else { return None };
        let max = (stats.nulls == 0).then_some(Plain::Integer(max));
        Some(KeyRange { min: vec![rank(Some(Plain::Integer(min)))], max: vec![rank(max)] })
    }
}

impl Store {
    /// The key's values, a batch at a time. Those of deleted rows are among them, as Time Travel and streams read
    /// these too. The partition's statistics must have been completed.
    pub(super) fn key_values<'k>(
        &self,
        partition: &Partition,
        key: &'k Key,
    ) -> Result<impl Iterator<Item = Result<Vec<ArrayRef>>> + use<'k>> {
        let mut whole = partition.clone();
        whole.deleted = Arc::default();
        let batches = self.read_partition(&whole, &TableSchema { columns: key.inputs.clone() })?;
        Ok(batches.map(|batch| (key.evaluate)(&batch?)))
    }

    pub(super) fn survey(&self, partition: &Partition, key: &Key) -> Result<Survey> {
        let (mut range, mut is_sorted, mut extremes) = (KeyRange::default(), true, Vec::new());
        for parts in self.key_values(partition, key)? {
            let parts = parts?;
            extremes.resize(parts.len(), Extremes::default());
            extremes.iter_mut().zip(&parts).try_for_each(|(extremes, part)| extremes.include(part))?;
            for row in SortKeys::of(&parts)?.rows() {
                if range.min.is_empty() || row < &range.min[..] {
                    row.clone_into(&mut range.min);
                }
                if row < &range.max[..] {
                    is_sorted = false;
                } else {
                    row.clone_into(&mut range.max);
                }
            }
        }
        Ok(Survey { range, is_sorted, parts: extremes.into_iter().map(Extremes::finish).collect() })
    }
}

impl Reader {
    /// Those of the table's present partitions that have been surveyed for the key.
    pub(super) fn surveys(&self, table: ObjectId, signature: u64) -> Result<HashMap<PartitionId, Survey>> {
        let sql = "SELECT c.partition_id, c.survey FROM partitions p JOIN clustered_partitions c ON c.partition_id = p.id
                   WHERE p.table_id = ?1 AND p.removed_version IS NULL AND c.signature = ?2";
        let surveys =
            self.query_rows(sql, &[&table, &signature], |row| Ok((row.get(0)?, row.get::<Json<_>>(1)?.0)))?;
        Ok(surveys.into_iter().collect())
    }

    /// Fails if the partition has a survey that cannot be read.
    pub(crate) fn check_survey(&self, partition: PartitionId) -> Result<()> {
        let sql = "SELECT survey FROM clustered_partitions WHERE partition_id = ?1";
        self.query_opt(sql, &[&partition], |row| row.get::<Json<Survey>>(0)).map(drop)
    }

    /// The bounds of each of a key's expressions, in those partitions for which they are known.
    pub fn key_bounds(
        &self,
        table: ObjectId,
        signature: u64,
    ) -> Result<HashMap<PartitionId, Vec<PartBounds>>> {
        Ok(self.surveys(table, signature)?.into_iter().map(|(id, survey)| (id, survey.parts)).collect())
    }
}

impl Transaction<'_> {
    /// Puts a partition in a run, unless it has left its table.
    pub(super) fn record_survey(
        &self,
        (partition, survey): (PartitionId, &Survey),
        signature: u64,
        run: i64,
        is_pending: bool,
    ) -> Result<()> {
        self.send(
            "INSERT INTO clustered_partitions (partition_id, table_id, signature, run, is_pending, survey)
             SELECT id, table_id, ?2, ?3, ?4, ?5 FROM partitions WHERE id = ?1 AND removed_version IS NULL
             ON CONFLICT (partition_id) DO UPDATE SET signature = excluded.signature, run = excluded.run,
               is_pending = excluded.is_pending, survey = excluded.survey",
            &[&partition, &signature, &run, &is_pending, &self.sealed_json(Sealed::KeySurvey, survey)?],
        )
    }
}
