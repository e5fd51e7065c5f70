//! The catalog: one SQL database that holds every object, table version and load record.

mod bulk;
pub(crate) mod change_log;
pub(crate) mod columns;
pub(crate) mod commit;
pub(crate) mod deletion;
mod detached;
pub(crate) mod migrate;
pub(crate) mod news;
pub(crate) mod object;
mod parameters;
pub(crate) mod policies;
pub(crate) mod postgres;
pub(crate) mod reader;
pub(crate) mod rows;
mod secret;
pub(crate) mod sequence;
pub(crate) mod sql;
mod sqlite;
pub(crate) mod table;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod uncommitted;
