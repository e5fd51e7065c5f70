//! Constraints, in CREATE TABLE and ALTER TABLE.

use moulin_types::Result;

use crate::constraint::*;
use crate::cursor::Cursor;
use crate::statement::*;

const KEY_KINDS: [(&str, KeyKind); 3] =
    [("PRIMARY KEY", KeyKind::Primary), ("UNIQUE", KeyKind::Unique), ("FOREIGN KEY", KeyKind::Foreign)];
const OPENERS: [&str; 5] = ["CONSTRAINT", "CHECK", "PRIMARY KEY", "UNIQUE", "FOREIGN KEY"];
const ACTIONS: [&str; 5] = ["NO ACTION", "CASCADE", "SET NULL", "SET DEFAULT", "RESTRICT"];

/// Snowflake accepts these, and they change nothing in a standard table.
const IDLE_PROPERTIES: [&str; 9] = [
    "NOT ENFORCED",
    "ENFORCED",
    "NOT DEFERRABLE",
    "DEFERRABLE",
    "INITIALLY DEFERRED",
    "INITIALLY IMMEDIATE",
    "ENABLE",
    "DISABLE",
    "VALIDATE",
];

impl Cursor<'_> {
    pub(super) fn sees_constraint(&self) -> bool {
        OPENERS.iter().any(|phrase| self.sees(phrase))
    }

    /// `column` is the one that an inline constraint follows.
    pub(super) fn constraint(&mut self, column: Option<&str>) -> Result<Constraint> {
        let name = self.eat("CONSTRAINT").then(|| self.identifier()).transpose()?;
        let rule = if self.eat("CHECK") {
            let condition = self.parenthesized(Self::expr_text)?;
            self.refuse(&["NOT ENFORCED", "DISABLE"], "a CHECK constraint")?;
            Rule::Check(condition)
        } else {
            let references = (column.is_some() && self.sees("REFERENCES")).then_some(KeyKind::Foreign);
            let kind = references.or_else(|| self.eat_one_of(&KEY_KINDS)).ok_or_else(|| self.unexpected())?;
            let columns = match column {
                Some(column) => vec![column.to_owned()],
                None => self.column_list()?,
            };
            Rule::Key {
                kind,
                columns,
                target: (kind == KeyKind::Foreign).then(|| self.key_target()).transpose()?,
            }
        };
        let (rely, skips_old_rows) = self.constraint_properties();
        let comment = (column.is_none() && self.eat("COMMENT")).then(|| self.string()).transpose()?;
        Ok(Constraint { name, rule, rely: rely.unwrap_or(false), skips_old_rows, comment })
    }

    fn key_target(&mut self) -> Result<KeyTarget> {
        self.expect("REFERENCES")?;
        let (table, columns) = (self.name(ObjectType::Table)?, self.optional_column_list()?);
        self.eat_any(&["MATCH FULL", "MATCH SIMPLE", "MATCH PARTIAL"]);
        let mut actions = [ACTIONS[0]; 2];
        while let Some(event) = self.eat_one_of(&[("ON UPDATE", 0), ("ON DELETE", 1)]) {
            actions[event] =
                ACTIONS.into_iter().find(|action| self.eat(action)).ok_or_else(|| self.unexpected())?;
        }
        Ok(KeyTarget { table, columns, on_update: actions[0], on_delete: actions[1] })
    }

    /// RELY or NORELY, and whether NOVALIDATE is among them.
    fn constraint_properties(&mut self) -> (Option<bool>, bool) {
        let (mut rely, mut skips_old_rows) = (None, false);
        loop {
            if let Some(given) = self.eat_one_of(&[("RELY", true), ("NORELY", false)]) {
                rely = Some(given);
            } else if self.eat("NOVALIDATE") {
                skips_old_rows = true;
            } else if !self.eat_any(&IDLE_PROPERTIES) {
                return (rely, skips_old_rows);
            }
        }
    }

    /// What follows the name in ALTER TABLE, if it is about a constraint.
    pub(super) fn constraint_change(&mut self) -> Result<Option<ConstraintChange>> {
        let verbs = ["ADD", "DROP", "RENAME", "ALTER", "MODIFY"];
        let leads = |verb: &&str| OPENERS.iter().any(|opener| self.sees(&format!("{verb} {opener}")));
        let Some(verb) = verbs.into_iter().find(leads) else { return Ok(None) };
        self.advance();
        Ok(Some(match verb {
            "ADD" => ConstraintChange::Add(self.comma_separated(|item| item.constraint(None))?),
            "DROP" => ConstraintChange::Drop {
                which: self.constraint_ref()?,
                restrict: self.eat_one_of(&[("CASCADE", false), ("RESTRICT", true)]).unwrap_or(false),
            },
            "RENAME" => {
                self.expect("CONSTRAINT")?;
                let from = self.identifier()?;
                self.expect("TO")?;
                ConstraintChange::Rename { from, to: self.identifier()? }
            }
            _ => ConstraintChange::Alter {
                which: self.constraint_ref()?,
                rely: self.constraint_properties().0,
            },
        }))
    }

    fn constraint_ref(&mut self) -> Result<ConstraintRef> {
        if self.eat("CONSTRAINT") {
            return self.identifier().map(ConstraintRef::Named);
        }
        let kind = self.eat_one_of(&KEY_KINDS).ok_or_else(|| self.unexpected())?;
        Ok(ConstraintRef::Key(kind, if kind == KeyKind::Primary { Vec::new() } else { self.column_list()? }))
    }
}
