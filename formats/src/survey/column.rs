//! What the values of one column say about their type and their style.

use moulin_types::calendar::split_day;
use moulin_types::{SqlType, TextFormats, TimestampKind, decimal, excerpt, parse};

use super::pattern::{Pattern, PatternSet};
use super::spelling::{Style, is_figure, is_missing};
use crate::infer::kind::{FLOAT_DIGITS, Kind, Profile};

/// Fewer digits than this are more likely a spreadsheet's day number, or YYYYMMDD, than seconds since 1970.
const EPOCH_DIGITS_MIN: u8 = 9;

/// A column with more words than this is plainly one of text.
const STRAY_TEXTS_MAX: u32 = 100;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Findings {
    /// The type of the table's column, if the table has it.
    pub target: Option<SqlType>,
    /// Of the values that neither style has a say in.
    pub common: Profile,
    pub by_style: [Reading; 2],
    /// A value that the styles read differently.
    pub ambiguous: Option<String>,
    /// The styles read dates here, not numbers.
    pub has_dates: bool,
    /// A word such as `NA`, or white space.
    pub missing: Option<String>,
    pub first_text: Option<String>,
    pub texts: u32,
    /// A further value of one of these would add nothing.
    pub known: PatternSet,
}

/// The column as one style reads it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Reading {
    pub profile: Profile,
    /// A value that only this style reads.
    pub proof: Option<String>,
    /// Some value must be rewritten before a load can read it.
    pub respells: bool,
    /// A value that the table's column would take only by changing it.
    pub damaged: Option<String>,
}

fn remember(example: &mut Option<String>, value: &[u8]) {
    if example.is_none() {
        *example = Some(excerpt(value).into_owned());
    }
}

impl Findings {
    /// The column is text, whatever else comes.
    #[inline]
    pub fn is_text(&self) -> bool {
        self.target.map_or(self.common.has_text(), |target| matches!(target, SqlType::Varchar { .. }))
    }

    /// No further value is worth a look.
    #[inline]
    pub fn is_settled(&self) -> bool {
        self.is_text() && (self.target.is_some() || self.texts > STRAY_TEXTS_MAX)
    }

    /// The value to blame, if a new column is text although it seems to be meant for numbers or dates.
    pub fn stray_text(&self) -> Option<&str> {
        let mut profiles = self.by_style.iter().map(|reading| &reading.profile).chain([&self.common]);
        let is_mostly_typed = self.texts <= STRAY_TEXTS_MAX && profiles.any(Profile::has_other_than_text);
        self.first_text
            .as_deref()
            .filter(|text| self.target.is_none() && (is_mostly_typed || is_figure(text)))
    }

    /// As [`Self::observe`], for the first `length` bytes of a block's padded text and without their outer spaces.
    #[inline]
    pub fn observe_field(
        &mut self,
        text: &[u8],
        length: usize,
        formats: &TextFormats,
        scratch: &mut [Vec<u8>; 2],
    ) {
        let pattern = Pattern::of(text, length);
        if !pattern.is_some_and(|pattern| self.known.contains(pattern)) {
            self.observe(text[..length].trim_ascii(), formats, scratch);
            self.known.extend(pattern.filter(|pattern| pattern.settles(self.target)));
        }
    }

    /// Takes in a field that is not empty. `scratch` is for the respelled value.
    pub fn observe(&mut self, value: &[u8], formats: &TextFormats, scratch: &mut [Vec<u8>; 2]) {
        let kind = Kind::of_field(value, formats);
        match kind {
            Kind::Number { scale: 0, .. } | Kind::Boolean | Kind::Time | Kind::NotFinite => {
                self.add_common(kind, value)
            }
            Kind::Date | Kind::Timestamp | Kind::Zoned if is_year_first(value) => {
                self.add_common(kind, value)
            }
            // Only three decimals could be a group of thousands.
            Kind::Number { scale: 1..=2 | 4.., .. } => {
                remember(&mut self.by_style[0].proof, value);
                self.by_style[0].add(kind, value, self.target);
            }
            _ if is_missing(value) => remember(&mut self.missing, value),
            _ => self.observe_styles(kind, value, scratch),
        }
    }

    #[inline]
    pub fn add_common(&mut self, kind: Kind, value: &[u8]) {
        self.common.add(kind);
        if self.target.is_some_and(|target| would_change(kind, value, target)) {
            self.by_style.iter_mut().for_each(|reading| remember(&mut reading.damaged, value));
        }
    }

