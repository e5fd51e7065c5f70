//! The folders of internal stages. Each is named after the id of the stage, table or user that owns it, and is
//! removed once its owner is gone for good.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use moulin_storage::{ObjectId, Reach, Reader};
use moulin_types::{Error, Result};

use super::{LocalFiles, Stages, Upload};

/// How the URLs of files in internal stages begin.
pub(crate) const INTERNAL_SCHEME: &str = "stage://";

impl Stages {
    /// The files of the internal stage of a stage, table or user.
    pub fn internal_files(&self, owner: ObjectId) -> Result<LocalFiles> {
        match self.store.read(|reader| reader.object(owner))? {
            Some(_) => Ok(self.files_of(owner)),
            None => Err(Error::not_found("Stage", owner)),
        }
    }

    pub fn begin_upload(&self, owner: ObjectId, key: &str) -> Result<Upload> {
        self.store.files().disk_space()?.check()?;
        self.internal_files(owner)?.begin_upload(key)
    }

    /// Frees the files of internal stages whose owners are gone. What fails is left for the next sweep.
    pub(crate) fn sweep(&self) {
        let _alone = self.sweeping.lock();
        let remove = |folder: &PathBuf| {
            let _changing = self.store.stage_files().changing_names();
            remove_folder(folder)
        };
        let swept = self.abandoned_folders().and_then(|folders| folders.iter().try_for_each(remove));
        if let Err(error) = swept {
            tracing::warn!(%error, "could not free the files of a dropped stage");
        }
    }

    fn abandoned_folders(&self) -> Result<Vec<PathBuf>> {
        let failed = |error| Error::io("list the internal stages", error);
        // Listed before the catalog is read: a folder is made only after its owner, so none looks abandoned
        // for being new.
        let entries: Vec<_> =
            fs::read_dir(self.store.stage_dir()).and_then(Iterator::collect).map_err(failed)?;
        self.store.read(|reader| {
            let mut abandoned = Vec::new();
            for entry in entries {
                if let Some(owner) = entry.file_name().to_str().and_then(|name| name.parse().ok())
                    && !is_kept(reader, ObjectId(owner))?
                {
                    abandoned.push(entry.path());
                }
            }
            Ok(abandoned)
        })
    }

    pub(super) fn files_of(&self, owner: ObjectId) -> LocalFiles {
        let root = self.store.stage_dir().join(owner.to_string());
        LocalFiles::internal(root, &self.store, format!("{INTERNAL_SCHEME}{owner}/"))
    }
}

/// Whether the object is live, or can be brought back.
fn is_kept(reader: &Reader, id: ObjectId) -> Result<bool> {
    reader
        .object_ever(id)?
        .map_or(Ok(false), |owner| reader.is_restorable(&owner, Reach::FailSafe, Timestamp::now()))
}

pub(super) fn remove_folder(folder: &Path) -> Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            Err(Error::io(format_args!("remove '{}'", folder.display()), error))
        }
        _ => Ok(()),
    }
}
