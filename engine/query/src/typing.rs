//! Snowflake's rules for implicit casts and result types. Every operator and function builds its
//! scalars through a [`Typer`], so each rule is written once.

use std::cell::Cell;
use std::sync::Arc;

use datafusion::logical_expr::Operator;
pub(crate) use moulin_kernels::argument_types;
use moulin_types::cast::{CastMode, can_cast, cast_value};
use moulin_types::{Error, ErrorCode, Result, SqlType, TextFormats, Value, decimal, parse};

use crate::tree::{Arithmetic, Collated, Op, Scalar, StoredPaths};

/// What a VARCHAR becomes when it meets a number.
const TEXT_AS_NUMBER: SqlType = SqlType::Number { precision: 18, scale: 5 };
/// Multiplication and division stop adding decimals here.
const DERIVED_SCALE_MAX: u8 = 12;
const SCALE_MAX: u8 = 37;

pub(crate) struct Typer {
    pub formats: Arc<TextFormats>,
    /// The statement's own, which a materialized view's query replaces in `formats` while it is bound.
    pub statement_formats: Arc<TextFormats>,
    pub paths: StoredPaths,
    /// Why a constant may be another the next time, though no table has changed. It follows "The query".
    pub fleeting: Cell<Option<&'static str>>,
}

impl Typer {
    pub fn new(formats: Arc<TextFormats>) -> Self {
        let statement_formats = Arc::clone(&formats);
        Self { formats, statement_formats, paths: StoredPaths::default(), fleeting: Cell::new(None) }
    }

    pub fn cast(&self, value: Scalar, to: SqlType) -> Result<Scalar> {
        self.cast_as(value, to, CastMode::Strict)
    }

    pub fn cast_as(&self, value: Scalar, to: SqlType, mode: CastMode) -> Result<Scalar> {
        let from = value.sql_type;
        if from == to {
            return Ok(value);
        }
        if from != SqlType::Null && !can_cast(from, to) {
            let message = format!("Can not convert a value of type [{from}] into type [{to}]");
            return Err(Error::compilation(ErrorCode::CannotCast, message));
        }
        let folded = match value.as_literal() {
            Some(Value::Null) => Some(Value::Null),
            // A cast that fails is left in place, since no row may ever reach it.
            Some(literal) => cast_value(literal, from, to, &self.formats, mode).ok(),
            None => None,
        };
        Ok(match folded {
            Some(literal) => Scalar::literal(literal, to),
            None => Scalar::new(Op::Cast(mode, Arc::clone(&self.formats)), vec![value], to),
        })
    }

    /// The value as it is stored in a table's column.
    pub fn assign(&self, value: Scalar, to: SqlType, column: &str) -> Result<Scalar> {
        let from = value.sql_type;
        let is_text_as_variant = matches!(from, SqlType::Varchar { .. }) && to.is_semi_structured();
        if value.as_literal() == Some(&Value::Null) {
            Ok(Scalar::null(to))
        } else if from == SqlType::Null || (can_cast(from, to) && !is_text_as_variant) {
            self.cast_as(value, to, CastMode::Assign)
        } else {
            let message = format!(
                "Expression type does not match column data type, expecting {to} but got {from} for column {column}"
            );
            Err(Error::compilation(ErrorCode::InsertType, message))
        }
    }

    pub fn condition(&self, value: Scalar) -> Result<Scalar> {
        self.cast(value, SqlType::Boolean)
    }

    /// The value as a VARCHAR of any length.
    pub fn text(&self, value: Scalar) -> Result<Scalar> {
        match value.sql_type {
            SqlType::Varchar { .. } => Ok(value),
            _ => self.cast(value, SqlType::TEXT),
        }
    }

    /// The value as a NUMBER or a FLOAT, or `None` if its type has no arithmetic.
    pub fn numeric(&self, value: Scalar) -> Option<Scalar> {
        match value.sql_type {
            SqlType::Number { .. } | SqlType::Float => Some(value),
            SqlType::Null => self.cast(value, SqlType::Number { precision: 1, scale: 0 }).ok(),
            SqlType::Varchar { .. } => {
                text_as_number(&value).or_else(|| self.cast(value, TEXT_AS_NUMBER).ok())
            }
            SqlType::Variant => self.cast(value, SqlType::Float).ok(),
            _ => None,
        }
    }

    /// Casts alternatives, such as the branches of a CASE, to the one type that holds them all.
    pub fn unify(&self, values: Vec<Scalar>) -> Result<Vec<Scalar>> {
        let values = read_numeric_text(values);
        let sql_type = fold_types(&values, common_type)?;
        self.collate_alike(values.into_iter().map(|value| self.cast(value, sql_type)).collect::<Result<_>>()?)
    }

    /// The same text under another collation. It is a node of its own, so that no rewrite loses it.
    pub fn collate(&self, text: Scalar, collation: Option<Arc<Collated>>) -> Scalar {
        if text.collation == collation {
            return text;
        }
        let sql_type = text.sql_type;
        let mut collated =
            Scalar::new(Op::Cast(CastMode::Strict, Arc::clone(&self.formats)), vec![text], sql_type);
        collated.collation = collation;
        collated
    }

