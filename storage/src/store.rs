//! The data folder, open for one server.
//!
//! | Path | Holds |
//! |---|---|
//! | `lock` | Nothing; the running server holds a lock on it |
//! | `catalog.db`, `-wal`, `-shm` | The catalog |
//! | `secret-key` | The secret key, unless the settings give it |
//! | `tables/` | Partition files |
//! | `cache/` | With a bucket for partition files: copies of some, and the journal of uploads |
//! | `stages/` | Internal stages |
//!
//! In a [cluster](crate::cluster) the catalog is in PostgreSQL, and the key, `tables/` and `stages/` are in the
//! folder that the nodes share.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use moulin_types::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::{broadcast, watch};
use uuid::Uuid;

use crate::catalog::commit::{Commit, Committer, Transaction};
use crate::catalog::migrate;
use crate::catalog::news::News;
use crate::catalog::postgres::Address;
use crate::catalog::reader::{ReadGuard, Reader, ReaderPool};
use crate::catalog::sql::{Connection, Location};
use crate::cluster::heartbeat::{Heart, Heartbeat};
use crate::cluster::{self, ClusterSettings, Node, Stamps};
use crate::encryption::{KeySettings, Keys, Scratch, SecretKey, StageFiles, Unlocked};
use crate::inspection::upgrade;
use crate::maintenance::pins::{Pin, Pins};
use crate::partition::{Bucket, PartitionFiles};
use crate::tally::Tally;
use crate::{durable, ownership};

pub(crate) const CATALOG_FILE: &str = "catalog.db";
pub(crate) const STAGE_DIR: &str = "stages";
pub(crate) const TABLE_DIR: &str = "tables";

pub struct Store {
    dir: PathBuf,
    shared_dir: PathBuf,
    stage_dir: PathBuf,
    files: Arc<PartitionFiles>,
    stage_files: Arc<StageFiles>,
    scratch: Scratch,
    keys: Arc<Keys>,
    pub(crate) secret_key: SecretKey,
    pub(crate) changing_keys: Mutex<()>,
    /// Tells this opening of the folder from any other.
    pub(crate) run: Uuid,
    pub(crate) pins: Arc<Pins>,
    /// `None` if the catalog is embedded.
    pub(crate) node: Option<Arc<Node>>,
    _heartbeat: Option<Heartbeat>,
    readers: ReaderPool,
    committer: Committer,
    /// Last, so that it is released only after the catalog is closed.
    _lock: File,
}

impl Store {
    /// Opens the folder, creating it if need be. Fails while another server has it open.
    pub fn open(dir: impl AsRef<Path>) -> Result<Arc<Self>> {
        Self::open_with(dir.as_ref(), None, &KeySettings::default())
    }

    /// With a bucket, partition files are kept there. A folder must always be opened the same way.
    pub fn open_with(dir: &Path, bucket: Option<Bucket>, key_settings: &KeySettings) -> Result<Arc<Self>> {
        #[cfg(test)]
        if let Some(cluster) = cluster::tests::settings_for(dir) {
            return Self::open_in(dir, Some(&cluster), bucket, key_settings);
        }
        Self::open_in(dir, None, bucket, key_settings)
    }

