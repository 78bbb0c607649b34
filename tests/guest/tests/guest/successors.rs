//! Which interface a link takes up after its own has been removed.

use anyhow::Result;
use hidra_guest_tests::{Cluster, Fixture, Timing};
use hidra_lab::{mac_address, Lab};

static ONE: Fixture =
    Fixture(|| Cluster::boot(Lab::builder().nodes(1).slub_debug(), Timing::PATIENT));

#[test]
fn a_link_passes_over_lookalikes_and_finds_its_nic_under_another_name() -> Result<()> {
    ONE.run(|guest| {
        guest.in_namespaces(2, Timing::PATIENT, |cluster| {
            cluster.all_up()?;
            let (node, before) = (cluster.node(2), cluster.agree_on_all()?);
            let (address, veth) = (mac_address(2), node.namespace().unwrap());
            let (bridge, _) = veth.split_once('-').unwrap();

            // One has the old name, and one the old address. Both lead nowhere.
            node.sh(&format!(
                "ip link delete eth0
                ip link add eth0 up type veth peer port
                ip link add lookalike address {address} type bridge
                ip link set port up master lookalike
                ip link set lookalike up"
            ))?;
            cluster.agree(&[1])?;

            node.sh(&format!(
                "ip link add renamed up address {address} type veth peer {veth} netns 1
                nsenter -t 1 -n ip link set {veth} up master {bridge}"
            ))?;
            assert_eq!(cluster.agree_on_all()?.member(2).incarnation, before.member(2).incarnation);

            // This one is up before the other goes.
            node.sh(&format!(
                r#"ip link add early up address {address} type veth peer spare netns 1
                nsenter -t 1 -n ip link set spare up master {bridge}
                until ip link show early | grep -q "state UP"; do :; done
                ip link delete renamed"#
            ))?;
            node.await_growth("/received/lease", 10)?;
            cluster.agree_on_all().map(drop)
        })
    })
}
