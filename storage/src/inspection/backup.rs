//! A copy of a data folder as it was at one commit, with its internal stages and the files in its store.
//!
//! Files are copied as they are stored, so what is encrypted stays so, and no key is needed.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use moulin_types::{Error, Result};
use walkdir::WalkDir;

use super::manifest::{CATALOG_COPY, Listed, Manifest, NewFolder, copy};
use super::{Inspection, Progress, failed};
use crate::Reader;
use crate::catalog::migrate;
use crate::catalog::sql::{Connection, Location};
use crate::cluster;
use crate::encryption::{FileFacts, KEY_FILE, KeySettings, Keys, present};
use crate::partition::PartitionFiles;
use crate::store::{STAGE_DIR, TABLE_DIR};

const DOWNLOADS: &str = "downloads";

struct Backup<'a> {
    source: &'a Inspection,
    folder: NewFolder,
    files: BTreeMap<PathBuf, Listed>,
    /// The staged files as they were when they were copied.
    staged: HashMap<PathBuf, FileFacts>,
    progress: &'a Progress<'a>,
    done_bytes: u64,
}

impl Inspection {
    /// Writes a backup into a new or empty folder. With `key`, the secret key goes with it. Blocks.
    pub fn back_up(&self, to: &Path, key: Option<&KeySettings>, progress: &Progress) -> Result<Manifest> {
        drop(self.open_catalog()?);
        let folder = NewFolder::create(to)?;
        if to.canonicalize().map_err(failed("open", to))?.starts_with(&self.dir) {
            return Err(Error::refusal("A backup cannot be within its data folder."));
        }
        let (files, staged) = Default::default();
        let mut backup = Backup { source: self, folder, files, staged, progress, done_bytes: 0 };

        // The stages are copied twice, so that they are held still only for what changed meanwhile. Without
        // that, a file could be loaded and purged after the snapshot, and be in neither place.
        backup.copy_stages()?;
        let still = self.still_stages()?;
        let (taken_at, catalog) = (Timestamp::now(), to.join(CATALOG_COPY));
        match &self.catalog {
            Location::File(file) => Connection::copy(file, &catalog)?,
            server => cluster::copy_to_file(&server.open_reader()?, &catalog)?,
        }
        backup.copy_stages()?;
        drop(still);

        let reader = Reader { connection: Connection::open_reader(&catalog)? };
        backup.copy_partitions(&reader)?;
        let key_fingerprint = reader.secret_key_fingerprint()?;
        if let Some(settings) = key.filter(|_| key_fingerprint.is_some()) {
            Keys::unlock(
                &self.dir,
                &KeySettings { previous_key: None, ..settings.clone() },
                &reader.connection,
            )?;
            let path = to.join(KEY_FILE);
            settings.secret_key(&self.dir)?.save(&path).map_err(failed("write", &path))?;
            backup.list(KEY_FILE)?;
        }
        let catalog_format = migrate::format_version(&reader.connection)?;
        drop(reader);
        backup.list(CATALOG_COPY)?;
        let manifest = Manifest { catalog_format, taken_at, key_fingerprint, files: backup.files };
        backup.folder.finish(|folder| manifest.write(folder)).map(|()| manifest)
    }
}

impl Backup<'_> {
    /// Adds a file that is in the backup already to its manifest.
    fn list(&mut self, name: &str) -> Result<()> {
        let path = self.folder.path.join(name);
        let read = File::open(&path).and_then(|file| copy(&file, &mut io::sink()));
        let (bytes, hash) = read.map_err(failed("read", &path))?;
        self.files.insert(name.into(), Listed { bytes, hash, modified: Timestamp::now() });
        Ok(())
    }

    fn add(&mut self, name: PathBuf, file: &File, modified: Timestamp) -> Result<u64> {
        let listed = self.folder.add(&name, file, modified).map_err(failed("copy", &name))?;
        self.files.insert(name, listed);
        self.done_bytes += listed.bytes;
        Ok(listed.bytes)
    }

    /// Makes the backup's stages equal to the folder's.
    fn copy_stages(&mut self) -> Result<()> {
        let dir = &self.source.dir;
        let mut earlier = std::mem::take(&mut self.staged);
        let mut due = Vec::new();
        for path in staged_files(&dir.join(STAGE_DIR))? {
            let name = path.strip_prefix(dir).unwrap_or(&path).to_owned();
            let Some(about) = present(path.metadata()).map_err(failed("examine", &path))? else { continue };
            match earlier.get(&name) == Some(&FileFacts::of(&about)) {
                true => self.staged.extend(earlier.remove_entry(&name)),
                false => due.push((name, about.len())),
            }
        }
        for name in earlier.into_keys() {
            let path = self.folder.path.join(&name);
            fs::remove_file(&path).map_err(failed("remove", &path))?;
            self.files.remove(&name);
        }
        let due_bytes = self.done_bytes + due.iter().map(|(_, bytes)| bytes).sum::<u64>();
        for (name, _) in due {
            let path = dir.join(&name);
            let Some(file) = present(File::open(&path)).map_err(failed("read", &path))? else { continue };
            let facts = FileFacts::of(&file.metadata().map_err(failed("examine", &path))?);
            self.add(name.clone(), &file, facts.modified)?;
            self.staged.insert(name, facts);
            (self.progress)(self.done_bytes, due_bytes)?;
        }
        Ok(())
    }

    /// Those of every version, so that Time Travel, streams and UNDROP go on working.
    fn copy_partitions(&mut self, reader: &Reader) -> Result<()> {
        let sql = "SELECT DISTINCT file_key, byte_count FROM partitions WHERE file_key IS NOT NULL";
        let partitions: Vec<(String, u64)> =
            reader.query_rows(sql, &[], |row| Ok((row.get(0)?, row.get(1)?)))?;
        let due_bytes = self.done_bytes + partitions.iter().map(|(_, bytes)| bytes).sum::<u64>();
        let downloads = self.folder.path.join(DOWNLOADS);
        let files = self.source.files(&downloads)?;
        for (key, bytes) in partitions {
            let copied =
                self.add(Path::new(TABLE_DIR).join(&key), &files.open_stored(&key)?, Timestamp::now())?;
            if copied != PartitionFiles::stored_bytes(&key, bytes) {
                return Err(Error::refusal(format!(
                    "Partition {key} has the wrong size. `moulin check` names its table."
                )));
            }
            (self.progress)(self.done_bytes, due_bytes)?;
        }
        present(fs::remove_dir_all(&downloads)).map(drop).map_err(failed("remove", &downloads))
    }
}

/// Each stage is a folder that is named by a number. Anything beside those is unfinished.
pub(super) fn staged_files(stage_dir: &Path) -> Result<Vec<PathBuf>> {
    let is_of_stage = |entry: &walkdir::DirEntry| {
        entry.depth() != 1 || entry.file_name().to_str().is_some_and(|name| name.parse::<u64>().is_ok())
    };
    let mut paths = Vec::new();
    for entry in WalkDir::new(stage_dir).into_iter().filter_entry(is_of_stage) {
        let entry = present(entry.map_err(io::Error::from)).map_err(failed("list", stage_dir))?;
        paths.extend(entry.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path));
    }
    Ok(paths)
}
