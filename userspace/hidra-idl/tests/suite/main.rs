//! The compiler, from outside. The conformance suite builds and runs what it generates.

mod command;
mod conflicts;
mod diagnostics;
mod fingerprints;
mod limits;
mod manual;
mod preprocessor;

use std::fs;

use hidra_idl::{Compiler, Error, Specification};
use tempfile::TempDir;

fn load(idl: impl AsRef<[u8]>) -> Result<Specification, Error> {
    Compiler::new().load_bytes("test.idl", idl.as_ref())
}

#[track_caller]
fn accept(idl: impl AsRef<[u8]>) -> Specification {
    load(idl).unwrap()
}

#[track_caller]
fn assert_refused(result: Result<Specification, Error>, words: &str) {
    let message = result.map(drop).expect_err(words).to_string();
    assert!(message.contains(words) && message.contains("hint: "), "wanted {words}\n{message}");
}

/// A directory with these files.
fn directory<N: AsRef<str>, T: AsRef<[u8]>>(files: impl IntoIterator<Item = (N, T)>) -> TempDir {
    let directory = TempDir::new().unwrap();
    for (name, contents) in files {
        let path = directory.path().join(name.as_ref());
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }
    directory
}
