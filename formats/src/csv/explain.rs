//! What to say of a bad record, which is read again for the purpose.

use std::sync::Arc;

use moulin_types::{Error, ErrorCode, TextFormats};

use super::CsvOptions;
use super::column::Misfit;
use super::layout::Layout;
use super::lexer::{Field, Record};
use super::mistakes::Suspect;
use crate::decoded::Flaw;
use crate::hint::hinted;
use crate::property::escaped;

pub(super) struct Explainer {
    pub options: Arc<CsvOptions>,
    pub layout: Arc<Layout>,
    pub formats: Arc<TextFormats>,
}

impl Explainer {
    /// Without a misfit, the record's syntax or field count is wrong. `is_first` says that it starts its file.
    pub fn flaw(&self, raw: &[u8], misfit: Option<Misfit>, is_first: bool) -> Flaw {
        let Self { options, layout, formats } = self;
        let source = misfit.and_then(|misfit| layout.sources[misfit.column as usize]);
        let (mut field, mut seen) = (None, 0);
        let record = options.dialect.record(raw, 0, |next| {
            field = field.or((source == Some(seen)).then_some(next));
            seen += 1;
        });
        let suspect = Suspect { options, layout, raw, record: &record, is_first };
        let (flaw, hint) = match misfit {
            Some(misfit) => {
                let mut scratch = Vec::new();
                let value = field.map_or(&[][..], |field| options.dialect.value(raw, field, &mut scratch));
                (self.of_value(misfit, field, value), suspect.hint_for_value(misfit, value, formats))
            }
            None if layout.admits(&record) => {
                let error = Error::new(ErrorCode::UnexpectedDelimiter, "More than one record found");
                (Flaw { at: record.content_end, column: None, error }, None)
            }
            None => (self.of_shape(raw, &record, is_first), suspect.hint_for_shape()),
        };
        Flaw { error: hinted(flaw.error, hint), ..flaw }
    }

    fn of_value(&self, misfit: Misfit, field: Option<Field>, value: &[u8]) -> Flaw {
        let column = misfit.column as usize;
        let null = |code| Error::new(code, "NULL result in a non-nullable column");
        let error = match (misfit.fault, field) {
            (Some(fault), _) => fault.error(self.layout.targets[column].sql_type, value),
            (None, Some(field)) if field.start == field.end => null(ErrorCode::EmptyInNotNull),
            (None, _) => null(ErrorCode::NullInNotNull),
        };
        Flaw {
            at: field.map_or(0, |field| field.start - usize::from(field.enclosed)),
            column: Some(column),
            error,
        }
    }

    fn of_shape(&self, raw: &[u8], record: &Record, is_first: bool) -> Flaw {
        let (dialect, layout) = (&self.options.dialect, &self.layout);
        if let Some(fault) = record.fault {
            let error = fault.error(dialect, raw, layout.width == Some(fault.field + 1));
            return Flaw { at: fault.at, column: layout.column_of(fault.field), error };
        }
        let (found, wanted) = (record.fields, layout.width.unwrap_or_default());
        let (at, field) = if found < wanted {
            (record.content_end, found)
        } else {
            (dialect.end_of_fields(raw, 0, wanted), wanted.saturating_sub(1))
        };
        let column = layout.column_of(field);
        let (code, message) = if is_first {
            let other = if layout.is_by_name() { "its header" } else { "the corresponding table" };
            let message = format!(
                "Number of columns in file ({found}) does not match that of {other} ({wanted}), use file format \
                 option error_on_column_count_mismatch=false to ignore this error"
            );
            (ErrorCode::ColumnCount, message)
        } else if found < wanted {
            let name = column
                .map_or_else(|| format!("${}", field + 1), |column| layout.targets[column].name.clone());
            (ErrorCode::EndOfRecord, format!("End of record reached while expected to parse column '{name}'"))
        } else {
            let (field, record) = (escaped(&dialect.field_delimiter), escaped(&dialect.record_delimiter));
            let message =
                format!("Field delimiter '{field}' found while expecting record delimiter '{record}'");
            (ErrorCode::UnexpectedDelimiter, message)
        };
        Flaw { at, column, error: Error::new(code, message) }
    }
}
