//! A backup's list of its files, and how those are copied.
//!
//! The manifest is written last, so a folder that has one is a whole backup.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Component, Path, PathBuf};

use jiff::Timestamp;
use moulin_types::{Error, Result};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

use super::failed;
use crate::durable;
use crate::store::TABLE_DIR;

const MANIFEST_FILE: &str = "backup.json";
/// Not the catalog's own name, so that no server takes a backup for a data folder.
pub(super) const CATALOG_COPY: &str = "catalog.backup";
const BLOCK_BYTES: usize = 256 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub catalog_format: u64,
    /// The backup has every commit from before this.
    pub taken_at: Timestamp,
    /// Of the secret key that the catalog needs.
    pub key_fingerprint: Option<String>,
    /// By their paths within the backup.
    pub(super) files: BTreeMap<PathBuf, Listed>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Listed {
    pub bytes: u64,
    /// XXH3-64
    #[serde(with = "hex_digits")]
    pub hash: u64,
    /// Pipes know a staged file by this, and not every way of moving a backup keeps it.
    pub modified: Timestamp,
}

/// JSON tools round numbers this large.
mod hex_digits {
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(number: &u64, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{number:016x}"))
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(deserializer: D) -> Result<u64, D::Error> {
        u64::from_str_radix(&String::deserialize(deserializer)?, 16).map_err(serde::de::Error::custom)
    }
}

impl Manifest {
    pub fn file_count(&self) -> usize {
        self.files.len()
    }

    pub fn bytes(&self) -> u64 {
        self.files.values().map(|file| file.bytes).sum()
    }

    pub fn has_key(&self) -> bool {
        self.files.contains_key(Path::new(crate::encryption::KEY_FILE))
    }

    pub(super) fn read(backup: &Path) -> Result<Self> {
        let path = backup.join(MANIFEST_FILE);
        let text = fs::read(&path).map_err(|error| match error.kind() {
            ErrorKind::NotFound => Error::refusal(format!(
                "{} is no backup, or an unfinished one: it has no {MANIFEST_FILE}.",
                backup.display()
            )),
            _ => failed("read", &path)(error),
        })?;
        let damaged =
            |cause: &dyn std::fmt::Display| Error::refusal(format!("{} is damaged: {cause}", path.display()));
        let manifest: Self = serde_json::from_slice(&text).map_err(|error| damaged(&error))?;
        let is_within = |path: &PathBuf| path.components().all(|part| matches!(part, Component::Normal(_)));
        if !manifest.files.keys().all(is_within) || !manifest.files.contains_key(Path::new(CATALOG_COPY)) {
            return Err(damaged(&"it lacks the catalog, or names a file outside the backup"));
        }
        Ok(manifest)
    }

    pub(super) fn write(&self, backup: &Path) -> Result<()> {
        let path = backup.join(MANIFEST_FILE);
        let text = serde_json::to_vec(self).map_err(io::Error::from);
        text.and_then(|text| durable::write_file(&path, &text)).map_err(failed("write", &path))
    }
}

/// Gives the file's size and hash.
pub(super) fn copy(mut from: &File, to: &mut dyn Write) -> io::Result<(u64, u64)> {
    let (mut block, mut hasher, mut bytes) = (vec![0; BLOCK_BYTES], Xxh3Default::new(), 0);
    loop {
        match from.read(&mut block) {
            Ok(0) => return Ok((bytes, hasher.digest())),
            Ok(count) => {
                hasher.update(&block[..count]);
                to.write_all(&block[..count])?;
                bytes += count as u64;
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}

/// A folder that was empty, and is empty again unless the work in it is [finished](Self::finish).
pub(super) struct NewFolder {
    pub path: PathBuf,
    folders: BTreeSet<PathBuf>,
    is_finished: bool,
}

impl NewFolder {
    pub fn create(path: &Path) -> Result<Self> {
        let failed = failed("create", path);
        durable::create_dir_all(path).map_err(failed)?;
        if !contents(path).map_err(failed)?.is_empty() {
            return Err(Error::refusal(format!(
                "{} is not empty. Nothing is ever overwritten.",
                path.display()
            )));
        }
        // Of two that race for the folder, one makes this. No server starts beside it without a catalog.
        durable::private_dir()
            .create(path.join(TABLE_DIR))
            .and_then(|()| durable::sync_dir(path))
            .map_err(failed)?;
        Ok(Self { path: path.to_owned(), folders: BTreeSet::new(), is_finished: false })
    }

    /// Copies a file to `name`, with that time of modification, and syncs its bytes.
    pub fn add(&mut self, name: &Path, from: &File, modified: Timestamp) -> io::Result<Listed> {
        let path = self.path.join(name);
        if let Some(folder) = path.parent().filter(|folder| !self.folders.contains(*folder)) {
            durable::create_dir_all(folder)?;
            self.folders.insert(folder.to_owned());
        }
        let mut file = durable::private_file().create_new(true).open(&path)?;
        let (bytes, hash) = copy(from, &mut file)?;
        file.set_modified(modified.try_into().map_err(io::Error::other)?)?;
        durable::sync_file(&file).map(|()| Listed { bytes, hash, modified })
    }

    /// Syncs every name, and then does what makes the folder count as whole.
    pub fn finish(mut self, seal: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        for folder in self.folders.iter().chain([&self.path]) {
            durable::sync_dir(folder).map_err(failed("sync", folder))?;
        }
        seal(&self.path)?;
        self.is_finished = true;
        Ok(())
    }
}

impl Drop for NewFolder {
    fn drop(&mut self) {
        if !self.is_finished {
            for path in contents(&self.path).unwrap_or_default() {
                _ = fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path));
            }
        }
    }
}

/// The root of a new file system counts as empty.
fn contents(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder)?.map(|entry| entry.map(|entry| entry.path()));
    paths.filter(|path| !path.as_ref().is_ok_and(|path| path.ends_with("lost+found"))).collect()
}
