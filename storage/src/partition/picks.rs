//! Which rows of a partition to read.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;
use moulin_types::Result;

/// Some rows, in order.
#[derive(Clone, Debug)]
pub struct Picks {
    /// Positions that they all lie in.
    span: Range<u32>,
    /// From the start of `span`. `None` stands for all of it.
    offsets: Option<UInt32Array>,
}

impl Picks {
    pub fn all(span: Range<u32>) -> Self {
        Self { span, offsets: None }
    }

    /// `positions` ascend.
    pub fn at(mut positions: Vec<u32>) -> Self {
        let (Some(&first), Some(&last)) = (positions.first(), positions.last()) else {
            return Self::all(0..0);
        };
        positions.iter_mut().for_each(|position| *position -= first);
        let span = first..last + 1;
        Self { offsets: (positions.len() < span.len()).then(|| positions.into()), span }
    }

    pub fn len(&self) -> usize {
        self.offsets.as_ref().map_or(self.span.len(), Array::len)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// `keep` has a bit for each of these rows.
    #[must_use]
    pub fn filter(&self, keep: &BooleanBuffer) -> Self {
        let mut kept = Vec::with_capacity(keep.count_set_bits());
        for (word, mut bits) in keep.bit_chunks().iter_padded().enumerate() {
            kept.extend((0..bits.count_ones()).map(|_| {
                let row = word as u32 * 64 + bits.trailing_zeros();
                bits &= bits - 1;
                row
            }));
        }
        if let Some(offsets) = &self.offsets {
            let offsets = &offsets.values()[..];
            kept.iter_mut().for_each(|row| *row = offsets[*row as usize]);
        }
        Self { span: self.span.clone(), offsets: Some(kept.into()) }
    }

    /// What `value` makes of each row's position.
    pub fn map<T>(&self, mut value: impl FnMut(u32) -> T) -> Vec<T> {
        match &self.offsets {
            Some(offsets) => offsets.values().iter().map(|offset| value(self.span.start + offset)).collect(),
            None => self.span.clone().map(value).collect(),
        }
    }

    /// The position of one of them.
    pub(super) fn position(&self, index: usize) -> u32 {
        self.span.start + self.offsets.as_ref().map_or(index as u32, |offsets| offsets.value(index))
    }

    /// Those from the one at `index`, which is in `page`, to the page's end, with positions from its start.
    pub(super) fn in_page(&self, index: usize, page: &Range<u32>) -> Self {
        let Some(offsets) = &self.offsets else {
            return Self::all(self.position(index) - page.start..self.span.end.min(page.end) - page.start);
        };
        let count = offsets.values()[index..].partition_point(|offset| self.span.start + offset < page.end);
        let offsets = offsets.slice(index, count);
        let offsets = match self.span.start == page.start {
            true => offsets,
            false => offsets.unary(|offset| self.span.start + offset - page.start),
        };
        Self { span: 0..page.end - page.start, offsets: Some(offsets) }
    }

    pub(super) fn of(&self, array: &dyn Array) -> Result<ArrayRef> {
        let span = array.slice(self.span.start as usize, self.span.len());
        Ok(match &self.offsets {
            Some(offsets) => take(&span, offsets, None)?,
            None => span,
        })
    }
}
