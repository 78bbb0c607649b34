//! Building the C programs, against the header that users get.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;

use anyhow::{ensure, Result};

const CRATE: &str = env!("CARGO_MANIFEST_DIR");

static BUILT: Mutex<BTreeMap<String, Vec<u8>>> = Mutex::new(BTreeMap::new());

/// The executable of `programs/NAME.c`.
pub(crate) fn compile(name: &str) -> Result<Vec<u8>> {
    let mut built = BUILT.lock().unwrap();
    if !built.contains_key(name) {
        built.insert(name.into(), compile_c(Path::new(&format!("{CRATE}/programs/{name}.c")))?);
    }
    Ok(built[name].clone())
}

/// The executable of one C file.
pub fn compile_c(source: &Path) -> Result<Vec<u8>> {
    compile_c_against(&Path::new(CRATE).join("../../include"), source)
}

/// The same, with the `hidra.h` of another folder.
pub fn compile_c_against(headers: &Path, source: &Path) -> Result<Vec<u8>> {
    let folder = tempfile::tempdir()?;
    let executable = folder.path().join("program");
    let output = Command::new("gcc")
        .args(["-O1", "-s", "-Wall", "-Wextra", "-Werror", "-D_GNU_SOURCE"])
        .args([Path::new("-I"), headers])
        .args([source, Path::new("-o"), &executable])
        .output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(fs::read(executable)?)
}
