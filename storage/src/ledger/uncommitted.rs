//! The ledger within an open transaction: its own loads and truncations, over what others have committed.

use std::collections::HashMap;

use moulin_types::Result;

use super::{FileKey, FileState, Head, Scope};
use crate::{ObjectId, Reader, Transaction};

/// How far the ledger had come when a table was read.
#[derive(Clone, Copy, Debug)]
pub struct LedgerPoint {
    version: u64,
    mark: u64,
}

/// What a transaction has done to one table's heads.
#[derive(Clone, Debug, Default)]
pub struct UncommittedHeads {
    truncations: u64,
    /// The heads up to this version are forgotten.
    cleared_through: u64,
    heads: HashMap<FileKey, Head>,
}

impl UncommittedHeads {
    pub fn truncated(point: LedgerPoint) -> Self {
        Self { truncations: 1, cleared_through: point.version, heads: HashMap::new() }
    }

    /// Adds what a later statement did.
    pub fn extend(&mut self, later: &Self) {
        if later.truncations > 0 {
            self.heads.clear();
            self.cleared_through = later.cleared_through;
        }
        self.truncations += later.truncations;
        self.heads.extend(later.heads.iter().map(|(key, head)| (key.clone(), head.clone())));
    }

    /// Foresees what [`Transaction::set_heads`] will do to a head that was read as `before`.
    pub fn set(&mut self, key: &FileKey, before: Option<&Head>, state: &FileState) {
        let generation = self.heads.get(key).or(before).map_or(0, |head| head.generation) + 1;
        self.heads.insert(key.clone(), Head { generation, state: state.clone() });
    }

    pub fn epoch(&self, reader: &Reader, table: ObjectId) -> Result<u64> {
        Ok(reader.ledger_epoch(table)? + self.truncations)
    }

    pub fn heads(&self, reader: &Reader, scope: Scope, keys: &[&FileKey]) -> Result<Vec<Option<Head>>> {
        let stored = reader.heads_after(scope, keys, self.cleared_through)?;
        Ok(keys.iter().zip(stored).map(|(key, stored)| self.heads.get(*key).cloned().or(stored)).collect())
    }
}

impl Reader {
    pub fn ledger_point(&self) -> Result<LedgerPoint> {
        Ok(LedgerPoint { version: self.version()?, mark: self.last_mark()? })
    }
}

impl Transaction<'_> {
    /// Starts a new epoch for a table that was truncated as of `point`, in which COPY loads its files again.
    /// What others have loaded since then keeps its rows, and so its heads, history and rejects.
    pub fn clear_ledger_through(&self, table: ObjectId, point: LedgerPoint) -> Result<()> {
        let epoch: u64 = self.execute_returning(
            "INSERT INTO load_epoch (table_id, epoch) VALUES (?1, 1)
             ON CONFLICT (table_id) DO UPDATE SET epoch = load_epoch.epoch + 1 RETURNING epoch",
            &[&table],
        )?;
        // Loads of this same commit came before the truncation. The sums make the search go by mark.
        self.execute(
            "UPDATE load_history SET epoch = ?2 WHERE mark > ?3 AND table_id + 0 = ?1 AND epoch + 1 = ?2 AND loaded_at <> ?4",
            &[&table, &epoch, &point.mark, &self.now()],
        )?;
        let (kind, id) = Scope::Table(table).columns();
        self.execute(
            "DELETE FROM load_head WHERE scope_kind = ?1 AND scope_id = ?2 AND (version <= ?3 OR version = ?4)",
            &[&kind, &id, &point.version, &self.version()],
        )?;
        self.retire_rejects_before(table, epoch)
    }
}
