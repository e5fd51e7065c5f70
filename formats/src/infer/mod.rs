//! The columns of files, and a type for each that holds all of its values unchanged.
//!
//! INFER_SCHEMA, schema evolution and `moulin load` all infer here. Records are read by the decoders that
//! load them, and those that a load would reject have no say.

pub(crate) mod kind;
mod records;
#[cfg(test)]
mod tests;

use arrow::array::AsArray;
use foldhash::HashMap;
use moulin_types::variant::{Variant, VariantColumn};
use moulin_types::{Error, ErrorCode, Result, TextFormats};

use crate::{Block, FileFormat, Target};
use kind::{Kind, Profile};
pub(crate) use records::Records;

/// Data with more distinct names than this has keys where it should have columns.
const NAMES_MAX: usize = 100_000;

fn check_name_count(count: usize) -> Result<()> {
    let message = || format!("The data has over {NAMES_MAX} different fields, too many to be columns.");
    if count > NAMES_MAX { Err(Error::new(ErrorCode::LimitExceeded, message())) } else { Ok(()) }
}

/// How closely a type follows the values that were seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    /// As INFER_SCHEMA does: just the digits needed, and every timestamp TIMESTAMP_NTZ.
    Tight,
    /// For a table that goes on loading: 38 digits, and TIMESTAMP_TZ for times with offsets.
    Roomy,
}

/// The columns of some records, in the order in which they first came.
#[derive(Clone, Debug, Default)]
pub(crate) struct Columns {
    pub all: Vec<Column>,
    by_key: HashMap<String, usize>,
    pub ignore_case: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Column {
    /// As it was first written.
    pub name: String,
    pub profile: Profile,
    /// How many schemas declare it NOT NULL.
    required_by: usize,
}

impl Columns {
    pub fn ignoring_case(ignore_case: bool) -> Self {
        Self { ignore_case, ..Self::default() }
    }

    pub fn entry(&mut self, name: &str) -> Result<&mut Column> {
        // Each spelling is remembered, so the usual case folds nothing.
        if let Some(&index) = self.by_key.get(name) {
            return Ok(&mut self.all[index]);
        }
        check_name_count(self.by_key.len())?;
        let key = if self.ignore_case { name.to_uppercase() } else { name.to_owned() };
        let index = *self.by_key.entry(key).or_insert_with(|| {
            self.all.push(Column { name: name.to_owned(), profile: Profile::default(), required_by: 0 });
            self.all.len() - 1
        });
        self.by_key.insert(name.to_owned(), index);
        Ok(&mut self.all[index])
    }

    /// Orders the columns from `first` on as `text` first names them, since a VARIANT sorts its keys.
    pub fn order_as_written(&mut self, first: usize, text: &[u8]) {
        const SEARCHED_BYTES: usize = 64 << 10;
        if self.all.len() < first + 2 {
            return;
        }
        let text = &text[..text.len().min(SEARCHED_BYTES)];
        let mut new: Vec<_> = self.all.drain(first..).zip(first..).collect();
        new.sort_by_cached_key(|(column, _)| {
            let key = format!("\"{}\"", column.name);
            let is_key = |at: &usize| text[at + key.len()..].trim_ascii_start().starts_with(b":");
            memchr::memmem::find_iter(text, &key).find(is_key).unwrap_or(usize::MAX)
        });
        let places: HashMap<_, _> = new.iter().map(|(_, old)| *old).zip(first..).collect();
        self.by_key.values_mut().for_each(|index| *index = places.get(index).copied().unwrap_or(*index));
        self.all.extend(new.into_iter().map(|(column, _)| column));
    }

