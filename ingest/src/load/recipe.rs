//! How a load turns records into rows, in a form that outlives its statement.
//!
//! A recipe is kept with the load's rejects. It names columns by field id, so that a later replay puts each
//! field where the rest of its load went, however the table has been altered since.

use moulin_engine::{SessionSettings, StatementContext};
use moulin_sql::CopyInto;
use moulin_storage::Column;
use moulin_types::{Error, ErrorCode, Options, Result};
use serde::{Deserialize, Serialize};

use super::metadata::Metadata;
use super::options::{CopyOptions, MatchByName};

/// Without a transform, a load of records fills this column from their metadata.
const RECORD_METADATA: &str = "RECORD_METADATA";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Recipe {
    /// Without FORMAT_NAME, since a named format can change.
    pub format: Options,
    pub session: SessionSettings,
    /// The columns that the record or the transform fills, in its order.
    pub fills: Vec<ColumnRef>,
    pub has_column_list: bool,
    /// Columns with a higher field id are newer than the load.
    pub last_field_id: u32,
    /// The select list as written, and the source's alias.
    pub transform: Option<(String, Option<String>)>,
    pub match_by_name: MatchByName,
    pub included: Vec<(ColumnRef, Metadata)>,
    pub truncates_text: bool,
    pub has_record_metadata: bool,
}

/// A column as the load knew it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct ColumnRef {
    pub field_id: u32,
    pub name: String,
}

impl From<&Column> for ColumnRef {
    fn from(column: &Column) -> Self {
        Self { field_id: column.field_id, name: column.name.clone() }
    }
}

impl Recipe {
    pub fn new(
        context: &StatementContext,
        copy: &CopyInto,
        columns: &[Column],
        format: Options,
        options: &CopyOptions,
    ) -> Result<Self> {
        let by_name = options.match_by_name != MatchByName::None;
        if by_name && copy.transform.is_some() {
            return Err(Error::invalid("MATCH_BY_COLUMN_NAME is not supported with a COPY transform"));
        }
        if !by_name && !options.include_metadata.is_empty() {
            return Err(Error::invalid("INCLUDE_METADATA needs MATCH_BY_COLUMN_NAME"));
        }
        let mut included = Vec::new();
        for (name, kind) in &options.include_metadata {
            // An option's name has lost its letter case.
            let column = find(columns, name).or_else(|missing| {
                columns.iter().find(|column| column.name.to_uppercase() == *name).ok_or(missing)
            })?;
            included.push((ColumnRef::from(column), *kind));
        }
        let mut fills = listed_columns(columns, copy)?;
        let has_record_metadata = copy.location().is_err();
        if has_record_metadata && copy.transform.is_none() {
            let column = fills.iter().find(|column| column.name == RECORD_METADATA);
            included.extend(column.map(|column| (column.clone(), Metadata::Record)));
        }
        fills.retain(|fill| included.iter().all(|(column, _)| column != fill));
        Ok(Self {
            format: context.resolve_file_format(format)?,
            session: context.settings(),
            fills,
            has_column_list: !copy.columns.is_empty(),
            last_field_id: last_field_id(columns),
            transform: copy
                .transform
                .as_ref()
                .map(|transform| (transform.text.clone(), transform.alias.clone())),
            match_by_name: options.match_by_name,
            included,
            truncates_text: options.truncate_columns,
            has_record_metadata,
        })
    }

    /// Where a column of the load is now. One that was dropped may have been added again with another type.
    pub fn place_of(&self, column: &ColumnRef, columns: &[Column]) -> Option<usize> {
        let is_successor = |other: &Column| other.field_id > self.last_field_id && other.name == column.name;
        let same = columns.iter().position(|other| other.field_id == column.field_id);
        same.or_else(|| columns.iter().position(is_successor))
    }

    /// This recipe, filling those of the columns that are newer than it and that `wanted` picks, too.
    pub fn extended(&self, columns: &[Column], wanted: impl Fn(&Column) -> bool) -> Self {
        let known = || self.fills.iter().chain(self.included.iter().map(|(column, _)| column));
        let mut extended = self.clone();
        for column in columns.iter().filter(|column| column.field_id > self.last_field_id && wanted(column)) {
            if known().all(|known| known.name != column.name) {
                extended.fills.push(column.into());
            }
        }
        extended
    }
}

pub(super) fn last_field_id(columns: &[Column]) -> u32 {
    columns.iter().map(|column| column.field_id).max().unwrap_or(0)
}

fn find<'a>(columns: &'a [Column], name: &str) -> Result<&'a Column> {
    columns.iter().find(|column| column.name == name).ok_or_else(|| {
        Error::compilation(ErrorCode::InvalidIdentifier, format_args!("invalid identifier '{name}'"))
    })
}

fn listed_columns(columns: &[Column], copy: &CopyInto) -> Result<Vec<ColumnRef>> {
    let mut listed = Vec::new();
    for name in &copy.columns {
        let column = find(columns, name)?.into();
        if listed.contains(&column) {
            return Err(Error::compilation(
                ErrorCode::DuplicateColumn,
                format_args!("duplicate column name '{name}'"),
            ));
        }
        listed.push(column);
    }
    if listed.is_empty() {
        listed.extend(columns.iter().map(ColumnRef::from));
    }
    match copy.transform.as_ref().map(|transform| transform.exprs.len()) {
        Some(count) if count != listed.len() => Err(Error::compilation(
            ErrorCode::InsertColumnCount,
            format_args!(
                "Insert value list does not match column list expecting {} but got {count}",
                listed.len()
            ),
        )),
        _ => Ok(listed),
    }
}
