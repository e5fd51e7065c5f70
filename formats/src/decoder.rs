//! Blocks to batches, for any file format.

use moulin_types::{Result, TextFormats};

use crate::csv::CsvDecoder;
use crate::file_format::Syntax;
use crate::json::JsonDecoder;
use crate::{Block, Decoded, FileFormat, Shape};

/// One worker's decoder. It takes blocks of any files of its format, in any order.
pub struct Decoder(Kind);

enum Kind {
    Csv(Box<CsvDecoder>),
    Json(Box<JsonDecoder>),
}

impl Decoder {
    /// Fails if the format cannot give this shape. The format's DATE_FORMAT and its kin override `session`.
    pub fn new(format: &FileFormat, shape: &Shape, session: &TextFormats) -> Result<Self> {
        let formats = format.text_formats(session);
        Ok(Self(match &format.syntax {
            Syntax::Csv(options) => Kind::Csv(Box::new(CsvDecoder::new(options, shape, &formats)?)),
            Syntax::Json(options) => Kind::Json(Box::new(JsonDecoder::new(options, shape, &formats)?)),
        }))
    }

    /// Bad records are part of the result. An error means that the whole file is bad.
    pub fn decode(&mut self, block: &Block) -> Result<Decoded> {
        match &mut self.0 {
            Kind::Csv(decoder) => decoder.decode(block),
            Kind::Json(decoder) => decoder.decode(block),
        }
    }
}
