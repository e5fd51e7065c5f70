//! Clustering and search optimization: two ways for a query to read fewer of a table's partitions.
//!
//! Neither changes a table's rows. What the catalog holds for them describes one immutable partition each, with its
//! deleted rows, and a partition without it is simply read. So their work may stop anywhere, and lag without harm.

mod bloom;
mod definition;
mod depth;
mod filters;
mod history;
mod recluster;
mod runs;
mod sort;
mod survey;
mod values;

use moulin_types::Result;

pub use bloom::hash_values;
pub use definition::{
    CompileKey, Evaluate, Key, KeyDefinition, Layout, SearchOptimization, SearchedColumn, TableLayout,
};
pub use depth::Depths;
pub use filters::Coverage;
pub use history::{HourlyWork, Service, Work};
pub(crate) use recluster::Reach;
pub use survey::PartBounds;

use crate::{ObjectId, PartitionId, Transaction};

impl Transaction<'_> {
    /// Gives a clone's partition what is known of its original.
    pub(crate) fn share_layout(
        &self,
        original: PartitionId,
        table: ObjectId,
        copy: PartitionId,
    ) -> Result<()> {
        self.send(
            "INSERT INTO clustered_partitions (partition_id, table_id, signature, run, is_pending, survey)
             SELECT ?2, ?3, signature, run, is_pending, survey FROM clustered_partitions WHERE partition_id = ?1",
            &[&original, &copy, &table],
        )?;
        self.send(
            "INSERT INTO search_filters (partition_id, table_id, field_id, scale, first_piece, piece_count, byte_count)
             SELECT ?2, ?3, field_id, scale, first_piece, piece_count, byte_count FROM search_filters
             WHERE partition_id = ?1",
            &[&original, &copy, &table],
        )
    }
}
