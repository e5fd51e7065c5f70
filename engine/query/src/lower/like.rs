//! LIKE with a pattern of several words between percent signs, which Arrow would run as a regular expression.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray};
use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, ScalarUDF};
use memchr::memmem::Finder;

use super::step::Step;
use super::udf;

/// `None` for any other pattern. One with a fixed start stays with DataFusion, which skips partitions by it.
pub(super) fn words_in_order(text: &Expr, pattern: &Expr) -> Option<Expr> {
    let pattern = pattern.as_literal()?.try_as_str()??;
    let between = pattern.strip_prefix('%')?.strip_suffix('%')?;
    (between.contains('%') && !between.contains(['_', '\\'])).then(|| words(pattern).call(vec![text.clone()]))
}

pub(super) fn words(pattern: &str) -> ScalarUDF {
    let words: Vec<_> =
        pattern.trim_matches('%').split('%').map(|word| Finder::new(word).into_owned()).collect();
    let step = Step::Words { pattern: pattern.to_owned() };
    udf::function(step, format!("like {pattern:?}"), DataType::Boolean, move |args| {
        let matches = |text: &str| {
            let after = |rest: &[u8], word: &Finder| word.find(rest).map(|at| at + word.needle().len());
            words.iter().try_fold(text.as_bytes(), |rest, word| Some(&rest[after(rest, word)?..])).is_some()
        };
        Ok(Arc::new(BooleanArray::from_unary(args[0].as_string_view(), matches)))
    })
}
