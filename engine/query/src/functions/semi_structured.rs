//! Paths into VARIANT, OBJECT and ARRAY values.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::Decimal128Type;
use moulin_types::variant::{PathStep, VariantColumn, get_path, parse_path};
use moulin_types::{ColumnBuilder, Error, ErrorCode, Result, SqlType, TextFormats, Value};

use super::{Call, Composed};
use crate::tree::{Forms, Kernel, Op, Recipe, Scalar};
use crate::typing::{Typer, argument_types};

pub(super) const FUNCTIONS: &[Composed] = &[
    ("GET(variant, key): An object's member or an array's element, or NULL.", |call| {
        follow(call.typer, call.arg(0), vec![call.arg(1)])
    }),
    ("GET_PATH(variant, path): What it has at a path such as 'a.b[0]', or NULL.", get_text_path),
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
        let is_variant = step.sql_type == SqlType::Variant;
        let step = match step.sql_type {
            SqlType::Number { .. } | SqlType::Float => typer.cast(step, SqlType::INTEGER)?,
            SqlType::Varchar { .. } | SqlType::Variant | SqlType::Null => typer.text(step)?,
            other => return Err(argument_types("GET", [SqlType::Variant, other])),
        };
        match step.as_literal() {
            Some(Value::Text(key)) if !is_variant => path.push(PathStep::Key(key.clone())),
            Some(Value::Number(index)) => path.push(PathStep::Index(array_index(*index)?)),
            _ => {
                let args = vec![at_path(typer, value, std::mem::take(&mut path)), step];
                value = Scalar::new(Op::Kernel(at_each_key(is_variant)), args, SqlType::Variant);
            }
        }
    }
    Ok(at_path(typer, value, path))
}

fn at_path(typer: &Typer, value: Scalar, path: Vec<PathStep>) -> Scalar {
    if path.is_empty() {
        return value;
    }
    let uncast = if matches!(value.op, Op::Cast(..)) { &value.args[0] } else { &value };
    let stored = uncast.as_column().and_then(|column| typer.paths.column_for(column, &path));
    let found = Scalar::new(Op::Kernel(at_fixed_path(path)), vec![value], SqlType::Variant);
    match stored {
        Some(id) => Scalar::new(Op::Member(id), vec![found], SqlType::Variant),
        None => found,
    }
}

pub(super) fn at_fixed_path(path: Vec<PathStep>) -> Kernel {
    let recipe = Recipe::AtPath(path.clone());
    Kernel::new(format!("get {path:?}"), Forms::Wide, move |args| Ok(get_path(&args[0], &path)))
        .made_by(recipe)
}

pub(super) fn at_each_key(by_variant: bool) -> Kernel {
    let label = if by_variant { "get by variant" } else { "get" };
    Kernel::new(label, Forms::Wide, move |args| get_each(args, by_variant))
        .made_by(Recipe::Get { by_variant })
}

fn array_index(index: i128) -> Result<usize> {
    if index < 0 {
        let message = format!("Invalid extraction path '{index}': array index {index} is out of range");
        return Err(Error::new(ErrorCode::BadValue, message));
    }
    Ok(usize::try_from(index).unwrap_or(usize::MAX))
}

/// GET with a key or an index that differs from row to row. The text of a VARIANT serves as either.
fn get_each(args: &[ArrayRef], is_variant: bool) -> Result<ArrayRef> {
    let (keys, indexes) = (args[1].as_string_view_opt(), args[1].as_primitive_opt::<Decimal128Type>());
    let mut found = ColumnBuilder::new(SqlType::Variant, TextFormats::standard(), args[0].len());
    for (row, container) in VariantColumn::new(&args[0]).iter().enumerate() {
        let member = match (container.filter(|_| args[1].is_valid(row)), keys, indexes) {
            (Some(container), Some(keys), _) => match container.as_array().filter(|_| is_variant) {
                Some(array) => {
                    let index = keys.value(row).parse().ok().map(array_index).transpose()?;
                    index.and_then(|index| array.get(index))
                }
                None => container.as_object().and_then(|object| object.get(keys.value(row))),
            },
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

fn get_text_path(call: &Call) -> Result<Scalar> {
    if !call.args[0].sql_type.is_semi_structured() && call.args[0].sql_type != SqlType::Null {
        return Err(call.wrong_types());
    }
    let (root, path) = (call.cast(0, SqlType::Variant)?, call.text(1)?);
    if path.is_constant()
        && let Value::Text(path) = crate::lower::constant(&path)?
    {
        return Ok(at_path(call.typer, root, parse_path(&path)?));
    }
    Ok(Scalar::new(Op::Kernel(at_each_path()), vec![root, path], SqlType::Variant))
}

pub(super) fn at_each_path() -> Kernel {
    Kernel::new("get_path", Forms::Wide, |args| {
        let (roots, paths) = (VariantColumn::new(&args[0]), args[1].as_string_view());
        let found = roots.iter().zip(paths).map(|(root, path)| match root.zip(path) {
            Some((root, path)) => Ok(root.at_path(&parse_path(path)?)),
            None => Ok(None),
        });
        Ok(crate::operator::variants(found.collect::<Result<Vec<_>>>()?.into_iter()))
    })
    .made_by(Recipe::GetPath)
}
