//! Turns the syntax tree into the typed tree, under Snowflake's rules for names.
//!
//! Syntax nodes are taken apart field by field, with no `..` over anything that has a meaning: what the
//! binder does not implement it refuses by name.

mod asof;
mod call;
mod change;
mod changes;
mod expr;
mod from;
mod grouping;
mod grouping_sets;
mod handled_table;
mod interpolation;
mod lambda;
mod lateral;
mod layout;
mod literal;
mod outer_marker;
mod past;
mod pivot;
mod policy;
mod query;
mod recursion;
mod routine;
mod sample;
mod scope;
mod search;
mod secure;
mod select;
mod sequence;
mod source;
mod spread;
mod subquery;
mod table_function;
mod tracker;
mod values;
mod variable;
mod view;
mod wildcard;
mod window;

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use moulin_sql::ast;
use moulin_types::{Error, ErrorCode, Result, SqlType, TypedValue, Value, excerpt};

use crate::BindContext;
use crate::lower;
use crate::tree::{ColumnId, Members, Relation, Scalar};
use crate::typing::Typer;

pub(crate) use layout::TableShortcuts;
pub(crate) use scope::Scope;
pub use sequence::SequenceName;
pub(crate) use tracker::{Arm, Tag, Tracker, with_columns_of};
pub use variable::unbound_variable;

/// Aliases and CTEs are copied to each place that uses them, so a short text can stand for a vast tree.
pub(crate) const NODES_MAX: usize = 500_000;
const DEPTH_MAX: usize = 1000;
/// Each join, subquery and window makes the plan deeper, and plans are walked by recursion.
const STEPS_MAX: usize = 1000;

/// Binds one statement.
pub(crate) struct Binder<'a> {
    context: &'a BindContext<'a>,
    pub typer: Typer,
    /// The CTEs in scope, innermost last.
    ctes: Vec<(String, BoundQuery)>,
    /// The statement's names like `$1`, once a query has been met.
    fields: Option<Vec<String>>,
    /// The arguments of the function whose body is being bound, or a formula's inputs.
    pub parameters: Vec<(String, Scalar)>,
    /// Left by a table function, for the join that it is the right side of.
    closing_rows: Option<handled_table::ClosingRows>,
    pub members: Members,
    pub shortcuts: TableShortcuts,
    outlook: past::Outlook,
    /// The query defines a [derived table](crate::Derivation).
    is_derivation: bool,
    pub secrecy: secure::Secrecy,
    /// The part of a column's definition that is being bound.
    in_column: Option<&'static str>,
    column_count: u32,
    copied_nodes: usize,
    steps: usize,
    /// What the statement's SYSTEM$WAIT calls add up to.
    pub wait: Duration,
}

#[derive(Clone)]
pub(crate) struct BoundQuery {
    pub relation: Relation,
    /// Values over the relation's columns, without aggregates or subqueries.
    pub outputs: Vec<Output>,
}

#[derive(Clone)]
pub(crate) struct Output {
    pub name: String,
    pub value: Scalar,
}

impl<'a> Binder<'a> {
    pub fn new(context: &'a BindContext<'a>) -> Self {
        let typer = Typer::new(Arc::clone(&context.formats));
        Self {
            context,
            typer,
            ctes: Vec::new(),
            fields: None,
            parameters: Vec::new(),
            closing_rows: None,
            members: Members::new(),
            shortcuts: TableShortcuts::new(),
            outlook: past::Outlook::default(),
            is_derivation: false,
            secrecy: secure::Secrecy::default(),
            in_column: None,
            column_count: 0,
            copied_nodes: 0,
            steps: 0,
            wait: Duration::ZERO,
        }
    }

    pub fn new_column(&mut self) -> ColumnId {
        self.column_count += 1;
        ColumnId(self.column_count)
    }

    /// Evaluates an expression that reads no column.
    pub fn constant(&mut self, expr: &ast::Expr) -> Result<TypedValue> {
        evaluate(&self.expr(expr, &Scope::default())?, expr)
    }

    fn row_count(&mut self, expr: &ast::Expr) -> Result<Option<i64>> {
        row_count(&self.constant(expr)?)
    }

    fn count_step(&mut self) -> Result<()> {
        self.steps += 1;
        if self.steps > STEPS_MAX {
            let message = format!("The query has over {STEPS_MAX} joins, subqueries and windows");
            return Err(Error::compilation(ErrorCode::LimitExceeded, message));
        }
        Ok(())
    }

    fn count_copy(&mut self, nodes: usize) -> Result<()> {
        self.copied_nodes += nodes;
        if self.copied_nodes > NODES_MAX { Err(too_complex()) } else { Ok(()) }
    }
}

/// A count of rows, or `None` for NULL and for the empty text that some drivers bind in its place.
fn row_count(given: &TypedValue) -> Result<Option<i64>> {
    let count = match (&given.value, given.sql_type) {
        (Value::Null, _) => return Ok(None),
        (Value::Text(text), _) if text.is_empty() => return Ok(None),
        (Value::Text(text), _) => text.parse().ok(),
        (Value::Number(count), SqlType::Number { scale: 0, .. }) => Some(*count),
        _ => None,
    };
    match count.filter(|count| *count >= 0) {
        Some(count) => Ok(Some(i64::try_from(count).unwrap_or(i64::MAX))),
        None => Err(Error::invalid("Invalid row count: it must be a whole number, and not negative")),
    }
}

pub(crate) fn too_complex() -> Error {
    let message = format!("The query expands to over {NODES_MAX} operations, or nests over {DEPTH_MAX} deep");
    Error::compilation(ErrorCode::LimitExceeded, message)
}

fn evaluate(scalar: &Scalar, source: impl Display) -> Result<TypedValue> {
    if !scalar.is_constant() {
        return Err(Error::invalid(format!("'{}' needs to be constant", brief(source))));
    }
    Ok(TypedValue { sql_type: scalar.sql_type, value: lower::constant(scalar)? })
}

/// Refuses the first of the named features that is present.
fn refuse<const N: usize>(features: [(bool, &str); N]) -> Result<()> {
    features
        .into_iter()
        .find(|(present, _)| *present)
        .map_or(Ok(()), |(_, name)| Err(Error::unsupported(name)))
}

/// A piece of syntax as an error message quotes it.
fn brief(syntax: impl Display) -> String {
    excerpt(syntax.to_string().trim().as_bytes()).into_owned()
}
