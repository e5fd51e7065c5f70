//! What a load wants from each record.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema};
use moulin_types::{Error, Result, SqlType};

/// A column to fill.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub name: String,
    pub sql_type: SqlType,
    pub nullable: bool,
}

/// How a record's fields become columns.
#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    /// The nth field fills the nth target. JSON needs exactly one, semi-structured, target.
    Positional(Vec<Target>),
    /// MATCH_BY_COLUMN_NAME: other fields are dropped, and absent targets are NULL.
    ByName { targets: Vec<Target>, case_sensitive: bool },
    /// The input of a transform: the `n` of each wanted `$n`, from 1. CSV gives VARCHAR, NULL past the
    /// record's end, and does not count fields. JSON gives `$1` as VARIANT.
    Raw { fields: Vec<usize> },
}

impl Shape {
    pub(crate) fn column_count(&self) -> usize {
        match self {
            Self::Positional(targets) | Self::ByName { targets, .. } => targets.len(),
            Self::Raw { fields } => fields.len(),
        }
    }
}

/// A batch with one column for each target, in whichever Arrow form the column took.
pub(crate) fn batch_of(targets: &[Target], columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let fields = targets
        .iter()
        .zip(&columns)
        .map(|(target, column)| Field::new(&target.name, column.data_type().clone(), true));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    RecordBatch::try_new_with_options(schema, columns, &RecordBatchOptions::new().with_row_count(Some(rows)))
        .map_err(Error::internal)
}
