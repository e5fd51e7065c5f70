//! Copies of one data folder that share a bucket.
//!
//! Each copy has an id, which is in the names of the files that it writes, and a marker in the bucket, which
//! lists the files that it has from other copies. A copy deletes a file only if no other wrote it or lists it.
//! A folder that finds itself to be a copy takes a new id and writes its marker before it does anything else.
//! A moved or restored folder cannot be told from a copy, so only an administrator can say that one is gone.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use futures::TryStreamExt;
use moulin_types::{Error, Result};
use object_store::ObjectStoreExt;
use object_store::path::Path as ObjectPath;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::catalog::sql::to_json;
use crate::partition::Bucket;
use crate::partition::lease::writer_of;
use crate::{Reader, Store};

const MARKERS: &str = "copies";

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Marker {
    /// Where the copy's data folder was, for its administrator.
    pub folder: String,
    /// How often the folder had been opened, and which opening wrote this.
    start: u64,
    run: Uuid,
    inherited: BTreeSet<String>,
}

/// The markers in a bucket, by their copies' ids.
#[derive(Debug, Default)]
pub(super) struct Copies(pub BTreeMap<String, Marker>);

impl Copies {
    pub fn need(&self, file_key: &str) -> bool {
        writer_of(file_key).is_some_and(|writer| self.0.contains_key(writer.copy))
            || self.0.values().any(|marker| marker.inherited.contains(file_key))
    }

    fn read(bucket: &Bucket) -> Result<Self> {
        bucket.run("read the markers of the data folder's copies", |objects| async move {
            let mut markers = BTreeMap::new();
            for listed in objects.list(Some(&MARKERS.into())).try_collect::<Vec<_>>().await? {
                let marker = objects.get(&listed.location).await?.bytes().await?;
                let id = listed.location.filename().unwrap_or_default().to_owned();
                markers.insert(id, serde_json::from_slice(&marker)?);
            }
            Ok(Self(markers))
        })
    }
}

impl Reader {
    fn inherited_files(&self, copy: &str) -> Result<BTreeSet<String>> {
        let sql = "SELECT file_key FROM partitions WHERE file_key NOT LIKE ?1";
        Ok(self.query_rows(sql, &[&format!("%-{copy}.%")], |row| row.get(0))?.into_iter().collect())
    }
}

impl Store {
    /// Takes the first lease, as the copy that this folder turns out to be.
    pub(crate) fn start_writing(&self) -> Result<()> {
        match self.files().bucket() {
            Some(_) => self.meet_copies().map(drop),
            None => self.renew_lease(String::new()),
        }
    }

    /// Brings this copy's marker up to date, and gives those of the others.
    pub(super) fn meet_copies(&self) -> Result<Copies> {
        let Some(bucket) = self.files().bucket() else { return Ok(Copies::default()) };
        let mut copies = Copies::read(bucket)?;
        // The nodes of a cluster are one copy, and write the same marker.
        let (identity, run) = match &self.node {
            Some(node) => (node.cluster.clone(), Uuid::nil()),
            None => (
                identity(&self.catalog_path()).map_err(|cause| Error::io("examine the catalog", cause))?,
                self.run,
            ),
        };
        let (known, start) = self.read(|reader| {
            let sql = "SELECT id FROM store_copy WHERE catalog_identity = ?1";
            let known: Option<String> = reader.query_opt(sql, &[&identity], |row| row.get(0))?;
            Ok((known, reader.query_one("SELECT starts FROM catalog_format", &[], |row| row.get(0))?))
        })?;
        // The snapshot of a disk keeps every file's identity, and shows only by having started too.
        let has_twin =
            |id: &String| copies.0.get(id).is_some_and(|marker| marker.run != run && marker.start >= start);
        let id = match known.filter(|id| !has_twin(id)) {
            Some(id) => id,
            None => self.become_new_copy(identity, &copies)?,
        };
        let marker = Marker {
            folder: self.shared_dir().display().to_string(),
            start,
            run,
            inherited: self.read(|reader| reader.inherited_files(&id))?,
        };
        if copies.0.remove(&id).as_ref() != Some(&marker) {
            let (path, text) = (marker_path(&id), to_json(&marker)?);
            bucket.run("write the data folder's marker", |objects| async move {
                Ok(objects.put(&path, text.into()).await?)
            })?;
        }
        if self.files().copy() != id {
            self.renew_lease(id)?;
        }
        Ok(copies)
    }

    fn become_new_copy(&self, identity: String, others: &Copies) -> Result<String> {
        if !others.0.is_empty() {
            tracing::warn!(
                "this data folder was copied or moved: the files that it shares in its store are kept until \
                 ALTER STORAGE FORGET COPY names the other copy, which SHOW STORAGE lists"
            );
        }
        let id = format!("{:012x}", Uuid::new_v4().as_u128() >> 80);
        let record = self.commit(move |tx| {
            tx.execute("DELETE FROM store_copy", &[])?;
            tx.execute("INSERT INTO store_copy (id, catalog_identity) VALUES (?1, ?2)", &[&id, &identity])?;
            Ok(id)
        });
        record.wait()
    }

    /// The other copies, without announcing this one.
    pub(super) fn other_copies(&self) -> Result<Copies> {
        let mut copies = self.files().bucket().map(Copies::read).transpose()?.unwrap_or_default();
        copies.0.remove(&self.files().copy());
        Ok(copies)
    }

    /// Stops keeping files for another copy, which must never be started again. Blocks.
    pub fn forget_copy(&self, id: &str) -> Result<()> {
        let is_known = self.other_copies()?.0.contains_key(id);
        let bucket = self.files().bucket().filter(|_| is_known);
        let (bucket, path) = (bucket.ok_or_else(|| Error::not_found("Copy", id))?, marker_path(id));
        bucket.run("delete a copy's marker", |objects| async move { Ok(objects.delete(&path).await?) })
    }
}

fn marker_path(id: &str) -> ObjectPath {
    format!("{MARKERS}/{id}").into()
}

/// What a file keeps when it is renamed, and a copy of it lacks.
pub(crate) fn identity(path: &Path) -> std::io::Result<String> {
    let about = path.metadata()?;
    let born = about.created().ok().and_then(|born| jiff::Timestamp::try_from(born).ok());
    Ok(format!("{:x}-{:x}", about.ino(), born.unwrap_or_default().as_nanosecond()))
}
