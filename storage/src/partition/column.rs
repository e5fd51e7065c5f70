//! Turns one table column's arrays into pages, and at the end into fields, leaves and statistics.

use std::collections::HashSet;

use arrow::array::{Array, AsArray, GenericByteViewArray};
use arrow::datatypes::{
    ByteViewType, Date32Type, Decimal128Type, Float64Type, Int64Type, Time64NanosecondType,
    TimestampMicrosecondType, ToByteSlice,
};
use moulin_types::form::unpack_tz;
use moulin_types::{Error, Form, Result, SqlType, StoredPage, Timestamp, TimestampKind};
use parquet::basic::Encoding;
use parquet::file::statistics::Statistics;

use super::container::{Contents, Leaf};
use super::layout::{self, Companion};
use super::numbers::{IntegerEncoder, Range, Width, range_of, union, wide_range_of};
use super::pack;
use super::page::{Chunk, Pages, Presence};
use super::shredded::VariantEncoder;
use super::stats::{Bounds, ColumnStats};
use super::strings::{StringEncoder, StringScratch};
use super::views::Views;
use super::words::WordDictionary;
use crate::Column;

/// Working memory that all of a writer's columns share.
#[derive(Default)]
pub(super) struct Scratch {
    days: Vec<i32>,
    narrow: Vec<i64>,
    wide: Vec<i128>,
    floats: Vec<f64>,
    views: Vec<u128>,
    nanos: Vec<i16>,
    offsets: Vec<i16>,
    strings: StringScratch,
}

pub(super) enum ColumnEncoder {
    Boolean {
        chunk: Chunk,
        range: Range,
    },
    /// `width` is the widest that the pages' encoding allows; the partition may end up narrower.
    Number {
        values: IntegerEncoder,
        width: Width,
    },
    /// `range` is of [`float_key`]s.
    Float {
        chunk: Chunk,
        range: Range,
        dictionary: WordDictionary,
    },
    Date(IntegerEncoder),
    Time(IntegerEncoder),
    Timestamp(Box<TimestampEncoder>),
    Text(Box<StringEncoder>),
    Binary(Box<StringEncoder>),
    Variant(Box<VariantEncoder>),
}

impl ColumnEncoder {
    pub fn new(sql_type: SqlType) -> Self {
        match sql_type {
            SqlType::Boolean | SqlType::Null => Self::Boolean { chunk: Chunk::default(), range: None },
            SqlType::Number { scale, .. } => Self::Number {
                values: IntegerEncoder::default(),
                width: Width::for_digits(scale).max(Width::Int64),
            },
            SqlType::Float => {
                Self::Float { chunk: Chunk::default(), range: None, dictionary: WordDictionary::default() }
            }
            SqlType::Date => Self::Date(IntegerEncoder::default()),
            SqlType::Time { .. } => Self::Time(IntegerEncoder::default()),
            SqlType::Timestamp { kind, .. } => Self::Timestamp(Box::new(TimestampEncoder {
                zoned: kind == TimestampKind::Tz,
                ..Default::default()
            })),
            SqlType::Varchar { .. } => Self::Text(Box::new(StringEncoder::with_bounds())),
            SqlType::Binary { .. } => Self::Binary(Box::new(StringEncoder::with_bounds())),
            SqlType::Variant | SqlType::Object | SqlType::Array => Self::Variant(Box::default()),
        }
    }

    /// The width that a NUMBER column must have before it can take `array`, or `None` for other types.
    pub fn width_for(&self, array: &dyn Array, scratch: &mut Scratch) -> Option<Width> {
        let Self::Number { width, .. } = self else { return None };
        let presence = Presence::new(array.len(), array.nulls());
        let range = match array.as_primitive_opt::<Int64Type>() {
            Some(narrow) => range_of(presence.values(narrow.values(), &mut scratch.narrow)),
            None => wide_range_of(array.as_primitive::<Decimal128Type>().iter().flatten()),
        };
        Some(Width::for_range(range).max(*width))
    }

    pub fn width(&self) -> Option<Width> {
        match self {
            Self::Number { width, .. } => Some(*width),
            _ => None,
        }
    }

