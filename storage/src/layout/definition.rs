//! What a table's definition says about its layout.

use std::collections::HashMap;

use arrow::array::{ArrayRef, RecordBatch};
use moulin_types::{Error, Result, TextFormats};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::{Column, ObjectId, Reader};

/// The part of a table's definition that is read here.
#[derive(Clone, Debug, Deserialize)]
pub struct TableLayout {
    pub columns: Vec<Column>,
    #[serde(default)]
    pub cluster_by: Option<String>,
    #[serde(default)]
    pub layout: Layout,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Layout {
    pub is_recluster_suspended: bool,
    /// Those of the session that defined the clustering key, unless they are the standard ones.
    pub key_formats: Option<TextFormats>,
    pub search: SearchOptimization,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SearchOptimization {
    /// It may still name columns that have been dropped.
    pub listed: Vec<SearchedColumn>,
    /// Columns that are added later are searched too.
    pub covers_all: bool,
    pub last_id: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SearchedColumn {
    /// As DESCRIBE SEARCH OPTIMIZATION has it.
    pub id: u64,
    pub field_id: u32,
    /// The first build is that of the partitions from up to this version.
    pub since_version: u64,
}

/// Expressions over a table's columns, as SQL text with commas between them.
#[derive(Clone, Copy, Debug)]
pub struct KeyDefinition<'a> {
    pub text: &'a str,
    pub formats: &'a TextFormats,
}

/// Storage knows no SQL, so the engine lends it this.
pub type CompileKey = fn(KeyDefinition, &[Column]) -> Result<Key>;

pub type Evaluate = dyn Fn(&RecordBatch) -> Result<Vec<ArrayRef>> + Send + Sync;

pub struct Key {
    /// The columns that it reads, in the table's order.
    pub inputs: Vec<Column>,
    /// See [`KeyDefinition::signature`].
    pub signature: u64,
    /// Whether it is one column, whose stored values compare as they are.
    pub is_bare_column: bool,
    /// From a batch of the inputs, each expression's values in the form in which queries compare them. An
    /// expression is NULL for a row for which it fails.
    pub evaluate: Box<Evaluate>,
}

impl KeyDefinition<'_> {
    /// Equal for two keys only if they give a stored row the same values.
    pub fn signature(&self, inputs: &[Column]) -> Result<u64> {
        let inputs: Vec<_> = inputs
            .iter()
            .map(|input| (input.field_id, &input.name, input.sql_type, &input.collation))
            .collect();
        Ok(xxh3_64(&serde_json::to_vec(&(self.text, self.formats, inputs)).map_err(Error::internal)?))
    }
}

impl Layout {
    /// The key whose expressions are `text`.
    pub fn key<'a>(&'a self, text: &'a str) -> KeyDefinition<'a> {
        KeyDefinition { text, formats: self.key_formats.as_ref().unwrap_or_else(|| TextFormats::standard()) }
    }
}

impl TableLayout {
    pub fn key(&self) -> Option<KeyDefinition<'_>> {
        self.cluster_by.as_deref().map(|text| self.layout.key(text))
    }
}

impl SearchOptimization {
    pub fn can_search(column: &Column) -> bool {
        !column.sql_type.is_semi_structured()
    }

    /// Those of a table's columns that are searched, by id.
    pub fn targets<'a>(&self, columns: &'a [Column]) -> Vec<(SearchedColumn, &'a Column)> {
        let listed: HashMap<_, _> = self.listed.iter().map(|listed| (listed.field_id, *listed)).collect();
        let mut later_ids = self.last_id + 1..;
        let target = |column: &'a Column| match listed.get(&column.field_id) {
            Some(listed) => Some((*listed, column)),
            None if self.covers_all && Self::can_search(column) => Some((
                SearchedColumn { id: later_ids.next()?, field_id: column.field_id, since_version: 0 },
                column,
            )),
            None => None,
        };
        let mut targets: Vec<_> = columns.iter().filter_map(target).collect();
        targets.sort_unstable_by_key(|(searched, _)| searched.id);
        targets
    }
}

impl Key {
    /// The values of one column.
    pub(super) fn of_column(compile: CompileKey, column: &Column) -> Result<Self> {
        let column = Column { name: "C".to_owned(), ..column.clone() };
        compile(KeyDefinition { text: "C", formats: TextFormats::standard() }, &[column])
    }
}

impl Reader {
    /// `None` if the table has been dropped.
    pub fn table_layout(&self, table: ObjectId) -> Result<Option<TableLayout>> {
        self.object(table)?.map(|table| table.definition()).transpose()
    }
}
