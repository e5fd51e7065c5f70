//! Rules out partitions by the bounds of their clustering key's expressions.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, UInt64Array};
use arrow::datatypes::{Field, Schema};
use datafusion::catalog::Session;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable, ident};
use moulin_storage::Partition;
use moulin_storage::layout::PartBounds;

use super::TableScan;
use super::prune::{bounds_array, predicate, retain_kept};
use crate::error::into_datafusion;
use crate::layout::Shortcuts;

pub(super) fn narrow_down(
    (scan, shortcuts): (&TableScan, &Shortcuts<Expr>),
    state: &dyn Session,
    filters: &[Expr],
    partitions: &mut Vec<&Partition>,
) -> Result<()> {
    if shortcuts.key_parts.is_empty() || partitions.is_empty() {
        return Ok(());
    }
    // Each expression becomes a column after the table's own.
    let (own, mut fields) = (DFSchema::try_from(Arc::clone(&scan.schema))?, scan.schema.fields().to_vec());
    for (place, expr) in &shortcuts.key_parts {
        let mut name = format!("$KEY{place}");
        while fields.iter().any(|field| *field.name() == name) {
            name.push('_');
        }
        fields.push(Arc::new(Field::new(name, expr.get_type(&own)?, true)));
    }
    let added = &fields[own.fields().len()..];
    let as_column = |node: Expr| {
        Ok(match shortcuts.key_parts.iter().position(|(_, expr)| *expr == node) {
            Some(part) => Transformed::yes(ident(added[part].name())),
            None => Transformed::no(node),
        })
    };
    let mut on_key = Vec::new();
    for filter in filters {
        let Transformed { data, transformed, .. } = filter.clone().transform_down(as_column)?;
        on_key.extend(transformed.then_some(data));
    }
    let Some(predicate) = predicate(state, &on_key, &Arc::new(Schema::new(fields.clone())))? else {
        return Ok(());
    };
    let known = scan.store.read(|reader| reader.key_bounds(scan.snapshot.table_id, shortcuts.signature));
    let known = known.map_err(into_datafusion)?;
    let bounded = Bounded {
        parts: added.iter().zip(&shortcuts.key_parts).map(|(field, (place, _))| (&**field, *place)).collect(),
        partitions: partitions.iter().map(|partition| (partition.rows, known.get(&partition.id))).collect(),
    };
    retain_kept(partitions, predicate.prune(&bounded)?);
    Ok(())
}

struct Bounded<'a> {
    /// Each with its place in the key.
    parts: Vec<(&'a Field, usize)>,
    /// Each one's rows, and the bounds of the whole key.
    partitions: Vec<(u64, Option<&'a Vec<PartBounds>>)>,
}

impl Bounded<'_> {
    fn of(&self, column: &Column) -> Option<(&Field, impl Iterator<Item = Option<&PartBounds>>)> {
        let &(field, place) = self.parts.iter().find(|(field, _)| *field.name() == column.name)?;
        Some((field, self.partitions.iter().map(move |(_, parts)| (*parts)?.get(place))))
    }

    fn bounds(&self, column: &Column, side: usize) -> Option<ArrayRef> {
        let (field, parts) = self.of(column)?;
        bounds_array(parts.map(|part| part?.bounds.as_ref()), side, field.data_type())
    }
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
        Some(Arc::new(self.of(column)?.1.map(|part| Some(part?.nulls)).collect::<UInt64Array>()))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(UInt64Array::from_iter_values(self.partitions.iter().map(|(rows, _)| *rows))))
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
