//! Decides from a partition's page directories which of its rows cannot pass a filter.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, UInt64Array};
use arrow::datatypes::SchemaRef;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column, ScalarValue};
use datafusion::physical_optimizer::pruning::PruningPredicate;
use moulin_storage::partition::ListedPage;
use roaring::RoaringBitmap;

use super::prune::integer_scalar;

/// `columns` are the fields of `schema`, which the predicate is over.
pub(super) fn rows_that_cannot_pass(
    predicate: &PruningPredicate,
    schema: &SchemaRef,
    columns: &[Option<Vec<ListedPage>>],
) -> RoaringBitmap {
    let mut rows = RoaringBitmap::new();
    let Some(first) = columns.iter().flatten().next() else { return rows };
    let keep = predicate.prune(&Pages { schema, columns, first }).unwrap_or_default();
    for (page, _) in first.iter().zip(keep).filter(|(_, keep)| !keep) {
        rows.insert_range(page.rows.clone());
    }
    rows
}

struct Pages<'a> {
    schema: &'a SchemaRef,
    columns: &'a [Option<Vec<ListedPage>>],
    /// A column counts only if its pages have the same rows as these.
    first: &'a [ListedPage],
}

impl Pages<'_> {
    fn of(&self, column: &Column) -> Option<&[ListedPage]> {
        let pages = self.columns[self.schema.index_of(&column.name).ok()?].as_deref()?;
        pages.iter().map(|page| &page.rows).eq(self.first.iter().map(|page| &page.rows)).then_some(pages)
    }

    fn bounds(&self, column: &Column, side: fn((i64, i64)) -> i64) -> Option<ArrayRef> {
        let data_type = self.schema.field_with_name(&column.name).ok()?.data_type();
        let unknown = ScalarValue::try_new_null(data_type).ok()?;
        let bound = |page: &ListedPage| integer_scalar(side(page.bounds?).into(), data_type);
        ScalarValue::iter_to_array(self.of(column)?.iter().map(|page| bound(page).unwrap_or(unknown.clone())))
            .ok()
    }
}

impl PruningStatistics for Pages<'_> {
    fn num_containers(&self) -> usize {
        self.first.len()
    }

    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bounds(column, |(min, _)| min)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bounds(column, |(_, max)| max)
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        Some(Arc::new(UInt64Array::from_iter_values(self.of(column)?.iter().map(|page| page.nulls.into()))))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(UInt64Array::from_iter_values(self.first.iter().map(|page| page.rows.len() as u64))))
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
