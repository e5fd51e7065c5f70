//! CREATE DYNAMIC TABLE and CREATE MATERIALIZED VIEW. The object and its first rows commit together, so a replacement
//! that fails leaves the old one.

use std::collections::BTreeSet;

use moulin_sql::{Create, DerivedDefinition, parse_query};
use moulin_storage::derived::RefreshTrigger;
use moulin_storage::{ObjectId, ObjectKind, TableSchema};
use moulin_types::{Error, ErrorCode, Options, Result};
use tokio::runtime::Handle;

use super::columns::QueryColumn;
use super::definition::Schedule;
use super::graph::cycle;
use super::pass::{Order, Pass};
use super::step::{Computed, Job, new_record, upstream_failed, versions_in};
use super::{Derived, DerivedProperties, Graph, Recipe};
use crate::ddl::{kind_of, table};
use crate::history::retention::RetentionChange;
use crate::{Outcome, StatementContext, refresh};

const AUTO: &str = "AUTO";
const FULL: &str = "FULL";
const MODES: [&str; 4] = [AUTO, FULL, "INCREMENTAL", "ADAPTIVE"];

pub(crate) fn create(
    context: &StatementContext,
    create: &Create,
    definition: &DerivedDefinition,
) -> Result<Outcome> {
    let (kind, mut options) = (kind_of(definition.kind)?, create.options.clone());
    let retention = RetentionChange::take(context, &mut options)?;
    let mut recipe = Recipe {
        kind,
        name: context.qualify(kind, &create.name)?,
        owner: context.state().role.clone(),
        properties: take_properties(context, kind, definition, &mut options)?,
    };
    if let Some(outcome) = context.check_create(kind, create)? {
        return Ok(outcome);
    }
    let mut home = recipe.describing(context.engine())?;
    home.replaced_view = context.resolve(kind, &create.name).ok().map(|replaced| replaced.id);
    let bound = refresh::analyze(&home, &*parse_query(&definition.query_text)?)?;
    if kind == ObjectKind::MaterializedView && !bound.is_repeatable() {
        return Err(Error::invalid(
            "A materialized view's query must give the same rows for as long as its tables do not change.",
        ));
    }
    recipe.properties.query_columns = QueryColumn::all_of(&bound);
    recipe.properties.full_reason = full_reason(&recipe.properties.mode, bound.full_reason())?;
    let mut properties =
        table::for_query(context, &definition.columns, (bound.columns(), bound.collations()), options)?;
    properties.derivation = Some(recipe.properties.clone());

    let sources = bound.sources().clone();
    let upstream = upstream(context, &recipe, &sources, home.replaced_view)?;
    let schema = TableSchema { columns: properties.columns.clone() };
    let filling =
        (!recipe.properties.starts_empty).then(|| first_rows(context, recipe, schema, &sources, &upstream));
    let (computed, _pass) = filling.map(|filling| Handle::current().block_on(filling)).transpose()?.unzip();
    let commit = context.create_object(kind, create, properties, move |tx, created| {
        retention.apply(tx, &created.object)?;
        match computed {
            Some(computed) => computed.store(tx, &created.object).map(drop),
            None => {
                let versions = sources.into_iter().map(|source| (source, tx.version())).collect();
                tx.set_source_versions(created.object.id, &versions, false)
            }
        }
    });
    commit.wait()
}

fn take_properties(
    context: &StatementContext,
    kind: ObjectKind,
    definition: &DerivedDefinition,
    options: &mut Options,
) -> Result<DerivedProperties> {
    let mut properties = DerivedProperties {
        query: definition.query_text.clone(),
        query_columns: Vec::new(),
        text: definition.text.clone(),
        settings: context.settings(),
        schedule: Schedule::of_view(),
        mode: AUTO.to_owned(),
        full_reason: None,
        starts_empty: false,
        secure: definition.secure,
        is_clone: false,
    };
    if kind == ObjectKind::DynamicTable {
        properties.schedule = Schedule::default();
        context.store().read(|reader| properties.schedule.set(context, reader, options))?;
        properties.mode = options.take_choice("REFRESH_MODE", &MODES)?.unwrap_or(AUTO).to_owned();
        let starts_empty = options.take_with("INITIALIZE", |text| match text.to_uppercase().as_str() {
            "ON_CREATE" => Some(false),
            "ON_SCHEDULE" => Some(true),
            _ => None,
        });
        properties.starts_empty = starts_empty?.unwrap_or(false);
    }
    Ok(properties)
}

/// `obstacle` is what keeps the query from being refreshed incrementally.
fn full_reason(mode: &str, obstacle: Option<&str>) -> Result<Option<String>> {
    match (mode, obstacle) {
        (FULL, _) => Ok(Some("REFRESH_MODE = FULL was given.".to_owned())),
        (AUTO, _) | (_, None) => Ok(obstacle.map(str::to_owned)),
        (_, Some(obstacle)) => Err(Error::invalid(format!(
            "The dynamic table cannot be refreshed incrementally. {obstacle} Use REFRESH_MODE = AUTO or FULL."
        ))),
    }
}

/// The sources that the new table pulls. Fails if they lead back to the table that it replaces, or lag by more.
pub(super) fn upstream(
    context: &StatementContext,
    recipe: &Recipe,
    sources: &BTreeSet<ObjectId>,
    replaced: Option<ObjectId>,
) -> Result<Vec<ObjectId>> {
    let mut upstream = Vec::new();
    for &source in sources {
        let found = context.store().read(|reader| Derived::find(reader, source))?;
        upstream.extend(found.filter(|found| recipe.pulls(&found.recipe)).map(|_| source));
    }
    let graph = Graph::of(context.engine(), &upstream)?;
    if graph.0.iter().any(|node| Some(node.derived.object.id) == replaced) {
        return Err(cycle(recipe));
    }
    graph.check_lag(recipe).map(|()| upstream)
}

/// The pass must last until they are stored.
async fn first_rows(
    context: &StatementContext,
    recipe: Recipe,
    schema: TableSchema,
    sources: &BTreeSet<ObjectId>,
    upstream: &[ObjectId],
) -> Result<(Computed, Pass)> {
    let order = Order::by(context, upstream, RefreshTrigger::Creation);
    let pass = order.run().await?;
    if let Some(error) = pass.results.values().find_map(|result| result.as_ref().err()) {
        return Err(upstream_failed(error));
    }
    let (data, to) = (pass.data, versions_in(pass.data, sources, &pass.results));
    let record = new_record(ObjectId::ACCOUNT, &recipe, order.trigger, data, true);
    let reinit_reason = Some("It had no rows yet.");
    let job = Job { recipe, schema, target: None, from: None, to, data, reinit_reason, record };
    match job.run(&order, |_, computed| Ok(computed)).await {
        Err(error) if error.code() == ErrorCode::Conflict => Err(context.restart()),
        computed => Ok((computed?, pass)),
    }
}
