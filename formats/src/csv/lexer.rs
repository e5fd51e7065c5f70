//! The syntax of delimited text, one record at a time, for every dialect.
//!
//! A quote opens an enclosure only at the start of a field. After a fault the field goes on as if
//! unenclosed, so a bad record ends where a reader would expect and takes no others with it.

use moulin_types::{Error, ErrorCode};

use crate::property::escaped;

/// Up to this length, looking at every byte is quicker than searching for each quote.
const SHORT_FIELD_BYTES_MAX: usize = 96;

/// The options that decide where fields and records end. An empty delimiter is NONE.
///
/// Delimiters are whole UTF-8 characters and the rest is ASCII, so the fields of valid text are valid.
#[derive(Clone, Debug)]
pub(crate) struct Dialect {
    pub field_delimiter: String,
    /// A line feed also takes a carriage return before it.
    pub record_delimiter: String,
    pub quote: Option<u8>,
    pub escape_enclosed: Option<u8>,
    pub escape_unenclosed: Option<u8>,
    pub trim_space: bool,
    pub multi_line: bool,
}

/// Where a field's text lies, without its quotes and trimmed spaces.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Field {
    pub start: usize,
    pub end: usize,
    pub enclosed: bool,
    /// The text holds escapes or doubled quotes, so it is not yet the value.
    pub escaped: bool,
}

/// The text with one quote for each two in a row, made without a branch on where they are.
fn undouble<'a>(written: &[u8], quote: u8, out: &'a mut Vec<u8>) -> &'a [u8] {
    out.resize(written.len(), 0);
    let (out, mut length, mut follows_first) = (&mut out[..], 0, false);
    for &byte in written {
        out[length] = byte;
        let is_quote = byte == quote;
        length += usize::from(!(is_quote & follows_first));
        follows_first = is_quote & !follows_first;
    }
    &out[..length]
}

impl Field {
    /// Whether nothing at all was written, not even quotes.
    pub fn is_empty(&self) -> bool {
        self.start == self.end && !self.enclosed
    }
}

#[derive(Debug, Default)]
pub(super) struct Record {
    /// Where the record delimiter starts.
    pub content_end: usize,
    pub end: usize,
    pub fields: usize,
    pub fault: Option<SyntaxFault>,
    /// An escape turned a delimiter into data.
    pub escapes_delimiter: bool,
}

impl Record {
    pub fn is_terminated(&self) -> bool {
        self.end > self.content_end
    }

