//! Decompression. A stream that is cut short, corrupt or followed by other bytes is an error, never a
//! shorter file, and a failure to read is never mistaken for one.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use moulin_types::{Error, ErrorCode, Result};

pub(crate) type Source = Box<dyn Read + Send>;

const HEAD_BYTES: u64 = 256;
const COMPRESSED_BUFFER_BYTES: usize = 32 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Compression {
    #[default]
    Auto,
    None,
    Gzip,
    Bzip2,
    Brotli,
    Zstd,
    Deflate,
    RawDeflate,
}

impl Compression {
    pub fn from_name(name: &str) -> Option<Self> {
        use Compression::*;
        let all = [Auto, None, Gzip, Bzip2, Brotli, Zstd, Deflate, RawDeflate];
        all.into_iter().find(|compression| compression.name().eq_ignore_ascii_case(name))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "AUTO",
            Self::None => "NONE",
            Self::Gzip => "GZIP",
            Self::Bzip2 => "BZ2",
            Self::Brotli => "BROTLI",
            Self::Zstd => "ZSTD",
            Self::Deflate => "DEFLATE",
            Self::RawDeflate => "RAW_DEFLATE",
        }
    }

    /// What a file's name gains.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Auto | Self::None => "",
            Self::Gzip => ".gz",
            Self::Bzip2 => ".bz2",
            Self::Brotli => ".br",
            Self::Zstd => ".zst",
            Self::Deflate => ".deflate",
            Self::RawDeflate => ".raw_deflate",
        }
    }

    fn detect(head: &[u8], file_name: &str) -> Self {
        match head {
            [0x1F, 0x8B, ..] => Self::Gzip,
            // A frame, or the skippable frame that parallel compressors write first.
            [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => Self::Zstd,
            [b'B', b'Z', b'h', b'1'..=b'9', rest @ ..]
                if rest.starts_with(b"1AY&SY") || rest.starts_with(b"\x17rE8P\x90") =>
            {
                Self::Bzip2
            }
            // Two bytes are weak evidence: text can start with `x^`.
            [0x78, 0x01 | 0x5E | 0x9C | 0xDA, ..] if !looks_like_text(head) => Self::Deflate,
            // These two have no signature.
            _ if file_name.ends_with(Self::RawDeflate.extension()) => Self::RawDeflate,
            _ if file_name.ends_with(Self::Brotli.extension()) => Self::Brotli,
            _ => Self::None,
        }
    }

    /// The file's plain bytes. Pass the errors of reading them to [`read_error`].
    pub fn open(self, file: Source, file_name: &str) -> Result<Source> {
        let mut file = Labelled { reader: file, label: |cause| Error::io("read the file", cause) };
        let mut head = Vec::with_capacity(HEAD_BYTES as usize);
        (&mut file).take(HEAD_BYTES).read_to_end(&mut head).map_err(read_error)?;
        let compression = match self {
            _ if head.is_empty() => Self::None,
            Self::Auto => Self::detect(&head, file_name),
            named => named,
        };
        let file = Cursor::new(head).chain(file);
        let buffered = |file| BufReader::with_capacity(COMPRESSED_BUFFER_BYTES, file);
        let reader: Source = match compression {
            Self::Auto | Self::None => return Ok(Box::new(file)),
            Self::Gzip => Box::new(MultiGzDecoder::new(buffered(file))),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(buffered(file))),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(buffered(file)).map_err(read_error)?),
            Self::Deflate => Box::new(Sole {
                decoder: ZlibDecoder::new(buffered(file)),
                has_more: |decoder| Ok(!decoder.get_mut().fill_buf()?.is_empty()),
            }),
            Self::RawDeflate => Box::new(Sole {
                decoder: DeflateDecoder::new(buffered(file)),
                has_more: |decoder| Ok(!decoder.get_mut().fill_buf()?.is_empty()),
            }),
            Self::Brotli => Box::new(Sole {
                decoder: brotli::Decompressor::new(file, COMPRESSED_BUFFER_BYTES),
                // A read after the end fails if the decoder's own buffer holds more.
                has_more: |decoder| Ok(decoder.read(&mut [0])? + decoder.get_mut().read(&mut [0])? > 0),
            }),
        };
        let label = move |cause: io::Error| {
            let name = compression.name();
            let message = format!(
                "Invalid data encountered during decompression, compression type used: '{name}', cause: '{cause}'"
            );
            Error::new(ErrorCode::BadCompression, message)
        };
        Ok(Box::new(Labelled { reader, label }))
    }
}

/// Recovers the label of the layer that failed first.
pub(crate) fn read_error(cause: io::Error) -> Error {
    cause.downcast().unwrap_or_else(|cause| Error::io("read the file", cause))
}

fn looks_like_text(head: &[u8]) -> bool {
    let is_utf8 = str::from_utf8(head).map_or_else(|fault| fault.error_len().is_none(), |_| true);
    is_utf8 && !head.contains(&0)
}

/// Says whose fault an error is, unless a layer beneath has already said so.
struct Labelled<F> {
    reader: Source,
    label: F,
}

impl<F: Fn(io::Error) -> Error> Read for Labelled<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.reader.read(buffer) {
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(io::Error::other(cause.downcast().unwrap_or_else(&self.label))),
                read => return read,
            }
        }
    }
}

/// A decoder that stops after one stream, and would drop whatever follows without a word.
struct Sole<D> {
    decoder: D,
    has_more: fn(&mut D) -> io::Result<bool>,
}

impl<D: Read> Read for Sole<D> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.decoder.read(buffer)?;
        if read == 0 && !buffer.is_empty() && (self.has_more)(&mut self.decoder)? {
            return Err(io::Error::other("data follows the end of the stream"));
        }
        Ok(read)
    }
}
