//! Function calls, and the syntax that stands for them.

use std::time::Duration;

use moulin_sql::ast::{self, Expr, FunctionArg, FunctionArgExpr};
use moulin_sql::fold;
use moulin_types::{Error, ErrorCode, Result, SqlType, TypedValue, Value};

use super::scope::name_parts;
use super::{Binder, Output, Scope, brief, refuse};
use crate::Arguments;
use crate::functions::{self, Call, Function};
use crate::tree::{Op, Scalar};

impl Binder<'_> {
    pub(super) fn function(&mut self, call: &ast::Function, scope: &Scope) -> Result<Scalar> {
        let name = name_parts(&call.name)?.join(".");
        match name.as_str() {
            name if call.over.is_some() || super::window::is_window_function(name) => {
                self.window_call(name, call, scope)
            }
            "IS_ROLE_IN_SESSION" => self.role_test(&name, false, call, scope),
            "IS_GRANTED_TO_INVOKER_ROLE" => self.role_test(&name, true, call, scope),
            "FILTER" | "TRANSFORM" | "REDUCE" => self.higher_order(&name, call, scope),
            "SEARCH" | "SEARCH_IP" => self.search(&name, call, scope),
            "GROUPING" | "GROUPING_ID" => self.grouping_call(call, scope),
            _ => self.plain_function(name, call, scope, false),
        }
    }

    /// Binds a call as if it had no OVER.
    pub(super) fn plain_function(
        &mut self,
        name: String,
        call: &ast::Function,
        scope: &Scope,
        is_window: bool,
    ) -> Result<Scalar> {
        let (args, distinct) = argument_list(call)?;
        let Some(function) = functions::find(&name) else {
            refuse([(!call.within_group.is_empty(), "WITHIN GROUP")])?;
            if !distinct
                && let Some(value) = self.user_function(
                    &moulin_sql::object_name(&call.name)?,
                    &with_subquery(call, args),
                    scope,
                )?
            {
                return Ok(value);
            }
            return match self.path_function(&name, args, scope)? {
                Some(value) => Ok(value),
                None => self.statement_function(&name, call, scope),
            };
        };
        let is_aggregate = function.is_aggregate();
        if distinct && !is_aggregate {
            return Err(Error::invalid(format!("DISTINCT is not allowed in {name}")));
        }
        let columns_first;
        let scope = if is_aggregate && scope.prefer_aliases {
            columns_first = Scope { prefer_aliases: false, ..scope.clone() };
            &columns_first
        } else {
            scope
        };
        let args = match args {
            [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)]
                if name == "COUNT" && !distinct && call.within_group.is_empty() =>
            {
                return Ok(Scalar::count(Vec::new(), false));
            }
            _ => self.arguments(function, &name, &with_subquery(call, args), scope)?,
        };
        if is_aggregate && call.over.is_none() && args.iter().any(Scalar::has_aggregate) {
            return Err(Error::invalid(format!("Aggregate functions cannot be nested: [{}]", brief(call))));
        }
        let mut order = Vec::new();
        for ast::OrderByExpr { expr, options, with_fill } in &call.within_group {
            refuse([(with_fill.is_some(), "WITH FILL")])?;
            let value = self.expr(expr, scope)?;
            let value = if call.over.is_some() {
                value
            } else {
                super::expr::without_aggregates(value, expr, "WITHIN GROUP")?
            };
            order.push(super::query::sort_key(value, options, self.context));
        }
        function.bind(Call { distinct, order, is_window, ..self.plain_call(&name, args) })
    }

    /// The arguments of a built-in function. They may be named, but not out of order.
    fn arguments(
        &mut self,
        function: &Function,
        name: &str,
        args: &[FunctionArg],
        scope: &Scope,
    ) -> Result<Vec<Scalar>> {
        let mut values = Vec::new();
        for arg in args {
            let Some(columns) = self.wildcard_argument(arg, scope)? else {
                let callee = format!("function [{name}]");
                let is_next = |parameter: &str| function.entry.position(parameter) == Some(values.len());
                let more = match named_argument(arg, &callee)? {
                    (Some(parameter), _) if !is_next(&parameter) => {
                        return Err(invalid_argument(arg, &callee));
                    }
                    (_, Expr::Identifier(word)) if is_next("part") => vec![Scalar::text(&word.value)],
                    (_, expr) => self.list_item(expr, scope)?,
                };
                values.extend(more);
                continue;
            };
            for Output { name: key, value, .. } in columns {
                values.extend(name.starts_with("OBJECT_CONSTRUCT").then(|| Scalar::text(&key)));
                values.push(value);
            }
        }
        Ok(values)
    }

    /// The columns that an argument stands for, if it is a `*`.
    pub(super) fn wildcard_argument(
        &mut self,
        arg: &FunctionArg,
        scope: &Scope,
    ) -> Result<Option<Vec<Output>>> {
        let FunctionArg::Unnamed(arg) = arg else { return Ok(None) };
        match arg {
            FunctionArgExpr::Wildcard => scope.expand(&[]).map(Some),
            FunctionArgExpr::WildcardWithOptions(options) => self.wildcard(&[], options, scope).map(Some),
            FunctionArgExpr::QualifiedWildcard(table) => scope.expand(&name_parts(table)?).map(Some),
            FunctionArgExpr::Expr(expr) => moulin_sql::filtered_wildcard(expr)
                .map(|(table, options)| self.wildcard(&name_parts(&table)?, options, scope))
                .transpose(),
        }
    }

    /// Calls a function of the registry, for syntax that stands for one.
    pub(crate) fn call(&self, name: &str, args: Vec<Scalar>) -> Result<Scalar> {
        functions::find(name).ok_or_else(|| unknown(name))?.bind(self.plain_call(name, args))
    }

    fn plain_call<'a>(&'a self, name: &'a str, args: Vec<Scalar>) -> Call<'a> {
        Call {
            name,
            args,
            distinct: false,
            is_window: false,
            order: Vec::new(),
            typer: &self.typer,
            now: self.context.now,
        }
    }

    /// Functions that depend on the statement or the session rather than on their arguments alone.
    fn statement_function(&mut self, name: &str, call: &ast::Function, scope: &Scope) -> Result<Scalar> {
        // These all take constants, so any other call is most likely of a function that is not here.
        let arguments = match self.constant_arguments(call, scope) {
            Err(_) if !name.starts_with("SYSTEM$") => return Err(unknown(name)),
            arguments => arguments?,
        };
        match name {
            "SEQ1" | "SEQ2" | "SEQ4" | "SEQ8" => self.row_sequence(name, &arguments, scope),
            "SYSTEM$WAIT" => self.wait(&arguments),
            _ => {
                if !name.starts_with("CURRENT_") {
                    let is_likely_known = name.starts_with("SYSTEM$") || name.starts_with("GET");
                    self.refuse_in_column(name)
                        .map_err(|error| if is_likely_known { error } else { unknown(name) })?;
                }
                let result =
                    self.context.names.session_function(name, &arguments)?.ok_or_else(|| unknown(name))?;
                if name.starts_with("SYSTEM$") || name == "GET_DDL" {
                    self.typer.fleeting.set(Some("calls a system function"));
                }
                Ok(Scalar::literal(result.value, result.sql_type))
            }
        }
    }

    /// The roles are known now, so the test is an IN list. That also puts them in the result cache's key.
    fn role_test(
        &mut self,
        name: &str,
        of_invoker: bool,
        call: &ast::Function,
        scope: &Scope,
    ) -> Result<Scalar> {
        let ([FunctionArg::Unnamed(FunctionArgExpr::Expr(role))], false) = argument_list(call)? else {
            return Err(Error::compilation(
                ErrorCode::ArgumentCount,
                format!("{name} takes the name of one role."),
            ));
        };
        let role = self.expr(role, scope)?;
        let mut values = vec![self.typer.text(role)?];
        values.extend(self.context.names.roles(of_invoker)?.iter().map(|role| Scalar::text(role)));
        if values.len() == 1 {
            return Ok(Scalar::literal(false, SqlType::Boolean));
        }
        Ok(Scalar::predicate(Op::InList, self.typer.comparable(values)?))
    }

    fn wait(&mut self, arguments: &Arguments) -> Result<Scalar> {
        let [amount, unit] = arguments.assign("SYSTEM$WAIT", ["AMOUNT", "TIME_UNIT"])?;
        let invalid =
            || Error::invalid("SYSTEM$WAIT takes a whole number, and a unit from NANOSECONDS to DAYS");
        let amount = amount.and_then(|amount| super::row_count(amount).ok()?).ok_or_else(invalid)?;
        let unit = match unit {
            None => "seconds".to_owned(),
            Some(TypedValue { value: Value::Text(unit), .. }) => unit.to_lowercase(),
            Some(_) => return Err(invalid()),
        };
        let unit_nanos: u64 = match unit.as_str() {
            "nanoseconds" => 1,
            "microseconds" => 1_000,
            "milliseconds" => 1_000_000,
            "seconds" => 1_000_000_000,
            "minutes" => 60_000_000_000,
            "hours" => 3_600_000_000_000,
            "days" => 86_400_000_000_000,
            _ => return Err(invalid()),
        };
        self.wait =
            self.wait.saturating_add(Duration::from_nanos(unit_nanos.saturating_mul(amount.unsigned_abs())));
        Ok(Scalar::literal(format!("waited {amount} {unit}"), SqlType::TEXT))
    }

    pub(super) fn constant_arguments(&mut self, call: &ast::Function, scope: &Scope) -> Result<Arguments> {
        let (args, distinct) = argument_list(call)?;
        refuse([(distinct || matches!(call.args, ast::FunctionArguments::Subquery(_)), &brief(call))])?;
        let mut arguments = Arguments::default();
        for arg in args {
            let (name, expr) = named_argument(arg, &format!("function [{}]", call.name))?;
            if name.is_none() && !arguments.named.is_empty() {
                return Err(invalid_argument(arg, &format!("function [{}]", call.name)));
            }
            let value = self.constant_argument(expr, scope)?;
            match name {
                Some(name) => arguments.named.push((name, value)),
                None => arguments.positional.push(value),
            }
        }
        Ok(arguments)
    }

    /// Calls that the parser gives nodes of their own.
    pub(super) fn function_syntax(&mut self, expr: &Expr, scope: &Scope) -> Result<Scalar> {
        let (name, args) = match expr {
            Expr::Extract { field, syntax: _, expr } => {
                let part = match field {
                    ast::DateTimeField::Custom(part) => part.value.clone(),
                    part => part.to_string(),
                };
                ("DATE_PART", vec![Scalar::text(&part), self.expr(expr, scope)?])
            }
            Expr::Ceil { expr: operand, field } | Expr::Floor { expr: operand, field } => {
                let mut args = vec![self.expr(operand, scope)?];
                match field {
                    ast::CeilFloorKind::Scale(scale) => args.push(self.literal(&scale.value)?),
                    ast::CeilFloorKind::DateTimeField(ast::DateTimeField::NoDateTime) => {}
                    ast::CeilFloorKind::DateTimeField(_) => return Err(Error::unsupported(brief(expr))),
                }
                (if matches!(expr, Expr::Ceil { .. }) { "CEIL" } else { "FLOOR" }, args)
            }
            Expr::Position { expr, r#in } => ("POSITION", self.exprs([expr.as_ref(), r#in], scope)?),
            Expr::Substring { expr, substring_from: Some(from), substring_for, special: _, shorthand: _ } => {
                (
                    "SUBSTR",
                    self.exprs([expr.as_ref(), from].into_iter().chain(substring_for.as_deref()), scope)?,
                )
            }
            Expr::Trim { trim_where, trim_what, expr, trim_characters } => {
                let name = match trim_where {
                    Some(ast::TrimWhereField::Leading) => "LTRIM",
                    Some(ast::TrimWhereField::Trailing) => "RTRIM",
                    Some(ast::TrimWhereField::Both) | None => "TRIM",
                };
                let characters = trim_what.as_deref().into_iter().chain(trim_characters.iter().flatten());
                (name, self.exprs(std::iter::once(expr.as_ref()).chain(characters), scope)?)
            }
            Expr::Array(ast::Array { elem, named: false }) => ("ARRAY_CONSTRUCT", self.exprs(elem, scope)?),
            Expr::Dictionary(members) => {
                let mut args = Vec::new();
                for ast::DictionaryField { key, value } in members {
                    refuse([(
                        key.quote_style != Some('\''),
                        "an OBJECT constant whose key is not a string",
                    )])?;
                    args.extend([Scalar::text(&key.value), self.expr(value, scope)?]);
                }
                ("OBJECT_CONSTRUCT", args)
            }
            Expr::RLike { negated, expr, pattern, regexp: _ } => {
                let args = self.exprs([expr.as_ref(), pattern], scope)?;
                return Ok(self.call("RLIKE", args)?.negate_if(*negated));
            }
            Expr::Interval(_) => {
                return Err(Error::unsupported("INTERVAL that is not added to a date or time"));
            }
            Expr::Collate { expr: text, collation } => match &collation.0[..] {
                [ast::ObjectNamePart::Identifier(specification)]
                    if specification.quote_style == Some('\'') =>
                {
                    ("COLLATE", vec![self.expr(text, scope)?, Scalar::text(&specification.value)])
                }
                _ => return Err(Error::syntax(format!("COLLATE takes a string, not {collation}"))),
            },
            Expr::GroupingSets(_) => return Err(Error::unsupported("GROUPING SETS")),
            other => return Err(Error::unsupported(brief(other))),
        };
        self.call(name, args)
    }
}

