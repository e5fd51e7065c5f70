//! Strings as Arrow views into the pages and blocks that hold them.

use arrow::array::BinaryViewArray;
use arrow::buffer::{Buffer, NullBuffer};

use super::values::spread;
use super::wire::{self, Damage, Parsed};

pub(super) const INLINE_BYTES_MAX: usize = 12;

#[derive(Debug, Default)]
pub(super) struct Views {
    views: Vec<u128>,
    buffers: Vec<Buffer>,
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
        Self { views: Vec::with_capacity(capacity), buffers: dictionary.buffers.clone() }
    }

    /// Consecutive strings from `start` on. Also gives where they end.
    pub fn extend_consecutive(&mut self, buffer: &Buffer, start: usize, lengths: &[i64]) -> Parsed<usize> {
        let mut viewer = self.of(buffer)?;
        lengths.iter().try_fold(start, |at, length| viewer.push(at, wire::size(*length)?))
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

    pub fn gather<I: Copy + Ord + TryInto<usize>>(&mut self, dictionary: &Self, indices: &[I]) -> Parsed<()> {
        let mut pairs = dictionary.buffers.iter().zip(&self.buffers);
        assert!(
            dictionary.buffers.len() <= self.buffers.len() && pairs.all(|(theirs, ours)| theirs.ptr_eq(ours))
        );
        gather(&mut self.views, &dictionary.views, indices)
    }

    /// The strings' lengths together.
    pub fn total_bytes(&self) -> usize {
        self.views.iter().map(|view| *view as u32 as usize).sum()
    }

    /// There is a view for each valid row of `nulls`.
    pub fn finish(self, nulls: Option<&NullBuffer>) -> BinaryViewArray {
        // SAFETY: a view is zero, or was checked against its buffer by `Viewer::push`; `gather` copies views
        // only between columns whose buffers have the same numbers.
        unsafe { BinaryViewArray::new_unchecked(spread(self.views, nulls).into(), self.buffers, None) }
    }
}

impl Viewer<'_> {
    /// Gives where the string ends.
    #[inline(always)]
    pub fn push(&mut self, start: usize, length: usize) -> Parsed<usize> {
        let end = start.checked_add(length).filter(|end| *end <= self.bytes.len()).ok_or(Damage::Short)?;
        let head = u128::from_le_bytes(wire::padded(self.bytes, start));
        let body = if length <= INLINE_BYTES_MAX {
            head & ((1 << (8 * length)) - 1)
        } else {
            (start as u128) << 64 | u128::from(self.index) << 32 | u128::from(head as u32)
        };
        self.views.push(body << 32 | length as u128);
        Ok(end)
    }
}

/// Appends the dictionary's entry for each index.
#[inline]
pub(super) fn gather<T: Copy, I: Copy + Ord + TryInto<usize>>(
    out: &mut Vec<T>,
    dictionary: &[T],
    indices: &[I],
) -> Parsed<()> {
    let place = |index: &I| (*index).try_into().unwrap_or(usize::MAX);
    let Some(first) = indices.first() else { return Ok(()) };
    let (low, high) = indices.iter().fold((*first, *first), |(low, high), at| (low.min(*at), high.max(*at)));
    if place(&low).max(place(&high)) >= dictionary.len() {
        return Err(Damage::Bad("a value is not in its dictionary"));
    }
    // The clamp changes nothing, and spares a branch for each value.
    out.extend(indices.iter().map(|index| dictionary[place(index).min(dictionary.len() - 1)]));
    Ok(())
}
