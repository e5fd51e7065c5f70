//! Other character sets to UTF-8.
//!
//! A malformed sequence becomes a byte that is invalid in UTF-8, so its record is rejected or mended
//! exactly as in a UTF-8 file. A stock transcoder would put U+FFFD there and hide the damage.

use std::io::{self, Cursor, Read};

use encoding_rs::{self as whatwg, DecoderResult};

use moulin_types::Result;
use quick_xml::events::Event;

use crate::compression::{Source, read_error};

const MALFORMED: u8 = 0xFF;
/// Enough for a byte order mark or an XML declaration.
const HEAD_BYTES: u64 = 256;
const CHUNK_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Encoding {
    pub name: &'static str,
    charset: Charset,
}

#[derive(Clone, Copy, Debug)]
enum Charset {
    Utf8,
    /// Whatever the XML declaration names.
    Declared,
    /// The web's "ISO-8859-1" is Windows-1252, which differs.
    Latin1,
    /// Without a byte order, the mark decides, and big-endian is the default.
    Utf16(Option<ByteOrder>),
    Utf32(Option<ByteOrder>),
    Web(&'static whatwg::Encoding),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum ByteOrder {
    Big,
    Little,
}

impl Default for Encoding {
    fn default() -> Self {
        Self { name: "UTF8", charset: Charset::Utf8 }
    }
}

impl Encoding {
    pub const OF_XML: Self = Self { name: "UTF8", charset: Charset::Declared };

    /// Case and punctuation do not count: `iso-8859-1` is `ISO88591`.
    pub fn from_name(name: &str) -> Option<Self> {
        use Charset::*;
        let wanted = name.replace(['-', '_', ' '], "").to_ascii_uppercase();
        let known = [
            ("UTF8", Utf8),
            ("UTF16", Utf16(None)),
            ("UTF16BE", Utf16(Some(ByteOrder::Big))),
            ("UTF16LE", Utf16(Some(ByteOrder::Little))),
            ("UTF32", Utf32(None)),
            ("UTF32BE", Utf32(Some(ByteOrder::Big))),
            ("UTF32LE", Utf32(Some(ByteOrder::Little))),
            ("ISO88591", Latin1),
            ("ISO88592", Web(whatwg::ISO_8859_2)),
            ("ISO88595", Web(whatwg::ISO_8859_5)),
            ("ISO88596", Web(whatwg::ISO_8859_6)),
            ("ISO88597", Web(whatwg::ISO_8859_7)),
            ("ISO88598", Web(whatwg::ISO_8859_8)),
            ("ISO88599", Web(whatwg::WINDOWS_1254)),
            ("ISO885915", Web(whatwg::ISO_8859_15)),
            ("WINDOWS874", Web(whatwg::WINDOWS_874)),
            ("WINDOWS949", Web(whatwg::EUC_KR)),
            ("WINDOWS1250", Web(whatwg::WINDOWS_1250)),
            ("WINDOWS1251", Web(whatwg::WINDOWS_1251)),
            ("WINDOWS1252", Web(whatwg::WINDOWS_1252)),
            ("WINDOWS1253", Web(whatwg::WINDOWS_1253)),
            ("WINDOWS1254", Web(whatwg::WINDOWS_1254)),
            ("WINDOWS1255", Web(whatwg::WINDOWS_1255)),
            ("WINDOWS1256", Web(whatwg::WINDOWS_1256)),
            ("BIG5", Web(whatwg::BIG5)),
            ("EUCJP", Web(whatwg::EUC_JP)),
            ("EUCKR", Web(whatwg::EUC_KR)),
            ("GB18030", Web(whatwg::GB18030)),
            ("ISO2022JP", Web(whatwg::ISO_2022_JP)),
            ("KOI8R", Web(whatwg::KOI8_R)),
            ("SHIFTJIS", Web(whatwg::SHIFT_JIS)),
        ];
        known.into_iter().find(|(name, _)| *name == wanted).map(|(name, charset)| Self { name, charset })
    }

