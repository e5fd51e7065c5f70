//! Partition files, in a folder or in a bucket.
//!
//! A file gets its final, unique name at once: it means nothing until a commit names it, and no commit
//! does so before it is synced or uploaded.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use moulin_types::{Error, Result};
use uuid::Uuid;

use super::bucket::{Bucket, BucketFiles};
use crate::durable;

const SUFFIX: &str = ".parquet";

#[derive(Debug)]
pub struct PartitionFiles {
    dir: PathBuf,
    /// With one, the folder is only a cache.
    bucket: Option<Arc<BucketFiles>>,
}

impl PartitionFiles {
    /// Creates the folder if it is missing.
    pub fn open(dir: PathBuf) -> Result<Self> {
        durable::create_dir_all(&dir).map_err(|cause| failed("create", &dir, cause))?;
        Ok(Self { dir, bucket: None })
    }

    pub(crate) fn in_bucket(bucket: Bucket, cache_dir: PathBuf) -> Result<Self> {
        let Self { dir, .. } = Self::open(cache_dir)?;
        let bucket = BucketFiles::open(bucket, &dir).map_err(|cause| failed("empty", &dir, cause))?;
        Ok(Self { dir, bucket: Some(Arc::new(bucket)) })
    }

    pub fn path(&self, key: &str) -> PathBuf {
        self.dir.join(key)
    }

    /// Deletes the partition files whose keys are not in `named`. No writer may be running.
    pub fn sweep(&self, named: &HashSet<String>) -> Result<()> {
        if let Some(bucket) = &self.bucket {
            return bucket.sweep(named);
        }
        let listing_failed = |cause| failed("list", &self.dir, cause);
        for entry in fs::read_dir(&self.dir).map_err(listing_failed)? {
            let entry = entry.map_err(listing_failed)?;
            if entry.file_name().to_str().is_some_and(|key| is_key(key) && !named.contains(key)) {
                fs::remove_file(entry.path()).map_err(|cause| failed("delete", &entry.path(), cause))?;
            }
        }
        Ok(())
    }

    /// A new, empty file and its key.
    pub(super) fn create(&self) -> Result<(String, File, UncommittedFile)> {
        let key = format!("{}{SUFFIX}", Uuid::now_v7().simple());
        let path = self.path(&key);
        let file = durable::private_file().create_new(true).open(&path);
        let file = file.map_err(|cause| failed("create", &path, cause))?;
        let bucket = self.bucket.clone().map(|bucket| (bucket, key.clone()));
        Ok((key, file, UncommittedFile { path: Some(path), bucket }))
    }

    /// Makes a finished file's bytes survive a power cut.
    pub(super) fn persist(&self, key: &str, file: &File) -> Result<()> {
        match &self.bucket {
            Some(bucket) => bucket.upload(key),
            None => durable::sync_file(file).map_err(|cause| Error::io("write a partition", cause)),
        }
    }

    pub(super) fn open_file(&self, key: &str) -> Result<File> {
        match &self.bucket {
            Some(bucket) => bucket.open_file(key),
            None => File::open(self.path(key))
                .map_err(|cause| Error::io(format_args!("open partition {key}"), cause)),
        }
    }

    /// Makes the names of the files created so far survive a power cut.
    pub(super) fn sync_names(&self) -> Result<()> {
        if self.bucket.is_some() {
            return Ok(());
        }
        durable::sync_dir(&self.dir).map_err(|cause| failed("sync", &self.dir, cause))
    }
}

pub(super) fn is_key(name: &str) -> bool {
    name.ends_with(SUFFIX)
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
        if let Err(cause) = fs::remove_file(path)
            && cause.kind() != io::ErrorKind::NotFound
        {
            tracing::warn!(path = %path.display(), %cause, "an unused partition file stays until the next start");
        }
    }
}
