//! Named objects: databases, schemas, and what they hold.
//!
//! An id is never reused, and a replaced object gets a new one, so work that was prepared for an object
//! cannot land in its successor. A dropped object stays as history, but no lookup finds it. Nor does one
//! find a temporary object without its session's key.

use std::fmt;

use jiff::Timestamp;
use moulin_types::{Error, ObjectName, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::commit::Transaction;
use super::reader::Reader;
use super::sql::{Cell, FromCell, Row, ToParam, Unsealed, integer_cell, to_json};
use crate::encryption::Sealed;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectId(pub u64);

impl ObjectId {
    /// The parent of databases, users, warehouses and integrations.
    pub const ACCOUNT: Self = Self(0);
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

integer_cell!(ObjectId, |id| id.0.cast_signed(), |number| Some(ObjectId(number.cast_unsigned())));

/// The session that a temporary object belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SessionKey(pub(crate) i64);

/// Of what was dropped because its session ended.
pub(crate) const ENDED_SESSION: SessionKey = SessionKey(-1);
const NO_SESSION: SessionKey = SessionKey(0);

impl SessionKey {
    /// The id is above 0, and no earlier session had it.
    pub fn of(session_id: u64) -> Self {
        Self(session_id.cast_signed())
    }
}

integer_cell!(SessionKey, |key| key.0, |number| Some(SessionKey(number)));

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ObjectKind {
    Database,
    Schema,
    Table,
    ExternalTable,
    DynamicTable,
    View,
    MaterializedView,
    Stream,
    Stage,
    FileFormat,
    Pipe,
    User,
    NetworkPolicy,
    Warehouse,
    ResourceMonitor,
    Sequence,
    Integration,
    Role,
    Function,
    Procedure,
    MaskingPolicy,
    RowAccessPolicy,
    Task,
    Alert,
}

impl ObjectKind {
    pub const ALL: &[Self] = &[
        Self::Database,
        Self::Schema,
        Self::Table,
        Self::ExternalTable,
        Self::DynamicTable,
        Self::View,
        Self::MaterializedView,
        Self::Stream,
        Self::Stage,
        Self::FileFormat,
        Self::Pipe,
        Self::User,
        Self::NetworkPolicy,
        Self::Warehouse,
        Self::ResourceMonitor,
        Self::Sequence,
        Self::Integration,
        Self::Role,
        Self::Function,
        Self::Procedure,
        Self::MaskingPolicy,
        Self::RowAccessPolicy,
        Self::Task,
        Self::Alert,
    ];

    /// The kinds that are stored as tables.
    pub const WITH_ROWS: [Self; 3] = [Self::Table, Self::DynamicTable, Self::MaterializedView];

    pub fn has_rows(self) -> bool {
        Self::WITH_ROWS.contains(&self)
    }

    /// Whether its rows are a query's, which only a refresh writes.
    pub fn is_derived(self) -> bool {
        matches!(self, Self::DynamicTable | Self::MaterializedView)
    }

    /// Its past and its changes are those of the tables that it reads.
    pub fn is_view(self) -> bool {
        matches!(self, Self::View | Self::MaterializedView)
    }

    /// Whether UNDROP can bring it back by itself.
    pub fn has_history(self) -> bool {
        matches!(self, Self::Database | Self::Schema | Self::Table | Self::DynamicTable)
    }

    /// The kind with this label, in any case.
    pub fn labelled(label: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| kind.label().eq_ignore_ascii_case(label))
    }

    /// The kinds whose names this one shares, itself included.
    pub fn namesakes(&self) -> &[Self] {
        const RELATIONS: &[ObjectKind] = &[
            ObjectKind::Table,
            ObjectKind::ExternalTable,
            ObjectKind::View,
            ObjectKind::Stream,
            ObjectKind::DynamicTable,
            ObjectKind::MaterializedView,
        ];
        if RELATIONS.contains(self) { RELATIONS } else { std::slice::from_ref(self) }
    }

    /// The kind as it starts a message. The catalog stores this text, so it must not change.
    pub fn label(self) -> &'static str {
        match self {
            Self::Database => "Database",
            Self::Schema => "Schema",
            Self::Table => "Table",
            Self::ExternalTable => "External table",
            Self::DynamicTable => "Dynamic table",
            Self::View => "View",
            Self::MaterializedView => "Materialized view",
            Self::Stream => "Stream",
            Self::Stage => "Stage",
            Self::FileFormat => "File format",
            Self::Pipe => "Pipe",
            Self::User => "User",
            Self::NetworkPolicy => "Network policy",
            Self::Warehouse => "Warehouse",
            Self::ResourceMonitor => "Resource monitor",
            Self::Sequence => "Sequence",
            Self::Integration => "Integration",
            Self::Role => "Role",
            Self::Function => "Function",
            Self::Procedure => "Procedure",
            Self::MaskingPolicy => "Masking policy",
            Self::RowAccessPolicy => "Row access policy",
            Self::Task => "Task",
            Self::Alert => "Alert",
        }
    }
}

