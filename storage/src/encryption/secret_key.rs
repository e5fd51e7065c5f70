//! The operator's secret key: where it comes from, and how it unlocks a catalog.
//!
//! No key file is ever overwritten or deleted here. To change the secret key, the operator gives both the new
//! and the previous one, and one transaction wraps the data keys anew. So after a crash at any point, the same
//! settings open the folder.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use moulin_types::{Error, Result};
use zeroize::Zeroizing;

use super::cipher::{DataKey, KEY_BYTES, KeyId};
use super::files::{FileReader, FileWriter};
use super::keys::Keys;
use crate::catalog::sql::Connection;
use crate::{Reader, durable};

/// In the data folder, unless the settings give the key or another file.
pub const KEY_FILE: &str = "secret-key";
const KEY_FILE_BYTES_MAX: u64 = 1024;
const SEALED_FILE_NAME: &[u8] = b"file";

#[derive(Clone, Debug)]
pub struct SecretKey(Arc<DataKey>);

#[derive(Clone, Debug)]
pub enum KeySource {
    Given(SecretKey),
    File(PathBuf),
}

#[derive(Clone, Debug, Default)]
pub struct KeySettings {
    /// Without one, the [`KEY_FILE`], which the first start makes.
    pub key: Option<KeySource>,
    /// The key that `key` replaces.
    pub previous_key: Option<KeySource>,
    /// `None` leaves it as the folder has it.
    pub encrypt_data: Option<bool>,
}

impl SecretKey {
    /// `None` unless it is 64 hexadecimal digits, with any white space around them.
    pub fn parse(text: &str) -> Option<Self> {
        let mut bytes = Zeroizing::new(vec![0; KEY_BYTES]);
        hex::decode_to_slice(text.trim(), &mut bytes).ok()?;
        Some(Self(Arc::new(DataKey::new(0, bytes))))
    }

    /// Tells keys apart, and says nothing else about them.
    pub fn fingerprint(&self) -> String {
        self.0.fingerprint()
    }

    /// Writes an owner-only key file, durably.
    pub fn save(&self, path: &Path) -> io::Result<()> {
        let digits = Zeroizing::new(hex::encode(&*self.0.bytes));
        durable::write_file(path, &Zeroizing::new([digits.as_bytes(), b"\n"].concat()))
    }

    /// Writes a copy of a file that only this key opens, whole and durably or not at all.
    pub fn seal_file(&self, plain: &Path, sealed: &Path) -> io::Result<()> {
        copy_file(FileReader::plain(File::open(plain)?)?, sealed, Some(&self.0))
    }

    /// Undoes [`seal_file`](Self::seal_file).
    pub fn open_file(&self, sealed: &Path, plain: &Path) -> io::Result<()> {
        let cipher = |_, header: &[u8]| self.0.cipher(header, SEALED_FILE_NAME);
        copy_file(FileReader::sealed(File::open(sealed)?, cipher)?, plain, None)
    }

    pub(super) fn wrap(&self, key: &DataKey) -> Result<Vec<u8>> {
        self.0.seal(&wrapping_name(key.id), &key.bytes).map_err(Error::internal)
    }

    fn unwrap_all(&self, wrapped: &[(KeyId, Vec<u8>)]) -> Option<Vec<DataKey>> {
        let unwrap = |(id, wrapped): &(KeyId, Vec<u8>)| {
            Some(DataKey::new(*id, Zeroizing::new(self.0.open(&wrapping_name(*id), wrapped).ok()?)))
        };
        wrapped.iter().map(unwrap).collect()
    }

    /// `None` if there is no such file.
    fn read(path: &Path) -> Result<Option<Self>> {
        let shown = path.display();
        let failed = |cause| Error::io(format_args!("read the key file {shown}"), cause);
        let file = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(failed)?,
        };
        if file.metadata().map_err(failed)?.permissions().mode() & 0o077 != 0 {
            return Err(Error::refusal(format!(
                "Others have access to the key file {shown}. Run: chmod 600 {shown}"
            )));
        }
        let mut text = Zeroizing::new(Vec::with_capacity(KEY_FILE_BYTES_MAX as usize));
        file.take(KEY_FILE_BYTES_MAX).read_to_end(&mut text).map_err(failed)?;
        let malformed =
            || Error::refusal(format!("The key file {shown} does not hold 64 hexadecimal digits."));
        str::from_utf8(&text).ok().and_then(Self::parse).ok_or_else(malformed).map(Some)
    }
}

