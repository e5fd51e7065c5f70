//! The raw-key interface behind every stage.
//!
//! A key is somebody else's name for a file, so it is never normalised: `a/../b` is not `b`, and a
//! prefix matches letter by letter. Every call blocks.

use std::io;

use jiff::Timestamp;
use moulin_types::Result;
use serde::{Deserialize, Serialize};

/// What is known of a file without reading it. Equal versions mean equal bytes; unequal ones prove nothing.
#[derive(Clone, Debug, Eq, Serialize, Deserialize)]
pub struct FileVersion {
    pub size: u64,
    pub modified: Timestamp,
    /// Moves with any write, even one that restores `modified`, and also with a rename or `chmod`.
    pub changed: Timestamp,
    /// Follows the file through a rename and is never another file's. Not every store can tell.
    pub identity: Option<String>,
    /// An object's ETag without quotes, or in Google Cloud its generation. With the size, it is all that
    /// tells the object's versions apart: a listing, a read and an event each give a slightly different time.
    pub etag: Option<String>,
}

impl PartialEq for FileVersion {
    fn eq(&self, other: &Self) -> bool {
        let of_file = || {
            (self.modified, self.changed, &self.identity) == (other.modified, other.changed, &other.identity)
        };
        self.size == other.size && self.etag == other.etag && (self.etag.is_some() || of_file())
    }
}

impl FileVersion {
    /// An object has no time of change, since no write can hide behind its ETag.
    pub fn of_object(size: u64, modified: Timestamp, etag: &str) -> Self {
        let etag = Some(etag.trim_matches('"').to_owned());
        Self { size, modified, changed: Timestamp::UNIX_EPOCH, identity: None, etag }
    }

    /// The whole version as one short text, to store and compare.
    pub fn stamp(&self) -> String {
        if let Some(etag) = &self.etag {
            return format!("{etag}:{:x}", self.size);
        }
        let identity = self.identity.as_deref().unwrap_or_default();
        let (modified, changed) = (self.modified.as_nanosecond(), self.changed.as_nanosecond());
        format!("{identity}:{:x}:{modified:x}:{changed:x}", self.size)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StagedFile {
    pub key: String,
    pub version: FileVersion,
}

/// Whether somebody has a file open for writing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writer {
    Absent,
    Present,
    Unknown,
}

pub trait OpenFile: Send + Sync {
    /// Like `pread`: it may read less than asked, and reads nothing only at the end.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;

    /// The version of the open file at this moment, whatever its key now leads to.
    fn version(&self) -> io::Result<FileVersion>;

    fn writer(&self) -> Writer;
}

/// Waits for a file that is being opened in the background. `None` when there is no such file.
pub type Opening = Box<dyn FnOnce() -> Result<Option<Box<dyn OpenFile>>> + Send>;

/// A file on its way in. Nobody sees it until it is finished, and dropping it leaves nothing.
pub trait NewFile: io::Write + Send {
    /// Puts the file in place, whole and durably. Returns false, having changed nothing, if the key is
    /// taken and `overwrite` is not set.
    fn finish(self: Box<Self>, overwrite: bool) -> Result<bool>;
}

pub trait FileStore: Send + Sync {
    /// Visits the files whose keys start with `prefix`, in no particular order, until `visit` fails.
    fn scan(&self, prefix: &str, visit: &mut dyn FnMut(StagedFile) -> Result<()>) -> Result<()>;

    /// `None` when there is no such file.
    fn stat(&self, key: &str) -> Result<Option<FileVersion>>;

    /// `None` when there is no such file.
    fn open(&self, key: &str) -> Result<Option<Box<dyn OpenFile>>>;

    /// Fails for a key with an empty, `.` or `..` part.
    fn create(&self, key: &str) -> Result<Box<dyn NewFile>>;

    /// False if there was no file to remove, where the store can tell.
    fn remove(&self, key: &str) -> Result<bool>;

    /// Removes the file only if it still has this version and nobody is writing it, and says whether it did.
    fn remove_version(&self, key: &str, version: &FileVersion) -> Result<bool>;

    /// The same for every stage and key that lead to one file.
    fn canonical_url(&self, key: &str) -> Result<String>;

    /// What the file is still known by after its canonical URL has changed.
    fn identity(&self, _key: &str, version: &FileVersion) -> Option<String> {
        version.identity.clone()
    }

    /// The files whose keys start with `prefix`, sorted by key.
    fn list(&self, prefix: &str) -> Result<Vec<StagedFile>> {
        let mut files = Vec::new();
        self.scan(prefix, &mut |file| {
            files.push(file);
            Ok(())
        })?;
        files.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        Ok(files)
    }
}
