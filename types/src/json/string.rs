//! JSON strings: finding their end, and undoing their escapes.

use super::JsonFault;

/// The position of the first `quote`, backslash or line feed at or after `from`, or else the length.
///
/// Most strings are shorter than one vector, where an inlined SSE2 compare beats a call to `memchr3`.
#[inline(always)]
pub fn find_string_stop(bytes: &[u8], mut from: usize, quote: u8) -> usize {
    #[cfg(target_arch = "x86_64")]
    while let Some(chunk) = bytes.get(from..).and_then(<[u8]>::first_chunk::<16>) {
        use std::arch::x86_64::*;
        // SAFETY: SSE2 is part of x86-64, and the unaligned load reads exactly the 16 bytes of `chunk`.
        let stops = unsafe {
            let chunk = _mm_loadu_si128(chunk.as_ptr().cast());
            let is = |byte: u8| _mm_cmpeq_epi8(chunk, _mm_set1_epi8(byte as i8));
            _mm_movemask_epi8(_mm_or_si128(_mm_or_si128(is(quote), is(b'\\')), is(b'\n')))
        };
        if stops != 0 {
            return from + stops.trailing_zeros() as usize;
        }
        from += 16;
    }
    from += memchr::memchr3(quote, b'\\', b'\n', &bytes[from..]).unwrap_or(bytes.len() - from);
    from
}

/// Appends the character that an escape stands for, and returns the escape's length. `text` starts just
/// after the backslash.
pub(super) fn unescape(text: &str, out: &mut String) -> Result<usize, JsonFault> {
    let (character, len) = match text.bytes().next().ok_or(JsonFault::UnterminatedString)? {
        b'n' => ('\n', 1),
        b'r' => ('\r', 1),
        b't' => ('\t', 1),
        b'b' => ('\u{8}', 1),
        b'f' => ('\u{c}', 1),
        itself @ (b'"' | b'\'' | b'\\' | b'/') => (itself.into(), 1),
        b'u' => {
            let first = code_unit(&text[1..]).ok_or(JsonFault::BadEscape)?;
            let second = text[5..].strip_prefix("\\u").and_then(code_unit);
            let decoded = char::decode_utf16([first].into_iter().chain(second)).next().and_then(Result::ok);
            let character = decoded.ok_or(JsonFault::BadEscape)?;
            (character, 6 * character.len_utf16() - 1)
        }
        _ => return Err(JsonFault::BadEscape),
    };
    out.push(character);
    Ok(len)
}

fn code_unit(text: &str) -> Option<u16> {
    let digits = text.as_bytes().first_chunk::<4>()?;
    digits.iter().try_fold(0, |unit, digit| Some(unit << 4 | char::from(*digit).to_digit(16)? as u16))
}
