//! The open `#if`s of one file, and whether they leave the current line in.

use crate::diagnostic::{Problem, Result};
use crate::source::Span;

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// No condition has held yet.
    Seeking,
    Live,
    /// An earlier branch was taken, or the whole `#if` is left out.
    Done,
}

struct Conditional {
    opening: Span,
    otherwise: Option<Span>,
    state: State,
}

/// A condition is evaluated only if it matters, since lines that are left out may hold anything.
#[derive(Default)]
pub struct Branches(Vec<Conditional>);

impl Branches {
    pub fn is_live(&self) -> bool {
        self.0.last().is_none_or(|innermost| innermost.state == State::Live)
    }

    pub fn open(&mut self, span: Span, holds: impl FnOnce() -> Result<bool>) -> Result<()> {
        let state = if self.is_live() { State::Seeking } else { State::Done };
        self.0.push(Conditional { opening: span, otherwise: None, state });
        self.alternative(span, holds)
    }

    pub fn alternative(&mut self, span: Span, holds: impl FnOnce() -> Result<bool>) -> Result<()> {
        let innermost = self.innermost(span)?;
        if let Some(otherwise) = innermost.otherwise {
            let problem = Problem::new(span, "a branch after `#else`", "is an `#endif` missing?");
            return Err(problem.see(otherwise, "the last branch"));
        }
        innermost.state = match innermost.state {
            State::Seeking if holds()? => State::Live,
            State::Seeking => State::Seeking,
            State::Live | State::Done => State::Done,
        };
        Ok(())
    }

    pub fn otherwise(&mut self, span: Span) -> Result<()> {
        self.alternative(span, || Ok(true))?;
        self.innermost(span)?.otherwise = Some(span);
        Ok(())
    }

    pub fn close(&mut self, span: Span) -> Result<()> {
        self.innermost(span)?;
        self.0.pop();
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        self.0.last().map_or(Ok(()), |open| {
            Err(Problem::new(open.opening, "this has no `#endif`", "close it in the same file"))
        })
    }

    fn innermost(&mut self, span: Span) -> Result<&mut Conditional> {
        let hint = "remove this line, or open one before it in the same file";
        self.0.last_mut().ok_or_else(|| Problem::new(span, "no `#if` is open", hint))
    }
}