    /// The source's text in UTF-8, with any byte order mark still at its start. Such a mark overrides the encoding.
    pub fn open(self, mut source: Source) -> Result<Source> {
        let mut head = Vec::new();
        (&mut source).take(HEAD_BYTES).read_to_end(&mut head).map_err(read_error)?;
        let charset = match (&head[..], whatwg::Encoding::for_bom(&head), self.charset) {
            ([0xFF, 0xFE, 0, 0, ..] | [0, 0, 0xFE, 0xFF, ..], ..) => Charset::Utf32(None),
            (_, Some((marked, _)), _) => Charset::of(marked),
            (_, None, Charset::Declared) => declared_in_xml(&head).map_or(Charset::Utf8, Charset::of),
            (_, None, named) => named,
        };
        let source = Box::new(Cursor::new(head).chain(source));
        Ok(match charset {
            Charset::Utf8 => source,
            charset => Box::new(Transcoder {
                source,
                charset,
                decoder: None,
                input: Vec::new(),
                output: Cursor::default(),
                at_end: false,
            }),
        })
    }
}

impl Charset {
    fn of(encoding: &'static whatwg::Encoding) -> Self {
        if encoding == whatwg::UTF_8 { Self::Utf8 } else { Self::Web(encoding) }
    }
}

fn declared_in_xml(head: &[u8]) -> Option<&'static whatwg::Encoding> {
    let Event::Decl(declaration) = quick_xml::Reader::from_reader(head).read_event().ok()? else {
        return None;
    };
    let declared = whatwg::Encoding::for_label(declaration.encoding()?.ok()?.as_bytes())?;
    // A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    Some(declared.output_encoding())
}

struct Transcoder {
    source: Source,
    charset: Charset,
    decoder: Option<whatwg::Decoder>,
    input: Vec<u8>,
    output: Cursor<Vec<u8>>,
    at_end: bool,
}

impl Read for Transcoder {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let read = self.output.read(buffer)?;
            if read > 0 || self.at_end || buffer.is_empty() {
                return Ok(read);
            }
            // Whole chunks keep UTF-32's units, and the mark, in one piece.
            self.input.clear();
            self.at_end =
                (&mut self.source).take(CHUNK_BYTES as u64).read_to_end(&mut self.input)? < CHUNK_BYTES;
            self.transcode_chunk();
        }
    }
}

impl Transcoder {
    fn transcode_chunk(&mut self) {
        self.output.set_position(0);
        let (input, output) = (self.input.as_slice(), self.output.get_mut());
        output.clear();
        let marked = if input.starts_with(&[0xFF, 0xFE]) { ByteOrder::Little } else { ByteOrder::Big };
        let encoding = match &mut self.charset {
            Charset::Utf8 | Charset::Declared => whatwg::UTF_8,
            Charset::Web(encoding) => encoding,
            Charset::Utf16(order) => match order.get_or_insert(marked) {
                ByteOrder::Big => whatwg::UTF_16BE,
                ByteOrder::Little => whatwg::UTF_16LE,
            },
            Charset::Utf32(order) => return decode_utf32(input, *order.get_or_insert(marked), output),
            Charset::Latin1 => return output.extend_from_slice(whatwg::mem::decode_latin1(input).as_bytes()),
        };
        let decoder = self.decoder.get_or_insert_with(|| encoding.new_decoder_without_bom_handling());
        let (mut input, mut scratch) = (input, [0; 4096]);
        loop {
            let (result, read, written) =
                decoder.decode_to_utf8_without_replacement(input, &mut scratch, self.at_end);
            input = &input[read..];
            output.extend_from_slice(&scratch[..written]);
            match result {
                DecoderResult::InputEmpty => return,
                DecoderResult::OutputFull => {}
                DecoderResult::Malformed(..) => output.push(MALFORMED),
            }
        }
    }
}

fn decode_utf32(input: &[u8], order: ByteOrder, output: &mut Vec<u8>) {
    let number = if order == ByteOrder::Big { u32::from_be_bytes } else { u32::from_le_bytes };
    for unit in input.chunks(4) {
        match unit.try_into().ok().map(number).and_then(char::from_u32) {
            Some(character) => output.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
            None => output.push(MALFORMED),
        }
    }
}
