//! Batches to files, for unloading.
//!
//! An [`Encoder`] turns runs of rows into [`Part`]s on any number of threads, which is most of the work. A
//! [`FileEncoder`] then strings parts together in order. Neither does any I/O.

mod compress;
mod csv;
mod digits;
mod parquet;
#[cfg(test)]
mod tests;

use std::io::{self, Write};
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Schema};
use moulin_types::variant::{JsonStyle, VariantColumn, write_json};
use moulin_types::{Error, Result, ResultColumn, TextFormats};

use self::compress::{Compressor, Text};
use self::csv::CsvEncoder;
use self::parquet::{ParquetEncoder, ParquetFile, RowGroup};
use crate::FileFormat;
use crate::compression::Compression;
use crate::file_format::Syntax;

const TEXT_PART_BYTES: usize = 1 << 20;
const ROW_GROUP_BYTES: usize = 32 << 20;

/// Encodes the rows of one query in one format.
pub struct Encoder {
    kind: Kind,
    formats: TextFormats,
    compression: Compression,
    extension: String,
}

enum Kind {
    Csv(Box<CsvEncoder>),
    Json,
    Parquet(ParquetEncoder),
}

/// A run of encoded rows.
pub struct Part {
    pub rows: u64,
    /// The size before compression.
    pub plain_bytes: u64,
    content: Content,
}

impl Part {
    /// A run of any bytes, for [`FileEncoder::gzip`], compressed as quickly as can be.
    pub fn deflated(bytes: &[u8]) -> Result<Self> {
        let text = Text::deflated(bytes, flate2::Compression::fast())?;
        Ok(Self { rows: 0, plain_bytes: bytes.len() as u64, content: Content::Text(text) })
    }
}

enum Content {
    Text(Text),
    RowGroup(RowGroup),
}

impl Encoder {
    /// Every batch must have the Arrow types of `schema`, whose first fields are the `columns`. With `header`,
    /// files carry the columns' names.
    pub fn new(
        format: &FileFormat,
        columns: &[ResultColumn],
        schema: &Schema,
        header: bool,
        session: &TextFormats,
    ) -> Result<Self> {
        let formats = format.output_formats(session);
        let compression =
            if format.compression == Compression::Auto { Compression::Gzip } else { format.compression };
        let text_extension = |name: &str| format!(".{name}{}", compression.extension());
        let (kind, extension) = match (&format.syntax, format.type_name()) {
            (Syntax::Csv(options), _) => {
                (Kind::Csv(Box::new(CsvEncoder::new(options, columns, header)?)), text_extension("csv"))
            }
            (Syntax::Json(_), _) if matches!(columns, [only] if only.sql_type.is_semi_structured()) => {
                (Kind::Json, text_extension("json"))
            }
            (Syntax::Json(_), _) => {
                return Err(Error::invalid(
                    "unloading to JSON takes one column of type VARIANT, OBJECT or ARRAY; \
                     select OBJECT_CONSTRUCT(*) to unload whole rows",
                ));
            }
            (Syntax::Binary(options), "PARQUET") => {
                let encoder = ParquetEncoder::new(columns, schema, header, options)?;
                let extension = encoder.extension().to_owned();
                (Kind::Parquet(encoder), extension)
            }
            (_, name) => return Err(Error::unsupported(format_args!("unloading as {name}"))),
        };
        let extension = match format.file_extension.trim_start_matches('.') {
            "" => extension,
            given if given.eq_ignore_ascii_case("NONE") => extension,
            given => format!(".{given}"),
        };
        Ok(Self { kind, formats, compression, extension })
    }

    /// With its dot.
    pub fn extension(&self) -> &str {
        &self.extension
    }

    /// The [`weight`] that a part should have.
    pub fn part_weight(&self) -> usize {
        if matches!(self.kind, Kind::Parquet(_)) { ROW_GROUP_BYTES } else { TEXT_PART_BYTES }
    }

