//! The statements about tasks, alerts and warehouses. A body or condition is kept as typed, once the
//! parser has found it well formed.

use moulin_types::ObjectName;

use crate::{ObjectType, PropertyChange};

/// FINALIZE is among the statement's options.
#[derive(Clone, Debug)]
pub struct TaskDefinition {
    pub after: Vec<ObjectName>,
    /// A task's WHEN expression, or the statement in an alert's `IF (EXISTS (..))`.
    pub condition: Option<String>,
    pub body: String,
}

/// ALTER or EXECUTE, of a task or an alert.
#[derive(Clone, Debug)]
pub struct TaskCommand {
    pub kind: ObjectType,
    pub name: ObjectName,
    pub verb: TaskVerb,
}

#[derive(Clone, Debug)]
pub enum TaskVerb {
    Alter {
        if_exists: bool,
        action: TaskAction,
    },
    Execute {
        config: Option<String>,
        wait: bool,
    },
    /// Of the graph run group with this id, or else of the last one.
    Retry(Option<String>),
}

#[derive(Clone, Debug)]
pub enum TaskAction {
    Resume,
    Suspend,
    Change(PropertyChange),
    AddAfter(Vec<ObjectName>),
    RemoveAfter(Vec<ObjectName>),
    Condition(Option<String>),
    Body(String),
}

#[derive(Clone, Debug)]
pub struct AlterWarehouse {
    /// Without a name, the statement is about the session's warehouse.
    pub name: Option<ObjectName>,
    pub if_exists: bool,
    pub action: WarehouseAction,
}

#[derive(Clone, Debug)]
pub enum WarehouseAction {
    Resume,
    Suspend,
    AbortQueries,
    RenameTo(ObjectName),
    Change(PropertyChange),
}
