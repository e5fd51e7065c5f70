//! A DataFusion expression together with what is known about its values.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, ScalarUDF, cast, lit};
use moulin_types::decimal::pow10;
use moulin_types::form::{WIDE, to_form};
use moulin_types::{ColumnBuilder, Form, Result, SqlType, TextFormats, Value};

use super::step::Step;
use super::udf;
use crate::error::from_datafusion;
use crate::tree::Collated;

#[derive(Clone)]
pub(crate) struct Lowered {
    pub expr: Expr,
    pub sql_type: SqlType,
    pub form: Form,
    /// Bounds every unscaled value of a NUMBER. Means nothing for other types.
    pub(super) range: Range,
    pub(super) collation: Option<Arc<Collated>>,
}

/// Inclusive bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Range {
    pub min: i128,
    pub max: i128,
}

impl Range {
    pub const NARROW: Self = Self { min: i64::MIN as i128, max: i64::MAX as i128 };

    pub fn only(value: i128) -> Self {
        Self { min: value, max: value }
    }

    pub fn around_zero(magnitude: i128) -> Self {
        Self { min: -magnitude, max: magnitude }
    }

    pub fn of_type(sql_type: SqlType) -> Self {
        match sql_type {
            SqlType::Number { precision, .. } => Self::around_zero(pow10(precision) - 1),
            _ => Self::only(0),
        }
    }

    pub fn magnitude(self) -> i128 {
        self.min.saturating_abs().max(self.max.saturating_abs())
    }

    pub fn within(self, other: Self) -> bool {
        other.min <= self.min && self.max <= other.max
    }

    pub fn union(self, other: Self) -> Self {
        Self { min: self.min.min(other.min), max: self.max.max(other.max) }
    }

    pub fn clamp(self, to: Self) -> Self {
        Self { min: self.min.clamp(to.min, to.max), max: self.max.clamp(to.min, to.max) }
    }

    /// The bounds of an operation that is monotonic in each operand. It must saturate, not wrap.
    pub fn combine(self, other: Self, operation: impl Fn(i128, i128) -> i128) -> Self {
        let along = |a| Self::only(operation(a, other.min)).union(Self::only(operation(a, other.max)));
        along(self.min).union(along(self.max))
    }

    pub fn times(self, factor: i128) -> Self {
        self.combine(Self::only(factor), i128::saturating_mul)
    }

    pub fn form(self) -> Form {
        if self.within(Self::NARROW) { Form::Narrow } else { Form::Wide }
    }
}

/// An untyped NULL is held as a BOOLEAN, which every operator accepts.
pub(crate) fn arrow_type(sql_type: SqlType, form: Form) -> DataType {
    if sql_type == SqlType::Null { DataType::Boolean } else { sql_type.arrow_type(form) }
}

pub(super) fn conversion_to(sql_type: SqlType, form: Form) -> ScalarUDF {
    let convert = move |args: &[ArrayRef]| to_form(sql_type, &args[0], form);
    udf::function(Step::ToForm(sql_type, form), "to_form", arrow_type(sql_type, form), convert)
}

impl Lowered {
    /// Any value that the type and form allow.
    pub fn new(expr: Expr, sql_type: SqlType, form: Form) -> Self {
        let range = Range::of_type(sql_type);
        let range = if form == Form::Narrow { range.clamp(Range::NARROW) } else { range };
        Self { expr, sql_type, form, range, collation: None }
    }

    pub(super) fn literal(value: &Value, sql_type: SqlType) -> Result<Self> {
        let scalar = if *value == Value::Null {
            ScalarValue::try_from(arrow_type(sql_type, Form::Narrow))
        } else {
            let mut builder = ColumnBuilder::new(sql_type, TextFormats::standard(), 1);
            builder.append_value(value);
            ScalarValue::try_from_array(&builder.finish(), 0)
        };
        let scalar = scalar.map_err(from_datafusion)?;
        let range = Range::only(if let Value::Number(number) = value { *number } else { 0 });
        Ok(Self { form: Form::of(&scalar.data_type()), expr: lit(scalar), sql_type, range, collation: None })
    }

    /// The same values, computed by another expression.
    pub(super) fn with_expr(&self, expr: Expr) -> Self {
        Self {
            expr,
            sql_type: self.sql_type,
            form: self.form,
            range: self.range,
            collation: self.collation.clone(),
        }
    }

    /// A number is cast, which DataFusion sees through when it prunes.
    pub(super) fn widen(self) -> Self {
        match (self.sql_type, self.form) {
            (SqlType::Number { .. }, Form::Narrow) => {
                Self { expr: cast(self.expr, WIDE), form: Form::Wide, ..self }
            }
            _ => self.widen_for_kernel(),
        }
    }

    /// Several times quicker than a cast, which checks every value's digits.
    pub(super) fn widen_for_kernel(self) -> Self {
        let sql_type = self.sql_type;
        if self.form == Form::Wide || !sql_type.has_two_forms() {
            return self;
        }
        let expr = conversion_to(sql_type, Form::Wide).call(vec![self.expr]);
        Self { expr, form: Form::Wide, ..self }
    }

    /// Brings values of one type to one form, and to the range that covers them all.
    pub(super) fn align(values: Vec<Self>) -> Vec<Self> {
        let any_wide = values.iter().any(|value| value.form == Form::Wide);
        let range = values.iter().map(|value| value.range).reduce(Range::union).unwrap_or(Range::only(0));
        values
            .into_iter()
            .map(|value| Self { range, ..if any_wide { value.widen() } else { value } })
            .collect()
    }
}
