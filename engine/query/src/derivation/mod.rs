//! The query that defines a dynamic table or a materialized view, and the plans that keep its result up to date.
//!
//! The query is cut into [`Step`]s at its aggregations and windows. Each step has a table for its rows, which the
//! steps above it read like any other. So what was once computed is never computed a second time in order to be
//! deleted, and nothing depends on how a tie was broken or a float was rounded.

mod merge;
mod planner;
mod prune;
mod shape;
mod step;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use moulin_sql::ast;
use moulin_storage::{ObjectId, TableSchema};
use moulin_types::{Error, Result, ResultColumn, SqlType};

use crate::bind::{Binder, BoundQuery, Output};
use crate::formula::NoNames;
use crate::tree::{ColumnId, FlattenColumn, Forms, Kernel, Op, Relation, Scalar, WindowFunction};
use crate::{BindContext, QueryRuntime};

pub use planner::Planner;
pub use step::{Method, Step};

/// A defining query, bound to its tables' columns but to none of their rows.
pub struct Derivation {
    binder: Binder<'static>,
    context: BindContext<'static>,
    relation: Relation,
    values: Vec<Scalar>,
    columns: Vec<ResultColumn>,
    collations: Vec<Option<String>>,
    sources: BTreeSet<ObjectId>,
    full_reason: Option<String>,
    is_repeatable: bool,
    shape: String,
}

impl Derivation {
    /// Blocking: it reads the catalog.
    pub fn bind(query: &ast::Query, context: &BindContext) -> Result<Self> {
        let (BoundQuery { mut relation, outputs }, binder) = Binder::new(context).derivation(query)?;
        let (mut columns, mut values) = (Vec::new(), Vec::new());
        for Output { name, value } in outputs {
            let stored =
                if value.sql_type == SqlType::Null { &binder.typer.text(value.clone())? } else { &value };
            columns.push(ResultColumn { name, sql_type: stored.sql_type, nullable: value.nullable });
            values.push(value);
        }
        let mut read = values.iter().flat_map(Scalar::columns).collect::<HashSet<_>>();
        prune::prune(&mut relation, read.clone());
        relation.note_reads(&mut read);
        let mut unrepeatable = binder.typer.fleeting.get();
        let mut untrackable = None;
        relation.visit(&mut |operator| {
            unrepeatable = unrepeatable.or_else(|| why_unrepeatable(operator));
            untrackable = untrackable.or_else(|| why_untrackable(operator, &read));
        });
        Ok(Self {
            context: BindContext {
                names: &NoNames,
                formats: Arc::clone(&context.formats),
                now: context.now,
                binds: &[],
                nulls_are_least: context.nulls_are_least,
                profile: Arc::clone(&context.profile),
            },
            collations: values.iter().map(|value| value.specification().map(str::to_owned)).collect(),
            sources: relation.tables(),
            full_reason: unrepeatable.or(untrackable).map(|reason| format!("The query {reason}.")),
            is_repeatable: unrepeatable.is_none(),
            shape: shape::of(&relation, &values, &context.formats),
            binder,
            relation,
            values,
            columns,
        })
    }

    pub fn columns(&self) -> &[ResultColumn] {
        &self.columns
    }

    /// The specification of each column's collation.
    pub fn collations(&self) -> &[Option<String>] {
        &self.collations
    }

    /// The stored tables that it reads, through views and policies.
    pub fn sources(&self) -> &BTreeSet<ObjectId> {
        &self.sources
    }

    /// Why it cannot be refreshed incrementally, as a sentence.
    pub fn full_reason(&self) -> Option<&str> {
        self.full_reason.as_deref()
    }

    /// Whether a result stays right for as long as the sources and the [shape](Self::shape) do not change.
    pub fn is_repeatable(&self) -> bool {
        self.is_repeatable
    }

    /// Two queries with one shape compute the same from the same columns of the same tables.
    pub fn shape(&self) -> &str {
        &self.shape
    }

    /// Whether a policy is at work in it, or a secure view or function.
    pub fn hides_something(&self) -> bool {
        self.binder.secrecy.hides_something
    }

    /// The steps in the order in which they must run. The last gives the rows of `target`, and is the only one unless
    /// `is_incremental`, which a query with a [reason against it](Self::full_reason) must not be given.
    pub fn into_steps<'a>(
        self,
        target: &TableSchema,
        is_incremental: bool,
        runtime: &'a QueryRuntime,
    ) -> Result<(Vec<Step>, Planner<'a>)> {
        let Self { mut binder, context, relation, values, .. } = self;
        if values.len() != target.columns.len() {
            return Err(Error::internal("a query has other columns than its table"));
        }
        let mut stored = Vec::new();
        for (value, column) in values.into_iter().zip(&target.columns) {
            stored.push((binder.new_column(), binder.typer.assign(value, column.sql_type, &column.name)?));
        }
        let steps = step::cut(&mut binder, relation, stored, target, is_incremental);
        Ok((steps, Planner { binder, context, runtime }))
    }
}

fn why_unrepeatable(operator: &Relation) -> Option<&'static str> {
    let is_volatile = |value: &Scalar| match &value.op {
        Op::Window(window) => {
            matches!(window.function, WindowFunction::Kernel(Kernel { forms: Forms::Volatile, .. }))
                || value.is_volatile()
        }
        _ => value.is_volatile(),
    };
    match operator {
        Relation::Source { .. } => Some("reads files, whose changes are not tracked"),
        Relation::Sequence { time_limit: Some(_), .. } => Some("has a TIMELIMIT"),
        Relation::Number { seed: Some(_), .. } => Some("has SAMPLE"),
        _ if operator.scalars().into_iter().any(is_volatile) => {
            Some("calls a function that can give a new value each time")
        }
        _ => None,
    }
}

fn why_untrackable(operator: &Relation, read: &HashSet<ColumnId>) -> Option<&'static str> {
    match operator {
        Relation::Limit { .. } => Some("has LIMIT, or asks whether an uncorrelated subquery has rows"),
        Relation::Recursive { .. } | Relation::PreviousRound { .. } => Some("is recursive"),
        Relation::Sequence { .. } => Some("reads a GENERATOR"),
        Relation::Shared(rows) if rows.picks_few_rows() => Some("has LIMIT"),
        Relation::Shared(_) | Relation::Number { .. } => {
            Some("has a correlated subquery that is no plain join")
        }
        Relation::Window { columns, .. } if step::partition_keys(columns).is_empty() => {
            Some("has a window function without PARTITION BY")
        }
        Relation::Flatten { columns, .. } if read.contains(&columns[FlattenColumn::Seq as usize]) => {
            Some("reads the SEQ column of a table function")
        }
        _ => None,
    }
}