    pub fn encode(&self, batches: &[RecordBatch]) -> Result<Part> {
        let rows = batches.iter().map(|batch| batch.num_rows() as u64).sum();
        // Growing by doubling would copy the text, and touch twice the memory.
        let room = || batches.iter().map(weight).sum::<usize>() * 2;
        let text = match &self.kind {
            Kind::Parquet(encoder) => {
                let group = encoder.encode(batches, &self.formats)?;
                return Ok(Part {
                    rows,
                    plain_bytes: group.plain_bytes(),
                    content: Content::RowGroup(group),
                });
            }
            Kind::Csv(encoder) => {
                let mut text = Vec::with_capacity(room());
                batches.iter().try_for_each(|batch| encoder.write(&mut text, batch, &self.formats))?;
                text
            }
            Kind::Json => {
                let mut text = String::with_capacity(room());
                batches.iter().for_each(|batch| write_json_lines(&mut text, batch, &self.formats));
                text.into_bytes()
            }
        };
        let plain_bytes = text.len() as u64;
        Ok(Part { rows, plain_bytes, content: Content::Text(Text::new(text, self.compression)?) })
    }

    pub fn start_file(&self) -> Result<FileEncoder> {
        let output = Output::default();
        let mut body = match &self.kind {
            Kind::Parquet(encoder) => Body::Parquet(Box::new(encoder.start_file(output.clone())?)),
            _ => Body::Text(Compressor::new(self.compression, output.clone())?),
        };
        if let (Kind::Csv(encoder), Body::Text(compressor)) = (&self.kind, &mut body)
            && let Some(header) = &encoder.header
        {
            compressor.append(Text::new(header.clone(), self.compression)?)?;
        }
        Ok(FileEncoder { body, output })
    }
}

/// One file. Each call gives the bytes that come next in it.
pub struct FileEncoder {
    body: Body,
    output: Output,
}

enum Body {
    Text(Compressor),
    Parquet(Box<ParquetFile>),
}

impl FileEncoder {
    pub fn gzip() -> Result<Self> {
        let output = Output::default();
        Ok(Self { body: Body::Text(Compressor::new(Compression::Gzip, output.clone())?), output })
    }

    pub fn append(&mut self, part: Part) -> Result<Vec<u8>> {
        match (&mut self.body, part.content) {
            (Body::Text(compressor), Content::Text(text)) => compressor.append(text)?,
            (Body::Parquet(file), Content::RowGroup(group)) => group.append_to(file)?,
            _ => return Err(Error::internal("a part was encoded in another format than its file")),
        }
        Ok(self.output.take())
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        match self.body {
            Body::Text(compressor) => compressor.finish()?,
            Body::Parquet(file) => drop(file.close().map_err(Error::internal)?),
        }
        Ok(self.output.take())
    }
}

fn write_json_lines(out: &mut String, batch: &RecordBatch, formats: &TextFormats) {
    for record in VariantColumn::new(batch.column(0)).iter() {
        match record {
            Some(record) => write_json(out, record, JsonStyle::Compact, formats),
            None => out.push_str("null"),
        }
        out.push('\n');
    }
}

/// About how many bytes a batch's values take, leaving out whatever else its buffers hold.
pub fn weight(batch: &RecordBatch) -> usize {
    fn of(array: &ArrayRef) -> usize {
        let lengths = |views: &[u128]| views.iter().map(|view| *view as u32 as usize + 4).sum();
        match array.data_type() {
            DataType::Utf8View => lengths(array.as_string_view().views()),
            DataType::BinaryView => lengths(array.as_binary_view().views()),
            DataType::Struct(_) => array.as_struct().columns().iter().map(of).sum(),
            _ => 8 * array.len(),
        }
    }
    batch.columns().iter().map(of).sum()
}

/// Memory that a library's writer owns and that can be emptied meanwhile. Writing to it cannot fail, which
/// matters since some writers finish only when dropped.
#[derive(Clone, Default)]
struct Output(Arc<Mutex<Vec<u8>>>);

impl Output {
    fn take(&self) -> Vec<u8> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
