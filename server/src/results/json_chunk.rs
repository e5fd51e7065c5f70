//! Rows as JSON arrays of strings, separated by commas, with no brackets around the chunk.

use std::fmt::Write;

use arrow::array::{Array, AsArray, RecordBatch};
use moulin_types::variant::{JsonStyle, write_json};
use moulin_types::{
    Error, Result, ResultColumn, SqlType, TextFormats, TimestampKind, Value, decimal, format,
};

use super::{Encoding, OFFSET_BIAS_MINUTES, OpenChunk, chunk_buffer, ticks};

/// The parameters by which a request of the SQL API gets values formatted.
const OUTPUT_FORMATS: [&str; 7] =
    ["BINARY", "DATE", "TIME", "TIMESTAMP", "TIMESTAMP_LTZ", "TIMESTAMP_NTZ", "TIMESTAMP_TZ"];

/// How a request of the SQL API wants its cells.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ApiStyle {
    /// Which of [`OUTPUT_FORMATS`] it gave.
    given: [bool; 7],
    null_as_text: bool,
}

impl ApiStyle {
    pub fn new(parameters: &[(String, String)], null_as_text: bool) -> Self {
        let is_given = |kind| {
            parameters.iter().any(|(name, _)| name.eq_ignore_ascii_case(&format!("{kind}_OUTPUT_FORMAT")))
        };
        Self { given: OUTPUT_FORMATS.map(is_given), null_as_text }
    }

    fn cell(self, sql_type: SqlType) -> Cell {
        let name = sql_type.logical_name();
        let covers = |kind: &str| kind == name || (kind == "TIMESTAMP" && name.starts_with(kind));
        match sql_type {
            _ if OUTPUT_FORMATS.iter().zip(self.given).any(|(kind, given)| given && covers(kind)) => {
                Cell::Formatted
            }
            SqlType::Boolean => Cell::Formatted,
            SqlType::Time { .. } => Cell::Raw(SqlType::TIME),
            SqlType::Timestamp { kind, .. } => Cell::Raw(SqlType::Timestamp { kind, scale: 9 }),
            _ => Cell::Raw(sql_type),
        }
    }
}

#[derive(Clone, Copy)]
enum Cell {
    /// As drivers read a value of this type.
    Raw(SqlType),
    /// For people to read.
    Formatted,
}

pub(super) struct JsonRows<'a> {
    columns: Vec<(SqlType, Cell)>,
    formats: &'a TextFormats,
    null: &'static [u8],
}

impl<'a> JsonRows<'a> {
    pub(super) fn new(columns: &[ResultColumn], formats: &'a TextFormats, encoding: Encoding) -> Self {
        let cell = |sql_type| match encoding {
            Encoding::Display => Cell::Formatted,
            Encoding::Api(style) => style.cell(sql_type),
            Encoding::Json | Encoding::Arrow => Cell::Raw(sql_type),
        };
        let null_as_text = matches!(encoding, Encoding::Api(style) if style.null_as_text);
        Self {
            columns: columns.iter().map(|column| (column.sql_type, cell(column.sql_type))).collect(),
            formats,
            null: if null_as_text { b"\"null\"" } else { b"null" },
        }
    }

    pub(super) fn encode(&self, rows: &RecordBatch) -> Result<Vec<u8>> {
        let columns = self.columns.iter().zip(rows.columns());
        let columns: Vec<_> =
            columns.map(|(&kind, column)| (kind, column, column.as_string_view_opt())).collect();
        let (mut bytes, mut cell) = (Vec::new(), String::new());
        for row in 0..rows.num_rows() {
            bytes.extend_from_slice(if row == 0 { b"[" } else { b",[" });
            for (index, &((sql_type, style), column, texts)) in columns.iter().enumerate() {
                if index > 0 {
                    bytes.push(b',');
                }
                if let Some(texts) = texts.filter(|texts| texts.is_valid(row)) {
                    serde_json::to_writer(&mut bytes, texts.value(row)).map_err(Error::internal)?;
                    continue;
                }
                cell.clear();
                match (Value::at(sql_type, column, row), style) {
                    (Value::Null, _) => {
                        bytes.extend_from_slice(self.null);
                        continue;
                    }
                    (Value::Variant(variant), Cell::Formatted) => {
                        write_json(&mut cell, variant.as_variant(), JsonStyle::Compact, self.formats);
                    }
                    (value, Cell::Formatted) => {
                        format::write_value(&mut cell, sql_type, &value, self.formats)
                    }
                    (value, Cell::Raw(shown_as)) => write_cell(&mut cell, shown_as, value, self.formats),
                }
                serde_json::to_writer(&mut bytes, &cell).map_err(Error::internal)?;
            }
            bytes.push(b']');
        }
        Ok(bytes)
    }
}

#[derive(Default)]
pub(super) struct JsonChunk {
    bytes: Vec<u8>,
    follows_another: bool,
}

impl OpenChunk for JsonChunk {
    type Piece = Vec<u8>;

    fn append(&mut self, rows: &Self::Piece) -> Result<bool> {
        if self.bytes.is_empty() {
            self.bytes = chunk_buffer(self.follows_another);
        } else {
            self.bytes.push(b',');
        }
        self.bytes.extend_from_slice(rows);
        Ok(true)
    }

    fn byte_count(&self) -> usize {
        self.bytes.len()
    }

    fn take(&mut self) -> Result<Vec<u8>> {
        self.follows_another = true;
        Ok(std::mem::take(&mut self.bytes))
    }
}

fn write_cell(out: &mut String, sql_type: SqlType, value: Value, formats: &TextFormats) {
    let scale = match sql_type {
        SqlType::Number { scale, .. } | SqlType::Time { scale } | SqlType::Timestamp { scale, .. } => scale,
        _ => 0,
    };
    match value {
        Value::Null => {}
        Value::Boolean(flag) => out.push(if flag { '1' } else { '0' }),
        Value::Number(unscaled) => decimal::write(out, unscaled, scale),
        Value::Float(float) => write!(out, "{float:?}").expect("a string takes any text"),
        Value::Text(text) => *out = text,
        Value::Binary(bytes) => *out = hex::encode_upper(bytes),
        Value::Date(days) => decimal::write(out, days.into(), 0),
        Value::Time(nanos) => decimal::write(out, ticks(nanos.into(), scale), scale),
        Value::Timestamp(timestamp) => {
            decimal::write(out, ticks(timestamp.nanos, scale), scale);
            if matches!(sql_type, SqlType::Timestamp { kind: TimestampKind::Tz, .. }) {
                out.push(' ');
                decimal::write(out, (timestamp.offset_minutes + OFFSET_BIAS_MINUTES).into(), 0);
            }
        }
        Value::Variant(variant) => write_json(out, variant.as_variant(), JsonStyle::Indented, formats),
    }
}
