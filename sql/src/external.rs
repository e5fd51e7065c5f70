//! The parts of statements that only external tables have.

use moulin_types::SqlType;
use serde::{Deserialize, Serialize};
use sqlparser::ast;

use crate::PropertyChange;

/// LOCATION and FILE_FORMAT are among the statement's options.
#[derive(Clone, Debug, Default)]
pub struct ExternalTableDefinition {
    pub columns: Vec<ExternalColumn>,
    /// The query of USING TEMPLATE, in place of `columns`.
    pub template: Option<Box<ast::Query>>,
    pub partition_by: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExternalColumn {
    pub name: String,
    pub sql_type: SqlType,
    /// As typed; `parse_expr` reads it back.
    pub expr: String,
    /// As in Snowflake, NOT NULL is recorded and never enforced.
    pub nullable: bool,
    pub comment: Option<String>,
}

/// What ALTER EXTERNAL TABLE does. Paths are relative to the table's location.
#[derive(Clone, Debug)]
pub enum ExternalAction {
    Refresh(String),
    AddFiles(Vec<String>),
    RemoveFiles(Vec<String>),
    AddPartition {
        /// Column names with their values.
        values: Vec<(String, String)>,
        path: String,
    },
    DropPartition(String),
    Change(PropertyChange),
}
