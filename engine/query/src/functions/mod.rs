//! The built-in functions.
//!
//! A function is one definition, `fn(&Call) -> Result<Scalar>`, and one line in its family's
//! `FUNCTIONS`. The definition checks and casts its arguments, then either builds on other operators
//! or gives [`Call::kernel`] a closure over Arrow arrays.

mod aggregate;
mod conditional;
pub(crate) mod construct;
mod context;
mod conversion;
mod datetime;
pub(crate) mod like;
mod numeric;
pub(crate) mod semi_structured;
mod text;

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use arrow::array::ArrayRef;
use moulin_types::{Error, ErrorCode, Result, SqlType, Value};

use crate::lower;
use crate::tree::{Forms, Kernel, Op, Scalar};
use crate::typing::{Typer, argument_types};

pub(crate) use conversion::check_try_source;

const FAMILIES: &[&[Function]] = &[
    aggregate::FUNCTIONS,
    conditional::FUNCTIONS,
    construct::FUNCTIONS,
    context::FUNCTIONS,
    conversion::FUNCTIONS,
    datetime::FUNCTIONS,
    numeric::FUNCTIONS,
    semi_structured::FUNCTIONS,
    text::FUNCTIONS,
];

/// The upper end of an arity that has none.
const MANY: usize = usize::MAX;

/// Looks up an upper-case name.
pub(crate) fn find(name: &str) -> Option<&'static Function> {
    static BY_NAME: LazyLock<HashMap<&str, &Function>> = LazyLock::new(|| {
        let functions = FAMILIES.iter().copied().flatten();
        functions.flat_map(|function| function.names.iter().map(move |name| (*name, function))).collect()
    });
    BY_NAME.get(name).copied()
}

pub(crate) struct Function {
    names: &'static [&'static str],
    arity: RangeInclusive<usize>,
    pub syntax: Syntax,
    define: fn(&Call) -> Result<Scalar>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Syntax {
    Plain,
    /// A bare word as the first argument, as in `DATEADD(day, ..)`, arrives as a text literal.
    DatePartFirst,
    /// Takes DISTINCT, and no aggregate among its arguments.
    Aggregate,
}

impl Function {
    const fn new(
        names: &'static [&'static str],
        arity: RangeInclusive<usize>,
        define: fn(&Call) -> Result<Scalar>,
    ) -> Self {
        Self { names, arity, syntax: Syntax::Plain, define }
    }

    const fn with(self, syntax: Syntax) -> Self {
        Self { syntax, ..self }
    }

    pub fn bind(&self, call: &Call) -> Result<Scalar> {
        let (given, name) = (call.args.len(), call.name);
        let (problem, expected) = match given {
            _ if given < *self.arity.start() => ("not enough", self.arity.start()),
            _ if given > *self.arity.end() => ("too many", self.arity.end()),
            _ => return (self.define)(call),
        };
        let message = format!("{problem} arguments for function [{name}], expected {expected}, got {given}");
        Err(Error::compilation(ErrorCode::ArgumentCount, message))
    }
}

/// One call, whose number of arguments is already checked.
pub(crate) struct Call<'a> {
    /// The name that the function was called by, in upper case.
    pub name: &'a str,
    pub args: Vec<Scalar>,
    pub distinct: bool,
    /// Casts, comparisons, arithmetic and the session's formats.
    pub typer: &'a Typer,
    pub now: jiff::Timestamp,
}

impl Call<'_> {
    fn arg(&self, index: usize) -> Scalar {
        self.args[index].clone()
    }

    fn cast(&self, index: usize, to: SqlType) -> Result<Scalar> {
        self.typer.cast(self.arg(index), to).map_err(|_| self.wrong_types())
    }

    /// An argument as a VARCHAR.
    fn text(&self, index: usize) -> Result<Scalar> {
        self.typer.text(self.arg(index)).map_err(|_| self.wrong_types())
    }

    /// An argument as a NUMBER or a FLOAT.
    fn numeric(&self, index: usize) -> Result<Scalar> {
        self.typer.numeric(self.arg(index)).ok_or_else(|| self.wrong_types())
    }

    /// The value of an argument that must be constant, or `None` if the call stops before it.
    fn constant(&self, index: usize, sql_type: SqlType) -> Result<Option<Value>> {
        match self.args.get(index) {
            None => Ok(None),
            Some(arg) if arg.is_constant() => lower::constant(&self.cast(index, sql_type)?).map(Some),
            Some(_) => Err(Error::invalid(format!(
                "argument {} to function {} needs to be constant",
                index + 1,
                self.name
            ))),
        }
    }

    fn constant_text(&self, index: usize) -> Result<Option<String>> {
        match self.constant(index, SqlType::TEXT)? {
            None => Ok(None),
            Some(Value::Text(text)) => Ok(Some(text)),
            Some(_) => Err(self.wrong_types()),
        }
    }

    fn constant_integer(&self, index: usize, allowed: RangeInclusive<i64>) -> Result<Option<i64>> {
        let Some(value) = self.constant(index, SqlType::INTEGER)? else { return Ok(None) };
        let number = if let Value::Number(number) = value { i64::try_from(number).ok() } else { None };
        number.filter(|number| allowed.contains(number)).map(Some).ok_or_else(|| {
            let (position, min, max) = (index + 1, allowed.start(), allowed.end());
            Error::invalid(format!(
                "argument {position} to function {} must be from {min} to {max}",
                self.name
            ))
        })
    }

    fn wrong_types(&self) -> Error {
        argument_types(self.name, self.args.iter().map(|arg| arg.sql_type))
    }

    /// The result of `compute` over `args`, of which there must be at least one.
    ///
    /// The arrays have one length, with numbers and timestamps in the wide form; the result may be in
    /// either form. `compute` may capture anything that follows from the call's name, the types of its
    /// arguments, its constant arguments and the session.
    fn kernel(
        &self,
        args: Vec<Scalar>,
        sql_type: SqlType,
        compute: impl Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Scalar {
        let describe = |arg: &Scalar| match arg.is_constant().then(|| lower::constant(arg)) {
            Some(Ok(value)) => format!("{value:?}::{}", arg.sql_type),
            _ => arg.sql_type.to_string(),
        };
        let signature: Vec<_> = self.args.iter().map(describe).collect();
        let label =
            format!("{}({}) {}", self.name, signature.join(", "), std::any::type_name_of_val(&compute));
        Scalar::new(Op::Kernel(Kernel::new(label, Forms::Wide, compute)), args, sql_type)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_is_registered_once_and_documented() {
        let manual = include_str!("../../../../docs/queries.md");
        for function in FAMILIES.iter().copied().flatten() {
            for name in function.names {
                assert!(
                    find(name).is_some_and(|found| found.names == function.names),
                    "{name} is taken twice"
                );
                assert!(manual.contains(name.trim_start_matches("TRY_")), "{name} is not in docs/queries.md");
            }
        }
    }
}
