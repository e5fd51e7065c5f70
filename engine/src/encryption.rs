//! The settings and the statements about the data folder's keys.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use moulin_config::{Secret, Settings};
use moulin_sql::KeyCommand;
use moulin_storage::Store;
use moulin_storage::cluster::ClusterSettings;
use moulin_storage::encryption::{KEY_FILE, KeyId, KeySettings, KeySource, KeyUsage, SecretKey};
use moulin_storage::partition::Bucket;
use moulin_types::{Error, Result, Rows, SqlType, Value};

use crate::maintenance::go_on;
use crate::{Outcome, StatementContext, StatementKind};

const LISTING_COLUMNS: [(&str, SqlType); 9] = [
    ("key_id", SqlType::INTEGER),
    ("state", SqlType::TEXT),
    ("created_on", SqlType::TIMESTAMP_LTZ),
    ("table_files", SqlType::INTEGER),
    ("table_bytes", SqlType::INTEGER),
    ("stage_files", SqlType::INTEGER),
    ("stage_bytes", SqlType::INTEGER),
    ("catalog_values", SqlType::INTEGER),
    ("catalog_bytes", SqlType::INTEGER),
];
const KEY_COLUMN: [(&str, SqlType); 1] = [("key_id", SqlType::INTEGER)];
const REENCRYPT_COLUMNS: [(&str, SqlType); 4] = [
    ("table_files", SqlType::INTEGER),
    ("stage_files", SqlType::INTEGER),
    ("catalog_values", SqlType::INTEGER),
    ("note", SqlType::TEXT),
];

const HELD_UP: &str = "Some old files go once the statements and transactions that are open now have ended.";

pub fn key_settings(settings: &Settings) -> Result<KeySettings> {
    let source = |name: &str, key: &Option<Secret>, file: &Option<PathBuf>| {
        let Some(key) = key else { return Ok(file.clone().map(KeySource::File)) };
        let malformed = || Error::refusal(format!("The setting {name} must be 64 hexadecimal digits."));
        SecretKey::parse(key.expose()).map(|key| Some(KeySource::Given(key))).ok_or_else(malformed)
    };
    Ok(KeySettings {
        key: source("secret_key", &settings.secret_key, &settings.secret_key_file)?,
        previous_key: source(
            "previous_secret_key",
            &settings.previous_secret_key,
            &settings.previous_secret_key_file,
        )?,
        encrypt_data: settings.encrypt_data,
    })
}

/// `None` if the catalog is embedded.
pub fn cluster_settings(settings: &Settings) -> Option<ClusterSettings> {
    settings.catalog.as_ref().map(|url| ClusterSettings {
        catalog: url.expose().to_owned(),
        shared_dir: settings.shared_dir.clone(),
        node_timeout: Duration::from_millis(settings.node_timeout_ms),
    })
}

pub(crate) fn open_store(settings: &Settings, bucket: Option<Bucket>) -> Result<Arc<Store>> {
    let reachable = settings.secret_key_file.iter().chain(&settings.previous_secret_key_file).find(|file| {
        let mut folders = settings.allow_dirs.iter().filter_map(|folder| folder.canonicalize().ok());
        file.canonicalize().is_ok_and(|file| folders.any(|folder| file.starts_with(folder)))
    });
    if let Some(file) = reachable {
        let message =
            format!("A stage could read the key file {}, which is in an --allow-dir folder.", file.display());
        return Err(Error::refusal(message));
    }
    let store = Store::open_in(
        &settings.data_dir,
        cluster_settings(settings).as_ref(),
        bucket,
        &key_settings(settings)?,
    )?;
    if store.keys().encrypts_data() && store.shared_dir().join(KEY_FILE).exists() {
        tracing::warn!(
            "the data folder holds its own {KEY_FILE}, so a copy of it can be read: move that file elsewhere, \
             and name it as secret_key_file"
        );
    }
    Ok(store)
}

/// The caller has checked that the session is an administrator's. Blocks.
pub(crate) fn execute(context: &StatementContext, command: KeyCommand) -> Result<Outcome> {
    let (store, key_row) = (context.store(), |id: KeyId| vec![u64::from(id).into()]);
    let rows = match command {
        KeyCommand::Show => {
            let rows = store.key_usage()?.into_iter().map(|(id, usage)| listing_row(id, &usage));
            return Ok(Outcome::rows(StatementKind::Show, Rows::new(&LISTING_COLUMNS, rows)?));
        }
        KeyCommand::Rotate => Rows::new(&KEY_COLUMN, [key_row(store.rotate_key()?)])?,
        KeyCommand::DropUnused => Rows::new(&KEY_COLUMN, store.drop_unused_keys()?.into_iter().map(key_row))?,
        KeyCommand::Reencrypt => {
            let (done, is_held_up) = context.engine().maintenance.reencrypt(&mut || go_on(context))?;
            let mut row = [done.table_files, done.stage_files, done.catalog_values]
                .map(|part| part.count.into())
                .to_vec();
            row.push(is_held_up.then_some(HELD_UP).into());
            Rows::new(&REENCRYPT_COLUMNS, [row])?
        }
    };
    Ok(Outcome::rows(StatementKind::Ddl, rows))
}

fn listing_row(id: Option<KeyId>, usage: &KeyUsage) -> Vec<Value> {
    let state = match (id, usage.created_at) {
        (None, _) => "NOT ENCRYPTED",
        (_, None) => "MISSING",
        _ if usage.is_active => "ACTIVE",
        _ if usage.is_unused() => "UNUSED",
        _ => "IN USE",
    };
    let parts = [usage.table_files, usage.stage_files, usage.catalog_values];
    let sizes = parts.into_iter().flat_map(|part| [part.count.into(), part.bytes.into()]);
    [id.map(u64::from).into(), state.into(), usage.created_at.into()].into_iter().chain(sizes).collect()
}
