//! The folder of partition files.
//!
//! A file gets its final, unique name at once: it means nothing until a commit names it, and no commit
//! does so before it is synced.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use moulin_types::{Error, Result};
use uuid::Uuid;

use crate::durable;

const SUFFIX: &str = ".parquet";

#[derive(Debug)]
pub struct PartitionFiles {
    dir: PathBuf,
}

impl PartitionFiles {
    /// Creates the folder if it is missing.
    pub fn open(dir: PathBuf) -> Result<Self> {
        durable::create_dir_all(&dir).map_err(|cause| failed("create", &dir, cause))?;
        Ok(Self { dir })
    }

    pub fn path(&self, key: &str) -> PathBuf {
        self.dir.join(key)
    }

    /// Deletes the partition files whose keys are not in `named`. No writer may be running.
    pub fn sweep(&self, named: &HashSet<String>) -> Result<()> {
        let listing_failed = |cause| failed("list", &self.dir, cause);
        for entry in fs::read_dir(&self.dir).map_err(listing_failed)? {
            let entry = entry.map_err(listing_failed)?;
            if entry.file_name().to_str().is_some_and(|key| key.ends_with(SUFFIX) && !named.contains(key)) {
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
        Ok((key, file, UncommittedFile(Some(path))))
    }

    /// Makes the names of the files created so far survive a power cut.
    pub(super) fn sync_names(&self) -> Result<()> {
        durable::sync_dir(&self.dir).map_err(|cause| failed("sync", &self.dir, cause))
    }
}

fn failed(verb: &str, path: &Path, cause: io::Error) -> Error {
    Error::io(format_args!("{verb} {}", path.display()), cause)
}

/// Deletes its file when dropped.
#[derive(Debug)]
pub(super) struct UncommittedFile(Option<PathBuf>);

impl UncommittedFile {
    pub fn keep(mut self) {
        self.0 = None;
    }
}

impl Drop for UncommittedFile {
    fn drop(&mut self) {
        if let Some(path) = &self.0
            && let Err(cause) = fs::remove_file(path)
        {
            tracing::warn!(path = %path.display(), %cause, "an unused partition file stays until the next start");
        }
    }
}
