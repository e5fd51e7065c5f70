//! Rows as one Arrow IPC stream, in the layouts that Snowflake's clients decode.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int32Array, Int64Array, RecordBatch, StringArray, StringBuilder, StructArray,
    new_null_array,
};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Decimal128Type, Field, FieldRef, Int32Type, Int64Type, Schema, Time64NanosecondType,
};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use moulin_types::variant::{JsonStyle, VariantColumn, write_json};
use moulin_types::{Form, Result, ResultColumn, SqlType, TextFormats, Timestamp, TimestampKind, form};

use super::spool::{Spool, SpoolFolder, SpoolWriter};
use super::{OFFSET_BIAS_MINUTES, OpenChunk, RowType, chunk_buffer, ticks};

const NANOS_PER_SECOND: i128 = moulin_types::calendar::NANOS_PER_SECOND as i128;

/// Gives every column its layout, but for the width of numbers, which depends on the rows before.
pub(super) struct ArrowCells<'a> {
    pub columns: &'a [ResultColumn],
    pub formats: &'a TextFormats,
}

impl ArrowCells<'_> {
    pub(super) fn convert(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let columns = self.columns.iter().zip(rows.columns());
        columns.map(|(column, array)| convert(column.sql_type, array, self.formats)).collect()
    }
}

pub(super) struct ArrowChunk {
    columns: Vec<ResultColumn>,
    /// The NUMBER columns that have met a value past 64 bits. Until then they travel as integers,
    /// which pandas can use directly.
    widened: Vec<bool>,
    stream: Option<(Arc<Schema>, StreamWriter<Vec<u8>>)>,
    /// Of the finished chunks, without repeats.
    schemas: Vec<Arc<Schema>>,
}

impl ArrowChunk {
    pub(super) fn new(columns: &[ResultColumn]) -> Self {
        Self {
            columns: columns.to_vec(),
            widened: vec![false; columns.len()],
            stream: None,
            schemas: Vec::new(),
        }
    }
}

impl OpenChunk for ArrowChunk {
    type Piece = Vec<ArrayRef>;

    fn append(&mut self, rows: &Self::Piece) -> Result<bool> {
        let columns = self.columns.iter().zip(rows).zip(&mut self.widened);
        let arrays: Vec<_> = columns
            .map(|((column, array), widened)| match column.sql_type {
                SqlType::Number { scale, .. } => number(column.sql_type, scale, array, widened),
                _ => Ok(Arc::clone(array)),
            })
            .collect::<Result<_>>()?;
        let (schema, writer) = match &mut self.stream {
            Some(stream) => stream,
            unopened => {
                let fields =
                    self.columns.iter().zip(&arrays).map(|(column, array)| field(column, array.data_type()));
                let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
                let writer = StreamWriter::try_new(chunk_buffer(!self.schemas.is_empty()), &schema)?;
                unopened.insert((schema, writer))
            }
        };
        if schema.fields().iter().zip(&arrays).any(|(field, array)| field.data_type() != array.data_type()) {
            return Ok(false);
        }
        writer.write(&RecordBatch::try_new(Arc::clone(schema), arrays)?)?;
        Ok(true)
    }

    fn byte_count(&self) -> usize {
        self.stream.as_ref().map_or(0, |(_, writer)| writer.get_ref().len())
    }

    fn take(&mut self) -> Result<Vec<u8>> {
        let Some((schema, writer)) = self.stream.take() else { return Ok(Vec::new()) };
        self.schemas.push(schema);
        self.schemas.dedup();
        Ok(writer.into_inner()?)
    }

    /// Connector 5.x needs one schema for all chunks, so a column that widened does so from the start.
    fn harmonize(&self, chunks: Spool, folder: &Arc<SpoolFolder>) -> Result<Spool> {
        let [_, .., widest] = self.schemas.as_slice() else { return Ok(chunks) };
        let widen = |(array, field): (&ArrayRef, &FieldRef)| match array.as_primitive_opt::<Int64Type>() {
            Some(narrow) if array.data_type() != field.data_type() => {
                let wide = narrow.unary::<_, Decimal128Type>(i128::from);
                Arc::new(wide.with_data_type(field.data_type().clone())) as ArrayRef
            }
            _ => Arc::clone(array),
        };
        let mut harmonized = SpoolWriter::new(folder);
        for (index, chunk) in chunks.list().iter().enumerate() {
            let mut writer = StreamWriter::try_new(Vec::new(), widest)?;
            for batch in StreamReader::try_new(chunks.read(index)?.unwrap_or_default().as_slice(), None)? {
                let arrays = batch?.columns().iter().zip(widest.fields()).map(widen).collect();
                writer.write(&RecordBatch::try_new(Arc::clone(widest), arrays)?)?;
            }
            harmonized.push(writer.into_inner()?, chunk.rows)?;
        }
        harmonized.finish()
    }
}

