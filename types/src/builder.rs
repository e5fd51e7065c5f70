//! Builds one column from text, values or VARIANTs, in the narrowest form that holds them.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, BooleanBufferBuilder, Date32Array, Decimal128Array, Float64Array, Int64Array,
    NullArray, Time64NanosecondArray, TimestampMicrosecondArray,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};

use crate::json::JsonRules;
use crate::variant::{Variant, VariantColumnBuilder, VariantValue};
use crate::views::Views;
use crate::{SqlType, TextFormats, TimestampKind, Value, ValueFault, cast, decimal, form, parse};

#[derive(Debug)]
enum Values {
    Null(usize),
    Boolean(Vec<bool>),
    /// Unscaled numbers, microseconds of timestamps, or nanoseconds of times.
    Narrow(Vec<i64>),
    Wide(Vec<i128>),
    Float(Vec<f64>),
    Date(Vec<i32>),
    Bytes(Views),
    Variant(Box<VariantColumnBuilder>),
}

impl Values {
    fn new(sql_type: SqlType) -> Self {
        match sql_type {
            SqlType::Null => Self::Null(0),
            SqlType::Boolean => Self::Boolean(Vec::new()),
            SqlType::Timestamp { kind: TimestampKind::Tz, .. } => Self::Wide(Vec::new()),
            SqlType::Number { .. } | SqlType::Time { .. } | SqlType::Timestamp { .. } => {
                Self::Narrow(Vec::new())
            }
            SqlType::Float => Self::Float(Vec::new()),
            SqlType::Date => Self::Date(Vec::new()),
            SqlType::Varchar { .. } | SqlType::Binary { .. } => Self::Bytes(Views::default()),
            SqlType::Variant | SqlType::Object | SqlType::Array => Self::Variant(Box::default()),
        }
    }
}

/// A failed append adds nothing. After [`Self::finish`] the builder is empty and can be used again.
#[derive(Debug)]
pub struct ColumnBuilder {
    sql_type: SqlType,
    formats: TextFormats,
    values: Values,
    /// In order. Kept as a list so that a value costs nothing here.
    null_rows: Vec<usize>,
    /// The most decimals of any number that was rounded.
    rounded_from: Option<u8>,
}

fn decimals_of(value: &VariantValue) -> u8 {
    match value {
        VariantValue::Text(text) => parse::decimals(text.as_bytes()),
        VariantValue::Scalar(scalar) => match (&scalar.value, scalar.sql_type) {
            (Value::Number(unscaled), SqlType::Number { scale, .. }) => {
                decimal::normalize(*unscaled, scale).1
            }
            (Value::Float(float), _) => parse::decimals(ryu::Buffer::new().format(*float).as_bytes()),
            _ => 0,
        },
        _ => 0,
    }
}

impl ColumnBuilder {
    pub fn new(sql_type: SqlType, formats: &TextFormats, capacity: usize) -> Self {
        let mut builder = Self {
            sql_type,
            formats: formats.clone(),
            values: Values::new(sql_type),
            null_rows: Vec::new(),
            rounded_from: None,
        };
        builder.reserve(capacity);
        builder
    }

    pub fn sql_type(&self) -> SqlType {
        self.sql_type
    }

    pub fn reserve(&mut self, rows: usize) {
        match &mut self.values {
            Values::Null(_) | Values::Variant(_) => {}
            Values::Boolean(values) => values.reserve(rows),
            Values::Narrow(values) => values.reserve(rows),
            Values::Wide(values) => values.reserve(rows),
            Values::Float(values) => values.reserve(rows),
            Values::Date(values) => values.reserve(rows),
            Values::Bytes(views) => views.reserve(rows),
        }
    }

