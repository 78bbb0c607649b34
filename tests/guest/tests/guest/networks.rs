//! Private networks that are more than a NIC on a fair switch.

use anyhow::Result;
use hidra_guest_tests::{eventually, Cluster, Fixture, Mesh, Node, Timing};
use hidra_lab::{mac_address, Lab, Rule};

static PAIR: Fixture = Fixture(|| Cluster::boot(Lab::builder().nodes(2), Timing::PATIENT));
static THREE: Fixture = Fixture(|| Cluster::boot(Lab::builder(), Timing::PATIENT));

fn carry_traffic(cluster: &Cluster) -> Result<()> {
    cluster.agree_on_all()?;
    let mut mesh = Mesh::start(cluster, "0..3000")?;
    mesh.await_more(20)?;
    mesh.finish(&Vec::from_iter(cluster.lab().nodes())).map(drop)
}

#[test]
fn the_cluster_needs_no_broadcast() -> Result<()> {
    THREE.run(|cluster| {
        let view = cluster.agree_on_all()?.view;
        cluster.lab().switch().add_rule_everywhere(Rule::cut().broadcasts())?;
        cluster.node(2).await_growth("/sent/ping", 60)?;
        assert_eq!(cluster.agree_on_all()?.view, view);

        // Node 2 is not told of node 3's address, and has to learn it.
        cluster.nodes().try_for_each(|node| node.down())?;
        let without = "awk -v RS= -v ORS='\\n\\n' '!/id = 3/' /etc/hidra/hidra.toml";
        let old_file =
            format!("{without} >/etc/hidra/old.toml; hidractl up --config /etc/hidra/old.toml");
        cluster.node(1).up()?;
        cluster.node(2).sh(&old_file)?;
        cluster.node(3).up()?;
        carry_traffic(cluster)?;
        cluster.node(2).down()
    })
}

fn up_on(node: Node, interface: &str) -> Result<()> {
    node.sh(&format!("hidractl up --interface {interface}")).map(drop)
}

#[test]
fn a_bridge_or_a_bond_works_and_its_port_is_refused_with_its_name() -> Result<()> {
    PAIR.run(|cluster| {
        let (node, address) = (cluster.node(2), mac_address(2));
        for (kind, options) in [("bridge", ""), ("bond", "mode active-backup")] {
            node.sh(&format!(
                "modprobe -a bridge bonding
                /usr/bin/ip link add trunk up address {address} type {kind} {options}
                for change in down 'master trunk' up; do /usr/bin/ip link set eth0 $change; done"
            ))?;
            let doctor = node.run("hidractl doctor")?;
            assert!(doctor.status == 1 && doctor.stdout.contains("port of trunk"), "{doctor:?}");
            assert!(node.sh("hidractl status")?.contains("port of trunk"));
            node.down()?;
            node.refuses("hidractl up", &["eth0 is a port of trunk"])?;
            // The module refuses it too, where sysfs does not tell.
            node.refuses("unshare -m sh -c 'umount /sys; hidractl up'", &["eth0 is a port of"])?;
            up_on(node, "trunk")?;
            carry_traffic(cluster)?;
            node.sh("hidractl down; ip link delete trunk")?;
            cluster.restore()?;
        }
        Ok(())
    })
}

#[test]
fn a_vlan_works() -> Result<()> {
    PAIR.run(|cluster| {
        for node in cluster.nodes() {
            node.sh("hidractl down; modprobe 8021q
                /usr/bin/ip link add eth0.5 up link eth0 type vlan id 5")?;
            up_on(node, "eth0.5")?;
        }
        carry_traffic(cluster)?;
        cluster
            .nodes()
            .try_for_each(|node| node.sh("hidractl down; ip link delete eth0.5").map(drop))
    })
}

#[test]
fn daemons_in_namespaces_find_their_addresses_and_survive_a_cut() -> Result<()> {
    PAIR.run(|outer| {
        outer.in_namespaces(3, Timing::PATIENT, |cluster| {
            let addresses = "192.0.2.1:7400 192.0.2.2:7400 192.0.2.3:7400";
            outer.node(1).sh(&format!(
                r#"hidractl init --config /tmp/udp/hidra.toml --name udp {addresses}
                sed -i 's/^preset.*/heartbeat = "50ms"\nlease = "2s"/' /tmp/udp/hidra.toml"#
            ))?;
            let on = |id, script: &str| format!("export HIDRA_SOCKET=/tmp/udp/{id}.sock; {script}");
            let mut daemons = Vec::new();
            for node in cluster.nodes() {
                let id = node.id;
                node.sh(&format!(
                    "ip address add 192.0.2.{id}/24 dev eth0
                    echo 1 >/proc/sys/net/ipv4/ip_nonlocal_bind"
                ))?;
                daemons.push(node.spawn(&on(id, "exec hidrad"))?);
                let answers =
                    || Ok((node.run(&on(id, "hidractl status"))?.status == 0).then_some(()));
                eventually("the daemon", answers)?;
                let up =
                    format!("hidractl up --config /tmp/udp/hidra.toml --state /tmp/udp/{id}.state");
                node.sh(&on(id, &up))?;
            }
            let sh = |id, script| cluster.node(id).sh(&on(id, script));
            sh(3, "hidractl wait --members 3")?;
            let mut receiver =
                cluster.node(1).spawn(&on(1, "exec hidra-traffic receive --sizes 0..9000"))?;
            receiver.next_line(hidra_guest_tests::PATIENCE)?;
            sh(3, "hidra-traffic send --count 50 --sizes 0..9000 1")?;

            // Its address stays, and ARP for it fails.
            let veth = cluster.node(3).namespace().unwrap_or_default();
            outer.node(1).sh(&format!("/usr/bin/ip link set {veth} down"))?;
            sh(1, "hidractl wait --members 2")?;
            assert!(sh(3, "hidractl status --json")?.contains(r#""open":false"#));
            outer.node(1).sh(&format!("/usr/bin/ip link set {veth} up"))?;
            sh(3, "hidractl wait --members 3")?;
            receiver.wait(hidra_guest_tests::PATIENCE)?.success()?;
            Ok(())
        })
    })
}
