//! The blocks of Rust and C.

use std::fs;

use anyhow::Result;
use hidra_guest_tests::manual::{blocks, commands};
use hidra_guest_tests::{compile_c, eventually, Cluster, Event};

use crate::manual::{await_line, await_output, start, stop, THREE};

fn with_listings(scenario: impl FnOnce(&Cluster) -> Result<()>) -> Result<()> {
    THREE.run(|cluster| {
        let lab = cluster.lab();
        lab.on_each(|id| lab.put_file(id, env!("CARGO_BIN_EXE_listing"), "/tmp/listing"))?;
        scenario(cluster)
    })
}

/// Changes the view until node 1 has done step 10 in it, since the listings do not say when they have registered.
fn await_step(cluster: &Cluster) -> Result<()> {
    eventually("step 10 to be done", || {
        let before = cluster.agree_on_all()?.view;
        cluster.node(3).down()?;
        cluster.agree(&[1, 2])?;
        let history = cluster.node(1).history()?;
        assert!(!history
            .iter()
            .any(|event| matches!(event, Event::StepMissed { view, .. } if *view > before)));
        let is_done = |event: &Event| matches!(event, Event::StepDone { view, step: 10, .. } if *view > before);
        cluster.restore()?;
        Ok(history.iter().any(is_done).then_some(()))
    })
}

#[test]
fn a_step_in_rust() -> Result<()> {
    with_listings(|cluster| {
        let mut steps = start(cluster.node(1), "listing steps")?;
        await_step(cluster)?;
        await_line(&mut steps, "taking over the work of nodes 3")?;
        stop(cluster, [steps])
    })
}

#[test]
fn a_step_in_c() -> Result<()> {
    let headers =
        ["fcntl", "sys/ioctl", "unistd", "hidra"].map(|it| format!("#include <{it}.h>\n"));
    let body = blocks("docs/programming.md", "Views and steps", "c").concat();
    let source = tempfile::NamedTempFile::with_suffix(".c")?;
    fs::write(&source, format!("{}int main(void) {{\n{body}}}\n", headers.concat()))?;
    let program = compile_c(source.path())?;
    THREE.run(|cluster| {
        cluster.lab().put(1, &program, "/tmp/steps", 0o755)?;
        let steps = start(cluster.node(1), "steps")?;
        await_step(cluster)?;
        stop(cluster, [steps])
    })
}

#[test]
fn ports_and_broadcast() -> Result<()> {
    with_listings(|cluster| {
        let mut echo = start(cluster.node(2), "listing echo")?;
        await_line(&mut echo, "listening")?;
        assert!(cluster.node(1).sh("listing ports")?.starts_with("5 bytes from 2."));

        let mut member = start(cluster.node(3), "listing broadcast")?;
        await_line(&mut member, "joined")?;
        await_line(&mut member, "5 bytes from 3.")?;
        stop(cluster, [echo, member])
    })
}

#[test]
fn a_replicated_counter_and_its_calls() -> Result<()> {
    with_listings(|cluster| {
        let (first, client) = (start(cluster.node(1), "listing first-replica")?, cluster.node(3));
        await_output(client, "hidractl objects", "serializer")?;
        let next = start(cluster.node(2), "listing next-replica")?;
        await_output(client, "hidractl objects", " cohort ")?;
        client.sh("listing calls")?;
        let [call] = commands("docs/hidractl.md", "call");
        assert_eq!(client.sh(&call)?, "15\n");
        stop(cluster, [first, next])
    })
}

#[test]
fn updates_timers_styles_and_transactions() -> Result<()> {
    with_listings(|cluster| {
        assert_eq!(cluster.node(1).sh("listing large-state")?, "3\n");
        assert_eq!(cluster.node(1).sh("listing formats")?, "[true, false]\n");
        assert_eq!(cluster.node(1).sh("listing timers")?, "true true\n");
        assert_eq!(cluster.node(1).sh("listing style")?, "1\n");
        assert_eq!(cluster.node(1).sh("listing transaction")?, "true 7 13\nfalse 7 13\n");
        stop(cluster, [])
    })
}
