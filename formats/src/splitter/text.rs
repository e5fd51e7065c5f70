//! The serial part of reading a text file: decompress, transcode, pass the header, and cut blocks of whole records.
//!
//! Bytes are read straight into the buffer that becomes the block, and that buffer is used again once
//! the block and its batch are gone. Memory is bounded by the record limit, whatever the file holds.

use std::sync::Arc;

use arrow::buffer::Buffer;
use moulin_types::{Error, ErrorCode, Result};

use super::Limits;
use crate::block::{Boundaries, PADDING};
use crate::compression::{Source, read_error};
use crate::csv::{CsvBoundaries, CsvOptions};
use crate::file_format::Syntax;
use crate::json::JsonBoundaries;
use crate::xml::XmlBoundaries;
use crate::{Block, FileFormat, hint, signature};

const BYTE_ORDER_MARK: &[u8] = "\u{FEFF}".as_bytes();
/// A buffer starts this small, as most files are.
const BUFFER_BYTES_FIRST: usize = 8 << 10;
/// Each worker holds one, and a new one is made only when none is free.
const BUFFERS_REMEMBERED: usize = 128;
/// More than the longest record delimiter.
const DELIMITER_LOOKAHEAD_BYTES: usize = 128;

pub(super) struct TextSplitter {
    source: Source,
    boundaries: Box<dyn Boundaries>,
    limits: Limits,
    /// Its first `filled` bytes are the text from `position` on.
    buffer: Vec<u8>,
    filled: usize,
    position: u64,
    at_end: bool,
    /// The buffers of recent blocks.
    lent: Vec<Buffer>,
    blocks: u64,
    finished: bool,
    header: Option<Arc<[String]>>,
    header_lines: u64,
    line_break: u8,
}

impl TextSplitter {
    /// Reads as far as the first record of a file that has been decompressed.
    pub fn open(file: Source, format: &FileFormat, limits: Limits) -> Result<Self> {
        let record_bytes_max = limits.record_bytes_max.clamp(1, Limits::RECORD_BYTES_CEILING);
        let mut splitter = Self {
            source: format.encoding().open(signature::refuse_binary(file, format)?)?,
            boundaries: match &format.syntax {
                Syntax::Csv(options) => Box::new(CsvBoundaries::new(options)),
                Syntax::Json(options) => Box::new(JsonBoundaries::new(options)),
                Syntax::Xml(options) => Box::new(XmlBoundaries::new(options)),
                Syntax::Binary(_) => return Err(Error::internal("a binary format has no text to split")),
            },
            limits: Limits { block_bytes: limits.block_bytes.clamp(1, record_bytes_max), record_bytes_max },
            buffer: Vec::new(),
            filled: 0,
            position: 0,
            at_end: false,
            lent: Vec::new(),
            blocks: 0,
            finished: false,
            header: None,
            header_lines: 0,
            line_break: b'\n',
        };
        splitter.fill(hint::START_BYTES)?;
        hint::check_start(splitter.text(), format.type_name())?;
        if format.skip_byte_order_mark && splitter.text().starts_with(BYTE_ORDER_MARK) {
            splitter.discard(BYTE_ORDER_MARK.len());
        }
        if let Syntax::Csv(options) = &format.syntax {
            splitter.line_break = options.dialect.line_break();
            splitter.skip_header(options)?;
            if options.parse_header {
                splitter.parse_header(options)?;
            }
        }
        Ok(splitter)
    }

    /// The lines before the first record.
    pub fn header_lines(&self) -> u64 {
        self.header_lines
    }

    /// Where the next block starts in the decompressed, transcoded file; after the last, its length.
    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn next_block(&mut self) -> Result<Option<Block>> {
        let state = self.boundaries.state();
        let length = self.whole_records(usize::MAX)?.unwrap_or(self.filled);
        if self.finished || (length == 0 && state == 0) {
            return Ok(None);
        }
        self.finished = self.at_end;
        let (index, byte_offset) = (self.blocks, self.position);
        self.blocks += 1;
        Ok(Some(Block {
            index,
            byte_offset,
            header: self.header.clone(),
            state,
            is_last: self.finished,
            line_break: self.line_break,
            padded: self.lend(length),
            typed: None,
        }))
    }

    /// Passes over the records of a file that has grown since `offset` was its final [`Self::position`].
    /// Returns false, leaving the splitter of no use, if the new text goes on with the last old record.
    pub fn skip_to(&mut self, offset: u64) -> Result<bool> {
        while offset > self.position {
            let old_bytes = usize::try_from(offset - self.position).unwrap_or(usize::MAX);
            if let Some(length) = self.whole_records(old_bytes)? {
                self.discard(length);
                continue;
            }
            self.fill(old_bytes.saturating_add(DELIMITER_LOOKAHEAD_BYTES))?;
            let text = &self.buffer[..self.filled];
            let resumed =
                (old_bytes <= text.len()).then(|| self.boundaries.resume(text, old_bytes)).flatten();
            let Some(length) = resumed else { return Ok(false) };
            self.discard(length);
        }
        Ok(true)
    }

