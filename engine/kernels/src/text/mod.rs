//! Functions of text and BINARY values. Positions and lengths count characters or bytes, from 1.

pub mod address;
pub mod encode;
pub mod encrypt;
pub mod hash;
pub mod likeness;
mod pattern;
pub mod regex;
pub mod rewrite;
pub mod search;
pub mod slice;

use moulin_types::SqlType;

use crate::row::Row;

/// Text, whose units are characters, or BINARY, whose units are bytes.
#[derive(Clone, Copy)]
struct Units<'a> {
    bytes: &'a [u8],
    is_text: bool,
}

fn starts_character(byte: u8) -> bool {
    byte & 0xC0 != 0x80
}

impl<'a> Units<'a> {
    fn of(row: Row<'a>, arg: usize) -> Self {
        Self { bytes: row.bytes(arg), is_text: matches!(row.sql_type(arg), SqlType::Varchar { .. }) }
    }

    fn len(self) -> usize {
        if self.is_text && !self.bytes.is_ascii() {
            self.bytes.iter().filter(|byte| starts_character(**byte)).count()
        } else {
            self.bytes.len()
        }
    }

    /// How many bytes the first `count` units take, or all of them if there are fewer.
    fn offset(self, count: i64) -> usize {
        let count = (count.max(0) as usize).min(self.bytes.len());
        if !self.is_text || self.bytes[..count].is_ascii() {
            return count;
        }
        let mut starts = (0..self.bytes.len()).filter(|index| starts_character(self.bytes[*index]));
        starts.nth(count).unwrap_or(self.bytes.len())
    }

    fn before(self, offset: usize) -> Self {
        Self { bytes: &self.bytes[..offset], ..self }
    }

    fn first(self, count: i64) -> Self {
        self.before(self.offset(count))
    }

    fn skip(self, count: i64) -> Self {
        Self { bytes: &self.bytes[self.offset(count)..], ..self }
    }
}

fn length_of(sql_type: SqlType) -> u64 {
    match sql_type {
        SqlType::Varchar { length } | SqlType::Binary { length } => length.into(),
        _ => 0,
    }
}

/// A text or BINARY type like `like` for results of up to `length` units. It passes the default length only
/// if `like` does.
fn sized(like: SqlType, length: u64) -> SqlType {
    let within = |default: u32| length.clamp(1, length_of(like).max(default.into())) as u32;
    match like {
        SqlType::Binary { .. } => SqlType::Binary { length: within(SqlType::BINARY_LENGTH_DEFAULT) },
        _ => SqlType::Varchar { length: within(SqlType::VARCHAR_LENGTH_DEFAULT) },
    }
}

/// Where `sought` first occurs. In a short value, preparing a searcher would take longer than the search.
fn find(value: &[u8], sought: &[u8]) -> Option<usize> {
    match sought {
        [first, ..] if value.len() <= 256 => memchr::memchr_iter(*first, value)
            .find(|&at| sought.len() == 1 || value[at..].starts_with(sought)),
        _ => memchr::memmem::find(value, sought),
    }
}

/// The text between separators. An empty separator leaves it whole.
fn pieces<'a>(text: &'a str, separator: &'a str) -> impl Iterator<Item = &'a str> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let text = rest?;
        let end = find(text.as_bytes(), separator.as_bytes()).filter(|_| !separator.is_empty());
        rest = end.map(|end| &text[end + separator.len()..]);
        Some(&text[..end.unwrap_or(text.len())])
    })
}
