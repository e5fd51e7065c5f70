//! The catalog's columns whose values are sealed. A key is dropped only after a search of these, so a value
//! is sealed only by naming one of them.

use moulin_types::Result;
use serde::Serialize;

use super::cipher::{Header, KeyId, is_sealed_text};
use super::keys::Keys;
use crate::catalog::sql::{OwnedCell, params, places, to_json};
use crate::maintenance::Pace;
use crate::{ObjectKind, Reader, Store, Transaction};

const ROWS_PER_STEP: u64 = 256;

/// Any other kind may hold credentials, or SQL that does.
const KINDS_WITHOUT_SECRETS: [ObjectKind; 8] = [
    ObjectKind::Database,
    ObjectKind::Schema,
    ObjectKind::Table,
    ObjectKind::Stream,
    ObjectKind::Sequence,
    ObjectKind::FileFormat,
    ObjectKind::Role,
    ObjectKind::Warehouse,
];

/// What a column's values may hold. Secrets are always sealed, and rows' values with encryption at rest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Holds {
    Secrets,
    Values,
}

struct Column {
    table: &'static str,
    name: &'static str,
    primary_key: &'static [&'static str],
    holds: Holds,
}

macro_rules! sealed_columns {
    ($($variant:ident = $table:ident.$name:ident by ($($key:ident),+) holds $holds:ident,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Sealed { $($variant,)+ }

        impl Sealed {
            pub(super) const ALL: &[Self] = &[$(Self::$variant,)+];

            fn column(self) -> Column {
                match self {
                    $(Self::$variant => Column {
                        table: stringify!($table),
                        name: stringify!($name),
                        primary_key: &[$(stringify!($key)),+],
                        holds: Holds::$holds,
                    },)+
                }
            }
        }
    };
}

// Revisions are copied from objects as they are, so they are sealed anew after them.
sealed_columns! {
    SecretDefinition = objects.definition by (id) holds Secrets,
    Definition = objects.definition by (id) holds Values,
    SecretRevision = object_revisions.definition by (object_id, since_version) holds Secrets,
    Revision = object_revisions.definition by (object_id, since_version) holds Values,
    Secret = secrets.value by (name) holds Secrets,
    Letter = outbox.letter by (id) holds Secrets,
    Graph = graph_versions.graph by (root_id, version) holds Secrets,
    GraphRun = graph_runs.record by (id) holds Secrets,
    TaskRun = task_runs.record by (run_id, task_id) holds Secrets,
    TaskState = task_states.record by (task_id) holds Secrets,
    Refresh = refreshes.record by (table_id, serial) holds Secrets,
    Replay = load_rejects.replay by (mark) holds Secrets,
    Query = query_log.record by (position) holds Secrets,
    InlinePartition = inline_partitions.parquet by (partition_id) holds Values,
    Statistics = partitions.stats by (id) holds Values,
    KeySurvey = clustered_partitions.survey by (partition_id) holds Values,
    ClusteringError = clustering_errors.message by (table_id, failed_at) holds Values,
    FilterPiece = filter_pieces.bits by (id) holds Values,
    Load = load_history.record by (mark) holds Values,
    PipeFailure = pipe_queues.last_failure by (pipe_key) holds Values,
    Channel = channels.state by (pipe_key, name) holds Values,
    Delivery = delivery_attempts.record by (created_at, id, attempt) holds Values,
}

impl Sealed {
    pub fn definition_of(kind: ObjectKind) -> Self {
        if KINDS_WITHOUT_SECRETS.contains(&kind) { Self::Definition } else { Self::SecretDefinition }
    }

    pub(super) fn holds(self) -> Holds {
        self.column().holds
    }

    pub(super) fn is_due(self, keys: &Keys) -> bool {
        self.holds() == Holds::Secrets || keys.encrypts_data()
    }

    /// The table and the condition of a query for the column's values.
    fn rows(self) -> String {
        let Column { table, name, .. } = self.column();
        let kinds = KINDS_WITHOUT_SECRETS.map(|kind| format!("'{}'", kind.label())).join(", ");
        let kind_of_revision = "(SELECT kind FROM objects WHERE id = object_id)";
        let condition = match self {
            Self::SecretDefinition => format!("kind NOT IN ({kinds})"),
            Self::Definition => format!("kind IN ({kinds})"),
            Self::SecretRevision => format!("COALESCE({kind_of_revision}, '') NOT IN ({kinds})"),
            Self::Revision => format!("{kind_of_revision} IN ({kinds})"),
            _ => format!("{name} IS NOT NULL"),
        };
        format!("{table} WHERE {condition}")
    }
}

/// The key that a value is under, by its start.
fn key_of(value: &OwnedCell) -> Option<KeyId> {
    let header = match value {
        OwnedCell::Text(text) => Header::parse_text(text),
        OwnedCell::Blob(bytes) => Header::parse(bytes),
        OwnedCell::Integer(_) => None,
    };
    header.map(|header| header.key)
}

impl Reader {
    /// Gives `count` the key and the size of each of the column's values.
    pub(super) fn survey_column(
        &self,
        column: Sealed,
        mut count: impl FnMut(Option<KeyId>, u64),
    ) -> Result<()> {
        let (name, start) = (column.column().name, Header::TELLING_LENGTH);
        let sql = format!("SELECT substr({name}, 1, {start}), length({name}) FROM {}", column.rows());
        let each = self.query_rows(&sql, &[], |row| {
            count(row.get::<Option<_>>(0)?.as_ref().and_then(key_of), row.get(1)?);
            Ok(())
        });
        each.map(drop)
    }

    /// Each row is its primary key, and then its value.
    fn values_after(&self, column: Sealed, after: &[OwnedCell]) -> Result<Vec<Vec<OwnedCell>>> {
        let Column { name, primary_key, .. } = column.column();
        let key = primary_key.join(", ");
        let later =
            if after.is_empty() { String::new() } else { format!("AND ({key}) > ({})", places(after.len())) };
        let sql = format!(
            "SELECT {key}, {name} FROM {} {later} ORDER BY {key} LIMIT {ROWS_PER_STEP}",
            column.rows()
        );
        self.query_rows(&sql, &params(after), |row| (0..=primary_key.len()).map(|at| row.get(at)).collect())
    }
}

impl Transaction<'_> {
    /// The text as the column is to hold it. [`Json`](crate::catalog::sql::Json) and
    /// [`Unsealed`](crate::catalog::sql::Unsealed) read it back.
    pub(crate) fn sealed_text(&self, column: Sealed, text: String) -> Result<String> {
        let keys = self.connection.keys();
        if column.is_due(keys) || is_sealed_text(&text) { keys.seal_text(&text) } else { Ok(text) }
    }

    pub(crate) fn sealed_json(&self, column: Sealed, value: &impl Serialize) -> Result<String> {
        self.sealed_text(column, to_json(value)?)
    }

    /// [`Keys::unseal`] reads them back.
    pub(crate) fn sealed_bytes<'a>(
        &self,
        column: Sealed,
        bytes: &'a [u8],
    ) -> Result<std::borrow::Cow<'a, [u8]>> {
        let keys = self.connection.keys();
        Ok(if column.is_due(keys) { keys.seal(bytes)?.into() } else { bytes.into() })
    }

    /// Does nothing if the value has changed since it was read, as it is then sealed as it should be.
    fn seal_anew(&self, column: Sealed, row: &[OwnedCell]) -> Result<u64> {
        let keys = self.connection.keys();
        let fresh = match row.last() {
            Some(OwnedCell::Text(text)) => {
                let plain = if is_sealed_text(text) { keys.open_text(text)? } else { text.clone() };
                OwnedCell::Text(self.sealed_text(column, plain)?)
            }
            Some(OwnedCell::Blob(bytes)) => {
                OwnedCell::Blob(self.sealed_bytes(column, &keys.unseal(bytes.clone())?)?.into_owned())
            }
            _ => return Ok(0),
        };
        let Column { table, name, primary_key, .. } = column.column();
        let (key, old, new) = (primary_key.join(", "), places(row.len()), row.len() + 1);
        let mut params = params(row);
        params.push(&fresh);
        self.execute(&format!("UPDATE {table} SET {name} = ?{new} WHERE ({key}, {name}) = ({old})"), &params)
    }
}

impl Store {
    /// Brings each of the column's values to the form that a new one would have. Gives how many changed.
    pub(super) fn seal_column_anew(&self, column: Sealed, pace: &mut Pace) -> Result<u64> {
        let target = column.is_due(self.keys()).then(|| self.keys().active()).transpose()?.map(|key| key.id);
        let (mut after, mut changed) = (Vec::new(), 0);
        loop {
            let mut rows = self.read(|reader| reader.values_after(column, &after))?;
            let Some((_, last_key)) = rows.last().and_then(|row| row.split_last()) else {
                return Ok(changed);
            };
            after = last_key.to_vec();
            rows.retain(|row| row.last().and_then(key_of) != target);
            if !rows.is_empty() {
                let step = self
                    .commit(move |tx| rows.iter().map(|row| tx.seal_anew(column, row)).sum::<Result<u64>>());
                changed += step.wait()?;
            }
            pace()?;
        }
    }
}
