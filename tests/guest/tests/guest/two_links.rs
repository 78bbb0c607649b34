//! Three guests with two links: what befalls one link costs neither a view nor a message.

use std::time::Duration;

use anyhow::{ensure, Result};
use hidra_guest_tests::{Cluster, Fixture, Mesh, Node, Timing};
use hidra_lab::{Lab, Link, Rule, ETHERNET_HEADER_BYTES};

static THREE: Fixture =
    Fixture(|| Cluster::boot(Lab::builder().two_links().slub_debug(), Timing::PATIENT));

/// Longer than the lease.
const A_WHILE: Duration = Duration::from_millis(2500);

/// Runs a scenario amid verified streams. None may break, and the view must last.
fn undisturbed(
    pace: Duration,
    scenario: impl FnOnce(&Cluster, &mut Mesh) -> Result<()>,
) -> Result<()> {
    THREE.run(|cluster| {
        cluster.await_sound_paths()?;
        let before = cluster.agree_on_all()?;
        let mut mesh = Mesh::paced(cluster, "2KiB..32KiB", pace)?;
        scenario(cluster, &mut mesh)?;
        mesh.finish(&[1, 2, 3])?;
        cluster.expect_no_view_change(&before)
    })
}

fn set(node: Node, link: Link, state: &str) -> Result<()> {
    node.sh(&format!("exec ip link set {} {state}", link.interface())).map(drop)
}

fn total(cluster: &Cluster, counter: &str) -> Result<u64> {
    cluster.nodes().map(|node| node.counter(counter)).sum()
}

#[test]
fn either_nic_goes_down_is_removed_and_returns_under_load() -> Result<()> {
    undisturbed(Duration::ZERO, |cluster, mesh| {
        let (lab, switches) = (cluster.lab(), total(cluster, "/link_switches")?);
        // The master's, and then a slave's. Each failure leaves only the link that last returned.
        for (id, link) in [(1, Link::First), (1, Link::Second), (3, Link::First)] {
            set(cluster.node(id), link, "down")?;
            mesh.await_more(20)?;
            cluster.node(2).await_path(id, link, "silence", |it| !it.inbound && !it.outbound)?;
            lab.unplug(id, link)?;
            mesh.await_more(20)?;
            lab.plug(id, link)?;
            cluster.await_sound_paths()?;
        }
        assert!(total(cluster, "/link_switches")? > switches);
        Ok(())
    })
}

/// The hundredths of a second that the module's threads have run for, and that the guest has.
fn ticks(node: Node) -> Result<(u64, u64)> {
    let text = node.sh(r#"cat /proc/uptime /proc/[0-9]*/stat 2>/dev/null | awk '
        NR == 1 { up = $1 } $2 ~ /^\(hidra-(monitor|data)/ { threads++; busy += $14 + $15 }
        END { printf "%d %d %d", threads, busy, 100 * up }'"#)?;
    let numbers = text.split(' ').map(str::parse).collect::<Result<Vec<u64>, _>>()?;
    ensure!(numbers[0] == 2, "the module has {} such threads", numbers[0]);
    Ok((numbers[1], numbers[2]))
}

fn expect_no_spinning(node: Node) -> Result<()> {
    let before = ticks(node)?;
    node.beat_for(A_WHILE)?;
    let after = ticks(node)?;
    let (busy, elapsed) = (after.0 - before.0, after.1 - before.1);
    ensure!(2 * busy < elapsed, "the module's threads ran for {busy} of {elapsed} ticks");
    Ok(())
}

#[test]
fn nothing_spins_while_a_nic_is_down_or_pulled_out_in_use() -> Result<()> {
    undisturbed(Duration::from_millis(200), |cluster, mesh| {
        let node = cluster.node(2);
        set(node, Link::First, "down")?;
        expect_no_spinning(node)?;
        set(node, Link::First, "up")?;
        cluster.await_sound_paths()?;

        cluster.lab().unplug(2, Link::Second)?;
        expect_no_spinning(node)?;
        mesh.await_more(2)
    })
}

#[test]
fn a_path_that_drops_large_frames_is_named_and_avoided() -> Result<()> {
    undisturbed(Duration::from_millis(100), |cluster, mesh| {
        let (switch, node) = (cluster.lab().switch(), cluster.node(2));
        // With the other link cut for a moment, the data is sure to be on this one.
        let second = cluster.lab().switch_of(Link::Second)?;
        second.cut(2, 3)?;
        mesh.await_more(5)?;
        second.heal();
        cluster.await_sound_paths()?;

        let switches = node.counter("/link_switches")?;
        switch.add_rule(2, 3, Rule::cut().above(1357 + ETHERNET_HEADER_BYTES))?;
        node.await_path(3, Link::First, "its size", |it| it.narrow && it.frame_bytes == 1357)?;
        let text = node.sh("hidractl links")?;
        assert!(text.contains("Link 1 to node 3 is narrow: frames of 1357 bytes pass"), "{text}");
        assert_eq!(node.paths()?.iter().filter(|it| !it.is_sound()).count(), 1);
        assert!(node.counter("/link_switches")? > switches);

        // Only probes still try the narrow path: two large ones in eight heartbeats.
        let (dropped, beats) = (switch.counters(2, 3)?.dropped, node.counter("/sent/ping")?);
        mesh.await_more(20)?;
        let dropped = switch.counters(2, 3)?.dropped - dropped;
        let beats = node.counter("/sent/ping")? - beats;
        assert!(dropped < beats, "{dropped} frames were lost in {beats} heartbeats");
        Ok(())
    })
}

#[test]
fn large_frames_that_come_late_cause_no_storm() -> Result<()> {
    undisturbed(Duration::from_millis(100), |cluster, mesh| {
        let late = Rule::delay(Duration::from_millis(500), Duration::ZERO).above(1000);
        cluster.lab().switches().iter().try_for_each(|switch| switch.add_rule_everywhere(late))?;
        let counts = || -> Result<_> {
            Ok((total(cluster, "/retransmissions")?, total(cluster, "/data_frames_sent")?))
        };
        let before = counts()?;
        mesh.await_more(10)?;
        cluster.node(1).beat_for(2 * A_WHILE)?;
        mesh.await_more(1)?;
        let after = counts()?;
        let (resent, sent) = (after.0 - before.0, after.1 - before.1);
        println!("{resent} of {sent} data frames were sent again");
        assert!(2 * resent < sent, "{resent} of {sent} data frames were sent again");

        for node in cluster.nodes() {
            let paths = node.paths()?;
            assert!(paths.iter().all(|it| it.is_sound()), "{paths:?}");
            assert!(paths.iter().all(|it| it.round_trip_ns > 100_000_000), "{paths:?}");
        }
        cluster.lab().heal()?;
        Ok(())
    })
}
