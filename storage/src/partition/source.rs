//! Fetches the parts of a partition's file, and checks each against its hash.

use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use moulin_types::{Error, Result};
use parking_lot::Mutex;
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader, ParquetStatisticsPolicy,
};
use parquet::file::reader::{ChunkReader, Length};
use xxhash_rust::xxh3::xxh3_64;

use super::container::{CHUNK_HASHES_KEY, MAGIC};
use super::directory::{self, DIRECTORIES_KEY, ListedPage};
use super::files::{damaged, read_failed};
use super::{PartitionData, PartitionFiles};
use crate::encryption::FileReader;

/// The footer's length in four bytes, then the magic number.
const TAIL_BYTES: u64 = 8;
/// Pages that are read in a row are fetched up to this many bytes at a time, which the nearer caches still hold.
const FETCH_BYTES: u64 = 64 << 10;

enum Source {
    Inline(Bytes),
    File { key: String, file: FileReader },
}

impl Source {
    fn len(&self) -> u64 {
        match self {
            Self::Inline(bytes) => bytes.len() as u64,
            Self::File { file, .. } => file.size(),
        }
    }

    fn damaged(&self) -> Error {
        match self {
            Self::Inline(_) => damaged("a partition in the catalog"),
            Self::File { key, .. } => damaged(&format!("partition {key}")),
        }
    }

    fn read(&self, range: Range<u64>) -> Result<Bytes> {
        match self {
            _ if range.end > self.len() => Err(self.damaged()),
            Self::Inline(bytes) => Ok(bytes.slice(range.start as usize..range.end as usize)),
            Self::File { key, file } => {
                let mut bytes = vec![0; (range.end - range.start) as usize];
                file.read_exact_at(&mut bytes, range.start).map_err(|cause| read_failed(key, cause))?;
                Ok(bytes.into())
            }
        }
    }

    fn checked(&self, bytes: Bytes, hash: u64) -> Result<Bytes> {
        Some(bytes).filter(|bytes| xxh3_64(bytes) == hash).ok_or_else(|| self.damaged())
    }

    fn last(&self, bytes: u64) -> Result<Bytes> {
        self.read(self.len().checked_sub(bytes).ok_or_else(|| self.damaged())?..self.len())
    }
}

/// A partition whose footer has been checked.
pub(super) struct OpenPartition {
    source: Source,
    /// Without statistics, which the catalog has.
    pub metadata: ParquetMetaData,
}

impl OpenPartition {
    pub fn new(files: &PartitionFiles, data: &PartitionData, checksum: u64) -> Result<Self> {
        let source = match data {
            PartitionData::Inline(bytes) => Source::Inline(bytes.clone()),
            PartitionData::File(key) => Source::File { key: key.clone(), file: files.open_file(key)? },
        };
        let len = source.last(TAIL_BYTES)?.get_u32_le();
        let footer = source.checked(source.last(u64::from(len) + TAIL_BYTES)?, checksum)?;
        let options =
            ParquetMetaDataOptions::new().with_column_stats_policy(ParquetStatisticsPolicy::SkipAll);
        let metadata =
            ParquetMetaDataReader::decode_metadata_with_options(&footer[..len as usize], Some(&options));
        Ok(Self { source, metadata: metadata.map_err(Error::internal)? })
    }

    pub fn rows(&self) -> u32 {
        self.metadata.file_metadata().num_rows() as u32
    }

    /// `None` in a partition without directories.
    pub fn directory(&self, leaf: usize) -> Result<Option<Vec<ListedPage>>> {
        let place = |part| self.footer_number(DIRECTORIES_KEY, 3 * leaf + part);
        let [Some(offset), Some(len), Some(hash)] = [0, 1, 2].map(place) else { return Ok(None) };
        let listed = self.source.checked(self.source.read(offset..offset + len)?, hash)?;
        Ok(Some(directory::pages(&listed, self.metadata.row_group(0).column(leaf).byte_range().0)))
    }

    pub fn read_chunk(&self, leaf: usize) -> Result<Bytes> {
        let (range, hash) = self.chunk(leaf)?;
        self.source.checked(self.source.read(range)?, hash)
    }

