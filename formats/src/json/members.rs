//! The members that a transform names, such as `$1:a::int`, straight into typed columns.
//!
//! The outcome is that of parsing each record whole and casting its members. A record with any surprise in it is
//! read again in just that way.

use moulin_types::cast::{CastMode, describe};
use moulin_types::json::JsonReader;
use moulin_types::variant::VariantWriter;
use moulin_types::{SqlType, TextFormats, Value};

use super::JsonOptions;
use super::column::{Column, Fault};
use super::explain::Cause;
use crate::Target;

/// For the quick way. Two options act only when matching by name, and a repeated key counts as a surprise.
pub(super) fn quick_options(options: &JsonOptions) -> JsonOptions {
    let mut options = JsonOptions { trim_space: false, null_if: Vec::new(), ..options.clone() };
    options.rules.allow_duplicate = false;
    options
}

/// Adds a value to every column, or fails having added to some.
pub(super) fn read_whole(
    reader: &mut JsonReader,
    (columns, targets): (&mut [Column], &[Target]),
    scratch: &mut VariantWriter,
    formats: &TextFormats,
) -> Result<(), Cause> {
    let record = scratch.build(|writer| reader.document_into(writer));
    let failed = |fault: Fault| Cause::Read { fault, position: reader.position() };
    let object = record.map_err(|fault| failed(fault.into()))?.and_then(|record| record.as_object());
    for (index, (column, Target { name, sql_type, .. })) in columns.iter_mut().zip(targets).enumerate() {
        match object.as_ref().and_then(|object| object.get(name)) {
            Some(member) if *sql_type == SqlType::Variant || !member.is_json_null() => {
                column.builder.append_variant(member).map_err(|fault| {
                    let member = Value::Variant(member.into());
                    let error =
                        describe(fault, &member, SqlType::Variant, *sql_type, formats, CastMode::Strict);
                    Cause::Cast { column: index, error }
                })?;
            }
            _ => column.append_null().map_err(failed)?,
        }
    }
    Ok(())
}
