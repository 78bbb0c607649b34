//! Malformed frames and requests, with the kernel's heap checks on. `HIDRA_ABUSE_SEED` varies them.

use std::env;

use anyhow::Result;
use hidra_guest_tests::{eventually, Cluster, Fixture, Node, Timing, PATIENCE};
use hidra_lab::{slowdown, Lab};

/// Two processors, so that requests truly overlap.
static ONE: Fixture =
    Fixture(|| Cluster::boot(Lab::builder().nodes(1).cpus(2).slub_debug(), Timing::PATIENT));

/// Of each EtherType, in each run of `bad_frames`.
const COPIES: u32 = 1000;
/// In each half of each round of `bad_requests`.
const CALLS: u32 = 2000;
const SIZES: &str = "--sizes 0..8KiB";

#[derive(Clone, Copy, PartialEq)]
enum Keys {
    Shared,
    None,
}

fn seed() -> Result<u32> {
    Ok(env::var("HIDRA_ABUSE_SEED").map_or(Ok(1), |text| text.parse())?)
}

/// Runs a scenario beside the guest's own node, which must not notice. The module must then unload.
fn abuse(scenario: impl FnOnce(&Cluster) -> Result<()>) -> Result<()> {
    ONE.run(|guest| {
        let node = guest.node(1);
        let threads = || node.sh("cat /proc/[0-9]*/comm 2>/dev/null | grep hidra | sort");
        let (before, own_threads) = (guest.agree_on_all()?, threads()?);
        scenario(guest)?;
        eventually("the deleted namespaces' nodes to end", || {
            Ok((threads()? == own_threads).then_some(()))
        })?;
        assert_eq!(guest.agree_on_all()?.view, before.view);
        node.unload()
    })
}

fn abuse_a_pair(keys: Keys, scenario: impl FnOnce(&Cluster) -> Result<()>) -> Result<()> {
    abuse(|guest| {
        guest.node(1).install("bad_frames")?;
        guest.in_namespaces(2, Timing::PATIENT, |pair| {
            if keys == Keys::None {
                let config = pair.config_file();
                pair.node(1)
                    .sh(&format!("sed -i -e '1i insecure = true' -e /^key_file/d {config}"))?;
            }
            pair.all_up()?;
            pair.agree_on_all()?;
            scenario(pair)
        })
    })
}

/// Has node 2's veth carry bad frames among those of its `work`.
fn with_bad_frames(pair: &Cluster, kind: &str, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let mut frames = pair.node(2).spawn(&format!("exec bad_frames {kind} {} {COPIES}", seed()?))?;
    frames.next_line(PATIENCE)?;
    work()?;
    frames.wait(PATIENCE)?.success()?;
    Ok(())
}

fn pass_messages(from: Node, to: Node) -> Result<()> {
    let mut receiver = to.receive(SIZES)?;
    let sent = from.send(&[to.id], &format!("{SIZES} --count 100"))?.finish()?;
    assert_eq!(receiver.await_whole(&sent)?, 1);
    receiver.finish()
}

fn damaged_frames_change_nothing(keys: Keys, counters: &[&str]) -> Result<()> {
    abuse_a_pair(keys, |pair| {
        let (target, source, before) = (pair.node(1), pair.node(2), pair.agree_on_all()?);
        with_bad_frames(pair, "damaged", || pass_messages(source, target))?;
        for counter in counters {
            let rejected = target.counter(counter)?;
            assert!(rejected > u64::from(COPIES) / 10, "{counter} is only {rejected}");
        }
        assert_eq!(pair.agree_on_all()?.view, before.view);
        pass_messages(target, source)?;
        pair.audit()
    })
}

#[test]
fn damaged_frames_change_nothing_with_keys() -> Result<()> {
    damaged_frames_change_nothing(Keys::Shared, &["/rejected_malformed", "/rejected_forged"])
}

#[test]
fn damaged_frames_change_nothing_without_keys() -> Result<()> {
    damaged_frames_change_nothing(Keys::None, &["/rejected_malformed"])
}

/// Without keys a forger is believed, so no guarantee holds for the cluster that heard it.
#[test]
fn frames_with_forged_checksums_do_not_harm_the_kernel() -> Result<()> {
    abuse_a_pair(Keys::None, |pair| {
        let (target, source) = (pair.node(1), pair.node(2));
        let receiver = target.receive(SIZES)?;
        let sender = source.send(&[1], &format!("{SIZES} --persist"))?;
        with_bad_frames(pair, "forged", || Ok(()))?;
        drop((sender, receiver));
        // A frame is found to be for another node only once its checksum has passed.
        assert!(target.counter("/rejected_address")? > 0, "frames.h no longer fits the wire");

        for node in pair.nodes() {
            node.sh(&format!("hidractl down; rm {}", node.state_file()))?;
        }
        pair.all_up()?;
        for node in pair.nodes() {
            node.sh(&format!("exec hidractl wait --members 2 --timeout {}", 60 * slowdown()))?;
        }
        pass_messages(source, target)
    })
}

#[test]
fn bad_requests_race_with_close_down_and_the_end_of_the_namespace() -> Result<()> {
    abuse(|guest| {
        guest.node(1).install("bad_requests")?;
        let command =
            format!("modprobe veth; exec bad_requests {} {CALLS} {}", seed()?, slowdown());
        print!("{}", guest.node(1).spawn(&command)?.wait(3 * PATIENCE)?.success()?);
        Ok(())
    })
}