fn wrapping_name(id: KeyId) -> Vec<u8> {
    format!("key {id}").into_bytes()
}

fn copy_file(reader: FileReader, path: &Path, key: Option<&DataKey>) -> io::Result<()> {
    let temporary = path.with_added_extension("tmp");
    let file = durable::private_file().create(true).truncate(true).open(&temporary)?;
    durable::persist(&reader.copy_to(FileWriter::new(file, key, SEALED_FILE_NAME)?)?, &temporary, path)
}

impl KeySource {
    fn read(&self) -> Result<Option<SecretKey>> {
        match self {
            Self::Given(key) => Ok(Some(key.clone())),
            Self::File(path) => SecretKey::read(path),
        }
    }

    /// A key that a power cut can take back must not wrap anything.
    fn make_durable(&self) -> Result<()> {
        let Self::File(path) = self else { return Ok(()) };
        let sync = || {
            durable::sync_file(&File::open(path)?)?;
            path.canonicalize()?.parent().map_or(Ok(()), durable::sync_dir)
        };
        match sync() {
            // As where a container's secrets are mounted.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::InvalidInput | ErrorKind::ReadOnlyFilesystem | ErrorKind::PermissionDenied
                ) =>
            {
                Ok(())
            }
            synced => synced.map_err(|cause| Error::io(format_args!("sync {}", path.display()), cause)),
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::Given(_) => "The setting secret_key (MOULIN_SECRET_KEY)".to_owned(),
            Self::File(path) => format!("The key file {}", path.display()),
        }
    }
}

impl KeySettings {
    fn source(&self, dir: &Path) -> KeySource {
        self.key.clone().unwrap_or_else(|| KeySource::File(dir.join(KEY_FILE)))
    }

    /// The secret key that these settings give for a folder, which may be the wrong one. It never makes one.
    pub fn secret_key(&self, dir: &Path) -> Result<SecretKey> {
        let source = self.source(dir);
        source.read()?.ok_or_else(|| Error::refusal(format!("{} does not exist.", source.describe())))
    }

    /// The catalog's data keys, and whether it was the previous key that opened them. Changes nothing.
    fn data_keys(&self, dir: &Path, connection: &Connection) -> Result<(Vec<DataKey>, bool)> {
        let Some(fingerprint) = connection.secret_key_fingerprint()? else { return Ok((Vec::new(), false)) };
        let sql = "SELECT id, wrapped FROM encryption_keys ORDER BY id";
        let wrapped = connection.query_rows(sql, &[], |row| Ok((row.get(0)?, row.get(1)?)))?;
        let source = self.source(dir);
        let current = source.read()?;
        let is_right = |key: &&SecretKey| key.fingerprint() == fingerprint;
        let (key, is_previous) = match current.as_ref().filter(is_right) {
            Some(current) => (Some(current.clone()), false),
            None => (self.previous_key.as_ref().map(KeySource::read).transpose()?.flatten(), true),
        };
        let Some(key) = key.as_ref().filter(is_right) else {
            let fault = match current {
                Some(key) => format!("holds another key, whose fingerprint is {}", key.fingerprint()),
                None => "does not exist".to_owned(),
            };
            return Err(Error::refusal(format!(
                "{} needs the secret key whose fingerprint is {fingerprint}. {} {fault}. Give the right key in \
                 MOULIN_SECRET_KEY or as secret_key_file. Nothing has been changed.",
                dir.display(),
                source.describe(),
            )));
        };
        let damaged = || Error::refusal("The keys in the catalog are damaged. Restore it from a backup.");
        Ok((key.unwrap_all(&wrapped).filter(|keys| !keys.is_empty()).ok_or_else(damaged)?, is_previous))
    }
}

/// The keys of a catalog that is being opened for writing.
pub(crate) struct Unlocked {
    /// Durable, and what the data keys are wrapped under once this is [settled](Self::settle).
    pub secret_key: SecretKey,
    keys: Vec<DataKey>,
    is_changing: bool,
    encrypt_data: Option<bool>,
}

