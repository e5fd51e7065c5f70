//! What a cast does to one value. The column kernels are shortcuts to the same answers.

use super::fit_length;
use crate::calendar;
use crate::variant::{Variant, VariantBuf, VariantValue};
use crate::{
    BinaryFormat, SqlType, TextFormats, Timestamp, TimestampKind, Value, ValueFault, decimal, format, parse,
};

type Converted = Result<Value, ValueFault>;

pub(super) fn convert(value: &Value, from: SqlType, to: SqlType, formats: &TextFormats) -> Converted {
    let from_scale = from.number_scale();
    Ok(match (value, to) {
        (Value::Null, _) => Value::Null,
        (Value::Variant(owned), _) => from_variant(owned.as_variant(), to, formats)?,
        (_, SqlType::Variant) => Value::Variant(VariantBuf::from_value(from, value)),
        (Value::Text(text), _) => from_text(text, to, formats)?,
        (Value::Binary(bytes), SqlType::Varchar { .. }) if formats.binary_output == BinaryFormat::Utf8 => {
            from_text(str::from_utf8(bytes).map_err(|_| ValueFault::InvalidUtf8)?, to, formats)?
        }
        (_, SqlType::Varchar { length }) => {
            text_within(format::to_text(from, value, formats), length, formats)?
        }
        (Value::Binary(bytes), SqlType::Binary { length }) => binary_within(bytes.clone(), length)?,

        (Value::Boolean(_), SqlType::Boolean)
        | (Value::Float(_), SqlType::Float)
        | (Value::Date(_), SqlType::Date) => value.clone(),
        (Value::Boolean(flag), SqlType::Number { .. } | SqlType::Float) => {
            convert(&Value::Number((*flag).into()), SqlType::INTEGER, to, formats)?
        }
        (Value::Number(unscaled), SqlType::Boolean) => Value::Boolean(*unscaled != 0),
        (Value::Float(float), SqlType::Boolean) if float.is_finite() => Value::Boolean(*float != 0.0),
        (Value::Number(unscaled), SqlType::Float) => Value::Float(decimal::to_float(*unscaled, from_scale)),
        (Value::Number(unscaled), SqlType::Number { precision, scale }) => {
            Value::Number(number_within(decimal::rescale(*unscaled, from_scale, scale), precision)?)
        }
        (Value::Float(float), SqlType::Number { precision, scale }) => {
            Value::Number(number_within(decimal::from_float_exactly(*float, scale), precision)?)
        }

        (Value::Number(seconds), SqlType::Timestamp { kind, scale }) => {
            let nanos = decimal::rescale(*seconds, from_scale, 9).filter(|nanos| calendar::in_range(*nanos));
            let nanos = nanos.ok_or(ValueFault::OutOfRange)?;
            timestamp_at_scale(calendar::timestamp_from_epoch(nanos, kind, &formats.time_zone), scale)
        }
        (Value::Date(days), SqlType::Timestamp { kind, .. }) => Value::Timestamp(calendar::timestamp_of(
            calendar::join_day(*days, 0),
            None,
            kind,
            &formats.time_zone,
        )),
        (Value::Time(nanos), SqlType::Time { scale }) => time_at_scale(*nanos, scale),
        (Value::Timestamp(timestamp), _) => from_timestamp(*timestamp, from, to, formats)?,
        _ => return Err(ValueFault::WrongKind),
    })
}

fn from_text(text: &str, to: SqlType, formats: &TextFormats) -> Converted {
    let bytes = text.as_bytes();
    Ok(match to {
        SqlType::Boolean => Value::Boolean(parse::boolean(bytes)?),
        SqlType::Number { precision, scale } => Value::Number(parse::number(bytes, precision, scale)?),
        SqlType::Float => Value::Float(parse::float(bytes)?),
        SqlType::Varchar { length } => text_within(text.to_owned(), length, formats)?,
        SqlType::Binary { length } => binary_within(parse::binary(bytes, formats.binary_input)?, length)?,
        SqlType::Date => Value::Date(parse::date(bytes, formats)?),
        SqlType::Time { scale } => Value::Time(parse::time(bytes, scale, formats)?),
        SqlType::Timestamp { kind, scale } => {
            Value::Timestamp(parse::timestamp(bytes, kind, scale, formats)?)
        }
        SqlType::Null | SqlType::Variant | SqlType::Object | SqlType::Array => {
            return Err(ValueFault::WrongKind);
        }
    })
}

