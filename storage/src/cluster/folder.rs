//! Ties a catalog in PostgreSQL to the one folder that its nodes share.
//!
//! Both hold the same random id. Against any other catalog, a sweep would take the folder's files for leftovers.

use std::fs;
use std::path::Path;

use moulin_types::{Error, Result};
use uuid::Uuid;

use crate::catalog::sql::Connection;
use crate::durable;
use crate::encryption::present;
use crate::store::{CATALOG_FILE, TABLE_DIR};

pub(super) const MARKER: &str = "cluster-id";

/// `None` unless the folder's catalog is in PostgreSQL.
pub(super) fn read_marker(dir: &Path) -> Result<Option<String>> {
    let path = dir.join(MARKER);
    present(fs::read_to_string(&path))
        .map_err(|cause| Error::io(format_args!("read {}", path.display()), cause))
}

pub(super) fn write_marker(dir: &Path, id: &str) -> Result<()> {
    let path = dir.join(MARKER);
    durable::write_file(&path, id.as_bytes())
        .map_err(|cause| Error::io(format_args!("write {}", path.display()), cause))
}

/// The cluster's id, and whether a folder has it for certain. `None` for an empty catalog.
pub(super) fn recorded(connection: &Connection) -> Result<Option<(String, bool)>> {
    if !connection.has_table("cluster")? {
        return Ok(None);
    }
    connection.query_opt("SELECT id, has_folder FROM cluster", &[], |row| Ok((row.get(0)?, row.get(1)?)))
}

/// Fails if the folder's catalog is not in the folder.
pub(crate) fn require_embedded(dir: &Path) -> Result<()> {
    read_marker(dir)?.map_or(Ok(()), |_| {
        Err(Error::refusal(format!(
            "The catalog of {} is in PostgreSQL. Give its URL as --catalog or MOULIN_CATALOG.",
            dir.display()
        )))
    })
}

/// Fails unless the folder is this catalog's, or both are new. It changes nothing.
pub(crate) fn verify(connection: &Connection, dir: &Path) -> Result<()> {
    let shown = dir.display();
    if dir.join(CATALOG_FILE).exists() {
        return Err(Error::refusal(format!(
            "{shown} has a catalog of its own. `moulin move-catalog` moves that to PostgreSQL."
        )));
    }
    match (recorded(connection)?, read_marker(dir)?) {
        (Some((id, _)), Some(marker)) if id == marker => Ok(()),
        (Some((_, true)), _) => Err(Error::refusal(format!(
            "{shown} is not the folder that this catalog's nodes share. Mount that, and give it as --shared-dir."
        ))),
        (_, None) if !dir.join(TABLE_DIR).exists() => Ok(()),
        _ => Err(Error::refusal(format!(
            "{shown} belongs to another catalog. Use that catalog, or another folder."
        ))),
    }
}

/// Ties the two once they have been [verified](verify), and gives their id.
pub(super) fn settle(connection: &Connection, dir: &Path) -> Result<String> {
    let id = match recorded(connection)? {
        Some((id, true)) => return Ok(id),
        Some((id, false)) => id,
        // The catalog first, so that a start that dies after writing the marker knows it for its own.
        None => record(connection, Uuid::new_v4().to_string(), false)?,
    };
    write_marker(dir, &id)?;
    connection.execute("UPDATE cluster SET has_folder = 1", &[]).map(|_| id)
}

pub(super) fn record(connection: &Connection, id: String, has_folder: bool) -> Result<String> {
    connection
        .execute("INSERT INTO cluster (id, has_folder) VALUES (?1, ?2)", &[&id, &has_folder])
        .map(|_| id)
}
