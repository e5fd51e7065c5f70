//! Snowflake's privileges, and the kinds of object that each is for.

use std::fmt;

use crate::ObjectKind;
use crate::catalog::sql::{Cell, FromCell};

macro_rules! privileges {
    ($($(#[$doc:meta])* $name:ident = $text:literal,)*) => {
        /// It displays as SQL spells it. The catalog stores that text, so it must not change.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Privilege {
            $($(#[$doc])* $name,)*
            /// On the account, database or schema that would hold the object.
            Create(ObjectKind),
        }

        impl Privilege {
            /// The privilege that is spelled so, in upper case.
            pub fn named(text: &str) -> Option<Self> {
                match text {
                    $($text => Some(Self::$name),)*
                    _ => ObjectKind::labelled(text.strip_prefix("CREATE ")?).map(Self::Create),
                }
            }
        }

        impl fmt::Display for Privilege {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $(Self::$name => f.write_str($text),)*
                    Self::Create(kind) => write!(f, "CREATE {}", kind.label().to_uppercase()),
                }
            }
        }
    };
}

privileges! {
    Ownership = "OWNERSHIP",
    Usage = "USAGE",
    Select = "SELECT",
    Insert = "INSERT",
    Update = "UPDATE",
    Delete = "DELETE",
    Truncate = "TRUNCATE",
    References = "REFERENCES",
    EvolveSchema = "EVOLVE SCHEMA",
    SelectErrorTable = "SELECT ERROR TABLE",
    Read = "READ",
    Write = "WRITE",
    Operate = "OPERATE",
    Monitor = "MONITOR",
    Modify = "MODIFY",
    Apply = "APPLY",
    AddSearchOptimization = "ADD SEARCH OPTIMIZATION",
    UseAnyRole = "USE_ANY_ROLE",
    ModifyProgrammaticAuthenticationMethods = "MODIFY PROGRAMMATIC AUTHENTICATION METHODS",
    ManageGrants = "MANAGE GRANTS",
    ManageWarehouses = "MANAGE WAREHOUSES",
    ApplyMaskingPolicy = "APPLY MASKING POLICY",
    ApplyRowAccessPolicy = "APPLY ROW ACCESS POLICY",
    AttachPolicy = "ATTACH POLICY",
    ExecuteTask = "EXECUTE TASK",
    ExecuteManagedTask = "EXECUTE MANAGED TASK",
    ExecuteAlert = "EXECUTE ALERT",
    ExecuteManagedAlert = "EXECUTE MANAGED ALERT",
    MonitorExecution = "MONITOR EXECUTION",
    MonitorUsage = "MONITOR USAGE",
    MonitorSecurity = "MONITOR SECURITY",
    /// Of database SNOWFLAKE. That is not stored, so the account stands for it.
    ImportedPrivileges = "IMPORTED PRIVILEGES",
}

impl Privilege {
    /// What ALL PRIVILEGES ON ACCOUNT stands for.
    pub const OF_ACCOUNT: &[Self] = &[
        Self::ApplyMaskingPolicy,
        Self::ApplyRowAccessPolicy,
        Self::AttachPolicy,
        Self::Create(ObjectKind::Database),
        Self::Create(ObjectKind::Integration),
        Self::Create(ObjectKind::NetworkPolicy),
        Self::Create(ObjectKind::Role),
        Self::Create(ObjectKind::User),
        Self::Create(ObjectKind::Warehouse),
        Self::ExecuteAlert,
        Self::ExecuteManagedAlert,
        Self::ExecuteManagedTask,
        Self::ExecuteTask,
        Self::ManageGrants,
        Self::ManageWarehouses,
        Self::MonitorExecution,
        Self::MonitorSecurity,
        Self::MonitorUsage,
    ];

    /// What can be granted on a kind of object, apart from OWNERSHIP.
    pub fn of(kind: ObjectKind) -> &'static [Self] {
        use ObjectKind as Kind;
        use Privilege::*;
        match kind {
            Kind::Database => &[Create(Kind::Schema), Modify, Monitor, Usage],
            Kind::Schema => &[
                AddSearchOptimization,
                Create(Kind::Alert),
                Create(Kind::DynamicTable),
                Create(Kind::ExternalTable),
                Create(Kind::FileFormat),
                Create(Kind::Function),
                Create(Kind::MaskingPolicy),
                Create(Kind::MaterializedView),
                Create(Kind::Pipe),
                Create(Kind::Procedure),
                Create(Kind::RowAccessPolicy),
                Create(Kind::Sequence),
                Create(Kind::Stage),
                Create(Kind::Stream),
                Create(Kind::Table),
                Create(Kind::Task),
                Create(Kind::View),
                Modify,
                Monitor,
                Usage,
            ],
            Kind::Table => {
                &[Delete, EvolveSchema, Insert, References, Select, SelectErrorTable, Truncate, Update]
            }
            Kind::ExternalTable | Kind::View | Kind::MaterializedView => &[References, Select],
            Kind::DynamicTable => &[Monitor, Operate, Select],
            Kind::Stream => &[Select],
            Kind::MaskingPolicy | Kind::RowAccessPolicy => &[Apply],
            Kind::Stage => &[Read, Usage, Write],
            Kind::FileFormat | Kind::Sequence | Kind::Function | Kind::Procedure | Kind::NetworkPolicy => {
                &[Usage]
            }
            Kind::Pipe | Kind::Task | Kind::Alert => &[Monitor, Operate],
            Kind::User => &[ModifyProgrammaticAuthenticationMethods, Monitor],
            Kind::Warehouse => &[Modify, Monitor, Operate, Usage],
            Kind::ResourceMonitor => &[Modify, Monitor],
            Kind::Integration => &[Usage, UseAnyRole],
            Kind::Role => &[],
        }
    }
}

impl FromCell for Privilege {
    fn from_cell(cell: Cell<'_>) -> Option<Self> {
        let Cell::Text(text) = cell else { return None };
        Self::named(text)
    }
}
