//! The encoded pages of the partition being written.
//!
//! All columns' pages share one buffer, in the order they were encoded, so a writer's memory does not depend
//! on how its bytes are spread over columns, and the same memory serves one partition after another.

use std::ops::Range;

use arrow::buffer::{BooleanBuffer, NullBuffer};
use bytes::Bytes;
use parquet::basic::Encoding;
use parquet::column::page::{CompressedPage, Page};

use super::pack;

/// Roughly what a page costs beside its bytes: its entry here, then its header in the file.
const PAGE_OVERHEAD_BYTES: usize = 64;

/// Which of a page's rows hold a value.
#[derive(Clone, Copy)]
pub(super) struct Presence<'a> {
    rows: usize,
    nulls: Option<&'a NullBuffer>,
    /// Its encoded definition levels, if the leaf lies in more than one optional field.
    levels: Option<&'a [u8]>,
}

impl<'a> Presence<'a> {
    pub fn new(rows: usize, nulls: Option<&'a NullBuffer>) -> Self {
        Self { rows, nulls: nulls.filter(|nulls| nulls.null_count() > 0), levels: None }
    }

    pub fn with_levels(self, levels: &'a [u8]) -> Self {
        Self { levels: Some(levels), ..self }
    }

    /// The values that are not NULL, which are all that Parquet stores.
    pub fn values<'v, T: Copy>(self, slots: &'v [T], scratch: &'v mut Vec<T>) -> &'v [T] {
        let Some(nulls) = self.nulls else { return slots };
        scratch.clear();
        for (slots, mut valid) in slots.chunks(64).zip(nulls.inner().bit_chunks().iter_padded()) {
            scratch.extend((0..valid.count_ones()).map(|_| {
                let slot = valid.trailing_zeros() as usize;
                valid &= valid - 1;
                slots[slot]
            }));
        }
        scratch
    }

    pub fn bits(self, slots: &BooleanBuffer) -> BooleanBuffer {
        match self.nulls {
            Some(nulls) => nulls.valid_indices().map(|row| slots.value(row)).collect(),
            None => slots.clone(),
        }
    }
}

/// One leaf column's pages, as positions in [`Pages`].
#[derive(Default)]
pub(super) struct Chunk {
    pub pages: Vec<PageEntry>,
    pub rows: u64,
    pub nulls: u64,
}

pub(super) struct PageEntry {
    bytes: Range<usize>,
    level_bytes: usize,
    /// The size of the values before compression, if they are compressed.
    pub raw_bytes: Option<usize>,
    pub rows: u32,
    pub nulls: u32,
    pub encoding: Encoding,
    pub bounds: Option<(i64, i64)>,
}

impl PageEntry {
    pub fn page(&self, buffer: &Bytes) -> CompressedPage {
        let page = Page::DataPageV2 {
            buf: buffer.slice(self.bytes.clone()),
            num_values: self.rows,
            encoding: self.encoding,
            num_nulls: self.nulls,
            num_rows: self.rows,
            def_levels_byte_len: self.level_bytes as u32,
            rep_levels_byte_len: 0,
            is_compressed: self.raw_bytes.is_some(),
            statistics: None,
        };
        CompressedPage::new(page, self.raw_bytes.map_or(self.bytes.len(), |raw| self.level_bytes + raw))
    }
}

#[derive(Default)]
pub(super) struct Pages {
    pub buffer: Vec<u8>,
    count: usize,
}

impl Pages {
    pub fn size(&self) -> usize {
        self.buffer.len() + self.count * PAGE_OVERHEAD_BYTES
    }

    /// Adds a page whose values `encode` appends.
    pub fn add(
        &mut self,
        chunk: &mut Chunk,
        presence: Presence,
        encoding: Encoding,
        encode: impl FnOnce(&mut Vec<u8>),
    ) {
        self.add_compressed(chunk, presence, encoding, |out| {
            encode(out);
            None
        });
    }

    /// Like [`Self::add`]; `encode` returns the values' original size if it compressed them.
    pub fn add_compressed(
        &mut self,
        chunk: &mut Chunk,
        presence: Presence,
        encoding: Encoding,
        encode: impl FnOnce(&mut Vec<u8>) -> Option<usize>,
    ) {
        let start = self.buffer.len();
        match (presence.levels, presence.nulls) {
            (Some(levels), _) => self.buffer.extend_from_slice(levels),
            (_, Some(nulls)) => {
                pack::packed_run_header(presence.rows, &mut self.buffer);
                pack::bitmap(nulls.inner(), &mut self.buffer);
            }
            _ => pack::run(1, presence.rows, 1, &mut self.buffer),
        }
        let level_bytes = self.buffer.len() - start;
        let raw_bytes = encode(&mut self.buffer);
        let (rows, nulls) = (presence.rows as u32, presence.nulls.map_or(0, NullBuffer::null_count) as u32);
        let bytes = start..self.buffer.len();
        self.record(chunk, PageEntry { bytes, level_bytes, raw_bytes, rows, nulls, encoding, bounds: None });
    }

    /// Fills `chunk` with NULLs until it has `rows` rows.
    pub fn pad(&mut self, chunk: &mut Chunk, rows: u64) {
        let nulls = (rows - chunk.rows) as u32;
        if nulls > 0 {
            let start = self.buffer.len();
            pack::run(0, nulls as usize, 1, &mut self.buffer);
            let bytes = start..self.buffer.len();
            let (level_bytes, encoding) = (bytes.len(), Encoding::PLAIN);
            self.record(
                chunk,
                PageEntry { bytes, level_bytes, raw_bytes: None, rows: nulls, nulls, encoding, bounds: None },
            );
        }
    }

    /// Lends the buffer to `write`, then empties it for the next partition.
    pub fn drain<T>(&mut self, write: impl FnOnce(&Bytes) -> T) -> T {
        let buffer = Bytes::from(std::mem::take(&mut self.buffer));
        let result = write(&buffer);
        *self = Self { buffer: buffer.into(), count: 0 };
        self.buffer.clear();
        result
    }

    fn record(&mut self, chunk: &mut Chunk, entry: PageEntry) {
        chunk.rows += u64::from(entry.rows);
        chunk.nulls += u64::from(entry.nulls);
        chunk.pages.push(entry);
        self.count += 1;
    }
}
