//! Casts of whole columns.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, new_null_array};
use arrow::datatypes::{DataType, Decimal128Type, Int64Type};

use super::scalar::{convert, number_within};
use super::{CastMode, describe, fits_length};
use crate::variant::VariantColumn;
use crate::{ColumnBuilder, Form, Result, SqlType, TextFormats, Value, ValueFault, decimal, form, format};

/// The result is in `to_form`, which may be narrow only if every converted value fits that.
pub fn cast_array(
    array: &ArrayRef,
    from: SqlType,
    to: SqlType,
    to_form: Form,
    formats: &TextFormats,
    mode: CastMode,
) -> Result<ArrayRef> {
    if array.data_type() == &DataType::Null {
        return Ok(new_null_array(&to.arrow_type(to_form), array.len()));
    }
    let converted = match whole_column(array, from, to) {
        Some(converted) => converted,
        None => row_by_row(array, from, to, formats, mode)?,
    };
    form::to_form(to, &converted, to_form)
}

/// The casts that need no look at single values, or a very cheap one. `None` if this is not one of them,
/// or if some value fails it.
fn whole_column(array: &ArrayRef, from: SqlType, to: SqlType) -> Option<ArrayRef> {
    use SqlType::*;
    let narrow = array.as_primitive_opt::<Int64Type>();
    let unchanged = match (from, to) {
        (Number { precision: from_digits, scale: from_scale }, Number { precision, scale }) => {
            if scale == from_scale && precision >= from_digits {
                true
            } else {
                let rescale =
                    |unscaled| number_within(decimal::rescale(unscaled, from_scale, scale), precision);
                return match narrow {
                    Some(narrow) => {
                        let rescale =
                            |value| i64::try_from(rescale(i128::from(value)).map_err(drop)?).map_err(drop);
                        Some(Arc::new(narrow.try_unary::<_, Int64Type, _>(rescale).ok()?))
                    }
                    None => Some(form::wide_array(
                        array.as_primitive::<Decimal128Type>().try_unary(rescale).ok()?,
                    )),
                };
            }
        }
        (Number { scale, .. }, Float) => {
            let floats: Float64Array = match narrow {
                Some(narrow) => narrow.unary(|unscaled| decimal::to_float(unscaled.into(), scale)),
                None => array
                    .as_primitive::<Decimal128Type>()
                    .unary(|unscaled| decimal::to_float(unscaled, scale)),
            };
            return Some(Arc::new(floats));
        }
        (Varchar { length: from_length }, Varchar { length }) => {
            length >= from_length
                || array.as_string_view().iter().flatten().all(|text| fits_length(text, length))
        }
        (Binary { length: from_length }, Binary { length }) => length >= from_length,
        (Time { scale: from_scale }, Time { scale }) => scale >= from_scale,
        (Timestamp { kind: from_kind, scale: from_scale }, Timestamp { kind, scale }) => {
            kind == from_kind && scale >= from_scale
        }
        (Object | Array, Variant) => true,
        _ => from == to,
    };
    unchanged.then(|| Arc::clone(array))
}

fn row_by_row(
    array: &ArrayRef,
    from: SqlType,
    to: SqlType,
    formats: &TextFormats,
    mode: CastMode,
) -> Result<ArrayRef> {
    let mut builder = ColumnBuilder::new(to, formats, array.len());
    let texts = array.as_string_view_opt().filter(|_| !to.is_semi_structured());
    let variants = from.is_semi_structured().then(|| VariantColumn::new(array));
    let (prints, mut text) =
        (matches!(to, SqlType::Varchar { .. }) && !matches!(from, SqlType::Binary { .. }), String::new());
    let narrow = array.as_primitive_opt::<Int64Type>();
    let mut append = |builder: &mut ColumnBuilder, row| -> Result<(), ValueFault> {
        if array.is_null(row) {
            builder.append_null();
        } else if let Some(texts) = texts {
            builder.append_str(texts.value(row))?;
        } else if let Some(variant) = variants.as_ref().and_then(|variants| variants.get(row)) {
            builder.append_variant(variant)?;
        } else if prints {
            let value = narrow.map_or_else(
                || Value::at(from, array, row),
                |numbers| Value::Number(numbers.value(row).into()),
            );
            text.clear();
            format::write_value(&mut text, from, &value, formats);
            builder.append_str(&text)?;
        } else {
            builder.append_value(&convert(&Value::at(from, array, row), from, to, formats)?);
        }
        Ok(())
    };
    for row in 0..array.len() {
        match append(&mut builder, row) {
            Ok(()) => {}
            Err(_) if mode == CastMode::Try => builder.append_null(),
            Err(fault) => return Err(describe(fault, &Value::at(from, array, row), from, to, formats, mode)),
        }
    }
    Ok(builder.finish())
}
