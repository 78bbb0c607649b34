//! The promises of `/dev/hidra`, checked from C in one guest.

use anyhow::Result;
use hidra_guest_tests::{Cluster, Fixture, Timing};
use hidra_lab::Lab;

static ONE: Fixture =
    Fixture(|| Cluster::boot(Lab::builder().nodes(1).slub_debug(), Timing::PATIENT));

/// Runs a program in a namespace whose node was never up.
fn run_on_a_fresh_node(program: &str) -> Result<()> {
    ONE.run(|guest| {
        guest.node(1).install(program)?;
        guest.in_namespaces(1, Timing::PATIENT, |cluster| cluster.node(1).sh(program).map(drop))
    })
}

#[test]
fn ioctls_are_extensible_and_refuse_bad_arguments() -> Result<()> {
    run_on_a_fresh_node("abi")
}

#[test]
fn a_slow_reader_is_told_how_many_events_it_missed() -> Result<()> {
    run_on_a_fresh_node("slow_reader")
}

#[test]
fn without_cap_net_admin_reading_works_and_changing_does_not() -> Result<()> {
    ONE.run(|cluster| {
        let (node, before) = (cluster.node(1), cluster.agree_on_all()?);
        node.install("unprivileged")?;
        for without in [
            "setpriv --reuid carol --regid carol --init-groups",
            "setpriv --reuid alice --regid alice --init-groups",
            "setpriv --bounding-set -net_admin",
            // Root of a user namespace that does not own the network namespace.
            "setpriv --reuid carol --regid carol --init-groups unshare -Ur",
        ] {
            node.sh(&format!(
                "{without} sh -ec 'unprivileged
                for command in status stats history links check wait; do hidractl $command; done'"
            ))?;
        }
        // A node runs a real-time thread, so owning the network namespace is not enough either.
        let owner = "setpriv --reuid carol --regid carol --init-groups unshare -Urn";
        node.refuses(&format!("{owner} hidractl down"), &["CAP_NET_ADMIN"])?;

        let after = cluster.agree_on_all()?;
        assert_eq!((after.view, after.members), (before.view, before.members));
        Ok(())
    })
}

#[test]
fn a_kernel_warning_fails_a_test() {
    let outcome = ONE.run(|cluster| {
        cluster.node(1).sh("echo '<4>WARNING: planted by a test' >/dev/kmsg")?;
        let on_console =
            || Ok(cluster.lab().console(1)?.contains("planted by a test").then_some(()));
        hidra_guest_tests::eventually("the console", on_console)
    });
    let failure = outcome.expect_err("the warning went unnoticed").to_string();
    assert!(failure.contains("kernel complained") && failure.contains("planted"), "{failure}");
}
