//! Manifests and manifest lists, in Avro. Readers match their fields by the ids of Iceberg's specification.
//!
//! A snapshot has no parent, so it adds all of its files, and they all have its sequence number.

use std::collections::BTreeMap;

use bytes::Bytes;
use moulin_storage::{Partition, TableSchema};
use moulin_types::{Error, Result, SqlType};
use serde::{Serialize, Serializer};
use serde_avro_fast::Schema;
use serde_avro_fast::object_container_file_encoding::{Compression, CompressionLevel, WriterBuilder};
use serde_avro_fast::ser::SerializerConfig;
use serde_json::{Value, json};

use crate::deletes::PATH_FIELD;
use crate::schema::encode_bounds;

const STATUS_ADDED: i32 = 1;

#[derive(Clone, Copy)]
pub(crate) enum Content {
    Data = 0,
    Deletes = 1,
}

/// What a manifest says of a data file or a delete file.
#[derive(Serialize)]
pub(crate) struct FileRecord {
    content: i32,
    file_path: String,
    file_format: &'static str,
    partition: Unpartitioned,
    record_count: u64,
    file_size_in_bytes: u64,
    value_counts: Vec<ByColumn<u64>>,
    null_value_counts: Vec<ByColumn<u64>>,
    nan_value_counts: Vec<ByColumn<u64>>,
    lower_bounds: Vec<ByColumn<Bound>>,
    upper_bounds: Vec<ByColumn<Bound>>,
}

#[derive(Serialize)]
struct Unpartitioned {}

#[derive(Serialize)]
struct ByColumn<T> {
    key: u32,
    value: T,
}

struct Bound(Vec<u8>);

impl Serialize for Bound {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl FileRecord {
    fn new(content: Content, url: String, rows: u64, bytes: u64) -> Self {
        Self {
            content: content as i32,
            file_path: url,
            file_format: "PARQUET",
            partition: Unpartitioned {},
            record_count: rows,
            file_size_in_bytes: bytes,
            value_counts: Vec::new(),
            null_value_counts: Vec::new(),
            nan_value_counts: Vec::new(),
            lower_bounds: Vec::new(),
            upper_bounds: Vec::new(),
        }
    }

    pub fn of_data(url: String, partition: &Partition, schema: &TableSchema) -> Self {
        let mut record = Self::new(Content::Data, url, partition.rows, partition.bytes);
        for column in &schema.columns {
            let (key, stats) = (column.field_id, partition.stats.column(column.field_id));
            record.count(key, stats.map_or(partition.rows, |stats| stats.nulls));
            if let Some(bounds) = stats.and_then(|stats| stats.bounds.as_ref()) {
                record.bound(key, encode_bounds(column.sql_type, bounds));
                // A NaN would have left it without bounds.
                if column.sql_type == SqlType::Float {
                    record.nan_value_counts.push(ByColumn { key, value: 0 });
                }
            }
        }
        record
    }

    /// Equal bounds on the path tell readers which one data file it applies to.
    pub fn of_deletes(url: String, data_url: &str, rows: u64, bytes: u64) -> Self {
        let mut record = Self::new(Content::Deletes, url, rows, bytes);
        record.count(PATH_FIELD, 0);
        record.bound(PATH_FIELD, [data_url.into(), data_url.into()]);
        record
    }

    fn count(&mut self, key: u32, nulls: u64) {
        self.value_counts.push(ByColumn { key, value: self.record_count });
        self.null_value_counts.push(ByColumn { key, value: nulls });
    }

    fn bound(&mut self, key: u32, [lower, upper]: [Vec<u8>; 2]) {
        self.lower_bounds.push(ByColumn { key, value: Bound(lower) });
        self.upper_bounds.push(ByColumn { key, value: Bound(upper) });
    }
}

#[derive(Serialize)]
struct Entry {
    status: i32,
    snapshot_id: u64,
    sequence_number: u64,
    file_sequence_number: u64,
    data_file: FileRecord,
}

/// What a manifest list says of a manifest.
#[derive(Serialize)]
pub(crate) struct ManifestRecord {
    manifest_path: String,
    manifest_length: u64,
    partition_spec_id: i32,
    content: i32,
    sequence_number: u64,
    min_sequence_number: u64,
    added_snapshot_id: u64,
    added_files_count: u32,
    existing_files_count: u32,
    deleted_files_count: u32,
    added_rows_count: u64,
    existing_rows_count: u64,
    deleted_rows_count: u64,
}

/// Writes the Avro files of one snapshot, to the same bytes every time.
pub(crate) struct Manifests<'a> {
    pub snapshot_id: u64,
    pub sequence_number: u64,
    pub table_schema: &'a Value,
}

