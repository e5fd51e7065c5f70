//! A folder on this machine as a [`FileStore`].
//!
//! Only regular files exist here. A link to a file counts as that file if the guard permits it. A listing
//! does not descend into linked folders, though a key or prefix may lead through one.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use moulin_storage::Store;
use moulin_storage::encryption::{FileFacts, StageFile, StageFiles};
use moulin_types::{Error, Result};
use rustix::fs::{AtFlags, Mode, OFlags};
use walkdir::{DirEntry, WalkDir};

use super::files::{FileStore, FileVersion, NewFile, OpenFile, StagedFile, Writer};
use super::guard::{Guard, is_absent, real_path};
use super::publish::{HIDDEN_PREFIX, Publication, withdraw};
use super::{Upload, bad_key, is_plain_key, lease, upload};

/// Without NONBLOCK, a FIFO that took a file's place since it was examined would hang the open.
const READ: OFlags = OFlags::RDONLY
    .union(OFlags::NOFOLLOW)
    .union(OFlags::NONBLOCK)
    .union(OFlags::NOCTTY)
    .union(OFlags::CLOEXEC);

pub struct LocalFiles {
    /// A real path, which need not exist.
    root: PathBuf,
    /// That of an internal stage does not depend on where the data folder is.
    root_url: String,
    guard: Arc<Guard>,
    internal: Option<Arc<StageFiles>>,
}

/// The folder whose events cover a prefix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WatchFolder {
    pub path: PathBuf,
    /// What the keys of the files in it start with: nothing, or a path that ends in `/`.
    pub key_prefix: String,
    /// Tells the folder from one that takes its place, as when a parent is moved or a disk mounted.
    device_and_inode: Option<(u64, u64)>,
}

impl LocalFiles {
    pub(super) fn external(folder: &Path, guard: Arc<Guard>) -> Result<Self> {
        let root = real_path(folder).map_err(|error| failed("reach", folder, error))?;
        guard.check(&root, folder)?;
        if root.exists() && !root.is_dir() {
            return Err(Error::invalid(format!("'{}' is not a folder.", folder.display())));
        }
        Ok(Self { root_url: file_url(&root.join("")), root, guard, internal: None })
    }

    pub(super) fn internal(root: PathBuf, store: &Store, root_url: String) -> Self {
        Self {
            guard: Arc::new(Guard::new(vec![root.clone()], [store.dir(), store.shared_dir()])),
            root,
            root_url,
            internal: Some(Arc::clone(store.stage_files())),
        }
    }

    pub(super) fn root(&self) -> &Path {
        &self.root
    }

    /// The URL that every key extends. It ends in `/`.
    pub(super) fn root_url(&self) -> String {
        self.root_url.clone()
    }

    /// `None` for a key that no local file can have.
    pub(super) fn path(&self, key: &str) -> Option<PathBuf> {
        is_plain_key(key).then(|| self.root.join(key))
    }

    /// For an internal stage.
    pub(super) fn begin_upload(&self, key: &str) -> Result<Upload> {
        let destination = self.path(key).ok_or_else(|| bad_key(key))?;
        let internal =
            self.internal.as_ref().ok_or_else(|| Error::internal("an upload to an external stage"))?;
        Upload::begin(internal, internal.uploads_dir(), key, destination)
    }

    /// The deepest folder that exists on the way to `prefix`.
    pub(super) fn watch_folder(&self, prefix: &str) -> Result<WatchFolder> {
        let mut key_prefix = folder_of(prefix);
        loop {
            if let Some(path) = self.real_folder(key_prefix)? {
                let device_and_inode = path.metadata().ok().map(|folder| (folder.dev(), folder.ino()));
                return Ok(WatchFolder { path, key_prefix: key_prefix.to_owned(), device_and_inode });
            }
            let Some(folder) = key_prefix.strip_suffix('/') else {
                return Err(failed("watch", &self.root, "there is no such folder"));
            };
            key_prefix = folder_of(folder);
        }
    }

    /// `key_prefix` is empty or ends in `/`.
    fn real_folder(&self, key_prefix: &str) -> Result<Option<PathBuf>> {
        let path = key_prefix.strip_suffix('/').map_or(Some(self.root.clone()), |key| self.path(key));
        let Some(path) = path else { return Ok(None) };
        Ok(self.resolve(&path)?.filter(|real| real.is_dir()))
    }

