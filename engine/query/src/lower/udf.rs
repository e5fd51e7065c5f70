//! Runs our kernels as DataFusion functions.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::exec_err;
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use moulin_types::Result;

use super::step::Step;
use crate::error::into_datafusion;
use crate::tree::Draw;

type Compute = dyn Fn(&[ArrayRef], usize) -> Result<ArrayRef> + Send + Sync;

/// DataFusion merges calls with equal labels, arguments and result types.
pub(super) fn function(
    step: Step,
    label: impl Into<String>,
    result: DataType,
    compute: impl Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync + 'static,
) -> ScalarUDF {
    function_with(Volatility::Immutable, Some(step), label, result, compute)
}

pub(super) fn function_with(
    volatility: Volatility,
    step: Option<Step>,
    label: impl Into<String>,
    result: DataType,
    compute: impl Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync + 'static,
) -> ScalarUDF {
    let signature = Signature::variadic_any(volatility);
    let compute = Box::new(move |args: &[ArrayRef], _| compute(args));
    ScalarUDF::from(Udf { label: label.into(), signature, result, compute, step })
}

/// Volatile, so that DataFusion neither folds it into a constant nor evaluates it twice for a row.
pub(super) fn next_value(draw: &Draw) -> Expr {
    let (label, source) = (format!("draw {}", draw.occurrence.0), Arc::clone(&draw.source));
    let compute = move |_: &[ArrayRef], rows| Ok(Arc::new(Int64Array::from(source(rows)?)) as ArrayRef);
    let signature = Signature::nullary(Volatility::Volatile);
    ScalarUDF::from(Udf { label, signature, result: DataType::Int64, compute: Box::new(compute), step: None })
        .call(Vec::new())
}

pub(super) struct Udf {
    label: String,
    signature: Signature,
    result: DataType,
    compute: Box<Compute>,
    pub step: Option<Step>,
}

impl fmt::Debug for Udf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label)
    }
}

impl PartialEq for Udf {
    fn eq(&self, other: &Self) -> bool {
        self.label == other.label && self.result == other.result
    }
}

impl Eq for Udf {}

impl Hash for Udf {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.label.hash(state);
    }
}

impl ScalarUDFImpl for Udf {
    fn name(&self) -> &str {
        &self.label
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> DataFusionResult<DataType> {
        Ok(self.result.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        // To learn whether a condition on a join's key also holds on the other side, DataFusion tries it on a column `?`
        // that has no type. It takes an error for a no.
        if call.arg_fields.iter().any(|arg| arg.data_type().is_null() && arg.name().contains('?')) {
            return exec_err!("{} needs typed arguments", self.label);
        }
        let arrays = call.args.into_iter().map(|arg| arg.into_array(call.number_rows));
        let arrays = arrays.collect::<DataFusionResult<Vec<_>>>()?;
        let result = (self.compute)(&arrays, call.number_rows).map_err(into_datafusion)?;
        Ok(ColumnarValue::Array(with_one_nan(result)))
    }
}

/// Arrow orders floats by their bits, which puts a NaN with its sign set below every number. With only
/// the positive NaN in circulation, NaN equals itself and is above infinity, as in Snowflake.
fn with_one_nan(array: ArrayRef) -> ArrayRef {
    match array.as_primitive_opt::<Float64Type>() {
        Some(floats) if floats.values().iter().any(|float| float.is_nan()) => {
            Arc::new(floats.unary::<_, Float64Type>(|float| if float.is_nan() { f64::NAN } else { float }))
        }
        _ => array,
    }
}
