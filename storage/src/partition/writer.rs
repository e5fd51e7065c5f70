//! Writes batches as partitions.
//!
//! Batches are encoded as they arrive, while they are in the processor's cache, and only their pages are
//! kept. A writer holds one partition's pages and a page's worth of input, whatever the input's size or
//! the number of columns. Full partitions are synced in the background while encoding goes on.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::buffer::Buffer;
use arrow::compute::concat;
use arrow::datatypes::DataType;
use moulin_types::form::to_form;
use moulin_types::{Error, Form, Result, StoredPage};

use super::column::{ColumnEncoder, Scratch};
use super::container::{self, Contents, Written};
use super::page::Pages;
use super::{NewPartition, PartitionData, PartitionFiles, PartitionStats};
use crate::{Column, TableSchema};

/// Batches with fewer rows wait for others, so that a page's header stays a small part of it.
const PAGE_ROWS_MIN: usize = 512;
const PAGE_ROWS_MAX: usize = 8192;
/// The most input, over all columns, that is encoded or kept waiting at a time, unless it is one row.
const STEP_BYTES_MAX: usize = 4 << 20;
/// The same, for a batch that cannot be cut because it has a page to adopt.
const ADOPTING_STEP_BYTES_MAX: usize = 4 * STEP_BYTES_MAX;
/// How many files may wait for the disk before encoding waits too.
const SYNCS_MAX: usize = 8;
const SMALL_PAGES_BYTES: usize = 256 << 10;

#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// A partition ends once its pages and dictionaries reach this size.
    pub partition_bytes: usize,
    pub partition_rows: u64,
    /// A writer's last partition goes in the catalog if its pages are no bigger than this.
    pub inline_bytes: usize,
}

pub(crate) const PARTITION_ROWS_MAX: u64 = 1 << 20;
const LIMITS: Limits =
    Limits { partition_bytes: 16 << 20, partition_rows: PARTITION_ROWS_MAX, inline_bytes: 64 << 10 };

/// After an error the writer must be dropped, which deletes the files it wrote.
pub struct PartitionWriter {
    files: Arc<PartitionFiles>,
    columns: Vec<Column>,
    limits: Limits,
    may_use_reserve: bool,
    waiting: Waiting,
    encoders: Vec<ColumnEncoder>,
    pages: Pages,
    rows: u64,
    scratch: Scratch,
    written: Vec<NewPartition>,
    syncs: VecDeque<JoinHandle<Result<()>>>,
}

/// Small batches that are not encoded yet.
#[derive(Default)]
struct Waiting {
    batches: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
}

impl PartitionWriter {
    pub fn new(files: Arc<PartitionFiles>, schema: &TableSchema) -> Self {
        let limits = Limits { partition_rows: files.partition_rows(), ..LIMITS };
        Self::with_limits(files, schema, limits)
    }

    /// For rows that already have ids, which its batches hold in a last column.
    pub fn with_row_ids(files: Arc<PartitionFiles>, schema: &TableSchema) -> Self {
        Self::new(files, &schema.with_row_ids())
    }

    /// Lets it write while the disk is low, for work that frees space in the end.
    #[must_use]
    pub(crate) fn using_reserve(self) -> Self {
        Self { may_use_reserve: true, ..self }
    }

    /// Ends each partition once it has this many rows, if nothing ends it before.
    #[must_use]
    pub(crate) fn ending_partitions_at(mut self, rows: u64) -> Self {
        self.limits.partition_rows = self.limits.partition_rows.min(rows);
        self
    }

    pub(super) fn with_limits(files: Arc<PartitionFiles>, schema: &TableSchema, limits: Limits) -> Self {
        Self {
            files,
            columns: schema.columns.clone(),
            limits,
            may_use_reserve: false,
            waiting: Waiting::default(),
            encoders: new_encoders(&schema.columns),
            pages: Pages::default(),
            rows: 0,
            scratch: Scratch::default(),
            written: Vec::new(),
            syncs: VecDeque::new(),
        }
    }

