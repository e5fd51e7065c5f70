//! How far a pipe has got in a source of records: Kafka offsets and streaming channels.
//!
//! A position moves in the commit that adds its rows, and only for the writer that holds its fence. Like a
//! pipe's queue, it belongs to the pipe's name and not to its table.

mod channels;
mod offsets;
#[cfg(test)]
mod tests;

use moulin_types::Result;

pub use channels::{Channel, ChannelError};
pub use offsets::{Fence, PartitionOffset, TopicPartition};

use crate::Transaction;
use crate::ledger::PipeKey;

impl Transaction<'_> {
    pub(crate) fn forget_positions(&self, pipe: PipeKey) -> Result<()> {
        self.execute("DELETE FROM kafka_offsets WHERE pipe_key = ?1", &[&pipe.0])?;
        self.execute("DELETE FROM channels WHERE pipe_key = ?1", &[&pipe.0]).map(drop)
    }
}
