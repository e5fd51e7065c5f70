//! The catalog: one SQL database that holds every object, table version and load record.

pub(crate) mod columns;
pub(crate) mod commit;
pub(crate) mod migrate;
pub(crate) mod object;
pub(crate) mod reader;
mod secret;
pub(crate) mod sequence;
pub(crate) mod sql;
pub(crate) mod table;
#[cfg(test)]
mod tests;
