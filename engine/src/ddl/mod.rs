//! CREATE, ALTER, DROP, SHOW and DESCRIBE. What they share for every kind of object is written once, here and
//! in `show`; names are resolved inside the commit, so concurrent statements take effect one after another.
//! Privileges are checked there too, on the very objects that change.

pub(crate) mod alter_table;
pub(crate) mod column;
pub(crate) mod constraint;
mod converge;
pub(crate) mod database;
pub(crate) mod file_format;
pub(crate) mod listing;
pub(crate) mod relation;
pub(crate) mod role;
pub(crate) mod routine;
pub(crate) mod sequence;
pub(crate) mod show;
pub(crate) mod table;
mod template;
pub(crate) mod view;

use moulin_sql::{
    Create, CreateMode, Definition, DropObject, Lifetime, ObjectType, PropertyChange, TableDefinition,
};
use moulin_storage::{
    Commit, NewObject, Object, ObjectId, ObjectKind, Privilege, Reader, SessionKey, Transaction,
};
use moulin_types::{Error, ErrorCode, ObjectName, Options, Result, quote_identifier};
use serde::Serialize;

pub use show::{Listed, dated_text_columns, text_columns};
pub(crate) use show::{is_in_account, yes_no};
pub use table::TableProperties;

use crate::{Outcome, StatementContext, StatementKind};

/// What a CREATE statement did, within its commit.
pub struct Created {
    pub object: Object,
    pub replaced: Option<Object>,
}

