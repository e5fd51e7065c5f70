//! The files of internal stages, each of which tells by its start whether it is sealed.
//!
//! Pipes and directory tables know a file by its times and its inode. A re-encrypted file therefore keeps those
//! of its original in its header, and goes on showing them.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use moulin_types::{Error, Result};
use parking_lot::{RwLock, RwLockReadGuard};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::cipher::{DataKey, HEADER_BYTES, KeyId, MAGIC, plain_bytes};
use super::files::{FileReader, FileWriter, read_header};
use super::keys::Keys;
use crate::durable;
use crate::inspection::pass_stage_gate;
use crate::maintenance::Pace;
use crate::partition::PartitionFiles;

/// Beside the stages' folders, whose names are numbers.
const REWRITTEN_FILE: &str = "rewritten";

/// What tells one version of a local file from another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileFacts {
    pub size: u64,
    pub modified: Timestamp,
    pub changed: Timestamp,
    pub identity: Option<String>,
}

impl FileFacts {
    pub fn of(metadata: &Metadata) -> Self {
        let time = |seconds, nanos| Timestamp::new(seconds, nanos as i32).unwrap_or_default();
        // Inode numbers are reused at once, so one names a file only together with its time of birth.
        let born = metadata.created().ok().and_then(|born| Timestamp::try_from(born).ok());
        let born = born.filter(|born| *born != Timestamp::UNIX_EPOCH);
        Self {
            size: metadata.len(),
            modified: time(metadata.mtime(), metadata.mtime_nsec()),
            changed: time(metadata.ctime(), metadata.ctime_nsec()),
            identity: born.map(|born| format!("{:x}-{:x}", metadata.ino(), born.as_nanosecond())),
        }
    }

    /// Of a file in an internal stage, as it was uploaded. A damaged one fails only when it is read.
    pub fn of_staged(file: &File) -> io::Result<Self> {
        let stored = Self::of(&file.metadata()?);
        let Some((_, header)) = read_header(file)? else { return Ok(stored) };
        let size = plain_bytes(stored.size.saturating_sub(header.len() as u64)).unwrap_or(stored.size);
        Ok(serde_json::from_slice(&header[HEADER_BYTES..]).unwrap_or(Self { size, ..stored }))
    }
}

pub struct StageFiles {
    dir: PathBuf,
    uploads_dir: PathBuf,
    keys: Arc<Keys>,
    names: RwLock<()>,
}

pub struct StageFile(FileReader);

impl StageFile {
    pub fn read_at(&self, out: &mut [u8], offset: u64) -> io::Result<usize> {
        self.0.read_at(out, offset)
    }

    pub fn facts(&self) -> io::Result<FileFacts> {
        FileFacts::of_staged(self.0.file())
    }
}

/// Keep it until the file is in its place.
pub struct StageWriter {
    key: Arc<DataKey>,
    is_encrypting: bool,
    name: Vec<u8>,
    /// Until enough has come to tell whether the file needs sealing.
    waiting: Option<(File, Vec<u8>)>,
    out: Option<FileWriter>,
}

impl StageWriter {
    /// Writes the rest, but does not sync.
    pub fn finish(&mut self) -> io::Result<File> {
        self.begin()?;
        self.out.take().ok_or(ErrorKind::BrokenPipe)?.finish()
    }

    fn begin(&mut self) -> io::Result<()> {
        let Some((file, start)) = self.waiting.take() else { return Ok(()) };
        // A file that only looks sealed could not be read back.
        let key = (self.is_encrypting || start.starts_with(MAGIC)).then_some(&*self.key);
        self.out.insert(FileWriter::new(file, key, &self.name)?).write_all(&start)
    }
}

