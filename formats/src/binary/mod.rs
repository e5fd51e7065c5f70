//! Parquet, Avro and ORC: formats whose records come with types of their own.

mod options;
mod ranges;

pub(crate) use options::{BinaryOptions, BinaryType};
pub use ranges::ReadAt;
