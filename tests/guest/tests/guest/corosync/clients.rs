//! Clients that are slow, malformed or not admitted, and a node that goes away under them.

use anyhow::Result;
use hidra_guest_tests::corosync::{await_ring, Client, Stack};
use hidra_guest_tests::{Cluster, PATIENCE};
use hidra_lab::{until, Signal};

use super::on;

fn member(cluster: &Cluster, node: usize) -> Result<Client> {
    let mut client = Client::start(cluster.lab(), node)?;
    client.run("join group")?;
    client.expect("cpg ring").map(|()| client)
}

#[test]
fn a_client_that_does_not_read_holds_up_nobody_and_is_dropped_at_its_limit() -> Result<()> {
    on(Stack::Hidra, |cluster, daemons| {
        let (mut sender, mut neighbour, mut slow) =
            (member(cluster, 1)?, member(cluster, 2)?, member(cluster, 2)?);
        slow.run("deaf 1")?;
        sender.run("flood 160")?;
        slow.run("deaf 0")?;
        until("the backlog", || Ok(slow.ask("flooded")? == 160))?;

        slow.process.signal(Signal::SIGSTOP);
        sender.run("flood 2100")?;
        sender.expect(&format!("left {}:5", slow.name))?;
        until("the flood", || Ok(neighbour.ask("flooded")? == 2260))?;
        let peak = cluster
            .node(2)
            .sh(&format!("awk '/VmHWM/ {{ print $2 }}' /proc/{}/status", daemons[1].pid()))?;
        // The backlog, and the buffers that it shares with ten connections.
        assert!(peak.trim().parse::<u32>()? < (64 + 60) << 10, "{peak} KiB");
        slow.process.signal(Signal::SIGCONT);
        slow.expect("disconnected")
    })
}

#[test]
fn malformed_clients_harm_nobody_and_a_last_message_is_delivered() -> Result<()> {
    on(Stack::Hidra, |cluster, daemons| {
        let (mut near, mut far) = (member(cluster, 1)?, member(cluster, 2)?);
        let mut garbler = Client::start(cluster.lab(), 1)?;
        garbler.run("garble")?;
        assert_eq!(near.ask("send 40000000")?, 26);
        near.run("leave")?;
        near.expect(&format!("left {}:2", near.name.clone()))?;
        near.run("join group")?;
        near.run("send 5")?;
        far.expect("of 5 bytes")?;
        // The daemon finds the message and the end together.
        daemons[0].signal(Signal::SIGSTOP);
        near.process.write_line("send-and-exit 6")?;
        near.process.wait(PATIENCE)?.success()?;
        daemons[0].signal(Signal::SIGCONT);
        far.expect("of 6 bytes")?;
        far.expect(&format!("left {}:5", near.name))
    })
}

