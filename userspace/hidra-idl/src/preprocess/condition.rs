//! The expressions of `#if` and `#elif`, which are C's.

use super::macros::Macros;
use crate::diagnostic::{Problem, Result};
use crate::model::Value;
use crate::source::Span;
use crate::syntax::ast::Binary;
use crate::syntax::cursor::Cursor;
use crate::syntax::{literal, Token, TokenKind};

const HINT: &str = "a condition has integers, macros, `defined(NAME)` and C's operators";

/// Nothing, after a division by zero or an overflow. That is no error in `0 && 1 / 0`.
type Number = Option<i128>;

pub fn holds(tokens: &[Token], span: Span, macros: &mut Macros) -> Result<bool> {
    let tokens = expand(tokens, span, macros)?;
    let mut line = Cursor::new(&tokens, span, "the end of the line");
    let value = choice(&mut line)?;
    line.expect_end(HINT)?;
    value.map(|value| value != 0).ok_or_else(|| {
        Problem::new(span, "this overflows or divides by zero", "an undefined macro counts as 0")
    })
}

/// Replaces each `defined` by its answer, and each other macro by its body.
fn expand(tokens: &[Token], span: Span, macros: &mut Macros) -> Result<Vec<Token>> {
    let mut line = Cursor::new(tokens, span, "the end of the line");
    let mut expanded = Vec::new();
    while let Some(token) = line.peek() {
        line.advance();
        if !token.is("defined") {
            macros.expand(std::slice::from_ref(token), &mut expanded)?;
            continue;
        }
        let has_parentheses = line.eat("(");
        let text = if macros.is_defined(&mut line)? { "1" } else { "0" }.into();
        if has_parentheses {
            line.expect(")", HINT)?;
        }
        expanded.push(Token { kind: TokenKind::Number, text, ..token.clone() });
    }
    Ok(expanded)
}

fn choice(line: &mut Cursor) -> Result<Number> {
    let test = binary(line, 0)?;
    if !line.eat("?") {
        return Ok(test);
    }
    let then = line.nested(choice)?;
    line.expect(":", HINT)?;
    let otherwise = line.nested(choice)?;
    Ok(test.and_then(|test| if test != 0 { then } else { otherwise }))
}

/// Takes the operators that bind more tightly than `floor`.
fn binary(line: &mut Cursor, floor: u8) -> Result<Number> {
    let mut left = operand(line)?;
    while let Some(level) = precedence(line.text()).filter(|&level| level > floor) {
        let operator = line.text();
        line.advance();
        let right = binary(line, level)?;
        left = left.and_then(|left| apply(operator, left, right));
    }
    Ok(left)
}

fn precedence(operator: &str) -> Option<u8> {
    match operator {
        "||" => Some(1),
        "&&" => Some(2),
        "==" | "!=" => Some(6),
        "<" | ">" | "<=" | ">=" => Some(7),
        _ => Binary::from_text(operator).map(|(_, level)| level),
    }
}

fn apply(operator: &str, left: i128, right: Number) -> Number {
    let truth = match operator {
        "||" => left != 0 || right? != 0,
        "&&" => left != 0 && right? != 0,
        "==" => left == right?,
        "!=" => left != right?,
        "<" => left < right?,
        ">" => left > right?,
        "<=" => left <= right?,
        ">=" => left >= right?,
        _ => return Binary::from_text(operator)?.0.apply(left, right?),
    };
    Some(truth.into())
}

fn operand(line: &mut Cursor) -> Result<Number> {
    let unary = |line: &mut Cursor, apply: fn(i128) -> i128| {
        line.advance();
        Ok(line.nested(operand)?.map(apply))
    };
    match line.text() {
        "!" => unary(line, |value| (value == 0).into()),
        "~" => unary(line, |value| !value),
        "-" => unary(line, |value| -value),
        "+" => unary(line, |value| value),
        "(" => {
            line.advance();
            let value = line.nested(choice)?;
            line.expect(")", HINT).map(|()| value)
        }
        _ if line.eat_kind(TokenKind::Word).is_some() => Ok(Some(0)),
        _ => integer(line).map(Some),
    }
}

fn integer(line: &mut Cursor) -> Result<i128> {
    let token = line.eat_kind(TokenKind::Number).ok_or_else(|| line.expected("a value", HINT))?;
    let without_suffix = token.text.trim_end_matches(['u', 'U', 'l', 'L']).into();
    match literal::number(&Token { text: without_suffix, ..token.clone() })? {
        Value::Integer(value) => Ok(value),
        _ => Err(Problem::new(token.span, "this is not an integer", HINT)),
    }
}
