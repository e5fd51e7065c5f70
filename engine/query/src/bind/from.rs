//! The FROM clause: tables, table functions, derived tables and joins.

use datafusion::logical_expr::Operator;
use moulin_sql::{ast, fold, object_name};
use moulin_types::{Error, ErrorCode, ObjectName, Result, SqlType};

use super::scope::{Entry, invalid_identifier, simple_name};
use super::sequence::drawing_table;
use super::source::BoundTable;
use super::{Binder, BoundQuery, Output, Scope, brief, refuse};
use crate::TableRef;
use crate::tree::{JoinKind, Relation, Scalar};

/// Rows, and the names of their columns.
type Source<'s> = (Relation, Scope<'s>);

#[derive(Clone, Copy)]
struct How<'a> {
    kind: JoinKind,
    constraint: &'a ast::JoinConstraint,
    /// Makes it an ASOF JOIN.
    match_condition: Option<&'a ast::Expr>,
}

const COMMA: How =
    How { kind: JoinKind::Inner, constraint: &ast::JoinConstraint::None, match_condition: None };

impl Binder<'_> {
    pub(super) fn tables<'s>(
        &mut self,
        from: &[ast::TableWithJoins],
        outer: Option<&'s Scope<'s>>,
    ) -> Result<Source<'s>> {
        let mut source = None;
        for ast::TableWithJoins { relation, joins } in from {
            // A comma joins like CROSS JOIN, so a later ON can read the tables before it. USING and the
            // joins that keep unmatched right rows would change meaning, and bind tighter instead.
            let joins_first = is_lateral(relation) || joins.iter().all(reaches_past_comma);
            let mut joined = match source.take_if(|_| joins_first) {
                Some(left) => self.join_table(left, relation, COMMA, outer)?,
                None if drawing_table(relation).is_some() => self.join_table(
                    (Relation::Unit, Scope { outer, ..Scope::default() }),
                    relation,
                    COMMA,
                    outer,
                )?,
                None => self.table(relation, outer)?,
            };
            for join in joins {
                joined = self.join_table(joined, &join.relation, join_kind(join)?, outer)?;
            }
            source = Some(match source {
                Some(left) => self.join(left, joined, COMMA)?,
                None => joined,
            });
        }
        Ok(source.unwrap_or_else(|| (Relation::Unit, Scope { outer, ..Scope::default() })))
    }

    fn join_table<'s>(
        &mut self,
        left: Source<'s>,
        factor: &ast::TableFactor,
        how: How,
        outer: Option<&'s Scope<'s>>,
    ) -> Result<Source<'s>> {
        if let Some((sequence, alias)) = drawing_table(factor) {
            let is_plain = how.kind == JoinKind::Inner && matches!(how.constraint, ast::JoinConstraint::None);
            refuse([(!is_plain, "GETNEXTVAL in a join with a condition")])?;
            return self.draw_for_rows(left, &sequence?, alias);
        }
        let (rows, Scope { columns, sequence, .. }) =
            self.table(factor, if is_lateral(factor) { Some(&left.1) } else { outer })?;
        let is_function =
            matches!(factor, ast::TableFactor::TableFunction { .. } | ast::TableFactor::Function { .. });
        let closing_rows = self.closing_rows.take().filter(|_| is_function);
        // Without a condition, only FLATTEN's own OUTER keeps a row that it gives nothing for.
        let is_inner = how.kind == JoinKind::Left
            && matches!(how.constraint, ast::JoinConstraint::None)
            && splits_a_value(factor);
        let how = if is_inner { How { kind: JoinKind::Inner, ..how } } else { how };
        let (right_width, right) = (columns.len(), Scope { columns, sequence, ..Scope::default() });
        let (rows, mut scope) = self.join(left, (rows, right), how)?;
        if let Some(closing_rows) = closing_rows {
            let left_width = scope.columns.len() - right_width;
            closing_rows.blank(&mut scope.columns[..left_width]);
        }
        Ok((rows, scope))
    }

    fn join<'s>(
        &mut self,
        (left, mut left_scope): Source<'s>,
        (right, mut right_scope): Source<'s>,
        how: How,
    ) -> Result<Source<'s>> {
        self.count_step()?;
        let How { kind, constraint, match_condition } = how;
        let is_taken = |entry: &&Entry| left_scope.columns.iter().any(|other| other.table == entry.table);
        if let Some(entry) = right_scope
            .columns
            .iter()
            .filter(|entry| entry.position == Some(1) && !entry.table.is_empty())
            .find(is_taken)
        {
            return Err(Error::invalid(format!("duplicate alias '{}'", entry.table.join("."))));
        }
        for (scope, padded_by) in [(&mut left_scope, JoinKind::Right), (&mut right_scope, JoinKind::Left)] {
            if kind == padded_by || kind == JoinKind::Full {
                let values =
                    scope.columns.iter_mut().map(|entry| &mut entry.value).chain(&mut scope.sequence);
                values.for_each(|value| value.nullable = true);
            }
        }
        let shared = match constraint {
            ast::JoinConstraint::Using(names) => names.iter().map(simple_name).collect::<Result<_>>()?,
            ast::JoinConstraint::Natural => {
                let right = right_scope.expand(&[])?;
                let names = left_scope.expand(&[])?.into_iter().map(|output| output.name);
                names.filter(|name| right.iter().any(|output| output.name == *name)).collect()
            }
            ast::JoinConstraint::On(_) | ast::JoinConstraint::None => Vec::new(),
        };
        let (mut columns, mut on) = (Vec::new(), Vec::new());
        for name in shared {
            let (a, b) = (take_shared(&mut left_scope, &name)?, take_shared(&mut right_scope, &name)?);
            on.push(self.typer.compare(a.clone(), Operator::Eq, b.clone())?);
            let value = match kind {
                JoinKind::Right => b,
                JoinKind::Full => self.typer.coalesce(vec![a, b])?,
                _ => a,
            };
            columns.push(Entry {
                table: Vec::new(),
                name,
                position: None,
                value,
                needs_table: false,
                hidden: false,
            });
        }
        columns.extend(left_scope.columns.into_iter().chain(right_scope.columns));
        let mut scope =
            Scope { columns, sequence: left_scope.sequence.or(right_scope.sequence), ..left_scope };
        if let ast::JoinConstraint::On(condition) = constraint {
            let condition = self.row_expr(condition, &scope, "ON")?;
            on = self.typer.condition(condition)?.into_conjuncts();
        }
        let rows = match match_condition {
            Some(condition) => {
                refuse([(!right.outer_columns().is_disjoint(&left.columns()), "a lateral ASOF JOIN")])?;
                let condition = self.row_expr(condition, &scope, "MATCH_CONDITION")?;
                self.asof_join((left, right), condition, on, &mut scope)?
            }
            None => self.join_lateral(left, kind, right, on)?,
        };
        Ok((rows, scope))
    }

    fn table<'s>(&mut self, factor: &ast::TableFactor, outer: Option<&'s Scope<'s>>) -> Result<Source<'s>> {
        let (mut table, mut sequence, mut hidden) = (Vec::new(), None, Vec::new());
        let (mut query, alias) = match factor {
            ast::TableFactor::Table {
                name,
                alias,
                args,
                with_hints,
                version,
                with_ordinality,
                partitions,
                json_path,
                sample,
                index_hints,
            } => {
                refuse([
                    (!with_hints.is_empty() || !index_hints.is_empty(), "table hints"),
                    (version.is_some() && args.is_some(), "time travel on a function"),
                    (*with_ordinality, "WITH ORDINALITY"),
                    (!partitions.is_empty(), "PARTITION"),
                    (json_path.is_some(), "a path after a table"),
                ])?;
                let query;
                (query, hidden) = match self.table_ref(name, args.as_ref())? {
                    TableRef::Named(name) => {
                        let bound = match version {
                            Some(version) => self.versioned_table(&name, version)?,
                            None => self.named_table(&name)?,
                        };
                        table = [name.database, name.schema, Some(name.name)].into_iter().flatten().collect();
                        bound
                    }
                    _ if version.is_some() => return Err(Error::unsupported("time travel on a stage")),
                    other => self.open_table(self.context.names.table(&other)?)?,
                };
                (BoundQuery { relation: self.sample(query.relation, sample.as_ref())?, ..query }, alias)
            }
            ast::TableFactor::Derived { lateral: _, subquery, alias, sample } => {
                let query = self.query(subquery, outer)?;
                (BoundQuery { relation: self.sample(query.relation, sample.as_ref())?, ..query }, alias)
            }
            ast::TableFactor::TableFunction { expr: ast::Expr::Function(function), alias } => {
                (self.table_function(function, outer, &mut sequence)?, alias)
            }
            ast::TableFactor::Function { lateral: _, name, args, with_ordinality, alias } => {
                refuse([(*with_ordinality, "WITH ORDINALITY")])?;
                (self.table_function(&lateral_call(name, args), outer, &mut sequence)?, alias)
            }
            ast::TableFactor::NestedJoin { table_with_joins, alias } => {
                let (relation, scope) = self.tables(std::slice::from_ref(table_with_joins), outer)?;
                if alias.is_none() {
                    return Ok((relation, scope));
                }
                (BoundQuery { relation, outputs: scope.expand(&[])? }, alias)
            }
            ast::TableFactor::Pivot {
                table,
                aggregate_functions,
                value_column,
                value_source,
                default_on_null,
                alias,
            } => {
                let source = self.table(table, outer)?;
                (
                    self.pivot(
                        source,
                        aggregate_functions,
                        value_column,
                        value_source,
                        default_on_null.as_ref(),
                    )?,
                    alias,
                )
            }
            ast::TableFactor::Unpivot { table, value, name, columns, null_inclusion, alias } => {
                let source = self.table(table, outer)?;
                let keep_nulls = *null_inclusion == Some(ast::NullInclusion::IncludeNulls);
                (self.unpivot(source, (value, name), columns, keep_nulls)?, alias)
            }
            ast::TableFactor::MatchRecognize { .. } => return Err(Error::unsupported("MATCH_RECOGNIZE")),
            other => return Err(Error::unsupported(brief(other))),
        };
        if let Some(alias) = alias {
            table = vec![apply_alias(alias, &mut query.outputs)?];
        }
        let scope = Scope::of_table(&table, query.outputs, outer).with_hidden(&table, hidden);
        Ok((query.relation, Scope { sequence, ..scope }))
    }

    fn named_table(&mut self, name: &ObjectName) -> Result<BoundTable> {
        let cte = self.ctes.iter().rev().find(|(cte, _)| name.schema.is_none() && *cte == name.name);
        if let Some((_, query)) = cte {
            let BoundQuery { relation, outputs } = query.clone();
            self.count_copy(relation.size())?;
            // Each use has columns of its own, so that a CTE can be joined with itself.
            let (columns, outputs) = self.store(outputs);
            return Ok((BoundQuery { relation: relation.project(columns), outputs }, Vec::new()));
        }
        match self.look_up(name) {
            Err(error) if *name == ObjectName::bare("DUAL") && !error.is_transient() => {
                let outputs = vec![Output { name: "COLUMN1".to_owned(), value: Scalar::null(SqlType::Null) }];
                let (columns, outputs) = self.store(outputs);
                Ok((BoundQuery { relation: Relation::Unit.project(columns), outputs }, Vec::new()))
            }
            table => self.open_table(table?),
        }
    }

    /// The arguments may read `outer`. GENERATOR sets `sequence`.
    fn table_function(
        &mut self,
        function: &ast::Function,
        outer: Option<&Scope>,
        sequence: &mut Option<Scalar>,
    ) -> Result<BoundQuery> {
        let (name, scope) = (
            &object_name(&function.name)?,
            Scope { outer, sequence: outer.and_then(|left| left.sequence.clone()), ..Scope::default() },
        );
        let (args, distinct) = super::call::argument_list(function)?;
        let args = &super::call::with_subquery(function, args);
        refuse([(distinct, "DISTINCT in a table function")])?;
        self.closing_rows = None;
        if let Some(over) = &function.over {
            let rows = self.user_table_function(name, args, Some(over), &scope)?;
            return rows.ok_or_else(|| Error::unsupported(format!("OVER after table function {name}")));
        }
        if *name == ObjectName::bare("GENERATOR") {
            let (relation, number) = self.generator(args)?;
            *sequence = Some(number);
            return Ok(BoundQuery { relation, outputs: Vec::new() });
        }
        if name.schema.is_none()
            && let Some(rows) = self.expanding_function(&name.name, args, &scope)?
        {
            return Ok(rows);
        }
        if ["VALIDATE", "VALIDATE_PIPE_LOAD"].contains(&name.name.as_str()) {
            let arguments = self.constant_arguments(&with_table_as_text(function), &Scope::default())?;
            let table = self.context.names.table(&TableRef::Validation(name.clone(), arguments))?;
            return Ok(self.open_table(table)?.0);
        }
        if let Some(rows) = self.user_table_function(name, args, None, &scope)? {
            return Ok(rows);
        }
        let arguments = self.constant_arguments(function, &Scope::default())?;
        let unknown =
            || Error::compilation(ErrorCode::UnknownFunction, format!("Unknown table function {name}"));
        let table = self.context.names.table_function(name, &arguments)?.ok_or_else(unknown)?;
        Ok(self.open_table(table)?.0)
    }
}

