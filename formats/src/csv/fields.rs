//! One record's fields as they lie in the text, for code that looks at a file before it is loaded.

use std::ops::Range;

use moulin_types::Result;

use super::CsvOptions;
use super::index::{Index, Level};
use super::lexer::Field;
use crate::Block;

/// Any more fields are left out, and make the record unsound.
const FIELDS_MAX: usize = 100_000;

#[derive(Default)]
pub(crate) struct Fields {
    fields: Vec<Field>,
    /// Where the record delimiter starts.
    pub content_end: usize,
    pub end: usize,
    /// The syntax is right, whatever the number of fields.
    pub is_sound: bool,
}

impl Fields {
    /// Reads the record at `start`.
    #[inline]
    pub fn read(&mut self, options: &CsvOptions, text: &[u8], start: usize) {
        self.fields.clear();
        let record = options.dialect.record(text, start, |field| {
            if self.fields.len() < FIELDS_MAX {
                self.fields.push(field);
            }
        });
        self.is_sound = record.fault.is_none() && record.fields <= FIELDS_MAX;
        (self.content_end, self.end) = (record.content_end, record.end);
    }

    /// Visits each record of the block with its start, as [`Self::read`] would give them, and mostly sooner.
    #[inline]
    pub fn for_each(
        options: &CsvOptions,
        block: &Block,
        mut visit: impl FnMut(&Self, usize) -> Result<()>,
    ) -> Result<()> {
        let (dialect, text, mut record) = (&options.dialect, block.bytes(), Self::default());
        let level = Level::available().pop().filter(|_| !dialect.trim_space);
        let mut index = level.and_then(|level| Index::new(dialect, level));
        while record.end < text.len() {
            if let Some(index) = &mut index {
                let terminator = index.terminator();
                let (piece, mut fences) = index.piece(&block.padded, record.end, text.len());
                while fences.len() > 1 {
                    let start = record.end;
                    record.take_indexed(text, fences, terminator, dialect.quote);
                    fences = &fences[record.len()..];
                    visit(&record, start)?;
                }
                if !piece.is_blocked || record.end == text.len() {
                    continue;
                }
            }
            let start = record.end;
            record.read(options, text, start);
            visit(&record, start)?;
        }
        Ok(())
    }

    /// Becomes the first record that the fences mark.
    #[inline]
    fn take_indexed(&mut self, text: &[u8], fences: &[u32], terminator: u8, quote: Option<u8>) {
        self.fields.clear();
        for pair in fences.windows(2) {
            let (start, mut end) = (pair[0] as usize, pair[1] as usize - 1);
            let is_last = text[end] == terminator;
            if is_last {
                self.end = end + 1;
                end -= usize::from(terminator == b'\n' && end > start && text[end - 1] == b'\r');
                self.content_end = end;
            }
            let enclosed = Some(text[start]) == quote;
            let quotes = usize::from(enclosed);
            // Without `escaped` a value keeps its doubled quotes, which only `values` would take out.
            self.fields.push(Field { start: start + quotes, end: end - quotes, enclosed, escaped: false });
            if is_last {
                break;
            }
        }
        self.is_sound = self.fields.len() <= FIELDS_MAX;
    }

    /// Where each field's text lies, without its quotes.
    #[inline]
    pub fn extents(&self) -> impl Iterator<Item = Range<usize>> {
        self.fields.iter().map(|field| field.start..field.end)
    }

    pub fn len(&self) -> usize {
        self.fields.len()
    }

    /// Each field without its quotes and outer spaces, but with any escapes.
    #[inline]
    pub fn texts<'a>(&self, text: &'a [u8]) -> impl DoubleEndedIterator<Item = &'a [u8]> + ExactSizeIterator {
        self.fields.iter().map(|field| text[field.start..field.end].trim_ascii())
    }

    /// Where a field lies, with its quotes.
    pub fn span(&self, index: usize) -> Range<usize> {
        let field = self.fields[index];
        field.start - usize::from(field.enclosed)..field.end + usize::from(field.enclosed)
    }

    pub fn values(&self, options: &CsvOptions, text: &[u8]) -> Vec<String> {
        let mut scratch = Vec::new();
        let value = |&field| {
            String::from_utf8_lossy(options.dialect.value(text, field, &mut scratch)).trim().to_owned()
        };
        self.fields.iter().map(value).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;
    use crate::file_format::Syntax;
    use crate::testing::{format, seeded};

    fn seen(record: &Fields, start: usize) -> impl PartialEq + std::fmt::Debug + use<> {
        let spans: Vec<_> = (0..record.len()).map(|index| record.span(index)).collect();
        (start, record.extents().collect::<Vec<_>>(), spans, record.content_end, record.end, record.is_sound)
    }

    proptest! {
        #![proptest_config(seeded(1000))]

        #[test]
        fn indexed_records_are_the_lexers(
            text in "(([a1 ]{0,5}|\"([a,\n]|\"\"){0,4}\")(,|,|\n|\r\n)){0,60}[a,\"\r\n\\\\]{0,6}([a1]{0,5}[,\r\n]){0,30}",
            delimiter in select(&["\n", "\r\n", "\r"][..]),
            escape in select(&["NONE", "\\"][..]),
        ) {
            let given = [("FIELD_OPTIONALLY_ENCLOSED_BY", "\""), ("RECORD_DELIMITER", delimiter), ("ESCAPE", escape)];
            let Syntax::Csv(options) = format(&given).syntax else { unreachable!() };
            let block = Block::of_saved(None, &[text.as_bytes()]).unwrap().0;
            let (mut record, mut lexed, mut indexed) = (Fields::default(), Vec::new(), Vec::new());
            while record.end < block.bytes().len() {
                let start = record.end;
                record.read(&options, block.bytes(), start);
                lexed.push(seen(&record, start));
            }
            Fields::for_each(&options, &block, |record, start| {
                indexed.push(seen(record, start));
                Ok(())
            }).unwrap();
            prop_assert_eq!(indexed, lexed);
        }
    }
}
