//! Syntax that stands for a list of values and that sqlparser lacks: `** array`, `t.* EXCLUDE a` and `{*}`.

use sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, ObjectName,
    WildcardAdditionalOptions,
};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use crate::lexer::{FILTERED_WILDCARD, SPREAD};

/// `None` if the next operand is none of these.
pub(crate) fn parse(parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
    let parse = match parser.peek_tokens_ref::<3>().map(|next| &next.token) {
        [Token::CustomBinaryOperator(symbol), ..] if symbol == SPREAD => spread,
        [first, ..] if *first == FILTERED_WILDCARD => filtered,
        [Token::LBrace, Token::Mul, _] | [Token::LBrace, Token::Word(_), Token::Period] => object,
        [Token::LBrace, second, _] if *second == FILTERED_WILDCARD => object,
        _ => return None,
    };
    parser.advance_token();
    Some(parse(parser))
}

fn spread(parser: &mut Parser) -> Result<Expr, ParserError> {
    Ok(Expr::Prefixed { prefix: Ident::new(SPREAD), value: Box::new(parser.parse_expr()?) })
}

fn object(parser: &mut Parser) -> Result<Expr, ParserError> {
    let columns = parser.parse_function_args()?;
    parser.expect_token(&Token::RBrace)?;
    Ok(call(vec![Ident::new("OBJECT_CONSTRUCT")], columns))
}

/// No expression holds both a table and a filter, so it becomes a call of the table's nameless member.
fn filtered(parser: &mut Parser) -> Result<Expr, ParserError> {
    let mut name = Vec::new();
    while parser.peek_token_ref().token != Token::Mul {
        name.push(parser.parse_identifier()?);
        parser.expect_token(&Token::Period)?;
    }
    name.push(Ident::new(""));
    Ok(call(name, parser.parse_function_args()?))
}

/// The table and the filter of an argument like `t.* EXCLUDE a`.
pub fn filtered_wildcard(argument: &Expr) -> Option<(ObjectName, &WildcardAdditionalOptions)> {
    let Expr::Function(Function { name, args: FunctionArguments::List(list), .. }) = argument else {
        return None;
    };
    let (member, table) = name.0.split_last()?;
    match &list.args[..] {
        [FunctionArg::Unnamed(FunctionArgExpr::WildcardWithOptions(options))]
            if member.as_ident() == Some(&Ident::new("")) =>
        {
            Some((ObjectName(table.to_vec()), options))
        }
        _ => None,
    }
}

fn call(name: Vec<Ident>, argument: FunctionArg) -> Expr {
    Expr::Function(crate::plain_call(name.into(), vec![argument]))
}
