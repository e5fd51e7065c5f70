//! Date and time format models such as `YYYY-MM-DD HH24:MI:SS.FF3`, for both reading and writing.

use std::fmt::Write;
use std::sync::Arc;

use super::fixed::FixedLayout;
use crate::calendar::{self, CivilDate, MONTH_NAMES, NANOS_PER_DAY, NANOS_PER_SECOND, WEEKDAY_NAMES};
use crate::parse::scanner::{Parts, Scanner, offset_minutes};
use crate::{Error, ErrorCode, Result, Timestamp};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Element {
    Year,
    ShortYear,
    Month,
    ShortMonthName,
    MonthName,
    Day,
    Weekday,
    Hour24,
    Hour12,
    Meridiem,
    /// `A` or `P`.
    ShortMeridiem,
    Minute,
    Second,
    Fraction {
        digits: u8,
    },
    /// A point and at least this many digits, or as many more threes as the value needs. Only written.
    WholeFraction {
        digits_min: u8,
    },
    /// A whole offset, which is written `Z` for UTC.
    Zone {
        separator: &'static str,
    },
    ZoneHour,
    ZoneMinute,
    /// Leaves out the leading zero of the element before it.
    Unpadded,
    Literal(String),
}

/// Longer names come before the names that they start with.
const ELEMENT_NAMES: [(&str, Element); 20] = [
    ("YYYY", Element::Year),
    ("UUUU", Element::Year),
    ("YY", Element::ShortYear),
    ("MMMM", Element::MonthName),
    ("MM", Element::Month),
    ("MON", Element::ShortMonthName),
    ("DD", Element::Day),
    ("DY", Element::Weekday),
    ("HH24", Element::Hour24),
    ("HH12", Element::Hour12),
    ("HH", Element::Hour24),
    ("AM", Element::Meridiem),
    ("PM", Element::Meridiem),
    ("MI", Element::Minute),
    ("SS", Element::Second),
    ("FF", Element::Fraction { digits: 9 }),
    ("TZH:TZM", Element::Zone { separator: ":" }),
    ("TZHTZM", Element::Zone { separator: "" }),
    ("TZH", Element::ZoneHour),
    ("TZM", Element::ZoneMinute),
];

/// These count only in a word that is all elements, so that `hours` stays as it is.
const SHORT_NAMES: [(&str, Element); 9] = [
    ("Y", Element::ShortYear),
    ("MO", Element::Month),
    ("D", Element::Day),
    ("H24", Element::Hour24),
    ("H12", Element::Hour12),
    ("H", Element::Hour24),
    ("ME", Element::Minute),
    ("S", Element::Second),
    ("P", Element::ShortMeridiem),
];

/// Moves the next element, if there is one, from the scanner to `elements`.
fn take_element(scanner: &mut Scanner, may_be_short: bool, elements: &mut Vec<Element>) -> bool {
    let mut find =
        |names: &[(&str, Element)]| Some(names.iter().find(|(name, _)| scanner.eat(name))?.1.clone());
    match find(&ELEMENT_NAMES) {
        Some(Element::Fraction { .. }) => {
            elements.push(Element::Fraction { digits: scanner.number(1, 1).unwrap_or(9) as u8 });
        }
        Some(element) => elements.push(element),
        None => match may_be_short.then(|| find(&SHORT_NAMES)).flatten() {
            Some(Element::ShortMeridiem) => elements.push(Element::ShortMeridiem),
            Some(element) => elements.extend([element, Element::Unpadded]),
            None => return false,
        },
    }
    true
}

/// Whether the letters and digits that the text starts with are all elements.
fn is_all_elements(text: &str) -> bool {
    let mut scanner = Scanner(text.as_bytes());
    while take_element(&mut scanner, true, &mut Vec::new()) {}
    !scanner.0.first().is_some_and(u8::is_ascii_alphanumeric)
}

/// Cheap to clone.
#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(into = "Arc<str>", try_from = "Arc<str>")]
pub struct FormatModel {
    text: Arc<str>,
    elements: Arc<[Element]>,
    pub(super) fixed: Option<Arc<FixedLayout>>,
}

/// Leaves out [`FormatModel::with_whole_fraction`], which only unloading uses.
impl From<FormatModel> for Arc<str> {
    fn from(model: FormatModel) -> Self {
        model.text
    }
}

impl TryFrom<Arc<str>> for FormatModel {
    type Error = Error;

    fn try_from(text: Arc<str>) -> Result<Self> {
        Self::parse(&text)
    }
}

