//! The pragmas that shape repository ids.

use std::rc::Rc;

use crate::diagnostic::{Problem, Result};
use crate::limits;
use crate::syntax::ast::Path;
use crate::syntax::cursor::Cursor;
use crate::syntax::{literal, TokenKind};

pub enum Pragma {
    /// An included file starts with no prefix, and its own end with it.
    EnterFile,
    LeaveFile,
    Prefix(Rc<str>),
    Id(Path, Rc<str>),
    Version(Path, Rc<str>),
}

impl Pragma {
    /// Parses what follows `#pragma`. Takes nothing if that is unknown.
    pub fn parse(line: &mut Cursor) -> Result<Option<Self>> {
        let pragma = if line.eat("prefix") {
            Self::Prefix(string(line, "write `#pragma prefix \"example.org\"`")?)
        } else if line.eat("ID") {
            Self::Id(line.path()?, string(line, "write `#pragma ID Name \"IDL:Name:1.0\"`")?)
        } else if line.eat("version") {
            Self::Version(line.path()?, version(line)?)
        } else {
            return Ok(None);
        };
        line.expect_end("a pragma ends with its line, and has no semicolon")?;
        Ok(Some(pragma))
    }
}

fn string(line: &mut Cursor, hint: &str) -> Result<Rc<str>> {
    let token = line.eat_kind(TokenKind::String).ok_or_else(|| line.expected("a string", hint))?;
    let text = literal::string(token)?;
    limits::STRING.check(text.len(), token.span)?;
    Ok(text.into())
}

fn version(line: &mut Cursor) -> Result<Rc<str>> {
    let numbers = line.text().split_once('.');
    match numbers.map(|(major, minor)| (major.parse::<u16>(), minor.parse::<u16>())) {
        Some((Ok(major), Ok(minor))) => {
            line.advance();
            Ok(format!("{major}.{minor}").into())
        }
        _ => {
            Err(Problem::new(line.span(), "expected a version", "write `#pragma version Name 1.2`"))
        }
    }
}
