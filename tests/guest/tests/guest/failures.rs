//! Five guests under the default timing, which crash, stall and lose each other.

use std::time::Duration;

use anyhow::Result;
use hidra_guest_tests::{Cluster, Fixture, Status, Timing};
use hidra_lab::{Lab, Rule};

static FIVE: Fixture = Fixture(|| Cluster::boot(Lab::builder().nodes(5), Timing::Default));

/// Cuts the power of `victims` at once, and starts them again when the rest have gone on.
fn crash_and_return(cluster: &Cluster, victims: &[usize]) -> Result<()> {
    let (lab, before) = (cluster.lab(), cluster.agree_on_all()?);
    lab.on_each(|id| if victims.contains(&id) { lab.kill(id) } else { Ok(()) })?;

    let survivors = Vec::from_iter(lab.nodes().filter(|id| !victims.contains(id)));
    let without = cluster.agree(&survivors)?;
    assert!(without.view > before.view);
    assert_eq!(without.master, Some(survivors[0]));
    for &victim in victims {
        let departure = cluster.node(survivors[0]).departure_of(victim, before.view)?;
        assert_ne!(departure.cause, "goodbye");
    }

    let after = cluster.restore()?;
    for id in lab.nodes() {
        let restarted = after.member(id).incarnation > before.member(id).incarnation;
        assert_eq!(restarted, victims.contains(&id), "node {id}: {before:?}, then {after:?}");
    }
    assert!(victims.iter().all(|&id| after.member(id).joined > without.view));
    Ok(())
}

/// The node came back without a restart, yet nobody takes it to have stayed.
#[track_caller]
fn assert_readmitted(id: usize, before: &Status, without: &Status, after: &Status) {
    assert_eq!(after.member(id).incarnation, before.member(id).incarnation);
    assert!(after.member(id).joined > without.view, "{without:?}, then {after:?}");
}

#[test]
fn a_slave_crashes() -> Result<()> {
    FIVE.run(|cluster| crash_and_return(cluster, &[4]))
}

#[test]
fn the_master_crashes() -> Result<()> {
    FIVE.run(|cluster| crash_and_return(cluster, &[1]))
}

#[test]
fn two_of_five_crash_at_once() -> Result<()> {
    FIVE.run(|cluster| crash_and_return(cluster, &[1, 2]))
}

#[test]
fn a_minority_stops_and_rejoins_on_heal() -> Result<()> {
    FIVE.run(|cluster| {
        for (minority, majority) in [([1, 2], [3, 4, 5]), ([3, 5], [1, 2, 4])] {
            let before = cluster.agree_on_all()?;
            cluster.lab().switch().partition(&[&minority, &majority])?;
            let without = cluster.agree(&majority)?;
            for node in minority.map(|id| cluster.node(id)) {
                // No waiting here: its lease ended before the majority's view began.
                assert!(!node.status()?.quorate);
                node.await_growth("/sent/join", 10)?;
                assert!(!node.status()?.quorate);
                node.refuses("hidractl wait --timeout 0.1", &["quorum"])?;
            }

            cluster.lab().switch().heal();
            let after = cluster.agree_on_all()?;
            minority.into_iter().for_each(|id| assert_readmitted(id, &before, &without, &after));
        }
        Ok(())
    })
}

#[test]
fn with_no_majority_all_stop_until_one_returns() -> Result<()> {
    FIVE.run(|cluster| {
        cluster.lab().switch().partition(&[&[1, 2], &[3, 4], &[5]])?;
        for node in cluster.nodes() {
            node.await_status("the end of its lease", |status| !status.quorate)?;
        }
        cluster.lab().switch().heal();
        cluster.agree_on_all().map(drop)
    })
}

#[test]
fn a_paused_node_wakes_without_its_lease_and_rejoins() -> Result<()> {
    FIVE.run(|cluster| {
        let lab = cluster.lab();
        for (sleeper, others) in [(1, [2, 3, 4, 5]), (3, [1, 2, 4, 5])] {
            let before = cluster.agree_on_all()?;
            lab.pause(sleeper)?;
            let without = cluster.agree(&others)?;

            // Cut off, it has only its own clock to tell it that it is out.
            lab.switch().partition(&[&others, &[sleeper]])?;
            lab.resume(sleeper)?;
            assert!(!cluster.node(sleeper).status()?.quorate);

            lab.switch().heal();
            assert_readmitted(sleeper, &before, &without, &cluster.agree_on_all()?);
        }
        Ok(())
    })
}

#[test]
fn a_node_whose_clock_stood_still_rejoins() -> Result<()> {
    FIVE.run(|cluster| {
        let before = cluster.agree_on_all()?;
        cluster.lab().freeze(1)?;
        let without = cluster.agree(&[2, 3, 4, 5])?;
        assert_readmitted(1, &before, &without, &cluster.restore()?);
        Ok(())
    })
}

#[test]
fn views_change_over_a_network_that_loses_repeats_and_reorders() -> Result<()> {
    FIVE.run(|cluster| {
        let jitter = Rule::delay(Duration::ZERO, Duration::from_millis(30));
        for rule in [Rule::loss(10.0), Rule::duplication(10.0), jitter] {
            cluster.lab().switch().add_rule_everywhere(rule)?;
        }
        for (leaver, others) in [(1, [2, 3, 4, 5]), (4, [1, 2, 3, 5])] {
            cluster.node(leaver).down()?;
            cluster.agree(&others)?;
            cluster.node(leaver).up()?;
            cluster.agree_on_all()?;
        }
        Ok(())
    })
}
