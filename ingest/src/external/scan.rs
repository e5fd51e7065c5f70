//! Staged files as the rows of a query.
//!
//! Each worker takes a file of its own while any is left, and then helps with the files of the others. It
//! holds one block at a time. A query has no place for a rejected record, so the first one ends it.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray, UInt32Array};
use arrow::compute::take;
use jiff::Timestamp;
use moulin_engine::{ColumnRead, RowSource, SourceBatches, SourceColumn, SourceRead, StatementContext};
use moulin_formats::{Block, FileFormat, Limits, Splitter};
use moulin_types::{Error, ErrorCode, Result, Rows, TextFormats};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::record::{RecordDecoder, Wanted};
use crate::load::content::HashingReader;
use crate::load::metadata::{FileFacts, Metadata};
use crate::load::position::{Position, Positions};
use crate::stage::{OpenFile, Stage};

/// Less than this is not worth another thread, and a few small files then keep their rows in order.
const SHARE_BYTES: u64 = 2 << 20;
/// Opening a file takes about as long as decoding this much.
const OPENING_COST_BYTES: u64 = 32 << 10;
const RECORD_BYTES_GUESS: u64 = 50;

pub(super) struct SourceFile {
    pub key: String,
    pub size: u64,
}

/// Where a column gets its values.
pub(super) enum Origin {
    /// `$n` of a CSV record.
    Field(usize),
    /// The whole record, as a VARIANT.
    Record,
    Metadata(Metadata),
    /// One value for each file.
    Partition(ArrayRef),
    /// The query works it out.
    Computed,
}

pub(super) struct FileSource {
    stage: Arc<Stage>,
    files: Vec<SourceFile>,
    format: FileFormat,
    columns: Vec<SourceColumn>,
    origins: Vec<Origin>,
    /// If a file that has gone is an error, what the user can do about it.
    advice_if_gone: Option<String>,
    session: Arc<TextFormats>,
    started: Timestamp,
    record_bytes_max: usize,
}

impl FileSource {
    /// The METADATA$ columns are added after `columns`.
    pub fn new(
        context: &StatementContext,
        stage: Arc<Stage>,
        files: Vec<SourceFile>,
        format: FileFormat,
        columns: Vec<(SourceColumn, Origin)>,
        advice_if_gone: Option<String>,
    ) -> Self {
        let metadata = Metadata::ALL
            .map(|kind| (SourceColumn::hidden(kind.name(), kind.sql_type()), Origin::Metadata(kind)));
        let (columns, origins) = columns.into_iter().chain(metadata).unzip();
        Self {
            stage,
            files,
            format,
            columns,
            origins,
            advice_if_gone,
            session: Arc::clone(context.formats()),
            started: context.now(),
            record_bytes_max: context.engine().settings().record_size_max.as_u64() as usize,
        }
    }
}

impl RowSource for FileSource {
    fn columns(&self) -> &[SourceColumn] {
        &self.columns
    }

    fn rows_estimate(&self) -> u64 {
        self.files.iter().map(|file| file.size.div_ceil(RECORD_BYTES_GUESS)).sum()
    }

    fn part_values(&self, column: usize) -> Option<ArrayRef> {
        match &self.origins[column] {
            Origin::Partition(values) => Some(Arc::clone(values)),
            Origin::Metadata(Metadata::FileName) => {
                let paths = self.files.iter().map(|file| self.stage.full_path(&file.key));
                Some(Arc::new(StringViewArray::from_iter_values(paths)))
            }
            _ => None,
        }
    }

    fn open(self: Arc<Self>, read: SourceRead) -> Result<Vec<SourceBatches>> {
        let SourceRead { columns, parts, streams_max, cancel } = read;
        let mut wanted = Wanted::default();
        for ColumnRead { column, member } in &columns {
            match self.origins[*column] {
                Origin::Field(number) => wanted.field(number),
                Origin::Record => wanted.record(&self.format, member.as_deref()),
                _ => {}
            }
        }
        let files: Vec<_> = (0..self.files.len())
            .filter(|&file| parts.as_ref().is_none_or(|parts| parts.value(file)))
            .collect();
        let cost: u64 = files.iter().map(|&file| self.files[file].size + OPENING_COST_BYTES).sum();
        let scan = Arc::new(Scan {
            limits: Limits::new(&self.format, &wanted.shape(&self.format), self.record_bytes_max),
            columns: columns.iter().map(|read| read.column).collect(),
            queue: Mutex::new(Queue { waiting: files.into_iter(), begun: Vec::new() }),
            source: self,
            cancel,
        });
        let worker = |_| {
            let decoder = RecordDecoder::new(&scan.source.format, &scan.source.session, wanted.clone())?;
            let mut worker = Worker { scan: Arc::clone(&scan), decoder, file: None };
            Ok(Box::new(std::iter::from_fn(move || worker.next_batch().transpose())) as SourceBatches)
        };
        (0..(cost / SHARE_BYTES).clamp(1, streams_max as u64)).map(worker).collect()
    }
}

/// What the workers of one query share.
struct Scan {
    source: Arc<FileSource>,
    columns: Vec<usize>,
    limits: Limits,
    queue: Mutex<Queue>,
    cancel: CancellationToken,
}

struct Queue {
    waiting: std::vec::IntoIter<usize>,
    begun: Vec<Arc<SharedFile>>,
}

struct SharedFile {
    index: usize,
    state: Mutex<FileState>,
}

enum FileState {
    Closed,
    Open { splitter: Splitter, blocks_taken: u64, reading: Arc<Reading> },
    Done,
}

