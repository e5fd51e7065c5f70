//! The columns of the tables of rejects, and where each one's values come from.

use moulin_engine::SourceColumn;
use moulin_storage::ledger::LoadRecord;
use moulin_types::{Result, SqlType, Value};

use crate::load::rejects::Stored;

/// A load, and whether a replay may try its rejects.
pub(super) struct Load {
    pub record: LoadRecord,
    pub is_replayable: bool,
    /// A policy keeps its records from the session.
    pub is_hidden: bool,
}

/// A column of one of these tables.
#[derive(Clone, Copy)]
pub(super) enum Field {
    Stored(Stored),
    OfLoad(&'static str, SqlType, fn(&Load) -> Value),
    /// In SQL, from the other columns.
    Computed(&'static str, SqlType, &'static str),
}

const fn source(name: &'static str) -> Field {
    Field::OfLoad(name, SqlType::TEXT, |load| {
        format!("{}{}", load.record.stage_location, load.record.file_name).into()
    })
}

pub(super) const VALIDATE: [Field; 12] = [
    Field::Stored(Stored::Error),
    source("FILE"),
    Field::Stored(Stored::Line),
    Field::Stored(Stored::Character),
    Field::Stored(Stored::ByteOffset),
    Field::Stored(Stored::Category),
    Field::Stored(Stored::Code),
    Field::Stored(Stored::SqlState),
    Field::Stored(Stored::ColumnName),
    Field::Stored(Stored::RowNumber),
    Field::Stored(Stored::RowStartLine),
    Field::Stored(Stored::Record),
];

/// Snowflake's five columns, and then the same facts as plain ones.
pub(super) const ERROR_TABLE: [Field; 17] = [
    Field::OfLoad("TIMESTAMP", SqlType::TIMESTAMP_LTZ, |load| load.record.loaded_at.into()),
    Field::OfLoad("QUERY_ID", SqlType::TEXT, |load| load.record.query_id.clone().into()),
    Field::Computed("ERROR_CODE", SqlType::INTEGER, "CODE"),
    Field::Computed(
        "ERROR_METADATA",
        SqlType::Object,
        "OBJECT_CONSTRUCT('error_code', CODE, 'error_message', ERROR, 'error_source', COLUMN_NAME,
           'sql_state', SQL_STATE, 'service', SERVICE,
           'details', OBJECT_CONSTRUCT('pipe_name', PIPE_NAME, 'stage_location', STAGE_LOCATION,
             'file_name', FILE_NAME, 'row_number', ROW_NUMBER, 'row_start_line', ROW_START_LINE, 'line', LINE,
             'character', \"CHARACTER\", 'byte_offset', BYTE_OFFSET))",
    ),
    Field::Computed(
        "ERROR_DATA",
        SqlType::Variant,
        r"OBJECT_CONSTRUCT('$1', RTRIM(REJECTED_RECORD, '\r\n'))",
    ),
    source("SOURCE"),
    Field::OfLoad("PIPE_NAME", SqlType::TEXT, |load| {
        load.record.pipe.as_ref().map(|pipe| pipe.name.to_string()).into()
    }),
    Field::Stored(Stored::RowNumber),
    Field::Stored(Stored::Line),
    Field::Stored(Stored::Character),
    Field::Stored(Stored::ByteOffset),
    Field::Stored(Stored::ColumnName),
    Field::Stored(Stored::Error),
    Field::Stored(Stored::Record),
    Field::Computed(
        "RAW_RECORD",
        SqlType::Binary { length: SqlType::BINARY_LENGTH_MAX },
        "COALESCE(INVALID_BYTES, TO_BINARY(REJECTED_RECORD, 'UTF-8'))",
    ),
    Field::Stored(Stored::RecordMetadata),
    Field::Computed("REPLAYABLE", SqlType::Boolean, "HAS_RECIPE AND DECODABLE"),
];

/// What only the computed columns need.
pub(super) const ERROR_TABLE_HIDDEN: [Field; 9] = [
    Field::Stored(Stored::RowStartLine),
    Field::Stored(Stored::Code),
    Field::Stored(Stored::SqlState),
    Field::Stored(Stored::InvalidBytes),
    Field::Stored(Stored::Decodable),
    Field::OfLoad("HAS_RECIPE", SqlType::Boolean, |load| load.is_replayable.into()),
    Field::OfLoad("STAGE_LOCATION", SqlType::TEXT, |load| load.record.stage_location.as_str().into()),
    Field::OfLoad("FILE_NAME", SqlType::TEXT, |load| load.record.file_name.as_str().into()),
    Field::OfLoad("SERVICE", SqlType::TEXT, |Load { record, .. }| match &record.pipe {
        None => "copy".into(),
        Some(_) if !record.is_of_file() => "snowpipe_streaming".into(),
        Some(_) => "snowpipe".into(),
    }),
];

impl Field {
    pub fn column(self) -> Result<SourceColumn> {
        Ok(match self {
            Self::Stored(stored) => SourceColumn::new(stored.name(), stored.sql_type()),
            Self::OfLoad(name, sql_type, _) => SourceColumn::new(name, sql_type),
            Self::Computed(name, sql_type, sql) => {
                SourceColumn { expr: Some(moulin_sql::parse_expr(sql)?), ..SourceColumn::new(name, sql_type) }
            }
        })
    }
}
