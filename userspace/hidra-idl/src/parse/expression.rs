//! Constant expressions, by precedence climbing.

use crate::diagnostic::Result;
use crate::limits;
use crate::model::Value;
use crate::source::Span;
use crate::syntax::ast::{Binary, Expression, Term, Unary};
use crate::syntax::cursor::Cursor;
use crate::syntax::{literal, TokenKind};

type Terms = Vec<(Term, Span)>;

pub fn expression(cursor: &mut Cursor) -> Result<Expression> {
    up_to(cursor, "")
}

/// An expression between angle brackets, where `>>` closes two unless it is in parentheses.
pub fn bound(cursor: &mut Cursor) -> Result<Expression> {
    up_to(cursor, ">>")
}

fn up_to(cursor: &mut Cursor, stop: &str) -> Result<Expression> {
    let (start, mut terms) = (cursor.span(), Terms::new());
    binary(cursor, 0, stop, &mut terms)?;
    Ok(Expression { terms, span: cursor.since(start) })
}

/// Takes the operators that bind more tightly than `floor`.
fn binary(cursor: &mut Cursor, floor: u8, stop: &str, terms: &mut Terms) -> Result<()> {
    unary(cursor, terms)?;
    while let Some((operator, level)) = Binary::from_text(cursor.text()) {
        if level <= floor || cursor.text() == stop {
            break;
        }
        let span = cursor.span();
        cursor.advance();
        binary(cursor, level, stop, terms)?;
        terms.push((Term::Binary(operator), span));
    }
    Ok(())
}

fn unary(cursor: &mut Cursor, terms: &mut Terms) -> Result<()> {
    let span = cursor.span();
    let operators = [("+", Unary::Plus), ("-", Unary::Minus), ("~", Unary::Not)];
    let operator = operators.into_iter().find(|(text, _)| cursor.eat(text));
    primary(cursor, terms)?;
    terms.extend(operator.map(|(_, operator)| (Term::Unary(operator), span)));
    Ok(())
}

fn primary(cursor: &mut Cursor, terms: &mut Terms) -> Result<()> {
    let start = cursor.span();
    if cursor.eat("(") {
        cursor.nested(|cursor| binary(cursor, 0, "", terms))?;
        return cursor.expect(")", "the operators are | ^ & << >> + - * / % and ~");
    }
    let term = match cursor.is_at_path() {
        true => Term::Named(cursor.path()?),
        false => Term::Literal(value(cursor)?),
    };
    terms.push((term, cursor.since(start)));
    Ok(())
}

fn value(cursor: &mut Cursor) -> Result<Value> {
    if let Some(token) = cursor.eat_kind(TokenKind::Number) {
        literal::number(token)
    } else if let Some(token) = cursor.eat_kind(TokenKind::Character) {
        literal::character(token).map(Value::Character)
    } else if let Some(token) = cursor.eat_kind(TokenKind::String) {
        let mut text = literal::string(token)?;
        while let Some(adjacent) = cursor.eat_kind(TokenKind::String) {
            text += &literal::string(adjacent)?;
        }
        limits::STRING.check(text.len(), token.span)?;
        Ok(Value::String(text.into()))
    } else if cursor.eat("TRUE") {
        Ok(Value::Boolean(true))
    } else if cursor.eat("FALSE") {
        Ok(Value::Boolean(false))
    } else {
        Err(cursor.expected("a value", "write a literal, or the name of a constant"))
    }
}
