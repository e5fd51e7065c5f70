//! The statements that Moulin understands, as the parser hands them over.
//!
//! Names are already case-folded. Option lists are kept as written: whoever executes a statement
//! takes the options it knows and refuses the rest.

use std::fmt;

use moulin_types::{Error, ObjectName, Options, Result, SqlType};
use serde::{Deserialize, Serialize};
use sqlparser::ast;

use crate::{ExternalAction, ExternalTableDefinition};

/// One statement of a script.
#[derive(Clone, Debug)]
pub struct ParsedStatement {
    pub statement: Statement,
    /// The statement as typed, from its first token to its last, without the semicolon.
    pub text: String,
}

moulin_types::known_thread_safe!(Statement, Create, CopyInto, Unload, Insert);

#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "statements are few, and matched by their fields everywhere")]
pub enum Statement {
    Query(Box<ast::Query>),
    Explain(crate::Explain),
    Insert(Insert),
    MultiInsert(Box<crate::MultiInsert>),
    Change(Box<crate::Change>),
    Create(Create),
    Drop(DropObject),
    Show(Show),
    DescribeSearchOptimization(ObjectName),
    Describe {
        kind: ObjectType,
        name: ObjectName,
    },
    /// `USE x` without a kind is a database, and `USE x.y` a schema.
    Use {
        kind: ObjectType,
        name: ObjectName,
    },
    Truncate {
        table: ObjectName,
        if_exists: bool,
    },
    AlterSession(PropertyChange),
    /// Without a name, the statement is about the session's own user.
    AlterUser {
        name: Option<String>,
        if_exists: bool,
        action: crate::UserAction,
    },
    AlterPipe {
        name: ObjectName,
        if_exists: bool,
        action: PipeAction,
    },
    AlterTable {
        name: ObjectName,
        if_exists: bool,
        action: TableAction,
    },
    AlterSequence {
        name: ObjectName,
        if_exists: bool,
        action: SequenceAction,
    },
    /// Of a stage, file format, integration or role.
    Alter {
        kind: ObjectType,
        name: ObjectName,
        if_exists: bool,
        action: AlterAction,
    },
    AlterExternalTable {
        name: ObjectName,
        if_exists: bool,
        action: ExternalAction,
    },
    /// `TRUNCATE ERROR_TABLE(t)`
    TruncateErrors {
        table: ObjectName,
        if_exists: bool,
    },
    /// `ALTER TABLE t REPLAY ERRORS`
    ReplayErrors {
        table: ObjectName,
        if_exists: bool,
    },
    Access(crate::AccessStatement),
    Task(crate::TaskCommand),
    AlterDerived(crate::AlterDerived),
    Object(crate::ObjectStatement),
    Policy(crate::PolicyStatement),
    AlterWarehouse(crate::AlterWarehouse),
    Undrop(crate::Undrop),
    Swap(crate::Swap),
    UndoLoad(crate::UndoLoad),
    Maintain(crate::Maintain),
    Copy(Box<CopyInto>),
    Unload(Box<Unload>),
    Put(Put),
    Get(Get),
    /// The only option that Snowflake defines is PATTERN.
    List {
        location: StageLocation,
        options: Options,
    },
    /// The only option that Snowflake defines is PATTERN.
    Remove {
        location: StageLocation,
        options: Options,
    },
    Transaction(crate::TransactionCommand),
    Script(crate::ScriptStatement),
    Variables(crate::VariableChange),
    Template(Box<crate::Template>),
    Commit,
    Rollback,
}

