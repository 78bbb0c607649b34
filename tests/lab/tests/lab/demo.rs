//! The demo, which is the first thing that a newcomer runs.

use std::process::Command;

#[test]
fn the_demo_shows_a_failover_and_a_return() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let mut demo = Command::new(env!("CARGO_BIN_EXE_lab"));
    let output = demo.env("HIDRA_LAB_DIR", folder.path()).arg("demo").output()?;
    let (text, errors) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
    assert!(output.status.success(), "{text}{errors}");
    for phrase in [
        "node 2  step 10: stop taking requests",
        "node 2  step 20: take over from node",
        "node 3  step 30: serve with nodes 2 3",
        "Failover time:",
        "Emulated",
        "Node 1 is back as incarnation 2",
        "nothing lost, and nothing twice",
        "The longest pause was",
        "answers at the same address",
    ] {
        assert!(text.contains(phrase), "no {phrase:?} in {text}");
    }
    Ok(())
}