impl FormatModel {
    /// Elements may be in any letter case. Other characters, and whatever is in double quotes, stand for
    /// themselves.
    pub fn parse(text: &str) -> Result<Self> {
        let mut elements = Vec::new();
        let (mut rest, mut may_be_short) = (text, is_all_elements(text));
        while let Some(first) = rest.chars().next() {
            let mut scanner = Scanner(rest.as_bytes());
            if take_element(&mut scanner, may_be_short, &mut elements) {
                rest = &rest[rest.len() - scanner.0.len()..];
                continue;
            }
            let (literal, after) = match rest.strip_prefix('"') {
                Some(quoted) => quoted.split_once('"').ok_or_else(|| {
                    Error::new(
                        ErrorCode::BadValue,
                        format!("Bad format model '{text}': missing closing quote"),
                    )
                })?,
                None => rest.split_at(first.len_utf8()),
            };
            elements.push(Element::Literal(literal.to_owned()));
            rest = after;
            may_be_short = !first.is_ascii_alphanumeric() && is_all_elements(rest);
        }
        Ok(Self::of(text.into(), elements))
    }

    fn of(text: Arc<str>, elements: Vec<Element>) -> Self {
        Self { text, fixed: FixedLayout::of(&elements).map(Arc::new), elements: elements.into() }
    }

