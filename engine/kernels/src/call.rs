//! One call of a function while it is being bound.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::ArrayRef;
use moulin_types::{Error, ErrorCode, Result, SqlType, TextFormats, Value};

use crate::Collation;
use crate::out::Out;
use crate::row::{Batch, Row, Shape};

/// The expressions of a call, which belong to the binder.
pub trait Arguments {
    fn types(&self) -> Vec<SqlType>;

    fn collation(&self, index: usize) -> Option<Collation>;

    fn coerce(&mut self, index: usize, coercion: Coercion) -> Result<()>;

    /// Casts the arguments from `first` on to the one type that holds them all.
    fn unify(&mut self, first: usize) -> Result<()>;

    /// `None` if the argument may differ from row to row.
    fn constant(&self, index: usize) -> Option<Result<Value>>;

    /// Adds an integer argument that is new in every row. Calls with one seed share their values.
    fn draw(&mut self, seed: Option<u64>, source: Source);
}

/// Gives a value for each of so many rows.
pub type Source = Arc<dyn Fn(usize) -> Result<Vec<i64>> + Send + Sync>;

#[derive(Clone, Copy)]
pub enum Coercion {
    Cast(SqlType),
    TryCast(SqlType),
    /// To a NUMBER or a FLOAT, as for arithmetic.
    Numeric,
}

/// One key of WITHIN GROUP. Its value is among the arguments, after the call's own.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct SortKey {
    pub argument: usize,
    pub ascending: bool,
    pub nulls_first: bool,
}

/// What a parameter accepts, and what the argument becomes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Takes {
    Any,
    Text,
    Binary,
    /// Text or BINARY.
    Bytes,
    /// Text or BINARY, the same for all such parameters of the call.
    Alike,
    Integer,
    Float,
    /// A NUMBER or a FLOAT.
    Numeric,
    Boolean,
    /// Any value, as a VARIANT.
    Variant,
    /// Only a VARIANT, an OBJECT or an ARRAY.
    SemiStructured,
    Array,
    Object,
    /// A DATE, TIME or TIMESTAMP.
    Temporal,
    /// A DATE or TIMESTAMP.
    Dated,
}

pub struct Call<'a> {
    /// The name that the function was called by, in upper case.
    pub(crate) name: &'a str,
    pub(crate) formats: &'a Arc<TextFormats>,
    /// A definition that deals with DISTINCT or WITHIN GROUP takes them from here.
    pub(crate) distinct: bool,
    pub(crate) order: Vec<SortKey>,
    arguments: &'a mut dyn Arguments,
    /// The types of the call's own arguments as they were written.
    given: Vec<SqlType>,
}

type Compute = dyn Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync;
type ComputeRow = dyn Fn(Row, &mut Out) -> Result<()> + Send + Sync;

/// A function from columns of one length, of which there must be at least one, to another.
pub struct Kernel {
    pub result: SqlType,
    pub form: ResultForm,
    pub compute: Arc<Compute>,
}

/// When every result is known to fit the narrow form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum ResultForm {
    /// When the type says so.
    OfType,
    Narrow,
    /// Also when this argument is narrow.
    OfArgument(usize),
}

impl Kernel {
    pub(crate) fn in_form(self, form: ResultForm) -> Self {
        Self { form, ..self }
    }
}

pub fn argument_types(function: &str, types: impl IntoIterator<Item = SqlType>) -> Error {
    let types: Vec<_> = types.into_iter().map(|sql_type| sql_type.to_string()).collect();
    let message = format!("Invalid argument types for function '{function}': ({})", types.join(", "));
    Error::compilation(ErrorCode::ArgumentTypes, message)
}

pub(crate) fn bad_value(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::BadValue, message)
}

pub(crate) const fn integer(precision: u8) -> SqlType {
    SqlType::Number { precision, scale: 0 }
}

impl<'a> Call<'a> {
    pub fn new(name: &'a str, formats: &'a Arc<TextFormats>, arguments: &'a mut dyn Arguments) -> Self {
        Self { name, formats, distinct: false, order: Vec::new(), given: arguments.types(), arguments }
    }

