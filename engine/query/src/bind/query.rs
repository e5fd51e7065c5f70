//! Whole queries: CTEs, set operations, ordering and limits.

use std::rc::Rc;

use datafusion::logical_expr::Operator;
use moulin_sql::{ast, fold};
use moulin_types::{Error, ErrorCode, Result, SqlType, Value};

use super::scope::only;
use super::{Binder, BoundQuery, Output, Scope, brief, refuse};
use crate::tree::{Aggregate, ColumnId, Relation, Scalar, SortKey};

/// What binding one query counts as, towards the statement's size.
const QUERY_NODES: usize = 20;

impl Binder<'_> {
    pub fn query(&mut self, query: &ast::Query, outer: Option<&Scope>) -> Result<BoundQuery> {
        let ast::Query {
            with,
            body,
            order_by,
            limit_clause,
            fetch,
            locks,
            for_clause,
            settings,
            format_clause,
            pipe_operators,
        } = query;
        refuse([
            (!locks.is_empty(), "FOR UPDATE"),
            (for_clause.is_some(), "FOR"),
            (settings.is_some(), "SETTINGS"),
            (format_clause.is_some(), "FORMAT"),
            (!pipe_operators.is_empty(), "|>"),
        ])?;
        // Some clauses are bound twice, so subqueries within each other could take exponential time.
        self.count_copy(QUERY_NODES)?;
        self.fields.get_or_insert_with(|| super::source::field_names(query));
        let outer_ctes = self.ctes.len();
        if let Some(with) = with {
            self.define_ctes(with, query, outer)?;
        }
        let bound = match (body.as_ref(), order_by) {
            (ast::SetExpr::Select(select), _) => self.select(select, order_by.as_ref(), outer)?,
            (body, None) => self.body(body, outer)?,
            (body, Some(order_by)) => {
                let bound = self.body(body, outer)?;
                self.sort_result(bound, order_by, outer)?
            }
        };
        self.ctes.truncate(outer_ctes);
        Ok(BoundQuery {
            relation: self.limit(bound.relation, limit_clause.as_ref(), fetch.as_ref())?,
            ..bound
        })
    }

    pub(super) fn define_ctes(
        &mut self,
        with: &ast::With,
        whole: &ast::Query,
        outer: Option<&Scope>,
    ) -> Result<()> {
        let ast::With { with_token: _, recursive, cte_tables } = with;
        let outer_ctes = self.ctes.len();
        for ast::Cte { alias, query, from, materialized, closing_paren_token: _ } in cte_tables {
            refuse([(from.is_some(), "FROM after a CTE"), (materialized.is_some(), "MATERIALIZED")])?;
            let mut bound = match self.recursive_cte(alias, query, *recursive, outer)? {
                Some(bound) => bound,
                None => self.query(query, outer)?,
            };
            let name = super::from::apply_alias(alias, &mut bound.outputs)?;
            if self.ctes[outer_ctes..].iter().any(|(other, _)| *other == name) {
                return Err(Error::invalid(format!("duplicate alias '{name}'")));
            }
            let may_differ = bound.relation.is_volatile() || bound.relation.picks_few_rows();
            if may_differ && super::recursion::reads(whole, &name) > 1 {
                bound.relation = Relation::Shared(Rc::new(bound.relation));
            }
            self.ctes.push((name, bound));
        }
        Ok(())
    }

    pub(super) fn body(&mut self, body: &ast::SetExpr, outer: Option<&Scope>) -> Result<BoundQuery> {
        use ast::{SetOperator, SetQuantifier};
        match body {
            ast::SetExpr::Select(select) => self.select(select, None, outer),
            ast::SetExpr::Query(query) => self.query(query, outer),
            ast::SetExpr::Values(values) => self.values(values),
            ast::SetExpr::SetOperation { left, op, set_quantifier, right } => {
                // A chain of one UNION is bound as one operator, however long it is.
                let (mut first, mut arms) = (left, vec![right]);
                while let ast::SetExpr::SetOperation {
                    left,
                    op: SetOperator::Union,
                    set_quantifier: inner,
                    right,
                } = first.as_ref()
                    && *op == SetOperator::Union
                    && inner == set_quantifier
                {
                    first = left;
                    arms.push(right);
                }
                arms.push(first);
                let arms = arms.into_iter().rev().map(|arm| self.body(arm, outer)).collect::<Result<_>>()?;
                match (op, set_quantifier) {
                    (SetOperator::Union, SetQuantifier::All) => self.union_all(arms),
                    (SetOperator::Union, SetQuantifier::None | SetQuantifier::Distinct) => {
                        let all = self.union_all(arms)?;
                        Ok(self.distinct(all))
                    }
                    (SetOperator::Union, SetQuantifier::AllByName) => self.union_all(by_name(arms)?),
                    (SetOperator::Union, SetQuantifier::ByName | SetQuantifier::DistinctByName) => {
                        let all = self.union_all(by_name(arms)?)?;
                        Ok(self.distinct(all))
                    }
                    (_, SetQuantifier::None | SetQuantifier::Distinct) => {
                        self.compare_sets(arms, *op == SetOperator::Intersect)
                    }
                    _ => Err(Error::unsupported(format!("{op} {set_quantifier}"))),
                }
            }
            other => Err(Error::unsupported(brief(other))),
        }
    }

    pub(super) fn union_all(&mut self, arms: Vec<BoundQuery>) -> Result<BoundQuery> {
        let names: Vec<_> = arms[0].outputs.iter().map(|output| output.name.clone()).collect();
        if let Some(index) = arms.iter().position(|arm| arm.outputs.len() != names.len()) {
            return Err(Error::invalid(format!(
                "invalid number of result columns for set operator input branches, expected {}, got {} in branch {}",
                names.len(),
                arms[index].outputs.len(),
                index + 1
            )));
        }
        let mut values = vec![Vec::new(); arms.len()];
        let (mut columns, mut outputs) = (Vec::new(), Vec::new());
        for (index, name) in names.into_iter().enumerate() {
            let unified =
                self.typer.unify(arms.iter().map(|arm| arm.outputs[index].value.clone()).collect())?;
            let id = self.new_column();
            let nullable = unified.iter().any(|value| value.nullable);
            columns.push(id);
            outputs.push(Output {
                name,
                value: Scalar::column(id, unified[0].sql_type, nullable).collated_as(&unified[0]),
            });
            values.iter_mut().zip(unified).for_each(|(arm, value)| arm.push(value));
        }
        let inputs = arms.into_iter().map(|arm| arm.relation).zip(values).collect();
        Ok(BoundQuery { relation: Relation::UnionAll { inputs, columns }, outputs })
    }

    pub(super) fn distinct(&mut self, query: BoundQuery) -> BoundQuery {
        let (keys, outputs) = self.store(query.outputs);
        BoundQuery { relation: query.relation.aggregate(keys, Vec::new()), outputs }
    }

    /// INTERSECT or EXCEPT: groups the rows of both arms, and asks each group which arms it came from.
    fn compare_sets(&mut self, mut arms: Vec<BoundQuery>, intersect: bool) -> Result<BoundQuery> {
        if arms[0].outputs.len() == arms[1].outputs.len() {
            for (arm, number) in arms.iter_mut().zip(0..) {
                arm.outputs.push(Output { name: String::new(), value: Scalar::integer(number) });
            }
        }
        let BoundQuery { relation, mut outputs } = self.union_all(arms)?;
        let arm = outputs.pop().expect("pushed above").value;
        let (keys, outputs) = self.store(outputs);
        let (first, last) = (self.new_column(), self.new_column());
        let conditions = vec![
            arm.read_from(first).compare(Operator::Eq, Scalar::integer(0)),
            arm.read_from(last).compare(Operator::Eq, Scalar::integer(intersect.into())),
        ];
        let aggregates = vec![(first, arm.clone().pick(Aggregate::Min)), (last, arm.pick(Aggregate::Max))];
        Ok(BoundQuery { relation: relation.aggregate(keys, aggregates).filter(conditions), outputs })
    }

    /// Gives each output a new column, and returns those with the outputs that read them.
    pub(super) fn store(&mut self, mut outputs: Vec<Output>) -> (Vec<(ColumnId, Scalar)>, Vec<Output>) {
        let store = |output: &mut Output| {
            let id = self.new_column();
            let read = output.value.read_from(id);
            (id, std::mem::replace(&mut output.value, read))
        };
        (outputs.iter_mut().map(store).collect(), outputs)
    }

    /// Sorts what is not a plain SELECT, so that only its result columns are in scope.
    fn sort_result(
        &mut self,
        query: BoundQuery,
        order_by: &ast::OrderBy,
        outer: Option<&Scope>,
    ) -> Result<BoundQuery> {
        let scope = Scope::of_table(&[], query.outputs.clone(), outer);
        let keys = self
            .sort_keys(order_by, &query.outputs, |binder, expr| binder.row_expr(expr, &scope, "ORDER BY"))?;
        Ok(BoundQuery { relation: self.sort(query.relation, keys)?, ..query })
    }

    /// Binds ORDER BY. A position or a bare name picks one of `outputs`; `bind` takes the rest.
    pub(super) fn sort_keys(
        &mut self,
        order_by: &ast::OrderBy,
        outputs: &[Output],
        mut bind: impl FnMut(&mut Self, &ast::Expr) -> Result<Scalar>,
    ) -> Result<Vec<SortKey>> {
        let ast::OrderBy { kind, interpolate } = order_by;
        refuse([(interpolate.is_some(), "INTERPOLATE")])?;
        let context = self.context;
        let by_all =
            |options| outputs.iter().map(|output| sort_key(output.value.clone(), options, context)).collect();
        let items = match kind {
            ast::OrderByKind::All(options) => return Ok(by_all(options)),
            ast::OrderByKind::Expressions(items) => items,
        };
        let mut keys = Vec::new();
        for ast::OrderByExpr { expr, options, with_fill } in items {
            refuse([(with_fill.is_some(), "WITH FILL")])?;
            let output = match expr {
                _ if items.len() == 1 && is_keyword(expr, "ALL") => return Ok(by_all(options)),
                ast::Expr::Identifier(name) => {
                    let name = fold(name);
                    only(
                        outputs.iter().filter(|output| output.name == name).map(|output| &output.value),
                        &name,
                    )?
                }
                _ => self.by_position(expr, outputs, "order by")?,
            };
            let value = match output {
                Some(value) => value.clone(),
                None => bind(self, expr)?,
            };
            keys.push(sort_key(value, options, context));
        }
        Ok(keys)
    }

    /// The output that `expr` stands for, if it is a number.
    pub(super) fn by_position<'o>(
        &mut self,
        expr: &ast::Expr,
        outputs: &'o [Output],
        clause: &str,
    ) -> Result<Option<&'o Scalar>> {
        if !matches!(expr, ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(..), .. })) {
            return Ok(None);
        }
        let position = self.constant(expr)?;
        let output = match (position.value, position.sql_type) {
            (Value::Number(position), SqlType::Number { scale: 0, .. }) => {
                usize::try_from(position - 1).ok().and_then(|index| outputs.get(index))
            }
            _ => None,
        };
        let invalid = || {
            Error::compilation(ErrorCode::NotGrouped, format!("[{expr}] is not a valid {clause} expression"))
        };
        Ok(Some(&output.ok_or_else(invalid)?.value))
    }

    fn sort(&mut self, mut relation: Relation, mut keys: Vec<SortKey>) -> Result<Relation> {
        relation = self.join_subqueries(relation, keys.iter_mut().map(|key| &mut key.value))?;
        Ok(Relation::Sort { input: Box::new(relation), keys })
    }

    fn limit(
        &mut self,
        relation: Relation,
        clause: Option<&ast::LimitClause>,
        fetch: Option<&ast::Fetch>,
    ) -> Result<Relation> {
        let (mut skip, mut rows) = (None, None);
        match clause {
            Some(ast::LimitClause::LimitOffset { limit, offset, limit_by }) => {
                refuse([
                    (!limit_by.is_empty(), "LIMIT BY"),
                    (limit.is_some() && fetch.is_some(), "LIMIT with FETCH"),
                ])?;
                if let Some(limit) = limit {
                    rows = self.row_count(limit)?;
                }
                if let Some(ast::Offset { value, rows: _ }) = offset {
                    skip = self.row_count(value)?;
                }
            }
            Some(ast::LimitClause::OffsetCommaLimit { .. }) => {
                return Err(Error::unsupported("LIMIT offset, count"));
            }
            None => {}
        }
        if let Some(ast::Fetch { with_ties, percent, quantity }) = fetch {
            refuse([(*with_ties, "WITH TIES"), (*percent, "PERCENT")])?;
            rows = quantity.as_ref().map_or(Ok(Some(1)), |quantity| self.row_count(quantity))?;
        }
        Ok(relation.limit(skip.unwrap_or(0), rows))
    }
}