#[test]
fn only_root_and_those_that_are_named_may_connect() -> Result<()> {
    on(Stack::Hidra, |cluster, _daemons| {
        let node = cluster.node(1);
        let admitted = || {
            let may = |ids: &&str| {
                let (uid, gid) = ids.split_once(':').unwrap();
                let look = format!("setpriv --reuid {uid} --regid {gid} --groups 900 corosync-cmapctl -g totem.cluster_name");
                let output = node.run(&look).unwrap();
                assert!(
                    output.status == 0 || output.stderr.contains("CS_ERR_ACCESS"),
                    "{output:?}"
                );
                output.status == 0
            };
            Vec::from_iter(["1000:1000", "1001:1001", "1002:900", "1002:0"].into_iter().filter(may))
        };
        assert_eq!(admitted(), ["1002:0"]);
        node.sh("corosync-cmapctl -s uidgid.gid.900 u8 1")?;
        assert_eq!(admitted(), ["1002:900", "1002:0"]);
        node.sh("corosync-cmapctl -d uidgid.gid.900; mkdir /etc/corosync/uidgid.d
            printf 'uidgid {\\n uid: bob\\n}\\n' >/etc/corosync/uidgid.d/bob")?;
        cluster.node(2).sh("corosync-cfgtool -R")?;
        until("the reload", || Ok(admitted() == ["1001:1001", "1002:0"]))?;
        node.refuses("corosync-cmapctl -s uidgid.config.uid.1000 u8 1", &["CS_ERR_ACCESS"])?;
        node.refuses("hidra-corosync", &["runs here; stop that first"])?;
        // Nor can a user who may open ports pass for a daemon.
        node.sh("hidractl down; sed -i 's/^#port_group/port_group/' /etc/hidra/hidra.toml; hidractl up; chmod 666 /dev/hidra")?;
        await_ring(cluster.lab(), 1, 3)?;
        let send = "setpriv --reuid 1000 --regid 1000 --groups 900 hidractl broadcast send";
        node.sh(&format!("{send} corosync hello"))?;
        node.refuses(&format!("{send} admin:corosync hello"), &["admin:"])
    })
}

#[test]
fn clients_are_told_when_their_node_goes_down_and_when_a_daemon_stands_still() -> Result<()> {
    on(Stack::Hidra, |cluster, daemons| {
        let (mut own, mut other) = (member(cluster, 1)?, member(cluster, 2)?);
        own.run("track")?;
        let away_and_back =
            |own: &mut Client, other: &mut Client, back: &dyn Fn() -> Result<()>| {
                other.expect(&format!("left {}:3", own.name))?;
                let start = own.callbacks.len();
                back()?;
                let lost = own.wait_from(start, "quorate 0 members 1.")?;
                own.wait_from(lost, "quorate 1 members 1 2 3.")?;
                own.expect(&format!("left {}:3", other.name))?;
                own.expect(&format!("joined {}:4", other.name))?;
                other.expect(&format!("joined {}:4", own.name))
            };
        cluster.node(1).down()?;
        away_and_back(&mut own, &mut other, &|| cluster.node(1).up())?;
        daemons[0].signal(Signal::SIGSTOP);
        away_and_back(&mut own, &mut other, &|| {
            daemons[0].signal(Signal::SIGCONT);
            Ok(())
        })
    })
}

#[test]
fn it_runs_on_hidrad_and_counts_the_votes_of_daemons_and_witnesses() -> Result<()> {
    on(Stack::Hidra, |cluster, _daemons| {
        let node = cluster.node(1);
        node.sh("hidractl init --config /tmp/d/hidra.toml --name d --witness 3 127.0.0.1:7400 127.0.0.2:7400 127.0.0.3:7400")?;
        let on_node = |id: usize, script: &str| {
            node.spawn(&format!(
                "export HIDRA_CONFIG=/tmp/d/hidra.toml HIDRA_SOCKET=/tmp/d/{id}.sock\n{script}"
            ))
        };
        let start = |id| {
            let hidrad = on_node(id, "exec hidrad")?;
            let up = format!("hidractl up --node {id} --state /tmp/d/{id}.state");
            until("hidrad", || Ok(on_node(id, &up)?.wait(PATIENCE)?.status == 0)).map(|()| hidrad)
        };
        let mut hidrads = [start(1)?, start(2)?, start(3)?];
        assert!(on_node(3, "hidra-corosync")?
            .wait(PATIENCE)?
            .stderr
            .contains("node 3 is a witness"));
        node.sh("ip netns add d")?;
        let _daemon = on_node(1, "exec ip netns exec d hidra-corosync")?;
        let await_votes = |text: &str| {
            let look = "ip netns exec d corosync-quorumtool | awk '/^Quorate|^Total votes/ { printf \"%s \", $NF }'";
            until(text, || Ok(node.run(look)?.stdout == text))
        };
        await_votes("Yes 2 ")?;
        assert_eq!(
            node.sh("ip netns exec d corosync-cmapctl nodelist.node | grep -c nodeid")?,
            "2\n"
        );
        // The view keeps its quorum, but node 2 has no daemon.
        hidrads[2].signal(Signal::SIGKILL);
        await_votes("No 1 ")?;
        hidrads[2] = start(3)?;
        await_votes("Yes 2 ")?;
        hidrads[0].signal(Signal::SIGSTOP);
        await_votes("No 1 ")?;
        hidrads[0].signal(Signal::SIGCONT);
        await_votes("Yes 2 ")?;
        hidrads[0].signal(Signal::SIGKILL);
        await_votes("No 1 ")?;
        hidrads[0] = start(1)?;
        await_votes("Yes 2 ")
    })
}
