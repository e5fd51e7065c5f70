//! The METADATA$ columns, which say where a record came from.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, UInt32Array};
use jiff::Timestamp;
use moulin_formats::Decoded;
use moulin_types::{ColumnBuilder, Error, Result, SqlType, TextFormats, TimestampKind, Value};
use serde::{Deserialize, Serialize};

/// The highest `n` of a `$n`.
pub(crate) const FIELD_NUMBER_MAX: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Metadata {
    FileName,
    RowNumber,
    ContentKey,
    LastModified,
    StartScanTime,
    /// What a broker or a channel says about a record. Files have none.
    Record,
}

impl Metadata {
    /// Those that a file has.
    pub const ALL: [Self; 5] =
        [Self::FileName, Self::RowNumber, Self::ContentKey, Self::LastModified, Self::StartScanTime];

    /// One of a file's, by its upper-case name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::FileName => "METADATA$FILENAME",
            Self::RowNumber => "METADATA$FILE_ROW_NUMBER",
            Self::ContentKey => "METADATA$FILE_CONTENT_KEY",
            Self::LastModified => "METADATA$FILE_LAST_MODIFIED",
            Self::StartScanTime => "METADATA$START_SCAN_TIME",
            Self::Record => "METADATA$RECORD",
        }
    }

    pub fn sql_type(self) -> SqlType {
        match self {
            Self::FileName | Self::ContentKey => SqlType::TEXT,
            Self::RowNumber => SqlType::Number { precision: 18, scale: 0 },
            Self::LastModified => SqlType::Timestamp { kind: TimestampKind::Ntz, scale: 3 },
            Self::StartScanTime => SqlType::TIMESTAMP_LTZ,
            Self::Record => SqlType::Variant,
        }
    }
}

/// The values of a file's METADATA$ columns.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct FileFacts {
    pub path: String,
    /// Worked out only if it is used, since that takes a pass over the file.
    pub content_key: Option<String>,
    pub modified: Timestamp,
    pub scan_started: Timestamp,
}

impl FileFacts {
    /// A value for each row of the batch. `records_before` counts the file's records ahead of the block.
    pub fn array(&self, kind: Metadata, decoded: &Decoded, records_before: u64) -> Result<ArrayRef> {
        let value = match kind {
            Metadata::RowNumber => return Ok(numbers(decoded, |record| records_before + record as u64 + 1)),
            Metadata::FileName => self.path.as_str().into(),
            Metadata::ContentKey => self.content_key.clone().into(),
            Metadata::LastModified => {
                Timestamp::from_millisecond(self.modified.as_millisecond()).map_err(Error::internal)?.into()
            }
            Metadata::StartScanTime => self.scan_started.into(),
            Metadata::Record => Value::Null,
        };
        repeat(kind.sql_type(), &value, decoded.batch.num_rows())
    }
}

/// Where the records of one decoded block came from.
#[derive(Clone, Copy)]
pub(super) enum Provenance<'a> {
    /// They follow this many records of a file.
    Block { facts: &'a FileFacts, records_before: u64 },
    /// Each has a number of its own, and perhaps a VARIANT of metadata.
    Records { facts: &'a FileFacts, numbers: &'a [u64], metadata: Option<&'a ArrayRef> },
}

impl Provenance<'_> {
    pub fn array(self, kind: Metadata, decoded: &Decoded) -> Result<ArrayRef> {
        match (self, kind) {
            (Self::Block { facts, records_before }, _) => facts.array(kind, decoded, records_before),
            (Self::Records { numbers: all, .. }, Metadata::RowNumber) => {
                Ok(numbers(decoded, |record| all[record]))
            }
            (Self::Records { metadata: Some(all), .. }, Metadata::Record) if decoded.rejected.is_empty() => {
                Ok(Arc::clone(all))
            }
            (Self::Records { metadata: Some(all), .. }, Metadata::Record) => {
                Ok(arrow::compute::take(all, &UInt32Array::from_iter_values(decoded.row_records()), None)?)
            }
            (Self::Records { facts, .. }, _) => facts.array(kind, decoded, 0),
        }
    }
}

fn numbers(decoded: &Decoded, number_of: impl Fn(usize) -> u64) -> ArrayRef {
    let numbers = decoded.row_records().map(|record| number_of(record as usize).cast_signed());
    Arc::new(Int64Array::from_iter_values(numbers))
}

/// A column that holds one value in every row.
pub(crate) fn repeat(sql_type: SqlType, value: &Value, rows: usize) -> Result<ArrayRef> {
    let mut one = ColumnBuilder::new(sql_type, TextFormats::standard(), 1);
    one.append_value(value);
    Ok(arrow::compute::take(&one.finish(), &UInt32Array::from_value(0, rows), None)?)
}

/// The `n` of `$n`. Any other name is left for the binder to refuse.
pub(crate) fn field_number(name: &str) -> Option<usize> {
    let digits = name.strip_prefix('$').filter(|digits| !digits.starts_with(['0', '+']))?;
    digits.parse().ok().filter(|&field| field <= FIELD_NUMBER_MAX)
}
