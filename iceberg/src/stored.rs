//! A table's current version, in partitions whose files alone give its values.
//!
//! A query here completes an older partition from the catalog: with the default of a column that was added since, or
//! with the decimals that a number has gained. No other engine can, so such a partition is rewritten first, once.

use jiff::Timestamp;
use moulin_storage::{Column, Object, Partition, Reader, Store, TableSchema};
use moulin_types::{Error, ErrorCode, Result, SqlType, Value, quote_identifier};

use crate::access::{Rights, refusal};
use crate::schema;

/// A rewrite gives way to a statement that changes the same partitions, and is then tried again.
const ATTEMPTS_MAX: usize = 5;

pub(crate) struct StoredTable {
    pub object: Object,
    pub schema: TableSchema,
    /// The same, as Iceberg has it.
    pub described: serde_json::Value,
    pub last_field_id: u32,
    /// The last commit that changed its partitions or their rows.
    pub version: u64,
    pub changed_at: Timestamp,
    pub partitions: Vec<Partition>,
}

impl StoredTable {
    /// Fails if the table cannot be read with these rights, or cannot be served. Blocks.
    pub fn open(store: &Store, rights: &Rights, name: [&str; 3]) -> Result<Self> {
        for _ in 0..ATTEMPTS_MAX {
            let table = store.read(|reader| Self::read(reader, rights, name))?;
            if store.keys().encrypts_data() || table.partitions.iter().any(Partition::is_encrypted) {
                return Err(refusal(ErrorCode::Unsupported, &table.object, "it is encrypted at rest"));
            }
            let outdated = table.outdated()?;
            if outdated.is_empty() {
                return Ok(table);
            }
            store.renew_partitions(table.object.id, &outdated)?;
        }
        Err(Error::new(ErrorCode::Conflict, "The table kept changing while it was prepared. Load it again."))
    }

    fn read(reader: &Reader, rights: &Rights, name: [&str; 3]) -> Result<Self> {
        let object = rights.table(reader, name)?;
        let schema = object.definition()?;
        rights.check_columns(reader, object.id, &schema)?;
        let described =
            schema::describe(&schema).map_err(|reason| refusal(ErrorCode::Unsupported, &object, &reason))?;
        let partitions = reader.partitions(object.id)?;
        let changed = reader.changed_version(object.id)?.max(object.added_version);
        Ok(Self {
            last_field_id: reader.next_field_id(object.id)? - 1,
            version: partitions.iter().map(|partition| partition.added_version).fold(changed, u64::max),
            changed_at: reader.rows_changed_at(object.id)?.max(object.altered_at),
            object,
            schema,
            described,
            partitions,
        })
    }

    /// The partitions to rewrite. Fails if no rewrite would help.
    fn outdated(&self) -> Result<Vec<Partition>> {
        let (columns, mut outdated) = (&self.schema.columns, Vec::new());
        for partition in &self.partitions {
            let too_fine = columns.iter().find(|column| has_nanoseconds(partition, column));
            // Statistics cover deleted rows too, so only a partition without any proves it.
            if let Some(column) = too_fine.filter(|_| partition.deleted.is_empty()) {
                let name = quote_identifier(&column.name);
                let reason = format!("column {name} holds nanoseconds, and Iceberg keeps microseconds");
                return Err(refusal(ErrorCode::Unsupported, &self.object, &reason));
            }
            let stores_none = columns.iter().all(|column| partition.stats.column(column.field_id).is_none());
            if too_fine.is_some()
                || stores_none
                || columns.iter().any(|column| is_completed(partition, column))
            {
                outdated.push(partition.clone());
            }
        }
        Ok(outdated)
    }
}

fn has_nanoseconds(partition: &Partition, column: &Column) -> bool {
    matches!(column.sql_type, SqlType::Timestamp { .. })
        && partition.stats.column(column.field_id).is_some_and(|stats| stats.wide)
}

/// Whether a query takes something for the column's values from the catalog.
fn is_completed(partition: &Partition, column: &Column) -> bool {
    match partition.stats.column(column.field_id) {
        Some(stats) => stats.scale != column.scale(),
        None => !matches!(column.initial, None | Some(Value::Null)),
    }
}
