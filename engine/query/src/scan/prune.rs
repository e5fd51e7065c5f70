//! Decides from what the catalog knows which partitions may hold a row that passes a filter.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, UInt64Array};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column, DFSchema, Result, ScalarValue};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::conjunction_opt;
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use moulin_storage::Partition;
use moulin_storage::partition::{Bounds, WantedColumn};

use super::{TableScan, key_bounds, search};
use crate::error::into_datafusion;

pub(super) fn partitions_to_read<'a>(
    scan: &'a TableScan,
    state: &dyn Session,
    filters: &[Expr],
) -> Result<Vec<&'a Partition>> {
    let mut partitions: Vec<_> = scan.snapshot.partitions.iter().collect();
    if let Some(predicate) = predicate(state, filters, &scan.schema)? {
        let columns = (0..scan.schema.fields().len()).map(|index| scan.wanted(index)).collect();
        let bounded = Bounded { schema: scan.schema.clone(), columns, partitions: partitions.clone() };
        retain_kept(&mut partitions, predicate.prune(&bounded)?);
    }
    if let Some(shortcuts) = &scan.shortcuts {
        key_bounds::narrow_down((scan, shortcuts), state, filters, &mut partitions)?;
        search::narrow_down((scan, &shortcuts.searched), filters, &mut partitions)
            .map_err(into_datafusion)?;
    }
    Ok(partitions)
}

/// The test of bounds for filters over `schema`. `None` without any.
pub(super) fn predicate(
    state: &dyn Session,
    filters: &[Expr],
    schema: &SchemaRef,
) -> Result<Option<PruningPredicate>> {
    let planning_schema = DFSchema::try_from(Arc::clone(schema))?;
    // A filter that cannot be evaluated alone, such as one with a subquery, skips nothing.
    let filters =
        filters.iter().filter_map(|filter| state.create_physical_expr(filter.clone(), &planning_schema).ok());
    let builder = PruningPredicateBuilder::new().with_file_schema(Arc::clone(schema));
    conjunction_opt(filters).map(|filter| builder.try_build(filter)).transpose()
}

pub(super) fn retain_kept(partitions: &mut Vec<&Partition>, keep: Vec<bool>) {
    let mut keep = keep.into_iter();
    partitions.retain(|_| keep.next().unwrap_or(true));
}

/// Each lower (`side` 0) or upper (1) bound as a value of this type, and NULL where there is none.
pub(super) fn bounds_array<'a>(
    all: impl Iterator<Item = Option<&'a Bounds>>,
    side: usize,
    data_type: &DataType,
) -> Option<ArrayRef> {
    let unknown = ScalarValue::try_new_null(data_type).ok()?;
    // The catalog keeps timestamps' bounds in nanoseconds.
    let unit = if matches!(data_type, DataType::Timestamp(..)) { 1000 } else { 1 };
    let bound = |bounds: Option<&Bounds>| {
        Some(match bounds? {
            Bounds::Float(min, max) => ScalarValue::from(f64::from_bits(*[min, max][side])),
            Bounds::Text(min, max) => ScalarValue::Utf8View(Some([min, max][side].clone())),
            Bounds::Binary(min, max) => ScalarValue::BinaryView(Some([min, max][side].clone())),
            Bounds::Integer(min, max) => integer_scalar([min, max][side] / unit, data_type)?,
        })
    };
    ScalarValue::iter_to_array(all.map(|bounds| bound(bounds).unwrap_or(unknown.clone()))).ok()
}

/// Partitions, as their statistics describe the fields of `schema`, which are `columns`.
pub(super) struct Bounded<'a> {
    pub schema: SchemaRef,
    pub columns: Vec<WantedColumn>,
    pub partitions: Vec<&'a Partition>,
}

impl Bounded<'_> {
    fn bounds(&self, column: &Column, side: usize) -> Option<ArrayRef> {
        let (index, field) = self.schema.column_with_name(&column.name)?;
        let wanted = self.columns[index];
        if wanted.sql_type.is_semi_structured() {
            return None;
        }
        let all =
            self.partitions.iter().map(|partition| partition.stats.column(wanted.field_id)?.bounds.as_ref());
        bounds_array(all, side, field.data_type())
    }

    fn counts(&self, count: impl Fn(&Partition) -> u64) -> Option<ArrayRef> {
        Some(Arc::new(UInt64Array::from_iter_values(self.partitions.iter().copied().map(count))))
    }
}

pub(super) fn integer_scalar(value: i128, data_type: &DataType) -> Option<ScalarValue> {
    Some(match data_type {
        DataType::Boolean => ScalarValue::Boolean(Some(value != 0)),
        DataType::Date32 => ScalarValue::Date32(value.try_into().ok()),
        DataType::Int64 => ScalarValue::Int64(value.try_into().ok()),
        DataType::Time64(_) => ScalarValue::Time64Nanosecond(value.try_into().ok()),
        DataType::Timestamp(..) => ScalarValue::TimestampMicrosecond(value.try_into().ok(), None),
        &DataType::Decimal128(precision, scale) => ScalarValue::Decimal128(Some(value), precision, scale),
        _ => return None,
    })
}

impl PruningStatistics for Bounded<'_> {
    fn num_containers(&self) -> usize {
        self.partitions.len()
    }

    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bounds(column, 0)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bounds(column, 1)
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        // A semi-structured column may stand for a path in it, which is NULL more often.
        let wanted = self.columns[self.schema.index_of(&column.name).ok()?];
        let field_id = Some(wanted.field_id).filter(|_| !wanted.sql_type.is_semi_structured())?;
        self.counts(|partition| partition.stats.column(field_id).map_or(partition.rows, |stats| stats.nulls))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        self.counts(|partition| partition.rows)
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
