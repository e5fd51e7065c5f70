//! What follows the name in CREATE TABLE.

use std::collections::HashMap;

use moulin_types::{Error, ErrorCode, Options, Result, SqlType};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use crate::cursor::Cursor;
use crate::data_type::sql_type;
use crate::statement::*;

const KEY_KINDS: [(&str, KeyKind); 3] =
    [("PRIMARY KEY", KeyKind::Primary), ("UNIQUE", KeyKind::Unique), ("FOREIGN KEY", KeyKind::Foreign)];

/// Snowflake accepts these on a key, and they change nothing in a standard table.
const KEY_PROPERTIES: [&str; 12] = [
    "NOT ENFORCED",
    "ENFORCED",
    "NOT DEFERRABLE",
    "DEFERRABLE",
    "INITIALLY DEFERRED",
    "INITIALLY IMMEDIATE",
    "ENABLE",
    "DISABLE",
    "VALIDATE",
    "NOVALIDATE",
    "RELY",
    "NORELY",
];

const OTHER_COLUMN_CLAUSES: [&str; 9] = [
    "AS",
    "CHECK",
    "COLLATE",
    "MASKING POLICY",
    "PROJECTION POLICY",
    "TAG",
    "WITH MASKING POLICY",
    "WITH PROJECTION POLICY",
    "WITH TAG",
];

impl Cursor<'_> {
    pub(super) fn table_definition(&mut self, options: &mut Options) -> Result<TableDefinition> {
        if self.eat("LIKE") {
            let model = self.name(ObjectType::Table)?;
            self.create_options(ObjectType::Table, options)?;
            return Ok(TableDefinition::Like(model));
        }
        if self.eat("USING TEMPLATE") {
            let query = match self.peek(0) {
                Token::LParen => self.parenthesized(Self::query)?,
                _ => self.query()?,
            };
            self.create_options(ObjectType::Table, options)?;
            return Ok(TableDefinition::Template(query));
        }
        let (mut columns, mut keys) = (Vec::new(), Vec::new());
        if !self.sees("AS") {
            self.parenthesized(|list| list.comma_separated(|item| item.table_item(&mut columns, &mut keys)))?;
            check_columns(&mut columns, &keys)?;
            self.create_options(ObjectType::Table, options)?;
        }
        if self.eat("AS") {
            return Ok(TableDefinition::AsQuery { columns, keys, query: self.query()? });
        }
        match columns.iter().find(|column| column.sql_type.is_none()) {
            Some(column) => Err(Error::invalid(format!("Column '{}' has no data type.", column.name))),
            None => Ok(TableDefinition::Columns { columns, keys }),
        }
    }

    fn table_item(&mut self, columns: &mut Vec<ColumnDefinition>, keys: &mut Vec<Key>) -> Result<()> {
        let is_constraint = self.constraint_name()?;
        self.refuse(&["CHECK"], "CREATE TABLE")?;
        match self.eat_one_of(&KEY_KINDS) {
            Some(kind) => {
                keys.push(Key { kind, columns: self.column_list()? });
                self.key_details(kind)?;
                self.eat("COMMENT").then(|| self.string()).transpose()?;
            }
            None if is_constraint => return Err(self.unexpected()),
            None => columns.push(self.column(keys)?),
        }
        Ok(())
    }

    fn constraint_name(&mut self) -> Result<bool> {
        Ok(self.eat("CONSTRAINT").then(|| self.identifier()).transpose()?.is_some())
    }

    pub(crate) fn data_type(&mut self) -> Result<SqlType> {
        sql_type(&self.delegate(Parser::parse_data_type)?)
    }

    /// An expression, as typed.
    pub(super) fn expr_text(&mut self) -> Result<String> {
        let start = self.index();
        self.delegate(Parser::parse_expr)?;
        Ok(self.text_since(start).to_owned())
    }

    pub(super) fn column(&mut self, keys: &mut Vec<Key>) -> Result<ColumnDefinition> {
        let mut column = ColumnDefinition::new(self.identifier()?, None);
        self.refuse(&["AS"], "a column definition")?;
        if !matches!(self.peek(0), Token::Comma | Token::RParen) && !self.sees("COMMENT") {
            column.sql_type = Some(self.data_type()?);
        }
        if self.peek(0) == &Token::LParen {
            return Err(Error::unsupported("a structured data type"));
        }
        loop {
            self.constraint_name()?;
            self.refuse(&OTHER_COLUMN_CLAUSES, "a column definition")?;
            let lacks_default = column.default.is_none() && column.identity.is_none();
            let references = self.sees("REFERENCES").then_some(KeyKind::Foreign);
            if let Some(kind) = references.or_else(|| self.eat_one_of(&KEY_KINDS)) {
                keys.push(Key { kind, columns: vec![column.name.clone()] });
                self.key_details(kind)?;
            } else if let Some(nullable) = self.eat_one_of(&[("NOT NULL", false), ("NULL", true)]) {
                column.nullable = nullable;
            } else if lacks_default && self.eat("DEFAULT") {
                column.default = Some(self.expr_text()?);
            } else if lacks_default && self.eat_any(&["IDENTITY", "AUTOINCREMENT"]) {
                column.identity = Some(self.identity()?);
            } else if column.comment.is_none() && self.eat("COMMENT") {
                column.comment = Some(self.string()?);
            } else {
                return Ok(column);
            }
        }
    }

    fn key_details(&mut self, kind: KeyKind) -> Result<()> {
        if kind == KeyKind::Foreign {
            self.expect("REFERENCES")?;
            self.name(ObjectType::Table)?;
            self.optional_column_list()?;
            self.eat_any(&["MATCH FULL", "MATCH SIMPLE", "MATCH PARTIAL"]);
            while self.eat_any(&["ON UPDATE", "ON DELETE"]) {
                if !self.eat_any(&["CASCADE", "SET NULL", "SET DEFAULT", "RESTRICT", "NO ACTION"]) {
                    return Err(self.unexpected());
                }
            }
        }
        while self.eat_any(&KEY_PROPERTIES) {}
        Ok(())
    }
}

/// Checks that names are distinct and that keys name them, and makes a primary key NOT NULL.
fn check_columns(columns: &mut [ColumnDefinition], keys: &[Key]) -> Result<()> {
    if columns.is_empty() {
        return Err(Error::invalid("A table needs at least one column."));
    }
    let mut nullability = HashMap::new();
    for ColumnDefinition { name, nullable, .. } in columns {
        if nullability.insert(&*name, nullable).is_some() {
            return Err(Error::compilation(
                ErrorCode::DuplicateColumn,
                format!("duplicate column name '{name}'"),
            ));
        }
    }
    if keys.iter().filter(|key| key.kind == KeyKind::Primary).count() > 1 {
        return Err(Error::invalid("A table has at most one primary key."));
    }
    for key in keys {
        for name in &key.columns {
            let nullable = nullability
                .get_mut(name)
                .ok_or_else(|| Error::invalid(format!("invalid identifier '{name}'")))?;
            **nullable &= key.kind != KeyKind::Primary;
        }
    }
    Ok(())
}
