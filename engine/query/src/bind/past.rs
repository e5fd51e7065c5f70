//! AT, BEFORE and CHANGES after a table's name. On a view they apply to every table that it reads.

use std::sync::{Arc, LazyLock};

use jiff::{SignedDuration, Timestamp};
use moulin_sql::{ast, object_name};
use moulin_storage::ObjectId;
use moulin_types::cast::{CastMode, cast_value};
use moulin_types::{Error, ObjectName, Result, SqlType, TextFormats, TimestampKind, TypedValue, Value};

use super::call::named_argument;
use super::source::BoundTable;
use super::{Binder, BoundQuery, brief, refuse};
use crate::formula::NoNames;
use crate::{BindContext, Lens, Moment, Point, Table, TableRef};

/// How the binder looks at the tables of the view that it is in.
#[derive(Default)]
pub(super) struct Outlook {
    lens: Option<Lens>,
    /// The tables and views that have been met under [`Lens::Outline`].
    reads: Vec<ObjectId>,
}

impl Binder<'_> {
    pub(super) fn look_up(&mut self, name: &ObjectName) -> Result<Table> {
        let Some(lens) = self.outlook.lens.clone() else {
            return self.context.names.table(&TableRef::Named(name.clone()));
        };
        let table = self.context.names.table(&TableRef::Through(name.clone(), lens))?;
        self.outlook.reads.extend(id_of(&table));
        Ok(table)
    }

    pub(super) fn versioned_table(
        &mut self,
        name: &ObjectName,
        version: &ast::TableVersion,
    ) -> Result<BoundTable> {
        self.refuse_if_tracked("AT, BEFORE or CHANGES")?;
        self.refuse_in_derivation("AT, BEFORE or CHANGES")?;
        let is_cte = name.schema.is_none() && self.ctes.iter().any(|(cte, _)| *cte == name.name);
        refuse([(is_cte, "time travel on a CTE")])?;
        let lens = match version {
            ast::TableVersion::Function(call) => Lens::At(self.moment(call)?),
            ast::TableVersion::Changes { changes, at, end } => Lens::Changes {
                append_only: is_append_only(changes)?,
                start: self.moment(at)?,
                end: end.as_ref().map(|end| self.clause(end, &["END"])).transpose()?,
            },
            other => return Err(Error::unsupported(brief(other))),
        };
        let table = self.context.names.table(&TableRef::Through(name.clone(), lens.clone()))?;
        let lens = matches!(lens, Lens::At(_)).then_some(lens);
        Ok(self.open_with(Outlook { lens, reads: Vec::new() }, table)?.0)
    }

    /// Whether this is within a table or view whose changes are asked for.
    pub(super) fn is_tracked(&self) -> bool {
        matches!(self.outlook.lens, Some(Lens::Outline)) && !self.is_derivation
    }

    /// Fails within a view whose changes are asked for.
    pub(super) fn refuse_if_tracked(&self, what: &str) -> Result<()> {
        if self.is_tracked() { Err(super::changes::untrackable(what)) } else { Ok(()) }
    }

    pub(super) fn refuse_in_derivation(&self, what: &str) -> Result<()> {
        refuse([(self.is_derivation, &format!("{what} in a dynamic table or materialized view"))])
    }

    /// A derived table's query over empty tables, and a binder that goes on with it but knows no names, so that it
    /// holds no reader of the catalog.
    pub fn derivation(mut self, query: &ast::Query) -> Result<(BoundQuery, Binder<'static>)> {
        static NO_NAMES: LazyLock<BindContext<'static>> = LazyLock::new(|| BindContext {
            names: &NoNames,
            formats: Arc::clone(TextFormats::standard()),
            now: Timestamp::UNIX_EPOCH,
            binds: &[],
            nulls_are_least: false,
            profile: Arc::default(),
        });
        (self.outlook.lens, self.is_derivation) = (Some(Lens::Outline), true);
        let bound = self.query(query, None)?;
        let Self { typer, members, secrecy, column_count, .. } = self;
        Ok((bound, Binder { typer, members, secrecy, column_count, ..Binder::new(&NO_NAMES) }))
    }

    /// The source's query over empty tables, and the tables and views that it consists of.
    pub fn outline(&mut self, source: Table) -> Result<(BoundQuery, Vec<ObjectId>)> {
        let outlook = Outlook { lens: Some(Lens::Outline), reads: id_of(&source).into_iter().collect() };
        let ((query, _), reads) = self.open_with(outlook, source)?;
        super::changes::check_trackable(&query.relation).map(|()| (query, reads))
    }

    fn open_with(&mut self, outlook: Outlook, table: Table) -> Result<(BoundTable, Vec<ObjectId>)> {
        let outer = std::mem::replace(&mut self.outlook, outlook);
        let bound = self.open_table(table);
        let inner = std::mem::replace(&mut self.outlook, outer);
        Ok((bound?, inner.reads))
    }

    pub fn moment(&mut self, call: &ast::Expr) -> Result<Moment> {
        self.clause(call, &["AT", "BEFORE"])
    }

    fn clause(&mut self, call: &ast::Expr, keywords: &[&str]) -> Result<Moment> {
        let invalid = || {
            let keywords = keywords.join(" or ");
            Error::invalid(format!(
                "Invalid clause [{}]: {keywords} takes one of TIMESTAMP => a time, OFFSET => seconds, \
                 STATEMENT => a query id and STREAM => a name.",
                brief(call)
            ))
        };
        let (keyword, parameter, expr) = only_argument(call).ok_or_else(invalid)?;
        if !keywords.contains(&keyword.as_str()) {
            return Err(invalid());
        }
        let TypedValue { sql_type, value } = self.constant(expr)?;
        let cast = |to| cast_value(&value, sql_type, to, &self.context.formats, CastMode::Strict);
        let point = match (parameter.as_str(), &value) {
            (_, Value::Null) => None,
            ("TIMESTAMP", Value::Timestamp(time)) => instant(time.nanos),
            ("TIMESTAMP", _) => {
                // Text without a zone is in UTC, whatever the session's zone is.
                let utc = TextFormats::standard();
                let zoned = SqlType::Timestamp { kind: TimestampKind::Tz, scale: 9 };
                match cast_value(&value, sql_type, zoned, utc, CastMode::Strict)? {
                    Value::Timestamp(time) => instant(time.nanos),
                    _ => None,
                }
            }
            ("OFFSET", _) => match cast(SqlType::Float)? {
                Value::Float(seconds) => SignedDuration::try_from_secs_f64(seconds)
                    .and_then(|offset| self.context.now.checked_add(offset))
                    .ok()
                    .map(Point::Time),
                _ => None,
            },
            ("STATEMENT", Value::Text(id)) => Some(Point::Statement(id.clone())),
            ("STREAM", Value::Text(name)) if keyword != "BEFORE" => {
                Some(Point::Stream(ObjectName::parse(name)?))
            }
            _ => None,
        };
        Ok(Moment { point: point.ok_or_else(invalid)?, before: keyword == "BEFORE" })
    }
}