/// The kinds of object that statements can name.
///
/// A name always ends with the object itself: a database, user, role or warehouse is `name` alone,
/// and schema `d.s` has `d` in the field `schema` (its qualifier) and `s` in `name`. The parser has
/// checked that a name has no more parts than its kind allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectType {
    Database,
    Schema,
    Table,
    ExternalTable,
    DynamicTable,
    View,
    MaterializedView,
    Stream,
    Stage,
    FileFormat,
    Pipe,
    Sequence,
    /// The name of a function or a procedure is its signature, such as `F(NUMBER)`.
    Function,
    Procedure,
    MaskingPolicy,
    RowAccessPolicy,
    Task,
    Alert,
    User,
    NetworkPolicy,
    Role,
    Warehouse,
    ResourceMonitor,
    /// Integrations of all types share one namespace, and most statements may leave the type out.
    Integration(Option<IntegrationType>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum IntegrationType {
    Storage,
    Notification,
    Kafka,
    Security,
}

impl ObjectType {
    /// Whether its rows are a query's, and are stored.
    pub fn is_derived(self) -> bool {
        matches!(self, Self::DynamicTable | Self::MaterializedView)
    }

    /// As SHOW has it.
    pub fn plural(self) -> String {
        let one = self.to_string();
        one.strip_suffix('Y').map_or_else(|| format!("{one}S"), |stem| format!("{stem}IES"))
    }
}

impl fmt::Display for ObjectType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Database => "DATABASE",
            Self::Schema => "SCHEMA",
            Self::Table => "TABLE",
            Self::ExternalTable => "EXTERNAL TABLE",
            Self::DynamicTable => "DYNAMIC TABLE",
            Self::View => "VIEW",
            Self::MaterializedView => "MATERIALIZED VIEW",
            Self::Stream => "STREAM",
            Self::Stage => "STAGE",
            Self::FileFormat => "FILE FORMAT",
            Self::Pipe => "PIPE",
            Self::Sequence => "SEQUENCE",
            Self::Function => "FUNCTION",
            Self::Procedure => "PROCEDURE",
            Self::MaskingPolicy => "MASKING POLICY",
            Self::RowAccessPolicy => "ROW ACCESS POLICY",
            Self::Task => "TASK",
            Self::Alert => "ALERT",
            Self::User => "USER",
            Self::NetworkPolicy => "NETWORK POLICY",
            Self::Role => "ROLE",
            Self::Warehouse => "WAREHOUSE",
            Self::ResourceMonitor => "RESOURCE MONITOR",
            Self::Integration(None) => "INTEGRATION",
            Self::Integration(Some(IntegrationType::Storage)) => "STORAGE INTEGRATION",
            Self::Integration(Some(IntegrationType::Notification)) => "NOTIFICATION INTEGRATION",
            Self::Integration(Some(IntegrationType::Kafka)) => "KAFKA INTEGRATION",
            Self::Integration(Some(IntegrationType::Security)) => "SECURITY INTEGRATION",
        })
    }
}

#[derive(Clone, Debug)]
pub struct Insert {
    pub table: ObjectName,
    /// Empty when the statement lists no columns.
    pub columns: Vec<String>,
    pub overwrite: bool,
    /// A query or a VALUES list. In VALUES, `DEFAULT` is an unquoted `ast::Expr::Identifier`.
    pub source: Box<ast::Query>,
}

#[derive(Clone, Debug)]
pub struct Create {
    pub name: ObjectName,
    pub mode: CreateMode,
    pub lifetime: Lifetime,
    pub definition: Definition,
    /// The policies to attach to a table or view.
    pub policies: Vec<crate::PolicyChange>,
    pub copy_grants: bool,
    /// The COMMENT option, already taken out of `options`.
    pub comment: Option<String>,
    /// Every other `NAME = value` of the statement. For a pipe, those before AS.
    pub options: Options,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CreateMode {
    New,
    OrReplace,
    IfNotExists,
    OrAlter,
}

/// The parser allows TRANSIENT on databases, schemas and tables, and TEMPORARY on tables, stages
/// and file formats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    Permanent,
    Transient,
    Temporary,
}

#[derive(Clone, Debug)]
pub enum Definition {
    Database,
    Schema,
    Table(TableDefinition),
    ExternalTable(Box<ExternalTableDefinition>),
    View(crate::ViewDefinition),
    Derived(crate::DerivedDefinition),
    Stream(crate::StreamDefinition),
    Clone(crate::CloneDefinition),
    Stage,
    FileFormat,
    Pipe(PipeDefinition),
    Sequence(SequenceSettings),
    Routine(Box<crate::Routine>),
    Policy(crate::Policy),
    Task(crate::TaskDefinition),
    Alert(crate::TaskDefinition),
    User,
    NetworkPolicy,
    Role,
    Warehouse,
    ResourceMonitor,
    Integration(IntegrationType),
}