    /// The same, as a node of a cluster if there is one.
    pub fn open_in(
        dir: &Path,
        cluster: Option<&ClusterSettings>,
        bucket: Option<Bucket>,
        key_settings: &KeySettings,
    ) -> Result<Arc<Self>> {
        let address = cluster.map(|cluster| Address::parse(&cluster.catalog)).transpose()?;
        let made = |dir: &Path| {
            durable::create_dir_all(dir).and_then(|()| dir.canonicalize()).map_err(unusable(dir))
        };
        let dir = made(dir)?;
        let lock = lock_folder(&dir)?;
        let shared_dir =
            cluster.and_then(|cluster| cluster.shared_dir.as_deref()).map_or(Ok(dir.clone()), made)?;
        let (connection, (secret_key, keys), joining) = match &address {
            Some(address) => {
                let (connection, keys, joining) =
                    cluster::start::join(address, (&dir, &shared_dir), key_settings)?;
                (connection, keys, Some(joining))
            }
            None => open_embedded(&dir, key_settings).map(|(connection, keys)| (connection, keys, None))?,
        };
        let (node, pins) =
            (joining.as_ref().map(|joining| Arc::clone(&joining.node)), Arc::<Pins>::default());
        let committer =
            Committer::start(connection.with_keys(Arc::clone(&keys)), node.clone().map(Stamps::new))?;
        let heart = node.clone().zip(cluster).map(|(node, cluster)| Heart {
            node,
            timeout: cluster.node_timeout,
            pins: Arc::clone(&pins),
            announcer: Arc::clone(&committer.announcer),
            errands: committer.errands(),
        });
        let _heartbeat = heart.map(Heart::start).transpose()?;

        // This syncs the data folder, and with it the names of the catalog's files.
        let stage_dir = shared_dir.join(STAGE_DIR);
        durable::create_dir_all(&stage_dir).map_err(unusable(&shared_dir))?;
        let local = PartitionFiles::open(shared_dir.join(TABLE_DIR))?;
        let location = address.map_or_else(|| Location::File(dir.join(CATALOG_FILE)), Location::Postgres);
        let readers = ReaderPool::new(location, Arc::clone(&keys));
        ownership::settle(&committer, &*readers.begin()?, bucket.as_ref())?;
        let files = Arc::new(
            bucket
                .map_or(Ok(local), |bucket| PartitionFiles::in_bucket(bucket, dir.join("cache")))?
                .with_keys(Arc::clone(&keys)),
        );
        let store = Self {
            stage_files: Arc::new(StageFiles::new(
                stage_dir.clone(),
                node.as_ref().map(|node| node.slot),
                Arc::clone(&keys),
            )),
            scratch: Scratch::new(keys.encrypts_data()).map_err(unusable(&dir))?,
            dir,
            shared_dir,
            stage_dir,
            files,
            keys,
            secret_key,
            changing_keys: Mutex::default(),
            run: Uuid::new_v4(),
            pins,
            node,
            _heartbeat,
            readers,
            committer,
            _lock: lock,
        };
        joining.as_ref().map(|joining| joining.settle_in(&store)).transpose()?;
        if let Err(error) = store.finish_sealing() {
            tracing::warn!(%error, "the catalog may hold plain secrets or old keys until the next start");
        }
        store.start_writing()?;
        drop(joining);
        store.sweep()?;
        Ok(Arc::new(store))
    }

    /// Reads the catalog at one version. It blocks, so keep it short.
    pub fn read<T>(&self, read: impl FnOnce(&Reader) -> Result<T>) -> Result<T> {
        read(&*self.begin_read()?)
    }

