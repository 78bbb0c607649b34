//! Compiles OMG IDL, with HIDRA's `local` and `concurrent`, to Rust for `hidra-orb`.
//!
//! A build script calls [`compile`], and the crate includes the result with
//! `hidra_orb::include_idl!("bank")`:
//!
//! ```no_run
//! fn main() -> Result<(), hidra_idl::Error> {
//!     hidra_idl::compile("idl/bank.idl")
//! }
//! ```
//!
//! [`Compiler`] has the options, and `docs/idl.md` describes the language.

// The stages, in order:
//
//   source -> syntax::lexer -> preprocess -> parse -> resolve -> conflicts, fingerprint -> rust
//    text         tokens         tokens       ast      model            tables             code

mod compiler;
mod conflicts;
mod cycles;
mod diagnostic;
mod fingerprint;
mod limits;
mod model;
mod parse;
mod preprocess;
mod resolve;
mod rust;
mod signature;
mod source;
mod syntax;
mod table;
mod unsupported;

use std::path::Path;

pub use crate::compiler::{Compiler, Specification};
pub use crate::diagnostic::Error;
pub use crate::limits::{Limit, LIMITS};
pub use crate::table::{Row, Table};
pub use crate::unsupported::Unsupported;

/// From a build script, compiles `NAME.idl` to `$OUT_DIR/NAME.rs`. See [`Compiler::compile`].
pub fn compile(file: impl AsRef<Path>) -> Result<(), Error> {
    Compiler::new().compile(file)
}
