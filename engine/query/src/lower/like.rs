//! LIKE with a pattern of several words between percent signs, which Arrow would run as a regular expression.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray};
use arrow::datatypes::DataType;
use datafusion::logical_expr::Expr;
use memchr::memmem::Finder;

use super::udf;

/// `None` for any other pattern. One with a fixed start stays with DataFusion, which skips partitions by it.
pub(super) fn words_in_order(text: &Expr, pattern: &Expr) -> Option<Expr> {
    let pattern = pattern.as_literal()?.try_as_str()??;
    let words = pattern.strip_prefix('%')?.strip_suffix('%')?;
    if !words.contains('%') || words.contains(['_', '\\']) {
        return None;
    }
    let words: Vec<_> = words.split('%').map(|word| Finder::new(word).into_owned()).collect();
    Some(udf::call(format!("like {pattern:?}"), vec![text.clone()], DataType::Boolean, move |args| {
        let matches = |text: &str| {
            let after = |rest: &[u8], word: &Finder| word.find(rest).map(|at| at + word.needle().len());
            words.iter().try_fold(text.as_bytes(), |rest, word| Some(&rest[after(rest, word)?..])).is_some()
        };
        Ok(Arc::new(BooleanArray::from_unary(args[0].as_string_view(), matches)))
    }))
}
