//! Reading a file at scattered offsets.

use std::io;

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
