//! Encodes one leaf of text or bytes: through a dictionary while values repeat, then as lengths followed
//! by bytes, compressed where that saves enough.

use moulin_types::StoredPage;
use parquet::basic::Encoding;
use parquet::file::statistics::{Statistics, ValueStatistics};

use super::compress::{Codec, Compressor};
use super::container::{DictionaryPage, Leaf};
use super::dictionary::Dictionary;
use super::pack;
use super::page::{Chunk, Pages, Presence};
use super::prefix::{PREFIX_BYTES, PrefixRange};
use super::stats::Bounds;
use super::views::Views;

/// Values up to this long are copied with one fixed-size move, which later values then overwrite in part.
const MOVE_BYTES: usize = 64;
/// Smaller pages gain nothing from compression.
const COMPRESSED_BYTES_MIN: usize = 512;
/// After a page of this size that hardly shrank, some are stored as they are before trying again. A smaller one,
/// such as the end of a batch, has too little history to speak for the others.
const TELLING_BYTES_MIN: usize = 8 << 10;
const PAGES_BETWEEN_TRIES: u32 = 32;
/// From these mean lengths, values are documents or a VARIANT's arrays. Those are most of their table's bytes, and
/// worth the stronger codec.
const LONG_TEXT_BYTES: usize = 1 << 10;
const LONG_VARIANT_BYTES: usize = 32;

/// Working memory that all of a writer's columns share.
#[derive(Default)]
pub(super) struct StringScratch {
    lengths: Vec<u32>,
    bytes: Vec<u8>,
    compressor: Compressor,
}

#[derive(Default)]
pub(super) struct StringEncoder {
    pub chunk: Chunk,
    /// Kept only where the order of the bytes means something.
    pub range: Option<PrefixRange>,
    dictionary: Dictionary,
    dictionary_closed: bool,
    pages_to_skip: u32,
}

impl StringEncoder {
    pub fn with_bounds() -> Self {
        Self { range: Some(PrefixRange::default()), ..Self::default() }
    }

    pub fn memory_bytes(&self) -> usize {
        self.dictionary.memory_bytes()
    }

    /// Adds a page. `views` are those of the rows that are present, and there is at least one.
    pub fn write(
        &mut self,
        views: &Views,
        presence: Presence,
        pages: &mut Pages,
        scratch: &mut StringScratch,
    ) {
        if !self.write_codes(views, presence, pages) {
            self.write_in_full(views, presence, pages, scratch);
        }
    }

    /// As [`Self::write`], but values that are past a dictionary's help stay as `page` has them.
    pub fn adopt(
        &mut self,
        views: &Views,
        presence: Presence,
        page: &StoredPage,
        pages: &mut Pages,
        scratch: &mut StringScratch,
    ) {
        if self.write_codes(views, presence, pages) {
            return;
        }
        if self.chunk.codec == Some(Codec::Zstd) {
            return self.write_in_full(views, presence, pages, scratch);
        }
        if let Some(range) = &mut self.range {
            *range = widen_by_views(*range, views);
        }
        pages.adopt(&mut self.chunk, presence, page);
    }

    /// Returns false, adding nothing, once the dictionary has stopped paying.
    fn write_codes(&mut self, views: &Views, presence: Presence, pages: &mut Pages) -> bool {
        let known = self.dictionary.len();
        self.dictionary_closed = self.dictionary_closed || !self.dictionary.encode(views, &mut pages.codes);
        if self.dictionary_closed {
            return false;
        }
        let entries = self.dictionary.len();
        if let Some(range) = &mut self.range {
            (known..entries).for_each(|code| range.include(self.dictionary.entry(code)));
        }
        pages.add_codes(&mut self.chunk, presence, entries);
        true
    }

