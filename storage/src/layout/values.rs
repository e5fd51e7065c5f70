//! A key's values, whatever their Arrow form, and the order that reclustering gives them.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Int64Type, Time64NanosecondType, TimestampMicrosecondType,
};
use moulin_types::{Error, Result};

/// Equal values of one expression are equal here, in the narrow form and in the wide one.
#[derive(Clone, Copy)]
pub(super) enum Plain<'a> {
    /// In the units of [`Bounds::Integer`](crate::partition::Bounds::Integer).
    Integer(i128),
    Bytes(&'a [u8]),
}

pub(super) fn for_each_value<'a>(array: &'a dyn Array, visit: impl FnMut(Option<Plain<'a>>)) -> Result<()> {
    fn integer<'a>(value: Option<impl Into<i128>>) -> Option<Plain<'a>> {
        value.map(|value| Plain::Integer(value.into()))
    }
    match array.data_type() {
        DataType::Boolean => array.as_boolean().iter().map(integer).for_each(visit),
        DataType::Int64 => array.as_primitive::<Int64Type>().iter().map(integer).for_each(visit),
        DataType::Decimal128(..) => {
            array.as_primitive::<Decimal128Type>().iter().map(integer).for_each(visit)
        }
        DataType::Date32 => array.as_primitive::<Date32Type>().iter().map(integer).for_each(visit),
        DataType::Time64(_) => {
            array.as_primitive::<Time64NanosecondType>().iter().map(integer).for_each(visit)
        }
        DataType::Timestamp(..) => {
            let micros = array.as_primitive::<TimestampMicrosecondType>().iter();
            micros.map(|micros| integer(micros.map(|micros| i128::from(micros) * 1000))).for_each(visit);
        }
        DataType::Utf8View => {
            array.as_string_view().iter().map(|text| Some(Plain::Bytes(text?.as_bytes()))).for_each(visit);
        }
        DataType::BinaryView => {
            array.as_binary_view().iter().map(|bytes| bytes.map(Plain::Bytes)).for_each(visit)
        }
        other => return Err(Error::internal(format_args!("a key cannot have values of type {other}"))),
    }
    Ok(())
}

/// Where a value stands among those of its expression. NULL is last. Text counts by its first 16 bytes, as it does
/// in a partition's bounds.
pub(super) fn rank(value: Option<Plain>) -> u128 {
    match value {
        None => u128::MAX,
        Some(Plain::Integer(integer)) => integer.cast_unsigned() ^ (1 << 127),
        Some(Plain::Bytes(bytes)) => {
            let (mut head, kept) = ([0; 16], bytes.len().min(16));
            head[..kept].copy_from_slice(&bytes[..kept]);
            u128::from_be_bytes(head)
        }
    }
}

/// For each row, the [`rank`] of each of a key's expressions.
#[derive(Default)]
pub(super) struct SortKeys {
    ranks: Vec<u128>,
    width: usize,
}

impl SortKeys {
    pub fn of(parts: &[ArrayRef]) -> Result<Self> {
        let width = parts.len();
        let mut ranks = vec![0; width * parts.first().map_or(0, |part| part.len())];
        for (mut place, part) in parts.iter().enumerate() {
            for_each_value(part, |value| {
                ranks[place] = rank(value);
                place += width;
            })?;
        }
        Ok(Self { ranks, width })
    }

    pub fn row(&self, row: usize) -> &[u128] {
        &self.ranks[row * self.width..][..self.width]
    }

    pub fn rows(&self) -> impl Iterator<Item = &[u128]> {
        self.ranks.chunks(self.width.max(1))
    }

    pub fn memory_bytes(&self) -> usize {
        size_of_val(&self.ranks[..])
    }
}
