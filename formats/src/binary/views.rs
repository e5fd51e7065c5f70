//! Strings as Arrow views into the pages and blocks that hold them.

use std::sync::Arc;

use arrow::array::BinaryViewArray;
use arrow::buffer::{Buffer, NullBuffer};
use moulin_types::StoredPage;

use super::values::spread;
use super::wire::{self, Damage, Parsed};

pub(super) const INLINE_BYTES_MAX: usize = 12;

/// By a string's length: which of its first bytes its view holds, and whether the view says where it is.
/// Lengths on both sides of the limit would make a branch unpredictable.
const MASKS: [(u128, u64); INLINE_BYTES_MAX + 2] = {
    let (mut masks, mut length) = ([(u32::MAX as u128, u64::MAX); INLINE_BYTES_MAX + 2], 0);
    while length <= INLINE_BYTES_MAX {
        masks[length] = ((1 << (8 * length)) - 1, 0);
        length += 1;
    }
    masks
};

#[derive(Debug, Default)]
pub(super) struct Views {
    views: Vec<u128>,
    buffers: Vec<Buffer>,
    /// How many of the first views are known to be ASCII.
    ascii_count: usize,
}

/// A finished column.
#[derive(Clone, Debug)]
pub(super) struct Strings {
    pub array: BinaryViewArray,
    /// If so, no value needs to be checked for UTF-8.
    pub is_ascii: bool,
    pub page: Option<Arc<StoredPage>>,
}

/// Adds views of one buffer.
pub(super) struct Viewer<'a> {
    views: &'a mut Vec<u128>,
    bytes: &'a [u8],
    index: u32,
}

impl Views {
    /// Views that can [take entries](Self::gather) from `dictionary`.
    pub fn sharing(dictionary: &Self, capacity: usize) -> Self {
        Self { views: Vec::with_capacity(capacity), buffers: dictionary.buffers.clone(), ascii_count: 0 }
    }

    /// Consecutive strings from `start` on. Also gives where they end.
    pub fn extend_consecutive(&mut self, buffer: &Buffer, start: usize, lengths: &[i64]) -> Parsed<usize> {
        self.extend_within(buffer, start, |viewer| {
            lengths.iter().try_fold(start, |at, length| viewer.push(at, wire::size(*length)?))
        })
    }

    /// Adds the strings that `push` finds from `start` on. It gives where they end, as this does.
    #[inline]
    pub fn extend_within(
        &mut self,
        buffer: &Buffer,
        start: usize,
        push: impl FnOnce(&mut Viewer) -> Parsed<usize>,
    ) -> Parsed<usize> {
        let was_ascii = self.is_ascii();
        let end = push(&mut self.of(buffer)?)?;
        // Looking at the whole stretch is far quicker than looking at each string.
        if was_ascii && buffer.get(start..end).is_some_and(<[u8]>::is_ascii) {
            self.ascii_count = self.views.len();
        }
        Ok(end)
    }

    fn is_ascii(&self) -> bool {
        self.ascii_count == self.views.len()
    }

    pub fn of<'a>(&'a mut self, buffer: &'a Buffer) -> Parsed<Viewer<'a>> {
        if buffer.len() > i32::MAX as usize {
            return Err(Damage::TooLarge);
        }
        if !self.buffers.last().is_some_and(|last| last.ptr_eq(buffer)) {
            self.buffers.push(buffer.clone());
        }
        Ok(Viewer { views: &mut self.views, bytes: buffer, index: self.buffers.len() as u32 - 1 })
    }

    pub fn gather<I: Copy + TryInto<usize>>(&mut self, dictionary: &Self, indices: &[I]) -> Parsed<()> {
        let mut pairs = dictionary.buffers.iter().zip(&self.buffers);
        assert!(
            dictionary.buffers.len() <= self.buffers.len() && pairs.all(|(theirs, ours)| theirs.ptr_eq(ours))
        );
        self.ascii_count += if self.is_ascii() && dictionary.is_ascii() { indices.len() } else { 0 };
        gather(&mut self.views, &dictionary.views, indices)
    }

    /// The strings' lengths together.
    pub fn total_bytes(&self) -> usize {
        self.views.iter().map(|view| *view as u32 as usize).sum()
    }

    /// There is a view for each valid row of `nulls`.
    pub fn finish(self, nulls: Option<&NullBuffer>) -> Strings {
        let is_ascii = self.is_ascii();
        // SAFETY: a view is zero, or was checked against its buffer by `Viewer::push`; `gather` copies views
        // only between columns whose buffers have the same numbers.
        let array =
            unsafe { BinaryViewArray::new_unchecked(spread(self.views, nulls).into(), self.buffers, None) };
        Strings { array, is_ascii, page: None }
    }
}

impl std::ops::Deref for Strings {
    type Target = BinaryViewArray;

    fn deref(&self) -> &BinaryViewArray {
        &self.array
    }
}

impl Viewer<'_> {
    /// Gives where the string ends.
    #[inline(always)]
    pub fn push(&mut self, start: usize, length: usize) -> Parsed<usize> {
        let end = start.checked_add(length).filter(|end| *end <= self.bytes.len()).ok_or(Damage::Short)?;
        let head = u128::from_le_bytes(wire::padded(self.bytes, start));
        let (kept, located) = MASKS[length.min(INLINE_BYTES_MAX + 1)];
        let place = ((start as u64) << 32 | u64::from(self.index)) & located;
        self.views.push(u128::from(place) << 64 | (head & kept) << 32 | length as u128);
        Ok(end)
    }
}

/// Appends the dictionary's entry for each index.
#[inline(never)]
pub(super) fn gather<T: Copy + Default, I: Copy + TryInto<usize>>(
    out: &mut Vec<T>,
    dictionary: &[T],
    indices: &[I],
) -> Parsed<()> {
    let mut outcome = Ok(());
    out.extend(indices.iter().map(|index| {
        dictionary.get((*index).try_into().unwrap_or(usize::MAX)).copied().unwrap_or_else(|| {
            std::hint::cold_path();
            outcome = Err(Damage::Bad("a value is not in its dictionary"));
            T::default()
        })
    }));
    outcome
}
