//! The staged files that directory tables and external tables know.
//!
//! Like a partition, an entry keeps the versions that added and removed it. Each change names the entry
//! that it replaces, so a refresh that looked at the stage long ago cannot undo a later one.

mod changes;

use jiff::Timestamp;
use moulin_types::{Error, Result, Value};
use serde::{Deserialize, Serialize};

use crate::catalog::sql::{Json, Row, to_json};
use crate::{ObjectId, Reader, Transaction};

/// What a refresh found out about a file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileEntry {
    pub size: u64,
    pub modified: Timestamp,
    /// Differs between any two versions of the file.
    pub stamp: String,
    pub etag: Option<String>,
    pub md5: Option<String>,
    /// The values of an external table's partition columns.
    pub partition: Vec<Value>,
    /// Why they could not be worked out. Such a file is no part of the table.
    pub error: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RegisteredFile {
    pub key: String,
    pub added_version: u64,
    pub registered_at: Timestamp,
    pub entry: FileEntry,
}

#[derive(Clone, Debug)]
pub struct FileChange {
    pub key: String,
    /// The `added_version` of the entry that the key had.
    pub replaces: Option<u64>,
    /// `None` removes the file.
    pub entry: Option<FileEntry>,
}

macro_rules! select_live {
    ($condition:literal) => {
        concat!(
            "SELECT file_key, added_version, registered_at, facts FROM registered_files \
             WHERE owner_id = ?1 AND removed_version IS NULL AND ",
            $condition
        )
    };
}

fn registered_file(row: &Row) -> Result<RegisteredFile> {
    Ok(RegisteredFile {
        key: row.get(0)?,
        added_version: row.get(1)?,
        registered_at: row.get(2)?,
        entry: row.get::<Json<_>>(3)?.0,
    })
}

impl Reader {
    /// The files whose keys start with `prefix`, sorted by key.
    pub fn registered_files(&self, owner: ObjectId, prefix: &str) -> Result<Vec<RegisteredFile>> {
        let sql = select_live!("file_key >= ?2 AND file_key < ?3 ORDER BY file_key");
        self.query_rows(sql, &[&owner, &prefix, &format!("{prefix}{}", char::MAX)], registered_file)
    }

    pub fn registered_file(&self, owner: ObjectId, key: &str) -> Result<Option<RegisteredFile>> {
        self.query_opt(select_live!("file_key = ?2"), &[&owner, &key], registered_file)
    }

    /// When [`Transaction::register_files`] last ran.
    pub fn refreshed_at(&self, owner: ObjectId) -> Result<Option<Timestamp>> {
        let sql = "SELECT refreshed_at FROM registry_refreshes WHERE owner_id = ?1";
        self.query_opt(sql, &[&owner], |row| row.get(0))
    }
}

impl Transaction<'_> {
    /// Makes the changes, each of another key, and tells of each whether it was made. One is not if its key
    /// no longer has the entry that it replaces.
    pub fn register_files(&self, owner: ObjectId, changes: &[FileChange]) -> Result<Vec<bool>> {
        self.object(owner)?.ok_or_else(|| Error::not_found("Object", owner))?;
        self.send(
            "INSERT INTO registry_refreshes (owner_id, refreshed_at) VALUES (?1, ?2) \
             ON CONFLICT (owner_id) DO UPDATE SET refreshed_at = ?2",
            &[&owner, &self.now()],
        )?;
        changes.iter().map(|change| self.register_file(owner, change)).collect()
    }

    fn register_file(
        &self,
        owner: ObjectId,
        FileChange { key, replaces, entry }: &FileChange,
    ) -> Result<bool> {
        let is_current = match replaces {
            None => self.registered_file(owner, key)?.is_none(),
            Some(added) => {
                let sql = "UPDATE registered_files SET removed_version = ?4 \
                     WHERE owner_id = ?1 AND added_version = ?2 AND file_key = ?3 AND removed_version IS NULL";
                self.execute(sql, &[&owner, added, key, &self.version()])? == 1
            }
        };
        if is_current {
            self.note_change(owner);
        }
        if let Some(entry) = entry.as_ref().filter(|_| is_current) {
            self.send(
                "INSERT INTO registered_files (owner_id, file_key, added_version, registered_at, facts) \
                 VALUES (?1, ?2, ?3, ?4, ?5)",
                &[&owner, key, &self.version(), &self.now(), &to_json(entry)?],
            )?;
        }
        Ok(is_current)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;
    use crate::{NewObject, ObjectKind, Store};

    fn entry(size: u64) -> FileEntry {
        let (modified, stamp) = (Timestamp::UNIX_EPOCH, String::new());
        FileEntry { size, modified, stamp, etag: None, md5: None, partition: Vec::new(), error: None }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 8,
            rng_seed: proptest::test_runner::RngSeed::Fixed(3),
            ..ProptestConfig::default()
        })]

        /// Each step is a key, its new size or its removal, and whether the change comes from a stale look.
        #[test]
        fn only_current_changes_are_made_and_every_version_can_be_read_back(
            steps in prop::collection::vec(("(a|a/|é)[ab]?", prop::option::of(0..9_u64), any::<bool>()), 1..20),
        ) {
            let folder = tempfile::tempdir().unwrap();
            let store = Store::open(folder.path()).unwrap();
            let new = NewObject::new(ObjectKind::Stage, ObjectId::ACCOUNT, "S", "R", &()).unwrap();
            let owner = store.commit(|tx| tx.create_object(new)).wait().unwrap().id;
            let (mut model, mut history) = (BTreeMap::<String, (u64, u64)>::new(), Vec::new());
            for (key, size, stale) in steps {
                let current = model.get(&key).map(|(added, _)| *added);
                let replaces = if stale { current.xor(Some(1)) } else { current };
                let change = FileChange { key: key.clone(), replaces, entry: size.map(entry) };
                let commit = store.commit(move |tx| Ok((tx.register_files(owner, &[change])?, tx.version())));
                let (made, version) = commit.wait().unwrap();
                prop_assert_eq!(made, [!stale]);
                match size {
                    _ if stale => None,
                    Some(size) => model.insert(key, (version, size)),
                    None => model.remove(&key),
                };
                history.push((version, model.keys().cloned().collect::<Vec<_>>()));
            }
            let reader = store.begin_read().unwrap();
            for prefix in ["", "a", "a/", "é"] {
                let files = reader.registered_files(owner, prefix).unwrap().into_iter();
                let found: Vec<_> = files.map(|file| (file.key, (file.added_version, file.entry.size))).collect();
                let expected: Vec<_> = model.clone().into_iter().filter(|(key, _)| key.starts_with(prefix)).collect();
                prop_assert_eq!(found, expected);
            }
            let sql = "SELECT file_key FROM registered_files WHERE added_version <= ?1 \
                 AND (removed_version IS NULL OR removed_version > ?1) ORDER BY file_key";
            for (version, keys) in history {
                prop_assert_eq!(reader.query_rows(sql, &[&version], |row| row.get::<String>(0)).unwrap(), keys);
            }
        }
    }
}
