//! What follows the name in ALTER TABLE.

use moulin_types::Result;
use sqlparser::tokenizer::Token;

use crate::cursor::Cursor;
use crate::statement::*;

const OTHER_ACTIONS: &[&str] = &["ADD DATA METRIC FUNCTION"];

pub(super) const OTHER_COLUMN_CHANGES: [&str; 4] =
    ["SET PROJECTION POLICY", "SET TAG", "UNSET PROJECTION POLICY", "UNSET TAG"];

impl Cursor<'_> {
    pub(super) fn table_action(&mut self) -> Result<TableAction> {
        self.refuse(OTHER_ACTIONS, "ALTER TABLE")?;
        Ok(if let Some(change) = self.constraint_change()? {
            TableAction::Constraint(change)
        } else if let Some(action) = self.layout_action()? {
            action
        } else if self.eat("RENAME TO") {
            TableAction::RenameTo(self.name(ObjectType::Table)?)
        } else if self.eat("RENAME") {
            self.eat("COLUMN");
            let from = self.identifier()?;
            self.expect("TO")?;
            TableAction::RenameColumn { from, to: self.identifier()? }
        } else if self.eat("ADD") {
            TableAction::AddColumns(self.optionally_parenthesized(Self::added_column)?)
        } else if self.eat("DROP") {
            self.eat("COLUMN");
            let if_exists = self.eat("IF EXISTS");
            let name = |item: &mut Self| {
                item.eat("COLUMN");
                item.identifier()
            };
            TableAction::DropColumns { if_exists, names: self.optionally_parenthesized(name)? }
        } else if self.eat_any(&["ALTER", "MODIFY"]) {
            TableAction::AlterColumns(self.optionally_parenthesized(Self::column_change)?)
        } else {
            TableAction::Change(self.property_change("ALTER TABLE")?)
        })
    }

    pub(super) fn optionally_parenthesized<T>(
        &mut self,
        item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        match self.peek(0) {
            Token::LParen => self.parenthesized(|list| list.comma_separated(item)),
            _ => self.comma_separated(item),
        }
    }

    fn added_column(&mut self) -> Result<AddedColumn> {
        self.eat("COLUMN");
        let if_not_exists = self.eat("IF NOT EXISTS");
        let mut constraints = Vec::new();
        let mut column = self.column(&mut constraints)?;
        column.nullable &= constraints.iter().all(|constraint| constraint.primary_columns().is_empty());
        Ok(AddedColumn { column, constraints, policies: std::mem::take(&mut self.policies), if_not_exists })
    }

    fn column_change(&mut self) -> Result<(String, ColumnChange)> {
        self.eat("COLUMN");
        let name = self.identifier()?;
        self.refuse(&OTHER_COLUMN_CHANGES, "ALTER TABLE")?;
        self.refuse(&["SET MASKING POLICY", "UNSET MASKING POLICY"], "a list of other changes")?;
        let nullability = [("SET NOT NULL", false), ("NOT NULL", false), ("DROP NOT NULL", true)];
        let change = if let Some(nullable) = self.eat_one_of(&nullability) {
            ColumnChange::Nullable(nullable)
        } else if self.eat("DROP DEFAULT") {
            ColumnChange::Default(None)
        } else if self.eat("SET DEFAULT") {
            ColumnChange::Default(Some(self.expr_text()?))
        } else if self.eat("UNSET COMMENT") {
            ColumnChange::Comment(None)
        } else if self.eat("COMMENT") {
            ColumnChange::Comment(Some(self.string()?))
        } else {
            self.eat_any(&["SET DATA TYPE", "TYPE"]);
            ColumnChange::Type(self.data_type()?)
        };
        Ok((name, change))
    }
}
