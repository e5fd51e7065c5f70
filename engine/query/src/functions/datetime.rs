//! Date and time arithmetic. Weeks are ISO weeks and Sunday is day 0, as by Snowflake's defaults.

use arrow::array::ArrayRef;
use moulin_types::calendar::{
    self, CivilDate, NANOS_PER_DAY, NANOS_PER_HOUR, NANOS_PER_MINUTE, NANOS_PER_SECOND,
};
use moulin_types::{
    ColumnBuilder, Error, ErrorCode, Result, SqlType, TextFormats, Timestamp, TimestampKind, Value,
};

use super::{Call, Function, Syntax};
use crate::tree::Scalar;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(&["DATEADD", "TIMEADD", "TIMESTAMPADD"], 3..=3, add).with(Syntax::DatePartFirst),
    Function::new(&["DATEDIFF", "TIMEDIFF", "TIMESTAMPDIFF"], 3..=3, difference).with(Syntax::DatePartFirst),
    Function::new(&["DATE_TRUNC"], 2..=2, truncate).with(Syntax::DatePartFirst),
    Function::new(&["DATE_PART"], 2..=2, |call| extract(call, &part_name(call)?, 1))
        .with(Syntax::DatePartFirst),
    Function::new(
        &[
            "YEAR",
            "QUARTER",
            "MONTH",
            "WEEK",
            "DAY",
            "DAYOFMONTH",
            "DAYOFWEEK",
            "DAYOFYEAR",
            "HOUR",
            "MINUTE",
            "SECOND",
        ],
        1..=1,
        |call| extract(call, &call.name.to_lowercase(), 0),
    ),
];

#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Months(i32),
    Days(i32),
    Nanos(i64),
}

const UNITS: [(Unit, &str); 11] = [
    (Unit::Months(12), "year y yy yyy yyyy yr years yrs"),
    (Unit::Months(3), "quarter q qtr qtrs quarters"),
    (Unit::Months(1), "month mm mon mons months"),
    (Unit::Days(7), "week w wk weeks weekofyear woy wy"),
    (Unit::Days(1), "day d dd days dayofmonth"),
    (Unit::Nanos(NANOS_PER_HOUR), "hour h hh hr hours hrs"),
    (Unit::Nanos(NANOS_PER_MINUTE), "minute m mi min minutes mins"),
    (Unit::Nanos(NANOS_PER_SECOND), "second s sec seconds secs"),
    (Unit::Nanos(1_000_000), "millisecond ms msec milliseconds"),
    (Unit::Nanos(1000), "microsecond us usec microseconds"),
    (Unit::Nanos(1), "nanosecond ns nsec nanosec nsecond nanoseconds nanosecs nseconds"),
];

/// 1970 began on a Thursday.
const DAYS_FROM_MONDAY_TO_1970: i32 = 3;

impl Unit {
    fn named(name: &str) -> Option<Self> {
        UNITS.iter().find(|(_, names)| names.split(' ').any(|known| known == name)).map(|(unit, _)| *unit)
    }

    /// How many of the unit's boundaries lie between 1970 and a wall clock.
    fn ordinal(self, wall_nanos: i128) -> i128 {
        let days = calendar::split_day(wall_nanos).0;
        match self {
            Self::Months(months) => month_ordinal(CivilDate::from_days(days)).div_euclid(months).into(),
            Self::Days(length) => (days + DAYS_FROM_MONDAY_TO_1970).div_euclid(length).into(),
            Self::Nanos(length) => wall_nanos.div_euclid(length.into()),
        }
    }
}

fn month_ordinal(date: CivilDate) -> i32 {
    date.year * 12 + date.month as i32 - 1
}

/// A day of a month, or its last if it is shorter.
fn day_of(month_ordinal: i32, day: u32) -> Option<i32> {
    let (year, month) = (month_ordinal.div_euclid(12), month_ordinal.rem_euclid(12) as u32 + 1);
    CivilDate { year, month, day: day.min(calendar::days_in_month(year, month)) }.to_days()
}

fn part_name(call: &Call) -> Result<String> {
    Ok(call.constant_text(0)?.unwrap_or_default().to_lowercase())
}

fn invalid_part(call: &Call, name: &str, sql_type: SqlType) -> Error {
    Error::invalid(format_args!(
        "['{name}'] is not a valid date/time component for function {} and type {sql_type}",
        call.name
    ))
}

fn unit_for(call: &Call, sql_type: SqlType) -> Result<Unit> {
    let name = part_name(call)?;
    let fits = |unit: &Unit| matches!(unit, Unit::Nanos(_)) || !matches!(sql_type, SqlType::Time { .. });
    Unit::named(&name).filter(fits).ok_or_else(|| invalid_part(call, &name, sql_type))
}

/// An argument as a DATE, TIME or TIMESTAMP.
fn temporal(call: &Call, index: usize) -> Result<Scalar> {
    match call.args[index].sql_type {
        SqlType::Date | SqlType::Time { .. } | SqlType::Timestamp { .. } => Ok(call.arg(index)),
        SqlType::Null | SqlType::Varchar { .. } | SqlType::Variant => {
            call.cast(index, SqlType::TIMESTAMP_NTZ)
        }
        _ => Err(call.wrong_types()),
    }
}