/// `LATERAL name(args)` as the call that `TABLE(name(args))` holds.
fn lateral_call(name: &ast::ObjectName, args: &[ast::FunctionArg]) -> ast::Function {
    if let [ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(ast::Expr::Function(call)))] = args
        && name.to_string().eq_ignore_ascii_case("TABLE")
    {
        return call.clone();
    }
    moulin_sql::plain_call(name.clone(), args.to_vec())
}

/// Whether the item may read the columns to its left.
fn is_lateral(factor: &ast::TableFactor) -> bool {
    use ast::TableFactor::{Derived, Function, TableFunction};
    matches!(factor, Derived { lateral: true, .. } | Function { .. } | TableFunction { .. })
}

/// A call whose first argument may be a table's bare name, with that as a string.
fn with_table_as_text(function: &ast::Function) -> ast::Function {
    let mut function = function.clone();
    if let ast::FunctionArguments::List(list) = &mut function.args
        && let Some(ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(table))) = list.args.first_mut()
        && matches!(table, ast::Expr::Identifier(_) | ast::Expr::CompoundIdentifier(_))
    {
        *table = ast::Expr::value(ast::Value::SingleQuotedString(table.to_string()));
    }
    function
}

/// Renames the outputs that `alias` lists, and returns the table's new name.
pub(super) fn apply_alias(alias: &ast::TableAlias, outputs: &mut [Output]) -> Result<String> {
    let ast::TableAlias { explicit: _, name, columns, at } = alias;
    refuse([(at.is_some(), "AT after an alias")])?;
    if columns.len() > outputs.len() {
        let message =
            format!("'{}' has {} columns, but {} are named", fold(name), outputs.len(), columns.len());
        return Err(Error::invalid(message));
    }
    for (output, ast::TableAliasColumnDef { name, data_type }) in outputs.iter_mut().zip(columns) {
        refuse([(data_type.is_some(), "a type in a column alias")])?;
        output.name = fold(name);
    }
    Ok(fold(name))
}