    /// Until the next [`Self::finish`], text that lies within `source` is referred to and not copied.
    /// The builder must be empty.
    pub fn borrow_from(&mut self, source: &Buffer) {
        if let Values::Bytes(views) = &mut self.values {
            views.borrow_from(source);
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        match &self.values {
            Values::Null(count) => *count,
            Values::Boolean(values) => values.len(),
            Values::Narrow(values) => values.len(),
            Values::Wide(values) => values.len(),
            Values::Float(values) => values.len(),
            Values::Date(values) => values.len(),
            Values::Bytes(views) => views.len(),
            Values::Variant(variants) => variants.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Drops the rows after the first `len`.
    pub fn truncate(&mut self, len: usize) {
        self.null_rows.truncate(self.null_rows.partition_point(|row| *row < len));
        match &mut self.values {
            Values::Null(count) => *count = len.min(*count),
            Values::Boolean(values) => values.truncate(len),
            Values::Narrow(values) => values.truncate(len),
            Values::Wide(values) => values.truncate(len),
            Values::Float(values) => values.truncate(len),
            Values::Date(values) => values.truncate(len),
            Values::Bytes(views) => views.truncate(len),
            Values::Variant(variants) => variants.truncate(len),
        }
    }

    pub fn append_null(&mut self) {
        self.null_rows.push(self.len());
        match &mut self.values {
            Values::Null(count) => *count += 1,
            Values::Boolean(values) => values.push(false),
            Values::Narrow(values) => values.push(0),
            Values::Wide(values) => values.push(0),
            Values::Float(values) => values.push(0.0),
            Values::Date(values) => values.push(0),
            Values::Bytes(views) => views.push_view(0),
            Values::Variant(variants) => variants.append_json_null(),
        }
    }

    /// Reads a field of a file as the column's type. Semi-structured columns read it as JSON.
    #[inline]
    pub fn append_text(&mut self, text: &[u8]) -> Result<(), ValueFault> {
        match self.sql_type {
            SqlType::Null => self.append_null(),
            SqlType::Boolean => self.append_boolean(parse::boolean(text)?),
            SqlType::Number { precision, scale } => {
                let plain = parse::fast::number(text, scale).map(i128::from);
                if let Some(unscaled) = plain.filter(|unscaled| decimal::fits_precision(*unscaled, precision))
                {
                    self.append_number(unscaled);
                } else {
                    self.append_number(parse::number(text, precision, scale)?);
                    self.note_decimals(parse::decimals(text));
                }
            }
            SqlType::Float => self.append_float(parse::float(text)?),
            SqlType::Varchar { .. } => self.append_str(utf8(text)?)?,
            SqlType::Binary { length } => {
                let bytes = parse::binary(text, self.formats.binary_input)?;
                if bytes.len() > length as usize {
                    return Err(ValueFault::TooLong);
                }
                self.append_bytes(&bytes);
            }
            SqlType::Date => self.append_date(parse::date(text, &self.formats)?),
            SqlType::Time { scale } => self.append_number(parse::time(text, scale, &self.formats)?.into()),
            SqlType::Timestamp { kind, scale } => self.append_timestamp_text(text, kind, scale)?,
            SqlType::Variant | SqlType::Object | SqlType::Array => self.append_json(utf8(text)?)?,
        }
        Ok(())
    }

    /// As [`Self::append_text`], for text known to be UTF-8.
    #[inline]
    pub fn append_str(&mut self, text: &str) -> Result<(), ValueFault> {
        let SqlType::Varchar { length } = self.sql_type else { return self.append_text(text.as_bytes()) };
        self.append_bytes(cast::fit_length(text, length, &self.formats)?.as_bytes());
        Ok(())
    }

    /// Converts a VARIANT to the column's type, as a cast does.
    pub fn append_variant(&mut self, variant: Variant) -> Result<(), ValueFault> {
        match (variant.get(), &mut self.values) {
            (VariantValue::Text(text), Values::Bytes(_))
                if matches!(self.sql_type, SqlType::Varchar { .. }) =>
            {
                self.append_str(text)?;
            }
            (inner, Values::Variant(variants)) if inner.is_of_type(self.sql_type) => variants.append(variant),
            (inner, _) => {
                self.append_value(&cast::from_variant(variant, self.sql_type, &self.formats)?);
                if matches!(self.sql_type, SqlType::Number { .. }) {
                    self.note_decimals(decimals_of(&inner));
                }
            }
        }
        Ok(())
    }

    /// Says that a number with this many decimals was appended, which rounds it if they are too many.
    #[inline]
    pub fn note_decimals(&mut self, decimals: u8) {
        if matches!(self.sql_type, SqlType::Number { scale, .. } if scale < decimals) {
            self.rounded_from = self.rounded_from.max(Some(decimals));
        }
    }

    /// The scale that would have kept every number exact, if one was rounded since the last call.
    pub fn take_rounding(&mut self) -> Option<u8> {
        self.rounded_from.take()
    }

    /// # Panics
    /// If the value is of another type than the column.
    pub fn append_value(&mut self, value: &Value) {
        match (value, self.sql_type) {
            (Value::Null, _) => self.append_null(),
            (Value::Boolean(flag), _) => self.append_boolean(*flag),
            (Value::Number(unscaled), SqlType::Number { .. }) => self.append_number(*unscaled),
            (Value::Float(float), _) => self.append_float(*float),
            (Value::Text(text), SqlType::Varchar { .. }) => self.append_bytes(text.as_bytes()),
            (Value::Binary(bytes), SqlType::Binary { .. }) => self.append_bytes(bytes),
            (Value::Date(days), _) => self.append_date(*days),
            (Value::Time(nanos), SqlType::Time { .. }) => self.append_number((*nanos).into()),
            (Value::Timestamp(timestamp), SqlType::Timestamp { kind: TimestampKind::Tz, .. }) => {
                self.append_wide(form::pack_tz(*timestamp));
            }
            (Value::Timestamp(timestamp), SqlType::Timestamp { .. }) => self.append_nanos(timestamp.nanos),
            (Value::Variant(owned), _) => self.variants().append(owned.as_variant()),
            _ => self.wrong_type(),
        }
    }

    /// The builder beneath a semi-structured column, for writing a row without an intermediate copy.
    ///
    /// # Panics
    /// If the column is of another type.
    pub fn variants(&mut self) -> &mut VariantColumnBuilder {
        let Values::Variant(variants) = &mut self.values else {
            panic!("a {} column holds no VARIANTs", self.sql_type)
        };
        variants
    }

    #[inline]
    pub fn append_boolean(&mut self, flag: bool) {
        let Values::Boolean(values) = &mut self.values else { self.wrong_type() };
        values.push(flag);
    }

    /// The caller has checked the precision.
    #[inline]
    pub fn append_number(&mut self, unscaled: i128) {
        match (&mut self.values, i64::try_from(unscaled)) {
            (Values::Narrow(values), Ok(narrow)) => values.push(narrow),
            _ => self.append_wide(unscaled),
        }
    }

    #[inline]
    pub fn append_float(&mut self, float: f64) {
        let Values::Float(values) = &mut self.values else { self.wrong_type() };
        values.push(float);
    }

    #[inline]
    fn append_date(&mut self, days: i32) {
        let Values::Date(values) = &mut self.values else { self.wrong_type() };
        values.push(days);
    }

    /// In a VARCHAR column, the bytes must be UTF-8.
    #[inline]
    fn append_bytes(&mut self, bytes: &[u8]) {
        let Values::Bytes(views) = &mut self.values else { self.wrong_type() };
        views.push(bytes);
    }

    #[inline]
    fn append_timestamp_text(
        &mut self,
        text: &[u8],
        kind: TimestampKind,
        scale: u8,
    ) -> Result<(), ValueFault> {
        let usual = match &self.formats.timestamp_input {
            Some(model) => model.usual_micros(text).map(|micros| (micros, false)),
            None => parse::fast::timestamp_micros(text),
        };
        if let (Values::Narrow(values), Some((micros, is_utc))) = (&mut self.values, usual)
            && (kind == TimestampKind::Ntz || is_utc)
        {
            values.push(if scale >= 6 {
                micros
            } else {
                micros - micros.rem_euclid(decimal::pow10(6 - scale) as i64)
            });
        } else {
            self.append_value(&Value::Timestamp(parse::timestamp(text, kind, scale, &self.formats)?));
        }
        Ok(())
    }

    fn append_nanos(&mut self, nanos: i128) {
        match (&mut self.values, form::exact_micros(nanos)) {
            (Values::Narrow(values), Some(micros)) => values.push(micros),
            _ => self.append_wide(nanos),
        }
    }

    fn append_wide(&mut self, value: i128) {
        if let Values::Narrow(narrow) = &self.values {
            let factor = if matches!(self.sql_type, SqlType::Timestamp { .. }) { 1000 } else { 1 };
            self.values = Values::Wide(narrow.iter().map(|value| i128::from(*value) * factor).collect());
        }
        let Values::Wide(values) = &mut self.values else { self.wrong_type() };
        values.push(value);
    }

    fn append_json(&mut self, text: &str) -> Result<(), ValueFault> {
        if self.sql_type != SqlType::Variant {
            return match crate::json::parse(text).map_err(ValueFault::Json)? {
                Some(parsed) => self.append_variant(parsed.as_variant()),
                None => Err(ValueFault::WrongKind),
            };
        }
        if !self.variants().append_json(text, JsonRules::default()).map_err(ValueFault::Json)? {
            self.append_null();
        }
        Ok(())
    }

    #[cold]
    fn wrong_type(&self) -> ! {
        panic!("a value of another type was appended to a {} column", self.sql_type)
    }

    pub fn finish(&mut self) -> ArrayRef {
        let nulls = self.take_nulls();
        match &mut self.values {
            Values::Null(count) => Arc::new(NullArray::new(std::mem::take(count))),
            Values::Boolean(values) => {
                let bits = BooleanBuffer::collect_bool(values.len(), |row| values[row]);
                values.clear();
                Arc::new(BooleanArray::new(bits, nulls))
            }
            Values::Narrow(values) => {
                let values = std::mem::take(values).into();
                match self.sql_type {
                    SqlType::Number { .. } => Arc::new(Int64Array::new(values, nulls)),
                    SqlType::Time { .. } => Arc::new(Time64NanosecondArray::new(values, nulls)),
                    _ => Arc::new(TimestampMicrosecondArray::new(values, nulls)),
                }
            }
            Values::Wide(values) => {
                let array = Decimal128Array::new(std::mem::take(values).into(), nulls);
                self.values = Values::new(self.sql_type);
                form::wide_array(array)
            }
            Values::Float(values) => Arc::new(Float64Array::new(std::mem::take(values).into(), nulls)),
            Values::Date(values) => Arc::new(Date32Array::new(std::mem::take(values).into(), nulls)),
            Values::Bytes(views) if matches!(self.sql_type, SqlType::Varchar { .. }) => {
                // SAFETY: a VARCHAR column is only ever given the bytes of a `str`.
                Arc::new(unsafe { views.finish_binary(nulls).to_string_view_unchecked() })
            }
            Values::Bytes(views) => Arc::new(views.finish_binary(nulls)),
            Values::Variant(variants) => variants.finish(nulls),
        }
    }

    fn take_nulls(&mut self) -> Option<NullBuffer> {
        if self.null_rows.is_empty() {
            return None;
        }
        let mut valid = BooleanBufferBuilder::new(self.len());
        valid.append_n(self.len(), true);
        self.null_rows.drain(..).for_each(|row| valid.set_bit(row, false));
        Some(NullBuffer::new(valid.finish()))
    }
}

#[inline]
fn utf8(text: &[u8]) -> Result<&str, ValueFault> {
    simdutf8::basic::from_utf8(text).map_err(|_| ValueFault::InvalidUtf8)
}
