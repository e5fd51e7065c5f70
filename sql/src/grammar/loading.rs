//! COPY INTO, and the stage locations and file URLs that it shares with PUT, GET, LIST and REMOVE.

use moulin_types::{Error, ObjectName, OptionValue, Options, Result};
use sqlparser::ast::{Expr, SelectItem};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use crate::cursor::Cursor;
use crate::lexer::{FILE_SCHEME, starts_with_ignoring_case};
use crate::statement::*;

const TRANSFORM: &str = "a COPY transform";
/// Clauses of a query that Snowflake, too, refuses in a transform.
const QUERY_CLAUSES: [&str; 9] =
    ["WHERE", "JOIN", "GROUP BY", "HAVING", "QUALIFY", "ORDER BY", "LIMIT", "FETCH", "UNION"];

impl StageLocation {
    /// Reads `@stage/path`, `@~/path` or `@%table/path`; names may be qualified and quoted.
    pub fn parse(text: &str) -> Result<Self> {
        let Some(text) = text.strip_prefix('@') else {
            return Err(Error::invalid("A stage location starts with @."));
        };
        let (name, path) = split_outside_quotes(text, '/').unwrap_or((text, ""));
        let stage = match split_outside_quotes(name, '%') {
            None if name == "~" => StageRef::User,
            Some((qualifier, table)) if qualifier.is_empty() || qualifier.ends_with('.') => {
                StageRef::Table(ObjectName::parse(&format!("{qualifier}{table}"))?)
            }
            _ => StageRef::Named(ObjectName::parse(name)?),
        };
        Ok(Self { stage, path: path.to_owned() })
    }
}

fn split_outside_quotes(text: &str, separator: char) -> Option<(&str, &str)> {
    let mut quoted = false;
    text.split_once(|character| {
        quoted ^= character == '"';
        character == separator && !quoted
    })
}

impl Cursor<'_> {
    /// The next token's text, be it bare or in single quotes.
    fn path_text(&self) -> Option<&str> {
        match self.peek(0) {
            Token::SingleQuotedString(text) => Some(text),
            _ => self.word(0),
        }
    }

    pub(crate) fn location(&mut self) -> Result<StageLocation> {
        let location = match self.path_text() {
            Some(text) if text.starts_with('@') => StageLocation::parse(text)?,
            Some(text) if text.contains("://") => {
                StageLocation { stage: StageRef::Url(text.to_owned()), path: String::new() }
            }
            _ => return Err(self.unexpected()),
        };
        self.advance();
        Ok(location)
    }

    pub(super) fn file_url(&mut self) -> Result<String> {
        let path = match self.path_text() {
            Some(url) if starts_with_ignoring_case(url, FILE_SCHEME) => url[FILE_SCHEME.len()..].to_owned(),
            _ => return Err(self.unexpected()),
        };
        self.advance();
        Ok(path)
    }

    pub(super) fn list(&mut self) -> Result<Statement> {
        Ok(Statement::List { location: self.location()?, options: self.options()? })
    }

    pub(super) fn remove(&mut self) -> Result<Statement> {
        Ok(Statement::Remove { location: self.location()?, options: self.options()? })
    }

    /// What follows the word COPY.
    pub(super) fn copy(&mut self) -> Result<Statement> {
        self.refuse(&["FILES"], "COPY")?;
        self.expect("INTO")?;
        if self.path_text().is_some_and(|text| text.starts_with('@') || text.contains("://")) {
            self.unload().map(|unload| Statement::Unload(Box::new(unload)))
        } else {
            self.load().map(|copy| Statement::Copy(Box::new(copy)))
        }
    }

    /// What follows the word COPY, where only a load will do.
    pub(crate) fn copy_into(&mut self) -> Result<CopyInto> {
        self.expect("INTO")?;
        self.load()
    }

    fn unload(&mut self) -> Result<Unload> {
        let to = self.location()?;
        self.expect("FROM")?;
        let from = match self.peek(0) {
            Token::LParen => UnloadSource::Query(self.parenthesized(Self::query)?),
            _ => UnloadSource::Table(self.name(ObjectType::Table)?),
        };
        let (mut options, mut partition_by) = (Options::default(), None);
        loop {
            self.more_options(&mut options, Token::Eq)?;
            if partition_by.is_none() && self.eat("PARTITION BY") {
                partition_by = Some(self.delegate(Parser::parse_expr)?);
            } else if self.eat("HEADER") {
                options.insert("HEADER", OptionValue::Word("TRUE".to_owned()))?;
            } else {
                return Ok(Unload { to, from, partition_by, options });
            }
        }
    }

    fn load(&mut self) -> Result<CopyInto> {
        let table = self.name(ObjectType::Table)?;
        let columns = self.optional_column_list()?;
        let mut options = Options::default();
        let (from, transform) = if !self.eat("FROM") {
            (
                CopySource::Files(StageLocation {
                    stage: StageRef::Table(table.clone()),
                    path: String::new(),
                }),
                None,
            )
        } else if self.peek(0) == &Token::LParen {
            let (from, transform) = self.parenthesized(|query| query.transform(&mut options))?;
            (from, Some(transform))
        } else {
            (self.copy_source()?, None)
        };
        self.eat_token(Token::Comma);
        self.more_options(&mut options, Token::Eq)?;
        Ok(CopyInto { table, columns, from, transform, options })
    }

    fn copy_source(&mut self) -> Result<CopySource> {
        if !self.eat("TABLE") {
            return self.location().map(CopySource::Files);
        }
        let mut arguments = Options::default();
        self.parenthesized(|call| {
            call.expect("DATA_SOURCE")?;
            call.parenthesized(|list| list.more_options(&mut arguments, Token::RArrow))
        })?;
        Ok(CopySource::Records(arguments))
    }

    pub(crate) fn select_list(&mut self) -> Result<Vec<Expr>> {
        let mut exprs = Vec::new();
        while exprs.is_empty() || (self.eat_token(Token::Comma) && !self.sees("FROM") && !self.at_end()) {
            match self.delegate(Parser::parse_select_item)? {
                SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => exprs.push(expr),
                _ => return Err(Error::unsupported(format!("* in {TRANSFORM}"))),
            }
        }
        Ok(exprs)
    }

    /// `SELECT .. FROM @stage [(FILE_FORMAT => .., PATTERN => ..)] [alias]`. The stage's arguments
    /// mean the same as COPY's options of the same names, and join them.
    fn transform(&mut self, options: &mut Options) -> Result<(CopySource, Transform)> {
        self.expect("SELECT")?;
        self.refuse(&["DISTINCT", "TOP"], TRANSFORM)?;
        let start = self.index();
        let exprs = self.select_list()?;
        let text = self.text_since(start).to_owned();
        self.expect("FROM")?;
        let from = self.copy_source()?;
        let mut alias = None;
        loop {
            self.refuse(&QUERY_CLAUSES, TRANSFORM)?;
            match self.peek(0) {
                Token::LParen => {
                    self.parenthesized(|arguments| arguments.more_options(options, Token::RArrow))?
                }
                Token::Word(_) if alias.is_none() => {
                    self.eat("AS");
                    alias = Some(self.identifier()?);
                }
                Token::Comma => return Err(Error::unsupported(format!("a join in {TRANSFORM}"))),
                _ => return Ok((from, Transform { exprs, text, alias })),
            }
        }
    }
}