    /// For values of one type.
    fn collate_alike(&self, values: Vec<Scalar>) -> Result<Vec<Scalar>> {
        let shared = shared_collation(&values)?;
        Ok(values.into_iter().map(|value| self.collate(value, shared.clone())).collect())
    }

    /// Casts values so that they compare with each other. NUMBERs keep their own scales.
    pub fn comparable(&self, values: Vec<Scalar>) -> Result<Vec<Scalar>> {
        let values = read_numeric_text(values);
        let sql_type = fold_types(&values, comparison_type)?;
        let cast = |value: Scalar| match (value.sql_type, sql_type) {
            (SqlType::Number { .. }, SqlType::Number { .. }) => Ok(value),
            (SqlType::Varchar { .. }, SqlType::Number { scale, .. }) => {
                self.cast(value, widest_number(scale))
            }
            (SqlType::Null, SqlType::Number { .. }) => self.cast(value, SqlType::INTEGER),
            _ => self.cast(value, sql_type),
        };
        self.collate_alike(values.into_iter().map(cast).collect::<Result<_>>()?)
    }

    pub fn compare(&self, left: Scalar, operator: Operator, right: Scalar) -> Result<Scalar> {
        Ok(Scalar::predicate(Op::Compare(operator), self.comparable(vec![left, right])?))
    }

    pub fn case(&self, branches: Vec<(Scalar, Scalar)>, otherwise: Scalar) -> Result<Scalar> {
        let (conditions, mut results): (Vec<_>, Vec<_>) = branches.into_iter().unzip();
        results.push(otherwise);
        let mut results = self.unify(results)?;
        let otherwise = results.pop().expect("pushed above");
        if conditions.is_empty() {
            return Ok(otherwise);
        }
        let sql_type = otherwise.sql_type;
        let mut args = Vec::with_capacity(2 * conditions.len() + 1);
        for (condition, result) in conditions.into_iter().zip(results) {
            args.extend([self.condition(condition)?, result]);
        }
        args.push(otherwise);
        Ok(Scalar::new(Op::Case, args, sql_type))
    }

    pub fn coalesce(&self, values: Vec<Scalar>) -> Result<Scalar> {
        // Casting first makes a JSON null that becomes SQL NULL fall through to the next value.
        let mut values = self.unify(values)?;
        let last = values.pop().unwrap_or_else(|| Scalar::null(SqlType::Null));
        let branches = values.into_iter().map(|value| (value.clone().test_null().negate_if(true), value));
        self.case(branches.collect(), last)
    }

    pub fn arithmetic(&self, left: Scalar, operation: Arithmetic, right: Scalar) -> Result<Scalar> {
        let types = [left.sql_type, right.sql_type];
        let (Some(left), Some(right)) = (self.numeric(left), self.numeric(right)) else {
            return Err(argument_types(operation.symbol(), types));
        };
        let (args, sql_type) = match (digits(left.sql_type), digits(right.sql_type)) {
            (Some(a), Some(b)) => (vec![left, right], arithmetic_type(a, operation, b)),
            _ => (vec![self.cast(left, SqlType::Float)?, self.cast(right, SqlType::Float)?], SqlType::Float),
        };
        Ok(Scalar::new(Op::Arithmetic(operation), args, sql_type))
    }

    pub fn negate(&self, value: Scalar) -> Result<Scalar> {
        let given = value.sql_type;
        let value = self.numeric(value).ok_or_else(|| argument_types("NEGATE", [given]))?;
        let sql_type = value.sql_type;
        if let Some(Value::Number(number)) = value.as_literal() {
            return Ok(Scalar::literal(Value::Number(-number), sql_type));
        }
        let product = self.arithmetic(value, Arithmetic::Multiply, Scalar::integer(-1))?;
        Ok(Scalar::new(product.op, product.args, sql_type))
    }
}

impl Arithmetic {
    fn symbol(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Subtract => "-",
            Self::Multiply => "*",
            Self::Divide => "/",
            Self::Modulo => "%",
        }
    }
}

/// The collation that decides when these values meet.
pub(crate) fn shared_collation(values: &[Scalar]) -> Result<Option<Arc<Collated>>> {
    let Some(shared) = Collated::strongest(values.iter().map(|value| &value.collation)) else {
        return Ok(None);
    };
    let mut all = values.iter().filter_map(|value| value.collation.as_ref());
    match all.find(|other| other.is_explicit == shared.is_explicit && other.collation != shared.collation) {
        None => Ok(Some(shared)),
        Some(other) => {
            let (a, b) = (other.collation.specification(), shared.collation.specification());
            Err(Error::compilation(
                ErrorCode::IncompatibleCollations,
                format!("Incompatible collations: '{a}' and '{b}'"),
            ))
        }
    }
}

