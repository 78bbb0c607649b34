//! The programs that the guests' image lacks. They go on the disks, to last through power cuts.

use std::process::{Command, Stdio};

use anyhow::{ensure, Context, Result};
use hidra_lab::Lab;
use serde_json::Value;

pub const BANK: &str = "/var/lib/hidra/bin/bank";
pub const TELLER: &str = "/var/lib/hidra/bin/teller";

/// Each program's path on the host, and on the guests.
pub struct Programs(Vec<(String, &'static str)>);

impl Programs {
    /// With the whole workspace selected, cargo builds nothing again for other features.
    pub fn build() -> Result<Self> {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--quiet", "--message-format=json-render-diagnostics", "--workspace"]);
        cargo.args(["--bin=bank", "--bin=teller"]);
        cargo.args((!cfg!(debug_assertions)).then_some("--release")).stderr(Stdio::inherit());
        let output = cargo.current_dir(env!("CARGO_MANIFEST_DIR")).output()?;
        ensure!(output.status.success(), "the bank or its teller does not build");
        let text = String::from_utf8(output.stdout)?;
        let messages = Vec::from_iter(text.lines().filter_map(|it| it.parse::<Value>().ok()));
        let find = |(name, destination)| {
            let named = messages.iter().filter(|message| message["target"]["name"] == name);
            let source = named.filter_map(|message| message["executable"].as_str()).next_back();
            Ok((source.with_context(|| format!("cargo built no {name}"))?.into(), destination))
        };
        [("bank", BANK), ("teller", TELLER)].into_iter().map(find).collect::<Result<_>>().map(Self)
    }

    pub fn install(&self, lab: &Lab) -> Result<()> {
        lab.on_each(|id| {
            self.0.iter().try_for_each(|(source, path)| lab.put_file(id, source, path))?;
            lab.sh(id, "sync")
        })?;
        Ok(())
    }
}
