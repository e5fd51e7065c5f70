//! Paths into a VARIANT, such as `a.b[0]`.

use arrow::array::{Array, ArrayRef, BinaryViewArray, ByteView, NullBufferBuilder, make_view};
use serde::{Deserialize, Serialize};

use super::column::assemble;
use super::{Variant, VariantColumn};
use crate::{Error, ErrorCode, Result};

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum PathStep {
    Key(String),
    Index(usize),
}

impl<'a> Variant<'a> {
    /// `None`, which is SQL NULL, where the path leads nowhere.
    pub fn at_path(self, path: &[PathStep]) -> Option<Variant<'a>> {
        path.iter().try_fold(self, |variant, step| match step {
            PathStep::Key(key) => variant.as_object()?.get(key),
            PathStep::Index(index) => variant.as_array()?.get(*index),
        })
    }
}

/// What each row has at `path`, sharing the column's memory.
pub fn get_path(array: &dyn Array, path: &[PathStep]) -> ArrayRef {
    let column = VariantColumn::new(array);
    let mut nulls = NullBufferBuilder::new(array.len());
    let views: Vec<u128> = column
        .iter()
        .zip(column.values.views())
        .map(|(row, view)| {
            let found = row.and_then(|whole| Some((whole, whole.at_path(path)?)));
            nulls.append(found.is_some());
            found.map_or(0, |(whole, part)| {
                // A part too long to be inline comes from a whole that is not inline either.
                let ByteView { buffer_index, offset, .. } = ByteView::from(*view);
                let start = (part.value.as_ptr().addr() - whole.value.as_ptr().addr()) as u32;
                make_view(part.value_bytes(), buffer_index, offset.wrapping_add(start))
            })
        })
        .collect();
    // SAFETY: each view is empty, inline, or a part of a valid view of the same buffers.
    let values =
        unsafe { BinaryViewArray::new_unchecked(views.into(), column.values.data_buffers().to_vec(), None) };
    assemble(column.metadata.clone(), values, nulls.finish())
}

/// Reads the text that `GET_PATH` takes: `a.b[0]`, `"a b".c`, `['a b']`.
pub fn parse_path(text: &str) -> Result<Vec<PathStep>> {
    let mut steps = Vec::new();
    let mut rest = text;
    while !rest.is_empty() || steps.is_empty() {
        let (step, after) = split_step(rest, steps.is_empty())
            .ok_or_else(|| Error::new(ErrorCode::BadValue, format!("Invalid extraction path '{text}'")))?;
        steps.push(step);
        rest = after;
    }
    Ok(steps)
}

fn split_step(text: &str, is_first: bool) -> Option<(PathStep, &str)> {
    let key = |(key, after): (&str, _)| (PathStep::Key(key.to_owned()), after);
    if let Some(inside) = text.strip_prefix('[') {
        let Some(quote) = inside.chars().next().filter(|first| matches!(first, '\'' | '"')) else {
            let (index, after) = inside.split_once(']')?;
            return Some((PathStep::Index(index.trim().parse().ok()?), after));
        };
        let (name, after) = inside[1..].split_once(quote)?;
        return Some(key((name, after.strip_prefix(']')?)));
    }
    let text = if is_first { text } else { text.strip_prefix(['.', ':'])? };
    match text.strip_prefix('"') {
        Some(quoted) => quoted.split_once('"').map(key),
        None => Some(text.split_at(text.find(['.', ':', '[']).unwrap_or(text.len())))
            .filter(|(name, _)| !name.is_empty())
            .map(key),
    }
}
