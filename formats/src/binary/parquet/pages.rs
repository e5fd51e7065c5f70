//! The pages of one column chunk, checked and decompressed one at a time.

use std::sync::Arc;

use arrow::buffer::Buffer;
use moulin_types::{Error, Result};

use super::encodings::PLAIN;
use super::thrift::Fields;
use crate::binary::codec::{Codec, check_crc};
use crate::binary::ranges::{RangeReader, ReadAt, read_range};
use crate::binary::wire::{Budget, Damage, Parsed};

/// Statistics can make a header long, though most are a few dozen bytes.
const HEADER_BYTES_USUAL: usize = 256;
const HEADER_BYTES_MAX: usize = 16 << 20;
/// Old writers left the dictionary page's header out of a chunk's size.
const UNCOUNTED_BYTES: u64 = 100;
/// A chunk smaller than this has no string long enough to matter, however often it repeats.
const SMALL_CHUNK_BYTES: usize = 4 << 10;
/// Enough for most headers, where the pages themselves are not wanted.
const HEADER_READ_BYTES: usize = 1 << 10;

pub(super) struct Chunk {
    /// Nulls and empty lists count.
    pub values: usize,
    pub stored_bytes: u64,
    pub plain_bytes: usize,
    start: u64,
    codec: i64,
    text_bytes: Option<usize>,
    is_encrypted: bool,
}

pub(super) struct Page {
    pub kind: PageKind,
    pub values: usize,
    pub encoding: usize,
    pub data: Buffer,
}

/// What a page says of itself.
#[derive(Clone, Copy)]
pub(super) struct Header {
    pub kind: PageKind,
    pub values: usize,
    pub codec: Codec,
    pub plain_bytes: usize,
    encoding: usize,
    stored_bytes: usize,
    crc: Option<u32>,
}

#[derive(Clone, Copy)]
pub(super) enum PageKind {
    Dictionary,
    /// Each run of levels follows its own length. Has the encodings of repetition and definition levels.
    V1([usize; 2]),
    /// Has the lengths of the repetition and definition levels.
    V2([usize; 2]),
}

pub(super) struct Pages {
    input: RangeReader,
    codec: Codec,
    /// Of the page whose bytes come next in `input`.
    peeked: Option<Header>,
    values_left: usize,
    held: Arc<Budget>,
    /// What the latest data page took from `held`.
    page_bytes: usize,
}

impl Chunk {
    pub fn read(column: &Fields) -> Result<Self> {
        if column.bytes(1).is_some_and(|path| !path.is_empty()) {
            return Err(Error::unsupported("a Parquet summary file, whose data is in other files"));
        }
        let is_encrypted = column.has(8);
        let Some(metadata) = column.child(3) else {
            return Err(if is_encrypted {
                super::encrypted()
            } else {
                Damage::Bad("a column has no metadata").into()
            });
        };
        // Writers give 0 for an offset that they do not have.
        let start =
            [9, 11].into_iter().filter_map(|field| metadata.size(field).ok()).filter(|at| *at > 0).min();
        Ok(Self {
            values: metadata.size(5)?,
            stored_bytes: metadata.size(7)? as u64,
            start: start.unwrap_or(0) as u64,
            codec: metadata.integer(4).unwrap_or(-1),
            plain_bytes: metadata.size(6)?,
            text_bytes: metadata.child(16).and_then(|sizes| sizes.size(1).ok()),
            is_encrypted,
        })
    }

    /// About how long its strings are together. A dictionary can make that far more than the chunk's size.
    pub fn text_bytes(&self, file: &Arc<dyn ReadAt>) -> usize {
        let by_dictionary = || {
            let length = self.stored_bytes.min(HEADER_BYTES_USUAL as u64);
            let bytes = read_range(file, self.start, length).ok()?;
            let header = Fields::read(&mut &bytes[..]).ok()?;
            let entry_bytes = header.size(2).ok()?.checked_div(header.child(7)?.size(1).ok()?)?;
            Some(self.values.saturating_mul(entry_bytes).max(self.plain_bytes))
        };
        let estimate = || (self.plain_bytes > SMALL_CHUNK_BYTES).then(by_dictionary).flatten();
        self.text_bytes.or_else(estimate).unwrap_or(self.plain_bytes)
    }
}

impl Header {
    /// `None` for a kind of page that holds no values.
    fn read(header: &Fields, mut codec: Codec) -> Parsed<Option<Self>> {
        let (plain_bytes, stored_bytes) = (header.size(2)?, header.size(3)?);
        let (kind, details, encoding) = match header.size(1)? {
            0 => {
                let details = header.required_child(5)?;
                (PageKind::V1([details.size(4)?, details.size(3)?]), details, 2)
            }
            2 => (PageKind::Dictionary, header.required_child(7)?, 2),
            3 => {
                let details = header.required_child(8)?;
                if details.flag(7) == Some(false) {
                    codec = Codec::None;
                }
                (PageKind::V2([details.size(6)?, details.size(5)?]), details, 4)
            }
            _ => return Ok(None),
        };
        let (values, encoding) = (details.size(1)?, details.size(encoding)?);
        let crc = header.integer(4).map(|crc| crc as u32);
        Ok(Some(Self { kind, values, codec, plain_bytes, encoding, stored_bytes, crc }))
    }