impl ToParam for ObjectKind {
    fn to_param(&self) -> Cell<'_> {
        Cell::Text(self.label())
    }
}

impl FromCell for ObjectKind {
    fn from_cell(cell: Cell<'_>) -> Option<Self> {
        let Cell::Text(label) = cell else { return None };
        Self::ALL.iter().copied().find(|kind| kind.label() == label)
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct Object {
    pub id: ObjectId,
    pub kind: ObjectKind,
    pub parent: ObjectId,
    pub name: String,
    /// The owning role.
    pub owner: String,
    pub comment: Option<String>,
    pub created_at: Timestamp,
    pub altered_at: Timestamp,
    /// Without fail-safe, as a temporary object is too, and whatever a transient container holds.
    pub transient: bool,
    pub session: Option<SessionKey>,
    pub added_version: u64,
    pub removed_version: Option<u64>,
    pub dropped_at: Option<Timestamp>,
    definition: String,
}

impl Object {
    /// What the object's kind keeps about it; for a table, its [`TableSchema`](crate::TableSchema).
    pub fn definition<T: DeserializeOwned>(&self) -> Result<T> {
        // The parser's message may quote the definition, which may hold secrets.
        serde_json::from_str(&self.definition)
            .map_err(|_| Error::internal(format!("the definition of {self:?} is unreadable")))
    }

    /// Changes this copy; [`Transaction::update_object`] stores it.
    pub fn set_definition(&mut self, definition: &impl Serialize) -> Result<()> {
        self.definition = to_json(definition)?;
        Ok(())
    }

    pub fn is_temporary(&self) -> bool {
        self.session.is_some()
    }

    pub(crate) fn from_row(row: &Row) -> Result<Self> {
        Ok(Self {
            id: row.get(0)?,
            kind: row.get(1)?,
            parent: row.get(2)?,
            name: row.get(3)?,
            owner: row.get(4)?,
            comment: row.get(5)?,
            created_at: row.get(6)?,
            definition: row.get::<Unsealed>(7)?.0,
            altered_at: row.get(8)?,
            transient: row.get(9)?,
            session: Some(row.get(10)?).filter(|key| *key != NO_SESSION),
            added_version: row.get(11)?,
            removed_version: row.get(12)?,
            dropped_at: row.get(13)?,
        })
    }
}

/// Leaves out the definition, which may hold secrets.
impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} (id {})", self.kind.label(), self.name, self.id)
    }
}

/// An object that has no id yet.
#[derive(Clone)]
pub struct NewObject {
    pub kind: ObjectKind,
    pub parent: ObjectId,
    pub name: String,
    pub owner: String,
    pub comment: Option<String>,
    pub transient: bool,
    /// Makes it temporary.
    pub session: Option<SessionKey>,
    definition: String,
}

impl NewObject {
    pub fn new(
        kind: ObjectKind,
        parent: ObjectId,
        name: &str,
        owner: &str,
        definition: &impl Serialize,
    ) -> Result<Self> {
        let definition = to_json(definition)?;
        Ok(Self {
            kind,
            parent,
            name: name.to_owned(),
            owner: owner.to_owned(),
            comment: None,
            transient: false,
            session: None,
            definition,
        })
    }

    /// Like the object, under another parent.
    pub fn copy_of(object: &Object, parent: ObjectId) -> Self {
        let Object { kind, name, owner, comment, transient, definition, .. } = object.clone();
        Self { kind, parent, name, owner, comment, transient, session: None, definition }
    }
}

macro_rules! select_objects {
    ($($condition:literal),+) => {
        concat!(
            "SELECT id, kind, parent_id, name, owner, comment, created_at, definition, altered_at, is_transient, \
             session_key, added_version, removed_version, dropped_at FROM objects WHERE ",
            $($condition),+
        )
    };
}
pub(crate) use select_objects;

