//! What can stand in a FROM clause, and how a crate above the engine supplies rows of its own.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use moulin_sql::{StageLocation, ast};
use moulin_storage::registry::RegisteredFile;
use moulin_storage::{Object, ObjectId, TableSnapshot};
use moulin_types::{ObjectName, Options, Result, Rows, SqlType, TextFormats};
use tokio_util::sync::CancellationToken;

use crate::Arguments;

/// A table as a query names it.
#[derive(Clone, Debug)]
pub enum TableRef {
    Named(ObjectName),
    /// The stored table that a statement changes, once the statement's right to do so is settled.
    Written(ObjectName),
    Through(ObjectName, crate::Lens),
    /// These files of a directory table or an external table.
    Registered(Object, Vec<RegisteredFile>),
    /// What a name has turned out to be.
    External(Object),
    /// `@stage/path (FILE_FORMAT => ..)`
    Files {
        location: StageLocation,
        options: Options,
        /// Every name like `$n` in the statement. Files have no list of columns, so these stand for one.
        fields: Vec<String>,
    },
    /// `DIRECTORY(@stage)`
    Directory(StageLocation),
    /// `ERROR_TABLE(t)`
    Errors(ObjectName),
    /// `TABLE(VALIDATE(..))` or `TABLE(VALIDATE_PIPE_LOAD(..))`
    Validation(ObjectName, Arguments),
}

pub enum Table {
    Stored(TableSnapshot),
    /// Few enough rows to build in memory.
    Rows(Rows),
    Source(Arc<dyn RowSource>),
    /// The rows of the external table with this id. Its columns start with VALUE and the virtual ones.
    External(ObjectId, Arc<dyn RowSource>),
    View(View),
    Changes(Box<crate::ChangeFeed>),
}

pub struct View {
    pub id: ObjectId,
    /// In full.
    pub name: ObjectName,
    /// The role with whose rights the query is bound.
    pub owner: String,
    pub secure: bool,
    pub columns: Vec<String>,
    pub query: Box<ast::Query>,
    /// Of a materialized view: the formats, and whether NULL sorts least, in place of the session's.
    pub settings: Option<(Arc<TextFormats>, bool)>,
}

/// Rows that are read while the query runs.
pub trait RowSource: Send + Sync {
    fn columns(&self) -> &[SourceColumn];

    /// Guides the order of joins.
    fn rows_estimate(&self) -> u64;

    /// If the rows come in parts, such as files, within each of which `column` has one value: those values.
    /// A filter on such columns then skips whole parts.
    fn part_values(&self, _column: usize) -> Option<ArrayRef> {
        None
    }

    /// Prepares at most `read.streams_max` streams that together give every row once. It must not block;
    /// the streams may, as each gets a thread.
    fn open(self: Arc<Self>, read: SourceRead) -> Result<Vec<SourceBatches>>;
}

/// Each batch has one array, in either form, for each of [`SourceRead::columns`].
pub type SourceBatches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

#[derive(Clone, Debug)]
pub struct SourceColumn {
    pub name: String,
    pub sql_type: SqlType,
    /// Left out of `SELECT *`.
    pub hidden: bool,
    /// The query computes a column that has one, from the columns without and the columns before it.
    pub expr: Option<ast::Expr>,
}

moulin_types::known_thread_safe!(SourceColumn, View);

impl SourceColumn {
    pub fn new(name: &str, sql_type: SqlType) -> Self {
        Self { name: name.to_owned(), sql_type, hidden: false, expr: None }
    }

    pub fn hidden(name: &str, sql_type: SqlType) -> Self {
        Self { hidden: true, ..Self::new(name, sql_type) }
    }
}

/// What one query needs of a source.
#[derive(Clone, Debug)]
pub struct SourceRead {
    pub columns: Vec<ColumnRead>,
    /// Which parts to read, if not all.
    pub parts: Option<BooleanArray>,
    pub streams_max: usize,
    /// Cancelled once nobody reads the streams.
    pub cancel: CancellationToken,
}

#[derive(Clone, Debug)]
pub struct ColumnRead {
    /// A position in [`RowSource::columns`].
    pub column: usize,
    /// Only this key of the column's objects is looked at, so the source may leave out the others.
    pub member: Option<String>,
}

/// A function of one path in a stage, such as `BUILD_STAGE_FILE_URL(@stage, path)`.
pub type PathFunction = Arc<dyn Fn(&str) -> Result<Option<String>> + Send + Sync>;
