//! Query results in the forms that clients read, cut into chunks.
//!
//! A result is encoded as it is produced, on every core, and holds about one chunk in memory. What a client
//! sees depends on the columns' types and values, never on the Arrow form that they arrived in.

mod arrow_chunk;
mod json_chunk;
mod spool;

use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::DataType;
use moulin_engine::map_in_order;
use moulin_types::{Result, ResultColumn, SqlType, TextFormats};
use serde::Serialize;

use arrow_chunk::{ArrowCells, ArrowChunk};
pub use json_chunk::ApiStyle;
use json_chunk::{JsonChunk, JsonRows};
use spool::SpoolWriter;
pub use spool::{Spool, SpoolFolder};

/// The first chunk travels inside the query's reply, so it is kept small.
const FIRST_CHUNK_BYTES: usize = 256 << 10;
const CHUNK_BYTES: usize = 8 << 20;
/// Batches are encoded in pieces of about this size, which bounds how far a chunk overshoots.
const PIECE_BYTES: usize = 256 << 10;
const JOB_BYTES: usize = 512 << 10;
const JOB_PIECES_MAX: usize = 8;
/// Clients add this to an offset in minutes, so that it is never negative.
pub const OFFSET_BIAS_MINUTES: i16 = 1440;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Arrow,
    Json,
    /// JSON whose cells are written for people to read. Moulin's own command line asks for it.
    Display,
    Api(ApiStyle),
}

/// A column as the protocol describes it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RowType {
    name: String,
    #[serde(rename = "type")]
    type_name: String,
    nullable: bool,
    precision: Option<u8>,
    scale: Option<u8>,
    length: Option<u32>,
    byte_length: Option<u32>,
    /// Where a column comes from is not told, but drivers need the fields.
    database: &'static str,
    schema: &'static str,
    table: &'static str,
}

impl From<&ResultColumn> for RowType {
    fn from(column: &ResultColumn) -> Self {
        let (precision, scale) = match column.sql_type {
            SqlType::Number { precision, scale } => (Some(precision), Some(scale)),
            SqlType::Time { scale } | SqlType::Timestamp { scale, .. } => (Some(0), Some(scale)),
            _ => (None, None),
        };
        let (length, byte_length) = match column.sql_type {
            SqlType::Null => (Some(0), Some(0)),
            SqlType::Varchar { length } | SqlType::Binary { length } => {
                (Some(length), column.sql_type.byte_length())
            }
            _ => (None, None),
        };
        let type_name = column.sql_type.logical_name().to_ascii_lowercase();
        Self {
            name: column.name.clone(),
            type_name,
            nullable: column.nullable,
            precision,
            scale,
            length,
            byte_length,
            database: "",
            schema: "",
            table: "",
        }
    }
}

pub struct StoredResult {
    pub columns: Vec<ResultColumn>,
    pub is_arrow: bool,
    pub chunks: Spool,
}

/// The rows of one chunk, encoded so far.
trait OpenChunk {
    /// Some rows, with all the work done that does not depend on those before them.
    type Piece: Send;

    /// Returns false, adding nothing, if the rows need a chunk of their own.
    fn append(&mut self, rows: &Self::Piece) -> Result<bool>;

    fn byte_count(&self) -> usize;

    /// Hands over the finished chunk, and starts the next.
    fn take(&mut self) -> Result<Vec<u8>>;

    /// The finished chunks as clients can read them together.
    fn harmonize(&self, chunks: Spool, _folder: &Arc<SpoolFolder>) -> Result<Spool> {
        Ok(chunks)
    }
}

/// Stores one result.
pub struct ResultWriter<'a> {
    pub columns: Vec<ResultColumn>,
    pub encoding: Encoding,
    pub formats: &'a TextFormats,
    pub folder: &'a Arc<SpoolFolder>,
    pub threads: usize,
}

