//! Turns a page into values from which rows can be picked.
//!
//! A leaf's arrays are of its physical type: `Boolean`, `Int32`, `Int64`, `Float64`, `Decimal128` for a fixed
//! length, and `BinaryView`.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BinaryViewArray, BooleanArray, PrimitiveArray, UInt32Array, new_null_array,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Float64Type, Int32Type, Int64Type, UInt32Type,
};
use bytes::{Buf, Bytes};
use moulin_types::{Error, Result, view_of};
use parquet::basic::{Encoding, Type as Physical};
use parquet::column::page::Page;
use parquet::schema::types::ColumnDescriptor;

use super::picks::Picks;
use super::unpack::{delta, hybrid};
use super::views::INLINE_BYTES_MAX;

/// Each kind has a slot for every row.
pub(super) enum Decoded {
    Nulls(DataType),
    Values(ArrayRef),
    Codes(UInt32Array),
    /// Row `n` is the bytes between `ends[n]` and `ends[n + 1]`. Only the rows that are picked get a view.
    Strings {
        ends: Vec<u32>,
        bytes: Buffer,
        nulls: Option<NullBuffer>,
    },
}

impl Decoded {
    pub fn new(page: &Page, leaf: &ColumnDescriptor) -> Result<Self> {
        let rows = page.num_values() as usize;
        let (levels, values) = match page {
            Page::DictionaryPage { buf, .. } => {
                return plain(buf.clone(), rows, None, leaf).map(Self::Values);
            }
            Page::DataPageV2 { buf, def_levels_byte_len, num_nulls, .. } => {
                if *num_nulls as usize == rows {
                    return Ok(Self::Nulls(arrow_type(leaf)));
                }
                let end = *def_levels_byte_len as usize;
                ((*num_nulls > 0).then(|| &buf[..end]), buf.slice(end..))
            }
            Page::DataPage { buf, .. } => {
                let end = 4 + (&buf[..]).get_u32_le() as usize;
                (Some(&buf[4..end]), buf.slice(end..))
            }
        };
        let present = leaf.max_def_level() as u32;
        let levels = levels.map(|levels| hybrid(levels, present.ilog2() as usize + 1, rows));
        let nulls = levels.map(|levels| BooleanBuffer::collect_bool(rows, |row| levels[row] == present));
        let nulls = nulls.map(NullBuffer::new).filter(|nulls| nulls.null_count() > 0);
        let count = rows - nulls.as_ref().map_or(0, NullBuffer::null_count);
        let mut rest = &values[..];
        Ok(match (page.encoding(), leaf.physical_type()) {
            _ if count == 0 => Self::Nulls(arrow_type(leaf)),
            (Encoding::PLAIN, _) => Self::Values(plain(values, count, nulls, leaf)?),
            (Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY, _) => {
                Self::Codes(array::<UInt32Type>(hybrid(&values[1..], values[0].into(), count), nulls))
            }
            (Encoding::DELTA_BINARY_PACKED, Physical::INT32) => {
                Self::Values(Arc::new(array::<Int32Type>(delta(&mut rest, rows, low_half), nulls)))
            }
            (Encoding::DELTA_BINARY_PACKED, Physical::INT64) => {
                Self::Values(Arc::new(array::<Int64Type>(delta(&mut rest, rows, |value| value), nulls)))
            }
            (Encoding::DELTA_LENGTH_BYTE_ARRAY, _) => {
                let lengths = spread(delta(&mut rest, rows, low_half), nulls.as_ref());
                let mut end = 0;
                let ends = std::iter::once(0).chain(lengths.iter().map(|length| {
                    end += length.cast_unsigned();
                    end
                }));
                Self::Strings { ends: ends.collect(), bytes: values.slice_ref(rest).into(), nulls }
            }
            (other, _) => return Err(Error::internal(format_args!("a partition has a page in {other}"))),
        })
    }

    /// Of a page of codes, the codes.
    pub fn pick(&self, picks: &Picks) -> Result<ArrayRef> {
        match self {
            Self::Nulls(data_type) => Ok(new_null_array(data_type, picks.len())),
            Self::Values(values) => picks.of(values),
            Self::Codes(codes) => picks.of(codes),
            Self::Strings { ends, bytes, nulls } => {
                let (ends, all) = (&ends[..], bytes.as_slice());
                let views = picks.map(|row| view(all, ends[row as usize], ends[row as usize + 1]));
                let valid = nulls.as_ref().map(|nulls| picks.of(&BooleanArray::from(nulls.inner().clone())));
                let nulls = valid.transpose()?.map(|valid| valid.as_boolean().values().clone().into());
                Ok(strings(views, bytes.clone(), nulls))
            }
        }
    }
}

