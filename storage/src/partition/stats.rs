//! What the catalog knows of a partition's values without opening it.
//!
//! Bounds are sound, and exact for everything but text, binary and the sign of a floating-point zero.

use moulin_types::decimal;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionStats {
    /// One entry for each column that the partition stores, in order of field id.
    pub columns: Vec<ColumnStats>,
}

impl PartitionStats {
    /// `None` means that the partition does not store the column, which then has its initial value.
    pub fn column(&self, field_id: u32) -> Option<&ColumnStats> {
        let index = self.columns.binary_search_by_key(&field_id, |column| column.field_id).ok()?;
        Some(&self.columns[index])
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnStats {
    pub field_id: u32,
    pub nulls: u64,
    /// Of a NUMBER column when the partition was written. The column's own may have grown since.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub scale: u8,
    /// Whether some value does not fit the type's narrow Arrow form.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub wide: bool,
    /// Absent when every value is NULL, for semi-structured columns, and where a FLOAT is NaN.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bounds: Option<Bounds>,
}

fn is_zero(scale: &u8) -> bool {
    *scale == 0
}

impl ColumnStats {
    /// The statistics of a NUMBER column at a greater scale, which its values fit.
    pub(crate) fn at_scale(&self, scale: u8) -> Self {
        let Some(Bounds::Integer(min, max)) = self.bounds else { return Self { scale, ..self.clone() } };
        let [min, max] = [min, max].map(|bound| bound * decimal::pow10(scale - self.scale));
        let wide = [min, max].iter().any(|&bound| i64::try_from(bound).is_err());
        Self { scale, wide, bounds: Some(Bounds::Integer(min, max)), ..*self }
    }
}

/// No value is below the first member or above the second.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Bounds {
    /// Numbers and timestamps as in their wide form, days, nanoseconds of the day, or 0 and 1 for booleans.
    Integer(i128, i128),
    /// The bits of each `f64`, because JSON has no infinities.
    Float(u64, u64),
    Text(String, String),
    Binary(Vec<u8>, Vec<u8>),
}