    /// `bounds` are those that [`Self::range`] gives for the column's type.
    pub fn finish(self, bounds: Option<Bounds>) -> Leaf {
        let (min, max) = match bounds {
            Some(Bounds::Text(min, max)) => (Some(min.into_bytes().into()), Some(max.into_bytes().into())),
            Some(Bounds::Binary(min, max)) => (Some(min.into()), Some(max.into())),
            _ => (None, None),
        };
        let (min_exact, max_exact) =
            self.range.filter(|_| min.is_some()).map_or((false, false), |range| range.exact());
        let statistics = ValueStatistics::new(min, max, None, Some(self.chunk.nulls), false)
            .with_min_is_exact(min_exact)
            .with_max_is_exact(max_exact);
        let entries = self.dictionary.len() as u32;
        let dictionary =
            (entries > 0).then(|| DictionaryPage { bytes: self.dictionary.into_page(), entries });
        Leaf { chunk: self.chunk, dictionary, statistics: Statistics::ByteArray(statistics) }
    }

    fn write_in_full(
        &mut self,
        views: &Views,
        presence: Presence,
        pages: &mut Pages,
        scratch: &mut StringScratch,
    ) {
        let StringScratch { lengths, bytes, compressor } = scratch;
        lengths.clear();
        lengths.extend(views.raw().iter().map(|&view| view as u32));
        let total: usize = lengths.iter().map(|&len| len as usize).sum();

        bytes.clear();
        pack::delta(lengths, bytes);
        let start = bytes.len();
        bytes.resize(start + total + MOVE_BYTES, 0);
        concatenate(views, &mut bytes[start..]);
        if let Some(range) = &mut self.range {
            *range = widen(*range, lengths, &bytes[start..]);
        }
        let raw = &bytes[..start + total];

        let try_compression = self.pages_to_skip == 0 && raw.len() >= COMPRESSED_BYTES_MIN;
        self.pages_to_skip = self.pages_to_skip.saturating_sub(1);
        let long = if self.range.is_some() { LONG_TEXT_BYTES } else { LONG_VARIANT_BYTES };
        let (mut codec, is_long) = (self.chunk.codec, total >= long * lengths.len());
        pages.add_compressed(&mut self.chunk, presence, Encoding::DELTA_LENGTH_BYTE_ARRAY, |out| {
            if try_compression {
                let used = match codec {
                    None if is_long => compressor.compress_strongly(raw, out),
                    _ => compressor.compress_if_worthwhile(codec.unwrap_or(Codec::Snappy), raw, out),
                };
                if used.is_some() {
                    codec = used;
                    return Some(raw.len());
                }
                if raw.len() >= TELLING_BYTES_MIN {
                    self.pages_to_skip = PAGES_BETWEEN_TRIES;
                }
            }
            out.extend_from_slice(raw);
            None
        });
        self.chunk.codec = codec;
    }
}

/// `out` has [`MOVE_BYTES`] to spare.
fn concatenate(views: &Views, out: &mut [u8]) {
    pack::vectorised(
        #[inline(always)]
        || {
            let mut at = 0;
            for (row, &view) in views.raw().iter().enumerate() {
                let (source, len) = (views.from(row), view as u32 as usize);
                match source.first_chunk::<MOVE_BYTES>() {
                    Some(source) if len <= MOVE_BYTES => out[at..at + MOVE_BYTES].copy_from_slice(source),
                    _ => out[at..at + len].copy_from_slice(&source[..len]),
                }
                at += len;
            }
        },
    );
}

fn widen(mut range: PrefixRange, lengths: &[u32], mut bytes: &[u8]) -> PrefixRange {
    for &len in lengths {
        let head = bytes.first_chunk::<PREFIX_BYTES>().expect("spare bytes follow the last value");
        range.include_head(head, len as usize);
        bytes = &bytes[len as usize..];
    }
    range
}

fn widen_by_views(mut range: PrefixRange, views: &Views) -> PrefixRange {
    for (row, &view) in views.raw().iter().enumerate() {
        match views.from(row).first_chunk() {
            Some(head) => range.include_head(head, view as u32 as usize),
            None => range.include(views.value(row)),
        }
    }
    range
}
