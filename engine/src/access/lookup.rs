//! What a name may lead to. An object on which there is no privilege is as absent as one that does not exist.

use moulin_storage::{Object, ObjectId, ObjectKind, Privilege, Reader};
use moulin_types::{Error, ObjectName, Result};

use crate::{Engine, SessionState, StatementContext};

impl StatementContext {
    /// Like [`resolve`](Self::resolve), if there is the privilege on that very object.
    pub fn resolve_for(&self, privilege: Privilege, kind: ObjectKind, name: &ObjectName) -> Result<Object> {
        self.store().read(|reader| self.resolve_in_for(reader, privilege, kind, name))
    }

    /// Like [`resolve_for`](Self::resolve_for), within a read or a commit.
    pub fn resolve_in_for(
        &self,
        reader: &Reader,
        privilege: Privilege,
        kind: ObjectKind,
        name: &ObjectName,
    ) -> Result<Object> {
        self.find_for(reader, privilege, kind, name)?.ok_or_else(|| self.not_found(kind, name))
    }

    /// Like [`find`](Self::find). It fails if the object is seen, but the privilege is missing.
    pub fn find_for(
        &self,
        reader: &Reader,
        privilege: Privilege,
        kind: ObjectKind,
        name: &ObjectName,
    ) -> Result<Option<Object>> {
        let found = self.find(reader, kind, name)?;
        found.map(|object| self.require(reader, privilege, &object).map(|()| object)).transpose()
    }

    /// Whether a name can stand for the object. What runs with an owner's rights meets only that role's own
    /// temporary objects, or its caller could put another in the place of a table that it trusts. A policy
    /// meets none.
    pub(crate) fn finds(&self, reader: &Reader, object: &Object) -> Result<bool> {
        if object.is_temporary() && self.has_owners_rights() {
            return Ok(!self.is_in_policy && object.owner == self.acting_role());
        }
        self.lists(reader, object)
    }

    /// Whether names lead into the database or schema. Whoever manages grants must be able to name everything.
    pub(crate) fn enters(&self, reader: &Reader, container: &Object) -> Result<bool> {
        Ok(self.may(reader, Privilege::Usage, container)?
            || self.may_in_account(reader, Privilege::ManageGrants)?)
    }

    /// Whether a name would lead to an object that was reached by its id. It may have been dropped.
    pub fn could_name(&self, reader: &Reader, object: &Object) -> Result<bool> {
        let mut parent = object.parent;
        while parent != ObjectId::ACCOUNT {
            match reader.object_ever(parent)? {
                Some(container) if self.enters(reader, &container)? => parent = container.parent,
                _ => return Ok(false),
            }
        }
        self.lists(reader, object)
    }

    /// Fails unless an object of the kind may be put under `parent`.
    pub fn require_create(&self, reader: &Reader, kind: ObjectKind, parent: ObjectId) -> Result<()> {
        if kind == ObjectKind::ResourceMonitor {
            return self.require_role(reader, crate::users::ADMIN_ROLE);
        }
        if parent == ObjectId::ACCOUNT {
            return self.require_in_account(reader, Privilege::Create(kind));
        }
        let container = reader.object(parent)?.ok_or_else(|| Error::not_found("Container", parent))?;
        self.require(reader, Privilege::Create(kind), &container)
    }

    /// A temporary object needs no privilege, except to hide another, which takes ownership. A user may hide what
    /// they do not see, as a refusal would tell that it exists.
    pub(crate) fn require_temporary(
        &self,
        reader: &Reader,
        kind: ObjectKind,
        parent: ObjectId,
        name: &str,
    ) -> Result<()> {
        match reader.holder_of_name(kind, parent, name, None)? {
            Some(hidden) if self.has_owners_rights() || self.lists(reader, &hidden)? => {
                self.require(reader, Privilege::Ownership, &hidden)
            }
            _ => Ok(()),
        }
    }
}

impl SessionState {
    /// Whether USE accepts the database, schema or warehouse.
    pub(crate) fn may_use(&self, engine: &Engine, reader: &Reader, object: &Object) -> Result<bool> {
        let roles = &engine.roles.get(reader, self.identity())?.all;
        Ok(roles.contains(&object.owner) || roles.holds(reader, Some(Privilege::Usage), object.id)?)
    }
}

/// The objects that pass a check which may fail.
pub(crate) fn retained(
    objects: Vec<Object>,
    passes: impl Fn(&Object) -> Result<bool>,
) -> Result<Vec<Object>> {
    let judged = objects.into_iter().map(|object| Ok(passes(&object)?.then_some(object)));
    judged.filter_map(Result::transpose).collect()
}
