//! Building the C programs, against the header that users get.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;
use std::sync::Mutex;

use anyhow::{ensure, Result};

const CRATE: &str = env!("CARGO_MANIFEST_DIR");

static BUILT: Mutex<BTreeMap<String, Vec<u8>>> = Mutex::new(BTreeMap::new());

/// The executable of `programs/NAME.c`.
pub(crate) fn compile(name: &str) -> Result<Vec<u8>> {
    let mut built = BUILT.lock().unwrap();
    if !built.contains_key(name) {
        let folder = tempfile::tempdir()?;
        let executable = folder.path().join(name);
        let output = Command::new("gcc")
            .args(["-O1", "-s", "-Wall", "-Wextra", "-Werror", "-D_GNU_SOURCE"])
            .args([format!("-I{CRATE}/../../include"), format!("{CRATE}/programs/{name}.c")])
            .arg("-o")
            .arg(&executable)
            .output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        built.insert(name.into(), fs::read(executable)?);
    }
    Ok(built[name].clone())
}
