//! The Parquet file around the pages: one row group, and a footer that holds each column chunk's hash.

use std::io::{self, Write};
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::errors::Result;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, KeyValue, ParquetMetaData, ParquetMetaDataWriter, RowGroupMetaData,
};
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor, Type, TypePtr};
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use super::compress::{Codec, Compressor};
use super::directory::{DIRECTORIES_KEY, DIRECTORY_ROWS_MIN, add_entry};
use super::page::Chunk;

/// The footer entry that lists the XXH3-64 of each column chunk, as sixteen hexadecimal digits each.
pub(super) const CHUNK_HASHES_KEY: &str = "moulin.chunk_hashes";

pub(super) const MAGIC: &[u8] = b"PAR1";
/// A smaller dictionary is not worth decompressing for each query.
const COMPRESSED_DICTIONARY_BYTES_MIN: usize = 16 << 10;
const FORMAT_VERSION: i32 = 2;
const CREATED_BY: &str = concat!("moulin version ", env!("CARGO_PKG_VERSION"));

pub(super) struct DictionaryPage {
    pub bytes: Vec<u8>,
    pub entries: u32,
}

pub(super) struct Leaf {
    pub chunk: Chunk,
    pub dictionary: Option<DictionaryPage>,
    pub statistics: Statistics,
}

/// Top-level fields, and their leaves in the same order.
#[derive(Default)]
pub(super) struct Contents {
    pub fields: Vec<TypePtr>,
    pub leaves: Vec<Leaf>,
}

pub(super) struct Written {
    pub bytes: u64,
    pub checksum: u64,
}

/// Writes a whole file, whose pages are in `buffer`. Does not flush `out`.
pub(super) fn write(
    contents: Contents,
    rows: u64,
    buffer: &Bytes,
    out: &mut (dyn Write + Send),
) -> Result<Written> {
    let root = Type::group_type_builder("schema").with_fields(contents.fields).build()?;
    let schema = Arc::new(SchemaDescriptor::new(Arc::new(root)));

    out.write_all(MAGIC)?;
    let mut sink =
        TrackedWrite::new(Hashing { out, hasher: Xxh3Default::new(), of_page: Xxh3Default::new() });
    let mut columns = Vec::with_capacity(contents.leaves.len());
    let (mut hashes, mut directories) = (String::new(), Vec::new());
    let mut compressor = Compressor::default();
    for (leaf, descriptor) in contents.leaves.into_iter().zip(schema.columns()) {
        let mut directory = Vec::new();
        columns.push(write_chunk(
            leaf,
            descriptor.clone(),
            buffer,
            &mut sink,
            &mut directory,
            &mut compressor,
        )?);
        directories.push(directory);
        hashes += &format!("{:016x}", sink.inner().hasher.digest());
        sink.inner_mut().hasher.reset();
    }

    let row_group = RowGroupMetaData::builder(schema.clone())
        .set_num_rows(rows as i64)
        .set_total_byte_size(columns.iter().map(ColumnChunkMetaData::uncompressed_size).sum())
        .set_column_metadata(columns)
        .build()?;
    let mut entries = vec![KeyValue::new(CHUNK_HASHES_KEY.to_owned(), hashes)];
    if rows >= DIRECTORY_ROWS_MIN {
        let mut places = String::new();
        for directory in directories {
            let offset = MAGIC.len() + sink.bytes_written();
            places += &format!("{offset:016x}{:016x}{:016x}", directory.len(), xxh3_64(&directory));
            sink.write_all(&directory)?;
        }
        entries.push(KeyValue::new(DIRECTORIES_KEY.to_owned(), places));
    }
    let file = FileMetaData::new(
        FORMAT_VERSION,
        rows as i64,
        Some(CREATED_BY.to_owned()),
        Some(entries),
        schema,
        None,
    );
    let mut footer = Vec::new();
    ParquetMetaDataWriter::new(&mut footer, &ParquetMetaData::new(file, vec![row_group])).finish()?;
    sink.write_all(&footer)?;
    sink.flush()?;
    Ok(Written { bytes: (MAGIC.len() + sink.bytes_written()) as u64, checksum: xxh3_64(&footer) })
}

