//! Tokens, and the tree that is made of them.

pub mod ast;
mod comments;
pub mod cursor;
pub mod lexer;
pub mod literal;

use std::rc::Rc;

use crate::source::Span;

/// The text of the comments on something, without their markers.
pub type Doc = Option<Rc<str>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    /// A name or a keyword.
    Word,
    Number,
    Character,
    String,
    Punctuation,
    /// A character that starts no token. It is no error in lines that `#if` leaves out.
    Stray,
}

#[derive(Clone, Debug)]
pub struct Token {
    pub kind: TokenKind,
    /// As written, with any quotes.
    pub text: Rc<str>,
    pub span: Span,
    pub starts_line: bool,
    /// The comments that lead up to it.
    pub before: Doc,
    /// The comment that follows it and ends its line.
    pub after: Doc,
}

impl Token {
    pub fn is(&self, text: &str) -> bool {
        &*self.text == text
    }
}
