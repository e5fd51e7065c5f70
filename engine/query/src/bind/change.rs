//! The queries behind UPDATE, DELETE, MERGE and multi-table INSERT. Each says, row by row, what to write.

use std::collections::{BTreeMap, BTreeSet};

use datafusion::logical_expr::Operator;
use moulin_sql::{Assignments, Change, ChangeClause, ChangeVerb, MultiInsert, RowAction, ast};
use moulin_storage::{Column, TableSchema, TableSnapshot};
use moulin_types::{Error, Result, SqlType};

use super::query::is_keyword;
use super::source::field_names;
use super::values::check_width;
use super::{Binder, BoundQuery, Output, Scope};
use crate::tree::{JoinKind, Relation, Scalar};
use crate::{ColumnSource, TargetColumn};

/// The rows that a change considers, and the names that its clauses may use.
struct Candidates {
    rows: Relation,
    source: Scope<'static>,
    both: Scope<'static>,
    /// The target's columns, unmasked, which are NULL for a source row without a match, as are the next two.
    old: Vec<Scalar>,
    row_id: Scalar,
    address: Scalar,
}

/// A query, and for each of its statement's rows of values, the column that has each value.
type Placed = (BoundQuery, Vec<Vec<usize>>);

impl Binder<'_> {
    /// See [`QueryRuntime::plan_change`](crate::QueryRuntime::plan_change). `name` is the table's full name.
    pub fn change(&mut self, change: &Change, name: &[String], target: TableSnapshot) -> Result<Placed> {
        let clause_exprs = change
            .clauses
            .iter()
            .flat_map(|clause| clause.condition.iter().chain(clause.assignments.values.iter().flatten()));
        let in_exprs = change.condition.iter().chain(clause_exprs).flat_map(field_names);
        let fields: BTreeSet<_> = in_exprs.chain(field_names(&change.sources)).collect();
        self.fields = Some(fields.into_iter().collect());

        let columns = target.schema.columns.clone();
        let Candidates { rows, source, both, old, row_id, address } =
            self.candidates(change, name, target)?;
        let inserts = change.clauses.iter().any(|clause| clause.action == RowAction::Insert);
        let (mut choices, mut results) = (Vec::new(), Vec::new());
        for (ChangeClause { action, condition, assignments }, position) in change.clauses.iter().zip(0..) {
            let is_insert = *action == RowAction::Insert;
            let scope = if is_insert { &source } else { &both };
            let is_its_kind = address.clone().test_null().negate_if(!is_insert);
            let condition = condition.as_ref().map(|condition| self.condition_of(condition, scope, "WHEN"));
            // Unlike AND, CASE keeps a condition from failing on rows of the other kind.
            let applies = match (inserts, condition.transpose()?) {
                (true, Some(condition)) => Scalar::choose(is_its_kind, condition, Scalar::boolean(false)),
                (true, None) => is_its_kind,
                (false, condition) => condition.unwrap_or_else(|| Scalar::boolean(true)),
            };
            choices.push((applies, Scalar::integer(position)));
            results.push(match action {
                RowAction::Delete => None,
                RowAction::Update => {
                    Some(self.assigned(&columns, assignments, scope, &source, Some(&old))?)
                }
                RowAction::Insert => Some(self.assigned(&columns, assignments, scope, &source, None)?),
            });
        }
        let (rows, clause) = match &choices[..] {
            [(applies, position)] if *applies == Scalar::boolean(true) => (rows, position.clone()),
            _ => {
                let mut clause = self.typer.case(choices, Scalar::null(SqlType::Null))?;
                let rows = self.join_subqueries(rows, [&mut clause].into_iter())?;
                let read = results.iter().flatten().flatten().chain([&row_id, &address]);
                let (rows, clause) = self.with_column(rows, read, &both, clause);
                (rows.filter(vec![clause.clone().test_null().negate_if(true)]), clause)
            }
        };

        let mut values = Vec::new();
        for ((result, ChangeClause { action, .. }), position) in
            results.into_iter().zip(&change.clauses).zip(0..)
        {
            let mut row = result.unwrap_or_default();
            if change.clauses.len() > 1 {
                row = self.only_if(&clause.clone().compare(Operator::Eq, Scalar::integer(position)), row)?;
            }
            row.extend((*action == RowAction::Update).then(|| row_id.clone()));
            values.push(row);
        }
        values.push(vec![clause, address]);
        self.placed(rows, values)
    }

    /// See [`QueryRuntime::plan_multi_insert`](crate::QueryRuntime::plan_multi_insert).
    pub fn multi_insert(&mut self, insert: &MultiInsert, tables: &[TableSchema]) -> Result<Placed> {
        let BoundQuery { relation, outputs } = self.query(&insert.source, None)?;
        let source: Vec<_> = outputs.iter().map(|output| output.value.clone()).collect();
        let scope = Scope::of_table(&[], outputs, None);
        let mut conditions = Vec::new();
        for condition in &insert.conditions {
            conditions.push(self.condition_of(condition, &scope, "WHEN")?);
        }
        let (yes, no) = (Scalar::boolean(true), Scalar::boolean(false));
        let unless = |earlier: &[Scalar], then: Scalar| {
            self.typer.case(earlier.iter().map(|condition| (condition.clone(), no.clone())).collect(), then)
        };
        let takes = insert.targets.iter().map(|target| match target.condition {
            Some(index) if insert.first => unless(&conditions[..index], conditions[index].clone()),
            Some(index) => Ok(conditions[index].clone()),
            None => unless(&conditions, yes.clone()),
        });
        let takes: Vec<_> = takes.collect::<Result<_>>()?;

        let mut values = Vec::new();
        for ((target, table), takes) in insert.targets.iter().zip(tables).zip(takes) {
            let targets = TargetColumn::all(&table.columns, &target.assignments.columns)?;
            let row = match &target.assignments.values {
                Some(exprs) => self.row_of(&targets, exprs, &scope, None)?,
                None => self.row_from(&targets, source.iter().cloned().map(Some).collect(), None)?,
            };
            let mut row = if takes == yes { row } else { self.only_if(&takes, row)? };
            row.push(takes);
            values.push(row);
        }
        self.placed(relation, values)
    }

    /// Keeps values from being computed, and so from failing, for rows that will not store them.
    fn only_if(&mut self, condition: &Scalar, values: Vec<Scalar>) -> Result<Vec<Scalar>> {
        let guard = |value: Scalar| {
            if value.as_column().is_some() || value.as_literal().is_some() {
                return Ok(value);
            }
            let other = Scalar::null(value.sql_type);
            self.count_copy(condition.size()).map(|()| Scalar::choose(condition.clone(), value, other))
        };
        values.into_iter().map(guard).collect()
    }

    /// Gives each distinct value one column, since planning time grows with the square of their number.
    fn placed(&mut self, relation: Relation, values: Vec<Vec<Scalar>>) -> Result<Placed> {
        let mut outputs: Vec<Output> = Vec::new();
        let mut place = |value: Scalar| {
            outputs.iter().position(|output| output.value == value).unwrap_or_else(|| {
                outputs.push(Output { name: String::new(), value });
                outputs.len() - 1
            })
        };
        let places = values.into_iter().map(|row| row.into_iter().map(&mut place).collect()).collect();
        Ok((self.project(BoundQuery { relation, outputs }, Vec::new())?, places))
    }

    fn candidates(&mut self, change: &Change, name: &[String], target: TableSnapshot) -> Result<Candidates> {
        let (BoundQuery { relation: target, mut outputs }, mut old) =
            self.stored_table(target.with_row_ids().with_addresses())?;
        outputs.iter_mut().for_each(|output| output.value.nullable = true);
        let mut hidden = || outputs.pop().map(|output| output.value).expect("two columns were added");
        let (address, row_id) = (hidden(), hidden());
        old.truncate(outputs.len());
        old.iter_mut().for_each(|value| value.nullable = true);
        let name = change.alias.as_ref().map_or(name, std::slice::from_ref);

        let (source_rows, source) = self.tables(&change.sources, None)?;
        let mut both = source.clone();
        both.columns.splice(..0, Scope::of_table(name, outputs, None).columns);
        let keyword = if change.verb == ChangeVerb::Merge { "ON" } else { "WHERE" };
        let condition = match &change.condition {
            Some(condition) => self.condition_of(condition, &both, keyword)?,
            None => Scalar::boolean(true),
        };
        // With the source first, its keys are known before the target is read, and skip most of that.
        let rows = if change.sources.is_empty() {
            self.filter(target, condition)?
        } else if change.clauses.iter().any(|clause| clause.action == RowAction::Insert) {
            self.join_on(source_rows, JoinKind::Left, target, condition.into_conjuncts())?
        } else {
            self.join_on(source_rows, JoinKind::Inner, target, condition.into_conjuncts())?
        };
        Ok(Candidates { rows, source, both, old, row_id, address })
    }

    fn condition_of(&mut self, condition: &ast::Expr, scope: &Scope, clause: &str) -> Result<Scalar> {
        let condition = self.row_expr(condition, scope, clause)?;
        self.typer.condition(condition)
    }

    /// Computes `value` once for each row. The columns that `read` uses stay readable, and for its subqueries
    /// those of `scope`.
    fn with_column<'v>(
        &mut self,
        rows: Relation,
        read: impl Iterator<Item = &'v Scalar> + Clone,
        scope: &'v Scope,
        value: Scalar,
    ) -> (Relation, Scalar) {
        let (own, mut kept) = (rows.columns(), BTreeMap::new());
        let in_scope = if read.clone().any(Scalar::has_subquery) { &scope.columns[..] } else { &[] };
        for scalar in read.chain(in_scope.iter().map(|entry| &entry.value)) {
            scalar.visit(&mut |node| {
                if let Some(id) = node.as_column().filter(|id| own.contains(id)) {
                    kept.insert(id.0, (id, node.clone()));
                }
            });
        }
        let id = self.new_column();
        let column = value.read_from(id);
        (rows.project(kept.into_values().chain([(id, value)]).collect()), column)
    }

    /// The row that a clause writes. Columns that it leaves out keep their `old` values, or get their defaults.
    fn assigned(
        &mut self,
        columns: &[Column],
        assignments: &Assignments,
        scope: &Scope,
        source: &Scope,
        old: Option<&[Scalar]>,
    ) -> Result<Vec<Scalar>> {
        let targets = TargetColumn::all(columns, &assignments.columns)?;
        if let Some(exprs) = &assignments.values {
            return self.row_of(&targets, exprs, scope, old);
        }
        let outputs = source.expand(&[])?;
        let mismatch =
            || Error::invalid("ALL BY NAME needs a source with the same column names as the target.");
        if outputs.len() != columns.len() {
            return Err(mismatch());
        }
        let namesake = |column: &Column| {
            let output = outputs.iter().find(|output| output.name == column.name).ok_or_else(mismatch)?;
            Ok(Some(output.value.clone()))
        };
        self.row_from(&targets, columns.iter().map(namesake).collect::<Result<_>>()?, old)
    }

    fn row_of(
        &mut self,
        targets: &[TargetColumn],
        exprs: &[ast::Expr],
        scope: &Scope,
        old: Option<&[Scalar]>,
    ) -> Result<Vec<Scalar>> {
        let clause = if old.is_some() { "SET" } else { "VALUES" };
        let given = exprs.iter().map(|expr| {
            (!is_keyword(expr, "DEFAULT")).then(|| self.row_expr(expr, scope, clause)).transpose()
        });
        let given = given.collect::<Result<_>>()?;
        self.row_from(targets, given, old)
    }

    /// A given value of `None` is the keyword DEFAULT.
    fn row_from(
        &mut self,
        targets: &[TargetColumn],
        given: Vec<Option<Scalar>>,
        old: Option<&[Scalar]>,
    ) -> Result<Vec<Scalar>> {
        check_width(
            targets.iter().filter(|target| target.source != ColumnSource::Default).count(),
            given.len(),
        )?;
        let value = |(index, target): (usize, &TargetColumn)| {
            let value = match target.source {
                ColumnSource::Query(position) => given[position].clone(),
                ColumnSource::Default => old.map(|old| old[index].clone()),
            };
            let value = value.map_or_else(|| self.default_of(target), Ok)?;
            self.typer.assign(value, target.sql_type, &target.name)
        };
        targets.iter().enumerate().map(value).collect()
    }
}
