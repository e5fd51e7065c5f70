//! What one value is, and the type that holds a column of them without changing any.

use moulin_types::calendar::split_day;
use moulin_types::variant::VariantValue;
use moulin_types::{SqlType, TextFormats, TimestampKind, Value, decimal, parse};

use super::Fit;

/// A FLOAT holds every integer of this many digits.
pub(crate) const FLOAT_DIGITS: u8 = 15;
/// No FLOAT is written with more significant digits than this.
const FLOAT_DIGITS_SHOWN: u8 = 17;
const SCALE_MAX: u8 = 37;
const TELEPHONE_DIGITS_MIN: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Boolean,
    /// The digits before and after the point.
    Number {
        whole: u8,
        scale: u8,
        /// It has more significant digits than a FLOAT shows.
        is_long: bool,
    },
    Float,
    /// `NaN` or `inf`, which are words unless there are numbers beside them.
    NotFinite,
    /// Digits that would not come back from a number, such as `00123`, `+4930123` or `12E3`.
    Code,
    Date,
    Time,
    Timestamp,
    /// A timestamp with an offset.
    Zoned,
    Text,
    Object,
    Array,
    /// A value or a column that has a type of its own.
    Declared(SqlType),
}

impl Kind {
    /// Of a field of delimited text.
    #[inline]
    pub fn of_field(text: &[u8], formats: &TextFormats) -> Self {
        let text = text.trim_ascii();
        Self::of_number(text).unwrap_or_else(|| {
            let is_any = |words: &[&str]| words.iter().any(|word| text.eq_ignore_ascii_case(word.as_bytes()));
            match Self::of_string(text, formats) {
                Self::Text if is_any(&["true", "false"]) => Self::Boolean,
                Self::Text if is_any(&["nan", "inf", "-inf", "infinity", "-infinity"]) => Self::NotFinite,
                kind => kind,
            }
        })
    }

    /// `None` for null.
    pub fn of_variant(value: &VariantValue, formats: &TextFormats) -> Option<Self> {
        Some(match value {
            VariantValue::Null | VariantValue::Undefined => return None,
            VariantValue::Text(text) => Self::of_string(text.as_bytes(), formats),
            VariantValue::Object(_) => Self::Object,
            VariantValue::Array(_) => Self::Array,
            VariantValue::Scalar(scalar) => match (&scalar.value, scalar.sql_type) {
                (Value::Number(unscaled), SqlType::Number { scale, .. }) => Self::Number {
                    whole: decimal::digit_count(*unscaled).saturating_sub(scale).max(1),
                    scale,
                    is_long: decimal::digit_count(*unscaled) > FLOAT_DIGITS_SHOWN,
                },
                (Value::Boolean(_), _) => Self::Boolean,
                (Value::Float(_), _) => Self::Float,
                (_, sql_type) => Self::Declared(sql_type),
            },
        })
    }

    #[inline]
    fn of_number(text: &[u8]) -> Option<Self> {
        let digits = |text: &[u8]| text.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let unsigned = text.strip_prefix(b"-").or_else(|| text.strip_prefix(b"+")).unwrap_or(text);
        let whole = digits(unsigned);
        let (scale, rest) = match &unsigned[whole..] {
            [b'.', fraction @ ..] => (digits(fraction), &fraction[digits(fraction)..]),
            rest => (0, rest),
        };
        let has_point = whole + rest.len() < unsigned.len();
        let count = |digits: usize| u8::try_from(digits).unwrap_or(u8::MAX);
        let significant_digits = || {
            let is_padding = |byte: &&u8| matches!(byte, b'0' | b'.');
            let end = unsigned.len() - unsigned.iter().rev().take_while(is_padding).count();
            unsigned[..end].iter().skip_while(is_padding).filter(|byte| byte.is_ascii_digit()).count()
        };
        let is_long = |digits| count(digits) > FLOAT_DIGITS_SHOWN;
        let kind =
            match rest {
                _ if whole + scale == 0 => return None,
                [] if !has_point && text[0] == b'+' && whole >= TELEPHONE_DIGITS_MIN => Self::Code,
                // As a dialling code or the number of a list's item is written.
                [] if scale == 0 && (has_point || text[0] == b'+') => Self::Text,
                [] => Self::Number {
                    whole: count(whole.max(1)),
                    scale: count(scale),
                    is_long: is_long(whole + scale) && is_long(significant_digits()),
                },
                [b'e' | b'E', next, ..] if parse::float(text).is_ok() => {
                    if has_point || !next.is_ascii_digit() { Self::Float } else { Self::Code }
                }
                _ => return None,
            };
        Some(if whole > 1 && unsigned[0] == b'0' { Self::Code } else { kind })
    }

    /// Of text that is no number: it may still be a date or a time.
    #[inline]
    fn of_string(text: &[u8], formats: &TextFormats) -> Self {
        if formats.date_input.is_none() && parse::fast::date(text).is_some() {
            return Self::Date;
        }
        if formats.timestamp_input.is_none()
            && let Some((_, is_utc)) = parse::fast::timestamp_micros(text)
        {
            return if is_utc { Self::Zoned } else { Self::Timestamp };
        }
        let timestamp = || parse::timestamp(text, TimestampKind::Ntz, 9, formats);
        let Some(colon) = memchr::memchr(b':', text) else {
            // The parser also takes a count of seconds, and drops a time of day.
            let is_date = !text.trim_ascii().iter().skip(1).all(u8::is_ascii_digit)
                && parse::date(text, formats).is_ok()
                && timestamp().map_or(true, |time| split_day(time.nanos).1 == 0);
            return if is_date { Self::Date } else { Self::Text };
        };
        let clock = &text[colon..];
        let has_offset = clock.iter().any(|byte| b"+-ZzUuGg".contains(byte));
        let has_minutes = clock.get(1..3).is_some_and(|minutes| minutes.iter().all(u8::is_ascii_digit));
        match timestamp() {
            Ok(_) if has_offset => Self::Zoned,
            Ok(_) => Self::Timestamp,
            Err(_) if has_minutes && !has_offset && parse::time(text, 9, formats).is_ok() => Self::Time,
            Err(_) => Self::Text,
        }
    }
}

