//! Ties a data folder to the one place that holds its tables.
//!
//! The catalog and a marker in the bucket hold the same random id. The URL only serves messages, so the
//! files may be moved to another bucket, marker and all.

use moulin_types::{Error, Result};
use object_store::{ObjectStoreExt, PutMode};
use uuid::Uuid;

use crate::catalog::commit::Committer;
use crate::catalog::sql::Connection;
use crate::partition::Bucket;

const MARKER: &str = "moulin-store-id";

/// Fails unless the tables are, or can from now on be, in `bucket`; `None` stands for the data folder.
pub(crate) fn settle(committer: &Committer, reader: &crate::Reader, bucket: Option<&Bucket>) -> Result<()> {
    let (id, home) = recorded(reader)?.unzip();
    let (bucket, home) = match (bucket, home.flatten()) {
        (None, None) => return Ok(()),
        (None, Some(home)) => return needs_store(&home),
        (Some(_), None) if !reader.file_keys()?.is_empty() => {
            return Err(Error::refusal(
                "This data folder keeps its tables itself. Use --store with a new data folder.",
            ));
        }
        (Some(bucket), home) => (bucket, home),
    };
    let record = |id: String, url: Option<String>| {
        let commit = committer.commit(move |tx| {
            tx.execute("DELETE FROM table_store", &[])?;
            tx.execute("INSERT INTO table_store (id, url) VALUES (?1, ?2)", &[&id, &url])
        });
        commit.wait().map(drop)
    };
    let (id, url) = (id.unwrap_or_else(|| Uuid::new_v4().to_string()), &bucket.url);
    match (read_marker(bucket)?, &home) {
        (Some(marker), _) if marker == id => {}
        (_, Some(home)) => return wrong_store(url, home),
        (Some(_), None) => {
            return Err(Error::refusal(format!(
                "{url} holds the tables of another data folder. Use that folder, or another path."
            )));
        }
        (None, None) => {
            // The id first, so that a start that dies after writing the marker knows it for its own.
            record(id.clone(), None)?;
            write_marker(bucket, id.clone())?;
        }
    }
    if home.as_ref() == Some(url) { Ok(()) } else { record(id, Some(url.clone())) }
}

/// Fails unless the tables are in `bucket` already. It changes nothing.
pub(crate) fn verify(reader: &crate::Reader, bucket: Option<&Bucket>) -> Result<()> {
    match (bucket, recorded(reader)?.and_then(|(id, home)| Some((id, home?)))) {
        (None, None) => Ok(()),
        (None, Some((_, home))) => needs_store(&home),
        (Some(bucket), None) => wrong_store(&bucket.url, "the folder itself"),
        (Some(bucket), Some((id, _))) if read_marker(bucket)?.as_ref() == Some(&id) => Ok(()),
        (Some(bucket), Some((_, home))) => wrong_store(&bucket.url, &home),
    }
}

/// Ties a catalog that has no store to a bucket that has no marker, and has been given its files.
pub(crate) fn adopt(connection: &Connection, bucket: &Bucket) -> Result<()> {
    let id = Uuid::new_v4().to_string();
    connection.execute("INSERT INTO table_store (id, url) VALUES (?1, ?2)", &[&id, &bucket.url])?;
    write_marker(bucket, id)
}

/// The id, and the URL once the bucket has the id too.
fn recorded(reader: &crate::Reader) -> Result<Option<(String, Option<String>)>> {
    reader.query_opt("SELECT id, url FROM table_store", &[], |row| Ok((row.get(0)?, row.get(1)?)))
}

fn needs_store(home: &str) -> Result<()> {
    Err(Error::refusal(format!(
        "This data folder keeps its tables in {home}. Give that as --store or MOULIN_STORE."
    )))
}

fn wrong_store(url: &str, home: &str) -> Result<()> {
    Err(Error::refusal(format!("{url} does not hold this data folder's tables, which were last in {home}.")))
}

fn write_marker(bucket: &Bucket, id: String) -> Result<()> {
    bucket.run("write the store's marker", |objects| async move {
        Ok(objects.put_opts(&MARKER.into(), id.into(), PutMode::Create.into()).await.map(drop)?)
    })
}

pub(crate) fn read_marker(bucket: &Bucket) -> Result<Option<String>> {
    bucket.run("read the store's marker", |objects| async move {
        match objects.get(&MARKER.into()).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            reply => Ok(Some(String::from_utf8_lossy(&reply?.bytes().await?).into_owned())),
        }
    })
}
