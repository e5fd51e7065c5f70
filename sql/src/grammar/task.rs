//! Tasks, alerts and warehouses.

use moulin_types::{Error, ObjectName, Options, Result};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use crate::cursor::Cursor;
use crate::statement::{ObjectType, Statement};
use crate::task::*;

impl Cursor<'_> {
    /// What follows the first options of CREATE TASK.
    pub(super) fn task_definition(&mut self, options: &mut Options) -> Result<TaskDefinition> {
        let after = if self.eat("AFTER") { self.task_names()? } else { Vec::new() };
        self.create_options(ObjectType::Task, options)?;
        self.refuse(&["EXECUTE AS USER", "WITH CONTACT"], "CREATE TASK")?;
        let condition = self.eat("WHEN").then(|| self.task_condition()).transpose()?;
        self.expect("AS")?;
        Ok(TaskDefinition { after, condition, body: self.task_body()? })
    }

    /// What follows the options of CREATE ALERT.
    pub(super) fn alert_definition(&mut self) -> Result<TaskDefinition> {
        self.refuse(&["FROM TEMPLATE"], "CREATE ALERT")?;
        self.expect("IF")?;
        let condition = Some(self.parenthesized(Self::alert_condition)?);
        self.expect("THEN")?;
        Ok(TaskDefinition { after: Vec::new(), condition, body: self.task_body()? })
    }

    pub(super) fn alter_task(
        &mut self,
        kind: ObjectType,
        name: ObjectName,
        if_exists: bool,
    ) -> Result<Statement> {
        let (context, is_task) = (format!("ALTER {kind}"), kind == ObjectType::Task);
        self.refuse(&["RENAME TO", "SET CONTACT", "SET EXECUTE AS USER", "FROM TEMPLATE"], &context)?;
        let action = if self.eat("RESUME") {
            TaskAction::Resume
        } else if self.eat("SUSPEND") {
            TaskAction::Suspend
        } else if self.eat(if is_task { "MODIFY AS" } else { "MODIFY ACTION" }) {
            TaskAction::Body(self.task_body()?)
        } else if !is_task && self.eat("MODIFY CONDITION") {
            TaskAction::Condition(Some(self.alert_condition()?))
        } else if is_task && self.eat("MODIFY WHEN") {
            TaskAction::Condition(Some(self.task_condition()?))
        } else if is_task && self.eat("REMOVE WHEN") {
            TaskAction::Condition(None)
        } else if is_task && self.eat("ADD AFTER") {
            TaskAction::AddAfter(self.task_names()?)
        } else if is_task && self.eat("REMOVE AFTER") {
            TaskAction::RemoveAfter(self.task_names()?)
        } else {
            TaskAction::Change(self.property_change(&context)?)
        };
        Ok(Statement::Task(TaskCommand { kind, name, verb: TaskVerb::Alter { if_exists, action } }))
    }

    pub(super) fn execute_task(&mut self, kind: ObjectType) -> Result<Statement> {
        let (name, is_task) = (self.name(kind)?, kind == ObjectType::Task);
        let verb = if is_task && self.eat("RETRY LAST") {
            TaskVerb::Retry(None)
        } else if is_task && self.eat("RETRY GRAPH RUN GROUP") {
            TaskVerb::Retry(Some(self.string()?))
        } else {
            let config = |cursor: &mut Self| cursor.expect_token(Token::Eq).and_then(|()| cursor.string());
            let config = self.eat("USING CONFIG").then(|| config(self)).transpose()?;
            TaskVerb::Execute { config, wait: self.eat("AWAIT") }
        };
        Ok(Statement::Task(TaskCommand { kind, name, verb }))
    }

    pub(super) fn alter_warehouse(&mut self, if_exists: bool) -> Result<Statement> {
        let own = self.sees("RESUME IF") || self.sees("ABORT ALL") || self.peek(1) == &Token::EOF;
        let name = (!own).then(|| self.name(ObjectType::Warehouse)).transpose()?;
        self.refuse(&["ENABLE", "DISABLE", "ADD", "DROP"], "ALTER WAREHOUSE")?;
        let action = if self.eat_any(&["RESUME IF SUSPENDED", "RESUME"]) {
            WarehouseAction::Resume
        } else if self.eat("SUSPEND") {
            WarehouseAction::Suspend
        } else if self.eat("ABORT ALL QUERIES") {
            WarehouseAction::AbortQueries
        } else if self.eat("RENAME TO") {
            WarehouseAction::RenameTo(self.name(ObjectType::Warehouse)?)
        } else {
            WarehouseAction::Change(self.property_change("ALTER WAREHOUSE")?)
        };
        Ok(Statement::AlterWarehouse(AlterWarehouse { name, if_exists, action }))
    }

    /// Names, bare or in strings.
    fn task_names(&mut self) -> Result<Vec<ObjectName>> {
        self.comma_separated(|cursor| match cursor.peek(0) {
            Token::SingleQuotedString(_) => ObjectName::parse(&cursor.string()?),
            _ => cursor.name(ObjectType::Task),
        })
    }

    fn task_condition(&mut self) -> Result<String> {
        let start = self.index();
        self.delegate(Parser::parse_expr)?;
        Ok(self.text_since(start).to_owned())
    }

    fn alert_condition(&mut self) -> Result<String> {
        self.expect("EXISTS")?;
        self.parenthesized(Self::task_body)
    }

    fn task_body(&mut self) -> Result<String> {
        let start = self.index();
        if matches!(self.nested(Self::statement)?, Statement::Put(_) | Statement::Get(_)) {
            return Err(Error::invalid("PUT and GET need a client, so they cannot run on a schedule."));
        }
        Ok(self.text_since(start).to_owned())
    }
}