/// All that matters of the kinds in a column.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Profile {
    /// A bit for each kind.
    kinds: u16,
    whole: u8,
    scale: u8,
    has_long_number: bool,
    declared: Option<SqlType>,
}

const BOOLEAN: u16 = 1;
const NUMBER: u16 = 1 << 1;
const FLOAT: u16 = 1 << 2;
const NOT_FINITE: u16 = 1 << 3;
const DATE: u16 = 1 << 4;
const TIME: u16 = 1 << 5;
const TIMESTAMP: u16 = 1 << 6;
const ZONED: u16 = 1 << 7;
const TEXT: u16 = 1 << 8;
const OBJECT: u16 = 1 << 9;
const ARRAY: u16 = 1 << 10;

impl Profile {
    #[inline]
    pub fn add(&mut self, kind: Kind) {
        self.kinds |= match kind {
            Kind::Number { whole, scale, is_long } => {
                self.has_long_number |= is_long;
                (self.whole, self.scale) = (self.whole.max(whole), self.scale.max(scale));
                NUMBER
            }
            Kind::Boolean => BOOLEAN,
            Kind::Float => FLOAT,
            Kind::NotFinite => NOT_FINITE,
            Kind::Date => DATE,
            Kind::Time => TIME,
            Kind::Timestamp => TIMESTAMP,
            Kind::Zoned => ZONED,
            Kind::Code | Kind::Text => TEXT,
            Kind::Object => OBJECT,
            Kind::Array => ARRAY,
            Kind::Declared(sql_type) => {
                self.declared = Some(self.declared.map_or(sql_type, |other| either(other, sql_type)));
                0
            }
        };
    }

    pub fn merge(&mut self, other: Self) {
        self.kinds |= other.kinds;
        self.has_long_number |= other.has_long_number;
        (self.whole, self.scale) = (self.whole.max(other.whole), self.scale.max(other.scale));
        other.declared.into_iter().for_each(|sql_type| self.add(Kind::Declared(sql_type)));
    }

    /// No further field of delimited text can change the type.
    #[inline]
    pub fn has_text(&self) -> bool {
        self.kinds & TEXT != 0
    }

    pub fn has_other_than_text(&self) -> bool {
        self.kinds & !(TEXT | NOT_FINITE) != 0
    }

    /// [`SqlType::Null`] if there were no values.
    pub fn sql_type(&self, fit: Fit) -> SqlType {
        let only = |kinds: u16| self.kinds & !kinds == 0;
        let precision = self.whole.saturating_add(self.scale);
        let of_values = match self.kinds {
            0 => SqlType::Null,
            BOOLEAN => SqlType::Boolean,
            NUMBER if precision <= SqlType::PRECISION_MAX && self.scale <= SCALE_MAX => {
                SqlType::Number { precision, scale: self.scale }
            }
            NUMBER | NOT_FINITE => SqlType::TEXT,
            _ if only(NUMBER | FLOAT | NOT_FINITE) && self.whole <= FLOAT_DIGITS && !self.has_long_number => {
                SqlType::Float
            }
            DATE => SqlType::Date,
            TIME => SqlType::TIME,
            _ if only(DATE | TIMESTAMP) => SqlType::TIMESTAMP_NTZ,
            _ if only(DATE | TIMESTAMP | ZONED) && fit == Fit::Tight => SqlType::TIMESTAMP_NTZ,
            ZONED => SqlType::TIMESTAMP_TZ,
            OBJECT => SqlType::Object,
            ARRAY => SqlType::Array,
            _ if only(!(OBJECT | ARRAY)) => SqlType::TEXT,
            _ => SqlType::Variant,
        };
        match (self.declared.map_or(of_values, |declared| either(declared, of_values)), fit) {
            (SqlType::Number { scale, .. }, Fit::Roomy) => {
                SqlType::Number { precision: SqlType::PRECISION_MAX, scale }
            }
            (sql_type, _) => sql_type,
        }
    }
}

/// A type for the values of both.
fn either(left: SqlType, right: SqlType) -> SqlType {
    use SqlType::{Binary, Null, Number, Time, Timestamp, Varchar};
    match (left, right) {
        (Null, other) | (other, Null) => other,
        (Number { precision: a, scale: s }, Number { precision: b, scale: t }) => {
            let (precision, scale) = ((a - s).max(b - t) + s.max(t), s.max(t));
            if precision <= SqlType::PRECISION_MAX { Number { precision, scale } } else { SqlType::Variant }
        }
        (Timestamp { kind: a, .. }, Timestamp { kind: b, .. }) if a == b => left.max(right),
        (Varchar { .. }, Varchar { .. }) | (Binary { .. }, Binary { .. }) | (Time { .. }, Time { .. }) => {
            left.max(right)
        }
        _ if left == right => left,
        _ => SqlType::Variant,
    }
}
