//! Inserting many rows. PostgreSQL gets them in few statements, since one for each costs it more than the row does.
//! SQLite gets them one by one, since it would journal every page again for a statement of several.
//!
//! The part of the SQL in square brackets is repeated with commas, and each `#` in it becomes a parameter:
//!
//! ```text
//! tx.send_rows("INSERT INTO t (name, a, owner) VALUES [(#, #, ?1)]", &[&owner], &rows)?;
//! ```

use std::fmt::Write;

use foldhash::HashSet;
use moulin_types::{Error, Result};

use super::sql::{Database, Params, ToParam};
use super::sqlite::{self, database_error};
use crate::Transaction;

/// They are few, so that every form of a statement stays prepared.
const REPEATS: [usize; 3] = [64, 16, 4];

impl Transaction<'_> {
    /// Has the effect of one statement for each row, in order, provided that only rows with the same first value
    /// can conflict.
    pub(crate) fn send_rows<const WIDTH: usize>(
        &self,
        template: &str,
        shared: Params,
        mut rows: &[[&dyn ToParam; WIDTH]],
    ) -> Result<()> {
        if let Database::Sqlite(connection) = &self.connection()?.database {
            let sql = expand(template, shared.len(), 1)?;
            return sqlite::for_each_row(connection, &sql, shared, rows, |statement| {
                statement.raw_execute().map(drop).map_err(database_error)
            })
            .map(drop);
        }
        let (mut sql, mut repeats, mut keys) = (String::new(), 0, HashSet::default());
        while !rows.is_empty() {
            // PostgreSQL lets a statement change a row only once.
            keys.clear();
            let distinct =
                rows.iter().take(REPEATS[0]).take_while(|row| keys.insert(row[0].to_param())).count();
            let count = REPEATS.into_iter().find(|count| *count <= distinct).unwrap_or(1);
            if count != repeats {
                (sql, repeats) = (expand(template, shared.len(), count)?, count);
            }
            self.send(&sql, &[shared, rows[..count].as_flattened()].concat())?;
            rows = &rows[count..];
        }
        Ok(())
    }
}

/// Numbers its parameters from after `taken`.
fn expand(template: &str, taken: usize, repeats: usize) -> Result<String> {
    let parts = template.split_once('[').and_then(|(head, rest)| Some((head, rest.split_once(']')?)));
    let (head, (part, tail)) =
        parts.ok_or_else(|| Error::internal(format!("nothing repeats in: {template}")))?;
    let mut sql = head.to_owned();
    for (number, text) in (taken..).zip(vec![part; repeats].join(", ").split('#')) {
        if number > taken {
            _ = write!(sql, "?{number}");
        }
        sql += text;
    }
    Ok(sql + tail)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::Store;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(9), ..ProptestConfig::default() })]

        #[test]
        fn many_rows_act_as_one_statement_for_each(
            spread in 1..5_000_u64,
            writes in prop::collection::vec((any::<u64>(), 0..100_u64), 0..200),
        ) {
            let dir = tempfile::TempDir::new().unwrap();
            let store = Store::open(dir.path()).unwrap();
            let writes: Vec<_> = writes.iter().map(|(key, value)| (format!("[#{}]", key % spread), *value)).collect();
            let mut model = BTreeMap::new();
            for (key, value) in &writes {
                model.entry(key.clone()).and_modify(|old: &mut u64| *old = (*old * 3 + value) % 1009).or_insert(*value);
            }
            let keys: Vec<_> = writes.iter().flat_map(|(key, _)| [key.clone(), format!("{key}!")]).collect();
            let write = store.commit(move |tx| {
                let rows: Vec<[&dyn ToParam; 2]> = writes.iter().map(|(key, value)| [key as _, value as _]).collect();
                let sql = "INSERT INTO counters (name, value) VALUES [(#, #)] \
                           ON CONFLICT (name) DO UPDATE SET value = (counters.value * ?1 + excluded.value) % 1009";
                tx.send_rows(sql, &[&3_u64], &rows)
            });
            write.wait().unwrap();

            let sql = "SELECT value FROM counters WHERE value >= ?1 AND name = ?2";
            let found = store.read(|reader| reader.look_up(sql, &[&0_u64], &keys, |row| row.get::<u64>(0))).unwrap();
            prop_assert_eq!(found, keys.iter().map(|key| model.get(key).copied()).collect::<Vec<_>>());
        }
    }
}
