//! Dynamic tables and materialized views: tables whose rows are a query's, and which only a refresh writes.
//!
//! `graph` finds what reads what, `pass` brings a chain to one version of the catalog, and `step` is one table's part
//! in that. The scheduler decides when. [`crate::refresh`] works out the rows.

mod alter;
mod columns;
mod create;
mod definition;
mod graph;
mod history;
mod pass;
mod read;
mod show;
mod step;

use std::collections::HashSet;
use std::sync::Arc;

use jiff::Timestamp;
use moulin_storage::derived::{Pause, RefreshState};
use moulin_storage::{Object, ObjectId, ObjectKind, Privilege, Reader};
use moulin_types::{Error, ObjectName, Result};

pub(crate) use alter::{alter, start_clone};
pub(crate) use create::create;
pub use definition::DerivedProperties;
pub use graph::{Graph, Node, Outline};
pub(crate) use history::table_function;
pub(crate) use pass::Passes;
pub(crate) use read::{as_view, check_filled, check_filled_at, hides_stored_rows, open};
pub(crate) use show::{explain, show};

use crate::refresh::Progress;
use crate::{Engine, StatementContext, TableProperties};

pub(crate) fn register(engine: &Engine) {
    engine.register_ddl(ObjectKind::DynamicTable, show::ddl);
    engine.register_ddl(ObjectKind::MaterializedView, show::ddl);
    history::register(engine);
}

/// A query with all that gives it its meaning, whether or not its table exists yet.
#[derive(Clone)]
pub struct Recipe {
    pub kind: ObjectKind,
    /// In full.
    pub name: ObjectName,
    pub owner: String,
    pub properties: DerivedProperties,
}

/// A dynamic table or materialized view.
#[derive(Clone)]
pub struct Derived {
    pub object: Object,
    pub recipe: Recipe,
    pub state: RefreshState,
}

impl Recipe {
    /// Gives a context that has the owner's rights the names and the settings that the query was written for.
    fn at_home(&self, owner: &StatementContext) -> Result<StatementContext> {
        Ok(owner.with_settings(&self.properties.settings)?.within(&self.name))
    }

    /// For binding the query without running it.
    fn describing(&self, engine: &Arc<Engine>) -> Result<StatementContext> {
        let [database, schema] =
            [&self.name.database, &self.name.schema].map(|part| part.as_deref().unwrap_or_default());
        self.at_home(&engine.background_context(database, schema, &self.owner).describing())
    }
}

impl Derived {
    pub(crate) fn of(reader: &Reader, object: Object) -> Result<Self> {
        let properties = object.definition::<TableProperties>()?.derivation;
        let recipe = Recipe {
            kind: object.kind,
            name: reader.full_name(&object)?,
            owner: object.owner.clone(),
            properties: properties.ok_or_else(|| Error::internal(format!("{object:?} has no query")))?,
        };
        Ok(Self { state: reader.refresh_state(object.id)?, recipe, object })
    }

    /// `None` also for an object of another kind.
    pub fn find(reader: &Reader, id: ObjectId) -> Result<Option<Self>> {
        let found = reader.object(id)?.filter(|object| object.kind.is_derived());
        found.map(|object| Self::of(reader, object)).transpose()
    }

    pub fn all(reader: &Reader) -> Result<Vec<Self>> {
        let objects =
            [reader.list_all(ObjectKind::DynamicTable)?, reader.list_all(ObjectKind::MaterializedView)?];
        objects.into_iter().flatten().map(|object| Self::of(reader, object)).collect()
    }

    /// What the rows stand for. `None` if the next refresh must start afresh.
    fn progress(&self, reader: &Reader) -> Result<Option<Progress>> {
        let shape = self.state.contents.as_ref().map(|contents| contents.shape.clone());
        let progress = |shape| Ok(Progress { versions: reader.source_versions(self.object.id)?, shape });
        shape.filter(|shape| !shape.is_empty()).map(progress).transpose()
    }

    /// This table and those that are refreshed along with it, as of their last refreshes.
    fn with_upstream(&self, reader: &Reader) -> Result<Vec<Self>> {
        let (mut chain, mut seen) = (vec![self.clone()], HashSet::from([self.object.id]));
        let mut next = 0;
        while let Some(consumer) = chain.get(next).map(|consumer| consumer.object.id) {
            for source in reader.source_versions(consumer)?.into_keys().filter(|source| seen.insert(*source))
            {
                chain.extend(Self::find(reader, source)?.filter(|source| self.recipe.pulls(&source.recipe)));
            }
            next += 1;
        }
        Ok(chain)
    }

    /// The suspended table that stops this one's refreshes, which may be itself, and why it is suspended.
    pub(crate) fn stopped_by(&self, reader: &Reader) -> Result<Option<(Self, Pause)>> {
        Ok(self.with_upstream(reader)?.into_iter().find_map(|one| one.state.pause.map(|pause| (one, pause))))
    }

    /// When the oldest change was made that has yet to reach the rows.
    pub(crate) fn behind_since(&self, reader: &Reader) -> Result<Option<Timestamp>> {
        let mut times = Vec::new();
        for Self { object, state, .. } in self.with_upstream(reader)? {
            if state.contents.is_none() {
                times.push(object.created_at);
                continue;
            }
            for (source, version) in reader.source_versions(object.id)? {
                times.extend(reader.changed_since(source, version)?);
            }
        }
        Ok(times.into_iter().min())
    }
}

impl StatementContext {
    /// Whether the statement may see how refreshes fare. Their errors can quote the sources' values.
    pub(crate) fn monitors(&self, reader: &Reader, derived: &Object) -> Result<bool> {
        Ok(self.may(reader, Privilege::Monitor, derived)?
            || self.may(reader, Privilege::Operate, derived)?
            || self.may_in_account(reader, Privilege::MonitorExecution)?)
    }
}