impl Write for StageWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some((_, start)) = &mut self.waiting else {
            return self.out.as_mut().ok_or(ErrorKind::BrokenPipe)?.write(bytes);
        };
        let taken = bytes.len().min(MAGIC.len() - start.len());
        start.extend_from_slice(&bytes[..taken]);
        if start.len() == MAGIC.len() {
            self.begin()?;
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl StageFiles {
    pub(crate) fn new(dir: PathBuf, slot: Option<u64>, keys: Arc<Keys>) -> Self {
        // What a crash left of a copy.
        _ = fs::remove_file(dir.join(REWRITTEN_FILE));
        let uploads_dir = dir.join(slot.map_or("uploads".to_owned(), |slot| format!("uploads-{slot}")));
        Self { dir, uploads_dir, keys, names: RwLock::new(()) }
    }

    /// For files on their way in. It is beside the stages' folders, and no other node uses it.
    pub fn uploads_dir(&self) -> &Path {
        &self.uploads_dir
    }

    /// Hold it while a file gets or loses its name, so that neither a backup nor re-encryption misses that.
    pub fn changing_names(&self) -> (Option<File>, RwLockReadGuard<'_, ()>) {
        (pass_stage_gate(&self.dir), self.names.read())
    }

    /// Fills `file`, which will be readable only once it is at `destination`.
    pub fn writer(&self, file: File, destination: &Path) -> Result<StageWriter> {
        let (key, is_encrypting) = (self.keys.active()?, self.keys.encrypts_data());
        let name = self.name_of(destination).to_vec();
        Ok(StageWriter { key, is_encrypting, name, waiting: Some((file, Vec::new())), out: None })
    }

    /// `file` was opened at `path`.
    pub fn open(&self, file: File, path: &Path) -> io::Result<StageFile> {
        match read_header(&file)? {
            Some(_) => self.keys.open_file(file, self.name_of(path)),
            None => FileReader::plain(file),
        }
        .map(StageFile)
    }

    fn name_of<'a>(&self, path: &'a Path) -> &'a [u8] {
        path.strip_prefix(&self.dir).unwrap_or(path).as_os_str().as_encoded_bytes()
    }

    /// Gives `count` the key and the size of each file. With `misses_none`, uploads and removals wait meanwhile.
    pub(super) fn survey(&self, misses_none: bool, mut count: impl FnMut(Option<KeyId>, u64)) -> Result<()> {
        let _still = misses_none.then(|| self.names.write());
        self.visit(|path, file, key| {
            count(key, FileFacts::of_staged(&file).map_err(|cause| failed("examine", path, cause))?.size);
            Ok(())
        })
    }

    /// Puts each file under the active key, unless it is plain and may stay so. Gives their number and bytes.
    pub(super) fn seal_anew(&self, disk: &PartitionFiles, pace: &mut Pace) -> Result<(u64, u64)> {
        let (active, mut done) = (self.keys.active()?, (0, 0));
        self.visit(|path, file, key| {
            if key.map_or(self.keys.encrypts_data(), |key| key != active.id) {
                disk.disk_space()?.check()?;
                let rewritten = self.rewrite(path, file, &active);
                _ = fs::remove_file(self.dir.join(REWRITTEN_FILE));
                if let Some(bytes) = rewritten.map_err(|cause| failed("re-encrypt", path, cause))? {
                    done = (done.0 + 1, done.1 + bytes);
                }
            }
            pace()
        })?;
        Ok(done)
    }

    /// `None` if the file has been replaced or removed meanwhile.
    fn rewrite(&self, path: &Path, file: File, key: &DataKey) -> io::Result<Option<u64>> {
        // Being given its name changes a file's times.
        let (stored, facts) = {
            let _still = self.names.write();
            if !path.try_exists()? {
                return Ok(None);
            }
            (FileFacts::of(&file.metadata()?), FileFacts::of_staged(&file)?)
        };
        let temporary = self.dir.join(REWRITTEN_FILE);
        let copy = durable::private_file().create_new(true).open(&temporary)?;
        let out = FileWriter::sealed(copy, key, self.name_of(path), &serde_json::to_vec(&facts)?)?;
        durable::sync_file(&self.open(file, path)?.0.copy_to(out)?)?;

        let _still = (pass_stage_gate(&self.dir), self.names.write());
        if present(fs::symlink_metadata(path))?.is_none_or(|now| FileFacts::of(&now) != stored) {
            return Ok(None);
        }
        // This fails for a stage that is being freed.
        let moved =
            fs::rename(&temporary, path).and_then(|()| path.parent().map_or(Ok(()), durable::sync_dir));
        Ok(present(moved)?.map(|()| facts.size))
    }

    /// Each folder is listed before its files are visited, so a file that is replaced is not met again.
    fn visit(&self, mut visit: impl FnMut(&Path, File, Option<KeyId>) -> Result<()>) -> Result<()> {
        let is_of_stage = |entry: &walkdir::DirEntry| {
            entry.depth() != 1 || entry.file_name().to_str().is_some_and(|name| name.parse::<u64>().is_ok())
        };
        for entry in WalkDir::new(&self.dir).sort_by_file_name().into_iter().filter_entry(is_of_stage) {
            let entry =
                present(entry.map_err(io::Error::from)).map_err(|cause| failed("list", &self.dir, cause))?;
            let Some(entry) = entry.filter(|entry| entry.file_type().is_file()) else { continue };
            let failed = |cause| failed("read", entry.path(), cause);
            if let Some(file) = present(File::open(entry.path())).map_err(failed)? {
                let key = read_header(&file).map_err(failed)?.map(|(key, _)| key);
                visit(entry.path(), file, key)?;
            }
        }
        Ok(())
    }

    /// Until then, a power cut may bring back a file that was replaced or removed, and with it a need for its key.
    pub(super) fn sync_names(&self) -> Result<()> {
        let folders =
            WalkDir::new(&self.dir).into_iter().flatten().filter(|entry| entry.file_type().is_dir());
        for folder in folders {
            present(durable::sync_dir(folder.path()))
                .map_err(|cause| failed("sync", folder.path(), cause))?;
        }
        Ok(())
    }
}

impl Keys {
    /// Reads a staged file to its end, which proves a sealed one whole. `name` is its path below `stages/`.
    pub(crate) fn read_staged(&self, file: File, name: &Path) -> io::Result<u64> {
        let reader = match read_header(&file)? {
            Some(_) => self.open_file(file, name.as_os_str().as_encoded_bytes())?,
            None => FileReader::plain(file)?,
        };
        io::copy(&mut io::BufReader::with_capacity(1 << 20, reader), &mut io::sink())
    }
}

pub(crate) fn present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

fn failed(doing: &str, path: &Path, cause: io::Error) -> Error {
    Error::io(format_args!("{doing} {}", path.display()), cause)
}