    /// Only for an encoder that has no pages yet.
    pub fn set_width(&mut self, new_width: Option<Width>) {
        if let (Self::Number { width, .. }, Some(new_width)) = (self, new_width) {
            *width = new_width;
        }
    }

    /// Memory held outside the pages.
    pub fn memory_bytes(&self) -> usize {
        match self {
            Self::Text(encoder) | Self::Binary(encoder) => encoder.memory_bytes(),
            Self::Variant(encoder) => encoder.memory_bytes(),
            Self::Number { values, .. } | Self::Date(values) | Self::Time(values) => {
                values.dictionary.memory_bytes()
            }
            Self::Float { dictionary, .. } => dictionary.memory_bytes(),
            Self::Timestamp(encoder) => encoder.micros.dictionary.memory_bytes(),
            Self::Boolean { .. } => 0,
        }
    }

    /// Adds the rows of `page`, which [holds](StoredPage::holds) the next values of this column.
    pub fn adopt(&mut self, page: &StoredPage, pages: &mut Pages, scratch: &mut Scratch) -> Result<()> {
        let (Self::Text(encoder) | Self::Binary(encoder)) = self else {
            return Err(Error::internal("only text and bytes have stored pages"));
        };
        let presence = Presence::new(page.values.len(), page.values.nulls());
        let views = presence.values(page.values.views(), &mut scratch.views);
        encoder.adopt(
            &Views::new(views, page.values.data_buffers()),
            presence,
            page,
            pages,
            &mut scratch.strings,
        );
        Ok(())
    }

    /// Adds a page to each leaf. The array is of the column's type and within its width.
    pub fn write(&mut self, array: &dyn Array, pages: &mut Pages, scratch: &mut Scratch) -> Result<()> {
        if array.logical_null_count() == array.len() {
            self.chunks().into_iter().for_each(|chunk| pages.pad(chunk, chunk.rows + array.len() as u64));
            return Ok(());
        }
        let presence = Presence::new(array.len(), array.nulls());
        match self {
            Self::Boolean { chunk, range } => {
                let bits = presence.bits(array.as_boolean().values());
                let set = bits.count_set_bits();
                *range = union(*range, Some(((set == bits.len()).into(), (set > 0).into())));
                pages.add(chunk, presence, Encoding::PLAIN, |out| pack::bitmap(&bits, out));
            }
            Self::Number { values, width } => write_numbers(values, *width, array, presence, pages, scratch),
            Self::Float { chunk, range, dictionary } => {
                let values =
                    presence.values(array.as_primitive::<Float64Type>().values(), &mut scratch.floats);
                let (min, max) = pack::min_max(values, |value| float_key(value.to_bits() as i64));
                *range = union(*range, Some((min.into(), max.into())));
                match dictionary.encode(values, |value| value.to_bits() as i64, || 64, &mut pages.codes) {
                    Some(entries) => pages.add_codes(chunk, presence, entries),
                    None => pages.add(chunk, presence, Encoding::PLAIN, |out| {
                        out.extend_from_slice(values.to_byte_slice())
                    }),
                }
            }
            Self::Date(days) => {
                let values = presence.values(array.as_primitive::<Date32Type>().values(), &mut scratch.days);
                days.write(values, presence, pages);
                if Width::for_range(days.range) != Width::Int32 {
                    return Err(Error::internal("a date is too far from the present to store"));
                }
            }
            Self::Time(nanos) => {
                let slots = array.as_primitive::<Time64NanosecondType>().values();
                nanos.write(presence.values(slots, &mut scratch.narrow), presence, pages);
            }
            Self::Timestamp(encoder) => encoder.write(array, presence, pages, scratch)?,
            Self::Text(encoder) => write_views(encoder, array.as_string_view(), presence, pages, scratch),
            Self::Binary(encoder) => write_views(encoder, array.as_binary_view(), presence, pages, scratch),
            Self::Variant(encoder) => encoder.write(array, pages, scratch),
        }
        Ok(())
    }

