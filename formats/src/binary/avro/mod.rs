//! Avro: container files, and single datums with a schema from elsewhere.

mod block;
mod container;
mod datum;
mod schema;

pub(super) use container::Container;
pub(super) use datum::Datums;
pub use schema::AvroSchema;