impl Manifests<'_> {
    pub fn manifest(
        &self,
        url: String,
        content: Content,
        files: impl Iterator<Item = FileRecord>,
    ) -> Result<(Bytes, ManifestRecord)> {
        let Self { snapshot_id, sequence_number, table_schema } = *self;
        let (mut count, mut rows) = (0, 0);
        let entries = files.map(|data_file| {
            (count, rows) = (count + 1, rows + data_file.record_count);
            let file_sequence_number = sequence_number;
            Entry { status: STATUS_ADDED, snapshot_id, sequence_number, file_sequence_number, data_file }
        });
        let label = match content {
            Content::Data => "data",
            Content::Deletes => "deletes",
        };
        let header = vec![
            ("schema", table_schema.to_string()),
            ("schema-id", table_schema["schema-id"].to_string()),
            ("partition-spec", "[]".to_owned()),
            ("partition-spec-id", "0".to_owned()),
            ("content", label.to_owned()),
        ];
        let bytes = self.write(&entry_schema(), header, entries)?;
        let record = ManifestRecord {
            manifest_path: url,
            manifest_length: bytes.len() as u64,
            partition_spec_id: 0,
            content: content as i32,
            sequence_number,
            min_sequence_number: sequence_number,
            added_snapshot_id: snapshot_id,
            added_files_count: count,
            existing_files_count: 0,
            deleted_files_count: 0,
            added_rows_count: rows,
            existing_rows_count: 0,
            deleted_rows_count: 0,
        };
        Ok((bytes, record))
    }

    pub fn list(&self, manifests: Vec<ManifestRecord>) -> Result<Bytes> {
        let header = vec![
            ("snapshot-id", self.snapshot_id.to_string()),
            ("sequence-number", self.sequence_number.to_string()),
        ];
        self.write(&list_schema(), header, manifests.into_iter())
    }

    fn write(
        &self,
        schema: &Value,
        header: Vec<(&str, String)>,
        records: impl Iterator<Item = impl Serialize>,
    ) -> Result<Bytes> {
        let schema: Schema = schema.to_string().parse().map_err(Error::internal)?;
        let header: BTreeMap<_, _> = header.into_iter().chain([("format-version", "2".to_owned())]).collect();
        let marker = (u128::from(self.snapshot_id) << 64 | u128::from(!self.snapshot_id)).to_le_bytes();
        let mut config = SerializerConfig::new(&schema);
        let mut writer = WriterBuilder::new(&mut config)
            .compression(Compression::Deflate { level: CompressionLevel::new(1) })
            .sync_marker(marker)
            .build_with_user_metadata(Vec::new(), header)
            .map_err(Error::internal)?;
        writer.serialize_all(records).map_err(Error::internal)?;
        Ok(writer.into_inner().map_err(Error::internal)?.into_boxed_slice().into())
    }
}

fn record(name: &str, fields: &[Value]) -> Value {
    json!({ "type": "record", "name": name, "fields": fields })
}

fn required(id: u32, name: &str, kind: impl Serialize) -> Value {
    json!({ "field-id": id, "name": name, "type": kind })
}

fn optional(id: u32, name: &str, kind: impl Serialize) -> Value {
    json!({ "field-id": id, "name": name, "type": ["null", kind], "default": null })
}

/// A map from column ids, whose values' field id follows that of its keys.
fn by_column(key_id: u32, kind: &str) -> Value {
    let pair = [required(key_id, "key", "int"), required(key_id + 1, "value", kind)];
    let items = record(&format!("k{key_id}_v{}", key_id + 1), &pair);
    json!({ "type": "array", "logicalType": "map", "items": items })
}

fn entry_schema() -> Value {
    let file = [
        required(134, "content", "int"),
        required(100, "file_path", "string"),
        required(101, "file_format", "string"),
        required(102, "partition", record("r102", &[])),
        required(103, "record_count", "long"),
        required(104, "file_size_in_bytes", "long"),
        optional(109, "value_counts", by_column(119, "long")),
        optional(110, "null_value_counts", by_column(121, "long")),
        optional(137, "nan_value_counts", by_column(138, "long")),
        optional(125, "lower_bounds", by_column(126, "bytes")),
        optional(128, "upper_bounds", by_column(129, "bytes")),
    ];
    let entry = [
        required(0, "status", "int"),
        optional(1, "snapshot_id", "long"),
        optional(3, "sequence_number", "long"),
        optional(4, "file_sequence_number", "long"),
        required(2, "data_file", record("r2", &file)),
    ];
    record("manifest_entry", &entry)
}

fn list_schema() -> Value {
    let manifest = [
        required(500, "manifest_path", "string"),
        required(501, "manifest_length", "long"),
        required(502, "partition_spec_id", "int"),
        required(517, "content", "int"),
        required(515, "sequence_number", "long"),
        required(516, "min_sequence_number", "long"),
        required(503, "added_snapshot_id", "long"),
        required(504, "added_files_count", "int"),
        required(505, "existing_files_count", "int"),
        required(506, "deleted_files_count", "int"),
        required(512, "added_rows_count", "long"),
        required(513, "existing_rows_count", "long"),
        required(514, "deleted_rows_count", "long"),
    ];
    record("manifest_file", &manifest)
}
