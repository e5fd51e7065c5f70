//! Names and options that are given as values: `IDENTIFIER(..)`, `TABLE('..')` and `ON_ERROR = ?`.
//!
//! A value takes the place of its tokens before the grammar sees them, as a quoted name or as one
//! literal, so it can never add syntax. A statement whose values are not yet known waits as a [`Template`].

use std::ops::Range;

use moulin_types::{Error, ErrorCode, ObjectName, Result, TextFormats, TypedValue, Value, format};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::lexer::Tokens;
use crate::nesting::{body_start, find_outside_parentheses, is_token, is_word};
use crate::{Statement, cursor, names};

/// Each one costs another attempt at parsing.
const OPTION_VARIABLES_MAX: usize = 200;

/// A statement that can be parsed only once its variables have values.
#[derive(Clone, Debug)]
pub struct Template {
    text: String,
    tokens: Tokens,
}

impl Template {
    /// `value_of` is asked for names such as `:1`, `:NAME` and `$NAME`.
    pub fn fill(&self, value_of: impl Fn(&str) -> Result<TypedValue> + Sync) -> Result<Statement> {
        let all = &self.tokens.tokens;
        let given = |all: &[TokenWithSpan], at: usize, name: &str| {
            if definition_start(all).is_some_and(|start| at > start) {
                return Err(Error::invalid(format!("A stored definition cannot use the variable {name}.")));
            }
            match value_of(name)? {
                TypedValue { value: Value::Null, .. } => {
                    Err(Error::invalid(format!("{name} is NULL, where a name or an option is needed.")))
                }
                TypedValue { sql_type, value } => {
                    Ok((format::to_text(sql_type, &value, TextFormats::standard()), value))
                }
            }
        };
        crate::on_deep_stack(|| {
            let end = body_start(all).unwrap_or(all.len());
            let mut tokens = with_names(self.tokens.clone(), |all, at| match variable_at(all, at) {
                Some((name, length)) if at < end => Ok(Some((given(all, at, &name)?.0, length))),
                _ => Ok(literal_at(all, at)),
            })?;
            for _ in 0..=OPTION_VARIABLES_MAX {
                let (at, name, length) = match attempt(&self.text, &tokens)? {
                    Attempt::Parsed(statement) => return Ok(*statement),
                    Attempt::Needs(at, name, length) => (at, name, length),
                };
                let is_option = at > 0 && is_token(&tokens.tokens, at - 1, &Token::Eq);
                let literal = match given(&tokens.tokens, at, &name)? {
                    (digits, Value::Number(_)) if !is_option => Token::Number(digits, false),
                    (text, _) => Token::SingleQuotedString(text),
                };
                let mut filled = tokens.slice(0..at);
                filled.push_over(literal, &tokens, at..at + length);
                filled.extend(tokens.slice(at + length..tokens.tokens.len()));
                tokens = filled;
            }
            Err(Error::invalid(format!("More than {OPTION_VARIABLES_MAX} options are variables.")))
        })
    }
}

/// Parses one statement, or keeps it for later.
pub(crate) fn read_statement(text: &str, tokens: Tokens) -> Result<Statement> {
    let mut tokens = with_literal_names(tokens)?;
    let all = &tokens.tokens;
    let end = body_start(all).unwrap_or(all.len());
    if !(0..all.len()).any(|at| variable_at(all, at).is_some()) {
        return cursor::read(text, tokens, |cursor| cursor.statement());
    }
    let has_late_name = (0..end).any(|at| opens_name(all, at) && variable_at(all, at + 2).is_some());
    if !has_late_name && let Attempt::Parsed(statement) = attempt(text, &tokens)? {
        return Ok(*statement);
    }
    let Range { start, end } = tokens.range();
    tokens.ranges.iter_mut().for_each(|range| *range = range.start - start..range.end - start);
    Ok(Statement::Template(Box::new(Template { text: text[start..end].to_owned(), tokens })))
}

enum Attempt {
    Parsed(Box<Statement>),
    /// The grammar stopped at a variable: its position, its name and its number of tokens.
    Needs(usize, String, usize),
}

fn attempt(text: &str, tokens: &Tokens) -> Result<Attempt> {
    let mut blamed = None;
    let parsed = cursor::read(text, tokens.clone(), |cursor| {
        let statement = cursor.statement();
        blamed = if statement.is_ok() { Some(cursor.index()) } else { cursor.blamed.get() };
        statement
    });
    let all = &tokens.tokens;
    let before_body =
        blamed.filter(|&at| body_start(all).is_none_or(|body| at < body) && !starts_path(tokens, at));
    match (parsed, before_body.and_then(|at| Some((at, variable_at(all, at)?)))) {
        (Err(error), Some((at, (name, length)))) if error.code() == ErrorCode::Syntax => {
            Ok(Attempt::Needs(at, name, length))
        }
        (parsed, _) => parsed.map(|statement| Attempt::Parsed(Box::new(statement))),
    }
}

