//! Writing the results of a kernel.

use arrow::array::ArrayRef;
use moulin_types::variant::{JsonStyle, Variant, VariantWriter, to_json};
use moulin_types::{ColumnBuilder, Error, ErrorCode, Result, SqlType, TextFormats, Value, decimal};

/// Takes at most one value for each row. A row that is given none is NULL.
pub(crate) struct Out {
    sql_type: SqlType,
    builder: ColumnBuilder,
    text: String,
    /// For whatever a kernel puts together within one row.
    pub scratch: Vec<u8>,
}

/// Fails if a string of this many bytes is past the limit, so that it need not be made first.
pub(crate) fn check_size(bytes: usize) -> Result<()> {
    const BYTES_MAX: usize = SqlType::VARCHAR_LENGTH_MAX as usize;
    if bytes > BYTES_MAX {
        let message = format!("A string would be longer than the limit of {BYTES_MAX} bytes");
        return Err(Error::new(ErrorCode::LimitExceeded, message));
    }
    Ok(())
}

/// Writes an array whose elements `write` writes, one for each item.
pub(crate) fn write_array<T>(
    writer: &mut VariantWriter,
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut VariantWriter, T) -> Result<()>,
) -> Result<()> {
    let open = writer.open();
    for item in items {
        writer.element();
        write(writer, item)?;
        if writer.is_too_large() {
            return Err(Error::new(ErrorCode::LimitExceeded, "An ARRAY would be too large for a VARIANT"));
        }
    }
    writer.close_array(open);
    Ok(())
}

pub(crate) fn write_integers(
    writer: &mut VariantWriter,
    integers: &mut dyn Iterator<Item = i128>,
) -> Result<()> {
    write_array(writer, integers, |writer, integer| {
        writer.number(integer, 0);
        Ok(())
    })
}

/// Writes an object whose members `write` writes.
pub(crate) fn write_object(
    writer: &mut VariantWriter,
    write: impl FnOnce(&mut VariantWriter) -> Result<()>,
) -> Result<()> {
    let open = writer.open();
    write(writer)?;
    let is_distinct = writer.close_object(open);
    is_distinct.then_some(()).ok_or_else(|| Error::new(ErrorCode::DuplicateKey, "Duplicate field key"))
}

impl Out {
    pub fn new(sql_type: SqlType, rows: usize) -> Self {
        let held = match sql_type {
            SqlType::Varchar { .. } => SqlType::Varchar { length: SqlType::VARCHAR_LENGTH_MAX },
            other => other,
        };
        let builder = ColumnBuilder::new(held, TextFormats::standard(), rows);
        Self { sql_type, builder, text: String::new(), scratch: Vec::new() }
    }

    #[inline]
    pub fn end_row(&mut self, index: usize) {
        if self.builder.len() == index {
            self.builder.append_null();
        }
    }

    pub fn finish(&mut self) -> ArrayRef {
        self.builder.finish()
    }

    pub fn sql_type(&self) -> SqlType {
        self.sql_type
    }

    #[inline]
    pub fn text(&mut self, text: &str) -> Result<()> {
        check_size(text.len())?;
        self.builder.append_str(text).map_err(|fault| fault.error(self.sql_type, text.as_bytes()))
    }

    /// The text that `write` puts in an empty string.
    pub fn write_text(&mut self, write: impl FnOnce(&mut String) -> Result<()>) -> Result<()> {
        let mut text = std::mem::take(&mut self.text);
        text.clear();
        let written = write(&mut text).and_then(|()| self.text(&text));
        self.text = text;
        written
    }

    /// BINARY, or text, which is checked to be UTF-8.
    #[inline]
    pub fn bytes(&mut self, bytes: &[u8]) -> Result<()> {
        check_size(bytes.len())?;
        match self.sql_type {
            SqlType::Binary { .. } => self.value(&Value::Binary(bytes.to_vec())),
            _ => self.builder.append_text(bytes).map_err(|fault| fault.error(self.sql_type, bytes)),
        }
    }

    /// The pieces one after another, as [`Self::bytes`].
    pub fn join(&mut self, pieces: &mut dyn Iterator<Item = &[u8]>) -> Result<()> {
        let mut joined = std::mem::take(&mut self.scratch);
        joined.clear();
        for piece in pieces {
            check_size(joined.len() + piece.len())?;
            joined.extend_from_slice(piece);
        }
        let written = self.bytes(&joined);
        self.scratch = joined;
        written
    }

    /// Unscaled.
    #[inline]
    pub fn number(&mut self, unscaled: i128) -> Result<()> {
        match self.sql_type {
            SqlType::Number { precision, .. } if decimal::fits_precision(unscaled, precision) => {
                self.builder.append_number(unscaled);
                Ok(())
            }
            _ => Err(Error::overflow(self.sql_type)),
        }
    }

    /// The result of checked arithmetic.
    pub fn checked(&mut self, unscaled: Option<i128>) -> Result<()> {
        self.number(unscaled.ok_or_else(|| Error::overflow(self.sql_type))?)
    }

    #[inline]
    pub fn count(&mut self, count: usize) -> Result<()> {
        self.number(count as i128)
    }

    #[inline]
    pub fn float(&mut self, float: f64) -> Result<()> {
        self.builder.append_float(if float.is_nan() { f64::NAN } else { float });
        Ok(())
    }

    #[inline]
    pub fn boolean(&mut self, flag: bool) -> Result<()> {
        self.builder.append_boolean(flag);
        Ok(())
    }

    #[inline]
    pub fn value(&mut self, value: &Value) -> Result<()> {
        self.builder.append_value(value);
        Ok(())
    }

    /// A VARIANT, cast to the result's type.
    pub fn variant(&mut self, variant: Option<Variant>) -> Result<()> {
        let Some(variant) = variant else { return Ok(()) };
        self.builder.append_variant(variant).map_err(|fault| {
            fault.error(
                self.sql_type,
                to_json(variant, JsonStyle::Compact, TextFormats::standard()).as_bytes(),
            )
        })
    }

    pub fn build(&mut self, write: impl FnOnce(&mut VariantWriter) -> Result<()>) -> Result<()> {
        self.builder.variants().append_with(write).map(drop)
    }

    /// An OBJECT whose members `write` writes.
    pub fn object(&mut self, write: impl FnOnce(&mut VariantWriter) -> Result<()>) -> Result<()> {
        self.build(|writer| write_object(writer, write))
    }

    /// An ARRAY, with `undefined` for `None`.
    pub fn array(&mut self, elements: &mut dyn Iterator<Item = Option<Variant>>) -> Result<()> {
        self.build(|writer| {
            write_array(writer, elements, |writer, element| {
                match element {
                    Some(element) => writer.variant(element),
                    None => writer.undefined(),
                }
                Ok(())
            })
        })
    }

    pub fn array_of_texts(&mut self, texts: &mut dyn Iterator<Item = &str>) -> Result<()> {
        self.build(|writer| {
            write_array(writer, texts, |writer, text| {
                writer.text(text);
                Ok(())
            })
        })
    }
}
