//! Kernels for the spellings that nearly all data uses. Each gives the general parser's answer or
//! `None`, which only means "ask the general parser".

use crate::calendar::CivilDate;

const ZEROS: u64 = 0x3030_3030_3030_3030;
const TOP_BITS: u64 = 0x8080_8080_8080_8080;

/// The powers of ten that fit 64 bits.
const POWERS_OF_TEN: [i64; 19] = {
    let mut powers = [1; 19];
    let mut exponent = 0;
    while exponent < powers.len() {
        powers[exponent] = crate::decimal::POWERS_OF_TEN[exponent] as i64;
        exponent += 1;
    }
    powers
};

/// Sets the top bit of each byte that, already less `'0'`, is over 9, and perhaps of the byte after it.
#[inline(always)]
fn non_digits(word: u64) -> u64 {
    (word | word.wrapping_add(0x7676_7676_7676_7676)) & TOP_BITS
}

/// The number that eight digit values spell, the lowest byte first.
#[inline(always)]
fn eight_digits(digits: u64) -> i64 {
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00FF_00FF_00FF_00FF;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_FFFF_0000_FFFF;
    (fours.wrapping_mul(10_000 << 32 | 1) >> 32) as i64
}

/// Reads eight bytes against a pattern in which `0` stands for any digit. Byte `n` of the result is the
/// two-digit number that starts there.
#[inline(always)]
fn digit_pairs(text: &[u8], pattern: &[u8; 8]) -> Option<[u8; 8]> {
    let pattern_word = u64::from_le_bytes(*pattern);
    let literals =
        u64::from_le_bytes((pattern_word ^ ZEROS).to_le_bytes().map(|b| if b == 0 { 0 } else { 0xFF }));
    let digits = u64::from_le_bytes(*text.first_chunk()?) ^ pattern_word;
    (non_digits(digits) | digits & literals == 0).then(|| (digits * 10 + (digits >> 8)).to_le_bytes())
}

/// `[-]digits[.digits]` with at most `scale` decimals, as an unscaled integer. The caller checks the
/// precision.
#[inline]
pub fn number(text: &[u8], scale: u8) -> Option<i64> {
    let (negative, digits) = match text {
        [b'-', digits @ ..] => (true, digits),
        _ => (false, text),
    };
    if digits.is_empty() || digits.len() > 18 {
        return None;
    }
    let (mut value, mut decimals) = (0_i64, None);
    for (position, &byte) in digits.iter().enumerate() {
        match byte.wrapping_sub(b'0') {
            digit @ 0..=9 => value = value * 10 + i64::from(digit),
            _ if byte == b'.' && decimals.is_none() && position > 0 => {
                decimals = Some(digits.len() - position - 1)
            }
            _ => return None,
        }
    }
    let padding = usize::from(scale).checked_sub(decimals.unwrap_or(0))?;
    let value = value.checked_mul(*POWERS_OF_TEN.get(padding)?)?;
    Some(if negative { -value } else { value })
}

/// As [`number`], for the first `length` bytes of `window`, a word at a time. The window's other bytes
/// may be anything.
#[inline(always)]
pub fn number_in(window: &[u8; 16], length: usize, scale: u8) -> Option<i64> {
    let (head, tail) = (window.first_chunk()?, window.last_chunk()?);
    let head = u64::from_le_bytes(*head) ^ ZEROS;
    if scale == 0 && (1..=8).contains(&length) {
        let digits = head << (64 - 8 * length);
        if non_digits(digits) == 0 {
            return Some(eight_digits(digits));
        }
    }
    // A minus sign becomes a leading zero, and the text is moved to the word's end behind more of them.
    let negative = window[0] == b'-';
    let head = head & !(u64::from(negative) * 0xFF);
    let (magnitude, decimals) = if (1..=8).contains(&length) {
        let (digits, decimals) = without_point(head << (64 - 8 * length))?;
        // At least one digit comes before the point.
        (length > usize::from(negative) + decimals.map_or(0, |count| count + 1)).then_some(())?;
        (eight_digits(digits), decimals)
    } else if (9..=16).contains(&length) {
        let both = u128::from(u64::from_le_bytes(*tail) ^ ZEROS) << 64 | u128::from(head);
        let aligned = both << (128 - 8 * length);
        let (high, (low, decimals)) = (aligned as u64, without_point((aligned >> 64) as u64)?);
        (non_digits(high) == 0 && length > usize::from(negative) + decimals.map_or(0, |count| count + 1))
            .then_some(())?;
        (
            eight_digits(high) * if decimals.is_some() { 10_000_000 } else { 100_000_000 }
                + eight_digits(low),
            decimals,
        )
    } else {
        return None;
    };
    let padding = usize::from(scale).wrapping_sub(decimals.unwrap_or(0));
    let value = magnitude.checked_mul(*POWERS_OF_TEN.get(padding)?)?;
    Some(if negative { -value } else { value })
}

