//! The pieces that dates and times are spelled from, shared by AUTO and by format models.

use crate::calendar::{self, CivilDate, MONTH_NAMES, NANOS_PER_SECOND, WEEKDAY_NAMES};

/// What a text said. Whatever it left out is as at the start of 1970.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Parts {
    pub date: CivilDate,
    pub hour: u32,
    pub minute: u32,
    pub second: u32,
    pub nanos: u32,
    pub afternoon: Option<bool>,
    pub offset_minutes: Option<i16>,
}

impl Parts {
    pub const EPOCH: Self = Self {
        date: CivilDate { year: 1970, month: 1, day: 1 },
        hour: 0,
        minute: 0,
        second: 0,
        nanos: 0,
        afternoon: None,
        offset_minutes: None,
    };

    #[inline]
    pub fn nanos_of_day(&self) -> Option<i64> {
        let hour = match self.afternoon {
            None => self.hour,
            Some(afternoon) if self.hour <= 12 => self.hour % 12 + if afternoon { 12 } else { 0 },
            Some(_) => return None,
        };
        let seconds = hour * 3600 + self.minute * 60 + self.second;
        (hour < 24 && self.minute < 60 && self.second < 60)
            .then(|| i64::from(seconds) * NANOS_PER_SECOND + i64::from(self.nanos))
    }

    pub fn wall_nanos(&self) -> Option<i128> {
        Some(calendar::join_day(self.date.to_days()?, self.nanos_of_day()?))
    }
}

/// The text not yet read. A method that finds nothing it can read consumes nothing.
#[derive(Clone, Copy)]
pub(crate) struct Scanner<'a>(pub &'a [u8]);

impl Scanner<'_> {
    pub fn is_done(&self) -> bool {
        self.0.is_empty()
    }

    pub fn digits_ahead(&self) -> usize {
        self.0.iter().take_while(|byte| byte.is_ascii_digit()).count()
    }

    /// Reads `word` in any letter case.
    #[inline]
    pub fn eat(&mut self, word: &str) -> bool {
        let found = self
            .0
            .split_at_checked(word.len())
            .filter(|(head, _)| head.eq_ignore_ascii_case(word.as_bytes()));
        found.map(|(_, rest)| self.0 = rest).is_some()
    }

    pub fn expect(&mut self, word: &str) -> Option<()> {
        self.eat(word).then_some(())
    }

    pub fn skip_spaces(&mut self) {
        self.0 = self.0.trim_ascii_start();
    }

    /// Between `least` and `most` digits.
    #[inline(always)]
    pub fn number(&mut self, least: usize, most: usize) -> Option<u32> {
        let (mut value, mut count) = (0, 0);
        while count < most
            && let Some(digit @ b'0'..=b'9') = self.0.get(count)
        {
            (value, count) = (value * 10 + u32::from(digit - b'0'), count + 1);
        }
        (count >= least).then(|| {
            self.0 = &self.0[count..];
            value
        })
    }

    /// The digits after a point, as nanoseconds. Any past the ninth are dropped.
    pub fn fraction(&mut self) -> Option<u32> {
        let count = self.digits_ahead();
        let nanos = self.number(1, 9)? * 10_u32.pow(9 - count.min(9) as u32);
        self.0 = &self.0[count.saturating_sub(9)..];
        Some(nanos)
    }

    /// A month's English name, whole or cut to three letters, as 1 to 12.
    #[inline]
    pub fn month_name(&mut self) -> Option<u32> {
        let key = |name: &[u8]| Some(name.first_chunk::<3>()?.map(|letter| letter.to_ascii_lowercase()));
        let wanted = Some(key(self.0)?);
        // Looking at every name avoids a branch on which one it is.
        let numbered = MONTH_NAMES.iter().zip(1..);
        let month: u32 =
            numbered.map(|(name, month)| month * u32::from(key(name.as_bytes()) == wanted)).sum();
        let rest = &MONTH_NAMES[month.checked_sub(1)? as usize][3..];
        self.0 = &self.0[3..];
        if self.0.first().is_some_and(u8::is_ascii_alphabetic) {
            self.eat(rest);
        }
        Some(month)
    }

    pub fn weekday_name(&mut self) -> Option<()> {
        WEEKDAY_NAMES.iter().any(|name| self.eat(name)).then_some(())
    }

    /// AM or PM, as whether it is PM.
    #[inline]
    pub fn meridiem(&mut self) -> Option<bool> {
        let ([half, b'm' | b'M'], rest) = self.0.split_first_chunk()? else { return None };
        let [is_morning, is_afternoon] = b"ap".map(|letter| half.to_ascii_lowercase() == letter);
        (is_morning | is_afternoon).then(|| {
            self.0 = rest;
            is_afternoon
        })
    }

    /// The sign of a zone offset.
    pub fn sign(&mut self) -> Option<i16> {
        [("+", 1), ("-", -1)].into_iter().find(|(symbol, _)| self.eat(symbol)).map(|(_, sign)| sign)
    }
}

pub(crate) fn offset_minutes(sign: i16, hours: u32, minutes: u32) -> Option<i16> {
    (hours < 24 && minutes < 60).then(|| sign * (hours * 60 + minutes) as i16)
}