    /// Adds the column to `contents`. `names` are those of all the table's columns.
    pub fn finish(
        mut self,
        column: &Column,
        names: &HashSet<String>,
        pages: &mut Pages,
        contents: &mut Contents,
    ) -> parquet::errors::Result<ColumnStats> {
        let nulls = self.chunks()[0].nulls;
        let width = match (&self, column.sql_type) {
            (Self::Number { values, width: Width::Int64 }, SqlType::Number { scale, .. }) => {
                Width::for_range(values.range).max(Width::for_digits(scale))
            }
            (Self::Number { width, .. }, _) => *width,
            (Self::Date(_), _) => Width::Int32,
            _ => Width::Int64,
        };
        contents.fields.push(match &self {
            Self::Variant(encoder) => layout::variant_group(column, encoder.fields()?)?,
            _ => layout::field(column, width)?,
        });

        let mut stats = ColumnStats {
            field_id: column.field_id,
            nulls,
            scale: column.scale(),
            wide: false,
            bounds: None,
        };
        let integer_bounds = |range: Range| range.map(|(min, max)| Bounds::Integer(min, max));
        match self {
            Self::Boolean { chunk, range } => {
                stats.bounds = integer_bounds(range);
                let (min, max) = range.map(|(min, max)| (min == 1, max == 1)).unzip();
                let statistics = Statistics::boolean(min, max, None, Some(nulls), false);
                contents.leaves.push(Leaf { chunk, dictionary: None, statistics });
            }
            Self::Number { values, .. } | Self::Date(values) | Self::Time(values) => {
                stats.bounds = integer_bounds(values.range);
                stats.wide =
                    values.range.is_some_and(|(min, max)| min < i64::MIN.into() || max > i64::MAX.into());
                contents.leaves.push(values.finish(width));
            }
            Self::Float { chunk, range, dictionary } => {
                let range = float_range(range);
                stats.bounds = range.map(|(min, max)| Bounds::Float(min.to_bits(), max.to_bits()));
                let (min, max) = range.unzip();
                let statistics = Statistics::double(min, max, None, Some(nulls), false);
                contents.leaves.push(Leaf { chunk, dictionary: dictionary.into_page(8), statistics });
            }
            Self::Timestamp(encoder) => {
                let TimestampEncoder { zoned, micros, nanos, offsets, range } = *encoder;
                stats.bounds = integer_bounds(range);
                stats.wide = zoned || nanos.chunk.rows > 0;
                let rows = micros.chunk.rows;
                contents.leaves.push(micros.finish(width));
                for (companion, mut values) in [(Companion::Nanos, nanos), (Companion::Offset, offsets)] {
                    if values.chunk.rows > 0 {
                        pages.pad(&mut values.chunk, rows);
                        contents.fields.push(companion.field(column, names)?);
                        contents.leaves.push(values.finish(Width::Int32));
                    }
                }
            }
            Self::Text(encoder) => {
                stats.bounds = encoder.range.and_then(|range| range.text_bounds());
                contents.leaves.push(encoder.finish(stats.bounds.clone()));
            }
            Self::Binary(encoder) => {
                stats.bounds = encoder.range.and_then(|range| range.binary_bounds());
                contents.leaves.push(encoder.finish(stats.bounds.clone()));
            }
            Self::Variant(mut encoder) => {
                contents
                    .leaves
                    .extend(encoder.leaves().into_iter().map(|leaf| std::mem::take(leaf).finish(None)));
            }
        }
        Ok(stats)
    }

    /// The leaves that have every row, so not a timestamp's companions.
    fn chunks(&mut self) -> Vec<&mut Chunk> {
        match self {
            Self::Boolean { chunk, .. } | Self::Float { chunk, .. } => vec![chunk],
            Self::Number { values, .. } | Self::Date(values) | Self::Time(values) => vec![&mut values.chunk],
            Self::Timestamp(encoder) => vec![&mut encoder.micros.chunk],
            Self::Text(encoder) | Self::Binary(encoder) => vec![&mut encoder.chunk],
            Self::Variant(encoder) => encoder.leaves().into_iter().map(|leaf| &mut leaf.chunk).collect(),
        }
    }
}

