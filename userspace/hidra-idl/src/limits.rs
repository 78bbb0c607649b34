//! Every limit on the input. Within them, time and memory grow about as the input does, and no stage
//! recurses deeply. `docs/idl.md` repeats them.

use crate::diagnostic::{Problem, Result};
use crate::source::Span;

/// How much of something the compiler takes.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    /// What is counted.
    pub what: &'static str,
    /// The highest count allowed.
    pub most: usize,
    advice: &'static str,
}

impl Limit {
    pub(crate) fn check(&self, count: usize, span: impl Into<Option<Span>>) -> Result<()> {
        if count <= self.most {
            return Ok(());
        }
        Err(Problem::new(span, format!("more than {} {}", self.most, self.what), self.advice))
    }
}

macro_rules! limits {
    ($($name:ident = $most:expr, $what:literal, $advice:literal;)*) => {
        $(pub const $name: Limit = Limit { what: $what, most: $most, advice: $advice };)*

        /// All limits.
        pub const LIMITS: &[Limit] = &[$($name),*];
    };
}

limits! {
    FILE = 1 << 20, "bytes in one file", "split it, and `#include` the parts";
    TEXT = 8 << 20, "bytes in included files, each time that they are included",
        "include each file less often, or give it `#pragma once`";
    INCLUDES = 32, "levels of `#include`",
        "if files include each other, give them guards or `#pragma once`";
    MACRO_DEPTH = 32, "levels of macros within macros", "use constants in their place";
    MACRO_TEXT = 1 << 20, "bytes from all macros", "use constants and typedefs in their place";
    NAME = 128, "characters in a name", "shorten it";
    STRING = 4096, "bytes in a string literal", "keep long texts out of the IDL";
    NESTING = 32, "levels of braces, brackets and parentheses",
        "declare the inner parts first, and use their names";
    TYPE_DEPTH = 32, "layers of typedefs, sequences, arrays, structs and unions in a type",
        "flatten the type";
    ARRAY = 1 << 20, "elements in one dimension of an array", "use a sequence";
    VALUE = 16 << 10, "bytes of stack for a value, or for the parameters of an operation",
        "use sequences, which live on the heap";
    ANCESTORS = 64, "direct and indirect bases of an interface", "merge some of them";
    OPERATIONS = 512, "operations in an interface, with those inherited", "split the interface";
    STUBS = 1 << 15, "bases, operations, parameters and exceptions in all interfaces, with those inherited",
        "compile the interfaces in separate files";
    PAIRS = 1 << 19, "concurrent pairs of operations in all interfaces",
        "compile the interfaces in separate files";
}