/// A call's arguments, and whether DISTINCT comes before them.
pub(super) fn argument_list(call: &ast::Function) -> Result<(&[FunctionArg], bool)> {
    let (args, distinct, null_treatment) = arguments_and_null_treatment(call)?;
    refuse([(null_treatment.is_some(), NULL_TREATMENT)])?;
    Ok((args, distinct))
}

pub(super) const NULL_TREATMENT: &str = "IGNORE NULLS and RESPECT NULLS";

/// The same, with IGNORE NULLS or RESPECT NULLS from within or after the parentheses.
pub(super) fn arguments_and_null_treatment(
    call: &ast::Function,
) -> Result<(&[FunctionArg], bool, Option<ast::NullTreatment>)> {
    let ast::Function {
        name: _,
        uses_odbc_syntax: _,
        parameters,
        args,
        filter,
        null_treatment,
        over: _,
        within_group: _,
    } = call;
    refuse([
        (*parameters != ast::FunctionArguments::None, "function parameters"),
        (filter.is_some(), "FILTER"),
    ])?;
    let ast::FunctionArguments::List(ast::FunctionArgumentList { duplicate_treatment, args, clauses }) = args
    else {
        return Ok((&[], false, *null_treatment));
    };
    let mut null_treatment = *null_treatment;
    for clause in clauses {
        match clause {
            ast::FunctionArgumentClause::IgnoreOrRespectNulls(within) => null_treatment = Some(*within),
            other => return Err(Error::unsupported(brief(other))),
        }
    }
    Ok((args, *duplicate_treatment == Some(ast::DuplicateTreatment::Distinct), null_treatment))
}

