//! The clauses that all SHOW statements share: TERSE, LIKE, IN, STARTS WITH and LIMIT .. FROM.

use moulin_sql::{Show, ShowScope};
use moulin_storage::{Object, ObjectId, ObjectKind, Reach, Reader};
use moulin_types::{Error, ObjectName, Result, Rows, SqlType, Value};
use regex::{Regex, RegexBuilder};

use crate::access::retained;
use crate::{Outcome, StatementContext, StatementKind, system};

/// An object that SHOW lists.
pub struct Listed {
    pub object: Object,
    /// The database that holds it, unless it is one.
    pub database: Option<String>,
    /// The schema that holds it, if any does.
    pub schema: Option<String>,
}

impl Listed {
    /// Of what a schema holds.
    pub fn of(reader: &Reader, object: Object) -> Result<Self> {
        let ObjectName { database, schema, .. } = reader.full_name(&object)?;
        Ok(Self { object, database, schema })
    }

    /// The comment as SHOW has it: empty, never NULL.
    pub fn comment(&self) -> Value {
        self.object.comment.as_deref().unwrap_or_default().into()
    }
}

/// The columns of a result that holds only text.
pub fn text_columns<'a>(names: &[&'a str]) -> Vec<(&'a str, SqlType)> {
    names.iter().map(|name| (*name, SqlType::TEXT)).collect()
}

/// `created_on`, and then text columns.
pub fn dated_text_columns<'a>(names: &[&'a str]) -> Vec<(&'a str, SqlType)> {
    [vec![("created_on", SqlType::TIMESTAMP_LTZ)], text_columns(names)].concat()
}

/// Whether no database holds objects of the kind.
pub(crate) fn is_in_account(kind: ObjectKind) -> bool {
    use ObjectKind::{Database, Integration, NetworkPolicy, ResourceMonitor, Role, User, Warehouse};
    matches!(kind, Database | Integration | NetworkPolicy | ResourceMonitor | Role | User | Warehouse)
}

pub(crate) fn yes_no(flag: bool) -> Value {
    if flag { "Y" } else { "N" }.into()
}

impl StatementContext {
    /// Runs SHOW for one kind of object; `row` gives the values of `columns`. It blocks.
    pub fn show(
        &self,
        kind: ObjectKind,
        show: &Show,
        columns: &[(&str, SqlType)],
        row: impl Fn(&Reader, &Listed) -> Result<Vec<Value>>,
    ) -> Result<Outcome> {
        self.show_some(kind, show, columns, |_| true, row)
    }

    /// Like [`show`](Self::show), for those objects that `is_wanted` picks.
    pub fn show_some(
        &self,
        kind: ObjectKind,
        show: &Show,
        columns: &[(&str, SqlType)],
        is_wanted: impl Fn(&Object) -> bool,
        row: impl Fn(&Reader, &Listed) -> Result<Vec<Value>>,
    ) -> Result<Outcome> {
        let kinds = match kind {
            ObjectKind::Table => vec![kind, ObjectKind::ExternalTable, ObjectKind::DynamicTable],
            ObjectKind::View => vec![kind, ObjectKind::MaterializedView],
            _ => vec![kind],
        };
        self.show_kinds(&kinds, show, columns, is_wanted, row)
    }

    pub(crate) fn show_kinds(
        &self,
        kinds: &[ObjectKind],
        show: &Show,
        columns: &[(&str, SqlType)],
        is_wanted: impl Fn(&Object) -> bool,
        row: impl Fn(&Reader, &Listed) -> Result<Vec<Value>>,
    ) -> Result<Outcome> {
        let filter = NameFilter::new(show)?;
        let reader = self.store().begin_read()?;
        let mut listed = self.list_in_scope(&reader, kinds, show.scope.as_ref())?;
        if show.history {
            listed.extend(self.dropped_in_scope(&reader, kinds[0], show.scope.as_ref())?);
            listed.sort_by_cached_key(|one| {
                (one.database.clone(), one.schema.clone(), one.object.name.clone())
            });
        }
        listed.retain(|listed| is_wanted(&listed.object));
        let listed = filter.apply(listed, |listed| &listed.object.name);
        let rows = if show.terse {
            Rows::new(
                &dated_text_columns(&["name", "kind", "database_name", "schema_name"]),
                listed.map(terse_row),
            )?
        } else if show.history {
            let place =
                columns.iter().position(|(name, _)| *name == "retention_time").map_or(0, |before| before + 1);
            let columns =
                [&columns[..place], &[("dropped_on", SqlType::TIMESTAMP_LTZ)], &columns[place..]].concat();
            let with_drop = |listed: Listed| {
                let mut values = row(&reader, &listed)?;
                values.insert(place, listed.object.dropped_at.into());
                Ok(values)
            };
            Rows::new(&columns, listed.map(with_drop).collect::<Result<Vec<_>>>()?)?
        } else {
            Rows::new(columns, listed.map(|listed| row(&reader, &listed)).collect::<Result<Vec<_>>>()?)?
        };
        Ok(Outcome::rows(StatementKind::Show, rows))
    }

