//! The periods for which a quota holds. Each begins at midnight in UTC.

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};
use moulin_types::{Error, Result};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Frequency {
    Daily,
    Weekly,
    #[default]
    Monthly,
    Yearly,
    Never,
}

impl Frequency {
    pub fn named(text: &str) -> Option<Self> {
        let all = [Self::Daily, Self::Weekly, Self::Monthly, Self::Yearly, Self::Never];
        all.into_iter().find(|frequency| frequency.name().eq_ignore_ascii_case(text))
    }

    pub fn name(self) -> String {
        format!("{self:?}").to_uppercase()
    }

    /// The start of the period that holds `now`. Periods count from the day of `start`, or else from the first of
    /// January 1970. A month that lacks that day has its last instead.
    pub fn period_start(self, start: Option<Timestamp>, now: Timestamp) -> Result<Timestamp> {
        let [first, today] =
            [start.unwrap_or_default(), now].map(|time| TimeZone::UTC.to_datetime(time).date());
        let midnight =
            self.first_day(first, today.max(first)).and_then(|day| day.to_zoned_datetime(TimeZone::UTC));
        Ok(midnight.map_err(Error::internal)?.timestamp())
    }

    fn first_day(self, first: Date, today: Date) -> Result<Date, jiff::Error> {
        let days = first.until(today)?.get_days();
        let months = i32::from(today.year() - first.year()) * 12 + i32::from(today.month() - first.month());
        let step = match self {
            Self::Daily => return Ok(today),
            Self::Weekly => return first.checked_add(Span::new().days(days - days % 7)),
            Self::Never => return Ok(first),
            Self::Monthly => 1,
            Self::Yearly => 12,
        };
        let after = |months: i32| first.checked_add(Span::new().months(months));
        let latest = months - months % step;
        if after(latest)? <= today { after(latest) } else { after(latest - step) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_begins_at_midnight_on_the_day_of_its_start() {
        let time = |text: &str| format!("{text}Z").parse::<Timestamp>().unwrap();
        for (frequency, start, now, expected) in [
            (Frequency::Monthly, None, "2026-03-31T23:59", "2026-03-01"),
            (Frequency::Daily, Some("2026-01-15T08:00"), "2026-03-31T00:00", "2026-03-31"),
            (Frequency::Weekly, Some("2026-01-15T08:00"), "2026-01-21T23:59", "2026-01-15"),
            (Frequency::Weekly, Some("2026-01-15T08:00"), "2026-01-22T00:00", "2026-01-22"),
            (Frequency::Monthly, Some("2025-12-31T08:00"), "2026-02-27T12:00", "2026-01-31"),
            (Frequency::Monthly, Some("2025-12-31T08:00"), "2026-03-30T12:00", "2026-02-28"),
            (Frequency::Monthly, Some("2025-12-31T08:00"), "2026-03-31T00:00", "2026-03-31"),
            (Frequency::Yearly, Some("2024-02-29T08:00"), "2026-02-27T12:00", "2025-02-28"),
            (Frequency::Never, Some("2024-02-29T08:00"), "2026-02-27T12:00", "2024-02-29"),
            (Frequency::Monthly, Some("2027-05-05T08:00"), "2026-02-27T12:00", "2027-05-05"),
        ] {
            let found = frequency.period_start(start.map(time), time(now)).unwrap();
            assert_eq!(found, time(&format!("{expected}T00:00")), "{frequency:?} from {start:?} at {now}");
        }
    }
}