/// The arguments, where a query without parentheses of its own counts as one.
pub(super) fn with_subquery<'a>(
    call: &ast::Function,
    args: &'a [FunctionArg],
) -> std::borrow::Cow<'a, [FunctionArg]> {
    match &call.args {
        ast::FunctionArguments::Subquery(query) => {
            vec![FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Subquery(query.clone())))].into()
        }
        _ => args.into(),
    }
}

/// The arguments of a call that takes only plain ones.
pub(super) fn positional_arguments(call: &ast::Function) -> Result<Vec<&Expr>> {
    let (args, distinct) = argument_list(call)?;
    plain_arguments(call, args, distinct)
}

/// The same, of a list that has been taken from the call.
pub(super) fn plain_arguments<'a>(
    call: &ast::Function,
    args: &'a [FunctionArg],
    distinct: bool,
) -> Result<Vec<&'a Expr>> {
    refuse([(distinct, "DISTINCT here"), (!call.within_group.is_empty(), "WITHIN GROUP")])?;
    let expr = |arg| match arg {
        &FunctionArg::Unnamed(FunctionArgExpr::Expr(ref expr)) => Ok(expr),
        _ => Err(invalid_argument(arg, &format!("function [{}]", call.name))),
    };
    args.iter().map(expr).collect()
}

/// An argument's value, and its name if it is written `name => value`.
pub(super) fn named_argument<'a>(arg: &'a FunctionArg, callee: &str) -> Result<(Option<String>, &'a Expr)> {
    use ast::FunctionArgOperator::RightArrow;
    match arg {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Ok((None, expr)),
        FunctionArg::Named { name, arg: FunctionArgExpr::Expr(expr), operator: RightArrow }
        | FunctionArg::ExprNamed {
            name: Expr::Identifier(name),
            arg: FunctionArgExpr::Expr(expr),
            operator: RightArrow,
        } => Ok((Some(fold(name)), expr)),
        _ => Err(invalid_argument(arg, callee)),
    }
}

pub(super) fn invalid_argument(arg: &FunctionArg, callee: &str) -> Error {
    Error::invalid(format!("invalid argument [{}] for {callee}", brief(arg)))
}

fn unknown(name: &str) -> Error {
    Error::compilation(ErrorCode::UnknownFunction, format!("Unknown function {name}"))
}