fn write_numbers(
    encoder: &mut IntegerEncoder,
    width: Width,
    array: &dyn Array,
    presence: Presence,
    pages: &mut Pages,
    scratch: &mut Scratch,
) {
    if let Some(narrow) = array.as_primitive_opt::<Int64Type>() {
        let values = presence.values(narrow.values(), &mut scratch.narrow);
        return match width {
            Width::Int32 | Width::Int64 => encoder.write(values, presence, pages),
            Width::Bytes9 => encoder.write_fixed::<_, 9>(values, presence, pages),
            Width::Bytes16 => encoder.write_fixed::<_, 16>(values, presence, pages),
        };
    }
    let values = presence.values(array.as_primitive::<Decimal128Type>().values(), &mut scratch.wide);
    match width {
        Width::Int32 | Width::Int64 => {
            scratch.narrow.clear();
            scratch.narrow.extend(values.iter().map(|&value| value as i64));
            encoder.write(&scratch.narrow, presence, pages);
        }
        Width::Bytes9 => encoder.write_fixed::<_, 9>(values, presence, pages),
        Width::Bytes16 => encoder.write_fixed::<_, 16>(values, presence, pages),
    }
}

pub(super) fn write_views<T: ByteViewType>(
    encoder: &mut StringEncoder,
    array: &GenericByteViewArray<T>,
    presence: Presence,
    pages: &mut Pages,
    scratch: &mut Scratch,
) {
    let views = Views::new(presence.values(array.views(), &mut scratch.views), array.data_buffers());
    encoder.write(&views, presence, pages, &mut scratch.strings);
}

/// Maps a float's bits to an integer of the same order, with NaNs at either end, and back again.
#[inline(always)]
fn float_key(bits: i64) -> i64 {
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

/// Readers disagree on where NaN sorts and on whether the two zeros differ, so these bounds suit them all.
fn float_range(keys: Range) -> Option<(f64, f64)> {
    let (min, max) = keys?;
    let [min, max] = [min, max].map(|key| f64::from_bits(float_key(key as i64) as u64));
    let range = (if min == 0.0 { -0.0 } else { min }, if max == 0.0 { 0.0 } else { max });
    (!min.is_nan() && !max.is_nan()).then_some(range)
}

#[derive(Default)]
pub(super) struct TimestampEncoder {
    zoned: bool,
    micros: IntegerEncoder,
    nanos: IntegerEncoder,
    offsets: IntegerEncoder,
    /// Of the values in their wide form.
    range: Range,
}

impl TimestampEncoder {
    fn write(
        &mut self,
        array: &dyn Array,
        presence: Presence,
        pages: &mut Pages,
        scratch: &mut Scratch,
    ) -> Result<()> {
        if Form::of(array.data_type()) == Form::Narrow {
            let slots = array.as_primitive::<TimestampMicrosecondType>().values();
            let micros = presence.values(slots, &mut scratch.narrow);
            self.range = union(self.range, range_of(micros).map(|(min, max)| (min * 1000, max * 1000)));
            self.micros.write(micros, presence, pages);
            return Ok(());
        }

        let Scratch { wide, narrow: micros, nanos, offsets, .. } = scratch;
        let values = presence.values(array.as_primitive::<Decimal128Type>().values(), wide);
        self.range = union(self.range, wide_range_of(values.iter().copied()));
        micros.clear();
        nanos.clear();
        offsets.clear();
        for &value in values {
            let timestamp =
                if self.zoned { unpack_tz(value) } else { Timestamp { nanos: value, offset_minutes: 0 } };
            let (whole, rest) = split_nanos(timestamp.nanos)
                .ok_or_else(|| Error::internal("a timestamp is too far from the present to store"))?;
            micros.push(whole);
            nanos.push(rest);
            offsets.push(timestamp.offset_minutes);
        }
        for (companion, values) in [(&mut self.nanos, nanos), (&mut self.offsets, offsets)] {
            if values.iter().any(|&value| value != 0) {
                pages.pad(&mut companion.chunk, self.micros.chunk.rows);
                companion.write(values, presence, pages);
            }
        }
        self.micros.write(micros, presence, pages);
        Ok(())
    }
}

/// Whole microseconds, rounded down, and the nanoseconds left over.
fn split_nanos(nanos: i128) -> Option<(i64, i16)> {
    // 64-bit division is a multiplication, where 128-bit division is a library call.
    match i64::try_from(nanos) {
        Ok(nanos) => Some((nanos.div_euclid(1000), nanos.rem_euclid(1000) as i16)),
        Err(_) => Some((nanos.div_euclid(1000).try_into().ok()?, nanos.rem_euclid(1000) as i16)),
    }
}
