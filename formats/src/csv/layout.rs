//! Which field fills which target, and what to say of a record that does not have the fields.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use moulin_types::{Error, ErrorCode, Result, SqlType};

use super::CsvOptions;
use super::lexer::{Dialect, Record};
use crate::decoded::Flaw;
use crate::property::escaped;
use crate::{Block, Shape, Target};

pub(super) struct Layout {
    pub targets: Vec<Target>,
    /// The field of each target, from 0.
    pub sources: Vec<Option<usize>>,
    /// How many fields a record must have, if that is checked.
    pub width: Option<usize>,
    by_name: Option<ByName>,
}

struct ByName {
    case_sensitive: bool,
    /// The header that the sources were found in.
    header: Option<Arc<[String]>>,
}

impl Layout {
    pub fn new(options: &CsvOptions, shape: &Shape) -> Result<Self> {
        match (shape, options.parse_header) {
            (Shape::ByName { targets, case_sensitive }, true) => Ok(Self {
                targets: targets.clone(),
                sources: vec![None; targets.len()],
                width: None,
                by_name: Some(ByName { case_sensitive: *case_sensitive, header: None }),
            }),
            (Shape::ByName { .. }, false) => {
                Err(Error::invalid("MATCH_BY_COLUMN_NAME needs PARSE_HEADER = TRUE for CSV"))
            }
            (_, true) => Err(Error::invalid(
                "PARSE_HEADER = TRUE needs MATCH_BY_COLUMN_NAME; to pass over a header, use SKIP_HEADER = 1",
            )),
            (Shape::Positional(targets), false) => Ok(Self {
                targets: targets.clone(),
                sources: (0..targets.len()).map(Some).collect(),
                width: options.error_on_column_count_mismatch.then_some(targets.len()),
                by_name: None,
            }),
            (Shape::Raw { fields }, false) => {
                let sql_type = SqlType::Varchar { length: SqlType::VARCHAR_LENGTH_MAX };
                Ok(Self {
                    targets: fields
                        .iter()
                        .map(|n| Target { name: format!("${n}"), sql_type, nullable: true })
                        .collect(),
                    sources: fields.iter().map(|n| n.checked_sub(1)).collect(),
                    width: None,
                    by_name: None,
                })
            }
        }
    }

    /// Finds the targets in the header of the block's file.
    pub fn follow_header(&mut self, options: &CsvOptions, block: &Block) -> Result<()> {
        let (Some(by_name), Some(header)) = (&mut self.by_name, &block.header) else { return Ok(()) };
        if by_name.header.as_ref() == Some(header) {
            return Ok(());
        }
        let key = |name: &str| if by_name.case_sensitive { name.to_owned() } else { name.to_uppercase() };
        // A name that occurs twice has no one field.
        let mut fields = HashMap::default();
        for (field, name) in header.iter().enumerate() {
            fields.entry(key(name)).and_modify(|field| *field = None).or_insert(Some(field));
        }
        let sources = self.targets.iter().map(|Target { name, .. }| match fields.get(&key(name)) {
            Some(None) => Err(Error::new(
                ErrorCode::BadFile,
                format!("Several fields of the header match column '{name}'"),
            )),
            field => Ok(field.copied().flatten()),
        });
        self.sources = sources.collect::<Result<_>>()?;
        self.width = options.error_on_column_count_mismatch.then_some(header.len());
        by_name.header = Some(Arc::clone(header));
        Ok(())
    }

    fn column_of(&self, field: usize) -> Option<usize> {
        self.sources.iter().position(|source| *source == Some(field))
    }

    /// Explains a record whose syntax or field count is wrong. `is_first` says that it starts its file.
    pub fn flaw(
        &self,
        dialect: &Dialect,
        text: &[u8],
        record: &Record,
        bytes: Range<usize>,
        is_first: bool,
    ) -> Flaw {
        if let Some(fault) = record.fault {
            let error = fault.error(dialect, text, self.width == Some(fault.field + 1));
            return Flaw { at: fault.at, column: self.column_of(fault.field), bytes, error };
        }
        let (found, wanted) = (record.fields, self.width.unwrap_or_default());
        let (at, field) = if found < wanted {
            (record.content_end, found)
        } else {
            (dialect.end_of_fields(text, bytes.start, wanted), wanted.saturating_sub(1))
        };
        let column = self.column_of(field);
        let (code, mut message) = if is_first {
            let other = if self.by_name.is_some() { "its header" } else { "the corresponding table" };
            let message = format!(
                "Number of columns in file ({found}) does not match that of {other} ({wanted}), use file format \
                 option error_on_column_count_mismatch=false to ignore this error"
            );
            (ErrorCode::ColumnCount, message)
        } else if found < wanted {
            let name =
                column.map_or_else(|| format!("${}", field + 1), |column| self.targets[column].name.clone());
            (ErrorCode::EndOfRecord, format!("End of record reached while expected to parse column '{name}'"))
        } else {
            let (field, record) = (escaped(&dialect.field_delimiter), escaped(&dialect.record_delimiter));
            let message =
                format!("Field delimiter '{field}' found while expecting record delimiter '{record}'");
            (ErrorCode::UnexpectedDelimiter, message)
        };
        if record.escapes_delimiter {
            message.push_str(
                ". An escape character turned a delimiter of this record into data; if that was not meant, set \
                 ESCAPE_UNENCLOSED_FIELD = NONE",
            );
        }
        Flaw { at, column, bytes, error: Error::new(code, message) }
    }
}
