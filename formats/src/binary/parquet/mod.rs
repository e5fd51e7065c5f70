//! Parquet files: the footer, and row groups as [`Group`]s. Field numbers are those of `parquet.thrift`.

mod assemble;
mod encodings;
mod integers;
mod leaf;
mod pages;
mod schema;
mod thrift;
mod variant;
mod whole;

use std::ops::Range;
use std::sync::Arc;

use moulin_types::{Error, ErrorCode, Result};

use super::groups::{ColumnReader, Group, GroupedFile, Layout, PageEnd, Undecoded};
use super::options::ParquetOptions;
use super::ranges::{ReadAt, read_range};
use super::values::Values;
use super::wire::{Budget, Damage};
use crate::Limits;
use leaf::LeafReader;
use pages::{Chunk, Pages};
use schema::{Physical, Schema};
use thrift::Fields;
use whole::WholePage;

/// The footer's length, and the signature.
const TRAILER_BYTES: u64 = 8;
/// Blocks follow the pages of a column of text that is at least this fraction of its row group, where those are
/// large enough to be worth a block.
const LEADING_COLUMN_SHARE: u64 = 5;
const LEADING_PAGE_BYTES_MIN: usize = if cfg!(test) { 16 } else { 64 << 10 };

pub(super) struct ParquetFile {
    file: Arc<dyn ReadAt>,
    schema: Arc<Schema>,
    layout: Layout,
    limits: Limits,
    footer: Vec<u8>,
    /// The row groups that are left, in the footer.
    groups: Range<usize>,
}

struct RowGroup {
    file: Arc<dyn ReadAt>,
    schema: Arc<Schema>,
    rows: usize,
    bytes_per_row: usize,
    stored_bytes: u64,
    /// One for each leaf of the schema.
    chunks: Vec<Chunk>,
    held: Arc<Budget>,
}

/// The leaves of one top-level column.
struct Column {
    schema: Arc<Schema>,
    index: usize,
    leaves: Vec<LeafReader>,
}

impl ParquetFile {
    pub fn open(file: &Arc<dyn ReadAt>, options: ParquetOptions, limits: Limits) -> Result<Self> {
        let unfinished = || {
            let message = "The Parquet file has no footer. It was cut short, or is still being written.";
            Error::new(ErrorCode::BadFile, message)
        };
        let end = file.size().checked_sub(TRAILER_BYTES).ok_or_else(unfinished)?;
        let length = match read_range(file, end, TRAILER_BYTES)?[..] {
            [a, b, c, d, b'P', b'A', b'R', b'1'] => u64::from(u32::from_le_bytes([a, b, c, d])),
            [.., b'P', b'A', b'R', b'E'] => return Err(encrypted()),
            _ => return Err(unfinished()),
        };
        Budget::new(limits.held_bytes_max(0)).spend(length as usize)?;
        let footer = read_range(file, end.checked_sub(length).ok_or_else(unfinished)?, length)?;
        let metadata = Fields::read(&mut &footer[..])?;
        let schema = Schema::read(metadata.list(2)?, options)?;
        let groups = metadata.list(4)?;
        let start = groups.as_ptr().addr() - footer.as_ptr().addr();
        let groups = start..start + groups.len();
        let layout = Layout { columns: schema.targets(), has_objects: true };
        Ok(Self { file: Arc::clone(file), schema: Arc::new(schema), layout, limits, footer, groups })
    }
}

