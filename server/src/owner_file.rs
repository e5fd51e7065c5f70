//! How the owner of a data folder finds its server and logs in.
//!
//! The server keeps its URL and a token in a file that only the owner can read, and holds a lock on
//! it. An unlocked file was left by a server that is gone, whose port may now be anyone's.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

const FILE_NAME: &str = "server.json";

#[derive(Serialize, Deserialize)]
pub struct OwnerAccess {
    pub url: String,
    pub token: String,
}

/// The file stays, locked, until this is dropped.
pub struct OwnerFile {
    path: PathBuf,
    _locked: File,
}

impl OwnerAccess {
    pub fn publish(&self, data_dir: &Path) -> io::Result<OwnerFile> {
        // A temporary file is readable by its owner alone.
        let file = NamedTempFile::new_in(data_dir)?;
        file.as_file().lock()?;
        serde_json::to_writer(file.as_file(), self)?;
        let path = data_dir.join(FILE_NAME);
        Ok(OwnerFile { _locked: file.persist(&path)?, path })
    }

    /// `None` when no server runs on the folder.
    pub fn find(data_dir: &Path) -> io::Result<Option<Self>> {
        let file = match File::open(data_dir.join(FILE_NAME)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        match file.try_lock_shared() {
            Ok(()) => Ok(None),
            Err(TryLockError::WouldBlock) => Ok(Some(serde_json::from_reader(io::BufReader::new(file))?)),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

impl Drop for OwnerFile {
    fn drop(&mut self) {
        // If it stays, it is unlocked, and so harmless.
        let _ = fs::remove_file(&self.path);
    }
}
