//! The TO_ functions: casts, under the session's formats or one that the call gives.

use std::sync::Arc;

use moulin_types::cast::CastMode;
use moulin_types::{BinaryFormat, Error, ErrorCode, FormatModel, Result, SqlType, TextFormats};

use super::{Call, Function};
use crate::tree::Scalar;
use crate::typing::Typer;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(&["TO_ARRAY"], 1..=1, to_array),
    Function::new(&["TO_BINARY", "TRY_TO_BINARY"], 1..=2, |call| from_text(call, SqlType::BYTES)),
    Function::new(&["TO_BOOLEAN", "TRY_TO_BOOLEAN"], 1..=1, |call| {
        convert(call, call.arg(0), SqlType::Boolean)
    }),
    Function::new(&["TO_CHAR", "TO_VARCHAR"], 1..=2, to_char),
    Function::new(&["TO_DATE", "TRY_TO_DATE", "DATE"], 1..=2, to_date),
    Function::new(&["TO_DECIMAL", "TRY_TO_DECIMAL"], 1..=4, to_number),
    Function::new(&["TO_DOUBLE", "TRY_TO_DOUBLE"], 1..=2, |call| from_text(call, SqlType::Float)),
    Function::new(&["TO_NUMBER", "TRY_TO_NUMBER", "TO_NUMERIC", "TRY_TO_NUMERIC"], 1..=4, to_number),
    Function::new(&["TO_OBJECT"], 1..=1, |call| call.cast(0, SqlType::Object)),
    Function::new(&["TO_TIME", "TRY_TO_TIME", "TIME"], 1..=2, |call| from_text(call, SqlType::TIME)),
    Function::new(&["TO_TIMESTAMP", "TRY_TO_TIMESTAMP"], 1..=2, |call| {
        to_timestamp(call, SqlType::TIMESTAMP_NTZ)
    }),
    Function::new(&["TO_TIMESTAMP_LTZ", "TRY_TO_TIMESTAMP_LTZ"], 1..=2, |call| {
        to_timestamp(call, SqlType::TIMESTAMP_LTZ)
    }),
    Function::new(&["TO_TIMESTAMP_NTZ", "TRY_TO_TIMESTAMP_NTZ"], 1..=2, |call| {
        to_timestamp(call, SqlType::TIMESTAMP_NTZ)
    }),
    Function::new(&["TO_TIMESTAMP_TZ", "TRY_TO_TIMESTAMP_TZ"], 1..=2, |call| {
        to_timestamp(call, SqlType::TIMESTAMP_TZ)
    }),
    Function::new(&["TO_VARIANT"], 1..=1, |call| call.cast(0, SqlType::Variant)),
];

/// TRY_CAST and the TRY_ functions take only text.
pub(crate) fn check_try_source(from: SqlType, to: SqlType) -> Result<()> {
    if matches!(from, SqlType::Varchar { .. } | SqlType::Null) || from == to {
        return Ok(());
    }
    let message = format!("Function TRY_CAST cannot be used with arguments of types {from} and {to}");
    Err(Error::compilation(ErrorCode::ArgumentTypes, message))
}

fn convert(call: &Call, value: Scalar, to: SqlType) -> Result<Scalar> {
    convert_with(call.typer, call, value, to)
}

fn convert_with(typer: &Typer, call: &Call, value: Scalar, to: SqlType) -> Result<Scalar> {
    if !call.name.starts_with("TRY_") {
        return typer.cast(value, to);
    }
    check_try_source(value.sql_type, to)?;
    typer.cast_as(value, to, CastMode::Try)
}

fn binary_format(name: &str) -> Result<BinaryFormat> {
    BinaryFormat::from_name(name)
        .ok_or_else(|| Error::invalid(format!("Invalid binary format string '{name}'")))
}

fn numeric_format(call: &Call) -> Error {
    Error::unsupported(format!("a numeric format in {}", call.name))
}

