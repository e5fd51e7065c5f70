//! The plain ways to write a number, a date or a timestamp. Values of one pattern differ only in digits that say
//! nothing of their column, so the survey looks closely at the first and passes over the rest.

use moulin_types::SqlType;
use moulin_types::parse::fast;

const NUMBER_BYTES_MAX: usize = 16;
const ZEROS: u64 = 0x3030_3030_3030_3030;

#[derive(Clone, Copy, Debug)]
pub(super) enum Pattern {
    /// `[-]digits[.digits]`, without a needless zero in front.
    Number {
        is_negative: bool,
        is_below_one: bool,
        whole: usize,
        scale: usize,
    },
    Date,
    Timestamp {
        is_utc: bool,
    },
}

/// A bit for each byte that is no digit, and perhaps for the byte after one.
#[inline]
fn non_digits(bytes: &[u8; 8]) -> u32 {
    let values = u64::from_le_bytes(*bytes) ^ ZEROS;
    let top_bits = (values | values.wrapping_add(0x7676_7676_7676_7676)) & 0x8080_8080_8080_8080;
    ((top_bits >> 7).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u32
}

impl Pattern {
    /// Of the first `length` bytes of `padded`, which has at least 16.
    #[inline]
    pub fn of(padded: &[u8], length: usize) -> Option<Self> {
        if length > NUMBER_BYTES_MAX {
            return fast::timestamp_micros(&padded[..length]).map(|(_, is_utc)| Self::Timestamp { is_utc });
        }
        let window: &[u8; NUMBER_BYTES_MAX] = padded.first_chunk()?;
        let sign = usize::from(window[0] == b'-');
        let others = non_digits(window.first_chunk()?) | non_digits(window.last_chunk()?) << 8;
        let others = others & ((1 << length) - 1) & !(sign as u32);
        if others & others.wrapping_sub(1) != 0 {
            return fast::date(&window[..length]).map(|_| Self::Date);
        }
        let point = (others | 1 << length).trailing_zeros() as usize;
        let (whole, scale) = (point.saturating_sub(sign), length.saturating_sub(point + 1));
        let is_below_one = window[sign] == b'0';
        let is_plain =
            (others == 0 || scale > 0 && window[point] == b'.') && whole > 0 && (whole == 1 || !is_below_one);
        is_plain.then_some(Self::Number { is_negative: sign == 1, is_below_one, whole, scale })
    }

    /// Whether one value shows if a column of this type would change any of the others.
    pub fn settles(self, target: Option<SqlType>) -> bool {
        match (self, target) {
            (Self::Number { scale: written, .. }, Some(SqlType::Number { scale, .. })) => {
                written <= scale.into()
            }
            (Self::Timestamp { .. }, Some(SqlType::Date)) => false,
            _ => true,
        }
    }

    /// Its word and its bit in a [`PatternSet`].
    #[inline]
    fn place(self) -> (usize, u64) {
        match self {
            Self::Number { is_negative, is_below_one, whole, scale } => {
                (whole, 1 << (4 * scale + 2 * usize::from(is_negative) + usize::from(is_below_one)))
            }
            // No number is without whole digits.
            Self::Date => (0, 1),
            Self::Timestamp { is_utc } => (0, 2 << usize::from(is_utc)),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct PatternSet([u64; NUMBER_BYTES_MAX + 1]);

impl PatternSet {
    #[inline]
    pub fn contains(&self, pattern: Pattern) -> bool {
        let (word, bit) = pattern.place();
        self.0[word] & bit != 0
    }

    pub fn extend(&mut self, patterns: impl IntoIterator<Item = Pattern>) {
        patterns.into_iter().map(Pattern::place).for_each(|(word, bit)| self.0[word] |= bit);
    }
}

#[cfg(test)]
mod tests {
    use moulin_types::TextFormats;
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::super::column::Findings;
    use super::*;
    use crate::testing::seeded;

    const TARGETS: [Option<SqlType>; 9] = [
        None,
        None,
        Some(SqlType::INTEGER),
        Some(SqlType::Number { precision: 10, scale: 2 }),
        Some(SqlType::Number { precision: 10, scale: 3 }),
        Some(SqlType::Float),
        Some(SqlType::Date),
        Some(SqlType::TIMESTAMP_NTZ),
        Some(SqlType::Boolean),
    ];
    const VALUE: &str = concat!(
        "-?[01]{0,4}(\\.[05]{0,4})?|-?[019]{14,17}|[19]{1,3}\\.[09]{12,14}|[-01., eé]{1,6}",
        "|(0000|2024|9999)-0[12]-[23][09]([T ](00:00:00|12:30:00|24:00:00)(\\.[05]{1,7})?Z?)?"
    );

    proptest! {
        #![proptest_config(seeded(1000))]

        #[test]
        fn passing_over_known_patterns_changes_no_finding(
            values in prop::collection::vec(VALUE, 1..40), target in select(&TARGETS[..]), after: [u8; 16],
        ) {
            let (formats, mut scratch) = (TextFormats::standard(), Default::default());
            let mut thorough = Findings { target, ..Findings::default() };
            let mut quick = thorough.clone();
            for value in values.iter().map(String::as_bytes).filter(|value| !value.is_empty()) {
                thorough.observe(value.trim_ascii(), formats, &mut scratch);
                quick.observe_field(&[value, &after].concat(), value.len(), formats, &mut scratch);
            }
            prop_assert_eq!(Findings { known: PatternSet::default(), ..quick }, thorough);
        }

        #[test]
        fn usual_values_have_a_pattern(
            value in "-?(0|[1-9][0-9]{0,8})(\\.[0-9]{1,5})?|20[0-9]{2}-0[1-9]-1[0-9]( 1[0-9]:00:59)?", after: [u8; 16],
        ) {
            prop_assert!(Pattern::of(&[value.as_bytes(), &after].concat(), value.len()).is_some());
        }
    }
}