    /// Adds rows. The batch has the table's columns in order, each in either form. Blocks on the disk.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.check_types(batch)?;
        if batch.num_rows() >= PAGE_ROWS_MIN {
            self.encode_waiting()?;
            return self.encode(batch.columns(), batch.num_rows());
        }
        if batch.num_rows() > 0 {
            self.waiting.rows += batch.num_rows();
            self.waiting.bytes += batch.get_array_memory_size();
            self.waiting.batches.push(batch.clone());
        }
        if self.waiting.rows >= PAGE_ROWS_MIN || self.waiting.bytes >= STEP_BYTES_MAX {
            self.encode_waiting()?;
        }
        Ok(())
    }

    /// As [`Self::write`]. A column that one of `stored` holds may take that page, and is then not encoded again.
    pub fn write_adopting(&mut self, batch: &RecordBatch, stored: &[StoredPage]) -> Result<()> {
        let (arrays, rows) = (batch.columns(), batch.num_rows());
        let is_held = |array: &ArrayRef| stored.iter().any(|page| page.holds(array));
        if !arrays.iter().any(is_held) || input_bytes(arrays, 0, rows) > ADOPTING_STEP_BYTES_MAX {
            return self.write(batch);
        }
        self.check_types(batch)?;
        self.encode_waiting()?;
        self.encode_step(arrays, rows, stored)
    }

    /// The partitions, in the order of their rows, with every file and its name on disk.
    pub fn finish(mut self) -> Result<Vec<NewPartition>> {
        self.encode_waiting()?;
        self.close_partition(self.buffered_bytes() <= self.limits.inline_bytes)?;
        if !self.syncs.is_empty() {
            self.files.sync_names()?;
            self.await_syncs(0)?;
        }
        Ok(self.written)
    }

    fn check_types(&self, batch: &RecordBatch) -> Result<()> {
        let fits = |(column, array): (&Column, &ArrayRef)| {
            *array.data_type() == column.sql_type.arrow_type(Form::of(array.data_type()))
        };
        if batch.num_columns() == self.columns.len() && self.columns.iter().zip(batch.columns()).all(fits) {
            return Ok(());
        }
        Err(Error::internal(format_args!("a batch does not have its table's types: {}", batch.schema())))
    }

    fn encode_waiting(&mut self) -> Result<()> {
        let Waiting { batches, rows, .. } = std::mem::take(&mut self.waiting);
        match &batches[..] {
            [] => Ok(()),
            [batch] => self.encode(batch.columns(), rows),
            _ => {
                let joined =
                    self.columns.iter().enumerate().map(|(index, column)| join(column, index, &batches));
                self.encode(&joined.collect::<Result<Vec<_>>>()?, rows)
            }
        }
    }

    fn encode(&mut self, arrays: &[ArrayRef], rows: usize) -> Result<()> {
        let (mut start, step_rows) = (0, PAGE_ROWS_MAX.min(self.files.partition_rows() as usize));
        while start < rows {
            // Equal steps leave no small page at the end.
            let mut len = (rows - start).div_ceil((rows - start).div_ceil(step_rows));
            while len > 1 && input_bytes(arrays, start, len) > STEP_BYTES_MAX {
                len = len.div_ceil(2);
            }
            if len == rows {
                return self.encode_step(arrays, rows, &[]);
            }
            self.encode_step(
                &arrays.iter().map(|array| array.slice(start, len)).collect::<Vec<_>>(),
                len,
                &[],
            )?;
            start += len;
        }
        Ok(())
    }

    /// Adds rows to one partition.
    fn encode_step(&mut self, arrays: &[ArrayRef], rows: usize, stored: &[StoredPage]) -> Result<()> {
        if self.buffered_bytes() >= self.limits.partition_bytes || self.rows >= self.limits.partition_rows {
            self.close_partition(false)?;
        }
        self.make_room_for_numbers(arrays)?;
        let page_rows = rows.div_ceil(rows.div_ceil(PAGE_ROWS_MAX));
        let Self { encoders, pages, scratch, .. } = self;
        for (encoder, array) in encoders.iter_mut().zip(arrays) {
            match stored.iter().find(|page| page.holds(array)) {
                Some(page) => encoder.adopt(page, pages, scratch)?,
                None if page_rows == rows => encoder.write(array, pages, scratch)?,
                None => (0..rows).step_by(page_rows).try_for_each(|start| {
                    encoder.write(&array.slice(start, page_rows.min(rows - start)), pages, scratch)
                })?,
            }
        }
        self.rows += rows as u64;
        // Growing by doubling would copy the pages, and touch twice the memory.
        if self.pages.buffer.len() > SMALL_PAGES_BYTES {
            let full = self.limits.partition_bytes + 2 * STEP_BYTES_MAX;
            self.pages.buffer.reserve_exact(full.saturating_sub(self.pages.buffer.len()));
        }
        Ok(())
    }

    /// A number too big for its column's pages starts a new partition. The other columns keep their widths
    /// there, or two that took turns at being wide would start one with every batch.
    fn make_room_for_numbers(&mut self, arrays: &[ArrayRef]) -> Result<()> {
        let needed = self
            .encoders
            .iter()
            .zip(arrays)
            .map(|(encoder, array)| encoder.width_for(array, &mut self.scratch));
        let needed: Vec<_> = needed.collect();
        if !self.encoders.iter().map(ColumnEncoder::width).eq(needed.iter().copied()) {
            self.close_partition(false)?;
            self.encoders.iter_mut().zip(needed).for_each(|(encoder, width)| encoder.set_width(width));
        }
        Ok(())
    }

    fn buffered_bytes(&self) -> usize {
        self.pages.size() + self.encoders.iter().map(ColumnEncoder::memory_bytes).sum::<usize>()
    }

    fn close_partition(&mut self, inline: bool) -> Result<()> {
        let rows = std::mem::take(&mut self.rows);
        if rows == 0 {
            return Ok(());
        }
        if !self.may_use_reserve {
            self.files.disk_space()?.check()?;
        }
        let (contents, stats) = self.finish_columns().map_err(Error::internal)?;
        let (data, file, Written { bytes, checksum }) = if inline {
            let mut parquet = Vec::new();
            let written = self.pages.drain(|pages| container::write(contents, rows, pages, &mut parquet));
            (PartitionData::Inline(parquet.into()), None, written.map_err(Error::internal)?)
        } else {
            self.await_syncs(SYNCS_MAX - 1)?;
            let (key, mut out, uncommitted) = self.files.create()?;
            let written = self.pages.drain(|pages| container::write(contents, rows, pages, &mut out));
            let written = written.map_err(write_failed)?;
            let file = out.finish().map_err(write_failed)?;
            let (files, name) = (Arc::clone(&self.files), key.clone());
            let sync = thread::Builder::new()
                .name("partition-sync".into())
                .spawn(move || files.persist(&name, &file));
            self.syncs.push_back(sync.map_err(write_failed)?);
            (PartitionData::File(key), Some(uncommitted), written)
        };
        self.written.push(NewPartition { data, rows, bytes, checksum, stats, reserved: None, file });
        Ok(())
    }

    fn finish_columns(&mut self) -> parquet::errors::Result<(Contents, PartitionStats)> {
        let names: HashSet<String> = self.columns.iter().map(|column| column.name.clone()).collect();
        let (mut contents, mut stats) = (Contents::default(), PartitionStats::default());
        let encoders = std::mem::replace(&mut self.encoders, new_encoders(&self.columns));
        for (encoder, column) in encoders.into_iter().zip(&self.columns) {
            stats.columns.push(encoder.finish(column, &names, &mut self.pages, &mut contents)?);
        }
        stats.columns.sort_by_key(|column| column.field_id);
        Ok((contents, stats))
    }

    /// Waits until at most `running` syncs are left.
    fn await_syncs(&mut self, running: usize) -> Result<()> {
        let over = self.syncs.len().saturating_sub(running);
        self.syncs
            .drain(..over)
            .try_for_each(|sync| sync.join().map_err(|_| Error::internal("a file's sync panicked"))?)
    }
}