    fn resolve(&self, path: &Path) -> Result<Option<PathBuf>> {
        #[cfg(target_os = "linux")]
        if self.guard.open_if_real(path, OFlags::PATH | OFlags::CLOEXEC).is_some() {
            return Ok(Some(path.to_owned()));
        }
        let real = present(path.canonicalize(), "reach", path)?;
        real.map(|real| self.guard.check(&real, path).map(|()| real)).transpose()
    }

    /// The real path and the version of the regular file that `path` leads to.
    fn find(&self, path: &Path) -> Result<Option<(PathBuf, FileVersion)>> {
        let Some(real) = self.resolve(path)? else { return Ok(None) };
        Ok(self.version_at(&real, path)?.map(|version| (real, version)))
    }

    /// `None` unless it is a regular file. `shown` is for errors.
    fn version_at(&self, real: &Path, shown: &Path) -> Result<Option<FileVersion>> {
        match present(fs::symlink_metadata(real), "examine", shown)?.filter(Metadata::is_file) {
            Some(_) if self.internal.is_some() => {
                present(File::open(real).and_then(|file| self.version_of(&file)), "examine", shown)
            }
            metadata => Ok(metadata.map(|metadata| FileFacts::of(&metadata).into())),
        }
    }

    fn version_of(&self, file: &File) -> io::Result<FileVersion> {
        if self.internal.is_some() {
            FileFacts::of_staged(file).map(FileVersion::from)
        } else {
            file.version()
        }
    }

    fn find_key(&self, key: &str) -> Result<Option<(PathBuf, FileVersion)>> {
        self.path(key).map_or(Ok(None), |path| self.find(&path))
    }

    fn open_real(&self, real: &Path) -> io::Result<File> {
        let (folder, name) = real.parent().zip(real.file_name()).ok_or(io::ErrorKind::NotFound)?;
        regular(rustix::fs::openat(self.guard.open_folder(folder)?, name, READ, Mode::empty())?)
    }

    /// `remove` gets the key's folder, its name there and its real path. It removes a link itself, not
    /// the file that the link leads to.
    fn remove_with(
        &self,
        key: &str,
        remove: impl FnOnce(&OwnedFd, &str, &Path) -> io::Result<bool>,
    ) -> Result<bool> {
        let _changing = self.internal.as_ref().map(|internal| internal.changing_names());
        let key_prefix = folder_of(key);
        let (Some((real, _)), Some(folder)) = (self.find_key(key)?, self.real_folder(key_prefix)?) else {
            return Ok(false);
        };
        let removed = self
            .guard
            .open_folder(&folder)
            .and_then(|folder| remove(&folder, &key[key_prefix.len()..], &real));
        Ok(present(removed, "remove", &self.root.join(key))? == Some(true))
    }

    fn listed_version(&self, entry: &DirEntry) -> Result<Option<FileVersion>> {
        if entry.file_type().is_symlink() {
            // A link that leads out of bounds is no file of this stage.
            return Ok(self.find(entry.path()).ok().flatten().map(|(_, version)| version));
        }
        self.version_at(entry.path(), entry.path())
    }
}

