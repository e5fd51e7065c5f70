//! Small results that are built whole, such as those of SHOW and COPY.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema};

use crate::{ColumnBuilder, Error, Result, SqlType, TextFormats, Value};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ResultColumn {
    pub name: String,
    pub sql_type: SqlType,
    pub nullable: bool,
}

#[derive(Debug, Clone)]
pub struct Rows {
    pub columns: Vec<ResultColumn>,
    pub batch: RecordBatch,
}

impl Rows {
    pub fn new(columns: &[(&str, SqlType)], rows: impl IntoIterator<Item = Vec<Value>>) -> Result<Self> {
        let formats = TextFormats::default();
        let mut builders: Vec<_> =
            columns.iter().map(|(_, sql_type)| ColumnBuilder::new(*sql_type, &formats, 0)).collect();
        let mut row_count = 0;
        for row in rows {
            if row.len() != builders.len() {
                return Err(Error::internal("a result row has the wrong number of values"));
            }
            builders.iter_mut().zip(&row).for_each(|(builder, value)| builder.append_value(value));
            row_count += 1;
        }
        let arrays = builders.iter_mut().map(ColumnBuilder::finish).collect();
        let batch = Self::batch_of(columns.iter().map(|(name, _)| *name), arrays, row_count)?;
        let columns = columns
            .iter()
            .map(|(name, sql_type)| ResultColumn {
                name: (*name).to_owned(),
                sql_type: *sql_type,
                nullable: true,
            })
            .collect();
        Ok(Self { columns, batch })
    }

    /// The one-cell result of most DDL statements.
    pub fn status(text: impl Into<String>) -> Self {
        Self::new(&[("status", SqlType::TEXT)], [vec![Value::Text(text.into())]])
            .expect("one text fits one column")
    }

    /// A batch whose schema follows the forms that its arrays happen to be in.
    pub fn batch_of<'a>(
        names: impl IntoIterator<Item = &'a str>,
        arrays: Vec<ArrayRef>,
        row_count: usize,
    ) -> Result<RecordBatch> {
        let fields: Vec<_> = names
            .into_iter()
            .zip(&arrays)
            .map(|(name, array)| Field::new(name, array.data_type().clone(), true))
            .collect();
        let options = RecordBatchOptions::new().with_row_count(Some(row_count));
        Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options)?)
    }
}
