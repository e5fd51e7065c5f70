//! What a load wants from each record.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema};
use moulin_types::{Error, ErrorCode, Result, SqlType};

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
    /// The input of a transform on JSON or a binary format: each column is `$1:name` cast to the target's type.
    Members(Vec<Target>),
}

impl Shape {
    pub(crate) fn column_count(&self) -> usize {
        match self {
            Self::Positional(targets) | Self::ByName { targets, .. } | Self::Members(targets) => {
                targets.len()
            }
            Self::Raw { fields } => fields.len(),
        }
    }
}

/// The target, if any, of a format that gives each record as one value.
pub(crate) fn whole_record_targets(shape: &Shape, type_name: &str) -> Result<Vec<Target>> {
    let whole = |_| Target { name: "$1".to_owned(), sql_type: SqlType::Variant, nullable: true };
    match shape {
        Shape::Positional(targets) if matches!(&targets[..], [only] if only.sql_type.is_semi_structured()) => {
            Ok(targets.clone())
        }
        Shape::Raw { fields } if matches!(fields[..], [] | [1]) => Ok(fields.iter().map(whole).collect()),
        _ => Err(Error::compilation(
            ErrorCode::OneColumnFormat,
            format_args!(
                "{type_name} file format can produce one and only one column of type variant, object, or array. Load \
                 data into separate columns using the MATCH_BY_COLUMN_NAME copy option or copy with transformation."
            ),
        )),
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
