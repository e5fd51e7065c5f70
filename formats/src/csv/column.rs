//! Fields to one column, many rows at a time.
//!
//! A tight loop takes the usual spelling of the column's type. Whatever it passes over goes to the shared
//! [`ColumnBuilder`], which has the last word, and the two are woven together at the end of the block.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, BooleanBufferBuilder, Date32Array, Float64Array, Int64Array, StringViewArray,
    TimestampMicrosecondArray,
};
use arrow::buffer::NullBuffer;
use arrow::compute::interleave;
use moulin_types::calendar::NANOS_PER_DAY;
use moulin_types::parse::{self, fast};
use moulin_types::{
    ColumnBuilder, Form, FormatModel, Result, SqlType, TextFormats, TimestampKind, ValueFault, form,
};

use super::CsvOptions;
use super::lexer::Field;
use crate::{Block, Target};

/// The bytes from a field's start on, whatever its length. A block's padding sees to that.
type Window = [u8; 16];

/// What the columns share while they read a block.
pub(super) struct Reading<'a> {
    options: &'a CsvOptions,
    null_hints: &'a NullHints,
    block: &'a Block,
    is_utf8: bool,
    scratch: Vec<u8>,
    /// The fields that did not fit, each with its row, since the decoder last took them.
    pub misfits: Vec<(u32, Misfit)>,
}

impl<'a> Reading<'a> {
    pub fn new(options: &'a CsvOptions, null_hints: &'a NullHints, block: &'a Block) -> Self {
        let is_utf8 = simdutf8::basic::from_utf8(block.bytes()).is_ok();
        Self { options, null_hints, block, is_utf8, scratch: Vec::new(), misfits: Vec::new() }
    }

    fn is_null(&self, field: Field, value: &[u8]) -> bool {
        // An unenclosed field counts as written, so that `\\N` can spell the text `\N`.
        let text = if field.enclosed { value } else { &self.block.padded[field.start..field.end] };
        (text.is_empty() && !field.enclosed && self.options.empty_field_as_null)
            || self.options.null_if.iter().any(|null| null.as_bytes() == text)
    }
}

/// For each first byte, a bit for each length (modulo 64) at which a field may stand for NULL.
pub(super) struct NullHints([u64; 256]);

impl NullHints {
    pub fn new(options: &CsvOptions) -> Self {
        let mut lengths = [1; 256];
        for null in options.null_if.iter().filter(|null| !null.is_empty()) {
            lengths[usize::from(null.as_bytes()[0])] |= 1 << (null.len() % 64);
        }
        Self(lengths)
    }

    #[inline(always)]
    fn rule_out(&self, first: u8, length: usize) -> bool {
        self.0[usize::from(first)] >> (length % 64) & 1 == 0
    }
}

/// A value that its target does not take.
#[derive(Clone, Copy)]
pub(super) struct Misfit {
    pub column: u32,
    /// `None` for a NULL.
    pub fault: Option<ValueFault>,
}

/// The values that the tight loop read, with a zero in every other row.
enum Lane {
    Number {
        values: Vec<i64>,
        scale: u8,
        limit: u64,
    },
    Timestamp {
        micros: Vec<i64>,
        unit: i64,
        needs_zone: bool,
        model: Option<FormatModel>,
    },
    Date(Vec<i32>, Option<FormatModel>),
    Float(Vec<f64>),
    Boolean(Vec<bool>),
    Text {
        views: Vec<u128>,
        length_max: usize,
    },
    /// Every row, NULL or not, goes to the builder.
    None,
}

impl Lane {
    fn new(sql_type: SqlType, formats: &TextFormats) -> Self {
        match sql_type {
            SqlType::Number { precision, scale } => {
                Self::Number { values: Vec::new(), scale, limit: 10_u64.saturating_pow(precision.into()) }
            }
            SqlType::Timestamp { kind, scale } if kind != TimestampKind::Tz => Self::Timestamp {
                micros: Vec::new(),
                unit: 10_i64.pow(6_u32.saturating_sub(scale.into())),
                needs_zone: kind == TimestampKind::Ltz
                    && formats.time_zone != TextFormats::standard().time_zone,
                model: formats.timestamp_input.clone(),
            },
            SqlType::Date => Self::Date(Vec::new(), formats.date_input.clone()),
            SqlType::Float => Self::Float(Vec::new()),
            SqlType::Boolean => Self::Boolean(Vec::new()),
            SqlType::Varchar { length } => Self::Text { views: Vec::new(), length_max: length as usize },
            _ => Self::None,
        }
    }
}

pub(super) struct Column {
    lane: Lane,
    rest: Rest,
}

/// The rows that the tight loop passed over.
struct Rest {
    column: usize,
    nullable: bool,
    has_lane: bool,
    builder: ColumnBuilder,
    /// The row of each of the builder's values, if there is a lane.
    built_rows: Vec<u32>,
    null_rows: Vec<u32>,
}

