//! Queries: Snowflake's SQL on DataFusion.
//!
//! DataFusion optimises and executes; it does not decide what SQL means. `bind` turns the syntax tree
//! into the typed tree of `tree`, under Snowflake's rules for names, coercion and result types. `lower`
//! turns that into a logical plan in which every cast is explicit and every value has a chosen Arrow form.

mod barrier;
mod bind;
mod checks;
mod context;
mod derivation;
mod error;
mod explain;
mod formula;
mod functions;
mod interrupt;
mod layout;
mod lower;
mod memory;
mod operator;
mod optimize;
mod overload;
mod past;
mod policy;
mod profile;
mod runtime;
mod scan;
mod ship;
mod sift;
mod source;
mod spill;
mod target;
mod transform;
mod tree;
mod typing;

pub use bind::SequenceName;
pub use bind::unbound_variable;
pub use checks::Checks;
pub use context::{Arguments, BindContext, Names};
pub use derivation::{Derivation, Method, Planner, Step};
pub use explain::{Operation, PlannedScan};
pub use formula::Formula;
pub use functions::{BuiltIn, built_in_functions, function_reference};
pub use layout::{check_key, compile_key, key_inputs};
pub use moulin_kernels::Collation;
pub use moulin_remote::{Clusters, Executor, Identity as WorkerIdentity};
pub use overload::{Handler, StoredRoutine, choose_overload};
pub use past::{Action, ChangeFeed, Lens, ListedChanges, Moment, Point, Span};
pub use policy::{Policy, Protection};
pub use profile::Profile;
pub use runtime::{ColumnSource, Plan, QueryRuntime, TargetColumn};
pub use ship::{Remote, serve_executor, serve_scheduler};
pub use source::{
    ColumnRead, PathFunction, RowSource, SourceBatches, SourceColumn, SourceRead, Table, TableRef, View,
};
pub use target::{RowsPlan, duplicate_column, null_in_not_null};
pub use transform::{RowTransform, TransformError};