macro_rules! select_live {
    ($condition:literal) => {
        select_objects!("removed_version IS NULL AND ", $condition)
    };
}

impl Reader {
    pub fn object(&self, id: ObjectId) -> Result<Option<Object>> {
        self.query_opt(select_live!("id = ?1"), &[&id], Object::from_row)
    }

    pub fn lookup(&self, kind: ObjectKind, parent: ObjectId, name: &str) -> Result<Option<Object>> {
        self.lookup_in(None, kind, parent, name)
    }

    /// Among a session's temporary objects, or without one among the others.
    pub fn lookup_in(
        &self,
        session: Option<SessionKey>,
        kind: ObjectKind,
        parent: ObjectId,
        name: &str,
    ) -> Result<Option<Object>> {
        let sql = select_live!("parent_id = ?1 AND kind = ?2 AND name = ?3 AND session_key = ?4");
        self.query_opt(sql, &[&parent, &kind, &name, &session.unwrap_or(NO_SESSION)], Object::from_row)
    }

    /// Like [`lookup_in`](Self::lookup_in), among all the kind's namesakes.
    pub fn holder_of_name(
        &self,
        kind: ObjectKind,
        parent: ObjectId,
        name: &str,
        session: Option<SessionKey>,
    ) -> Result<Option<Object>> {
        kind.namesakes()
            .iter()
            .find_map(|kind| self.lookup_in(session, *kind, parent, name).transpose())
            .transpose()
    }

    pub(crate) fn check_name_is_free(
        &self,
        kind: ObjectKind,
        parent: ObjectId,
        name: &str,
        session: Option<SessionKey>,
    ) -> Result<()> {
        self.holder_of_name(kind, parent, name, session)?.map_or(Ok(()), |_| Err(Error::already_exists(name)))
    }

    /// The objects of one kind under `parent`, by name.
    pub fn list(&self, kind: ObjectKind, parent: ObjectId) -> Result<Vec<Object>> {
        self.list_for(None, kind, parent)
    }

    /// Like [`list`](Self::list), with a session's temporary objects.
    pub fn list_for(
        &self,
        session: Option<SessionKey>,
        kind: ObjectKind,
        parent: ObjectId,
    ) -> Result<Vec<Object>> {
        let sql = select_live!(
            "parent_id = ?1 AND kind = ?2 AND session_key IN (0, ?3) ORDER BY name, session_key"
        );
        self.query_rows(sql, &[&parent, &kind, &session.unwrap_or(NO_SESSION)], Object::from_row)
    }

    /// Those of [`list_for`](Self::list_for) whose names start with `prefix`. A temporary one comes first.
    pub fn list_starting_with(
        &self,
        session: Option<SessionKey>,
        kind: ObjectKind,
        parent: ObjectId,
        prefix: &str,
    ) -> Result<Vec<Object>> {
        let sql = select_live!(
            "parent_id = ?1 AND kind = ?2 AND session_key IN (0, ?3) AND substr(name, 1, length(?4)) = ?4 \
             ORDER BY name, session_key DESC"
        );
        self.query_rows(sql, &[&parent, &kind, &session.unwrap_or(NO_SESSION), &prefix], Object::from_row)
    }

    /// The objects of one kind in the whole account, by name, apart from temporary ones.
    pub fn list_all(&self, kind: ObjectKind) -> Result<Vec<Object>> {
        self.query_rows(
            select_live!("kind = ?1 AND session_key = 0 ORDER BY name"),
            &[&kind],
            Object::from_row,
        )
    }

    /// The object's name, qualified by as many parents as it has.
    pub fn full_name(&self, object: &Object) -> Result<ObjectName> {
        let parent = self.object(object.parent)?;
        let grandparent = match &parent {
            Some(parent) => self.object(parent.parent)?,
            None => None,
        };
        Ok(ObjectName {
            database: grandparent.map(|database| database.name),
            schema: parent.map(|schema| schema.name),
            name: object.name.clone(),
        })
    }

    /// The object in a schema that has this [full name](Self::full_name), whoever asks.
    pub fn lookup_full(&self, kind: ObjectKind, name: &ObjectName) -> Result<Option<Object>> {
        let (Some(database), Some(schema)) = (&name.database, &name.schema) else { return Ok(None) };
        let Some(database) = self.lookup(ObjectKind::Database, ObjectId::ACCOUNT, database)? else {
            return Ok(None);
        };
        let schema = self.lookup(ObjectKind::Schema, database.id, schema)?;
        schema.map_or(Ok(None), |schema| self.lookup(kind, schema.id, &name.name))
    }
}

