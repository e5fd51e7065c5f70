//! A stage that has been opened, a place within it, and how its keys relate to paths.

use std::sync::Arc;

use moulin_storage::{Object, ObjectId, durable};
use moulin_types::{Error, Options, Result, excerpt};

use super::local::folder_of;
use super::remote::RemoteFiles;
use super::{FileStore, LocalFiles, Opening, WatchFolder};
use crate::cloud::CloudUrl;

pub(super) enum Files {
    Local(LocalFiles),
    Remote(RemoteFiles),
}

pub struct Stage {
    pub(super) files: Files,
    /// The stage, table or user that was named. A URL has none.
    pub(super) holder: Option<Object>,
    /// The object whose folder this is, if the stage is internal.
    pub(super) owner: Option<ObjectId>,
    /// What results show in front of a key.
    pub(super) shown_root: String,
    pub(super) file_format: Option<Options>,
    pub(super) copy_options: Options,
}

/// The files of a stage whose keys start with `prefix`.
#[derive(Clone)]
pub struct Location {
    pub stage: Arc<Stage>,
    pub prefix: String,
}

impl Stage {
    pub(super) fn new(files: Files, shown_root: String) -> Self {
        Self {
            files,
            holder: None,
            owner: None,
            shown_root,
            file_format: None,
            copy_options: Options::default(),
        }
    }

    pub fn files(&self) -> &dyn FileStore {
        match &self.files {
            Files::Local(files) => files,
            Files::Remote(files) => files,
        }
    }

    fn remote(&self) -> Option<&RemoteFiles> {
        match &self.files {
            Files::Local(_) => None,
            Files::Remote(files) => Some(files),
        }
    }

    /// Whether the stage is in a bucket or container.
    pub fn is_remote(&self) -> bool {
        self.remote().is_some()
    }

    /// Where a remote stage is. An object's name is this URL's path and then its key.
    pub fn bucket(&self) -> Option<&CloudUrl> {
        self.remote().map(RemoteFiles::root)
    }

    /// Does not block. `None` for a stage whose files open at once.
    pub(crate) fn begin_open(&self, key: &str) -> Option<Opening> {
        self.remote().map(|files| files.begin_open(key))
    }

    /// A client for the stage's bucket and its region, if it is in S3. It does not try requests again.
    pub fn s3_client(&self) -> Result<Option<aws_sdk_s3::Client>> {
        self.remote().map_or(Ok(None), RemoteFiles::s3_client)
    }

    pub(crate) fn holder(&self) -> Option<&Object> {
        self.holder.as_ref()
    }

    pub fn is_internal(&self) -> bool {
        self.owner.is_some()
    }

    /// The URL that every key extends, the same for every stage on one folder. It ends in `/`.
    pub fn root_url(&self) -> String {
        match &self.files {
            Files::Local(files) => files.root_url(),
            Files::Remote(files) => files.root().to_string(),
        }
    }

    /// The file's name in the results of COPY, LIST and REMOVE.
    pub fn display_name(&self, key: &str) -> String {
        format!("{}{key}", self.shown_root)
    }

    /// METADATA$FILENAME, and what PATTERN must match. A stage's folder counts as its bucket.
    pub fn full_path(&self, key: &str) -> String {
        format!("{}{key}", self.bucket().map_or("", |root| &root.path))
    }

    pub fn file_format(&self) -> Option<&Options> {
        self.file_format.as_ref()
    }

    pub fn copy_options(&self) -> &Options {
        &self.copy_options
    }
}

impl Location {
    /// The file's path relative to this location.
    pub fn path_of<'a>(&self, key: &'a str) -> &'a str {
        path_below(&self.prefix, key)
    }

    /// What [`path_of`](Self::path_of) is relative to, as results show it.
    pub fn url_of_folder(&self, key: &str) -> String {
        self.stage.display_name(&key[..key.len() - self.path_of(key).len()])
    }

    pub(crate) fn watch_folder(&self) -> Result<WatchFolder> {
        let Files::Local(files) = &self.stage.files else {
            return Err(Error::invalid("A bucket cannot be watched like a folder."));
        };
        if self.stage.is_internal() && !files.root().exists() {
            durable::create_dir_all(files.root())
                .map_err(|error| Error::io("create a stage's folder", error))?;
        }
        files.watch_folder(&self.prefix)
    }
}

/// The part of a key below the folder that a prefix names. The prefix `in` names `in/`, but not `inbox/`.
pub(crate) fn path_below<'a>(prefix: &str, key: &'a str) -> &'a str {
    let below_folder = key.strip_prefix(prefix).and_then(|rest| rest.strip_prefix('/'));
    below_folder.or_else(|| key.strip_prefix(folder_of(prefix))).unwrap_or(key)
}

/// The key of a path that is relative to the folder that a prefix names.
pub(crate) fn key_below(prefix: &str, path: &str) -> String {
    let separator = if prefix.is_empty() || prefix.ends_with('/') { "" } else { "/" };
    format!("{prefix}{separator}{}", path.trim_start_matches('/'))
}

/// Whether every store and tool takes the key for the same path.
pub(super) fn is_plain_key(key: &str) -> bool {
    key.split('/').all(|part| !matches!(part, "" | "." | "..") && !part.contains('\0'))
}

pub(super) fn bad_key(key: &str) -> Error {
    let key = excerpt(key.as_bytes());
    Error::invalid(format!("Cannot store '{key}': no part of a staged path may be empty, '.' or '..'."))
}
