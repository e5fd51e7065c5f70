//! Snowflake SQL text to statements.
//!
//! sqlparser reads expressions and queries; the other statements are read here, on one
//! option-list parser. Any input gives statements or an error: nesting and length are bounded, so
//! that no later walk over a syntax tree overflows a stack of [`STACK_BYTES`].
//!
//! In the trees, every string is a `SingleQuotedString` with its escapes resolved, `?` is numbered
//! as `:1`, `:2`.., and `$1` is an unquoted identifier.

mod access;
mod binds;
mod constraint;
mod cursor;
mod data_type;
mod derived;
mod dialect;
mod dml;
mod explain;
mod external;
mod grammar;
mod history;
mod layout;
mod lexer;
mod limits;
mod list_syntax;
mod maintenance;
mod mask;
mod names;
mod nesting;
mod objects;
mod options;
mod plain_call;
mod policy;
mod redact;
mod routine;
pub mod script;
mod statement;
mod string;
mod task;
mod template;
#[cfg(test)]
mod tests;
mod users;

use moulin_types::{Error, ObjectName, OptionValue, Result, SqlType};
use sqlparser::parser::Parser;

pub use access::*;
pub use binds::{BOUND_ROWS, bind_count, for_each_bound_row};
pub use constraint::*;
use cursor::Cursor;
pub use data_type::sql_type;
pub use derived::*;
pub use dml::*;
pub use explain::{Explain, ExplainFormat};
pub use external::{ExternalAction, ExternalColumn, ExternalTableDefinition};
pub use grammar::CLUSTER_BY;
pub use grammar::select_of;
pub use history::{CloneDefinition, StreamDefinition, Swap, Undrop};
pub use layout::{LayoutChange, SearchTarget};
use lexer::Lexer;
pub use lexer::{NTH_FROM_LAST, SPREAD};
pub use limits::{STACK_BYTES, TEXT_BYTES_MAX};
pub use list_syntax::filtered_wildcard;
pub use maintenance::{KeyCommand, Maintain, StoredTable, UndoLoad};
pub use mask::{is_secret_name, mask_secrets};
pub use names::{NAME_CHARS_MAX, exact_name, fold, object_name, quote_name};
pub use objects::*;
pub use plain_call::plain_call;
pub use policy::*;
pub use redact::{MASK, may_hold_secret, redact, redact_failure, without_secrets};
pub use routine::{Language, Parameter, Returns, Routine, SqlBody, type_family};
pub use script::{Call, ScriptStatement, VariableChange};
pub use sqlparser::ast;
pub use statement::*;
pub use task::*;
pub use template::{Template, is_session_variable};
pub use users::*;

/// Reads a script. Empty statements are left out.
pub fn parse(text: &str) -> Result<Vec<ParsedStatement>> {
    limits::check_text(text)?;
    on_deep_stack(|| {
        let mut lexer = Lexer::new(text);
        let mut statements = Vec::new();
        let mut token_count = 0;
        while let Some(tokens) = lexer.next_statement()? {
            token_count += tokens.tokens.len();
            if token_count > limits::TOKENS_MAX {
                return Err(limits::too_many_tokens());
            }
            let own_text = text[tokens.range()].to_owned();
            let statement = template::read_statement(text, tokens)?;
            statements.push(ParsedStatement { statement, text: own_text });
        }
        Ok(statements)
    })
    .map_err(|error| without_secrets(error, text))
}

/// Reads one expression, such as a column's stored default.
pub fn parse_expr(text: &str) -> Result<ast::Expr> {
    parse_only(text, |cursor| cursor.delegate(Parser::parse_expr))
}

/// Reads one query, such as a view's.
pub fn parse_query(text: &str) -> Result<Box<ast::Query>> {
    parse_only(text, |cursor| cursor.query())
}

/// Reads a kind of object, such as `FILE FORMAT`, and the name of one.
pub fn parse_object(kind: &str, name: &str) -> Result<(ObjectType, ObjectName)> {
    let unknown =
        |_| Error::invalid(format!("Invalid object type: '{}'", moulin_types::excerpt(kind.as_bytes())));
    let kind = parse_only(kind, |cursor| cursor.kind("")).map_err(unknown)?;
    Ok((kind, parse_only(name, |cursor| cursor.name(kind))?))
}

/// Reads one type name, such as `NUMBER(10, 2)`.
pub fn parse_type(text: &str) -> Result<SqlType> {
    parse_only(text, |cursor| cursor.data_type())
}

/// Reads one stage location, such as `@s/path`.
pub fn parse_location(text: &str) -> Result<StageLocation> {
    let quoted = OptionValue::Text(text.to_owned()).to_string();
    parse_only(&quoted, |cursor| cursor.location())
}

/// Reads the expressions of a COPY transform.
pub fn parse_select_list(text: &str) -> Result<Vec<ast::Expr>> {
    parse_only(text, |cursor| cursor.select_list())
}

/// Reads one COPY INTO, such as a pipe's stored definition.
pub fn parse_copy(text: &str) -> Result<CopyInto> {
    parse_only(text, |cursor| cursor.expect("COPY").and_then(|()| cursor.copy_into()))
}

/// A script cut at its semicolons, without being parsed.
#[derive(Debug, PartialEq, Eq)]
pub struct Script<'a> {
    pub statements: Vec<&'a str>,
    /// No statement, string or comment is left open: a prompt need not ask for another line.
    pub complete: bool,
}

/// Cuts a script into statements. Text that cannot be cut becomes the last statement, so that
/// parsing it reports why.
pub fn split(text: &str) -> Script<'_> {
    let mut lexer = Lexer::new(text);
    let mut script = Script { statements: Vec::new(), complete: true };
    loop {
        let rest = lexer.rest();
        match lexer.next_statement() {
            Ok(Some(tokens)) => {
                script.statements.push(&text[tokens.range()]);
                script.complete = tokens.terminated;
            }
            Ok(None) => return script,
            Err(_) => {
                script.statements.push(rest.trim());
                script.complete = !lexer.cut_short;
                return script;
            }
        }
    }
}

fn parse_only<T>(text: &str, rule: impl FnOnce(&mut Cursor) -> Result<T>) -> Result<T> {
    limits::check_text(text)?;
    on_deep_stack(|| {
        let mut lexer = Lexer::new(text);
        let value = cursor::read(text, lexer.next_statement()?.unwrap_or_default(), rule)?;
        match lexer.next_statement()? {
            Some(extra) => {
                Err(lexer::syntax_error(extra.tokens[0].span.start, "unexpected second statement"))
            }
            None => Ok(value),
        }
    })
}

/// Runs `rule` over the whole text, semicolons included.
fn parse_whole<T>(text: &str, rule: impl FnOnce(&mut Cursor) -> Result<T>) -> Result<T> {
    limits::check_text(text)?;
    on_deep_stack(|| cursor::read(text, Lexer::new(text).all()?, rule))
}

/// A tree is built, and perhaps dropped, before its depth is known. Only a thread that still has nearly all of
/// [`STACK_BYTES`] can do that on its own stack.
fn on_deep_stack<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let guarded = || std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
    stacker::maybe_grow(STACK_BYTES / 16 * 15, STACK_BYTES, guarded)
        .unwrap_or_else(|_| Err(Error::internal("the SQL parser failed")))
}
