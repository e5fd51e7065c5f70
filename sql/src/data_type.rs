//! Type names and their synonyms.

use moulin_types::{Error, Result, SqlType, TimestampKind};
use sqlparser::ast;

const PRECISION_MAX: u32 = SqlType::PRECISION_MAX as u32;
const SCALE_MAX: u32 = 37;
const FRACTION_DIGITS_MAX: u32 = 9;

/// The type that a type name stands for.
pub fn sql_type(data_type: &ast::DataType) -> Result<SqlType> {
    // sqlparser spreads Snowflake's names over many variants and `Custom`; its text is uniform.
    let text = data_type.to_string().to_ascii_uppercase();
    let unknown = || Error::unsupported(format!("data type {text}"));
    let (name, arguments) = match text.split_once('(') {
        None => (text.clone(), Vec::new()),
        Some((before, rest)) => {
            let (inside, after) = rest.split_once(')').ok_or_else(unknown)?;
            let numbers = inside.split(',').map(|number| number.trim().parse::<u64>().map_err(|_| unknown()));
            (format!("{before}{after}"), numbers.collect::<Result<_>>()?)
        }
    };
    let within = |what: &str, value: u64, low: u32, high: u32| match u32::try_from(value) {
        Ok(value) if (low..=high).contains(&value) => Ok(value),
        _ => Err(Error::invalid(format!("Invalid {what} in {text}: it must be between {low} and {high}."))),
    };
    let only_argument = |what: &str, low: u32, high: u32| match arguments[..] {
        [] => Ok(None),
        [value] => within(what, value, low, high).map(Some),
        _ => Err(unknown()),
    };
    let plain = |sql_type: SqlType| if arguments.is_empty() { Ok(sql_type) } else { Err(unknown()) };
    let text_or = |default: SqlType| {
        Ok(only_argument("length", 1, SqlType::VARCHAR_LENGTH_MAX)?
            .map_or(default, |length| SqlType::Varchar { length }))
    };
    let fraction_digits = || {
        only_argument("scale", 0, FRACTION_DIGITS_MAX).map(|scale| scale.unwrap_or(FRACTION_DIGITS_MAX) as u8)
    };
    let timestamp = |kind| Ok(SqlType::Timestamp { kind, scale: fraction_digits()? });

    match name.as_str() {
        "NUMBER" | "DECIMAL" | "DEC" | "NUMERIC" if arguments.len() <= 2 => {
            let precision =
                arguments.first().map_or(Ok(PRECISION_MAX), |&p| within("precision", p, 1, PRECISION_MAX))?;
            let scale =
                arguments.get(1).map_or(Ok(0), |&s| within("scale", s, 0, precision.min(SCALE_MAX)))?;
            Ok(SqlType::Number { precision: precision as u8, scale: scale as u8 })
        }
        "INT" | "INTEGER" | "BIGINT" | "SMALLINT" | "TINYINT" | "BYTEINT" => plain(SqlType::INTEGER),
        // A precision is allowed, as in standard SQL; every float has 64 bits.
        "FLOAT" => only_argument("precision", 1, 53).map(|_| SqlType::Float),
        "FLOAT4" | "FLOAT8" | "DOUBLE" | "DOUBLE PRECISION" | "REAL" => plain(SqlType::Float),
        "VARCHAR" | "STRING" | "TEXT" | "VARCHAR2" | "NVARCHAR" | "NVARCHAR2" | "CHAR VARYING"
        | "CHARACTER VARYING" => text_or(SqlType::TEXT),
        "CHAR" | "CHARACTER" | "NCHAR" => text_or(SqlType::Varchar { length: 1 }),
        "BINARY" | "VARBINARY" => Ok(only_argument("length", 1, SqlType::BINARY_LENGTH_MAX)?
            .map_or(SqlType::BYTES, |length| SqlType::Binary { length })),
        "BOOLEAN" => plain(SqlType::Boolean),
        "DATE" => plain(SqlType::Date),
        "TIME" | "TIME WITHOUT TIME ZONE" => Ok(SqlType::Time { scale: fraction_digits()? }),
        "TIMESTAMP" | "DATETIME" | "TIMESTAMP_NTZ" | "TIMESTAMPNTZ" | "TIMESTAMP WITHOUT TIME ZONE" => {
            timestamp(TimestampKind::Ntz)
        }
        "TIMESTAMP_LTZ" | "TIMESTAMPLTZ" => timestamp(TimestampKind::Ltz),
        "TIMESTAMP_TZ" | "TIMESTAMPTZ" | "TIMESTAMP WITH TIME ZONE" => timestamp(TimestampKind::Tz),
        "VARIANT" => plain(SqlType::Variant),
        "OBJECT" => plain(SqlType::Object),
        "ARRAY" => plain(SqlType::Array),
        _ => Err(unknown()),
    }
}
