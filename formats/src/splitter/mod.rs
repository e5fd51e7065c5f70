//! The serial part of reading a file: cutting it into blocks of whole records.

#[cfg(test)]
mod tests;
mod text;

use std::io::Read;
use std::sync::Arc;

use moulin_types::Result;

use crate::binary::{self, RecordSource, guarded};
use crate::file_format::Syntax;
use crate::{Block, FileFormat, ReadAt, Shape, Target};
use text::TextSplitter;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// How much text goes into a block. A longer record gets a longer block.
    pub block_bytes: usize,
    pub record_bytes_max: usize,
}

impl Limits {
    /// A block and its batch should stay in the processor's cache until they are encoded.
    const BLOCK_BYTES: usize = 1 << 20;
    const BLOCK_BYTES_MIN: usize = 4 << 10;
    /// Offsets within a block are 31 bits wide.
    const RECORD_BYTES_CEILING: usize = 1 << 30;

    /// Picks the block size. Where a record of a few bytes can fill every column with NULL, a wide table
    /// gets smaller blocks, which bounds the size of a batch.
    pub fn new(format: &FileFormat, shape: &Shape, record_bytes_max: usize) -> Self {
        let pads_records = match (&format.syntax, shape) {
            (Syntax::Csv(options), Shape::Positional(_)) => !options.error_on_column_count_mismatch,
            _ => true,
        };
        let share = if pads_records { shape.column_count().div_ceil(32).max(1) } else { 1 };
        Self { block_bytes: (Self::BLOCK_BYTES / share).max(Self::BLOCK_BYTES_MIN), record_bytes_max }
    }
}

/// Cuts one file into blocks. A transient error is the reader's; any other means that the file is bad.
pub struct Splitter(Kind);

enum Kind {
    Text(Box<TextSplitter>),
    Binary { source: Box<dyn RecordSource>, blocks: u64 },
}

impl Splitter {
    /// Reads as far as the first record. `file_name` helps to detect the compression. A format that
    /// [reads ranges](FileFormat::reads_ranges) takes the whole stream into memory.
    pub fn open(
        stream: Box<dyn Read + Send>,
        file_name: &str,
        format: &FileFormat,
        limits: Limits,
    ) -> Result<Self> {
        let plain = format.compression.open(stream, file_name)?;
        Ok(Self(match &format.syntax {
            Syntax::Binary(options) => {
                Kind::Binary { source: guarded(|| binary::open_stream(plain, options, limits))?, blocks: 0 }
            }
            _ => Kind::Text(Box::new(TextSplitter::open(plain, format, limits)?)),
        }))
    }

    /// As [`Self::open`], for a file that can also be read at any offset.
    pub fn open_file(
        stream: Box<dyn Read + Send>,
        ranges: Arc<dyn ReadAt>,
        file_name: &str,
        format: &FileFormat,
        limits: Limits,
    ) -> Result<Self> {
        if let Syntax::Binary(options) = &format.syntax
            && let Some(source) = guarded(|| binary::open_ranges(&ranges, options, limits))?
        {
            return Ok(Self(Kind::Binary { source, blocks: 0 }));
        }
        Self::open(stream, file_name, format, limits)
    }

    /// The top-level columns that the file itself declares. Text formats declare none.
    pub fn columns(&self) -> Option<&[Target]> {
        match &self.0 {
            Kind::Text(_) => None,
            Kind::Binary { source, .. } => Some(source.columns()),
        }
    }

    /// The lines before the first record.
    pub fn header_lines(&self) -> u64 {
        match &self.0 {
            Kind::Text(text) => text.header_lines(),
            Kind::Binary { .. } => 0,
        }
    }

    /// Where the next block starts in the decompressed, transcoded file; after the last, its length.
    pub fn position(&self) -> u64 {
        match &self.0 {
            Kind::Text(text) => text.position(),
            Kind::Binary { source, .. } => source.position(),
        }
    }

    pub fn next_block(&mut self) -> Result<Option<Block>> {
        match &mut self.0 {
            Kind::Text(text) => text.next_block(),
            Kind::Binary { source, blocks } => {
                let Some(records) = guarded(|| source.next_records())? else { return Ok(None) };
                *blocks += 1;
                Block::of_typed(*blocks - 1, records).map(Some)
            }
        }
    }

    /// Passes over the records of a file that has grown since `offset` was its final [`Self::position`].
    /// Returns false, leaving the splitter of no use, if what follows is anything but new records.
    pub fn skip_to(&mut self, offset: u64) -> Result<bool> {
        match &mut self.0 {
            Kind::Text(text) => text.skip_to(offset),
            Kind::Binary { source, .. } => source.skip_to(offset),
        }
    }
}
