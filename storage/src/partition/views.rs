//! The values behind Arrow's text and binary views, reached without branching on their length.

use arrow::buffer::Buffer;
use arrow::datatypes::ToByteSlice;

/// Values up to this long are held inside their view.
pub(super) const INLINE_BYTES_MAX: u32 = 12;

pub(super) struct Views<'a> {
    views: &'a [u128],
    /// The views' own bytes, then the data buffers.
    sources: Vec<&'a [u8]>,
}

impl<'a> Views<'a> {
    pub fn new(views: &'a [u128], buffers: &'a [Buffer]) -> Self {
        let sources = std::iter::once(views.to_byte_slice()).chain(buffers.iter().map(Buffer::as_slice));
        Self { views, sources: sources.collect() }
    }

    pub fn len(&self) -> usize {
        self.views.len()
    }

    pub fn raw(&self) -> &'a [u128] {
        self.views
    }

    pub fn all_inline(&self) -> bool {
        self.sources.len() == 1 || self.views.iter().all(|&view| view as u32 <= INLINE_BYTES_MAX)
    }

    #[inline(always)]
    pub fn value(&self, row: usize) -> &'a [u8] {
        &self.from(row)[..self.views[row] as u32 as usize]
    }

    /// A value and whatever follows it in memory, so that callers can move a fixed number of bytes.
    #[inline(always)]
    pub fn from(&self, row: usize) -> &'a [u8] {
        let view = self.views[row];
        let (source, offset) = std::hint::select_unpredictable(
            view as u32 <= INLINE_BYTES_MAX,
            (0, row * 16 + 4),
            ((view >> 64) as u32 as usize + 1, (view >> 96) as usize),
        );
        &self.sources[source][offset..]
    }
}