    /// Those that count towards the chunk's, so none of a dictionary's.
    pub fn entries(&self) -> usize {
        if matches!(self.kind, PageKind::Dictionary) { 0 } else { self.values }
    }

    /// Whether it is a data page that needs no dictionary, and is compressed.
    pub fn stands_alone(&self) -> bool {
        self.entries() > 0 && self.encoding == PLAIN && self.codec != Codec::None
    }

    /// Checks and decompresses the page's bytes.
    pub fn open(&self, stored: &[u8]) -> Result<Page> {
        let Self { kind, values, codec, plain_bytes, encoding, crc, .. } = *self;
        if let Some(crc) = crc {
            check_crc(stored, crc)?;
        }
        let level_bytes = if let PageKind::V2([first, second]) = kind { first + second } else { 0 };
        let data = if codec == Codec::None {
            stored.to_owned()
        } else {
            expand(codec, stored, level_bytes, plain_bytes)?
        };
        Ok(Page { kind, values, encoding, data: Buffer::from_vec(data) })
    }
}

impl Pages {
    pub fn open(file: &Arc<dyn ReadAt>, chunk: &Chunk, held: &Arc<Budget>) -> Result<Self> {
        use Codec::*;
        if chunk.is_encrypted {
            return Err(super::encrypted());
        }
        let codecs = [None, Snappy, Gzip, HadoopLzo, Brotli, HadoopLz4, Zstd, Lz4];
        let codec = codecs.get(chunk.codec as usize);
        let codec =
            *codec.ok_or_else(|| Error::unsupported(format_args!("Parquet codec {}", chunk.codec)))?;
        let length = (chunk.stored_bytes + UNCOUNTED_BYTES).min(file.size().saturating_sub(chunk.start));
        let input = RangeReader::new(file, chunk.start, length)?;
        Ok(Self {
            input,
            codec,
            peeked: Option::None,
            values_left: chunk.values,
            held: Arc::clone(held),
            page_bytes: 0,
        })
    }

    pub fn is_finished(&self) -> bool {
        self.values_left == 0
    }

    /// Counts something that is kept as long as the chunk is read.
    pub fn hold_values(&self, count: usize) -> Parsed<()> {
        self.held.spend_on_values(count)
    }

    pub fn peek(&mut self) -> Result<Option<Header>> {
        while self.peeked.is_none() && !self.is_finished() {
            let header = self.next_header()?;
            let header = Fields::read(&mut &header[..])?;
            self.peeked = Header::read(&header, self.codec)?;
            if self.peeked.is_none() {
                self.input.skip(header.size(3)?)?;
            }
        }
        Ok(self.peeked)
    }

    pub fn next(&mut self) -> Result<Option<Page>> {
        self.next_stored()?.map(|(header, stored)| header.open(stored)).transpose()
    }

    /// The next page, still compressed.
    pub fn next_stored(&mut self) -> Result<Option<(Header, &[u8])>> {
        let Some(header) = self.pass_header()? else { return Ok(None) };
        let bytes = header.plain_bytes.max(header.stored_bytes);
        self.held.refund(std::mem::take(&mut self.page_bytes));
        self.held.spend(bytes)?;
        if !matches!(header.kind, PageKind::Dictionary) {
            self.page_bytes = bytes;
        }
        Ok(Some((header, self.input.take(header.stored_bytes)?)))
    }

    /// For a caller that will only [skip](Self::skip).
    pub fn headers_only(mut self) -> Self {
        self.input.read_bytes = HEADER_READ_BYTES;
        self
    }

    pub fn skip(&mut self) -> Result<Option<Header>> {
        let Some(header) = self.pass_header()? else { return Ok(None) };
        self.input.skip(header.stored_bytes)?;
        Ok(Some(header))
    }

    fn pass_header(&mut self) -> Result<Option<Header>> {
        let header = self.peek()?;
        self.peeked = None;
        let left = self.values_left.checked_sub(header.map_or(0, |header| header.entries()));
        self.values_left = left.ok_or(Damage::Bad("a page has too many values"))?;
        Ok(header)
    }

    fn next_header(&mut self) -> Result<Vec<u8>> {
        let mut wanted = HEADER_BYTES_USUAL;
        loop {
            let ahead = self.input.peek(wanted)?;
            let mut rest = ahead;
            match Fields::read(&mut rest) {
                Ok(_) => {
                    let length = ahead.len() - rest.len();
                    return Ok(self.input.take(length)?.to_owned());
                }
                Err(Damage::Short) if (wanted..HEADER_BYTES_MAX).contains(&ahead.len()) => {
                    wanted = 4 * ahead.len()
                }
                Err(damage) => return Err(damage.into()),
            }
        }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        self.held.refund(self.page_bytes);
    }
}

/// The first `level_bytes` are not compressed.
fn expand(codec: Codec, stored: &[u8], level_bytes: usize, plain_bytes: usize) -> Result<Vec<u8>> {
    let (levels, compressed) = stored.split_at_checked(level_bytes).ok_or(Damage::Short)?;
    let mut data = vec![0; plain_bytes];
    let (head, rest) = data.split_at_mut_checked(level_bytes).ok_or(Damage::Short)?;
    head.copy_from_slice(levels);
    if !rest.is_empty() && codec.expand(compressed, rest)? != rest.len() {
        return Err(Damage::Short.into());
    }
    Ok(data)
}
