//! Values to text, as `TO_VARCHAR` gives them.

mod fixed;
mod float;
mod model;

use base64::Engine;

pub use float::write_float;
pub(crate) use float::write_scientific;
pub use model::FormatModel;

use crate::variant::{self, VariantValue};
use crate::{BinaryFormat, SqlType, TextFormats, Timestamp, TimestampKind, Value, calendar, decimal};

/// Appends nothing for NULL. A VARIANT that holds text gives it bare, and a container gives compact JSON.
pub fn write_value(out: &mut String, sql_type: SqlType, value: &Value, formats: &TextFormats) {
    match value {
        Value::Null => {}
        Value::Boolean(flag) => out.push_str(if *flag { "true" } else { "false" }),
        Value::Number(unscaled) => {
            let scale = sql_type.number_scale();
            decimal::write(out, *unscaled, scale);
        }
        Value::Float(float) => write_float(out, *float),
        Value::Text(text) => out.push_str(text),
        Value::Binary(bytes) => write_binary(out, bytes, formats.binary_output),
        Value::Date(_) => write_temporal(out, sql_type, value, &formats.date_output, formats),
        Value::Time(_) => write_temporal(out, sql_type, value, &formats.time_output, formats),
        Value::Timestamp(_) => {
            write_temporal(out, sql_type, value, formats.timestamp_output(kind_of(sql_type)), formats)
        }
        Value::Variant(owned) => match owned.as_variant().get() {
            VariantValue::Text(text) => out.push_str(text),
            VariantValue::Scalar(inner) => write_value(out, inner.sql_type, &inner.value, formats),
            _ => variant::write_json(out, owned.as_variant(), variant::JsonStyle::Compact, formats),
        },
    }
}

pub fn to_text(sql_type: SqlType, value: &Value, formats: &TextFormats) -> String {
    let mut text = String::new();
    write_value(&mut text, sql_type, value, formats);
    text
}

fn kind_of(sql_type: SqlType) -> TimestampKind {
    if let SqlType::Timestamp { kind, .. } = sql_type { kind } else { TimestampKind::Ntz }
}

/// A date, time or timestamp in `model`, as `TO_CHAR` gives it. Any other value appends nothing.
pub fn write_temporal(
    out: &mut String,
    sql_type: SqlType,
    value: &Value,
    model: &FormatModel,
    formats: &TextFormats,
) {
    let local = match *value {
        Value::Date(days) => Timestamp::from_nanos(calendar::join_day(days, 0)),
        Value::Time(nanos) => Timestamp::from_nanos(nanos.into()),
        Value::Timestamp(timestamp) => calendar::localize(timestamp, kind_of(sql_type), &formats.time_zone),
        _ => return,
    };
    model.write(out, local);
}

pub fn write_binary(out: &mut String, bytes: &[u8], format: BinaryFormat) {
    match format {
        BinaryFormat::Hex => out.push_str(&hex::encode_upper(bytes)),
        BinaryFormat::Base64 => base64::prelude::BASE64_STANDARD.encode_string(bytes, out),
        BinaryFormat::Utf8 => out.push_str(&String::from_utf8_lossy(bytes)),
    }
}
