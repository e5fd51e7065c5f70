//! Arithmetic that never wraps.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array};
use arrow::compute::kernels::arity::try_binary;
use arrow::datatypes::{ArrowPrimitiveType, DataType, Decimal128Type, Float64Type, Int64Type, i256};
use arrow::error::ArrowError;
use datafusion::logical_expr::{Expr, ScalarUDF, lit};
use moulin_types::decimal::{POWERS_OF_TEN, divide, divide_rounded, fits_precision, pow10};
use moulin_types::form::{WIDE, wide_array};
use moulin_types::{Error, ErrorCode, Form, Result, SqlType};
use serde::{Deserialize, Serialize};

use super::step::Step;
use super::udf;
use super::value::{Lowered, Range};
use crate::tree::Arithmetic;

/// Kernels report their two failures as Arrow's, which cost nothing to return.
fn failure(cause: ArrowError, sql_type: SqlType) -> Error {
    match cause {
        ArrowError::DivideByZero => Error::new(ErrorCode::DivisionByZero, "Division by zero"),
        ArrowError::ArithmeticOverflow(_) => Error::overflow(sql_type),
        other => other.into(),
    }
}

/// The value times `10^digits` in 64 bits, if its range proves that it fits.
fn narrow_shifted(value: &Lowered, digits: u8) -> Option<Expr> {
    let factor = i64::try_from(pow10(digits)).ok()?;
    let fits = value.form == Form::Narrow && value.range.times(factor.into()).within(Range::NARROW);
    fits.then(|| if digits == 0 { value.expr.clone() } else { value.expr.clone() * lit(factor) })
}

/// A NUMBER at a scale no smaller than its own. One that passes 128 bits saturates, which leaves it on
/// the right side of every number that it can be compared with.
pub(super) fn rescale_to_compare(value: Lowered, scale: u8) -> Lowered {
    let digits = scale - value.sql_type.number_scale();
    if digits == 0 {
        return value;
    }
    let factor = pow10(digits);
    let sql_type = SqlType::Number { precision: SqlType::PRECISION_MAX, scale };
    let range = value.range.times(factor);
    if let Some(expr) = narrow_shifted(&value, digits) {
        return Lowered { expr, sql_type, form: Form::Narrow, range, collation: None };
    }
    let expr = shift(digits).call(vec![value.widen().expr]);
    Lowered { expr, sql_type, form: Form::Wide, range, collation: None }
}

pub(super) fn shift(digits: u8) -> ScalarUDF {
    let factor = pow10(digits);
    udf::function(Step::Shift { digits }, format!("shift_{digits}"), WIDE, move |args| {
        Ok(wide_array(args[0].as_primitive::<Decimal128Type>().unary(|number| number.saturating_mul(factor))))
    })
}

/// A cast between NUMBERs that the range proves can neither round nor fail.
pub(super) fn exact_cast(value: &Lowered, to: SqlType) -> Option<Lowered> {
    let digits = to.number_scale().checked_sub(value.sql_type.number_scale())?;
    let fits = value.range.times(pow10(digits)).within(Range::of_type(to));
    fits.then(|| Lowered { sql_type: to, ..rescale_to_compare(value.clone(), to.number_scale()) })
}

pub(super) fn arithmetic(left: Lowered, operation: Arithmetic, right: Lowered, sql_type: SqlType) -> Lowered {
    let SqlType::Number { scale, .. } = sql_type else {
        let expr = on_floats(operation).call(vec![left.expr, right.expr]);
        return Lowered::new(expr, SqlType::Float, Form::Narrow);
    };
    let exact = Exact::new(operation, left.sql_type.number_scale(), right.sql_type.number_scale(), scale);
    let range = exact.range(left.range, right.range);
    if range.within(Range::NARROW)
        && range.within(Range::of_type(sql_type))
        && let Some(expr) = exact.unchecked(&left, &right)
    {
        return Lowered { expr, sql_type, form: Form::Narrow, range, collation: None };
    }
    let range = range.clamp(Range::of_type(sql_type));
    let form = range.form();
    let expr = checked(exact, sql_type, form).call(vec![left.expr, right.expr]);
    Lowered { expr, sql_type, form, range, collation: None }
}

