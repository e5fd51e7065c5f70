//! The barrier around a secure view, a secure function's rows, and the work of a policy.
//!
//! It passes rows through unchanged. No expression from above is evaluated below it, where it could fail on a hidden
//! row and quote it, apart from those conditions that [`KeepFiltersAbove`] knows to be harmless. Plans and profiles
//! stop at it, and errors from below can lose their messages at it.

mod exec;
mod filters;

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use datafusion::common::{DFSchemaRef, Result};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};
use serde::{Deserialize, Serialize};

pub(crate) use exec::BarrierExec;
pub(crate) use filters::KeepFiltersAbove;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Shield {
    pub kind: ShieldKind,
    /// Of the table, view or function.
    pub name: String,
    pub conceals_errors: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum ShieldKind {
    Secure,
    /// With or without masks.
    RowPolicy,
    Masks,
}

impl Shield {
    /// As EXPLAIN and profiles name the operator.
    pub fn operation(&self) -> &'static str {
        if self.kind == ShieldKind::Secure { "SecureView" } else { "DynamicSecureView" }
    }

    /// As EXPLAIN names what it stands for.
    pub fn object(&self) -> String {
        match self.kind {
            ShieldKind::Secure => self.name.clone(),
            ShieldKind::RowPolicy => format!("{} (+ RowAccessPolicy)", self.name),
            ShieldKind::Masks => format!("{} (+ MaskingPolicy)", self.name),
        }
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Barrier {
    pub shield: Shield,
    pub input: LogicalPlan,
}

impl Barrier {
    pub fn around(input: LogicalPlan, shield: Shield) -> LogicalPlan {
        LogicalPlan::Extension(Extension { node: Arc::new(Self { shield, input }) })
    }

    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        let LogicalPlan::Extension(extension) = plan else { return None };
        extension.node.as_any().downcast_ref()
    }
}

impl PartialOrd for Barrier {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl UserDefinedLogicalNodeCore for Barrier {
    fn name(&self) -> &str {
        self.shield.operation()
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.input.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.shield.operation())
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self { shield: self.shield.clone(), input: inputs.remove(0) })
    }

    fn necessary_children_exprs(&self, wanted: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![wanted.to_vec()])
    }

    fn supports_limit_pushdown(&self) -> bool {
        true
    }
}
