//! A decoded column into a target, with the result that casting each value's VARIANT would give.

use std::collections::BTreeMap;

use arrow::array::{Array, ArrayRef};
use moulin_types::variant::{self, JsonStyle, VariantValue, VariantWriter};
use moulin_types::{ColumnBuilder, Error, ErrorCode, Result, SqlType, TextFormats, format};

use super::kernels;
use super::meaning::Meaning;
use super::scribe::{Scribe, Style};
use super::values::{Kind, Stored, Values};
use crate::Target;

/// The first fault of each bad record, and the target that it concerns.
pub(super) type Flaws = BTreeMap<u32, (Option<usize>, Error)>;

pub(super) struct Fitter {
    pub style: Style,
    pub formats: TextFormats,
    pub trim_space: bool,
    pub null_if: Vec<String>,
    /// Whether a null becomes JSON null in a VARIANT column, as it is in `$1`.
    pub keeps_json_null: bool,
    /// Whether the targets stand for casts in a transform, and not for columns matched by name.
    pub is_cast: bool,
    pub scratch: VariantWriter,
    /// Gathers [`Decoded::rounded`](crate::Decoded::rounded).
    pub rounded: Vec<(usize, u8)>,
}

impl Fitter {
    /// A value that does not fit leaves a NULL and a flaw. An error means that the whole file is bad.
    pub fn fit(
        &mut self,
        values: &Values,
        rows: usize,
        (index, target): (usize, &Target),
        flaws: &mut Flaws,
    ) -> Result<ArrayRef> {
        let fitted = values.for_column(target.sql_type, self.is_cast);
        if let Kind::Scalars(meaning, stored) = &fitted.kind
            && !self.may_edit(*meaning)
            && let Some(array) =
                kernels::convert(*meaning, stored, values.nulls.clone(), target.sql_type, &self.formats)
        {
            return Ok(array);
        }
        let mut builder = ColumnBuilder::new(target.sql_type, &self.formats, rows);
        for row in 0..rows {
            if let Err(mut error) = self.append(&mut builder, &fitted, row) {
                match (error.code(), &values.kind) {
                    (ErrorCode::BadFile | ErrorCode::LimitExceeded, _) => return Err(error),
                    (ErrorCode::BadUtf8, Kind::Scalars(Meaning::TextOrBinary, _)) => {
                        let advice = "load it into a BINARY column, which INFER_SCHEMA gives with BINARY_AS_TEXT = FALSE";
                        error = Error::new(error.code(), format!("{error}; {advice}"));
                    }
                    _ => {}
                }
                flaws.entry(row as u32).or_insert((Some(index), error));
                builder.append_null();
            }
        }
        self.rounded.extend(builder.take_rounding().map(|scale| (index, scale)));
        Ok(builder.finish())
    }

    /// Whether TRIM_SPACE or NULL_IF could change such a value.
    fn may_edit(&self, meaning: Meaning) -> bool {
        match meaning.sql_type() {
            SqlType::Varchar { .. } => self.trim_space || !self.null_if.is_empty(),
            SqlType::Number { .. } | SqlType::Float => {
                self.null_if.iter().any(|null| null.parse::<f64>().is_ok())
            }
            _ => false,
        }
    }

    fn append(&mut self, builder: &mut ColumnBuilder, values: &Values, row: usize) -> Result<()> {
        let (sql_type, style) = (builder.sql_type(), self.style);
        let write = |writer: &mut VariantWriter| Scribe::new(writer, style).row(values, row);
        let edits = self.trim_space || !self.null_if.is_empty();
        if values.is_null(row) && !(self.keeps_json_null && sql_type == SqlType::Variant) {
            builder.append_null();
            return Ok(());
        }
        if sql_type == SqlType::Variant && !edits {
            return builder.variants().append_with(write).map(drop);
        }
        let (formats, null_if) = (&self.formats, &self.null_if);
        let mut append_text = |text: &str| {
            let text = if self.trim_space { text.trim_ascii() } else { text };
            if null_if.iter().any(|null| null == text) {
                builder.append_null();
                return Ok(());
            }
            let appended = if sql_type.is_semi_structured() {
                builder.append_variant(variant::VariantBuf::build(|writer| writer.text(text)).as_variant())
            } else {
                builder.append_str(text)
            };
            appended.map_err(|fault| fault.error(sql_type, text.as_bytes()))
        };
        if let Kind::Scalars(Meaning::Text, Stored::Bytes(texts)) = &values.kind {
            return append_text(&style.text(texts.value(row))?);
        }
        let variant = self.scratch.build(write)?.ok_or_else(|| Error::internal("a value was not written"))?;
        let shown = || match variant.get() {
            VariantValue::Scalar(scalar) => format::to_text(scalar.sql_type, &scalar.value, formats),
            _ => variant::to_json(variant, JsonStyle::Compact, formats),
        };
        match variant.get() {
            VariantValue::Text(text) => return append_text(text),
            VariantValue::Scalar(scalar)
                if matches!(scalar.sql_type, SqlType::Number { .. } | SqlType::Float)
                    && !null_if.is_empty()
                    && null_if.contains(&shown()) =>
            {
                builder.append_null();
            }
            _ => {
                builder.append_variant(variant).map_err(|fault| fault.error(sql_type, shown().as_bytes()))?
            }
        }
        Ok(())
    }
}

/// Rejects the records that are NULL in a NOT NULL target.
pub(super) fn check_not_null(array: &dyn Array, index: usize, flaws: &mut Flaws) {
    for row in
        array.logical_nulls().iter().flat_map(|nulls| (!nulls.inner()).set_indices().collect::<Vec<_>>())
    {
        flaws.entry(row as u32).or_insert_with(|| {
            (Some(index), Error::new(ErrorCode::NullInNotNull, "NULL result in a non-nullable column"))
        });
    }
}
