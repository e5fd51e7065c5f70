//! The thin adapter between the catalog's logic and its SQL database.
//!
//! The database is SQLite or PostgreSQL. The catalog's logic writes SQL that both understand, with
//! numbered parameters (`?1`, `?2`), and passes values through [`ToParam`] and [`FromCell`]:
//!
//! ```text
//! tx.execute("UPDATE t SET a = ?2 WHERE id = ?1", &[&id, &name])?;
//! reader.query_rows("SELECT a FROM t WHERE id > ?1", &[&id], |row| row.get::<String>(0))?;
//! ```

use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use moulin_types::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::postgres::{Address, Purpose, Session};
use super::sqlite::{self, bind, database_error};
use crate::encryption::{Keys, is_sealed_text};

const PIPELINED_QUERIES_MAX: usize = 512;

/// A value on its way into or out of the database.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Cell<'a> {
    Null,
    Integer(i64),
    Text(&'a str),
    Blob(&'a [u8]),
}

pub(crate) trait ToParam {
    fn to_param(&self) -> Cell<'_>;
}

pub(crate) trait FromCell: Sized {
    /// Whether sealed text is opened first.
    const IS_UNSEALED: bool = false;

    /// `None` if the cell holds something else.
    fn from_cell(cell: Cell<'_>) -> Option<Self>;
}

pub(crate) type Params<'a> = &'a [&'a dyn ToParam];

/// One row of a query's result.
pub(crate) struct Row<'a>(Cells<'a>, &'a Keys);

enum Cells<'a> {
    Sqlite(&'a rusqlite::Row<'a>),
    Owned(&'a [Option<OwnedCell>]),
}

impl Row<'_> {
    pub(crate) fn get<T: FromCell>(&self, column: usize) -> Result<T> {
        let cell = match self.0 {
            Cells::Sqlite(row) => sqlite::cell(row, column)?,
            Cells::Owned(cells) => cells.get(column).map(ToParam::to_param),
        };
        let value = match cell {
            Some(Cell::Text(text)) if T::IS_UNSEALED && is_sealed_text(text) => {
                T::from_cell(Cell::Text(&self.1.open_text(text)?))
            }
            _ => cell.and_then(T::from_cell),
        };
        value.ok_or_else(|| {
            Error::internal(format!("catalog column {column} does not hold a {}", std::any::type_name::<T>()))
        })
    }
}

/// Reads a TEXT column that [`to_json`] wrote, sealed or not.
pub(crate) struct Json<T>(pub(crate) T);

/// Reads a TEXT column whose values may be sealed.
pub(crate) struct Unsealed(pub(crate) String);

/// Any value but NULL, as it is stored.
#[derive(Clone)]
pub(crate) enum OwnedCell {
    Integer(i64),
    Text(String),
    Blob(Vec<u8>),
}

pub(crate) fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(Error::internal)
}

/// Where a catalog is.
#[derive(Clone)]
pub(crate) enum Location {
    File(PathBuf),
    Postgres(Arc<Address>),
}

impl Location {
    pub(crate) fn open_reader(&self) -> Result<Connection> {
        match self {
            Self::File(path) => Connection::open_reader(path),
            Self::Postgres(address) => Connection::connect(address, Purpose::Reader),
        }
    }
}

pub(super) enum Database {
    Sqlite(rusqlite::Connection),
    Postgres(Session),
}

pub(crate) struct Connection {
    pub(super) database: Database,
    keys: Arc<Keys>,
}

impl Connection {
    pub(super) fn of(database: Database) -> Self {
        Self { database, keys: Arc::default() }
    }

    pub(crate) fn connect(address: &Arc<Address>, purpose: Purpose) -> Result<Self> {
        Ok(Self::of(Database::Postgres(Session::open(address, purpose)?)))
    }

    /// Without them, no sealed value can be read or written.
    pub(crate) fn with_keys(self, keys: Arc<Keys>) -> Self {
        Self { keys, ..self }
    }

    pub(crate) fn keys(&self) -> &Keys {
        &self.keys
    }

    /// `None` if the catalog is embedded.
    pub(crate) fn session(&self) -> Option<&Session> {
        match &self.database {
            Database::Sqlite(_) => None,
            Database::Postgres(session) => Some(session),
        }
    }

    /// Starts a transaction that holds the catalog's one write lock until it ends.
    pub(crate) fn begin_write(&self) -> Result<()> {
        self.session().map_or_else(|| self.send("BEGIN IMMEDIATE", &[]), Session::begin_write)
    }

    /// Starts a transaction that keeps the version of its first read.
    pub(crate) fn begin_read(&self) -> Result<()> {
        self.session().map_or_else(|| self.send("BEGIN", &[]), Session::begin_read)
    }

    pub(crate) fn commit(&self) -> Result<()> {
        self.session().map_or_else(|| self.send("COMMIT", &[]), Session::commit)
    }

    pub(crate) fn rollback(&self) -> Result<()> {
        self.session().map_or_else(|| self.send("ROLLBACK", &[]), Session::rollback)
    }

    /// False after some failures, such as a full disk or a lost connection, which roll back by themselves.
    pub(crate) fn in_transaction(&self) -> bool {
        match &self.database {
            Database::Sqlite(connection) => !connection.is_autocommit(),
            Database::Postgres(session) => session.in_transaction(),
        }
    }

    /// By name.
    pub(crate) fn tables(&self) -> Result<Vec<String>> {
        let sql = match self.database {
            Database::Sqlite(_) => "SELECT name FROM sqlite_schema WHERE type = 'table' ORDER BY name",
            Database::Postgres(_) => {
                "SELECT tablename FROM pg_tables WHERE schemaname = current_schema() ORDER BY 1"
            }
        };
        self.query_rows(sql, &[], |row| row.get(0))
    }

    pub(crate) fn has_table(&self, name: &str) -> Result<bool> {
        Ok(self.tables()?.iter().any(|table| table == name))
    }

    pub(crate) fn columns(&self, table: &str) -> Result<Vec<String>> {
        let sql = match self.database {
            Database::Sqlite(_) => "SELECT name FROM pragma_table_info(?1)",
            Database::Postgres(_) => {
                "SELECT attname FROM pg_attribute WHERE attrelid = to_regclass(?1) AND attnum > 0 AND NOT attisdropped"
            }
        };
        self.query_rows(sql, &[&table], |row| row.get(0))
    }

    pub(crate) fn bytes(&self) -> Result<u64> {
        let sql = "SELECT SUM(pg_total_relation_size(oid)) FROM pg_class \
                   WHERE relnamespace = to_regnamespace(current_schema()) AND relkind = 'r'";
        match self.database {
            Database::Sqlite(_) => self.file_bytes(),
            Database::Postgres(_) => self.query_one(sql, &[], |row| row.get(0)),
        }
    }

    /// Runs a script of statements without parameters.
    pub(crate) fn run(&self, script: &str) -> Result<()> {
        match &self.database {
            Database::Sqlite(connection) => connection.execute_batch(script).map_err(database_error),
            Database::Postgres(session) => session.run(script),
        }
    }

    /// Returns the number of rows changed.
    pub(crate) fn execute(&self, sql: &str, params: Params) -> Result<u64> {
        match &self.database {
            Database::Sqlite(connection) => {
                let mut statement = connection.prepare_cached(sql).map_err(database_error)?;
                Ok(statement.execute(bind(params)).map_err(database_error)? as u64)
            }
            Database::Postgres(session) => session.execute(sql, params),
        }
    }

    /// Like [`execute`](Self::execute) within a transaction, but it need not wait for an answer. Its error may
    /// come from a later call.
    pub(crate) fn send(&self, sql: &str, params: Params) -> Result<()> {
        match self.session() {
            None => self.execute(sql, params).map(drop),
            Some(session) => session.send(sql, params),
        }
    }

    /// Waits for what has been [sent](Self::send).
    pub(crate) fn settle(&self) -> Result<()> {
        self.session().map_or(Ok(()), Session::settle)
    }

    pub(crate) fn query_rows<T>(
        &self,
        sql: &str,
        params: Params,
        mut read: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        match self.session() {
            None => self.query_some(sql, params, u64::MAX, |row| read(row).map(Some)),
            Some(session) => session.query(sql, params)?.iter().map(|cells| read(&self.row(cells))).collect(),
        }
    }

    /// The first `limit` rows that `read` keeps. It needs a transaction, and holds few other rows in memory.
    pub(crate) fn query_some<T>(
        &self,
        sql: &str,
        params: Params,
        limit: u64,
        mut read: impl FnMut(&Row) -> Result<Option<T>>,
    ) -> Result<Vec<T>> {
        let mut values = Vec::new();
        if limit == 0 {
            return Ok(values);
        }
        let mut wants_more = |row: &Row| {
            values.extend(read(row)?);
            Ok((values.len() as u64) < limit)
        };
        match &self.database {
            Database::Sqlite(connection) => {
                let mut statement = connection.prepare_cached(sql).map_err(database_error)?;
                let mut rows = statement.query(bind(params)).map_err(database_error)?;
                while let Some(row) = rows.next().map_err(database_error)?
                    && wants_more(&Row(Cells::Sqlite(row), &self.keys))?
                {}
            }
            Database::Postgres(session) => {
                session.scan(sql, params, &mut |cells| wants_more(&self.row(cells)))?
            }
        }
        Ok(values)
    }

    /// The first row, if any, of a query that has few.
    pub(crate) fn query_opt<T>(
        &self,
        sql: &str,
        params: Params,
        read: impl FnOnce(&Row) -> Result<T>,
    ) -> Result<Option<T>> {
        match &self.database {
            Database::Sqlite(connection) => {
                let mut statement = connection.prepare_cached(sql).map_err(database_error)?;
                let mut rows = statement.query(bind(params)).map_err(database_error)?;
                rows.next()
                    .map_err(database_error)?
                    .map(|row| read(&Row(Cells::Sqlite(row), &self.keys)))
                    .transpose()
            }
            Database::Postgres(session) => {
                session.query(sql, params)?.first().map(|cells| read(&self.row(cells))).transpose()
            }
        }
    }

    /// [`query_opt`](Self::query_opt) for each key, which is the parameter after `params`. It binds the others once,
    /// and waits for a server once for hundreds. An IN list would tempt a planner to scan all that the other parameters select.
    pub(crate) fn look_up<T>(
        &self,
        sql: &str,
        params: Params,
        keys: &[impl ToParam],
        read: impl Fn(&Row) -> Result<T>,
    ) -> Result<Vec<Option<T>>> {
        match &self.database {
            Database::Sqlite(connection) => sqlite::for_each_row(
                connection,
                sql,
                params,
                self::params(keys).as_chunks::<1>().0,
                |statement| {
                    let mut rows = statement.raw_query();
                    let row = rows.next().map_err(database_error)?;
                    row.map(|row| read(&Row(Cells::Sqlite(row), &self.keys))).transpose()
                },
            ),
            Database::Postgres(session) => {
                let mut found = Vec::with_capacity(keys.len());
                for keys in keys.chunks(PIPELINED_QUERIES_MAX) {
                    for rows in session.query_each(sql, params, &self::params(keys))? {
                        found.push(rows.first().map(|cells| read(&self.row(cells))).transpose()?);
                    }
                }
                Ok(found)
            }
        }
    }

    /// The first row of a query that always has one.
    pub(crate) fn query_one<T>(
        &self,
        sql: &str,
        params: Params,
        read: impl FnOnce(&Row) -> Result<T>,
    ) -> Result<T> {
        self.query_opt(sql, params, read)?.ok_or_else(|| Error::internal(format!("no row for: {sql}")))
    }

    fn row<'a>(&'a self, cells: &'a [Option<OwnedCell>]) -> Row<'a> {
        Row(Cells::Owned(cells), &self.keys)
    }
}

/// `?1, ?2` and so on.
pub(crate) fn places(count: usize) -> String {
    (1..=count).map(|place| format!("?{place}")).collect::<Vec<_>>().join(", ")
}

pub(crate) fn params(cells: &[impl ToParam]) -> Vec<&dyn ToParam> {
    cells.iter().map(|cell| cell as _).collect()
}

/// Stores a type as a BIGINT.
macro_rules! integer_cell {
    ($type:ty, $encode:expr, $decode:expr) => {
        impl $crate::catalog::sql::ToParam for $type {
            fn to_param(&self) -> $crate::catalog::sql::Cell<'_> {
                let encode: fn($type) -> i64 = $encode;
                $crate::catalog::sql::Cell::Integer(encode(*self))
            }
        }

        impl $crate::catalog::sql::FromCell for $type {
            fn from_cell(cell: $crate::catalog::sql::Cell<'_>) -> Option<Self> {
                let $crate::catalog::sql::Cell::Integer(number) = cell else { return None };
                let decode: fn(i64) -> Option<Self> = $decode;
                decode(number)
            }
        }
    };
}
pub(crate) use integer_cell;