impl Unlocked {
    /// Comes before any change to the catalog, whose format may be older.
    pub fn find(dir: &Path, settings: &KeySettings, connection: &Connection) -> Result<Self> {
        let (keys, is_changing) = settings.data_keys(dir, connection)?;
        let default_file = dir.join(KEY_FILE);
        if keys.is_empty() || is_changing {
            let source = settings.source(dir);
            if settings.key.is_none() && source.read()?.is_none() {
                let made = DataKey::random(0).and_then(|key| SecretKey(Arc::new(key)).save(&default_file));
                made.map_err(|cause| Error::io(format_args!("write {}", default_file.display()), cause))?;
            } else if source.read()?.is_some() {
                source.make_durable()?;
            }
        }
        Ok(Self {
            secret_key: settings.secret_key(dir)?,
            keys,
            is_changing,
            encrypt_data: settings.encrypt_data,
        })
    }

    /// Whether [`settle`](Self::settle) would change what a running server has read.
    pub fn has_changes(&self, connection: &Connection) -> Result<bool> {
        let encrypted = connection.encrypts_data()?;
        Ok(self.is_changing || self.encrypt_data.is_some_and(|encrypts| encrypts != encrypted))
    }

    /// Makes the first data key, or moves all of them to a new secret key. After an error the connection must
    /// be closed.
    pub fn settle(self, connection: &Connection) -> Result<(SecretKey, Arc<Keys>)> {
        let Self { secret_key, mut keys, is_changing, encrypt_data } = self;
        let encrypted = connection.encrypts_data()?;
        let (is_first, encrypts) = (keys.is_empty(), encrypt_data.unwrap_or(encrypted));
        if !is_first && !is_changing && encrypts == encrypted {
            return Ok((secret_key, Keys::new(keys, encrypts)));
        }
        connection.begin_write()?;
        if is_first {
            let key = DataKey::random(1).map_err(Error::internal)?;
            connection.add_key(key.id, &secret_key.wrap(&key)?, Timestamp::now())?;
            keys.push(key);
        }
        for key in keys.iter().filter(|_| is_changing) {
            let sql = "UPDATE encryption_keys SET wrapped = ?2 WHERE id = ?1";
            connection.execute(sql, &[&key.id, &secret_key.wrap(key)?])?;
        }
        let sql = "SELECT value > 0 FROM counters WHERE name = 'version'";
        if is_changing || (is_first && connection.query_one(sql, &[], |row| row.get(0))?) {
            connection.execute("UPDATE encryption_state SET is_scrub_due = 1", &[])?;
        }
        let sql = "UPDATE encryption_state SET fingerprint = ?1, encrypts_data = ?2";
        connection.execute(sql, &[&secret_key.fingerprint(), &encrypts])?;
        connection.commit()?;
        if is_changing {
            tracing::warn!(fingerprint = secret_key.fingerprint(), "the data folder has a new secret key");
        }
        Ok((secret_key, Keys::new(keys, encrypts)))
    }
}

impl Keys {
    /// The keys of a catalog of any format, for reading it. Fails unless the settings give its secret key.
    pub(crate) fn unlock(dir: &Path, settings: &KeySettings, connection: &Connection) -> Result<Arc<Self>> {
        let (keys, _) = settings.data_keys(dir, connection)?;
        let encrypts_data = !keys.is_empty() && connection.encrypts_data()?;
        Ok(Self::new(keys, encrypts_data))
    }
}

impl Connection {
    fn secret_key_fingerprint(&self) -> Result<Option<String>> {
        if !self.has_table("encryption_state")? {
            return Ok(None);
        }
        self.query_one("SELECT fingerprint FROM encryption_state", &[], |row| row.get(0))
    }

    fn encrypts_data(&self) -> Result<bool> {
        self.query_one("SELECT encrypts_data FROM encryption_state", &[], |row| row.get(0))
    }

    pub(super) fn add_key(&self, id: KeyId, wrapped: &[u8], now: Timestamp) -> Result<()> {
        let sql = "INSERT INTO encryption_keys (id, wrapped, created_at) VALUES (?1, ?2, ?3)";
        self.execute(sql, &[&id, &wrapped, &now]).map(drop)
    }
}

impl Reader {
    /// That of the secret key which the catalog needs, if it needs one.
    pub fn secret_key_fingerprint(&self) -> Result<Option<String>> {
        self.connection.secret_key_fingerprint()
    }
}
