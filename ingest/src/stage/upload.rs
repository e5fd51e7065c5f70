//! Adds a file to an internal stage, whole or not at all.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use moulin_storage::durable;
use moulin_storage::encryption::{StageFiles, StageWriter};
use moulin_types::{Error, Result};
use tempfile::{NamedTempFile, TempPath};

use super::NewFile;

const WAITING_BYTES_MAX: usize = 16 << 20;

/// A file on its way in. Nobody sees it until [`finish`](Self::finish), and dropping it leaves nothing.
pub struct Upload {
    files: Arc<StageFiles>,
    out: StageWriter,
    path: TempPath,
    key: String,
    destination: PathBuf,
    /// Since the disk was last asked to catch up.
    waiting_bytes: usize,
}

impl Upload {
    /// `scratch_dir` must be on the same file system as `destination`.
    pub(super) fn begin(
        files: &Arc<StageFiles>,
        scratch_dir: &Path,
        key: &str,
        destination: PathBuf,
    ) -> Result<Self> {
        let (file, path) =
            NamedTempFile::new_in(scratch_dir).map_err(|error| failed(key, error))?.into_parts();
        let out = files.writer(file, &destination)?;
        Ok(Self { files: Arc::clone(files), out, path, key: key.to_owned(), destination, waiting_bytes: 0 })
    }

    /// Puts the file in place durably. Returns false, having changed nothing, if the key is taken and
    /// `overwrite` is not set.
    pub fn finish(self, overwrite: bool) -> Result<bool> {
        let Self { files, mut out, path, key, destination, .. } = self;
        let failed = |error| failed(&key, error);
        let folder = destination.parent().expect("a key lies below its stage's folder");
        durable::sync_file(&out.finish().map_err(failed)?).map_err(failed)?;
        durable::create_dir_all(folder).map_err(failed)?;
        let changing = files.changing_names();
        let placed =
            if overwrite { fs::rename(&path, &destination) } else { fs::hard_link(&path, &destination) };
        drop((path, changing));
        let stored = match placed {
            Ok(()) => true,
            Err(error) if error.kind() == ErrorKind::AlreadyExists && destination.is_file() => false,
            Err(error) => return Err(failed(error)),
        };
        // Also for a file that was there: whoever put it may not have synced its name yet.
        durable::sync_dir(folder).map_err(failed)?;
        Ok(stored)
    }
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.waiting_bytes >= WAITING_BYTES_MAX {
            self.waiting_bytes = 0;
            start_writeback(&self.path);
        }
        self.out.write(bytes).inspect(|written| self.waiting_bytes += written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl NewFile for Upload {
    fn finish(self: Box<Self>, overwrite: bool) -> Result<bool> {
        Self::finish(*self, overwrite)
    }
}

/// Lets the disk work while more arrives. It promises nothing, and leaves any error for the sync to report.
#[cfg(target_os = "linux")]
fn start_writeback(path: &Path) {
    if let Ok(file) = fs::File::open(path) {
        // SAFETY: the descriptor is open for as long as `file` lives, and the call takes no memory.
        unsafe {
            libc::sync_file_range(std::os::fd::AsRawFd::as_raw_fd(&file), 0, 0, libc::SYNC_FILE_RANGE_WRITE)
        };
    }
}

#[cfg(not(target_os = "linux"))]
fn start_writeback(_: &Path) {}

pub(super) fn failed(key: &str, error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::AlreadyExists | ErrorKind::NotADirectory | ErrorKind::IsADirectory => Error::invalid(
            format!("Cannot store '{key}': a stage cannot hold a file and a folder of the same name."),
        ),
        ErrorKind::InvalidFilename => Error::invalid(format!("Cannot store '{key}': the name is too long.")),
        _ => Error::io(format_args!("store '{key}'"), error),
    }
}
