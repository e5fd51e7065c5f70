//! The registry of built-in functions, and those of them that are written in terms of operators and casts.
//! The others, which compute their own results, are in `moulin_kernels`.

mod aggregate;
pub(crate) mod checks;
mod collation;
mod conditional;
mod context;
mod conversion;
mod kernel;
pub(crate) mod like;
pub(crate) mod rebuild;
mod reference;
pub(crate) mod semi_structured;
pub(crate) mod tracking;
mod transcript;

use std::collections::HashMap;
use std::sync::LazyLock;

use moulin_kernels::{self as kernels, Entry, Family};
use moulin_types::{Error, ErrorCode, Result, SqlType, Value};

use crate::tree::{Recipe, Scalar, SortKey};
use crate::typing::{Typer, argument_types};

pub(crate) use conversion::check_try_source;
pub use reference::{BuiltIn, built_in_functions, function_reference};

type Build = fn(&Call) -> Result<Scalar>;

/// An [`Entry`]'s text, and what a call becomes.
type Composed = (&'static str, Build);

const COMPOSED: &[(Family, &[Composed])] = &[
    (Family::Aggregate, aggregate::FUNCTIONS),
    (Family::Conditional, conditional::FUNCTIONS),
    (Family::Numeric, conditional::DIVISIONS),
    (Family::String, collation::FUNCTIONS),
    (Family::String, like::FUNCTIONS),
    (Family::Context, context::FUNCTIONS),
    (Family::Conversion, conversion::FUNCTIONS),
    (Family::SemiStructured, semi_structured::FUNCTIONS),
];

#[derive(Clone, Copy)]
pub(crate) struct Function {
    pub entry: Entry,
    family: Family,
    definition: Definition,
}

#[derive(Clone, Copy)]
enum Definition {
    Composed(Build),
    Computed(kernels::Definition),
}

fn all() -> impl Iterator<Item = Function> {
    let composed = COMPOSED.iter().flat_map(|&(family, functions)| {
        functions.iter().map(move |&(entry, build)| Function {
            entry: Entry(entry),
            family,
            definition: Definition::Composed(build),
        })
    });
    let computed = kernels::FUNCTIONS.iter().flat_map(|&(family, functions)| {
        functions.iter().map(move |function| Function {
            entry: function.entry,
            family,
            definition: Definition::Computed(function.definition),
        })
    });
    composed.chain(computed)
}

/// Looks up an upper-case name.
pub(crate) fn find(name: &str) -> Option<&'static Function> {
    static BY_NAME: LazyLock<HashMap<&str, Function>> = LazyLock::new(|| {
        all().flat_map(|function| function.entry.names().map(move |name| (name, function))).collect()
    });
    BY_NAME.get(name)
}

pub(crate) fn is_aggregate(name: &str) -> bool {
    find(name).is_some_and(Function::is_aggregate)
}

impl Function {
    /// Whether it takes DISTINCT and OVER, and no aggregate among its arguments.
    pub fn is_aggregate(&self) -> bool {
        self.family == Family::Aggregate
            || matches!(self.definition, Definition::Computed(kernels::Definition::Aggregate(_)))
    }

    pub fn bind(&self, call: Call) -> Result<Scalar> {
        let (given, name, arity) = (call.args.len(), call.name, self.entry.arity());
        if !arity.contains(&given) {
            let (problem, expected) = if given < *arity.start() {
                ("not enough", arity.start())
            } else {
                ("too many", arity.end())
            };
            let message =
                format!("{problem} arguments for function [{name}], expected {expected}, got {given}");
            return Err(Error::compilation(ErrorCode::ArgumentCount, message));
        }
        match self.definition {
            Definition::Computed(kernels::Definition::Aggregate(define)) => call.fold(define),
            _ if !call.order.is_empty() => Err(kernels::no_order(name)),
            Definition::Computed(kernels::Definition::Scalar(define)) => {
                Call { args: collation::prepare(name, call.args)?, ..call }.kernel(&define, Recipe::BuiltIn)
            }
            Definition::Composed(build) => build(&call),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Call<'a> {
    /// The name that the function was called by, in upper case.
    pub name: &'a str,
    pub args: Vec<Scalar>,
    pub distinct: bool,
    /// Whether OVER follows, with a frame of ROWS or of the whole partition.
    pub is_window: bool,
    /// WITHIN GROUP.
    pub order: Vec<SortKey>,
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

    /// A plain call of another built-in function.
    fn other(&self, name: &str, args: Vec<Scalar>) -> Result<Scalar> {
        let function = find(name).ok_or_else(|| Error::internal(format_args!("{name} is not registered")))?;
        function.bind(Call { name, args, distinct: false, order: Vec::new(), ..*self })
    }

    /// A constant text that still reads the argument, so that an aggregate there makes the query one.
    fn about_argument(&self, text: Value) -> Scalar {
        let text = Scalar::literal(text, SqlType::TEXT);
        Scalar::choose(self.arg(0).test_null(), text.clone(), text)
    }

    fn wrong_types(&self) -> Error {
        argument_types(self.name, self.args.iter().map(|arg| arg.sql_type))
    }
}