/// Any temporal value as a timestamp with the offset at which it is taken apart.
fn local_at(sql_type: SqlType, array: &ArrayRef, row: usize, formats: &TextFormats) -> Option<Timestamp> {
    match (Value::at(sql_type, array, row), sql_type) {
        (Value::Date(days), _) => Some(Timestamp::from_nanos(calendar::join_day(days, 0))),
        (Value::Time(nanos), _) => Some(Timestamp::from_nanos(nanos.into())),
        (Value::Timestamp(value), SqlType::Timestamp { kind, .. }) => {
            Some(calendar::localize(value, kind, &formats.time_zone))
        }
        _ => None,
    }
}

/// The value of `sql_type` for a wall clock. Without an offset, the session's zone gives one.
fn value_of(
    sql_type: SqlType,
    wall_nanos: Option<i128>,
    offset_minutes: Option<i16>,
    formats: &TextFormats,
) -> Result<Value> {
    let wall_nanos = wall_nanos.filter(|nanos| calendar::in_range(*nanos)).ok_or_else(|| {
        Error::new(ErrorCode::BadTimestamp, "The resulting date or timestamp is out of range")
    })?;
    Ok(match sql_type {
        SqlType::Timestamp { kind, .. } => {
            Value::Timestamp(calendar::timestamp_of(wall_nanos, offset_minutes, kind, &formats.time_zone))
        }
        SqlType::Time { .. } => Value::Time(calendar::split_day(wall_nanos).1),
        _ => Value::Date(calendar::split_day(wall_nanos).0),
    })
}

/// The offset that a result keeps. Calendar steps in a TIMESTAMP_LTZ follow the zone's clock changes.
fn kept_offset(sql_type: SqlType, unit: Unit, local: Timestamp) -> Option<i16> {
    let is_local = matches!(sql_type, SqlType::Timestamp { kind: TimestampKind::Ltz, .. });
    (!is_local || matches!(unit, Unit::Nanos(_))).then_some(local.offset_minutes)
}

/// A kernel whose first argument is temporal, and which is NULL where that is.
fn for_each_row(
    call: &Call,
    args: Vec<Scalar>,
    result_type: SqlType,
    compute: impl Fn(Timestamp, &[ArrayRef], usize, &TextFormats) -> Result<Value> + Send + Sync + 'static,
) -> Scalar {
    let (sql_type, formats) = (args[0].sql_type, call.typer.formats.clone());
    call.kernel(args, result_type, move |args| {
        let mut results = ColumnBuilder::new(result_type, &formats, args[0].len());
        for row in 0..args[0].len() {
            match local_at(sql_type, &args[0], row, &formats) {
                Some(local) => results.append_value(&compute(local, args, row, &formats)?),
                None => results.append_null(),
            }
        }
        Ok(results.finish())
    })
}

fn add(call: &Call) -> Result<Scalar> {
    let value = temporal(call, 2)?;
    let unit = unit_for(call, value.sql_type)?;
    let sql_type = match (value.sql_type, unit) {
        (SqlType::Date, Unit::Nanos(_)) => SqlType::TIMESTAMP_NTZ,
        (SqlType::Time { .. }, Unit::Nanos(..NANOS_PER_SECOND)) => SqlType::TIME,
        (SqlType::Timestamp { kind, .. }, Unit::Nanos(..NANOS_PER_SECOND)) => {
            SqlType::Timestamp { kind, scale: 9 }
        }
        (unchanged, _) => unchanged,
    };
    Ok(for_each_row(
        call,
        vec![value, call.cast(1, SqlType::INTEGER)?],
        sql_type,
        move |local, args, row, formats| {
            let Value::Number(count) = Value::at(SqlType::INTEGER, &args[1], row) else {
                return Ok(Value::Null);
            };
            value_of(
                sql_type,
                step(local.wall_nanos(), unit, count),
                kept_offset(sql_type, unit, local),
                formats,
            )
        },
    ))
}

fn step(wall_nanos: i128, unit: Unit, count: i128) -> Option<i128> {
    match unit {
        Unit::Nanos(length) => count.checked_mul(length.into())?.checked_add(wall_nanos),
        Unit::Days(days) => step(wall_nanos, Unit::Nanos(i64::from(days) * NANOS_PER_DAY), count),
        Unit::Months(months) => {
            let (days, nanos_of_day) = calendar::split_day(wall_nanos);
            let date = CivilDate::from_days(days);
            let month = i32::try_from(count).ok()?.checked_mul(months)?.checked_add(month_ordinal(date))?;
            Some(calendar::join_day(day_of(month, date.day)?, nanos_of_day))
        }
    }
}

