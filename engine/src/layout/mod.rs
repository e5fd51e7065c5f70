//! Clustering and search optimization: their definitions, and what tells of them. Maintenance does the work.

pub(crate) mod clustering;
mod history;
pub(crate) mod information;
pub(crate) mod search;

use moulin_storage::layout::Layout;
use moulin_storage::{Object, ObjectId, Reader};
use moulin_types::{ObjectName, Result};
use serde::Deserialize;

pub(crate) use history::{register_views, table_function};

use crate::StatementContext;

impl StatementContext {
    /// An object that has partitions of its own.
    fn resolve_stored_table(&self, reader: &Reader, name: &ObjectName) -> Result<Object> {
        self.resolve_in(reader, self.stored_kind(reader, name)?, name)
    }
}

/// A table's clustering key and the rest of its layout. `None` if it has no use for either.
pub(crate) fn of_table(reader: &Reader, table: ObjectId) -> Result<Option<(Option<String>, Layout)>> {
    // Every query asks this of its tables, so the columns are passed over.
    #[derive(Deserialize)]
    struct Defined {
        cluster_by: Option<String>,
        #[serde(default)]
        layout: Layout,
    }
    let Some(table) = reader.object(table)? else { return Ok(None) };
    let Defined { cluster_by, layout } = table.definition()?;
    Ok((cluster_by.is_some() || layout != Layout::default()).then_some((cluster_by, layout)))
}
