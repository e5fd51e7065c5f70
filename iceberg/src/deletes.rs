//! A deletion vector as a position delete file, which every reader of format version 2 applies.

use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::Encoding;
use parquet::data_type::{ByteArray, ByteArrayType, Int64Type};
use parquet::errors::{ParquetError, Result};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use roaring::RoaringBitmap;

/// The field ids that Iceberg reserves for the two columns.
pub(crate) const PATH_FIELD: u32 = 2_147_483_546;
const POSITION_FIELD: u32 = 2_147_483_545;
const BATCH_ROWS: usize = 8192;

/// The Parquet file that deletes these rows of the data file at `data_url`.
pub(crate) fn encode(data_url: &str, positions: &RoaringBitmap) -> Result<Bytes> {
    let schema = parse_message_type(&format!(
        "message deletes {{
           required binary file_path (STRING) = {PATH_FIELD};
           required int64 pos = {POSITION_FIELD};
         }}"
    ))?;
    let properties = WriterProperties::builder()
        .set_column_dictionary_enabled("pos".into(), false)
        .set_column_encoding("pos".into(), Encoding::DELTA_BINARY_PACKED)
        .build();
    let positions: Vec<i64> = positions.iter().map(i64::from).collect();
    let paths = vec![ByteArray::from(data_url); positions.len().min(BATCH_ROWS)];
    let missing = || ParquetError::General("a delete file lacks a column".to_owned());

    let mut file = SerializedFileWriter::new(Vec::new(), Arc::new(schema), Arc::new(properties))?;
    let mut group = file.next_row_group()?;
    let mut column = group.next_column()?.ok_or_else(missing)?;
    for batch in positions.chunks(BATCH_ROWS) {
        column.typed::<ByteArrayType>().write_batch(&paths[..batch.len()], None, None)?;
    }
    column.close()?;
    let mut column = group.next_column()?.ok_or_else(missing)?;
    column.typed::<Int64Type>().write_batch(&positions, None, None)?;
    column.close()?;
    group.close()?;
    Ok(file.into_inner()?.into_boxed_slice().into())
}
