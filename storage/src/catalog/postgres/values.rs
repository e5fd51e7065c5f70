//! The catalog's SQL and values as PostgreSQL takes and gives them.

use std::fmt;

use bytes::{Buf, BufMut, BytesMut};
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use crate::catalog::sql::{FromCell, OwnedCell, Params};

type Fault = Box<dyn std::error::Error + Sync + Send>;

/// PostgreSQL's text holds no NUL. These stand for it and for their own first character, and sort as those do.
const ESCAPES: [(&str, &str); 2] = [("\u{1}", "\u{1}\u{2}"), ("\0", "\u{1}\u{1}")];

/// The statement with `$1` for `?1`.
pub(super) fn statement(sql: &str) -> String {
    sql.replace('?', "$")
}

/// The script with its text columns in bytewise order, whatever the database's locale.
pub(super) fn script(sql: &str) -> String {
    sql.replace(" WITHOUT ROWID", "").replace(" TEXT", " TEXT COLLATE \"C\"")
}

pub(super) struct Param(Option<OwnedCell>);

impl Param {
    pub(super) fn all(params: Params) -> Vec<Self> {
        params.iter().map(|param| Self(OwnedCell::from_cell(param.to_param()))).collect()
    }

    /// The server infers that of a NULL.
    pub(super) fn sql_type(&self) -> Type {
        match self.0 {
            None => Type::UNKNOWN,
            Some(OwnedCell::Integer(_)) => Type::INT8,
            Some(OwnedCell::Text(_)) => Type::TEXT,
            Some(OwnedCell::Blob(_)) => Type::BYTEA,
        }
    }
}

/// The client library may log parameters.
impl fmt::Debug for Param {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.sql_type().fmt(f)
    }
}

impl ToSql for Param {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Fault> {
        match &self.0 {
            None => return Ok(IsNull::Yes),
            Some(OwnedCell::Integer(number)) => out.put_i64(*number),
            Some(OwnedCell::Text(text)) if text.bytes().any(|byte| byte <= 1) => {
                let escaped =
                    ESCAPES.iter().fold(text.clone(), |text, (plain, escape)| text.replace(plain, escape));
                out.put_slice(escaped.as_bytes());
            }
            Some(OwnedCell::Text(text)) => out.put_slice(text.as_bytes()),
            Some(OwnedCell::Blob(bytes)) => out.put_slice(bytes),
        }
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl FromSql<'_> for OwnedCell {
    fn from_sql(sql_type: &Type, raw: &[u8]) -> Result<Self, Fault> {
        Ok(match *sql_type {
            Type::BOOL => Self::Integer(bool::from_sql(sql_type, raw)?.into()),
            Type::INT4 => Self::Integer(i32::from_sql(sql_type, raw)?.into()),
            Type::INT8 => Self::Integer(i64::from_sql(sql_type, raw)?),
            Type::NUMERIC => Self::Integer(whole_number(raw).ok_or("a sum is no 64-bit integer")?),
            Type::BYTEA => Self::Blob(raw.to_vec()),
            Type::TEXT | Type::NAME => match str::from_utf8(raw)? {
                text if raw.contains(&1) => Self::Text(
                    ESCAPES
                        .iter()
                        .rfold(text.to_owned(), |text, (plain, escape)| text.replace(escape, plain)),
                ),
                text => Self::Text(text.to_owned()),
            },
            // What a function such as `pg_notify` gives.
            Type::VOID => Self::Text(String::new()),
            _ => return Err(format!("the catalog has no use for {sql_type}").into()),
        })
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

/// A NUMERIC is four 16-bit fields and then digits of base 10,000, without the zeros at their end.
fn whole_number(mut raw: &[u8]) -> Option<i64> {
    let mut next = || raw.try_get_i16().ok();
    let (digits, weight, sign, _scale) = (next()?, next()?, next()?, next()?);
    let sign = match sign {
        0 if digits <= weight + 1 => 1,
        0x4000 if digits <= weight + 1 => -1,
        _ => return None,
    };
    (0..=weight)
        .try_fold(0_i64, |sum, _| sum.checked_mul(10_000)?.checked_add(sign * i64::from(next().unwrap_or(0))))
}