/// The number that `text` spells, in the smallest NUMBER that holds it exactly.
pub(crate) fn exact_number(text: &str) -> Option<Scalar> {
    let (mantissa, exponent) = text.trim().split_once(['e', 'E']).unwrap_or((text.trim(), "0"));
    let decimals = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.trim_end_matches('0').len());
    let scale = i64::try_from(decimals).ok()?.checked_sub(exponent.parse().ok()?)?;
    let scale = u8::try_from(scale.max(0)).ok().filter(|scale| *scale <= SCALE_MAX)?;
    let unscaled = parse::number(text.as_bytes(), SqlType::PRECISION_MAX, scale).ok()?;
    let (unscaled, scale) = decimal::normalize(unscaled, scale);
    let precision = decimal::digit_count(unscaled).max(scale + 1);
    Some(Scalar::literal(Value::Number(unscaled), SqlType::Number { precision, scale }))
}

fn text_as_number(value: &Scalar) -> Option<Scalar> {
    match value.as_literal() {
        Some(Value::Text(text)) => exact_number(text),
        _ => None,
    }
}

/// Beside a NUMBER, a text literal is the number that it spells, with all of its digits.
fn read_numeric_text(values: Vec<Scalar>) -> Vec<Scalar> {
    if !values.iter().any(|value| matches!(value.sql_type, SqlType::Number { .. })) {
        return values;
    }
    values.into_iter().map(|value| text_as_number(&value).unwrap_or(value)).collect()
}

fn fold_types(values: &[Scalar], merge: fn(SqlType, SqlType) -> Option<SqlType>) -> Result<SqlType> {
    values.iter().try_fold(SqlType::Null, |so_far, value| {
        merge(so_far, value.sql_type).ok_or_else(|| {
            let message = format!("incompatible types: [{}] and [{so_far}]", value.sql_type);
            Error::compilation(ErrorCode::CannotCast, message)
        })
    })
}

/// A NUMBER's digits before and after the point.
fn digits(sql_type: SqlType) -> Option<(u8, u8)> {
    match sql_type {
        SqlType::Number { precision, scale } => Some((precision - scale, scale)),
        _ => None,
    }
}

fn number(leading: u8, scale: u8) -> SqlType {
    SqlType::Number { precision: (leading + scale).min(SqlType::PRECISION_MAX), scale }
}

fn widest_number(scale: u8) -> SqlType {
    SqlType::Number { precision: SqlType::PRECISION_MAX, scale }
}

fn arithmetic_type((l1, s1): (u8, u8), operation: Arithmetic, (l2, s2): (u8, u8)) -> SqlType {
    match operation {
        Arithmetic::Add | Arithmetic::Subtract => number(l1.max(l2) + 1, s1.max(s2)),
        Arithmetic::Multiply => number(l1 + l2, (s1 + s2).min(s1.max(s2).max(DERIVED_SCALE_MAX))),
        Arithmetic::Divide => number(l1 + s2, s1.max((s1 + 6).min(DERIVED_SCALE_MAX))),
        Arithmetic::Modulo => number(l1.max(l2), s1.max(s2)),
    }
}

fn common_type(a: SqlType, b: SqlType) -> Option<SqlType> {
    use SqlType::{
        Array, Binary, Boolean, Date, Float, Null, Number, Object, Time, Timestamp, Varchar, Variant,
    };
    // Types order as they are declared, so each pair needs one arm.
    Some(match (a.min(b), a.max(b)) {
        (a, b) if a == b => a,
        (Null, other) => other,
        (a @ Number { .. }, b @ Number { .. }) => {
            let ((l1, s1), (l2, s2)) = (digits(a)?, digits(b)?);
            number(l1.max(l2), s1.max(s2))
        }
        (Varchar { .. }, longer @ Varchar { .. })
        | (Binary { .. }, longer @ Binary { .. })
        | (Time { .. }, longer @ Time { .. }) => longer,
        (Timestamp { scale: s1, .. }, Timestamp { kind, scale: s2 }) => Timestamp { kind, scale: s1.max(s2) },
        (Date, timestamp @ Timestamp { .. }) => timestamp,
        (Boolean, Number { .. } | Varchar { .. }) => Boolean,
        (Number { .. }, Float) | (Float, Varchar { .. }) => Float,
        (number @ Number { .. }, Varchar { .. }) => common_type(number, TEXT_AS_NUMBER)?,
        (Varchar { .. }, Date) | (Date, Variant) => Date,
        (Varchar { .. }, Time { .. }) | (Time { .. }, Variant) => SqlType::TIME,
        (Varchar { .. }, Timestamp { kind, .. }) | (Timestamp { kind, .. }, Variant) => {
            Timestamp { kind, scale: 9 }
        }
        (Varchar { .. }, Variant) => SqlType::TEXT,
        (Boolean | Number { .. } | Float, Variant) | (Variant, Object | Array) => Variant,
        _ => return None,
    })
}

/// A VARIANT that is compared with another type is cast to that type.
fn comparison_type(a: SqlType, b: SqlType) -> Option<SqlType> {
    match (a.min(b), a.max(b)) {
        (other @ (SqlType::Boolean | SqlType::Float), SqlType::Variant) => Some(other),
        // The extra decimals keep `v:price > 10` true of 10.4.
        (SqlType::Number { scale, .. }, SqlType::Variant) => {
            Some(widest_number(scale.max(DERIVED_SCALE_MAX)))
        }
        _ => common_type(a, b),
    }
}