impl Column {
    pub fn new(column: usize, target: &Target, formats: &TextFormats) -> Self {
        let lane = Lane::new(target.sql_type, formats);
        let rest = Rest {
            column,
            nullable: target.nullable,
            has_lane: !matches!(lane, Lane::None),
            builder: ColumnBuilder::new(target.sql_type, formats, 0),
            built_rows: Vec::new(),
            null_rows: Vec::new(),
        };
        Self { lane, rest }
    }

    pub fn reserve(&mut self, rows: usize) {
        match &mut self.lane {
            Lane::Number { values, .. } | Lane::Timestamp { micros: values, .. } => values.reserve(rows),
            Lane::Date(days, _) => days.reserve(rows),
            Lane::Float(values) => values.reserve(rows),
            Lane::Boolean(flags) => flags.reserve(rows),
            Lane::Text { views, .. } => views.reserve(rows),
            Lane::None => self.rest.builder.reserve(rows),
        }
    }

    /// Adds `rows` rows, whether or not their fields fit. A missing field is NULL.
    #[inline(always)]
    pub fn extend(
        &mut self,
        reading: &mut Reading,
        rows: usize,
        field_in: impl Fn(usize) -> Option<Field> + Copy,
    ) {
        let rest = &mut self.rest;
        match self.lane {
            Lane::Number { ref mut values, scale, limit } => {
                rest.fill(values, reading, rows, field_in, move |window, _, text| {
                    let value =
                        fast::number_in(window, text.len(), scale).or_else(|| long_number(text, scale))?;
                    (value.unsigned_abs() < limit).then_some(value)
                });
            }
            Lane::Timestamp { ref mut micros, unit, needs_zone, ref model } => {
                rest.fill(micros, reading, rows, field_in, move |_, _, text| {
                    let (micros, is_utc) = match model {
                        Some(model) => (model.usual_micros(text)?, false),
                        None => fast::timestamp_micros(text)?,
                    };
                    (is_utc || !needs_zone)
                        .then(|| if unit == 1 { micros } else { micros - micros.rem_euclid(unit) })
                });
            }
            Lane::Date(ref mut days, Some(ref model)) => {
                rest.fill(days, reading, rows, field_in, |_, _, text| {
                    Some(model.usual_micros(text)?.div_euclid(NANOS_PER_DAY / 1000) as i32)
                });
            }
            Lane::Date(ref mut days, None) => {
                rest.fill(days, reading, rows, field_in, |_, _, text| fast::date(text))
            }
            Lane::Float(ref mut values) => {
                rest.fill(values, reading, rows, field_in, |_, _, text| parse::float(text).ok());
            }
            Lane::Boolean(ref mut flags) => {
                rest.fill(flags, reading, rows, field_in, |window, _, text| {
                    true_or_false(window, text.len()).or_else(|| parse::boolean(text).ok())
                });
            }
            Lane::Text { ref mut views, length_max } => {
                let is_utf8 = reading.is_utf8;
                rest.fill(views, reading, rows, field_in, move |window, start, text| {
                    let is_valid = is_utf8 || simdutf8::basic::from_utf8(text).is_ok();
                    (is_valid && text.len() <= length_max).then(|| view(window, start, text.len()))
                });
            }
            Lane::None => (0..rows).for_each(|row| rest.push(reading, rest.builder.len(), field_in(row))),
        }
    }

    pub fn builder(&mut self) -> &mut ColumnBuilder {
        &mut self.rest.builder
    }

    /// The block's column, in the narrowest form that holds it. This leaves the column empty.
    pub fn finish(&mut self, block: &Block, rows: usize) -> Result<ArrayRef> {
        let Rest { builder, built_rows, null_rows, .. } = &mut self.rest;
        let nulls = (!null_rows.is_empty()).then(|| {
            let mut valid = BooleanBufferBuilder::new(rows);
            valid.append_n(rows, true);
            null_rows.drain(..).for_each(|row| valid.set_bit(row as usize, false));
            NullBuffer::new(valid.finish())
        });
        use std::mem::take;
        let lane: ArrayRef = match &mut self.lane {
            Lane::Number { values, .. } => Arc::new(Int64Array::new(take(values).into(), nulls)),
            Lane::Timestamp { micros, .. } => {
                Arc::new(TimestampMicrosecondArray::new(take(micros).into(), nulls))
            }
            Lane::Date(days, _) => Arc::new(Date32Array::new(take(days).into(), nulls)),
            Lane::Float(values) => Arc::new(Float64Array::new(take(values).into(), nulls)),
            Lane::Boolean(flags) => Arc::new(BooleanArray::new(take(flags).into(), nulls)),
            Lane::Text { views, .. } => {
                assert_eq!(views.len(), rows);
                let (views, buffers) = (take(views).into(), vec![block.padded.clone()]);
                // SAFETY: each view is zero or was made by `view` for a field of this block that is valid
                // UTF-8, by itself or as a part of valid text that is cut between characters.
                Arc::new(unsafe { StringViewArray::new_unchecked(views, buffers, nulls) })
            }
            Lane::None => return Ok(builder.finish()),
        };
        if built_rows.is_empty() {
            return Ok(lane);
        }
        let built = builder.finish();
        let lane = form::to_form(builder.sql_type(), &lane, Form::of(built.data_type()))?;
        let mut sources: Vec<_> = (0..rows).map(|row| (0, row)).collect();
        for (index, row) in built_rows.drain(..).enumerate() {
            sources[row as usize] = (1, index);
        }
        Ok(interleave(&[&lane, &built], &sources)?)
    }
}

