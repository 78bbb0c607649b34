//! Pacemaker keeps an address on exactly one node.

use std::time::Instant;

use anyhow::{Context, Result};
use hidra_guest_tests::corosync::{sh, showing_logs, Pacemaker, Stack, ADDRESS};
use hidra_guest_tests::services::{self, AddressWatch};
use hidra_guest_tests::{Cluster, Fixture, PATIENCE};
use hidra_lab::{until, Signal, State};

use super::{PACEMAKER_LOG, TIMING};

static THREE: Fixture = Fixture(|| Cluster::boot(services::debian_lab(), TIMING));

#[derive(Clone, Copy, Debug)]
enum Fault {
    PowerCut,
    /// The fencing waits until the minority has stopped its resource.
    Partition,
    /// It waits until the node is back in the ring.
    PartitionAndMerge,
    Pause,
    Freeze,
    KilledDaemon,
    StoppedDaemon,
    NodeDown,
    /// It strikes a node that does not have the address.
    BystanderCut,
    CleanStop,
}

fn has_address(cluster: &Cluster, id: usize) -> bool {
    cluster.node(id).sh(&format!("ip address | grep {ADDRESS}/")).is_ok()
}

fn strike(cluster: &Cluster, pacemaker: &mut Pacemaker, victim: usize, fault: Fault) -> Result<()> {
    let (lab, others) = (cluster.lab(), Vec::from_iter((1..=3).filter(|&it| it != victim)));
    match fault {
        Fault::PowerCut => lab.kill(victim)?,
        Fault::Partition | Fault::PartitionAndMerge => {
            pacemaker.switch.hold(true);
            lab.switch().partition(&[&[victim], &others])?;
            until("the minority to stop its resource", || Ok(!has_address(cluster, victim)))?;
            sh(lab, victim, "crm_mon -1 | grep 'partition WITHOUT quorum'")?;
            assert!(!others.iter().any(|&it| has_address(cluster, it)));
            if let Fault::PartitionAndMerge = fault {
                lab.heal()?;
                hidra_guest_tests::corosync::await_ring(lab, victim, 3)?;
            }
            pacemaker.switch.hold(false);
        }
        Fault::Pause => lab.pause(victim)?,
        Fault::Freeze => lab.freeze(victim)?,
        Fault::KilledDaemon => pacemaker.daemons[&victim][0].signal(Signal::SIGKILL),
        Fault::StoppedDaemon => pacemaker.daemons[&victim][0].signal(Signal::SIGSTOP),
        Fault::NodeDown => _ = cluster.node(victim).run("hidractl down"),
        Fault::BystanderCut => lab.switch().partition(&[&[victim], &others])?,
        Fault::CleanStop => {
            let [daemon, pacemakerd] = pacemaker.daemons.remove(&victim).context("it runs")?;
            pacemakerd.signal(Signal::SIGTERM);
            pacemakerd.wait(PATIENCE)?.success()?;
            sh(lab, victim, "corosync-cfgtool -H --force")?;
            daemon.wait(PATIENCE)?.success()?;
        }
    }
    Ok(())
}

#[test]
fn a_resource_is_on_exactly_one_node_through_thirty_faults() -> Result<()> {
    use Fault::*;
    let kinds = [
        PowerCut,
        Partition,
        PartitionAndMerge,
        Pause,
        Freeze,
        KilledDaemon,
        StoppedDaemon,
        NodeDown,
        BystanderCut,
        CleanStop,
    ];
    let mut faults = kinds.repeat(hidra_lab::repetitions(1, 3));
    fastrand::Rng::with_seed(1).shuffle(&mut faults);
    THREE.run(|cluster| {
        let lab = cluster.lab();
        showing_logs(lab, PACEMAKER_LOG, || {
            let watch = AddressWatch::start(lab, ADDRESS)?;
            let mut pacemaker = Pacemaker::start(cluster, Stack::Hidra)?;
            let mut holder = pacemaker.await_calm()?;
            let status = sh(lab, 2, "pcs status; pcs status corosync; pcs quorum status")?;
            for part in [
                "Stack: corosync",
                "Online: [ node1 node2 node3 ]",
                "partition with quorum",
                "node2 (local)",
                "Quorate",
            ] {
                assert!(status.contains(part), "{status}");
            }
            for (number, &fault) in (1..).zip(&faults) {
                let (victim, began) = (
                    if let BystanderCut = fault { holder % 3 + 1 } else { holder },
                    Instant::now(),
                );
                let (others, fenced_before) = (
                    Vec::from_iter((1..=3).filter(|&it| it != victim)),
                    pacemaker.switch.cut().len(),
                );
                let expected = Vec::from_iter((!matches!(fault, CleanStop)).then_some(victim));
                let mut go_through = || {
                    strike(cluster, &mut pacemaker, victim, fault)?;
                    until("the fencing", || {
                        Ok(pacemaker.switch.cut()[fenced_before..] == expected)
                    })?;
                    until("the address", || Ok(others.iter().any(|&it| has_address(cluster, it))))?;
                    println!(
                        "{number:2}  {fault:?} of node {victim}: settled after {:.1?}",
                        began.elapsed()
                    );
                    assert_eq!(lab.state(victim)? == State::Stopped, !expected.is_empty());
                    pacemaker.restore(victim)
                };
                holder = go_through()
                    .with_context(|| format!("fault {number}, {fault:?} of node {victim}"))?;
                assert_eq!(pacemaker.switch.cut()[fenced_before..], expected, "{fault:?}");
            }
            println!(
                "{} holders of the address came one after another, and {} nodes were fenced.",
                watch.holders()?.len(),
                pacemaker.switch.cut().len()
            );
            Ok(())
        })
    })
}
