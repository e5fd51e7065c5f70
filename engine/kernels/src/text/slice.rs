//! Measuring, searching, cutting and joining.

use moulin_types::{Result, SqlType};

use super::{Units, find, length_of, pieces, sized};
use crate::call::Takes::{Alike, Bytes, Integer, Text};
use crate::call::integer;
use crate::out::check_size;
use crate::{Call, Function, Kernel, scalar};

pub const FUNCTIONS: &[Function] = &[
    scalar("BIT_LENGTH(value): The length in bits.", |call| measure(call, |units| 8 * units.bytes.len())),
    scalar("CHARINDEX POSITION(sought, value [, start]): Where `sought` first occurs, or 0.", position),
    scalar("CONCAT(value [, ...]): The values joined, or NULL if any is.", concat),
    scalar(
        "CONCAT_WS(separator, value [, ...]): The values joined by a separator, or NULL if any is.",
        concat_with,
    ),
    scalar("CONTAINS(value, sought): Whether `sought` occurs in the value.", |call| {
        test(call, |value, sought| find(value, sought).is_some())
    }),
    scalar("ENDSWITH(value, suffix): Whether the value ends so.", |call| test(call, <[u8]>::ends_with)),
    scalar("INSERT(value, position, length, replacement): The value with one stretch replaced.", insert),
    scalar("LEFT(value, length): The first characters or bytes.", |call| {
        cut(call, |units, count| units.first(count))
    }),
    scalar("LENGTH LEN CHAR_LENGTH CHARACTER_LENGTH(value): The number of characters or bytes.", |call| {
        measure(call, |units| units.len())
    }),
    scalar("LPAD(value, length [, padding]): The value padded on the left, or cut, to a length.", pad),
    scalar("LTRIM(text [, characters]): The text without leading spaces, or these characters.", trim),
    scalar("OCTET_LENGTH(value): The length in bytes.", |call| measure(call, |units| units.bytes.len())),
    scalar("RIGHT(value, length): The last characters or bytes.", |call| {
        cut(call, |units, count| units.skip(units.len() as i64 - count))
    }),
    scalar("RPAD(value, length [, padding]): The value padded on the right, or cut, to a length.", pad),
    scalar("RTRIM(text [, characters]): The text without trailing spaces, or these characters.", trim),
    scalar("RTRIMMED_LENGTH(text): The length without trailing spaces.", |call| {
        call.takes(&[Text])?;
        call.strict(LENGTH, |row, out| out.count(row.text(0).trim_end_matches(' ').chars().count()))
    }),
    scalar("SPLIT(text, separator): An ARRAY of the pieces between separators.", |call| {
        call.takes(&[Text])?;
        call.strict(SqlType::Array, |row, out| out.array_of_texts(&mut pieces(row.text(0), row.text(1))))
    }),
    scalar(
        "SPLIT_PART(text, separator, number): One piece, from the end if `number` is negative, or ''.",
        split_part,
    ),
    scalar("STARTSWITH(value, prefix): Whether the value starts so.", |call| test(call, <[u8]>::starts_with)),
    scalar(
        "STRTOK(text [, delimiters [, number]]): One run of characters that are not delimiters, or NULL.",
        token,
    ),
    scalar("STRTOK_TO_ARRAY(text [, delimiters]): An ARRAY of the runs of other characters.", |call| {
        call.takes(&[Text])?;
        call.strict(SqlType::Array, |row, out| {
            out.array_of_texts(&mut tokens(row.text(0), row.text_or(1, " ")))
        })
    }),
    scalar(
        "SUBSTR SUBSTRING(value, start [, length]): A stretch, from the end if `start` is negative.",
        substring,
    ),
    scalar("TRIM(text [, characters]): The text without spaces, or these characters, at either end.", trim),
];

const LENGTH: SqlType = integer(18);

fn measure(call: &mut Call, count: fn(Units) -> usize) -> Result<Kernel> {
    call.takes(&[Bytes])?;
    call.strict(LENGTH, move |row, out| out.count(count(Units::of(row, 0))))
}

fn test(call: &mut Call, holds: fn(&[u8], &[u8]) -> bool) -> Result<Kernel> {
    call.takes(&[Alike])?;
    call.strict(SqlType::Boolean, move |row, out| out.boolean(holds(row.bytes(0), row.bytes(1))))
}

fn cut(call: &mut Call, keep: fn(Units, i64) -> Units) -> Result<Kernel> {
    call.takes(&[Bytes, Integer])?;
    call.strict(call.sql_type(0), move |row, out| out.bytes(keep(Units::of(row, 0), row.count(1)).bytes))
}

fn substring(call: &mut Call) -> Result<Kernel> {
    call.takes(&[Bytes, Integer])?;
    call.strict(call.sql_type(0), |row, out| {
        let (units, start) = (Units::of(row, 0), row.count(1));
        let rest = match start {
            0.. => units.skip(start - 1),
            _ if (units.len() as i64) < -start => units.first(0),
            _ => units.skip(units.len() as i64 + start),
        };
        out.bytes(if row.has(2) { rest.first(row.count(2)) } else { rest }.bytes)
    })
}

