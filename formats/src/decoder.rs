//! Blocks to batches, for any file format.

use std::sync::Arc;

use arrow::array::ArrayRef;
use moulin_types::{Error, Result, TextFormats};

use crate::binary::{BinaryDecoder, guarded};
use crate::csv::CsvDecoder;
use crate::file_format::Syntax;
use crate::json::JsonDecoder;
use crate::xml::XmlDecoder;
use crate::{Block, Decoded, FileFormat, Shape};

/// One worker's decoder. It takes blocks of any files of its format, in any order.
pub struct Decoder(Kind);

enum Kind {
    Csv(Box<CsvDecoder>),
    Json(Box<JsonDecoder>),
    Xml(Box<XmlDecoder>),
    Binary(Box<BinaryDecoder>),
}

impl Decoder {
    /// Fails if the format cannot give this shape. The format's DATE_FORMAT and its kin override `session`.
    pub fn new(format: &FileFormat, shape: &Shape, session: &TextFormats) -> Result<Self> {
        let formats = format.text_formats(session);
        Ok(Self(match &format.syntax {
            Syntax::Csv(options) => Kind::Csv(Box::new(CsvDecoder::new(options, shape, &formats)?)),
            // A transform's casts follow the session, as they do on `$1`.
            Syntax::Json(options) if matches!(shape, Shape::Members(_)) => {
                Kind::Json(Box::new(JsonDecoder::new(options, shape, session)?))
            }
            Syntax::Json(options) => Kind::Json(Box::new(JsonDecoder::new(options, shape, &formats)?)),
            Syntax::Xml(options) => Kind::Xml(Box::new(XmlDecoder::new(options, shape, &formats)?)),
            Syntax::Binary(options) => Kind::Binary(Box::new(BinaryDecoder::new(options, shape, &formats)?)),
        }))
    }

    /// Says that only these top-level keys of `$1` will be looked at, so that a binary format can leave out
    /// its other columns.
    pub fn read_only(&mut self, keys: &[String]) {
        if let Kind::Binary(decoder) = &mut self.0 {
            decoder.read_only(keys);
        }
    }

    /// Bad records are part of the result. An error means that the whole file is bad.
    pub fn decode(&mut self, block: &Block) -> Result<Decoded> {
        match &mut self.0 {
            Kind::Csv(decoder) => decoder.decode(block),
            Kind::Json(decoder) => decoder.decode(block),
            Kind::Xml(decoder) => decoder.decode(block),
            Kind::Binary(decoder) => {
                let records =
                    block.typed.as_ref().ok_or_else(|| Error::internal("a block of another format"))?;
                guarded(|| decoder.decode(records))
            }
        }
    }

    /// For a binary format, decodes records that are already a VARIANT column. A record that could not be
    /// made into one is NULL there, and is in `flaws` with the reason.
    pub fn decode_variants(&mut self, records: &ArrayRef, flaws: Vec<(u32, Error)>) -> Result<Decoded> {
        let Kind::Binary(decoder) = &mut self.0 else { return Err(Error::internal("not a binary format")) };
        decoder.decode_variants(records, flaws)
    }

    /// Decodes records that were kept apart, such as the raw bytes of rejects with their [`Decoded::header`].
    /// Each is one record of the result, whatever it holds.
    pub fn decode_saved(&mut self, header: Option<&Arc<[String]>>, records: &[&[u8]]) -> Result<Decoded> {
        let (block, extents) = Block::of_saved(header, records)?;
        match &mut self.0 {
            Kind::Csv(decoder) => decoder.decode_each(&block, &extents),
            Kind::Json(decoder) => decoder.decode_each(&block, &extents),
            Kind::Xml(decoder) => decoder.decode_each(&block, &extents),
            Kind::Binary(decoder) => decoder.decode_saved(records),
        }
    }
}
