//! Reads rows of one leaf, front to back. A page that holds none of them is neither fetched nor decoded.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array, new_empty_array};
use arrow::compute::{FilterPredicate, concat, take};
use moulin_types::{Error, Result};
use parquet::column::page::PageReader;
use parquet::errors::ParquetError;
use parquet::file::page_index::offset_index::PageLocation;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::ColumnDescPtr;

use super::ListedPage;
use super::decode::{Decoded, arrow_type};
use super::picks::Picks;
use super::source::{CheckedChunk, OpenPartition};

/// A column's values in some rows.
#[derive(Clone, Debug)]
pub enum Picked {
    Values(ArrayRef),
    /// Indices into the column's dictionary, which is the same throughout a partition.
    Coded {
        codes: UInt32Array,
        dictionary: ArrayRef,
    },
}

impl Picked {
    pub fn values(&self) -> Result<ArrayRef> {
        match self {
            Self::Values(values) => Ok(Arc::clone(values)),
            Self::Coded { codes, dictionary } => Ok(take(dictionary, codes, None)?),
        }
    }

    pub fn filter(&self, keep: &FilterPredicate) -> Result<Self> {
        Ok(match self {
            Self::Values(values) => Self::Values(keep.filter(values)?),
            Self::Coded { codes, dictionary } => Self::Coded {
                codes: keep.filter(codes)?.as_primitive().clone(),
                dictionary: Arc::clone(dictionary),
            },
        })
    }
}

pub(super) struct LeafReader {
    /// `None` in a partition without directories.
    pub directory: Option<Vec<ListedPage>>,
    descriptor: ColumnDescPtr,
    pages: SerializedPageReader<CheckedChunk>,
    dictionary: Option<ArrayRef>,
    /// The positions of the rows in `page`.
    rows: Range<u32>,
    page: Decoded,
}

impl LeafReader {
    pub fn open(partition: &Arc<OpenPartition>, leaf: usize) -> Result<Self> {
        let directory = partition.directory(leaf)?;
        let chunk = CheckedChunk::new(partition, leaf, directory.as_deref())?;
        let location = |page: &ListedPage| PageLocation {
            offset: page.bytes.start.cast_signed(),
            compressed_page_size: (page.bytes.end - page.bytes.start) as i32,
            first_row_index: page.rows.start.into(),
        };
        let locations = directory.as_ref().map(|pages| pages.iter().filter(|page| !page.rows.is_empty()));
        let locations = locations.map(|pages| pages.map(location).collect());
        let column = partition.metadata.row_group(0).column(leaf);
        let pages = SerializedPageReader::new(Arc::new(chunk), column, partition.rows() as usize, locations);
        let descriptor = column.column_descr_ptr();
        let page = Decoded::Nulls(arrow_type(&descriptor));
        Ok(Self { directory, descriptor, pages: pages.map_err(cause)?, dictionary: None, rows: 0..0, page })
    }

    /// None of the rows may lie before one that has been read.
    pub fn read(&mut self, picks: &Picks) -> Result<Picked> {
        let (mut pieces, mut done) = (Vec::new(), 0);
        while done < picks.len() {
            self.turn_to(picks.position(done))?;
            let piece = self.page.pick(&picks.in_page(done, &self.rows))?;
            done += piece.len();
            pieces.push(piece);
        }
        if let Some(dictionary) = &self.dictionary {
            let coded = |codes: &ArrayRef| {
                let codes = codes.as_primitive_opt()?.clone();
                Some(Picked::Coded { codes, dictionary: Arc::clone(dictionary) })
            };
            if pieces.iter().all(|piece| piece.data_type() == pieces[0].data_type()) {
                let joined = self.joined(pieces)?;
                return Ok(coded(&joined).unwrap_or(Picked::Values(joined)));
            }
            for piece in &mut pieces {
                if let Some(codes) = coded(piece) {
                    *piece = codes.values()?;
                }
            }
        }
        self.joined(pieces).map(Picked::Values)
    }

    fn joined(&self, pieces: Vec<ArrayRef>) -> Result<ArrayRef> {
        Ok(match &pieces[..] {
            [] => new_empty_array(&arrow_type(&self.descriptor)),
            [only] => Arc::clone(only),
            _ => concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>())?,
        })
    }

    fn turn_to(&mut self, position: u32) -> Result<()> {
        let missing = || Error::internal(format_args!("no page to come holds row {position} of a partition"));
        while !self.rows.contains(&position) {
            let next = self.pages.peek_next_page().map_err(cause)?.ok_or_else(missing)?;
            let rows = next.num_rows.or(next.num_levels).unwrap_or(0) as u32;
            self.rows = self.rows.end..self.rows.end + rows;
            if !next.is_dict && !self.rows.contains(&position) {
                self.pages.skip_next_page().map_err(cause)?;
                continue;
            }
            let page = self.pages.get_next_page().map_err(cause)?.ok_or_else(missing)?;
            match Decoded::new(&page, &self.descriptor)? {
                Decoded::Values(entries) if next.is_dict => self.dictionary = Some(entries),
                page => self.page = page,
            }
        }
        Ok(())
    }
}

/// Our own error, if fetching a page raised it.
fn cause(error: ParquetError) -> Error {
    match error {
        ParquetError::External(cause) => cause.downcast().map_or_else(Error::internal, |ours| *ours),
        other => Error::internal(other),
    }
}