    /// What is seen, in order of database, schema and name. Only what a schema holds can be listed several kinds
    /// at a time.
    pub(crate) fn list_in_scope(
        &self,
        reader: &Reader,
        kinds: &[ObjectKind],
        scope: Option<&ShowScope>,
    ) -> Result<Vec<Listed>> {
        self.list_with(reader, kinds, scope, false)
    }

    /// Seen or not, for ACCOUNT_USAGE.
    pub(crate) fn list_whole_account(&self, reader: &Reader, kind: ObjectKind) -> Result<Vec<Listed>> {
        self.list_with(reader, &[kind], Some(&ShowScope::Account), true)
    }

    fn list_with(
        &self,
        reader: &Reader,
        kinds: &[ObjectKind],
        scope: Option<&ShowScope>,
        with_unseen: bool,
    ) -> Result<Vec<Listed>> {
        let shown = |objects| retained(objects, |object| Ok(with_unseen || self.finds(reader, object)?));
        let entered = |objects| retained(objects, |object| Ok(with_unseen || self.enters(reader, object)?));
        let kind = kinds[0];
        if is_in_account(kind) {
            let (None | Some(ShowScope::Account)) = scope else { return Err(self.bad_scope()) };
            let objects = shown(reader.list(kind, ObjectId::ACCOUNT)?)?.into_iter();
            return Ok(objects.map(|object| Listed { object, database: None, schema: None }).collect());
        }
        let in_schema = kind != ObjectKind::Schema;
        if let Some(ShowScope::Table(name)) = scope {
            let object = self.resolve_relation(reader, name)?;
            if object.kind == ObjectKind::Stream {
                return Err(self.other_kind(ObjectKind::Table, &object, name));
            }
            return Ok(Vec::from_iter(kinds.contains(&object.kind).then_some(Listed::of(reader, object)?)));
        }
        let (only_database, only_schema) = self.containers_in_scope(reader, kind, scope)?;
        let children = |kind, parent, only: &Option<String>| match only {
            Some(name) => reader.lookup(kind, parent, name).map(Vec::from_iter),
            None => reader.list(kind, parent),
        };
        let mut listed = Vec::new();
        for database in entered(children(ObjectKind::Database, ObjectId::ACCOUNT, &only_database)?)? {
            let schemas = children(ObjectKind::Schema, database.id, &only_schema)?;
            let mut schemas = if in_schema { entered(schemas)? } else { shown(schemas)? };
            if !in_schema {
                schemas.push(system::information_schema_of(&database));
                schemas.sort_by(|a, b| a.name.cmp(&b.name));
            }
            for schema in schemas {
                let database = Some(database.name.clone());
                if !in_schema {
                    listed.push(Listed { object: schema, database, schema: None });
                    continue;
                }
                let mut objects = Vec::new();
                for &kind in kinds {
                    objects.extend(shown(reader.list_for(
                        self.session.temporaries.key_if_in_use(),
                        kind,
                        schema.id,
                    )?)?);
                }
                objects.sort_by(|a, b| a.name.cmp(&b.name));
                listed.extend(objects.into_iter().map(|object| Listed {
                    object,
                    database: database.clone(),
                    schema: Some(schema.name.clone()),
                }));
            }
        }
        Ok(listed)
    }

    /// The one database and the one schema that the scope is limited to, if it is.
    fn containers_in_scope(
        &self,
        reader: &Reader,
        kind: ObjectKind,
        scope: Option<&ShowScope>,
    ) -> Result<(Option<String>, Option<String>)> {
        let in_schema = kind != ObjectKind::Schema;
        Ok(match scope {
            Some(ShowScope::Account) => (None, None),
            Some(ShowScope::Session | ShowScope::User(_) | ShowScope::Table(_)) => {
                return Err(self.bad_scope());
            }
            Some(ShowScope::Schema(_)) if !in_schema => return Err(self.bad_scope()),
            Some(ShowScope::Database(Some(name))) => {
                (Some(self.resolve_in(reader, ObjectKind::Database, &ObjectName::bare(name))?.name), None)
            }
            Some(ShowScope::Schema(Some(name))) if name.name == system::INFORMATION_SCHEMA => {
                let database = reader.object(self.parent(reader, ObjectKind::Schema, name)?)?;
                (database.map(|database| database.name), Some(name.name.clone()))
            }
            Some(ShowScope::Schema(Some(name))) => {
                let full = reader.full_name(&self.resolve_in(reader, ObjectKind::Schema, name)?)?;
                (full.schema, Some(full.name))
            }
            Some(ShowScope::Database(None)) => (self.state().database.clone(), None),
            Some(ShowScope::Schema(None)) | None => {
                (self.state().database.clone(), self.state().schema.clone().filter(|_| in_schema))
            }
        })
    }

