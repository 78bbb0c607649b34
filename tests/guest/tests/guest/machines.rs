//! What real machines do to the module: slewed clocks, slow disks, hibernation, snapshots, and
//! watchdogs that let it down.

use std::collections::HashMap;
use std::path::Path;
use std::time::Instant;

use anyhow::{ensure, Result};
use hidra_guest_tests::{eventually, Cluster, Mesh, Stage, Timing, PATIENCE, WATCHDOG_TIMEOUT};
use hidra_lab::{read_capture, slowdown, Lab, State, ETHERNET_HEADER_BYTES};

static LONG_LEASE: Stage =
    Stage(|| Cluster::boot(Lab::builder(), Timing::Millis { heartbeat: 100, lease: 10_000 }));
static GUARDED: Stage = Stage(|| Cluster::boot(Lab::builder().watchdog(), Timing::PATIENT));

#[test]
fn slewed_clocks_let_only_one_side_serve() -> Result<()> {
    LONG_LEASE.play(|cluster| {
        let master = cluster.node(1);
        master.install("serves")?;
        for (id, tick) in [(1, 9000), (2, 11000), (3, 11000)] {
            cluster.node(id).sh(&format!("adjtimex -t {tick}"))?;
        }
        cluster.node(2).await_growth("/received/lease", 3)?;
        assert_eq!(master.sh("serves")?, "1\n");
        cluster.partition(&[&[1], &[2, 3]])?;
        cluster.node(2).sh("exec hidractl wait --members 2")?;
        assert_eq!(master.sh("serves")?, "0\n", "both sides serve");
        assert!(!master.status()?.open);
        cluster.nodes().try_for_each(|node| node.sh("adjtimex -t 10000").map(drop))
    })
}

#[test]
fn a_slow_disk_resets_no_survivor_and_kills_no_command() -> Result<()> {
    GUARDED.play(|cluster| {
        let (lab, slow) = (cluster.lab(), cluster.node(2));
        let mut service = cluster.node(1).contend("")?;
        service.await_start()?;
        lab.stall_disk(2)?;
        cluster.node(3).down()?;
        // For longer than a lease and the watchdog's timeout together.
        let heartbeats = 240;
        let outcome = slow.await_growth("/received/newmem", heartbeats);
        assert_eq!([lab.watchdog_reset(1)?, lab.watchdog_reset(2)?], [None; 2]);
        outcome?;
        assert!(slow.sh("hidractl status")?.contains("whose disk has not answered"));
        lab.release_disk(2)?;
        cluster.agree(&[1, 2])?;
        assert_eq!(service.finish()?, "saved\n");

        let doctor = slow.run("hidractl doctor")?.stdout;
        assert!(
            doctor.lines().any(|it| it.starts_with("disk") && it.contains("warning")),
            "{doctor}"
        );
        let seconds = slow.sh("hidractl metrics | sed -n 's/^hidra_worst_sync_seconds //p'")?;
        assert!(seconds.trim().parse::<f64>()? > 10.0, "{seconds}");
        Ok(())
    })
}

#[test]
fn the_successor_of_a_lost_node_waits_for_its_reset() -> Result<()> {
    GUARDED.play(|cluster| {
        let mut first = cluster.node(3).contend("")?;
        first.await_start()?;
        let mut second = cluster.node(1).contend("")?;
        cluster.partition(&[&[3], &[1, 2]])?;
        let began = second.expect("started")?.arrived;
        let reset = cluster.lab().await_watchdog_reset(3, PATIENCE)?;
        assert!(reset < began, "it began {:?} before the reset", reset - began);
        second.finish().map(drop)
    })
}

#[test]
fn the_unit_stops_the_command_before_it_asks_whether_anything_is_held() -> Result<()> {
    GUARDED.play(|cluster| {
        let (lab, node) = (cluster.lab(), cluster.node(3));
        lab.put_file(3, concat!(env!("CARGO_MANIFEST_DIR"), "/../../packaging/node"), "/tmp/node")?;
        let mut service = node.contend("")?;
        service.await_start()?;
        node.refuses("node stop", &["stays up"])?;
        service.expect("saved")?;
        service.await_start()?;

        lab.put(3, b"#!/bin/sh\n! pidof hidra-init\n", "/etc/hidra/holds-nothing", 0o755)?;
        node.sh("node stop; rm /etc/hidra/holds-nothing")?;
        assert_eq!(node.status()?.down_reason.as_deref(), Some("requested"));
        assert_eq!(service.finish()?, "saved\n");
        Ok(())
    })
}

#[test]
fn a_machine_whose_watchdog_runs_does_not_sleep() -> Result<()> {
    GUARDED.play(|cluster| {
        let view = cluster.agree_on_all()?.view;
        // Should it sleep, nothing wakes it.
        cluster.node(2).refuses("echo freeze >/sys/power/state", &["busy"])?;
        assert_eq!(cluster.agree_on_all()?.view, view);
        Ok(())
    })
}

#[test]
fn a_node_is_reset_before_the_step_although_its_watchdog_resets_nothing() -> Result<()> {
    GUARDED.play(|cluster| {
        let (lab, node) = (cluster.lab(), cluster.node(3));
        node.sh("hidractl down; rmmod i6300esb; modprobe softdog soft_noboot=1")?;
        cluster.restore()?;
        let mut step =
            cluster.node(1).spawn("exec hidractl step 1 --after-fencing -- echo 2>&1")?;
        step.next_line(PATIENCE)?;
        let cut = Instant::now();
        cluster.partition(&[&[3], &[1, 2]])?;
        let began = step.next_line(PATIENCE)?.arrived;
        assert_eq!(lab.state(3)?, State::Stopped);
        assert!(began > cut + WATCHDOG_TIMEOUT * slowdown());
        ensure!(lab.console(3)?.contains("the watchdog is overdue"));
        cluster.agree(&[1, 2]).map(drop)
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
    let cluster = Cluster::boot(Lab::builder(), Timing::PATIENT)?;
    let (lab, node) = (cluster.lab(), cluster.node(3));
    node.install("serves")?;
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

    node.run("hidractl up")?;
    assert!(node.sh("hidractl status --json")?.contains(r#""voter":false"#));
    lab.switch().heal();
    node.sh("exec hidractl wait --members 3")?;
    Ok(lab.expect_no_kernel_warning()?)
}