impl GroupedFile for ParquetFile {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn next_group(&mut self) -> Result<Option<Box<dyn Group>>> {
        let mut groups = &self.footer[self.groups.clone()];
        if groups.is_empty() {
            return Ok(None);
        }
        let group = Fields::read(&mut groups)?;
        self.groups.start = self.groups.end - groups.len();
        let (mut columns, rows) = (group.list(1)?, group.size(3)?);
        let chunks = self.schema.leaves.iter().map(|_| Chunk::read(&Fields::read(&mut columns)?));
        let chunks = chunks.collect::<Result<Vec<_>>>()?;
        let stored_bytes = chunks.iter().fold(0, |sum: u64, chunk| sum.saturating_add(chunk.stored_bytes));
        let held = Arc::new(Budget::new(self.limits.held_bytes_max(stored_bytes.min(self.file.size()))));
        let mut bytes = 0usize;
        for (chunk, leaf) in chunks.iter().zip(&self.schema.leaves) {
            if chunk.values < rows {
                return Err(Damage::Bad("a column has fewer values than there are rows").into());
            }
            let text_bytes = match leaf.physical {
                Physical::Fixed(width) => chunk.values.saturating_mul(width),
                Physical::Bytes => chunk.text_bytes(&self.file),
                _ => 0,
            };
            bytes = bytes
                .saturating_add(text_bytes)
                .saturating_add(chunk.values.saturating_mul(Budget::VALUE_BYTES));
        }
        let bytes_per_row = (bytes / rows.max(1)).saturating_add(self.schema.name_bytes);
        let (file, schema) = (Arc::clone(&self.file), Arc::clone(&self.schema));
        Ok(Some(Box::new(RowGroup { file, schema, rows, bytes_per_row, stored_bytes, chunks, held })))
    }
}

impl Group for RowGroup {
    fn rows(&self) -> u64 {
        self.rows as u64
    }

    fn bytes_per_row(&self) -> usize {
        self.bytes_per_row
    }

    fn page_ends(&self) -> Option<Box<dyn Iterator<Item = PageEnd> + Send>> {
        let texts = (0..self.schema.columns.len()).filter_map(|column| self.schema.flat_text_leaf(column));
        let largest = texts.map(|leaf| &self.chunks[leaf]).max_by_key(|chunk| chunk.stored_bytes)?;
        if largest.stored_bytes < self.stored_bytes / LEADING_COLUMN_SHARE
            || largest.plain_bytes < LEADING_PAGE_BYTES_MIN
        {
            return None;
        }
        // Damage is reported by whoever reads the column.
        let mut pages = Pages::open(&self.file, largest, &self.held).ok()?.headers_only();
        let mut row = 0;
        Some(Box::new(
            std::iter::from_fn(move || {
                let header = pages.skip().ok()??;
                row += header.entries();
                Some(PageEnd {
                    row,
                    stands_alone: header.stands_alone() && header.plain_bytes >= LEADING_PAGE_BYTES_MIN,
                })
            })
            .fuse(),
        ))
    }

    fn open(&self, index: usize) -> Result<Box<dyn ColumnReader>> {
        let open = |leaf: usize| {
            let pages = Pages::open(&self.file, &self.chunks[leaf], &self.held)?;
            LeafReader::open(self.schema.leaves[leaf], pages, self.rows)
        };
        let leaves = self.schema.columns[index].1.leaves.clone().map(open).collect::<Result<_>>()?;
        Ok(Box::new(Column { schema: Arc::clone(&self.schema), index, leaves }))
    }
}

impl ColumnReader for Column {
    fn take_undecoded(&mut self, rows: usize) -> Result<Option<Box<dyn Undecoded>>> {
        if self.schema.flat_text_leaf(self.index).is_none() {
            return Ok(None);
        }
        let Some((header, stored)) = self.leaves[0].take_whole_page(rows)? else { return Ok(None) };
        Ok(Some(Box::new(WholePage { schema: Arc::clone(&self.schema), column: self.index, header, stored })))
    }

    fn read(&mut self, rows: usize, budget: &Budget) -> Result<Values> {
        let leaves = self.leaves.iter_mut().map(|leaf| leaf.read(rows, budget)).collect::<Result<_>>()?;
        Ok(assemble::column(&self.schema.columns[self.index].1, leaves, rows, budget)?)
    }
}

fn encrypted() -> Error {
    Error::unsupported("encrypted Parquet files")
}
