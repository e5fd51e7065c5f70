//! Works out the values of a file's partition columns, once, when the file is registered.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray};
use moulin_engine::StatementContext;
use moulin_query::RowTransform;
use moulin_sql::{ExternalColumn, parse_expr};
use moulin_types::{Error, ErrorCode, Result, Rows, SqlType, Value};

use super::table::TableSpec;
use crate::load::metadata::Metadata;

/// What ADD PARTITION gave, as the text of a JSON object.
const GIVEN: &str = "METADATA$EXTERNAL_TABLE_PARTITION";

pub(super) struct Partitioner {
    columns: Vec<ExternalColumn>,
    transform: RowTransform,
    /// The expressions read this if there is one, and otherwise the file's path.
    given: Option<String>,
}

impl Partitioner {
    /// Fails if the `given` values do not fit their columns.
    pub fn compile(context: &StatementContext, table: &TableSpec, given: Option<String>) -> Result<Self> {
        let columns: Vec<_> = table.partition_columns().cloned().collect();
        let input = if table.user_specified { GIVEN } else { Metadata::FileName.name() };
        let exprs = columns.iter().map(|column| parse_expr(&column.expr)).collect::<Result<Vec<_>>>()?;
        let types: Vec<_> = columns.iter().map(|column| column.sql_type).collect();
        let inputs = [(input.to_owned(), SqlType::TEXT)];
        let transform = context.bind(|bind| RowTransform::compile(&exprs, &inputs, None, &types, bind));
        let transform = transform.map_err(|error| match error.code() {
            ErrorCode::InvalidIdentifier => Error::new(
                error.code(),
                format!("{error}\nA partition column of this table can read only {input}."),
            ),
            _ => error,
        })?;
        let partitioner = Self { columns, transform, given };
        if partitioner.is_given() {
            partitioner.values("")?;
        }
        Ok(partitioner)
    }

    pub fn is_given(&self) -> bool {
        self.given.is_some()
    }

    pub fn values(&self, path: &str) -> Result<Vec<Value>> {
        let input: ArrayRef = Arc::new(StringViewArray::from(vec![self.given.as_deref().unwrap_or(path)]));
        let arrays = self.transform.evaluate(&Rows::batch_of([""], vec![input], 1)?).map_err(|failure| {
            let column = self.columns.get(failure.output).map_or("", |column| &column.name);
            Error::new(failure.error.code(), format!("Partition column {column}: {}", failure.error))
        })?;
        Ok(self
            .columns
            .iter()
            .zip(arrays)
            .map(|(column, array)| Value::at(column.sql_type, &array, 0))
            .collect())
    }
}
