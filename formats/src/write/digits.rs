//! The usual numbers and dates as text, a word at a time. Each gives what the general writers of `moulin_types` do.

use moulin_types::calendar::CivilDate;

const ZEROS: u64 = 0x3030_3030_3030_3030;
const EIGHT_DIGITS: u64 = 100_000_000;
const DIGITS_MAX: usize = 16;

/// Eight digits of a number below 10^8, with the first in the lowest byte.
#[inline]
fn eight_digits(number: u64) -> u64 {
    let fours = (number / 10_000) | (number % 10_000) << 32;
    let hundreds = ((fours * 10_486) >> 20) & 0x7F_0000_007F;
    let pairs = hundreds | (fours - hundreds * 100) << 16;
    let tens = ((pairs * 103) >> 10) & 0x000F_000F_000F_000F;
    tens | (pairs - tens * 10) << 8
}

/// Appends the lowest `count` bytes. Copying all and cutting back takes no call and no branch.
#[inline]
fn push_first(out: &mut Vec<u8>, bytes: u128, count: usize) {
    let end = out.len() + count;
    out.extend_from_slice(&bytes.to_le_bytes());
    out.truncate(end);
}

/// Returns false, having written nothing, if it takes more than 16 digits.
#[inline]
pub(super) fn number(out: &mut Vec<u8>, unscaled: i64, scale: u8) -> bool {
    let (magnitude, scale) = (unscaled.unsigned_abs(), usize::from(scale));
    if magnitude >= EIGHT_DIGITS * EIGHT_DIGITS || scale >= DIGITS_MAX {
        return false;
    }
    let high = if magnitude < EIGHT_DIGITS { 0 } else { eight_digits(magnitude / EIGHT_DIGITS) };
    let digits = u128::from(high) | u128::from(eight_digits(magnitude % EIGHT_DIGITS)) << 64;
    let point = DIGITS_MAX - scale;
    let first = (digits.trailing_zeros() as usize / 8).min(point - 1);
    let text = digits | u128::from(ZEROS) | u128::from(ZEROS) << 64;
    if unscaled < 0 {
        out.push(b'-');
    }
    push_first(out, text >> (8 * first), point - first);
    if scale > 0 {
        out.push(b'.');
        push_first(out, text >> (8 * point), scale);
    }
    true
}

/// As `YYYY-MM-DD`. Returns false, having written nothing, for a year that does not fit.
#[inline]
pub(super) fn date(out: &mut Vec<u8>, days: i32) -> bool {
    let CivilDate { year, month, day } = CivilDate::from_days(days);
    let Ok(year @ ..10_000) = u64::try_from(year) else { return false };
    let [a, b, c, d, e, f, g, h] =
        (eight_digits(year * 10_000 + u64::from(month * 100 + day)) | ZEROS).to_le_bytes();
    out.extend_from_slice(&[a, b, c, d, b'-', e, f, b'-', g, h]);
    true
}

#[cfg(test)]
mod tests {
    use moulin_types::{SqlType, TextFormats, Value, format};
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn every_group_of_four_digits_is_spelled() {
        for number in (0..10_000).map(|four| four * 10_000 + 9_999 - four) {
            assert_eq!((eight_digits(number) | ZEROS).to_le_bytes(), format!("{number:08}").as_bytes());
        }
    }

    proptest! {
        #![proptest_config(seeded(5000))]

        #[test]
        fn numbers_are_the_general_writers(bits: i64, shift in 0..64_u32, scale in 0_u8..20) {
            let (unscaled, mut out) = (bits >> shift, b"x".to_vec());
            let sql_type = SqlType::Number { precision: 38, scale };
            let text = format::to_text(sql_type, &Value::Number(unscaled.into()), TextFormats::standard());
            let fits = text.bytes().filter(u8::is_ascii_digit).count() <= DIGITS_MAX;
            prop_assert_eq!(number(&mut out, unscaled, scale), fits);
            prop_assert_eq!(&out[1..], if fits { text.as_bytes() } else { b"" });
        }

        #[test]
        fn dates_are_the_general_writers(days in -800_000..3_100_000_i32) {
            let (text, mut out) = (format::to_text(SqlType::Date, &Value::Date(days), TextFormats::standard()), Vec::<u8>::new());
            prop_assert_eq!(date(&mut out, days), text.len() == 10);
            prop_assert_eq!(&out[..], if text.len() == 10 { text.as_bytes() } else { b"" });
        }
    }
}
