//! Reading a file while hashing it.
//!
//! The content hash is XXH3-128 over the XXH3-128 of each 1 MiB block. It does not depend on how the reads
//! fall, and blocks fetched separately can be hashed separately. The ledger stores it, so it must not change.

mod ranges;

use std::io::{self, Read};
use std::sync::Arc;

use moulin_formats::{FileFormat, Limits, ReadAt, Splitter};
use moulin_storage::ledger::Content;
use moulin_types::{Error, Result};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use xxhash_rust::xxh3::Xxh3Default;

use crate::stage::OpenFile;
use ranges::{HashAlongside, Window};

const HASH_BLOCK_BYTES: u64 = 1 << 20;
const READ_BYTES_MAX: u64 = 256 << 10;

#[derive(Default)]
struct ContentHasher {
    whole_blocks: Xxh3Default,
    block: Xxh3Default,
    bytes: u64,
}

impl ContentHasher {
    fn update(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let room = (HASH_BLOCK_BYTES - self.bytes % HASH_BLOCK_BYTES) as usize;
            let (head, rest) = bytes.split_at(room.min(bytes.len()));
            self.block.update(head);
            self.bytes += head.len() as u64;
            if head.len() == room {
                self.whole_blocks.update(&self.block.digest128().to_le_bytes());
                self.block.reset();
            }
            bytes = rest;
        }
    }

    fn content(&self) -> Content {
        let mut blocks = self.whole_blocks.clone();
        blocks.update(&self.block.digest128().to_le_bytes());
        Content { bytes: self.bytes, hash: blocks.digest128() }
    }
}

/// Reads exactly the first `size` bytes of a file. Clones share one position and one hash.
#[derive(Clone)]
pub(crate) struct HashingReader {
    file: Arc<dyn OpenFile>,
    size: u64,
    hasher: Arc<Mutex<ContentHasher>>,
    cancel: CancellationToken,
}

impl HashingReader {
    pub fn new(file: &Arc<dyn OpenFile>, size: u64, cancel: &CancellationToken) -> Self {
        Self { file: Arc::clone(file), size, hasher: Arc::default(), cancel: cancel.clone() }
    }

    /// Opens the file as `format`. A format that is read in ranges leaves the position and the hash alone.
    pub fn splitter(&self, key: &str, format: &FileFormat, limits: Limits) -> Result<Splitter> {
        Splitter::open_file(Box::new(self.clone()), Arc::new(self.clone()), key, format, limits)
    }

    /// As [`Self::splitter`], for a caller that will want the hash of the whole file.
    pub fn hashing_splitter(
        &self,
        key: &str,
        format: &FileFormat,
        limits: Limits,
        is_remote: bool,
    ) -> Result<Splitter> {
        if !format.reads_ranges() {
            return self.splitter(key, format, limits);
        }
        let ranges: Arc<dyn ReadAt> =
            if is_remote { Arc::new(Window::new(self)) } else { Arc::new(HashAlongside::new(self)) };
        // The ranges move this reader on, so a file that is compressed as a whole needs another.
        Splitter::open_file(
            Box::new(Self::new(&self.file, self.size, &self.cancel)),
            ranges,
            key,
            format,
            limits,
        )
    }

    /// Reads on to `offset`, which must not lie behind, and sums up everything before it.
    pub fn content_to(&mut self, offset: u64) -> Result<Content> {
        let left = offset - self.hasher.lock().bytes;
        let mut rest =
            io::BufReader::with_capacity(left.min(READ_BYTES_MAX) as usize, self.by_ref().take(left));
        io::copy(&mut rest, &mut io::sink()).map_err(|cause| Error::io("read the file", cause))?;
        Ok(self.hasher.lock().content())
    }
}

impl ReadAt for HashingReader {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        if self.cancel.is_cancelled() {
            return Err(io::Error::other("the load was cancelled"));
        }
        let wanted = self.size.saturating_sub(offset).min(buffer.len() as u64) as usize;
        if wanted == 0 {
            return Ok(0);
        }
        match self.file.read_at(&mut buffer[..wanted], offset)? {
            0 => Err(io::Error::other("the file was cut short while it was being read")),
            count => Ok(count),
        }
    }
}

impl Read for HashingReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut hasher = self.hasher.lock();
        let count = self.read_at(buffer, hasher.bytes)?;
        hasher.update(&buffer[..count]);
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use xxhash_rust::xxh3::xxh3_128;

    use super::*;

    #[test]
    fn the_hash_follows_its_definition_however_the_reads_fall() {
        let block = HASH_BLOCK_BYTES as usize;
        let bytes: Vec<u8> = (0..2 * block + 5).map(|at| (at % 251) as u8).collect();
        for length in [0, 1, block - 1, block, block + 1, bytes.len()] {
            let (whole, last) = bytes[..length].split_at(length / block * block);
            let digests: Vec<u8> =
                whole.chunks(block).chain([last]).flat_map(|part| xxh3_128(part).to_le_bytes()).collect();
            for read in [4099, block, block + 7] {
                let mut hasher = ContentHasher::default();
                bytes[..length].chunks(read).for_each(|part| hasher.update(part));
                assert_eq!(hasher.content(), Content { bytes: length as u64, hash: xxh3_128(&digests) });
            }
        }
    }
}
