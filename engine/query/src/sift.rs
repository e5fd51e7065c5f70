//! Evaluating an expression for the rows that it can take, and finding the others.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{concat, take_record_batch};
use datafusion::physical_expr::PhysicalExpr;
use moulin_types::cast::CastMode;
use moulin_types::{Error, ErrorCode, Result};

use crate::error::from_datafusion;
use crate::tree::{Op, Scalar};

/// Gets a row that failed, and the cause. Rows come in order.
pub(crate) type Reject<'a> = &'a mut dyn FnMut(usize, Error);

/// The value with its outermost casts giving NULL in place of an error, if it ends in a cast. Wherever this
/// is not NULL, the value itself is the same.
pub(crate) fn lenient(value: &Scalar) -> Option<Scalar> {
    let (Op::Cast(_, formats), [operand]) = (&value.op, &value.args[..]) else { return None };
    let operand = lenient(operand).unwrap_or_else(|| operand.clone());
    Some(Scalar::new(Op::Cast(CastMode::Try, formats.clone()), vec![operand], value.sql_type))
}

/// The values of `strict`, with NULL in the rows for which it fails.
pub(crate) fn sift(
    strict: &dyn PhysicalExpr,
    lenient: Option<&dyn PhysicalExpr>,
    batch: &RecordBatch,
    reject: Reject,
) -> Result<ArrayRef> {
    if let Ok(values) = try_rows(strict, batch)? {
        return Ok(values);
    }
    // Most bad rows fail a final cast. They are then among the NULLs of one lenient pass.
    if let Some(Ok(values)) = lenient.map(|lenient| try_rows(lenient, batch)).transpose()? {
        let suspects: Vec<_> = (0..values.len() as u32).filter(|&row| values.is_null(row as usize)).collect();
        let batch = take_record_batch(batch, &UInt32Array::from(suspects.clone()))?;
        halve(strict, &batch, 0..suspects.len(), &mut drop, &mut |row, error| {
            reject(suspects[row] as usize, error);
        })?;
        return Ok(values);
    }
    let (null, mut parts) =
        (new_null_array(&strict.data_type(&batch.schema()).map_err(from_datafusion)?, 1), Vec::new());
    halve(
        strict,
        batch,
        0..batch.num_rows(),
        &mut |values| parts.push(values.unwrap_or_else(|| null.clone())),
        reject,
    )?;
    Ok(concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
}

/// Halves rows that fail together until the bad ones stand alone. `keep` gets the values of each run of
/// good rows, and `None` for each bad row.
fn halve(
    expr: &dyn PhysicalExpr,
    batch: &RecordBatch,
    rows: Range<usize>,
    keep: &mut dyn FnMut(Option<ArrayRef>),
    reject: Reject,
) -> Result<()> {
    match try_rows(expr, &batch.slice(rows.start, rows.len()))? {
        Ok(values) => keep(Some(values)),
        Err(error) if rows.len() == 1 => {
            keep(None);
            reject(rows.start, error);
        }
        Err(_) => {
            let middle = rows.start.midpoint(rows.end);
            halve(expr, batch, rows.start..middle, keep, reject)?;
            halve(expr, batch, middle..rows.end, keep, reject)?;
        }
    }
    Ok(())
}

/// The outer error is the machine's, and the inner one some row's.
fn try_rows(expr: &dyn PhysicalExpr, batch: &RecordBatch) -> Result<Result<ArrayRef>> {
    if batch.num_rows() == 0 {
        return Ok(Ok(new_null_array(&expr.data_type(&batch.schema()).map_err(from_datafusion)?, 0)));
    }
    match expr.evaluate(batch).and_then(|value| value.into_array(batch.num_rows())).map_err(from_datafusion) {
        Err(error)
            if error.is_transient() || matches!(error.code(), ErrorCode::Cancelled | ErrorCode::Internal) =>
        {
            Err(error)
        }
        values => Ok(values),
    }
}
