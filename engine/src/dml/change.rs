//! UPDATE, DELETE and MERGE. They write the positions of the rows that go, and the rows that come.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::Int64Type;
use moulin_query::RowsPlan;
use moulin_sql::ast::Expr;
use moulin_sql::{Change, ChangeClause, ChangeVerb, RowAction};
use moulin_storage::{Addresses, Deletion, Privilege, RowChanges, TableSnapshot};
use moulin_types::cast::{CastMode, cast_value};
use moulin_types::{Error, ErrorCode, Result, SqlType, Value, excerpt};

use super::insert::Target;
use super::write::{RowWriter, Write, counts, for_each_batch};
use crate::history::stream;
use crate::{Outcome, StatementContext, StatementKind};

pub(crate) fn change(context: &StatementContext, change: &Change) -> Result<Outcome> {
    let target = Target::resolve(context, &change.table, &privileges(change))?;
    context.lock(&target.table)?;
    let (snapshot, RowsPlan { plan, places }) = context.bind(|bind| {
        let snapshot = target.snapshot(context, bind)?;
        let plan = context.queries()?.plan_change(change, (target.name.clone(), snapshot.clone()), bind)?;
        Ok((snapshot, plan))
    })?;
    let is_protected = plan.hides_something();
    if change.verb == ChangeVerb::Delete
        && change.sources.is_empty()
        && change.condition.is_none()
        && !is_protected
    {
        let deleted = snapshot.live_rows();
        context.write(vec![Write::replacing(snapshot, Vec::new())])?;
        return counts(StatementKind::Delete, [("rows deleted", deleted)]);
    }

    let mut tally = Tally::new(context, change, &snapshot, is_protected)?;
    for_each_batch(context, plan, |batch| tally.take(&batch, &places))?;
    let Tally { inserted, updated, gone, multi_joined, .. } = tally;
    let by_action = [
        (RowAction::Insert, "rows inserted", inserted.rows),
        (RowAction::Update, "rows updated", updated.rows),
        (RowAction::Delete, "rows deleted", gone.count() - updated.rows),
    ];
    let deleted = gone.into_deletions(snapshot.partitions);
    stream::keep_deleted_rows(context, (snapshot.table_id, &snapshot.schema), &deleted)?;
    context.write(vec![Write::Change(RowChanges {
        table: snapshot.table_id,
        read_version: snapshot.version,
        deleted,
        updated: updated.finish()?,
        inserted: inserted.finish()?,
    })])?;
    let written = by_action
        .into_iter()
        .filter(|(action, ..)| change.clauses.iter().any(|clause| clause.action == *action));
    let written = written.map(|(_, name, count)| (name, count));
    match change.verb {
        ChangeVerb::Update => counts(
            StatementKind::Update,
            written.chain([("multi-joined rows updated", multi_joined.count())]),
        ),
        ChangeVerb::Delete => counts(StatementKind::Delete, written),
        ChangeVerb::Merge => counts(StatementKind::Merge, written),
    }
}

/// Counts and errors tell of the rows that a statement looks at, so looking takes SELECT.
fn privileges(change: &Change) -> Vec<Privilege> {
    let privilege = |clause: &ChangeClause| match clause.action {
        RowAction::Insert => Privilege::Insert,
        RowAction::Update => Privilege::Update,
        RowAction::Delete => Privilege::Delete,
    };
    let mut values = change.clauses.iter().flat_map(|clause| clause.assignments.values.iter().flatten());
    let looks = !change.sources.is_empty() || change.condition.is_some() || values.any(may_read_a_column);
    change.clauses.iter().map(privilege).chain(looks.then_some(Privilege::Select)).collect()
}

/// False only of what is made of literals, since a column can be read in many ways, `*` among them.
fn may_read_a_column(value: &Expr) -> bool {
    match value {
        Expr::Value(_) | Expr::TypedString(_) => false,
        Expr::Identifier(word) => word.quote_style.is_some() || !word.value.eq_ignore_ascii_case("DEFAULT"),
        Expr::Cast { expr, .. } | Expr::UnaryOp { expr, .. } | Expr::Nested(expr) => may_read_a_column(expr),
        _ => true,
    }
}

