//! The TO_ functions with a format as their second argument. Without one they are casts, and the binder's.

mod number_model;
mod number_reading;
mod number_writing;

use moulin_types::cast::{CastMode, cast_value};
use moulin_types::{
    BinaryFormat, Error, ErrorCode, FormatModel, Result, SqlType, TextFormats, Value, excerpt, format,
};

use crate::call::Takes::Text;
use crate::compiled::Compiled;
use crate::{Call, Kernel};
use number_model::NumberModel;
use number_writing::Decimal;

fn binary_format(name: &str) -> Result<BinaryFormat> {
    BinaryFormat::from_name(name)
        .ok_or_else(|| Error::invalid(format!("Invalid binary format string '{name}'")))
}

/// The session's formats, reading values of one type as `format` says.
pub fn reading_as(formats: &TextFormats, sql_type: SqlType, format: &str) -> Result<TextFormats> {
    let mut formats = formats.clone();
    match sql_type {
        SqlType::Binary { .. } => formats.binary_input = binary_format(format)?,
        SqlType::Date => formats.date_input = FormatModel::parse_input(format)?,
        SqlType::Time { .. } => formats.time_input = FormatModel::parse_input(format)?,
        _ => formats.timestamp_input = FormatModel::parse_input(format)?,
    }
    Ok(formats)
}

pub fn from_text(call: &mut Call, to: SqlType) -> Result<Kernel> {
    (0..2).try_for_each(|index| call.take(index, Text))?;
    if !matches!(to, SqlType::Number { .. } | SqlType::Float) {
        let session = call.formats.clone();
        let formats = Compiled::new(call, 1, move |format| reading_as(&session, to, format)).checked()?;
        return call.strict(to, move |row, out| {
            out.value(&cast_value(&row.value(0), SqlType::TEXT, to, &*formats.get(row)?, CastMode::Strict)?)
        });
    }
    let models = Compiled::new(call, 1, NumberModel::parse_alternatives).checked()?;
    call.strict(to, move |row, out| {
        let read = |model: &Option<NumberModel>| match model {
            Some(model) => model.read(row.text(0)),
            None => moulin_types::parse::float(row.bytes(0)).ok().map(|_| row.text(0).to_owned()),
        };
        let plain = models.get(row)?.iter().find_map(read).ok_or_else(|| {
            let (text, model) = (excerpt(row.bytes(0)), excerpt(row.bytes(1)));
            Error::new(
                ErrorCode::BadFormattedNumber,
                format!("Can't parse '{text}' as number with format '{model}'"),
            )
        })?;
        out.value(&cast_value(&Value::Text(plain), SqlType::TEXT, to, row.formats(), CastMode::Strict)?)
    })
}

pub fn to_text(call: &mut Call) -> Result<Kernel> {
    call.take(1, Text)?;
    match call.sql_type(0) {
        SqlType::Null => call.strict(SqlType::TEXT, |_, _| Ok(())),
        given @ SqlType::Binary { .. } => {
            let with = |name: &str| {
                Ok(TextFormats { binary_output: binary_format(name)?, ..TextFormats::default() })
            };
            let formats = Compiled::new(call, 1, with);
            call.strict(SqlType::TEXT, move |row, out| {
                out.value(&cast_value(
                    &row.value(0),
                    given,
                    SqlType::TEXT,
                    &*formats.get(row)?,
                    CastMode::Strict,
                )?)
            })
        }
        given @ (SqlType::Date | SqlType::Time { .. } | SqlType::Timestamp { .. }) => {
            let model = Compiled::new(call, 1, FormatModel::parse);
            call.strict(SqlType::TEXT, move |row, out| {
                out.write_text(|text| {
                    format::write_temporal(text, given, &row.value(0), &*model.get(row)?, row.formats());
                    Ok(())
                })
            })
        }
        given @ (SqlType::Number { .. } | SqlType::Float) => {
            let model = Compiled::new(call, 1, NumberModel::parse);
            call.strict(SqlType::TEXT, move |row, out| {
                let number = match given {
                    SqlType::Float => Decimal::of_float(row.float(0)),
                    _ => Ok(Decimal::new(row.number(0), given.number_scale().into())),
                };
                out.text(&model.get(row)?.write(number))
            })
        }
        _ => Err(call.wrong_types()),
    }
}
