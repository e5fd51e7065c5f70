//! What follows the name in CREATE EXTERNAL TABLE and ALTER EXTERNAL TABLE.

use moulin_types::{Error, Options, Result};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use crate::cursor::Cursor;
use crate::data_type::sql_type;
use crate::external::{ExternalAction, ExternalColumn, ExternalTableDefinition};
use crate::statement::ObjectType;

impl Cursor<'_> {
    pub(super) fn external_table(&mut self, options: &mut Options) -> Result<ExternalTableDefinition> {
        let mut table = ExternalTableDefinition::default();
        if self.peek(0) == &Token::LParen {
            table.columns = self.parenthesized(|list| list.comma_separated(Self::external_column))?;
        }
        loop {
            let start = self.index();
            if table.columns.is_empty() && table.template.is_none() && self.eat("USING TEMPLATE") {
                table.template = Some(self.query()?);
            } else if table.partition_by.is_empty() && self.eat("PARTITION BY") {
                table.partition_by = self.column_list()?;
            } else {
                self.create_options(ObjectType::ExternalTable, options)?;
            }
            if self.index() == start {
                return Ok(table);
            }
        }
    }

    fn external_column(&mut self) -> Result<ExternalColumn> {
        const KEYS: [&str; 5] = ["CONSTRAINT", "PRIMARY KEY", "UNIQUE", "FOREIGN KEY", "REFERENCES"];
        self.refuse(&KEYS, "CREATE EXTERNAL TABLE")?;
        let name = self.identifier()?;
        let sql_type = sql_type(&self.delegate(Parser::parse_data_type)?)?;
        if !self.eat("AS") {
            let example = "as in: id INT AS (VALUE:c1::INT)";
            return Err(Error::invalid(format!(
                "External table column {name} needs an expression, {example}"
            )));
        }
        let start = self.index();
        self.delegate(Parser::parse_expr)?;
        let expr = self.text_since(start).to_owned();
        let nullable = self.eat_one_of(&[("NOT NULL", false), ("NULL", true)]).unwrap_or(true);
        self.refuse(&KEYS, "CREATE EXTERNAL TABLE")?;
        let comment = self.eat("COMMENT").then(|| self.string()).transpose()?;
        Ok(ExternalColumn { name, sql_type, expr, nullable, comment })
    }

    pub(super) fn external_action(&mut self) -> Result<ExternalAction> {
        let paths = |cursor: &mut Self| cursor.parenthesized(|list| list.comma_separated(Self::string));
        Ok(if self.eat("REFRESH") {
            ExternalAction::Refresh(if self.at_end() { String::new() } else { self.string()? })
        } else if self.eat("ADD FILES") {
            ExternalAction::AddFiles(paths(self)?)
        } else if self.eat("REMOVE FILES") {
            ExternalAction::RemoveFiles(paths(self)?)
        } else if self.eat("ADD PARTITION") {
            let values = self.parenthesized(|list| list.comma_separated(Self::partition_value))?;
            ExternalAction::AddPartition { values, path: self.partition_path()? }
        } else if self.eat("DROP PARTITION") {
            ExternalAction::DropPartition(self.partition_path()?)
        } else {
            self.refuse(&["ADD", "DROP", "RENAME"], "ALTER EXTERNAL TABLE")?;
            ExternalAction::Change(self.property_change("ALTER EXTERNAL TABLE")?)
        })
    }

    fn partition_value(&mut self) -> Result<(String, String)> {
        let column = self.identifier()?;
        self.expect_token(Token::Eq)?;
        Ok((column, self.string()?))
    }

    fn partition_path(&mut self) -> Result<String> {
        self.expect("LOCATION")?;
        self.string()
    }
}