fn write_chunk(
    leaf: Leaf,
    descriptor: ColumnDescPtr,
    buffer: &Bytes,
    sink: &mut TrackedWrite<Hashing>,
    directory: &mut Vec<u8>,
    compressor: &mut Compressor,
) -> Result<ColumnChunkMetaData> {
    let position = |sink: &TrackedWrite<Hashing>| (MAGIC.len() + sink.bytes_written()) as i64;
    let mut codec = leaf.chunk.codec;
    let start = position(sink);
    let mut encodings = vec![Encoding::RLE];
    let mut uncompressed_size = 0;
    let mut write_page = |sink: &mut TrackedWrite<Hashing>, page, [rows, nulls]: [u32; 2], bounds| {
        let written = SerializedPageWriter::new(sink).write_page(page)?;
        sink.flush()?;
        add_entry(
            directory,
            [rows, nulls, written.bytes_written as u32],
            sink.inner().of_page.digest(),
            bounds,
        );
        sink.inner_mut().of_page.reset();
        uncompressed_size += written.uncompressed_size;
        Result::<()>::Ok(())
    };

    let dictionary_offset = leaf.dictionary.is_some().then_some(start);
    if let Some(dictionary) = leaf.dictionary {
        encodings.push(Encoding::PLAIN);
        write_page(sink, dictionary_page(dictionary, &mut codec, compressor), [0, 0], None)?;
    }
    let data_offset = position(sink);
    for entry in &leaf.chunk.pages {
        if !encodings.contains(&entry.encoding) {
            encodings.push(entry.encoding);
        }
        write_page(sink, entry.page(buffer), [entry.rows, entry.nulls], entry.bounds)?;
    }

    ColumnChunkMetaData::builder(descriptor)
        .set_compression(codec.map_or(Compression::UNCOMPRESSED, Compression::from))
        .set_encodings(encodings)
        .set_num_values(leaf.chunk.rows as i64)
        .set_dictionary_page_offset(dictionary_offset)
        .set_data_page_offset(data_offset)
        .set_total_compressed_size(position(sink) - start)
        .set_total_uncompressed_size(uncompressed_size as i64)
        .set_statistics(leaf.statistics)
        .build()
}

/// Unlike a data page, a dictionary page cannot opt out of its chunk's compression. A large one may turn it on.
fn dictionary_page(
    dictionary: DictionaryPage,
    codec: &mut Option<Codec>,
    compressor: &mut Compressor,
) -> CompressedPage {
    let (DictionaryPage { bytes: raw, entries }, mut smaller) = (dictionary, Vec::new());
    let raw_bytes = raw.len();
    if let Some(codec) = *codec {
        compressor.compress(codec, &raw, &mut smaller);
    } else if raw_bytes >= COMPRESSED_DICTIONARY_BYTES_MIN {
        // A sample spares the work on values that do not compress, such as UUIDs.
        let sample = &raw[..COMPRESSED_DICTIONARY_BYTES_MIN];
        *codec = compressor
            .compress_if_worthwhile(Codec::Snappy, sample, &mut Vec::new())
            .and_then(|codec| compressor.compress_if_worthwhile(codec, &raw, &mut smaller));
    }
    let bytes = if codec.is_some() { smaller } else { raw };
    let page = Page::DictionaryPage {
        buf: bytes.into(),
        num_values: entries,
        encoding: Encoding::PLAIN,
        is_sorted: false,
    };
    CompressedPage::new(page, raw_bytes)
}

struct Hashing<'a> {
    out: &'a mut (dyn Write + Send),
    /// Of the column chunk.
    hasher: Xxh3Default,
    of_page: Xxh3Default,
}

impl Write for Hashing<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write_all(bytes)?;
        self.hasher.update(bytes);
        self.of_page.update(bytes);
        Ok(bytes.len())
    }

    /// Stops here, so that hashing the end of a chunk costs no system call.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