pub(super) fn checked(exact: Exact, sql_type: SqlType, form: Form) -> ScalarUDF {
    let precision =
        if let SqlType::Number { precision, .. } = sql_type { precision } else { SqlType::PRECISION_MAX };
    let label = format!("{exact:?} as {sql_type}");
    udf::function(Step::Exact(exact, sql_type, form), label, sql_type.arrow_type(form), move |args| {
        let compute = |a, b| exact.compute(a, b, precision);
        let result = match (Form::of(args[0].data_type()), Form::of(args[1].data_type())) {
            (Form::Narrow, Form::Narrow) => each_row::<Int64Type, Int64Type>(args, form, compute),
            (Form::Narrow, Form::Wide) => each_row::<Int64Type, Decimal128Type>(args, form, compute),
            (Form::Wide, Form::Narrow) => each_row::<Decimal128Type, Int64Type>(args, form, compute),
            (Form::Wide, Form::Wide) => each_row::<Decimal128Type, Decimal128Type>(args, form, compute),
        };
        result.map_err(|cause| failure(cause, sql_type))
    })
}

fn each_row<A, B>(
    args: &[ArrayRef],
    form: Form,
    compute: impl Fn(i128, i128) -> Result<i128, ArrowError>,
) -> Result<ArrayRef, ArrowError>
where
    A: ArrowPrimitiveType<Native: Into<i128>>,
    B: ArrowPrimitiveType<Native: Into<i128>>,
{
    let (left, right) = (args[0].as_primitive::<A>(), args[1].as_primitive::<B>());
    let compute = |a: A::Native, b: B::Native| compute(a.into(), b.into());
    Ok(match form {
        Form::Wide => {
            let result: Decimal128Array = try_binary(left, right, compute)?;
            wide_array(result)
        }
        Form::Narrow => {
            let result: Int64Array = try_binary(left, right, |a, b| Ok(compute(a, b)? as i64))?;
            Arc::new(result)
        }
    })
}

/// An operation on unscaled integers: each operand gains some zeros, then the result loses some digits.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Exact {
    operation: Arithmetic,
    left_zeros: u8,
    right_zeros: u8,
    rounded_digits: u8,
}

impl Exact {
    fn new(operation: Arithmetic, left_scale: u8, right_scale: u8, scale: u8) -> Self {
        let (left_zeros, right_zeros, rounded_digits) = match operation {
            Arithmetic::Multiply => (0, 0, left_scale + right_scale - scale),
            Arithmetic::Divide => (scale + right_scale - left_scale, 0, 0),
            _ => (scale - left_scale, scale - right_scale, 0),
        };
        Self { operation, left_zeros, right_zeros, rounded_digits }
    }

    /// Bounds the results. A bound that passes 128 bits on the way is given up.
    fn range(self, left: Range, right: Range) -> Range {
        let unbounded = Range::around_zero(i128::MAX);
        let factor = |zeros: u8| POWERS_OF_TEN.get(usize::from(zeros)).copied().unwrap_or(i128::MAX);
        let (left, right) = (left.times(factor(self.left_zeros)), right.times(factor(self.right_zeros)));
        if left.magnitude() == i128::MAX || right.magnitude() == i128::MAX {
            return unbounded;
        }
        match self.operation {
            Arithmetic::Add => left.combine(right, i128::saturating_add),
            Arithmetic::Subtract => left.combine(right, i128::saturating_sub),
            Arithmetic::Multiply => match left.combine(right, i128::saturating_mul) {
                product if product.magnitude() == i128::MAX => unbounded,
                product => product.combine(Range::only(pow10(self.rounded_digits)), divide_rounded),
            },
            Arithmetic::Divide => Range::around_zero(left.magnitude()),
            Arithmetic::Modulo => Range::around_zero(left.magnitude().min(right.magnitude())),
        }
    }

    /// DataFusion's own 64-bit operator, for a result that is known to fit.
    fn unchecked(self, left: &Lowered, right: &Lowered) -> Option<Expr> {
        let operation: fn(Expr, Expr) -> Expr = match self.operation {
            Arithmetic::Add => std::ops::Add::add,
            Arithmetic::Subtract => std::ops::Sub::sub,
            Arithmetic::Multiply if self.rounded_digits == 0 => std::ops::Mul::mul,
            _ => return None,
        };
        Some(operation(narrow_shifted(left, self.left_zeros)?, narrow_shifted(right, self.right_zeros)?))
    }

    #[inline]
    fn compute(self, left: i128, right: i128, precision: u8) -> Result<i128, ArrowError> {
        if right == 0 && matches!(self.operation, Arithmetic::Divide | Arithmetic::Modulo) {
            return Err(ArrowError::DivideByZero);
        }
        self.in_128_bits(left, right)
            .or_else(|| self.in_256_bits(left, right))
            .filter(|result| fits_precision(*result, precision))
            .ok_or_else(|| ArrowError::ArithmeticOverflow(String::new()))
    }

