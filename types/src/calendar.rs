//! The proleptic Gregorian calendar and time zones, on the plain integers that columns hold.

use jiff::tz::{AmbiguousOffset, TimeZone};

use crate::{Timestamp, TimestampKind, decimal};

pub const NANOS_PER_SECOND: i64 = 1_000_000_000;
pub const NANOS_PER_MINUTE: i64 = 60 * NANOS_PER_SECOND;
pub const NANOS_PER_HOUR: i64 = 60 * NANOS_PER_MINUTE;
pub const NANOS_PER_DAY: i64 = 24 * NANOS_PER_HOUR;

/// Dates and timestamps stay within this many days of 1970, some 290,000 years, so that every
/// timestamp's microseconds fit 64 bits.
pub const DAYS_MAX: i32 = 106_000_000;

const DAYS_PER_400_YEARS: i32 = 146_097;
const DAYS_FROM_MARCH_0000_TO_1970: i32 = 719_468;

pub const MONTH_NAMES: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub const WEEKDAY_NAMES: [&str; 7] = ["Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CivilDate {
    pub year: i32,
    pub month: u32,
    pub day: u32,
}

impl CivilDate {
    pub fn from_days(days: i32) -> Self {
        // Years start in March here, which puts the leap day last.
        let since_year_zero = days + DAYS_FROM_MARCH_0000_TO_1970;
        let (era, day_of_era) =
            (since_year_zero.div_euclid(DAYS_PER_400_YEARS), since_year_zero.rem_euclid(DAYS_PER_400_YEARS));
        let year_of_era = (day_of_era - day_of_era / 1460 + day_of_era / 36_524 - day_of_era / 146_096) / 365;
        let day_of_year = (day_of_era - (365 * year_of_era + year_of_era / 4 - year_of_era / 100)) as u32;
        let months_since_march = (5 * day_of_year + 2) / 153;
        let month = (months_since_march + 2) % 12 + 1;
        Self {
            year: era * 400 + year_of_era + i32::from(month <= 2),
            month,
            day: day_of_year - (153 * months_since_march + 2) / 5 + 1,
        }
    }

    /// Days since 1970, or `None` if there is no such date.
    #[inline]
    pub fn to_days(self) -> Option<i32> {
        let Self { year, month, day } = self;
        if !(1..=12).contains(&month) || day == 0 || year.unsigned_abs() > 270_000 {
            return None;
        }
        if day > 28 && day > days_in_month(year, month) {
            return None;
        }
        let march_year = year - i32::from(month <= 2);
        let (era, year_of_era) = (march_year.div_euclid(400), march_year.rem_euclid(400));
        let day_of_year = (153 * ((month + 9) % 12) + 2) / 5 + day - 1;
        let day_of_era = 365 * year_of_era + year_of_era / 4 - year_of_era / 100 + day_of_year as i32;
        Some(era * DAYS_PER_400_YEARS + day_of_era - DAYS_FROM_MARCH_0000_TO_1970)
    }
}

