//! The preprocessor. It works on tokens, so every token keeps its place in its own file.

mod branches;
mod condition;
mod macros;
mod pragma;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use self::branches::Branches;
use self::macros::Macros;
pub use self::pragma::Pragma;
use crate::diagnostic::{Problem, Result, Warnings};
use crate::limits;
use crate::source::{FileId, Sources, Span};
use crate::syntax::cursor::Cursor;
use crate::syntax::{lexer, Token};
use crate::unsupported::Unsupported;

/// Where `#include` looks.
#[derive(Clone, Copy)]
pub enum Search<'a> {
    /// In these, and beside the file that asks.
    Directories(&'a [PathBuf]),
    Nowhere,
}

#[derive(Default)]
pub struct Preprocessed {
    pub tokens: Vec<Token>,
    /// Each with the number of tokens before it. Kept apart, they need no place in the grammar.
    pub pragmas: Vec<(usize, Pragma)>,
}

pub fn run(
    sources: &mut Sources,
    main: FileId,
    search: Search,
    defines: &[(String, String)],
    warnings: &mut Warnings,
) -> Result<Preprocessed> {
    let mut preprocessor = Preprocessor {
        sources,
        search,
        warnings,
        macros: Macros::default(),
        lexed: HashMap::new(),
        once: HashSet::new(),
        depth: 0,
        bytes_read: 0,
        output: Preprocessed::default(),
    };
    preprocessor.predefine("__HIDRA_IDL__", "1")?;
    for (name, value) in defines {
        preprocessor.predefine(name, value)?;
    }
    preprocessor.file(main)?;
    Ok(preprocessor.output)
}

struct Preprocessor<'a> {
    sources: &'a mut Sources,
    search: Search<'a>,
    warnings: &'a mut Warnings,
    macros: Macros,
    lexed: HashMap<FileId, Rc<[Token]>>,
    /// The files that said `#pragma once`.
    once: HashSet<FileId>,
    depth: usize,
    bytes_read: usize,
    output: Preprocessed,
}

