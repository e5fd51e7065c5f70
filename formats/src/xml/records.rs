//! Where XML records start and end, whether or not they are well formed.
//!
//! An element runs to the end tag of its own name, whatever is left open within it. Other text, outside
//! any record, is one bad record to the next tag or the end of its line.

use std::ops::Range;

use memchr::{memchr2, memmem};

use super::XmlOptions;
use crate::block::Boundaries;

enum Markup<'a> {
    Start(&'a [u8]),
    End(&'a [u8]),
    Empty,
    /// A comment, a declaration or a processing instruction.
    Aside,
    /// Character data, or a tag that the next one cuts short.
    Other,
}

pub(super) enum Next {
    Record(Range<usize>),
    /// What starts here, if anything, may go on past the bytes.
    Open(usize),
}

/// Walks from record to record.
pub(super) struct Records {
    strip_outer_element: bool,
    /// The mark of the outer element that is open, or 0.
    pub outer: u8,
}

impl Records {
    pub fn new(options: &XmlOptions, state: u8) -> Self {
        Self { strip_outer_element: options.strip_outer_element, outer: state }
    }

    pub fn next(&mut self, bytes: &[u8], mut at: usize) -> Next {
        loop {
            at = bytes.len() - bytes[at..].trim_ascii_start().len();
            let end = if bytes.get(at) != Some(&b'<') {
                memchr2(b'<', b'\n', &bytes[at..]).map(|length| at + length)
            } else {
                let Some((markup, end)) = markup_at(bytes, at) else { return Next::Open(at) };
                match markup {
                    Markup::Start(name) if self.strip_outer_element && self.outer == 0 => {
                        self.outer = mark(name)
                    }
                    Markup::End(name) if self.outer == mark(name) => self.outer = 0,
                    Markup::Empty if self.strip_outer_element && self.outer == 0 => {}
                    Markup::Aside => {}
                    Markup::Start(name) => return up_to(at, element_end(bytes, name, end)),
                    _ => return Next::Record(at..end),
                }
                at = end;
                continue;
            };
            return up_to(at, end);
        }
    }
}

fn up_to(start: usize, end: Option<usize>) -> Next {
    end.map_or(Next::Open(start), |end| Next::Record(start..end))
}

/// A name in one byte that is never 0, so that a stray end tag does not pass for the outer element's.
fn mark(name: &[u8]) -> u8 {
    name.iter().fold(0_u8, |mark, byte| mark.wrapping_mul(31).wrapping_add(*byte)).max(1)
}

/// The end of the element called `name` whose content starts at `at`.
fn element_end(bytes: &[u8], name: &[u8], mut at: usize) -> Option<usize> {
    let mut depth = 1_usize;
    while depth > 0 {
        let markup;
        (markup, at) = markup_at(bytes, at + bytes[at..].iter().position(|byte| *byte == b'<')?)?;
        match markup {
            Markup::Start(inner) if inner == name => depth += 1,
            Markup::End(inner) if inner == name => depth -= 1,
            _ => {}
        }
    }
    Some(at)
}

/// What the `<` at `start` opens, and where that ends.
fn markup_at(bytes: &[u8], start: usize) -> Option<(Markup<'_>, usize)> {
    let rest = &bytes[start..];
    let past =
        |from: usize, closer: &[u8]| Some(start + from + memmem::find(&rest[from..], closer)? + closer.len());
    match rest {
        [_, b'?', ..] => return Some((Markup::Aside, past(2, b"?>")?)),
        [_, b'!', b'-', b'-', ..] => return Some((Markup::Aside, past(4, b"-->")?)),
        [_, b'!', b'[', ..] => return Some((Markup::Other, past(3, b"]]>")?)),
        [_, b'!', b'D' | b'd', ..] => return Some((Markup::Aside, start + document_type_length(rest)?)),
        _ => {}
    }
    let mut quote = None;
    let stop = 1 + rest[1..].iter().position(|&byte| {
        if matches!(byte, b'"' | b'\'') && quote.is_none_or(|open| open == byte) {
            quote = quote.xor(Some(byte));
        }
        byte == b'<' || (byte == b'>' && quote.is_none())
    })?;
    let name = |from: usize| rest[from..stop].split(u8::is_ascii_whitespace).next().unwrap_or_default();
    let markup = match &rest[..=stop] {
        [.., b'<'] => return Some((Markup::Other, start + stop)),
        [_, b'/', ..] => Markup::End(name(2)),
        [.., b'/', _] => Markup::Empty,
        _ => Markup::Start(name(1)),
    };
    Some((markup, start + stop + 1))
}

/// Its declarations nest, and their quoted parts and comments may hold anything.
fn document_type_length(text: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (0, 0_usize);
    loop {
        let closer: &[u8] = match &text[at..] {
            [] => return None,
            [b'<', b'!', b'-', b'-', ..] => b"-->",
            [b'"' | b'\'', ..] => &text[at..=at],
            [b'>', ..] if depth == 1 => return Some(at + 1),
            [byte, ..] => {
                depth = depth + usize::from(*byte == b'<') - usize::from(*byte == b'>');
                b""
            }
        };
        at += 1 + memmem::find(&text[at + 1..], closer)? + closer.len();
    }
}

pub(crate) struct XmlBoundaries(Records);

impl XmlBoundaries {
    pub fn new(options: &XmlOptions) -> Self {
        Self(Records::new(options, 0))
    }
}

impl Boundaries for XmlBoundaries {
    fn cut(&mut self, bytes: &[u8]) -> usize {
        let mut at = 0;
        loop {
            match self.0.next(bytes, at) {
                Next::Record(record) => at = record.end,
                Next::Open(start) => return start,
            }
        }
    }

    fn advice_on_long_record(&self) -> &'static str {
        match self.0.strip_outer_element {
            true => "Look for an element that never closes",
            false => "Set STRIP_OUTER_ELEMENT = TRUE, look for an element that never closes",
        }
    }

    fn resume(&mut self, bytes: &[u8], old_end: usize) -> Option<usize> {
        (self.cut(&bytes[..old_end]) == old_end).then_some(old_end)
    }

    fn state(&self) -> u8 {
        self.0.outer
    }
}
