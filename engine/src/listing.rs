//! Rows that list entries of one type, from columns that each take their value out of an entry.

use moulin_types::{Result, Rows, SqlType, Value};

pub(crate) type Column<T> = (&'static str, SqlType, fn(&T) -> Value);

pub(crate) fn heading<T>(columns: &[Column<T>]) -> Vec<(&'static str, SqlType)> {
    columns.iter().map(|(name, sql_type, _)| (*name, *sql_type)).collect()
}

pub(crate) fn row<T>(columns: &[Column<T>], entry: &T) -> Vec<Value> {
    columns.iter().map(|(.., value)| value(entry)).collect()
}

pub(crate) fn rows<'a, T: 'a>(
    columns: &[Column<T>],
    entries: impl IntoIterator<Item = &'a T>,
) -> Result<Rows> {
    Rows::new(&heading(columns), entries.into_iter().map(|entry| row(columns, entry)))
}
