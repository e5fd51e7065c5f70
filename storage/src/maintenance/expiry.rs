//! Deleting the history that nothing holds any longer, and the dropped objects whose time is up.
//!
//! First a commit raises each object's floor, after which no statement starts to read below it. Only when the
//! statements and transactions from before that commit have ended are records deleted, a few at a time. A
//! crash in between loses nothing: the floor stays, and the next decision finds the same records.

use jiff::Timestamp;
use moulin_types::Result;

use super::Pace;
use crate::ledger::reject_owner;
use crate::{ObjectId, PartitionId, Reader, Store, Transaction};

/// Bounds the time for which a step holds up other commits.
const RECORDS_PER_STEP: u64 = 500;
const OBJECTS_PER_STEP: usize = 100;
/// As a floor, takes in what has not been removed at all.
const EVERYTHING: u64 = i64::MAX.cast_unsigned();

/// History that has been given up and is yet to be deleted.
pub(super) struct Decision {
    /// Whoever has seen this version reads none of it.
    pub version: u64,
    /// Each with its floor, or [`EVERYTHING`].
    objects: Vec<(ObjectId, u64)>,
}

impl Reader {
    /// The first version at which something that is still stored was removed from the object.
    fn oldest_removal(&self, id: ObjectId) -> Result<Option<u64>> {
        self.query_one(
            "SELECT MIN(version) FROM (
               SELECT MIN(version) AS version FROM deletions WHERE table_id = ?1
               UNION ALL SELECT MIN(removed_version) FROM partitions
                 WHERE table_id = ?1 AND removed_version IS NOT NULL
               UNION ALL SELECT MIN(removed_version) FROM partitions
                 WHERE table_id = ?2 AND removed_version IS NOT NULL
               UNION ALL SELECT MIN(removed_version) FROM registered_files
                 WHERE owner_id = ?1 AND removed_version IS NOT NULL
             ) AS removals",
            &[&id, &reject_owner(id)],
            |row| row.get(0),
        )
    }

    /// The objects that have something to give up.
    fn expired(&self, now: Timestamp) -> Result<Vec<ObjectId>> {
        let mut expired: Vec<_> =
            self.forgettable_objects(now)?.into_iter().map(|object| object.id).collect();
        let sql = "SELECT table_id FROM table_heads UNION SELECT owner_id FROM registry_refreshes";
        for id in self.query_rows(sql, &[], |row| row.get(0))? {
            if let Some(removal) = self.oldest_removal(id)?
                && removal <= self.history_held(id, now)?.oldest().max(self.history_floor(id)?)
            {
                expired.push(id);
            }
        }
        expired.sort_unstable();
        expired.dedup();
        Ok(expired)
    }
}

