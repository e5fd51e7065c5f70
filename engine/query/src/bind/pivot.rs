//! PIVOT and UNPIVOT.

use datafusion::logical_expr::Operator;
use moulin_sql::ast::{self, Expr, ExprWithAlias, PivotValueSource};
use moulin_sql::fold;
use moulin_types::{Error, ErrorCode, Result, SqlType, Value, format};

use super::grouping::Grouping;
use super::grouping_sets::GroupBy;
use super::{Binder, BoundQuery, Output, Scope, brief, evaluate, refuse};
use crate::tree::{JoinKind, Op, Relation, Scalar, SortKey};

const VALUES_MAX: usize = 2000;

impl Binder<'_> {
    pub(super) fn pivot(
        &mut self,
        (rows, scope): (Relation, Scope),
        aggregates: &[ExprWithAlias],
        by: &[Expr],
        values: &PivotValueSource,
        default: Option<&Expr>,
    ) -> Result<BoundQuery> {
        let ([ExprWithAlias { expr: call, alias }], [by]) = (aggregates, by) else {
            return Err(Error::unsupported("PIVOT with several aggregates or by several columns"));
        };
        let (aggregate, key) = (self.expr(call, &scope)?, self.row_expr(by, &scope, "PIVOT")?);
        if !matches!(call, Expr::Function(_)) || !aggregate.has_aggregate() {
            return Err(Error::invalid(format!("PIVOT needs an aggregate function, not [{}]", brief(call))));
        }
        let default = default.map(|default| self.row_expr(default, &scope, "PIVOT")).transpose()?;
        let used = &aggregate.columns() | &key.columns();
        let mut outputs = scope.expand(&[])?;
        outputs.retain(|output| output.value.columns().is_disjoint(&used));
        let keys = outputs.iter().map(|output| output.value.clone()).collect();
        for (mut name, value) in self.pivot_values(values, &rows, &key, &scope)? {
            if let Some(alias) = alias {
                let end = name.len() - usize::from(name.ends_with('\''));
                name.insert_str(end, &format!("_{}", fold(alias)));
            }
            let matches = self.typer.compare(key.clone(), Operator::IsNotDistinctFrom, value)?;
            let value = self.typer.coalesce(
                std::iter::once(only_where(aggregate.clone(), &matches)?).chain(default.clone()).collect(),
            )?;
            self.count_copy(value.size())?;
            outputs.push(Output { name, value });
        }
        let mut grouping = Grouping::new(self, GroupBy::plain(keys), &rows, &scope);
        for output in &mut outputs {
            output.value = grouping.read(self, output.value.clone())?;
        }
        let relation = grouping.aggregate(self, rows)?;
        self.project(BoundQuery { relation, outputs }, Vec::new())
    }

    /// The values that become columns, with the columns' names.
    fn pivot_values(
        &mut self,
        source: &PivotValueSource,
        rows: &Relation,
        key: &Scalar,
        scope: &Scope,
    ) -> Result<Vec<(String, Scalar)>> {
        let ascending =
            |value: &Scalar| vec![SortKey { value: value.clone(), ascending: true, nulls_first: false }];
        let query = match source {
            PivotValueSource::List(items) => {
                let named = |ExprWithAlias { expr, alias }: &ExprWithAlias| {
                    let value = self.expr(expr, &Scope::default())?;
                    evaluate(&value, expr)?;
                    Ok((alias.as_ref().map_or_else(|| expr.to_string(), fold), value))
                };
                return items.iter().map(named).collect();
            }
            PivotValueSource::Any(order_by) => {
                let outputs = vec![Output { name: String::new(), value: key.clone() }];
                let mut order = Vec::new();
                for ast::OrderByExpr { expr, options, with_fill } in order_by {
                    refuse([(with_fill.is_some(), "WITH FILL")])?;
                    order.push(super::query::sort_key(
                        self.row_expr(expr, scope, "PIVOT")?,
                        options,
                        self.context,
                    ));
                }
                order.extend(ascending(key));
                self.project_distinct(BoundQuery { relation: rows.clone(), outputs }, order, scope)?
            }
            PivotValueSource::Subquery(subquery) => {
                let query = self.query(subquery, None)?;
                let [Output { value, .. }] = &query.outputs[..] else {
                    return Err(Error::invalid("The subquery of a PIVOT must give one column"));
                };
                match subquery.order_by {
                    Some(_) => query,
                    None => {
                        let order = ascending(value);
                        self.project_distinct(query, order, scope)?
                    }
                }
            }
        };
        self.refuse_in_derivation("a dynamic PIVOT")?;
        refuse([(query.relation.is_correlated(), "a dynamic PIVOT in a correlated subquery")])?;
        let query = BoundQuery { relation: query.relation.limit(0, Some(VALUES_MAX as i64 + 1)), ..query };
        let (sql_type, mut values) = (query.outputs[0].value.sql_type, Vec::new());
        for batch in
            self.context.names.fetch(&mut |runtime| runtime.lower(query.clone(), self, self.context))?
        {
            values.extend((0..batch.num_rows()).map(|row| Value::at(sql_type, batch.column(0), row)));
        }
        if values.len() > VALUES_MAX {
            let message = format!("A PIVOT can make at most {VALUES_MAX} columns");
            return Err(Error::compilation(ErrorCode::LimitExceeded, message));
        }
        let mut named: Vec<(String, Scalar)> = Vec::new();
        for value in values {
            let text = || format::to_text(sql_type, &value, &self.typer.formats);
            let name = match (&value, sql_type) {
                (Value::Null, _) => "NULL".to_owned(),
                (_, SqlType::Number { .. } | SqlType::Float | SqlType::Boolean) => text().to_uppercase(),
                _ => format!("'{}'", text()),
            };
            let value = Scalar::literal(value, sql_type);
            if named.iter().all(|(_, known)| *known != value) {
                named.push((name, value));
            }
        }
        Ok(named)
    }

    pub(super) fn unpivot(
        &mut self,
        (rows, scope): (Relation, Scope),
        (value_name, label_name): (&Expr, &ast::Ident),
        columns: &[ExprWithAlias],
        keep_nulls: bool,
    ) -> Result<BoundQuery> {
        let Expr::Identifier(value_name) = value_name else {
            return Err(Error::unsupported("UNPIVOT into several columns"));
        };
        let (numbers, number) = self.numbers(0..columns.len())?;
        let (mut outputs, mut labels, mut values) = (scope.expand(&[])?, Vec::new(), Vec::new());
        for (ExprWithAlias { expr, alias }, index) in columns.iter().zip(0..) {
            let Expr::Identifier(column) = expr else { return Err(Error::unsupported(brief(expr))) };
            let value = scope.resolve(std::slice::from_ref(column))?.clone();
            outputs.retain(|output| output.name != fold(column));
            let is_chosen = number.clone().compare(Operator::Eq, Scalar::integer(index));
            labels.push((is_chosen.clone(), Scalar::text(&fold(alias.as_ref().unwrap_or(column)))));
            values.push((is_chosen, value));
        }
        let [label, value] =
            [labels, values].map(|branches| self.typer.case(branches, Scalar::null(SqlType::Null)));
        outputs.extend([
            Output { name: fold(label_name), value: label? },
            Output { name: fold(value_name), value: value? },
        ]);
        let relation = numbers.join(JoinKind::Inner, rows, Vec::new());
        let BoundQuery { relation, outputs } = self.project(BoundQuery { relation, outputs }, Vec::new())?;
        let has_value = outputs
            .last()
            .filter(|_| !keep_nulls)
            .map(|output| output.value.clone().test_null().negate_if(true));
        Ok(BoundQuery { relation: relation.filter(has_value.into_iter().collect()), outputs })
    }
}

/// The same aggregates, of only the rows that meet the condition. Aggregates pass over a NULL first argument.
fn only_where(value: Scalar, condition: &Scalar) -> Result<Scalar> {
    let Op::Aggregate { .. } = value.op else { return value.map_args(|arg| only_where(arg, condition)) };
    let mut args = if value.args.is_empty() { vec![Scalar::boolean(true)] } else { value.args };
    args[0] = Scalar::choose(condition.clone(), args[0].clone(), Scalar::null(args[0].sql_type));
    Ok(Scalar::new(value.op, args, value.sql_type))
}