impl Definition {
    pub fn kind(&self) -> ObjectType {
        match self {
            Self::Database => ObjectType::Database,
            Self::Schema => ObjectType::Schema,
            Self::Table(_) => ObjectType::Table,
            Self::ExternalTable(_) => ObjectType::ExternalTable,
            Self::View(_) => ObjectType::View,
            Self::Derived(derived) => derived.kind,
            Self::Stream(_) => ObjectType::Stream,
            Self::Clone(clone) => clone.kind,
            Self::Stage => ObjectType::Stage,
            Self::FileFormat => ObjectType::FileFormat,
            Self::Pipe(_) => ObjectType::Pipe,
            Self::Sequence(_) => ObjectType::Sequence,
            Self::Routine(routine) if routine.is_procedure => ObjectType::Procedure,
            Self::Routine(_) => ObjectType::Function,
            Self::Policy(policy) => policy.kind.into(),
            Self::Task(_) => ObjectType::Task,
            Self::Alert(_) => ObjectType::Alert,
            Self::User => ObjectType::User,
            Self::NetworkPolicy => ObjectType::NetworkPolicy,
            Self::Role => ObjectType::Role,
            Self::Warehouse => ObjectType::Warehouse,
            Self::ResourceMonitor => ObjectType::ResourceMonitor,
            Self::Integration(of_type) => ObjectType::Integration(Some(*of_type)),
        }
    }
}

#[derive(Clone, Debug)]
pub enum TableDefinition {
    /// Every column has a type.
    Columns {
        columns: Vec<ColumnDefinition>,
        constraints: Vec<crate::Constraint>,
    },
    /// `columns` is empty when the statement lists none, and a listed column may lack a type.
    AsQuery {
        columns: Vec<ColumnDefinition>,
        constraints: Vec<crate::Constraint>,
        query: Box<ast::Query>,
    },
    Like(ObjectName),
    /// USING TEMPLATE: a query that gives one array of column descriptions.
    Template(Box<ast::Query>),
}

#[derive(Clone, Debug)]
pub struct ColumnDefinition {
    pub name: String,
    pub sql_type: Option<SqlType>,
    /// False after NOT NULL, and for the columns of a primary key.
    pub nullable: bool,
    /// The DEFAULT expression as typed; `parse_expr` reads it back.
    pub default: Option<String>,
    /// IDENTITY or AUTOINCREMENT, which excludes a default.
    pub identity: Option<SequenceSettings>,
    pub collation: Option<String>,
    pub comment: Option<String>,
}

