//! Encodes one leaf of integers or decimals.

use parquet::basic::{Encoding, Type as Physical};
use parquet::data_type::FixedLenByteArray;
use parquet::file::statistics::Statistics;

use super::container::Leaf;
use super::pack;
use super::page::{Chunk, Pages, Presence};
use super::words::{WordDictionary, packed_bits};

/// How a leaf's integers are stored. Each holds all the decimal digits that its bytes can.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Width {
    Int32,
    Int64,
    /// Holds every 64-bit integer, where a Parquet INT64 decimal stops at 18 digits.
    Bytes9,
    Bytes16,
}

impl Width {
    pub fn digits(self) -> u8 {
        match self {
            Self::Int32 => 9,
            Self::Int64 => 18,
            Self::Bytes9 => 21,
            Self::Bytes16 => 38,
        }
    }

    pub fn for_digits(digits: u8) -> Self {
        let widths = [Self::Int32, Self::Int64, Self::Bytes9];
        widths.into_iter().find(|width| width.digits() >= digits).unwrap_or(Self::Bytes16)
    }

    pub fn for_range(range: Range) -> Self {
        let magnitude = range.map_or(0, |(min, max)| min.unsigned_abs().max(max.unsigned_abs()));
        Self::for_digits(magnitude.checked_ilog10().map_or(0, |log| log as u8 + 1))
    }

    /// The physical type, and its length where that is not implied.
    pub fn physical(self) -> (Physical, Option<usize>) {
        match self {
            Self::Int32 => (Physical::INT32, None),
            Self::Int64 => (Physical::INT64, None),
            Self::Bytes9 => (Physical::FIXED_LEN_BYTE_ARRAY, Some(9)),
            Self::Bytes16 => (Physical::FIXED_LEN_BYTE_ARRAY, Some(16)),
        }
    }
}

/// The least and greatest of some values, if there are any.
pub(super) type Range = Option<(i128, i128)>;

pub(super) fn range_of<T: Copy + Into<i64>>(values: &[T]) -> Range {
    let (min, max) = pack::min_max(values, Into::into);
    (min <= max).then_some((min.into(), max.into()))
}

pub(super) fn wide_range_of(values: impl Iterator<Item = i128>) -> Range {
    values.fold(None, |range, value| union(range, Some((value, value))))
}

pub(super) fn union(left: Range, right: Range) -> Range {
    match (left, right) {
        (Some(left), Some(right)) => Some((left.0.min(right.0), left.1.max(right.1))),
        _ => left.or(right),
    }
}

#[derive(Default)]
pub(super) struct IntegerEncoder {
    pub chunk: Chunk,
    pub range: Range,
    pub dictionary: WordDictionary,
}

impl IntegerEncoder {
    /// Adds a page for [`Width::Int64`], or for [`Width::Int32`] if no value has over nine digits.
    pub fn write<T: Copy + Into<i64>>(&mut self, values: &[T], presence: Presence, pages: &mut Pages) {
        let range = range_of(values);
        self.range = union(self.range, range);
        match self.dictionary.encode(values, Into::into, || packed_bits(values), &mut pages.codes) {
            Some(entries) => pages.add_codes(&mut self.chunk, presence, entries),
            None => pages.add(&mut self.chunk, presence, Encoding::DELTA_BINARY_PACKED, |out| {
                pack::delta(values, out)
            }),
        }
        if let Some(page) = self.chunk.pages.last_mut() {
            page.bounds = range.map(|(min, max)| (min as i64, max as i64));
        }
    }

    /// Adds a page of big-endian values that are `LEN` bytes each.
    pub fn write_fixed<T: Copy + Into<i128>, const LEN: usize>(
        &mut self,
        values: &[T],
        presence: Presence,
        pages: &mut Pages,
    ) {
        self.range = union(self.range, wide_range_of(values.iter().map(|&value| value.into())));
        pages.add(&mut self.chunk, presence, Encoding::PLAIN, |out| {
            for &value in values {
                out.extend_from_slice(&value.into().to_be_bytes()[16 - LEN..]);
            }
        });
    }

    pub fn finish(self, width: Width) -> Leaf {
        let (min, max) = self.range.unzip();
        let nulls = Some(self.chunk.nulls);
        let statistics = match width.physical() {
            (_, Some(len)) => {
                let fixed = |value: i128| FixedLenByteArray::from(value.to_be_bytes()[16 - len..].to_vec());
                Statistics::fixed_len_byte_array(min.map(fixed), max.map(fixed), None, nulls, false)
            }
            (Physical::INT32, _) => {
                Statistics::int32(min.map(|min| min as i32), max.map(|max| max as i32), None, nulls, false)
            }
            _ => Statistics::int64(min.map(|min| min as i64), max.map(|max| max as i64), None, nulls, false),
        };
        let dictionary = self.dictionary.into_page(if width == Width::Int32 { 4 } else { 8 });
        Leaf { chunk: self.chunk, dictionary, statistics }
    }
}