/// Whether this is the colon of `name:path`, which could be taken for the start of a variable.
fn starts_path(Tokens { tokens, ranges, .. }: &Tokens, at: usize) -> bool {
    at > 0
        && is_token(tokens, at, &Token::Colon)
        && matches!(tokens[at - 1].token, Token::Word(_))
        && ranges[at - 1].end == ranges[at].start
}

/// Where a view's or a pipe's text starts. It is stored as typed, so it would outlive a variable's value.
fn definition_start(tokens: &[TokenWithSpan]) -> Option<usize> {
    let start = find_outside_parentheses(tokens, &["AS"], |_| true)?;
    (is_word(tokens, 0, &["CREATE"]) && (1..start).any(|at| is_word(tokens, at, &["VIEW", "PIPE"])))
        .then_some(start)
}

/// The name of the variable that starts here, and its number of tokens.
pub(crate) fn variable_at(tokens: &[TokenWithSpan], at: usize) -> Option<(String, usize)> {
    match (&tokens.get(at)?.token, tokens.get(at + 1).map(|next| &next.token)) {
        (Token::Placeholder(name), _) => Some((name.clone(), 1)),
        (Token::Colon, Some(Token::Word(word))) => Some((format!(":{}", names::fold_word(word)), 2)),
        (Token::Word(word), _) if word.quote_style.is_none() && is_session_variable(&word.value) => {
            Some((names::fold_word(word), 1))
        }
        _ => None,
    }
}

/// `$name`, as opposed to the column `$1`.
pub fn is_session_variable(word: &str) -> bool {
    word.strip_prefix('$').is_some_and(|name| name.starts_with(|first: char| !first.is_ascii_digit()))
}

fn literal_at(tokens: &[TokenWithSpan], at: usize) -> Option<(String, usize)> {
    match &tokens.get(at)?.token {
        Token::SingleQuotedString(text) => Some((text.clone(), 1)),
        _ => None,
    }
}

fn opens_name(tokens: &[TokenWithSpan], at: usize) -> bool {
    let may_be_table = || {
        is_word(tokens, at - 1, &["FROM", "JOIN", "INTO", "USING", "UPDATE"])
            || is_token(tokens, at - 1, &Token::Comma)
    };
    is_token(tokens, at + 1, &Token::LParen)
        && (is_word(tokens, at, &["IDENTIFIER"])
            || at > 0 && is_word(tokens, at, &["TABLE"]) && may_be_table())
}

/// Puts the name in place of each `IDENTIFIER('name')` and `TABLE('name')`.
pub(crate) fn with_literal_names(tokens: Tokens) -> Result<Tokens> {
    with_names(tokens, |all, at| Ok(literal_at(all, at)))
}

/// `text_at` gives the text of the argument at a position, and its number of tokens.
fn with_names(
    tokens: Tokens,
    text_at: impl Fn(&[TokenWithSpan], usize) -> Result<Option<(String, usize)>>,
) -> Result<Tokens> {
    let all = &tokens.tokens;
    let (mut named, mut copied) = (Tokens::default(), 0);
    for at in (0..all.len()).filter(|&at| opens_name(all, at)) {
        let Some((text, length)) = text_at(all, at + 2)? else { continue };
        if !is_token(all, at + 2 + length, &Token::RParen) {
            continue;
        }
        named.extend(tokens.slice(copied..at));
        copied = at + 3 + length;
        if text.starts_with('@') {
            named.push_over(Token::SingleQuotedString(text), &tokens, at..copied);
            continue;
        }
        let ObjectName { database, schema, name } = ObjectName::parse(&text)?;
        for qualifier in [database, schema].iter().flatten() {
            named.push_over(Token::make_word(qualifier, Some('"')), &tokens, at..copied);
            named.push_over(Token::Period, &tokens, at..copied);
        }
        named.push_over(Token::make_word(&name, Some('"')), &tokens, at..copied);
    }
    if copied == 0 {
        return Ok(tokens);
    }
    named.extend(tokens.slice(copied..all.len()));
    Ok(named)
}

impl Tokens {
    pub(crate) fn slice(&self, range: Range<usize>) -> Self {
        Self {
            tokens: self.tokens[range.clone()].to_vec(),
            ranges: self.ranges[range].to_vec(),
            terminated: false,
            depth: self.depth,
        }
    }

    pub(crate) fn extend(&mut self, more: Self) {
        self.tokens.extend(more.tokens);
        self.ranges.extend(more.ranges);
        self.depth = more.depth;
    }

    /// Adds a token that stands where those of `other` in `range` do.
    pub(crate) fn push_over(&mut self, token: Token, other: &Self, range: Range<usize>) {
        self.tokens.push(TokenWithSpan::new(token, other.tokens[range.start].span));
        self.ranges.push(other.ranges[range.start].start..other.ranges[range.end - 1].end);
    }
}