    #[inline]
    fn in_128_bits(self, left: i128, right: i128) -> Option<i128> {
        let shift = |value: i128, zeros: u8| match zeros {
            0 => Some(value),
            _ => value.checked_mul(*POWERS_OF_TEN.get(usize::from(zeros))?),
        };
        let (left, right) = (shift(left, self.left_zeros)?, shift(right, self.right_zeros)?);
        match self.operation {
            Arithmetic::Add => left.checked_add(right),
            Arithmetic::Subtract => left.checked_sub(right),
            Arithmetic::Multiply if self.rounded_digits == 0 => left.checked_mul(right),
            Arithmetic::Multiply => {
                Some(divide_rounded(left.checked_mul(right)?, pow10(self.rounded_digits)))
            }
            Arithmetic::Divide => Some(divide_rounded(left, right)),
            Arithmetic::Modulo => Some(divide(left, right).1),
        }
    }

    /// A dividend past 256 bits gives a quotient past 38 digits, so `None` always means overflow.
    #[cold]
    fn in_256_bits(self, left: i128, right: i128) -> Option<i128> {
        let power = |zeros: u8| i256::from_i128(10).checked_pow(zeros.into());
        let left = i256::from_i128(left).checked_mul(power(self.left_zeros)?)?;
        let right = i256::from_i128(right).checked_mul(power(self.right_zeros)?)?;
        let rounded = |dividend: i256, divisor: i256| {
            let remainder = dividend.checked_rem(divisor)?.checked_abs()?;
            let away = remainder >= divisor.checked_abs()? - remainder;
            Some(
                dividend.checked_div(divisor)?
                    + if away { dividend.signum() * divisor.signum() } else { i256::ZERO },
            )
        };
        match self.operation {
            Arithmetic::Add => left.checked_add(right),
            Arithmetic::Subtract => left.checked_sub(right),
            Arithmetic::Multiply => rounded(left.checked_mul(right)?, power(self.rounded_digits)?),
            Arithmetic::Divide => rounded(left, right),
            Arithmetic::Modulo => left.checked_rem(right),
        }?
        .to_i128()
    }
}

pub(super) fn on_floats(operation: Arithmetic) -> ScalarUDF {
    udf::function(
        Step::FloatArithmetic(operation),
        format!("{operation:?}"),
        DataType::Float64,
        move |args| {
            let (left, right) =
                (args[0].as_primitive::<Float64Type>(), args[1].as_primitive::<Float64Type>());
            let result: Result<Float64Array, _> = try_binary(left, right, |a: f64, b: f64| match operation {
                Arithmetic::Add => Ok(a + b),
                Arithmetic::Subtract => Ok(a - b),
                Arithmetic::Multiply => Ok(a * b),
                _ if b == 0.0 => Err(ArrowError::DivideByZero),
                Arithmetic::Divide => Ok(a / b),
                Arithmetic::Modulo => Ok(a % b),
            });
            Ok(Arc::new(result.map_err(|cause| failure(cause, SqlType::Float))?))
        },
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn operations() -> impl Strategy<Value = Exact> {
        use Arithmetic::{Add, Divide, Modulo, Multiply, Subtract};
        (prop::sample::select(vec![Add, Subtract, Multiply, Divide, Modulo]), 0..38u8, 0..38u8, 0..7u8)
            .prop_map(|(operation, left, right, extra)| {
                let scale = match operation {
                    Divide => left + extra,
                    Multiply => (left.max(right) + extra).min(left + right),
                    _ => left.max(right),
                };
                Exact::new(operation, left, right, scale)
            })
    }

    /// Spread evenly over the number of digits.
    fn numbers() -> impl Strategy<Value = i128> {
        (any::<i128>(), 1..=38u8).prop_map(|(bits, digits)| bits % pow10(digits))
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 5000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn the_quick_path_agrees_with_the_wide_one(exact in operations(), a in numbers(), b in numbers()) {
            if b != 0 && let Some(quick) = exact.in_128_bits(a, b) {
                prop_assert_eq!(Some(quick), exact.in_256_bits(a, b));
            }
        }

        #[test]
        fn results_stay_in_the_derived_range(
            exact in operations(),
            mut left in [numbers(), numbers(), numbers()],
            mut right in [numbers(), numbers(), numbers()],
        ) {
            left.sort_unstable();
            right.sort_unstable();
            let range = exact.range(Range { min: left[0], max: left[2] }, Range { min: right[0], max: right[2] });
            for (a, b) in left.into_iter().flat_map(|a| right.map(|b| (a, b))) {
                if let Ok(result) = exact.compute(a, b, 38) {
                    prop_assert!(Range::only(result).within(range), "{a} and {b} give {result}, outside {range:?}");
                }
            }
        }
    }
}