fn join_kind(join: &ast::Join) -> Result<How<'_>> {
    use ast::JoinOperator::{AsOf, CrossJoin, FullOuter, Inner, Join, Left, LeftOuter, Right, RightOuter};
    let ast::Join { relation: _, global, join_operator } = join;
    refuse([(*global, "GLOBAL JOIN")])?;
    let (kind, constraint, match_condition) = match join_operator {
        Join(on) | Inner(on) | CrossJoin(on) => (JoinKind::Inner, on, None),
        Left(on) | LeftOuter(on) => (JoinKind::Left, on, None),
        Right(on) | RightOuter(on) => (JoinKind::Right, on, None),
        FullOuter(on) => (JoinKind::Full, on, None),
        AsOf { match_condition, constraint } => (JoinKind::Left, constraint, Some(match_condition)),
        _ => return Err(Error::unsupported(brief(join))),
    };
    Ok(How { kind, constraint, match_condition })
}

fn reaches_past_comma(join: &ast::Join) -> bool {
    use ast::JoinConstraint::{None, On};
    matches!(
        join_kind(join),
        Ok(How { kind: JoinKind::Inner | JoinKind::Left, constraint: On(_) | None, .. })
    )
}

/// The column that USING names on one side, which from then on needs its table's name.
fn take_shared(scope: &mut Scope, name: &str) -> Result<Scalar> {
    let value = scope.column(&[], name, None)?.ok_or_else(|| invalid_identifier(&[name.to_owned()]))?.clone();
    scope.columns.iter_mut().filter(|entry| entry.name == name).for_each(|entry| entry.needs_table = true);
    Ok(value)
}

fn splits_a_value(factor: &ast::TableFactor) -> bool {
    let (ast::TableFactor::TableFunction { expr: ast::Expr::Function(ast::Function { name, .. }), .. }
    | ast::TableFactor::Function { name, .. }) = factor
    else {
        return false;
    };
    matches!(simple_name(name).as_deref(), Ok("FLATTEN" | "SPLIT_TO_TABLE" | "STRTOK_SPLIT_TO_TABLE"))
}
