//! CALL: chooses a procedure, gives it its arguments and its rights, and checks what it returns.

use std::sync::Arc;

use moulin_engine::Outcome;
use moulin_query::{StoredRoutine, choose_overload};
use moulin_sql::{Call, Language, Returns, Routine, SqlBody, ast};
use moulin_storage::ObjectKind;
use moulin_types::{Error, ErrorCode, ObjectName, Result, TextFormats, TypedValue, Value};

use crate::interpreter::Interpreter;
use crate::result_set::Returned;
use crate::runner::{Runner, cast};
use crate::{NULL, javascript};

pub(crate) fn call(mut runner: Runner, call: Call) -> Result<Outcome> {
    let Call { name, arguments, anonymous } = call;
    let context = runner.context.clone();
    if name.schema.is_none() && name.name.starts_with("SYSTEM$") {
        let value = runner.arguments(vec![function_call(&name, arguments)])?.remove(0);
        return Returned::Value(value).into_outcome(&name.name);
    }
    let candidates: Vec<(Routine, Option<StoredRoutine>)> = match anonymous {
        Some(routine) if name == ObjectName::bare(&routine.name) => vec![(routine, None)],
        _ => {
            let stored =
                context.store().read(|reader| context.routines(reader, ObjectKind::Procedure, &name))?;
            stored.into_iter().map(|stored| (stored.routine.clone(), Some(stored))).collect()
        }
    };
    if candidates.is_empty() {
        return Err(Error::compilation(ErrorCode::UnknownFunction, format!("Unknown function {name}")));
    }
    let given = runner.arguments(arguments.iter().map(|(_, expr)| expr.clone()).collect())?;
    let types: Vec<_> =
        arguments.iter().zip(&given).map(|((name, _), value)| (name.as_deref(), value.sql_type)).collect();
    let ((routine, stored), positions) = choose_overload(&name, candidates, |(routine, _)| routine, &types)?;
    if let Some(stored) = stored.filter(|_| !routine.as_caller) {
        runner.frame = runner.frame.with_rights_of(stored);
    }

    let (mut values, mut outputs) = (Vec::new(), Vec::new());
    for (index, (parameter, position)) in routine.parameters.iter().zip(positions).enumerate() {
        let value = match (position, &parameter.default) {
            (Some(position), _) => given[position].clone(),
            (None, Some(default)) => {
                let query = moulin_sql::select_of(vec![moulin_sql::parse_expr(default)?])?;
                runner.evaluate(&moulin_sql::Statement::Query(query), runner.request(Vec::new()))?
            }
            (None, None) => NULL,
        };
        values.push(cast(value, parameter.sql_type, context.formats())?);
        if parameter.is_output {
            let variable = position.and_then(|position| variable_of(&runner, &arguments[position].1));
            let needs_variable =
                || Error::invalid(format!("OUT argument {} needs a variable.", parameter.name));
            outputs.push((index, variable.ok_or_else(needs_variable)?));
        }
    }

    let scope = runner.scope.nested();
    runner.scope = Arc::clone(&scope);
    let returned = if routine.strict && values.iter().any(|given| given.value == Value::Null) {
        Returned::Value(NULL)
    } else {
        run(runner, &routine, values, outputs)?
    };
    let returned = check_returned(&routine, returned, context.formats())?;
    scope.close()?;
    returned.into_outcome(&routine.name)
}

/// `outputs` has each OUT parameter's position, and its variable in the caller.
fn run(
    runner: Runner,
    routine: &Routine,
    values: Vec<TypedValue>,
    outputs: Vec<(usize, String)>,
) -> Result<Returned> {
    let caller = runner.context.frame().clone();
    Ok(match routine.language {
        Language::JavaScript => Returned::Value(javascript::call_procedure(runner, routine, &values)?),
        Language::Sql => {
            let SqlBody::Program(program) = routine.sql_body()? else {
                return Err(Error::internal("a procedure has no program"));
            };
            let mut interpreter = Interpreter::new(runner, &program, Vec::new());
            let returned = interpreter.run(values)?;
            let last_values =
                outputs.into_iter().map(|(index, variable)| (variable, interpreter.parameter(index)));
            caller.variables.lock().extend(last_values);
            returned
        }
    })
}

/// The name of the calling script's variable, if the argument is one.
fn variable_of(runner: &Runner, argument: &ast::Expr) -> Option<String> {
    let ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Placeholder(name), .. }) = argument else {
        return None;
    };
    let variables = runner.context.frame().variables.lock();
    [name.clone(), name.to_ascii_uppercase()].into_iter().find(|name| variables.contains_key(name))
}

pub(crate) fn check_returned(
    routine: &Routine,
    returned: Returned,
    formats: &TextFormats,
) -> Result<Returned> {
    let mismatch = |what: &str| {
        Err(Error::new(
            ErrorCode::Script,
            format!("{} returned {what}, but RETURNS {}.", routine.name, routine.returns),
        ))
    };
    match (returned, &routine.returns) {
        (Returned::Value(given), _) if routine.not_null && given.value == Value::Null => Err(Error::new(
            ErrorCode::NullInNotNull,
            format!("NULL result in a non-nullable column {}", routine.name),
        )),
        (Returned::Value(given), Returns::Value(to)) => cast(given, *to, formats).map(Returned::Value),
        (Returned::Table(rows), Returns::Table(columns)) if columns.is_empty() => Ok(Returned::Table(rows)),
        (Returned::Table(rows), Returns::Table(columns)) => {
            Ok(Returned::Table(Arc::new(rows.conform(columns, formats)?)))
        }
        (Returned::Value(_), Returns::Table(_)) => mismatch("no table"),
        (Returned::Table(_), Returns::Value(_)) => mismatch("a table"),
    }
}

/// The system's procedures are its functions.
fn function_call(name: &ObjectName, arguments: Vec<(Option<String>, ast::Expr)>) -> ast::Expr {
    let argument = |(name, value): (Option<String>, _)| match (name, ast::FunctionArgExpr::Expr(value)) {
        (None, arg) => ast::FunctionArg::Unnamed(arg),
        (Some(name), arg) => {
            let name = ast::Ident::with_quote('"', name);
            ast::FunctionArg::Named { name, arg, operator: ast::FunctionArgOperator::RightArrow }
        }
    };
    let args = arguments.into_iter().map(argument).collect();
    ast::Expr::Function(moulin_sql::plain_call(vec![ast::Ident::new(&name.name)].into(), args))
}
