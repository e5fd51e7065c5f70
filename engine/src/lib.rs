//! Sessions and statement execution.
//!
//! A statement that fails, is cancelled or times out has changed nothing. One that succeeds is on disk, or
//! will be with its transaction's COMMIT. Statements about stages, pipes and loading come from an [`Extension`].

mod access;
mod arguments;
mod blocking;
mod context;
mod ddl;
mod deadline;
pub mod derived;
mod dispatch;
mod dml;
mod encryption;
mod engine;
mod explain;
mod frame;
pub mod health;
mod history;
mod in_order;
mod job;
mod journal;
mod layout;
mod listing;
mod maintenance;
mod names;
mod notifier;
mod outcome;
mod parameters;
mod policy;
mod refresh;
mod session;
mod session_facts;
mod system;
mod temporary;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
mod transaction;
mod users;
mod variables;
mod warehouse;

pub use arguments::Call;
pub use blocking::blocking;
pub use context::{SessionSettings, StatementContext};
pub use ddl::view::{ViewColumn, ViewProperties};
pub use ddl::{Created, Listed, TableProperties, dated_text_columns, text_columns};
pub use dml::{BoundRows, select};
pub use encryption::{cluster_settings, key_settings};
pub use engine::{Engine, Extension};
pub use frame::Frame;
pub use in_order::map_in_order;
pub use journal::StatementCounts;
pub use moulin_query::{
    Arguments, BindContext, ColumnRead, PathFunction, RowSource, SourceBatches, SourceColumn, SourceRead,
    Table, TableRef,
};
pub use moulin_query::{built_in_functions, function_reference};
pub use moulin_storage::Privilege;
pub use notifier::Notifier;
pub use outcome::{Body, Download, Outcome, StatementKind, Upload};
pub use parameters::{ParameterValue, Parameters};
pub use session::{Request, Session, SessionStart, SessionState};
pub use system::{
    Facts, ObjectView, SystemSchema, ViewScope, comment_clause, name_list, options_clause, view_columns,
    written_name, yes_or_no,
};
pub use transaction::{AfterCommit, CommitHook, Effects, LockGuard, OwnWrites, TransactionScope};
pub use users::{ADMIN_USER, Attempt, Client, ExternalOauth, Identity, Passcode, Password, Proof, Users};
pub use warehouse::{Metered, warehouse_size};
