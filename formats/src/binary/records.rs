//! What the three readers have in common: a file is runs of records, whose columns decode on demand.

use std::fmt::Debug;
use std::sync::Arc;

use moulin_types::Result;

use super::values::Values;
use crate::{Limits, Target};

/// A block and its batch should stay in the processor's cache until they are encoded.
const BLOCK_ROWS_MAX: usize = 8192;
/// Long rows make shorter blocks only past this, as each block has a cost for each column.
const BLOCK_BYTES_MAX: usize = 16 << 20;
const EXPANDED_BYTES_MIN: usize = 64 << 20;

/// The records of one block.
pub(crate) trait Records: Debug + Send + Sync {
    fn count(&self) -> usize;

    /// See [`crate::Block::size`].
    fn size(&self) -> usize;

    /// `None` if the records are not all objects with the same members.
    fn columns(&self) -> Option<&[Target]>;

    /// The columns with these places in [`Self::columns`], which rise.
    fn read(&self, columns: &[usize]) -> Result<Vec<Values>>;

    /// The records themselves.
    fn whole(&self) -> Result<Values>;
}

/// The serial part of reading one file.
pub(crate) trait RecordSource: Send {
    fn columns(&self) -> &[Target];

    fn next_records(&mut self) -> Result<Option<Arc<dyn Records>>>;

    /// See [`crate::Splitter::position`].
    fn position(&self) -> u64;

    /// See [`crate::Splitter::skip_to`]. A file that ends with its index cannot grow by records alone.
    fn skip_to(&mut self, _offset: u64) -> Result<bool> {
        Ok(false)
    }
}

/// The records as objects with only these of their columns.
pub(super) fn objects_of(records: &dyn Records, columns: &[usize]) -> Result<Values> {
    let declared = records.columns().unwrap_or_default();
    let names = columns.iter().map(|column| declared[*column].name.clone());
    Ok(Values::of_fields(None, names.zip(records.read(columns)?).collect()))
}

impl Limits {
    pub(super) fn block_rows(self, bytes_per_row: usize) -> usize {
        self.page_rows_max(bytes_per_row).min(BLOCK_ROWS_MAX)
    }

    /// The most rows of a block that follows a page.
    pub(super) fn page_rows_max(self, bytes_per_row: usize) -> usize {
        (BLOCK_BYTES_MAX / bytes_per_row.max(1)).min(self.block_bytes / 16).max(1)
    }

    /// The most that one block's values may take.
    pub(super) fn expanded_bytes_max(self) -> usize {
        self.record_bytes_max.saturating_mul(2).clamp(EXPANDED_BYTES_MIN, i32::MAX as usize)
    }

    /// The most that the pages and dictionaries of a row group may take at once, given its size in the file.
    pub(super) fn held_bytes_max(self, stored_bytes: u64) -> usize {
        (4 * self.expanded_bytes_max()).saturating_add((stored_bytes as usize).saturating_mul(8))
    }
}