/// Counts the boundaries between two values, not the time that passed.
fn difference(call: &Call) -> Result<Scalar> {
    let ends = call.typer.unify(vec![temporal(call, 1)?, temporal(call, 2)?])?;
    let sql_type = ends[0].sql_type;
    let unit = unit_for(call, sql_type)?;
    Ok(for_each_row(call, ends, SqlType::INTEGER, move |start, args, row, formats| {
        let Some(end) = local_at(sql_type, &args[1], row, formats) else { return Ok(Value::Null) };
        // Hours and less are counted on one clock, so that a clock change adds none.
        let end = if matches!(unit, Unit::Nanos(_)) { Timestamp { nanos: end.nanos, ..start } } else { end };
        Ok(Value::Number(unit.ordinal(end.wall_nanos()) - unit.ordinal(start.wall_nanos())))
    }))
}

fn truncate(call: &Call) -> Result<Scalar> {
    let value = temporal(call, 1)?;
    let sql_type = value.sql_type;
    let unit = unit_for(call, sql_type)?;
    Ok(for_each_row(call, vec![value], sql_type, move |local, _, _, formats| {
        let ordinal = unit.ordinal(local.wall_nanos());
        let midnight = |days| calendar::join_day(days, 0);
        let start = match unit {
            Unit::Months(months) => day_of(ordinal as i32 * months, 1).map(midnight),
            Unit::Days(length) => Some(midnight(ordinal as i32 * length - DAYS_FROM_MONDAY_TO_1970)),
            Unit::Nanos(length) => Some(ordinal * i128::from(length)),
        };
        value_of(sql_type, start, kept_offset(sql_type, unit, local), formats)
    }))
}

fn extract(call: &Call, name: &str, index: usize) -> Result<Scalar> {
    let value = temporal(call, index)?;
    let (has_date, has_time) =
        (!matches!(value.sql_type, SqlType::Time { .. }), value.sql_type != SqlType::Date);
    let part = date_part(name).filter(|_| has_date).or_else(|| time_part(name).filter(|_| has_time));
    let part = part.ok_or_else(|| invalid_part(call, name, value.sql_type))?;
    Ok(for_each_row(call, vec![value], SqlType::INTEGER, move |local, _, _, _| {
        Ok(Value::Number(part(local)))
    }))
}

type Part = fn(Timestamp) -> i128;

fn days(local: Timestamp) -> i32 {
    calendar::split_day(local.wall_nanos()).0
}

fn day_of_year(days: i32) -> i32 {
    days + 1 - day_of(CivilDate::from_days(days).year * 12, 1).unwrap_or(days)
}

fn date_part(name: &str) -> Option<Part> {
    Some(match (Unit::named(name), name) {
        (Some(Unit::Months(12)), _) => |local| CivilDate::from_days(days(local)).year.into(),
        (Some(Unit::Months(3)), _) => |local| CivilDate::from_days(days(local)).month.div_ceil(3).into(),
        (Some(Unit::Months(_)), _) => |local| CivilDate::from_days(days(local)).month.into(),
        // A week belongs to the year of its Thursday.
        (Some(Unit::Days(7)), _) | (_, "weekiso" | "week_iso") => {
            |local| ((day_of_year(Unit::Days(7).ordinal(local.wall_nanos()) as i32 * 7) + 6) / 7).into()
        }
        (Some(Unit::Days(_)), _) => |local| CivilDate::from_days(days(local)).day.into(),
        (_, "dayofweek" | "weekday" | "dow" | "dw") => |local| calendar::weekday(days(local)).into(),
        (_, "dayofweekiso" | "weekday_iso" | "dow_iso" | "dw_iso") => {
            |local| (calendar::weekday(days(local) - 1) + 1).into()
        }
        (_, "dayofyear" | "yearday" | "doy" | "dy") => |local| day_of_year(days(local)).into(),
        (_, "epoch_second" | "epoch" | "epoch_seconds") => {
            |local| local.nanos.div_euclid(NANOS_PER_SECOND.into())
        }
        (_, "epoch_millisecond" | "epoch_milliseconds") => |local| local.nanos.div_euclid(1_000_000),
        (_, "epoch_microsecond" | "epoch_microseconds") => |local| local.nanos.div_euclid(1000),
        (_, "epoch_nanosecond" | "epoch_nanoseconds") => |local| local.nanos,
        _ => return None,
    })
}

fn time_part(name: &str) -> Option<Part> {
    fn within(local: Timestamp, whole: i64, part: i64) -> i128 {
        (calendar::split_day(local.wall_nanos()).1 % whole / part).into()
    }
    Some(match Unit::named(name)? {
        Unit::Nanos(NANOS_PER_HOUR) => |local| within(local, NANOS_PER_DAY, NANOS_PER_HOUR),
        Unit::Nanos(NANOS_PER_MINUTE) => |local| within(local, NANOS_PER_HOUR, NANOS_PER_MINUTE),
        Unit::Nanos(NANOS_PER_SECOND) => |local| within(local, NANOS_PER_MINUTE, NANOS_PER_SECOND),
        Unit::Nanos(1) => |local| within(local, NANOS_PER_SECOND, 1),
        _ => return None,
    })
}
