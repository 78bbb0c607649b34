//! What real machines do to the module: slewed clocks, slow disks, and watchdogs that let it down.

use std::time::Instant;

use anyhow::{ensure, Result};
use hidra_guest_tests::{Cluster, Fixture, Timing, PATIENCE, WATCHDOG_TIMEOUT};
use hidra_lab::{slowdown, Lab, State};

static LONG_LEASE: Fixture =
    Fixture(|| Cluster::boot(Lab::builder(), Timing::Millis { heartbeat: 100, lease: 10_000 }));
static GUARDED: Fixture = Fixture(|| Cluster::boot(Lab::builder().watchdog(), Timing::PATIENT));

#[test]
fn slewed_clocks_let_only_one_side_serve() -> Result<()> {
    LONG_LEASE.run(|cluster| {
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
    GUARDED.run(|cluster| {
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
    GUARDED.run(|cluster| {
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
    GUARDED.run(|cluster| {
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
fn a_node_is_reset_before_the_step_although_its_watchdog_resets_nothing() -> Result<()> {
    GUARDED.run(|cluster| {
        let (lab, node) = (cluster.lab(), cluster.node(3));
        node.down()?;
        node.remove_watchdog()?;
        node.sh("modprobe softdog soft_noboot=1")?;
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