#[inline]
pub fn days_in_month(year: i32, month: u32) -> u32 {
    match month {
        2 if year % 4 == 0 && (year % 100 != 0 || year % 400 == 0) => 29,
        2 => 28,
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}

/// Sunday is 0.
pub fn weekday(days: i32) -> u32 {
    (days + 4).rem_euclid(7) as u32
}

pub fn in_range(nanos: i128) -> bool {
    nanos.unsigned_abs() <= DAYS_MAX as u128 * NANOS_PER_DAY as u128
}

/// A wall clock as days since 1970 and nanoseconds since midnight.
#[inline]
pub fn split_day(wall_nanos: i128) -> (i32, i64) {
    match i64::try_from(wall_nanos) {
        Ok(nanos) => (nanos.div_euclid(NANOS_PER_DAY) as i32, nanos.rem_euclid(NANOS_PER_DAY)),
        Err(_) => {
            let day = i128::from(NANOS_PER_DAY);
            (wall_nanos.div_euclid(day) as i32, wall_nanos.rem_euclid(day) as i64)
        }
    }
}

#[inline]
pub fn join_day(days: i32, nanos_of_day: i64) -> i128 {
    i128::from(days) * i128::from(NANOS_PER_DAY) + i128::from(nanos_of_day)
}

/// Drops the digits of a time or timestamp that are past its type's scale.
#[inline]
pub fn truncate_to_scale(nanos: i128, scale: u8) -> i128 {
    if scale >= 9 { nanos } else { nanos - nanos.rem_euclid(decimal::pow10(9 - scale)) }
}

/// The nearest instant that the time zone rules cover.
fn nearest_known_instant(nanos: i128) -> jiff::Timestamp {
    let second = nanos.div_euclid(NANOS_PER_SECOND.into()) as i64;
    let known = second.clamp(jiff::Timestamp::MIN.as_second(), jiff::Timestamp::MAX.as_second());
    jiff::Timestamp::from_second(known).expect("clamped to the valid range")
}

/// An instant with the offset that `zone` has then.
pub fn in_zone(utc_nanos: i128, zone: &TimeZone) -> Timestamp {
    let offset = zone.to_offset(nearest_known_instant(utc_nanos));
    Timestamp { nanos: utc_nanos, offset_minutes: (offset.seconds() / 60) as i16 }
}

/// The instant at which clocks in `zone` show `wall_nanos`. A time that a clock change skips or repeats
/// takes the offset from before the change.
pub fn from_wall_clock(wall_nanos: i128, zone: &TimeZone) -> Timestamp {
    let offset = zone.to_fixed_offset().unwrap_or_else(|_| {
        let civil = TimeZone::UTC.to_datetime(nearest_known_instant(wall_nanos));
        match zone.to_ambiguous_timestamp(civil).offset() {
            AmbiguousOffset::Unambiguous { offset } => offset,
            AmbiguousOffset::Gap { before, .. } | AmbiguousOffset::Fold { before, .. } => before,
        }
    });
    at_offset(wall_nanos, (offset.seconds() / 60) as i16)
}

/// The instant at which a clock this far ahead of UTC shows `wall_nanos`.
#[inline]
pub fn at_offset(wall_nanos: i128, offset_minutes: i16) -> Timestamp {
    Timestamp { nanos: wall_nanos - i128::from(i64::from(offset_minutes) * NANOS_PER_MINUTE), offset_minutes }
}

/// A value of `kind` with the offset at which it is shown and taken apart.
pub fn localize(value: Timestamp, kind: TimestampKind, zone: &TimeZone) -> Timestamp {
    if kind == TimestampKind::Ltz { in_zone(value.nanos, zone) } else { value }
}

/// The value of `kind` for a wall clock and, if one was given, its offset. TIMESTAMP_NTZ drops the offset.
#[inline]
pub fn timestamp_of(
    wall_nanos: i128,
    offset_minutes: Option<i16>,
    kind: TimestampKind,
    zone: &TimeZone,
) -> Timestamp {
    if kind == TimestampKind::Ntz {
        return Timestamp::from_nanos(wall_nanos);
    }
    let instant = offset_minutes
        .map_or_else(|| from_wall_clock(wall_nanos, zone), |offset| at_offset(wall_nanos, offset));
    if kind == TimestampKind::Ltz { Timestamp::from_nanos(instant.nanos) } else { instant }
}

/// The value of `kind` for a count of nanoseconds since 1970 UTC.
pub fn timestamp_from_epoch(utc_nanos: i128, kind: TimestampKind, zone: &TimeZone) -> Timestamp {
    if kind == TimestampKind::Tz { in_zone(utc_nanos, zone) } else { Timestamp::from_nanos(utc_nanos) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_jiff_on_dates_and_weekdays() {
        let epoch = jiff::civil::date(1970, 1, 1);
        for days in (-719_000..2_932_000).step_by(97) {
            let expected = epoch + jiff::SignedDuration::from_hours(i64::from(days) * 24);
            let civil = CivilDate::from_days(days);
            let parts = (civil.year as i16, civil.month as i8, civil.day as i8);
            assert_eq!(parts, (expected.year(), expected.month(), expected.day()));
            assert_eq!(civil.to_days(), Some(days));
            assert_eq!(weekday(days) as i8, expected.weekday().to_sunday_zero_offset());
        }
    }

    #[test]
    fn refuses_days_that_a_month_lacks() {
        let exists = |year, month, day| CivilDate { year, month, day }.to_days().is_some();
        assert!(exists(2000, 2, 29) && exists(2024, 2, 29));
        assert!(!exists(1900, 2, 29) && !exists(2023, 2, 29) && !exists(2024, 4, 31) && !exists(2024, 13, 1));
    }
}
