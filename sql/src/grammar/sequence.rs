//! The clauses of sequences and identity columns.

use moulin_types::{Error, Result};
use sqlparser::tokenizer::Token;

use crate::cursor::Cursor;
use crate::statement::*;

impl Cursor<'_> {
    /// `START [WITH] [=] n`, `INCREMENT [BY] [=] n` and `ORDER` or `NOORDER`, in any order.
    pub(super) fn sequence_settings(&mut self) -> Result<SequenceSettings> {
        let mut settings = SequenceSettings::default();
        loop {
            if settings.start.is_none() && self.eat_any(&["START WITH", "START"]) {
                settings.start = Some(self.assigned_integer()?);
            } else if settings.step.is_none() && self.eat_any(&["INCREMENT BY", "INCREMENT"]) {
                settings.step = Some(nonzero(self.assigned_integer()?)?);
            } else if let Some(ordered) = self.eat_one_of(&[("ORDER", true), ("NOORDER", false)]) {
                settings.ordered = Some(ordered);
            } else {
                return Ok(settings);
            }
        }
    }

    /// What follows IDENTITY or AUTOINCREMENT.
    pub(super) fn identity(&mut self) -> Result<SequenceSettings> {
        if self.peek(0) != &Token::LParen {
            return self.sequence_settings();
        }
        let (start, step) = self.parenthesized(|pair| {
            let start = pair.integer()?;
            pair.expect_token(Token::Comma)?;
            Ok((Some(start), Some(nonzero(pair.integer()?)?)))
        })?;
        Ok(SequenceSettings { start, step, ordered: self.eat_one_of(&[("ORDER", true), ("NOORDER", false)]) })
    }

    pub(super) fn sequence_action(&mut self) -> Result<SequenceAction> {
        if self.eat("RENAME TO") {
            return self.name(ObjectType::Sequence).map(SequenceAction::RenameTo);
        }
        if self.eat("RESTART") {
            let has_value = self.eat("WITH") || !self.at_end();
            return has_value.then(|| self.assigned_integer()).transpose().map(SequenceAction::Restart);
        }
        if self.eat("UNSET COMMENT") {
            return Ok(SequenceAction::Change { step: None, ordered: None, comment: Some(None) });
        }
        self.eat("SET");
        let first = self.index();
        let SequenceSettings { start, step, ordered } = self.sequence_settings()?;
        if start.is_some() {
            return Err(Error::invalid("A sequence's START cannot be changed; use RESTART WITH."));
        }
        let comment = self.eat("COMMENT").then(|| {
            self.eat_token(Token::Eq);
            self.string().map(Some)
        });
        let comment = comment.transpose()?;
        if self.index() == first {
            Err(self.unexpected())
        } else {
            Ok(SequenceAction::Change { step, ordered, comment })
        }
    }

    fn assigned_integer(&mut self) -> Result<i64> {
        self.eat_token(Token::Eq);
        self.integer()
    }

    fn integer(&mut self) -> Result<i64> {
        let sign = if self.eat_token(Token::Minus) { -1 } else { 1 };
        let value = sign * i128::from(self.count()?);
        value.try_into().map_err(|_| Error::invalid(format!("{value} is out of the range of a sequence.")))
    }
}

fn nonzero(step: i64) -> Result<i64> {
    if step == 0 { Err(Error::invalid("A sequence's INCREMENT cannot be 0.")) } else { Ok(step) }
}
