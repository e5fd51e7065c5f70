//! One version of an object, read in ranges.
//!
//! Every range is asked for by the version's ETag, so two versions never mix. Opening brings the first
//! chunk, which is all of a small file. A run of adjacent reads is served from whole chunks, fetched
//! side by side and further ahead the longer the run gets. Any other read fetches just its own bytes.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use moulin_types::Error;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::task::AbortOnDropHandle;

use super::objects::{Answer, Bucket, Fault};
use crate::cloud::{block_on, runtime};
use crate::stage::{FileVersion, OpenFile, Writer};

pub(super) const CHUNK_BYTES: u64 = 4 << 20;
/// A file fetches nothing ahead while it holds this many chunks.
const AHEAD_MAX: usize = 12;
/// A chunk is dropped, read or not, once this many more have been fetched.
const CHUNK_LIFE: u64 = 32;
const RUNS_MAX: usize = 16;

/// The chunks that all files together may hold ahead of their readers.
static AHEAD: Semaphore = Semaphore::const_new(64);

type Fetch = Shared<BoxFuture<'static, Answer<Bytes>>>;

pub(super) struct RemoteFile {
    object: Arc<Object>,
    chunk_bytes: u64,
    state: Mutex<State>,
}

struct Object {
    bucket: Arc<Bucket>,
    name: String,
    version: FileVersion,
    /// A read has found that the name leads to another version, or to none.
    replaced: AtomicBool,
}

#[derive(Default)]
struct State {
    chunks: Vec<Chunk>,
    fetched: u64,
    /// The latest runs of adjacent reads.
    runs: VecDeque<Range<u64>>,
}

struct Chunk {
    index: u64,
    bytes: Fetch,
    born: u64,
    _permit: Option<SemaphorePermit<'static>>,
}

impl RemoteFile {
    pub async fn open(bucket: Arc<Bucket>, name: String, chunk_bytes: u64) -> Answer<Self> {
        let (version, first) = bucket.request(|objects| objects.get(&name, 0..chunk_bytes, None)).await?;
        let mut state = State::default();
        state.keep(0, futures::future::ok(first).boxed().shared(), None);
        let replaced = AtomicBool::new(false);
        let object = Arc::new(Object { bucket, name, version, replaced });
        Ok(Self { object, chunk_bytes, state: Mutex::new(state) })
    }

    fn span(&self, index: u64) -> Range<u64> {
        index * self.chunk_bytes..self.object.version.size.min((index + 1) * self.chunk_bytes)
    }

    /// Where the start of `wanted` will come from, and which bytes that brings.
    fn plan(&self, wanted: Range<u64>) -> (Fetch, Range<u64>) {
        let (index, size) = (wanted.start / self.chunk_bytes, self.object.version.size);
        let span = self.span(index);
        let mut state = self.state.lock();
        let run =
            state.runs.iter().position(|run| run.end == wanted.start).and_then(|at| state.runs.remove(at));
        let run_start = run.map_or(wanted.start, |run| run.start);
        let in_run = run_start < wanted.start || wanted.start == 0;
        if in_run && state.find(index).is_none() {
            state.keep(index, self.fetch(span.clone()), None);
        }
        let source = match state.find(index) {
            Some(chunk) => (chunk.bytes.clone(), span),
            None => {
                let own = wanted.start..wanted.end.min(wanted.start + self.chunk_bytes);
                (self.fetch(own.clone()), own)
            }
        };
        let end = wanted.end.min(source.1.end);
        state.runs.truncate(RUNS_MAX - 1);
        state.runs.push_front(run_start..end);
        // The last chunk stays: small files and footers are read more than once.
        if end == self.span(index).end && end < size {
            state.chunks.retain(|chunk| chunk.index != index);
        }
        // A look at a file's first lines fetches nothing more.
        let depth = if in_run { (4 * (end - run_start) / self.chunk_bytes).min(AHEAD_MAX as u64) } else { 0 };
        for ahead in index + 1..size.div_ceil(self.chunk_bytes).min(index + 1 + depth) {
            if state.chunks.len() < AHEAD_MAX
                && state.find(ahead).is_none()
                && let Ok(permit) = AHEAD.try_acquire()
            {
                state.keep(ahead, self.fetch(self.span(ahead)), Some(permit));
            }
        }
        source
    }

    /// Starts at once, and stops when nobody wants it any more.
    fn fetch(&self, range: Range<u64>) -> Fetch {
        let task = AbortOnDropHandle::new(runtime().spawn(Arc::clone(&self.object).read(range)));
        task.map(|ended| ended.unwrap_or_else(|error| Err(Error::internal(error).into()))).boxed().shared()
    }
}

impl Object {
    async fn read(self: Arc<Self>, range: Range<u64>) -> Answer<Bytes> {
        let etag = self.version.etag.as_deref();
        let (version, bytes) =
            self.bucket.request(|objects| objects.get(&self.name, range.clone(), etag)).await?;
        // Not every store heeds the condition.
        if version == self.version { Ok(bytes) } else { Err(Fault::Precondition) }
    }
}

impl State {
    fn find(&self, index: u64) -> Option<&Chunk> {
        self.chunks.iter().find(|chunk| chunk.index == index)
    }

    fn keep(&mut self, index: u64, bytes: Fetch, permit: Option<SemaphorePermit<'static>>) {
        self.fetched += 1;
        self.chunks.retain(|chunk| chunk.born + CHUNK_LIFE > self.fetched);
        self.chunks.push(Chunk { index, bytes, born: self.fetched, _permit: permit });
    }
}

impl OpenFile for RemoteFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let end = self.object.version.size.min(offset.saturating_add(buffer.len() as u64));
        let mut at = offset;
        while at < end {
            let (fetch, span) = self.plan(at..end);
            let bytes = fetch.peek().cloned().unwrap_or_else(|| block_on(fetch)).map_err(|fault| {
                self.state.lock().chunks.clear();
                self.object.replaced.fetch_or(!matches!(fault, Fault::Failed(_)), Relaxed);
                io::Error::other(fault.into_error(format_args!("read '{}'", self.object.name)))
            })?;
            let part = &bytes[(at - span.start) as usize..(end.min(span.end) - span.start) as usize];
            buffer[(at - offset) as usize..][..part.len()].copy_from_slice(part);
            at += part.len() as u64;
        }
        Ok((at - offset) as usize)
    }

    /// Once the open version cannot be read any more, it is one that equals no other.
    fn version(&self) -> io::Result<FileVersion> {
        let mut version = self.object.version.clone();
        if self.object.replaced.load(Relaxed) {
            version.etag = None;
        }
        Ok(version)
    }

    fn writer(&self) -> Writer {
        Writer::Absent
    }
}
