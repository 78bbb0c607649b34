//! The manual's commands and code, on three guests with the module.

mod code;
mod commands;
mod references;

use anyhow::Result;
use hidra_guest_tests::{eventually, Cluster, Fixture, Node, Timing, PATIENCE};
use hidra_lab::{Lab, Process, Signal};

static THREE: Fixture = Fixture(|| Cluster::boot(Lab::builder(), Timing::PATIENT));

/// Starts a command that runs until it is stopped.
fn start(node: Node, command: &str) -> Result<Process> {
    node.spawn(&format!("exec 2>&1 {command}"))
}

fn await_line(process: &mut Process, phrase: &str) -> Result<()> {
    while !process.next_line(PATIENCE)?.text.contains(phrase) {}
    Ok(())
}

fn await_output(node: Node, command: &str, phrase: &str) -> Result<()> {
    let what = format!("`{command}` to print {phrase:?}");
    eventually(&what, || Ok(node.run(command)?.stdout.contains(phrase).then_some(())))
}

/// Ends processes, and deletes their objects. The next test would otherwise resume those.
fn stop(cluster: &Cluster, processes: impl IntoIterator<Item = Process>) -> Result<()> {
    terminate(cluster, processes)?;
    cluster.nodes().try_for_each(|node| node.sh("rm -rf /var/lib/hidra/objects").map(drop))
}

/// Ends processes, and waits until the cluster has forgotten their names.
fn terminate(cluster: &Cluster, processes: impl IntoIterator<Item = Process>) -> Result<()> {
    for process in processes {
        process.signal(Signal::SIGTERM);
        process.wait(PATIENCE)?;
    }
    cluster.nodes().try_for_each(|node| await_output(node, "hidractl --json groups", "[]"))
}
