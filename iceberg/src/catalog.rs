//! The operations of the catalog, and the files behind it. A warehouse is a database, and a namespace a schema.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use moulin_engine::Engine;
use moulin_storage::partition::ExportedFile;
use moulin_storage::{ObjectId, ObjectKind, Reader};
use moulin_types::Result;
use parking_lot::Mutex;
use serde_json::Value;

use crate::access::{Caller, Rights};
use crate::loans::{Loans, Pass};
use crate::snapshot::{BUCKET, Contents, Outline};
use crate::stored::StoredTable;

/// Whatever takes a caller or a pass blocks.
pub struct Catalog {
    engine: Arc<Engine>,
    loans: Mutex<Loans>,
}

pub struct Loaded {
    pub metadata_url: String,
    pub metadata: Value,
    pub pass: Arc<Pass>,
}

pub struct File {
    pub size: u64,
    pub changed_at: Timestamp,
    source: Source,
}

enum Source {
    Held(Bytes),
    Exported(Box<ExportedFile>),
}

impl File {
    /// The first bytes of `wanted`, which must lie within the file. Blocks.
    pub fn piece(&self, wanted: Range<u64>) -> Result<Bytes> {
        match &self.source {
            Source::Held(bytes) => Ok(bytes.slice(wanted.start as usize..wanted.end as usize)),
            Source::Exported(file) => file.piece(wanted),
        }
    }
}

impl Catalog {
    pub fn new(engine: Arc<Engine>) -> Self {
        let settings = engine.settings();
        let [loan, pass] = [settings.session_token_ms, settings.session_idle_ms].map(Duration::from_millis);
        Self { loans: Mutex::new(Loans::new(loan, pass)), engine }
    }

    fn read<T>(&self, caller: &Caller, read: impl FnOnce(&Rights, &Reader) -> Result<T>) -> Result<T> {
        let rights = Rights::of(&self.engine, caller)?;
        self.engine.store().read(|reader| read(&rights, reader))
    }

    /// Fails unless the caller has its role, and can name the database and then the schema, as far as given.
    pub fn check_path(&self, caller: &Caller, path: &[&str]) -> Result<()> {
        self.read(caller, |rights, reader| rights.container(reader, path).map(drop))
    }

    pub fn check_table(&self, caller: &Caller, name: [&str; 3]) -> Result<()> {
        self.read(caller, |rights, reader| rights.table(reader, name).map(drop))
    }

    pub fn schemas(&self, caller: &Caller, database: &str) -> Result<Vec<String>> {
        self.list(caller, ObjectKind::Schema, &[database])
    }

    /// With those that a load would refuse, so that the caller can learn why.
    pub fn tables(&self, caller: &Caller, schema: [&str; 2]) -> Result<Vec<String>> {
        self.list(caller, ObjectKind::Table, &schema)
    }

    fn list(&self, caller: &Caller, kind: ObjectKind, path: &[&str]) -> Result<Vec<String>> {
        self.read(caller, |rights, reader| rights.list(reader, kind, rights.container(reader, path)?))
    }

    /// Lends the caller the table's current version.
    pub fn load(&self, caller: &Caller, name: [&str; 3]) -> Result<Loaded> {
        let store = self.engine.store();
        let pin = store.pin();
        let table = StoredTable::open(store, &Rights::of(&self.engine, caller)?, name)?;
        let (pass, outline) = (self.pass_for(caller, table.object.id), Outline::of(table)?);
        let latest = self.loans.lock().latest(&pass);
        let snapshot = match latest {
            Some(latest) if latest.id == outline.id => latest,
            earlier => Arc::new(outline.fill(earlier.as_deref())?),
        };
        self.loans.lock().lend(&pass, Arc::clone(&snapshot), pin);
        tracing::info!(user = caller.identity.user, table = name.join("."), "lent a table through Iceberg");
        Ok(Loaded { metadata_url: snapshot.metadata_url.clone(), metadata: snapshot.metadata.clone(), pass })
    }

    fn pass_for(&self, caller: &Caller, table: ObjectId) -> Arc<Pass> {
        let is_theirs = |pass: &&Arc<Pass>| pass.table == table && pass.caller.is_like(caller);
        let earlier: Vec<_> = self.loans.lock().passes().filter(is_theirs).cloned().collect();
        let standing = earlier.into_iter().find(|pass| !self.is_revoked(pass));
        standing.unwrap_or_else(|| Pass::new(caller.clone(), table))
    }

    fn is_revoked(&self, pass: &Pass) -> bool {
        self.engine.users().is_revoked(&pass.caller.identity)
    }

    pub fn pass(&self, token: &str) -> Option<Arc<Pass>> {
        self.loans.lock().pass(token)
    }

    /// The file with this key in the bucket, if a snapshot that is lent under the pass names it.
    pub fn open(&self, pass: &Pass, key: &str) -> Result<Option<File>> {
        let url = format!("s3://{BUCKET}/{key}");
        let Some(snapshot) = self.loans.lock().with_file(pass, &url) else { return Ok(None) };
        self.read(&pass.caller, |rights, reader| rights.check_columns(reader, pass.table, &snapshot.schema))?;
        let (size, source) = match &snapshot.files[&url] {
            Contents::Held(bytes) => (bytes.len() as u64, Source::Held(bytes.clone())),
            Contents::Partition(partition) => {
                let file = self.engine.store().export(partition, &snapshot.schema)?;
                (partition.bytes, Source::Exported(Box::new(file)))
            }
        };
        Ok(Some(File { size, changed_at: snapshot.changed_at, source }))
    }

    /// Ends the loans and the passes whose time is up.
    pub fn release_unused(&self) {
        self.loans.lock().release_unused();
    }

    /// Ends those of users who may no longer come in. Blocks.
    pub fn release_revoked(&self) {
        let passes: Vec<_> = self.loans.lock().passes().cloned().collect();
        for pass in passes.iter().filter(|pass| self.is_revoked(pass)) {
            self.loans.lock().withdraw(pass);
        }
    }
}
