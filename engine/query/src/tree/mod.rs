//! The typed tree: what a query means, with names resolved, casts explicit and nothing said about
//! Arrow forms.

mod flatten;
mod paths;
mod recipe;
mod relation;
mod scalar;
mod window;

pub(crate) use flatten::{Flatten, FlattenColumn};
pub(crate) use paths::StoredPaths;
pub(crate) use recipe::{Answer, FoldRecipe, Recipe, Transcript};
pub(crate) use relation::{JoinKind, Relation, SortKey};
pub(crate) use scalar::{
    Aggregate, Arithmetic, Collated, ColumnId, Draw, Fold, Forms, Kernel, Members, Op, Scalar, Subquery,
    SubqueryKind,
};
pub(crate) use window::{Bound, Frame, Over, Positional, Window, WindowFunction};
