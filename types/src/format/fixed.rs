//! Reads the text that a format model itself would write, where each field has a known place. All its digits and
//! marks are checked at once. Any other spelling is left to the model.

use super::model::Element;
use crate::parse::scanner::{Parts, Scanner};

const BYTES_MAX: usize = 32;

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct FixedLayout {
    len: usize,
    /// Each byte lies from its `least` to that plus its `span`.
    least: [u8; BYTES_MAX],
    span: [u8; BYTES_MAX],
    /// Where each field starts.
    year: Option<u8>,
    month: Option<u8>,
    month_name: Option<u8>,
    day: Option<u8>,
    hour: Option<u8>,
    minute: Option<u8>,
    second: Option<u8>,
    meridiem: Option<u8>,
    fraction: Option<u8>,
}

impl FixedLayout {
    /// `None` if an element has no fixed width, is repeated, or could run into the next.
    pub fn of(elements: &[Element]) -> Option<Self> {
        const DIGIT: (u8, u8) = (b'0', 9);
        const ANY: (u8, u8) = (0, u8::MAX);
        let mut layout = Self::default();
        for (index, element) in elements.iter().enumerate() {
            let is_parted = match elements.get(index + 1) {
                Some(Element::Literal(text)) => text.starts_with(|mark: char| !mark.is_ascii_alphanumeric()),
                next => next.is_none(),
            };
            let (field, width, (least, span)) = match element {
                Element::Year => (&mut layout.year, 4, DIGIT),
                Element::Month if layout.month_name.is_none() => (&mut layout.month, 2, DIGIT),
                Element::ShortMonthName if is_parted => (&mut layout.month_name, 3, ANY),
                Element::Day => (&mut layout.day, 2, DIGIT),
                Element::Hour24 | Element::Hour12 => (&mut layout.hour, 2, DIGIT),
                Element::Minute => (&mut layout.minute, 2, DIGIT),
                Element::Second => (&mut layout.second, 2, DIGIT),
                Element::Meridiem => (&mut layout.meridiem, 2, ANY),
                Element::Fraction { digits: digits @ 1.. } if is_parted => {
                    (&mut layout.fraction, *digits, DIGIT)
                }
                Element::Literal(text) => match text.as_bytes() {
                    [mark @ b' '..=b'~'] => (&mut None, 1, (*mark, 0)),
                    _ => return None,
                },
                _ => return None,
            };
            if field.replace(layout.len as u8).is_some() {
                return None;
            }
            let bytes = layout.len..layout.len + usize::from(width);
            layout.least.get_mut(bytes.clone())?.fill(least);
            layout.span[bytes.clone()].fill(span);
            layout.len = bytes.end;
        }
        Some(layout)
    }

    #[inline]
    pub fn read(&self, text: &[u8]) -> Option<Parts> {
        if text.len() != self.len {
            return None;
        }
        let mut padded = [0; BYTES_MAX];
        padded[..text.len()].copy_from_slice(text);
        let fits = |at: usize| padded[at].wrapping_sub(self.least[at]) <= self.span[at];
        if !(0..BYTES_MAX).fold(true, |all, at| all & fits(at)) {
            return None;
        }
        let pair = |at: u8| {
            let digit = |at: u8| u32::from(padded[usize::from(at) % BYTES_MAX] - b'0');
            digit(at) * 10 + digit(at + 1)
        };
        let from = |at: u8| Scanner(&text[at.into()..]);
        let mut parts = Parts::EPOCH;
        parts.date.year = self.year.map_or(parts.date.year, |at| (pair(at) * 100 + pair(at + 2)) as i32);
        parts.date.month = self.month.map_or(parts.date.month, pair);
        parts.date.day = self.day.map_or(parts.date.day, pair);
        parts.hour = self.hour.map_or(0, pair);
        parts.minute = self.minute.map_or(0, pair);
        parts.second = self.second.map_or(0, pair);
        if let Some(at) = self.month_name {
            parts.date.month = from(at).month_name()?;
        }
        if let Some(at) = self.meridiem {
            parts.afternoon = Some(from(at).meridiem()?);
        }
        if let Some(at) = self.fraction {
            parts.nanos = from(at).fraction()?;
        }
        Some(parts)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use crate::testing::seeded;
    use crate::{FormatModel, Timestamp};

    proptest! {
        #![proptest_config(seeded(2000))]
        #[test]
        fn what_it_reads_the_model_reads_alike(
            format in "((YYYY|MM|MON|DD|HH24|HH12|MI|SS|AM|FF3|FF)[-/:. T]{0,2}){1,6}",
            micros in 0..4_000_000_000_000_000i64,
            (place, other) in (any::<prop::sample::Index>(), "[0-9aPm :]"),
        ) {
            let (model, mut written) = (FormatModel::parse(&format)?, String::new());
            model.write(&mut written, Timestamp::from_nanos(i128::from(micros) * 1000));
            let Some(layout) = &model.fixed else { return Ok(()) };
            prop_assert!(layout.read(written.as_bytes()).is_some());
            let mut altered = written.clone().into_bytes();
            *place.get_mut(&mut altered) = other.as_bytes()[0];
            for text in [written.as_bytes(), &altered] {
                if let Some(parts) = layout.read(text) {
                    prop_assert_eq!(Some(parts), model.scan(text, 1970));
                }
            }
        }
    }
}
