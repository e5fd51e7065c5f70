//! Columns and their bounds in Iceberg's types.

use moulin_storage::partition::Bounds;
use moulin_storage::{Column, TableSchema};
use moulin_types::{SqlType, TimestampKind, quote_identifier};
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

/// The error says what Iceberg lacks.
fn iceberg_type(sql_type: SqlType) -> Result<String, &'static str> {
    let name = match sql_type {
        SqlType::Number { precision, scale } => return Ok(format!("decimal({precision}, {scale})")),
        SqlType::Boolean | SqlType::Null => "boolean",
        SqlType::Float => "double",
        SqlType::Varchar { .. } => "string",
        SqlType::Binary { .. } => "binary",
        SqlType::Date => "date",
        SqlType::Timestamp { kind: TimestampKind::Ntz, .. } => "timestamp",
        SqlType::Timestamp { kind: TimestampKind::Ltz, .. } => "timestamptz",
        SqlType::Timestamp { kind: TimestampKind::Tz, .. } => return Err("keeps no offset"),
        SqlType::Time { .. } => return Err("reads no time that is stored in nanoseconds"),
        SqlType::Variant | SqlType::Object | SqlType::Array => {
            return Err("has no semi-structured type in format version 2");
        }
    };
    Ok(name.to_owned())
}

/// The schema's JSON, whose id follows from its fields. The error names every column that Iceberg cannot hold.
pub(crate) fn describe(schema: &TableSchema) -> Result<Value, String> {
    let (mut fields, mut refused) = (Vec::new(), Vec::new());
    for Column { field_id, name, sql_type, nullable, comment, .. } in &schema.columns {
        match iceberg_type(*sql_type) {
            Ok(kind) => {
                let mut field = json!({ "id": field_id, "name": name, "required": !nullable, "type": kind });
                if let Some(comment) = comment {
                    field["doc"] = json!(comment);
                }
                fields.push(field);
            }
            Err(lack) => {
                refused.push(format!("column {} is {sql_type}, and Iceberg {lack}", quote_identifier(name)));
            }
        }
    }
    if !refused.is_empty() {
        return Err(refused.join("; "));
    }
    let fields = Value::from(fields);
    let id = xxh3_64(fields.to_string().as_bytes()) >> 33;
    Ok(json!({ "type": "struct", "schema-id": id, "fields": fields }))
}

/// The lower and the upper bound, in Iceberg's binary form of single values.
pub(crate) fn encode_bounds(sql_type: SqlType, bounds: &Bounds) -> [Vec<u8>; 2] {
    match *bounds {
        Bounds::Integer(min, max) => [min, max].map(|bound| match sql_type {
            SqlType::Number { .. } => shortest_twos_complement(bound),
            SqlType::Date => (bound as i32).to_le_bytes().into(),
            SqlType::Timestamp { .. } => ((bound / 1000) as i64).to_le_bytes().into(),
            _ => vec![bound as u8],
        }),
        // Iceberg orders -0 below +0, which the statistics do not tell apart.
        Bounds::Float(min, max) => [(min, -0.0), (max, 0.0)].map(|(bits, zero)| {
            let bound = f64::from_bits(bits);
            f64::to_le_bytes(if bound == 0.0 { zero } else { bound }).into()
        }),
        Bounds::Text(ref min, ref max) => [min, max].map(|bound| bound.as_bytes().to_vec()),
        Bounds::Binary(ref min, ref max) => [min.clone(), max.clone()],
    }
}

fn shortest_twos_complement(value: i128) -> Vec<u8> {
    let sign_bits = if value < 0 { value.leading_ones() } else { value.leading_zeros() };
    value.to_be_bytes()[(sign_bits as usize - 1) / 8..].to_vec()
}
