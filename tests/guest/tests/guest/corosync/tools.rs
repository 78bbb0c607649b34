//! Corosync's own commands.

use anyhow::{ensure, Result};
use hidra_guest_tests::corosync::{await_ring, Client, Stack};
use hidra_guest_tests::{Node, PATIENCE};
use hidra_lab::until;

use super::on;

fn shows(node: Node, command: &str, lines: &[&str]) -> Result<()> {
    let output = node.run(command)?;
    let shown = Vec::from_iter(
        output.stdout.lines().map(|it| Vec::from_iter(it.split_whitespace()).join(" ")),
    );
    ensure!(
        output.stderr.is_empty() && lines.iter().all(|&it| shown.contains(&it.into())),
        "expected {lines:#?} from {command} in {shown:#?} {}",
        output.stderr
    );
    Ok(())
}

#[test]
fn they_show_the_nodes_the_groups_the_keys_and_the_links() -> Result<()> {
    on(Stack::Hidra, |cluster, _daemons| {
        let (node, mut client) = (|| cluster.node(2), Client::start(cluster.lab(), 3)?);
        client.run("join news")?;
        client.expect("cpg ring")?;
        let common = [
            "Quorum provider: corosync_votequorum",
            "Node ID: 2",
            "Expected votes: 3",
            "2 1 node2 (local)",
        ];
        shows(
            node(),
            "corosync-quorumtool",
            &[&common[..], &["Quorate: Yes", "Total votes: 3", "Quorum: 2", "3 1 node3"]].concat(),
        )?;
        shows(node(), "corosync-quorumtool -li", &["1 1 10.0.0.1"])?;
        let member = format!("{} 3 (10.0.0.3)", client.process.pid());
        until("the group", || {
            Ok(shows(node(), "corosync-cpgtool", &[r"news\x00", &member]).is_ok())
        })?;
        shows(node(), "corosync-cpgtool -n", &[r"news\x00"])?;
        let keys = [
            "nodelist.node.2.name (str) = node3",
            "runtime.members.1.status (str) = joined",
            "totem.cluster_name (str) = lab",
        ];
        shows(node(), "corosync-cmapctl", &keys)?;
        let links = [
            "Local node ID 2, transport hidra",
            "LINK ID 0 ethernet",
            "addr = 02:00:00:00:00:02",
            "nodeid: 2: localhost",
        ];
        until("the links", || {
            Ok(shows(
                node(),
                "corosync-cfgtool -s",
                &[&links[..], &["nodeid: 1: connected"]].concat(),
            )
            .is_ok())
        })?;
        shows(node(), "corosync-cfgtool -a 3", &["10.0.0.3"])?;
        for command in
            ["corosync-quorumtool -e 1", "corosync-quorumtool -v 5", "corosync-cmapctl -m stats"]
        {
            node().refuses(command, &["CS_ERR_NOT_SUPPORTED"])?;
        }

        client.run("track-keys my.")?;
        cluster.node(3).sh("corosync-cmapctl -s my.key str a; corosync-cmapctl -s my.key str bc; corosync-cmapctl -d my.key")?;
        [
            "4 of my.key from 0: to 11:a.",
            "2 of my.key from 11:a to 11:bc.",
            "1 of my.key from 11:bc to 0:.",
        ]
        .iter()
        .try_for_each(|it| client.expect(it))?;

        cluster.partition(&[&[2], &[1, 3]])?;
        await_ring(cluster.lab(), 2, 1)?;
        shows(
            node(),
            "corosync-quorumtool",
            &[&common[..], &["Quorate: No", "Quorum: 2 Activity blocked"]].concat(),
        )?;
        shows(
            node(),
            "corosync-cmapctl runtime.members",
            &["runtime.members.1.status (str) = left"],
        )?;
        until("the links", || {
            Ok(shows(node(), "corosync-cfgtool -s", &["nodeid: 1: disconnected"]).is_ok())
        })
    })
}

#[test]
fn a_daemon_ends_if_it_is_killed_or_if_its_clients_agree() -> Result<()> {
    on(Stack::Hidra, |cluster, mut daemons| {
        let [mut observer, mut client] = [1, 2].map(|it| Client::start(cluster.lab(), it).unwrap());
        cluster.node(1).sh("corosync-cfgtool -k 3")?;
        assert_eq!(daemons.pop().unwrap().wait(PATIENCE)?.status, 1);
        cluster.node(3).sh("grep 'a client on node 1 has ended this daemon' /tmp/stack.log")?;
        for it in [&mut observer, &mut client] {
            it.run("join group")?;
            it.expect(&format!("joined {}:1", it.name.clone()))?;
        }
        client.run("agree 0")?;
        assert!(cluster.node(2).run("corosync-cfgtool -H")?.stderr.contains("error = 10"));
        client.expect("cfg question 0")?;
        client.run("agree 1")?;
        cluster.node(2).sh("corosync-cfgtool -H")?;
        assert_eq!(daemons.pop().unwrap().wait(PATIENCE)?.status, 0);
        observer.expect(&format!("left {}:5", client.name))?;
        await_ring(cluster.lab(), 1, 1)?;
        assert_eq!(cluster.node(2).sh("ls /dev/shm | wc -l")?, "0\n");
        // All three nodes are still in the view.
        shows(cluster.node(1), "corosync-quorumtool", &["Quorate: No"])
    })
}