    #[must_use]
    pub fn grouped(mut self, distinct: bool, order: Vec<SortKey>) -> Self {
        self.given.truncate(self.given.len() - order.len());
        Self { distinct, order, ..self }
    }

    pub(crate) fn len(&self) -> usize {
        self.given.len()
    }

    pub(crate) fn sql_type(&self, index: usize) -> SqlType {
        self.arguments.types()[index]
    }

    pub(crate) fn is_binary(&self, index: usize) -> bool {
        matches!(self.given.get(index), Some(SqlType::Binary { .. }))
    }

    pub(crate) fn wrong_types(&self) -> Error {
        argument_types(self.name, self.given.iter().copied())
    }

    /// Coerces each argument to its parameter. The last parameter stands for all further ones.
    pub(crate) fn takes(&mut self, parameters: &[Takes]) -> Result<()> {
        let parameter = |index: usize| parameters[index.min(parameters.len() - 1)];
        let is_binary =
            (0..self.len()).any(|index| parameter(index) == Takes::Alike && self.is_binary(index));
        for (index, given) in self.arguments.types().into_iter().enumerate().take(self.len()) {
            let takes = match parameter(index) {
                Takes::Alike if is_binary => Takes::Binary,
                other => other,
            };
            self.take_from(index, given, takes)?;
        }
        Ok(())
    }

    pub(crate) fn take(&mut self, index: usize, takes: Takes) -> Result<()> {
        self.take_from(index, self.sql_type(index), takes)
    }

    fn take_from(&mut self, index: usize, given: SqlType, takes: Takes) -> Result<()> {
        use SqlType::{Array, Binary, Date, Null, Number, Object, Time, Timestamp, Varchar, Variant};
        let to = match (takes, given) {
            (Takes::Any, Null) => SqlType::TEXT,
            (Takes::Any, _)
            | (Takes::Text | Takes::Bytes | Takes::Alike, Varchar { .. })
            | (Takes::Binary | Takes::Bytes, Binary { .. })
            | (Takes::Integer, Number { scale: 0, .. })
            | (Takes::Temporal | Takes::Dated, Date | Timestamp { .. })
            | (Takes::Temporal, Time { .. }) => return Ok(()),
            (Takes::Text | Takes::Bytes | Takes::Alike, Binary { .. } | Object | Array) => {
                return Err(self.wrong_types());
            }
            (Takes::Text | Takes::Bytes | Takes::Alike, _) => SqlType::TEXT,
            (Takes::Binary, Null | Variant) => SqlType::BYTES,
            (Takes::Integer, _) => SqlType::INTEGER,
            (Takes::Float, _) => SqlType::Float,
            (Takes::Numeric, _) => return self.coerce(index, Coercion::Numeric),
            (Takes::Boolean, _) => SqlType::Boolean,
            (Takes::Variant, _) | (Takes::SemiStructured, Null | Variant | Object | Array) => Variant,
            (Takes::Array, _) => Array,
            (Takes::Object, _) => Object,
            (Takes::Temporal | Takes::Dated, Null | Varchar { .. } | Variant) => SqlType::TIMESTAMP_NTZ,
            _ => return Err(self.wrong_types()),
        };
        self.cast(index, to)
    }

    pub(crate) fn cast(&mut self, index: usize, to: SqlType) -> Result<()> {
        self.coerce(index, Coercion::Cast(to))
    }

    pub(crate) fn coerce(&mut self, index: usize, coercion: Coercion) -> Result<()> {
        self.arguments.coerce(index, coercion).map_err(|_| self.wrong_types())
    }

    /// Casts the arguments from `first` on to the one type that holds them all, and returns that.
    pub(crate) fn unify(&mut self, first: usize) -> Result<SqlType> {
        self.arguments.unify(first)?;
        (first..self.len()).try_for_each(|index| self.take(index, Takes::Any))?;
        Ok(self.sql_type(first))
    }

    /// Adds an argument that is a new 64-bit integer in every row, and returns its index.
    pub(crate) fn draw(&mut self, seed: Option<u64>, source: Source) -> usize {
        self.arguments.draw(seed, source);
        self.arguments.types().len() - 1
    }

