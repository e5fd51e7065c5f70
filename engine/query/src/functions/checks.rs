//! Kernels that give their first argument, or fail.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use moulin_types::{Error, ErrorCode};

use crate::tree::{Forms, Kernel, Recipe};

pub(crate) fn not_null(column: &str) -> Kernel {
    let error = crate::null_in_not_null(column);
    Kernel::new(format!("not null {column}"), Forms::PassThrough, move |args| {
        if args[0].null_count() == 0 { Ok(Arc::clone(&args[0])) } else { Err(error.clone()) }
    })
    .made_by(Recipe::NotNull { column: column.to_owned() })
}

/// The second argument counts a subquery's rows.
pub(crate) fn at_most_one_row() -> Kernel {
    Kernel::new("at most one row", Forms::PassThrough, |args| {
        if args[1].as_primitive::<Int64Type>().iter().any(|count| count > Some(1)) {
            return Err(Error::new(
                ErrorCode::SubqueryRows,
                "Single-row subquery returns more than one row.",
            ));
        }
        Ok(Arc::clone(&args[0]))
    })
    .made_by(Recipe::AtMostOneRow)
}
