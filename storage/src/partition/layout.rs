//! The Parquet fields that hold each SQL type, which the writer and the reader must agree on.

use std::collections::HashSet;
use std::sync::Arc;

use moulin_types::{SqlType, TimestampKind};
use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::errors::{ParquetError, Result};
use parquet::schema::types::{Type, TypePtr};

use super::numbers::Width;
use crate::Column;

/// A field beside a timestamp's microseconds, present only where some row needs it. NULL counts as zero.
#[derive(Clone, Copy)]
pub(super) enum Companion {
    /// Nanoseconds past the microsecond, from 0 to 999.
    Nanos,
    /// Minutes east of UTC.
    Offset,
}

impl Companion {
    pub fn field_id(self, column_field_id: u32) -> i32 {
        column_field_id as i32
            | match self {
                Self::Nanos => 1 << 29,
                Self::Offset => 1 << 30,
            }
    }

    /// `names` are those already in use: the table's own may be anything.
    pub fn field(self, column: &Column, names: &HashSet<String>) -> Result<TypePtr> {
        let mut name = match self {
            Self::Nanos => format!("{}$NANOS", column.name),
            Self::Offset => format!("{}$OFFSET", column.name),
        };
        while names.contains(&name) {
            name.push('_');
        }
        let field = Type::primitive_type_builder(&name, Physical::INT32);
        field.with_id(Some(self.field_id(column.field_id))).build().map(Arc::new)
    }
}

/// The column's own field. Only a NUMBER has a choice of `width`.
pub(super) fn field(column: &Column, width: Width) -> Result<TypePtr> {
    let primitive =
        |physical, logical| Type::primitive_type_builder(&column.name, physical).with_logical_type(logical);
    let builder = match column.sql_type {
        SqlType::Boolean | SqlType::Null => primitive(Physical::BOOLEAN, None),
        SqlType::Number { scale, .. } => {
            let ((physical, len), precision) = (width.physical(), width.digits().into());
            primitive(physical, Some(LogicalType::decimal(scale.into(), precision)))
                .with_precision(precision)
                .with_scale(scale.into())
                .with_length(len.map_or(-1, |len| len as i32))
        }
        SqlType::Float => primitive(Physical::DOUBLE, None),
        SqlType::Varchar { .. } => primitive(Physical::BYTE_ARRAY, Some(LogicalType::String)),
        SqlType::Binary { .. } => primitive(Physical::BYTE_ARRAY, None),
        SqlType::Date => primitive(Physical::INT32, Some(LogicalType::Date)),
        SqlType::Time { .. } => primitive(Physical::INT64, Some(LogicalType::time(false, TimeUnit::NANOS))),
        SqlType::Timestamp { kind, .. } => primitive(
            Physical::INT64,
            Some(LogicalType::timestamp(kind != TimestampKind::Ntz, TimeUnit::MICROS)),
        ),
        SqlType::Variant | SqlType::Object | SqlType::Array => {
            return Err(ParquetError::General("a semi-structured column is a group".to_owned()));
        }
    };
    builder.with_id(Some(column.field_id as i32)).build().map(Arc::new)
}

pub(super) fn variant_group(column: &Column, fields: Vec<TypePtr>) -> Result<TypePtr> {
    Type::group_type_builder(&column.name)
        .with_repetition(Repetition::OPTIONAL)
        .with_logical_type(Some(LogicalType::variant(Some(1))))
        .with_id(Some(column.field_id as i32))
        .with_fields(fields)
        .build()
        .map(Arc::new)
}