fn from_timestamp(timestamp: Timestamp, from: SqlType, to: SqlType, formats: &TextFormats) -> Converted {
    let SqlType::Timestamp { kind: from_kind, .. } = from else { return Err(ValueFault::WrongKind) };
    let local = calendar::localize(timestamp, from_kind, &formats.time_zone);
    let wall_nanos = local.wall_nanos();
    Ok(match to {
        SqlType::Date => Value::Date(calendar::split_day(wall_nanos).0),
        SqlType::Time { scale } => time_at_scale(calendar::split_day(wall_nanos).1, scale),
        SqlType::Timestamp { kind, scale } => {
            let offset = (from_kind != TimestampKind::Ntz).then_some(local.offset_minutes);
            timestamp_at_scale(calendar::timestamp_of(wall_nanos, offset, kind, &formats.time_zone), scale)
        }
        _ => return Err(ValueFault::WrongKind),
    })
}

pub(crate) fn from_variant(variant: Variant, to: SqlType, formats: &TextFormats) -> Converted {
    let inner = variant.get();
    if inner.is_of_type(to) {
        return Ok(Value::Variant(variant.into()));
    }
    let converted = match (inner, to) {
        (VariantValue::Null | VariantValue::Undefined, _) => Ok(Value::Null),
        (_, SqlType::Array) => Ok(Value::Variant(VariantBuf::array_of([Some(variant)]))),
        (_, SqlType::Object) => Err(ValueFault::WrongKind),
        (VariantValue::Text(text), _) => from_text(text, to, formats),
        (VariantValue::Scalar(scalar), _) => match (&scalar.value, scalar.sql_type, to) {
            (Value::Number(count), SqlType::Number { scale: 0, .. }, SqlType::Timestamp { kind, scale }) => {
                from_variant_epoch(*count, kind, formats)
                    .map(|timestamp| timestamp_at_scale(timestamp, scale))
            }
            (Value::Float(seconds), _, SqlType::Timestamp { .. }) => {
                let nanos = decimal::from_float(*seconds, 9).ok_or(ValueFault::WrongKind)?;
                convert(&Value::Number(nanos), SqlType::Number { precision: 38, scale: 9 }, to, formats)
            }
            (value, from, _) => convert(value, from, to, formats),
        },
        (VariantValue::Object(_) | VariantValue::Array(_), SqlType::Varchar { length }) => text_within(
            crate::variant::to_json(variant, crate::variant::JsonStyle::Compact, formats),
            length,
            formats,
        ),
        _ => Err(ValueFault::WrongKind),
    };
    converted.map_err(|fault| if fault == ValueFault::NotRecognized { ValueFault::WrongKind } else { fault })
}

/// An integer in a VARIANT picks its unit as text does, and is an instant even on the way to TIMESTAMP_NTZ.
fn from_variant_epoch(
    count: i128,
    kind: TimestampKind,
    formats: &TextFormats,
) -> Result<Timestamp, ValueFault> {
    if formats.refuse_day_numbers && parse::is_day_number(count) {
        return Err(ValueFault::WrongKind);
    }
    let local =
        calendar::in_zone(parse::epoch_nanos(count).ok_or(ValueFault::OutOfRange)?, &formats.time_zone);
    Ok(calendar::timestamp_of(local.wall_nanos(), Some(local.offset_minutes), kind, &formats.time_zone))
}

pub(super) fn number_within(unscaled: Option<i128>, precision: u8) -> Result<i128, ValueFault> {
    unscaled.filter(|unscaled| decimal::fits_precision(*unscaled, precision)).ok_or(ValueFault::OutOfRange)
}

fn text_within(mut text: String, length: u32, formats: &TextFormats) -> Converted {
    text.truncate(fit_length(&text, length, formats)?.len());
    Ok(Value::Text(text))
}

fn binary_within(bytes: Vec<u8>, length: u32) -> Converted {
    if bytes.len() <= length as usize { Ok(Value::Binary(bytes)) } else { Err(ValueFault::TooLong) }
}

fn time_at_scale(nanos: i64, scale: u8) -> Value {
    Value::Time(calendar::truncate_to_scale(nanos.into(), scale) as i64)
}

fn timestamp_at_scale(timestamp: Timestamp, scale: u8) -> Value {
    Value::Timestamp(Timestamp { nanos: calendar::truncate_to_scale(timestamp.nanos, scale), ..timestamp })
}
