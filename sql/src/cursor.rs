//! A position in one statement's tokens, with the small steps that every rule is made of.

use std::cell::Cell;
use std::ops::Range;

use moulin_types::{Error, ObjectName, Result};
use sqlparser::ast::{self, VisitMut};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan};

use crate::dialect::BoundedDialect;
use crate::lexer::{FILE_SCHEME, Tokens, keyword, starts_with_ignoring_case, syntax_error};
use crate::script::Position;
use crate::{ObjectType, limits, names, template};

const SHOWN_CHARS_MAX: usize = 80;

pub(crate) struct Cursor<'a> {
    parser: Parser<'a>,
    text: &'a str,
    ranges: Vec<Range<usize>>,
    /// How many statements the current one is within.
    depth: usize,
    /// The policy clauses that a CREATE or a new column has had so far, among its columns and its options.
    pub(crate) policies: Vec<crate::PolicyChange>,
    /// The token that the latest syntax error is about.
    pub(crate) blamed: Cell<Option<usize>>,
}

/// Runs `rule` over `tokens`, all of which it must use.
pub(crate) fn read<T>(text: &str, tokens: Tokens, rule: impl FnOnce(&mut Cursor) -> Result<T>) -> Result<T> {
    let Tokens { mut tokens, ranges, depth, .. } = template::with_literal_names(tokens)?;
    limits::check_tokens(&tokens)?;
    let end = tokens.last().map_or(Location::new(1, 1), |last| last.span.end);
    tokens.push(TokenWithSpan::new(Token::EOF, Span::new(end, end)));
    let dialect = BoundedDialect::for_tokens(tokens.len());
    let parser =
        Parser::new(&dialect).with_recursion_limit(limits::NESTING_MAX).with_tokens_with_locations(tokens);
    let mut cursor = Cursor { parser, text, ranges, depth, policies: Vec::new(), blamed: Cell::new(None) };
    let value = rule(&mut cursor)?;
    if cursor.at_end() { Ok(value) } else { Err(cursor.unexpected()) }
}

impl<'a> Cursor<'a> {
    pub(crate) fn index(&self) -> usize {
        self.parser.index()
    }

    pub(crate) fn at_end(&self) -> bool {
        self.index() >= self.ranges.len()
    }

    pub(crate) fn peek(&self, ahead: usize) -> &Token {
        &self.parser.token_at(self.index() + ahead).token
    }

    pub(crate) fn advance(&mut self) {
        self.parser.advance_token();
    }

    pub(crate) fn skip(&mut self, count: usize) {
        (0..count).for_each(|_| self.advance());
    }

