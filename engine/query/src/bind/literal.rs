//! Literals and bind variables.

use moulin_sql::ast;
use moulin_types::{Error, Result, SqlType, TextFormats, Value};

use super::{Binder, brief};
use crate::lower;
use crate::tree::Scalar;
use crate::typing::{Typer, exact_number};

impl Binder<'_> {
    pub(super) fn literal(&self, literal: &ast::Value) -> Result<Scalar> {
        match literal {
            ast::Value::Null => Ok(Scalar::null(SqlType::Null)),
            ast::Value::Boolean(value) => Ok(Scalar::boolean(*value)),
            ast::Value::SingleQuotedString(text) => Ok(Scalar::text(text)),
            ast::Value::Number(digits, false) => match exact_number(digits) {
                Some(number) => Ok(number),
                // Past 38 digits, a whole number is out of range and any other is a FLOAT.
                None if digits.contains(['.', 'e', 'E']) => read_as(digits, SqlType::Float),
                None => read_as(digits, SqlType::INTEGER),
            },
            ast::Value::HexStringLiteral(digits) => read_as(digits, SqlType::BYTES),
            ast::Value::Placeholder(name) => {
                let position = name.strip_prefix(':').and_then(|digits| digits.parse::<usize>().ok());
                let bound = position.and_then(|position| self.context.binds.get(position.checked_sub(1)?));
                let Some(bound) = bound else { return self.named_bind(name) };
                let sql_type = if bound.value == Value::Null { SqlType::Null } else { bound.sql_type };
                Ok(Scalar::literal(bound.value.clone(), sql_type))
            }
            other => Err(Error::unsupported(brief(other))),
        }
    }
}

/// Reads a literal's text, which no session setting affects.
fn read_as(text: &str, sql_type: SqlType) -> Result<Scalar> {
    let typer = Typer::new(TextFormats::standard().clone());
    Ok(Scalar::literal(lower::constant(&typer.cast(Scalar::text(text), sql_type)?)?, sql_type))
}