pub(super) fn sort_key(
    value: Scalar,
    options: &ast::OrderByOptions,
    context: &crate::BindContext,
) -> SortKey {
    let ast::OrderByOptions { asc, nulls_first } = *options;
    let ascending = asc.unwrap_or(true);
    SortKey { value, ascending, nulls_first: nulls_first.unwrap_or(ascending == context.nulls_are_least) }
}

/// Gives every arm the columns of all, with NULL in those that it lacks.
fn by_name(mut arms: Vec<BoundQuery>) -> Result<Vec<BoundQuery>> {
    let mut names = Vec::new();
    for output in arms.iter().flat_map(|arm| &arm.outputs) {
        if !names.contains(&output.name) {
            names.push(output.name.clone());
        }
    }
    for arm in &mut arms {
        let column = |name: &String| {
            let matches = arm.outputs.iter().filter(|output| output.name == *name);
            let value = only(matches.map(|output| &output.value), name)?.cloned();
            Ok(Output { name: name.clone(), value: value.unwrap_or_else(|| Scalar::null(SqlType::Null)) })
        };
        arm.outputs = names.iter().map(column).collect::<Result<_>>()?;
    }
    Ok(arms)
}

/// Whether `expr` is a word that the parser took for a column's name.
pub(super) fn is_keyword(expr: &ast::Expr, keyword: &str) -> bool {
    matches!(expr, ast::Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(keyword))
}