fn write_failed(cause: impl std::fmt::Display) -> Error {
    Error::io("write a partition", cause)
}

fn new_encoders(columns: &[Column]) -> Vec<ColumnEncoder> {
    columns.iter().map(|column| ColumnEncoder::new(column.sql_type)).collect()
}

/// One column of several batches, in the widest of their forms.
fn join(column: &Column, index: usize, batches: &[RecordBatch]) -> Result<ArrayRef> {
    let parts = batches.iter().map(|batch| batch.column(index));
    let form = parts.clone().map(|part| Form::of(part.data_type())).fold(Form::Narrow, Form::max);
    let parts = parts.map(|part| to_form(column.sql_type, part, form)).collect::<Result<Vec<_>>>()?;
    Ok(concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
}

pub(crate) fn input_bytes(arrays: &[ArrayRef], start: usize, len: usize) -> usize {
    arrays.iter().map(|array| array_bytes(array, start, len)).sum()
}

/// At least the size that some rows take once encoded. Views may share bytes, so it can far exceed the array's.
fn array_bytes(array: &dyn Array, start: usize, len: usize) -> usize {
    // Without data buffers, every value is inside its view.
    let lengths = |views: &[u128], buffers: &[Buffer]| match buffers {
        [] => 0,
        _ => views[start..start + len].iter().map(|&view| view as u32 as usize).sum(),
    };
    16 * len
        + match array.data_type() {
            DataType::Utf8View => {
                lengths(array.as_string_view().views(), array.as_string_view().data_buffers())
            }
            DataType::BinaryView => {
                lengths(array.as_binary_view().views(), array.as_binary_view().data_buffers())
            }
            DataType::Struct(_) => {
                array.as_struct().columns().iter().map(|part| array_bytes(part, start, len)).sum()
            }
            _ => 0,
        }
}
