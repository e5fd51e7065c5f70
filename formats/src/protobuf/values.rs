//! What each Protobuf value becomes.

use moulin_types::calendar::{CivilDate, NANOS_PER_SECOND};
use moulin_types::variant::VariantWriter;
use moulin_types::{Result, SqlType, Timestamp, Value as SqlValue, decimal};
use prost_reflect::{
    DynamicMessage, FieldDescriptor, Kind, MapKey, MessageDescriptor, ReflectMessage, Value,
};

use super::bad;

/// The years 1 to 9999.
const TIMESTAMP_SECONDS: std::ops::Range<i64> = -62_135_596_800..253_402_300_800;

/// A message type that stands for one value.
enum WellKnown {
    Timestamp,
    Date,
    TimeOfDay,
    Decimal,
    /// Its value is that of its one field.
    Wrapper,
    /// `google.protobuf.Value`: whichever field is set.
    Json,
}

impl WellKnown {
    fn of(descriptor: &MessageDescriptor) -> Option<Self> {
        Some(match descriptor.full_name() {
            "google.type.Date" => Self::Date,
            "google.type.TimeOfDay" => Self::TimeOfDay,
            "confluent.type.Decimal" => Self::Decimal,
            name => match name.strip_prefix("google.protobuf.")? {
                "Timestamp" => Self::Timestamp,
                "Value" => Self::Json,
                "BoolValue" | "BytesValue" | "DoubleValue" | "FloatValue" | "Int32Value" | "Int64Value"
                | "ListValue" | "StringValue" | "Struct" | "UInt32Value" | "UInt64Value" => Self::Wrapper,
                _ => return None,
            },
        })
    }
}

pub(super) fn sql_type(field: &FieldDescriptor) -> SqlType {
    match field.kind() {
        _ if field.is_list() || field.is_map() => SqlType::Variant,
        Kind::Bool => SqlType::Boolean,
        Kind::Float | Kind::Double => SqlType::Float,
        Kind::String | Kind::Enum(_) => SqlType::TEXT,
        Kind::Bytes => SqlType::BYTES,
        Kind::Message(message) => match (WellKnown::of(&message), message.fields().next()) {
            (Some(WellKnown::Timestamp), _) => SqlType::TIMESTAMP_LTZ,
            (Some(WellKnown::Date), _) => SqlType::Date,
            (Some(WellKnown::TimeOfDay), _) => SqlType::TIME,
            (Some(WellKnown::Wrapper), Some(inner)) => sql_type(&inner),
            // A decimal's scale comes with each value, so no NUMBER is sure to hold them all.
            _ => SqlType::Variant,
        },
        _ => SqlType::INTEGER,
    }
}

pub(super) fn write_message(message: &DynamicMessage, writer: &mut VariantWriter) -> Result<()> {
    let descriptor = message.descriptor();
    let Some(known) = WellKnown::of(&descriptor) else {
        let object = writer.open();
        // A field that cannot tell unset from zero has its zero, which the wire leaves out.
        for field in
            descriptor.fields().filter(|field| !field.supports_presence() || message.has_field(field))
        {
            writer.key(field.name());
            write_value(&message.get_field(&field), &field.kind(), writer)?;
        }
        for (extension, value) in message.extensions() {
            writer.key(extension.full_name());
            write_value(value, &extension.kind(), writer)?;
        }
        writer.close_object(object);
        return Ok(());
    };
    match known {
        WellKnown::Wrapper | WellKnown::Json => {
            let is_set = |field: &FieldDescriptor| !field.supports_presence() || message.has_field(field);
            match descriptor.fields().find(is_set).filter(|field| field.name() != "null_value") {
                Some(field) => return write_value(&message.get_field(&field), &field.kind(), writer),
                None => writer.null(),
            }
        }
        _ => {
            let invalid = || bad(format_args!("a {} is out of range", descriptor.full_name()));
            let (sql_type, value) = typed_value(&known, message).ok_or_else(invalid)?;
            writer.value(sql_type, &value);
        }
    }
    Ok(())
}

