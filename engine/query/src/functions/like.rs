//! LIKE and ILIKE, which have no escape character unless one is given.

use std::sync::Arc;

use arrow::array::{AsArray, StringViewArray};
use moulin_types::{Error, ErrorCode, Result, SqlType, Value, excerpt};

use super::{Call, Composed};
use crate::tree::{Forms, Kernel, Op, Recipe, Scalar};

pub(super) const FUNCTIONS: &[Composed] = &[
    ("ILIKE(text, pattern [, escape]): As LIKE, in any letter case.", like),
    ("LIKE(text, pattern [, escape]): Whether the pattern, with `%` and `_`, matches the whole text.", like),
];

fn like(call: &Call) -> Result<Scalar> {
    let escape = call.args.get(2).map(escape_character).transpose()?;
    matches(call.text(0)?, call.text(1)?, escape, call.name == "ILIKE")
}

pub(crate) fn escape_character(given: &Scalar) -> Result<char> {
    match given.as_literal() {
        Some(Value::Text(text)) => text.parse().ok(),
        _ => None,
    }
    .ok_or_else(|| Error::invalid("ESCAPE takes one character"))
}

pub(crate) fn matches(
    text: Scalar,
    pattern: Scalar,
    escape: Option<char>,
    ignore_case: bool,
) -> Result<Scalar> {
    let pattern = Scalar::new(Op::Kernel(translation(escape)), vec![pattern], SqlType::TEXT);
    Ok(Scalar::predicate(Op::Like { ignore_case }, super::collation::folded("LIKE", vec![text, pattern])?))
}

pub(super) fn translation(escape: Option<char>) -> Kernel {
    Kernel::new(format!("like pattern {escape:?}"), Forms::Wide, move |args| {
        let patterns = args[0].as_string_view().iter();
        let patterns =
            patterns.map(|pattern| pattern.map(|pattern| with_backslashes(pattern, escape)).transpose());
        Ok(Arc::new(patterns.collect::<Result<StringViewArray>>()?))
    })
    .made_by(Recipe::LikePattern { escape })
}

/// The same pattern as Arrow reads it, with the backslash as its escape character.
fn with_backslashes(pattern: &str, escape: Option<char>) -> Result<String> {
    let mut translated = String::with_capacity(pattern.len());
    let mut characters = pattern.chars();
    while let Some(mut character) = characters.next() {
        let is_escaped = Some(character) == escape;
        if is_escaped {
            character = characters.next().ok_or_else(|| {
                let pattern = excerpt(pattern.as_bytes());
                Error::new(
                    ErrorCode::BadValue,
                    format!("LIKE pattern '{pattern}' ends with its escape character"),
                )
            })?;
        }
        if character == '\\' || (is_escaped && matches!(character, '%' | '_')) {
            translated.push('\\');
        }
        translated.push(character);
    }
    Ok(translated)
}