/// Sorts the rows of a change's query by what becomes of them. The first to reach a target row decides its fate.
struct Tally<'a> {
    context: &'a StatementContext,
    change: &'a Change,
    target: &'a TableSnapshot,
    refuses_duplicates: bool,
    /// The target's rows may have values that are masked, which no message must quote.
    is_protected: bool,
    inserted: RowWriter,
    updated: RowWriter,
    /// The target rows that are deleted or updated, and those of them that are updated.
    gone: Addresses,
    replaced: Addresses,
    multi_joined: Addresses,
}

impl<'a> Tally<'a> {
    fn new(
        context: &'a StatementContext,
        change: &'a Change,
        target: &'a TableSnapshot,
        is_protected: bool,
    ) -> Result<Self> {
        let parameter = format!("ERROR_ON_NONDETERMINISTIC_{}", change.verb.keyword());
        Ok(Self {
            context,
            change,
            target,
            is_protected,
            refuses_duplicates: change.verb != ChangeVerb::Delete
                && context.state().parameters.flag(&parameter),
            inserted: RowWriter::new(context, &target.schema)?,
            updated: RowWriter::new(context, &target.schema.with_row_ids())?,
            gone: Addresses::default(),
            replaced: Addresses::default(),
            multi_joined: Addresses::default(),
        })
    }

    fn take(&mut self, batch: &RecordBatch, places: &[Vec<usize>]) -> Result<()> {
        let [clauses, addresses] = [0, 1].map(|value| {
            batch.column(places[self.change.clauses.len()][value]).as_primitive::<Int64Type>().values()
        });
        // For each clause, the rows whose values it stores.
        let mut stored = vec![vec![false; batch.num_rows()]; self.change.clauses.len()];
        for (row, (&clause, &address)) in clauses.iter().zip(addresses.iter()).enumerate() {
            stored[clause as usize][row] = match self.change.clauses[clause as usize].action {
                RowAction::Insert => true,
                action if self.gone.insert(address) => {
                    action == RowAction::Update && self.replaced.insert(address)
                }
                // Deleting a row twice has one outcome.
                RowAction::Delete if !self.replaced.contains(address) => false,
                _ if self.refuses_duplicates => return Err(self.duplicate(address)?),
                _ => {
                    self.multi_joined.insert(address);
                    false
                }
            };
        }
        for ((clause, places), stored) in self.change.clauses.iter().zip(places).zip(stored) {
            let writer =
                if clause.action == RowAction::Insert { &mut self.inserted } else { &mut self.updated };
            writer.write(batch, places, &BooleanArray::from(stored)).map_err(|error| match error.code() {
                ErrorCode::CheckViolated | ErrorCode::NullInNotNull => error,
                _ if self.is_protected => error.concealed(),
                _ => error,
            })?;
        }
        Ok(())
    }

    /// The error for a target row that several source rows would change.
    fn duplicate(&self, address: i64) -> Result<Error> {
        const MESSAGE: &str = "Duplicate row detected during DML action";
        if self.is_protected {
            return Ok(Error::new(ErrorCode::DuplicateRow, MESSAGE));
        }
        let (mut only, mut values) = (Addresses::default(), Vec::new());
        only.insert(address);
        for Deletion { mut partition, positions } in only.into_deletions(self.target.partitions.clone()) {
            partition.deleted = Arc::new(partition.all_positions() - positions);
            for row in self.context.store().read_partition(&partition, &self.target.schema)? {
                for (column, array) in self.target.schema.columns.iter().zip(row?.columns()) {
                    values.push(self.shown(&Value::at(column.sql_type, array, 0), column.sql_type));
                }
            }
        }
        let message = format!("{MESSAGE}\nRow Values: [{}]", values.join(", "));
        Ok(Error::new(ErrorCode::DuplicateRow, message))
    }

    fn shown(&self, value: &Value, sql_type: SqlType) -> String {
        match (value, cast_value(value, sql_type, SqlType::TEXT, self.context.formats(), CastMode::Strict)) {
            (Value::Text(text), _) => format!("\"{}\"", excerpt(text.as_bytes())),
            (_, Ok(Value::Text(text))) => excerpt(text.as_bytes()).into_owned(),
            _ => "NULL".to_owned(),
        }
    }
}
