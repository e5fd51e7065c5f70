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

/// A file on its way in. Nobody sees it until [`finish`](Self::finish), and dropping it leaves nothing.
pub struct Upload {
    files: Arc<StageFiles>,
    out: StageWriter,
    path: TempPath,
    key: String,
    destination: PathBuf,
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
        Ok(Self { files: Arc::clone(files), out, path, key: key.to_owned(), destination })
    }

    /// Puts the file in place durably. Returns false, having changed nothing, if the key is taken and
    /// `overwrite` is not set.
    pub fn finish(self, overwrite: bool) -> Result<bool> {
        let Self { files, mut out, path, key, destination } = self;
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
        self.out.write(bytes)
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

pub(super) fn failed(key: &str, error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::AlreadyExists | ErrorKind::NotADirectory | ErrorKind::IsADirectory => Error::invalid(
            format!("Cannot store '{key}': a stage cannot hold a file and a folder of the same name."),
        ),
        ErrorKind::InvalidFilename => Error::invalid(format!("Cannot store '{key}': the name is too long.")),
        _ => Error::io(format_args!("store '{key}'"), error),
    }
}
