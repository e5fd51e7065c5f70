//! Decodes blocks into just those parts of their records that a query reads.

use std::collections::BTreeSet;
use std::convert::Infallible;

use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use moulin_formats::{Block, Decoded, Decoder, FileFormat, Shape};
use moulin_types::{ColumnBuilder, Error, ErrorCode, Form, Result, SqlType, TextFormats};

use crate::load::metadata::{FIELD_NUMBER_MAX, field_number};

/// What a query reads of each record.
#[derive(Clone, Default)]
pub(super) struct Wanted {
    /// The `n` of each `$n` of a CSV record.
    fields: BTreeSet<usize>,
    /// The keys that are looked up in the record as a VARIANT.
    members: BTreeSet<String>,
    /// That VARIANT is needed whole.
    whole: bool,
}

impl Wanted {
    pub fn field(&mut self, number: usize) {
        self.fields.insert(number);
    }

    pub fn record(&mut self, format: &FileFormat, member: Option<&str>) {
        match member {
            None => self.whole = true,
            Some(key) if format.is_csv() => self.fields.extend(csv_field(key)),
            Some(key) => drop(self.members.insert(key.to_owned())),
        }
    }

    pub fn shape(&self, format: &FileFormat) -> Shape {
        let reads_variant = !format.is_csv() && (self.whole || !self.members.is_empty());
        Shape::Raw { fields: if reads_variant { vec![1] } else { self.fields.iter().copied().collect() } }
    }
}

/// As a VARIANT, a CSV record is an object with the keys `c1`, `c2` and so on.
pub(super) fn csv_key(field: usize) -> String {
    format!("c{field}")
}

fn csv_field(key: &str) -> Option<usize> {
    field_number(&format!("${}", key.strip_prefix('c')?))
}

pub(super) struct RecordDecoder {
    format: FileFormat,
    session: TextFormats,
    wanted: Wanted,
    decoder: Decoder,
}

impl RecordDecoder {
    pub fn new(format: &FileFormat, session: &TextFormats, wanted: Wanted) -> Result<Self> {
        let mut decoder = Decoder::new(format, &wanted.shape(format), session)?;
        if !wanted.whole {
            decoder.read_only(&Vec::from_iter(wanted.members.iter().cloned()));
        }
        Ok(Self { format: format.clone(), session: session.clone(), wanted, decoder })
    }

    pub fn decode(&mut self, block: &Block) -> Result<Decoded> {
        let decoded = self.decoder.decode(block)?;
        let mut fields = 1..=decoded.fields_max;
        if !self.wanted.whole || fields.all(|field| self.wanted.fields.contains(&field)) {
            return Ok(decoded);
        }
        if decoded.fields_max > FIELD_NUMBER_MAX {
            let message = format!("A record has more than {FIELD_NUMBER_MAX} fields.");
            return Err(Error::new(ErrorCode::LimitExceeded, message));
        }
        // Only the records tell how many fields there are.
        self.wanted.fields.extend(1..=decoded.fields_max);
        *self = Self::new(&self.format, &self.session, std::mem::take(&mut self.wanted))?;
        self.decoder.decode(block)
    }

    /// A wanted `$n` of CSV records.
    pub fn field(&self, decoded: &Decoded, number: usize) -> ArrayRef {
        decoded.batch.column(self.wanted.fields.range(..number).count()).clone()
    }

    /// The records as VARIANTs that have at least the wanted members. A NULL field of CSV is left out.
    pub fn records(&self, decoded: &Decoded) -> ArrayRef {
        let (columns, rows) = (decoded.batch.columns(), decoded.batch.num_rows());
        if !self.format.is_csv() {
            let absent = || new_null_array(&SqlType::Variant.arrow_type(Form::Narrow), rows);
            return columns.first().cloned().unwrap_or_else(absent);
        }
        let keys = self.wanted.fields.iter().copied().map(csv_key);
        let fields: Vec<_> = keys.zip(columns.iter().map(AsArray::as_string_view)).collect();
        let mut records = ColumnBuilder::new(SqlType::Variant, TextFormats::standard(), rows);
        for row in 0..rows {
            let Ok(_) = records.variants().append_with(|writer| {
                let object = writer.open();
                for (key, texts) in fields.iter().filter(|(_, texts)| texts.is_valid(row)) {
                    writer.key(key);
                    writer.text(texts.value(row));
                }
                writer.close_object(object);
                Ok::<_, Infallible>(())
            });
        }
        records.finish()
    }
}
