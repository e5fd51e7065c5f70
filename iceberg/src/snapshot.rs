//! One version of a table as Iceberg's files.
//!
//! Readers cache files by their URLs, so each name holds a hash of whatever decides the file's bytes.

use std::collections::HashMap;

use bytes::Bytes;
use jiff::Timestamp;
use moulin_storage::{Partition, TableSchema};
use moulin_types::{Error, Result};
use serde_json::{Value, json};
use uuid::Uuid;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed, xxh3_128};

use crate::deletes;
use crate::manifest::{Content, FileRecord, Manifests};
use crate::stored::StoredTable;

/// The bucket in every file's URL. Amazon allows no underscore in a new bucket's name, so a client that overlooks
/// the endpoint cannot end up in a stranger's.
pub const BUCKET: &str = "iceberg_files";
/// A reader plans with a thread for each manifest.
const MANIFEST_FILES_MAX: usize = 2000;
/// What a file's entry takes in memory, beside the bytes of one that is held there.
const ENTRY_BYTES: usize = 512;

#[derive(Clone)]
pub(crate) enum Contents {
    Held(Bytes),
    Partition(Box<Partition>),
}

pub(crate) struct Snapshot {
    pub id: u64,
    pub schema: TableSchema,
    pub changed_at: Timestamp,
    pub metadata_url: String,
    pub metadata: Value,
    /// By their URLs.
    pub files: HashMap<String, Contents>,
    pub memory_bytes: usize,
}

/// The names of a snapshot's files, which are far cheaper than their contents.
pub(crate) struct Outline {
    pub id: u64,
    table: StoredTable,
    uuid: Uuid,
    location: String,
    /// For each partition, the URL of its data file, and of its delete file if it has one.
    urls: Vec<(String, Option<String>)>,
}

impl Outline {
    pub fn of(table: StoredTable) -> Result<Self> {
        let StoredTable { object, schema, described, last_field_id, version, changed_at, .. } = &table;
        let origin = xxh3_128(format!("{} {}", object.id, object.created_at).as_bytes());
        let uuid = uuid::Builder::from_random_bytes(origin.to_le_bytes()).into_uuid();
        let location = format!("s3://{BUCKET}/{uuid}");

        let layout: Vec<_> = schema.columns.iter().map(|column| (column.field_id, column.sql_type)).collect();
        let layout = json!(layout).to_string();
        let urls_of = |partition: &Partition| {
            let (id, hash) = (partition.id.0, xxh3_64_with_seed(layout.as_bytes(), partition.checksum));
            let (data, mut vector) = (format!("{location}/data/{id}-{hash:016x}.parquet"), Vec::new());
            if partition.deleted.is_empty() {
                return Ok((data, None));
            }
            partition.deleted.serialize_into(&mut vector).map_err(Error::internal)?;
            let hash = xxh3_64_with_seed(&vector, hash);
            Ok((data, Some(format!("{location}/data/{id}-{hash:016x}-deletes.parquet"))))
        };
        let urls = table.partitions.iter().map(urls_of).collect::<Result<Vec<_>>>()?;

        let facts = json!([uuid, described, last_field_id, object.comment, version, changed_at, urls]);
        let id = xxh3_64(facts.to_string().as_bytes()) >> 1;
        Ok(Self { id, table, uuid, location, urls })
    }

