//! The encoded pages of the partition being written.
//!
//! All columns' pages share one buffer, in the order they were encoded, so a writer's memory does not depend
//! on how its bytes are spread over columns, and the same memory serves one partition after another.

use std::ops::Range;

use arrow::buffer::{BooleanBuffer, NullBuffer};
use bytes::Bytes;
use moulin_types::StoredPage;
use parquet::basic::Encoding;
use parquet::column::page::{CompressedPage, Page};

use super::compress::Codec;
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

    /// The rows, and those of them that are NULL.
    fn counts(self) -> (u32, u32) {
        (self.rows as u32, self.nulls.map_or(0, NullBuffer::null_count) as u32)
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
    /// That of every compressed page, once there is one.
    pub codec: Option<Codec>,
}

pub(super) struct PageEntry {
    bytes: Range<usize>,
    /// `None` in a version 1 page, which compresses its levels with its values.
    level_bytes: Option<usize>,
    /// The size of the values before compression, if they are compressed.
    pub raw_bytes: Option<usize>,
    pub rows: u32,
    pub nulls: u32,
    pub encoding: Encoding,
    pub bounds: Option<(i64, i64)>,
}

impl PageEntry {
    pub fn page(&self, buffer: &Bytes) -> CompressedPage {
        let buf = buffer.slice(self.bytes.clone());
        let plain_bytes = self.raw_bytes.map_or(buf.len(), |raw| self.level_bytes.unwrap_or(0) + raw);
        let Some(level_bytes) = self.level_bytes else {
            let page = Page::DataPage {
                buf,
                num_values: self.rows,
                encoding: self.encoding,
                def_level_encoding: Encoding::RLE,
                rep_level_encoding: Encoding::RLE,
                statistics: None,
            };
            return CompressedPage::new(page, plain_bytes);
        };
        let page = Page::DataPageV2 {
            buf,
            num_values: self.rows,
            encoding: self.encoding,
            num_nulls: self.nulls,
            num_rows: self.rows,
            def_levels_byte_len: level_bytes as u32,
            rep_levels_byte_len: 0,
            is_compressed: self.raw_bytes.is_some(),
            statistics: None,
        };
        CompressedPage::new(page, plain_bytes)
    }
}

#[derive(Default)]
pub(super) struct Pages {
    pub buffer: Vec<u8>,
    /// Working memory, for [`Self::add_codes`].
    pub codes: Vec<u32>,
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

    /// Adds a page of [`Self::codes`], which index a dictionary of `entries` values.
    pub fn add_codes(&mut self, chunk: &mut Chunk, presence: Presence, entries: usize) {
        let mut codes = std::mem::take(&mut self.codes);
        self.add(chunk, presence, Encoding::RLE_DICTIONARY, |out| {
            pack::dictionary_codes(&mut codes, entries, out)
        });
        self.codes = codes;
    }

    /// Adds a page as another file stored it.
    pub fn adopt(&mut self, chunk: &mut Chunk, presence: Presence, page: &StoredPage) {
        chunk.codec = Some(Codec::Snappy);
        let copy = |out: &mut Vec<u8>| out.extend_from_slice(&page.bytes);
        if !page.has_levels {
            return self.add_compressed(chunk, presence, Encoding::PLAIN, |out| {
                copy(out);
                Some(page.plain_bytes)
            });
        }
        let start = self.buffer.len();
        copy(&mut self.buffer);
        let (bytes, raw_bytes, encoding) =
            (start..self.buffer.len(), Some(page.plain_bytes), Encoding::PLAIN);
        let (rows, nulls) = presence.counts();
        self.record(
            chunk,
            PageEntry { bytes, level_bytes: None, raw_bytes, rows, nulls, encoding, bounds: None },
        );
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
        let level_bytes = Some(self.buffer.len() - start);
        let raw_bytes = encode(&mut self.buffer);
        let (rows, nulls) = presence.counts();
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
            let (level_bytes, encoding) = (Some(bytes.len()), Encoding::PLAIN);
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
        (self.buffer, self.count) = (buffer.into(), 0);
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