impl ColumnDefinition {
    /// A nullable column with nothing else said of it.
    pub fn new(name: String, sql_type: Option<SqlType>) -> Self {
        Self { name, sql_type, nullable: true, default: None, identity: None, collation: None, comment: None }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SequenceSettings {
    pub start: Option<i64>,
    /// Never zero.
    pub step: Option<i64>,
    pub ordered: Option<bool>,
}

#[derive(Clone, Debug)]
pub enum SequenceAction {
    RenameTo(ObjectName),
    /// Without a value, from the sequence's START.
    Restart(Option<i64>),
    /// `None` leaves a property as it is.
    Change {
        step: Option<i64>,
        ordered: Option<bool>,
        comment: Option<Option<String>>,
    },
}

#[derive(Clone, Debug)]
pub enum TableAction {
    RenameTo(ObjectName),
    Change(PropertyChange),
    AddColumns(Vec<AddedColumn>),
    DropColumns { names: Vec<String>, if_exists: bool },
    RenameColumn { from: String, to: String },
    AlterColumns(Vec<(String, ColumnChange)>),
    Constraint(crate::ConstraintChange),
    Layout(crate::LayoutChange),
}

#[derive(Clone, Debug)]
pub struct AddedColumn {
    pub column: ColumnDefinition,
    pub constraints: Vec<crate::Constraint>,
    pub policies: Vec<crate::PolicyChange>,
    pub if_not_exists: bool,
}

#[derive(Clone, Debug)]
pub enum ColumnChange {
    Nullable(bool),
    Type(SqlType),
    Default(Option<String>),
    Comment(Option<String>),
}

#[derive(Clone, Debug)]
pub struct PipeDefinition {
    pub copy: Box<CopyInto>,
    /// The COPY statement as typed; `parse_copy` reads it back.
    pub text: String,
}

#[derive(Clone, Debug)]
pub struct DropObject {
    pub kind: ObjectType,
    pub name: ObjectName,
    pub if_exists: bool,
    /// RESTRICT was written. It only concerns foreign keys that point into the object.
    pub restrict: bool,
}

#[derive(Clone, Debug)]
pub struct Show {
    pub subject: ShowSubject,
    pub terse: bool,
    /// With the dropped objects that UNDROP can bring back.
    pub history: bool,
    /// A LIKE pattern, matched without regard to case.
    pub like: Option<String>,
    pub scope: Option<ShowScope>,
    pub starts_with: Option<String>,
    /// Of SHOW TASKS.
    pub root_only: bool,
    pub limit: Option<u64>,
    /// `LIMIT n FROM 'name'`: only names that sort after this one.
    pub from: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShowSubject {
    Objects(ObjectType),
    Listing(crate::Listing),
    UserFunctions,
    /// Of one user, as are the next.
    AccessTokens,
    MfaMethods,
    Variables,
    Parameters,
}

/// The IN clause of SHOW. A missing name stands for the session's current database or schema.
#[derive(Clone, Debug)]
pub enum ShowScope {
    Account,
    Session,
    Database(Option<String>),
    Schema(Option<ObjectName>),
    Table(ObjectName),
    User(Option<String>),
}

#[derive(Clone, Debug)]
pub enum PropertyChange {
    Set(Options),
    /// Upper-case property names.
    Unset(Vec<String>),
}

#[derive(Clone, Debug)]
pub enum PipeAction {
    Change(PropertyChange),
    /// Snowflake defines PREFIX and MODIFIED_AFTER.
    Refresh(Options),
    /// `MARK LOADED [PREFIX = ..] [MODIFIED_BEFORE = ..]`
    MarkLoaded(Options),
    /// `RESET OFFSETS [FOR TOPIC '..'] TO ..`
    ResetOffsets {
        topic: Option<String>,
        target: OffsetTarget,
    },
}

/// What follows `RESET OFFSETS TO`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OffsetTarget {
    Earliest,
    Latest,
    Timestamp(String),
    Group(String),
    /// Partitions, each with the next offset to read.
    Offsets(Vec<(u64, u64)>),
}

#[derive(Clone, Debug)]
pub enum AlterAction {
    Change(PropertyChange),
    RenameTo(ObjectName),
    /// Of a stage's directory table. Snowflake defines SUBPATH.
    Refresh(Options),
}

#[derive(Clone, Debug)]
pub struct CopyInto {
    pub table: ObjectName,
    /// Empty when the statement lists no columns.
    pub columns: Vec<String>,
    /// The table's own stage when the statement has no FROM.
    pub from: CopySource,
    pub transform: Option<Transform>,
    /// FILES, PATTERN, FILE_FORMAT and the copy options.
    pub options: Options,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CopySource {
    Files(StageLocation),
    /// The arguments of `TABLE(DATA_SOURCE(TYPE => .., ..))`.
    Records(Options),
}

impl CopyInto {
    /// Fails if the source is not files.
    pub fn location(&self) -> Result<&StageLocation> {
        match &self.from {
            CopySource::Files(location) => Ok(location),
            CopySource::Records(_) => Err(Error::invalid("Only a pipe can load from DATA_SOURCE.")),
        }
    }
}

/// `COPY INTO @stage`
#[derive(Clone, Debug)]
pub struct Unload {
    pub to: StageLocation,
    pub from: UnloadSource,
    pub partition_by: Option<ast::Expr>,
    /// A bare HEADER is `HEADER = TRUE`.
    pub options: Options,
}

#[derive(Clone, Debug)]
pub enum UnloadSource {
    Table(ObjectName),
    Query(Box<ast::Query>),
}

/// `FROM (SELECT exprs FROM @stage alias)`.
///
/// `$1` is an unquoted `ast::Expr::Identifier` whose value is `$1`, and `t.$1` a
/// `CompoundIdentifier`, here as in queries. Column aliases, which mean nothing, are dropped.
#[derive(Clone, Debug)]
pub struct Transform {
    pub exprs: Vec<ast::Expr>,
    /// The select list as written, which [`parse_select_list`](crate::parse_select_list) reads again.
    pub text: String,
    pub alias: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Put {
    /// A path or glob on the client's machine, as typed after `file://`.
    pub source: String,
    pub location: StageLocation,
    pub options: Options,
}

#[derive(Clone, Debug)]
pub struct Get {
    pub location: StageLocation,
    /// A folder on the client's machine, as typed after `file://`.
    pub target: String,
    pub options: Options,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StageLocation {
    pub stage: StageRef,
    /// What follows the first `/` after the stage's name, untouched; often empty.
    pub path: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StageRef {
    Named(ObjectName),
    /// `@~`
    User,
    /// `@%table`
    Table(ObjectName),
    /// A URL in place of a stage, whole, with an empty `path`. The statement's options give its credentials.
    Url(String),
}
