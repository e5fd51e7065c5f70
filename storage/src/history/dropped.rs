//! Objects that are gone, or no longer what they were: finding them, bringing them back, and forgetting them.

use jiff::Timestamp;
use moulin_types::Result;

use super::Reach;
use super::retention::days;
use crate::catalog::object::{ENDED_SESSION, select_objects};
use crate::{Object, ObjectId, ObjectKind, Reader, SessionKey, Transaction};

/// Reads revisions with the columns of [`select_objects`].
macro_rules! select_revisions {
    ($condition:literal) => {
        concat!(
            "SELECT id, kind, r.parent_id, r.name, owner, comment, created_at, r.definition, altered_at, \
             is_transient, session_key, added_version, removed_version, dropped_at \
             FROM object_revisions AS r JOIN objects ON id = object_id \
             WHERE r.since_version <= ?2 AND until_version > ?2 AND ",
            $condition
        )
    };
}

impl Reader {
    /// The object, live or dropped.
    pub fn object_ever(&self, id: ObjectId) -> Result<Option<Object>> {
        self.query_opt(select_objects!("id = ?1"), &[&id], Object::from_row)
    }

    /// The object with the name and definition that it had at `version`.
    pub fn object_at(&self, id: ObjectId, version: u64) -> Result<Option<Object>> {
        let current = select_objects!("id = ?1 AND since_version <= ?2 AND removed_version IS NULL");
        match self.query_opt(current, &[&id, &version], Object::from_row)? {
            None => self.query_opt(select_revisions!("id = ?1"), &[&id, &version], Object::from_row),
            found => Ok(found),
        }
    }

    /// What a database, schema or table held at `version`, apart from temporary objects.
    pub fn children_at(&self, parent: ObjectId, version: u64) -> Result<Vec<Object>> {
        let current = select_objects!("parent_id = ?1 AND since_version <= ?2 AND removed_version IS NULL");
        let mut children = self.query_rows(current, &[&parent, &version], Object::from_row)?;
        children.extend(self.query_rows(
            select_revisions!("r.parent_id = ?1"),
            &[&parent, &version],
            Object::from_row,
        )?);
        children.retain(|child| !child.is_temporary());
        children.sort_by_key(|child| child.id);
        Ok(children)
    }

    /// The dropped objects of one kind in the whole account, the latest last.
    pub fn dropped_objects(&self, kind: ObjectKind) -> Result<Vec<Object>> {
        let sql = select_objects!("removed_version IS NOT NULL AND kind = ?1 ORDER BY removed_version");
        self.query_rows(sql, &[&kind], Object::from_row)
    }

    /// The dropped objects of one kind under `parent` that a session can bring back, the latest first.
    pub fn restorable_objects(
        &self,
        kind: ObjectKind,
        parent: ObjectId,
        session: SessionKey,
        reach: Reach,
        now: Timestamp,
    ) -> Result<Vec<Object>> {
        let sql = select_objects!(
            "removed_version IS NOT NULL AND parent_id = ?1 AND kind = ?2 AND session_key IN (0, ?3) \
             ORDER BY removed_version DESC"
        );
        let mut restorable = Vec::new();
        for object in self.query_rows(sql, &[&parent, &kind, &session], Object::from_row)? {
            if self.is_restorable(&object, reach, now)? {
                restorable.push(object);
            }
        }
        Ok(restorable)
    }

    /// The container whose DROP took the object along.
    pub(super) fn dropped_with(&self, object: &Object) -> Result<Option<Object>> {
        if object.removed_version.is_none() || object.is_temporary() {
            return Ok(None);
        }
        Ok(self.object_ever(object.parent)?.filter(|parent| parent.removed_version == object.removed_version))
    }

    /// Whether the object is live, or an UNDROP of it or of a container can bring it back.
    pub fn is_restorable(&self, object: &Object, reach: Reach, now: Timestamp) -> Result<bool> {
        let Some((version, time)) = object.removed_version.zip(object.dropped_at) else { return Ok(true) };
        if self.history_floor(object.id)? >= version {
            return Ok(false);
        }
        if !object.kind.has_history() {
            return self
                .dropped_with(object)?
                .map_or(Ok(false), |parent| self.is_restorable(&parent, reach, now));
        }
        Ok(match reach {
            Reach::TimeTravel => time > now - days(self.retention_days(object)?),
            Reach::FailSafe => self.history_held(object.id, now)?.fail_safe < version,
        })
    }

