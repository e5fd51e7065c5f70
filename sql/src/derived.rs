//! The statements about dynamic tables and materialized views.

use moulin_types::ObjectName;

use crate::{ColumnDefinition, ObjectType, TableAction};

#[derive(Clone, Debug)]
pub struct DerivedDefinition {
    pub kind: ObjectType,
    /// Empty when the statement lists none, and a listed column may lack a type.
    pub columns: Vec<ColumnDefinition>,
    /// The query as typed; `parse_query` reads it back.
    pub query_text: String,
    /// The whole statement as typed.
    pub text: String,
    pub secure: bool,
}

#[derive(Clone, Debug)]
pub struct AlterDerived {
    pub kind: ObjectType,
    pub name: ObjectName,
    pub if_exists: bool,
    pub action: DerivedAction,
}

#[derive(Clone, Debug)]
pub enum DerivedAction {
    Suspend,
    Resume,
    /// Together with these others.
    Refresh(Vec<ObjectName>),
    Secure(bool),
    /// Whatever is written as in ALTER TABLE.
    Table(TableAction),
}
