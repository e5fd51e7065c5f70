//! One JSON value into one column, with the result that casting its VARIANT would give.

use moulin_types::json::{JsonFault, JsonReader, JsonScalar};
use moulin_types::variant::VariantWriter;
use moulin_types::{ColumnBuilder, SqlType, TextFormats, ValueFault, decimal, parse};

use super::JsonOptions;
use crate::Target;

/// Why a record is bad.
#[derive(Clone, Copy)]
pub(super) enum Fault {
    /// At the reader's position.
    Syntax(JsonFault),
    /// The value from `start` to the reader's position does not fit.
    Value {
        column: usize,
        start: usize,
        fault: ValueFault,
    },
    Null {
        column: usize,
    },
    NotAnObject,
}

impl From<JsonFault> for Fault {
    fn from(fault: JsonFault) -> Self {
        Self::Syntax(fault)
    }
}

pub(super) struct Column {
    pub builder: ColumnBuilder,
    /// Whether the builder has a value for the record being read.
    pub is_filled: bool,
    /// Whether a record of this block did not name the column, which is NOT NULL.
    pub was_missing: bool,
    index: usize,
    nullable: bool,
}

impl Column {
    pub fn new(index: usize, target: &Target, formats: &TextFormats) -> Self {
        Self {
            builder: ColumnBuilder::new(target.sql_type, formats, 0),
            is_filled: false,
            was_missing: false,
            index,
            nullable: target.nullable,
        }
    }

    #[inline]
    pub fn append_null(&mut self) -> Result<(), Fault> {
        if !self.nullable {
            return Err(Fault::Null { column: self.index });
        }
        self.builder.append_null();
        Ok(())
    }

    /// Reads an object's member. The usual pairs of value and type go straight in.
    #[inline(always)]
    pub fn read_member(
        &mut self,
        reader: &mut JsonReader,
        scratch: &mut VariantWriter,
        options: &JsonOptions,
    ) -> Result<(), Fault> {
        let first = reader.peek().ok_or(JsonFault::Incomplete)?;
        let (start, ahead, sql_type) = (reader.position(), reader.rest(), self.builder.sql_type());
        let column = self.index;
        let misfit = |fault| Fault::Value { column, start, fault };
        if matches!(first, b'"' | b'\'') {
            let mut text = reader.string()?;
            if options.trim_space {
                text = text.trim_ascii();
            }
            return if options.null_if.iter().any(|null| null == text) {
                self.append_null()
            } else if sql_type.is_semi_structured() {
                self.append_written(scratch, start, |writer| {
                    writer.text(text);
                    Ok(())
                })
            } else {
                self.builder.append_str(text).map_err(misfit)
            };
        }
        if matches!(first, b'{' | b'[') {
            return self.read_variant(reader, scratch);
        }
        match (reader.scalar()?, sql_type) {
            (JsonScalar::Exact { unscaled, scale: from }, SqlType::Number { precision, scale }) => {
                let fitted = decimal::rescale(unscaled, from, scale)
                    .filter(|value| decimal::fits_precision(*value, precision));
                self.builder.append_number(fitted.ok_or(misfit(ValueFault::OutOfRange))?);
                if from > scale {
                    self.builder.note_decimals(decimal::normalize(unscaled, from).1);
                }
            }
            (JsonScalar::Exact { unscaled, scale }, SqlType::Float) => {
                let from_text = || parse::float(&ahead[..reader.position() - start]).map_err(misfit);
                let is_short = unscaled.unsigned_abs() < 1 << 53;
                self.builder.append_float(if is_short {
                    decimal::to_float(unscaled, scale)
                } else {
                    from_text()?
                });
            }
            (JsonScalar::Float(float), SqlType::Float) => self.builder.append_float(float),
            (JsonScalar::Boolean(flag), SqlType::Boolean) => self.builder.append_boolean(flag),
            (JsonScalar::Null, _) if sql_type != SqlType::Variant || options.rules.strip_null_values => {
                self.append_null()?
            }
            _ => {
                reader.seek(start);
                self.read_variant(reader, scratch)?;
            }
        }
        Ok(())
    }

    /// Reads the value that [`JsonReader::peek`] has just seen as a VARIANT, and casts that.
    pub fn read_variant(
        &mut self,
        reader: &mut JsonReader,
        scratch: &mut VariantWriter,
    ) -> Result<(), Fault> {
        self.append_written(scratch, reader.position(), |writer| reader.value_into(writer))
    }

    fn append_written(
        &mut self,
        scratch: &mut VariantWriter,
        start: usize,
        write: impl FnOnce(&mut VariantWriter) -> Result<(), JsonFault>,
    ) -> Result<(), Fault> {
        if self.builder.sql_type() == SqlType::Variant {
            return if self.builder.variants().append_with(write)? { Ok(()) } else { self.append_null() };
        }
        match scratch.build(write)? {
            Some(variant) if !variant.is_json_null() => self
                .builder
                .append_variant(variant)
                .map_err(|fault| Fault::Value { column: self.index, start, fault }),
            _ => self.append_null(),
        }
    }
}
