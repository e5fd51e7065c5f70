//! What another process needs to make the same kernel or fold.

use std::sync::Arc;

use moulin_kernels::{Collation, SortKey};
use moulin_types::variant::PathStep;
use moulin_types::{Result, SqlType, TextFormats, Value};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(crate) enum Recipe {
    BuiltIn(Transcript),
    FromText(Transcript, SqlType),
    ToText(Transcript),
    Unscaled,
    AtPath(Vec<PathStep>),
    Get { by_variant: bool },
    GetPath,
    LikePattern { escape: Option<char> },
    Folded(Collation),
    NotNull { column: String },
    AtMostOneRow,
    Identical,
    RowId { salt: u64 },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct FoldRecipe {
    pub transcript: Transcript,
    pub distinct: bool,
    pub order: Vec<SortKey>,
}

/// All that a built-in function's definition learnt of its call. Given the same answers, it defines the same.
#[derive(Serialize, Deserialize)]
pub(crate) struct Transcript {
    pub name: String,
    pub formats: Arc<TextFormats>,
    pub answers: Vec<Answer>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Answer {
    Types(Vec<SqlType>),
    Collation(Option<Collation>),
    Coerced(Result<()>),
    Constant(Option<Result<Value>>),
}
