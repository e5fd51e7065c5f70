//! Lowers aggregate functions onto DataFusion's, in types where those are exact.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray};
use arrow::datatypes::{DataType, Decimal256Type};
use arrow::row::{RowConverter, SortField};
use datafusion::functions_aggregate::any_value::any_value_udaf;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{AggregateUDF, Expr, ScalarUDF, cast, lit};
use moulin_types::form::{WIDE, wide_array};
use moulin_types::{Error, Form, Result, SqlType};

use super::relation::Outputs;
use super::step::Step;
use super::value::{Lowered, Range};
use super::{fold, key, udf};
use crate::tree::{Aggregate, Op};

/// Collects the aggregate calls of one GROUP BY.
pub(super) struct Aggregator<'a> {
    pub calls: Outputs<'a>,
    /// At most this many rows are aggregated.
    pub rows: i128,
}

impl Aggregator<'_> {
    pub fn call_of(&mut self, op: &Op, args: Vec<Lowered>, sql_type: SqlType) -> Result<Lowered> {
        let Op::Aggregate { function, distinct } = op.clone() else {
            return Err(Error::internal("an aggregation holds a scalar function"));
        };
        Ok(self.add(function, distinct, args, sql_type))
    }

    /// The value of `function`, over the columns of the aggregation's result.
    pub fn add(
        &mut self,
        function: Aggregate,
        distinct: bool,
        mut args: Vec<Lowered>,
        sql_type: SqlType,
    ) -> Lowered {
        match function {
            Aggregate::Count => {
                let counted = match args.len() {
                    0 => lit(1_i64),
                    1 if !distinct => args.remove(0).expr,
                    1 => key::of(args.remove(0)),
                    _ => row_key().call(args.into_iter().map(key::of).collect()),
                };
                let expr = self.call(count_udaf(), counted, distinct);
                Lowered {
                    expr,
                    sql_type,
                    form: Form::Narrow,
                    range: Range { min: 0, max: self.rows },
                    collation: None,
                }
            }
            Aggregate::Sum => self.sum(args.remove(0), distinct, sql_type),
            Aggregate::Min | Aggregate::Max => self.extreme(args.remove(0), function == Aggregate::Min),
            Aggregate::AnyValue => self.any_value(args.remove(0)),
            Aggregate::Fold(defined) => {
                let (form, args) = (defined.fold.form, args.into_iter().map(|arg| arg.expr).collect());
                let call =
                    AggregateFunction::new_udf(fold::function(defined), args, false, None, Vec::new(), None);
                Lowered::new(self.calls.add(Expr::AggregateFunction(call)), sql_type, form)
            }
        }
    }

    pub fn any_value(&mut self, value: Lowered) -> Lowered {
        Lowered { expr: self.call(any_value_udaf(), value.expr, false), ..value }
    }

    fn call(&mut self, function: Arc<AggregateUDF>, arg: Expr, distinct: bool) -> Expr {
        let call = AggregateFunction::new_udf(function, vec![arg], distinct, None, Vec::new(), None);
        self.calls.add(Expr::AggregateFunction(call))
    }

    /// DataFusion's SUM wraps, so it runs in the narrowest type that no partial sum can leave.
    fn sum(&mut self, value: Lowered, distinct: bool, sql_type: SqlType) -> Lowered {
        if sql_type == SqlType::Float {
            let total = self.call(sum_udaf(), value.expr, distinct);
            return Lowered { expr: float_sum().call(vec![total]), ..value };
        }
        let range = value.range.union(Range::only(0)).times(self.rows);
        if range.within(Range::of_type(sql_type)) {
            let value = if range.form() == Form::Wide { value.widen_for_kernel() } else { value };
            return Lowered {
                expr: self.call(sum_udaf(), value.expr, distinct),
                sql_type,
                form: value.form,
                range,
                collation: None,
            };
        }
        let total = self.call(sum_udaf(), cast(value.widen().expr, DataType::Decimal256(76, 0)), distinct);
        Lowered::new(sum_as(sql_type).call(vec![total]), sql_type, Form::Wide)
    }

    fn extreme(&mut self, value: Lowered, least: bool) -> Lowered {
        let function = if least { min_udaf() } else { max_udaf() };
        let expr = match value.sql_type {
            // DataFusion's own MIN and MAX of floats mishandle NaN and the infinities.
            SqlType::Float => key::float_from_key(self.call(function, key::of(value.clone()), false)),
            _ => self.call(function, value.expr.clone(), false),
        };
        value.with_expr(expr)
    }
}

/// Passing through a kernel makes the NaN of inf - inf the usual one.
pub(super) fn float_sum() -> ScalarUDF {
    udf::function(Step::FloatSum, "float_sum", DataType::Float64, |args| Ok(Arc::clone(&args[0])))
}

/// Takes totals of 256 bits.
pub(super) fn sum_as(sql_type: SqlType) -> ScalarUDF {
    let limit = Range::of_type(sql_type);
    udf::function(Step::SumAs(sql_type), format!("sum as {sql_type}"), WIDE, move |args| {
        let fits = |total: &i128| Range::only(*total).within(limit);
        let totals = args[0].as_primitive::<Decimal256Type>();
        totals
            .try_unary(|total| total.to_i128().filter(fits).ok_or_else(|| Error::overflow(sql_type)))
            .map(wide_array)
    })
}

/// One key for each row, which is NULL where any of its columns is.
pub(super) fn row_key() -> ScalarUDF {
    udf::function(Step::RowKey, "row_key", DataType::BinaryView, row_keys)
}

fn row_keys(columns: &[ArrayRef]) -> Result<ArrayRef> {
    let fields = columns.iter().map(|column| SortField::new(column.data_type().clone()));
    let rows = RowConverter::new(fields.collect())?.convert_columns(columns)?;
    let keys = rows.iter().enumerate();
    let keys =
        keys.map(|(index, row)| columns.iter().all(|column| column.is_valid(index)).then(|| row.data()));
    Ok(Arc::new(keys.collect::<BinaryViewArray>()))
}
