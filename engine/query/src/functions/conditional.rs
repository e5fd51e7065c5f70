//! Functions that choose among their arguments. Only the chosen one is evaluated.

use datafusion::logical_expr::Operator;
use moulin_types::{Result, SqlType};

use super::{Call, Function, MANY};
use crate::tree::Scalar;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(&["COALESCE"], 2..=MANY, coalesce),
    Function::new(&["EQUAL_NULL"], 2..=2, |call| {
        call.typer.compare(call.arg(0), Operator::IsNotDistinctFrom, call.arg(1))
    }),
    Function::new(&["IFF"], 3..=3, |call| call.typer.case(vec![(call.arg(0), call.arg(1))], call.arg(2))),
    Function::new(&["IFNULL", "NVL"], 2..=2, coalesce),
    Function::new(&["NULLIF"], 2..=2, null_if),
];

fn coalesce(call: &Call) -> Result<Scalar> {
    call.typer.coalesce(call.args.clone())
}

fn null_if(call: &Call) -> Result<Scalar> {
    let equal = call.typer.compare(call.arg(0), Operator::Eq, call.arg(1))?;
    call.typer.case(vec![(equal, Scalar::null(SqlType::Null))], call.arg(0))
}
