//! The aggregates that DataFusion lacks, or has with other answers. COUNT, SUM, MIN and MAX are its own.

pub mod bitmap;
pub mod bits;
pub mod cardinality;
pub mod collect;
pub mod digest;
pub mod frequency;
pub mod gather;
pub mod percentile;
pub mod similarity;
pub mod sketch;
pub mod statistics;

use moulin_types::variant::{Variant, VariantObject, VariantValue, VariantWriter};
use moulin_types::{Error, SqlType, TypedValue, Value, decimal};

use crate::call::bad_value;
use crate::semi_structured::as_text;

fn bad_state(estimator: &str) -> Error {
    bad_value(format!("The value is not a state of {estimator}"))
}

/// An estimator's state as users store it: an OBJECT that names its `type`.
fn write_type(writer: &mut VariantWriter, name: &str) {
    writer.key("type");
    writer.text(name);
}

fn has_type(state: VariantObject, name: &str) -> bool {
    state.get("type").and_then(as_text) == Some(name)
}

fn as_integer(value: Variant) -> Option<i128> {
    match value.get() {
        VariantValue::Scalar(TypedValue {
            sql_type: SqlType::Number { scale: 0, .. },
            value: Value::Number(integer),
        }) => Some(integer),
        _ => None,
    }
}

fn as_float(value: Variant) -> Option<f64> {
    match value.get() {
        VariantValue::Scalar(TypedValue { value: Value::Float(float), .. }) => Some(float),
        VariantValue::Scalar(TypedValue { sql_type, value: Value::Number(unscaled) }) => {
            Some(decimal::to_float(unscaled, sql_type.number_scale()))
        }
        _ => None,
    }
}

/// The array of integers under a key.
fn integers<T: TryFrom<i128>>(object: VariantObject, key: &str) -> Option<Vec<T>> {
    object.get(key)?.as_array()?.iter().map(|element| as_integer(element)?.try_into().ok()).collect()
}