/// Closes up the point among eight digit values, and says how many digits followed it.
#[inline(always)]
fn without_point(word: u64) -> Option<(u64, Option<usize>)> {
    let others = non_digits(word);
    if others == 0 {
        return Some((word, None));
    }
    let point = others >> 7;
    let digits = word ^ point.wrapping_mul(u64::from(b'.' ^ b'0'));
    let is_one_point = point & (point - 1) | digits & point.wrapping_mul(0xFF) == 0;
    let before = digits & (point - 1);
    is_one_point.then(|| ((digits ^ before) | before << 8, Some(others.leading_zeros() as usize / 8)))
}

/// The first year in [`MONTH_STARTS`].
const TABLE_YEAR: usize = 1900;

/// The day on which each month of two centuries starts, and one more.
static MONTH_STARTS: [i32; 200 * 12 + 1] = {
    let mut starts = [-25_567; 200 * 12 + 1];
    let mut index = 0;
    while index + 1 < starts.len() {
        // 1900 is no leap year, and the table stops before 2100.
        let february = if index >= 12 && index / 12 % 4 == 0 { 29 } else { 28 };
        starts[index + 1] =
            starts[index] + [31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31][index % 12];
        index += 1;
    }
    starts
};

/// `YYYY-MM-DD`, as days since 1970.
#[inline(always)]
pub fn date(text: &[u8]) -> Option<i32> {
    let text: &[u8; 10] = text.try_into().ok()?;
    let (head, tail) = (digit_pairs(text, b"0000-00-")?, digit_pairs(&text[2..], b"00-00-00")?);
    let (year, month, day) = (usize::from(head[0]) * 100 + usize::from(head[2]), head[5], tail[6]);
    let index = (year * 12 + usize::from(month)).wrapping_sub(TABLE_YEAR * 12 + 1);
    if index < MONTH_STARTS.len() - 1 && (1..=12).contains(&month) {
        let (start, days_before) = (MONTH_STARTS[index], u32::from(day).wrapping_sub(1));
        return (days_before < (MONTH_STARTS[index + 1] - start) as u32).then(|| start + days_before as i32);
    }
    CivilDate { year: year as i32, month: month.into(), day: day.into() }.to_days()
}

/// `YYYY-MM-DD[T ]HH:MI:SS[.FFFFFF][Z]`, as the wall clock's microseconds since 1970 and whether it ends
/// in `Z`.
#[inline]
pub fn timestamp_micros(text: &[u8]) -> Option<(i64, bool)> {
    let (text, is_utc) = text.strip_suffix(b"Z").map_or((text, false), |text| (text, true));
    let (head, fraction) = text.split_first_chunk::<19>()?;
    let [hour, _, _, minute, _, _, second, _] = digit_pairs(&head[11..], b"00:00:00")?.map(i64::from);
    if !matches!(head[10], b'T' | b' ') || hour > 23 || minute > 59 || second > 59 {
        return None;
    }
    let micros = match fraction {
        [] => 0,
        [b'.', digits @ ..] if (1..=6).contains(&digits.len()) => {
            let value = digits.iter().try_fold(0, |value, byte| {
                byte.is_ascii_digit().then(|| value * 10 + i64::from(byte - b'0'))
            })?;
            value * [100_000, 10_000, 1000, 100, 10, 1][digits.len() - 1]
        }
        _ => return None,
    };
    let seconds = i64::from(date(&head[..10])?) * 86_400 + hour * 3600 + minute * 60 + second;
    Some((seconds * 1_000_000 + micros, is_utc))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::parse::number::any_number;
    use crate::testing::seeded;

    #[test]
    fn dates_agree_with_jiff_across_both_ends_of_the_table() {
        for year in (1898..1906).chain(1999..2002).chain(2096..2102) {
            for (month, day) in (0..=13).flat_map(|month| (0..=32).map(move |day| (month, day))) {
                let expected = jiff::civil::Date::new(year, month, day).ok();
                let expected = expected.map(|civil| (civil - jiff::civil::date(1970, 1, 1)).get_days());
                assert_eq!(date(format!("{year}-{month:02}-{day:02}").as_bytes()), expected);
            }
        }
    }

    fn number_before(rest: [u8; 16], text: &[u8], scale: u8) -> Option<i64> {
        number_in([text, &rest].concat().first_chunk().unwrap(), text.len(), scale)
    }

    proptest! {
        #![proptest_config(seeded(5000))]

        #[test]
        fn a_windowed_number_is_the_general_parsers(
            text in "-?[0-9]{0,12}\\.?[0-9]{0,8}|[-0-9./:e é]{0,9}|[0-9.]{9,17}", rest: [u8; 16], scale in 0_u8..22,
        ) {
            if let Some(quick) = number_before(rest, text.as_bytes(), scale) {
                prop_assert_eq!(Ok(i128::from(quick)), any_number(text.as_bytes(), scale));
            }
        }

        #[test]
        fn usual_numbers_need_no_general_parser(text in "-?[0-9]{1,10}(\\.[0-9]{1,4})?", rest: [u8; 16]) {
            prop_assert!(number_before(rest, text.as_bytes(), 4).is_some());
        }
    }
}
