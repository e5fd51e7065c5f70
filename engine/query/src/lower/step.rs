//! Names each function that lowering puts into a plan, so that an executor can make it again.

use std::sync::Arc;

use datafusion::logical_expr::ScalarUDF;
use moulin_kernels::Collation;
use moulin_types::cast::CastMode;
use moulin_types::{Form, Result, SqlType, TextFormats};
use serde::{Deserialize, Serialize};

use super::conceal::{self, Concealed};
use super::daily::Days;
use super::number::Exact;
use super::udf::Udf;
use super::{aggregate, key, like, number, scalar, value};
use crate::tree::{Arithmetic, Kernel, Recipe};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Step {
    FloatKey,
    FloatFromKey,
    InstantKey,
    VariantKey,
    CollationKey(Collation),
    RowKey,
    ToForm(SqlType, Form),
    Shift {
        digits: u8,
    },
    Exact(Exact, SqlType, Form),
    FloatArithmetic(Arithmetic),
    FloatSum,
    SumAs(SqlType),
    Words {
        pattern: String,
    },
    Cast {
        from: SqlType,
        to: SqlType,
        form: Form,
        mode: CastMode,
        formats: Arc<TextFormats>,
        days: Option<Days>,
    },
    Kernel {
        label: String,
        recipe: Arc<Recipe>,
        sql_type: SqlType,
        form: Form,
        days: Option<Days>,
    },
    Concealed(Box<Self>),
}

pub(crate) enum Origin {
    DataFusion,
    Step(Step),
    /// It depends on something that only this process has, such as a sequence or a JavaScript engine.
    Local,
}

impl Origin {
    pub fn of(function: &ScalarUDF) -> Self {
        if let Some(concealed) = function.inner().downcast_ref::<Concealed>() {
            return match Self::of(&concealed.function) {
                Self::Step(step) => Self::Step(Step::Concealed(Box::new(step))),
                _ => Self::Local,
            };
        }
        match function.inner().downcast_ref::<Udf>() {
            Some(ours) => ours.step.clone().map_or(Self::Local, Self::Step),
            None => Self::DataFusion,
        }
    }
}

impl Step {
    pub fn function(self, rebuild: fn(&str, &Arc<Recipe>) -> Result<Kernel>) -> Result<ScalarUDF> {
        Ok(match self {
            Self::FloatKey => key::of_float(),
            Self::FloatFromKey => key::to_float(),
            Self::InstantKey => key::of_instant(),
            Self::VariantKey => key::of_variant(),
            Self::CollationKey(collation) => key::of_collated(collation),
            Self::RowKey => aggregate::row_key(),
            Self::ToForm(sql_type, form) => value::conversion_to(sql_type, form),
            Self::Shift { digits } => number::shift(digits),
            Self::Exact(exact, sql_type, form) => number::checked(exact, sql_type, form),
            Self::FloatArithmetic(operation) => number::on_floats(operation),
            Self::FloatSum => aggregate::float_sum(),
            Self::SumAs(sql_type) => aggregate::sum_as(sql_type),
            Self::Words { pattern } => like::words(&pattern),
            Self::Cast { from, to, form, mode, formats, days } => {
                scalar::cast_function(from, (to, form), mode, formats, days)
            }
            Self::Kernel { label, recipe, sql_type, form, days } => {
                scalar::kernel_function(&rebuild(&label, &recipe)?, sql_type, form, days)
            }
            Self::Concealed(step) => conceal::function(Arc::new(step.function(rebuild)?)),
        })
    }
}
