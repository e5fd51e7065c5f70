//! Builds Arrow view columns that point into the input where they can, and can drop their last rows.

use arrow::array::make_view;
use arrow::buffer::{Buffer, ScalarBuffer};

/// A view holds this many bytes itself.
pub(crate) const INLINE_BYTES_MAX: usize = 12;

/// Views address a buffer with 32 bits, so a buffer of copies is closed well before that.
const BUFFER_BYTES_MAX: usize = 1 << 30;
const EXPECTED_BYTES_MAX: usize = 2 << 20;

#[derive(Debug, Default)]
pub(crate) struct Views {
    views: Vec<u128>,
    /// The first is the source, if there is one.
    closed: Vec<Buffer>,
    copies: Vec<u8>,
    source_addresses: std::ops::Range<usize>,
    /// What the previous column copied, so that this one seldom has to move its copies as they grow.
    expected_bytes: usize,
}

impl Views {
    pub fn len(&self) -> usize {
        self.views.len()
    }

    pub fn reserve(&mut self, rows: usize) {
        self.views.reserve(rows);
    }

    /// Values that lie within `source` will be referred to and not copied. Call it before the first value.
    pub fn borrow_from(&mut self, source: &Buffer) {
        assert!(self.views.is_empty() && source.len() <= i32::MAX as usize);
        self.source_addresses = source.as_ptr().addr()..source.as_ptr().addr() + source.len();
        self.closed = vec![source.clone()];
    }

    /// A view of `bytes` that may be pushed any number of times.
    #[inline]
    pub fn store(&mut self, bytes: &[u8]) -> u128 {
        let address = bytes.as_ptr().addr();
        if address >= self.source_addresses.start && address + bytes.len() < self.source_addresses.end {
            let offset = address - self.source_addresses.start;
            return view_of(&self.closed[0][offset..], bytes.len(), 0, offset as u32);
        }
        self.copy(bytes)
    }

    fn copy(&mut self, bytes: &[u8]) -> u128 {
        if bytes.len() <= INLINE_BYTES_MAX {
            return make_view(bytes, 0, 0);
        }
        if self.copies.len() > BUFFER_BYTES_MAX {
            self.closed.push(Buffer::from_vec(std::mem::take(&mut self.copies)));
        }
        if self.copies.capacity() == 0 {
            self.copies.reserve(self.expected_bytes / 8 * 9);
        }
        let view = make_view(bytes, self.closed.len() as u32, self.copies.len() as u32);
        self.copies.extend_from_slice(bytes);
        view
    }

    /// Adds a row: a view from [`Self::store`], or zero for an empty value.
    #[inline]
    pub fn push_view(&mut self, view: u128) {
        self.views.push(view);
    }

    #[inline]
    pub fn push(&mut self, bytes: &[u8]) {
        let view = self.store(bytes);
        self.views.push(view);
    }

    pub fn truncate(&mut self, len: usize) {
        self.views.truncate(len);
    }

    /// The views and the buffers that they point into.
    pub fn finish(&mut self) -> (ScalarBuffer<u128>, Vec<Buffer>) {
        let Self { views, mut closed, copies, .. } = std::mem::take(self);
        self.expected_bytes = copies.len().min(EXPECTED_BYTES_MAX);
        if !copies.is_empty() {
            closed.push(Buffer::from_vec(copies));
        }
        (views.into(), closed)
    }

    pub fn finish_binary(
        &mut self,
        nulls: Option<arrow::buffer::NullBuffer>,
    ) -> arrow::array::BinaryViewArray {
        let (views, buffers) = self.finish();
        assert!(nulls.as_ref().is_none_or(|nulls| nulls.len() == views.len()));
        // SAFETY: every view is zero or was made by `store` for these buffers, and the lengths agree.
        unsafe { arrow::array::BinaryViewArray::new_unchecked(views, buffers, nulls) }
    }
}

/// The view of the first `len` bytes of `from`, which start at `offset` in the array's buffer number `buffer`. It is
/// made without a branch on the length where `from` runs on past them. Panics if `from` is too short.
#[inline(always)]
pub fn view_of(from: &[u8], len: usize, buffer: u32, offset: u32) -> u128 {
    let value = &from[..len];
    let Some(head) = from.first_chunk() else { return make_view(value, buffer, offset) };
    let head = u128::from_le_bytes(*head) << 32;
    let inline = head & HEAD_MASKS[len.min(INLINE_BYTES_MAX)];
    let outside = u128::from(head as u64) | u128::from(buffer) << 64 | u128::from(offset) << 96;
    std::hint::select_unpredictable(len <= INLINE_BYTES_MAX, inline, outside) | len as u128
}

/// For each length, the bits of a view that an inline value takes, with its length.
const HEAD_MASKS: [u128; INLINE_BYTES_MAX + 1] = {
    let (mut masks, mut len) = ([0; _], 0);
    while len < masks.len() {
        masks[len] = u128::MAX >> (96 - 8 * len);
        len += 1;
    }
    masks
};

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn views_equal_arrows() {
        let bytes: Vec<u8> = (200..=255).collect();
        for (start, end) in (0..=56).flat_map(|start| (start..=56).map(move |end| (start, end))) {
            let expected = make_view(&bytes[start..end], 7, 9);
            assert_eq!(view_of(&bytes[start..], end - start, 7, 9), expected, "{start}..{end}");
        }
    }
}
