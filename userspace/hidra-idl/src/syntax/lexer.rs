//! Cuts a file into tokens, and gives each comment to the token that it describes.

use winnow::combinator::{alt, opt, repeat};
use winnow::token::{any, none_of, one_of, rest, take_till, take_until, take_while};
use winnow::{LocatingSlice, Parser};

use super::{comments, Token, TokenKind};
use crate::diagnostic::{Problem, Result};
use crate::source::{FileId, Span};

type Input<'a> = LocatingSlice<&'a str>;

#[derive(Clone, Copy)]
enum Lexeme {
    Space,
    Newline,
    Comment,
    UnendedComment,
    Token(TokenKind),
}

pub fn tokens(file: FileId, text: &str) -> Result<Vec<Token>> {
    let mut input = Input::new(text);
    let mut tokens: Vec<Token> = Vec::new();
    let mut comments = Vec::new();
    let (mut starts_line, mut line_is_blank) = (true, true);

    while let Ok((lexeme, range)) = lexeme.with_span().parse_next(&mut input) {
        let (span, text) = (Span::new(file, range.clone()), &text[range]);
        match lexeme {
            Lexeme::Space => continue,
            Lexeme::Comment => comments.push(text),
            Lexeme::UnendedComment => {
                let opening = Span::new(file, span.range().start..span.range().start + 2);
                return Err(Problem::new(opening, "this comment never ends", "close it with `*/`"));
            }
            Lexeme::Newline if line_is_blank => comments.clear(),
            Lexeme::Newline => {
                if let Some(last) = tokens.last_mut().filter(|_| !starts_line) {
                    last.after = comments::text(comments.drain(..));
                }
                starts_line = true;
            }
            Lexeme::Token(kind) => {
                let before = comments::text(comments.drain(..));
                tokens.push(Token {
                    kind,
                    text: text.into(),
                    span,
                    starts_line,
                    before,
                    after: None,
                });
                starts_line = false;
            }
        }
        line_is_blank = matches!(lexeme, Lexeme::Newline);
    }
    if let Some(last) = tokens.last_mut().filter(|_| !starts_line) {
        last.after = comments::text(comments);
    }
    Ok(tokens)
}

/// Fails only at the end of the input.
fn lexeme(input: &mut Input) -> winnow::Result<Lexeme> {
    alt((
        '\n'.value(Lexeme::Newline),
        alt((take_while(1.., is_space), "\\\n")).value(Lexeme::Space),
        ("//", take_till(0.., '\n')).value(Lexeme::Comment),
        ("/*", take_until(0.., "*/"), "*/").value(Lexeme::Comment),
        ("/*", rest).value(Lexeme::UnendedComment),
        token.map(Lexeme::Token),
    ))
    .parse_next(input)
}

fn token(input: &mut Input) -> winnow::Result<TokenKind> {
    let pair = alt(("::", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||"));
    alt((
        quoted('"').value(TokenKind::String),
        quoted('\'').value(TokenKind::Character),
        number.value(TokenKind::Number),
        take_while(1.., is_in_word).value(TokenKind::Word),
        pair.value(TokenKind::Punctuation),
        one_of(|it| "{}()[]<>;:,=+-*/%~|^&!?#@".contains(it)).value(TokenKind::Punctuation),
        any.value(TokenKind::Stray),
    ))
    .parse_next(input)
}

/// Without its closing quote it ends with the line, and `literal` refuses it if it is ever used.
fn quoted<'a>(quote: char) -> impl Parser<Input<'a>, (), winnow::error::ContextError> {
    let character = alt((('\\', none_of('\n')).void(), none_of([quote, '\n']).void()));
    (opt('L'), quote, repeat::<_, _, (), _, _>(0.., character), opt(quote)).void()
}

/// Takes all that could belong to a number, so that `12ab` is one bad token.
fn number(input: &mut Input) -> winnow::Result<()> {
    let hexadecimal = ('0', one_of(['x', 'X']), take_while(0.., is_in_word));
    let exponent = (one_of(['e', 'E']), one_of(['+', '-'])).void();
    let more = alt((exponent, one_of(|it| is_in_word(it) || it == '.').void()));
    let decimal = (opt('.'), one_of('0'..='9'), repeat::<_, _, (), _, _>(0.., more));
    alt((hexadecimal.void(), decimal.void())).parse_next(input)
}

fn is_space(character: char) -> bool {
    character.is_whitespace() && character != '\n'
}

pub fn is_in_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}
