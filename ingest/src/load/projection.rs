//! From decoded fields to table rows, for a load with a transform or a column list.
//!
//! A row that fails here is a bad record like any other, and the rows around it are unaffected.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array, new_null_array};
use jiff::Timestamp;
use moulin_formats::{Decoded, FileFormat, Shape};
use moulin_query::{BindContext, RowTransform};
use moulin_sql::{Transform, ast};
use moulin_storage::Column;
use moulin_types::{
    ColumnBuilder, Error, ErrorCode, Form, Result, Rows, SqlType, TextFormats, TimestampKind, Value,
};

/// The highest `n` of a `$n`.
const FIELD_NUMBER_MAX: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Metadata {
    FileName,
    RowNumber,
    ContentKey,
    LastModified,
    StartScanTime,
}

const METADATA: [(&str, Metadata, SqlType); 5] = [
    ("METADATA$FILENAME", Metadata::FileName, SqlType::TEXT),
    ("METADATA$FILE_ROW_NUMBER", Metadata::RowNumber, SqlType::Number { precision: 18, scale: 0 }),
    ("METADATA$FILE_CONTENT_KEY", Metadata::ContentKey, SqlType::TEXT),
    (
        "METADATA$FILE_LAST_MODIFIED",
        Metadata::LastModified,
        SqlType::Timestamp { kind: TimestampKind::Ntz, scale: 3 },
    ),
    ("METADATA$START_SCAN_TIME", Metadata::StartScanTime, SqlType::TIMESTAMP_LTZ),
];

/// The values of a file's METADATA$ columns.
pub(super) struct FileFacts {
    pub path: String,
    /// Worked out only if it is used, since that takes a pass over the file.
    pub content_key: Option<String>,
    pub modified: Timestamp,
    pub scan_started: Timestamp,
}

/// Where a table column gets its values.
enum Source {
    /// An input that already has the column's type.
    Input(usize),
    /// A bare `$n` of a CSV file, which is read under the file format's options as in a plain load.
    Field(usize),
    /// An output of the expressions.
    Computed(usize),
    Null,
}

pub(super) struct Projection {
    columns: Vec<(Column, Source)>,
    /// The inputs that follow the decoded ones.
    metadata: Vec<(Metadata, SqlType)>,
    expressions: Option<RowTransform>,
    field_formats: TextFormats,
}

struct RowFault {
    column: usize,
    error: Error,
}

#[derive(Default)]
pub(super) struct Projected {
    pub batches: Vec<RecordBatch>,
    pub bad_rows: u64,
    /// The first bad row of the decoded batch, its table column and the cause.
    pub first_bad: Option<(usize, usize, Error)>,
}

impl Projection {
    /// `listed` holds the table columns that the file fills, and `plain` the shape that decodes them when
    /// there is no transform. Returns the shape to decode.
    pub fn compile(
        table: &[Column],
        listed: &[usize],
        transform: Option<&Transform>,
        plain: Shape,
        format: &FileFormat,
        context: &BindContext,
    ) -> Result<(Shape, Self)> {
        let is_csv = !format.is_json();
        let (mut shape, mut inputs, mut metadata) = (plain, Vec::new(), Vec::new());
        if let Some(transform) = transform {
            let names = RowTransform::referenced_inputs(&transform.exprs);
            let mut fields: Vec<_> = names.iter().filter_map(|name| field_number(name)).collect();
            fields.sort_unstable();
            let field_type = if is_csv {
                SqlType::Varchar { length: SqlType::VARCHAR_LENGTH_MAX }
            } else {
                SqlType::Variant
            };
            inputs.extend(fields.iter().map(|field| (format!("${field}"), field_type)));
            for (name, kind, sql_type) in
                METADATA.into_iter().filter(|(name, ..)| names.iter().any(|used| used == name))
            {
                inputs.push((name.to_owned(), sql_type));
                metadata.push((kind, sql_type));
            }
            shape = Shape::Raw { fields };
        }
        let alias = transform.and_then(|transform| transform.alias.as_deref());

        let (mut exprs, mut targets, mut columns) = (Vec::new(), Vec::new(), Vec::new());
        for (index, column) in table.iter().enumerate() {
            let mut computed = |expr| {
                exprs.push(expr);
                targets.push(column.sql_type);
                Source::Computed(exprs.len() - 1)
            };
            let source = match (listed.iter().position(|&listed| listed == index), transform, &column.default)
            {
                (Some(place), None, _) => Source::Input(place),
                (Some(place), Some(transform), _) => {
                    let expr = &transform.exprs[place];
                    let field = bare_field(expr, alias)
                        .and_then(|field| inputs.iter().position(|(name, _)| name == field));
                    field.filter(|_| is_csv).map_or_else(|| computed(expr.clone()), Source::Field)
                }
                (None, _, Some(default)) => computed(moulin_sql::parse_expr(default)?),
                (None, _, None) => Source::Null,
            };
            columns.push((column.clone(), source));
        }
        if transform.is_none() {
            inputs.extend(listed.iter().map(|&index| (table[index].name.clone(), table[index].sql_type)));
        }
        let expressions =
            (!exprs.is_empty()).then(|| RowTransform::compile(&exprs, &inputs, alias, &targets, context));
        let field_formats = format.text_formats(&context.formats);
        Ok((shape, Self { columns, metadata, expressions: expressions.transpose()?, field_formats }))
    }

    pub fn uses(&self, wanted: Metadata) -> bool {
        self.metadata.iter().any(|(kind, _)| *kind == wanted)
    }

