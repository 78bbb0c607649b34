//! Who is put out of the view, and for how long, on three guests with one link.

use std::time::Duration;

use anyhow::{Context, Result};
use hidra_guest_tests::{
    eventually, Cluster, Event, Fixture, Quarantine, Status, Timing, ViewChange,
};
use hidra_lab::{Lab, Link, Rule, ETHERNET_HEADER_BYTES};

static THREE: Fixture = Fixture(|| Cluster::boot(Lab::builder(), Timing::PATIENT));

const LEASE: Duration = Duration::from_secs(2);

/// Runs a scenario on nodes that remember nobody's past exclusions.
fn run(scenario: impl FnOnce(&Cluster, Status) -> Result<()>) -> Result<()> {
    THREE.run(|cluster| {
        cluster.nodes().try_for_each(|node| node.down())?;
        cluster.all_up()?;
        cluster.await_sound_paths()?;
        scenario(cluster, cluster.agree_on_all()?)
    })
}

/// The master's views after `before`.
fn views_since(cluster: &Cluster, before: &Status) -> Result<Vec<ViewChange>> {
    let views = cluster.node(1).history()?.into_iter().filter_map(|event| match event {
        Event::View(it) if it.view > before.view => Some(it),
        _ => None,
    });
    Ok(views.collect())
}

/// The master's quarantines after `before`.
fn quarantines_since(cluster: &Cluster, before: &Status) -> Result<Vec<Quarantine>> {
    let quarantines = cluster.node(1).history()?.into_iter().filter_map(|event| match event {
        Event::Quarantined(it) if it.view > before.view => Some(it),
        _ => None,
    });
    Ok(quarantines.collect())
}

/// Waits until node 2 or 3 is evicted, and sees that it stays out beyond its quarantine.
fn expect_one_lasting_eviction(cluster: &Cluster, before: &Status) -> Result<()> {
    let quarantine = eventually("an eviction", || Ok(quarantines_since(cluster, before)?.pop()))?;
    assert_eq!(quarantine.cause, "broken_link");
    let without = cluster.agree(&[1, 5 - quarantine.node])?;
    cluster.node(1).beat_for(Duration::from_nanos(quarantine.took_ns) + LEASE)?;
    cluster.expect_no_view_change(&without)?;

    let [eviction] = &views_since(cluster, before)?[..] else { panic!("several views followed") };
    assert_eq!((&*eviction.cause, &eviction.left[..]), ("broken_link", &[quarantine.node][..]));
    assert!(!cluster.node(quarantine.node).status()?.quorate);
    Ok(())
}

#[test]
fn of_two_that_cannot_reach_each_other_one_leaves_and_the_view_stays_put() -> Result<()> {
    run(|cluster, before| {
        cluster.partition(&[&[1, 2], &[1, 3]])?;
        expect_one_lasting_eviction(cluster, &before)
    })
}

#[test]
fn an_only_path_that_drops_large_frames_is_named_and_given_up() -> Result<()> {
    run(|cluster, before| {
        let sender = cluster.node(2);
        cluster.lab().switch().add_rule(2, 3, Rule::cut().above(1234 + ETHERNET_HEADER_BYTES))?;
        let _receiver = cluster.node(3).receive("--sizes 64KiB --persist")?;
        let _stream = sender.send(&[3], "--sizes 64KiB --persist")?;
        expect_one_lasting_eviction(cluster, &before)?;

        let resent = sender.counter("/retransmissions")?;
        sender.await_path(3, Link::First, "its size", |it| it.narrow && it.frame_bytes == 1234)?;
        let text = sender.sh("hidractl links")?;
        assert!(text.contains("Link 1 to node 3 is narrow: frames of 1234 bytes pass"), "{text}");
        cluster.node(1).beat_for(LEASE)?;
        assert_eq!(sender.counter("/retransmissions")?, resent);
        Ok(())
    })
}

#[test]
fn an_isolated_slave_costs_one_view_out_and_one_view_in() -> Result<()> {
    run(|cluster, before| {
        cluster.partition(&[&[1, 2]])?;
        cluster.agree(&[1, 2])?;
        cluster.node(1).beat_for(LEASE)?;
        cluster.restore()?;
        cluster.node(1).beat_for(LEASE)?;

        let members =
            Vec::from_iter(views_since(cluster, &before)?.into_iter().map(|it| it.members));
        assert_eq!(members, [vec![1, 2], vec![1, 2, 3]]);
        cluster.expect_no_exclusion(&before, &[1, 2])
    })
}

#[test]
fn a_node_that_keeps_dropping_out_is_quarantined() -> Result<()> {
    run(|cluster, before| {
        let master = cluster.node(1);
        // Only a node that joins a running view is on probation, and it may have helped to form this one.
        cluster.node(3).down()?;
        cluster.agree(&[1, 2])?;
        for _ in 0..3 {
            assert_eq!(quarantines_since(cluster, &before)?, []);
            cluster.restore()?;
            cluster.partition(&[&[1, 2]])?;
            cluster.agree(&[1, 2])?;
        }
        cluster.lab().heal()?;
        let quarantine = quarantines_since(cluster, &before)?.pop().context("no quarantine")?;
        assert_eq!((quarantine.node, &*quarantine.cause), (3, "silence"));
        assert_eq!(master.status()?.quarantined, [3]);
        let history = master.sh("hidractl history")?;
        assert!(history.contains("node 3 keeps dropping out, and is quarantined"), "{history}");

        cluster.agree_on_all()?;
        let rejoined = views_since(cluster, &before)?.pop().context("no view")?;
        let barred = rejoined.time_ns - quarantine.time_ns;
        // The quarantine runs from the decision, a moment before the commit that reports it.
        assert!(2 * barred > quarantine.took_ns, "back after {barred} ns of {quarantine:?}");
        cluster.expect_no_exclusion(&before, &[1, 2])
    })
}

#[test]
fn a_disk_that_stalls_during_a_view_change_delays_and_excludes_nobody() -> Result<()> {
    run(|cluster, _| {
        // A slave's disk, and then the master's.
        for stalled in [2, 1].map(|id| cluster.node(id)) {
            cluster.node(3).down()?;
            let without = cluster.agree(&[1, 2])?;
            cluster.lab().stall_disk(stalled.id)?;
            cluster.node(3).up()?;
            let with = cluster.agree_on_all()?;
            stalled.beat_for(Duration::from_secs(5))?;

            let writer = stalled.sh("cut -d ' ' -f 3 /proc/$(pidof hidra-state)/stat")?;
            assert_eq!(writer, "D\n", "the write of the view was not held");
            cluster.lab().release_disk(stalled.id)?;
            cluster.expect_no_view_change(&with)?;
            cluster.expect_no_exclusion(&without, &[1, 2])?;
        }
        Ok(())
    })
}