impl FileStore for LocalFiles {
    /// A subfolder that cannot be read fails the scan, but only after the rest has been visited.
    fn scan(&self, prefix: &str, visit: &mut dyn FnMut(StagedFile) -> Result<()>) -> Result<()> {
        let key_prefix = folder_of(prefix);
        let Some(folder) = self.real_folder(key_prefix)? else { return Ok(()) };
        let name_prefix = &prefix.as_bytes()[key_prefix.len()..];
        let wanted = |entry: &DirEntry| {
            (entry.depth() > 1 || entry.file_name().as_encoded_bytes().starts_with(name_prefix))
                && entry.file_name() != "lost+found"
                && !entry.file_name().as_encoded_bytes().starts_with(HIDDEN_PREFIX.as_bytes())
                && self.guard.permits(entry.path())
        };
        let mut outcome = Ok(());
        for entry in WalkDir::new(&folder).min_depth(1).into_iter().filter_entry(wanted) {
            let entry = match entry {
                Ok(entry) if entry.file_type().is_dir() => continue,
                Ok(entry) => entry,
                Err(error) if error.io_error().is_some_and(is_absent) => continue,
                Err(error) => {
                    outcome = outcome.and(Err(failed("list", &folder, error)));
                    continue;
                }
            };
            let Some(below) = entry.path().strip_prefix(&folder).ok().and_then(Path::to_str) else {
                tracing::warn!(path = ?entry.path(), "passing over a file whose name is not UTF-8");
                continue;
            };
            match self.listed_version(&entry) {
                Ok(Some(version)) => visit(StagedFile { key: format!("{key_prefix}{below}"), version })?,
                Ok(None) => {}
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        outcome
    }

    fn stat(&self, key: &str) -> Result<Option<FileVersion>> {
        Ok(self.find_key(key)?.map(|(_, version)| version))
    }

    fn open(&self, key: &str) -> Result<Option<Box<dyn OpenFile>>> {
        let Some(path) = self.path(key) else { return Ok(None) };
        // Merely opening a FIFO or a device has effects.
        let is_file = fs::symlink_metadata(&path).is_ok_and(|metadata| metadata.is_file());
        let opened = match is_file.then(|| self.guard.open_if_real(&path, READ)).flatten() {
            Some(opened) => regular(opened),
            None => match self.find(&path)? {
                Some((real, _)) => self.open_real(&real),
                None => return Ok(None),
            },
        };
        let opened = opened.and_then(|file| match &self.internal {
            Some(internal) => Ok(Box::new(internal.open(file, &path)?) as Box<dyn OpenFile>),
            None => Ok(Box::new(file)),
        });
        present(opened, "open", &path)
    }

    fn create(&self, key: &str) -> Result<Box<dyn NewFile>> {
        let path = self.path(key).ok_or_else(|| bad_key(key))?;
        if self.internal.is_some() {
            return Ok(Box::new(self.begin_upload(key)?));
        }
        let failed = |error| upload::failed(key, error);
        let folder = real_path(path.parent().unwrap_or(&self.root)).map_err(failed)?;
        self.guard.check(&folder, &path)?;
        self.guard.check(&folder.join(path.file_name().unwrap_or_default()), &path)?;
        let begun = self.guard.make_folder(&folder).and_then(|folder| Publication::begin(folder, key));
        Ok(Box::new(begun.map_err(failed)?))
    }

    fn remove(&self, key: &str) -> Result<bool> {
        self.remove_with(key, |folder, name, _| {
            Ok(rustix::fs::unlinkat(folder, name, AtFlags::empty()).map(|()| true)?)
        })
    }

    fn remove_version(&self, key: &str, version: &FileVersion) -> Result<bool> {
        self.remove_with(key, |folder, name, real| {
            withdraw(folder, name, &self.open_real(real)?, version, |file| self.version_of(file))
        })
    }

    fn canonical_url(&self, key: &str) -> Result<String> {
        let real = match (&self.internal, self.path(key)) {
            (None, Some(path)) => self.resolve(&path)?,
            _ => None,
        };
        Ok(real.map_or_else(|| self.root_url() + key, |real| file_url(&real)))
    }
}

impl OpenFile for File {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        FileExt::read_at(self, buffer, offset)
    }

    fn version(&self) -> io::Result<FileVersion> {
        Ok(FileFacts::of(&self.metadata()?).into())
    }

    fn writer(&self) -> Writer {
        lease::writer(self)
    }
}

impl OpenFile for StageFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        Self::read_at(self, buffer, offset)
    }

    fn version(&self) -> io::Result<FileVersion> {
        self.facts().map(FileVersion::from)
    }

    /// An upload gets its name only when it is whole.
    fn writer(&self) -> Writer {
        Writer::Absent
    }
}

impl From<FileFacts> for FileVersion {
    fn from(FileFacts { size, modified, changed, identity }: FileFacts) -> Self {
        Self { size, modified, changed, identity, etag: None }
    }
}

/// The part of a key or prefix up to and including its last `/`.
pub(super) fn folder_of(key: &str) -> &str {
    key.rfind('/').map_or("", |slash| &key[..=slash])
}

pub(super) fn file_url(real: &Path) -> String {
    ["file://", &real.to_string_lossy()].concat()
}

fn regular(opened: OwnedFd) -> io::Result<File> {
    let file = File::from(opened);
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::ErrorKind::NotFound.into()) }
}

fn present<T>(result: io::Result<T>, doing: &str, path: &Path) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if is_absent(&error) => Ok(None),
        Err(error) => Err(failed(doing, path, error)),
    }
}

fn failed(doing: &str, path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::io(format_args!("{doing} '{}'", path.display()), cause)
}
