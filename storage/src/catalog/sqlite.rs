//! The embedded database: its settings, its files and its errors.

use std::path::Path;
use std::time::Duration;

use moulin_types::{Error, Result};
use rusqlite::config::DbConfig;
use rusqlite::types::ValueRef;
use rusqlite::{OpenFlags, Statement};

use super::sql::{Cell, Connection, Database, Params, ToParam};

const BUSY_TIMEOUT: Duration = Duration::from_secs(30);
const CACHED_STATEMENTS_MAX: usize = 256;

impl Connection {
    /// Opens the one connection that writes. Each of its commits is synced before it returns.
    pub(crate) fn open_writer(path: &Path) -> Result<Self> {
        let connection = Self::open(path)?;
        connection.run("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")?;
        // Only a database without pages can be given their size, or the means to shrink.
        if connection.pragma("page_count")? == 0 {
            connection.run("PRAGMA page_size = 8192; PRAGMA auto_vacuum = INCREMENTAL")?;
        }
        let mode: String = connection.query_one("PRAGMA journal_mode = WAL", &[], |row| row.get(0))?;
        if mode != "wal" {
            return Err(Error::io("keep a write-ahead log", path.display()));
        }
        // The limit shrinks the log again after a burst. Savepoints journal in memory, which keeps
        // table data out of the system's temporary folder.
        connection.run("PRAGMA journal_size_limit = 67108864; PRAGMA temp_store = MEMORY")?;
        // So that a commit of a thousand files writes each page once, and several share a checkpoint.
        connection.run("PRAGMA cache_size = -16384; PRAGMA wal_autocheckpoint = 2048")?;
        Ok(connection)
    }

    pub(crate) fn open_reader(path: &Path) -> Result<Self> {
        let connection = Self::open(path)?;
        connection.run("PRAGMA query_only = ON")?;
        Ok(connection)
    }

    fn open(path: &Path) -> Result<Self> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = rusqlite::Connection::open_with_flags(path, flags).map_err(database_error)?;
        connection.busy_timeout(BUSY_TIMEOUT).map_err(database_error)?;
        // Otherwise a cached statement whose plan looked at a parameter is compiled again for each new value.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true).map_err(database_error)?;
        connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS_MAX);
        Ok(Self::of(Database::Sqlite(connection)))
    }

    fn pragma(&self, name: &str) -> Result<u64> {
        self.query_one(&format!("PRAGMA {name}"), &[], |row| row.get(0))
    }

    /// Moves the log into the main file.
    pub(crate) fn checkpoint(&self, mode: &str) -> Result<()> {
        self.pragma(&format!("wal_checkpoint({mode})")).map(drop)
    }

    /// Writes the database anew, so that its files hold nothing that has been deleted or overwritten. Other
    /// writers wait meanwhile.
    pub(crate) fn scrub(self) -> Result<()> {
        // The copy that it works with may be too large for memory.
        self.run("PRAGMA temp_store = FILE; VACUUM")?;
        match self.pragma("wal_checkpoint(TRUNCATE)")? {
            0 => Ok(()),
            _ => Err(Error::io("empty the catalog's log", "it is being read")),
        }
    }

    /// Writes a snapshot of a database to a new, owner-only file, and syncs its bytes. Free pages are left out.
    pub(crate) fn copy(from: &Path, to: &Path) -> Result<()> {
        let failed = |cause| Error::io(format_args!("write {}", to.display()), cause);
        let file = crate::durable::private_file().create_new(true).open(to).map_err(failed)?;
        // SQLite would take a relative name that starts with `file:` for a URI.
        let name = std::path::absolute(to).map_err(failed)?;
        let name = name.to_str().ok_or_else(|| failed(std::io::ErrorKind::InvalidFilename.into()))?;
        Self::open(from)?.execute("VACUUM INTO ?1", &[&name])?;
        crate::durable::sync_file(&file).map_err(failed)
    }

    /// What is wrong with the database's own pages and indexes.
    pub(crate) fn faults(&self) -> Result<Vec<String>> {
        // PostgreSQL has tools of its own for that.
        if self.session().is_some() {
            return Ok(Vec::new());
        }
        let findings = self.query_rows("PRAGMA integrity_check", &[], |row| row.get::<String>(0))?;
        Ok(findings.into_iter().filter(|finding| finding != "ok").collect())
    }

    pub(super) fn file_bytes(&self) -> Result<u64> {
        Ok(self.pragma("page_count")? * self.pragma("page_size")?)
    }

    /// The space within the database's file that holds nothing.
    pub(crate) fn free_bytes(&self) -> Result<u64> {
        Ok(self.pragma("freelist_count")? * self.pragma("page_size")?)
    }

    /// Cuts that much free space off the file, as of the next checkpoint.
    pub(crate) fn release_free(&self, bytes: u64) -> Result<()> {
        let pages = bytes.div_ceil(self.pragma("page_size")?);
        self.query_rows(&format!("PRAGMA incremental_vacuum({pages})"), &[], |_| Ok(())).map(drop)
    }
}

