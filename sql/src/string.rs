//! The escapes of single-quoted strings.

/// The value of a string whose text between the quotes is `body`; `None` for a malformed escape.
/// `\xhh` and `\ooo` name code points.
pub(crate) fn unescape(body: &str) -> Option<String> {
    decode(body, |byte, out| push_char(out, char::from(byte)))
}

/// Like [`unescape`], with `\xhh` and `\ooo` naming UTF-8 bytes, as they may in a delimiter:
/// `'\xC2\xA2'` is `¢`. `None` when the bytes are not UTF-8.
pub(crate) fn unescape_bytes(body: &str) -> Option<String> {
    decode(body, |byte, out| out.push(byte))
}

fn push_char(out: &mut Vec<u8>, character: char) {
    out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
}

fn number(text: &[u8], digits: usize, radix: u32) -> Option<u32> {
    text.get(..digits)?
        .iter()
        .try_fold(0, |sum, &digit| Some(sum * radix + char::from(digit).to_digit(radix)?))
}

fn decode(body: &str, push_numbered: impl Fn(u8, &mut Vec<u8>)) -> Option<String> {
    let mut out = Vec::with_capacity(body.len());
    let mut rest = body.as_bytes();
    while !rest.is_empty() {
        let used = match rest {
            [b'\\', b'x', hex @ ..] => {
                push_numbered(number(hex, 2, 16)? as u8, &mut out);
                4
            }
            [b'\\', b'0'..=b'3', b'0'..=b'7', b'0'..=b'7', ..] => {
                push_numbered(number(&rest[1..], 3, 8)? as u8, &mut out);
                4
            }
            [b'\\', b'u', hex @ ..] => {
                let mut units = vec![number(hex, 4, 16)? as u16];
                if (0xD800..0xDC00).contains(&units[0]) {
                    units.push(number(hex[4..].strip_prefix(b"\\u")?, 4, 16)? as u16);
                }
                out.extend_from_slice(String::from_utf16(&units).ok()?.as_bytes());
                6 * units.len()
            }
            [b'\\', letter, ..] => {
                out.push(match letter {
                    b'0' => 0,
                    b'b' => 0x08,
                    b'f' => 0x0C,
                    b'n' => b'\n',
                    b'r' => b'\r',
                    b't' => b'\t',
                    other => *other,
                });
                2
            }
            [b'\'', b'\'', ..] => {
                out.push(b'\'');
                2
            }
            _ => {
                out.push(rest[0]);
                1
            }
        };
        rest = &rest[used..];
    }
    String::from_utf8(out).ok()
}
