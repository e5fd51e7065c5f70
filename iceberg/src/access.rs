//! What a caller can name and read. The grants are those of SELECT, and are asked again for every file.

use std::sync::Arc;

use moulin_engine::{Engine, Identity, Privilege, SessionStart, StatementContext};
use moulin_storage::{Object, ObjectId, ObjectKind, Reader, TableSchema};
use moulin_types::{Error, ErrorCode, Result, quote_identifier};

#[derive(Clone)]
pub struct Caller {
    pub identity: Arc<Identity>,
    /// The only role to act with. Without one, the user's default roles.
    pub role: Option<String>,
}

impl Caller {
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        self.identity.is_like(&other.identity) && self.role == other.role
    }
}

pub(crate) struct Rights(StatementContext);

impl Rights {
    pub fn of(engine: &Arc<Engine>, Caller { identity, role }: &Caller) -> Result<Self> {
        let secondary_roles = role.as_ref().map(|_| false);
        let start = SessionStart { role: role.clone(), secondary_roles, ..SessionStart::default() };
        let session = engine.session_for(identity, start).map_err(|error| match error.code() {
            ErrorCode::NotFound => Error::new(ErrorCode::AccessDenied, error.message()),
            _ => error,
        })?;
        Ok(Self(engine.context_after(session.state())))
    }

    /// Clients have no quotes for names, and some put them in lower case. So a name that nothing has is tried in
    /// upper case too.
    fn find(
        &self,
        reader: &Reader,
        kind: ObjectKind,
        parent: ObjectId,
        name: &str,
    ) -> Result<Option<Object>> {
        for spelling in [name, &name.to_uppercase()] {
            if let Some(found) = reader.lookup(kind, parent, spelling)?
                && self.0.could_name(reader, &found)?
            {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// The database that the first name stands for, or its schema of the second name.
    pub fn container(&self, reader: &Reader, names: &[&str]) -> Result<ObjectId> {
        let mut steps = [ObjectKind::Database, ObjectKind::Schema].into_iter().zip(names);
        steps.try_fold(ObjectId::ACCOUNT, |parent, (kind, name)| {
            let found = self.find(reader, kind, parent, name)?;
            found.map(|found| found.id).ok_or_else(|| Error::not_found(kind.label(), name))
        })
    }

    /// The schemas that can be named, or the tables that can be read.
    pub fn list(&self, reader: &Reader, kind: ObjectKind, parent: ObjectId) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for object in reader.list(kind, parent)? {
            if self.0.could_name(reader, &object)?
                && (kind != ObjectKind::Table || self.0.may(reader, Privilege::Select, &object)?)
            {
                names.push(object.name);
            }
        }
        Ok(names)
    }

    /// A table that can be read.
    pub fn table(&self, reader: &Reader, [database, schema, name]: [&str; 3]) -> Result<Object> {
        let parent = self.container(reader, &[database, schema])?;
        if let Some(table) = self.find(reader, ObjectKind::Table, parent, name)? {
            return self.0.require(reader, Privilege::Select, &table).map(|()| table);
        }
        for &kind in ObjectKind::Table.namesakes() {
            if let Some(other) = self.find(reader, kind, parent, name)? {
                let (name, kind) = (quote_identifier(&other.name), kind.label().to_uppercase());
                let message =
                    format!("{name} is of type {kind}, and only tables are served through Iceberg.");
                return Err(Error::new(ErrorCode::TableNotFound, message));
            }
        }
        Err(Error::not_found("Table", name))
    }

    /// Fails unless these columns may be read past every policy. The table may have been dropped or replaced
    /// since, as under a running query.
    pub fn check_columns(&self, reader: &Reader, table: ObjectId, schema: &TableSchema) -> Result<()> {
        let table = match reader.object_ever(table)? {
            Some(table) if self.0.could_name(reader, &table)? => table,
            _ => return Err(Error::new(ErrorCode::AccessDenied, "The table can no longer be read.")),
        };
        self.0.require(reader, Privilege::Select, &table)?;
        let policy = reader.policies_on(table.id)?.into_iter().find_map(|reference| match reference.masked {
            None => Some("it has a row access policy".to_owned()),
            Some(masked) => (schema.columns.iter().find(|column| column.field_id == masked))
                .map(|column| format!("column {} has a masking policy", quote_identifier(&column.name))),
        });
        policy.map_or(Ok(()), |policy| {
            Err(refusal(ErrorCode::AccessDenied, &table, &format!("{policy}, which its files would bypass")))
        })
    }
}

pub(crate) fn refusal(code: ErrorCode, table: &Object, reason: &str) -> Error {
    let name = quote_identifier(&table.name);
    Error::new(code, format!("Table {name} is not served through Iceberg: {reason}."))
}
