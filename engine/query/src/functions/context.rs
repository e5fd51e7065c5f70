//! The clock, and what is known of an expression before it runs. Every call in one statement sees the same instant.

use moulin_types::calendar::truncate_to_scale;
use moulin_types::{Result, SqlType, Timestamp, TimestampKind, Value};

use super::{Call, Composed};
use crate::tree::Scalar;

pub(super) const FUNCTIONS: &[Composed] = &[
    ("CURRENT_DATE(): Today in the session's time zone.", |call| {
        call.typer.cast(now(call, TimestampKind::Ltz), SqlType::Date)
    }),
    ("CURRENT_TIME LOCALTIME([scale]): The time of day in the session's time zone.", current_time),
    (
        "CURRENT_TIMESTAMP LOCALTIMESTAMP GETDATE SYSTIMESTAMP([scale]): When the statement began.",
        current_timestamp,
    ),
    ("SYSDATE(): When the statement began, as a TIMESTAMP_NTZ in UTC.", |call| {
        Ok(now(call, TimestampKind::Ntz))
    }),
    ("SYSTEM$TYPEOF(value): The SQL type of an expression, as in `NUMBER(3,1)[SB2]`.", type_of),
];

/// In whole microseconds, so that it compares with narrow columns as they are stored.
fn now(call: &Call, kind: TimestampKind) -> Scalar {
    call.typer.fleeting.set(Some("reads the current time"));
    let instant = Timestamp::from_nanos(truncate_to_scale(call.now.as_nanosecond(), 6));
    Scalar::literal(Value::Timestamp(instant), SqlType::Timestamp { kind, scale: 9 })
}

fn scale(call: &Call) -> Result<u8> {
    Ok(call.inspect(|call| call.constant_integer(0, 0..=9))?.unwrap_or(9) as u8)
}

fn current_time(call: &Call) -> Result<Scalar> {
    call.typer.cast(now(call, TimestampKind::Ltz), SqlType::Time { scale: scale(call)? })
}

fn current_timestamp(call: &Call) -> Result<Scalar> {
    let kind = TimestampKind::Ltz;
    call.typer.cast(now(call, kind), SqlType::Timestamp { kind, scale: scale(call)? })
}

fn type_of(call: &Call) -> Result<Scalar> {
    let sql_type = call.args[0].sql_type;
    let storage = match sql_type {
        SqlType::Boolean | SqlType::Number { precision: ..=2, .. } => "SB1",
        SqlType::Number { precision: ..=4, .. } => "SB2",
        SqlType::Date | SqlType::Number { precision: ..=9, .. } => "SB4",
        SqlType::Time { .. } | SqlType::Number { precision: ..=18, .. } => "SB8",
        SqlType::Timestamp { .. } | SqlType::Number { .. } => "SB16",
        SqlType::Float => "DOUBLE",
        _ => "LOB",
    };
    Ok(call.about_argument(format!("{sql_type}[{storage}]").into()))
}