integer_cell!(i64, |number| number, Some);
integer_cell!(u32, i64::from, |number| number.try_into().ok());
integer_cell!(bool, i64::from, |number| Some(number != 0));
// Bit for bit, so that hashes fit. SQL compares such values correctly only below 2^63.
integer_cell!(u64, u64::cast_signed, |number| Some(number.cast_unsigned()));
// Nanoseconds, clamped to the years 1677 to 2262 so that a far bound still compares correctly.
integer_cell!(
    Timestamp,
    |time| time.as_nanosecond().clamp(i64::MIN.into(), i64::MAX.into()) as i64,
    |nanos| Timestamp::from_nanosecond(nanos.into()).ok()
);

impl ToParam for str {
    fn to_param(&self) -> Cell<'_> {
        Cell::Text(self)
    }
}

impl ToParam for String {
    fn to_param(&self) -> Cell<'_> {
        Cell::Text(self)
    }
}

impl ToParam for [u8] {
    fn to_param(&self) -> Cell<'_> {
        Cell::Blob(self)
    }
}

impl ToParam for Vec<u8> {
    fn to_param(&self) -> Cell<'_> {
        Cell::Blob(self)
    }
}

impl<T: ToParam + ?Sized> ToParam for &T {
    fn to_param(&self) -> Cell<'_> {
        (**self).to_param()
    }
}

