//! Who has been granted what. Nothing here asks whether a grant may be made.
//!
//! A grant names its object and its roles by id, so it follows them through RENAME, SWAP, DROP and UNDROP, and
//! never passes to a namesake.

mod privilege;

use jiff::Timestamp;
use moulin_types::{Error, Result};
use uuid::Uuid;

pub use privilege::Privilege;

use crate::catalog::object::select_objects;
use crate::catalog::sql::Row;
use crate::{Object, ObjectId, ObjectKind, Reader, Transaction};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    /// An object, or the account.
    pub on: ObjectId,
    /// The grant is not on `on` itself, but on the objects of this kind that are created within it.
    pub future: Option<ObjectKind>,
    pub privilege: Privilege,
    /// A role or, for USAGE on a role, also a user.
    pub grantee: ObjectId,
    /// A role, or the account for what is built in.
    pub grantor: ObjectId,
    pub grant_option: bool,
    pub granted_at: Timestamp,
}

impl Grant {
    pub fn is_built_in(&self) -> bool {
        self.grantor == ObjectId::ACCOUNT
    }

    fn from_row(row: &Row) -> Result<Self> {
        Ok(Self {
            on: row.get(0)?,
            future: row.get(1)?,
            privilege: row.get(2)?,
            grantee: row.get(3)?,
            grantor: row.get(4)?,
            grant_option: row.get(5)?,
            granted_at: row.get(6)?,
        })
    }
}

macro_rules! select_grants {
    ($condition:literal) => {
        concat!(
            "SELECT object_id, NULLIF(future_kind, ''), privilege, grantee_id, grantor_id, grant_option, granted_at \
             FROM grants WHERE ",
            $condition
        )
    };
}

impl Reader {
    /// Changes whenever a role or who holds it does. It is random, so that what was read under a change that
    /// rolled back is not taken for a later state.
    pub fn roles_stamp(&self) -> Result<u64> {
        self.query_one("SELECT value FROM counters WHERE name = 'roles'", &[], |row| row.get(0))
    }

