//! Parquet, Avro and ORC: formats whose records come with types of their own.
//!
//! Each reader turns bytes into [`values::Values`]: integers and string views with a [`meaning::Meaning`].
//! From there all three share one way into typed columns and VARIANTs. The readers are Moulin's own
//! because a file must not be able to choose how much is allocated or how deep a recursion goes.

mod avro;
mod codec;
mod decoder;
mod fit;
mod groups;
mod kernels;
mod lzo;
mod meaning;
mod options;
mod orc;
mod parquet;
mod ranges;
mod records;
mod saved;
mod scribe;
#[cfg(test)]
mod tests;
mod values;
mod views;
mod wire;

use std::io::{Cursor, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use moulin_types::{Error, ErrorCode, Result};

pub use avro::AvroSchema;
pub(crate) use decoder::BinaryDecoder;
pub(crate) use options::{BinaryOptions, BinaryType};
pub use ranges::ReadAt;
pub(crate) use records::{RecordSource, Records};

use crate::compression::{Source, read_error};
use crate::{Limits, Target, signature};
use groups::Groups;

/// How deep a file's schema may nest.
const SCHEMA_DEPTH_MAX: usize = 100;
const PANICKED: wire::Damage = wire::Damage::Bad("it does not decode");

/// Opens a file that has been decompressed as a whole, if it needed that.
pub(crate) fn open_stream(
    mut file: Source,
    options: &BinaryOptions,
    limits: Limits,
) -> Result<Box<dyn RecordSource>> {
    if options.kind == BinaryType::Protobuf {
        return Err(Error::unsupported("TYPE = PROTOBUF for files, which do not name their schema"));
    }
    let mut head = Vec::new();
    (&mut file).take(signature::HEAD_BYTES).read_to_end(&mut head).map_err(read_error)?;
    if head.is_empty() {
        return Ok(Box::new(Empty));
    }
    if !has_signature(&head, options.kind) {
        return Err(signature::wrong_type(options.kind.name(), &head));
    }
    if options.kind == BinaryType::Avro {
        return Ok(Box::new(avro::Container::open(Box::new(Cursor::new(head).chain(file)), limits)?));
    }
    let limit = limits.expanded_bytes_max();
    file.take(limit as u64).read_to_end(&mut head).map_err(read_error)?;
    if head.len() > limit {
        let message = format!(
            "The file is compressed as a whole and is over the limit of {limit} bytes for that. Decompress it: \
             {} has compression of its own.",
            options.kind.name()
        );
        return Err(Error::new(ErrorCode::LimitExceeded, message));
    }
    open_groups(&(Arc::new(head) as _), options, limits)
}

/// `None` if the file must be read as a stream.
pub(crate) fn open_ranges(
    file: &Arc<dyn ReadAt>,
    options: &BinaryOptions,
    limits: Limits,
) -> Result<Option<Box<dyn RecordSource>>> {
    let is_plain = matches!(options.kind, BinaryType::Parquet | BinaryType::Orc)
        && has_signature(&ranges::read_range(file, 0, file.size().min(4))?, options.kind);
    is_plain.then(|| open_groups(file, options, limits)).transpose()
}

fn open_groups(
    file: &Arc<dyn ReadAt>,
    options: &BinaryOptions,
    limits: Limits,
) -> Result<Box<dyn RecordSource>> {
    let opened = match options.kind {
        BinaryType::Orc => orc::OrcFile::open(file, limits).map(|orc| Groups::new(orc, file.size(), limits)),
        _ => parquet::ParquetFile::open(file, options.parquet, limits)
            .map(|parquet| Groups::new(parquet, file.size(), limits)),
    };
    // Text can start with these signatures too.
    if opened.as_ref().is_err_and(|error| error.code() == ErrorCode::BadFile) {
        let head = ranges::read_range(file, 0, file.size().min(signature::HEAD_BYTES))?;
        if signature::likely_type(&head) == Some("CSV") && head.contains(&b'\n') {
            return Err(signature::wrong_type(options.kind.name(), &head));
        }
    }
    Ok(Box::new(opened?))
}

fn has_signature(head: &[u8], kind: BinaryType) -> bool {
    match kind {
        BinaryType::Parquet => head.starts_with(b"PAR1") || head.starts_with(b"PARE"),
        BinaryType::Orc => head.starts_with(b"ORC"),
        _ => head.starts_with(b"Obj\x01"),
    }
}

/// Makes a panic, such as a codec library's on damaged data, an error of the file.
pub(crate) fn guarded<T>(read: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(PANICKED.into()))
}

/// A file of no bytes, such as a job's `_SUCCESS`, has no records in any format.
struct Empty;

impl RecordSource for Empty {
    fn columns(&self) -> &[Target] {
        &[]
    }

    fn next_records(&mut self) -> Result<Option<Arc<dyn Records>>> {
        Ok(None)
    }

    fn position(&self) -> u64 {
        0
    }
}
