//! ALTER, for every kind of object.

use moulin_types::{Error, Result};
use sqlparser::tokenizer::Token;

use crate::cursor::Cursor;
use crate::statement::*;

impl Cursor<'_> {
    pub(super) fn alter(&mut self) -> Result<Statement> {
        if self.eat("SESSION") {
            return self.property_change("ALTER SESSION").map(Statement::AlterSession);
        }
        if self.eat("ACCOUNT") {
            return self.alter_account().map(Statement::Object);
        }
        if self.eat_storage() {
            return self.alter_storage().map(Statement::Maintain);
        }
        let kind = self.kind("ALTER")?;
        let if_exists = self.eat("IF EXISTS");
        if kind == ObjectType::User {
            return self.alter_user(if_exists);
        }
        if kind == ObjectType::Warehouse {
            return self.alter_warehouse(if_exists);
        }
        let name = self.name(kind)?;
        if let Some(action) = self.policy_action(kind)? {
            return Ok(Statement::Policy(crate::PolicyStatement { kind, name, if_exists, action }));
        }
        match kind {
            _ if super::history::has_history(kind) && self.eat("SWAP WITH") => {
                self.swap(kind, name, if_exists)
            }
            _ if kind.is_derived() => self.alter_derived(kind, name, if_exists),
            ObjectType::Task | ObjectType::Alert => self.alter_task(kind, name, if_exists),
            ObjectType::Table if self.eat("REPLAY ERRORS") => {
                Ok(Statement::ReplayErrors { table: name, if_exists })
            }
            ObjectType::Table if self.eat("UNDO LOAD") => self.undo_load(name, if_exists),
            ObjectType::Table if self.eat("COMPACT") => {
                Ok(Statement::Maintain(crate::Maintain::Compact { table: name, if_exists }))
            }
            ObjectType::Table if self.eat("RECLUSTER") => {
                self.refuse(&["MAX_SIZE", "WHERE"], "ALTER TABLE .. RECLUSTER")?;
                Ok(Statement::Maintain(crate::Maintain::Recluster { table: name, if_exists }))
            }
            ObjectType::ExternalTable => {
                // Snowflake's manual has it after the name for partitions.
                let if_exists = if_exists || self.eat("IF EXISTS");
                Ok(Statement::AlterExternalTable { name, if_exists, action: self.external_action()? })
            }
            ObjectType::Table => Ok(Statement::AlterTable { name, if_exists, action: self.table_action()? }),
            ObjectType::View => self.alter_view(name, if_exists),
            ObjectType::Sequence => {
                Ok(Statement::AlterSequence { name, if_exists, action: self.sequence_action()? })
            }
            ObjectType::Function | ObjectType::Procedure => {
                Ok(Statement::Alter { kind, name, if_exists, action: self.routine_action(kind)? })
            }
            ObjectType::ResourceMonitor => {
                Ok(Statement::Alter { kind, name, if_exists, action: self.monitor_action()? })
            }
            ObjectType::Pipe => Ok(Statement::AlterPipe { name, if_exists, action: self.pipe_action()? }),
            ObjectType::Database
            | ObjectType::Schema
            | ObjectType::Stream
            | ObjectType::Stage
            | ObjectType::FileFormat
            | ObjectType::MaskingPolicy
            | ObjectType::RowAccessPolicy
            | ObjectType::Role
            | ObjectType::NetworkPolicy
            | ObjectType::Integration(_) => {
                Ok(Statement::Alter { kind, name, if_exists, action: self.alter_action(kind)? })
            }
            _ => Err(Error::unsupported(format!("ALTER {kind}"))),
        }
    }

    fn alter_action(&mut self, kind: ObjectType) -> Result<AlterAction> {
        Ok(if self.eat("RENAME TO") {
            AlterAction::RenameTo(self.name(kind)?)
        } else if kind == ObjectType::Schema
            && let Some(change) = self.managed_access()?
        {
            AlterAction::Change(change)
        } else if kind == ObjectType::Stage && self.eat("REFRESH") {
            AlterAction::Refresh(self.options()?)
        } else {
            AlterAction::Change(self.property_change(&format!("ALTER {kind}"))?)
        })
    }

    fn pipe_action(&mut self) -> Result<PipeAction> {
        self.refuse(&["RENAME TO"], "ALTER PIPE")?;
        Ok(if self.eat("REFRESH") {
            PipeAction::Refresh(self.options()?)
        } else if self.eat("MARK LOADED") {
            PipeAction::MarkLoaded(self.options()?)
        } else if self.eat("RESET OFFSETS") {
            let topic = self.eat("FOR TOPIC").then(|| self.string()).transpose()?;
            self.expect("TO")?;
            PipeAction::ResetOffsets { topic, target: self.offset_target()? }
        } else {
            PipeAction::Change(self.property_change("ALTER PIPE")?)
        })
    }

    fn offset_target(&mut self) -> Result<OffsetTarget> {
        let offset = |pair: &mut Self| {
            let partition = pair.count()?;
            pair.expect_token(Token::Eq)?;
            Ok((partition, pair.count()?))
        };
        Ok(if self.eat("EARLIEST") {
            OffsetTarget::Earliest
        } else if self.eat("LATEST") {
            OffsetTarget::Latest
        } else if self.eat("TIMESTAMP") {
            OffsetTarget::Timestamp(self.string()?)
        } else if self.eat("GROUP") {
            OffsetTarget::Group(self.string()?)
        } else {
            OffsetTarget::Offsets(self.parenthesized(|list| list.comma_separated(offset))?)
        })
    }

    pub(super) fn property_change(&mut self, context: &str) -> Result<PropertyChange> {
        self.refuse(&["SET TAG", "UNSET TAG"], context)?;
        if self.eat("UNSET") {
            return self.comma_separated(Self::identifier).map(PropertyChange::Unset);
        }
        self.expect("SET")?;
        let start = self.index();
        let options = self.options()?;
        if self.index() == start { Err(self.unexpected()) } else { Ok(PropertyChange::Set(options)) }
    }
}