impl Preprocessor<'_> {
    fn predefine(&mut self, name: &str, value: &str) -> Result<()> {
        if name.is_empty() || !name.chars().all(lexer::is_in_word) || value.contains(['\n', '\r']) {
            let hint =
                "a macro has a name of letters, digits and underscores, and one line of value";
            return Err(Problem::nowhere(format!("cannot define `{name}`"), hint));
        }
        let line = format!("#define {name} {value}");
        let file = self.sources.add("<options>".as_ref(), line.as_bytes(), None)?;
        self.file(file)
    }

    fn file(&mut self, file: FileId) -> Result<()> {
        let tokens = match self.lexed.get(&file) {
            Some(tokens) => tokens.clone(),
            None => lexer::tokens(file, self.sources.text(file))?.into(),
        };
        self.lexed.insert(file, tokens.clone());

        let mut branches = Branches::default();
        for line in tokens.chunk_by(|_, next| !next.starts_line) {
            if line[0].is("#") {
                self.directive(line, &mut branches)?;
            } else if branches.is_live() {
                self.macros.expand(line, &mut self.output.tokens)?;
            }
        }
        branches.finish()
    }

    fn directive(&mut self, line: &[Token], branches: &mut Branches) -> Result<()> {
        let [hash, name, arguments @ ..] = line else { return Ok(()) };
        let span = hash.span.to(line[line.len() - 1].span);
        let mut cursor = Cursor::new(arguments, span, "the end of the line");
        let macros = &mut self.macros;
        match &*name.text {
            "if" => branches.open(span, || condition::holds(arguments, span, macros)),
            "ifdef" => branches.open(span, || macros.is_named_by(&mut cursor)),
            "ifndef" => branches.open(span, || Ok(!macros.is_named_by(&mut cursor)?)),
            "elif" => branches.alternative(span, || condition::holds(arguments, span, macros)),
            // Old files repeat the macro's name after these two, but `#else if` is a slip.
            "else" if cursor.text() != "if" => branches.otherwise(span),
            "endif" => branches.close(span),
            "else" | "elifdef" | "elifndef" | "elseif" | "elsif" => {
                Err(Problem::new(span, "this is no kind of `#elif`", "write `#elif CONDITION`"))
            }
            _ if !branches.is_live() => Ok(()),
            "define" => macros.define(&mut cursor),
            "undef" => macros.undefine(&mut cursor),
            "include" => self.include(arguments, span),
            "pragma" => self.pragma(&mut cursor, span),
            "error" => {
                let message = format!("#error {}", self.written(arguments));
                Err(Problem::new(span, message, "the file itself asks to stop here"))
            }
            other => Err(Problem::new(
                name.span,
                format!("unknown directive `#{other}`"),
                "there are #include, #define, #undef, #if, #ifdef, #ifndef, #elif, #else, #endif, \
                 #error and #pragma",
            )),
        }
    }

    /// The source text of some tokens of one line.
    fn written(&self, tokens: &[Token]) -> &str {
        let Some((first, last)) = tokens.first().zip(tokens.last()) else { return "" };
        &self.sources.text(first.span.file())[first.span.to(last.span).range()]
    }

    fn pragma(&mut self, cursor: &mut Cursor, span: Span) -> Result<()> {
        if cursor.eat("once") {
            self.once.insert(span.file());
            return cursor.expect_end("`#pragma once` takes nothing");
        }
        match Pragma::parse(cursor)? {
            Some(pragma) => self.emit(pragma),
            None => self.warnings.push(Problem::new(
                span,
                format!("`#pragma {}` is ignored", cursor.text()),
                "the known pragmas are `once`, `prefix`, `ID` and `version`",
            )),
        }
        Ok(())
    }

    fn emit(&mut self, pragma: Pragma) {
        self.output.pragmas.push((self.output.tokens.len(), pragma));
    }

    fn include(&mut self, arguments: &[Token], span: Span) -> Result<()> {
        let path = self.find(self.written(arguments), span)?;
        let file = self.sources.open(&path, Some(span))?;
        if self.once.contains(&file) {
            return Ok(());
        }
        self.bytes_read += self.sources.text(file).len();
        limits::TEXT.check(self.bytes_read, span)?;
        self.depth += 1;
        limits::INCLUDES.check(self.depth, span)?;
        self.emit(Pragma::EnterFile);
        self.file(file)?;
        self.emit(Pragma::LeaveFile);
        self.depth -= 1;
        Ok(())
    }

    /// `"file"` is sought first beside the file that asks, and `<file>` last.
    fn find(&self, written: &str, span: Span) -> Result<PathBuf> {
        let between = |open, close| written.strip_prefix(open)?.strip_suffix(close);
        let name = between('"', '"').or(between('<', '>')).ok_or_else(|| {
            Problem::new(span, "expected a file's name", "write `\"file.idl\"` or `<file.idl>`")
        })?;
        let Search::Directories(directories) = self.search else {
            let hint = "this text came from no file, so it can include none";
            return Err(Problem::new(span, format!("cannot include {name}"), hint));
        };
        let mut places: Vec<&Path> = directories.iter().map(PathBuf::as_path).collect();
        let beside = self.sources.path(span.file()).parent().unwrap_or("".as_ref());
        places.insert(if written.starts_with('"') { 0 } else { places.len() }, beside);

        let tried: Vec<_> = places.iter().map(|place| place.join(name)).collect();
        tried.iter().find(|path| path.is_file()).cloned().ok_or_else(|| {
            if ["orb.idl", "IOP.idl"].contains(&name) {
                return Problem::unsupported(Unsupported::CorbaBuiltIn, span);
            }
            let tried: Vec<_> = tried.iter().map(|path| path.display().to_string()).collect();
            let hint = format!("tried {}; add a directory with -I or `include`", tried.join(", "));
            Problem::new(span, format!("cannot find {name}"), hint)
        })
    }
}