fn field(column: &ResultColumn, data_type: &DataType) -> Field {
    let described = RowType::from(column);
    // Clients tell the layouts of a timestamp apart by this.
    let byte_length = match data_type {
        DataType::Struct(parts) if parts.find("fraction").is_some() => 16,
        DataType::Decimal128(..) => 16,
        _ => described.byte_length.unwrap_or(8),
    };
    let metadata = [
        ("logicalType", column.sql_type.logical_name().to_owned()),
        ("precision", described.precision.unwrap_or(0).to_string()),
        ("scale", described.scale.unwrap_or(0).to_string()),
        ("charLength", described.length.unwrap_or(0).to_string()),
        ("byteLength", byte_length.to_string()),
    ];
    let metadata = HashMap::from(metadata.map(|(key, value)| (key.to_owned(), value)));
    Field::new(&column.name, data_type.clone(), true).with_metadata(metadata)
}

fn convert(sql_type: SqlType, array: &ArrayRef, formats: &TextFormats) -> Result<ArrayRef> {
    let typed;
    let array = match (sql_type, array.data_type()) {
        (SqlType::Null, _) => return Ok(Arc::new(StringArray::new_null(array.len()))),
        (_, DataType::Null) => {
            typed = new_null_array(&sql_type.arrow_type(Form::Narrow), array.len());
            &typed
        }
        _ => array,
    };
    Ok(match sql_type {
        SqlType::Null | SqlType::Boolean | SqlType::Number { .. } | SqlType::Float | SqlType::Date => {
            Arc::clone(array)
        }
        SqlType::Varchar { .. } => cast(array, &DataType::Utf8)?,
        SqlType::Binary { .. } => cast(array, &DataType::Binary)?,
        SqlType::Time { scale } => {
            let nanos = array.as_primitive::<Time64NanosecondType>();
            match scale {
                ..=4 => Arc::new(nanos.unary::<_, Int32Type>(|nanos| ticks(nanos.into(), scale) as i32)),
                _ => Arc::new(nanos.unary::<_, Int64Type>(|nanos| ticks(nanos.into(), scale) as i64)),
            }
        }
        SqlType::Timestamp { kind, scale } => {
            timestamp(kind, scale, &form::to_form(sql_type, array, Form::Wide)?)?
        }
        SqlType::Variant | SqlType::Object | SqlType::Array => {
            let (variants, mut texts, mut text) =
                (VariantColumn::new(array), StringBuilder::new(), String::new());
            for row in 0..array.len() {
                text.clear();
                let written = variants
                    .get(row)
                    .map(|variant| write_json(&mut text, variant, JsonStyle::Indented, formats));
                texts.append_option(written.map(|()| &text));
            }
            Arc::new(texts.finish())
        }
    })
}

fn number(sql_type: SqlType, scale: u8, array: &ArrayRef, widened: &mut bool) -> Result<ArrayRef> {
    if let Some(wide) = array.as_primitive_opt::<Decimal128Type>() {
        *widened |= wide.iter().flatten().any(|value| i64::try_from(value).is_err());
    }
    if !*widened {
        return form::to_form(sql_type, array, Form::Narrow);
    }
    let wide = form::to_form(sql_type, array, Form::Wide)?.as_primitive::<Decimal128Type>().clone();
    Ok(Arc::new(wide.with_precision_and_scale(SqlType::PRECISION_MAX, scale as i8)?))
}

fn timestamp(kind: TimestampKind, scale: u8, wide: &ArrayRef) -> Result<ArrayRef> {
    let has_offset = kind == TimestampKind::Tz;
    let unpack = if has_offset { form::unpack_tz } else { Timestamp::from_nanos };
    let values = || wide.as_primitive::<Decimal128Type>().values().iter().map(|&value| unpack(value));
    let int64 = |part: &dyn Fn(Timestamp) -> i128| {
        Int64Array::from_iter_values(values().map(|value| part(value) as i64))
    };
    let int32 = |part: &dyn Fn(Timestamp) -> i128| {
        Int32Array::from_iter_values(values().map(|value| part(value) as i32))
    };

    let mut parts: Vec<(&str, ArrayRef)> = Vec::new();
    if scale <= if has_offset { 3 } else { 7 } {
        let scaled = int64(&|value| ticks(value.nanos, scale));
        if !has_offset {
            return Ok(Arc::new(Int64Array::new(scaled.into_parts().1, wide.nulls().cloned())));
        }
        parts.push(("epoch", Arc::new(scaled)));
    } else {
        parts.push(("epoch", Arc::new(int64(&|value| value.nanos.div_euclid(NANOS_PER_SECOND)))));
        parts.push(("fraction", Arc::new(int32(&|value| value.nanos.rem_euclid(NANOS_PER_SECOND)))));
    }
    if has_offset {
        parts.push((
            "timezone",
            Arc::new(int32(&|value| (value.offset_minutes + OFFSET_BIAS_MINUTES).into())),
        ));
    }
    let (fields, arrays): (Vec<_>, Vec<_>) = parts
        .into_iter()
        .map(|(name, array)| (Field::new(name, array.data_type().clone(), true), array))
        .unzip();
    Ok(Arc::new(StructArray::try_new(fields.into(), arrays, wide.nulls().cloned())?))
}
