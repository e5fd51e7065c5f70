//! Functions of VARIANT, OBJECT and ARRAY values, and the paths into them.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, StringViewArray};
use arrow::datatypes::Decimal128Type;
use moulin_types::variant::{
    JsonStyle, PathStep, Variant, VariantColumn, VariantValue, get_path, parse_path, to_json,
};
use moulin_types::{ColumnBuilder, Error, ErrorCode, Result, SqlType, TextFormats, Value};

use super::{Call, Function};
use crate::tree::{Forms, Kernel, Op, Scalar};
use crate::typing::{Typer, argument_types};

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(&["ARRAY_SIZE"], 1..=1, array_size),
    Function::new(&["GET"], 2..=2, |call| follow(call.typer, call.arg(0), vec![call.arg(1)])),
    Function::new(&["GET_IGNORE_CASE"], 2..=2, get_ignoring_case),
    Function::new(&["GET_PATH"], 2..=2, get_text_path),
    Function::new(&["PARSE_JSON", "TRY_PARSE_JSON"], 1..=1, |call| {
        Ok(parse_json(call.text(0)?, call.name != "PARSE_JSON"))
    }),
    Function::new(&["TO_JSON"], 1..=1, json_text),
    Function::new(&["TYPEOF"], 1..=1, type_of),
    Function::new(&["XMLGET"], 2..=3, xml_get),
];

/// What `root` holds under each key or index in turn.
pub(crate) fn follow(typer: &Typer, root: Scalar, steps: Vec<Scalar>) -> Result<Scalar> {
    if !root.sql_type.is_semi_structured() && root.sql_type != SqlType::Null {
        return Err(argument_types(
            "GET",
            std::iter::once(&root).chain(steps.first()).map(|arg| arg.sql_type),
        ));
    }
    let mut value = typer.cast(root, SqlType::Variant)?;
    // Literal steps are taken together, in one pass that copies nothing.
    let mut path = Vec::new();
    for step in steps {
        let step = match step.sql_type {
            SqlType::Number { .. } | SqlType::Float => typer.cast(step, SqlType::INTEGER)?,
            SqlType::Varchar { .. } | SqlType::Variant | SqlType::Null => typer.text(step)?,
            other => return Err(argument_types("GET", [SqlType::Variant, other])),
        };
        match step.as_literal() {
            Some(Value::Text(key)) => path.push(PathStep::Key(key.clone())),
            Some(Value::Number(index)) => path.push(PathStep::Index(array_index(*index)?)),
            _ => {
                let args = vec![at_path(value, std::mem::take(&mut path)), step];
                value = Scalar::new(
                    Op::Kernel(Kernel::new("get", Forms::Wide, get_each)),
                    args,
                    SqlType::Variant,
                );
            }
        }
    }
    Ok(at_path(value, path))
}

fn at_path(value: Scalar, path: Vec<PathStep>) -> Scalar {
    if path.is_empty() {
        return value;
    }
    let kernel = Kernel::new(format!("get {path:?}"), Forms::Wide, move |args| Ok(get_path(&args[0], &path)));
    Scalar::new(Op::Kernel(kernel), vec![value], SqlType::Variant)
}

fn array_index(index: i128) -> Result<usize> {
    if index < 0 {
        let message = format!("Invalid extraction path '{index}': array index {index} is out of range");
        return Err(Error::new(ErrorCode::BadValue, message));
    }
    Ok(usize::try_from(index).unwrap_or(usize::MAX))
}

/// GET with a key or an index that differs from row to row.
fn get_each(args: &[ArrayRef]) -> Result<ArrayRef> {
    let (keys, indexes) = (args[1].as_string_view_opt(), args[1].as_primitive_opt::<Decimal128Type>());
    let mut found = ColumnBuilder::new(SqlType::Variant, TextFormats::standard(), args[0].len());
    for (row, container) in VariantColumn::new(&args[0]).iter().enumerate() {
        let member = match (container.filter(|_| args[1].is_valid(row)), keys, indexes) {
            (Some(container), Some(keys), _) => {
                container.as_object().and_then(|object| object.get(keys.value(row)))
            }
            (Some(container), _, Some(indexes)) => {
                let index = array_index(indexes.value(row))?;
                container.as_array().and_then(|array| array.get(index))
            }
            _ => None,
        };
        match member {
            Some(member) => found.variants().append(member),
            None => found.append_null(),
        }
    }
    Ok(found.finish())
}