fn position(call: &mut Call) -> Result<Kernel> {
    call.takes(&[Alike, Alike, Integer])?;
    call.strict(integer(9), |row, out| {
        let (units, skipped) = (Units::of(row, 1), row.count_or(2, 1) - 1);
        if skipped > 0 && skipped > units.len() as i64 {
            return out.count(0);
        }
        let start = units.offset(skipped);
        let found = find(&units.bytes[start..], row.bytes(0));
        out.count(found.map_or(0, |found| units.before(start + found).len() + 1))
    })
}

/// The type of the arguments from `first` on when they are joined, with `extra` units more.
fn joined_type(call: &Call, first: usize, extra: u64) -> SqlType {
    let types = call.shape().types.split_off(first);
    let longest = types.iter().copied().max().unwrap_or(SqlType::TEXT);
    sized(longest, types.into_iter().map(length_of).sum::<u64>() + extra)
}

fn concat(call: &mut Call) -> Result<Kernel> {
    call.takes(&[Alike])?;
    call.strict(joined_type(call, 0, 0), |row, out| out.join(&mut (0..row.len()).map(|arg| row.bytes(arg))))
}

fn concat_with(call: &mut Call) -> Result<Kernel> {
    call.takes(&[Alike])?;
    let separators = length_of(call.sql_type(0)) * (call.len() as u64 - 2);
    call.strict(joined_type(call, 1, separators), |row, out| {
        out.join(&mut (1..row.len()).flat_map(|arg| [row.bytes(0), row.bytes(arg)]).skip(1))
    })
}

fn insert(call: &mut Call) -> Result<Kernel> {
    call.takes(&[Alike, Integer, Integer, Alike])?;
    let result = sized(call.sql_type(0), length_of(call.sql_type(0)) + length_of(call.sql_type(3)));
    call.strict(result, |row, out| {
        let (units, kept) = (Units::of(row, 0), row.count(1) - 1);
        let pieces = [units.first(kept).bytes, row.bytes(3), units.skip(kept).skip(row.count(2)).bytes];
        out.join(&mut pieces.into_iter())
    })
}

fn pad(call: &mut Call) -> Result<Kernel> {
    if call.is_binary(0) && call.len() < 3 {
        return Err(call.wrong_types());
    }
    call.takes(&[Alike, Integer, Alike])?;
    let on_left = call.name == "LPAD";
    call.strict(sized(call.sql_type(0), u64::MAX), move |row, out| {
        let (value, length) = (Units::of(row, 0), row.count(1));
        let padding = if row.has(2) { Units::of(row, 2) } else { Units { bytes: b" ", is_text: true } };
        let missing = length - value.len() as i64;
        if missing <= 0 || padding.bytes.is_empty() {
            return out.bytes(value.first(length).bytes);
        }
        check_size(missing as usize)?;
        let each = padding.len() as i64;
        let whole = std::iter::repeat_n(padding.bytes, (missing / each) as usize);
        let filler = whole.chain([padding.first(missing % each).bytes]);
        let (before, after) = if on_left { (&[][..], value.bytes) } else { (value.bytes, &[][..]) };
        out.join(&mut std::iter::once(before).chain(filler).chain([after]))
    })
}

fn trim(call: &mut Call) -> Result<Kernel> {
    call.takes(&[Text])?;
    let (trims_start, trims_end) = (call.name != "RTRIM", call.name != "LTRIM");
    call.strict(call.sql_type(0), move |row, out| {
        let characters = row.text_or(1, " ");
        let is_trimmed = |character: char| characters.contains(character);
        let text = if trims_start { row.text(0).trim_start_matches(is_trimmed) } else { row.text(0) };
        out.text(if trims_end { text.trim_end_matches(is_trimmed) } else { text })
    })
}

fn split_part(call: &mut Call) -> Result<Kernel> {
    call.takes(&[Text, Text, Integer])?;
    call.strict(call.sql_type(0), |row, out| {
        let (pieces, number) = (|| pieces(row.text(0), row.text(1)), row.count(2));
        let index = if number < 0 { pieces().count() as i64 + number } else { (number - 1).max(0) };
        out.text(usize::try_from(index).ok().and_then(|index| pieces().nth(index)).unwrap_or(""))
    })
}

fn tokens<'a>(text: &'a str, delimiters: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(move |character: char| delimiters.contains(character)).filter(|token| !token.is_empty())
}

fn token(call: &mut Call) -> Result<Kernel> {
    call.takes(&[Text, Text, Integer])?;
    call.strict(call.sql_type(0), |row, out| {
        let index = usize::try_from(row.count_or(2, 1) - 1).ok();
        let found = index.and_then(|index| tokens(row.text(0), row.text_or(1, " ")).nth(index));
        found.map_or(Ok(()), |token| out.text(token))
    })
}