    /// The value of an argument, if the call has it and it is constant.
    pub(crate) fn known(&self, index: usize) -> Option<Value> {
        (index < self.len()).then(|| self.arguments.constant(index)?.ok())?
    }

    /// The value of an argument that must be constant, or `None` if the call stops before it.
    pub(crate) fn constant(&mut self, index: usize, sql_type: SqlType) -> Result<Option<Value>> {
        if index >= self.len() {
            return Ok(None);
        }
        self.cast(index, sql_type)?;
        let varies = || self.bad_argument(index, "needs to be constant");
        self.arguments.constant(index).ok_or_else(varies)?.map(Some)
    }

    pub fn constant_text(&mut self, index: usize) -> Result<Option<String>> {
        match self.constant(index, SqlType::TEXT)? {
            None => Ok(None),
            Some(Value::Text(text)) => Ok(Some(text)),
            Some(_) => Err(self.wrong_types()),
        }
    }

    pub fn constant_integer(&mut self, index: usize, allowed: RangeInclusive<i64>) -> Result<Option<i64>> {
        let Some(value) = self.constant(index, SqlType::INTEGER)? else { return Ok(None) };
        let number = if let Value::Number(number) = value { i64::try_from(number).ok() } else { None };
        number.filter(|number| allowed.contains(number)).map(Some).ok_or_else(|| {
            self.bad_argument(index, &format!("must be from {} to {}", allowed.start(), allowed.end()))
        })
    }

    /// The position in `words` of a constant argument, in any letter case.
    pub fn constant_word(&mut self, index: usize, words: &[&str]) -> Result<Option<usize>> {
        let Some(given) = self.constant_text(index)? else { return Ok(None) };
        let position = words.iter().position(|word| word.eq_ignore_ascii_case(&given));
        position.map(Some).ok_or_else(|| self.bad_argument(index, &format!("must be {}", words.join(" or "))))
    }

    /// The NUMBER whose precision and scale the arguments from `first` on give.
    pub fn number_type(&mut self, first: usize) -> Result<SqlType> {
        let precision = self.constant_integer(first, 1..=38)?.unwrap_or(38);
        let scale = self.constant_integer(first + 1, 0..=precision.min(37))?.unwrap_or(0);
        Ok(SqlType::Number { precision: precision as u8, scale: scale as u8 })
    }

    pub(crate) fn bad_argument(&self, index: usize, problem: &str) -> Error {
        Error::invalid(format!("argument {} to function {} {problem}", index + 1, self.name))
    }

    pub(crate) fn shape(&self) -> Shape {
        let types = self.arguments.types();
        let collations = (0..types.len()).map(|index| self.arguments.collation(index)).collect();
        Shape { types, collations, given: self.len(), formats: Arc::clone(self.formats) }
    }

    /// A kernel that is NULL wherever an argument is, and wherever `compute` gives `out` nothing. Under a
    /// name that starts with `TRY_`, it is also NULL where `compute` fails.
    pub(crate) fn strict(
        &self,
        result: SqlType,
        compute: impl Fn(Row, &mut Out) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Kernel> {
        Ok(self.kernel(result, true, Box::new(compute)))
    }

    /// A kernel that also sees the rows with NULL arguments.
    pub(crate) fn lenient(
        &self,
        result: SqlType,
        compute: impl Fn(Row, &mut Out) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Kernel> {
        Ok(self.kernel(result, false, Box::new(compute)))
    }

    /// The one loop that runs every kernel, so that it is compiled once.
    fn kernel(&self, result: SqlType, is_strict: bool, compute: Box<ComputeRow>) -> Kernel {
        let (shape, is_try) = (self.shape(), self.name.starts_with("TRY_"));
        let compute = move |arrays: &[ArrayRef]| {
            let (batch, rows) = (Batch::new(&shape, arrays), arrays[0].len());
            let mut out = Out::new(result, rows);
            for index in 0..rows {
                let row = batch.row(index);
                if !(is_strict && row.has_null()) {
                    match compute(row, &mut out) {
                        Err(error) if !is_try => return Err(error),
                        _ => {}
                    }
                }
                out.end_row(index);
            }
            Ok(out.finish())
        };
        Kernel { result, form: ResultForm::OfType, compute: Arc::new(compute) }
    }
}
