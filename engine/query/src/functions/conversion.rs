//! The TO_ functions: casts, under the session's formats or one that the call gives.

use std::sync::Arc;

use moulin_kernels::conversion;
use moulin_types::cast::CastMode;
use moulin_types::{Error, ErrorCode, Result, SqlType};

use super::{Call, Composed};
use crate::tree::{Forms, Kernel, Op, Recipe, Scalar};
use crate::typing::Typer;

pub(super) const FUNCTIONS: &[Composed] = &[
    ("TO_ARRAY(value): The ARRAY that a VARIANT holds, or an ARRAY of this one value.", to_array),
    ("TO_BINARY TRY_TO_BINARY(value [, format]): BINARY, from 'HEX', 'BASE64' or 'UTF-8' text.", |call| {
        from_text(call, SqlType::BYTES)
    }),
    ("TO_BOOLEAN TRY_TO_BOOLEAN(value): A BOOLEAN.", |call| from_text(call, SqlType::Boolean)),
    ("TO_CHAR TO_VARCHAR(value [, format]): The value as text.", to_char),
    ("TO_DATE TRY_TO_DATE DATE(value [, format]): A DATE.", to_date),
    (
        "TO_DECIMAL TO_NUMBER TO_NUMERIC TRY_TO_DECIMAL TRY_TO_NUMBER TRY_TO_NUMERIC\
         (value [, format] [, precision [, scale]]): A NUMBER.",
        to_number,
    ),
    ("TO_DOUBLE TRY_TO_DOUBLE(value [, format]): A FLOAT.", |call| from_text(call, SqlType::Float)),
    ("TO_OBJECT(variant): The OBJECT that a VARIANT holds.", |call| call.cast(0, SqlType::Object)),
    ("TO_TIME TRY_TO_TIME TIME(value [, format]): A TIME.", |call| from_text(call, SqlType::TIME)),
    (
        "TO_TIMESTAMP TO_TIMESTAMP_NTZ TRY_TO_TIMESTAMP TRY_TO_TIMESTAMP_NTZ(value [, format]): A TIMESTAMP_NTZ. \
         After a number, the second argument says how many of its digits are fractions of a second.",
        |call| to_timestamp(call, SqlType::TIMESTAMP_NTZ),
    ),
    ("TO_TIMESTAMP_LTZ TRY_TO_TIMESTAMP_LTZ(value [, format]): A TIMESTAMP_LTZ.", |call| {
        to_timestamp(call, SqlType::TIMESTAMP_LTZ)
    }),
    ("TO_TIMESTAMP_TZ TRY_TO_TIMESTAMP_TZ(value [, format]): A TIMESTAMP_TZ.", |call| {
        to_timestamp(call, SqlType::TIMESTAMP_TZ)
    }),
    ("TO_VARIANT(value): The value as a VARIANT. Text stays text.", |call| call.cast(0, SqlType::Variant)),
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

/// Converts the first argument, which must be text if the second gives its format.
fn from_text(call: &Call, to: SqlType) -> Result<Scalar> {
    let Some(format) = call.args.get(1) else { return convert(call, call.arg(0), to) };
    if !matches!(call.args[0].sql_type, SqlType::Varchar { .. } | SqlType::Variant | SqlType::Null) {
        return Err(call.wrong_types());
    }
    match format.as_literal() {
        // As a cast it reads whole columns, and a load can tell which rows fail it.
        Some(moulin_types::Value::Text(format)) if !matches!(to, SqlType::Number { .. } | SqlType::Float) => {
            let formats = Arc::new(conversion::reading_as(&call.typer.formats, to, format)?);
            convert_with(&Typer::new(formats), call, call.text(0)?, to)
        }
        _ => {
            call.clone().kernel(&|call| conversion::from_text(call, to), |asked| Recipe::FromText(asked, to))
        }
    }
}

fn to_char(call: &Call) -> Result<Scalar> {
    match call.args.len() {
        1 => Ok(call.typer.collate(call.cast(0, SqlType::TEXT)?, None)),
        _ => call.clone().kernel(&conversion::to_text, Recipe::ToText),
    }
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
    let has_format =
        call.args.get(1).is_some_and(|arg| matches!(arg.sql_type, SqlType::Varchar { .. } | SqlType::Null));
    if call.args.len() > 3 && !has_format {
        return Err(call.wrong_types());
    }
    let to = call.inspect(|call| call.number_type(1 + usize::from(has_format)))?;
    if has_format { from_text(call, to) } else { convert(call, call.arg(0), to) }
}

fn to_timestamp(call: &Call, to: SqlType) -> Result<Scalar> {
    let [SqlType::Number { scale, .. }, SqlType::Number { .. }] =
        call.args.iter().map(|arg| arg.sql_type).collect::<Vec<_>>()[..]
    else {
        return from_text(call, to);
    };
    let digits =
        call.inspect(|call| call.constant_integer(1, 0..=9.min(37 - i64::from(scale))))?.unwrap_or(0) as u8;
    let seconds = SqlType::Number { precision: SqlType::PRECISION_MAX, scale: scale + digits };
    convert(call, Scalar::new(Op::Kernel(unscaled()), vec![call.arg(0)], seconds), to)
}

/// Gives a number's digits another scale.
pub(super) fn unscaled() -> Kernel {
    Kernel::new("unscaled", Forms::Wide, |args| Ok(Arc::clone(&args[0]))).made_by(Recipe::Unscaled)
}

fn to_array(call: &Call) -> Result<Scalar> {
    call.typer.cast(call.cast(0, SqlType::Variant)?, SqlType::Array)
}
