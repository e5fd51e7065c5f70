//! Making a new data key, moving what is stored to it, and dropping the old ones.
//!
//! Partition files stay immutable: a re-encrypted copy gets a new name, and one commit gives that to every
//! record that had the old one. No version changes, so history, clones and streams see nothing of it. Each step
//! leaves everything readable, so the work may stop anywhere.

use std::collections::BTreeMap;

use jiff::Timestamp;
use moulin_types::{Error, Result};
use parking_lot::MutexGuard;

use super::cipher::{DataKey, KeyId};
use super::columns::{Holds, Sealed};
use crate::cluster::start::Gate;
use crate::maintenance::Pace;
use crate::partition::lease::encryption_key_of;
use crate::partition::{NewPartition, PartitionData};
use crate::{Reader, Store, Transaction};

const FILES_PER_STEP: u64 = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stored {
    pub count: u64,
    pub bytes: u64,
}

impl Stored {
    fn add(&mut self, bytes: u64) {
        *self = Self { count: self.count + 1, bytes: self.bytes + bytes };
    }
}

/// What is under one key, or under none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeyUsage {
    /// `None` for a key that is not in the catalog.
    pub created_at: Option<Timestamp>,
    pub is_active: bool,
    /// Of every version of every table, and of its rejects. A file that clones share counts once.
    pub table_files: Stored,
    pub stage_files: Stored,
    /// Secrets, small partitions, statistics and histories.
    pub catalog_values: Stored,
}

impl KeyUsage {
    pub fn is_unused(&self) -> bool {
        !self.is_active && self.table_files.count + self.stage_files.count + self.catalog_values.count == 0
    }
}

type Usage = BTreeMap<Option<KeyId>, KeyUsage>;

impl Reader {
    /// The data keys in the catalog, oldest first.
    pub fn key_ids(&self) -> Result<Vec<KeyId>> {
        self.query_rows("SELECT id FROM encryption_keys ORDER BY id", &[], |row| row.get(0))
    }

    fn add_usage(&self, usage: &mut Usage) -> Result<()> {
        self.query_rows("SELECT id, created_at FROM encryption_keys", &[], |row| {
            usage.entry(Some(row.get(0)?)).or_default().created_at = Some(row.get(1)?);
            Ok(())
        })?;
        let sql = "SELECT DISTINCT file_key, byte_count FROM partitions WHERE file_key IS NOT NULL";
        self.query_rows(sql, &[], |row| {
            usage.entry(encryption_key_of(&row.get::<String>(0)?)).or_default().table_files.add(row.get(1)?);
            Ok(())
        })?;
        for &column in Sealed::ALL {
            self.survey_column(column, |key, bytes| usage.entry(key).or_default().catalog_values.add(bytes))?;
        }
        Ok(())
    }

    fn files_after(&self, file_key: &str) -> Result<Vec<(String, u64)>> {
        let sql = "SELECT DISTINCT file_key, byte_count FROM partitions WHERE file_key > ?1 ORDER BY file_key LIMIT ?2";
        self.query_rows(sql, &[&file_key, &FILES_PER_STEP], |row| Ok((row.get(0)?, row.get(1)?)))
    }

    fn is_scrub_due(&self) -> Result<bool> {
        self.query_one("SELECT is_scrub_due FROM encryption_state", &[], |row| row.get(0))
    }
}

impl Transaction<'_> {
    /// Fails if the newly written file could not be read after a restart.
    pub(crate) fn check_encryption_key(&self, file_key: &str) -> Result<()> {
        let Some(id) = encryption_key_of(file_key) else { return Ok(()) };
        let found = self.query_opt("SELECT 1 FROM encryption_keys WHERE id = ?1", &[&id], |_| Ok(()))?;
        found.ok_or_else(|| Error::io("commit a file", format_args!("encryption key {id} has been dropped")))
    }

    fn replace_file(&self, old: &str, copy: NewPartition) -> Result<()> {
        let PartitionData::File(new) = &copy.data else { return Err(Error::internal("a copy is no file")) };
        let key_id = encryption_key_of(new).map(|id| id.to_string());
        let sql = "UPDATE partitions SET file_key = ?2, key_id = ?3 WHERE file_key = ?1";
        if self.execute(sql, &[&old, new, &key_id])? == 0 {
            return Ok(());
        }
        self.execute("UPDATE retained_files SET file_key = ?2 WHERE file_key = ?1", &[&old, new])?;
        let sql = "INSERT INTO replaced_files (file_key, byte_count, version) VALUES (?1, ?2, ?3)";
        self.execute(sql, &[&old, &copy.bytes, &self.version()])?;
        self.hold_until_outcome(copy)
    }

    fn set_scrub_due(&self, is_due: bool) -> Result<()> {
        self.execute("UPDATE encryption_state SET is_scrub_due = ?1", &[&is_due]).map(drop)
    }
}

/// All of these block.
impl Store {
    /// Other nodes would neither learn of a new key, nor tell of their uncommitted files under an old one.
    fn change_keys(&self) -> Result<(MutexGuard<'_, ()>, Option<Gate>)> {
        let busy = || Error::io("change the keys", "a re-encryption or another change of them is under way");
        Ok((self.changing_keys.try_lock().ok_or_else(busy)?, self.be_alone("A change of keys")?))
    }

