//! Floating addresses, as a client outside the cluster sees them.

use anyhow::{Context, Result};
use hidra_guest_tests::manual::commands;
use hidra_guest_tests::services::{AddressWatch, Managers, OUTSIDER};
use hidra_lab::{until, Signal};

use super::{other, web, ADDRESS, HTTPD, THREE};

const IPV6: &str = "\n[[resource]]\naddress = '2001:db8::10/64'\ninterface = 'eth1'\n";

fn await_page(managers: &Managers, host: &str, node: usize) -> Result<()> {
    let fetch = format!("timeout 2 wget -qO- http://{host}/ || true");
    until(&format!("node {node} to serve {host}"), || {
        Ok(managers.sh(OUTSIDER, &fetch)?.trim() == format!("node{node}"))
    })
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    PowerCut,
    Partition,
    PartitionWithoutManager,
    /// Only the kernel is left to take the address away.
    PartitionWithAllStopped,
    HolderKilled,
    ServerKilled,
    NoCarrier,
    Down,
}

#[test]
fn an_address_is_on_one_node_through_each_fault_and_the_neighbours_follow_it() -> Result<()> {
    use Fault::*;
    THREE.run(|cluster| {
        let (lab, watch) = (cluster.lab(), AddressWatch::start(cluster.lab(), ADDRESS)?);
        // Node 2 leaves ARP for other interfaces' addresses unanswered, as hardened systems do.
        let hardening =
            "[ $(hostname) != node2 ] || echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore";
        Managers::new(cluster, &format!("{HTTPD}; {hardening}"))?.run(|managers| {
            managers.restore()?;
            managers.put("services/web.toml", &(web() + IPV6))?;
            let [check, reload, list] = commands("docs/services.md", "A web server's address");
            assert!(managers
                .sh(1, &format!("{check}; {reload}; {list}"))?
                .contains("valid: web.\n"));
            let (mut holder, mut token) = managers.await_run(1, "web", 0)?;
            let faults = [
                PowerCut,
                Partition,
                PartitionWithoutManager,
                PartitionWithAllStopped,
                HolderKilled,
                ServerKilled,
                NoCarrier,
                Down,
            ];
            for fault in faults {
                let (node, witness) = (cluster.node(holder), other(holder));
                assert!(node.sh("/usr/bin/ip link")?.contains(&format!("HIDRA_TOKEN={token}")));
                for forget in ["true", "ip neigh flush dev eth1"] {
                    managers.sh(OUTSIDER, forget)?;
                    [ADDRESS, "[2001:db8::10]"]
                        .iter()
                        .try_for_each(|it| await_page(managers, it, holder))?;
                }
                match fault {
                    PowerCut => lab.kill(holder)?,
                    Partition => {}
                    PartitionWithoutManager => managers.kill(holder)?,
                    PartitionWithAllStopped => {
                        managers.signal(holder, Signal::SIGSTOP);
                        node.sh("kill -STOP $(pidof hidra-holder hidra-keeper hidra-init)")?;
                    }
                    HolderKilled => _ = node.sh("kill -KILL $(pidof hidra-holder)")?,
                    ServerKilled => _ = node.sh("kill $(pidof httpd)")?,
                    NoCarrier => _ = node.sh("ip link set eth1 down")?,
                    Down => node.down()?,
                }
                if let Partition | PartitionWithoutManager | PartitionWithAllStopped = fault {
                    lab.switch().partition(&[&[holder], &[witness, other(witness)]])?;
                }
                let struck = holder;
                holder = managers
                    .await_run(witness, "web", token)
                    .with_context(|| format!("{fault:?}"))?
                    .0;
                assert_ne!(holder, struck, "{fault:?}");
                await_page(managers, ADDRESS, holder)?;
                managers.restore()?;
                managers.kill(struck)?;
                cluster.node(struck).sh("kill -CONT $(pidof hidra-holder) || true")?;
                managers.restore()?;
                managers.sh(witness, "hidractl service start web")?;
                (holder, token) = managers.await_run(witness, "web", 0)?;
            }
            assert!(watch.holders()?.len() >= faults.len());
            Ok(())
        })
    })
}

#[test]
fn the_host_notices_two_holders() -> Result<()> {
    THREE.run(|cluster| {
        let watch = AddressWatch::start(cluster.lab(), ADDRESS)?;
        let _managers = Managers::new(cluster, "")?;
        for id in [1, 2] {
            cluster.node(id).sh(&format!("ip address add {ADDRESS}/24 dev eth1"))?;
        }
        until("a complaint", || Ok(watch.holders().is_err()))
    })
}

#[test]
fn an_address_stays_on_a_very_busy_node_and_through_restarts_of_the_managers() -> Result<()> {
    THREE.run(|cluster| {
        let service = web().replace("check", "# check");
        Managers::start(cluster, &[("web", &service)])?.run(|managers| {
            let (holder, token) = managers.await_run(1, "web", 0)?;
            let (node, watch) =
                (cluster.node(holder), AddressWatch::start(cluster.lab(), ADDRESS)?);
            let await_pings = |count| until("more pings", || Ok(watch.answers()?.len() >= count));
            node.install("hog")?;
            let hogs = ["ordinary", "ordinary", "real-time"]
                .map(|it| node.spawn(&format!("exec hog {it}")));
            await_pings(hidra_lab::repetitions(500, 2_500))?;
            hogs.into_iter().try_for_each(|it| it.map(drop))?;
            (1..=3).try_for_each(|id| managers.kill(id))?;
            managers.restore()?;
            assert_eq!(managers.await_run(1, "web", 0)?, (holder, token));
            assert_eq!(
                node.sh(
                    "ls /sys/class/net | grep hidra; grep -c 'lost its lease' services.log || true"
                )?,
                "hidra0\n0\n"
            );
            let answered = Vec::from_iter(watch.answers()?.into_keys());
            assert!(answered.windows(2).all(|it| it[0] + 1 == it[1]), "the address has flickered");
            Ok(())
        })
    })
}
