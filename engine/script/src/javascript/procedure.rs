//! Procedures: the `snowflake` object, which `api.js` builds on one function that runs a statement.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use moulin_sql::{Returns, Routine};
use moulin_types::{Error, Result, TypedValue, Value, format};
use rquickjs::{Array, Ctx, Function, IntoJs, Object};

use super::values::{from_js, text_of, to_js};
use super::{JsResult, JsValue, evaluate, in_sandbox, throw};
use crate::result_set::{Cursor, ResultSet};
use crate::runner::{Keep, Runner, parse_one};

pub(crate) fn call_procedure(
    runner: Runner,
    routine: &Routine,
    arguments: &[TypedValue],
) -> Result<TypedValue> {
    let Returns::Value(returns) = routine.returns else {
        return Err(Error::unsupported("a table from JavaScript"));
    };
    let context = runner.context.clone();
    in_sandbox(&context, routine, |sandbox| {
        sandbox.attempt(|ctx| install_api(ctx, runner, routine.name.clone()))?;
        sandbox.call(&sandbox.compile()?, arguments, returns)
    })
}

fn install_api<'js>(ctx: &Ctx<'js>, runner: Runner, procedure: String) -> JsResult<()> {
    let run = move |ctx: Ctx<'js>, text: JsValue<'js>, binds: Vec<JsValue<'js>>| {
        let binds =
            binds.iter().map(|bind| from_js(bind, runner.context.formats())).collect::<JsResult<_>>()?;
        let result = parse_one(&text_of(&text)?)
            .and_then(|parsed| runner.run(&parsed, runner.request(binds), Keep::Rows));
        describe(&ctx, &runner, result.map_err(|error| throw(&ctx, &error))?)
    };
    let log = move |severity: String, message: String| {
        tracing::info!(procedure, severity, ?message, "a procedure's log")
    };
    evaluate::<Function>(ctx, "api", include_str!("api.js"))?
        .call((Function::new(ctx.clone(), run)?, Function::new(ctx.clone(), log)?))
}

/// The rows stay outside the sandbox, and are freed with the functions that read them.
fn describe<'js>(ctx: &Ctx<'js>, runner: &Runner, rows: ResultSet) -> JsResult<Object<'js>> {
    let (result, columns) = (Object::new(ctx.clone())?, Array::new(ctx.clone())?);
    for (index, column) in rows.columns.iter().enumerate() {
        let described = Object::new(ctx.clone())?;
        described.set("name", column.name.as_str())?;
        described.set("type", column.sql_type.logical_name())?;
        described.set("scale", column.sql_type.number_scale())?;
        described.set("nullable", column.nullable)?;
        columns.set(index, described)?;
    }
    result.set("columns", columns)?;
    result.set("queryId", rows.query_id.to_string())?;
    result.set("rowCount", rows.row_count as f64)?;
    for (key, count) in [
        ("affected", rows.rows_affected()),
        ("inserted", rows.count("number of rows inserted").or_else(|| rows.count("rows_loaded"))),
        ("updated", rows.count("number of rows updated")),
        ("deleted", rows.count("number of rows deleted")),
        ("duplicates", rows.count("number of multi-joined rows updated")),
    ] {
        result.set(key, count.unwrap_or(0) as f64)?;
    }
    let (cursor, formats) = (Rc::new(RefCell::new(Cursor::new(Arc::new(rows)))), runner.formats());
    let reader = Rc::clone(&cursor);
    let value = move |ctx: Ctx<'js>, column: usize, as_text: bool| {
        let cursor = reader.borrow();
        let cell = (column < cursor.rows.columns.len()).then(|| cursor.value(column));
        drop(cursor);
        match cell.filter(|cell| cell.value != Value::Null) {
            None => Ok(JsValue::new_null(ctx)),
            Some(cell) if as_text => format::to_text(cell.sql_type, &cell.value, &formats).into_js(&ctx),
            Some(cell) => to_js(&ctx, &cell, &formats),
        }
    };
    result.set("value", Function::new(ctx.clone(), value)?)?;
    result.set("advance", Function::new(ctx.clone(), move || cursor.borrow_mut().advance())?)?;
    Ok(result)
}
