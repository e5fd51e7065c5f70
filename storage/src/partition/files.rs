//! Partition files, in a folder or in a bucket.
//!
//! A file gets its final, unique name at once: it means nothing until a commit names it, and no commit
//! does so before it is synced or uploaded.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use moulin_types::{Error, Result};
use parking_lot::Mutex;

use super::bucket::{Bucket, BucketFiles};
use super::disk::DiskSpace;
use super::lease::{Lease, encryption_key_of, is_key};
use super::{NewPartition, PartitionData, PartitionStats};
use crate::durable;
use crate::encryption::{DataKey, FileReader, FileWriter, Keys};
use crate::store::TABLE_DIR;

#[derive(Debug)]
pub struct PartitionFiles {
    dir: PathBuf,
    /// With one, the folder is only a cache.
    bucket: Option<Arc<BucketFiles>>,
    keys: Arc<Keys>,
    leases: Mutex<Leases>,
    reserve_bytes: Mutex<Option<u64>>,
    partition_rows: AtomicU64,
}

#[derive(Debug, Default)]
struct Leases {
    current: Arc<Lease>,
    earlier: Vec<Weak<Lease>>,
}

impl PartitionFiles {
    /// Creates the folder if it is missing.
    pub fn open(dir: PathBuf) -> Result<Self> {
        durable::create_dir_all(&dir).map_err(|cause| failed("create", &dir, cause))?;
        Ok(Self {
            dir,
            bucket: None,
            keys: Arc::default(),
            leases: Mutex::default(),
            reserve_bytes: Mutex::default(),
            partition_rows: super::PARTITION_ROWS_MAX.into(),
        })
    }

    /// For reading only, by a process that has no catalog: the files of a server's shared folder.
    pub fn of_server(shared_dir: &Path) -> Result<Self> {
        let dir = shared_dir.join(TABLE_DIR);
        fs::read_dir(&dir).map_err(|cause| failed("list", &dir, cause))?;
        Self::open(dir)
    }

    /// Without them, it reads and writes only plain files.
    pub(crate) fn with_keys(self, keys: Arc<Keys>) -> Self {
        Self { keys, ..self }
    }

    /// The size of the file that holds that many bytes of Parquet.
    pub fn stored_bytes(key: &str, parquet_bytes: u64) -> u64 {
        encryption_key_of(key).map_or(parquet_bytes, |_| Keys::sealed_bytes(parquet_bytes))
    }

    pub fn in_bucket(bucket: Bucket, cache_dir: PathBuf) -> Result<Self> {
        let cache = Self::open(cache_dir)?;
        let bucket =
            BucketFiles::open(bucket, &cache.dir).map_err(|cause| failed("empty", &cache.dir, cause))?;
        Ok(Self { bucket: Some(Arc::new(bucket)), ..cache })
    }

    pub(crate) fn bucket(&self) -> Option<&Bucket> {
        self.bucket.as_ref().map(|files| &files.bucket)
    }

    /// Sets the free space that new rows must leave on the disk. `None` picks it by the disk's size.
    pub fn set_reserve(&self, bytes: Option<u64>) {
        *self.reserve_bytes.lock() = bytes;
    }

    /// Sets the rows at which new partitions end.
    pub fn set_partition_rows(&self, rows: u64) {
        self.partition_rows.store(rows, Relaxed);
    }

    pub(crate) fn partition_rows(&self) -> u64 {
        self.partition_rows.load(Relaxed)
    }

    pub fn disk_space(&self) -> Result<DiskSpace> {
        let reserve_bytes = *self.reserve_bytes.lock();
        DiskSpace::at(&self.dir, reserve_bytes)
    }

    /// Deletes the local copies of a bucket's files.
    pub(crate) fn empty_cache(&self) {
        self.bucket.iter().for_each(|bucket| bucket.empty_cache());
    }

    pub(crate) fn write_under(&self, lease: Arc<Lease>) {
        let mut leases = self.leases.lock();
        let earlier = Arc::downgrade(&std::mem::replace(&mut leases.current, lease));
        leases.earlier.retain(|lease| lease.strong_count() > 0);
        leases.earlier.push(earlier);
    }

    /// The current lease, and the earlier ones that still have uncommitted files.
    pub(crate) fn leases_in_use(&self) -> HashSet<u64> {
        let leases = self.leases.lock();
        leases
            .earlier
            .iter()
            .filter_map(Weak::upgrade)
            .map(|lease| lease.id)
            .chain([leases.current.id])
            .collect()
    }

    /// Which copy of the data folder new files are named for.
    pub(crate) fn copy(&self) -> String {
        self.leases.lock().current.copy.clone()
    }

    pub fn path(&self, key: &str) -> PathBuf {
        self.dir.join(key)
    }

    /// The keys of all files that may be uncommitted: those in the folder, or the uploads that are not
    /// [struck off](Self::strike_off).
    pub(crate) fn written(&self) -> Result<HashSet<String>> {
        if let Some(bucket) = &self.bucket {
            return bucket.uploads();
        }
        let entries: Vec<_> = fs::read_dir(&self.dir)
            .and_then(Iterator::collect)
            .map_err(|cause| failed("list", &self.dir, cause))?;
        let names = entries.into_iter().filter_map(|entry| entry.file_name().into_string().ok());
        Ok(names.filter(|name| is_key(name)).collect())
    }

