//! Everything that Moulin keeps in its data folder: the catalog, table partitions, the load ledger and
//! the pipes' queues.
//!
//! [`Store::commit`] is the only way to change any of it. What one commit writes becomes visible and
//! durable together, so rows and the record of where they came from can never disagree.

mod catalog;
pub mod cluster;
pub mod derived;
pub mod durable;
pub mod encryption;
mod grants;
mod history;
pub mod inspection;
pub mod layout;
pub mod ledger;
pub mod logins;
pub mod maintenance;
pub mod metering;
pub mod outbox;
mod ownership;
pub mod partition;
pub mod pipe_queue;
pub mod positions;
pub mod query_log;
pub mod registry;
mod store;
pub mod tally;
pub mod tasks;

pub use catalog::change_log::Change;
pub use catalog::columns::{Check, Column, Evolution, TableSchema};
pub use catalog::commit::{Commit, Transaction};
pub use catalog::deletion::{Deletion, RowChanges};
pub use catalog::news::{News, Topic};
pub use catalog::object::{NewObject, Object, ObjectId, ObjectKind, SessionKey};
pub use catalog::policies::PolicyReference;
pub use catalog::reader::{ReadGuard, Reader};
pub use catalog::rows::{Addresses, RowReader};
pub use catalog::sequence::{NEXT_VALUE_FUNCTION, Sequence, SequenceState};
pub use catalog::table::{Origin, Partition, PartitionId, TableSize, TableSnapshot};
pub use catalog::uncommitted::UncommittedRows;
pub use grants::{Grant, Privilege};
pub use history::{
    Committed, DeletedCopies, HistoryHeld, Instant, Reach, RetentionSetting, RowDelta, Stream, StreamMode,
    StreamSpec,
};
pub use maintenance::pins::Pin;
pub use store::Store;