impl Transaction<'_> {
    /// Fails if the name is taken or the parent is gone.
    pub fn create_object(&self, new: NewObject) -> Result<Object> {
        let NewObject { kind, parent, name, owner, comment, transient, session, definition } = new;
        let container = self.object(parent)?;
        if parent != ObjectId::ACCOUNT && container.is_none() {
            return Err(Error::not_found("The parent of", &name));
        }
        let transient =
            transient || session.is_some() || container.as_ref().is_some_and(|container| container.transient);
        self.check_name_is_free(kind, parent, &name, session)?;
        let definition = self.sealed_text(Sealed::definition_of(kind), definition)?;
        let (id, key) = (ObjectId(self.next_in("object")?), session.unwrap_or(NO_SESSION));
        self.execute(
            "INSERT INTO objects (id, kind, parent_id, name, owner, comment, definition, is_transient, session_key, \
             created_at, altered_at, added_version, since_version) \
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?10, ?11, ?11)",
            &[&id, &kind, &parent, &name, &owner, &comment, &definition, &transient, &key, &self.now(), &self.version()],
        )?;
        if kind.has_rows() {
            self.create_table_head(id)?;
        } else if kind == ObjectKind::Role {
            self.note_roles_change()?;
        }
        if let Some(container) = container.filter(|_| session.is_none()) {
            self.apply_future_grants(id, kind, &container)?;
        }
        self.note_object_change();
        self.query_one(select_objects!("id = ?1"), &[&id], Object::from_row)
    }

    /// Creates the object, dropping any of the same name.
    pub fn replace_object(&self, new: NewObject) -> Result<Object> {
        if let Some(old) = self.lookup_in(new.session, new.kind, new.parent, &new.name)? {
            self.drop_object(&old)?;
        }
        self.create_object(new)
    }

    /// Stores the object's comment and definition.
    pub fn update_object(&self, object: &Object) -> Result<()> {
        self.keep_revision(object.id)?;
        let definition = self.sealed_text(Sealed::definition_of(object.kind), object.definition.clone())?;
        let changed = self.execute(
            "UPDATE objects SET comment = ?2, definition = ?3 WHERE id = ?1 AND removed_version IS NULL",
            &[&object.id, &object.comment, &definition],
        )?;
        if changed == 0 {
            return Err(Error::not_found(object.kind.label(), &object.name));
        }
        Ok(())
    }

    /// Gives the object another name and parent. It keeps its id, and so all that it holds.
    pub fn rename_object(&self, object: &Object, parent: ObjectId, name: &str) -> Result<()> {
        self.check_name_is_free(object.kind, parent, name, object.session)?;
        self.keep_revision(object.id)?;
        if object.kind == ObjectKind::Role {
            self.note_roles_change()?;
        }
        let sql = "UPDATE objects SET parent_id = ?2, name = ?3 WHERE id = ?1";
        self.execute(sql, &[&object.id, &parent, &name]).map(drop)
    }

    pub fn transfer_ownership(&self, from_role: &str, to_role: &str) -> Result<()> {
        self.note_object_change();
        self.execute("UPDATE objects SET owner = ?2 WHERE owner = ?1", &[&from_role, &to_role]).map(drop)
    }

    /// Drops the object and everything inside it. All that they hold stays until they are forgotten.
    pub fn drop_object(&self, object: &Object) -> Result<()> {
        self.drop_with_contents(object)?;
        self.check_policies_remain(object)
    }

    fn drop_with_contents(&self, object: &Object) -> Result<()> {
        if matches!(object.kind, ObjectKind::Task | ObjectKind::Alert) {
            self.suspend_task(object.id, crate::tasks::Suspension::Dropped)?;
        } else if matches!(object.kind, ObjectKind::User | ObjectKind::Role) {
            self.remove_principal(object.id)?;
        }
        self.keep_revision(object.id)?;
        for child in self.query_rows(select_live!("parent_id = ?1"), &[&object.id], Object::from_row)? {
            self.drop_with_contents(&child)?;
        }
        self.execute(
            "UPDATE objects SET removed_version = ?2, dropped_at = ?3 WHERE id = ?1 AND removed_version IS NULL",
            &[&object.id, &self.version(), &self.now()],
        )?;
        Ok(())
    }
}
