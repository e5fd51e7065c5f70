//! Decodes blocks whose columns are not known beforehand.

use std::sync::Arc;

use moulin_types::{Result, SqlType, TextFormats};

use crate::csv::{CsvDecoder, CsvOptions};
use crate::file_format::Syntax;
use crate::{Block, Decoded, Decoder, FileFormat, Shape, Target};

pub(crate) struct Records {
    format: FileFormat,
    /// The number of fields in the first record of a file without a header.
    width: Option<usize>,
}

impl Records {
    pub fn new(format: &FileFormat) -> Self {
        Self { format: format.clone(), width: None }
    }

    /// Delimited text gives a name and a text column for each field, and any other format one VARIANT.
    pub fn decode(&mut self, block: &Block) -> Result<(Option<Arc<[String]>>, Decoded)> {
        let formats = TextFormats::standard();
        let Syntax::Csv(options) = &self.format.syntax else {
            let mut decoder = Decoder::new(&self.format, &Shape::Raw { fields: vec![1] }, formats)?;
            return Ok((None, decoder.decode(block)?));
        };
        let options = CsvOptions { parse_header: false, ..options.clone() };
        let decode = |shape| CsvDecoder::new(&options, &shape, formats)?.decode(block);
        let names = match &block.header {
            Some(header) => Arc::clone(header),
            None if options.error_on_column_count_mismatch => {
                if block.index == 0 || self.width.is_none() {
                    self.width = options.read_header(block.bytes(), true)?.map(|(first, _)| first.len());
                }
                positional_names(self.width.unwrap_or_default())?
            }
            None => positional_names(decode(Shape::Raw { fields: Vec::new() })?.fields_max)?,
        };
        let sql_type = SqlType::Varchar { length: SqlType::VARCHAR_LENGTH_MAX };
        let targets = names.iter().map(|name| Target { name: name.clone(), sql_type, nullable: true });
        let decoded = decode(Shape::Positional(targets.collect()))?;
        Ok((Some(names), decoded))
    }
}

fn positional_names(width: usize) -> Result<Arc<[String]>> {
    super::check_name_count(width).map(|()| (1..=width).map(|position| format!("c{position}")).collect())
}
