//! Table data: immutable Parquet micro-partitions, written once and read by field id.
//!
//! A partition that [`PartitionWriter::finish`] returns is either bytes for the catalog to hold, or a file
//! that is on disk together with its folder entry. Every byte read back is checked against the partition's
//! checksum before it is decoded. `docs/storage-format.md` describes the bytes.

mod bucket;
mod cache;
mod codes;
mod column;
mod compress;
mod container;
mod decode;
mod dictionary;
mod directory;
mod disk;
mod export;
mod files;
mod layout;
mod leaf;
pub(crate) mod lease;
mod numbers;
mod pack;
mod page;
mod picks;
mod prefix;
mod reader;
mod shredded;
mod snappy;
mod source;
mod stats;
mod strings;
mod unpack;
mod views;
mod words;
mod writer;

use std::ops::Range;

use bytes::Bytes;

pub use bucket::Bucket;
pub use directory::ListedPage;
pub use disk::DiskSpace;
pub use export::ExportedFile;
pub use files::PartitionFiles;
use files::UncommittedFile;
pub use leaf::Picked;
pub use picks::Picks;
pub(crate) use prefix::PrefixRange;
pub use reader::{PartitionReader, WantedColumn};
pub use stats::{Bounds, ColumnStats, PartitionStats};
pub use writer::PartitionWriter;
pub(crate) use writer::{PARTITION_ROWS_MAX, input_bytes};

use crate::PartitionId;
use crate::catalog::rows::ROW_ID_FIELD;

/// Where a partition's Parquet bytes are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PartitionData {
    /// In the catalog, with the partition's record.
    Inline(Bytes),
    /// In the file with this key.
    File(String),
}

/// A written partition that no commit names yet.
#[derive(Debug)]
pub struct NewPartition {
    pub data: PartitionData,
    pub rows: u64,
    pub bytes: u64,
    /// XXH3-64 of the footer, which lists the same hash of every column chunk.
    pub checksum: u64,
    pub stats: PartitionStats,
    /// Its id and its first row's, if they were drawn ahead of its commit.
    pub(crate) reserved: Option<(PartitionId, u64)>,
    file: Option<UncommittedFile>,
}

impl NewPartition {
    /// The range that its rows' ids lie in, if it stores them.
    pub(crate) fn stored_row_ids(&self) -> Option<Range<u64>> {
        let Bounds::Integer(min, max) = *self.stats.column(ROW_ID_FIELD)?.bounds.as_ref()? else {
            return None;
        };
        Some(min as u64..max as u64 + 1)
    }

    /// Leaves the file on disk; merely dropping the partition deletes it. Call this before a commit that
    /// names the partition can reach the disk: should that commit fail, the next start sweeps the file.
    pub fn keep(self) {
        if let Some(file) = self.file {
            file.keep();
        }
    }
}

#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
