//! Kernels for the spellings that nearly all data uses. Each gives the general parser's answer or
//! `None`, which only means "ask the general parser".

use crate::calendar::CivilDate;

const ZEROS: u64 = 0x3030_3030_3030_3030;

/// Whether every byte, already less `'0'`, is at most 9.
#[inline(always)]
fn all_digits(word: u64) -> bool {
    (word | word.wrapping_add(0x7676_7676_7676_7676)) & 0x8080_8080_8080_8080 == 0
}

/// Reads eight bytes against a pattern in which `0` stands for any digit. Byte `n` of the result is the
/// two-digit number that starts there.
#[inline(always)]
fn digit_pairs(text: &[u8], pattern: &[u8; 8]) -> Option<[u8; 8]> {
    let pattern_word = u64::from_le_bytes(*pattern);
    let literals = u64::from_le_bytes((pattern_word ^ ZEROS).to_le_bytes().map(|b| if b == 0 { 0 } else { 0xFF }));
    let digits = u64::from_le_bytes(*text.first_chunk()?) ^ pattern_word;
    (all_digits(digits) && digits & literals == 0).then(|| (digits * 10 + (digits >> 8)).to_le_bytes())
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
            _ if byte == b'.' && decimals.is_none() && position > 0 => decimals = Some(digits.len() - position - 1),
            _ => return None,
        }
    }
    let padding = usize::from(scale).checked_sub(decimals.unwrap_or(0))?;
    let value = value.checked_mul(*crate::decimal::POWERS_OF_TEN[..19].get(padding)? as i64)?;
    Some(if negative { -value } else { value })
}

/// `YYYY-MM-DD`, as days since 1970.
#[inline]
pub fn date(text: &[u8]) -> Option<i32> {
    if text.len() != 10 {
        return None;
    }
    let (head, tail) = (digit_pairs(text, b"0000-00-")?, digit_pairs(&text[2..], b"00-00-00")?);
    let year = i32::from(head[0]) * 100 + i32::from(head[2]);
    CivilDate { year, month: head[5].into(), day: tail[6].into() }.to_days()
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
