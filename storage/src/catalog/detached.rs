//! Partitions for a process that has the files but no catalog.

use moulin_types::{Error, Result};

use super::table::Partition;
use crate::Store;
use crate::partition::PartitionData;

impl Store {
    /// A copy that holds its bytes, if they are in the catalog.
    pub fn detach(&self, partition: &Partition) -> Result<Partition> {
        let bytes = match self.partition_data(partition)? {
            PartitionData::Inline(bytes) => Some(bytes[..].into()),
            PartitionData::File(_) => None,
        };
        Ok(Partition { uncommitted_bytes: bytes, ..partition.clone() })
    }
}

impl Partition {
    /// Of a copy from [`Store::detach`].
    pub fn detached_data(&self) -> Result<PartitionData> {
        self.data(|| Err(Error::internal("a partition came without its bytes")))
    }
}
