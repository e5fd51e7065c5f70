//! Turns the typed tree into a DataFusion plan.
//!
//! This is where each value gets its Arrow form. A NUMBER is narrow where the tables' statistics prove
//! that it fits, and DataFusion's own operators, which wrap, are used only under such a proof.
//! Everything else goes through checked kernels, so no result depends on the form.

mod aggregate;
mod conceal;
mod daily;
pub(crate) mod fold;
mod key;
mod layout;
mod like;
mod number;
mod operator;
mod relation;
mod scalar;
mod step;
mod udf;
mod value;

pub(crate) use layout::compile_compared;
pub(crate) use relation::lower_query;
pub(crate) use scalar::{Columns, compile, constant, formats_digest};
pub(crate) use step::{Origin, Step};
pub(crate) use value::{Lowered, arrow_type};
