//! Lowers a table's clustering key and searched columns as a comparison would.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::PhysicalExpr;
use moulin_types::Result;

use super::key;
use super::scalar::{Columns, lower, physical};
use crate::layout::Shortcuts;
use crate::tree::Scalar;

/// Prepares the form in which a scalar is compared, to be evaluated on batches of `schema`.
pub(crate) fn compile_compared(
    scalar: &Scalar,
    columns: &Columns,
    schema: &DFSchema,
) -> Result<Arc<dyn PhysicalExpr>> {
    physical(&key::of(lower(scalar, columns)?), schema)
}

pub(super) fn shortcuts(bound: &Shortcuts<Scalar>, columns: &Columns) -> Result<Shortcuts<Expr>> {
    let (mut key_parts, mut searched) = (Vec::new(), Vec::new());
    for (place, part) in &bound.key_parts {
        // A column has bounds of its own.
        let compared = Some(key::of(lower(part, columns)?)).filter(|expr| expr.try_as_col().is_none());
        key_parts.extend(compared.map(|expr| (*place, expr)));
    }
    for (column, value) in &bound.searched {
        let value = lower(value, columns)?;
        // It is widened for a comparison with any value that needs that.
        if value.sql_type.has_two_forms() {
            searched.push((column.clone(), key::of(value.clone().widen())));
        }
        searched.push((column.clone(), key::of(value)));
    }
    Ok(Shortcuts { signature: bound.signature, key_parts, searched })
}