fn instant(nanos: i128) -> Option<Point> {
    Timestamp::from_nanosecond(nanos).ok().map(Point::Time)
}

fn id_of(table: &Table) -> Option<ObjectId> {
    match table {
        Table::Stored(snapshot) => Some(snapshot.table_id),
        Table::View(view) => Some(view.id),
        _ => None,
    }
}

/// The parts of `KEYWORD(PARAMETER => value)`.
fn only_argument(call: &ast::Expr) -> Option<(String, String, &ast::Expr)> {
    let ast::Expr::Function(ast::Function { name, args: ast::FunctionArguments::List(list), .. }) = call
    else {
        return None;
    };
    let [argument] = &list.args[..] else { return None };
    let (parameter, value) = named_argument(argument, "").ok()?;
    Some((object_name(name).ok()?.name, parameter?, value))
}

fn is_append_only(changes: &ast::Expr) -> Result<bool> {
    let given = only_argument(changes).filter(|(_, parameter, _)| parameter == "INFORMATION");
    match given.map(|(_, _, value)| value.to_string().to_ascii_uppercase()).as_deref() {
        Some("DEFAULT") => Ok(false),
        Some("APPEND_ONLY") => Ok(true),
        _ => Err(Error::invalid("CHANGES takes INFORMATION => DEFAULT or INFORMATION => APPEND_ONLY.")),
    }
}
