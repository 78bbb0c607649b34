//! Building the programs that a test runs, since cargo builds no other package's for it.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{ensure, Context, Result};
use serde_json::Value;

/// The executables of this checkout that a cargo command builds.
pub struct Built(Vec<Value>);

impl Built {
    /// Runs cargo with these arguments. With the whole workspace selected, it builds nothing again
    /// for other features.
    pub fn by(arguments: &str) -> Result<Self> {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(arguments.split(' ')).args(["--quiet", "--workspace"]);
        cargo.arg("--message-format=json-render-diagnostics");
        cargo.args((!cfg!(debug_assertions)).then_some("--release")).stderr(Stdio::inherit());
        let output = cargo.current_dir(env!("CARGO_MANIFEST_DIR")).output()?;
        ensure!(output.status.success(), "`cargo {arguments}` failed");
        let text = String::from_utf8(output.stdout)?;
        Ok(Self(text.lines().filter_map(|line| line.parse().ok()).collect()))
    }

    /// The executable of the program or test with this name.
    pub fn executable(&self, name: &str) -> Result<PathBuf> {
        let mut named = self.0.iter().filter(|message| message["target"]["name"] == name);
        let path = named.find_map(|message| message["executable"].as_str());
        Ok(path.with_context(|| format!("cargo built no {name}"))?.into())
    }
}
