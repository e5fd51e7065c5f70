//! Makes a new data folder from a backup.
//!
//! The catalog gets its name last, and no server starts on a folder that has tables but no catalog. The new
//! folder shares nothing with the old one: its tables are in itself, or in a store of its own.

use std::fs::File;
use std::path::Path;

use moulin_types::{Error, Result};
use object_store::ObjectStoreExt;

use super::manifest::{CATALOG_COPY, Manifest, NewFolder, copy};
use super::{Progress, failed};
use crate::catalog::migrate;
use crate::catalog::sql::Connection;
use crate::partition::Bucket;
use crate::store::{CATALOG_FILE, TABLE_DIR};
use crate::{durable, ownership};

/// Restores into a new or empty folder, and with `bucket` into a store that no folder has used. Blocks.
pub fn restore(backup: &Path, dir: &Path, bucket: Option<&Bucket>, progress: &Progress) -> Result<Manifest> {
    let manifest = Manifest::read(backup)?;
    migrate::check_known(manifest.catalog_format, migrate::STEPS)?;
    if let Some(bucket) = bucket
        && ownership::read_marker(bucket)?.is_some()
    {
        return Err(Error::refusal(format!(
            "{} holds the tables of a data folder. Restore to another path.",
            bucket.url
        )));
    }
    let mut folder = NewFolder::create(dir)?;
    let (mut done_bytes, due_bytes) = (0, manifest.bytes());
    for (name, listed) in &manifest.files {
        let path = backup.join(name);
        let file = File::open(&path).map_err(failed("read", &path))?;
        let check = |copied| match copied == (listed.bytes, listed.hash) {
            true => Ok(()),
            false => Err(Error::refusal(format!(
                "The backup is damaged: {} does not match its checksum.",
                path.display()
            ))),
        };
        match bucket.zip(name.strip_prefix(TABLE_DIR).ok()) {
            Some((bucket, key)) => {
                let (mut content, key) = (Vec::new(), key.to_string_lossy().as_ref().into());
                check(copy(&file, &mut content).map_err(failed("read", &path))?)?;
                bucket.run("store a partition", |objects| async move {
                    Ok(objects.put(&key, content.into()).await?)
                })?;
            }
            None => {
                let copied = folder.add(name, &file, listed.modified).map_err(failed("copy", &path))?;
                check((copied.bytes, copied.hash))?;
            }
        }
        done_bytes += listed.bytes;
        progress(done_bytes, due_bytes)?;
    }
    let copy = dir.join(CATALOG_COPY);
    let connection = Connection::open_writer(&copy)?;
    // The old store, and whatever awaits deletion there, stay the old folder's.
    connection.run("DELETE FROM table_store; DELETE FROM store_copy; DELETE FROM garbage_files")?;
    bucket.map(|bucket| ownership::adopt(&connection, bucket)).transpose()?;
    connection.checkpoint("TRUNCATE")?;
    drop(connection);
    let catalog = dir.join(CATALOG_FILE);
    let name_catalog = || durable::persist(&File::open(&copy)?, &copy, &catalog);
    folder.finish(|_| name_catalog().map_err(failed("write", &catalog))).map(|()| manifest)
}