    /// Where a leaf's chunk is, and its hash.
    fn chunk(&self, leaf: usize) -> Result<(Range<u64>, u64)> {
        let (start, len) = self.metadata.row_group(0).column(leaf).byte_range();
        let hash = self.footer_number(CHUNK_HASHES_KEY, leaf).ok_or_else(|| self.source.damaged())?;
        Ok((start..start + len, hash))
    }

    /// One of the numbers, of sixteen hexadecimal digits each, in an entry of the footer.
    fn footer_number(&self, key: &str, index: usize) -> Option<u64> {
        let entries = self.metadata.file_metadata().key_value_metadata()?;
        let entry = entries.iter().find(|entry| entry.key == key)?;
        u64::from_str_radix(entry.value.as_ref()?.get(index * 16..(index + 1) * 16)?, 16).ok()
    }
}

impl PartitionFiles {
    /// Checks every byte of a partition, and gives its rows and its size.
    pub(crate) fn verify(&self, data: &PartitionData, checksum: u64) -> Result<(u64, u64)> {
        let partition = OpenPartition::new(self, data, checksum)?;
        let source = &partition.source;
        if source.read(0..MAGIC.len() as u64)? != MAGIC[..] {
            return Err(source.damaged());
        }
        for leaf in 0..partition.metadata.row_group(0).num_columns() {
            partition.read_chunk(leaf)?;
            partition.directory(leaf)?;
        }
        Ok((partition.rows().into(), source.len()))
    }
}

/// One leaf's bytes. They are checked page by page if it has a directory, and otherwise as a whole.
pub(super) struct CheckedChunk {
    partition: Arc<OpenPartition>,
    /// In order, each with its hash.
    parts: Vec<(Range<u64>, u64)>,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    /// The bytes at `range` in the file, of which only `checked` has been checked.
    fetched: Bytes,
    range: Range<u64>,
    /// With its index among the parts.
    checked: Option<(usize, Bytes)>,
}

impl CheckedChunk {
    pub fn new(
        partition: &Arc<OpenPartition>,
        leaf: usize,
        directory: Option<&[ListedPage]>,
    ) -> Result<Self> {
        let parts = match directory {
            Some(pages) => pages.iter().map(|page| (page.bytes.clone(), page.hash)).collect(),
            None => vec![partition.chunk(leaf)?],
        };
        Ok(Self { partition: Arc::clone(partition), parts, held: Mutex::default() })
    }

    fn part(&self, index: usize) -> Result<Bytes> {
        let (held, source) = (&mut *self.held.lock(), &self.partition.source);
        if let Some((_, bytes)) = held.checked.as_ref().filter(|(latest, _)| *latest == index) {
            return Ok(bytes.clone());
        }
        let (range, hash) = &self.parts[index];
        if range.start < held.range.start || range.end > held.range.end {
            let reach = range.start + if range.start == held.range.end { FETCH_BYTES } else { 0 };
            let ends = self.parts[index..].iter().map(|(part, _)| part.end);
            let wanted = range.start..ends.take_while(|&end| end <= reach).last().unwrap_or(range.end);
            (held.fetched, held.range) = (source.read(wanted.clone())?, wanted);
        }
        let [start, end] = [range.start, range.end].map(|offset| (offset - held.range.start) as usize);
        let bytes = source.checked(held.fetched.slice(start..end), *hash)?;
        held.checked = Some((index, bytes.clone()));
        Ok(bytes)
    }

    /// From `start` to the end of its part.
    fn rest(&self, start: u64) -> Result<Bytes, ParquetError> {
        let index = self.parts.partition_point(|(part, _)| part.start <= start).saturating_sub(1);
        let part = self.part(index).map_err(|error| ParquetError::External(Box::new(error)))?;
        Ok(part.slice((start - self.parts[index].0.start) as usize..))
    }
}

impl Length for CheckedChunk {
    fn len(&self) -> u64 {
        self.partition.source.len()
    }
}

impl ChunkReader for CheckedChunk {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.rest(start).map(Buf::reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.rest(start)?.get_bytes(0, length)
    }
}