    /// Reads about a block and returns the length of the whole records in it, or `None` once the buffer
    /// reaches `horizon` bytes or the end of the file.
    fn whole_records(&mut self, horizon: usize) -> Result<Option<usize>> {
        let mut wanted = self.limits.block_bytes;
        loop {
            self.fill(wanted)?;
            if self.at_end || self.filled >= horizon {
                return Ok(None);
            }
            match self.boundaries.cut(&self.buffer[..self.filled]) {
                0 => wanted = self.longer()?,
                length => return Ok(Some(length)),
            }
        }
    }

    /// How much to read when the buffer does not hold one whole record.
    fn longer(&self) -> Result<usize> {
        let Limits { block_bytes, record_bytes_max } = self.limits;
        if self.filled > record_bytes_max {
            let message = format!(
                "The record at byte {} is longer than the limit of {record_bytes_max} bytes. {}, or raise \
                 record_size_max.",
                self.position,
                self.boundaries.advice_on_long_record()
            );
            return Err(Error::new(ErrorCode::LimitExceeded, message));
        }
        // Growing in proportion keeps the rescans linear.
        Ok((self.filled + block_bytes.max(self.filled / 4)).min(record_bytes_max + 1))
    }

    fn skip_header(&mut self, options: &CsvOptions) -> Result<()> {
        while self.header_lines < options.skip_header {
            let mut passed = 0;
            let breaks = memchr::memchr_iter(self.line_break, &self.buffer[..self.filled]);
            for (at, lines_before) in breaks.zip(self.header_lines..options.skip_header) {
                (passed, self.header_lines) = (at + 1, lines_before + 1);
            }
            if passed > 0 {
                self.text()[..passed]
                    .split(|byte| *byte == b'\n')
                    .try_for_each(|line| options.check_line(line))?;
                self.discard(passed);
            } else if !self.at_end {
                self.fill(self.longer()?)?;
            } else if options.dialect.holds_several_records(self.text()) {
                let message =
                    "SKIP_HEADER counts lines, not records, and would skip every record of this file";
                return Err(Error::new(ErrorCode::BadFile, message));
            } else {
                options.check_line(self.text())?;
                self.header_lines += u64::from(self.filled > 0);
                self.discard(self.filled);
                break;
            }
        }
        Ok(())
    }

    fn parse_header(&mut self, options: &CsvOptions) -> Result<()> {
        loop {
            if let Some((names, length)) = options.read_header(self.text(), self.at_end)? {
                self.header = Some(names.into());
                self.header_lines =
                    memchr::memchr_iter(self.line_break, &self.text()[..length]).count() as u64;
                self.discard(length);
                return Ok(());
            }
            self.fill(self.longer()?)?;
        }
    }

    fn text(&self) -> &[u8] {
        &self.buffer[..self.filled]
    }

    /// Reads until the buffer holds `wanted` bytes or the file ends.
    fn fill(&mut self, wanted: usize) -> Result<()> {
        while self.filled < wanted && !self.at_end {
            if self.filled == self.buffer.len() {
                let room = (self.filled * 16).max(BUFFER_BYTES_FIRST).min(wanted);
                self.buffer.reserve_exact(room + PADDING - self.filled);
                self.buffer.resize(room, 0);
            }
            let end = wanted.min(self.buffer.len());
            let read = self.source.read(&mut self.buffer[self.filled..end]).map_err(read_error)?;
            self.filled += read;
            self.at_end = read == 0;
        }
        Ok(())
    }

    fn discard(&mut self, length: usize) {
        self.buffer.copy_within(length..self.filled, 0);
        self.filled -= length;
        self.position += length as u64;
    }

    /// Hands over the buffer with its first `length` bytes, and moves the rest to another.
    fn lend(&mut self, length: usize) -> Buffer {
        let rest = self.filled - length;
        let mut next = Vec::new();
        if !self.at_end {
            let room = self.limits.block_bytes.max(rest);
            next = self.returned_buffer().unwrap_or_else(|| Vec::with_capacity(room + PADDING));
            next.resize(room, 0);
            next[..rest].copy_from_slice(&self.buffer[length..self.filled]);
        }
        let mut bytes = std::mem::replace(&mut self.buffer, next);
        self.filled = rest;
        self.position += length as u64;
        bytes.truncate(length);
        bytes.extend([0; PADDING]);
        let is_usual_size = bytes.capacity() <= self.limits.block_bytes + PADDING;
        let padded = Buffer::from_vec(bytes);
        if is_usual_size && !self.at_end {
            self.lent.truncate(BUFFERS_REMEMBERED - 1);
            self.lent.insert(0, padded.clone());
        }
        padded
    }

    /// The most recent buffer that nothing points into any more.
    fn returned_buffer(&mut self) -> Option<Vec<u8>> {
        let free = self.lent.iter().position(|buffer| buffer.strong_count() == 1)?;
        self.lent.remove(free).into_vec().ok()
    }
}
