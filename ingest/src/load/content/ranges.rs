//! Hashing a Parquet or ORC file while its decoders read it at scattered offsets.
//!
//! Hashing afterwards would leave all cores but one idle, and would download a remote file a second time.

use std::collections::VecDeque;
use std::io::{self, Read};

use moulin_formats::ReadAt;
use parking_lot::Mutex;

use super::HashingReader;

const CHUNK_BYTES: u64 = 1 << 20;
/// Holds a row group of the usual 128 MiB, whose columns are read side by side.
const WINDOW_CHUNKS: usize = 160;

/// Reads where it is asked to, and moves the hash on by as much unless another thread is at that.
pub(super) struct HashAlongside {
    reader: HashingReader,
    hashing: Mutex<(HashingReader, Vec<u8>)>,
}

/// Serves reads from the latest stretch of the one pass that hashes the file. Those that fall outside it,
/// such as a large file's footer, go to the file.
pub(super) struct Window {
    reader: HashingReader,
    chunks_max: usize,
    /// The number of the first chunk, and the chunks.
    held: Mutex<(u64, VecDeque<Vec<u8>>)>,
}

impl HashAlongside {
    pub fn new(reader: &HashingReader) -> Self {
        Self { reader: reader.clone(), hashing: Mutex::new((reader.clone(), Vec::new())) }
    }
}

impl ReadAt for HashAlongside {
    fn size(&self) -> u64 {
        self.reader.size()
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let count = self.reader.read_at(buffer, offset)?;
        if let Some((reader, scratch)) = self.hashing.try_lock().as_deref_mut() {
            scratch.resize(count.min(CHUNK_BYTES as usize).max(scratch.len()), 0);
            let _hashed = reader.read(scratch)?;
        }
        Ok(count)
    }
}

impl Window {
    /// `reader` must be at the start of its file.
    pub fn new(reader: &HashingReader) -> Self {
        Self { reader: reader.clone(), chunks_max: WINDOW_CHUNKS, held: Mutex::default() }
    }
}

impl ReadAt for Window {
    fn size(&self) -> u64 {
        self.reader.size()
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let (wanted, mut held) = (offset / CHUNK_BYTES, self.held.lock());
        let (first, chunks) = &mut *held;
        if offset >= self.size()
            || !(*first..*first + (chunks.len() + self.chunks_max) as u64).contains(&wanted)
        {
            drop(held);
            return self.reader.read_at(buffer, offset);
        }
        for next in *first + chunks.len() as u64..=wanted {
            let oldest = if chunks.len() == self.chunks_max { chunks.pop_front() } else { None };
            *first += u64::from(oldest.is_some());
            let mut chunk = oldest.unwrap_or_default();
            chunk.resize(CHUNK_BYTES.min(self.size() - next * CHUNK_BYTES) as usize, 0);
            if let Err(cause) = self.reader.clone().read_exact(&mut chunk) {
                // The pass may have stopped within a chunk, so it serves no more reads.
                (*first, *chunks) = (u64::MAX / 2, VecDeque::new());
                return Err(cause);
            }
            chunks.push_back(chunk);
        }
        (&chunks[(wanted - *first) as usize][(offset % CHUNK_BYTES) as usize..]).read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

    use tokio_util::sync::CancellationToken;

    use super::*;
    use crate::stage::{FileVersion, OpenFile, Writer};

    struct Counted(Vec<u8>, AtomicU64);

    impl OpenFile for Counted {
        fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
            ReadAt::read_at(&self.0, buffer, offset)
                .inspect(|count| _ = self.1.fetch_add(*count as u64, Relaxed))
        }

        fn version(&self) -> io::Result<FileVersion> {
            Err(io::ErrorKind::Unsupported.into())
        }

        fn writer(&self) -> Writer {
            Writer::Absent
        }
    }

    #[test]
    fn scattered_reads_give_the_files_bytes_and_leave_its_hash_as_it_is() {
        let size = 5 * CHUNK_BYTES + 50;
        let file = Arc::new(Counted((0..size).map(|at| (at % 251) as u8).collect(), AtomicU64::new(0)));
        let open = || HashingReader::new(&(Arc::clone(&file) as _), size, &CancellationToken::new());
        let expected = open().content_to(size).unwrap();
        for is_window in [true, false] {
            let mut reader = open();
            let window = Window { chunks_max: 2, ..Window::new(&reader) };
            let ranges: &dyn ReadAt = if is_window { &window } else { &HashAlongside::new(&reader) };
            file.1.store(0, Relaxed);
            // The first is too far ahead of the window, and the fifth is behind it.
            for at in [5, 0, 1, 3, 1, 2, 5].map(|chunk| chunk * CHUNK_BYTES + 7) {
                let mut bytes = [0; 10];
                assert_eq!(ranges.read_at(&mut bytes, at).unwrap(), 10);
                assert_eq!(bytes, file.0[at as usize..][..10]);
            }
            assert_eq!(reader.content_to(size).unwrap(), expected);
            assert_eq!(file.1.load(Relaxed), size + if is_window { 20 } else { 70 });
        }
    }
}
