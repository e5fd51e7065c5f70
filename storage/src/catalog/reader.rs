//! Consistent reads. A reader sees whole commits only, and never waits for a writer.

use std::ops::Deref;
use std::sync::Arc;
use std::thread::{self, ThreadId};
use std::time::Duration;

use moulin_types::Result;
use parking_lot::{Condvar, Mutex};

use super::sql::{Connection, Location, Params, Row, ToParam};
use crate::encryption::Keys;

const IDLE_CONNECTIONS_MAX: usize = 16;
/// A server takes only so many connections. So a thread waits this long for one of those to be free before it opens
/// another, unless it has one already.
const PATIENCE: Duration = Duration::from_secs(2);

/// A view of the catalog at one version.
pub struct Reader {
    pub(crate) connection: Connection,
}

impl Reader {
    /// The last commit that this reader sees.
    pub fn version(&self) -> Result<u64> {
        self.query_one("SELECT value FROM counters WHERE name = 'version'", &[], |row| row.get(0))
    }

    pub(crate) fn query_rows<T>(
        &self,
        sql: &str,
        params: Params,
        read: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.connection.query_rows(sql, params, read)
    }

    pub(crate) fn query_some<T>(
        &self,
        sql: &str,
        params: Params,
        limit: u64,
        read: impl FnMut(&Row) -> Result<Option<T>>,
    ) -> Result<Vec<T>> {
        self.connection.query_some(sql, params, limit, read)
    }

    pub(crate) fn query_opt<T>(
        &self,
        sql: &str,
        params: Params,
        read: impl FnOnce(&Row) -> Result<T>,
    ) -> Result<Option<T>> {
        self.connection.query_opt(sql, params, read)
    }

    pub(crate) fn look_up<T>(
        &self,
        sql: &str,
        params: Params,
        keys: &[impl ToParam],
        read: impl Fn(&Row) -> Result<T>,
    ) -> Result<Vec<Option<T>>> {
        self.connection.look_up(sql, params, keys, read)
    }

    /// For each key, whether [`look_up`](Self::look_up) finds a row.
    pub(crate) fn have_rows(&self, sql: &str, params: Params, keys: &[impl ToParam]) -> Result<Vec<bool>> {
        Ok(self.look_up(sql, params, keys, |_| Ok(()))?.iter().map(Option::is_some).collect())
    }

    pub(crate) fn query_one<T>(
        &self,
        sql: &str,
        params: Params,
        read: impl FnOnce(&Row) -> Result<T>,
    ) -> Result<T> {
        self.connection.query_one(sql, params, read)
    }
}

pub(crate) struct ReaderPool {
    location: Location,
    keys: Arc<Keys>,
    state: Mutex<Pool>,
    freed: Condvar,
}

#[derive(Default)]
struct Pool {
    idle: Vec<Reader>,
    /// Who took each connection to a server that is in use.
    borrowers: Vec<ThreadId>,
}

impl ReaderPool {
    pub(crate) fn new(location: Location, keys: Arc<Keys>) -> Self {
        Self { location, keys, state: Mutex::default(), freed: Condvar::new() }
    }

    pub(crate) fn begin(&self) -> Result<ReadGuard<'_>> {
        let borrower = matches!(self.location, Location::Postgres(_)).then(|| thread::current().id());
        let mut pool = self.state.lock();
        if let Some(borrower) = borrower {
            let is_full = |pool: &mut Pool| {
                pool.borrowers.len() >= IDLE_CONNECTIONS_MAX && !pool.borrowers.contains(&borrower)
            };
            self.freed.wait_while_for(&mut pool, is_full, PATIENCE);
            pool.borrowers.push(borrower);
        }
        let mut guard = ReadGuard { pool: self, reader: pool.idle.pop(), borrower };
        drop(pool);
        if guard.reader.is_none() {
            guard.reader =
                Some(Reader { connection: self.location.open_reader()?.with_keys(Arc::clone(&self.keys)) });
        }
        guard.connection.begin_read().map(|()| guard)
    }
}

/// A [`Reader`] that keeps the version of its first read until it is dropped. Hold it briefly: the
/// write-ahead log cannot be recycled meanwhile.
pub struct ReadGuard<'a> {
    pool: &'a ReaderPool,
    reader: Option<Reader>,
    borrower: Option<ThreadId>,
}

impl Deref for ReadGuard<'_> {
    type Target = Reader;

    fn deref(&self) -> &Reader {
        self.reader.as_ref().expect("only drop takes the reader")
    }
}

impl Drop for ReadGuard<'_> {
    fn drop(&mut self) {
        let reader = self.reader.take().filter(|reader| reader.connection.rollback().is_ok());
        let mut pool = self.pool.state.lock();
        if pool.idle.len() < IDLE_CONNECTIONS_MAX {
            pool.idle.extend(reader);
        }
        if let Some(place) = pool.borrowers.iter().position(|borrower| Some(*borrower) == self.borrower) {
            pool.borrowers.swap_remove(place);
            self.pool.freed.notify_one();
        }
    }
}
