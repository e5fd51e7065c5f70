//! Where the last whole record of a block ends: exactly, and usually from its last kilobyte alone.
//!
//! A record delimiter that no escape precedes either ends a record or lies within an enclosure. Reading on
//! from it under both suppositions soon brings them to the same record end, which is then certain. If
//! they never meet, the block is read from its start.

use memchr::memmem;

use super::CsvOptions;
use super::lexer::{Dialect, Record};
use crate::block::Boundaries;

/// How far before the last quote the two readings set out.
const RUN_UP_BYTES: usize = if cfg!(test) { 16 } else { 1024 };

pub(crate) struct CsvBoundaries {
    dialect: Dialect,
}

impl CsvBoundaries {
    pub fn new(options: &CsvOptions) -> Self {
        Self { dialect: options.dialect.clone() }
    }

    /// A late record end, found without reading all that precedes it.
    fn certain_end(&self, text: &[u8]) -> Option<usize> {
        let Dialect { field_delimiter, record_delimiter, .. } = &self.dialect;
        // Longer delimiters can overlap themselves and each other, so that a match proves nothing.
        if record_delimiter.len() != 1
            && (record_delimiter != "\r\n" || field_delimiter.contains(['\r', '\n']))
        {
            return None;
        }
        let last = self.last_unescaped_delimiter(text)?;
        let quote = self.dialect.quote.filter(|_| self.dialect.multi_line);
        let Some(last_quote) = quote.and_then(|quote| memchr::memrchr(quote, &text[..last])) else {
            return Some(last);
        };
        let start = self.last_unescaped_delimiter(&text[..last_quote.saturating_sub(RUN_UP_BYTES)])?;
        let end = |record: Record| record.is_terminated().then_some(record.end);
        let (mut behind, mut ahead) = (start, end(self.dialect.enclosed_record(text, start))?);
        while behind != ahead || behind <= last_quote {
            let Some(next) = end(self.dialect.record(text, behind, drop)) else {
                return (behind == ahead).then_some(behind);
            };
            (behind, ahead) = if behind == ahead { (next, next) } else { (next.min(ahead), next.max(ahead)) };
        }
        // No enclosure opens after the last quote.
        Some(behind.max(last))
    }

    /// The end of the last record delimiter that is certainly not escaped.
    fn last_unescaped_delimiter(&self, text: &[u8]) -> Option<usize> {
        let delimiter = self.dialect.record_delimiter.as_bytes();
        let start = memmem::rfind_iter(text, delimiter).find(|&start| {
            let mut before = text[..start].iter().rev().take(2);
            before.all(|&byte| Some(byte) != self.dialect.escape_unenclosed)
        })?;
        Some(start + delimiter.len())
    }
}

impl Boundaries for CsvBoundaries {
    fn cut(&mut self, text: &[u8]) -> usize {
        if memmem::rfind(text, self.dialect.record_delimiter.as_bytes()).is_none_or(|at| at == text.len()) {
            return 0;
        }
        let mut end = self.certain_end(text).unwrap_or(0);
        loop {
            let record = self.dialect.record(text, end, drop);
            if !record.is_terminated() {
                return end;
            }
            end = record.end;
        }
    }

    fn advice_on_long_record(&self) -> &'static str {
        "Look for a quote that never closes or a wrong RECORD_DELIMITER"
    }

    fn resume(&mut self, text: &[u8], old_end: usize) -> Option<usize> {
        let start = self.cut(&text[..old_end]);
        if start == old_end {
            return Some(start);
        }
        let record = self.dialect.record(text, start, drop);
        (record.content_end == old_end).then_some(record.end)
    }
}