    pub fn merge(&mut self, other: Self) -> Result<()> {
        other.all.into_iter().try_for_each(|other| {
            let column = self.entry(&other.name)?;
            column.profile.merge(other.profile);
            column.required_by += other.required_by;
            Ok(())
        })
    }
}

pub struct Inference {
    records: Records,
    formats: TextFormats,
    columns: Columns,
    /// How many schemas were added. A value counts as one that allows NULL everywhere.
    schemas: usize,
    first_error: Option<Error>,
}

impl Inference {
    /// With `ignore_case`, names that differ only in case are one column, named in upper case.
    pub fn new(format: &FileFormat, ignore_case: bool, session: &TextFormats) -> Self {
        Self {
            records: Records::new(format),
            formats: format.text_formats(session),
            columns: Columns::ignoring_case(ignore_case),
            schemas: 0,
            first_error: None,
        }
    }

    /// Takes in a block of any format.
    pub fn add_block(&mut self, block: &Block) -> Result<()> {
        self.add_first_records(block, usize::MAX).map(drop)
    }

    /// Takes in at most `limit` good records of a block, and returns how many there were.
    pub fn add_first_records(&mut self, block: &Block, limit: usize) -> Result<usize> {
        if let Some(declared) = block.columns() {
            return self.add_declared(declared).map(|()| limit);
        }
        let (names, decoded) = self.records.decode(block)?;
        if self.first_error.is_none() {
            self.first_error = decoded.bad().next().transpose()?.map(|bad| bad.error);
        }
        let batch = decoded.batch.slice(0, decoded.batch.num_rows().min(limit));
        self.schemas += 1;
        let Some(names) = names else {
            let known = self.columns.all.len();
            VariantColumn::new(batch.column(0))
                .iter()
                .flatten()
                .try_for_each(|record| self.add_object(record))?;
            self.columns.order_as_written(known, block.bytes());
            return Ok(batch.num_rows());
        };
        for (name, values) in names.iter().zip(batch.columns()) {
            let profile = &mut self.columns.entry(name)?.profile;
            for value in values.as_string_view().iter().flatten() {
                if profile.has_text() {
                    break;
                }
                profile.add(Kind::of_field(value.as_bytes(), &self.formats));
            }
        }
        Ok(batch.num_rows())
    }

    /// Takes in one record, of which only an object has columns.
    pub fn add_object(&mut self, record: Variant) -> Result<()> {
        self.schemas += 1;
        let Some(object) = record.as_object() else {
            self.first_error.get_or_insert_with(|| {
                let advice = "If the file is one array of records, set STRIP_OUTER_ARRAY = TRUE.";
                Error::new(
                    ErrorCode::BadFile,
                    format!("A record is not an object, so it has no columns. {advice}"),
                )
            });
            return Ok(());
        };
        for (name, value) in object.iter() {
            let profile = &mut self.columns.entry(name)?.profile;
            if let Some(kind) = Kind::of_variant(&value.get(), &self.formats) {
                profile.add(kind);
            }
        }
        Ok(())
    }

    /// Takes in a file's own schema.
    pub fn add_declared(&mut self, declared: &[Target]) -> Result<()> {
        self.schemas += 1;
        for Target { name, sql_type, nullable } in declared {
            let column = self.columns.entry(name)?;
            column.profile.add(Kind::Declared(*sql_type));
            column.required_by += usize::from(!nullable);
        }
        Ok(())
    }

    pub fn merge(&mut self, other: Self) -> Result<()> {
        self.schemas += other.schemas;
        self.first_error = self.first_error.take().or(other.first_error);
        self.columns.merge(other.columns)
    }

    /// Why the first record that had no say was passed over.
    pub fn first_error(&self) -> Option<&Error> {
        self.first_error.as_ref()
    }

    /// A column that held only nulls has the type of a bare NULL.
    pub fn columns(&self, fit: Fit) -> Vec<Target> {
        let target = |column: &Column| Target {
            name: if self.columns.ignore_case { column.name.to_uppercase() } else { column.name.clone() },
            sql_type: column.profile.sql_type(fit),
            nullable: column.required_by != self.schemas,
        };
        self.columns.all.iter().map(target).collect()
    }
}
