//! Makes kernels and folds again from their recipes.

use std::sync::Arc;

use moulin_kernels::{self as kernels, conversion as text};
use moulin_types::{Error, Result};

use super::transcript::replay;
use super::{Definition, checks, collation, conversion, find, like, semi_structured, tracking};
use crate::tree::{Fold, FoldRecipe, Forms, Kernel, Recipe, Transcript};

fn definition(transcript: &Transcript) -> Option<kernels::Definition> {
    match find(&transcript.name)?.definition {
        Definition::Computed(definition) => Some(definition),
        Definition::Composed(_) => None,
    }
}

fn unknown(transcript: &Transcript) -> Error {
    Error::internal(format_args!("the executor has no function {}", transcript.name))
}

pub(crate) fn kernel(label: &str, recipe: &Arc<Recipe>) -> Result<Kernel> {
    let defined = |defined: kernels::Kernel| Kernel {
        label: label.to_owned(),
        forms: Forms::Either(defined.form),
        compute: defined.compute,
        recipe: Some(Arc::clone(recipe)),
    };
    Ok(match &**recipe {
        Recipe::BuiltIn(transcript) => match definition(transcript) {
            Some(kernels::Definition::Scalar(define)) => {
                defined(replay(transcript, |mut call| define(&mut call))?)
            }
            _ => return Err(unknown(transcript)),
        },
        Recipe::FromText(transcript, to) => {
            defined(replay(transcript, |mut call| text::from_text(&mut call, *to))?)
        }
        Recipe::ToText(transcript) => defined(replay(transcript, |mut call| text::to_text(&mut call))?),
        Recipe::Unscaled => conversion::unscaled(),
        Recipe::AtPath(path) => semi_structured::at_fixed_path(path.clone()),
        Recipe::Get { by_variant } => semi_structured::at_each_key(*by_variant),
        Recipe::GetPath => semi_structured::at_each_path(),
        Recipe::LikePattern { escape } => like::translation(*escape),
        Recipe::Folded(collation) => collation::folding(collation.clone()),
        Recipe::NotNull { column } => checks::not_null(column),
        Recipe::AtMostOneRow => checks::at_most_one_row(),
        Recipe::Identical => tracking::identical(),
        Recipe::RowId { salt } => tracking::row_id(*salt),
    })
}

pub(crate) fn fold(label: &str, recipe: Arc<FoldRecipe>) -> Result<Fold> {
    let FoldRecipe { transcript, distinct, order } = &*recipe;
    let Some(kernels::Definition::Aggregate(define)) = definition(transcript) else {
        return Err(unknown(transcript));
    };
    let fold = replay(transcript, |call| define(&mut call.grouped(*distinct, order.clone())))?;
    Ok(Fold { label: label.to_owned(), fold, recipe })
}