    /// The roles that are granted to a user or role itself, with their names.
    pub fn roles_granted_to(&self, grantee: ObjectId) -> Result<Vec<(ObjectId, String)>> {
        let sql = "SELECT id, name FROM grants CROSS JOIN objects \
                   WHERE grantee_id = ?1 AND privilege = 'USAGE' AND id = object_id AND kind = 'Role'";
        self.query_rows(sql, &[&grantee], |row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// The roles that are granted a privilege on an object, or without one any privilege.
    pub fn grantees(&self, on: ObjectId, privilege: Option<Privilege>) -> Result<Vec<ObjectId>> {
        let Some(privilege) = privilege else {
            let sql = "SELECT grantee_id FROM grants WHERE object_id = ?1 AND future_kind = ''";
            return self.query_rows(sql, &[&on], |row| row.get(0));
        };
        let sql =
            "SELECT grantee_id FROM grants WHERE object_id = ?1 AND future_kind = '' AND privilege = ?2";
        self.query_rows(sql, &[&on, &privilege.to_string()], |row| row.get(0))
    }

    /// Without future grants.
    pub fn grants_on(&self, on: ObjectId) -> Result<Vec<Grant>> {
        self.query_rows(select_grants!("object_id = ?1 AND future_kind = ''"), &[&on], Grant::from_row)
    }

    pub fn future_grants_in(&self, container: ObjectId) -> Result<Vec<Grant>> {
        self.query_rows(select_grants!("object_id = ?1 AND future_kind > ''"), &[&container], Grant::from_row)
    }

    /// With future grants, and those on dropped objects.
    pub fn grants_to(&self, grantee: ObjectId) -> Result<Vec<Grant>> {
        self.query_rows(select_grants!("grantee_id = ?1"), &[&grantee], Grant::from_row)
    }

    /// With future grants, and those on dropped objects.
    pub fn grants_by(&self, grantor: ObjectId) -> Result<Vec<Grant>> {
        self.query_rows(select_grants!("grantor_id = ?1"), &[&grantor], Grant::from_row)
    }

    /// The live objects that a role owns, with every session's temporary ones.
    pub fn objects_owned_by(&self, role: &str) -> Result<Vec<Object>> {
        let sql = select_objects!("removed_version IS NULL AND owner = ?1");
        self.query_rows(sql, &[&role], Object::from_row)
    }

    /// Whether only the schema's owner decides on grants on what it holds.
    pub fn has_managed_access(&self, schema: ObjectId) -> Result<bool> {
        let sql = "SELECT 1 FROM managed_schemas WHERE schema_id = ?1";
        Ok(self.query_opt(sql, &[&schema], |_| Ok(()))?.is_some())
    }
}

impl Transaction<'_> {
    /// Granting again may add the grant option, and never takes it away.
    pub fn add_grant(&self, grant: &Grant) -> Result<()> {
        let Grant { on, future, privilege, grantee, grantor, grant_option, granted_at } = grant;
        self.execute(
            "INSERT INTO grants (object_id, future_kind, privilege, grantee_id, grantor_id, grant_option, granted_at) \
             VALUES (?1, COALESCE(?2, ''), ?3, ?4, ?5, ?6, ?7) \
             ON CONFLICT (object_id, future_kind, privilege, grantee_id, grantor_id) \
             DO UPDATE SET grant_option = excluded.grant_option WHERE grants.grant_option = 0",
            &[on, future, &privilege.to_string(), grantee, grantor, grant_option, granted_at],
        )?;
        self.note_grant_change(grant)
    }

    pub fn remove_grant(&self, grant: &Grant) -> Result<()> {
        let Grant { on, future, privilege, grantee, grantor, .. } = grant;
        self.execute(
            "DELETE FROM grants WHERE object_id = ?1 AND future_kind = COALESCE(?2, '') AND privilege = ?3 \
             AND grantee_id = ?4 AND grantor_id = ?5",
            &[on, future, &privilege.to_string(), grantee, grantor],
        )?;
        self.note_grant_change(grant)
    }

    pub fn replace_grant(&self, old: &Grant, new: &Grant) -> Result<()> {
        self.remove_grant(old)?;
        self.add_grant(new)
    }

    /// Gives `to` the grants on `from` in place of its own, under another grantor if there is one. Future grants
    /// stay as they are.
    pub fn copy_grants(&self, from: ObjectId, to: ObjectId, grantor: Option<ObjectId>) -> Result<()> {
        self.grants_on(to)?.iter().try_for_each(|grant| self.remove_grant(grant))?;
        for grant in self.grants_on(from)? {
            self.add_grant(&Grant { on: to, grantor: grantor.unwrap_or(grant.grantor), ..grant })?;
        }
        Ok(())
    }

    /// What a table holds, such as an identity's sequence, goes with it.
    pub fn set_owner(&self, object: &Object, role: &str) -> Result<()> {
        if object.kind.has_rows() {
            let sql = "UPDATE objects SET owner = ?2 WHERE parent_id = ?1 AND removed_version IS NULL";
            self.execute(sql, &[&object.id, &role])?;
        }
        self.note_object_change();
        self.execute("UPDATE objects SET owner = ?2 WHERE id = ?1", &[&object.id, &role]).map(drop)
    }

    pub fn set_managed_access(&self, schema: ObjectId, managed: bool) -> Result<()> {
        let sql = match managed {
            true => "INSERT INTO managed_schemas (schema_id) VALUES (?1) ON CONFLICT DO NOTHING",
            false => "DELETE FROM managed_schemas WHERE schema_id = ?1",
        };
        self.execute(sql, &[&schema]).map(drop)
    }

    /// Gives a new object its future grants: those of its schema if that has any for its kind, and otherwise
    /// those of its database.
    pub(crate) fn apply_future_grants(&self, id: ObjectId, kind: ObjectKind, parent: &Object) -> Result<()> {
        let waiting_in = |container: ObjectId| {
            let sql = select_grants!("object_id = ?1 AND future_kind = ?2");
            self.query_rows(sql, &[&container, &kind], Grant::from_row)
        };
        let mut grants = waiting_in(parent.id)?;
        if grants.is_empty() && parent.kind == ObjectKind::Schema {
            grants = waiting_in(parent.parent)?;
            if self.has_managed_access(parent.id)? {
                grants.retain(|grant| grant.privilege != Privilege::Ownership);
            }
        }
        if grants.is_empty() {
            return Ok(());
        }
        let mut object = self.query_one(select_objects!("id = ?1"), &[&id], Object::from_row)?;
        if let Some(position) = grants.iter().position(|grant| grant.privilege == Privilege::Ownership)
            && let Some(role) = self.object(grants.remove(position).grantee)?
        {
            self.set_owner(&object, &role.name)?;
            object.owner = role.name;
        }
        let owner = self.lookup(ObjectKind::Role, ObjectId::ACCOUNT, &object.owner)?;
        let grantor = owner.ok_or_else(|| Error::not_found("Role", &object.owner))?.id;
        let granted = |grant| Grant { on: id, future: None, grantor, granted_at: self.now(), ..grant };
        grants.into_iter().try_for_each(|grant| self.add_grant(&granted(grant)))
    }

    /// A dropped user or role cannot come back, so its grants go at once.
    pub(crate) fn remove_principal(&self, id: ObjectId) -> Result<()> {
        self.execute("DELETE FROM grants WHERE object_id = ?1 OR grantee_id = ?1", &[&id])?;
        self.note_roles_change()
    }

    pub(crate) fn note_roles_change(&self) -> Result<()> {
        let (high, low) = Uuid::new_v4().as_u64_pair();
        self.execute("UPDATE counters SET value = ?1 WHERE name = 'roles'", &[&(high ^ low)]).map(drop)
    }

    /// Pipes and tasks that wait for a privilege hear of it as they do of a change of schema.
    fn note_grant_change(&self, grant: &Grant) -> Result<()> {
        self.note_object_change();
        let is_of_role = grant.privilege == Privilege::Usage
            && self.object(grant.on)?.is_some_and(|object| object.kind == ObjectKind::Role);
        if is_of_role { self.note_roles_change() } else { Ok(()) }
    }
}
