//! Canonical keys: what values compare, join, group and sort by, where their own bits will not do.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryViewBuilder};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use datafusion::logical_expr::{Expr, ScalarUDF};
use moulin_kernels::{Collation, flip_negative};
use moulin_types::form::{TZ_OFFSET_BITS, WIDE, wide_array};
use moulin_types::{SqlType, TimestampKind, variant};

use super::step::Step;
use super::value::Lowered;
use super::{number, udf};
use crate::tree::Collated;

/// The key of a type whose equal values can differ in their bits.
pub(super) fn canonical(value: &Lowered) -> Option<Expr> {
    let function = match value.sql_type {
        SqlType::Float => of_float(),
        SqlType::Timestamp { kind: TimestampKind::Tz, .. } => of_instant(),
        SqlType::Variant | SqlType::Object | SqlType::Array => of_variant(),
        _ => of_collated(value.collation.as_ref()?.collation.clone()),
    };
    Some(function.call(vec![value.expr.clone()]))
}

pub(super) fn of_float() -> ScalarUDF {
    udf::function(Step::FloatKey, "float_key", DataType::Int64, |args| {
        // Adding zero turns -0.0 into 0.0.
        let key = |float: f64| flip_negative((float + 0.0).to_bits() as i64);
        Ok(Arc::new(args[0].as_primitive::<Float64Type>().unary::<_, Int64Type>(key)))
    })
}

pub(super) fn of_instant() -> ScalarUDF {
    udf::function(Step::InstantKey, "instant", WIDE, |args| {
        Ok(wide_array(args[0].as_primitive::<Decimal128Type>().unary(|packed| packed >> TZ_OFFSET_BITS)))
    })
}

pub(super) fn of_variant() -> ScalarUDF {
    udf::function(Step::VariantKey, "variant_key", DataType::BinaryView, |args| {
        Ok(variant::canonical_key(&args[0]))
    })
}

pub(super) fn of_collated(collation: Collation) -> ScalarUDF {
    let (step, label) = (Step::CollationKey(collation.clone()), format!("key {}", collation.specification()));
    udf::function(step, label, DataType::BinaryView, move |args| {
        let (mut keys, mut key) = (BinaryViewBuilder::with_capacity(args[0].len()), Vec::new());
        for text in args[0].as_string_view() {
            key.clear();
            keys.append_option(text.map(|text| collation.write_key(text, &mut key)).and(Some(&key)));
        }
        Ok(Arc::new(keys.finish()))
    })
}

pub(super) fn of(value: Lowered) -> Expr {
    canonical(&value).unwrap_or(value.expr)
}

pub(super) fn float_from_key(key: Expr) -> Expr {
    to_float().call(vec![key])
}

pub(super) fn to_float() -> ScalarUDF {
    udf::function(Step::FloatFromKey, "float_from_key", DataType::Float64, |args| {
        let float = |key| f64::from_bits(flip_negative(key) as u64);
        Ok(Arc::new(args[0].as_primitive::<Int64Type>().unary::<_, Float64Type>(float)) as ArrayRef)
    })
}

/// Keys of one Arrow type for values that are compared with each other. A column is left as it is
/// wherever the other values can take its scale and form, so that the scan can prune by it.
pub(super) fn comparable(values: Vec<Lowered>) -> Vec<Expr> {
    let scale = values.iter().map(|value| value.sql_type.number_scale()).max().unwrap_or(0);
    let collation = Collated::strongest(values.iter().map(|value| &value.collation));
    let comparable =
        |value| Lowered { collation: collation.clone(), ..number::rescale_to_compare(value, scale) };
    let values = values.into_iter().map(comparable).collect();
    Lowered::align(values).into_iter().map(of).collect()
}
