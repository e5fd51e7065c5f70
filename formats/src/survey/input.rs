//! The file that is surveyed: its bytes, its text, and the format that its start shows.

use std::io::{self, Read};
use std::sync::Arc;

use moulin_types::Result;

use super::refusal;
use crate::compression::Source;
use crate::signature::{HEAD_BYTES, likely_type};
use crate::{FileFormat, Limits, ReadAt, Shape, Splitter};

/// A file to survey.
pub struct Input<'a> {
    pub bytes: Arc<dyn ReadAt>,
    pub name: &'a str,
    pub threads: usize,
    pub record_bytes_max: usize,
}

impl Input<'_> {
    fn stream(&self) -> Source {
        Box::new(Sequential { file: Arc::clone(&self.bytes), offset: 0 })
    }

    /// The file decompressed and in UTF-8.
    pub(super) fn text(&self, format: &FileFormat) -> Result<Source> {
        format.encoding().open(format.compression.open(self.stream(), self.name)?)
    }

    pub(super) fn split(&self, format: &FileFormat) -> Result<Splitter> {
        let limits = Limits::new(format, &Shape::Raw { fields: vec![1] }, self.record_bytes_max);
        Splitter::open_file(self.stream(), Arc::clone(&self.bytes), self.name, format, limits)
    }
}

struct Sequential {
    file: Arc<dyn ReadAt>,
    offset: u64,
}

impl Read for Sequential {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.offset).inspect(|&read| self.offset += read as u64)
    }
}

pub(super) fn file_type(sample: &[u8], name: &str) -> Result<&'static str> {
    let head = &sample[..sample.len().min(HEAD_BYTES as usize)];
    let extensions: Vec<_> = name.split('.').skip(1).map(str::to_ascii_lowercase).collect();
    let is_named = |extension: &str| extensions.iter().any(|own| own == extension);
    match likely_type(head) {
        _ if head.starts_with(b"PK\x03\x04") || head.starts_with(b"\xD0\xCF\x11\xE0") => {
            Err(refusal("This is a workbook or a ZIP archive. Save the sheet as CSV, or unpack the archive."))
        }
        Some("JSON" | "XML") if is_named("csv") || is_named("tsv") => Ok("CSV"),
        Some("CSV") if ["json", "jsonl", "ndjson"].into_iter().any(is_named) => Ok("JSON"),
        Some(name) => Ok(name),
        None if memchr::memchr_iter(0, head).count() * 8 > head.len() => Err(refusal(
            "This is not text, Parquet, Avro or ORC. If it is UTF-16 without a byte order mark, give --encoding UTF16LE.",
        )),
        None => Ok("CSV"),
    }
}