pub(super) fn arrow_type(leaf: &ColumnDescriptor) -> DataType {
    match leaf.physical_type() {
        Physical::BOOLEAN => DataType::Boolean,
        Physical::INT32 => DataType::Int32,
        Physical::INT64 => DataType::Int64,
        Physical::DOUBLE => DataType::Float64,
        Physical::FIXED_LEN_BYTE_ARRAY => Decimal128Type::DATA_TYPE,
        _ => DataType::BinaryView,
    }
}

fn low_half(value: i64) -> i32 {
    value as i32
}

fn plain(bytes: Bytes, count: usize, nulls: Option<NullBuffer>, leaf: &ColumnDescriptor) -> Result<ArrayRef> {
    fn numbers<T, const N: usize>(bytes: &[u8], count: usize, read: impl Fn([u8; N]) -> T) -> Vec<T> {
        bytes.as_chunks().0[..count].iter().map(|&number| read(number)).collect()
    }
    Ok(match leaf.physical_type() {
        Physical::BOOLEAN => {
            let bits = BooleanBuffer::new(bytes.into(), 0, count);
            let bits = match &nulls {
                Some(nulls) => spread(bits.iter().collect(), Some(nulls)).into(),
                None => bits,
            };
            Arc::new(BooleanArray::new(bits, nulls))
        }
        Physical::INT32 => Arc::new(array::<Int32Type>(numbers(&bytes, count, i32::from_le_bytes), nulls)),
        Physical::INT64 => Arc::new(array::<Int64Type>(numbers(&bytes, count, i64::from_le_bytes), nulls)),
        Physical::DOUBLE => Arc::new(array::<Float64Type>(numbers(&bytes, count, f64::from_le_bytes), nulls)),
        Physical::FIXED_LEN_BYTE_ARRAY => {
            let big_endian = |number: &[u8]| {
                number[1..]
                    .iter()
                    .fold(number[0].cast_signed().into(), |high: i128, &low| high << 8 | i128::from(low))
            };
            let values = match leaf.type_length() {
                9 => numbers::<_, 9>(&bytes, count, |number| big_endian(&number)),
                16 => numbers(&bytes, count, i128::from_be_bytes),
                length => bytes.chunks(length as usize).take(count).map(big_endian).collect(),
            };
            Arc::new(array::<Decimal128Type>(values, nulls))
        }
        Physical::BYTE_ARRAY => {
            let mut end = 0;
            let views = (0..count).map(|_| {
                let start = end + 4;
                end = start + (&bytes[end as usize..]).get_u32_le();
                view(&bytes, start, end)
            });
            strings(spread(views.collect(), nulls.as_ref()), bytes.into(), nulls)
        }
        other => return Err(Error::internal(format_args!("a partition has a field of {other}"))),
    })
}

#[inline(always)]
fn view(bytes: &[u8], start: u32, end: u32) -> u128 {
    view_of(&bytes[start as usize..], (end - start) as usize, 0, start)
}

/// `views` are from [`view`] on `bytes`.
fn strings(views: Vec<u128>, bytes: Buffer, nulls: Option<NullBuffer>) -> ArrayRef {
    // Operators compare and hash faster when an array has no buffer.
    let buffers = Vec::from_iter(views.iter().any(|&view| view as u32 > INLINE_BYTES_MAX).then_some(bytes));
    // SAFETY: `view_of` has checked that each view lies in `bytes`, and both have a slot for every row.
    Arc::new(unsafe { BinaryViewArray::new_unchecked(views.into(), buffers, nulls) })
}

fn array<T: ArrowPrimitiveType>(values: Vec<T::Native>, nulls: Option<NullBuffer>) -> PrimitiveArray<T> {
    PrimitiveArray::new(spread(values, nulls.as_ref()).into(), nulls)
}

/// Gives the rows that are NULL a slot, which holds zero.
fn spread<T: Copy + Default>(values: Vec<T>, nulls: Option<&NullBuffer>) -> Vec<T> {
    let Some(nulls) = nulls else { return values };
    let mut slots = vec![T::default(); nulls.len()];
    nulls.valid_indices().zip(values).for_each(|(row, value)| slots[row] = value);
    slots
}