    /// The databases, schemas or tables that UNDROP can bring back, in containers that are live.
    fn dropped_in_scope(
        &self,
        reader: &Reader,
        kind: ObjectKind,
        scope: Option<&ShowScope>,
    ) -> Result<Vec<Listed>> {
        let mut listed = Vec::new();
        let (only_database, only_schema) = self.containers_in_scope(reader, kind, scope)?;
        let is_wanted =
            |only: &Option<String>, name: &Option<String>| only.is_none() || name.is_none() || only == name;
        let parents = match kind {
            ObjectKind::Database => vec![None],
            ObjectKind::Schema => reader.list_all(ObjectKind::Database)?.into_iter().map(Some).collect(),
            _ => reader.list_all(ObjectKind::Schema)?.into_iter().map(Some).collect(),
        };
        for parent in parents {
            let (database, schema) =
                match parent.as_ref().map(|parent| reader.full_name(parent)).transpose()? {
                    Some(ObjectName { schema: None, name, .. }) => (Some(name), None),
                    Some(ObjectName { schema: database, name, .. }) => (database, Some(name)),
                    None => (None, None),
                };
            if is_wanted(&only_database, &database) && is_wanted(&only_schema, &schema) {
                let (parent, session) =
                    (parent.map_or(ObjectId::ACCOUNT, |parent| parent.id), self.session.temporaries.key);
                let dropped =
                    reader.restorable_objects(kind, parent, session, Reach::TimeTravel, self.now())?;
                let dropped = retained(dropped, |object| self.could_name(reader, object))?;
                listed.extend(dropped.into_iter().map(|object| Listed {
                    object,
                    database: database.clone(),
                    schema: schema.clone(),
                }));
            }
        }
        Ok(listed)
    }

    pub(crate) fn bad_scope(&self) -> Error {
        Error::unsupported(format!("this IN clause of {}", self.action))
    }
}

fn terse_row(Listed { object, database, schema }: Listed) -> Vec<Value> {
    let kind = match object.kind {
        ObjectKind::Database => Some("STANDARD"),
        ObjectKind::Table => Some("TABLE"),
        ObjectKind::DynamicTable => Some("DYNAMIC_TABLE"),
        ObjectKind::View => Some("VIEW"),
        ObjectKind::MaterializedView => Some("MATERIALIZED_VIEW"),
        ObjectKind::Stream => Some("DELTA"),
        ObjectKind::ExternalTable => Some("EXTERNAL_TABLE"),
        _ => None,
    };
    vec![object.created_at.into(), object.name.into(), kind.into(), database.into(), schema.into()]
}

/// The clauses of SHOW that choose rows by name.
pub(crate) struct NameFilter<'a> {
    show: &'a Show,
    like: Option<Regex>,
}

impl<'a> NameFilter<'a> {
    pub(crate) fn new(show: &'a Show) -> Result<Self> {
        Ok(Self { show, like: show.like.as_deref().map(like_regex).transpose()? })
    }

    pub(crate) fn apply<T>(
        &self,
        items: impl IntoIterator<Item = T>,
        name_of: impl Fn(&T) -> &str,
    ) -> impl Iterator<Item = T> {
        let Show { starts_with, from, limit, .. } = self.show;
        let matching = items.into_iter().filter(move |item| {
            let name = name_of(item);
            self.like.as_ref().is_none_or(|like| like.is_match(name))
                && starts_with.as_deref().is_none_or(|prefix| name.starts_with(prefix))
                && from.as_deref().is_none_or(|cursor| name > cursor)
        });
        matching.take(limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX))
    }
}

/// `%` and `_` are wildcards, unless a backslash comes first.
fn like_regex(pattern: &str) -> Result<Regex> {
    let literal = |character: char| regex::escape(character.encode_utf8(&mut [0; 4]));
    let mut regex = String::from("^");
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        match character {
            '%' => regex.push_str(".*"),
            '_' => regex.push('.'),
            '\\' => regex.push_str(&literal(characters.next().unwrap_or('\\'))),
            _ => regex.push_str(&literal(character)),
        }
    }
    regex.push('$');
    let regex = RegexBuilder::new(&regex).case_insensitive(true).dot_matches_new_line(true).build();
    regex.map_err(|_| Error::invalid("the LIKE pattern is too long"))
}
