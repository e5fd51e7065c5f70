//! The clock. Every call in one statement sees the same instant.

use moulin_types::calendar::truncate_to_scale;
use moulin_types::{Result, SqlType, Timestamp, TimestampKind, Value};

use super::{Call, Function};
use crate::tree::Scalar;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(&["CURRENT_DATE"], 0..=0, |call| {
        call.typer.cast(now(call, TimestampKind::Ltz), SqlType::Date)
    }),
    Function::new(&["CURRENT_TIME", "LOCALTIME"], 0..=1, current_time),
    Function::new(&["CURRENT_TIMESTAMP", "LOCALTIMESTAMP", "GETDATE"], 0..=1, current_timestamp),
    Function::new(&["SYSDATE"], 0..=0, |call| Ok(now(call, TimestampKind::Ntz))),
];

/// In whole microseconds, so that it compares with narrow columns as they are stored.
fn now(call: &Call, kind: TimestampKind) -> Scalar {
    let instant = Timestamp::from_nanos(truncate_to_scale(call.now.as_nanosecond(), 6));
    Scalar::literal(Value::Timestamp(instant), SqlType::Timestamp { kind, scale: 9 })
}

fn scale(call: &Call) -> Result<u8> {
    Ok(call.constant_integer(0, 0..=9)?.unwrap_or(9) as u8)
}

fn current_time(call: &Call) -> Result<Scalar> {
    call.typer.cast(now(call, TimestampKind::Ltz), SqlType::Time { scale: scale(call)? })
}

fn current_timestamp(call: &Call) -> Result<Scalar> {
    let kind = TimestampKind::Ltz;
    call.typer.cast(now(call, kind), SqlType::Timestamp { kind, scale: scale(call)? })
}
