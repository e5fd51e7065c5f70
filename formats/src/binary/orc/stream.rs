//! One of a stripe's streams, decompressed a chunk at a time.

use std::ops::Range;
use std::sync::Arc;

use moulin_types::Result;

use crate::binary::codec::Codec;
use crate::binary::ranges::RangeReader;
use crate::binary::wire::{self, Budget, Parsed};

const CHUNK_BYTES_DEFAULT: u64 = 256 << 10;
/// A chunk's header has 23 bits for its length.
const CHUNK_BYTES_MAX: u64 = 1 << 23;

#[derive(Clone, Copy)]
pub(super) struct Compression {
    codec: Codec,
    chunk_bytes: usize,
}

impl Compression {
    pub fn new(codec: Codec, chunk_bytes: Option<u64>) -> Self {
        Self {
            codec,
            chunk_bytes: chunk_bytes.unwrap_or(CHUNK_BYTES_DEFAULT).clamp(1, CHUNK_BYTES_MAX) as usize,
        }
    }
}

pub(super) struct Stream {
    input: RangeReader,
    compression: Compression,
    buffer: Vec<u8>,
    /// The part of the buffer that has been decompressed and not yet taken.
    ready: Range<usize>,
    held: Arc<Budget>,
    /// What the buffer has taken from `held`.
    held_bytes: usize,
}

impl Stream {
    pub fn new(input: RangeReader, compression: Compression, held: Arc<Budget>) -> Self {
        Self { input, compression, buffer: Vec::new(), ready: 0..0, held, held_bytes: 0 }
    }

    /// At least `wanted` bytes, or all that are left.
    #[inline]
    pub fn peek(&mut self, wanted: usize) -> Result<&[u8]> {
        if self.ready.len() < wanted && self.input.left() > 0 {
            self.refill(wanted)?;
        }
        Ok(&self.buffer[self.ready.clone()])
    }

    /// Lets `parse` take what it needs, which is at most `bytes_max`.
    #[inline]
    pub fn parse<T>(&mut self, bytes_max: usize, parse: impl FnOnce(&mut &[u8]) -> Parsed<T>) -> Result<T> {
        let mut input = self.peek(bytes_max)?;
        let parsed = parse(&mut input)?;
        let left = input.len();
        self.ready.start = self.ready.end - left;
        Ok(parsed)
    }

    pub fn take_owned(&mut self, length: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length);
        while bytes.len() < length {
            self.parse(1, |input| {
                bytes.extend_from_slice(wire::take(input, input.len().clamp(1, length - bytes.len()))?);
                Ok(())
            })?;
        }
        Ok(bytes)
    }

    fn refill(&mut self, wanted: usize) -> Result<()> {
        self.buffer.copy_within(self.ready.clone(), 0);
        self.ready = 0..self.ready.len();
        while self.ready.end < wanted && self.input.left() > 0 {
            let Compression { codec, chunk_bytes } = self.compression;
            let (length, is_plain) = match codec {
                Codec::None => (self.input.left().min(CHUNK_BYTES_DEFAULT as usize), true),
                _ => wire::unsigned(&mut self.input.take(3)?, 3)
                    .map(|header| (header as usize >> 1, header & 1 == 1))?,
            };
            let (chunk, filled) = (self.input.take(length)?, self.ready.end);
            let (codec, room) = if is_plain { (Codec::None, length) } else { (codec, chunk_bytes) };
            self.buffer.resize(self.buffer.len().max(filled + room), 0);
            self.ready.end += codec.expand(chunk, &mut self.buffer[filled..filled + room])?;
        }
        // A wide file has thousands of streams, most of them far shorter than a chunk.
        if self.input.left() == 0 {
            self.buffer.truncate(self.ready.end);
            self.buffer.shrink_to_fit();
        }
        self.held.refund(std::mem::take(&mut self.held_bytes));
        self.held.spend(self.buffer.len())?;
        self.held_bytes = self.buffer.len();
        Ok(())
    }
}