    /// `records_before` counts the file's records ahead of the block.
    pub fn apply(&self, decoded: &Decoded, file: &FileFacts, records_before: u64) -> Result<Projected> {
        let rows = decoded.batch.num_rows();
        let mut inputs = decoded.batch.columns().to_vec();
        for &(kind, sql_type) in &self.metadata {
            inputs.push(match kind {
                Metadata::RowNumber => {
                    let numbers = decoded
                        .row_records()
                        .map(|record| (records_before + u64::from(record) + 1).cast_signed());
                    Arc::new(Int64Array::from_iter_values(numbers))
                }
                Metadata::FileName => self.repeat(sql_type, file.path.as_str().into(), rows)?,
                Metadata::ContentKey => self.repeat(sql_type, file.content_key.clone().into(), rows)?,
                Metadata::LastModified => {
                    let modified = Timestamp::from_millisecond(file.modified.as_millisecond());
                    self.repeat(sql_type, modified.map_err(Error::internal)?.into(), rows)?
                }
                Metadata::StartScanTime => self.repeat(sql_type, file.scan_started.into(), rows)?,
            });
        }
        let inputs = Rows::batch_of(std::iter::repeat(""), inputs, rows)?;
        let mut projected = Projected::default();
        if rows > 0 {
            self.sift(&inputs, 0..rows, &mut projected)?;
        }
        Ok(projected)
    }

    fn repeat(&self, sql_type: SqlType, value: Value, rows: usize) -> Result<ArrayRef> {
        let mut one = ColumnBuilder::new(sql_type, &self.field_formats, 1);
        one.append_value(&value);
        Ok(arrow::compute::take(&one.finish(), &UInt32Array::from_value(0, rows), None)?)
    }

    /// Evaluates the rows together, and halves them where that fails until the bad ones stand alone.
    fn sift(&self, inputs: &RecordBatch, rows: Range<usize>, projected: &mut Projected) -> Result<()> {
        match self.evaluate(&inputs.slice(rows.start, rows.len())) {
            Ok(arrays) => {
                let names = self.columns.iter().map(|(column, _)| column.name.as_str());
                projected.batches.push(Rows::batch_of(names, arrays, rows.len())?);
            }
            Err(fault) if !super::is_fault_of_file(&fault.error) => return Err(fault.error),
            Err(fault) if rows.len() == 1 => {
                projected.bad_rows += 1;
                projected.first_bad.get_or_insert((rows.start, fault.column, fault.error));
            }
            Err(_) => {
                let middle = rows.start.midpoint(rows.end);
                self.sift(inputs, rows.start..middle, projected)?;
                self.sift(inputs, middle..rows.end, projected)?;
            }
        }
        Ok(())
    }

    fn evaluate(&self, inputs: &RecordBatch) -> Result<Vec<ArrayRef>, RowFault> {
        let computed = self.expressions.as_ref().map(|expressions| expressions.evaluate(inputs)).transpose();
        let computed = computed.map_err(|failure| {
            let fills = |(_, source): &(_, Source)| matches!(source, Source::Computed(output) if *output == failure.output);
            RowFault { column: self.columns.iter().position(fills).unwrap_or(0), error: failure.error }
        })?;
        let computed = computed.unwrap_or_default();
        let fill = |column: &Column, source: &Source| {
            let array = match *source {
                Source::Input(input) => Arc::clone(inputs.column(input)),
                Source::Field(input) => self.parse_field(inputs.column(input), column.sql_type)?,
                Source::Computed(output) => Arc::clone(&computed[output]),
                Source::Null => new_null_array(&column.sql_type.arrow_type(Form::Narrow), inputs.num_rows()),
            };
            if !column.nullable && array.logical_null_count() > 0 {
                return Err(Error::new(ErrorCode::NullInNotNull, "NULL result in a non-nullable column"));
            }
            Ok(array)
        };
        let columns = self.columns.iter().enumerate();
        columns
            .map(|(index, (column, source))| {
                fill(column, source).map_err(|error| RowFault { column: index, error })
            })
            .collect()
    }

    fn parse_field(&self, texts: &ArrayRef, sql_type: SqlType) -> Result<ArrayRef> {
        let mut builder = ColumnBuilder::new(sql_type, &self.field_formats, texts.len());
        for text in texts.as_string_view() {
            match text.map(str::as_bytes) {
                Some(text) => builder.append_text(text).map_err(|fault| fault.error(sql_type, text))?,
                None => builder.append_null(),
            }
        }
        Ok(builder.finish())
    }
}

/// The `n` of `$n`. Any other name is left for the binder to refuse.
fn field_number(name: &str) -> Option<usize> {
    let digits = name.strip_prefix('$').filter(|digits| !digits.starts_with(['0', '+']))?;
    digits.parse().ok().filter(|&field| field <= FIELD_NUMBER_MAX)
}

/// The name of the field, if the expression is `$n` or `alias.$n` and no more.
fn bare_field<'a>(expr: &'a ast::Expr, alias: Option<&str>) -> Option<&'a str> {
    let name = match expr {
        ast::Expr::Identifier(name) => name,
        ast::Expr::CompoundIdentifier(parts) => match &parts[..] {
            [qualifier, name] if alias == Some(&moulin_sql::fold(qualifier)) => name,
            _ => return None,
        },
        _ => return None,
    };
    field_number(&name.value).map(|_| name.value.as_str())
}
