//! The conformance suite, which `cargo test` runs on `hidrad`, on three nodes of the module.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{ensure, Context, Result};
use hidra_guest_tests::{Cluster, Stage, Timing};
use hidra_lab::Lab;
use serde_json::Value;

static ONE: Stage =
    Stage(|| Cluster::boot(Lab::builder().nodes(1).memory_mib(768), Timing::PATIENT));

/// For the whole suite. It only bounds a failing test.
const PATIENCE: Duration = Duration::from_secs(900);

fn build_suite() -> Result<PathBuf> {
    let output = Command::new(env!("CARGO"))
        .args(["test", "--quiet", "--release", "--no-run", "--message-format=json"])
        .args(["-p", "hidra-conformance", "--test", "suite"])
        .stderr(Stdio::inherit())
        .output()?;
    let text = String::from_utf8(output.stdout)?;
    ensure!(output.status.success(), "the suite does not build: {text}");
    let mut messages = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let executable = |message: Value| message["executable"].as_str().map(PathBuf::from);
    messages.find_map(executable).context("cargo named no executable")
}

#[test]
fn the_module_conforms() -> Result<()> {
    let suite = build_suite()?;
    ONE.play(|guest| {
        guest.lab().put_file(1, suite, "/tmp/conformance")?;
        guest.in_namespaces(3, Timing::PATIENT, |cluster| {
            let names = cluster.nodes().filter_map(|node| node.namespace());
            let paths = Vec::from_iter(names.map(|name| format!("/run/netns/{name}"))).join(" ");
            let script =
                format!("HIDRA_CONFORMANCE_NAMESPACES='{paths}' exec conformance --test-threads=1");
            let output = guest.node(1).spawn(&script)?.wait(PATIENCE)?;
            println!("{}", output.stdout);
            ensure!(!output.success()?.contains(" 0 passed"), "the suite ran no test");
            Ok(())
        })
    })
}