fn typed_value(known: &WellKnown, message: &DynamicMessage) -> Option<(SqlType, SqlValue)> {
    let part = |number| {
        let value = message.get_field_by_number(number)?;
        value.as_i64().or(value.as_i32().map(i64::from))
    };
    let below = |number, limit| part(number).filter(|value| (0..limit).contains(value));
    Some(match known {
        WellKnown::Timestamp => {
            let seconds = part(1).filter(|seconds| TIMESTAMP_SECONDS.contains(seconds))?;
            let nanos =
                i128::from(seconds) * i128::from(NANOS_PER_SECOND) + i128::from(below(2, NANOS_PER_SECOND)?);
            (SqlType::TIMESTAMP_LTZ, SqlValue::Timestamp(Timestamp::from_nanos(nanos)))
        }
        WellKnown::Date => {
            let (year, month, day) = (below(1, 10_000)? as i32, below(2, 13)? as u32, below(3, 32)? as u32);
            (SqlType::Date, SqlValue::Date(CivilDate { year, month, day }.to_days()?))
        }
        WellKnown::TimeOfDay => {
            let seconds = (below(1, 24)? * 60 + below(2, 60)?) * 60 + below(3, 60)?;
            (SqlType::TIME, SqlValue::Time(seconds * NANOS_PER_SECOND + below(4, NANOS_PER_SECOND)?))
        }
        WellKnown::Decimal => {
            let digits = message.get_field_by_number(1)?;
            let digits = digits.as_bytes().filter(|digits| digits.len() <= 16)?;
            let sign = digits.first().map_or(0, |first| i128::from(first.cast_signed() >> 7));
            let unscaled = digits.iter().fold(sign, |number, byte| number << 8 | i128::from(*byte));
            let scale = part(3)?;
            let zeros = 10_i128.checked_pow(u32::try_from(-scale).unwrap_or(0))?;
            let unscaled = unscaled.checked_mul(zeros).filter(|value| decimal::fits_precision(*value, 38))?;
            let scale = u8::try_from(scale.max(0)).ok().filter(|scale| *scale < 38)?;
            (SqlType::Number { precision: 38, scale }, SqlValue::Number(unscaled))
        }
        WellKnown::Wrapper | WellKnown::Json => return None,
    })
}

fn write_value(value: &Value, kind: &Kind, writer: &mut VariantWriter) -> Result<()> {
    if writer.is_too_large() {
        return Err(bad("the message is too large for a VARIANT"));
    }
    match value {
        Value::Bool(flag) => writer.boolean(*flag),
        Value::I32(number) => writer.number((*number).into(), 0),
        Value::I64(number) => writer.number((*number).into(), 0),
        Value::U32(number) => writer.number((*number).into(), 0),
        Value::U64(number) => writer.number((*number).into(), 0),
        Value::F32(float) => writer.float((*float).into()),
        Value::F64(float) => writer.float(*float),
        Value::String(text) => writer.text(text),
        Value::Bytes(bytes) => writer.value(SqlType::BYTES, &SqlValue::Binary(bytes.to_vec())),
        Value::EnumNumber(number) => match kind.as_enum().and_then(|names| names.get_value(*number)) {
            Some(named) => writer.text(named.name()),
            None => writer.number((*number).into(), 0),
        },
        Value::Message(message) => write_message(message, writer)?,
        Value::List(elements) => {
            let array = writer.open();
            for element in elements {
                writer.element();
                write_value(element, kind, writer)?;
            }
            writer.close_array(array);
        }
        Value::Map(entries) => {
            let kind = kind.as_message().map_or(kind.clone(), |entry| entry.map_entry_value_field().kind());
            let object = writer.open();
            for (key, value) in entries {
                writer.key(&key_text(key));
                write_value(value, &kind, writer)?;
            }
            writer.close_object(object);
        }
    }
    Ok(())
}

fn key_text(key: &MapKey) -> String {
    match key {
        MapKey::Bool(flag) => flag.to_string(),
        MapKey::I32(number) => number.to_string(),
        MapKey::I64(number) => number.to_string(),
        MapKey::U32(number) => number.to_string(),
        MapKey::U64(number) => number.to_string(),
        MapKey::String(text) => text.clone(),
    }
}