impl Transaction<'_> {
    fn give_up(&self, id: ObjectId) -> Result<(ObjectId, u64)> {
        let floor = self.give_up_history(id)?;
        let dropped = self.object_ever(id)?.and_then(|object| object.removed_version);
        Ok((id, if dropped.is_some_and(|dropped| dropped <= floor) { EVERYTHING } else { floor }))
    }

    /// Deletes some of what was removed at or before the floor. False once there is nothing left.
    fn delete_below(&self, id: ObjectId, floor: u64) -> Result<bool> {
        self.send("DELETE FROM deleted_copies WHERE table_id = ?1 AND version <= ?2", &[&id, &floor])?;
        let deleted = self.execute(
            "DELETE FROM deletions WHERE table_id = ?1 AND version <= (SELECT MAX(version) FROM (
               SELECT version FROM deletions WHERE table_id = ?1 AND version <= ?2 ORDER BY version LIMIT ?3) AS oldest)",
            &[&id, &floor, &RECORDS_PER_STEP],
        )?;
        if deleted >= RECORDS_PER_STEP
            || self.expire_filters(id, removed_by(floor), floor)?
            || self.delete_partitions(id, floor)?
            || self.delete_partitions(reject_owner(id), floor)?
        {
            return Ok(true);
        }
        let sql = format!(
            "DELETE FROM registered_files WHERE (owner_id, added_version, file_key) IN (
               SELECT owner_id, added_version, file_key FROM registered_files WHERE owner_id = ?1 AND {} LIMIT ?3)",
            removed_by(floor)
        );
        Ok(self.execute(&sql, &[&id, &floor, &RECORDS_PER_STEP])? == RECORDS_PER_STEP)
    }

    /// Whether there may be more.
    fn delete_partitions(&self, table: ObjectId, floor: u64) -> Result<bool> {
        let sql = format!(
            "SELECT id, file_key, byte_count FROM partitions WHERE table_id = ?1 AND {} LIMIT ?3",
            removed_by(floor)
        );
        let records: Vec<(PartitionId, Option<String>, u64)> =
            self.query_rows(&sql, &[&table, &floor, &RECORDS_PER_STEP], |row| {
                Ok((row.get(0)?, row.get(1)?, row.get(2)?))
            })?;
        for (id, file_key, bytes) in &records {
            self.send("DELETE FROM partitions WHERE id = ?1", &[id])?;
            self.send("DELETE FROM deletion_vectors WHERE partition_id = ?1", &[id])?;
            self.send("DELETE FROM clustered_partitions WHERE partition_id = ?1", &[id])?;
            match file_key {
                Some(key) => self.discard_file(table, *id, key, *bytes)?,
                None => _ = self.execute("DELETE FROM inline_partitions WHERE partition_id = ?1", &[id])?,
            }
        }
        Ok(records.len() as u64 == RECORDS_PER_STEP)
    }

    /// Forgets a dropped object whose rows are gone.
    fn delete_object(&self, id: ObjectId) -> Result<()> {
        self.send("DELETE FROM table_heads WHERE table_id = ?1", &[&id])?;
        self.send("DELETE FROM retained_files WHERE table_id = ?1", &[&id])?;
        self.send("DELETE FROM registry_refreshes WHERE owner_id = ?1", &[&id])?;
        self.send("DELETE FROM clustering_errors WHERE table_id = ?1", &[&id])?;
        self.forget_object(id)
    }
}

/// The condition that a record was removed at or before `?2`.
fn removed_by(floor: u64) -> &'static str {
    if floor == EVERYTHING { "COALESCE(removed_version, 0) <= ?2" } else { "removed_version <= ?2" }
}

impl Decision {
    /// Whether it forgets an object, after which that object's container may have its turn.
    pub fn forgets_objects(&self) -> bool {
        self.objects.iter().any(|&(_, floor)| floor == EVERYTHING)
    }
}

impl Store {
    /// Commits nothing if nothing has expired.
    pub(super) fn decide_expiry(&self, pace: &mut Pace) -> Result<Option<Decision>> {
        let mut decision = Decision { version: 0, objects: Vec::new() };
        for ids in self.read(|reader| reader.expired(Timestamp::now()))?.chunks(OBJECTS_PER_STEP) {
            pace()?;
            let ids = ids.to_vec();
            let step = self.commit(move |tx| {
                Ok((tx.version(), ids.into_iter().map(|id| tx.give_up(id)).collect::<Result<Vec<_>>>()?))
            });
            let (version, objects) = step.wait()?;
            decision.version = version;
            decision.objects.extend(objects);
        }
        Ok(Some(decision).filter(|decision| !decision.objects.is_empty()))
    }

    /// No pin may be older than the decision.
    pub(super) fn expire(&self, decision: Decision, pace: &mut Pace) -> Result<()> {
        for (id, floor) in decision.objects {
            let step = move |tx: &Transaction| match tx.delete_below(id, floor)? {
                false if floor == EVERYTHING => tx.delete_object(id).map(|()| false),
                has_more => Ok(has_more),
            };
            while self.commit(step).wait()? {
                pace()?;
            }
            pace()?;
        }
        Ok(())
    }
}
