//! Variant values as an Arrow column: a struct of `metadata` and `value` views.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, StructArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field, Fields};
use foldhash::HashMap;

use super::encoding::METADATA_VERSION;
use super::keys::KeyId;
use super::{Variant, VariantWriter};
use crate::json::{JsonFault, JsonReader, JsonRules};
use crate::views::Views;

const NO_KEYS: &[u8] = &[METADATA_VERSION, 0, 0];

pub fn arrow_fields() -> Fields {
    static FIELDS: LazyLock<Fields> = LazyLock::new(|| {
        ["metadata", "value"].map(|name| Field::new(name, DataType::BinaryView, true)).to_vec().into()
    });
    FIELDS.clone()
}

/// Reads a semi-structured column.
pub struct VariantColumn<'a> {
    pub(super) nulls: Option<&'a NullBuffer>,
    pub(super) metadata: &'a BinaryViewArray,
    pub(super) values: &'a BinaryViewArray,
}

impl<'a> VariantColumn<'a> {
    pub fn new(array: &'a dyn Array) -> Self {
        let parts = array.as_struct();
        Self {
            nulls: parts.nulls(),
            metadata: parts.column(0).as_binary_view(),
            values: parts.column(1).as_binary_view(),
        }
    }

    /// `None` for SQL NULL.
    #[inline]
    pub fn get(&self, row: usize) -> Option<Variant<'a>> {
        self.nulls
            .is_none_or(|nulls| nulls.is_valid(row))
            .then(|| Variant { metadata: self.metadata.value(row), value: self.values.value(row) })
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Option<Variant<'a>>> {
        (0..self.values.len()).map(|row| self.get(row))
    }
}

/// The values of a semi-structured column; [`crate::ColumnBuilder`] keeps track of SQL NULLs.
#[derive(Debug, Default)]
pub struct VariantColumnBuilder {
    metadata: Views,
    values: Views,
    writer: VariantWriter,
    metadata_by_keys: HashMap<Box<[KeyId]>, u128>,
    /// The metadata of the container that was copied last, and its view.
    copied_metadata: (Vec<u8>, u128),
}

impl VariantColumnBuilder {
    pub(crate) fn len(&self) -> usize {
        self.values.len()
    }

    pub(crate) fn truncate(&mut self, len: usize) {
        self.metadata.truncate(len);
        self.values.truncate(len);
    }

    pub(crate) fn append_json_null(&mut self) {
        self.append(Variant { metadata: NO_KEYS, value: &[0] });
    }

    pub fn append(&mut self, variant: Variant) {
        if variant.is_container() {
            let (latest, view) = &mut self.copied_metadata;
            if latest != variant.metadata {
                variant.metadata.clone_into(latest);
                *view = self.metadata.store(latest);
            }
            self.metadata.push_view(*view);
        } else {
            self.metadata.push(NO_KEYS);
        }
        self.values.push(variant.value_bytes());
    }

    /// Adds the value that `write` writes. Adds nothing if it fails or writes nothing, and says which.
    #[inline]
    pub fn append_with<E>(
        &mut self,
        write: impl FnOnce(&mut VariantWriter) -> Result<(), E>,
    ) -> Result<bool, E> {
        if self.writer.start_row() {
            self.metadata_by_keys.clear();
        }
        write(&mut self.writer)?;
        if self.writer.value.is_empty() {
            return Ok(false);
        }
        let metadata = self.metadata_by_keys.get(self.writer.keys.in_row()).copied().unwrap_or_else(|| {
            let view = self.metadata.store(self.writer.written().metadata);
            self.metadata_by_keys.insert(self.writer.keys.in_row().into(), view);
            view
        });
        self.metadata.push_view(metadata);
        self.values.push(&self.writer.value);
        Ok(true)
    }

    /// Adds a JSON document. Returns false, adding nothing, for blank text or `undefined`, which are SQL NULL.
    pub fn append_json(&mut self, text: &str, rules: JsonRules) -> Result<bool, JsonFault> {
        self.append_with(|writer| JsonReader::new(text, rules).document_into(writer))
    }

    pub(crate) fn finish(&mut self, nulls: Option<NullBuffer>) -> ArrayRef {
        self.metadata_by_keys.clear();
        self.copied_metadata.0.clear();
        assemble(self.metadata.finish_binary(None), self.values.finish_binary(None), nulls)
    }
}

pub(super) fn assemble(
    metadata: BinaryViewArray,
    values: BinaryViewArray,
    nulls: Option<NullBuffer>,
) -> ArrayRef {
    Arc::new(StructArray::new(arrow_fields(), vec![Arc::new(metadata), Arc::new(values)], nulls))
}
