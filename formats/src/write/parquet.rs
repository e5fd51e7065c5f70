//! Rows to Parquet row groups, in types that any reader knows.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringViewBuilder, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{
    DataType, Decimal128Type, Field, Schema, SchemaRef, TimeUnit, TimestampNanosecondType,
};
use foldhash::HashSet;
use moulin_types::form::to_form;
use moulin_types::variant::{JsonStyle, VariantColumn, write_json};
use moulin_types::{Error, ErrorCode, Form, Result, ResultColumn, SqlType, TextFormats, TimestampKind};
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::{Compression, LogicalType, Type as Physical};
use parquet::file::properties::{WriterProperties, WriterPropertiesPtr};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{Type, TypePtr};

use super::Output;
use crate::binary::BinaryOptions;

pub(super) type ParquetFile = SerializedFileWriter<Output>;

pub(super) struct ParquetEncoder {
    columns: Vec<ResultColumn>,
    schema: SchemaRef,
    root: TypePtr,
    properties: WriterPropertiesPtr,
    compression: Compression,
}

pub(super) struct RowGroup(Vec<ArrowColumnChunk>);

impl ParquetEncoder {
    pub fn new(
        columns: &[ResultColumn],
        input: &Schema,
        header: bool,
        options: &BinaryOptions,
    ) -> Result<Self> {
        let compression = match (options.parquet.compression, options.parquet.snappy_compression) {
            ("SNAPPY", _) | ("AUTO", true) => Compression::SNAPPY,
            ("NONE" | "AUTO", _) => Compression::UNCOMPRESSED,
            (name, _) => return Err(Error::unsupported(format_args!("unloading with COMPRESSION = {name}"))),
        };
        let (mut fields, mut names) = (Vec::new(), HashSet::default());
        for (index, column) in columns.iter().enumerate() {
            let name = if header { column.name.clone() } else { format!("_COL_{index}") };
            if !names.insert(name.clone()) {
                let message = format!("duplicate column name '{name}'");
                return Err(Error::compilation(ErrorCode::DuplicateColumn, message));
            }
            let form = input.fields().get(index).map_or(Form::Narrow, |field| Form::of(field.data_type()));
            fields.push(Field::new(name, stored_type(column, form)?, true));
        }
        let schema = Arc::new(Schema::new(fields));
        let root = parquet_schema(&schema, columns).map_err(Error::internal)?;
        let properties = Arc::new(WriterProperties::builder().set_compression(compression).build());
        Ok(Self { columns: columns.to_vec(), schema, root, properties, compression })
    }

    pub fn extension(&self) -> &'static str {
        if self.compression == Compression::SNAPPY { ".snappy.parquet" } else { ".parquet" }
    }

    pub fn start_file(&self, output: Output) -> Result<ParquetFile> {
        ParquetFile::new(output, Arc::clone(&self.root), Arc::clone(&self.properties))
            .map_err(Error::internal)
    }

    pub fn encode(&self, batches: &[RecordBatch], formats: &TextFormats) -> Result<RowGroup> {
        // Any file of this schema can lend its settings to the column writers.
        let factory =
            ArrowRowGroupWriterFactory::new(&self.start_file(Output::default())?, Arc::clone(&self.schema));
        let writers = factory.create_column_writers(0).map_err(Error::internal)?;
        let chunks = writers.into_iter().enumerate().map(|(index, mut writer)| {
            let field = self.schema.field(index);
            for batch in batches {
                let array = convert(&self.columns[index], batch.column(index), field.data_type(), formats)?;
                for leaf in compute_leaves(field, &array).map_err(Error::internal)? {
                    writer.write(&leaf).map_err(Error::internal)?;
                }
            }
            writer.close().map_err(Error::internal)
        });
        chunks.collect::<Result<_>>().map(RowGroup)
    }
}

impl RowGroup {
    pub fn plain_bytes(&self) -> u64 {
        self.0.iter().map(|chunk| chunk.close().metadata.uncompressed_size().unsigned_abs()).sum()
    }

    pub fn append_to(self, file: &mut ParquetFile) -> Result<()> {
        let mut group = file.next_row_group().map_err(Error::internal)?;
        self.0
            .into_iter()
            .try_for_each(|chunk| chunk.append_to_row_group(&mut group))
            .map_err(Error::internal)?;
        group.close().map_err(Error::internal)?;
        file.flush().map_err(Error::internal)
    }
}