    /// Notes that these files have been committed or deleted.
    pub(crate) fn strike_off(&self, keys: &HashSet<String>) -> Result<()> {
        self.bucket.as_ref().map_or(Ok(()), |bucket| bucket.strike_off(keys))
    }

    /// A file that is gone already is no error.
    pub(crate) fn delete(&self, keys: Vec<String>) -> Result<()> {
        for path in keys.iter().map(|key| self.path(key)) {
            remove_if_there(&path).map_err(|cause| failed("delete", &path, cause))?;
        }
        self.bucket.as_ref().map_or(Ok(()), |bucket| bucket.delete(keys))
    }

    /// A new, empty file and its key.
    pub(super) fn create(&self) -> Result<(String, FileWriter, UncommittedFile)> {
        let lease = Arc::clone(&self.leases.lock().current);
        let data_key = self.keys.for_data()?;
        let key = lease.new_key(data_key.as_ref().map(|data_key| data_key.id));
        let path = self.path(&key);
        let file = durable::private_file().create_new(true).open(&path);
        let file = file.map_err(|cause| failed("create", &path, cause))?;
        let bucket = self.bucket.clone().map(|bucket| (bucket, key.clone()));
        let out = FileWriter::new(file, data_key.as_deref(), key.as_bytes());
        let out = out.map_err(|cause| failed("create", &path, cause));
        let uncommitted = UncommittedFile { path: Some(path), bucket, _lease: lease, _data_key: data_key };
        Ok((key, out?, uncommitted))
    }

    /// A durable copy in the form that a new file has. Only its file and its size mean anything.
    pub(crate) fn copy_file(&self, key: &str) -> Result<NewPartition> {
        self.disk_space()?.check()?;
        let original = self.open_file(key)?;
        let (bytes, (name, out, uncommitted)) = (original.size(), self.create()?);
        self.persist(&name, &original.copy_to(out).map_err(|cause| read_failed(key, cause))?)?;
        self.sync_names()?;
        let (data, stats, file) = (PartitionData::File(name), PartitionStats::default(), Some(uncommitted));
        Ok(NewPartition { data, rows: 0, bytes, checksum: 0, stats, reserved: None, file })
    }

    /// Makes a finished file's bytes survive a power cut.
    pub(super) fn persist(&self, key: &str, file: &File) -> Result<()> {
        match &self.bucket {
            Some(bucket) => bucket.upload(key),
            None => durable::sync_file(file).map_err(|cause| Error::io("write a partition", cause)),
        }
    }

    /// The file as it is stored, encrypted or not.
    pub(crate) fn open_stored(&self, key: &str) -> Result<File> {
        match &self.bucket {
            Some(bucket) => bucket.open_file(key),
            None => File::open(self.path(key))
                .map_err(|cause| Error::io(format_args!("open partition {key}"), cause)),
        }
    }

    pub(super) fn open_file(&self, key: &str) -> Result<FileReader> {
        let file = self.open_stored(key)?;
        match encryption_key_of(key) {
            Some(_) => self.keys.open_file(file, key.as_bytes()),
            None => FileReader::plain(file),
        }
        .map_err(|cause| read_failed(key, cause))
    }

    /// Makes the names of the files created so far survive a power cut.
    pub(super) fn sync_names(&self) -> Result<()> {
        if self.bucket.is_some() {
            return Ok(());
        }
        durable::sync_dir(&self.dir).map_err(|cause| failed("sync", &self.dir, cause))
    }
}

pub(super) fn read_failed(key: &str, cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::InvalidData => damaged(&format!("partition {key}")),
        _ => Error::io(format_args!("read partition {key}"), cause),
    }
}

pub(super) fn damaged(which: &str) -> Error {
    Error::internal(format_args!(
        "{which} does not match its checksum; restore the data folder from a backup"
    ))
}

fn remove_if_there(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

fn failed(verb: &str, path: &Path, cause: io::Error) -> Error {
    Error::io(format_args!("{verb} {}", path.display()), cause)
}

/// Deletes its file when dropped.
#[derive(Debug)]
pub(super) struct UncommittedFile {
    path: Option<PathBuf>,
    /// And the file's key there.
    bucket: Option<(Arc<BucketFiles>, String)>,
    _lease: Arc<Lease>,
    _data_key: Option<Arc<DataKey>>,
}

impl UncommittedFile {
    pub fn keep(mut self) {
        self.path = None;
    }
}

impl Drop for UncommittedFile {
    fn drop(&mut self) {
        let Some(path) = &self.path else { return };
        if let Some((bucket, key)) = &self.bucket {
            bucket.discard(key);
        }
        if let Err(cause) = remove_if_there(path) {
            tracing::warn!(path = %path.display(), %cause, "an unused partition file stays until the next sweep");
        }
    }
}