    fn observe_styles(&mut self, kind: Kind, value: &[u8], scratch: &mut [Vec<u8>; 2]) {
        let kinds = Style::BOTH.map(|style| style.respell(value, &mut scratch[style as usize]));
        match kinds {
            [None, None] => {
                if matches!(kind, Kind::Text | Kind::Code) {
                    self.texts = self.texts.saturating_add(1);
                    remember(&mut self.first_text, value);
                }
                return self.add_common(kind, value);
            }
            [Some(_), Some(_)] if scratch[0] == scratch[1] => {}
            [Some(_), Some(_)] => remember(&mut self.ambiguous, value),
            [american, _] => remember(&mut self.by_style[usize::from(american.is_none())].proof, value),
        }
        for (style, (reading, respelled)) in self.by_style.iter_mut().zip(&*scratch).enumerate() {
            let Some(respelled_kind) = kinds[style] else { continue };
            self.has_dates |= !matches!(respelled_kind, Kind::Number { .. } | Kind::Float);
            // What a load reads by itself, it reads in the American style.
            reading.respells |= respelled != value && (style == 1 || respelled_kind != kind);
            reading.add(respelled_kind, respelled, self.target);
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.common.merge(other.common);
        self.has_dates |= other.has_dates;
        self.texts = self.texts.saturating_add(other.texts);
        self.first_text = self.first_text.take().or(other.first_text);
        self.ambiguous = self.ambiguous.take().or(other.ambiguous);
        self.missing = self.missing.take().or(other.missing);
        for (reading, other) in self.by_style.iter_mut().zip(other.by_style) {
            reading.profile.merge(other.profile);
            reading.respells |= other.respells;
            reading.proof = reading.proof.take().or(other.proof);
            reading.damaged = reading.damaged.take().or(other.damaged);
        }
    }

    /// The only style that reads all that either reads, if the values show one.
    pub fn proven_style(&self) -> Option<Style> {
        match self.by_style.each_ref().map(|reading| reading.proof.is_some()) {
            _ if self.is_text() => None,
            [true, false] => Some(Style::American),
            [false, true] => Some(Style::European),
            _ => None,
        }
    }
}

impl Reading {
    #[inline]
    fn add(&mut self, kind: Kind, value: &[u8], target: Option<SqlType>) {
        self.profile.add(kind);
        if target.is_some_and(|target| would_change(kind, value, target)) {
            remember(&mut self.damaged, value);
        }
    }
}

pub(super) fn is_year_first(date: &[u8]) -> bool {
    date.iter().take(4).all(u8::is_ascii_digit)
}

/// Whether a column of `target` takes the value without an error, but rounds it or drops a part of it.
#[inline]
pub(super) fn would_change(kind: Kind, value: &[u8], target: SqlType) -> bool {
    let timestamp = |kind| parse::timestamp(value, kind, 9, TextFormats::standard());
    match (kind, target) {
        (Kind::Code, SqlType::Number { .. } | SqlType::Float) => true,
        (Kind::Number { scale: written, .. }, SqlType::Number { scale, .. }) => {
            written > scale && value.iter().rev().take((written - scale).into()).any(|digit| *digit != b'0')
        }
        (Kind::Float, SqlType::Number { precision, scale }) => parse::number(value, precision, scale)
            .is_ok_and(|unscaled| parse::float(value) != Ok(decimal::to_float(unscaled, scale))),
        (Kind::Number { whole, is_long, .. }, SqlType::Float) => is_long || whole > FLOAT_DIGITS,
        (
            Kind::Number { whole, scale: 0, .. },
            SqlType::Date | SqlType::Time { .. } | SqlType::Timestamp { .. },
        ) => whole < EPOCH_DIGITS_MIN,
        (Kind::Timestamp | Kind::Zoned, SqlType::Date) => {
            timestamp(TimestampKind::Ntz).is_ok_and(|time| split_day(time.nanos).1 != 0)
        }
        (Kind::Zoned, SqlType::Timestamp { kind: TimestampKind::Ntz, .. }) => {
            timestamp(TimestampKind::Tz).is_ok_and(|time| time.offset_minutes != 0)
        }
        _ => false,
    }
}
