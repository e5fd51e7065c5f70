//! The pages of one column chunk, checked and decompressed one at a time.

use std::sync::Arc;

use arrow::buffer::Buffer;
use moulin_types::{Error, Result};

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

pub(super) struct Chunk {
    /// Nulls and empty lists count.
    pub values: usize,
    pub stored_bytes: u64,
    start: u64,
    codec: i64,
    plain_bytes: usize,
    text_bytes: Option<usize>,
    is_encrypted: bool,
}

pub(super) struct Page {
    pub kind: PageKind,
    pub values: usize,
    pub encoding: usize,
    pub data: Buffer,
}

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
        Ok(Self { input, codec, values_left: chunk.values, held: Arc::clone(held), page_bytes: 0 })
    }

    pub fn is_finished(&self) -> bool {
        self.values_left == 0
    }

    /// Counts something that is kept as long as the chunk is read.
    pub fn hold_values(&self, count: usize) -> Parsed<()> {
        self.held.spend_on_values(count)
    }

    pub fn next(&mut self) -> Result<Option<Page>> {
        while !self.is_finished() {
            let header = self.next_header()?;
            let header = Fields::read(&mut &header[..])?;
            let (plain_bytes, stored_bytes) = (header.size(2)?, header.size(3)?);
            let mut is_compressed = true;
            let (kind, details, encoding) = match header.size(1)? {
                0 => {
                    let details = header.required_child(5)?;
                    (PageKind::V1([details.size(4)?, details.size(3)?]), details, 2)
                }
                2 => (PageKind::Dictionary, header.required_child(7)?, 2),
                3 => {
                    let details = header.required_child(8)?;
                    is_compressed = details.flag(7).unwrap_or(true);
                    (PageKind::V2([details.size(6)?, details.size(5)?]), details, 4)
                }
                _ => {
                    self.input.take(stored_bytes)?;
                    continue;
                }
            };
            let (values, encoding) = (details.size(1)?, details.size(encoding)?);
            self.held.refund(std::mem::take(&mut self.page_bytes));
            self.held.spend(plain_bytes.max(stored_bytes))?;
            if !matches!(kind, PageKind::Dictionary) {
                self.page_bytes = plain_bytes.max(stored_bytes);
                self.values_left =
                    self.values_left.checked_sub(values).ok_or(Damage::Bad("a page has too many values"))?;
            }
            let stored = self.input.take(stored_bytes)?;
            if let Some(crc) = header.integer(4) {
                check_crc(stored, crc as u32)?;
            }
            let level_bytes = if let PageKind::V2([first, second]) = kind { first + second } else { 0 };
            let data = if is_compressed && self.codec != Codec::None {
                expand(self.codec, stored, level_bytes, plain_bytes)?
            } else {
                stored.to_owned()
            };
            return Ok(Some(Page { kind, values, encoding, data: Buffer::from_vec(data) }));
        }
        Ok(None)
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
