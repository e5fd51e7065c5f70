//! The syntax tree of a call that no text spells out.

use sqlparser::ast::{Function, FunctionArg, FunctionArgumentList, FunctionArguments, ObjectName};

/// `name(args)`, with no other clause.
pub fn plain_call(name: ObjectName, args: Vec<FunctionArg>) -> Function {
    Function {
        name,
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment: None,
            args,
            clauses: Vec::new(),
        }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    }
}
