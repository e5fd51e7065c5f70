//! COLLATE, and what functions do with collated text.

use std::sync::Arc;

use arrow::array::{AsArray, StringViewArray};
use moulin_kernels::Collation;
use moulin_types::{Error, Result, SqlType};

use super::{Call, Composed};
use crate::tree::{Collated, Forms, Kernel, Op, Recipe, Scalar};
use crate::typing::shared_collation;

pub(super) const FUNCTIONS: &[Composed] = &[
    (
        "COLLATE(text, specification): The text under a collation, also written `text COLLATE 'en-ci'`.",
        collate,
    ),
    ("COLLATION(text): The specification of an expression's collation, or NULL.", |call| {
        Ok(call.about_argument(call.args[0].specification().into()))
    }),
];

fn collate(call: &Call) -> Result<Scalar> {
    if !matches!(call.args[0].sql_type, SqlType::Varchar { .. } | SqlType::Null) {
        return Err(call.wrong_types());
    }
    let specification = call.inspect(|call| call.constant_text(1))?.unwrap_or_default();
    let collated = Collation::parse(&specification)?
        .map(|collation| Arc::new(Collated { collation, is_explicit: true }));
    Ok(call.typer.collate(call.text(0)?, collated))
}

/// Makes a function that looks for one text in another honour their collation, or refuses it.
pub(super) fn prepare(name: &str, args: Vec<Scalar>) -> Result<Vec<Scalar>> {
    match name {
        "CONTAINS" | "STARTSWITH" | "ENDSWITH" => folded(name, args),
        "CONCAT" | "CONCAT_WS" | "LPAD" | "RPAD" | "INSERT" => shared_collation(&args).map(|_| args),
        "TRIM" | "LTRIM" | "RTRIM" if args.len() == 1 => Ok(args),
        "POSITION" | "CHARINDEX" | "REPLACE" | "SPLIT" | "SPLIT_PART" | "STRTOK" | "STRTOK_TO_ARRAY"
        | "TRIM" | "LTRIM" | "RTRIM" => match shared_collation(&args)? {
            Some(shared) if shared.collation.is_insensitive() => Err(refusal(name, &shared.collation)),
            _ => Ok(args),
        },
        _ => Ok(args),
    }
}

fn refusal(name: &str, collation: &Collation) -> Error {
    Error::unsupported(format!("{name} under collation {}", collation.specification()))
}

/// The texts without the differences that their collation ignores.
pub(super) fn folded(name: &str, args: Vec<Scalar>) -> Result<Vec<Scalar>> {
    let Some(shared) = shared_collation(&args)? else { return Ok(args) };
    if shared.collation.drops_characters() {
        return Err(refusal(name, &shared.collation));
    }
    let kernel = folding(shared.collation.clone());
    let fold = |arg: Scalar| match arg.sql_type {
        SqlType::Varchar { .. } => Scalar::new(Op::Kernel(kernel.clone()), vec![arg], SqlType::TEXT),
        _ => arg,
    };
    Ok(args.into_iter().map(fold).collect())
}

pub(super) fn folding(collation: Collation) -> Kernel {
    let recipe = Recipe::Folded(collation.clone());
    Kernel::new(format!("fold {}", collation.specification()), Forms::Wide, move |args| {
        let texts = args[0].as_string_view().iter().map(|text| text.map(|text| collation.fold(text)));
        Ok(Arc::new(texts.collect::<StringViewArray>()))
    })
    .made_by(recipe)
}
