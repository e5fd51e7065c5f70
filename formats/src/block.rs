//! A run of whole records, which any worker can decode without seeing the rest of the file.

use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::Buffer;
use moulin_types::{Error, Result};

use crate::Target;
use crate::binary::Records;

/// How many readable bytes follow a block's last byte, so that kernels may load whole words and vectors.
pub(crate) const PADDING: usize = 64;

/// Whole records of one file. Text is decompressed and in UTF-8.
#[derive(Clone, Debug)]
pub struct Block {
    /// The block's place in its file, from 0.
    pub index: u64,
    /// Where the block starts in the decompressed, transcoded file.
    pub byte_offset: u64,
    /// The field names that PARSE_HEADER read.
    pub(crate) header: Option<Arc<[String]>>,
    /// What [`Boundaries::state`] said at the block's start.
    pub(crate) state: u8,
    /// Whether the file ends here, perhaps in the middle of a record.
    pub(crate) is_last: bool,
    /// The byte that ends a physical line.
    pub(crate) line_break: u8,
    /// The records, then [`PADDING`] zeros. Shorter than 2 GiB, so that string views can point into it.
    pub(crate) padded: Buffer,
    /// The records of a binary format, which has no text.
    pub(crate) typed: Option<Arc<dyn Records>>,
}

impl Block {
    /// Records that were kept apart, and where each lies. A line break parts them, so that no character
    /// runs from one into the next.
    pub(crate) fn of_saved(
        header: Option<&Arc<[String]>>,
        records: &[&[u8]],
    ) -> Result<(Self, Vec<Range<usize>>)> {
        let length = records.iter().map(|record| record.len() + 1).sum::<usize>() + PADDING;
        i32::try_from(length).map_err(|_| Error::internal("too many saved records for one block"))?;
        let (mut bytes, mut extents) = (Vec::with_capacity(length), Vec::with_capacity(records.len()));
        for record in records {
            extents.push(bytes.len()..bytes.len() + record.len());
            bytes.extend_from_slice(record);
            bytes.push(b'\n');
        }
        bytes.extend([0; PADDING]);
        let (header, padded) = (header.cloned(), Buffer::from_vec(bytes));
        Ok((
            Self {
                index: 0,
                byte_offset: 0,
                header,
                state: 0,
                is_last: true,
                line_break: b'\n',
                padded,
                typed: None,
            },
            extents,
        ))
    }

    pub(crate) fn of_typed(index: u64, records: Arc<dyn Records>) -> Result<Self> {
        Ok(Self { index, typed: Some(records), ..Self::of_saved(None, &[])?.0 })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.padded[..self.padded.len() - PADDING]
    }

    /// About how many bytes the records take once decompressed.
    pub fn size(&self) -> usize {
        self.typed.as_ref().map_or(self.bytes().len(), |records| records.size())
    }

    /// As [`Splitter::columns`](crate::Splitter::columns).
    pub fn columns(&self) -> Option<&[Target]> {
        self.typed.as_ref().map(|records| records.columns().unwrap_or_default())
    }

    /// The number of line breaks in a part of the block.
    pub(crate) fn lines_in(&self, range: Range<usize>) -> u64 {
        memchr::memchr_iter(self.line_break, &self.bytes()[range]).count() as u64
    }
}

/// Finds where the records of one file end.
pub(crate) trait Boundaries: Send {
    /// The length of a prefix of `bytes` that holds only whole records, or 0 if no record ends there.
    ///
    /// `bytes` starts where the previous cut ended. It is not called on the file's last block.
    fn cut(&mut self, bytes: &[u8]) -> usize;

    /// Where the new records start in a file that once ended at `bytes[..old_end]`, or `None` if the text
    /// after that goes on with an old record. `bytes` starts where the previous cut ended.
    fn resume(&mut self, bytes: &[u8], old_end: usize) -> Option<usize>;

    /// What to look for when no record ends within the limit.
    fn advice_on_long_record(&self) -> &'static str;

    /// What a decoder must know about the text before the previous cut, such as an array that is still open.
    /// While this is not 0 the file gets a last block, even an empty one.
    fn state(&self) -> u8 {
        0
    }
}
