//! The stock kernel on QEMU: a smoke test of the whole product, and what a native guest cannot do.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{ensure, Result};
use hidra_guest_tests::{eventually, Cluster, Fixture, Mesh, NodeFault, Timing, PATIENCE};
use hidra_lab::{read_capture, Backend, Builder, Lab, Link, ETHERNET_HEADER_BYTES};

static GUARDED: Fixture =
    Fixture(|| Cluster::boot(emulated().nodes(2).watchdog(), Timing::PATIENT));
static TWO_LINKS: Fixture = Fixture(|| Cluster::boot(emulated().two_links(), Timing::PATIENT));

fn emulated() -> Builder {
    Lab::builder().backend(Backend::Emulated)
}

#[test]
fn messages_and_a_store_outlast_a_nics_removal_and_a_nodes_loss() -> Result<()> {
    TWO_LINKS.run(|cluster| {
        let before = cluster.agree_on_all()?;
        let mut mesh = Mesh::start(cluster, "0..64KiB")?;
        cluster.lab().unplug(2, Link::First)?;
        mesh.await_more(20)?;
        mesh.finish(&[1, 2, 3])?;
        cluster.expect_no_view_change(&before)?;

        let mut replicas = Vec::new();
        for (node, flag) in cluster.nodes().zip(["--create", "", ""]) {
            let mut replica = node.spawn(&format!("exec hidra-kv serve {flag} 2>&1"))?;
            while !replica.next_line(PATIENCE)?.text.contains("serving kv") {}
            replicas.push(replica);
        }
        cluster.node(3).sh("hidra-kv put colour green")?;
        cluster.node(1).suffer(NodeFault::Kill)?;
        cluster.agree(&[2, 3])?;
        assert_eq!(cluster.node(3).sh("hidra-kv get colour")?, "green\n");
        drop(replicas);
        cluster.node(2).suffer(NodeFault::Unload)
    })
}

#[test]
fn a_machine_whose_watchdog_runs_does_not_sleep_and_is_reset_when_cut_off() -> Result<()> {
    GUARDED.run(|cluster| {
        let view = cluster.agree_on_all()?.view;
        // Should it sleep, nothing wakes it.
        cluster.node(2).refuses("echo freeze >/sys/power/state", &["busy"])?;
        assert_eq!(cluster.agree_on_all()?.view, view);

        // Its watchdog is also the one that hypervisors offer.
        cluster.node(2).suffer(NodeFault::Isolate)?;
        Ok(cluster.lab().await_watchdog_reset(2, PATIENCE).map(drop)?)
    })
}

/// Fails if two different frames were sealed with one key and one nonce.
fn assert_no_nonce_repeats(capture: &Path) -> Result<()> {
    let mut seen = HashMap::new();
    for frame in read_capture(capture)? {
        let (plane, sealed) = frame[12..].split_at(ETHERNET_HEADER_BYTES - 12);
        if plane[0] != 0x88 {
            continue;
        }
        // The key's id and the sender's, and then the recipient, the session and the counter.
        let nonce = [plane, &sealed[7..12], &sealed[16..37]].concat();
        let first = seen.entry(nonce).or_insert_with(|| sealed.to_vec());
        ensure!(first == sealed, "node {} used a nonce twice", sealed[11]);
    }
    ensure!(seen.len() > 100, "the capture is empty");
    Ok(())
}

#[test]
fn hibernation_repeats_no_nonce() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (capture, builder) = (folder.path().join("lab.pcap"), Lab::builder().nodes(2).swap_disk());
    let cluster = Cluster::boot(builder, Timing::PATIENT)?;
    let mut mesh = Mesh::start(&cluster, "0..64")?;
    mesh.await_more(10)?;
    cluster.lab().switch().capture(&capture)?;
    cluster.node(2).await_growth("/sent/echo", 10)?;
    // It saves its memory, runs on to write that, and then restores it. The line to the lab's agent
    // does not survive that, so the agent is stopped before it can end the guest.
    let _hibernation = cluster.node(2).spawn(
        "mkswap /dev/vdb; swapon /dev/vdb
        cat /sys/block/vdb/dev >/sys/power/resume
        echo test_resume >/sys/power/disk
        kill -STOP $(pidof lab-agent)
        echo disk >/sys/power/state
        echo restored >/dev/console",
    )?;
    let (lab, other) = (cluster.lab(), cluster.node(1));
    eventually("the resume", || Ok(lab.console(2)?.contains("restored").then_some(())))?;
    other.await_growth("/received/echo", 100)?;
    lab.switch().stop_capture()?;
    assert_no_nonce_repeats(&capture)?;
    assert_eq!(other.status()?.ids(), [1, 2]);
    Ok(lab.expect_no_kernel_warning()?)
}

#[test]
fn a_reverted_guest_stops_and_comes_back_without_a_vote() -> Result<()> {
    let cluster = Cluster::boot(emulated(), Timing::PATIENT)?;
    let (lab, node) = (cluster.lab(), cluster.node(3));
    node.install("serves")?;
    let on_daemon = |command: &str| {
        format!("cd /tmp; HIDRA_SOCKET=hidrad.sock HIDRA_CONFIG=hidra.toml exec {command}")
    };
    let daemon_status = || node.sh(&on_daemon("hidractl status --json"));
    // The only node of a cluster would admit itself again.
    node.sh(&on_daemon("hidractl init --name pair 127.0.0.1:7400 127.0.0.1:7402"))?;
    let mut daemon = node.spawn(&on_daemon("hidrad 2>&1"))?;
    daemon.next_line(PATIENCE)?;
    node.sh(&on_daemon("hidractl up --node 1 --state hidrad.state --bootstrap"))?;
    assert!(daemon_status()?.contains(r#""voter":true"#));
    lab.snapshot(3)?;
    cluster.agree_on_all()?;
    node.await_growth("/sent/echo", 20)?;
    // Only its kernel can tell it.
    cluster.partition(&[&[3], &[1, 2]])?;
    lab.revert(3)?;
    let has_heard = || Ok(node.sh("dmesg")?.contains("virtual machine fork").then_some(()));
    eventually("the new generation id", has_heard)?;
    assert!(node.sh("hidractl status")?.contains("went back to a snapshot"));
    assert_eq!(node.sh("serves")?, "0\n");
    eventually("hidrad to stop", || Ok(daemon_status()?.contains("reverted").then_some(())))?;
    node.run(&on_daemon("hidractl up --node 1 --state hidrad.state"))?;
    assert!(daemon_status()?.contains(r#""voter":false"#));

    node.run("hidractl up")?;
    assert!(node.sh("hidractl status --json")?.contains(r#""voter":false"#));
    lab.switch().heal();
    node.sh("exec hidractl wait --members 3")?;
    Ok(lab.expect_no_kernel_warning()?)
}
