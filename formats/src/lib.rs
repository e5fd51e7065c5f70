//! File bytes to Arrow.
//!
//! A [`Splitter`] cuts one file into blocks of whole records, serially and cheaply. Any number of
//! [`Decoder`]s then turn blocks into batches in parallel. The rows, the errors and their positions do not
//! depend on where the cuts fall.

mod binary;
mod block;
mod compression;
mod csv;
mod decoded;
mod decoder;
mod encoding;
mod file_format;
#[cfg(test)]
mod fuzzing;
mod hint;
pub mod infer;
mod json;
mod property;
mod protobuf;
mod shape;
mod signature;
mod splitter;
pub mod survey;
#[cfg(test)]
mod testing;
pub mod write;
mod xml;

// The fuzz targets are also compiled here, as tests.
#[cfg(test)]
extern crate self as moulin_formats;

pub use binary::{AvroSchema, ReadAt};
pub use block::Block;
pub use decoded::{BadRecord, Decoded};
pub use decoder::Decoder;
pub use file_format::FileFormat;
pub use property::{Property, PropertyValue};
pub use protobuf::{ProtobufSchema, ProtobufType};
pub use shape::{Shape, Target};
pub use splitter::{Limits, Splitter};
