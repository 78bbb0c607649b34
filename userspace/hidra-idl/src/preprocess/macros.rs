//! Macros without parameters.

use std::collections::HashMap;
use std::rc::Rc;

use crate::diagnostic::{Problem, Result};
use crate::limits;
use crate::source::Span;
use crate::syntax::cursor::Cursor;
use crate::syntax::{Token, TokenKind};
use crate::unsupported::Unsupported;

#[derive(Default)]
pub struct Macros {
    defined: HashMap<Rc<str>, (Span, Rc<[Token]>)>,
    /// Those being expanded. As in C, they stand for themselves meanwhile.
    active: Vec<Rc<str>>,
    bytes_expanded: usize,
}

impl Macros {
    pub fn define(&mut self, line: &mut Cursor) -> Result<()> {
        let name = name(line)?;
        if line.text() == "(" && name.span.touches(line.span()) {
            return Err(Problem::unsupported(Unsupported::FunctionMacro, name.span));
        }
        let body = line.rest();
        match self.defined.insert(name.text.clone(), (name.span, body.into())) {
            Some((first, old)) if !old.iter().map(text).eq(body.iter().map(text)) => {
                let message = format!("`{}` is already defined as something else", name.text);
                Err(Problem::new(name.span, message, "`#undef` it first").see(first, "here"))
            }
            _ => Ok(()),
        }
    }

    pub fn undefine(&mut self, line: &mut Cursor) -> Result<()> {
        self.defined.remove(&name(line)?.text);
        line.expect_end("`#undef` takes one name")
    }

    /// Whether the line, which must be one name, is that of a macro.
    pub fn is_named_by(&self, line: &mut Cursor) -> Result<bool> {
        let is_defined = self.is_defined(line)?;
        line.expect_end("to test several, write `#if defined(A) && defined(B)`")?;
        Ok(is_defined)
    }

    /// Takes a name, and tells whether it is that of a macro.
    pub fn is_defined(&self, line: &mut Cursor) -> Result<bool> {
        Ok(self.defined.contains_key(&name(line)?.text))
    }

    /// Appends the tokens to `output`. Those of a macro take the place and comments of its use.
    pub fn expand(&mut self, tokens: &[Token], output: &mut Vec<Token>) -> Result<()> {
        for token in tokens {
            let start = output.len();
            self.replace(token, token.span, output)?;
            if let Some(first) = output.get_mut(start) {
                first.before.clone_from(&token.before);
            }
            if let Some(last) = output[start..].last_mut() {
                last.after.clone_from(&token.after);
            }
        }
        Ok(())
    }

    fn replace(&mut self, token: &Token, span: Span, output: &mut Vec<Token>) -> Result<()> {
        let definition =
            self.defined.get(&token.text).filter(|_| !self.active.contains(&token.text));
        let Some((_, body)) = definition.cloned() else {
            output.push(Token { span, before: None, after: None, ..token.clone() });
            return Ok(());
        };
        self.active.push(token.text.clone());
        limits::MACRO_DEPTH.check(self.active.len(), span)?;
        for inner in body.iter() {
            self.bytes_expanded += inner.text.len();
            limits::MACRO_TEXT.check(self.bytes_expanded, span)?;
            self.replace(inner, span, output)?;
        }
        self.active.pop();
        Ok(())
    }
}

fn name<'a>(line: &mut Cursor<'a>) -> Result<&'a Token> {
    let hint = "a macro's name has letters, digits and underscores";
    line.eat_kind(TokenKind::Word).ok_or_else(|| line.expected("a macro's name", hint))
}

fn text(token: &Token) -> &str {
    &token.text
}
