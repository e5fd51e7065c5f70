//! Compression of unloaded text. Each file is a single stream, since many readers stop after the first.
//!
//! Deflate blocks can be made apart and joined, so gzip, the default, runs on every core.

use std::io::Write;

use flate2::Crc;
use flate2::write::{DeflateEncoder, ZlibEncoder};
use moulin_types::{Error, Result};

use super::Output;
use crate::compression::Compression;

/// Higher levels take several times as long for a tenth less.
const DEFLATE_LEVEL: flate2::Compression = flate2::Compression::new(2);
const BROTLI_QUALITY: u32 = 4;
const BROTLI_WINDOW_BITS: u32 = 22;
/// Deflate, with no name, time or operating system.
const GZIP_HEADER: [u8; 10] = [0x1F, 0x8B, 8, 0, 0, 0, 0, 0, 0, 0xFF];
const LAST_DEFLATE_BLOCK: [u8; 2] = [3, 0];

/// A part of a file: deflate blocks for GZIP and RAW_DEFLATE, and otherwise the text itself.
pub(super) struct Text {
    bytes: Vec<u8>,
    crc: Crc,
}

impl Text {
    pub fn new(text: Vec<u8>, compression: Compression) -> Result<Self> {
        match compression {
            Compression::Gzip | Compression::RawDeflate => Self::deflated(&text, DEFLATE_LEVEL),
            _ => Ok(Self { bytes: text, crc: Crc::new() }),
        }
    }

    pub fn deflated(bytes: &[u8], level: flate2::Compression) -> Result<Self> {
        let (mut crc, mut encoder) = (Crc::new(), DeflateEncoder::new(Vec::new(), level));
        crc.update(bytes);
        // Flushing ends on a whole byte without ending the stream.
        encoder.write_all(bytes).and_then(|()| encoder.flush()).map_err(Error::internal)?;
        Ok(Self { bytes: std::mem::take(encoder.get_mut()), crc })
    }
}

pub(super) struct Compressor {
    compression: Compression,
    writer: Box<dyn Write + Send>,
    crc: Crc,
}

impl Compressor {
    pub fn new(compression: Compression, mut output: Output) -> Result<Self> {
        let writer: Box<dyn Write + Send> = match compression {
            Compression::Gzip => {
                output.write_all(&GZIP_HEADER).map_err(Error::internal)?;
                Box::new(output)
            }
            Compression::Auto | Compression::None | Compression::RawDeflate => Box::new(output),
            Compression::Deflate => Box::new(ZlibEncoder::new(output, DEFLATE_LEVEL)),
            Compression::Bzip2 => Box::new(bzip2::write::BzEncoder::new(output, bzip2::Compression::best())),
            Compression::Zstd => {
                let mut encoder = zstd::Encoder::new(output, 0).map_err(Error::internal)?;
                encoder.include_checksum(true).map_err(Error::internal)?;
                Box::new(encoder.auto_finish())
            }
            Compression::Brotli => {
                Box::new(brotli::CompressorWriter::new(output, 64 << 10, BROTLI_QUALITY, BROTLI_WINDOW_BITS))
            }
        };
        Ok(Self { compression, writer, crc: Crc::new() })
    }

    /// Holds nothing back, so that the file's size is known.
    pub fn append(&mut self, text: Text) -> Result<()> {
        self.crc.combine(&text.crc);
        self.writer.write_all(&text.bytes).and_then(|()| self.writer.flush()).map_err(Error::internal)
    }

    pub fn finish(mut self) -> Result<()> {
        let (sum, length) = (self.crc.sum().to_le_bytes(), self.crc.amount().to_le_bytes());
        let trailer = match self.compression {
            Compression::Gzip => [&LAST_DEFLATE_BLOCK[..], &sum, &length].concat(),
            Compression::RawDeflate => LAST_DEFLATE_BLOCK.to_vec(),
            _ => Vec::new(),
        };
        self.writer.write_all(&trailer).map_err(Error::internal)
    }
}
