//! Tables as Apache Iceberg has them, in format version 2, for other engines to read.
//!
//! A load describes the table's current version as one snapshot, whose data files are its partitions. Manifests and
//! delete files exist only in memory. The snapshot is lent under a pass, which opens the files of that one table
//! for as long as its holder may select from it. No file is deleted while a lent snapshot names it.

mod access;
mod catalog;
mod deletes;
mod loans;
mod manifest;
mod schema;
mod snapshot;
mod stored;

pub use access::Caller;
pub use catalog::{Catalog, File, Loaded};
pub use loans::Pass;
pub use snapshot::BUCKET;
