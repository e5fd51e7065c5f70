//! What a clone takes over from its original, beside the definition.

use moulin_types::Result;

use crate::catalog::sql::Params;
use crate::{Object, ObjectId, ObjectKind, Reader, Transaction};

impl Reader {
    /// The first table of the line that this one was cloned from, or else itself. Rows have one id in all of them.
    pub fn clone_group(&self, table_id: ObjectId) -> Result<ObjectId> {
        let sql = "SELECT group_id FROM clone_groups WHERE table_id = ?1";
        Ok(self.query_opt(sql, &[&table_id], |row| row.get(0))?.unwrap_or(table_id))
    }
}

impl Transaction<'_> {
    /// Gives a new object the original's parameters, its registered files, and its rows as of `version`. A
    /// sequence goes on from where the original is now, which is past any value in the rows of a clone.
    pub fn clone_contents(&self, original: &Object, version: u64, clone: ObjectId) -> Result<()> {
        let ids: Params = &[&original.id, &clone];
        let sql = "INSERT INTO parameters (holder_id, name, value) \
                   SELECT ?2, name, value FROM parameters WHERE holder_id = ?1";
        self.execute(sql, ids)?;
        match original.kind {
            kind if kind.has_rows() => {
                let sql = "INSERT INTO clone_groups (table_id, group_id) VALUES (?1, ?2)";
                self.execute(sql, &[&clone, &self.clone_group(original.id)?])?;
                self.share_rows(&self.snapshot_at(original.id, version)?, clone)
            }
            ObjectKind::Sequence => {
                let sql = "INSERT INTO sequences (id, next_value, step) \
                           SELECT ?2, next_value, step FROM sequences WHERE id = ?1";
                self.execute(sql, ids).map(drop)
            }
            ObjectKind::Stage => self.copy_registered_files(original.id, clone),
            _ => Ok(()),
        }
    }
}
