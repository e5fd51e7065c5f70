//! Which derived tables read which. Queries name their sources, so this binds them to see what the names mean now.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use moulin_sql::parse_query;
use moulin_storage::{ObjectId, ObjectKind};
use moulin_types::{Error, Result};

use super::{Derived, Recipe};
use crate::{Engine, refresh};

/// What binding a query has shown.
#[derive(Clone)]
pub struct Outline {
    pub sources: BTreeSet<ObjectId>,
    pub shape: String,
    /// It gives the same rows for as long as its sources have.
    pub is_repeatable: bool,
}

#[derive(Clone)]
pub struct Node {
    pub derived: Derived,
    pub outline: Result<Outline>,
    /// Those of its sources that are refreshed before it.
    pub upstream: Vec<ObjectId>,
}

/// Some derived tables and all that they pull. Each comes after its upstream.
pub struct Graph(pub Vec<Node>);

struct Search<'a> {
    engine: &'a Arc<Engine>,
    roots: HashSet<ObjectId>,
    entered: HashSet<ObjectId>,
    finished: HashSet<ObjectId>,
    nodes: Vec<Node>,
}

impl Graph {
    /// A root that has been dropped is left out. It blocks.
    pub fn of(engine: &Arc<Engine>, roots: &[ObjectId]) -> Result<Self> {
        let (entered, finished) = Default::default();
        let mut search =
            Search { engine, roots: roots.iter().copied().collect(), entered, finished, nodes: Vec::new() };
        for &root in roots {
            if let Some(derived) = search.find(root)? {
                search.visit(derived)?;
            }
        }
        Ok(Self(search.nodes))
    }

    /// Fails if the recipe wants fresher rows than a table in this graph promises.
    pub(super) fn check_lag(&self, recipe: &Recipe) -> Result<()> {
        let lag = recipe.target_lag();
        match self
            .0
            .iter()
            .map(|node| &node.derived.recipe)
            .find(|upstream| lag.is_some() && upstream.target_lag() > lag)
        {
            Some(_) => Err(Error::invalid(format!(
                "The TARGET_LAG of '{}' must be at least that of each dynamic table that it depends on.",
                recipe.name.name
            ))),
            None => Ok(()),
        }
    }
}

impl Search<'_> {
    fn find(&self, id: ObjectId) -> Result<Option<Derived>> {
        self.engine.store().read(|reader| Derived::find(reader, id))
    }

    fn visit(&mut self, derived: Derived) -> Result<()> {
        let id = derived.object.id;
        if !self.entered.insert(id) {
            return Ok(());
        }
        let (mut outline, mut upstream) = (derived.recipe.outline(self.engine), Vec::new());
        for source in outline.as_ref().map(|outline| outline.sources.clone()).unwrap_or_default() {
            let is_asked_for =
                derived.object.kind == ObjectKind::DynamicTable && self.roots.contains(&source);
            match self.find(source)? {
                Some(found) if is_asked_for || derived.recipe.pulls(&found.recipe) => self.visit(found)?,
                _ => continue,
            }
            if self.finished.contains(&source) {
                upstream.push(source);
            } else {
                outline = Err(cycle(&derived.recipe));
            }
        }
        self.finished.insert(id);
        self.nodes.push(Node { derived, outline, upstream });
        Ok(())
    }
}

pub(super) fn cycle(recipe: &Recipe) -> Error {
    Error::invalid(format!(
        "'{}' would read its own rows, directly or through other objects.",
        recipe.name.name
    ))
}

impl Recipe {
    fn outline(&self, engine: &Arc<Engine>) -> Result<Outline> {
        let bound = refresh::analyze(&self.describing(engine)?, &*parse_query(&self.properties.query)?)?;
        let (sources, shape) = (bound.sources().clone(), bound.shape().to_owned());
        Ok(Outline { sources, shape, is_repeatable: bound.is_repeatable() })
    }
}