/// Converts the first argument, which must be text if the second gives its format.
fn from_text(call: &Call, to: SqlType) -> Result<Scalar> {
    let Some(format) = call.constant_text(1)? else { return convert(call, call.arg(0), to) };
    let mut formats = TextFormats::clone(&call.typer.formats);
    match to {
        SqlType::Binary { .. } => formats.binary_input = binary_format(&format)?,
        SqlType::Date => formats.date_input = FormatModel::parse_input(&format)?,
        SqlType::Time { .. } => formats.time_input = FormatModel::parse_input(&format)?,
        SqlType::Timestamp { .. } => formats.timestamp_input = FormatModel::parse_input(&format)?,
        _ => return Err(numeric_format(call)),
    }
    if !matches!(call.args[0].sql_type, SqlType::Varchar { .. } | SqlType::Variant | SqlType::Null) {
        return Err(call.wrong_types());
    }
    convert_with(&Typer { formats: Arc::new(formats) }, call, call.text(0)?, to)
}

fn to_char(call: &Call) -> Result<Scalar> {
    let Some(format) = call.constant_text(1)? else { return call.cast(0, SqlType::TEXT) };
    let mut formats = TextFormats::clone(&call.typer.formats);
    match call.args[0].sql_type {
        SqlType::Null => {}
        SqlType::Binary { .. } => formats.binary_output = binary_format(&format)?,
        SqlType::Date | SqlType::Time { .. } | SqlType::Timestamp { .. } => {
            let model = FormatModel::parse(&format)?;
            formats.date_output = model.clone();
            formats.time_output = model.clone();
            formats.timestamp_ntz_output = model.clone();
            formats.timestamp_ltz_output = model.clone();
            formats.timestamp_tz_output = model;
        }
        SqlType::Number { .. } | SqlType::Float => return Err(numeric_format(call)),
        _ => return Err(call.wrong_types()),
    }
    Typer { formats: Arc::new(formats) }.cast(call.arg(0), SqlType::TEXT)
}

/// DATE, unlike TO_DATE, also takes an integer, as it would the same digits in a text.
fn to_date(call: &Call) -> Result<Scalar> {
    match call.args.as_slice() {
        [Scalar { sql_type: SqlType::Number { scale: 0, .. }, .. }] if call.name == "DATE" => {
            call.typer.cast(call.text(0)?, SqlType::Date)
        }
        _ => from_text(call, SqlType::Date),
    }
}

fn to_number(call: &Call) -> Result<Scalar> {
    if call.args.get(1).is_some_and(|arg| matches!(arg.sql_type, SqlType::Varchar { .. })) {
        return Err(numeric_format(call));
    }
    if call.args.len() > 3 {
        return Err(call.wrong_types());
    }
    let precision = call.constant_integer(1, 1..=38)?.unwrap_or(38);
    let scale = call.constant_integer(2, 0..=precision.min(37))?.unwrap_or(0);
    convert(call, call.arg(0), SqlType::Number { precision: precision as u8, scale: scale as u8 })
}

/// After a number, the second argument says how many of its digits are fractions of a second.
fn to_timestamp(call: &Call, to: SqlType) -> Result<Scalar> {
    let [SqlType::Number { scale, .. }, SqlType::Number { .. }] =
        call.args.iter().map(|arg| arg.sql_type).collect::<Vec<_>>()[..]
    else {
        return from_text(call, to);
    };
    let digits = call.constant_integer(1, 0..=9.min(37 - i64::from(scale)))?.unwrap_or(0) as u8;
    let seconds = SqlType::Number { precision: SqlType::PRECISION_MAX, scale: scale + digits };
    convert(call, call.kernel(vec![call.arg(0)], seconds, |args| Ok(Arc::clone(&args[0]))), to)
}

fn to_array(call: &Call) -> Result<Scalar> {
    call.typer.cast(call.cast(0, SqlType::Variant)?, SqlType::Array)
}