impl StatementContext {
    /// Runs CREATE [OR REPLACE] [IF NOT EXISTS]. If an object is created, `then` joins the same commit.
    /// The caller has checked the statement's options.
    pub fn create_object(
        &self,
        kind: ObjectKind,
        create: &Create,
        definition: impl Serialize + Send + 'static,
        then: impl FnOnce(&Transaction, Created) -> Result<()> + Send + 'static,
    ) -> Commit<'_, Outcome> {
        let (scope, name, comment) = (self.clone(), create.name.clone(), create.comment.clone());
        let (mode, lifetime, policies) = (create.mode, create.lifetime, create.policies.clone());
        let copy_grants = create.copy_grants;
        let original = match &create.definition {
            Definition::Clone(clone) => Some(clone.original.clone()),
            Definition::Table(TableDefinition::Like(model)) => Some(model.clone()),
            _ => None,
        };
        self.conclude(move |tx| {
            if let Some(outcome) = scope.check_create_in(tx, kind, &name, mode, lifetime)? {
                // The rows are not stored after all, so a stream that they came from must keep them.
                return if scope.consumes_streams() { Err(scope.restart()) } else { Ok(outcome) };
            }
            let parent = scope.parent(tx, kind, &name)?;
            let session = scope.session_of(lifetime);
            let replaced = tx.lookup_in(session, kind, parent, &name.name)?;
            let mut new = NewObject::new(kind, parent, &name.name, &scope.state().role, &definition)?;
            (new.comment, new.transient, new.session) = (comment, lifetime == Lifetime::Transient, session);
            let model = match (&replaced, &original) {
                _ if !copy_grants => None,
                (None, Some(original)) => Some(scope.resolve_in(tx, kind, original)?),
                _ => replaced.clone(),
            };
            let object = scope.settle_grants(tx, tx.replace_object(new)?, model.as_ref())?;
            then(tx, Created { object: object.clone(), replaced })?;
            crate::policy::apply(&scope, tx, &object, &policies)?;
            let label = match kind {
                ObjectKind::Stage => "Stage area",
                ObjectKind::ExternalTable => "Table",
                _ => kind.label(),
            };
            Ok(Outcome::status(format!("{label} {} successfully created.", name.name)))
        })
    }

    /// Settles, before any costly preparation, a CREATE that would fail or have nothing to do.
    pub fn check_create(&self, kind: ObjectKind, create: &Create) -> Result<Option<Outcome>> {
        self.store()
            .read(|reader| self.check_create_in(reader, kind, &create.name, create.mode, create.lifetime))
    }

    /// Runs ALTER [IF EXISTS] for the owner: `change` gets the object as it is within the commit, and stores what
    /// it alters.
    pub fn alter_object(
        &self,
        kind: ObjectKind,
        name: &ObjectName,
        if_exists: bool,
        change: impl FnOnce(&Self, &Transaction, Object) -> Result<()> + Send + 'static,
    ) -> Commit<'_, Outcome> {
        self.alter_object_with(Privilege::Ownership, kind, name, if_exists, change)
    }

    /// Like [`alter_object`](Self::alter_object), for a change that takes less than ownership.
    pub fn alter_object_with(
        &self,
        privilege: Privilege,
        kind: ObjectKind,
        name: &ObjectName,
        if_exists: bool,
        change: impl FnOnce(&Self, &Transaction, Object) -> Result<()> + Send + 'static,
    ) -> Commit<'_, Outcome> {
        let (scope, name) = (self.clone(), name.clone());
        self.conclude(move |tx| {
            match scope.find_for(tx, privilege, kind, &name)? {
                Some(object) => change(&scope, tx, object)?,
                None if if_exists => {}
                None => return Err(scope.not_found(kind, &name)),
            }
            Ok(Outcome::executed(StatementKind::Ddl))
        })
    }

    /// Does SET or UNSET for an object that keeps its options as written. The caller checks and stores both.
    pub fn change_options(
        &self,
        object: &mut Object,
        mut options: Options,
        change: PropertyChange,
        is_known: impl Fn(&str) -> bool,
    ) -> Result<Options> {
        match change {
            PropertyChange::Set(mut given) => {
                object.comment = given.take_text("COMMENT")?.or(object.comment.take());
                match given.iter().find(|(key, _)| !is_known(key)) {
                    Some((key, _)) => return Err(unknown_property(key, self)),
                    None => options = options.overridden_by(given.clone()),
                }
            }
            PropertyChange::Unset(keys) => {
                for key in keys {
                    match key.as_str() {
                        "COMMENT" => object.comment = None,
                        key if is_known(key) => drop(options.take(key)),
                        key => return Err(unknown_property(key, self)),
                    }
                }
            }
        }
        Ok(options)
    }

    /// Does RENAME TO. As in Snowflake, a bare new name is in the session's schema, not the object's.
    pub fn rename_in(&self, tx: &Transaction, object: &Object, name: &ObjectName) -> Result<()> {
        crate::system::check_not_reserved(object.kind, name)?;
        let lifetime = if object.is_temporary() { Lifetime::Temporary } else { Lifetime::Permanent };
        let parent = match object.parent {
            ObjectId::ACCOUNT if object.kind != ObjectKind::Database => ObjectId::ACCOUNT,
            _ => self.place_for_new(tx, object.kind, name, lifetime)?,
        };
        self.check_may_move(tx, object, parent)?;
        tx.rename_object(object, parent, &name.name)
    }

    /// Runs DROP [IF EXISTS].
    pub fn drop_object(&self, kind: ObjectKind, drop: &DropObject) -> Commit<'_, Outcome> {
        self.drop_object_and(kind, drop, |_, _| Ok(()))
    }

    /// If an object is dropped, `then` joins the same commit.
    pub fn drop_object_and(
        &self,
        kind: ObjectKind,
        drop: &DropObject,
        then: impl FnOnce(&Transaction, &Object) -> Result<()> + Send + 'static,
    ) -> Commit<'_, Outcome> {
        let (scope, DropObject { name, if_exists, restrict, .. }) = (self.clone(), drop.clone());
        self.conclude(move |tx| {
            let text = match scope.find_for(tx, Privilege::Ownership, kind, &name)? {
                Some(object) => {
                    if restrict {
                        constraint::check_droppable(&scope, tx, &object)?;
                    }
                    tx.drop_object(&object)?;
                    then(tx, &object)?;
                    format!("{} successfully dropped.", object.name)
                }
                None if if_exists => {
                    format!("Drop statement executed successfully ({} already dropped).", name.name)
                }
                None => return Err(scope.not_found(kind, &name)),
            };
            Ok(Outcome::status(text))
        })
    }

    /// The parent of a new object of this name, if it may be put there.
    pub(crate) fn place_for_new(
        &self,
        reader: &Reader,
        kind: ObjectKind,
        name: &ObjectName,
        lifetime: Lifetime,
    ) -> Result<ObjectId> {
        let parent = self.parent(reader, kind, name)?;
        match lifetime {
            Lifetime::Temporary => self.require_temporary(reader, kind, parent, &name.name)?,
            Lifetime::Permanent | Lifetime::Transient => self.require_create(reader, kind, parent)?,
        }
        Ok(parent)
    }

    fn session_of(&self, lifetime: Lifetime) -> Option<SessionKey> {
        (lifetime == Lifetime::Temporary).then(|| self.session.temporaries.key_for_new())
    }

    fn check_create_in(
        &self,
        reader: &Reader,
        kind: ObjectKind,
        name: &ObjectName,
        mode: CreateMode,
        lifetime: Lifetime,
    ) -> Result<Option<Outcome>> {
        crate::system::check_not_reserved(kind, name)?;
        let parent = self.place_for_new(reader, kind, name, lifetime)?;
        match (reader.holder_of_name(kind, parent, &name.name, self.session_of(lifetime))?, mode) {
            (Some(other), _) if !self.finds(reader, &other)? => {
                let message =
                    format!("Object '{name}' already exists, but current role has no privileges on it.");
                Err(Error::compilation(ErrorCode::AlreadyExists, message))
            }
            (Some(other), _) if other.kind != kind => {
                let message =
                    format!("Object '{name}' already exists as {}", other.kind.label().to_uppercase());
                Err(Error::compilation(ErrorCode::AlreadyExists, message))
            }
            (None, _) => Ok(None),
            (Some(replaced), CreateMode::OrReplace) => {
                self.require(reader, Privilege::Ownership, &replaced).map(|()| None)
            }
            (Some(_), CreateMode::New | CreateMode::OrAlter) => Err(Error::already_exists(name)),
            (Some(existing), CreateMode::IfNotExists) => {
                Ok(Some(Outcome::status(format!("{} already exists, statement succeeded.", existing.name))))
            }
        }
    }
}

/// The error for UNSET of something that the object does not have.
pub(crate) fn unknown_property(key: &str, context: &StatementContext) -> Error {
    let message = format!("invalid or unsupported property '{key}' for {}", context.action);
    Error::compilation(ErrorCode::InvalidOption, message)
}

pub(crate) fn unknown_column(name: &str) -> Error {
    Error::compilation(
        ErrorCode::InvalidIdentifier,
        format!("invalid identifier '{}'", quote_identifier(name)),
    )
}

/// The catalog's kind for what a statement calls an object.
pub(crate) fn kind_of(kind: ObjectType) -> Result<ObjectKind> {
    match kind {
        ObjectType::Integration(_) => Ok(ObjectKind::Integration),
        _ => ObjectKind::labelled(&kind.to_string()).ok_or_else(|| Error::unsupported(kind)),
    }
}
