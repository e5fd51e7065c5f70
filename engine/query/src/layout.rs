//! Clustering keys and searched columns: their values for storage, and their meaning to a query.
//!
//! Both come from binding the same text in the same way. So where a filter has an expression that equals one of
//! these, what storage recorded of its values holds for it.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema};
use datafusion::common::DFSchema;
use datafusion::logical_expr::ident;
use datafusion::physical_expr::expressions::Column as InputColumn;
use jiff::Timestamp;
use moulin_sql::{ast, parse_expr};
use moulin_storage::Column;
use moulin_storage::layout::{Key, KeyDefinition};
use moulin_types::{Error, Result};

use crate::bind::Binder;
use crate::error::from_datafusion;
use crate::formula::{MUCH_LATER, NoNames};
use crate::lower::{self, Columns, Lowered};
use crate::scan::conform;
use crate::sift::{lenient, sift};
use crate::tree::Scalar;
use crate::{BindContext, Checks};

/// The expressions over one table by which storage can rule out partitions, beyond its columns' bounds.
#[derive(Clone)]
pub(crate) struct Shortcuts<E> {
    /// Of the clustering key.
    pub signature: u64,
    /// Each with its place in that key.
    pub key_parts: Vec<(usize, E)>,
    /// Each with the column whose Bloom filters have its values.
    pub searched: Vec<(Column, E)>,
}

pub(crate) fn key_expressions(text: &str) -> Result<Vec<ast::Expr>> {
    let mut expr = parse_expr(&format!("({text}\n)"))?;
    while let ast::Expr::Nested(inner) = expr {
        expr = *inner;
    }
    Ok(if let ast::Expr::Tuple(parts) = expr { parts } else { vec![expr] })
}

/// The columns that a key's expressions read, in the table's order.
pub fn key_inputs(text: &str, columns: &[Column]) -> Result<Vec<Column>> {
    let mut places = Checks::inputs_of(&format!("({text}\n)"), columns)?;
    places.sort_unstable();
    Ok(places.into_iter().map(|place| columns[place].clone()).collect())
}

/// Fails unless each of a key's expressions has a value that depends on the row, and on nothing else.
pub fn check_key(key: KeyDefinition, columns: &[Column]) -> Result<()> {
    let (_, parts) = bind(key, &key_inputs(key.text, columns)?)?;
    match parts.iter().zip(key_expressions(key.text)?).find(|(part, _)| part.columns().is_empty()) {
        Some((_, expr)) => Err(unfit(&expr, "it reads no column")),
        None => Ok(()),
    }
}

pub fn compile_key(key: KeyDefinition, columns: &[Column]) -> Result<Key> {
    let inputs = key_inputs(key.text, columns)?;
    let (values, parts) = bind(key, &inputs)?;
    let (mut fields, mut lowered) = (Vec::new(), Columns::new());
    for (Column { name, sql_type, .. }, value) in inputs.iter().zip(&values) {
        let form = sql_type.safe_form();
        fields.push(Field::new(name, sql_type.arrow_type(form), true));
        lowered.extend(value.as_column().map(|id| (id, Lowered::new(ident(name), *sql_type, form))));
    }
    let schema = Arc::new(Schema::new(fields));
    let planning_schema = DFSchema::try_from(Arc::clone(&schema)).map_err(from_datafusion)?;
    let compile = |part: &Scalar| lower::compile_compared(part, &lowered, &planning_schema);
    let parts =
        parts.iter().map(|part| Ok((compile(part)?, lenient(part).as_ref().map(compile).transpose()?)));
    let parts = parts.collect::<Result<Vec<_>>>()?;
    let bare: Option<Vec<_>> =
        parts.iter().map(|(part, _)| part.downcast_ref::<InputColumn>().map(InputColumn::index)).collect();
    let is_bare_column = bare.as_ref().is_some_and(|places| places.len() == 1) && inputs.len() == 1;
    let types: Vec<_> = inputs.iter().map(|input| input.sql_type).collect();
    let evaluate = move |batch: &RecordBatch| {
        if let Some(places) = &bare {
            return Ok(places.iter().map(|&place| Arc::clone(batch.column(place))).collect());
        }
        let batch = conform(batch, &types, &schema)?;
        parts
            .iter()
            .map(|(strict, lenient)| sift(&**strict, lenient.as_deref(), &batch, &mut |_, _| {}))
            .collect()
    };
    Ok(Key { signature: key.signature(&inputs)?, inputs, is_bare_column, evaluate: Box::new(evaluate) })
}

/// The inputs' values, and the expressions over them.
fn bind(key: KeyDefinition, inputs: &[Column]) -> Result<(Vec<Scalar>, Vec<Scalar>)> {
    let exprs = key_expressions(key.text)?;
    let bind_at = |now| -> Result<(Vec<_>, Vec<_>)> {
        let formats = Arc::new(key.formats.clone());
        let context = BindContext {
            names: &NoNames,
            formats,
            now,
            binds: &[],
            nulls_are_least: false,
            profile: Arc::default(),
        };
        let mut binder = Binder::new(&context);
        let values = inputs.iter().map(|input| binder.stored_column(input)).collect::<Result<Vec<_>>>()?;
        let parts = binder.key_parts(&exprs, inputs.iter().zip(values.iter().cloned()))?;
        Ok((values, parts))
    };
    // The clock is read while binding.
    let ((values, parts), (_, later)) =
        (bind_at(Timestamp::UNIX_EPOCH)?, bind_at(Timestamp::UNIX_EPOCH + MUCH_LATER)?);
    for ((part, later), expr) in parts.iter().zip(&later).zip(&exprs) {
        if part != later || part.is_volatile() || part.has_subquery() {
            return Err(unfit(expr, "its value does not follow from the row alone"));
        }
        if part.sql_type.is_semi_structured() {
            return Err(unfit(expr, "it is semi-structured. Cast a path in it, as in v:id::NUMBER"));
        }
    }
    Ok((values, parts))
}

fn unfit(expr: &ast::Expr, reason: &str) -> Error {
    Error::invalid(format!("'{expr}' cannot be part of a clustering key: {reason}."))
}
