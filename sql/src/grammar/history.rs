//! CREATE STREAM, CLONE, UNDROP and SWAP.

use moulin_types::{Error, ObjectName, Options, Result};
use sqlparser::ast;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use crate::cursor::Cursor;
use crate::{CloneDefinition, ObjectType, Statement, StreamDefinition, Swap, Undrop};

const FROM_FAIL_SAFE: &str = "FROM FAIL_SAFE";

/// Whether objects of the kind keep their past.
pub(super) fn has_history(kind: ObjectType) -> bool {
    matches!(kind, ObjectType::Database | ObjectType::Schema | ObjectType::Table | ObjectType::DynamicTable)
}

impl Cursor<'_> {
    pub(super) fn stream_definition(&mut self, options: &mut Options) -> Result<StreamDefinition> {
        self.expect("ON")?;
        let kinds = [
            ObjectType::Table,
            ObjectType::DynamicTable,
            ObjectType::View,
            ObjectType::Stage,
            ObjectType::ExternalTable,
        ];
        let source_kind = kinds.into_iter().find(|kind| self.eat(&kind.to_string()));
        let source_kind = source_kind.ok_or_else(|| self.other_kind("CREATE STREAM ON"))?;
        let definition =
            StreamDefinition { source_kind, source: self.name(source_kind)?, at: self.at_or_before()? };
        self.create_options(ObjectType::Stream, options).map(|()| definition)
    }

    /// What follows CLONE.
    pub(super) fn clone_definition(
        &mut self,
        kind: ObjectType,
        options: &mut Options,
    ) -> Result<CloneDefinition> {
        let is_simple = matches!(
            kind,
            ObjectType::Stream
                | ObjectType::Stage
                | ObjectType::FileFormat
                | ObjectType::Sequence
                | ObjectType::Task
                | ObjectType::Alert
        );
        if !is_simple && !has_history(kind) {
            return Err(Error::unsupported(format!("CREATE {kind} .. CLONE")));
        }
        let original = self.name(kind)?;
        let at = if is_simple { None } else { self.at_or_before()? };
        let from_fail_safe = at.is_some() && self.eat(FROM_FAIL_SAFE);
        let (mut ignore_expired_tables, mut include_internal_stages) = (false, false);
        if matches!(kind, ObjectType::Database | ObjectType::Schema) {
            ignore_expired_tables = self.eat("IGNORE TABLES WITH INSUFFICIENT DATA RETENTION");
            // There are none.
            self.eat("IGNORE HYBRID TABLES");
            include_internal_stages = self.eat("INCLUDE INTERNAL STAGES");
        }
        self.create_options(kind, options)?;
        Ok(CloneDefinition {
            kind,
            original,
            at,
            from_fail_safe,
            ignore_expired_tables,
            include_internal_stages,
        })
    }

    fn at_or_before(&mut self) -> Result<Option<ast::Expr>> {
        let is_there = (self.sees("AT") || self.sees("BEFORE")) && self.peek(1) == &Token::LParen;
        // sqlparser's rule for a call would go on to take the IGNORE of a CLONE.
        let call = |parser: &mut Parser| {
            let name = parser.parse_object_name(true)?;
            parser.expect_token(&Token::LParen)?;
            Ok(ast::Expr::Function(crate::plain_call(name, parser.parse_optional_args()?)))
        };
        is_there.then(|| self.delegate(call)).transpose()
    }

    pub(super) fn undrop(&mut self) -> Result<Statement> {
        let kind = self.kind("UNDROP")?;
        if !has_history(kind) {
            return Err(Error::unsupported(format!("UNDROP {kind}")));
        }
        Ok(Statement::Undrop(Undrop {
            kind,
            name: self.name(kind)?,
            from_fail_safe: self.eat(FROM_FAIL_SAFE),
        }))
    }

    /// What follows SWAP WITH.
    pub(super) fn swap(&mut self, kind: ObjectType, name: ObjectName, if_exists: bool) -> Result<Statement> {
        Ok(Statement::Swap(Swap { kind, name, if_exists, other: self.name(kind)? }))
    }
}
