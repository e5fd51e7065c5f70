//! A page of a Parquet file that a partition can take over as it is.

use arrow::array::{Array, AsArray, BinaryViewArray, GenericByteViewArray};
use arrow::buffer::Buffer;
use arrow::datatypes::ByteViewType;

/// PLAIN strings under Snappy, every byte of which has been decoded and found to follow the specification.
#[derive(Clone, Debug)]
pub struct StoredPage {
    /// What it decodes to. At least one is not NULL.
    pub values: BinaryViewArray,
    pub bytes: Buffer,
    /// The length of `bytes` once decompressed.
    pub plain_bytes: usize,
    /// Whether the values follow definition levels of one bit, as in a version 1 page of an optional column.
    pub has_levels: bool,
}

impl StoredPage {
    /// Whether `array` is the very memory that the page was decoded to. A cast, an edit or a filter that changes
    /// anything makes other memory.
    pub fn holds(&self, array: &dyn Array) -> bool {
        array.as_string_view_opt().is_some_and(|texts| self.shares_all_of(texts))
            || array.as_binary_view_opt().is_some_and(|bytes| self.shares_all_of(bytes))
    }

    fn shares_all_of<T: ByteViewType>(&self, array: &GenericByteViewArray<T>) -> bool {
        let (ours, theirs) = (self.values.data_buffers(), array.data_buffers());
        self.values.views().ptr_eq(array.views())
            && self.values.nulls() == array.nulls()
            && ours.len() == theirs.len()
            && ours.iter().zip(theirs).all(|(ours, theirs)| ours.ptr_eq(theirs))
    }
}
