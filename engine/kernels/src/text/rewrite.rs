//! Changing the characters of a text.

use moulin_types::{Error, ErrorCode, Result, SqlType, excerpt};

use super::{length_of, pieces, sized};
use crate::call::Takes::{Bytes, Integer, Text};
use crate::call::{bad_value, integer};
use crate::out::{Out, check_size};
use crate::{Call, Function, Kernel, scalar};

pub const FUNCTIONS: &[Function] = &[
    scalar("ASCII(text): The first byte, or 0 for ''.", |call| {
        call.takes(&[Text])?;
        call.strict(integer(4), |row, out| out.number(row.bytes(0).first().copied().unwrap_or(0).into()))
    }),
    scalar("CHR CHAR(code): The character with this Unicode code point.", character),
    scalar("INITCAP(text [, delimiters]): Each word in lower case with a capital first letter.", capitalize),
    scalar("LOWER(text): The text in lower case.", |call| {
        recase(call, str::make_ascii_lowercase, str::to_lowercase)
    }),
    scalar("REPEAT(text, count): The text so many times.", |call| {
        call.takes(&[Text, Integer])?;
        call.strict(SqlType::TEXT, |row, out| repeat(row.text(0), row.count(1), out))
    }),
    scalar(
        "REPLACE(text, sought [, replacement]): The text with every `sought` replaced or removed.",
        replace,
    ),
    scalar("REVERSE(value): The characters or bytes backwards.", reverse),
    scalar("SPACE(count): So many spaces.", |call| {
        call.takes(&[Integer])?;
        call.strict(SqlType::TEXT, |row, out| repeat(" ", row.count(0), out))
    }),
    scalar(
        "TRANSLATE(text, from, to): Each character of `from` replaced by its like in `to`, or removed.",
        translate,
    ),
    scalar("UNICODE(text): The code point of the first character, or 0 for ''.", |call| {
        call.takes(&[Text])?;
        call.strict(integer(18), |row, out| {
            out.number(row.text(0).chars().next().map_or(0, u32::from).into())
        })
    }),
    scalar("UPPER(text): The text in upper case.", |call| {
        recase(call, str::make_ascii_uppercase, str::to_uppercase)
    }),
];

fn character(call: &mut Call) -> Result<Kernel> {
    call.takes(&[Integer])?;
    call.strict(SqlType::Varchar { length: 1 }, |row, out| {
        let character = u32::try_from(row.number(0)).ok().and_then(char::from_u32);
        let invalid = || bad_value(format!("Invalid character code {} in the CHR input", row.number(0)));
        out.text(character.ok_or_else(invalid)?.encode_utf8(&mut [0; 4]))
    })
}

/// One character can become three in another case.
fn recased_type(call: &Call) -> SqlType {
    sized(call.sql_type(0), 3 * length_of(call.sql_type(0)))
}

fn recase(call: &mut Call, ascii: fn(&mut str), any: fn(&str) -> String) -> Result<Kernel> {
    call.takes(&[Text])?;
    call.strict(recased_type(call), move |row, out| {
        if !row.text(0).is_ascii() {
            return out.text(&any(row.text(0)));
        }
        out.write_text(|text| {
            text.push_str(row.text(0));
            ascii(text);
            Ok(())
        })
    })
}

fn capitalize(call: &mut Call) -> Result<Kernel> {
    const DELIMITERS: &str = " \t\n\r\u{b}\u{c}!?@\"^#$&~_,.:;+-*%/|\\[](){}<>";
    call.takes(&[Text])?;
    call.strict(recased_type(call), |row, out| {
        out.write_text(|text| {
            let (delimiters, mut starts_word) = (row.text_or(1, DELIMITERS), true);
            for character in row.text(0).chars() {
                let is_delimiter = delimiters.contains(character);
                match (is_delimiter, starts_word) {
                    (true, _) => text.push(character),
                    (_, true) => text.extend(character.to_uppercase()),
                    _ => text.extend(character.to_lowercase()),
                }
                starts_word = is_delimiter;
            }
            Ok(())
        })
    })
}

fn repeat(text: &str, count: i64, out: &mut Out) -> Result<()> {
    let count = count.max(0) as usize;
    check_size(text.len().saturating_mul(count))?;
    out.text(&text.repeat(count))
}

fn replace(call: &mut Call) -> Result<Kernel> {
    call.takes(&[Text])?;
    call.strict(sized(call.sql_type(0), u64::MAX), |row, out| {
        let (text, sought, replacement) = (row.text(0), row.text(1), row.text_or(2, ""));
        out.join(&mut pieces(text, sought).flat_map(|piece| [replacement, piece]).skip(1).map(str::as_bytes))
    })
}

fn reverse(call: &mut Call) -> Result<Kernel> {
    call.takes(&[Bytes])?;
    if call.is_binary(0) {
        return call.strict(call.sql_type(0), |row, out| out.join(&mut row.bytes(0).rchunks(1)));
    }
    call.strict(call.sql_type(0), |row, out| {
        out.write_text(|text| {
            text.extend(row.text(0).chars().rev());
            Ok(())
        })
    })
}

fn translate(call: &mut Call) -> Result<Kernel> {
    call.takes(&[Text])?;
    call.strict(call.sql_type(0), |row, out| {
        let (from, to) = (row.text(1), row.text(2));
        if to.chars().count() > from.chars().count() {
            let message = format!("String '{}' is too long and would be truncated", excerpt(to.as_bytes()));
            return Err(Error::new(ErrorCode::Truncated, message));
        }
        let translated = |character| match from.chars().position(|listed| listed == character) {
            Some(position) => to.chars().nth(position),
            None => Some(character),
        };
        out.write_text(|text| {
            text.extend(row.text(0).chars().filter_map(translated));
            Ok(())
        })
    })
}
