//! Rows as JSON arrays of strings, separated by commas, with no brackets around the chunk.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::RecordBatch;
use moulin_types::variant::{JsonStyle, write_json};
use moulin_types::{
    Error, Result, ResultColumn, SqlType, TextFormats, TimestampKind, Value, decimal, format,
};

use super::{OFFSET_BIAS_MINUTES, OpenChunk, ticks};

pub(super) struct JsonChunk {
    types: Vec<SqlType>,
    formats: Arc<TextFormats>,
    for_display: bool,
    bytes: Vec<u8>,
}

impl JsonChunk {
    pub(super) fn new(columns: &[ResultColumn], formats: Arc<TextFormats>, for_display: bool) -> Self {
        Self {
            types: columns.iter().map(|column| column.sql_type).collect(),
            formats,
            for_display,
            bytes: Vec::new(),
        }
    }
}

impl OpenChunk for JsonChunk {
    fn append(&mut self, rows: &RecordBatch) -> Result<bool> {
        let mut cell = String::new();
        for row in 0..rows.num_rows() {
            self.bytes.extend_from_slice(if self.bytes.is_empty() { b"[" } else { b",[" });
            for (index, (&sql_type, column)) in self.types.iter().zip(rows.columns()).enumerate() {
                if index > 0 {
                    self.bytes.push(b',');
                }
                cell.clear();
                match Value::at(sql_type, column, row) {
                    Value::Null => {
                        self.bytes.extend_from_slice(b"null");
                        continue;
                    }
                    Value::Variant(variant) if self.for_display => {
                        write_json(&mut cell, variant.as_variant(), JsonStyle::Compact, &self.formats);
                    }
                    value if self.for_display => {
                        format::write_value(&mut cell, sql_type, &value, &self.formats)
                    }
                    value => write_cell(&mut cell, sql_type, value, &self.formats),
                }
                serde_json::to_writer(&mut self.bytes, &cell).map_err(Error::internal)?;
            }
            self.bytes.push(b']');
        }
        Ok(true)
    }

    fn byte_count(&self) -> usize {
        self.bytes.len()
    }

    fn take(&mut self) -> Result<Vec<u8>> {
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
