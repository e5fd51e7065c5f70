//! Reading a file at scattered offsets.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use moulin_types::{Error, Result};

use super::wire::Damage;
use crate::compression::read_error;

/// Small enough to stay in the processor's cache until it is decompressed.
const READ_BYTES: usize = 128 << 10;

/// A file that several threads can read at once.
pub trait ReadAt: Send + Sync {
    fn size(&self) -> u64;

    /// Like `pread`: it may read less than asked, and reads nothing only at the end.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
}

impl ReadAt for Vec<u8> {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        io::Read::read(&mut self.get(offset as usize..).unwrap_or_default(), buffer)
    }
}

impl ReadAt for std::fs::File {
    fn size(&self) -> u64 {
        self.metadata().map_or(0, |metadata| metadata.len())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        std::os::unix::fs::FileExt::read_at(self, buffer, offset)
    }
}

/// Reads one range of a file from front to back.
pub(super) struct RangeReader {
    file: Arc<dyn ReadAt>,
    unread: Range<u64>,
    buffer: Vec<u8>,
    /// The part of the buffer that has been read and not yet taken.
    ready: Range<usize>,
    /// The least that is read at a time.
    pub read_bytes: usize,
}

impl RangeReader {
    pub fn new(file: &Arc<dyn ReadAt>, start: u64, length: u64) -> Result<Self> {
        let end = start.checked_add(length).filter(|end| *end <= file.size());
        let end = end.ok_or(Damage::Bad("it points past its own end"))?;
        Ok(Self {
            file: Arc::clone(file),
            unread: start..end,
            buffer: Vec::new(),
            ready: 0..0,
            read_bytes: READ_BYTES,
        })
    }

    pub fn left(&self) -> usize {
        self.ready.len() + (self.unread.end - self.unread.start) as usize
    }

    /// At least `wanted` bytes, or all that are left.
    pub fn peek(&mut self, wanted: usize) -> Result<&[u8]> {
        if self.ready.len() < wanted.min(self.left()) {
            let length = wanted.max(self.read_bytes).min(self.left());
            self.buffer.copy_within(self.ready.clone(), 0);
            self.ready = 0..self.ready.len();
            self.buffer.resize(self.buffer.len().max(length), 0);
            while self.ready.end < length {
                let room = &mut self.buffer[self.ready.end..length];
                let read = self.file.read_at(room, self.unread.start).map_err(read_error)?;
                if read == 0 {
                    return Err(Error::io("read the file", "it was cut short while it was being read"));
                }
                self.ready.end += read;
                self.unread.start += read as u64;
            }
        }
        Ok(&self.buffer[self.ready.clone()])
    }

    pub fn skip(&mut self, length: usize) -> Result<()> {
        if length > self.left() {
            return Err(Damage::Short.into());
        }
        let buffered = length.min(self.ready.len());
        self.ready.start += buffered;
        self.unread.start += (length - buffered) as u64;
        Ok(())
    }

    pub fn take(&mut self, length: usize) -> Result<&[u8]> {
        if length > self.left() {
            return Err(Damage::Short.into());
        }
        self.peek(length)?;
        self.ready.start += length;
        Ok(&self.buffer[self.ready.start - length..self.ready.start])
    }
}

/// The bytes of a range, whose length the caller has bounded.
pub(super) fn read_range(file: &Arc<dyn ReadAt>, start: u64, length: u64) -> Result<Vec<u8>> {
    let mut reader = RangeReader::new(file, start, length)?;
    reader.peek(usize::MAX)?;
    Ok(reader.buffer)
}
