//! Compression of a page, by either codec that a partition uses.

use parquet::basic::{Compression, ZstdLevel};

use super::snappy::Snappy;

/// The quickest level that also codes the literals.
const ZSTD_LEVEL: i32 = 1;
/// Three bytes stand for 64 at most.
const SNAPPY_RATIO_MAX: usize = 21;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Codec {
    Snappy,
    /// Slower, and smaller.
    Zstd,
}

#[derive(Default)]
pub(super) struct Compressor {
    snappy: Snappy,
    zstd: Option<zstd::bulk::Compressor<'static>>,
}

impl From<Codec> for Compression {
    fn from(codec: Codec) -> Self {
        match codec {
            Codec::Snappy => Self::SNAPPY,
            Codec::Zstd => Self::ZSTD(ZstdLevel::default()),
        }
    }
}

impl Compressor {
    /// Appends `raw`, compressed, if that saves a quarter.
    pub fn compress_if_worthwhile(&mut self, codec: Codec, raw: &[u8], out: &mut Vec<u8>) -> Option<Codec> {
        let start = out.len();
        self.compress(codec, raw, out);
        let is_worthwhile = out.len() - start <= raw.len() / 4 * 3;
        if !is_worthwhile {
            out.truncate(start);
        }
        is_worthwhile.then_some(codec)
    }

    /// The same with Zstandard, unless Snappy must keep the stored size a guide to the memory that the values take.
    pub fn compress_strongly(&mut self, raw: &[u8], out: &mut Vec<u8>) -> Option<Codec> {
        let start = out.len();
        self.compress_if_worthwhile(Codec::Zstd, raw, out)?;
        if (out.len() - start) * SNAPPY_RATIO_MAX >= raw.len() {
            return Some(Codec::Zstd);
        }
        out.truncate(start);
        self.compress_if_worthwhile(Codec::Snappy, raw, out)
    }

    /// Appends `raw`, compressed, to `out`.
    pub fn compress(&mut self, codec: Codec, raw: &[u8], out: &mut Vec<u8>) {
        if codec == Codec::Snappy {
            return self.snappy.compress(raw, out);
        }
        let new = || zstd::bulk::Compressor::new(ZSTD_LEVEL).expect("the level is valid");
        out.reserve(zstd::zstd_safe::compress_bound(raw.len()));
        let end = out.len() as u64;
        let mut rest = std::io::Cursor::new(out);
        rest.set_position(end);
        self.zstd.get_or_insert_with(new).compress_to_buffer(raw, &mut rest).expect("the worst case fits");
    }
}
