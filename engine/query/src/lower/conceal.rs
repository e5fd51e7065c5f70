//! Takes the messages from the errors of a secure function's body.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

use crate::error::{concealed, from_datafusion};

/// Whatever can fail for a value is a function of ours.
pub(super) fn errors_of(expr: Expr) -> moulin_types::Result<Expr> {
    let conceal = |node| {
        let Expr::ScalarFunction(call) = node else { return Ok(Transformed::no(node)) };
        Ok(Transformed::yes(function(call.func).call(call.args)))
    };
    expr.transform_up(conceal).data().map_err(from_datafusion)
}

pub(super) fn function(function: Arc<ScalarUDF>) -> ScalarUDF {
    ScalarUDF::from(Concealed { label: format!("concealed {}", function.name()), function })
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Concealed {
    label: String,
    pub function: Arc<ScalarUDF>,
}

impl ScalarUDFImpl for Concealed {
    fn name(&self) -> &str {
        &self.label
    }

    fn signature(&self) -> &Signature {
        self.function.signature()
    }

    fn return_type(&self, args: &[DataType]) -> Result<DataType> {
        self.function.return_type(args)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.function.invoke_with_args(call).map_err(concealed)
    }
}
