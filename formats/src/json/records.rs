//! Where JSON records start and end, whether or not they are well formed.
//!
//! A record runs to its closing bracket, or to a *fresh line* if that comes first: one that starts with
//! `{` or `[` where no value can be due, because the text before does not end in `,`, `:` or `[`. No valid
//! record holds a fresh line, so in newline-delimited files a cut is found by looking back one line.

use moulin_types::json::find_string_stop;

use super::JsonOptions;
use crate::block::Boundaries;

/// Walks from record to record.
#[derive(Clone, Copy)]
pub(super) struct Records {
    strip_outer_array: bool,
    multi_line: bool,
    pub in_outer_array: bool,
}

impl Records {
    pub fn new(options: &JsonOptions, state: u8) -> Self {
        Self {
            strip_outer_array: options.strip_outer_array,
            multi_line: options.multi_line,
            in_outer_array: state != 0,
        }
    }

    /// Passes over white space, commas and outer brackets, to the next record's first byte.
    #[inline]
    pub fn next_start(&mut self, bytes: &[u8], mut at: usize) -> Option<usize> {
        loop {
            match *bytes.get(at)? {
                b'\n' | b' ' | b'\r' | b'\t' | b',' => {}
                b'[' if self.strip_outer_array && !self.in_outer_array => self.in_outer_array = true,
                b']' if self.in_outer_array => self.in_outer_array = false,
                _ => return Some(at),
            }
            at += 1;
        }
    }

    /// The end of the record at `start`, or `None` if it may go on past `bytes`.
    fn end(&self, bytes: &[u8], start: usize) -> Option<usize> {
        match bytes[start] {
            b'{' | b'[' => self.container_end(bytes, start),
            _ => scalar_end(bytes, start),
        }
    }

    /// The end of the record at `start`, given that no record goes on past `bytes`.
    pub fn end_in_block(&self, bytes: &[u8], start: usize) -> usize {
        self.end(bytes, start).unwrap_or_else(|| self.unclosed_end(bytes, start, bytes.len()))
    }

    fn container_end(&self, bytes: &[u8], start: usize) -> Option<usize> {
        let (mut at, mut depth) = (start, 0_usize);
        loop {
            let byte = *bytes.get(at)?;
            at += 1;
            match byte {
                b'"' | b'\'' => at = string_end(bytes, at, byte),
                b'{' | b'[' => depth += 1,
                b'}' | b']' if depth == 1 => return Some(at),
                b'}' | b']' => depth -= 1,
                b'\n' if !self.multi_line => return Some(trimmed_end(bytes, at)),
                b'\n' if is_fresh_line(bytes, at) => return Some(self.unclosed_end(bytes, start, at)),
                _ => {}
            }
        }
    }

    /// A line cut off where a value was due swallows the next line as that value. This gives it back.
    fn unclosed_end(&self, bytes: &[u8], start: usize, limit: usize) -> usize {
        let end = trimmed_end(bytes, limit);
        let mut line_starts = memchr::memchr_iter(b'\n', &bytes[start..end]).map(|at| start + at + 1);
        match (line_starts.next(), line_starts.next()) {
            (Some(second), None)
                if [bytes[start], bytes[second]] == *b"{{"
                    && self.container_end(&bytes[..end], second) == Some(end) =>
            {
                trimmed_end(bytes, second)
            }
            _ => end,
        }
    }
}

fn trimmed_end(bytes: &[u8], limit: usize) -> usize {
    bytes[..limit]
        .iter()
        .rposition(|byte| !matches!(byte, b'\n' | b' ' | b'\r' | b'\t'))
        .map_or(0, |last| last + 1)
}

fn is_fresh_line(bytes: &[u8], line_start: usize) -> bool {
    matches!(bytes.get(line_start), Some(b'{' | b'['))
        && !matches!(bytes[..line_start].trim_ascii_end().last(), None | Some(b',' | b':' | b'['))
}

/// Just past the closing quote. A string that has none ends with its line.
#[inline]
fn string_end(bytes: &[u8], mut at: usize, quote: u8) -> usize {
    loop {
        at = find_string_stop(bytes, at, quote);
        match bytes[at..] {
            [] | [b'\n', ..] => return at,
            [b'\\', next, ..] if next != b'\n' => at += 2,
            [b'\\', ..] => at += 1,
            _ => return at + 1,
        }
    }
}

/// A lone string, number or keyword is a record. Other text is one bad record to the end of its line.
fn scalar_end(bytes: &[u8], start: usize) -> Option<usize> {
    let is_separator = |byte: &u8| matches!(byte, b',' | b']' | b'\n' | b'\r');
    let is_blank = |byte: &u8| matches!(byte, b' ' | b'\t');
    let token_end = match bytes[start] {
        quote @ (b'"' | b'\'') => string_end(bytes, start + 1, quote),
        _ => start + 1 + bytes[start + 1..].iter().position(|byte| is_separator(byte) || is_blank(byte))?,
    };
    if is_separator(bytes[token_end..].iter().find(|byte| !is_blank(byte))?) {
        return Some(token_end);
    }
    memchr::memchr(b'\n', &bytes[token_end..]).map(|line_end| trimmed_end(bytes, token_end + line_end))
}

pub(crate) struct JsonBoundaries(Records);

impl JsonBoundaries {
    pub fn new(options: &JsonOptions) -> Self {
        Self(Records::new(options, 0))
    }

    /// Passes the records that end within `bytes[..limit]`, and returns where the first other one starts,
    /// or the length.
    fn pass_records(&mut self, bytes: &[u8], limit: usize) -> usize {
        let mut at = 0;
        while let Some(start) = self.0.next_start(bytes, at) {
            match self.0.end(bytes, start) {
                Some(end) if end <= limit => at = end,
                _ => return start,
            }
        }
        bytes.len()
    }
}

impl Boundaries for JsonBoundaries {
    fn cut(&mut self, bytes: &[u8]) -> usize {
        // Whether an outer array is open cannot be seen by looking back.
        let line_starts = memchr::memrchr_iter(b'\n', bytes).map(|at| at + 1);
        let fresh_line =
            line_starts.take_while(|_| !self.0.strip_outer_array).find(|at| is_fresh_line(bytes, *at));
        fresh_line.unwrap_or_else(|| self.pass_records(bytes, bytes.len()))
    }

    fn advice_on_long_record(&self) -> &'static str {
        match self.0.strip_outer_array {
            true => "Look for a bracket that never closes",
            false => {
                "Set STRIP_OUTER_ARRAY = TRUE if the file is one array, look for a bracket that never closes"
            }
        }
    }

    fn resume(&mut self, bytes: &[u8], old_end: usize) -> Option<usize> {
        // One byte more shows whether the old text's last scalar goes on.
        let next = self.pass_records(&bytes[..bytes.len().min(old_end + 1)], old_end);
        (next >= old_end).then_some(next)
    }

    fn state(&self) -> u8 {
        self.0.in_outer_array.into()
    }
}