    /// Makes the key that seals everything from now on.
    pub fn rotate_key(&self) -> Result<KeyId> {
        let (_alone, secret_key) = (self.change_keys()?, self.secret_key.clone());
        let made = self.commit(move |tx| {
            let key =
                DataKey::random(tx.key_ids()?.last().map_or(1, |id| id + 1)).map_err(Error::internal)?;
            tx.connection()?.add_key(key.id, &secret_key.wrap(&key)?, tx.now()).map(|()| key)
        });
        let key = made.wait()?;
        let id = key.id;
        self.keys().add(key);
        Ok(id)
    }

    /// By key. `None` stands for what is not encrypted.
    pub fn key_usage(&self) -> Result<BTreeMap<Option<KeyId>, KeyUsage>> {
        let mut usage = self.usage_by_stages(false)?;
        self.read(|reader| reader.add_usage(&mut usage)).map(|()| usage)
    }

    fn usage_by_stages(&self, misses_none: bool) -> Result<Usage> {
        let mut usage = Usage::new();
        usage.entry(Some(self.keys().active()?.id)).or_default().is_active = true;
        self.stage_files()
            .survey(misses_none, |key, bytes| usage.entry(key).or_default().stage_files.add(bytes))?;
        Ok(usage)
    }

    /// Deletes for good the keys that nothing is under, and gives their ids.
    pub fn drop_unused_keys(&self) -> Result<Vec<KeyId>> {
        let _alone = self.change_keys()?;
        let mut ids = self.read(Reader::key_ids)?;
        // The newest stays, so that no id is used twice. An older one gets no new writers, so once it has none,
        // all that is under it can be found.
        ids.pop();
        ids.retain(|id| !self.keys().has_writers(*id));
        let mut usage = self.usage_by_stages(true)?;
        self.stage_files().sync_names()?;
        let dropping = self.commit(move |tx| {
            tx.add_usage(&mut usage)?;
            ids.retain(|id| usage.get(&Some(*id)).is_some_and(KeyUsage::is_unused));
            for id in &ids {
                tx.execute("DELETE FROM encryption_keys WHERE id = ?1", &[id])?;
                tx.set_scrub_due(true)?;
            }
            Ok(ids)
        });
        let dropped = dropping.wait()?;
        self.scrub_if_due().map(|()| dropped)
    }

    /// Brings all that is stored to the form that it would get now. `tidy` comes after every few files.
    pub(crate) fn reencrypt(&self, pace: &mut Pace, tidy: &mut Pace) -> Result<KeyUsage> {
        let _alone = self.change_keys()?;
        let mut done = KeyUsage::default();
        self.commit(|tx| tx.set_scrub_due(true)).wait()?;
        for &column in Sealed::ALL {
            done.catalog_values.count += self.seal_column_anew(column, pace)?;
        }
        let target = self.keys().for_data()?.map(|key| key.id);
        let mut listed = self.read(|reader| reader.files_after(""))?;
        while let Some((last, _)) = listed.last().cloned() {
            listed.retain(|(file_key, _)| encryption_key_of(file_key) != target);
            for (file_key, bytes) in &listed {
                self.reencrypt_file(file_key)?;
                done.table_files.add(*bytes);
                pace()?;
            }
            if !listed.is_empty() {
                tidy()?;
            }
            listed = self.read(|reader| reader.files_after(&last))?;
        }
        (done.stage_files.count, done.stage_files.bytes) =
            self.stage_files().seal_anew(self.files(), pace)?;
        self.scrub_if_due().map(|()| done)
    }

    fn reencrypt_file(&self, file_key: &str) -> Result<()> {
        let copy = match self.files().copy_file(file_key) {
            // It has expired meanwhile.
            Err(_) if !self.read(|reader| reader.names_file(file_key))? => return Ok(()),
            copy => copy?,
        };
        let old = file_key.to_owned();
        self.commit(move |tx| tx.replace_file(&old, copy)).wait()
    }

    /// Makes garbage of the replaced files that no reader can still know of. False if some are left.
    pub(crate) fn release_replaced_files(&self) -> Result<bool> {
        let (version, first, last): (_, Option<u64>, Option<u64>) = self.read(|reader| {
            let (version, sql) = (reader.version()?, "SELECT MIN(version), MAX(version) FROM replaced_files");
            reader.query_one(sql, &[], |row| Ok((version, row.get(0)?, row.get(1)?)))
        })?;
        let Some((first, last)) = first.zip(last) else { return Ok(true) };
        let seen = self.oldest_pin(version)?;
        if first <= seen {
            let release = self.commit(move |tx| {
                let sql = "INSERT INTO garbage_files (file_key, byte_count) \
                           SELECT file_key, byte_count FROM replaced_files WHERE version <= ?1";
                tx.execute(sql, &[&seen])?;
                tx.execute("DELETE FROM replaced_files WHERE version <= ?1", &[&seen])
            });
            release.wait()?;
        }
        Ok(last <= seen)
    }

    /// At a start: seals the secrets of an older format, and finishes any scrub that was cut short.
    pub(crate) fn finish_sealing(&self) -> Result<()> {
        if self.read(Reader::is_scrub_due)? {
            for &column in Sealed::ALL.iter().filter(|column| column.holds() == Holds::Secrets) {
                self.seal_column_anew(column, &mut || Ok(()))?;
            }
        }
        self.scrub_if_due()
    }

    fn scrub_if_due(&self) -> Result<()> {
        if self.read(Reader::is_scrub_due)? {
            self.scrub_catalog()?;
            self.commit(|tx| tx.set_scrub_due(false)).wait()?;
        }
        Ok(())
    }
}