    /// Takes the delete files that have not changed from `earlier`.
    pub fn fill(self, earlier: Option<&Snapshot>) -> Result<Snapshot> {
        let (mut files, mut delete_records) = (HashMap::new(), Vec::new());
        let partitions: Vec<_> = self.table.partitions.iter().zip(&self.urls).collect();
        for (partition, (data_url, url)) in &partitions {
            let Some(url) = url else { continue };
            let bytes = match earlier.and_then(|earlier| earlier.files.get(url)) {
                Some(Contents::Held(bytes)) => bytes.clone(),
                _ => deletes::encode(data_url, &partition.deleted).map_err(Error::internal)?,
            };
            let (rows, size) = (partition.deleted.len(), bytes.len() as u64);
            delete_records.push(FileRecord::of_deletes(url.clone(), data_url, rows, size));
            files.insert(url.clone(), bytes);
        }
        let mut data_records = (partitions.iter())
            .map(|(partition, (url, _))| FileRecord::of_data(url.clone(), partition, &self.table.schema));
        let list_url =
            self.write_manifests(&mut data_records, &mut delete_records.into_iter(), &mut files)?;

        let (metadata, metadata_url) = (self.metadata(&list_url), self.metadata_url("metadata.json"));
        files.insert(metadata_url.clone(), metadata.to_string().into());
        let memory_bytes =
            files.values().map(Bytes::len).sum::<usize>() + (files.len() + partitions.len()) * ENTRY_BYTES;

        let StoredTable { schema, changed_at, partitions, .. } = self.table;
        let data = partitions.into_iter().zip(self.urls).map(|(mut partition, (url, _))| {
            // The manifests have these now.
            (partition.stats, partition.deleted) = Default::default();
            (url, Contents::Partition(Box::new(partition)))
        });
        let files = files.into_iter().map(|(url, bytes)| (url, Contents::Held(bytes))).chain(data).collect();
        Ok(Snapshot { id: self.id, schema, changed_at, metadata_url, metadata, files, memory_bytes })
    }

    fn metadata_url(&self, name: &str) -> String {
        format!("{}/metadata/{}.{name}", self.location, self.id)
    }

    /// Adds the manifests and their list to `files`, and gives the list's URL.
    fn write_manifests<'a>(
        &self,
        data: &'a mut dyn Iterator<Item = FileRecord>,
        deletes: &'a mut dyn Iterator<Item = FileRecord>,
        files: &mut HashMap<String, Bytes>,
    ) -> Result<String> {
        let (sequence_number, table_schema) = (self.table.version, &self.table.described);
        let (writer, mut listed) =
            (Manifests { snapshot_id: self.id, sequence_number, table_schema }, Vec::new());
        for (content, records) in [(Content::Data, data), (Content::Deletes, deletes)] {
            let mut records = records.peekable();
            while records.peek().is_some() {
                let url = self.metadata_url(&format!("manifest-{}.avro", listed.len()));
                let some = records.by_ref().take(MANIFEST_FILES_MAX);
                let (bytes, record) = writer.manifest(url.clone(), content, some)?;
                files.insert(url, bytes);
                listed.push(record);
            }
        }
        let url = self.metadata_url("manifests.avro");
        files.insert(url.clone(), writer.list(listed)?);
        Ok(url)
    }

    fn metadata(&self, list_url: &str) -> Value {
        let StoredTable { object, described, last_field_id, version, changed_at, partitions, .. } =
            &self.table;
        let (schema_id, time) = (&described["schema-id"], changed_at.as_millisecond());
        let total = |count: fn(&Partition) -> u64| partitions.iter().map(count).sum::<u64>().to_string();
        // Spark's vectorised reader knows the delta encodings only in its latest versions.
        let mut properties = json!({ "read.parquet.vectorization.enabled": "false" });
        if let Some(comment) = &object.comment {
            properties["comment"] = json!(comment);
        }
        let snapshot = json!({
            "snapshot-id": self.id,
            "sequence-number": version,
            "timestamp-ms": time,
            "schema-id": schema_id,
            "manifest-list": list_url,
            "summary": {
                "operation": "overwrite",
                "total-records": total(|partition| partition.rows),
                "total-data-files": total(|_| 1),
                "total-delete-files": total(|partition| (!partition.deleted.is_empty()).into()),
                "total-position-deletes": total(|partition| partition.deleted.len()),
                "total-equality-deletes": "0",
            },
        });
        json!({
            "format-version": 2,
            "table-uuid": self.uuid,
            "location": self.location,
            "last-sequence-number": version,
            "last-updated-ms": time,
            "last-column-id": last_field_id,
            "current-schema-id": schema_id,
            "schemas": [described],
            "default-spec-id": 0,
            "partition-specs": [{ "spec-id": 0, "fields": [] }],
            "last-partition-id": 999,
            "default-sort-order-id": 0,
            "sort-orders": [{ "order-id": 0, "fields": [] }],
            "properties": properties,
            "current-snapshot-id": self.id,
            "refs": { "main": { "type": "branch", "snapshot-id": self.id } },
            "snapshots": [snapshot],
            "snapshot-log": [{ "snapshot-id": self.id, "timestamp-ms": time }],
            "metadata-log": [],
        })
    }
}
