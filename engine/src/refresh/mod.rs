//! Brings the rows of a dynamic table or a materialized view from some versions of its sources to later ones.
//!
//! Nothing is committed here. The changes to the target and to its state are prepared, and go into one commit of the
//! caller's, which also records how far they got.

mod digest;
mod edit;
mod follow;
mod pairing;
mod sources;
mod state;

use std::collections::BTreeMap;
use std::sync::Arc;

use moulin_query::Derivation;
use moulin_sql::ast;
use moulin_storage::partition::PartitionFiles;
use moulin_storage::{Object, ObjectId, RowChanges, TableSchema, TableSnapshot, Transaction};
use moulin_types::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::StatementContext;
use follow::Follower;
use sources::Sources;
use state::StateChanges;

pub(crate) type Versions = BTreeMap<ObjectId, u64>;

/// What a target's rows were computed from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub versions: Versions,
    /// See [`Derivation::shape`].
    pub shape: String,
}

pub(crate) struct Refresh<'a> {
    /// The query's columns are cast to these, by position.
    pub schema: &'a TableSchema,
    /// With the catalog's version when `from` was read. `None` if it is yet to be created.
    pub target: Option<(ObjectId, u64)>,
    /// `None` to compute everything.
    pub from: Option<&'a Progress>,
    /// One for each of [`Derivation::sources`].
    pub to: Versions,
    pub is_incremental: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RefreshAction {
    NoData,
    /// An incremental table had to be computed anew, in whole or in part.
    Reinitialize,
    Full,
    Incremental,
}

impl RefreshAction {
    pub fn label(self) -> &'static str {
        match self {
            Self::NoData => "NO_DATA",
            Self::Reinitialize => "REINITIALIZE",
            Self::Full => "FULL",
            Self::Incremental => "INCREMENTAL",
        }
    }
}

/// A refresh whose files are written. Dropping it deletes them.
pub(crate) struct Prepared {
    pub action: RefreshAction,
    /// Why it was [`RefreshAction::Reinitialize`], provided that it had a start of the same shape.
    pub reinit_reason: Option<&'static str>,
    /// An updated row counts in both.
    pub inserted: u64,
    pub deleted: u64,
    pub progress: Progress,
    /// The target's rows, and what becomes of them.
    target: Option<(TableSnapshot, RowChanges)>,
    state: StateChanges,
    files: Arc<PartitionFiles>,
}

impl Prepared {
    /// Fails with a conflict if another commit has changed the rows meanwhile.
    pub fn apply(self, tx: &Transaction, table: &Object) -> Result<()> {
        let Some((_, changes)) = self.target else { return Ok(()) };
        self.state.apply(tx, &self.files, table)?;
        tx.change_rows(&self.files, RowChanges { table: table.id, ..changes })
    }

    /// The target as the refresh would leave it, unless that is as it is. It can be read while this is kept.
    pub fn preview(&self) -> Option<TableSnapshot> {
        self.target.as_ref().map(|(before, changes)| changes.preview(before).0)
    }
}

/// Binds a defining query, and reads no rows. Blocks.
pub(crate) fn analyze(context: &StatementContext, query: &ast::Query) -> Result<Derivation> {
    context.bind(|bind| Derivation::bind(query, bind))
}

/// Blocks. The caller's pin must be older than the versions that it chose.
pub(crate) fn compute(
    context: &StatementContext,
    derivation: Derivation,
    refresh: Refresh,
) -> Result<Prepared> {
    let Refresh { schema, target, from, to, is_incremental } = refresh;
    let is_incremental = is_incremental && derivation.full_reason().is_none();
    if let Some(source) = derivation.sources().iter().find(|source| !to.contains_key(source)) {
        return Err(Error::internal(format_args!("a refresh has no version of table {source}")));
    }
    let progress = Progress { versions: to, shape: derivation.shape().to_owned() };
    let from =
        from.filter(|from| target.is_some() && derivation.is_repeatable() && from.shape == progress.shape);
    let mut sources = Sources::new(context.store(), derivation.sources(), from, &progress)?;
    let mut prepared = Prepared {
        action: RefreshAction::NoData,
        reinit_reason: None,
        inserted: 0,
        deleted: 0,
        progress: progress.clone(),
        target: None,
        state: StateChanges::Changed(Vec::new()),
        files: Arc::clone(context.store().files()),
    };
    if sources.are_tracked() && !sources.any_changed(derivation.sources()) {
        return Ok(prepared);
    }

    let (mut steps, planner) = derivation.into_steps(schema, is_incremental, context.queries()?)?;
    let last = steps.pop().ok_or_else(|| Error::internal("a refresh has no steps"))?;
    let (before, kept) = context.store().read(|reader| {
        let Some((table, version)) = target else { return Ok((last.outline.clone(), None)) };
        let is_kept = is_incremental && sources.are_tracked();
        let kept = if is_kept { state::read(reader, (table, version), &steps)? } else { None };
        Ok((reader.snapshot_at(table, version)?, kept))
    })?;
    let mut follower = Follower::new(context, planner, kept.is_some());
    let stored = kept.clone().unwrap_or_else(|| steps.iter().map(|step| step.outline.clone()).collect());
    let mut state = Vec::new();
    for (step, before) in steps.iter().zip(stored) {
        let changes = follower.follow(step, &sources, &before)?;
        sources.add_step(step.outline.table_id, before, &changes);
        state.push(changes);
    }
    let changes = follower.follow(&last, &sources, &before)?;

    prepared.action = match (is_incremental, follower.has_recomputed) {
        (false, _) => RefreshAction::Full,
        (true, true) => RefreshAction::Reinitialize,
        (true, false) => RefreshAction::Incremental,
    };
    prepared.reinit_reason = (prepared.action == RefreshAction::Reinitialize).then(|| match &kept {
        Some(_) => "The changes were too many, or could not be computed by themselves.",
        None if sources.are_tracked() => "The results that are stored beside it were missing.",
        None => "Changes of a source had expired before they were read.",
    });
    prepared.inserted = changes.updated.iter().chain(&changes.inserted).map(|new| new.rows).sum();
    prepared.deleted = changes.deleted.iter().map(|deletion| deletion.positions.len()).sum();
    prepared.target = Some((before, changes));
    prepared.state = match kept {
        Some(_) => StateChanges::Changed(state),
        None => {
            StateChanges::Replaced(steps.into_iter().map(|step| step.outline.schema).zip(state).collect())
        }
    };
    Ok(prepared)
}
