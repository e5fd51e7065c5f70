//! A decoded column, still in the file's own types.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use moulin_types::{SqlType, StoredPage};

use super::avro::Datums;
use super::meaning::Meaning;
use super::views::Strings;

/// One value for each row. Cheap to clone.
#[derive(Clone, Debug)]
pub(crate) struct Values {
    pub(super) nulls: Option<NullBuffer>,
    pub(super) kind: Kind,
}

#[derive(Clone, Debug)]
pub(super) enum Kind {
    /// A null row holds zero, or no bytes.
    Scalars(Meaning, Stored),
    /// In order of name, as a VARIANT keeps them.
    Struct(Arc<[(String, Values)]>),
    /// Row `n` has the items from `offsets[n]` to `offsets[n + 1]`.
    List {
        offsets: ScalarBuffer<u32>,
        items: Arc<Values>,
    },
    /// As a list, but it becomes an object.
    Map {
        offsets: ScalarBuffer<u32>,
        keys: Arc<Values>,
        values: Arc<Values>,
    },
    /// Each row's branch, and its place in that branch.
    Union {
        choices: Arc<[(u8, u32)]>,
        branches: Arc<[Values]>,
    },
    /// The struct that holds a Parquet VARIANT.
    Shredded(Arc<Values>),
    Datums(Datums),
    Variants(ArrayRef),
}

#[derive(Clone, Debug)]
pub(super) enum Stored {
    Words(ScalarBuffer<i64>),
    Wide(ScalarBuffer<i128>),
    Bytes(Strings),
}

impl Values {
    pub(super) fn new(nulls: Option<NullBuffer>, kind: Kind) -> Self {
        Self { nulls: nulls.filter(|nulls| nulls.null_count() > 0), kind }
    }

    pub(super) fn of_fields(nulls: Option<NullBuffer>, mut fields: Vec<(String, Self)>) -> Self {
        fields.sort_by(|(left, _), (right, _)| left.cmp(right));
        Self::new(nulls, Kind::Struct(fields.into()))
    }

    pub(super) fn of_variants(variants: &ArrayRef) -> Self {
        Self::new(variants.nulls().cloned(), Kind::Variants(Arc::clone(variants)))
    }

    #[inline]
    pub(super) fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    pub(super) fn field(&self, name: &str) -> Option<&Self> {
        let Kind::Struct(fields) = &self.kind else { return None };
        fields.iter().find_map(|(candidate, values)| (candidate == name).then_some(values))
    }

    /// The bytes in a row that is not null.
    pub(super) fn bytes_at(&self, row: usize) -> Option<&[u8]> {
        match &self.kind {
            Kind::Scalars(_, Stored::Bytes(bytes)) if !self.is_null(row) => Some(bytes.value(row)),
            _ => None,
        }
    }

    pub(super) fn stored_page(&self) -> Option<StoredPage> {
        let Kind::Scalars(_, Stored::Bytes(strings)) = &self.kind else { return None };
        strings.page.as_deref().cloned()
    }

    /// See [`Meaning::for_column`].
    pub(super) fn for_column(&self, column: SqlType, is_cast: bool) -> Self {
        let mut values = self.clone();
        if let Kind::Scalars(meaning, _) = &mut values.kind {
            *meaning = meaning.for_column(column, is_cast);
        }
        values
    }
}

/// Puts values that were stored without their nulls at their rows.
pub(super) fn spread<T: Copy + Default>(dense: Vec<T>, nulls: Option<&NullBuffer>) -> Vec<T> {
    let Some(nulls) = nulls.filter(|nulls| nulls.null_count() > 0) else { return dense };
    let mut rows = vec![T::default(); nulls.len()];
    nulls.valid_indices().zip(dense).for_each(|(row, value)| rows[row] = value);
    rows
}