impl Rest {
    /// The tight loop. `kernel` gets a field's window, start and text.
    #[inline(never)]
    fn fill<T: Default>(
        &mut self,
        values: &mut Vec<T>,
        reading: &mut Reading,
        rows: usize,
        field_in: impl Fn(usize) -> Option<Field>,
        kernel: impl Fn(&Window, usize, &[u8]) -> Option<T>,
    ) {
        let (padded, null_hints, first_row) =
            (reading.block.padded.as_slice(), reading.null_hints, values.len());
        let empty_is_null = self.nullable && reading.options.empty_field_as_null;
        values.reserve(rows);
        for (row, slot) in values.spare_capacity_mut()[..rows].iter_mut().enumerate() {
            let mut value = None;
            if let Some(Field { start, end, escaped: false, .. }) = field_in(row)
                && let Some(window) = padded[start..].first_chunk()
                && null_hints.rule_out(window[0], end - start)
            {
                value = kernel(window, start, &padded[start..end]);
            }
            slot.write(match value {
                Some(value) => value,
                None => {
                    std::hint::cold_path();
                    match field_in(row) {
                        Some(field) if empty_is_null && field.is_empty() => {
                            self.null_rows.push((first_row + row) as u32)
                        }
                        field => self.push(reading, first_row + row, field),
                    }
                    T::default()
                }
            });
        }
        // SAFETY: the loop has written this many more.
        unsafe { values.set_len(first_row + rows) };
    }

    #[inline(never)]
    fn push(&mut self, reading: &mut Reading, row: usize, field: Option<Field>) {
        let fault = match field.map_or(Ok(false), |field| self.build(reading, field)) {
            Ok(true) if self.has_lane => return self.built_rows.push(row as u32),
            Ok(true) => return,
            Ok(false) => None,
            Err(fault) => Some(fault),
        };
        if fault.is_some() || !self.nullable {
            reading.misfits.push((row as u32, Misfit { column: self.column as u32, fault }));
        }
        if self.has_lane { self.null_rows.push(row as u32) } else { self.builder.append_null() }
    }

    /// Gives the field's value to the builder, or returns false if it is NULL.
    fn build(&mut self, reading: &mut Reading, field: Field) -> Result<bool, ValueFault> {
        let mut scratch = std::mem::take(&mut reading.scratch);
        let value = reading.options.dialect.value(&reading.block.padded, field, &mut scratch);
        // Blank text is no JSON document.
        let is_blank_json = || self.builder.sql_type() == SqlType::Variant && value.trim_ascii().is_empty();
        let built = if reading.is_null(field, value) || is_blank_json() {
            Ok(false)
        } else if reading.options.replace_invalid_characters
            && !reading.is_utf8
            && let Cow::Owned(mended) = String::from_utf8_lossy(value)
        {
            self.builder.append_str(&mended).map(|()| true)
        } else {
            self.builder.append_text(value).map(|()| true)
        };
        reading.scratch = scratch;
        built
    }
}

/// Out of line, to keep the loop for shorter numbers small.
#[cold]
fn long_number(text: &[u8], scale: u8) -> Option<i64> {
    fast::number(text, scale)
}

/// The two words in any case, with no branch on which it is.
#[inline(always)]
fn true_or_false(window: &Window, length: usize) -> Option<bool> {
    let lower = u128::from_le_bytes(*window) as u64 | 0x20_2020_2020;
    let is_true = (length == 4) & (lower as u32 == u32::from_le_bytes(*b"true"));
    let is_false = (length == 5) & (lower << 24 == u64::from_le_bytes(*b"\0\0\0false"));
    (is_true | is_false).then_some(is_true)
}

/// Arrow's view of the text at `start` in a column's first buffer: up to 12 bytes in place, or else the
/// first four and the offset.
#[inline(always)]
fn view(window: &Window, start: usize, length: usize) -> u128 {
    const INLINE_BYTES_MAX: usize = 12;
    /// What a view keeps of the window, for each length up to the first that is not inline.
    const KEPT: [u128; INLINE_BYTES_MAX + 2] = {
        let mut kept = [u32::MAX as u128; INLINE_BYTES_MAX + 2];
        let mut length = 0;
        while length <= INLINE_BYTES_MAX {
            kept[length] = (1 << (8 * length)) - 1;
            length += 1;
        }
        kept
    };
    let offset = std::hint::select_unpredictable(length > INLINE_BYTES_MAX, start, 0);
    let kept = u128::from_le_bytes(*window) & KEPT[length.min(INLINE_BYTES_MAX + 1)];
    (offset as u128) << 96 | kept << 32 | length as u128
}