    /// The text that the tokens are part of.
    pub(crate) fn text(&self) -> &'a str {
        self.text
    }

    pub(crate) fn position(&self) -> Position {
        let Location { line, column } = self.parser.token_at(self.index()).span.start;
        Position { line, column: column.saturating_sub(1) }
    }

    /// A copy of some tokens, for a statement within this one.
    pub(crate) fn tokens(&self, range: Range<usize>) -> Tokens {
        let tokens = range.clone().map(|index| self.parser.token_at(index).clone()).collect();
        Tokens { tokens, ranges: self.ranges[range].to_vec(), terminated: false, depth: self.depth }
    }

    /// Enough of the next tokens to tell what kind of statement they start.
    pub(crate) fn upcoming(&self) -> [TokenWithSpan; 3] {
        [0, 1, 2].map(|ahead| self.parser.token_at(self.index() + ahead).clone())
    }

    /// The text of the tokens from `start` up to the current one.
    pub(crate) fn text_since(&self, start: usize) -> &'a str {
        &self.text[self.ranges[start].start..self.ranges[self.index() - 1].end]
    }

    /// Nothing separates the current token from the one before.
    pub(crate) fn touches_previous(&self) -> bool {
        !self.at_end() && self.ranges[self.index() - 1].end == self.ranges[self.index()].start
    }

    /// The unquoted word `ahead` tokens on.
    pub(crate) fn word(&self, ahead: usize) -> Option<&str> {
        match self.peek(ahead) {
            Token::Word(word) if word.quote_style.is_none() => Some(&word.value),
            _ => None,
        }
    }

    /// The next tokens are the words of `phrase`, in any case.
    pub(crate) fn sees(&self, phrase: &str) -> bool {
        phrase
            .split(' ')
            .enumerate()
            .all(|(at, word)| self.word(at).is_some_and(|seen| seen.eq_ignore_ascii_case(word)))
    }

    pub(crate) fn eat(&mut self, phrase: &str) -> bool {
        let seen = self.sees(phrase);
        if seen {
            phrase.split(' ').for_each(|_| self.advance());
        }
        seen
    }

    /// Takes the first of the phrases that comes next, and gives its meaning.
    pub(crate) fn eat_one_of<T: Copy>(&mut self, phrases: &[(&str, T)]) -> Option<T> {
        phrases.iter().find(|(phrase, _)| self.eat(phrase)).map(|(_, meaning)| *meaning)
    }

    pub(crate) fn eat_any(&mut self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.eat(phrase))
    }

    pub(crate) fn expect(&mut self, phrase: &str) -> Result<()> {
        phrase.split(' ').try_for_each(|word| if self.eat(word) { Ok(()) } else { Err(self.unexpected()) })
    }

    pub(crate) fn eat_token(&mut self, token: Token) -> bool {
        self.parser.consume_token(&token)
    }

    pub(crate) fn expect_token(&mut self, token: Token) -> Result<()> {
        if self.eat_token(token) { Ok(()) } else { Err(self.unexpected()) }
    }

    /// Fails if one of `phrases`, which Snowflake has and Moulin lacks, comes next.
    pub(crate) fn refuse(&self, phrases: &[&str], context: &str) -> Result<()> {
        match phrases.iter().find(|phrase| self.sees(phrase)) {
            Some(phrase) => Err(Error::unsupported(format!("{phrase} in {context}"))),
            None => Ok(()),
        }
    }

    pub(crate) fn unexpected(&self) -> Error {
        self.unexpected_at(self.index())
    }

    fn unexpected_at(&self, index: usize) -> Error {
        self.blamed.set(Some(index));
        let token = self.parser.token_at(index.min(self.ranges.len()));
        let problem = match &token.token {
            Token::EOF => "unexpected '<EOF>'".to_owned(),
            // It may be a password.
            Token::SingleQuotedString(_) => "unexpected string".to_owned(),
            _ => {
                let shown: String =
                    self.text[self.ranges[index].clone()].chars().take(SHOWN_CHARS_MAX).collect();
                format!("unexpected '{shown}'")
            }
        };
        syntax_error(token.span.start, &problem)
    }

    /// Hands over to one of sqlparser's rules.
    pub(crate) fn delegate<T: VisitMut>(
        &mut self,
        rule: impl FnOnce(&mut Parser<'a>) -> Result<T, ParserError>,
    ) -> Result<T> {
        let start = self.index();
        let outcome = rule(&mut self.parser);
        // sqlparser takes a bare path for a name.
        if let Some(index) = (start..self.index()).find(|&index| self.is_misplaced_path(index)) {
            return Err(self.unexpected_at(index));
        }
        match outcome {
            Ok(tree) => limits::bound_depth(tree),
            Err(ParserError::RecursionLimitExceeded) => Err(limits::too_deep()),
            Err(ParserError::ParserError(message) | ParserError::TokenizerError(message)) => {
                let blamed = location_in(&message).and_then(|location| {
                    (0..self.ranges.len()).find(|&index| self.parser.token_at(index).span.start == location)
                });
                let fallback = if message.contains("found: EOF") { self.ranges.len() } else { self.index() };
                Err(self.unexpected_at(blamed.unwrap_or(fallback)))
            }
        }
    }

    /// A stage may stand only where a table or an argument can start.
    fn is_misplaced_path(&self, index: usize) -> bool {
        let (token, before) =
            (&self.parser.token_at(index).token, self.parser.token_at(index.saturating_sub(1)));
        let may_follow = matches!(before.token, Token::LParen | Token::Comma)
            || matches!(keyword(before), Keyword::FROM | Keyword::JOIN | Keyword::USING);
        is_bare_path(token) && !(may_follow && token.to_string().starts_with('@'))
    }

    pub(crate) fn query(&mut self) -> Result<Box<ast::Query>> {
        self.delegate(Parser::parse_query)
    }

    pub(crate) fn string(&mut self) -> Result<String> {
        let Token::SingleQuotedString(text) = self.peek(0) else { return Err(self.unexpected()) };
        let text = text.clone();
        self.advance();
        Ok(text)
    }

    pub(crate) fn count(&mut self) -> Result<u64> {
        let Token::Number(digits, _) = self.peek(0) else { return Err(self.unexpected()) };
        let count = digits.parse().map_err(|_| self.unexpected())?;
        self.advance();
        Ok(count)
    }

    /// One identifier, case-folded.
    pub(crate) fn identifier(&mut self) -> Result<String> {
        let name = match self.peek(0) {
            Token::Word(word) if word.quote_style.is_some() => word.value.clone(),
            token @ Token::Word(word) if !is_bare_path(token) && !names::is_reserved(&word.value) => {
                word.value.to_ascii_uppercase()
            }
            _ => return Err(self.unexpected()),
        };
        self.advance();
        names::check_length(name)
    }

    /// The name of an object of this kind: dotted identifiers, and for a routine its types.
    pub(crate) fn name(&mut self, kind: ObjectType) -> Result<ObjectName> {
        let start = self.index();
        let mut parts = vec![self.identifier()?];
        while self.eat_token(Token::Period) {
            let skips_schema = parts.len() == 1 && self.peek(0) == &Token::Period;
            parts.push(if skips_schema { String::new() } else { self.identifier()? });
        }
        let name = ObjectName::from_parts(parts)?;
        let fits = match kind {
            ObjectType::Function | ObjectType::Procedure => return self.with_signature(name),
            ObjectType::Table
            | ObjectType::ExternalTable
            | ObjectType::DynamicTable
            | ObjectType::View
            | ObjectType::MaterializedView
            | ObjectType::Stream
            | ObjectType::Stage
            | ObjectType::FileFormat
            | ObjectType::Sequence
            | ObjectType::MaskingPolicy
            | ObjectType::RowAccessPolicy
            | ObjectType::Task
            | ObjectType::Alert
            | ObjectType::Pipe => true,
            ObjectType::Schema => name.database.is_none(),
            ObjectType::Database
            | ObjectType::User
            | ObjectType::NetworkPolicy
            | ObjectType::Role
            | ObjectType::Warehouse
            | ObjectType::ResourceMonitor
            | ObjectType::Integration(_) => name.schema.is_none(),
        };
        if fits {
            Ok(name)
        } else {
            Err(Error::invalid(format!("Invalid {kind} name {}.", self.text_since(start))))
        }
    }

    /// Reads a statement within a statement.
    pub(crate) fn nested<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.descend()?;
        let value = rule(self);
        self.ascend();
        value
    }

    pub(crate) fn descend(&mut self) -> Result<()> {
        self.depth += 1;
        if self.depth > limits::NESTING_MAX { Err(limits::too_deep()) } else { Ok(()) }
    }

    pub(crate) fn ascend(&mut self) {
        self.depth -= 1;
    }

    pub(crate) fn parenthesized<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect_token(Token::LParen)?;
        let value = rule(self)?;
        self.expect_token(Token::RParen)?;
        Ok(value)
    }

    pub(crate) fn comma_separated<T>(
        &mut self,
        mut rule: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = vec![rule(self)?];
        while self.eat_token(Token::Comma) {
            items.push(rule(self)?);
        }
        Ok(items)
    }

    /// `(a, b)`
    pub(crate) fn column_list(&mut self) -> Result<Vec<String>> {
        self.parenthesized(|cursor| cursor.comma_separated(Self::identifier))
    }

    /// A column list if one comes next, as opposed to nothing or a query in parentheses.
    pub(crate) fn optional_column_list(&mut self) -> Result<Vec<String>> {
        let opens_query = self.peek(1) == &Token::LParen
            || self.word(1).is_some_and(|word| {
                ["SELECT", "WITH", "VALUES"].iter().any(|w| word.eq_ignore_ascii_case(w))
            });
        if self.peek(0) == &Token::LParen && !opens_query { self.column_list() } else { Ok(Vec::new()) }
    }
}

fn is_bare_path(token: &Token) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none()
        && (word.value.starts_with('@') || starts_with_ignoring_case(&word.value, FILE_SCHEME)))
}

/// sqlparser gives a position only as the end of its message.
fn location_in(message: &str) -> Option<Location> {
    let (line, column) = message.rsplit_once(" at Line: ")?.1.split_once(", Column: ")?;
    Some(Location::new(line.parse().ok()?, column.parse().ok()?))
}
