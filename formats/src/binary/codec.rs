//! The codecs of pages and blocks. None is trusted about how large its output will be.

use std::io::{self, BufRead, Read};

use moulin_types::{Error, ErrorCode, Result};

use super::lzo;
use super::wire::{self, Parsed};

const XZ_MEMORY_BYTES_MAX: u64 = 256 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Codec {
    None,
    Brotli,
    Bzip2,
    Deflate,
    Gzip,
    Lz4,
    Lzo,
    /// These two are framed as Hadoop does it, or bare, as some writers mistakenly leave them.
    HadoopLz4,
    HadoopLzo,
    Snappy,
    Xz,
    Zstd,
}

impl Codec {
    /// Decompresses all of `input` into the front of `output`, and gives the length.
    pub fn expand(self, input: &[u8], output: &mut [u8]) -> Result<usize> {
        self.try_expand(input, output).map_err(|cause| self.error(cause))
    }

    fn try_expand(self, input: &[u8], output: &mut [u8]) -> io::Result<usize> {
        let too_long = || io::Error::other("the data is longer than it says");
        match self {
            Self::Snappy => Ok(snap::raw::Decoder::new().decompress(input, output)?),
            Self::Zstd => zstd::bulk::decompress_to_buffer(input, output),
            Self::Lz4 => lz4_flex::block::decompress_into(input, output).map_err(io::Error::other),
            Self::Lzo => lzo::expand(input, output).map_err(|_| io::ErrorKind::InvalidData.into()),
            Self::HadoopLz4 | Self::HadoopLzo => {
                let bare = if self == Self::HadoopLz4 { Self::Lz4 } else { Self::Lzo };
                bare.expand_framed(input, output).or_else(|_| bare.try_expand(input, output))
            }
            _ => {
                let (mut stream, mut filled) = (self.stream(input)?, 0);
                while filled < output.len() {
                    match stream.read(&mut output[filled..])? {
                        0 => return Ok(filled),
                        read => filled += read,
                    }
                }
                if stream.read(&mut [0])? > 0 { Err(too_long()) } else { Ok(filled) }
            }
        }
    }

    /// Each frame has its plain length, then chunks that each have their compressed length.
    fn expand_framed(self, mut input: &[u8], output: &mut [u8]) -> Parsed<usize> {
        let length = |input: &mut &[u8]| wire::array(input).map(|word| u32::from_be_bytes(word) as usize);
        let mut filled = 0;
        while !input.is_empty() {
            let end = filled + length(&mut input)?;
            while filled < end {
                let chunk = length(&mut input).and_then(|length| wire::take(&mut input, length))?;
                let room = output.get_mut(filled..end).ok_or(wire::Damage::Short)?;
                filled += self.try_expand(chunk, room).or(Err(wire::Damage::Short))?;
            }
        }
        Ok(filled)
    }

    /// For the codecs that can work without holding all of their output.
    pub fn stream<'a>(self, input: impl BufRead + Send + 'a) -> io::Result<Box<dyn Read + Send + 'a>> {
        Ok(match self {
            Self::None => Box::new(input),
            Self::Brotli => Box::new(brotli::Decompressor::new(input, 32 << 10)),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(input)),
            Self::Deflate => Box::new(flate2::bufread::DeflateDecoder::new(input)),
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
            Self::Xz => {
                let stream = liblzma::stream::Stream::new_stream_decoder(XZ_MEMORY_BYTES_MAX, 0)?;
                Box::new(liblzma::bufread::XzDecoder::new_stream(input, stream))
            }
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(input)?),
            _ => return Err(io::ErrorKind::Unsupported.into()),
        })
    }

    /// A failure to read that only passed through the codec stays what it was.
    pub fn error(self, cause: io::Error) -> Error {
        cause.downcast().unwrap_or_else(|cause| {
            let message = format!("The file is damaged: its {self:?} data does not decompress: {cause}.");
            Error::new(ErrorCode::BadCompression, message)
        })
    }
}

pub(super) fn check_crc(bytes: &[u8], expected: u32) -> Parsed<()> {
    if crc32fast::hash(bytes) == expected { Ok(()) } else { Err(wire::Damage::Bad("a checksum is wrong")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hadoop_frames_may_hold_several_chunks_or_be_left_out() {
        let text = b"to be, or not to be; ".repeat(50);
        let lzo = |plain: &[u8]| lzokay_native::compress(plain).unwrap();
        for codec in [Codec::HadoopLz4, Codec::HadoopLzo] {
            let compress =
                |plain| if codec == Codec::HadoopLz4 { lz4_flex::compress(plain) } else { lzo(plain) };
            let sized = |size: usize, bytes: Vec<u8>| [(size as u32).to_be_bytes().to_vec(), bytes].concat();
            let chunk = |plain| sized(compress(plain).len(), compress(plain));
            let framed = text
                .chunks(600)
                .flat_map(|frame| sized(frame.len(), frame.chunks(250).flat_map(chunk).collect()));
            for stored in [framed.collect(), compress(&text)] {
                let mut plain = vec![0; text.len()];
                assert_eq!(codec.expand(&stored, &mut plain), Ok(text.len()));
                assert_eq!(plain, text);
                assert!(codec.expand(&stored, &mut plain[1..]).is_err());
            }
        }
    }
}
