//! Errors and warnings, and how they are shown.

use std::fmt;

use codespan_reporting::diagnostic::{Diagnostic, Label, Severity};
use codespan_reporting::term::{self, Chars, Config};

use crate::source::{Sources, Span};
use crate::unsupported::Unsupported;

pub type Result<T, E = Problem> = std::result::Result<T, E>;

/// Something wrong with the input. There is no making one without a hint.
#[derive(Debug)]
pub struct Problem {
    span: Option<Span>,
    message: String,
    hint: String,
    related: Option<(Span, &'static str)>,
    unsupported: Option<Unsupported>,
}

impl Problem {
    pub fn new(
        span: impl Into<Option<Span>>,
        message: impl Into<String>,
        hint: impl Into<String>,
    ) -> Self {
        let (span, message, hint) = (span.into(), message.into(), hint.into());
        Self { span, message, hint, related: None, unsupported: None }
    }

    pub fn nowhere(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(None, message, hint)
    }

    pub fn unsupported(construct: Unsupported, span: Span) -> Self {
        let message = format!("not supported: {}", construct.name());
        Self { unsupported: Some(construct), ..Self::new(span, message, construct.advice()) }
    }

    /// Points at a second place.
    pub fn see(self, span: Span, label: &'static str) -> Self {
        Self { related: Some((span, label)), ..self }
    }

    /// Says what the message is about, where the span may not.
    pub fn about(self, subject: &str) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }

    pub fn into_error(self, sources: &Sources) -> Error {
        Error { text: self.render(Severity::Error, sources), unsupported: self.unsupported }
    }

    fn render(&self, severity: Severity, sources: &Sources) -> String {
        let primary = self.span.map(|span| Label::primary(span.file(), span.range()));
        let secondary = self
            .related
            .map(|(span, label)| Label::secondary(span.file(), span.range()).with_message(label));
        let diagnostic = Diagnostic::new(severity)
            .with_message(&self.message)
            .with_labels(primary.into_iter().chain(secondary).collect())
            .with_note(format!("hint: {}", self.hint));
        let config = Config { chars: Chars::ascii(), ..Config::default() };
        let text = term::emit_into_string(&config, sources.files(), &diagnostic)
            .expect("spans lie within their files");
        // A source line must not steer the terminal.
        text.trim_end().replace(|it: char| it.is_control() && it != '\n', "\u{fffd}")
    }
}

/// The first warnings, and a count of the rest.
#[derive(Default)]
pub struct Warnings {
    shown: Vec<Problem>,
    others: usize,
}

impl Warnings {
    const SHOWN: usize = 20;

    pub fn push(&mut self, warning: Problem) {
        if self.shown.len() < Self::SHOWN {
            self.shown.push(warning);
        } else {
            self.others += 1;
        }
    }

    pub fn render(&self, sources: &Sources) -> Vec<String> {
        let others = (self.others > 0).then(|| format!("warning: and {} more", self.others));
        self.shown.iter().map(|it| it.render(Severity::Warning, sources)).chain(others).collect()
    }
}

/// Why a file was refused. Both `Display` and `Debug` show the source line and a hint, so a build
/// script may return it from `main`.
pub struct Error {
    text: String,
    unsupported: Option<Unsupported>,
}

impl Error {
    /// The construct, if the file was refused for one that HIDRA lacks.
    pub fn unsupported(&self) -> Option<Unsupported> {
        self.unsupported
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // `main` has just printed "Error: ".
        write!(f, "the IDL was not compiled\n{}", self.text)
    }
}

impl std::error::Error for Error {}
