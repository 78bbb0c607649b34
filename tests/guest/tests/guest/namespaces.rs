//! One node in each network namespace of one guest, and the loss of a namespace or a NIC under it.

use anyhow::Result;
use hidra_guest_tests::{eventually, Cluster, Fixture, Timing};
use hidra_lab::{mac_address, Lab};

static ONE: Fixture = Fixture(|| {
    Cluster::boot(Lab::builder().nodes(1).memory_mib(768).slub_debug(), Timing::Default)
});

/// Runs a scenario on three nodes that have formed a view, and unloads the module under the rest.
fn with_three_nodes(scenario: impl FnOnce(&Cluster) -> Result<()>) -> Result<()> {
    ONE.run(|guest| {
        guest.in_namespaces(3, Timing::Millis { heartbeat: 50, lease: 1000 }, |cluster| {
            cluster.all_up()?;
            cluster.agree_on_all()?;
            scenario(cluster)?;
            guest.node(1).sh("rmmod hidra").map(drop)
        })
    })
}

#[test]
fn thirty_two_nodes_form_one_view() -> Result<()> {
    ONE.run(|guest| {
        // One processor does the work of them all.
        guest.in_namespaces(32, Timing::Millis { heartbeat: 400, lease: 10_000 }, |cluster| {
            cluster.all_up()?;
            let before = cluster.agree_on_all()?;
            assert_eq!(guest.agree_on_all()?.ids(), [1], "the guest's own node is apart");

            cluster.node(1).down()?;
            assert!(cluster.agree(&Vec::from_iter(2..=32))?.view > before.view);
            guest.node(1).sh("rmmod hidra").map(drop)
        })
    })
}

#[test]
fn deleting_a_namespace_ends_its_node() -> Result<()> {
    with_three_nodes(|cluster| {
        let (lab, node, before) = (cluster.lab(), cluster.node(1), cluster.agree_on_all()?);
        let name = node.namespace().unwrap();
        lab.sh(1, &format!("ip netns delete {name}"))?;
        // Its veth goes only when the namespace is really freed.
        let is_gone =
            || Ok((lab.exec(1, &["ip", "link", "show", &name])?.status != 0).then_some(()));
        eventually("the namespace to be freed", is_gone)?;
        cluster.agree(&[2, 3])?;

        node.create()?;
        node.plug_in(&mac_address(1))?;
        assert_eq!(node.status()?.down_reason.as_deref(), Some("never_up"));
        node.up()?;
        assert!(cluster.agree_on_all()?.member(1).incarnation > before.member(1).incarnation);
        Ok(())
    })
}

#[test]
fn a_node_outlives_the_removal_of_its_nic() -> Result<()> {
    with_three_nodes(|cluster| {
        let (node, before) = (cluster.node(1), cluster.agree_on_all()?);
        node.sh("ip link delete eth0")?;
        cluster.agree(&[2, 3])?;
        assert!(!node.status()?.quorate);

        node.plug_in(&mac_address(1))?;
        assert_eq!(cluster.agree_on_all()?.member(1).incarnation, before.member(1).incarnation);

        // This one is still without a NIC when the module goes.
        cluster.node(3).sh("ip link delete eth0")?;
        cluster.agree(&[1, 2]).map(drop)
    })
}

#[test]
fn a_node_rejoins_when_its_nic_comes_up_again() -> Result<()> {
    with_three_nodes(|cluster| {
        let (node, before) = (cluster.node(2), cluster.agree_on_all()?);
        node.sh("ip link set eth0 down")?;
        cluster.agree(&[1, 3])?;
        assert!(!node.status()?.quorate);
        node.sh("ip link set eth0 up")?;
        assert_eq!(cluster.agree_on_all()?.member(2).incarnation, before.member(2).incarnation);
        Ok(())
    })
}
