//! Copying a catalog between a file and PostgreSQL. Values are copied as they are stored, so no key is needed.

use std::fs;
use std::path::Path;

use moulin_types::{Error, Result};
use uuid::Uuid;

use super::folder::{self, MARKER};
use super::start::Gate;
use crate::catalog::migrate::{self, STEPS};
use crate::catalog::postgres::{Address, Purpose};
use crate::catalog::sql::{Connection, OwnedCell, params, places};
use crate::durable;
use crate::maintenance::copies::identity;
use crate::store::{CATALOG_FILE, lock_folder};

/// What the embedded catalog is called once it has been moved.
const MOVED_FILE: &str = "catalog-before-move.db";

/// Moves the catalog of a data folder, whose server is stopped, to an empty schema in PostgreSQL. The folder
/// becomes the one that nodes share. If this is cut short, calling it again finishes it. Gives the catalog's
/// address without its password. Blocks.
pub fn move_catalog(dir: &Path, url: &str) -> Result<String> {
    let (address, file) = (Address::parse(url)?, dir.join(CATALOG_FILE));
    let failed = |cause| Error::io(format_args!("move {}", file.display()), cause);
    if !file.try_exists().map_err(failed)? {
        return Err(Error::refusal(format!("{} has no {CATALOG_FILE} to move.", dir.display())));
    }
    let (_lock, _gate) = (lock_folder(dir)?, Gate::enter(&address)?);
    let (source, target) = (Connection::open_writer(&file)?, Connection::connect(&address, Purpose::Writer)?);
    require_newest(&source)?;
    match (migrate::format_version(&target)?, folder::recorded(&target)?, folder::read_marker(dir)?) {
        (0, ..) => fill(dir, &source, &target)?,
        (_, Some((id, _)), Some(marker)) if id == marker => {}
        _ => {
            return Err(Error::refusal(format!(
                "{address} holds a catalog already. Use another schema or database."
            )));
        }
    }
    source.checkpoint("TRUNCATE")?;
    drop(source);
    fs::rename(&file, dir.join(MOVED_FILE)).and_then(|()| durable::sync_dir(dir)).map_err(failed)?;
    Ok(address.to_string())
}

fn fill(dir: &Path, source: &Connection, target: &Connection) -> Result<()> {
    let failed = |cause| Error::io(format_args!("use {}", dir.display()), cause);
    let id = Uuid::new_v4().to_string();
    target.begin_write()?;
    migrate::apply(target, STEPS)?;
    copy_rows(source, target, &source.tables()?)?;
    // It stays the same copy of the data folder to its bucket, if it was that.
    target.execute("UPDATE catalog_format SET starts = starts + 1", &[])?;
    let sql = "UPDATE store_copy SET catalog_identity = ?2 WHERE catalog_identity = ?1";
    target.execute(sql, &[&identity(&dir.join(CATALOG_FILE)).map_err(failed)?, &id])?;
    // From here on the embedded catalog cannot be used, so the two never part ways.
    folder::write_marker(dir, &folder::record(target, id, true)?)?;
    target.commit().map_err(|error| {
        let advice = format!("Run this again. To give up instead, delete {}", dir.join(MARKER).display());
        Error::new(error.code(), format!("{error}. {advice}"))
    })?;
    target.run(&format!("ANALYZE {}", target.tables()?.join(", ")))
}

/// Writes a snapshot of a catalog in PostgreSQL to a new, owner-only file, as an embedded catalog.
pub(crate) fn copy_to_file(source: &Connection, path: &Path) -> Result<()> {
    let failed = |cause| Error::io(format_args!("write {}", path.display()), cause);
    durable::private_file().create_new(true).open(path).map_err(failed)?;
    let target = Connection::open_writer(path)?;
    source.begin_read()?;
    require_newest(source)?;
    target.begin_write()?;
    migrate::apply(&target, STEPS)?;
    copy_rows(source, &target, &target.tables()?)?;
    target.commit()?;
    source.rollback()?;
    target.query_one("PRAGMA journal_mode = DELETE", &[], |_| Ok(()))
}

fn require_newest(source: &Connection) -> Result<()> {
    let format = migrate::format_version(source)?;
    migrate::check_known(format, STEPS)?;
    match format == STEPS.len() as u64 {
        true => Ok(()),
        false => {
            Err(Error::refusal("The catalog has an older format. Start the server once, to upgrade it."))
        }
    }
}

fn copy_rows(source: &Connection, target: &Connection, tables: &[String]) -> Result<()> {
    for table in tables {
        let columns = source.columns(table)?;
        let (names, count) = (columns.join(", "), columns.len());
        let insert = format!("INSERT INTO {table} ({names}) VALUES ({})", places(count));
        target.execute(&format!("DELETE FROM {table}"), &[])?;
        source.query_some(&format!("SELECT {names} FROM {table}"), &[], u64::MAX, |row| {
            let cells =
                (0..count).map(|column| row.get(column)).collect::<Result<Vec<Option<OwnedCell>>>>()?;
            target.send(&insert, &params(&cells)).map(|()| None::<()>)
        })?;
    }
    target.settle()
}
