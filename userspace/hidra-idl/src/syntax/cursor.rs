//! A place in a run of tokens, for the parsers of IDL and of directives.

use super::ast::{Name, Path};
use super::{Token, TokenKind};
use crate::diagnostic::{Problem, Result};
use crate::limits;
use crate::source::Span;
use crate::unsupported::Unsupported;

/// The words that are never names. Later keywords, and `concurrent`, count only where they can stand.
const RESERVED: &str = "abstract any attribute boolean case char const context default double enum \
    exception FALSE fixed float in inout interface local long module native Object octet oneway out \
    raises readonly sequence short string struct switch TRUE typedef union unsigned valuetype void \
    wchar wstring";

pub struct Cursor<'a> {
    tokens: &'a [Token],
    position: usize,
    /// Where the tokens end, and what to call that.
    end: (Span, &'static str),
    depth: usize,
    /// The first half of a `>>` has closed one bracket.
    has_split_shift: bool,
}

impl<'a> Cursor<'a> {
    pub fn new(tokens: &'a [Token], end: Span, end_name: &'static str) -> Self {
        Self { tokens, position: 0, end: (end, end_name), depth: 0, has_split_shift: false }
    }

    pub fn position(&self) -> usize {
        self.position
    }

    pub fn peek(&self) -> Option<&'a Token> {
        self.tokens.get(self.position)
    }

    pub fn taken(&self) -> &'a [Token] {
        &self.tokens[..self.position]
    }

    pub fn rest(&self) -> &'a [Token] {
        &self.tokens[self.position..]
    }

    /// The text of the token so many ahead, or nothing.
    pub fn ahead(&self, count: usize) -> &'a str {
        self.rest().get(count).map_or("", |token| &token.text)
    }

    pub fn text(&self) -> &'a str {
        self.ahead(0)
    }

    pub fn span(&self) -> Span {
        self.peek().map_or(self.end.0, |token| token.span)
    }

    /// From `start` to the last token taken.
    pub fn since(&self, start: Span) -> Span {
        self.taken().last().map_or(start, |last| start.to(last.span))
    }

    pub fn advance(&mut self) {
        self.position = self.tokens.len().min(self.position + 1);
    }

    pub fn eat(&mut self, text: &str) -> bool {
        let is_next = self.text() == text;
        self.position += usize::from(is_next);
        is_next
    }

    pub fn eat_kind(&mut self, kind: TokenKind) -> Option<&'a Token> {
        self.peek().filter(|token| token.kind == kind).inspect(|_| self.advance())
    }

    pub fn expect(&mut self, text: &str, hint: &str) -> Result<()> {
        if self.eat(text) {
            return Ok(());
        }
        let problem = self.expected(&format!("`{text}`"), hint);
        // What is missing often belongs on the line before.
        Err(match (self.taken().last(), self.peek()) {
            (Some(last), Some(next)) if next.starts_line => problem.see(last.span, "after this"),
            _ => problem,
        })
    }

    pub fn expect_end(&self, hint: &str) -> Result<()> {
        self.peek().map_or(Ok(()), |_| Err(self.expected(self.end.1, hint)))
    }

    /// Takes a `>`, which may be half of a `>>`.
    pub fn close_angle(&mut self, hint: &str) -> Result<()> {
        if self.text() != ">>" {
            return self.expect(">", hint);
        }
        self.position += usize::from(self.has_split_shift);
        self.has_split_shift = !self.has_split_shift;
        Ok(())
    }

    pub fn expected(&self, wanted: &str, hint: &str) -> Problem {
        let (message, hint) = match self.peek() {
            Some(token) if token.is("@") => return self.unsupported(Unsupported::Annotation),
            Some(token) if token.is("\u{fffd}") => {
                ("these bytes are not UTF-8".into(), "save the file as UTF-8; names are ASCII")
            }
            Some(token) if token.kind == TokenKind::Stray => (
                format!("unexpected character `{}` ({})", token.text, token.text.escape_unicode()),
                "only a comment or a literal can hold it; names are ASCII",
            ),
            Some(token) => (format!("expected {wanted}, found `{}`", token.text), hint),
            None => (format!("expected {wanted}, found {}", self.end.1), hint),
        };
        Problem::new(self.span(), message, hint)
    }

    pub fn unsupported(&self, construct: Unsupported) -> Problem {
        Problem::unsupported(construct, self.span())
    }

    /// Parses something that can contain its like. All recursion goes through here.
    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.depth += 1;
        limits::NESTING.check(self.depth, self.span())?;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    /// One or more, between commas.
    pub fn list<T>(&mut self, mut parse: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![parse(self)?];
        while self.eat(",") {
            items.push(parse(self)?);
        }
        Ok(items)
    }

    pub fn is_at_path(&self) -> bool {
        self.peek().is_some_and(|it| it.is("::") || it.kind == TokenKind::Word && !is_reserved(it))
    }

    pub fn name(&mut self) -> Result<Name> {
        let hint = "a name is a letter, then letters, digits and underscores";
        let word = self.peek().filter(|token| token.kind == TokenKind::Word);
        let word = word.ok_or_else(|| self.expected("a name", hint))?;
        if is_reserved(word) {
            let hint = format!("this is a keyword; to use it as a name, write `_{}`", word.text);
            return Err(self.expected("a name", &hint));
        }
        // An underscore only escapes a keyword, and is no part of the name.
        let text = word.text.strip_prefix('_').unwrap_or(&word.text);
        if !text.starts_with(|first: char| first.is_ascii_alphabetic()) {
            return Err(self.expected("a name", hint));
        }
        limits::NAME.check(text.len(), word.span)?;
        let name = Name { text: text.into(), span: word.span, position: self.position };
        self.advance();
        Ok(name)
    }

    pub fn path(&mut self) -> Result<Path> {
        let start = self.span();
        let is_absolute = self.eat("::");
        let mut names = vec![self.name()?];
        while self.eat("::") {
            names.push(self.name()?);
        }
        Ok(Path { is_absolute, names, span: self.since(start) })
    }
}

fn is_reserved(word: &Token) -> bool {
    RESERVED.split(' ').any(|keyword| word.is(keyword))
}
