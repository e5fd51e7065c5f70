//! A transform that reads only named members of `$1`, such as `$1:a::int`, takes them straight from a binary
//! file's columns or from JSON text. No record is built, and a binary file's other columns are not read.

use std::ops::ControlFlow;

use moulin_formats::Target;
use moulin_query::RowTransform;
use moulin_sql::ast::{self, CastKind, Expr, JsonPathElem};
use moulin_storage::Column;
use moulin_types::SqlType;

use super::bare_field;
use crate::load::metadata::field_number;

#[derive(Default)]
pub(super) struct Members {
    pub targets: Vec<Target>,
    /// The table column that each target is for, unless several may read it.
    pub target_columns: Vec<Option<usize>>,
    /// Each expression, reading the targets under their [`input_name`] in place of `$1`.
    pub exprs: Vec<Expr>,
}

impl Members {
    /// Each expression comes with the column that it fills. `None` if one needs all of `$1`.
    pub fn of(exprs: &[(usize, Expr)], table: &[Column], alias: Option<&str>) -> Option<Self> {
        let mut members = Self::default();
        for &(place, ref expr) in exprs {
            // Only the outermost cast is sure to be evaluated for every row, so only it is left to the decoder.
            let (value, sql_type) = match expr {
                Expr::Cast {
                    kind: CastKind::Cast | CastKind::DoubleColon,
                    expr,
                    data_type,
                    array: false,
                    format: None,
                } => (expr.as_ref(), moulin_sql::sql_type(data_type).ok()?),
                _ => (expr, table[place].sql_type),
            };
            let rewritten = match member_of(value, alias) {
                Some((name, [])) if !sql_type.is_semi_structured() => {
                    let nullable = table[place].nullable || sql_type != table[place].sql_type;
                    members.input(Target { name: name.to_owned(), sql_type, nullable }, Some(place))
                }
                _ => members.with_variants(expr.clone(), alias),
            };
            members.exprs.push(rewritten);
        }
        let names = RowTransform::referenced_inputs(&members.exprs);
        names.iter().all(|name| field_number(name).is_none()).then_some(members)
    }

    /// The target that is a column's value just as it is decoded.
    pub fn target_for(&self, place: usize, column: &Column) -> Option<usize> {
        let target = self.target_columns.iter().position(|filled| *filled == Some(place))?;
        (self.targets[target].sql_type == column.sql_type).then_some(target)
    }

    fn with_variants(&mut self, mut expr: Expr, alias: Option<&str>) -> Expr {
        let _: ControlFlow<()> = ast::visit_expressions_mut(&mut expr, |expr| {
            if let Some((name, rest)) = member_of(expr, alias) {
                let target = Target { name: name.to_owned(), sql_type: SqlType::Variant, nullable: true };
                let member = self.input(target, None);
                *expr = match rest {
                    [] => member,
                    _ => Expr::JsonAccess {
                        value: Box::new(member),
                        path: ast::JsonPath { path: rest.to_vec() },
                    },
                };
            }
            ControlFlow::Continue(())
        });
        expr
    }

    fn input(&mut self, target: Target, column: Option<usize>) -> Expr {
        let input = Expr::Identifier(ast::Ident::with_quote('"', input_name(&target)));
        if column.is_some() || !self.targets.contains(&target) {
            self.targets.push(target);
            self.target_columns.push(column);
        }
        input
    }
}

pub(super) fn input_name(target: &Target) -> String {
    format!("$1:{}::{}", target.name, target.sql_type)
}

/// The first key of a path into `$1`, and the rest of the path.
fn member_of<'a>(expr: &'a Expr, alias: Option<&str>) -> Option<(&'a str, &'a [JsonPathElem])> {
    let Expr::JsonAccess { value, path } = expr else { return None };
    let (first, rest) = path.path.split_first().filter(|_| bare_field(value, alias) == Some(1))?;
    match first {
        JsonPathElem::Dot { key, .. }
        | JsonPathElem::Bracket {
            key: Expr::Value(ast::ValueWithSpan { value: ast::Value::SingleQuotedString(key), .. }),
        } => Some((key, rest)),
        _ => None,
    }
}
