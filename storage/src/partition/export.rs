//! A partition's file as another engine gets it.
//!
//! It has the stored file's size, and the pages of the table's present columns at their stored offsets. Its footer
//! lists only those columns, and every other byte is zero, so a dropped column never leaves the server. Nothing is
//! decoded, and each column chunk is checked against its hash before any of it is given out.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use moulin_types::{Error, Result, SqlType};
use parquet::basic::LogicalType;
use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataWriter, RowGroupMetaData};
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use super::container::MAGIC;
use super::lease::encryption_key_of;
use super::source::OpenPartition;
use crate::{Column, Partition, Store, TableSchema};

/// A piece has about this size, unless it ends within a column chunk, which it then takes whole.
const PIECE_BYTES: u64 = 1 << 20;

pub struct ExportedFile {
    stored: OpenPartition,
    /// The leaves that it keeps, and where each one's chunk is.
    chunks: Vec<(usize, Range<u64>)>,
    footer: Vec<u8>,
    size: u64,
}

impl Partition {
    pub fn is_encrypted(&self) -> bool {
        self.file_key.as_deref().and_then(encryption_key_of).is_some()
    }
}

impl Store {
    /// Blocks.
    pub fn export(&self, partition: &Partition, schema: &TableSchema) -> Result<ExportedFile> {
        let stored = OpenPartition::new(self.files(), &self.partition_data(partition)?, partition.checksum)?;
        let (leaves, footer) = footer_for(&stored.metadata, schema).map_err(Error::internal)?;
        let place = |leaf| {
            let (start, len) = stored.metadata.row_group(0).column(leaf).byte_range();
            (leaf, start..start + len)
        };
        let (chunks, size): (Vec<_>, _) = (leaves.into_iter().map(place).collect(), partition.bytes);
        // The stored footer is the longer one, as it also lists the hashes.
        if chunks.iter().any(|(_, chunk)| chunk.end + footer.len() as u64 > size) {
            return Err(Error::internal("an exported footer does not fit its file"));
        }
        Ok(ExportedFile { stored, chunks, footer, size })
    }
}

impl ExportedFile {
    /// The first bytes of `wanted`, which must lie within the partition's size. Blocks.
    pub fn piece(&self, wanted: Range<u64>) -> Result<Bytes> {
        let least = wanted.start + PIECE_BYTES;
        let cut = self.chunks.iter().find(|(_, chunk)| chunk.contains(&least));
        let range = wanted.start..wanted.end.min(cut.map_or(least, |(_, chunk)| chunk.end));

        let mut piece = vec![0; (range.end - range.start) as usize];
        let mut place = |offset: u64, bytes: &[u8]| {
            let (start, end) = (offset.max(range.start), range.end.min(offset + bytes.len() as u64));
            if start < end {
                piece[(start - range.start) as usize..(end - range.start) as usize]
                    .copy_from_slice(&bytes[(start - offset) as usize..(end - offset) as usize]);
            }
        };
        place(0, MAGIC);
        place(self.size - self.footer.len() as u64, &self.footer);
        for (leaf, chunk) in &self.chunks {
            if chunk.start < range.end && range.start < chunk.end {
                place(chunk.start, &self.stored.read_chunk(*leaf)?);
            }
        }
        Ok(piece.into())
    }
}

/// The stored leaves of the schema's columns, and a footer that lists only them.
fn footer_for(
    stored: &ParquetMetaData,
    schema: &TableSchema,
) -> parquet::errors::Result<(Vec<usize>, Vec<u8>)> {
    let (file, group) = (stored.file_metadata(), stored.row_group(0));
    let (descriptor, mut fields, mut leaves) = (file.schema_descr(), Vec::new(), Vec::new());
    for (root, field) in descriptor.root_schema().get_fields().iter().enumerate() {
        let is_stored_here = |column: &&Column| column.field_id.cast_signed() == field.get_basic_info().id();
        if let Some(column) = schema.columns.iter().find(is_stored_here) {
            fields.push(within_precision(field, column)?);
            leaves.extend(
                (0..descriptor.num_columns()).filter(|&leaf| descriptor.get_column_root_idx(leaf) == root),
            );
        }
    }
    let root = Type::group_type_builder(descriptor.name()).with_fields(fields).build()?;
    let descriptor = Arc::new(SchemaDescriptor::new(Arc::new(root)));
    let columns: Vec<_> = leaves.iter().map(|&leaf| group.column(leaf).clone()).collect();
    let group = RowGroupMetaData::builder(Arc::clone(&descriptor))
        .set_num_rows(group.num_rows())
        .set_total_byte_size(columns.iter().map(|column| column.uncompressed_size()).sum())
        .set_column_metadata(columns)
        .build()?;
    let created_by = file.created_by().map(str::to_owned);
    let file = FileMetaData::new(file.version(), file.num_rows(), created_by, None, descriptor, None);
    let mut footer = Vec::new();
    ParquetMetaDataWriter::new(&mut footer, &ParquetMetaData::new(file, vec![group])).finish()?;
    Ok((leaves, footer))
}

/// A stored decimal claims all the digits that its width holds. Readers widen a decimal, but refuse to narrow one.
fn within_precision(field: &TypePtr, column: &Column) -> parquet::errors::Result<TypePtr> {
    let (SqlType::Number { precision, .. }, &Type::PrimitiveType { physical_type, type_length, scale, .. }) =
        (column.sql_type, &**field)
    else {
        return Ok(Arc::clone(field));
    };
    let precision = field.get_precision().min(precision.into());
    Type::primitive_type_builder(field.name(), physical_type)
        .with_logical_type(Some(LogicalType::decimal(scale, precision)))
        .with_precision(precision)
        .with_scale(scale)
        .with_length(type_length)
        .with_id(Some(field.get_basic_info().id()))
        .build()
        .map(Arc::new)
}