    /// An input format, where `AUTO` is `None`.
    pub fn parse_input(text: &str) -> Result<Option<Self>> {
        if text.eq_ignore_ascii_case("AUTO") { Ok(None) } else { Self::parse(text).map(Some) }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// This model, writing the same text unless that would drop part of a second.
    #[must_use]
    pub fn with_whole_fraction(&self) -> Self {
        let mut elements = self.elements.to_vec();
        if let Some(second) = elements.iter().position(|element| *element == Element::Second) {
            let (digits_min, replaced) = match &elements[second + 1..] {
                [Element::Unpadded, ..] => return self.clone(),
                [Element::Literal(point), Element::Fraction { digits }, ..] if point == "." => (*digits, 2),
                _ => (0, 0),
            };
            elements.splice(second + 1..second + 1 + replaced, [Element::WholeFraction { digits_min }]);
        }
        Self::of(Arc::clone(&self.text), elements)
    }

    /// Appends the wall clock that `local` shows at its offset.
    pub fn write(&self, out: &mut String, local: Timestamp) {
        let (days, nanos_of_day) = calendar::split_day(local.wall_nanos());
        let date = CivilDate::from_days(days);
        let month_name = MONTH_NAMES[date.month as usize - 1];
        let seconds = (nanos_of_day / NANOS_PER_SECOND) as u32;
        let hour = seconds / 3600;
        let offset = u32::from(local.offset_minutes.unsigned_abs());
        let sign = if local.offset_minutes < 0 { '-' } else { '+' };
        for element in self.elements.iter() {
            match element {
                Element::Year if date.year < 0 => {
                    out.push('-');
                    write_padded(out, date.year.unsigned_abs(), 4);
                }
                Element::Year => write_padded(out, date.year as u32, 4),
                Element::ShortYear => write_padded(out, date.year.rem_euclid(100) as u32, 2),
                Element::Month => write_padded(out, date.month, 2),
                Element::ShortMonthName => out.push_str(&month_name[..3]),
                Element::MonthName => out.push_str(month_name),
                Element::Day => write_padded(out, date.day, 2),
                Element::Weekday => out.push_str(WEEKDAY_NAMES[calendar::weekday(days) as usize]),
                Element::Hour24 => write_padded(out, hour, 2),
                Element::Hour12 => write_padded(out, (hour + 11) % 12 + 1, 2),
                Element::Meridiem => out.push_str(if hour < 12 { "AM" } else { "PM" }),
                Element::ShortMeridiem => out.push(if hour < 12 { 'A' } else { 'P' }),
                Element::Unpadded if out[out.len() - 2..].starts_with('0') => _ = out.remove(out.len() - 2),
                Element::Unpadded => {}
                Element::Minute => write_padded(out, seconds / 60 % 60, 2),
                Element::Second => write_padded(out, seconds % 60, 2),
                Element::Fraction { digits } => {
                    write_padded(out, (nanos_of_day % NANOS_PER_SECOND) as u32, 9);
                    out.truncate(out.len() - usize::from(9 - digits));
                }
                Element::WholeFraction { digits_min } => {
                    let nanos = (nanos_of_day % NANOS_PER_SECOND) as u32;
                    let spare =
                        (0..=3).rfind(|threes| nanos.is_multiple_of(1000_u32.pow(*threes))).unwrap_or(0);
                    let digits = (9 - 3 * spare).max((*digits_min).into());
                    if digits > 0 {
                        out.push('.');
                        write_padded(out, nanos / 10_u32.pow(9 - digits), digits as usize);
                    }
                }
                Element::Zone { .. } if offset == 0 => out.push('Z'),
                Element::Zone { separator } => {
                    let _ = write!(out, "{sign}{:02}{separator}{:02}", offset / 60, offset % 60);
                }
                Element::ZoneHour => {
                    out.push(sign);
                    write_padded(out, offset / 60, 2);
                }
                Element::ZoneMinute => write_padded(out, offset % 60, 2),
                Element::Literal(text) => out.push_str(text),
            }
        }
    }

    /// The wall clock's microseconds since 1970, if the text has the usual widths and needs no more than that.
    #[inline]
    pub fn usual_micros(&self, text: &[u8]) -> Option<i64> {
        let parts = self.fixed.as_ref()?.read(text).filter(|parts| parts.nanos.is_multiple_of(1000))?;
        Some(i64::from(parts.date.to_days()?) * (NANOS_PER_DAY / 1000) + parts.nanos_of_day()? / 1000)
    }

    pub(crate) fn read(&self, text: &[u8], century_start: u32) -> Option<Parts> {
        self.fixed.as_ref().and_then(|fixed| fixed.read(text)).or_else(|| self.scan(text, century_start))
    }

    pub(super) fn scan(&self, text: &[u8], century_start: u32) -> Option<Parts> {
        let mut scanner = Scanner(text);
        let mut parts = Parts::EPOCH;
        let (mut sign, mut zone_hours) = (1, 0);
        let mut follows_field = false;
        for element in self.elements.iter().filter(|element| !matches!(element, Element::Unpadded)) {
            let is_field = !matches!(element, Element::Literal(_));
            if is_field && follows_field {
                scanner.skip_spaces();
            }
            follows_field = is_field;
            let unread = scanner.0.len();
            let follows_digit = || text[..text.len() - unread].last().is_some_and(u8::is_ascii_digit);
            let read_sign = |scanner: &mut Scanner| scanner.sign().or((!follows_digit()).then_some(1));
            match element {
                Element::Year => parts.date.year = scanner.number(1, 4)? as i32,
                Element::ShortYear => {
                    let years_after_start = (scanner.number(1, 2)? + 100 - century_start % 100) % 100;
                    parts.date.year = (century_start + years_after_start) as i32;
                }
                Element::Month => parts.date.month = scanner.number(1, 2)?,
                Element::ShortMonthName | Element::MonthName => parts.date.month = scanner.month_name()?,
                Element::Day => parts.date.day = scanner.number(1, 2)?,
                Element::Weekday => scanner.weekday_name()?,
                Element::Hour24 | Element::Hour12 => parts.hour = scanner.number(1, 2)?,
                Element::Meridiem => parts.afternoon = Some(scanner.meridiem()?),
                Element::ShortMeridiem if scanner.eat("P") => parts.afternoon = Some(true),
                Element::ShortMeridiem => parts.afternoon = Some(scanner.expect("A").map(|()| false)?),
                Element::Unpadded => {}
                Element::Minute => parts.minute = scanner.number(1, 2)?,
                Element::Second => parts.second = scanner.number(1, 2)?,
                Element::Fraction { .. } => parts.nanos = scanner.fraction()?,
                Element::WholeFraction { .. } => return None,
                Element::Zone { .. } | Element::ZoneHour if scanner.eat("Z") => {
                    parts.offset_minutes = Some(0)
                }
                Element::Zone { separator } => {
                    (sign, zone_hours) = (read_sign(&mut scanner)?, scanner.number(1, 2)?);
                    scanner.expect(separator)?;
                    // Three digits in a row could be split either way.
                    let minutes = scanner.number(if separator.is_empty() { 2 } else { 1 }, 2)?;
                    parts.offset_minutes = Some(offset_minutes(sign, zone_hours, minutes)?);
                }
                Element::ZoneHour => {
                    (sign, zone_hours) = (read_sign(&mut scanner)?, scanner.number(1, 2)?);
                    parts.offset_minutes = Some(offset_minutes(sign, zone_hours, 0)?);
                }
                Element::ZoneMinute => {
                    parts.offset_minutes = Some(offset_minutes(sign, zone_hours, scanner.number(2, 2)?)?);
                }
                Element::Literal(literal)
                    if let ([mark @ b'!'..=b'~'], [next, rest @ ..]) = (literal.as_bytes(), scanner.0)
                        && mark == next =>
                {
                    scanner.0 = rest;
                }
                // Without the space, digits could belong to either field.
                Element::Literal(space) if space == " " && scanner.digits_ahead() > 0 && follows_digit() => {
                    return None;
                }
                Element::Literal(space) if space == " " => scanner.skip_spaces(),
                Element::Literal(literal) => scanner.expect(literal)?,
            }
        }
        scanner.is_done().then_some(parts)
    }
}

fn write_padded(out: &mut String, number: u32, width: usize) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number);
    out.extend(std::iter::repeat_n('0', width.saturating_sub(digits.len())));
    out.push_str(digits);
}