    fn fail(&mut self, kind: SyntaxFaultKind, at: usize) {
        self.fault.get_or_insert(SyntaxFault { kind, at, field: self.fields });
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct SyntaxFault {
    kind: SyntaxFaultKind,
    pub at: usize,
    pub field: usize,
}

#[derive(Clone, Copy, Debug)]
enum SyntaxFaultKind {
    NeverClosed,
    TextAfterQuote,
    SpansLines,
}

impl SyntaxFault {
    pub fn error(self, dialect: &Dialect, text: &[u8], in_last_field: bool) -> Error {
        let message = match self.kind {
            SyntaxFaultKind::NeverClosed => {
                let quote = char::from(text[self.at]);
                format!("Matching enclosing character '{quote}' not found before end of file")
            }
            SyntaxFaultKind::TextAfterQuote => {
                let next = String::from_utf8_lossy(&text[self.at..text.len().min(self.at + 4)]);
                let found = escaped(&next.chars().take(1).collect::<String>());
                let (which, delimiter) = match in_last_field {
                    true => ("record", &dialect.record_delimiter),
                    false => ("field", &dialect.field_delimiter),
                };
                format!("Found character '{found}' instead of {which} delimiter '{}'", escaped(delimiter))
            }
            SyntaxFaultKind::SpansLines => {
                let delimiter = escaped(&dialect.record_delimiter);
                format!("Record delimiter '{delimiter}' found within a field, with MULTI_LINE = FALSE")
            }
        };
        Error::new(ErrorCode::BadEnclosure, message)
    }
}

impl Dialect {
    /// The byte that ends a physical line.
    pub fn line_break(&self) -> u8 {
        if self.record_delimiter == "\r" { b'\r' } else { b'\n' }
    }

    pub fn holds_several_records(&self, text: &[u8]) -> bool {
        self.record(text, 0, drop).end < text.len()
    }

    /// Reads the record at `start`, passing each field to `on_field`.
    pub(super) fn record(&self, text: &[u8], start: usize, on_field: impl FnMut(Field)) -> Record {
        self.record_from(text, start, false, on_field)
    }

    /// Where the delimiter after the first `count` fields of the record at `start` lies.
    pub(super) fn end_of_fields(&self, text: &[u8], start: usize, count: usize) -> usize {
        let (mut seen, mut end) = (0, start);
        self.record(text, start, |field| {
            seen += 1;
            if seen == count {
                end = self.skip_spaces(text, field.end + usize::from(field.enclosed));
            }
        });
        end
    }

    /// Reads the rest of a record, supposing that `start` lies within an enclosure.
    pub(super) fn enclosed_record(&self, text: &[u8], start: usize) -> Record {
        self.record_from(text, start, true, drop)
    }

    fn record_from(
        &self,
        text: &[u8],
        mut at: usize,
        mut enclosed: bool,
        mut on_field: impl FnMut(Field),
    ) -> Record {
        let mut record = Record::default();
        loop {
            if !enclosed {
                at = self.skip_spaces(text, at);
                enclosed = self.quote.is_some() && text.get(at).copied() == self.quote;
                at += usize::from(enclosed);
            }
            let mut field = Field { start: at, end: at, enclosed, escaped: false };
            at = match self.quote.filter(|_| enclosed) {
                Some(quote) => self.enclosed_field(text, quote, &mut field, &mut record),
                None => self.unenclosed_field(text, &mut field, &mut record),
            };
            on_field(field);
            record.fields += 1;
            match self.field_delimiter_at(text, at) {
                0 => {
                    return Record {
                        content_end: at,
                        end: at + self.record_delimiter_at(text, at),
                        ..record
                    };
                }
                length => (at, enclosed) = (at + length, false),
            }
        }
    }

    /// Returns where the delimiter after the field starts, or the end of the text.
    fn unenclosed_field(&self, text: &[u8], field: &mut Field, record: &mut Record) -> usize {
        let or_line_feed = |byte: Option<u8>| byte.unwrap_or(b'\n');
        let escape = or_line_feed(self.escape_unenclosed);
        let field_lead = or_line_feed(self.field_delimiter.bytes().next());
        let record_lead = or_line_feed(self.record_delimiter.bytes().next());
        let is_special =
            |&byte: &u8| byte == field_lead || byte == record_lead || byte == escape || byte == b'\r';
        // Trimming must not reach back into an escaped delimiter.
        let (mut at, mut kept) = (field.start, field.start);
        loop {
            at += text[at..].iter().position(is_special).unwrap_or(text.len() - at);
            if at == text.len() || self.delimiter_at(text, at) > 0 {
                field.end = if self.trim_space { trimmed_end(text, kept, at) } else { at };
                return at;
            }
            let literal = self.unenclosed_escape_at(text, at);
            if literal > 0 && !self.multi_line && self.record_delimiter_at(text, at + 1) > 0 {
                record.fail(SyntaxFaultKind::SpansLines, at + 1);
            } else if literal > 0 {
                record.escapes_delimiter |= text[at + 1] != escape;
                field.escaped = true;
                at += literal;
                kept = at + 1;
            }
            at += 1;
        }
    }

    /// Returns where the delimiter after the field starts, or the end of the text.
    fn enclosed_field(&self, text: &[u8], quote: u8, field: &mut Field, record: &mut Record) -> usize {
        let escape = self.escape_enclosed.unwrap_or(quote);
        let record_lead = self.record_delimiter.bytes().next().filter(|_| !self.multi_line).unwrap_or(quote);
        let mut at = field.start;
        while let Some(skipped) = memchr::memchr3(quote, escape, record_lead, &text[at..]) {
            at += skipped;
            if self.is_enclosed_escape_at(text, at) {
                field.escaped = true;
                at += 2;
            } else if text[at] == quote {
                field.end = at;
                let after = self.skip_spaces(text, at + 1);
                if after == text.len() || self.delimiter_at(text, after) > 0 {
                    return after;
                }
                record.fail(SyntaxFaultKind::TextAfterQuote, after);
                return self.unenclosed_field(text, &mut Field { start: after, ..*field }, record);
            } else if !self.multi_line && self.record_delimiter_at(text, at) > 0 {
                at -=
                    usize::from(self.record_delimiter_at(text, at - 1) == 2 && self.record_delimiter == "\n");
                record.fail(SyntaxFaultKind::SpansLines, at);
                return at;
            } else {
                at += 1;
            }
        }
        record.fail(SyntaxFaultKind::NeverClosed, field.start.saturating_sub(1));
        text.len()
    }

    /// A field's value, which is built in `scratch` if the text holds escapes.
    pub(super) fn value<'a>(&self, text: &'a [u8], field: Field, scratch: &'a mut Vec<u8>) -> &'a [u8] {
        let written = &text[field.start..field.end];
        if !field.escaped {
            return written;
        }
        scratch.clear();
        if let (Some(quote), None, true) = (self.quote, self.escape_enclosed, field.enclosed)
            && written.len() <= SHORT_FIELD_BYTES_MAX
        {
            return undouble(written, quote, scratch);
        }
        let (first, second) = match field.enclosed {
            true => (self.quote, self.escape_enclosed.or(self.quote)),
            false => (self.escape_unenclosed, self.escape_unenclosed),
        };
        let mut copied = 0;
        for at in memchr::memchr2_iter(first.unwrap_or_default(), second.unwrap_or_default(), written) {
            let is_escape = match field.enclosed {
                true => self.is_enclosed_escape_at(written, at),
                false => self.unenclosed_escape_at(written, at) > 0,
            };
            // The byte after an escape is data, even if it is another.
            if is_escape && (copied == 0 || at > copied) {
                scratch.extend_from_slice(&written[copied..at]);
                copied = at + 1;
            }
        }
        scratch.extend_from_slice(&written[copied..]);
        scratch
    }

    /// How many bytes an escape at `at` turns into data; 0 if there is none, or it is data itself.
    fn unenclosed_escape_at(&self, text: &[u8], at: usize) -> usize {
        if Some(text[at]) != self.escape_unenclosed {
            0
        } else if text.get(at + 1) == Some(&text[at]) {
            1
        } else {
            self.delimiter_at(text, at + 1)
        }
    }

    fn is_enclosed_escape_at(&self, text: &[u8], at: usize) -> bool {
        let Some(&next) = text.get(at + 1) else { return false };
        let (byte, next) = (Some(text[at]), Some(next));
        (byte == self.quote && next == byte)
            || (byte == self.escape_enclosed && (next == byte || next == self.quote))
    }

    fn skip_spaces(&self, text: &[u8], mut at: usize) -> usize {
        while self.trim_space && text.get(at).is_some_and(is_space) && self.delimiter_at(text, at) == 0 {
            at += 1;
        }
        at
    }

    fn delimiter_at(&self, text: &[u8], at: usize) -> usize {
        match self.field_delimiter_at(text, at) {
            0 => self.record_delimiter_at(text, at),
            length => length,
        }
    }

    fn field_delimiter_at(&self, text: &[u8], at: usize) -> usize {
        length_if_at(&self.field_delimiter, text, at)
    }

    fn record_delimiter_at(&self, text: &[u8], at: usize) -> usize {
        match (self.record_delimiter.as_bytes(), &text[at..]) {
            (b"\n", [b'\r', b'\n', ..]) => 2,
            _ => length_if_at(&self.record_delimiter, text, at),
        }
    }
}

fn length_if_at(delimiter: &str, text: &[u8], at: usize) -> usize {
    // Delimiters are too short to repay a call to `memcmp`.
    let found =
        text.len() - at >= delimiter.len() && delimiter.bytes().zip(&text[at..]).all(|(a, &b)| a == b);
    if found { delimiter.len() } else { 0 }
}

pub(super) fn is_space(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

pub(super) fn trimmed_end(text: &[u8], start: usize, end: usize) -> usize {
    end - text[start..end].iter().rev().take_while(|byte| is_space(byte)).count()
}
