//! Keeps the registered files of a directory table or an external table in step with its stage.
//!
//! The catalog is read before the stage, and a change is made only if its entry has not moved since. Keys
//! that another refresh got to first are looked at again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use moulin_engine::{Outcome, StatementKind, text_columns};
use moulin_storage::registry::{FileChange, FileEntry, RegisteredFile};
use moulin_storage::{ObjectId, Store};
use moulin_types::{Error, Result, Rows, Value};
use tokio_util::sync::CancellationToken;

use super::partition::Partitioner;
use crate::pipe::is_scratch_below;
use crate::stage::{FileVersion, Location, Pattern, md5_of};

/// What registers files, and how.
pub(super) struct Registrar {
    pub store: Arc<Store>,
    pub location: Location,
    pub role: Role,
    pub cancel: CancellationToken,
}

pub(super) enum Role {
    /// Lists every file.
    Directory,
    Table {
        pattern: Option<Pattern>,
        partitioner: Partitioner,
    },
}

/// A key's entry in the catalog, and its file in the stage.
type Sighting = (Option<RegisteredFile>, Option<FileVersion>);

impl Registrar {
    /// What would register the files under `prefix` as they now are. An owner without an id has none yet.
    pub fn survey(&self, owner: Option<ObjectId>, prefix: &str) -> Result<Vec<FileChange>> {
        // A stage that was given another URL may have left keys anywhere.
        let known_under = if prefix == self.location.prefix { "" } else { prefix };
        let known = owner.map(|owner| self.store.read(|reader| reader.registered_files(owner, known_under)));
        let known = known.transpose()?.into_iter().flatten();
        let mut seen: BTreeMap<_, Sighting> =
            known.map(|file| (file.key.clone(), (Some(file), None))).collect();
        self.location.stage.files().scan(prefix, &mut |file| {
            if self.takes(&file.key) {
                seen.entry(file.key).or_default().1 = Some(file.version);
            }
            self.check_wanted()
        })?;
        self.changes(seen)
    }

    /// The same, for single files.
    pub fn survey_keys(&self, owner: ObjectId, keys: BTreeSet<String>) -> Result<Vec<FileChange>> {
        let sight = |key: String| {
            let known = self.store.read(|reader| reader.registered_file(owner, &key))?;
            let version = if self.takes(&key) { self.location.stage.files().stat(&key)? } else { None };
            Ok((key, (known, version)))
        };
        self.changes(keys.into_iter().map(sight).collect::<Result<_>>()?)
    }

    /// Commits what a survey found, and returns the changes that were made in the end.
    pub fn apply(&self, owner: ObjectId, mut changes: Vec<FileChange>) -> Result<Vec<FileChange>> {
        let mut applied = Vec::new();
        loop {
            let (made, overtaken) = self.commit(owner, changes)?;
            applied.extend(made);
            changes = self.survey_keys(owner, overtaken.into_iter().map(|change| change.key).collect())?;
            if changes.is_empty() {
                return Ok(applied);
            }
        }
    }

    /// Unregisters files, whether or not the stage has them. One that has since been registered anew stays.
    pub fn remove(&self, owner: ObjectId, files: Vec<RegisteredFile>) -> Result<Vec<FileChange>> {
        let removal = |file: RegisteredFile| FileChange {
            key: file.key,
            replaces: Some(file.added_version),
            entry: None,
        };
        Ok(self.commit(owner, files.into_iter().map(removal).collect())?.0)
    }

    /// The changes that were made, and those that another refresh overtook.
    fn commit(
        &self,
        owner: ObjectId,
        changes: Vec<FileChange>,
    ) -> Result<(Vec<FileChange>, Vec<FileChange>)> {
        self.check_wanted()?;
        let commit = self.store.commit(move |tx| {
            let mut made = tx.register_files(owner, &changes)?.into_iter();
            Ok(changes.into_iter().partition(|_| made.next() == Some(true)))
        });
        commit.wait()
    }

    fn check_wanted(&self) -> Result<()> {
        if self.cancel.is_cancelled() { Err(Error::cancelled()) } else { Ok(()) }
    }

    pub fn takes(&self, key: &str) -> bool {
        let Location { stage, prefix } = &self.location;
        match &self.role {
            _ if !key.starts_with(prefix) => false,
            Role::Directory => true,
            Role::Table { pattern, .. } => {
                !is_scratch_below(prefix, key)
                    && pattern.as_ref().is_none_or(|pattern| pattern.matches(&stage.full_path(key)))
            }
        }
    }

    fn changes(&self, seen: BTreeMap<String, Sighting>) -> Result<Vec<FileChange>> {
        let mut changes = Vec::new();
        for (key, (known, version)) in seen {
            let stamp = version.as_ref().map(FileVersion::stamp);
            let same_file = known.as_ref().map(|known| &known.entry.stamp) == stamp.as_ref();
            // Partition values that a user gives may change while their files do not.
            let is_given = matches!(&self.role, Role::Table { partitioner, .. } if partitioner.is_given());
            if same_file && !(is_given && known.is_some()) {
                continue;
            }
            let entry = version.map(|version| self.entry(&key, version)).transpose()?;
            if known.as_ref().map(|known| &known.entry) != entry.as_ref() {
                changes.push(FileChange { key, replaces: known.map(|known| known.added_version), entry });
            }
        }
        Ok(changes)
    }

    fn entry(&self, key: &str, version: FileVersion) -> Result<FileEntry> {
        let stage = &self.location.stage;
        let (partition, error) = match &self.role {
            Role::Directory => (Vec::new(), None),
            Role::Table { partitioner, .. } => match partitioner.values(&stage.full_path(key)) {
                Ok(values) => (values, None),
                Err(error) => (Vec::new(), Some(error.to_string())),
            },
        };
        // As in LIST: only the server's own files are read for their checksum.
        let is_read = stage.is_internal() && matches!(self.role, Role::Directory);
        let md5 = if is_read { md5_of(&self.cancel, stage, key)? } else { None };
        Ok(FileEntry {
            size: version.size,
            modified: version.modified,
            stamp: version.stamp(),
            etag: version.etag.or_else(|| md5.clone()),
            md5,
            partition,
            error,
        })
    }

    /// The result of a statement that made these changes.
    pub fn report(&self, changes: &[FileChange]) -> Result<Outcome> {
        let rows = changes.iter().map(|FileChange { key, replaces, entry }| {
            let (status, description) = match (entry, replaces) {
                (None, _) => ("UNREGISTERED", "File unregistered successfully."),
                (Some(FileEntry { error: Some(error), .. }), _) => ("REGISTER_FAILED", error.as_str()),
                (Some(_), None) => ("REGISTERED_NEW", "File registered successfully."),
                (Some(_), Some(_)) => ("REGISTERED_UPDATE", "File registered successfully."),
            };
            vec![Value::from(self.location.stage.full_path(key)), status.into(), description.into()]
        });
        Ok(Outcome::rows(
            StatementKind::Ddl,
            Rows::new(&text_columns(&["file", "status", "description"]), rows)?,
        ))
    }
}