    /// Like [`read`](Self::read), for a reader that must be stored or moved between threads.
    pub fn begin_read(&self) -> Result<ReadGuard<'_>> {
        self.readers.begin()
    }

    /// Keeps maintenance from deleting anything that can be read now, until the pin is dropped.
    pub fn pin(&self) -> Pin {
        self.pins.pin()
    }

    /// Applies `change` whole or not at all; success means that it is durable. All changes run on one
    /// thread, so `change` must do little but read and write the catalog.
    pub fn commit<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Transaction) -> Result<T> + Send + 'static,
    ) -> Commit<'_, T> {
        self.committer.commit(change)
    }

    /// Moves the catalog's log into its main file, so that the next start has nothing to recover. Blocks.
    pub fn checkpoint(&self) -> Result<()> {
        if self.is_clustered() {
            return Ok(());
        }
        Connection::open_writer(&self.catalog_path())?.checkpoint("TRUNCATE")
    }

    /// The same, of as much as no reader is using.
    pub(crate) fn checkpoint_without_waiting(&self) -> Result<()> {
        Connection::open_writer(&self.catalog_path())?.checkpoint("PASSIVE")
    }

    pub(crate) fn scrub_catalog(&self) -> Result<()> {
        match &self.node {
            Some(node) => node.scrub_catalog(),
            None => Connection::open_writer(&self.catalog_path())?.scrub(),
        }
    }

    pub(crate) fn catalog_path(&self) -> PathBuf {
        self.dir.join(CATALOG_FILE)
    }

    /// Changes after any commit that created, altered or dropped an object.
    pub fn schema_changes(&self) -> watch::Receiver<u64> {
        self.committer.announcer.objects.subscribe()
    }

    /// Gets, after each durable commit, the tables whose rows it changed. A receiver that lags misses some.
    pub fn row_changes(&self) -> broadcast::Receiver<Arc<[crate::ObjectId]>> {
        self.committer.announcer.rows.subscribe()
    }

    /// What else other nodes commit. Without a cluster, nothing ever comes.
    pub fn news(&self) -> News {
        self.committer.announcer.subscribe()
    }

    pub fn tally(&self) -> &Tally {
        &self.committer.tally
    }

    pub fn files(&self) -> &Arc<PartitionFiles> {
        &self.files
    }

    pub fn stage_files(&self) -> &Arc<StageFiles> {
        &self.stage_files
    }

    /// For files that hold rows only while the server runs.
    pub fn scratch(&self) -> &Scratch {
        &self.scratch
    }

    pub fn keys(&self) -> &Keys {
        &self.keys
    }

    /// The data folder, as an absolute path without symlinks.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The folder that a cluster's nodes share, or else the data folder. It is absolute and without symlinks too.
    pub fn shared_dir(&self) -> &Path {
        &self.shared_dir
    }

    /// The folder that holds internal stages.
    pub fn stage_dir(&self) -> &Path {
        &self.stage_dir
    }
}

/// Fails while another process has the data folder.
pub(crate) fn lock_folder(dir: &Path) -> Result<File> {
    let lock = open_private(&dir.join("lock")).map_err(unusable(dir))?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => {
            Error::refusal(format!("The data folder {} is in use by another Moulin server.", dir.display()))
        }
        TryLockError::Error(error) => unusable(dir)(error),
    })?;
    Ok(lock)
}

/// Opens the folder's own catalog, bringing it up to date.
fn open_embedded(dir: &Path, key_settings: &KeySettings) -> Result<(Connection, (SecretKey, Arc<Keys>))> {
    cluster::folder::require_embedded(dir)?;
    // SQLite gives its log the permissions of this file.
    let catalog = dir.join(CATALOG_FILE);
    open_private(&catalog).map_err(unusable(dir))?;
    let connection = Connection::open_writer(&catalog)?;
    let (format, table_dir) = (migrate::format_version(&connection)?, dir.join(TABLE_DIR));
    migrate::check_known(format, migrate::STEPS)?;
    // That folder is made after the catalog. Sweeping it against a new catalog would empty it.
    if format == 0 && table_dir.exists() {
        return Err(Error::refusal(format!(
            "The catalog {} is missing or empty, but {} exists. Restore the catalog, or use another \
                 data folder.",
            catalog.display(),
            table_dir.display()
        )));
    }
    let unlocked = Unlocked::find(dir, key_settings, &connection)?;
    upgrade::save_if_older(&catalog, format, &unlocked.secret_key)?;
    migrate::migrate(&connection, migrate::STEPS)?;
    let keys = unlocked.settle(&connection)?;
    Ok((connection, keys))
}

fn unusable(dir: &Path) -> impl Fn(std::io::Error) -> Error {
    move |error| Error::io(format!("open the data folder {}", dir.display()), error)
}

fn open_private(path: &Path) -> std::io::Result<File> {
    durable::private_file().create(true).truncate(false).open(path)
}