/// `None` for a value that the catalog never stores.
pub(super) fn cell<'a>(row: &'a rusqlite::Row, column: usize) -> Result<Option<Cell<'a>>> {
    Ok(match row.get_ref(column).map_err(database_error)? {
        ValueRef::Null => Some(Cell::Null),
        ValueRef::Integer(number) => Some(Cell::Integer(number)),
        ValueRef::Text(text) => str::from_utf8(text).ok().map(Cell::Text),
        ValueRef::Blob(bytes) => Some(Cell::Blob(bytes)),
        ValueRef::Real(_) => None,
    })
}

pub(super) fn bind<'a>(params: Params<'a>) -> impl rusqlite::Params + 'a {
    rusqlite::params_from_iter(params.iter().map(|param| value(*param)))
}

/// Has `run` run the statement for each row, whose values are the parameters after `shared`.
pub(super) fn for_each_row<T, const WIDTH: usize>(
    connection: &rusqlite::Connection,
    sql: &str,
    shared: Params,
    rows: &[[&dyn ToParam; WIDTH]],
    mut run: impl FnMut(&mut Statement) -> Result<T>,
) -> Result<Vec<T>> {
    let bind_after = |statement: &mut Statement, taken: usize, params: Params| {
        let mut places = (taken + 1..).zip(params);
        places
            .try_for_each(|(place, param)| statement.raw_bind_parameter(place, value(*param)))
            .map_err(database_error)
    };
    let mut statement = connection.prepare_cached(sql).map_err(database_error)?;
    bind_after(&mut statement, 0, shared)?;
    rows.iter()
        .map(|row| bind_after(&mut statement, shared.len(), row).and_then(|()| run(&mut statement)))
        .collect()
}

fn value(param: &dyn ToParam) -> ValueRef<'_> {
    match param.to_param() {
        Cell::Null => ValueRef::Null,
        Cell::Integer(number) => ValueRef::Integer(number),
        Cell::Text(text) => ValueRef::Text(text.as_bytes()),
        Cell::Blob(bytes) => ValueRef::Blob(bytes),
    }
}

/// Faults of the machine are transient, so that pipes wait for them to be mended. The rest are bugs.
pub(super) fn database_error(error: rusqlite::Error) -> Error {
    use rusqlite::ErrorCode::*;
    match error.sqlite_error_code() {
        Some(
            DatabaseBusy
            | DatabaseLocked
            | OutOfMemory
            | ReadOnly
            | SystemIoFailure
            | DiskFull
            | CannotOpen
            | FileLockingProtocolFailed
            | PermissionDenied,
        ) => Error::io("use the catalog", error),
        _ => Error::internal(format!("catalog: {error}")),
    }
}