struct Reading {
    facts: FileFacts,
    positions: Positions,
}

impl Scan {
    fn reads(&self, wanted: Metadata) -> bool {
        self.columns
            .iter()
            .any(|&column| matches!(self.source.origins[column], Origin::Metadata(kind) if kind == wanted))
    }

    /// The file to work on after `finished`.
    fn next_file(&self, finished: Option<&SharedFile>) -> Option<Arc<SharedFile>> {
        let Queue { waiting, begun } = &mut *self.queue.lock();
        begun.retain(|file| finished.is_none_or(|finished| finished.index != file.index));
        match waiting.next() {
            Some(index) => begun.push(Arc::new(SharedFile { index, state: Mutex::new(FileState::Closed) })),
            // Helpers spread over the files that are left.
            None if !begun.is_empty() => begun.rotate_left(1),
            None => {}
        }
        begun.last().cloned()
    }

    /// A block that no other worker has taken, and its place among the file's blocks.
    fn next_block(&self, file: &SharedFile) -> Result<Option<(Block, u64, Arc<Reading>)>> {
        let mut shared = file.state.lock();
        // An error leaves the file done, which keeps other workers away from a splitter that has failed.
        let state = match std::mem::replace(&mut *shared, FileState::Done) {
            FileState::Closed => self.open_file(&self.source.files[file.index].key)?,
            state => state,
        };
        let FileState::Open { mut splitter, blocks_taken, reading } = state else { return Ok(None) };
        let Some(block) = splitter.next_block()? else { return Ok(None) };
        *shared = FileState::Open { splitter, blocks_taken: blocks_taken + 1, reading: Arc::clone(&reading) };
        Ok(Some((block, blocks_taken, reading)))
    }

    fn open_file(&self, key: &str) -> Result<FileState> {
        let FileSource { stage, format, advice_if_gone, started, .. } = &*self.source;
        let Some(file) = stage.files().open(key)? else {
            let gone =
                |advice| Err(Error::new(ErrorCode::FileNotFound, format!("A file has gone. {advice}")));
            return advice_if_gone.as_ref().map_or(Ok(FileState::Done), gone);
        };
        let file = Arc::<dyn OpenFile>::from(file);
        let version = file.version().map_err(|cause| Error::io("read the file", cause))?;
        let reader = || HashingReader::new(&file, version.size, &self.cancel);
        let content =
            self.reads(Metadata::ContentKey).then(|| reader().content_to(version.size)).transpose()?;
        let facts = FileFacts {
            path: stage.full_path(key),
            content_key: content.map(|content| format!("{:032x}", content.hash)),
            modified: version.modified,
            scan_started: *started,
        };
        let splitter = reader().splitter(key, format, self.limits)?;
        let positions = Positions::new(Position { records: 0, lines: splitter.header_lines() });
        Ok(FileState::Open { splitter, blocks_taken: 0, reading: Arc::new(Reading { facts, positions }) })
    }

    fn in_file(&self, file: &SharedFile, error: &Error, place: &str) -> Error {
        let path = self.source.stage.full_path(&self.source.files[file.index].key);
        Error::new(error.code(), format!("{error}\n  File '{path}'{place}"))
    }
}

struct Worker {
    scan: Arc<Scan>,
    decoder: RecordDecoder,
    file: Option<Arc<SharedFile>>,
}

impl Worker {
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        while !self.scan.cancel.is_cancelled() {
            if let Some(file) = self.file.clone()
                && let Some(batch) = self.read_block(&file)?
            {
                return Ok(Some(batch));
            }
            self.file = self.scan.next_file(self.file.as_deref());
            if self.file.is_none() {
                return Ok(None);
            }
        }
        Err(Error::cancelled())
    }

    fn read_block(&mut self, file: &SharedFile) -> Result<Option<RecordBatch>> {
        let scan = &self.scan;
        let of_file = |error| scan.in_file(file, &error, "");
        let Some((block, number, reading)) = scan.next_block(file).map_err(of_file)? else { return Ok(None) };
        let mut turn = reading.positions.turn(number);
        let decoded = self.decoder.decode(&block).map_err(of_file)?;
        turn.extent = Position { records: decoded.records, lines: decoded.lines };
        if let Some(bad) = decoded.bad().next().transpose().map_err(of_file)? {
            let start = turn.start();
            let mut place = format!("\n  Row {}", start.records + bad.record + 1);
            if !scan.source.format.is_binary() {
                place = format!(", line {}, character {}{place}", start.lines + bad.line + 1, bad.character);
            }
            return Err(scan.in_file(file, &bad.error, &place));
        }
        let records_before = if scan.reads(Metadata::RowNumber) { turn.start().records } else { 0 };
        drop(turn);

        let (rows, mut records) = (decoded.batch.num_rows(), None);
        let arrays = scan.columns.iter().map(|&column| match &scan.source.origins[column] {
            Origin::Field(number) => Ok(self.decoder.field(&decoded, *number)),
            Origin::Record => Ok(records.get_or_insert_with(|| self.decoder.records(&decoded)).clone()),
            Origin::Metadata(kind) => reading.facts.array(*kind, &decoded, records_before),
            Origin::Partition(values) => {
                Ok(take(values, &UInt32Array::from_value(file.index as u32, rows), None)?)
            }
            Origin::Computed => Err(Error::internal("a virtual column was asked of its files")),
        });
        Rows::batch_of(std::iter::repeat(""), arrays.collect::<Result<_>>()?, rows).map(Some)
    }
}