/// Timestamps take nanoseconds only where they may need them, since those cannot hold `9999-12-31`.
fn stored_type(column: &ResultColumn, form: Form) -> Result<DataType> {
    Ok(match column.sql_type {
        SqlType::Number { precision, scale } => DataType::Decimal128(precision, scale.cast_signed()),
        SqlType::Time { scale: ..=6 } => DataType::Time64(TimeUnit::Microsecond),
        SqlType::Timestamp { kind: TimestampKind::Tz, .. } => {
            return Err(Error::invalid(format_args!(
                "Parquet cannot hold the offsets of TIMESTAMP_TZ column '{}'; cast it to TIMESTAMP_LTZ or VARCHAR",
                column.name
            )));
        }
        SqlType::Timestamp { kind, scale } => DataType::Timestamp(
            if scale > 6 && form == Form::Wide { TimeUnit::Nanosecond } else { TimeUnit::Microsecond },
            (kind == TimestampKind::Ltz).then(|| "+00:00".into()),
        ),
        SqlType::Null | SqlType::Variant | SqlType::Object | SqlType::Array => DataType::Utf8View,
        other => other.arrow_type(Form::Narrow),
    })
}

/// Semi-structured columns are marked as JSON.
fn parquet_schema(schema: &Schema, columns: &[ResultColumn]) -> parquet::errors::Result<TypePtr> {
    let converted = ArrowSchemaConverter::new().convert(schema)?;
    let fields = converted.root_schema().get_fields().iter().zip(columns).map(|(field, column)| {
        if !column.sql_type.is_semi_structured() {
            return Ok(Arc::clone(field));
        }
        let json = Type::primitive_type_builder(field.name(), Physical::BYTE_ARRAY);
        json.with_logical_type(Some(LogicalType::Json)).build().map(Arc::new)
    });
    Type::group_type_builder("schema").with_fields(fields.collect::<Result<_, _>>()?).build().map(Arc::new)
}

fn convert(
    column: &ResultColumn,
    array: &ArrayRef,
    stored: &DataType,
    formats: &TextFormats,
) -> Result<ArrayRef> {
    let sql_type = column.sql_type;
    let array: ArrayRef = match (sql_type, stored) {
        (SqlType::Null, _) => return Ok(new_null_array(stored, array.len())),
        (SqlType::Number { .. }, _) => {
            let wide = to_form(sql_type, array, Form::Wide)?;
            Arc::new(wide.as_primitive::<Decimal128Type>().clone().with_data_type(stored.clone()))
        }
        (_, DataType::Timestamp(TimeUnit::Nanosecond, _)) => {
            let out_of_range = |_| {
                let message = format!(
                    "Column '{}' holds a year outside 1677 to 2262, which Parquet cannot give in nanoseconds. Cast \
                     it to a precision of 6",
                    column.name
                );
                Error::new(ErrorCode::BadTimestamp, message)
            };
            let wide = array.as_primitive::<Decimal128Type>();
            Arc::new(
                wide.try_unary::<_, TimestampNanosecondType, _>(|nanos| {
                    nanos.try_into().map_err(out_of_range)
                })?,
            )
        }
        (SqlType::Timestamp { .. }, _) => to_form(sql_type, array, Form::Narrow)?,
        _ if sql_type.is_semi_structured() => {
            let (mut texts, mut text) = (StringViewBuilder::with_capacity(array.len()), String::new());
            for value in VariantColumn::new(array).iter() {
                text.clear();
                value.into_iter().for_each(|value| write_json(&mut text, value, JsonStyle::Compact, formats));
                texts.append_option(value.map(|_| &text));
            }
            Arc::new(texts.finish())
        }
        _ => Arc::clone(array),
    };
    if matches!(stored, DataType::Timestamp(..)) {
        // Only the label changes, where a cast would shift the values.
        return Ok(arrow::array::make_array(
            array.to_data().into_builder().data_type(stored.clone()).build()?,
        ));
    }
    Ok(cast_with_options(&array, stored, &CastOptions { safe: false, ..CastOptions::default() })?)
}
