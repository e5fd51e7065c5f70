//! Checking, backing up and restoring a data folder from outside its server, whether or not one runs.
//!
//! The catalog gives any process a snapshot. Two file locks keep the files in step with it, and end with
//! whoever holds them:
//!
//! | Lock on | An inspection | The server |
//! |---|---|---|
//! | `tables/` | Shares it from before its snapshot to its end | Deletes expired files only if it can have it alone |
//! | `stages/` | Has it alone while it takes the snapshot and the last changes to the stages | Shares it while a staged file gets or loses its name |

mod backup;
mod check;
mod manifest;
mod restore;
pub(crate) mod upgrade;

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use moulin_types::{Error, Result};

pub use check::{Checked, Damage};
pub use manifest::Manifest;
pub use restore::restore;

use crate::catalog::migrate;
use crate::catalog::postgres::Address;
use crate::catalog::sql::Location;
use crate::cluster::{ClusterSettings, folder};
use crate::partition::{Bucket, PartitionFiles};
use crate::store::{CATALOG_FILE, STAGE_DIR, TABLE_DIR};
use crate::{Reader, Store, ownership};

/// Hears of the bytes that are done, and of all that are known to be due. Its error ends the work.
pub type Progress<'a> = dyn Fn(u64, u64) -> Result<()> + Sync + 'a;

/// While it lives, no file of a partition is deleted.
pub struct Inspection {
    dir: PathBuf,
    catalog: Location,
    bucket: Option<Bucket>,
    _hold: File,
}

impl Inspection {
    /// `bucket` is the folder's store, if it has one.
    pub fn begin(dir: &Path, cluster: Option<&ClusterSettings>, bucket: Option<Bucket>) -> Result<Self> {
        let dir = cluster.and_then(|cluster| cluster.shared_dir.as_deref()).unwrap_or(dir);
        let catalog = match cluster {
            Some(cluster) => {
                let catalog = Location::Postgres(Address::parse(&cluster.catalog)?);
                folder::verify(&catalog.open_reader()?, dir).map(|()| catalog)?
            }
            None => {
                folder::require_embedded(dir)?;
                if !dir.join(CATALOG_FILE).try_exists().map_err(failed("open", dir))? {
                    return Err(Error::refusal(format!(
                        "{} is no data folder: it has no {CATALOG_FILE}.",
                        dir.display()
                    )));
                }
                Location::File(dir.canonicalize().map_err(failed("open", dir))?.join(CATALOG_FILE))
            }
        };
        let (dir, tables) = (dir.canonicalize().map_err(failed("open", dir))?, dir.join(TABLE_DIR));
        let hold = File::open(&tables).and_then(|hold| hold.lock_shared().map(|()| hold));
        Ok(Self { dir, catalog, bucket, _hold: hold.map_err(failed("open", &tables))? })
    }

    fn open_catalog(&self) -> Result<Reader> {
        let reader = Reader { connection: self.catalog.open_reader()? };
        migrate::check_known(migrate::format_version(&reader.connection)?, migrate::STEPS)?;
        ownership::verify(&reader, self.bucket.as_ref())?;
        Ok(reader)
    }

    /// A bucket's files pass through `scratch`, and never come from the server's cache.
    fn files(&self, scratch: &Path) -> Result<PartitionFiles> {
        match self.bucket.clone() {
            Some(bucket) => {
                PartitionFiles::in_bucket(Bucket { cache_bytes_max: 0, ..bucket }, scratch.to_owned())
            }
            None => PartitionFiles::open(self.dir.join(TABLE_DIR)),
        }
    }

    /// Until the result is dropped, no staged file comes, goes or changes.
    fn still_stages(&self) -> Result<File> {
        let stages = self.dir.join(STAGE_DIR);
        File::open(&stages).and_then(|lock| lock.lock().map(|()| lock)).map_err(failed("lock", &stages))
    }
}

impl Store {
    /// Whether an inspection may have a snapshot from before now. One that begins later names no file that
    /// is garbage already.
    pub(crate) fn is_inspected(&self) -> bool {
        let tables = File::open(self.shared_dir().join(TABLE_DIR));
        tables.is_ok_and(|tables| matches!(tables.try_lock(), Err(TryLockError::WouldBlock)))
    }
}

/// Waits while a backup has the stages. A file system without locks has no backups to wait for.
pub(crate) fn pass_stage_gate(stage_dir: &Path) -> Option<File> {
    File::open(stage_dir).ok().filter(|gate| gate.lock_shared().is_ok())
}

fn failed<'a>(doing: &'a str, path: &'a Path) -> impl Fn(std::io::Error) -> Error + Copy + 'a {
    move |cause| Error::io(format_args!("{doing} {}", path.display()), cause)
}