impl<T: ToParam> ToParam for Option<T> {
    fn to_param(&self) -> Cell<'_> {
        self.as_ref().map_or(Cell::Null, T::to_param)
    }
}

impl FromCell for String {
    fn from_cell(cell: Cell<'_>) -> Option<Self> {
        let Cell::Text(text) = cell else { return None };
        Some(text.to_owned())
    }
}

impl FromCell for Vec<u8> {
    fn from_cell(cell: Cell<'_>) -> Option<Self> {
        let Cell::Blob(bytes) = cell else { return None };
        Some(bytes.to_vec())
    }
}

impl<T: DeserializeOwned> FromCell for Json<T> {
    const IS_UNSEALED: bool = true;

    fn from_cell(cell: Cell<'_>) -> Option<Self> {
        let Cell::Text(text) = cell else { return None };
        serde_json::from_str(text).ok().map(Json)
    }
}

impl FromCell for Unsealed {
    const IS_UNSEALED: bool = true;

    fn from_cell(cell: Cell<'_>) -> Option<Self> {
        String::from_cell(cell).map(Self)
    }
}

impl ToParam for OwnedCell {
    fn to_param(&self) -> Cell<'_> {
        match self {
            Self::Integer(number) => Cell::Integer(*number),
            Self::Text(text) => Cell::Text(text),
            Self::Blob(bytes) => Cell::Blob(bytes),
        }
    }
}

impl FromCell for OwnedCell {
    fn from_cell(cell: Cell<'_>) -> Option<Self> {
        match cell {
            Cell::Null => None,
            Cell::Integer(number) => Some(Self::Integer(number)),
            Cell::Text(text) => Some(Self::Text(text.to_owned())),
            Cell::Blob(bytes) => Some(Self::Blob(bytes.to_vec())),
        }
    }
}

impl<T: FromCell> FromCell for Option<T> {
    const IS_UNSEALED: bool = T::IS_UNSEALED;

    fn from_cell(cell: Cell<'_>) -> Option<Self> {
        match cell {
            Cell::Null => Some(None),
            _ => T::from_cell(cell).map(Some),
        }
    }
}
