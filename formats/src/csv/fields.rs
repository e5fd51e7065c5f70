//! One record's fields as they lie in the text, for code that looks at a file before it is loaded.

use std::ops::Range;

use super::CsvOptions;
use super::lexer::Field;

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

    pub fn len(&self) -> usize {
        self.fields.len()
    }

    /// Each field without its quotes and outer spaces, but with any escapes.
    #[inline]
    pub fn texts<'a>(&self, text: &'a [u8]) -> impl DoubleEndedIterator<Item = &'a [u8]> + ExactSizeIterator {
        self.fields.iter().map(|field| text[field.start..field.end].trim_ascii())
    }

    /// Whether a field holds not even a space.
    pub fn is_empty_at(&self, index: usize) -> bool {
        self.fields[index].start == self.fields[index].end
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