impl ResultWriter<'_> {
    /// Blocks.
    pub fn write(self, batches: impl Iterator<Item = Result<RecordBatch>>) -> Result<StoredResult> {
        let is_arrow = self.encoding == Encoding::Arrow;
        let chunks = if is_arrow {
            let cells = ArrowCells { columns: &self.columns, formats: self.formats };
            self.spool(batches, |rows| cells.convert(rows), ArrowChunk::new(&self.columns))?
        } else {
            let json = JsonRows::new(&self.columns, self.formats, self.encoding);
            self.spool(batches, |rows| json.encode(rows), JsonChunk::default())?
        };
        Ok(StoredResult { columns: self.columns, is_arrow, chunks })
    }

    fn spool<C: OpenChunk>(
        &self,
        batches: impl Iterator<Item = Result<RecordBatch>>,
        prepare: impl Fn(&RecordBatch) -> Result<C::Piece> + Sync,
        mut open: C,
    ) -> Result<Spool> {
        let (mut spool, mut open_rows, mut chunk_bytes) =
            (SpoolWriter::new(self.folder), 0, FIRST_CHUNK_BYTES);
        let append = |pieces: Vec<(usize, C::Piece)>| {
            for (rows, piece) in pieces {
                while open.byte_count() >= chunk_bytes || !open.append(&piece)? {
                    chunk_bytes = CHUNK_BYTES;
                    spool.push(open.take()?, std::mem::take(&mut open_rows))?;
                }
                open_rows += rows as u64;
            }
            Ok(())
        };
        let prepare_all =
            |job: Vec<RecordBatch>| job.iter().map(|rows| Ok((rows.num_rows(), prepare(rows)?))).collect();
        map_in_order(self.threads, jobs(batches), prepare_all, append)?;
        if open_rows > 0 {
            spool.push(open.take()?, open_rows)?;
        }
        open.harmonize(spool.finish()?, self.folder)
    }
}

/// Cuts batches into pieces, and gathers those into enough work for a thread.
fn jobs(
    batches: impl Iterator<Item = Result<RecordBatch>>,
) -> impl Iterator<Item = Result<Vec<RecordBatch>>> {
    let (mut batches, mut halves) = (batches.fuse(), Vec::<RecordBatch>::new());
    let mut next_job = move || -> Result<_> {
        let (mut job, mut job_bytes) = (Vec::new(), 0);
        while job_bytes < JOB_BYTES
            && let Some(batch) = halves.pop().map(Ok).or_else(|| batches.next()).transpose()?
        {
            let (rows, bytes) =
                (batch.num_rows(), batch.columns().iter().map(|column| payload_bytes(column)).sum::<usize>());
            if rows > 1 && bytes > PIECE_BYTES {
                halves.extend([batch.slice(rows / 2, rows - rows / 2), batch.slice(0, rows / 2)]);
            } else if rows > 0 {
                // A few rows can keep a whole batch's buffers alive.
                job_bytes += bytes.max(JOB_BYTES / JOB_PIECES_MAX);
                job.push(batch);
            }
        }
        Ok((!job.is_empty()).then_some(job))
    };
    std::iter::from_fn(move || next_job().transpose())
}

/// Growing by doubling would copy a full chunk, and touch four times its memory.
fn chunk_buffer(follows_another: bool) -> Vec<u8> {
    Vec::with_capacity(if follows_another { CHUNK_BYTES + 2 * PIECE_BYTES } else { 0 })
}

/// Roughly the size of the values. Arrow's own measure counts whole buffers, which slices share.
fn payload_bytes(array: &dyn Array) -> usize {
    let lengths = |views: &[u128]| views.iter().map(|&view| view as u32 as usize).sum();
    8 * array.len()
        + match array.data_type() {
            DataType::Utf8View => lengths(array.as_string_view().views()),
            DataType::BinaryView => lengths(array.as_binary_view().views()),
            DataType::Struct(_) => array.as_struct().columns().iter().map(|child| payload_bytes(child)).sum(),
            _ => 0,
        }
}

/// Nanoseconds as a count of the smallest step that a time of this scale can take.
fn ticks(nanos: i128, scale: u8) -> i128 {
    nanos.div_euclid(moulin_types::decimal::pow10(9 - scale))
}