    /// The dropped objects whose time is up. A container comes only once all that it held has been forgotten.
    pub fn forgettable_objects(&self, now: Timestamp) -> Result<Vec<Object>> {
        let sql = select_objects!(
            "removed_version IS NOT NULL AND NOT EXISTS (SELECT 1 FROM objects AS child \
             WHERE child.parent_id = objects.id AND child.removed_version IS NOT NULL) ORDER BY removed_version"
        );
        let mut forgettable = Vec::new();
        for object in self.query_rows(sql, &[], Object::from_row)? {
            let oldest = self.history_held(object.id, now)?.oldest().max(self.history_floor(object.id)?);
            if object.removed_version <= Some(oldest) {
                forgettable.push(object);
            }
        }
        Ok(forgettable)
    }

    pub fn has_temporary_objects(&self) -> Result<bool> {
        let sql = "SELECT 1 FROM objects WHERE session_key > 0 LIMIT 1";
        Ok(self.query_opt(sql, &[], |_| Ok(()))?.is_some())
    }
}

impl Transaction<'_> {
    /// Brings back a dropped object, and whatever is left of what was dropped with it. Fails if its name is taken.
    pub fn undrop_object(&self, object: &Object) -> Result<()> {
        self.check_name_is_free(object.kind, object.parent, &object.name, object.session)?;
        let sql =
            "UPDATE objects SET removed_version = NULL, dropped_at = NULL, since_version = ?2 WHERE id = ?1";
        self.execute(sql, &[&object.id, &self.version()])?;
        let sql = select_objects!("parent_id = ?1 AND removed_version = ?2 AND session_key = 0");
        for child in self.query_rows(sql, &[&object.id, &object.removed_version], Object::from_row)? {
            if Some(self.history_floor(child.id)?) < child.removed_version {
                self.undrop_object(&child)?;
            }
        }
        self.note_object_change();
        Ok(())
    }

    /// Drops for good the temporary objects of one session, or of all.
    pub fn drop_temporary_objects(&self, session: Option<SessionKey>) -> Result<()> {
        let sql = select_objects!("session_key > 0 AND session_key BETWEEN ?1 AND ?2");
        let (first, last) = session.map_or((1, i64::MAX), |SessionKey(key)| (key, key));
        for object in self.query_rows(sql, &[&first, &last], Object::from_row)? {
            self.drop_object(&object)?;
            self.execute("UPDATE objects SET session_key = ?2 WHERE id = ?1", &[&object.id, &ENDED_SESSION])?;
        }
        Ok(())
    }

    /// Deletes the last of a dropped object, once its rows and files are gone.
    pub fn forget_object(&self, id: ObjectId) -> Result<()> {
        self.drop_ledger(id)?;
        for sql in [
            "DELETE FROM objects WHERE id = ?1",
            "DELETE FROM object_revisions WHERE object_id = ?1",
            "DELETE FROM parameters WHERE holder_id = ?1",
            "DELETE FROM grants WHERE object_id = ?1",
            "DELETE FROM managed_schemas WHERE schema_id = ?1",
            "DELETE FROM policy_references WHERE holder_id = ?1",
            "DELETE FROM former_retention WHERE object_id = ?1",
            "DELETE FROM history_floors WHERE object_id = ?1",
            "DELETE FROM clone_groups WHERE table_id = ?1",
            "DELETE FROM sequences WHERE id = ?1",
            "DELETE FROM stream_offsets WHERE stream_id = ?1",
            "DELETE FROM stream_sources WHERE stream_id = ?1",
            "DELETE FROM task_states WHERE task_id = ?1",
            "DELETE FROM refresh_states WHERE table_id = ?1",
            "DELETE FROM refresh_sources WHERE table_id = ?1",
        ] {
            self.execute(sql, &[&id])?;
        }
        self.note_object_change();
        Ok(())
    }

    /// Comes before each change of an object's name, place or definition, and before its drop.
    pub(crate) fn keep_revision(&self, id: ObjectId) -> Result<()> {
        self.execute(
            "INSERT INTO object_revisions (object_id, since_version, until_version, parent_id, name, definition) \
             SELECT id, since_version, ?2, parent_id, name, definition FROM objects \
             WHERE id = ?1 AND since_version < ?2 AND removed_version IS NULL AND parent_id <> 0",
            &[&id, &self.version()],
        )?;
        let sql = "UPDATE objects SET since_version = ?2, altered_at = ?3 WHERE id = ?1 AND removed_version IS NULL";
        self.execute(sql, &[&id, &self.version(), &self.now()])?;
        self.note_object_change();
        Ok(())
    }
}
