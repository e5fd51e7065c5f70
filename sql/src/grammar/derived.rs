//! Dynamic tables and materialized views.

use moulin_types::{Error, ObjectName, Options, Result};
use sqlparser::tokenizer::Token;

use super::is_among;
use crate::cursor::Cursor;
use crate::derived::*;
use crate::statement::*;

const OTHER_CLAUSES: &[&str] =
    &["BACKFILL FROM", "EXECUTE AS USER", "FROZEN WHERE", "IMMUTABLE WHERE", "REFRESH USING", "REQUIRE USER"];
const OTHER_ACTIONS: &[&str] = &[
    "REFRESH COPY SESSION",
    "SET EXECUTE AS USER",
    "SET FROZEN WHERE",
    "SET IMMUTABLE WHERE",
    "UNSET EXECUTE AS USER",
    "UNSET FROZEN WHERE",
    "UNSET IMMUTABLE WHERE",
];

impl Cursor<'_> {
    /// What follows the name in CREATE. The statement's first token is at `start`.
    pub(super) fn derived_definition(
        &mut self,
        kind: ObjectType,
        start: usize,
        secure: bool,
        options: &mut Options,
    ) -> Result<DerivedDefinition> {
        let mut columns = Vec::new();
        if self.peek(0) == &Token::LParen {
            columns = self.parenthesized(|list| list.comma_separated(|item| item.derived_column(kind)))?;
        }
        self.create_options(kind, options)?;
        self.refuse(OTHER_CLAUSES, &format!("CREATE {kind}"))?;
        self.expect("AS")?;
        let query_start = self.index();
        self.query()?;
        let (query_text, text) = (self.text_since(query_start).to_owned(), self.text_since(start).to_owned());
        Ok(DerivedDefinition { kind, columns, query_text, text, secure })
    }

    fn derived_column(&mut self, kind: ObjectType) -> Result<ColumnDefinition> {
        let mut constraints = Vec::new();
        let column = self.column(&mut constraints)?;
        let others = [
            (!constraints.is_empty() || !column.nullable, "a constraint"),
            (column.default.is_some() || column.identity.is_some(), "a default"),
            (column.collation.is_some(), "COLLATE"),
            (column.sql_type.is_some() && kind == ObjectType::MaterializedView, "a data type"),
        ];
        match others.into_iter().find(|(is_there, _)| *is_there) {
            Some((_, what)) => Err(Error::unsupported(format!("{what} in the columns of a {kind}"))),
            None => Ok(column),
        }
    }

    /// What follows the name in ALTER.
    pub(super) fn alter_derived(
        &mut self,
        kind: ObjectType,
        name: ObjectName,
        if_exists: bool,
    ) -> Result<Statement> {
        let mut others = Vec::new();
        while self.eat_token(Token::Comma) {
            others.push(self.name(kind)?);
        }
        self.refuse(OTHER_ACTIONS, &format!("ALTER {kind}"))?;
        // SUSPEND RECLUSTER, for one, is a table's.
        let is_whole_action =
            !self.word(1).is_some_and(|word| is_among(&word.to_ascii_uppercase(), "RECLUSTER SEARCH"));
        let action = if self.eat("REFRESH") {
            DerivedAction::Refresh(others)
        } else if !others.is_empty() {
            return Err(self.unexpected());
        } else if is_whole_action && self.eat("SUSPEND") {
            DerivedAction::Suspend
        } else if is_whole_action && self.eat("RESUME") {
            DerivedAction::Resume
        } else if kind == ObjectType::MaterializedView
            && let Some(secure) = self.eat_one_of(&[("SET SECURE", true), ("UNSET SECURE", false)])
        {
            DerivedAction::Secure(secure)
        } else {
            DerivedAction::Table(self.table_action()?)
        };
        Ok(Statement::AlterDerived(AlterDerived { kind, name, if_exists, action }))
    }
}
