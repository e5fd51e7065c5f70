//! VARIANT, OBJECT and ARRAY values in Parquet's Variant encoding.
//!
//! A value is two byte strings: `metadata`, which lists its object keys, and `value`. Rows with the same
//! keys share one copy of the metadata, and a path lookup is a slice of the value.
//!
//! The encoding lacks five things that Snowflake's VARIANT holds: `undefined` array elements,
//! TIMESTAMP_TZ offsets, nanosecond times, and nanosecond timestamps of either kind outside the years
//! 1677 to 2262. They travel in its UUID type, which has no other use here, as a tag byte and 15 bytes
//! of value.
//!
//! Readers trust the bytes, which must come from [`VariantWriter`] or have been validated.

mod canonical;
mod column;
mod encoding;
mod keys;
mod order;
mod path;
mod read;
mod shred;
#[cfg(test)]
mod tests;
mod to_json;
mod write;

pub use canonical::{canonical_key, write_key, write_scalar_key, write_text_key};
pub use column::{VariantColumn, VariantColumnBuilder, arrow_fields};
pub use path::{PathStep, get_path, parse_path};
pub use read::{Variant, VariantArray, VariantBuf, VariantObject, VariantValue};
pub use shred::{Shape, Shreds, shred, unshred};
pub use to_json::{JsonStyle, to_json, write_json};
pub use write::{Open, VariantWriter};