/// A key that matches exactly comes first.
fn get_ignoring_case(call: &Call) -> Result<Scalar> {
    Ok(call.kernel(vec![semi_structured(call)?, call.text(1)?], SqlType::Variant, |args| {
        let mut found = ColumnBuilder::new(SqlType::Variant, TextFormats::standard(), args[0].len());
        let folded = |text| str::chars(text).flat_map(char::to_uppercase);
        for (container, key) in VariantColumn::new(&args[0]).iter().zip(args[1].as_string_view()) {
            let member = container.and_then(Variant::as_object).zip(key).and_then(|(object, key)| {
                object
                    .get(key)
                    .or_else(|| Some(object.iter().find(|(name, _)| folded(name).eq(folded(key)))?.1))
            });
            match member {
                Some(member) => found.variants().append(member),
                None => found.append_null(),
            }
        }
        Ok(found.finish())
    }))
}

fn get_text_path(call: &Call) -> Result<Scalar> {
    let path = parse_path(&call.constant_text(1)?.unwrap_or_default())?;
    Ok(at_path(semi_structured(call)?, path))
}

/// The first argument, which must be a VARIANT, an OBJECT or an ARRAY.
fn semi_structured(call: &Call) -> Result<Scalar> {
    match call.args[0].sql_type {
        SqlType::Variant | SqlType::Object | SqlType::Array | SqlType::Null => call.cast(0, SqlType::Variant),
        _ => Err(call.wrong_types()),
    }
}

pub(crate) fn parse_json(text: Scalar, null_on_error: bool) -> Scalar {
    let kernel = Kernel::new(format!("parse_json {null_on_error}"), Forms::Wide, move |args| {
        let mut parsed = ColumnBuilder::new(SqlType::Variant, TextFormats::standard(), args[0].len());
        for text in args[0].as_string_view() {
            match text.map(|text| (text, parsed.append_str(text))) {
                Some((_, Ok(()))) => {}
                Some((text, Err(fault))) if !null_on_error => {
                    return Err(fault.error(SqlType::Variant, text.as_bytes()));
                }
                _ => parsed.append_null(),
            }
        }
        Ok(parsed.finish())
    });
    Scalar::new(Op::Kernel(kernel), vec![text], SqlType::Variant)
}

fn json_text(call: &Call) -> Result<Scalar> {
    let formats = Arc::clone(&call.typer.formats);
    Ok(call.kernel(vec![call.cast(0, SqlType::Variant)?], SqlType::TEXT, move |args| {
        let text = |variant: Option<Variant>| Some(to_json(variant?, JsonStyle::Compact, &formats));
        Ok(Arc::new(VariantColumn::new(&args[0]).iter().map(text).collect::<StringViewArray>()))
    }))
}

fn type_of(call: &Call) -> Result<Scalar> {
    Ok(call.kernel(vec![call.cast(0, SqlType::Variant)?], SqlType::TEXT, |args| {
        let name = |variant: Option<Variant>| Some(variant?.get().type_name());
        Ok(Arc::new(VariantColumn::new(&args[0]).iter().map(name).collect::<StringViewArray>()))
    }))
}

fn array_size(call: &Call) -> Result<Scalar> {
    Ok(call.kernel(vec![semi_structured(call)?], SqlType::Number { precision: 9, scale: 0 }, |args| {
        let size = |variant: Option<Variant>| Some(variant?.as_array()?.len() as i64);
        Ok(Arc::new(VariantColumn::new(&args[0]).iter().map(size).collect::<Int64Array>()))
    }))
}

/// The child of an XML element that has a name, or the nth such child.
fn xml_get(call: &Call) -> Result<Scalar> {
    let kernel = Kernel::new("xmlget", Forms::Wide, |args| {
        let (names, instances) = (args[1].as_string_view(), args.get(2));
        let mut found = ColumnBuilder::new(SqlType::Variant, TextFormats::standard(), args[0].len());
        for (row, (element, name)) in VariantColumn::new(&args[0]).iter().zip(names).enumerate() {
            let instance = match instances.map(|instances| Value::at(SqlType::INTEGER, instances, row)) {
                None => Some(0),
                Some(Value::Number(instance)) => usize::try_from(instance).ok(),
                Some(_) => None,
            };
            match element.zip(name).and_then(|(element, name)| xml_children(element, name).nth(instance?)) {
                Some(child) => found.variants().append(child),
                None => found.append_null(),
            }
        }
        Ok(found.finish())
    });
    let mut args = vec![semi_structured(call)?, call.text(1)?];
    if call.args.len() > 2 {
        args.push(call.cast(2, SqlType::INTEGER)?);
    }
    Ok(Scalar::new(Op::Kernel(kernel), args, SqlType::Object))
}

fn xml_children<'a>(element: Variant<'a>, name: &str) -> impl Iterator<Item = Variant<'a>> {
    let member = |value: Variant<'a>, key| value.as_object()?.get(key);
    let content = member(element, "$");
    let several = content.and_then(Variant::as_array).into_iter().flat_map(|array| array.iter());
    several.chain(content).filter(move |child| {
        member(*child, "@").is_some_and(|tag| matches!(tag.get(), VariantValue::Text(tag) if tag == name))
    })
}
