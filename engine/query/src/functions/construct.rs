//! Functions that build objects and arrays.

use std::collections::HashSet;

use arrow::array::{Array, ArrayRef, AsArray};
use moulin_types::variant::{VariantColumn, VariantWriter, canonical_key};
use moulin_types::{ColumnBuilder, Error, ErrorCode, Result, SqlType, TextFormats};

use super::{Call, Function, MANY};
use crate::tree::Scalar;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(&["ARRAY_CONSTRUCT"], 0..=MANY, array_construct),
    Function::new(&["OBJECT_CONSTRUCT", "OBJECT_CONSTRUCT_KEEP_NULL"], 0..=MANY, object_construct),
];

fn build_rows(
    sql_type: SqlType,
    rows: usize,
    mut write: impl FnMut(&mut VariantWriter, usize) -> Result<()>,
) -> Result<ArrayRef> {
    let mut built = ColumnBuilder::new(sql_type, TextFormats::standard(), rows);
    for row in 0..rows {
        built.variants().append_with(|writer| write(writer, row))?;
    }
    Ok(built.finish())
}

/// A kernel learns its number of rows from an argument, and these functions may have none.
fn with_row_counter(args: impl Iterator<Item = Result<Scalar>>) -> Result<Vec<Scalar>> {
    std::iter::once(Ok(Scalar::boolean(true))).chain(args).collect()
}

fn array_construct(call: &Call) -> Result<Scalar> {
    let args = with_row_counter((0..call.args.len()).map(|index| call.cast(index, SqlType::Variant)))?;
    Ok(call.kernel(args, SqlType::Array, |args| {
        let columns: Vec<_> = args[1..].iter().map(|column| VariantColumn::new(column)).collect();
        build_rows(SqlType::Array, args[0].len(), |writer, row| {
            let open = writer.open();
            for column in &columns {
                writer.element();
                match column.get(row) {
                    Some(element) => writer.variant(element),
                    None => writer.undefined(),
                }
            }
            writer.close_array(open);
            Ok(())
        })
    }))
}

fn object_construct(call: &Call) -> Result<Scalar> {
    if !call.args.len().is_multiple_of(2) {
        return Err(Error::invalid(format!("function {} takes a value after each key", call.name)));
    }
    let keeps_nulls = call.name != "OBJECT_CONSTRUCT";
    let arg = |index: usize| {
        if index.is_multiple_of(2) { call.text(index) } else { call.cast(index, SqlType::Variant) }
    };
    Ok(call.kernel(with_row_counter((0..call.args.len()).map(arg))?, SqlType::Object, move |args| {
        let members: Vec<_> = args[1..]
            .chunks(2)
            .map(|pair| (pair[0].as_string_view(), VariantColumn::new(&pair[1])))
            .collect();
        build_rows(SqlType::Object, args[0].len(), |writer, row| {
            let open = writer.open();
            for (keys, values) in &members {
                let value = values.get(row);
                if keys.is_valid(row) && (value.is_some() || keeps_nulls) {
                    writer.key(keys.value(row));
                    match value {
                        Some(value) => writer.variant(value),
                        None => writer.null(),
                    }
                }
            }
            let is_distinct = writer.close_object(open);
            is_distinct.then_some(()).ok_or_else(|| Error::new(ErrorCode::BadValue, "Duplicate field key"))
        })
    }))
}

/// Turns Arrow lists of VARIANT into ARRAYs, without their NULLs. A NULL list is an empty ARRAY.
pub(crate) fn arrays_of_lists(lists: &ArrayRef, distinct: bool) -> Result<ArrayRef> {
    let lists = lists.as_list::<i32>();
    build_rows(SqlType::Array, lists.len(), |writer, row| {
        let (open, mut seen) = (writer.open(), HashSet::new());
        if lists.is_valid(row) {
            let list = lists.value(row);
            let keys = distinct.then(|| canonical_key(&list));
            for (index, element) in VariantColumn::new(&list).iter().enumerate() {
                if let Some(element) = element
                    && keys
                        .as_ref()
                        .is_none_or(|keys| seen.insert(keys.as_binary_view().value(index).to_vec()))
                {
                    writer.element();
                    writer.variant(element);
                }
            }
        }
        writer.close_array(open);
        Ok(())
    })
}
