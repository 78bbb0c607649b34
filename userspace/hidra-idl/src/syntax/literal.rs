//! The values of numbers, characters and strings.

use winnow::combinator::{alt, delimited, dispatch, empty, fail, opt, preceded, repeat};
use winnow::token::{any, none_of, take_while};
use winnow::Parser;

use super::Token;
use crate::diagnostic::{Problem, Result};
use crate::model::Value;
use crate::unsupported::Unsupported;

pub fn number(token: &Token) -> Result<Value> {
    let text = token.text.to_ascii_lowercase();
    let value = if let Some(digits) = text.strip_prefix("0x") {
        integer(digits, 16)
    } else if text.strip_suffix('d').is_some_and(|digits| digits.parse::<f64>().is_ok()) {
        return Err(Problem::unsupported(Unsupported::Fixed, token.span));
    } else if text.contains(['.', 'e']) {
        text.parse().ok().filter(|value: &f64| value.is_finite()).map(Value::Float)
    } else {
        integer(&text, if text.starts_with('0') { 8 } else { 10 })
    };
    value.ok_or_else(|| {
        let hint = "numbers look like 10, 0x1f, 017 (octal) or 1.5e3, and fit in 64 bits";
        Problem::new(token.span, format!("`{}` is not a valid number", token.text), hint)
    })
}

fn integer(digits: &str, radix: u32) -> Option<Value> {
    u64::from_str_radix(digits, radix).ok().map(|value| Value::Integer(value.into()))
}

pub fn character(token: &Token) -> Result<char> {
    unquote(token, '\'')?.parse().map_err(|_| {
        Problem::new(token.span, "this is not one character", "put a string in double quotes")
    })
}

pub fn string(token: &Token) -> Result<String> {
    unquote(token, '"')
}

fn unquote(token: &Token, quote: char) -> Result<String> {
    let refuse = |message, hint| Problem::new(token.span, message, hint);
    if token.text.contains(char::REPLACEMENT_CHARACTER) {
        return Err(refuse("this literal is not UTF-8", "save the file as UTF-8"));
    }
    let character = alt((preceded('\\', escape), none_of([quote, '\\'])));
    let mut literal = delimited((opt('L'), quote), repeat(0.., character), quote);
    literal.parse(&token.text).map_err(|error| match error.offset() == token.text.len() {
        true => refuse("this literal never ends", "close its quote on the same line"),
        false => refuse(
            "this literal has an invalid escape",
            r#"the escapes are \n \t \v \b \r \f \a \\ \? \' \" \101 \x41 and \u0041"#,
        ),
    })
}

fn escape(input: &mut &str) -> winnow::Result<char> {
    let lettered = dispatch! { any;
        'n' => empty.value('\n'),
        't' => empty.value('\t'),
        'v' => empty.value('\x0b'),
        'b' => empty.value('\x08'),
        'r' => empty.value('\r'),
        'f' => empty.value('\x0c'),
        'a' => empty.value('\x07'),
        'x' => code_point(16, 2),
        'u' => code_point(16, 4),
        itself @ ('\\' | '?' | '\'' | '"') => empty.value(itself),
        _ => fail,
    };
    alt((code_point(8, 3), lettered)).parse_next(input)
}

fn code_point(radix: u32, most_digits: usize) -> impl FnMut(&mut &str) -> winnow::Result<char> {
    move |input| {
        take_while(1..=most_digits, |it: char| it.is_digit(radix))
            .verify_map(|digits| char::from_u32(u32::from_str_radix(digits, radix).ok()?))
            .parse_next(input)
    }
}
